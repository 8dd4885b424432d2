//! Writes, reads and matched receives: their goodput, and what matching costs the host.

use anyhow::Result;

use super::fast_path::Profile;
use super::{Report, Target, build_release, number};
use crate::command::Run;

/// A loaded round trip is no shorter.
const IDLE_ROUND_TRIP_MICROS: f64 = 10.0;
const LONG_BYTES: usize = 1 << 20;
/// A copy takes at least a load and a store for each 32 bytes.
const COPY_INSTRUCTIONS: f64 = (2 * LONG_BYTES / 32) as f64;

pub(super) fn run(report: &mut Report) -> Result<()> {
    let program = build_release("--bench", "operations")?;
    let rates =
        serde_json::from_str(&std::process::Command::new(&program).arg("simulated").read()?)?;
    let sends = number(&rates, "/send")?;
    println!("64 operations of 1 MiB in simulated time, the firmware's time not counted");
    report.row("sends: Gb/s", sends, Target::None);
    for (kind, what, least) in [
        ("/write", "writes", 99.0),
        ("/matched", "matched receives", 99.0),
        ("/read", "reads", 90.0),
    ] {
        let share = 100.0 * number(&rates, kind)? / sends;
        report.row(&format!("{what}: % of that"), share, Target::AtLeast(least));
    }

    for transport in ["rud", "srd"] {
        let what = format!("{transport}, a short message beside 1 GiB: µs to complete");
        let micros = number(&rates, &format!("/{transport}"))?;
        report.row(&what, micros, Target::AtMost(3.0 * IDLE_ROUND_TRIP_MICROS));
    }

    println!("The receiving host's instructions for a tagged message, from its post to its poll");
    let cost = |posted: usize, bytes: usize| -> Result<f64> {
        let arguments = ["match".into(), posted.to_string(), bytes.to_string()];
        let (profile, counts) = Profile::take(&program, &arguments, &["operations::counted"])?;
        Ok(profile.instructions / number(&counts, "/messages")?)
    };
    let few = cost(10, 64)?;
    report.row("64 bytes, 10 receives posted", few, Target::None);
    report.row(
        "64 bytes, 10,000 receives posted",
        cost(10_000, 64)?,
        Target::AtMost((1.05 * few).round()),
    );
    report.row(
        "1 MiB, against half of a copy's",
        cost(10, LONG_BYTES)?,
        Target::Under(COPY_INSTRUCTIONS / 2.0),
    );
    Ok(())
}
