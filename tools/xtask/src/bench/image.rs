//! The RISC-V image: its instructions for each packet, and its memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::simulated::Files;
use super::{Report, Target, number};
use crate::command::Run;
use crate::{firmware, workspace};

const PACKET_BUDGET: f64 = 800.0;
const MESSAGE_BUDGET: f64 = 1200.0;
const CRASH_STACK_KIB: f64 = 1.0;
const SIDES: [&str; 2] = ["sender", "receiver"];

pub(super) fn run(report: &mut Report) -> Result<()> {
    let folder = firmware::build(&firmware::Options::plain())?;
    copy(report, &folder.join("uenic.img"))?;

    let counts = counts(&folder)?;
    let count = |name: &str| counts.get(name).copied().with_context(|| format!("no {name}"));
    println!("Instructions for each packet, with one peer and then with 256");
    for (load, what, budget) in [
        ("rud-4k", "4 KiB of a 64 KiB message", PACKET_BUDGET),
        ("srd-4k", "4 KiB datagram", PACKET_BUDGET),
        ("rud-64", "64-byte message", MESSAGE_BUDGET),
        ("srd-64", "64-byte datagram", MESSAGE_BUDGET),
    ] {
        for side in SIDES {
            let (one, many) =
                (count(&format!("{load}-{side}-one"))?, count(&format!("{load}-{side}-many"))?);
            report.row(&format!("{what}, {side}: 1 peer"), one, Target::AtMost(budget));
            report.row(&format!("{what}, {side}: 256 peers"), many, Target::AtMost(budget));
            let change = 100.0 * (many / one - 1.0).abs();
            report.row(&format!("{what}, {side}: change, %"), change, Target::AtMost(10.0));
        }
    }
    for side in SIDES {
        let what = format!("64-byte message, each to or from another peer, {side}");
        let scattered = count(&format!("rud-64-scattered-{side}-many"))?;
        report.row(&what, scattered, Target::AtMost(MESSAGE_BUDGET));
    }

    println!("One-sided operations between two images: instructions");
    for (load, what) in [
        ("write-4k", "4 KiB of a 64 KiB write"),
        ("read-4k", "4 KiB of a 64 KiB read"),
        ("fetch-add", "64-bit fetch-and-add"),
    ] {
        for (side, role) in SIDES.into_iter().zip(["initiator", "target"]) {
            let count = count(&format!("{load}-{side}-image"))?;
            report.row(&format!("{what}, {role}"), count, Target::None);
        }
    }

    println!("Memory");
    let code_kib = fs::metadata(folder.join("uenic.bin"))?.len() as f64 / 1024.0;
    report.row("code: KiB", code_kib, Target::None);
    let stacks_kib = firmware::stack_bytes(&folder)? as f64 / 1024.0 + CRASH_STACK_KIB;
    for (kib, contexts) in [(256, 64), (512, 256)] {
        let used_kib = code_kib + stacks_kib + count(&format!("tables-{kib}"))? / 1024.0;
        let what = format!("code, stacks and tables with {contexts} contexts: KiB");
        report.row(&what, used_kib, Target::Under(kib.into()));
    }
    for side in SIDES {
        let bytes = count(&format!("context-{side}"))?;
        report.row(&format!("a context at its {side}: bytes"), bytes, Target::None);
    }
    Ok(())
}

fn copy(report: &mut Report, image: &Path) -> Result<()> {
    let (files, image) = (Files::of_size(64 << 20)?, image.to_str().context("path not UTF-8")?);
    println!("`uenic sim copy --firmware` of 64 MiB, the firmware's time counted");
    for transport in ["rud", "srd"] {
        let json = files.copy_plainly(&["--transport", transport, "--firmware", image])?;
        let packets = number(&json, "/sender/tx_data_pkts")?;
        for side in SIDES {
            let count = number(&json, &format!("/{side}/firmware_instructions"))? / packets;
            let what = format!("{transport}, {side}: instructions for each 4 KiB packet");
            report.row(&what, count, Target::AtMost(PACKET_BUDGET));
        }
        report.row(&format!("{transport}: Gb/s"), number(&json, "/goodput_gbps")?, Target::None);
    }
    Ok(())
}

/// What the tests that hold the budgets in CI have counted, by name.
fn counts(folder: &Path) -> Result<BTreeMap<String, f64>> {
    let output = workspace::cargo()
        .args(["test", "--workspace", "--test", "budgets", "--test", "host", "--"])
        .args(["--include-ignored", "--show-output"])
        .env("UENIC_FIRMWARE_DIR", folder)
        .read()?;
    let figures = output.lines().filter_map(|line| line.strip_prefix("budget: ")?.split_once(' '));
    figures.map(|(name, value)| Ok((name.to_owned(), value.parse()?))).collect()
}
