//! What happened to each data packet, for an engineer who asks why it was resent.

use core::fmt;
use core::net::SocketAddr;

use crate::Psn;
use crate::wire::envelope::HostAddress;

/// Takes note of [`Event`]s.
pub trait Tracer {
    /// Whether anybody listens. If not, no event is put together.
    fn is_tracing(&self) -> bool;

    /// Takes one.
    fn trace(&mut self, event: Event);
}

/// Nobody listens.
impl Tracer for () {
    fn is_tracing(&self) -> bool {
        false
    }

    fn trace(&mut self, _: Event) {}
}

/// One step in the life of a packet, as its sender saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Where the packet was going.
    pub peer: HostAddress,
    /// The sender's id for the delivery context.
    pub context: u16,
    /// The packet.
    pub psn: Psn,
    /// What happened to it.
    pub step: Step,
    /// The entropy value that it last left with, before this step.
    pub former_entropy: u16,
    /// How long ago that was.
    pub age_ns: u32,
    /// What the sender knew of the way to the peer.
    pub path: PathState,
}

/// What decides when a context sends, and when it sends again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathState {
    /// The smoothed round trip; zero until one has been measured.
    pub round_trip_ns: u32,
    /// Its variation.
    pub variation_ns: u32,
    /// The shortest one seen.
    pub least_round_trip_ns: u32,
    /// How long an overtaken packet is given to turn up.
    pub reorder_window_ns: u32,
    /// How long a silence lasts before the oldest packet is sent again.
    pub timeout_ns: u32,
    /// Such silences in a row.
    pub silent_rounds: u8,
    /// What all the contexts to the peer have in flight.
    pub in_flight_bytes: u32,
    /// The most that they may have.
    pub window_bytes: u32,
}

/// What happened to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It left for the first time.
    Sent {
        /// Chooses its path.
        entropy: u16,
    },
    /// It left again.
    Resent {
        /// Chooses its path.
        entropy: u16,
        /// Why.
        reason: Reason,
    },
    /// The peer reported that it arrived.
    Acked,
    /// The peer refused it.
    Nacked {
        /// The NACK code.
        code: u8,
    },
}

/// Why a packet was sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Later packets arrived, and reordering no longer explains it.
    Overtaken,
    /// ACKs stopped, so it went as a tail-loss probe.
    Probe,
    /// The retransmission timer ran out.
    Timeout,
    /// The peer refused it.
    Nack,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.step {
            Step::Sent { .. } => "send",
            Step::Resent { .. } => "resend",
            Step::Acked => "ack",
            Step::Nacked { .. } => "nack",
        };
        let peer = SocketAddr::from(self.peer);
        write!(f, "{verb} peer={peer} context={} psn={}", self.context, self.psn)?;
        match self.step {
            Step::Sent { entropy } => write!(f, " entropy={entropy}"),
            Step::Resent { entropy, reason } => write!(f, " entropy={entropy} reason={reason}"),
            Step::Acked => Ok(()),
            Step::Nacked { code } => write!(f, " code={code:#04x}"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overtaken => "overtaken",
            Self::Probe => "probe",
            Self::Timeout => "timeout",
            Self::Nack => "nack",
        })
    }
}
