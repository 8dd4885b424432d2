//! Congestion control through `uenic sim run`: against htsim's results, and its own speed and memory.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;
use std::{fs, iter};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use super::{Report, Target, build_release, median, number};
use crate::command::Run;
use crate::{firmware, install, workspace};

const SEEDS: u64 = 5;
/// How much more than htsim's ratio is allowed.
const INCAST: f64 = 1.03;
const PERMUTATION: f64 = 1.10;

/// What is run, and htsim's slowest flow over its ideal. Those are of commit 40ccb05.
const SCENARIOS: [(&str, &str, f64); 17] = [
    ("one flow", "incast:1", 1.00),
    ("incast 32", "incast:32", 1.01),
    ("incast 32, no trimming, timer only", "incast:32 --no-trim --timer-only", 1.04),
    ("incast 32, no trimming", "incast:32 --no-trim", 1.00),
    ("incast 32, RCCC", "incast:32 --cc rccc", 1.01),
    ("incast 127", "incast:127", 1.05),
    ("incast 127, RCCC", "incast:127 --cc rccc", 1.01),
    ("permutation, oblivious", "permutation --paths oblivious", 1.36),
    ("permutation, REPS", "permutation --paths reps", 1.17),
    ("permutation, one path", "permutation --paths single", 4.32),
    ("slow spine, oblivious", "permutation --slow-spines 1 --paths oblivious", 2.32),
    ("slow spine, REPS", "permutation --slow-spines 1 --paths reps", 1.67),
    (
        "slow spine, REPS, every packet ACKed",
        "permutation --slow-spines 1 --paths reps --ack-every-packet",
        1.15,
    ),
    ("slow spine, bitmap", "permutation --slow-spines 1 --paths bitmap", 1.20),
    ("slow spine, mixed", "permutation --slow-spines 1", 1.19),
    ("fat tree, REPS", "permutation --fabric fat-tree:8 --paths reps", 1.20),
    (
        "fat tree, REPS, one slow link",
        "permutation --fabric fat-tree:8 --paths reps --slow-links 1",
        1.23,
    ),
];

struct Simulator {
    uenic: PathBuf,
    folder: TempDir,
}

/// One report for each seed.
struct Runs(Vec<Value>);

impl Runs {
    fn median(&self, key: &str) -> Result<f64> {
        median(self.0.iter().map(|run| number(run, &format!("/{key}"))).collect::<Result<_>>()?)
    }
}

impl Simulator {
    fn build() -> Result<Self> {
        let uenic = build_release("--bin", "uenic")?;
        Ok(Self { uenic, folder: tempfile::tempdir_in(workspace::target_dir()?)? })
    }

    /// Adds the arguments of a run to `command`.
    fn run(&self, command: &mut Command, options: &str) -> Result<Value> {
        command.current_dir(self.folder.path()).args(["--json", "sim", "run"]);
        Ok(serde_json::from_str(&command.args(options.split(' ')).read()?)?)
    }

    fn with_each_seed(&self, options: &str) -> Result<Runs> {
        let run =
            |seed| self.run(&mut Command::new(&self.uenic), &format!("{options} --seed {seed}"));
        (0..SEEDS).map(run).collect::<Result<_>>().map(Runs)
    }

    /// Leaves `flows.cm`, with flows of `bytes` from and to these hosts, that start after these µs.
    fn write_matrix(&self, flows: &[(u32, u32, u32)], bytes: u64) -> Result<()> {
        let line = |(from, to, start): &(u32, u32, u32)| {
            format!("{from}->{to} start {start} size {bytes}\n")
        };
        let header = format!("Nodes 128\nConnections {}\n", flows.len());
        let text: String = iter::once(header).chain(flows.iter().map(line)).collect();
        Ok(fs::write(self.folder.path().join("flows.cm"), text)?)
    }
}

pub(super) fn run(report: &mut Report) -> Result<()> {
    let simulator = Simulator::build()?;
    println!("Simulated time, the firmware's not counted; medians of {SEEDS} seeds");
    scenarios(report, &simulator)?;
    silent_link(report, &simulator)?;
    fairness(report, &simulator)?;
    slow_card(report)
}

fn scenarios(report: &mut Report, simulator: &Simulator) -> Result<()> {
    println!("The slowest flow over its ideal, in per cent. The targets follow from htsim's");
    let mut results = Vec::new();
    for (number, (name, options, reference)) in (1..).zip(SCENARIOS) {
        let runs = simulator.with_each_seed(&format!("--pattern {options}"))?;
        let (ratio, resent) =
            (100.0 * runs.median("ratio")?, 100.0 * runs.median("resent_fraction")?);
        let allowance = if options.starts_with("incast") { INCAST } else { PERMUTATION };
        let limit = (1e4 * reference * allowance).round() / 100.0;
        report.row(
            &format!("{number:2} {name} (resent {resent:.1}%)"),
            ratio,
            Target::AtMost(limit),
        );
        results.push((ratio, resent));
    }
    let scenario = |number: usize| results[number - 1];
    report.row(
        "one path over oblivious spraying",
        scenario(10).0 / scenario(8).0,
        Target::AtLeast(2.0),
    );
    report.row("defaults, incast 127: % of ideal", scenario(6).0, Target::AtMost(103.0));
    report.row("defaults, incast 127: resent, %", scenario(6).1, Target::Under(15.0));
    report.row("defaults, slow spine: % of ideal", scenario(15).0, Target::AtMost(122.0));
    Ok(())
}

