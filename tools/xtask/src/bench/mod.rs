//! `cargo xtask bench`: each figure beside its target. A miss is printed, and fails the run.

mod congestion;
mod fairness;
mod fallback;
mod fast_path;
mod image;
mod operations;
mod providers;
mod recovery;
mod rtl;
mod scale;
mod sharing;
mod simulated;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

use crate::suite::Summary;
use crate::workspace;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Name {
    /// Instructions, system calls, allocations and register accesses in the driver's fast path
    FastPath,
    /// Goodput and resends on the simulated fabric, clean, lossy and reordering
    Goodput,
    /// The goodput of writes, reads and matched receives, and what matching costs the host
    Operations,
    /// Congestion control and multipath in simulated clusters, against htsim's results
    Congestion,
    /// The time and memory that simulating 128 and 1,024 hosts takes
    Cluster,
    /// The RISC-V image's instructions for each packet, and its memory
    Firmware,
    /// How long traffic stands still after a crash or a hang, and in an update
    Recovery,
    /// How two jobs split one card's link, and what a tenant's mischief leaves its neighbour
    Fairness,
    /// The fallback's bulk rate against a bare UDP socket
    Fallback,
    /// The fallback's bulk rate with encryption against that without
    Encryption,
    /// What the fallback takes to open, and while it is idle (needs root)
    Footprint,
    /// Our libfabric provider on the fallback, beside TCP and rxd, with and without loss (needs root)
    Providers,
    /// A broker's tenant: its system calls, and what copying foreign memory costs it
    Sharing,
    /// The cost of a message, and memory, with 10,000 peers and with 1,000 endpoints
    Scale,
    /// The same over ten minutes of churn and loss (only when it is named)
    Soak,
    /// Peak memory while 1 GiB goes through `uenic sim copy`
    Memory,
    /// The RTL's cycles for each packet, and its size and speed in an FPGA (a synthesis at first)
    Rtl,
}

/// Runs these benchmarks, or all but the soak if none is named.
pub fn run(names: &[Name], rows: &[String]) -> Result<()> {
    let mut usual = Name::value_variants().to_vec();
    usual.retain(|name| !matches!(name, Name::Soak));
    let names = if names.is_empty() { &usual } else { names };
    let mut summary = Summary::default();
    for name in names {
        let label =
            name.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        summary.run(&label, || {
            let mut report = Report::default();
            match name {
                Name::FastPath => fast_path::run(&mut report),
                Name::Goodput => simulated::goodput(&mut report),
                Name::Operations => operations::run(&mut report),
                Name::Congestion => congestion::run(&mut report),
                Name::Cluster => congestion::cluster(&mut report),
                Name::Firmware => image::run(&mut report),
                Name::Recovery => recovery::run(&mut report),
                Name::Fairness => fairness::run(&mut report),
                Name::Fallback => fallback::run(&mut report),
                Name::Encryption => fallback::encryption(&mut report),
                Name::Footprint => fallback::footprint(&mut report),
                Name::Providers => providers::run(&mut report, rows),
                Name::Sharing => sharing::run(&mut report),
                Name::Scale => scale::run(&mut report),
                Name::Soak => scale::soak(&mut report),
                Name::Rtl => rtl::run(&mut report),
                Name::Memory => simulated::memory(&mut report),
            }?;
            ensure!(report.missed.is_empty(), "missed: {}", report.missed.join("; "));
            Ok(())
        });
    }
    summary.finish()
}

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
    Under(f64),
    None,
}

#[derive(Default)]
struct Report {
    missed: Vec<String>,
}

impl Report {
    fn row(&mut self, what: &str, value: f64, target: Target) {
        let (is_met, target) = match target {
            Target::AtMost(limit) => (value <= limit, format!("at most {limit}")),
            Target::AtLeast(limit) => (value >= limit, format!("at least {limit}")),
            Target::Under(limit) => (value < limit, format!("under {limit}")),
            Target::None => (true, String::new()),
        };
        println!("{what:<62}{value:>10.2}  {target}{}", if is_met { "" } else { "  MISSED" });
        if !is_met {
            self.missed.push(what.to_owned());
        }
    }
}

/// Builds with the whole workspace's features, so that the benchmarks share their dependencies.
fn build_release(kind: &str, name: &str) -> Result<PathBuf> {
    workspace::build(&["--release", "--workspace", kind, name])
}

fn number(json: &Value, pointer: &str) -> Result<f64> {
    json.pointer(pointer).and_then(Value::as_f64).with_context(|| format!("no {pointer} in {json}"))
}

fn median(mut values: Vec<f64>) -> Result<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().context("nothing was measured")
}
