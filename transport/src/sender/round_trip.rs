//! What the sender has learnt about the delay to a peer.

use crate::Tuning;
use crate::config::{MAX_TIMEOUT_NS, backed_off};
use crate::wire::pds::{SERVICE_TIME_UNIT_NS, Sack};

/// The first timeouts of a silence are tail-loss probes, which do not wait for the minimum.
const PROBES: u8 = 2;

/// Times fit 32 bits, because no timeout is longer than half a second.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RoundTrip {
    /// Zero until the first sample.
    pub(super) smoothed_ns: u32,
    pub(super) variation_ns: u32,
    /// Zero until the first sample or [bound](Self::bound).
    pub(super) least_ns: u32,
    /// How far behind a later packet one has been seen to arrive, lately.
    reordering_ns: u32,
}

#[inline(always)]
pub(super) fn clamped(duration_ns: u32) -> u32 {
    duration_ns.clamp(1, MAX_TIMEOUT_NS)
}

/// How long the target held an ACK back.
#[inline(always)]
pub(super) fn held_ns(sack: Option<Sack>) -> u32 {
    sack.map_or(0, |sack| u32::from(sack.service_time) * SERVICE_TIME_UNIT_NS)
}

/// A packet's age at its ACK, without the pause that the ACK awaited. Timeouts allow for that apart.
#[inline(always)]
pub(super) fn without_pause(age_ns: u32, sack: Option<Sack>, tuning: &Tuning) -> u32 {
    if !tuning.ack_awaits_pause {
        return age_ns;
    }
    age_ns.saturating_sub(held_ns(sack).min(tuning.ack_delay_ns)).max(1)
}

impl RoundTrip {
    #[inline(always)]
    pub(super) fn is_measured(&self) -> bool {
        self.smoothed_ns != 0
    }

    /// The estimator of RFC 6298.
    #[inline(always)]
    pub(super) fn sample(&mut self, sample_ns: u32) {
        if !self.is_measured() {
            (self.smoothed_ns, self.variation_ns) = (sample_ns, sample_ns / 2);
            return self.bound(sample_ns);
        }
        self.variation_ns = (3 * self.variation_ns + self.smoothed_ns.abs_diff(sample_ns)) / 4;
        self.smoothed_ns = (7 * self.smoothed_ns + sample_ns) / 8;
        self.least_ns = self.least_ns.min(sample_ns);
    }

    /// The unloaded round trip is no longer than this.
    #[inline]
    pub(super) fn bound(&mut self, round_trip_ns: u32) {
        if self.least_ns == 0 || round_trip_ns < self.least_ns {
            self.least_ns = clamped(round_trip_ns);
        }
    }

    /// A packet took `extra_ns` longer than one sent after it.
    #[inline(always)]
    pub(super) fn saw_reordering(&mut self, extra_ns: u32) {
        self.reordering_ns = self.reordering_ns.max(extra_ns + extra_ns / 4);
    }

    /// Each resend shrinks what was learnt, so that one late packet does not slow recovery for ever.
    pub(super) fn forget_some_reordering(&mut self) {
        self.reordering_ns -= self.reordering_ns / 32;
    }

    /// How long an overtaken packet is given to turn up. Spraying can delay both a packet and its
    /// ACK by a whole round trip, and waiting costs little while the window is open.
    #[inline(always)]
    pub(super) fn reorder_window_ns(&self) -> u32 {
        (2 * self.least_ns).max(self.reordering_ns.min(4 * self.smoothed_ns))
    }

    /// How long a silence lasts before the sender acts, after `rounds` such silences in a row.
    #[inline(never)]
    pub(super) fn timeout_ns(&self, rounds: u8, tuning: &Tuning) -> u32 {
        self.timeout_ns_inline(rounds, tuning)
    }

    #[inline(always)]
    pub(super) fn timeout_ns_inline(&self, rounds: u8, tuning: &Tuning) -> u32 {
        if !self.is_measured() {
            return doubled(tuning.initial_timeout_ns, rounds);
        }
        let margin_ns = (4 * self.variation_ns).max(self.reorder_window_ns());
        let base_ns = self.smoothed_ns + margin_ns + tuning.ack_delay_ns;
        let probe_ns = doubled(base_ns.max(tuning.min_probe_ns), rounds);
        match rounds.checked_sub(PROBES) {
            None => probe_ns,
            Some(timeouts) => probe_ns.max(doubled(tuning.min_timeout_ns, timeouts)),
        }
    }

    pub(super) fn is_probe(&self, rounds: u8) -> bool {
        self.is_measured() && rounds < PROBES
    }
}

/// A timer's back-off ends early enough for a peer that has restarted to be found within a second,
/// even if a resend is lost.
#[inline]
fn doubled(base_ns: u32, times: u8) -> u32 {
    const LONGEST_NS: u32 = 200_000_000;
    let longest_ns = if times == 0 { MAX_TIMEOUT_NS } else { base_ns.max(LONGEST_NS) };
    backed_off(base_ns, times).min(longest_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_back_off_ends_at_a_fifth_of_a_second() {
        assert_eq!(
            [3, 12, 200].map(|times| doubled(50_000, times)),
            [400_000, 200_000_000, 200_000_000]
        );
        assert_eq!(doubled(300_000_000, 5), 300_000_000);
        assert_eq!(doubled(u32::MAX, 0), MAX_TIMEOUT_NS);
    }
}
