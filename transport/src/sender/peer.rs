//! What all the contexts to one peer share.

use core::net::SocketAddrV4;

use super::round_trip::RoundTrip;
use crate::wire::net::Mac;
use crate::{NOWHERE, Tuning};

/// The sender's record of another host.
#[derive(Debug)]
pub struct Peer {
    pub(super) address: SocketAddrV4,
    pub(super) mac: Option<Mac>,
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
        Self::new(NOWHERE, 0)
    }
}

impl Peer {
    pub(super) fn new(address: SocketAddrV4, first_path: u16) -> Self {
        Self {
            address,
            mac: None,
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

    /// Counts a packet, and returns whether the burst has room for another like it.
    #[inline]
    pub(super) fn extend_burst(&mut self, packet_bytes: u32, tuning: &Tuning) -> bool {
        self.burst_bytes += packet_bytes;
        self.burst_bytes + packet_bytes <= tuning.burst_bytes
    }

    #[inline]
    pub(super) fn end_burst(&mut self) {
        self.current = self.current.wrapping_add(1);
        self.burst_bytes = 0;
    }
}
