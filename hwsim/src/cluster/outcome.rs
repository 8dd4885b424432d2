//! What a run shows.

use std::time::Duration;

use uenic_firmware::iface::Counters;

use super::spec::duration;

/// When a flow began, and when its sender had the last ACK, since the start of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowTimes {
    /// When it began.
    pub started: Duration,
    /// When it ended.
    pub finished: Duration,
}

/// What the switches have done, in packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwitchStats {
    /// Sent by hosts, of every kind.
    pub carried: u64,
    /// Marked with ECN.
    pub marked: u64,
    /// Cut down to their headers.
    pub trimmed: u64,
    /// Dropped at a full queue.
    pub overflowed: u64,
    /// Dropped by chance, or by a faulty link.
    pub lost: u64,
}

/// The deepest data queue in each of up to 512 equal periods, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueDepths {
    period_shift: u32,
    periods: Vec<[u32; 2]>,
}

impl Default for QueueDepths {
    fn default() -> Self {
        // About a microsecond.
        Self { period_shift: 20, periods: Vec::new() }
    }
}

impl QueueDepths {
    const MAX_PERIODS: u64 = 512;

    pub(super) fn note(&mut self, now_ps: u64, is_to_host: bool, depth_bytes: u32) {
        while now_ps >> self.period_shift >= Self::MAX_PERIODS {
            let deepest =
                |pair: &[[u32; 2]]| [0, 1].map(|at| pair[0][at].max(pair[pair.len() - 1][at]));
            self.periods = self.periods.chunks(2).map(deepest).collect();
            self.period_shift += 1;
        }
        let period = (now_ps >> self.period_shift) as usize;
        if period >= self.periods.len() {
            self.periods.resize(period + 1, [0; 2]);
        }
        let deepest = &mut self.periods[period][usize::from(is_to_host)];
        *deepest = depth_bytes.max(*deepest);
    }

    /// Each period's start, its deepest queue between switches, and its deepest towards a host.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, u32, u32)> {
        let period = |(number, &[within, to_host]): (u64, &[u32; 2])| {
            (duration(number << self.period_shift), within, to_host)
        };
        (0..).zip(&self.periods).map(period)
    }
}

/// What became of a cluster's traffic.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// In the order of the flows.
    pub flows: Vec<FlowTimes>,
    /// When the last would end if the tightest bottleneck were always busy, and carried no ACK.
    pub ideal: Duration,
    /// The least Jain index of the pairs of hosts that were busy all through a millisecond, in any
    /// that began a millisecond or more after a flow last started. `None` if there was none.
    pub fairness: Option<f64>,
    /// The sums of the hosts' counters.
    pub counters: Counters,
    /// What the switches did.
    pub switches: SwitchStats,
    /// How full they were.
    pub queue_depths: QueueDepths,
}

impl Outcome {
    /// When the last flow ended.
    pub fn slowest(&self) -> Duration {
        self.flows.iter().map(|flow| flow.finished).max().unwrap_or_default()
    }

    /// Data packets sent again, for each that was needed.
    pub fn resent_fraction(&self) -> f64 {
        self.counters.retrans_pkts as f64 / self.counters.tx_data_pkts.max(1) as f64
    }
}
