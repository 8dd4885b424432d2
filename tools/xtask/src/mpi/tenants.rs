//! The provider under brokers, for users other than root.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::launch::{Job, Mpi};
use super::stage::{LIMIT, Stage};
use super::{EVERYTHING, expect};
use crate::command::Run;
use crate::net::namespace::Namespace;
use crate::sharing::site::{Medium, Programs, ROOT, Site, USERS, output_of, refusal_of};

const JOBS: [u32; 2] = [101, 102];
const CARDS: usize = 2;
/// Of each user.
const RANKS_PER_CARD: usize = 2;
/// Less than the test program moves between the cards.
const LEAST_BYTES: u64 = 1 << 20;

fn programs(stage: &Stage) -> Result<Programs> {
    Programs::stage(&stage.uenic(), &stage.open_mpi_program())
}

fn stage_for(user: u32, stage: &Stage, site: &Site) -> Result<Stage> {
    stage.copy_for(user, &site.folder.path().join(user.to_string()))
}

/// The name of a host's broker, but for the host's number at its end.
fn brokers(site: &Site) -> String {
    format!("broker:{}", site.folder.path().join("broker").display())
}

/// Runs the tests of `fabric/` in the jobs that `jobs.c` names.
pub fn interface(stage: &Stage) -> Result<()> {
    let (programs, namespace) = (programs(stage)?, Namespace::new()?);
    let site = Site::start(&programs, Medium::Cards)?;
    [1, 7, 0x01_0203].into_iter().try_for_each(|job| site.create_job(job, USERS[0]))?;
    let stage = stage_for(USERS[0], stage, &site)?;
    let mut tests = stage.command(&namespace, stage.interface_tests());
    print!("{}", output_of(tests.env("UENIC_DEVICE", brokers(&site) + "0"))?);
    Ok(())
}

/// Each user has ranks on both cards, and all exist before any begins its work.
pub fn two_users(stage: &Stage) -> Result<()> {
    let (programs, namespace) = (programs(stage)?, Namespace::new()?);
    let site = Site::start(&programs, Medium::Cards)?;
    JOBS.into_iter().zip(USERS).try_for_each(|(job, user)| site.create_job(job, user))?;
    let stages = [stage_for(USERS[0], stage, &site)?, stage_for(USERS[1], stage, &site)?];
    let launcher = |job: &Job, way_in: &str, parts: &[&str]| -> Command {
        let card = format!("{}$((OMPI_COMM_WORLD_RANK % {CARDS}))", brokers(&site));
        let script = format!("export UENIC_DEVICE={card}; exec {way_in} \"$0\" \"$@\"");
        let mut launcher = job.on_one_host(&namespace);
        launcher.args(["sh", "-c", &script]).arg(job.program()).args(parts);
        launcher
    };
    // One user's ranks ask the broker for their job, and the other's inherit its descriptor.
    let by_variable = format!("env UENIC_JOB={}", JOBS[0]);
    let by_descriptor = format!("{} job run {} --", programs.uenic().display(), JOBS[1]);
    let ranks = CARDS * RANKS_PER_CARD;
    let jobs = stages.each_ref().map(|stage| Job::new(stage, Mpi::OpenMpiMtl, ranks));
    let parts = [&["await-go"], EVERYTHING].concat();

    let mut launchers = Vec::new();
    for (job, way_in) in jobs.iter().zip([&by_variable, &by_descriptor]) {
        launchers.push(launcher(job, way_in, &parts).start(LIMIT)?);
    }
    launchers.iter_mut().try_for_each(|launcher| launcher.wait_for("all ranks wait"))?;
    for card in 0..CARDS {
        let processes = holdings(&site, card, "hca_handle")?;
        ensure!(processes == [RANKS_PER_CARD as u64; 2], "card {card} has {processes:?} ranks");
    }
    stages.iter().try_for_each(|stage| fs::write(stage.folder().join("go"), ""))?;
    for ((launcher, job), id) in launchers.iter_mut().zip(&jobs).zip(JOBS) {
        let output = launcher.finish()?;
        job.check_parts(&output, &parts)?;
        let in_job = output.matches(&format!(", in job {id},")).count();
        ensure!(in_job == ranks, "{in_job} ranks were in job {id}:\n{output}");
    }
    for card in 0..CARDS {
        let counters = report(&site, card, "stats")?;
        let count =
            |name| counters[name].as_u64().with_context(|| format!("no {name} in {counters}"));
        ensure!(count("rx_bytes")? > LEAST_BYTES, "the data went round card {card}: {counters}");
    }

    let stranger = Job::new(&stages[1], Mpi::OpenMpiMtl, 1);
    let refusal = refusal_of(&mut launcher(&stranger, &by_variable, EVERYTHING))?;
    expect(&refusal, &format!("job {} is not open to user {}", JOBS[0], USERS[1]))
}

fn report(site: &Site, card: usize, command: &str) -> Result<Value> {
    Ok(serde_json::from_str(&site.uenic(card, ROOT, command).arg("--json").read()?)?)
}

/// How much of a resource each of the jobs holds on a card.
fn holdings(site: &Site, card: usize, resource: &str) -> Result<Vec<u64>> {
    let report = report(site, card, "res")?;
    let of_job = |id: u32| {
        let job = report["jobs"].as_array()?.iter().find(|job| job["id"] == id)?;
        job[resource].as_u64()
    };
    JOBS.into_iter()
        .map(|id| of_job(id).with_context(|| format!("no job {id} in {report}")))
        .collect()
}
