//! Files through `uenic sim copy`: goodput in simulated time, and the process's memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use super::{Report, Target, build_release, number};
use crate::command::Run;
use crate::{install, workspace};

const SEEDS: u64 = 5;

/// A file to copy, and a place for its copy.
pub(super) struct Files {
    folder: TempDir,
    uenic: PathBuf,
}

impl Files {
    pub(super) fn of_size(bytes: u64) -> Result<Self> {
        let uenic = build_release("--bin", "uenic")?;
        let folder = tempfile::tempdir_in(workspace::target_dir()?)?;
        io::copy(
            &mut File::open("/dev/urandom")?.take(bytes),
            &mut File::create(folder.path().join("in"))?,
        )?;
        Ok(Self { folder, uenic })
    }

    pub(super) fn copy_plainly(&self, options: &[&str]) -> Result<Value> {
        self.copy(&mut Command::new(&self.uenic), options)
    }

    /// Adds the arguments of a copy to `command`, runs it, and checks the result.
    fn copy(&self, command: &mut Command, options: &[&str]) -> Result<Value> {
        let [from, to] = ["in", "out"].map(|name| self.folder.path().join(name));
        let json =
            command.args(["--json", "sim", "copy"]).args([&from, &to]).args(options).read()?;
        Command::new("cmp").args([from, to]).run()?;
        Ok(serde_json::from_str(&json)?)
    }
}

pub(super) fn goodput(report: &mut Report) -> Result<()> {
    let files = Files::of_size(64 << 20)?;
    println!(
        "64 MiB in simulated time, the firmware's time not counted; the worst of {SEEDS} seeds"
    );
    for transport in ["rud", "srd"] {
        let runs = |fault: &str, chance: &str| -> Result<Vec<Value>> {
            let run = |seed: u64| {
                let options =
                    ["--transport", transport, "--seed", &seed.to_string(), fault, chance];
                files.copy_plainly(&options)
            };
            (0..SEEDS).map(run).collect()
        };
        let mut row =
            |what: &str, value, target| report.row(&format!("{transport}, {what}"), value, target);
        row("clean: Gb/s", slowest(&runs("--loss", "0")?)?, Target::AtLeast(95.0));
        for (loss, target) in [("1%", Target::AtLeast(90.0)), ("10%", Target::None)] {
            let lossy = runs("--loss", loss)?;
            row(&format!("{loss} loss: Gb/s"), slowest(&lossy)?, target);
            row(
                &format!("{loss} loss: resends per data packet lost"),
                most_resent_per(&lossy, "/fabric/lost_data")?,
                Target::AtMost(2.0),
            );
        }
        for share in ["10%", "100%"] {
            let reordered = runs("--reorder", share)?;
            row(&format!("{share} reordered: Gb/s"), slowest(&reordered)?, Target::None);
            let resent_percent = 100.0 * most_resent_per(&reordered, "/sender/tx_data_pkts")?;
            row(
                &format!("{share} reordered: packets resent, %"),
                resent_percent,
                Target::Under(1.0),
            );
        }
    }
    Ok(())
}

fn slowest(runs: &[Value]) -> Result<f64> {
    runs.iter()
        .try_fold(f64::INFINITY, |slowest, run| Ok(slowest.min(number(run, "/goodput_gbps")?)))
}

fn most_resent_per(runs: &[Value], pointer: &str) -> Result<f64> {
    runs.iter().try_fold(0.0, |most: f64, run| {
        let resent = number(run, "/sender/retrans_pkts")? + number(run, "/receiver/retrans_pkts")?;
        Ok(most.max(resent / number(run, pointer)?))
    })
}

pub(super) fn memory(report: &mut Report) -> Result<()> {
    install::programs(&[("time", "time")])?;
    println!("Peak resident memory of `uenic sim copy`, at 1% loss");
    for (mib, transport, offload) in [(64, "rud", "on"), (1024, "rud", "on"), (1024, "srd", "off")]
    {
        let files = Files::of_size(mib << 20)?;
        let peak = files.folder.path().join("peak");
        let mut timed = Command::new("time");
        timed.args(["--format=%M", "--output"]).args([&peak, &files.uenic]);
        files
            .copy(&mut timed, &["--loss", "1%", "--transport", transport, "--offload", offload])?;
        report.row(
            &format!("{mib} MiB by {transport}, offload {offload}: MiB"),
            read_kib(&peak)? / 1024.0,
            Target::Under(200.0),
        );
    }
    Ok(())
}

fn read_kib(path: &Path) -> Result<f64> {
    Ok(std::fs::read_to_string(path)?.trim().parse()?)
}
