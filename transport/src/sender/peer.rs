//! What all the contexts to one peer share.

use super::round_trip::RoundTrip;
use crate::Tuning;
use crate::wire::envelope::{HostAddress, LinkAddress};

/// The sender's record of another host.
#[derive(Debug)]
pub struct Peer {
    pub(super) address: HostAddress,
    pub(super) mac: LinkAddress,
    pub(super) has_mac: bool,
    /// The caller's holds, plus one for each context.
    pub(super) holders: u32,
    pub(super) contexts: u16,
    pub(super) has_answered: bool,
    /// Its ACKs say whether they answer an original or a resend. Not every implementation's do.
    pub(super) echoes_resends: bool,
    pub(super) in_flight_bytes: u32,
    pub(super) round_trip: RoundTrip,
    pub(super) paths: Paths,
}

impl Default for Peer {
    fn default() -> Self {
        Self::new(HostAddress::default(), 0)
    }
}

impl Peer {
    pub(super) fn new(address: HostAddress, first_path: u16) -> Self {
        Self {
            address,
            mac: LinkAddress::default(),
            has_mac: false,
            holders: 0,
            contexts: 0,
            has_answered: false,
            echoes_resends: false,
            in_flight_bytes: 0,
            round_trip: RoundTrip::default(),
            paths: Paths { current: first_path, burst_bytes: 0 },
        }
    }
}

/// Sprays over the entropy values in turn, a burst at a time.
#[derive(Debug)]
pub(super) struct Paths {
    current: u16,
    burst_bytes: u32,
}

impl Paths {
    #[inline]
    pub(super) fn current(&self, tuning: &Tuning) -> u16 {
        self.current & (tuning.paths - 1)
    }

    /// The path for a resend. The old one may be what lost it, so this is another.
    pub(super) fn avoiding(&mut self, old: u16, tuning: &Tuning) -> u16 {
        if self.current(tuning) == old {
            self.end_burst();
        }
        self.current(tuning)
    }

    /// Counts a packet, and takes the next path unless the burst has room for another like it.
    #[inline(always)]
    pub(super) fn count(&mut self, packet_bytes: u32, tuning: &Tuning) {
        if tuning.burst_bytes == 0 {
            return self.current = self.current.wrapping_add(1);
        }
        self.burst_bytes += packet_bytes;
        if self.burst_bytes + packet_bytes > tuning.burst_bytes {
            self.end_burst();
        }
    }

    /// Whether no packet has taken the current path yet.
    #[inline(always)]
    pub(super) fn is_between_bursts(&self) -> bool {
        self.burst_bytes == 0
    }

    #[inline]
    pub(super) fn end_burst(&mut self) {
        self.current = self.current.wrapping_add(1);
        self.burst_bytes = 0;
    }
}
