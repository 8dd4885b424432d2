//! A picture of how a device is, taken without its firmware's help.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uenic_firmware_iface::retained::{CRASH_OFFSET, Crash, Memory};
use uenic_regs::control::{STATUS, STOP};
use uenic_regs::{Bus, Readable, Registers, boot, otp, otp_words};
use zerocopy::FromBytes;

use super::Manager;
use crate::Result;
use crate::control::Request;
use crate::nic::status;

/// From the start of the BAR to its last register that can be read.
const REGISTER_WORDS: usize = otp::PROGRAM_OFFSET as usize / 4;

/// What a card's core is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FirmwareState {
    /// The firmware is ready for a host, or serves one.
    Running,
    /// The firmware has been launched or reset, and is not ready yet.
    Starting,
    /// The boot ROM is running.
    Booting,
    /// The firmware has crashed or hung.
    Stopped,
    /// The boot ROM found no image that it may run.
    Missing,
}

/// A device's registers and retained memory at one moment.
///
/// It can be saved through `serde`, and read on another machine. As a [`Bus`] it gives the
/// registers and the write-once storage as they were, and ignores writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    registers: Vec<u32>,
    otp: Vec<u32>,
    retained: Vec<u32>,
    host_retained: Vec<u32>,
    application_failure: Option<String>,
    moved_to_host: Option<String>,
}

impl Manager {
    /// Looks at the device. It changes nothing, and works with no firmware running.
    pub fn health(&self) -> Result<Health> {
        let mut health = Health {
            application_failure: self.get(&Request::Failure)?,
            moved_to_host: self.get(&Request::MoveToHost)?,
            host_retained: self.host_retained()?.map_or_else(Vec::new, |memory| memory.to_vec()),
            registers: Vec::new(),
            otp: Vec::new(),
            retained: Vec::new(),
        };
        if self.is_card() {
            let card = self.card()?;
            // Opening a card resets it, and that is not what anyone came to see.
            card.settle()?;
            health.registers = vec![0; REGISTER_WORDS];
            health.otp = vec![0; otp_words::BYTES as usize / 4];
            card.read_block(0, &mut health.registers);
            card.read_block(otp_words::OFFSET, &mut health.otp);
            card.check()?;
            health.retained = self.retained()?.to_vec();
        }
        Ok(health)
    }
}

impl Health {
    /// Whether the device is a card.
    pub fn is_card(&self) -> bool {
        !self.registers.is_empty()
    }

    /// What the card's core is doing. The software fallback is always running.
    pub fn firmware_state(&self) -> FirmwareState {
        let regs = Registers::new(self);
        let status = regs.control().status().extract();
        match regs.boot().state().read(boot::STATE::SLOT) {
            _ if !self.is_card() => FirmwareState::Running,
            _ if status.is_set(STATUS::BOOTING) => FirmwareState::Booting,
            status::NOTHING_LAUNCHED if status.is_set(STATUS::STOPPED) => FirmwareState::Missing,
            _ if status.is_set(STATUS::STOPPED) => FirmwareState::Stopped,
            _ if status.is_set(STATUS::READY) => FirmwareState::Running,
            _ => FirmwareState::Starting,
        }
    }

    /// How often the card has stopped by itself since power-on. Wraps at 65,536.
    pub fn stops(&self) -> u32 {
        Registers::new(self).control().stop().read(STOP::COUNT)
    }

    /// Why the firmware last stopped, if it has since power-on.
    pub fn last_stop(&self) -> Option<&'static str> {
        let cause = Registers::new(self).control().stop().read(STOP::CAUSE);
        (cause != 0 && self.firmware_state() != FirmwareState::Missing)
            .then(|| status::stop_cause(cause))
    }

    /// How often the card has rebooted since power-on. Wraps at 65,536.
    pub fn reboots(&self) -> u32 {
        Registers::new(self).boot().cause().read(boot::CAUSE::COUNT)
    }

    /// Why the boot ROM last ran.
    pub fn boot_reason(&self) -> &'static str {
        status::boot_reason(Registers::new(self).boot().cause().read(boot::CAUSE::REASON))
    }

    /// How long the running image has left to be confirmed, if it is on trial.
    pub fn trial_left(&self) -> Option<Duration> {
        let boot = Registers::new(self).boot();
        let left = Duration::from_millis(boot.trial_left().get().into());
        boot.state().is_set(boot::STATE::ON_TRIAL).then_some(left)
    }

    /// The latest crash since power-on. A broken image may have written anything there.
    pub fn crash(&self) -> Option<Crash> {
        let words = &self.retained()?[CRASH_OFFSET / 4..];
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let (crash, _) = Crash::read_from_prefix(&bytes).ok()?;
        (crash.kind != 0).then_some(crash)
    }

    /// Why the device of the application that owns the card has failed, if it has.
    pub fn application_failure(&self) -> Option<&str> {
        self.application_failure.as_deref()
    }

    /// Why that application's transport has left the card for the host, if it has.
    pub fn moved_to_host(&self) -> Option<&str> {
        self.moved_to_host.as_deref()
    }

    /// The card's retained memory, with its boot report and its log.
    pub fn retained(&self) -> Option<&Memory> {
        self.retained[..].try_into().ok()
    }

    /// That of the firmware that runs the transport on the host, if one does.
    pub fn host_retained(&self) -> Option<&Memory> {
        self.host_retained[..].try_into().ok()
    }
}

impl Bus for Health {
    fn read32(&self, offset: u32) -> u32 {
        let word = match offset.checked_sub(otp_words::OFFSET) {
            Some(within) => self.otp.get(within as usize / 4),
            None => self.registers.get(offset as usize / 4),
        };
        word.copied().unwrap_or(0)
    }

    fn write32(&self, _offset: u32, _value: u32) {}
}
