//! NSCC: a window that follows ECN marks, queueing delay and trimmed packets.
//!
//! It differs from the specification in these ways:
//!
//! - The window goes below one packet, which the sender meets by pausing. Small windows take
//!   smaller steps, or those of many senders together would overflow any queue.
//! - Each mark takes a little off the window. All senders into one queue see the same share of
//!   marks, and so come to the same rate although each has measured its own base round trip.
//! - A loss counts only beside a mark or a standing queue.

use super::{Scale, WHOLE, fraction, share};

// The steps of one round trip, as fractions of the largest window.
/// Whatever is heard: the specification's `eta`.
const LEAST_STEP: u32 = WHOLE / 1024;
/// For what was not marked: `fi`.
const FAIR_STEP: u32 = WHOLE * 3 / 205;
/// Beside that, for each target by which the delay is under half the target: `alpha`.
const PROPORTIONAL_STEP: u32 = WHOLE / 20;
/// A window under this part of the largest takes steps in proportion to itself.
const SMALL_WINDOW_SHARE: u32 = 32;

/// How much of the window is cut for each share of the delay that is beyond the target.
const GAMMA: u32 = WHOLE * 4 / 5;
/// A marked packet takes this part of its size off the window.
const MARK_SHARE: u32 = 8;
/// The smallest window is this part of a packet.
const LEAST_PACKET_SHARE: u32 = 128;
/// The average delay is over this many windows, however few packets those are.
const AVERAGED_WINDOWS: u32 = 4;
/// Quick adapt fires only if less than this part of the largest window was delivered.
const QUICK_ADAPT_GATE: u32 = 8;
/// A delay of this many targets triggers it.
const QUICK_ADAPT_TARGETS: u32 = 4;
/// After this many round trips without a mark, the window may pass its usual maximum.
const CLEAR_ROUND_TRIPS: u32 = 8;

/// What one ACK has told.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Acked {
    /// What it took out of flight.
    pub(crate) bytes: u32,
    /// What is still there.
    pub(crate) in_flight_bytes: u32,
    pub(crate) is_marked: bool,
    /// `None` if it is not known which copy of its packet it answers.
    pub(crate) round_trip_ns: Option<u32>,
    /// The receiver's penalty, in 128ths of `bytes`.
    pub(crate) penalty: u8,
    /// The receiver asks for the window that its penalties took.
    pub(crate) restores: bool,
}

/// Packets that did not arrive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Missed {
    /// What they took out of flight.
    pub(crate) bytes: u32,
    /// What is still there.
    pub(crate) in_flight_bytes: u32,
}

/// All that NSCC keeps about a peer, but for the window. Each `on_*` returns the new one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Nscc {
    average_delay_ns: u32,
    cut_at: u32,
    marked_at: u32,
    /// Since when every packet has come back later than the target, and for how long that has been
    /// seen. That is zero if the last was in time.
    late_from: u32,
    late_for_ns: u32,
    /// Delivered in a row with next to no delay.
    unhindered_bytes: u32,
    interval_from: u32,
    achieved_bytes: u32,
    /// What was in flight when the window was last set outright. Its troubles are old news.
    ignored_bytes: u32,
    /// The window before the receiver's penalties, or zero.
    saved_window: u32,
    is_triggered: bool,
    /// A queue that does not mark has overflowed, and is still deep.
    pub(crate) is_overrun: bool,
}

impl Nscc {
    pub(crate) fn new(now: u32) -> Self {
        let long_ago = now.wrapping_sub(1 << 31);
        Self { cut_at: long_ago, marked_at: long_ago, interval_from: now, ..Self::default() }
    }

