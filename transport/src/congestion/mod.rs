//! Congestion control and path selection, in 32-bit integers.
//!
//! Windows count a packet as its payload and [`PACKET_COST_BYTES`]. Times are the clock's low 32
//! bits, since nothing here looks back for more than a second.

mod nscc;
mod paths;
mod scale;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use nscc::{Acked, Missed, Nscc};
pub(crate) use paths::{PathMemory, Verdict};
pub(crate) use scale::{Link, Scale};

/// What a packet costs in the window besides its payload: about what a receiving kernel spends on
/// one, so that a window of short packets fits the same socket buffer as one of long ones.
pub const PACKET_COST_BYTES: u32 = 768;
/// Credit and demand go on the wire in units of this many bytes.
pub(crate) const CREDIT_UNIT_BYTES: u32 = 256;
/// Demand or credit that is further ahead than this is taken for an old packet's.
pub(crate) const MAX_CREDIT_BYTES: u32 = 1 << 26;

/// What limits a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Only the fixed window.
    None = 0,
    /// Network-signal congestion control: a window that follows ECN, delay and trimming.
    Nscc = 1,
    /// Receiver-credit congestion control: the receiver shares its link among its senders.
    Rccc = 2,
}

/// How the entropy value of a packet is chosen, once a path has been in trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathSelection {
    /// Each in turn.
    Oblivious = 0,
    /// Each in turn, but for those that were lately marked, trimmed or lost.
    Bitmap = 1,
    /// One that has just delivered a packet unmarked, or else any.
    Reps = 2,
    /// One that has just delivered a packet unmarked, or else the bitmap's.
    Mixed = 3,
}

/// How congestion is met.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// What limits the sender. A receiver grants credit whenever it is asked.
    pub algorithm: Algorithm,
    /// How paths are chosen.
    pub path_selection: PathSelection,
    /// The port's rate, or zero if that is not known.
    pub link_mbps: u32,
    /// The fabric's unloaded round trip, or zero to have it measured.
    pub base_round_trip_ns: u32,
    /// Unless that is set: the round trip, without its packets' time on the wire, that the delay
    /// target is never smaller than for. Near and far senders then aim at the same queue.
    pub nominal_round_trip_ns: u32,
}

/// One, as [`fraction`] gives it.
const WHOLE: u32 = 1 << 12;

/// `part` over `whole`, up to one.
fn fraction(part: u32, whole: u32) -> u32 {
    match whole {
        _ if part >= whole => WHOLE,
        ..0x10_0000 => part * WHOLE / whole,
        _ => (part / (whole / WHOLE)).min(WHOLE),
    }
}

/// `value` times a [`fraction`].
fn share(value: u32, fraction: u32) -> u32 {
    (u64::from(value) * u64::from(fraction) / u64::from(WHOLE)) as u32
}
