//! How long traffic stands still after a crash, and in an update.

use std::process::Command;

use anyhow::Result;

use super::{Report, Target, build_release, number};
use crate::command::Run;
use crate::firmware;

const SECOND_MS: f64 = 1000.0;

pub(super) fn run(report: &mut Report) -> Result<()> {
    let program = build_release("--bench", "recovery")?;
    let folder = firmware::build(&firmware::Options::plain())?;
    println!("Simulated time until new messages arrive both ways, with full queues and 1% loss;");
    println!("the worst of 5 seeds on each of RUD, ROD and SRD");
    for (firmware, folder) in [("native", None), ("RISC-V", Some(folder))] {
        let longest = serde_json::from_str(&Command::new(&program).args(folder).read()?)?;
        for (case, what) in [
            ("/crash", "a crash"),
            ("/hang", "a hang that the watchdog ends"),
            ("/stall", "a hang that only the driver notices"),
            ("/move", "crashes that move the transport to the host"),
            ("/update", "an update, from the start of the call"),
            ("/crash-off", "a crash, with offload off"),
            ("/update-off", "an update, with offload off"),
        ] {
            let ms = number(&longest, case)?;
            report.row(&format!("{firmware}, {what}: ms"), ms, Target::Under(SECOND_MS));
        }
    }
    Ok(())
}
