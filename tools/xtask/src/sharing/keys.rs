//! A keyed job beside a clear one, while its key changes and a broker is killed.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::site::{LIMIT, Medium, Programs, ROOT, Site, USERS, expect, output_of, refusal_of};
use crate::command::{Run, Running};

const KEYED: u32 = 7;
const CLEAR: u32 = 8;
const OLD: &str = "34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca";
const NEW: &str = "151b4ddb30112971ddeff3213000ee74d8f18aac2135601f1e5215e505fed449";
const RESTARTS: usize = 2;

fn user_of(job: u32) -> u32 {
    USERS[usize::from(job == CLEAR)]
}

/// Runs a command on both hosts with these keys, and removes their file again.
fn give_keys(site: &Site<'_>, words: &str, lines: &str) -> Result<()> {
    let file = site.folder.path().join("job.key");
    fs::write(&file, lines)?;
    for host in [0, 1] {
        output_of(site.uenic(host, ROOT, words).arg("--key-file").arg(&file))?;
    }
    Ok(fs::remove_file(file)?)
}

fn listen(site: &Site<'_>, job: u32) -> Result<Running> {
    let mut listener =
        site.uenic(1, user_of(job), &format!("ping --listen --job {job}")).start(LIMIT)?;
    listener.wait_for("listening").map(|()| listener)
}

fn ping(site: &Site<'_>, job: u32, options: &str) -> Command {
    site.uenic(0, user_of(job), &format!("ping {} --job {job} -i 2ms {options}", site.ip(1)))
}

pub fn change_and_outlast_a_broker(programs: &Programs, medium: Medium) -> Result<()> {
    let mut site = Site::start(programs, medium)?;
    give_keys(&site, &format!("job create {KEYED} --user {}", user_of(KEYED)), OLD)?;
    site.create_job(CLEAR, user_of(CLEAR))?;
    let _listeners = [listen(&site, KEYED)?, listen(&site, CLEAR)?];
    let mut capture = site.uenic(1, ROOT, "capture wire.pcapng --snap 200").start(LIMIT)?;
    capture.wait_for("listening")?;

    // `ping` ends at the first message that fails or comes back changed.
    let mut stream = ping(&site, KEYED, "--count 1000000 --size 5K").start(LIMIT)?;
    let both = format!("key0={OLD}\nkey1={NEW}");
    let steps =
        [OLD.into(), format!("{both}\nsend=0"), format!("{both}\nsend=1"), format!("key1={NEW}")];
    for lines in steps {
        give_keys(&site, &format!("job rekey {KEYED}"), &lines)?;
        let before = stream.output()?.lines().count();
        stream.wait_until("more echoes", |output| output.lines().count() > before + 5)?;
        expect(&output_of(&mut ping(&site, CLEAR, ""))?, "4 echoed intact")?;
    }
    drop(stream);
    keys_are_out_of_sight(&site)?;

    for _ in 0..RESTARTS {
        drop(site.brokers.remove(0));
        site.brokers.insert(0, site.serve(0, &[])?);
        expect(&output_of(&mut ping(&site, KEYED, ""))?, "4 echoed intact")?;
    }
    capture.stop()?;
    check_wire(&site)
}

fn keys_are_out_of_sight(site: &Site<'_>) -> Result<()> {
    let mut shown = site.brokers[0].output()?;
    for words in ["job list", "job list --json", "res --json", "stats --json", "health --json"] {
        shown += &output_of(&mut site.uenic(0, ROOT, words))?;
    }
    output_of(&mut site.uenic(0, ROOT, "health dump dump.json"))?;
    shown += &fs::read_to_string(site.folder.path().join("dump.json"))?;
    expect(&shown, "\"keyed\":true")?;
    ensure!(![OLD, NEW].iter().any(|key| shown.contains(&key[..16])), "a key was shown:\n{shown}");

    let state = site.broker_folder(0).join("state.json");
    expect(&fs::read_to_string(&state)?, NEW)?;
    ensure!(!fs::read_to_string(&state)?.contains(OLD), "the old key was kept");
    let refusal = refusal_of(site.uenic(0, user_of(KEYED), "decode").arg(state))?;
    expect(&refusal, "Permission denied")
}

fn check_wire(site: &Site<'_>) -> Result<()> {
    let lines = site.uenic(1, ROOT, "decode wire.pcapng --json").read()?;
    let (mut used, mut senders, mut clear_jobs) =
        (HashSet::new(), BTreeSet::new(), BTreeSet::new());
    for line in lines.lines() {
        let packet: Value = serde_json::from_str(line)?;
        clear_jobs.extend(packet["ses"]["job_id"].as_u64());
        let Some(tss) = packet.get("tss") else { continue };
        let field = |name| tss[name].as_u64().with_context(|| format!("no {name} in {line}"));
        let (source, epoch) = (packet["source"].as_str().context("no source")?, field("epoch")?);
        ensure!(field("sdi")? == u64::from(KEYED), "another domain: {line}");
        ensure!(used.insert((source.to_owned(), epoch, field("counter")?)), "used before: {line}");
        senders.insert((source == site.ip(0).to_string(), field("an")?, epoch));
    }
    ensure!(clear_jobs == [CLEAR.into()].into(), "these jobs went in clear: {clear_jobs:?}");
    // Each host used both keys, and each restart moved on by an epoch, which the clock alone would not.
    let restarted = senders.iter().filter(|(is_first_host, ..)| *is_first_host).count();
    ensure!((restarted, senders.len()) == (2 + RESTARTS, 4 + RESTARTS), "{senders:?}");
    Ok(())
}
