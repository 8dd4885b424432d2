//! The sole use of a card's flash, write-once storage and `boot` registers.

use std::cell::Cell;
use std::time::Duration;

use uenic_boot::{Board, Flash, FlashFault, JOURNAL_FORMAT};
use uenic_firmware_iface::image::BootReport;
use uenic_firmware_iface::retained::BOOT_REPORT_OFFSET;
use uenic_regs::boot::{CAUSE, STATE};
use uenic_regs::control::STATUS;
use uenic_regs::{Bus, Readable, Registers, retained};

use super::error::{incomplete, newer};
use super::{BootReason, Choice, Running};
use crate::manage::{CardBus, Manager};
use crate::nic::status::{self, Status, Trouble};
use crate::{Error, Result};

/// Enough for the boot ROM to check every slot.
pub(super) const BOOT_TIMEOUT: Duration = Duration::from_secs(40);
const FIRST_POLL: Duration = Duration::from_micros(50);
const LONGEST_POLL: Duration = Duration::from_millis(10);
/// A card reboots by itself only when a trial ends, and so only once.
const ATTEMPTS: usize = 3;

/// A card, as the boot ROM's library sees one.
pub(super) struct Card {
    pub manager: Manager,
    pub bus: CardBus,
    has_rebooted: Cell<bool>,
}

impl Bus for Card {
    fn read32(&self, offset: u32) -> u32 {
        self.bus.read32(offset)
    }

    fn write32(&self, offset: u32, value: u32) {
        self.bus.write32(offset, value);
    }
}

impl Board for Card {
    fn now_ns(&self) -> u64 {
        self.manager.now().as_nanos() as u64
    }

    fn pause(&self, ns: u32) {
        self.sleep(Duration::from_nanos(ns.into()));
    }

    fn read_words(&self, offset: u32, words: &mut [u32]) {
        self.bus.read_block(offset, words);
    }

    fn write_words(&self, offset: u32, words: &[u32]) {
        self.bus.write_block(offset, words);
    }
}

impl Card {
    pub fn of(manager: &Manager) -> Result<Self> {
        Ok(Self { manager: manager.clone(), bus: manager.card()?, has_rebooted: Cell::new(false) })
    }

    pub fn regs(&self) -> Registers<'_, Self> {
        Registers::new(self)
    }

    /// Unlike the clock's, this sleep does not end early.
    fn sleep(&self, duration: Duration) {
        let deadline = self.manager.now() + duration;
        while self.manager.now() < deadline {
            self.manager.clock().sleep(&[], deadline);
        }
    }

    /// Polls until `is_done`. `event` finishes the sentence "the card has not ...".
    pub fn wait(
        &self,
        event: &str,
        timeout: Duration,
        mut is_done: impl FnMut(Status) -> bool,
    ) -> Result<()> {
        let (deadline, mut pause) = (self.manager.now() + timeout, FIRST_POLL);
        loop {
            let is_late = self.manager.now() >= deadline;
            let seen = status::read(self).map(&mut is_done);
            self.bus.check()?;
            let trouble = match seen {
                Ok(true) => return Ok(()),
                Ok(false) if is_late => Trouble {
                    cause: format!("the card has not {event} within {timeout:?}"),
                    remedy: "see `uenic log`, and power-cycle it",
                },
                Ok(false) => {
                    self.sleep(pause);
                    pause = LONGEST_POLL.min(pause * 2);
                    continue;
                }
                Err(gone) => gone,
            };
            return Err(trouble.on(&self.manager.name()));
        }
    }

    pub fn await_rom(&self) -> Result<()> {
        self.wait("finished booting", BOOT_TIMEOUT, |status| !status.is_set(STATUS::BOOTING))
    }

    /// Runs `work` between two boots. If a trial ends meanwhile, it runs again from its start.
    pub fn between_boots<T>(&self, mut work: impl FnMut(&Tenure) -> Result<T>) -> Result<T> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            self.await_rom()?;
            self.has_rebooted.set(false);
            let tenure = Tenure { card: self, flash: Flash::new(self) };
            let outcome = match self.regs().control().status().is_set(STATUS::BOOTING) {
                true => Err(tenure.explain(FlashFault::Rebooted)),
                false => work(&tenure),
            };
            if outcome.is_ok() || !self.has_rebooted.get() || attempts.next().is_none() {
                return outcome;
            }
        }
    }

    /// Like [`between_boots`](Self::between_boots), with the lease that the flash takes.
    pub fn exclusively<T>(
        &self,
        purpose: &str,
        work: impl FnMut(&Tenure) -> Result<T>,
    ) -> Result<T> {
        let _lease = self.manager.lease(purpose)?;
        self.between_boots(work)
    }
}

