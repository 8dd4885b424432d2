//! Many peers, many endpoints and a long run, each against a tenth of itself.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Report, Target, build_release, median, number};
use crate::command::Run;

const MOST_COST_RATIO: f64 = 2.0;
/// Under three bytes for each message that is measured.
const MOST_GROWTH_KIB: f64 = 256.0;
/// The sizes take turns, so that a busy spell of the machine slows both.
const TURNS: usize = 3;
const SOAK: Duration = Duration::from_secs(600);

pub(super) fn run(report: &mut Report) -> Result<()> {
    let program = build_release("--bench", "scale")?;
    println!("CPU time in µs for each message of 64 bytes, the kernel's included");
    let within = Target::AtMost(MOST_COST_RATIO);
    for (what, role, full, target) in [
        ("peers of the fallback, with a context each", ["peers", "10000"], 10_000, within),
        ("direct endpoints of the fallback", ["endpoints", "direct"], 1000, within),
        ("matching endpoints of the fallback", ["endpoints", "matching"], 1000, within),
        // What it costs to go beyond a table, or beyond the doorbell register.
        ("peers that take turns with 4,096 contexts", ["peers", "4096"], 10_000, Target::None),
        ("endpoints that share a card's 256 doorbells", ["endpoints", "card"], 1000, Target::None),
    ] {
        compare(report, &program, what, role, full, target)?;
    }
    Ok(())
}

fn compare(
    report: &mut Report,
    program: &Path,
    what: &str,
    role: [&str; 2],
    full: u32,
    target: Target,
) -> Result<()> {
    let (sizes, mut runs) = ([full / 10, full], [Vec::<Value>::new(), Vec::new()]);
    for _ in 0..if matches!(target, Target::None) { 1 } else { TURNS } {
        for (size, runs) in sizes.iter().zip(&mut runs) {
            let printed = Command::new(program).args(role).arg(size.to_string()).read()?;
            runs.push(serde_json::from_str(&printed)?);
        }
    }
    let typical = |size: usize, figure| {
        median(runs[size].iter().map(|run| number(run, figure)).collect::<Result<_>>()?)
    };
    let (few, many) = (typical(0, "/micros")?, typical(1, "/micros")?);
    report.row(&format!("{} {what}", sizes[0]), few, Target::None);
    report.row(&format!("{full} {what}"), many, Target::None);
    report.row("  times the cost", many / few, target);
    report.row("  MiB resident", typical(1, "/resident_kib")? / 1024.0, Target::None);
    let what = format!("  KiB allocated anew over {} messages", typical(1, "/messages")?);
    report.row(&what, typical(1, "/gained_kib")?, Target::AtMost(MOST_GROWTH_KIB));
    Ok(())
}

pub(super) fn soak(report: &mut Report) -> Result<()> {
    let program = build_release("--bench", "scale")?;
    println!(
        "{} s by the wall clock, at 1% loss, while peers and objects come and go",
        SOAK.as_secs()
    );
    let start = |site| {
        let mut soak = Command::new(&program);
        soak.args(["soak", site, &SOAK.as_secs().to_string()]).start(2 * SOAK).map(|it| (site, it))
    };
    for (site, mut running) in [start("sockets")?, start("cards")?] {
        println!("On {site}");
        judge_soak(report, &serde_json::from_str(&running.finish()?)?)?;
    }
    Ok(())
}

fn judge_soak(report: &mut Report, figures: &Value) -> Result<()> {
    let tenths = figures["tenths"].as_array().context("the soak has no tenths")?;
    let series = |name| tenths.iter().map(|it| number(it, name)).collect::<Result<Vec<_>>>();
    ensure!(tenths.len() == 10, "the soak has {} tenths", tenths.len());
    report.row("  messages", series("/messages")?.iter().sum(), Target::None);
    report.row("  peers that came and went", number(figures, "/peers")?, Target::None);
    report.row("  packets lost", number(figures, "/lost")?, Target::AtLeast(1.0));
    report.row("  % of a core", number(figures, "/load")?, Target::None);
    let costs = series("/micros")?;
    report.row("  CPU µs for each message in the first minute", costs[0], Target::None);
    let dearest = costs.iter().copied().fold(0.0, f64::max);
    report.row(
        "  times that in the dearest minute",
        dearest / costs[0],
        Target::AtMost(MOST_COST_RATIO),
    );
    for (what, name, most) in [
        ("KiB of heap", "/heap_kib", MOST_GROWTH_KIB),
        ("KiB resident", "/resident_kib", 8.0 * MOST_GROWTH_KIB),
        ("descriptors", "/descriptors", 0.0),
        ("threads", "/threads", 0.0),
    ] {
        // The least of three minutes leaves out what is only held for a moment.
        let held = series(name)?;
        let least = |minutes: &[f64]| minutes.iter().copied().fold(f64::INFINITY, f64::min);
        let growth = least(&held[7..]) - least(&held[1..4]);
        report.row(&format!("  {what} gained, beside {}", held[1]), growth, Target::AtMost(most));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn misses_of(heap_kib: fn(u32) -> u32, micros: fn(u32) -> u32) -> usize {
        let tenth = |nth| {
            json!({"messages": 1, "micros": micros(nth), "heap_kib": heap_kib(nth),
                "resident_kib": 1, "descriptors": 1, "threads": 1})
        };
        let (mut report, tenths) = (Report::default(), Vec::from_iter((0..10).map(tenth)));
        judge_soak(&mut report, &json!({"tenths": tenths, "peers": 1, "lost": 1, "load": 1}))
            .unwrap();
        report.missed.len()
    }

    #[test]
    fn a_soak_that_leaks_or_slows_down_misses_and_one_that_only_wavers_does_not() {
        assert_eq!(misses_of(|nth| 1000 * (nth % 2), |nth| 10 + nth), 0);
        assert_eq!(misses_of(|nth| 50 * nth, |_| 10), 1);
        assert_eq!(misses_of(|_| 0, |nth| 10 + 2 * nth), 1);
    }
}
