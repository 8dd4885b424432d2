//! Tenants of one simulated card, as the tests in `hwsim/tests/tenants` measure them.

use anyhow::{Result, ensure};

use super::{Report, Target};
use crate::command::Run;
use crate::{firmware, workspace};

pub(super) fn run(report: &mut Report) -> Result<()> {
    let output = workspace::cargo()
        .args(["test", "--workspace", "--test", "tenants", "--", "fairness", "hoarding"])
        .args(["--include-ignored", "--show-output"])
        .env("UENIC_FIRMWARE_DIR", firmware::build(&firmware::Options::plain())?)
        .read()?;
    println!("Two saturating jobs in simulated time; only an image's own time is counted");
    for (percent, gbps, case) in figures(&output, "share: ")? {
        let off_percent = 2.0 * (percent - 50.0).abs();
        report.row(&format!("{case}: % from even"), off_percent, Target::AtMost(10.0));
        report.row("  together: Gb/s", gbps, Target::None);
    }
    println!("A neighbour's rate, in % of its rate alone, beside a tenant that...");
    for (percent, _, case) in figures(&output, "neighbour: ")? {
        report.row(case, percent, Target::None);
    }
    Ok(())
}

/// The lines that hold `label`, a percentage, a rate and a case.
fn figures<'a>(output: &'a str, label: &str) -> Result<Vec<(f64, f64, &'a str)>> {
    let mut figures = Vec::new();
    for line in output.lines().filter_map(|line| line.strip_prefix(label)) {
        if let [percent, gbps, case] = line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            figures.push((percent.parse()?, gbps.parse()?, case));
        }
    }
    ensure!(!figures.is_empty(), "the tests printed no {label:?}");
    Ok(figures)
}
