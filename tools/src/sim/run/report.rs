//! How long a cluster's flows took, and what stood in their way.

use std::time::Duration;

use serde_json::{Value, json};
use uenic::sim::cluster::{ClusterSpec, HEADER_BYTES, Outcome};

use crate::output::{fields, table};

pub struct RunReport {
    pub spec: ClusterSpec,
    pub outcome: Outcome,
    bytes: u64,
    /// When each flow ended, in order.
    pub ends_us: Vec<f64>,
    /// How long each took from its own start, in order.
    durations_us: Vec<f64>,
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// By nearest rank.
fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl RunReport {
    pub fn new(spec: ClusterSpec, bytes: u64, outcome: Outcome) -> Self {
        let sorted = |mut times: Vec<Duration>| {
            times.sort_unstable();
            times.into_iter().map(microseconds).collect()
        };
        let ends_us = sorted(outcome.flows.iter().map(|flow| flow.finished).collect());
        let durations_us =
            sorted(outcome.flows.iter().map(|it| it.finished - it.started).collect());
        Self { spec, outcome, bytes, ends_us, durations_us }
    }

    pub fn json(&self) -> Value {
        let Self { outcome, ends_us, durations_us, .. } = self;
        let (slowest_us, ideal_us) = (percentile(ends_us, 100), microseconds(outcome.ideal));
        let switches = &outcome.switches;
        json!({
            "flows": ends_us.len(),
            "bytes": self.bytes,
            "seed": self.spec.seed,
            "slowest_us": slowest_us,
            "mean_us": mean(ends_us),
            "fastest_us": percentile(ends_us, 0),
            "p50_us": percentile(ends_us, 50),
            "p90_us": percentile(ends_us, 90),
            "p99_us": percentile(ends_us, 99),
            "ideal_us": ideal_us,
            "ratio": slowest_us / ideal_us,
            "longest_flow_us": percentile(durations_us, 100),
            "mean_flow_us": mean(durations_us),
            "resent_fraction": outcome.resent_fraction(),
            "jain_index": outcome.fairness,
            "header_bytes": HEADER_BYTES,
            "round_trip_us": microseconds(self.spec.round_trip()),
            "deepest_queue_bytes": self.deepest_queue_bytes(),
            "fabric": {
                "carried": switches.carried,
                "marked": switches.marked,
                "trimmed": switches.trimmed,
                "overflowed": switches.overflowed,
                "lost": switches.lost,
            },
            "hosts": fields(outcome.counters.iter()),
        })
    }

    fn deepest_queue_bytes(&self) -> u32 {
        let depths = self.outcome.queue_depths.iter();
        depths.map(|(_, within, to_host)| within.max(to_host)).max().unwrap_or(0)
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { spec, outcome, bytes, ends_us, durations_us } = self;
        let ideal_us = microseconds(outcome.ideal);
        let row = |name: &str, of: &dyn Fn(&[f64]) -> f64| {
            let (end_us, took_us) = (of(ends_us), of(durations_us));
            let numbers = [
                format!("{end_us:.1}"),
                format!("{:.3}", end_us / ideal_us),
                format!("{took_us:.1}"),
            ];
            [name.to_owned()].into_iter().chain(numbers.map(|it| format!("{it:>10}"))).collect()
        };
        let ranks = [("fastest", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("slowest", 100)];
        let mut rows: Vec<Vec<String>> =
            ranks.map(|(name, percent)| row(name, &|times| percentile(times, percent))).into();
        rows.push(row("mean", &mean));
        rows.push(vec!["ideal".into(), format!("{ideal_us:>10.1}")]);

        let (flows, switches) = (ends_us.len(), &outcome.switches);
        let plural = if flows == 1 { "" } else { "s" };
        let mut lines = vec![
            format!("{flows} flow{plural} delivered {bytes} bytes (seed {}).", spec.seed),
            "Times are simulated, and take the firmware's as free.".into(),
            String::new(),
        ];
        lines.extend(table(&["", " ended, µs", "  of ideal", "  took, µs"], &rows));
        lines.extend([
            String::new(),
            format!("Resent {:.2}% of data packets.", 100.0 * outcome.resent_fraction()),
            format!(
                "Of {} packets, {} were marked, {} trimmed, {} dropped at a full queue and {} lost.",
                switches.carried, switches.marked, switches.trimmed, switches.overflowed, switches.lost
            ),
            format!("The deepest queue held {} of {} bytes.", self.deepest_queue_bytes(), spec.data_queue_bytes()),
        ]);
        lines.extend(
            outcome
                .fairness
                .map(|index| format!("Jain's index was {index:.3} in its worst millisecond.")),
        );
        lines
    }
}
