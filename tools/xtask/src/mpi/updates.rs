//! An MPI job that goes on while the firmware of each of its cards is replaced.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use uenic_boot::make;
use uenic_firmware_iface::image::Version;

use super::cluster::HOSTS;
use super::launch::{Job, Mpi};
use super::stage::{LIMIT, Stage};
use super::{EVERYTHING, LOSS, expect};
use crate::command::{Run, Running};
use crate::net::namespace::Namespace;

/// Each rank's card is updated in turn, and then all of them at once.
pub fn across_updates(stage: &Stage) -> Result<()> {
    let (namespace, folder) = (Namespace::new()?, tempfile::tempdir()?);
    let cards = Cards { stage, namespace: &namespace, folder: folder.path() };
    let mut server = Command::new(stage.uenic())
        .args(["sim", "serve", "--cards", &HOSTS.to_string(), "--loss", &LOSS.to_string()])
        .arg(cards.folder)
        .start(LIMIT)?;
    server.wait_for("listening")?;

    let choose = format!("UENIC_DEVICE={} exec \"$0\" \"$@\"", cards.name("$OMPI_COMM_WORLD_RANK"));
    let (job, parts) =
        (Job::new(stage, Mpi::OpenMpiMtl, HOSTS), [&["rounds"], EVERYTHING].concat());
    let mut launcher = job.on_one_host(&namespace);
    launcher.current_dir(cards.folder).args(["sh", "-c", &choose]).arg(job.program()).args(&parts);
    let mut ranks = launcher.start(LIMIT)?;

    let all: Vec<_> = (0..HOSTS).collect();
    for card in all.chunks(1) {
        cards.update(card, Version::new(2, 0, 0), &mut ranks)?;
    }
    cards.update(&all, Version::new(3, 0, 0), &mut ranks)?;
    fs::write(cards.folder.join("stop"), "")?;

    let output = ranks.finish()?;
    job.check_parts(&output, &parts)?;
    let sum_up_to = |last: usize| last * (last + 1) / 2;
    let answer = sum_up_to(rounds_in(&output)) * sum_up_to(HOSTS);
    expect(&output, &format!("the answer is {answer}\n"))?;
    server.stop().map(drop)
}

fn rounds_in(output: &str) -> usize {
    let number = |line: &str| line.strip_prefix("round ")?.strip_suffix(" done")?.parse().ok();
    output.lines().rev().find_map(number).unwrap_or(0)
}

/// Waits for a whole round, which takes every rank's card. Returns its number.
fn await_round(ranks: &mut Running) -> Result<usize> {
    let wanted = rounds_in(&ranks.output()?) + 2;
    ranks.wait_until(&format!("round {wanted}"), |output| rounds_in(output) >= wanted)?;
    Ok(wanted)
}

struct Cards<'a> {
    stage: &'a Stage,
    /// The ranks', since control sockets do not reach out of it.
    namespace: &'a Namespace,
    folder: &'a Path,
}

impl Cards<'_> {
    fn name(&self, card: impl std::fmt::Display) -> String {
        format!("vfio-user:{}/card{card}.sock", self.folder.display())
    }

    fn uenic(&self, card: usize, arguments: &str) -> Command {
        let mut command = self.stage.command(self.namespace, self.stage.uenic());
        command.current_dir(self.folder).args(["--json", "-y", "-d", &self.name(card)]);
        command.args(arguments.split(' '));
        command
    }

    fn report(&self, card: usize, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.uenic(card, arguments).read()?)?)
    }

    fn count(&self, card: usize, command: &str, name: &str) -> Result<u64> {
        let report = self.report(card, command)?;
        report[name].as_u64().with_context(|| format!("no {name} in {report}"))
    }

    /// Switches these cards at once, and proves that the job was using them before and after.
    fn update(&self, cards: &[usize], version: Version, ranks: &mut Running) -> Result<()> {
        fs::write(self.folder.join("new.img"), make::native_image(version))?;
        await_round(ranks)?;
        let mut before = Vec::new();
        for &card in cards {
            self.report(card, "fw flash new.img")?;
            before.push((self.report(card, "health")?, self.count(card, "stats", "rx_bytes")?));
        }
        let first = await_round(ranks)?;
        let activate = |&card| self.uenic(card, "fw activate").start(LIMIT);
        for mut activation in cards.iter().map(activate).collect::<Result<Vec<_>>>()? {
            activation.finish()?;
        }
        let last = await_round(ranks)?;

        for (&card, (was, received)) in cards.iter().zip(before) {
            self.report(card, "fw confirm")?;
            let (is, info) = (self.report(card, "health")?, self.report(card, "info")?);
            let program = is["owner"]["program"].as_str().unwrap_or_default();
            ensure!(
                program.starts_with("ranks-")
                    && is["owner"] == was["owner"]
                    && is["firmware"]["version"] == version.to_string().as_str()
                    && is["firmware"]["slot"] != was["firmware"]["slot"]
                    && is["reboots"].as_u64() == was["reboots"].as_u64().map(|count| count + 1)
                    && is["healthy"] == true,
                "card {card} was not switched under its rank: it was {was}, and is {is}"
            );
            ensure!(info["offload"] == true, "card {card} has lost its offload: {info}");
            ensure!(self.count(card, "stats", "recoveries")? == 0, "card {card} has crashed");
            ensure!(self.count(card, "stats", "rx_bytes")? > received, "card {card} was idle");
            println!("card {card} went to version {version} between rounds {first} and {last}");
        }
        Ok(())
    }
}
