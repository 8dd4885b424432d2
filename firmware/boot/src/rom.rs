//! What the boot ROM does, from power-on or a reboot to the launch of an image.

use core::ops::RangeInclusive;

use uenic_firmware_iface::image::{BootReason, BootReport, Choice, Refusal, Slot};
use uenic_firmware_iface::log::{self, Event};
use uenic_firmware_iface::retained::Memory;
use uenic_regs::boot::CAUSE;
use uenic_regs::local::launch::LAUNCH;
use uenic_regs::{Readable, Registers, param};
use zerocopy::FromZeros;

use crate::layout::PAGE_BYTES;
use crate::{Board, Confirmations, Confirmed, Digest, Flash, Policy, Settings, Stored};

/// The deadlines that a trial may have, in milliseconds: up to a day.
pub const TRIAL_MS: RangeInclusive<u32> = 10..=86_400_000;

/// The deadline that a value of `param.TRIAL_DEADLINE` gives. One that would mean no trial, or a
/// trial without end, gives the default.
pub fn trial_ms(setting: u32) -> u32 {
    if TRIAL_MS.contains(&setting) { setting } else { param::TRIAL_DEADLINE_RESET }
}

/// What to write to the `launch` block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Where the image came from.
    pub slot: Slot,
    /// The size of the program, which is now at the start of memory.
    pub program_bytes: usize,
    /// The pages that hold it.
    pub code_pages: u32,
    /// For `TRIAL`.
    pub trial_ms: u32,
    /// For `STAGED_WORD`.
    pub staged_word: u32,
    /// For `STAGED_VALUE`.
    pub staged_value: u32,
}

impl Launch {
    /// For `LAUNCH`, which is written last.
    pub fn command(&self) -> u32 {
        (LAUNCH::SLOT.val(self.slot as u32) + LAUNCH::CODE_PAGES.val(self.code_pages)).value
    }
}

/// Chooses an image and leaves its program at the start of `ram`; `None` if no image will do.
///
/// It tries the slot that the host asked for, the confirmed image, the one confirmed before that,
/// and the recovery image. It never writes flash.
pub fn boot(
    board: &(impl Board + ?Sized),
    ram: &mut [u8],
    retained: &mut Memory,
) -> Option<Launch> {
    let cause = Registers::new(board).boot().cause().extract();
    let reason = cause.read(CAUSE::REASON);
    let mut report = BootReport::new_zeroed();
    if reason == BootReason::PowerOn as u32 {
        retained.fill(0);
    } else if let Some(last) = BootReport::read(retained) {
        report.settings_ignored = last.settings_ignored;
        (report.former_slot, report.former_sha256) = (last.slot, last.sha256);
    }
    report.write(retained);

    let (flash, policy) = (Flash::new(board), Policy::read(board));
    let mut rom = Rom { board, flash, policy, ram, retained, report };
    rom.log(Event::Booting, [reason, 0, 0]);
    if reason == BootReason::PowerOn as u32 {
        rom.apply_settings();
    }
    let launch = rom.choose(Slot::from_code(cause.read(CAUSE::SLOT) as u8));
    match launch {
        Some(Launch { slot, trial_ms, .. }) => {
            rom.log(Event::Launched, [slot as u32, rom.report.version().packed(), trial_ms]);
        }
        None => rom.log(Event::NoImage, [0; 3]),
    }
    rom.report.locked = rom.policy.otp.is_locked().into();
    rom.report.magic = BootReport::MAGIC.into();
    rom.report.write(rom.retained);
    launch
}

struct Rom<'a, B: ?Sized> {
    board: &'a B,
    flash: Flash<'a, B>,
    policy: Policy,
    ram: &'a mut [u8],
    retained: &'a mut Memory,
    report: BootReport,
}

impl<B: Board + ?Sized> Rom<'_, B> {
    fn log(&mut self, event: Event, [a, b, c]: [u32; 3]) {
        log::append(self.retained, self.board.now_ns(), event, [a, b, c, 0]);
    }

    fn apply_settings(&mut self) {
        match Settings::read_at_boot(&self.flash) {
            Ok(Stored::Nothing) => {}
            Ok(Stored::Value(settings)) => {
                settings.iter().for_each(|(offset, value)| self.board.write32(offset, value));
            }
            Ok(Stored::Garbage) | Err(_) => {
                self.report.settings_ignored = 1;
                self.log(Event::SettingsIgnored, [0; 3]);
            }
        }
    }

    fn choose(&mut self, requested: Option<Slot>) -> Option<Launch> {
        let known = Confirmations::read_at_boot(&self.flash);
        let requested = requested.map(|slot| match slot {
            Slot::Recovery => (slot, Choice::Recovery, None),
            Slot::A | Slot::B => (slot, Choice::Trial, None),
        });
        let confirmed =
            known.in_order().map(|(image, choice)| (image.slot, choice, Some(image.sha256)));
        let recovery = (Slot::Recovery, Choice::Recovery, None);
        for (slot, choice, expected) in requested.into_iter().chain(confirmed).chain([recovery]) {
            if self.report.refusal(slot).is_some() {
                continue;
            }
            match self.attempt(slot, choice, expected, known.current) {
                Ok(launch) => return Some(launch),
                Err(refusal) => {
                    self.report.refusals[slot as usize - 1] = refusal as u8;
                    self.log(Event::ImageRefused, [slot as u32, refusal as u32, 0]);
                }
            }
        }
        None
    }

    fn attempt(
        &mut self,
        slot: Slot,
        mut choice: Choice,
        expected: Option<Digest>,
        current: Option<Confirmed>,
    ) -> Result<Launch, Refusal> {
        let image = self.flash.load(slot, self.ram).map_err(|_| Refusal::Unreadable)??;
        if expected.is_some_and(|expected| expected != image.sha256) {
            return Err(Refusal::Replaced);
        }
        if current == Some(Confirmed { slot, sha256: image.sha256 }) {
            choice = Choice::Confirmed;
        }
        let signer = match slot {
            // It is write-protected, and must boot whatever becomes of keys and counter.
            Slot::Recovery => self.policy.fits(&image).map(|()| None)?,
            Slot::A | Slot::B => self.policy.admit(&image)?,
        };

        let (mut deadline_ms, mut staged) = (0, None);
        if choice == Choice::Trial {
            deadline_ms = trial_ms(Registers::new(self.board).param().trial_deadline().get());
            staged =
                signer.and_then(|role| self.policy.otp.confirmation(image.security_counter, role));
        } else if let Some(role) = signer {
            // The power may have failed between the journal's record and `boot.CONFIRM`. If this
            // fails too, the image is still the right one to boot, and the next boot tries again.
            let _ = self.policy.once_confirmed(&image, role).burn(self.board);
        }

        self.report.slot = slot as u8;
        self.report.choice = choice as u8;
        self.report.signed = image.signature.is_some().into();
        self.report.version = image.version.into();
        self.report.sha256 = image.sha256;
        self.report.security_counter = image.security_counter.into();

        let (start, program_bytes) = (image.program_offset, image.program.len());
        self.ram.copy_within(start..start + program_bytes, 0);
        let (staged_word, staged_value) = staged.unwrap_or_default();
        Ok(Launch {
            slot,
            program_bytes,
            code_pages: program_bytes.div_ceil(PAGE_BYTES) as u32,
            trial_ms: deadline_ms,
            staged_word: staged_word as u32,
            staged_value,
        })
    }
}
