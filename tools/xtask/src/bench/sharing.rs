//! What a broker costs its tenants: system calls, and copies of foreign memory.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Report, Target, build_release, median, number};
use crate::command::{Run, Running};
use crate::install;
use crate::sharing::site::LIMIT;

/// Of a short run and a long one, whose difference leaves out opening and closing.
const MESSAGES: [u32; 2] = [1000, 51_000];
const SIZES: [(&str, u32); 3] = [("4 KiB", 4 << 10), ("1 MiB", 1 << 20), ("16 MiB", 16 << 20)];

pub(super) fn run(report: &mut Report) -> Result<()> {
    install::programs(&[("strace", "strace")])?;
    let (uenic, tenant) = (build_release("--bin", "uenic")?, build_release("--test", "tenant")?);
    let folder = tempfile::tempdir()?;
    let serve = |device: &str| -> Result<Running> {
        let mut broker =
            Command::new(&uenic).args(["-d", device, "serve"]).arg(folder.path()).start(LIMIT)?;
        broker.wait_for("listening").map(|()| broker)
    };
    let name = format!("broker:{}", folder.path().display());
    let play = |command: &mut Command, device: &str, role: &str| -> Result<Value> {
        command.args(role.split(' ')).env("UENIC_DEVICE", device).env_remove("UENIC_JOB");
        Ok(serde_json::from_str(&command.read()?)?)
    };

    println!("A tenant of a simulated card posts 64-byte messages to itself, one at a time");
    let broker = serve("sim")?;
    let [few, many] = MESSAGES.map(|messages| -> Result<f64> {
        let (mut strace, log) = (Command::new("strace"), tempfile::NamedTempFile::new()?);
        strace.args(["--follow-forks", "--summary-only", "--summary-columns=calls", "--output"]);
        play(strace.arg(log.path()).arg(&tenant), &name, &format!("stream own 64 {messages}"))?;
        let summary = std::fs::read_to_string(&log)?;
        let total = summary.lines().find_map(|line| line.strip_suffix("total"));
        Ok(total.context("strace gave no total")?.trim().parse()?)
    });
    let calls = (many? - few?) * 1000.0 / f64::from(MESSAGES[1] - MESSAGES[0]);
    report.row("system calls for 1,000 messages", calls, Target::Under(10.0));
    drop(broker);

    println!("What a tenant's foreign memory adds, in wall-clock time");
    let _broker = serve("udp:127.0.0.1:0")?;
    for (size, bytes) in SIZES {
        let micros = play(&mut Command::new(&tenant), &name, &format!("copy {bytes}"))?;
        report.row(&format!("a send of {size}: µs"), number(&micros, "/post")?, Target::None);
        report.row(
            &format!("a window of {size}, to each poll: µs"),
            number(&micros, "/poll")?,
            Target::None,
        );
    }

    println!("Messages of 64 KiB to oneself on the UDP fallback, in wall-clock time");
    let rows = [
        ("an owner", "udp:127.0.0.1:0", "own"),
        ("a tenant", &name, "own"),
        ("a tenant with foreign memory", &name, "foreign"),
    ];
    for (who, device, memory) in rows {
        let (bytes, messages) = (1 << 16, 10_000);
        let rate = |_| {
            let run = play(
                &mut Command::new(&tenant),
                device,
                &format!("stream {memory} {bytes} {messages}"),
            )?;
            Ok(8e-9 * f64::from(bytes) * f64::from(messages) / number(&run, "/seconds")?)
        };
        report.row(
            &format!("{who}: Gb/s"),
            median((0..3).map(rate).collect::<Result<_>>()?)?,
            Target::None,
        );
    }
    Ok(())
}
