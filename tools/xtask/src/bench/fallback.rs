//! The fallback's bulk rate against a bare UDP socket and with encryption, each in alternating rounds
//! of one run, and what it costs while it does nothing.

use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::{Report, Target, build_release, median, number};
use crate::command::Run;
use crate::net::namespace::{self, Namespace, User};

/// One of the two rates that a round measures: its key there, and its name in the report.
type Rate = (&'static str, &'static str);

pub(super) fn run(report: &mut Report) -> Result<()> {
    compare(report, &[], [("/bare", "bare UDP"), ("/fallback", "fallback")], 0.5)
}

pub(super) fn encryption(report: &mut Report) -> Result<()> {
    compare(report, &["encryption"], [("/clear", "clear"), ("/encrypted", "encrypted")], 0.6)
}

fn compare(report: &mut Report, arguments: &[&str], rates: [Rate; 2], least: f64) -> Result<()> {
    let [(base, base_name), (rate, rate_name)] = rates;
    let rounds = Command::new(build_release("--bench", "udp_bulk")?).args(arguments).read()?;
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
        for (key, name) in rates {
            row(&format!("{name}, MB/s"), of(&|round| number(round, key))?, Target::None);
        }
        row("packets resent, %", 100.0 * of(&|round| number(round, "/resent"))?, Target::None);
        let ratio = of(&|round| Ok(number(round, rate)? / number(round, base)?))?;
        // The target is for the default payload MTU.
        row(
            &format!("{rate_name} over {base_name}"),
            ratio,
            if mtu == 4096 { Target::AtLeast(least) } else { Target::None },
        );
    }
    Ok(())
}

pub(super) fn footprint(report: &mut Report) -> Result<()> {
    let program = build_release("--bench", "footprint")?;
    namespace::install_tools()?;
    let figures = serde_json::from_str(&Namespace::new()?.command(User::Root, program).read()?)?;
    for (what, pointer, target) in [
        ("opening a device, a queue and an endpoint, ms", "/open_ms", Target::None),
        ("their memory, KiB", "/open_kib", Target::None),
        ("all memory over 16,384 idle peers, bytes", "/peer_bytes", Target::Under(1024.0)),
        ("share of a core while the application sleeps, %", "/sleeping", Target::Under(1.0)),
        ("the same while it waits on its queue, %", "/waiting", Target::Under(1.0)),
    ] {
        report.row(what, number(&figures, pointer)?, target);
    }
    Ok(())
}
