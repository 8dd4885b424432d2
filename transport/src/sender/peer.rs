//! What all the contexts to one peer share.

use super::congestion::Watch;
use super::round_trip::RoundTrip;
use crate::Tuning;
use crate::storage::Id;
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
    /// Its round trip is known, and congestion control has no use for its plain ACKs.
    pub(super) is_calm: bool,
    pub(super) has_probed: bool,
    pub(super) in_flight_bytes: u32,
    /// No packet is added once this much is in flight.
    pub(super) window_bytes: u32,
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
            is_calm: false,
            has_probed: false,
            in_flight_bytes: 0,
            window_bytes: 0,
            round_trip: RoundTrip::default(),
            paths: Paths { current: first_path, watch: None, burst_bytes: 0, is_plain: false },
        }
    }
}

/// Sprays over the entropy values a burst at a time: in turn, or as the peer's watch advises.
#[derive(Debug)]
pub(super) struct Paths {
    current: u16,
    watch: Option<Id<Watch>>,
    burst_bytes: u16,
    /// There are no bursts and no watch.
    is_plain: bool,
}

impl Paths {
    #[inline]
    pub(super) fn current(&self, tuning: &Tuning) -> u16 {
        self.current & (tuning.paths - 1)
    }

    #[inline]
    pub(super) fn watch(&self) -> Option<Id<Watch>> {
        self.watch
    }

    /// Returns the former one.
    pub(super) fn set_watch(
        &mut self,
        watch: Option<Id<Watch>>,
        tuning: &Tuning,
    ) -> Option<Id<Watch>> {
        self.is_plain = watch.is_none() && tuning.burst_bytes == 0;
        core::mem::replace(&mut self.watch, watch)
    }

    /// The path for a resend. The old one may be what lost it, so this is another.
    pub(super) fn avoiding(&mut self, old: u16, tuning: &Tuning, watches: &mut [Watch]) -> u16 {
        if self.current(tuning) == old {
            self.end_burst(tuning, watches);
        }
        if self.current(tuning) == old {
            self.current = self.current.wrapping_add(1);
        }
        self.current(tuning)
    }

    /// Has the next packet take this one.
    pub(super) fn steer(&mut self, entropy: u16) {
        (self.current, self.burst_bytes) = (entropy, 0);
    }

    /// Counts a packet, and takes the next path unless the burst has room for another like it.
    #[inline(always)]
    pub(super) fn count(&mut self, packet_bytes: u32, tuning: &Tuning, watches: &mut [Watch]) {
        if self.is_plain {
            return self.current = self.current.wrapping_add(1);
        }
        let burst_bytes = u32::from(self.burst_bytes) + packet_bytes;
        if burst_bytes + packet_bytes > tuning.burst_bytes {
            return self.end_burst(tuning, watches);
        }
        self.burst_bytes = burst_bytes as u16;
    }

    /// Whether no packet has taken the current path yet.
    #[inline(always)]
    pub(super) fn is_between_bursts(&self) -> bool {
        self.burst_bytes == 0
    }

    /// Whether the next burst should not go on with this one. A few short messages in turn share a
    /// path, which keeps its socket in the cache.
    #[inline(always)]
    pub(super) fn is_well_into_burst(&self) -> bool {
        self.burst_bytes >= 4096
    }

    #[cold]
    #[inline(never)]
    pub(super) fn end_burst(&mut self, tuning: &Tuning, watches: &mut [Watch]) {
        self.burst_bytes = 0;
        self.current = match self.watch {
            Some(watch) => {
                watch.of_mut(watches).paths.choose(tuning.congestion.path_selection, tuning.paths)
            }
            None => self.current.wrapping_add(1),
        };
    }
}