/// A card between two boots.
pub(super) struct Tenure<'a> {
    pub card: &'a Card,
    flash: Flash<'a, Card>,
}

/// What the last boot left.
pub(super) struct LastBoot {
    pub reason: BootReason,
    pub report: Option<BootReport>,
    pub running: Option<Running>,
}

impl<'a> Tenure<'a> {
    pub fn flash<T>(
        &self,
        access: impl FnOnce(&Flash<'a, Card>) -> Result<T, FlashFault>,
    ) -> Result<T> {
        access(&self.flash).map_err(|fault| self.explain(fault))
    }

    /// Fails unless all that was read so far is true.
    pub fn check(&self) -> Result<()> {
        self.flash(Flash::check)
    }

    fn explain(&self, fault: FlashFault) -> Error {
        if let Err(error) = self.card.bus.check() {
            return error;
        }
        let worn = "try again; if it fails again, the flash is worn out or broken";
        match fault {
            FlashFault::Gone => Trouble::gone().on(&self.card.manager.name()),
            FlashFault::Rebooted => {
                self.card.has_rebooted.set(true);
                incomplete("the card keeps rebooting", "see `uenic log`, and power-cycle it")
            }
            FlashFault::Stuck => incomplete("the flash stays busy", "power-cycle the card"),
            FlashFault::Refused(offset) => incomplete(
                format!("the flash refuses access at {offset:#x}"),
                "this release needs a flash of 1 MiB, of which only the first 256 KiB are protected",
            ),
            FlashFault::Mismatch(offset) => {
                incomplete(format!("the flash at {offset:#x} does not hold what was written"), worn)
            }
            FlashFault::NewerJournal(format) => {
                newer("a journal in the card's flash", format, JOURNAL_FORMAT)
            }
        }
    }

    pub fn last_boot(&self) -> Result<LastBoot> {
        let regs = self.card.regs();
        let mut words = [0; (BOOT_REPORT_OFFSET + size_of::<BootReport>()) / 4];
        self.card.read_words(retained::OFFSET, &mut words);
        let report = BootReport::read(&words);
        let trial_left = Duration::from_millis(regs.boot().trial_left().get().into());
        let is_on_trial = regs.boot().state().is_set(STATE::ON_TRIAL);
        let is_stopped = regs.control().status().is_set(STATUS::STOPPED);
        let reason = BootReason::ALL[regs.boot().cause().read(CAUSE::REASON) as usize];
        self.check()?;
        if let Some(format) = BootReport::newer_format(&words) {
            return Err(newer("the card's boot ROM", format.into(), BootReport::FORMAT.into()));
        }
        let running = report.and_then(|report| {
            Some(Running {
                slot: report.slot()?,
                choice: match report.choice()? {
                    Choice::Trial if !is_on_trial => Choice::Confirmed,
                    choice => choice,
                },
                version: report.version(),
                sha256: report.sha256,
                security_counter: report.security_counter.get(),
                is_signed: report.signed != 0,
                is_stopped,
                trial_left: is_on_trial.then_some(trial_left),
            })
        });
        Ok(LastBoot { reason, report, running })
    }
}
