//! Telling from a heartbeat whether its source is still alive.

use std::time::Duration;

use uenic_firmware_iface::admin::HEARTBEAT_PERIOD_NS;

use crate::nic::clock::Clock;

/// How often the heartbeat is looked at.
pub(crate) const WATCH_PERIOD: Duration = Duration::from_millis(100);
/// What cannot be restarted is given up after this.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const HEARTBEAT_PERIOD: Duration = Duration::from_nanos(HEARTBEAT_PERIOD_NS);
/// The most that the time between two looks counts for, since this process may have been stopped
/// together with whatever beats.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub(crate) struct Pulse {
    beats: u32,
    looked_at: Duration,
    silence: Duration,
}

impl Pulse {
    pub(crate) fn new(clock: &dyn Clock) -> Self {
        Self { beats: 0, looked_at: clock.now(), silence: Duration::ZERO }
    }

    /// Returns whether a beat is overdue.
    pub(crate) fn misses(&mut self, beats: u32, clock: &dyn Clock) -> bool {
        let now = clock.now();
        let gap = now.saturating_sub(std::mem::replace(&mut self.looked_at, now));
        let new_beats = beats.wrapping_sub(std::mem::replace(&mut self.beats, beats));
        self.silence = match new_beats {
            0 if clock.is_virtual() => self.silence + gap,
            0 => self.silence + gap.min(LONGEST_GAP),
            _ => Duration::ZERO,
        };
        // After a long gap, it may have beaten for a while and then stopped.
        self.silence > HEARTBEAT_PERIOD * 3 / 2
            || gap > HEARTBEAT_PERIOD * new_beats.saturating_add(2)
    }

    /// For how long it has been seen to stand still.
    pub(crate) fn silence(&self) -> Duration {
        self.silence
    }

    /// Something else has shown that it is alive.
    pub(crate) fn reassure(&mut self) {
        self.silence = Duration::ZERO;
    }
}
