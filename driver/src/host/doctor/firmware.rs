//! What a card runs, what its flash holds, and whether it is locked.

use uenic_firmware_iface::VERSION_MAJOR;
use uenic_regs::{Readable, Registers, control};

use super::device::cause_of;
use super::{Outcome, Report};
use crate::Error;
use crate::manage::{FirmwareState, Health, Manager};
use crate::update::{BootReason, Choice, Firmware, Role};

pub(super) fn check(manager: &Manager, health: &Health, report: &mut Report) {
    let firmware = manager.firmware();
    report.add("firmware", check_running(manager, health, report));
    report.add("health", check_history(health, firmware.as_ref().ok(), report));
    match firmware {
        Ok(firmware) => {
            report.add("flash", check_flash(&firmware, report));
            report.add("secure_boot", check_lock(&firmware, report));
        }
        Err(error @ Error::InUse { .. }) => report.add("flash", Outcome::Skipped(cause_of(&error))),
        Err(error) => {
            report.add("flash", Outcome::Failed(cause_of(&error), report.uenic("selftest")))
        }
    }
}

fn update(report: &Report) -> String {
    ["fw flash IMAGE", "fw activate", "fw confirm"].map(|step| report.uenic(step)).join(" && ")
}

fn check_running(manager: &Manager, health: &Health, report: &Report) -> Outcome {
    let running = manager.running_image().ok().flatten();
    let image = running.as_ref().map_or("the firmware".into(), ToString::to_string);
    match health.firmware_state() {
        FirmwareState::Running => {}
        FirmwareState::Missing => {
            return Outcome::Failed(
                "the boot ROM found no image that it may run".into(),
                update(report),
            );
        }
        FirmwareState::Stopped => {
            let cause = health.last_stop().unwrap_or("the card does not say why");
            return Outcome::Failed(
                format!("{image} has stopped: {cause}"),
                update_or_reset(manager, report),
            );
        }
        FirmwareState::Starting => {
            return Outcome::Failed(
                format!("{image} has not become ready"),
                update_or_reset(manager, report),
            );
        }
        FirmwareState::Booting => {
            return Outcome::Failed("the boot ROM has not finished".into(), report.uenic("log"));
        }
    }

    let interface = Registers::new(health).control().interface().read(control::INTERFACE::MAJOR);
    if interface != u32::from(VERSION_MAJOR) {
        let finding =
            format!("{image} speaks interface {interface}, but this driver knows {VERSION_MAJOR}");
        return Outcome::Failed(finding, update(report));
    }
    if running.is_some_and(|running| running.choice == Choice::Recovery) {
        let finding = "the recovery image runs, so the host has to run the transport";
        return Outcome::Failed(finding.into(), update(report));
    }
    // Asking takes DMA memory, and the lack of that is reported already.
    if report.failure_among(&["memlock"]).is_none()
        && let Err(error) = manager.counters()
    {
        let finding = format!("{image} does not answer: {}", cause_of(&error));
        return Outcome::Failed(finding, update_or_reset(manager, report));
    }
    match health.trial_left() {
        Some(left) => Outcome::Warning(
            format!("{image} is on trial, and the card drops it in {} s", left.as_secs()),
            report.uenic("fw confirm"),
        ),
        None => Outcome::Passed(format!("{image} runs")),
    }
}

/// Under an application the firmware may only have had an accident.
fn update_or_reset(manager: &Manager, report: &Report) -> String {
    match manager.application() {
        Some(_) => report.uenic("reset --force"),
        None => update(report),
    }
}

fn check_history(health: &Health, firmware: Option<&Firmware>, report: &Report) -> Outcome {
    let trial_failed = firmware.is_some_and(|firmware| {
        matches!(firmware.boot_reason, BootReason::TrialExpired | BootReason::TrialStopped)
    });
    let finding = match (health.application_failure(), health.last_stop()) {
        (Some(failure), _) => format!("its owner's device has failed: {failure}"),
        _ if trial_failed => format!("it has rolled back: {}", health.boot_reason()),
        (_, Some(cause)) => format!("the firmware has stopped since power-on: {cause}"),
        _ => return Outcome::Passed("nothing has crashed since power-on".into()),
    };
    Outcome::Warning(finding, report.uenic("health"))
}

fn check_flash(firmware: &Firmware, report: &Report) -> Outcome {
    let faults = firmware.faults();
    if !faults.is_empty() {
        return Outcome::Warning(faults.join(". Also, "), update(report));
    }
    if firmware.were_settings_ignored {
        let finding =
            "the permanent settings were garbage at power-on, so the card has its factory ones";
        return Outcome::Warning(
            finding.into(),
            report.uenic("port set --ip ADDRESS/PREFIX --permanent"),
        );
    }
    let confirmed = firmware.slots.iter().filter(|state| state.role == Some(Role::Confirmed));
    let slots: String = confirmed.map(|state| state.slot.description()).collect();
    Outcome::Passed(format!("the confirmed image in slot {slots} and the recovery image are whole"))
}

fn check_lock(firmware: &Firmware, report: &Report) -> Outcome {
    if firmware.secure_boot.is_locked {
        return Outcome::Passed(format!(
            "locked, at security counter {}",
            firmware.secure_boot.counter
        ));
    }
    Outcome::Warning(
        "the card is unlocked, so it boots unsigned images; locking it cannot be undone".into(),
        report.uenic("fw lock KEY.pub"),
    )
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;

    #[test]
    fn firmware_of_another_interface_fails() {
        let fabric = crate::sim::Fabric::builder().build().unwrap();
        let manager = fabric.manage(0).unwrap();
        let mut saved = serde_json::json!(manager.health().unwrap());
        saved["registers"][control::INTERFACE_OFFSET as usize / 4] = (9 << 16).into();
        let report = Report { device: "sim".into(), checks: Vec::new() };

        let outcome = check_running(&manager, &serde_json::from_value(saved).unwrap(), &report);
        assert!(matches!(outcome, Outcome::Failed(finding, _) if finding.contains("interface 9")));
    }
}
