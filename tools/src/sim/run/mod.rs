//! `uenic sim run`: a traffic pattern on a cluster of hosts that run the firmware.

pub mod matrix;
mod options;
mod plot;
mod report;

use anyhow::{Result, anyhow};
use matrix::Matrix;
pub use options::RunArgs;
use report::RunReport;
use uenic::sim::cluster::{Cluster, ClusterError};

use crate::{BadUsage, Global, interrupt, output};

/// About a twentieth of a second's work.
const STEPS_BETWEEN_LOOKS: u64 = 50_000;

pub fn run(global: &Global, args: &RunArgs) -> Result<()> {
    let Matrix { traffic, failures, flow_lines } = match &args.matrix {
        Some(path) => matrix::read_file(path, &args.fabric)?,
        None => Matrix { traffic: args.pattern_traffic()?, ..Matrix::default() },
    };
    let spec = args.spec(&failures)?;
    if let Some(path) = &args.plot {
        output::check_writable(path)?;
    }
    let explain = |error: ClusterError| match (&error, &args.matrix) {
        (ClusterError::Flow { flow, .. }, Some(path)) => {
            anyhow!("{}: line {}: {error}", path.display(), flow_lines[*flow])
        }
        _ => error.into(),
    };
    let bytes = traffic.flows.iter().fold(0, |sum: u64, flow| sum.saturating_add(flow.bytes));
    let mut cluster = Cluster::new(&spec, traffic).map_err(|error| match error {
        ClusterError::Flow { .. } | ClusterError::Traffic(_) if args.matrix.is_some() => {
            explain(error)
        }
        _ => BadUsage(error.to_string()).into(),
    })?;

    let progress = output::progress_bar(Some(bytes));
    while !cluster.advance(STEPS_BETWEEN_LOOKS).map_err(explain)? {
        interrupt::check()?;
        if !progress.is_hidden() {
            progress.set_position(cluster.delivered_bytes());
        }
    }
    drop(progress);

    let report = RunReport::new(spec, bytes, cluster.outcome());
    let plots_to_stdout = match &args.plot {
        Some(path) => output::write_file(path, plot::draw(&report, &args.title())?.as_bytes())?,
        None => false,
    };
    global.report_beside(plots_to_stdout, &report.json(), &report.lines())
}