    pub(crate) fn on_ack(&mut self, now: u32, window: u32, acked: &Acked, scale: &Scale) -> u32 {
        let Acked { bytes, is_marked, .. } = *acked;
        let is_old_news = self.ignores(bytes);
        self.achieved_bytes = self.achieved_bytes.saturating_add(bytes);
        let mut window = self.penalised(window, acked);
        if is_marked {
            (self.marked_at, window) = (now, window.min(scale.max_window_bytes));
        }
        let delay_ns = match acked.round_trip_ns {
            Some(round_trip_ns) => round_trip_ns.saturating_sub(scale.base_ns),
            None => self.average_delay_ns,
        };
        let is_late = delay_ns >= scale.target_ns;
        if self.late_for_ns == 0 {
            self.late_from = now;
        }
        self.late_for_ns = if is_late { now.wrapping_sub(self.late_from).max(1) } else { 0 };
        // A marked packet is answered at once, so the others that its ACK covers were not marked.
        // Nor does one slow path make an unmarked packet's delay that of them all.
        let marked_bytes = if is_marked { bytes.min(scale.packet_bytes) } else { 0 };
        self.average(
            if is_late { scale.base_ns / 4 } else { delay_ns },
            bytes - marked_bytes,
            window,
        );
        self.average(delay_ns, marked_bytes, window);

        if is_marked && is_old_news {
            return bounded(window, scale);
        }
        self.is_triggered |= is_marked && delay_ns > QUICK_ADAPT_TARGETS * scale.target_ns;
        if let Some(window) = self.quick_adapt(now, acked.in_flight_bytes, window, scale) {
            return window;
        }
        let is_unhindered = !is_marked && delay_ns < scale.target_ns / 4;
        self.unhindered_bytes =
            if is_unhindered { self.unhindered_bytes.saturating_add(bytes) } else { 0 };
        if is_marked && is_late {
            window = self.cut(now, window, self.average_delay_ns, scale.period_ns, scale);
        }
        // Marks on a few paths are for path selection to answer.
        if self.average_delay_ns > scale.target_ns / 2 {
            window -= marked_bytes.min(window) / MARK_SHARE;
        }
        let is_clear = now.wrapping_sub(self.marked_at) / CLEAR_ROUND_TRIPS > scale.period_ns;
        let ceiling = if is_clear { scale.limit_bytes } else { scale.max_window_bytes };
        self.is_overrun &= acked.round_trip_ns.is_none() || delay_ns > scale.deep_ns;
        if acked.penalty == 0 && window < ceiling && !self.is_overrun {
            window = (window + self.increase(window, acked, delay_ns, scale)).min(ceiling);
        }
        bounded(window, scale)
    }

    pub(crate) fn on_trim(&mut self, now: u32, window: u32, missed: Missed, scale: &Scale) -> u32 {
        let window = window.min(scale.max_window_bytes);
        (self.marked_at, self.unhindered_bytes) = (now, 0);
        self.average(scale.period_ns, missed.bytes, window);
        if self.ignores(missed.bytes) {
            return window;
        }
        self.is_triggered = true;
        let adapted = self.quick_adapt(now, missed.in_flight_bytes, window, scale);
        adapted.unwrap_or_else(|| without(missed, window, scale))
    }

    /// For packets that have vanished, while round trips take `smoothed_ns`.
    pub(crate) fn on_loss(
        &mut self,
        now: u32,
        window: u32,
        missed: Missed,
        smoothed_ns: u32,
        scale: &Scale,
    ) -> u32 {
        let lately_ns = 4 * smoothed_ns.max(scale.period_ns);
        let delay_ns = smoothed_ns.saturating_sub(scale.base_ns);
        if self.ignores(missed.bytes) {
            window
        } else if now.wrapping_sub(self.marked_at) < lately_ns {
            without(missed, window, scale)
        } else if self.late_for_ns > lately_ns || delay_ns > scale.deep_ns {
            // A queue stands and does not mark. It may as well be a busy host's scheduler, which no
            // window would cure, so this cuts only so far.
            let window = window.min(scale.max_window_bytes);
            let least = window.min(scale.max_window_bytes / QUICK_ADAPT_GATE);
            // A queue that stood from the first packet on has swollen the base, and so the target.
            let scale = &Scale { target_ns: scale.target_ns.min(scale.deep_ns / 4), ..*scale };
            self.is_overrun = true;
            self.cut(now, window, delay_ns, smoothed_ns, scale).max(least)
        } else {
            window
        }
    }

    /// How long to wait after `bytes` have left flight, so that a window below that is kept on average.
    pub(crate) fn pause_ns(&self, window: u32, bytes: u32, scale: &Scale) -> u32 {
        let round_trip_ns = scale.base_ns + self.average_delay_ns.min(scale.target_ns);
        let sixteenths = 16 * bytes.min(scale.packet_bytes).saturating_sub(window) / window.max(1);
        (round_trip_ns / 16).saturating_mul(sixteenths)
    }

    /// Counts `bytes` that have left flight, and says whether quick adapt has already allowed for them.
    fn ignores(&mut self, bytes: u32) -> bool {
        let ignored_bytes = self.ignored_bytes;
        self.ignored_bytes = ignored_bytes.saturating_sub(bytes);
        ignored_bytes > 0
    }

