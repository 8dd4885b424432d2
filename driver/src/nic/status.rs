//! What a card's `control` and `boot` registers say of it, in words.

use std::time::Duration;

use uenic_firmware_iface::image::BootReason;
use uenic_regs::control::{STATUS, STOP};
use uenic_regs::{Bus, LocalRegisterCopy, Readable, Registers, boot};

use crate::Error;
use crate::nic::clock::Clock;

const RESET_TIMEOUT: Duration = Duration::from_secs(5);
/// Enough for a trial to hang, the watchdog to end it, and the boot ROM to check every slot.
pub(crate) const BOOT_TIMEOUT: Duration = Duration::from_secs(40);
const FIRST_POLL: Duration = Duration::from_micros(10);
const LONGEST_POLL: Duration = Duration::from_millis(10);
/// The values of `boot.STATE.SLOT` that are not a slot.
pub(crate) const NOTHING_LAUNCHED: u32 = 0;
pub(crate) const RECOVERY_IMAGE: u32 = 3;

pub(crate) type Status = LocalRegisterCopy<u32, STATUS::Register>;

/// Why a card cannot be used.
pub(crate) struct Trouble {
    pub(crate) cause: String,
    pub(crate) remedy: &'static str,
}

impl Trouble {
    pub(crate) fn gone() -> Self {
        Self {
            cause: "the card reads as all ones, so it has left the bus or lost power".into(),
            remedy: "check its power and its link",
        }
    }

    pub(crate) fn on(self, device: &str) -> Error {
        Error::Unavailable { device: device.into(), cause: self.cause, remedy: self.remedy.into() }
    }
}

pub(crate) fn read(bus: &dyn Bus) -> Result<Status, Trouble> {
    match Registers::new(bus).control().status().extract() {
        status if status.get() == u32::MAX => Err(Trouble::gone()),
        status => Ok(status),
    }
}

/// Waits until DMA has ended after a reset.
pub(crate) fn await_reset(bus: &dyn Bus, clock: &dyn Clock) -> Result<Status, Trouble> {
    let status = poll(bus, clock, RESET_TIMEOUT, |status| !status.is_set(STATUS::RESETTING))?;
    status.map_err(|status| Trouble {
        cause: format!(
            "it did not come out of reset within {RESET_TIMEOUT:?} (status {:#x})",
            status.get()
        ),
        remedy: "power-cycle the card",
    })
}

/// Waits until the firmware is ready, or the card has stopped and will stay so.
pub(crate) fn await_boot(bus: &dyn Bus, clock: &dyn Clock) -> Result<Status, Trouble> {
    await_reset(bus, clock)?;
    settle(bus, clock, BOOT_TIMEOUT)?.map_err(|status| match status.is_set(STATUS::BOOTING) {
        true => rom_is_stuck(),
        false => Trouble {
            cause: format!("its firmware has not become ready within {BOOT_TIMEOUT:?}"),
            remedy: SEE_HEALTH,
        },
    })
}

pub(crate) fn rom_is_stuck() -> Trouble {
    Trouble {
        cause: format!("its boot ROM has not finished within {BOOT_TIMEOUT:?}"),
        remedy: "see `uenic log`, and power-cycle the card",
    }
}

/// Like [`await_boot`]. The inner error is the last status, once time has run out.
pub(crate) fn settle(
    bus: &dyn Bus,
    clock: &dyn Clock,
    timeout: Duration,
) -> Result<Result<Status, Status>, Trouble> {
    let will_reboot = || Registers::new(bus).boot().state().is_set(boot::STATE::ON_TRIAL);
    let is_over = |status: Status| {
        // A trial may end between two reads, so a stop counts only if it is still there afterwards.
        let stays = || !will_reboot() && read(bus).is_ok_and(|now| now.get() == status.get());
        !status.is_set(STATUS::RESETTING)
            && !status.is_set(STATUS::BOOTING)
            && (status.is_set(STATUS::READY) || status.is_set(STATUS::STOPPED) && stays())
    };
    poll(bus, clock, timeout, is_over)
}

/// The inner error is the last status, once time has run out.
pub(crate) fn poll(
    bus: &dyn Bus,
    clock: &dyn Clock,
    timeout: Duration,
    is_done: impl Fn(Status) -> bool,
) -> Result<Result<Status, Status>, Trouble> {
    let deadline = clock.now() + timeout;
    let mut pause = FIRST_POLL;
    loop {
        let now = clock.now();
        match read(bus)? {
            status if is_done(status) => return Ok(Ok(status)),
            status if now >= deadline => return Ok(Err(status)),
            _ => clock.sleep(&[], now + pause),
        }
        pause = LONGEST_POLL.min(pause * 2);
    }
}

const SEE_HEALTH: &str =
    "`uenic health` shows more, and `uenic fw flash IMAGE` replaces the firmware";

/// Explains a card whose status has `STOPPED` set.
pub(crate) fn why_stopped(bus: &dyn Bus) -> Trouble {
    let regs = Registers::new(bus);
    if regs.boot().state().read(boot::STATE::SLOT) == NOTHING_LAUNCHED {
        return Trouble {
            cause: "the card has no firmware: its boot ROM found no image that it may run".into(),
            remedy: "`uenic health` says why; flash one with `uenic fw flash IMAGE`",
        };
    }
    let cause = stop_cause(regs.control().stop().read(STOP::CAUSE));
    Trouble { cause: format!("the card's firmware has stopped: {cause}"), remedy: SEE_HEALTH }
}

/// A value of `control.STOP.CAUSE`.
pub(crate) fn stop_cause(code: u32) -> &'static str {
    match code {
        1 => "it halted after a panic or a trap",
        2 => "it hung, and the watchdog ended it",
        3 => "it made an access or gave a command that the hardware refused",
        4 => "the IOMMU refused one of its DMA accesses",
        _ => "the card does not say why",
    }
}

/// A value of `boot.CAUSE.REASON`.
pub(crate) fn boot_reason(code: u32) -> &'static str {
    let reason = code.try_into().ok().and_then(BootReason::from_code);
    reason.map_or("the card does not say why", BootReason::description)
}
