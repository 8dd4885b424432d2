//! The fallback's bulk rate against a bare UDP socket, in alternating rounds of one run.

use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::{Report, Target, build_release, median, number};
use crate::command::Run;

pub(super) fn run(report: &mut Report) -> Result<()> {
    let rounds = Command::new(build_release("--bench", "udp_bulk")?).read()?;
    let rounds: Vec<Value> = rounds.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    println!(
        "Wall-clock time on loopback, each side on its own CPU; medians of alternating rounds"
    );
    for mtu in [4096, 1024] {
        let of = |figure: &dyn Fn(&Value) -> Result<f64>| {
            median(
                rounds
                    .iter()
                    .filter(|round| round["payload_mtu"] == mtu)
                    .map(figure)
                    .collect::<Result<_>>()?,
            )
        };
        let mut row = |what: &str, value, target| {
            report.row(&format!("payload MTU {mtu}: {what}"), value, target)
        };
        row("bare UDP, MB/s", of(&|round| number(round, "/bare"))?, Target::None);
        row("fallback, MB/s", of(&|round| number(round, "/fallback"))?, Target::None);
        row("packets resent, %", 100.0 * of(&|round| number(round, "/resent"))?, Target::None);
        let ratio = of(&|round| Ok(number(round, "/fallback")? / number(round, "/bare")?))?;
        // The target is for the default payload MTU.
        row(
            "fallback over bare UDP",
            ratio,
            if mtu == 4096 { Target::AtLeast(0.5) } else { Target::None },
        );
    }
    Ok(())
}