    fn penalised(&mut self, window: u32, acked: &Acked) -> u32 {
        if acked.penalty == 0 {
            let restored = acked.restores.then(|| core::mem::take(&mut self.saved_window));
            return window.max(restored.unwrap_or(0));
        }
        if self.saved_window == 0 {
            self.saved_window = window;
        }
        let penalty_bytes = share(acked.bytes, u32::from(acked.penalty) * (WHOLE / 128));
        window.min(acked.in_flight_bytes + acked.bytes).saturating_sub(penalty_bytes)
    }

    fn average(&mut self, delay_ns: u32, bytes: u32, window: u32) {
        let (weight, average_ns) =
            (fraction(bytes, window) / AVERAGED_WINDOWS, self.average_delay_ns);
        self.average_delay_ns = average_ns - share(average_ns, weight) + share(delay_ns, weight);
    }

    fn increase(&self, window: u32, acked: &Acked, delay_ns: u32, scale: &Scale) -> u32 {
        let Scale { packet_bytes, base_ns, period_ns, target_ns, max_window_bytes, .. } = *scale;
        let room = fraction((target_ns / 2).saturating_sub(delay_ns), target_ns);
        let earned = if acked.is_marked { 0 } else { FAIR_STEP + share(PROPORTIONAL_STEP, room) };
        // A near sender gets more from each byte of its window.
        let nearness = fraction(base_ns + target_ns, period_ns + target_ns);
        let smallness =
            fraction(window + max_window_bytes / 256, max_window_bytes / SMALL_WINDOW_SHARE);
        let step_bytes =
            share(share(share(max_window_bytes, LEAST_STEP + earned), nearness), smallness);

        let bytes = match acked.bytes.min(packet_bytes).checked_div(window / 16) {
            // Below a packet, one ACK stands for several round trips.
            Some(sixteenths @ 17..) => {
                (step_bytes.saturating_mul(sixteenths) / 16).min(if self.unhindered_bytes > 0 {
                    window + packet_bytes / 4
                } else {
                    window / 8 + packet_bytes / 64
                })
            }
            _ => share(step_bytes, fraction(acked.bytes, window)).min(window / 2),
        };
        let fast_bytes =
            if self.unhindered_bytes > window { acked.bytes.min(window) / 4 } else { 1 };
        bytes.max(fast_bytes)
    }

    /// The multiplicative decrease, unless there was one less than `pause_ns` ago.
    fn cut(&mut self, now: u32, window: u32, delay_ns: u32, pause_ns: u32, scale: &Scale) -> u32 {
        if delay_ns <= scale.target_ns || now.wrapping_sub(self.cut_at) < pause_ns {
            return window;
        }
        self.cut_at = now;
        let excess = fraction(delay_ns - scale.target_ns, delay_ns);
        window - share(window, share(GAMMA, excess).min(WHOLE / 2))
    }

    /// At the end of an interval in which little got through a queue in trouble, returns that much.
    fn quick_adapt(
        &mut self,
        now: u32,
        in_flight_bytes: u32,
        window: u32,
        scale: &Scale,
    ) -> Option<u32> {
        let (elapsed_ns, interval_ns) =
            (now.wrapping_sub(self.interval_from), scale.base_ns + scale.target_ns);
        if elapsed_ns < interval_ns {
            return None;
        }
        self.interval_from = now;
        let achieved = core::mem::take(&mut self.achieved_bytes);
        let is_triggered = core::mem::take(&mut self.is_triggered);
        if !is_triggered || achieved >= scale.max_window_bytes / QUICK_ADAPT_GATE {
            return None;
        }
        self.ignored_bytes = in_flight_bytes;
        // A small window is heard from rarely, so its intervals are long, and often empty by chance.
        let achieved = share(achieved, fraction(interval_ns, elapsed_ns));
        let least = window.min(scale.packet_bytes) * 3 / 4;
        Some(bounded(achieved.max(least).min(window), scale))
    }
}

/// Takes what did not arrive off the window. Only a packet that was alone in flight shows that even
/// one is too much.
fn without(missed: Missed, window: u32, scale: &Scale) -> u32 {
    let least = if missed.in_flight_bytes > 0 { window.min(scale.packet_bytes) } else { 0 };
    bounded((window - missed.bytes.min(window / 4)).max(least), scale)
}

fn bounded(window: u32, scale: &Scale) -> u32 {
    window.max(scale.packet_bytes / LEAST_PACKET_SHARE)
}
