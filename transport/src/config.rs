//! The transport's timing and limits.

use crate::congestion;

/// Exactly-once delivery holds for packets that the network delays by less than this.
pub const PACKET_LIFETIME_NS: u64 = 250_000_000;
/// The longest that a context's first packets are resent, whatever the peer's deadline. A target
/// remembers an abandoned context for longer, so that a late resend cannot open it a second time.
pub(crate) const OPENING_LIMIT_NS: u64 = 60_000_000_000;
/// Where back-off ends.
pub(crate) const MAX_TIMEOUT_NS: u32 = 500_000_000;
/// How long a context stays open with nothing to do.
pub(crate) const IDLE_CLOSE_NS: u32 = 1_000_000_000;
/// How many PSNs a target tracks, and a source assumes until it is told otherwise.
pub(crate) const WINDOW_PSNS: i32 = 1024;

/// How many contexts' timers are handled in one call. One may take thousands of steps, and a card's
/// watchdog allows for a few million.
pub(crate) const TIMEOUTS_PER_CALL: usize = 8;
/// The most that a context sends while others wait, however rarely ACKs are wanted.
pub(crate) const LONGEST_TURN_BYTES: u32 = 256 << 10;
/// What even the shortest packet adds towards the next ACK, and towards the end of a turn.
pub(crate) const MIN_PACKET_BYTES: u32 = 1024;

/// What depends on where the transport runs.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The retransmission timeout until a round trip has been measured.
    pub initial_timeout_ns: u32,
    /// The shortest retransmission timeout. Tail-loss probes may go sooner.
    pub min_timeout_ns: u32,
    /// The shortest wait before a tail-loss probe.
    pub min_probe_ns: u32,
    /// The least age at which a packet that others have overtaken counts as lost.
    pub min_loss_age_ns: u32,
    /// How long a receiver holds an ACK back to cover more packets.
    pub ack_delay_ns: u32,
    /// Whether that time starts again with each packet, while none is missing. Where an ACK is dear,
    /// the delay can then be short, and so can the wait before a probe.
    pub ack_awaits_pause: bool,
    /// A receiver acknowledges at once when this much is unacknowledged. It is also how much a
    /// context sends before the next takes its turn, so that one ACK covers a turn, up to 256 KiB.
    pub ack_bytes: u32,
    /// How many entropy values to spray over: a power of two.
    pub paths: u16,
    /// How many bytes go by one path before the next is taken: under 64 KiB. Zero changes it at
    /// every packet.
    pub burst_bytes: u32,
    /// Congestion control and path selection.
    pub congestion: congestion::Config,
}

/// What the host chooses.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The payload of a full packet.
    pub payload_mtu: u16,
    /// The most that may be in flight to one peer.
    pub window_bytes: u32,
    /// How long a peer that has never answered may stay silent.
    pub unreachable_after_ns: u64,
    /// How long any other peer may stay silent.
    pub unresponsive_after_ns: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            payload_mtu: 4096,
            window_bytes: 512 << 10,
            unreachable_after_ns: 10_000_000_000,
            unresponsive_after_ns: 60_000_000_000,
        }
    }
}

/// `base_ns`, doubled `times` times, up to the longest timeout.
#[inline]
pub(crate) fn backed_off(base_ns: u32, times: u8) -> u32 {
    let times = times.min(31);
    if base_ns > MAX_TIMEOUT_NS >> times { MAX_TIMEOUT_NS } else { base_ns << times }
}
