//! `stats`: the counters.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::Value;
use uenic::inspect::Stats;
use uenic::{Counters, HostCounters};

use super::{prometheus, watch};
use crate::{BadUsage, Global, device, output, units};

#[derive(Args)]
pub struct StatsArgs {
    /// Show live rates until q or Ctrl-C; a line at a time if this is no terminal
    #[arg(long)]
    watch: bool,
    /// The time between samples
    #[arg(short, long, value_name = "TIME", requires = "watch", default_value = "1s")]
    #[arg(value_parser = units::positive_duration)]
    interval: Duration,
    /// Stop after this many samples
    #[arg(short, long, value_name = "N", requires = "watch", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print in Prometheus's text format
    #[arg(long, conflicts_with = "watch")]
    prometheus: bool,
}

pub struct Counter {
    pub name: &'static str,
    pub description: &'static str,
    pub value: u64,
}

pub fn counters(stats: &Stats) -> Vec<Counter> {
    let transport = stats.transport.iter().zip(Counters::DESCRIPTIONS);
    let host = stats.host.iter().flat_map(HostCounters::iter).zip(HostCounters::DESCRIPTIONS);
    let port = stats.port.into_iter().flat_map(|port| {
        [
            (("port_overruns", port.overruns.into()), &"Frames that found the port's buffer full."),
            (
                ("port_discards", port.discards.into()),
                &"Frames dropped as damaged, too short, over the MTU or of another VLAN.",
            ),
        ]
    });
    let all = transport.chain(host).chain(port);
    all.map(|((name, value), description)| Counter { name, description, value }).collect()
}

pub fn fields(counters: &[Counter]) -> Value {
    output::fields(counters.iter().map(|counter| (counter.name, counter.value))).into()
}

pub fn run(global: &Global, args: &StatsArgs) -> Result<()> {
    if args.prometheus && global.json {
        return Err(BadUsage("--prometheus and --json are two formats; choose one".into()).into());
    }
    let manager = device::manage(global)?;
    if manager.is_tenant() {
        output::note(
            "of the transport's counters, a tenant sees only its job's partition violations",
        );
    }
    if args.watch {
        return watch::run(global, manager, args.interval, args.count);
    }
    let stats = manager.stats()?;
    let mut fields = fields(&counters(&stats));
    let lines = [vec!["NIC statistics:".into()], output::lines_of(&fields, "     ")].concat();
    if let Some(cause) = &stats.stale_because {
        output::note(format_args!("these are the counters that the firmware last saved: {cause}"));
        fields["stale"] = true.into();
    }
    if args.prometheus {
        return output::print(prometheus::render(&manager.name(), &stats, &manager.port()?));
    }
    global.report(&fields, &lines)
}
