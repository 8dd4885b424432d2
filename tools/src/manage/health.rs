//! `health`: a verdict on a device, with the reasons.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use uenic::manage::{FirmwareState, Health, Manager};
use uenic::update::hex;
use uenic_firmware_iface::image::{BootReason, BootReport, Choice, Slot};
use uenic_regs::{Readable, Registers, boot, control};

use super::dump::Dump;
use super::symbols::Symbols;
use super::{crash, log};
use crate::{Global, device, output};

#[derive(Args)]
pub struct HealthArgs {
    #[command(subcommand)]
    command: Option<HealthCommand>,
    /// The firmware's ELF file, to name the function that crashed and its callers
    #[arg(long, value_name = "FILE", global = true)]
    elf: Option<PathBuf>,
}

#[derive(Subcommand)]
enum HealthCommand {
    /// Also save the registers, the crash record, the counters and the log
    Dump {
        /// Where, as JSON; - for standard output
        file: PathBuf,
    },
    /// Show a dump that was saved earlier, with its log; this needs no device
    Show {
        /// What `health dump` wrote
        file: PathBuf,
    },
}

pub fn run(global: &Global, args: &HealthArgs) -> Result<()> {
    let symbols = args.elf.as_deref().map(Symbols::load).transpose()?;
    let dump = match &args.command {
        Some(HealthCommand::Show { file }) => Dump::load(file)?,
        // Telling which program crashed means reading flash, which a plain look should not do.
        command => Dump::take(&device::manage(global)?, command.is_some() || symbols.is_some())?,
    };
    let with_log = matches!(args.command, Some(HealthCommand::Show { .. }));
    let (report, lines) = show(&dump, symbols.as_ref(), with_log);
    if let Some(HealthCommand::Dump { file }) = &args.command {
        if dump.save(file, &report)? {
            return global.report_beside(true, &report, &lines);
        }
        output::note(format_args!("the dump is in {}", file.display()));
    }
    global.report(&report, &lines)
}

/// Returns it as JSON, and as lines.
pub fn show(dump: &Dump, symbols: Option<&Symbols>, with_log: bool) -> (Value, Vec<String>) {
    let mut report = describe(dump);
    let mut lines = output::lines_of(&report, "");
    let crash = dump.health.crash().map(|crash| crash::describe(&crash, dump, symbols));
    let (crash, crash_lines) = crash.unwrap_or_default();
    report["crash"] = crash;
    lines.extend(crash_lines);
    if with_log {
        let events = log::events(&dump.health);
        report["events"] = events.iter().map(log::Entry::json).collect();
        lines.push("log:".into());
        lines.extend(events.iter().map(|event| format!("  {}", event.line())));
    }
    (report, lines)
}

fn describe(dump: &Dump) -> Value {
    let (health, problems) = (&dump.health, problems(&dump.health));
    let mut report = json!({
        "device": dump.device,
        "healthy": problems.is_empty(),
        "problems": problems,
        "owner": dump.owner,
    });
    if health.is_card() {
        report["firmware"] = firmware(health);
        report["link_up"] =
            Registers::new(health).control().status().is_set(control::STATUS::LINK_UP).into();
        report["boot_reason"] = health.boot_reason().into();
        report["reboots"] = health.reboots().into();
        report["stops"] = health.stops().into();
        report["last_stop"] = health.last_stop().into();
    }
    report
}

pub fn owner(manager: &Manager) -> Value {
    manager.application().map(|owner| json!({ "pid": owner.pid, "program": owner.program })).into()
}

fn boot_report(health: &Health) -> Option<BootReport> {
    BootReport::read(health.retained()?)
}

/// What the card runs.
pub fn firmware(health: &Health) -> Value {
    let launched = boot_report(health).filter(|report| report.slot().is_some());
    json!({
        "state": format!("{:?}", health.firmware_state()).to_lowercase(),
        "slot": launched.and_then(|report| report.slot()).map(Slot::description),
        "version": launched.map(|report| report.version().to_string()),
        "sha256": launched.map(|report| hex(&report.sha256)),
        "trial_left_ms": health.trial_left().map(|left| left.as_millis() as u64),
    })
}

/// Each says what is wrong, and what to do.
fn problems(health: &Health) -> Vec<String> {
    let mut problems = Vec::new();
    let flash = "flash an image with `uenic fw flash IMAGE`";
    let last_stop = health.last_stop();
    problems.extend(match (health.firmware_state(), last_stop) {
        (FirmwareState::Missing, _) => {
            Some(format!("the boot ROM found no image that it may run; {flash}"))
        }
        (FirmwareState::Stopped, cause) => Some(format!(
            "the firmware has stopped: {}; restart it with `uenic reset`, or {flash}",
            cause.unwrap_or("the card does not say why")
        )),
        (FirmwareState::Running, None) => None,
        (FirmwareState::Running, Some(cause)) => Some(format!(
            "firmware has stopped since power-on: {cause}; `uenic health dump FILE` saves what is known"
        )),
        _ => Some("the firmware is not ready yet; if that lasts, see `uenic log`".into()),
    });
    let reason = Registers::new(health).boot().cause().read(boot::CAUSE::REASON);
    if let Some(BootReason::TrialExpired | BootReason::TrialStopped) =
        BootReason::from_code(reason as u8)
    {
        let reason = health.boot_reason();
        problems.push(format!("an update was rolled back, because {reason}; see `uenic fw query`"));
    }
    if let Some(report) = boot_report(health) {
        if let Some(choice @ (Choice::Previous | Choice::Recovery)) = report.choice() {
            problems.push(format!("the boot ROM launched {choice}; {flash}"));
        }
        let refusal = |&slot| Some(format!("slot {slot} was refused: {}", report.refusal(slot)?));
        problems.extend(Slot::ALL.iter().filter_map(refusal));
        if report.settings_ignored != 0 {
            problems.push(
                "the permanent settings were unusable; store them again with --permanent".into(),
            );
        }
    }
    if let Some(reason) = health.moved_to_host() {
        problems.push(format!(
            "the application has lost its offload: {reason}; it gets that back when it is \
             restarted, after `uenic fw activate` has booted a sound image"
        ));
    }
    if let Some(cause) = health.application_failure() {
        problems
            .push(format!("the application's device has failed: {cause}; restart the application"));
    }
    problems
}
