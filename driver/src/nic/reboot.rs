//! Rebooting a card from the process that drives it.

use std::sync::Mutex;
use std::time::Duration;

use tock_registers::interfaces::{Readable, Writeable};
use uenic_firmware_iface::image::Slot;
use uenic_regs::boot::{CAUSE, REBOOT, STATE};
use uenic_regs::control::STATUS;
use uenic_regs::{Bus, Registers, keys};

use super::{Card, Nic};
use crate::lock;
use crate::nic::clock::Clock;
use crate::nic::status::{self, Trouble};

/// What the boot ROM is asked to launch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Launch {
    /// `None` for the confirmed image.
    pub(crate) slot: Option<Slot>,
    /// For this trial only; `None` for the card's parameter.
    pub(crate) trial_ms: Option<u32>,
}

/// A card's `boot` registers.
#[derive(Clone, Copy)]
pub(crate) struct Boot<'a> {
    pub(crate) bus: &'a dyn Bus,
    pub(crate) clock: &'a dyn Clock,
}

impl Boot<'_> {
    /// Changes at each reboot.
    pub(crate) fn count(self) -> u32 {
        Registers::new(self.bus).boot().cause().read(CAUSE::COUNT)
    }

    /// In the card's own time.
    pub(crate) fn trial_left(self) -> Option<Duration> {
        let boot = Registers::new(self.bus).boot();
        let left = Duration::from_millis(boot.trial_left().get().into());
        boot.state().is_set(STATE::ON_TRIAL).then_some(left)
    }

    /// How to come back to what runs now.
    pub(crate) fn present(self) -> Launch {
        let slot = Registers::new(self.bus).boot().state().read(STATE::SLOT);
        let trial_ms = self.trial_left().map(|left| left.as_millis() as u32);
        let is_default = |&slot: &Slot| slot != Slot::Recovery && trial_ms.is_none();
        Launch {
            slot: Slot::from_code(slot as u8).filter(|slot| !is_default(slot)),
            trial_ms: trial_ms.map(|ms| ms.max(*uenic_boot::TRIAL_MS.start())),
        }
    }

    /// Returns once the boot ROM has done its work.
    pub(crate) fn launch(self, Launch { slot, trial_ms }: Launch) -> Result<(), Trouble> {
        let regs = Registers::new(self.bus);
        let (before, usual_ms) = (self.count(), regs.param().trial_deadline().get());
        status::read(self.bus)?;
        regs.param().trial_deadline().set(trial_ms.unwrap_or(usual_ms));
        let slot = REBOOT::SLOT.val(slot.map_or(0, |slot| slot as u32));
        regs.boot().reboot().write(slot + REBOOT::KEY.val(keys::REBOOT));
        // The status is read anew, as it may be from before the count rose.
        let is_over =
            |_| self.count() != before && !regs.control().status().is_set(STATUS::BOOTING);
        let waited = status::poll(self.bus, self.clock, status::BOOT_TIMEOUT, is_over)?;
        regs.param().trial_deadline().set(usual_ms);
        waited.map(drop).map_err(|_| status::rom_is_stuck())
    }
}

impl Card {
    pub(crate) fn boot(&self) -> Boot<'_> {
        Boot { bus: self, clock: &**self.clock() }
    }

    pub(crate) fn has_stopped(&self) -> bool {
        status::read(self).is_ok_and(|status| status.is_set(STATUS::STOPPED))
    }

    /// Leaves it ready for an admin queue.
    pub(crate) fn boot_recovery_image(&self) -> Result<(), String> {
        let recovery = Launch { slot: Some(Slot::Recovery), trial_ms: None };
        let booted = self.boot().launch(recovery).map_err(|trouble| trouble.cause);
        match booted.and_then(|()| Nic::restart(self)) {
            Ok(()) if self.runs_recovery_image() => Ok(()),
            Ok(()) => Err("the boot ROM refused the recovery image".into()),
            Err(cause) => Err(format!("the recovery image did not start: {cause}")),
        }
    }
}

/// When the running image's trial ends, on the host's clock, so that looking costs no register read.
#[derive(Default)]
pub(super) struct TrialEnd(Mutex<Option<Duration>>);

impl TrialEnd {
    /// Enough to be noticed, to close every context and to wait out a packet's lifetime.
    const NOTICE: Duration = Duration::from_millis(500);

    /// Returns how long the trial has left.
    pub(super) fn refresh(&self, boot: Boot) -> Option<Duration> {
        let left = boot.trial_left();
        // The two clocks differ a little, so a long trial is looked at again on the way.
        *lock(&self.0) = left.map(|left| boot.clock.now() + left - left / 16);
        left
    }

    pub(super) fn is_near(&self, boot: Boot) -> bool {
        let end = *lock(&self.0);
        end.is_some_and(|end| boot.clock.now() + Self::NOTICE >= end)
            && self.refresh(boot).is_some_and(|left| left <= Self::NOTICE)
    }
}
