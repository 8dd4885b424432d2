//! The sizes and times that the algorithms take their measure from.

use super::{Config, PACKET_COST_BYTES};
use crate::Settings;

/// Headers, trailer and framing.
const WIRE_OVERHEAD_BYTES: u32 = 126;
/// How many links a path is taken to have, each of which stores a packet before it forwards it.
const NOMINAL_LINKS: u32 = 4;
/// A longer base round trip counts as this, so that its multiples fit 32 bits.
const MAX_BASE_NS: u32 = 1 << 27;

/// What follows from the settings alone.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    /// What a full packet costs in a window.
    pub(crate) packet_bytes: u32,
    /// How long it takes to leave; zero if that is not known.
    packet_ns: u32,
    /// The most that the host allows in flight to a peer.
    pub(crate) limit_bytes: u32,
    nominal_ns: u32,
    is_base_set: bool,
}

/// The same, with what is known of one peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    pub(crate) packet_bytes: u32,
    /// The peer's unloaded round trip.
    pub(crate) base_ns: u32,
    /// That or the fabric's, as it is set or assumed, whichever is longer.
    pub(crate) period_ns: u32,
    /// The queueing delay to aim at.
    pub(crate) target_ns: u32,
    /// A delay that only a deep queue explains, however long the path is.
    pub(crate) deep_ns: u32,
    /// One and a half bandwidth-delay products.
    pub(crate) max_window_bytes: u32,
    /// The most that the host allows, which a window reaches only while nothing is marked.
    pub(crate) limit_bytes: u32,
}

impl Link {
    pub(crate) fn new(config: &Config, settings: &Settings) -> Self {
        let payload_bytes = u32::from(settings.payload_mtu);
        let millibits = (payload_bytes + WIRE_OVERHEAD_BYTES) * 8000;
        let packet_ns =
            millibits.checked_div(config.link_mbps).map_or(0, |ns| ns.clamp(1, 1 << 24));
        let nominal_ns = match config.base_round_trip_ns {
            0 => config.nominal_round_trip_ns.saturating_add(NOMINAL_LINKS * packet_ns),
            set_ns => set_ns,
        };
        Self {
            packet_bytes: payload_bytes + PACKET_COST_BYTES,
            packet_ns,
            limit_bytes: settings.window_bytes,
            nominal_ns: nominal_ns.clamp(4, MAX_BASE_NS),
            is_base_set: config.base_round_trip_ns != 0,
        }
    }

    /// The window that keeps the link busy for `duration_ns`, up to the limit.
    pub(crate) fn window_for(&self, duration_ns: u32) -> u32 {
        let Some(eighths) = (8 * duration_ns.min(3 * MAX_BASE_NS)).checked_div(self.packet_ns)
        else {
            return self.limit_bytes;
        };
        eighths.max(8).saturating_mul(self.packet_bytes / 8).min(self.limit_bytes)
    }

    /// What may be sent to a peer before anything is known of it. In an incast nearly all of it is
    /// lost, so it is little more than a nominal round trip's.
    pub(crate) fn first_window(&self) -> u32 {
        self.window_for(self.nominal_ns + self.nominal_ns / 8 * 3)
    }

    /// What a sender that goes by credit may send until its first request is answered: that takes
    /// two round trips.
    pub(crate) fn speculative_credit(&self, least_ns: u32) -> u32 {
        let period_ns = self.scale(least_ns).period_ns;
        self.window_for(2 * period_ns + period_ns / 2)
    }

    /// A full packet's round trip, from that of one which had no payload and waited in no queue.
    pub(crate) fn with_payload(&self, round_trip_ns: u32) -> u32 {
        round_trip_ns + NOMINAL_LINKS * self.packet_ns
    }

    /// For a peer whose shortest round trip has been `least_ns`, which is zero before the first.
    pub(crate) fn scale(&self, least_ns: u32) -> Scale {
        let Self { packet_bytes, nominal_ns, limit_bytes, .. } = *self;
        let base_ns = match least_ns {
            0 => nominal_ns,
            _ => least_ns.min(if self.is_base_set { nominal_ns } else { MAX_BASE_NS }),
        };
        let period_ns = base_ns.max(nominal_ns);
        Scale {
            packet_bytes,
            limit_bytes,
            base_ns,
            period_ns,
            target_ns: (nominal_ns / 4 * 3).max(base_ns / 2),
            deep_ns: (16 * nominal_ns).max(base_ns / 8),
            max_window_bytes: self.window_for(period_ns + period_ns / 2),
        }
    }
}
