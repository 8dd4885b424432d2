//! The counters in Prometheus's text format.

use uenic::Port;
use uenic::inspect::Stats;

use super::stats::{Counter, counters};
use crate::output;

/// Without the last line's end.
pub fn render(device: &str, stats: &Stats, port: &Port) -> String {
    let device = label_value(device);
    let metric = |name: &str, kind: &str, help: &str, value: u64| {
        format!(
            "# HELP uenic_{name} {help}\n# TYPE uenic_{name} {kind}\nuenic_{name}{{device=\"{device}\"}} {value}"
        )
    };
    let gauges = [
        ("firmware_up", "Whether the firmware answered.", stats.stale_because.is_none()),
        ("link_up", "Whether the port has a link.", port.link_up),
    ];
    let gauges = gauges.map(|(name, help, is_up)| metric(name, "gauge", help, is_up.into()));
    let counters = counters(stats).into_iter().map(|Counter { name, description, value }| {
        metric(&format!("{name}_total"), "counter", description, value)
    });
    gauges.into_iter().chain(counters).collect::<Vec<_>>().join("\n")
}

/// Safe for a terminal, and then for the format.
fn label_value(text: &str) -> String {
    output::escape(text).replace('\\', r"\\").replace('"', "\\\"")
}