/// Six flows leave a leaf, so that its other seven uplinks can carry them.
fn silent_link(report: &mut Report, simulator: &Simulator) -> Result<()> {
    let flows: Vec<_> = (0..6).map(|host| (host, 64 + 8 * host, 0)).collect();
    simulator.write_matrix(&flows, 10_000_000)?;
    let sound = simulator.with_each_seed("flows.cm")?;
    let silent = simulator.with_each_seed("flows.cm --silent-link leaf:0,3@400us")?;
    let cost_us = silent.median("slowest_us")? - sound.median("slowest_us")?;
    report.row(
        "a link falls silent: packets lost",
        silent.median("fabric/lost")?,
        Target::AtLeast(1.0),
    );
    report.row("  round trips lost", cost_us / sound.median("round_trip_us")?, Target::Under(10.0));
    Ok(())
}

fn fairness(report: &mut Report, simulator: &Simulator) -> Result<()> {
    println!(
        "Eight flows into one host, the last 2 ms late: Jain's index in its worst millisecond, %"
    );
    for (name, hosts, fabric) in [
        ("all equally far", [120, 121, 122, 123, 124, 125, 126, 127], "leaf-spine:16,8,8"),
        ("three on the target's leaf", [1, 2, 3, 40, 50, 60, 70, 80], "leaf-spine:16,8,8"),
        ("at three distances in a fat tree", [127, 2, 5, 40, 9, 60, 70, 1], "fat-tree:8"),
    ] {
        let mut flows = hosts.map(|host| (host, 0, 0));
        flows[7].2 = 2000;
        simulator.write_matrix(&flows, 20_000_000)?;
        let runs = simulator.with_each_seed(&format!("flows.cm --fabric {fabric}"))?;
        report.row(name, 100.0 * runs.median("jain_index")?, Target::AtLeast(98.0));
    }
    Ok(())
}

/// As the test that holds it in CI measures it.
fn slow_card(report: &mut Report) -> Result<()> {
    let folder = firmware::build(&firmware::Options::plain())?;
    let output = workspace::cargo()
        .args([
            "test",
            "--workspace",
            "--test",
            "slow_card",
            "--",
            "--include-ignored",
            "--show-output",
        ])
        .env("UENIC_FIRMWARE_DIR", folder)
        .read()?;
    println!("Senders at 100 Gb/s into a card that runs the RISC-V image, its time counted");
    for line in output.lines().filter_map(|line| line.strip_prefix("slow card: ")) {
        let figures: Value = serde_json::from_str(line)?;
        let (senders, gbps) = (number(&figures, "/senders")?, number(&figures, "/gbps")?);
        let what = format!("{senders} sending, {gbps:.1} Gb/s: % of what the card can take");
        let target = if senders == 1.0 { Target::AtLeast(80.0) } else { Target::None };
        report.row(&what, 100.0 * number(&figures, "/share")?, target);
        report.row("  resent, %", 100.0 * number(&figures, "/resent")?, Target::Under(5.0));
    }
    Ok(())
}

pub(super) fn cluster(report: &mut Report) -> Result<()> {
    install::programs(&[("time", "time")])?;
    let simulator = Simulator::build()?;
    println!("`uenic sim run --pattern permutation`, in wall-clock time; medians of {SEEDS} seeds");
    let mut costs_ns = Vec::new();
    for (hosts, fabric, limit) in [
        (128, "leaf-spine:16,8,8", Target::Under(2.0)),
        (1024, "leaf-spine:32,32,32", Target::None),
    ] {
        let (mut seconds, mut packet_ns, mut peak_kib) = (Vec::new(), Vec::new(), 0.0);
        for seed in 0..SEEDS {
            let (mut timed, started) = (Command::new("time"), Instant::now());
            timed.args(["--format=%M", "--output=peak"]).arg(&simulator.uenic);
            let options = format!("--pattern permutation --fabric {fabric} --seed {seed}");
            let packets = number(&simulator.run(&mut timed, &options)?, "/fabric/carried")?;
            seconds.push(started.elapsed().as_secs_f64());
            packet_ns.push(started.elapsed().as_nanos() as f64 / packets);
            let peak = fs::read_to_string(simulator.folder.path().join("peak"))?;
            peak_kib = peak.trim().parse::<f64>()?.max(peak_kib);
        }
        let cost_ns = median(packet_ns)?;
        report.row(&format!("{hosts} hosts: seconds"), median(seconds)?, limit);
        report.row(&format!("{hosts} hosts: ns for each packet"), cost_ns, Target::None);
        report.row(
            &format!("{hosts} hosts: peak memory, MiB"),
            peak_kib / 1024.0,
            Target::Under(4096.0),
        );
        costs_ns.push(cost_ns);
    }
    report.row(
        "cost of a packet, 1,024 hosts over 128",
        costs_ns[1] / costs_ns[0],
        Target::AtMost(2.0),
    );
    Ok(())
}
