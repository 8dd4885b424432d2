//! BAR 0: what each offset reads as, and what each write sets off.

use uenic_firmware::wire::net::Mac;
use uenic_regs::boot::{self, CONFIRM, REBOOT, STATE};
use uenic_regs::control::{self, RESET, STATUS};
use uenic_regs::doorbell::{self, RING};
use uenic_regs::identity::{self, CAPABILITIES};
use uenic_regs::otp::{self, PROGRAM};
use uenic_regs::port::{self, SPEED};
use uenic_regs::{flash, flash_page, keys, otp_words, retained};

use crate::hardware::{Hardware, Phase};
use crate::registers::field;
use crate::{FLASH_BYTES, VECTORS, link};

const BOARD_WORD: usize = 0;
const LOCK_WORD: usize = 1;
const LOCKED: u32 = 1;
pub(crate) const NS_PER_MS: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writer {
    Host,
    Rom,
}

/// What the rest of the card must do about a write.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Reset,
    Reboot { slot: u32 },
    NewMac { old: Mac, new: Mac },
    PowerCut,
}

/// Which word `offset` names in a memory that starts at `start`.
pub(crate) fn word_in(offset: u32, start: u32, len_bytes: u32) -> Option<usize> {
    let within = offset.wrapping_sub(start);
    (within < len_bytes && within.is_multiple_of(4)).then_some(within as usize / 4)
}

impl Hardware {
    pub(crate) fn read_bar(&self, offset: u32, now_ns: u64) -> u32 {
        if let Some(word) = word_in(offset, flash_page::OFFSET, flash_page::BYTES) {
            return self.flash.read_page(word);
        }
        if let Some(word) = word_in(offset, otp_words::OFFSET, otp_words::BYTES) {
            return self.otp[word];
        }
        if let Some(word) = word_in(offset, retained::OFFSET, retained::BYTES) {
            return self.retained[word];
        }
        if let Some(value) = self.cipher.as_ref().and_then(|cipher| cipher.read(offset)) {
            return value;
        }
        match offset {
            identity::BOARD_OFFSET => self.otp[BOARD_WORD],
            identity::CAPABILITIES_OFFSET => {
                let port =
                    CAPABILITIES::VLAN::SET + CAPABILITIES::MIRROR::SET + CAPABILITIES::IPV6::SET;
                (CAPABILITIES::VECTORS.val(VECTORS.into()) + CAPABILITIES::CRC::SET + port).value
            }
            identity::MEMORY_OFFSET => self.memory_bytes,
            control::STATUS_OFFSET => self.status(),
            port::SPEED_OFFSET => SPEED::MBPS.val(link::MBPS).value,
            boot::STATE_OFFSET => {
                let on_trial = STATE::ON_TRIAL.val(self.trial.deadline_ns.is_some().into());
                on_trial.modify(self.registers.get(offset))
            }
            boot::TRIAL_LEFT_OFFSET => {
                let left_ns = self.trial.deadline_ns.unwrap_or(0).saturating_sub(now_ns);
                u32::try_from(left_ns.div_ceil(NS_PER_MS)).unwrap_or(u32::MAX)
            }
            flash::STATUS_OFFSET => self.flash.status(),
            flash::SIZE_OFFSET => FLASH_BYTES as u32,
            _ => self.registers.get(offset),
        }
    }

    fn status(&self) -> u32 {
        let phase = match self.phase {
            Phase::Off | Phase::Starting => STATUS::READY::CLEAR,
            Phase::Resetting => STATUS::RESETTING::SET,
            Phase::Booting => STATUS::BOOTING::SET,
            Phase::Ready => STATUS::READY::SET,
            Phase::Stopped => STATUS::STOPPED::SET,
        };
        (phase + STATUS::LINK_UP::SET).modify(self.registers.get(control::STATUS_OFFSET))
    }

    pub(crate) fn write_bar(
        &mut self,
        offset: u32,
        value: u32,
        writer: Writer,
        now_ns: u64,
    ) -> Option<Effect> {
        let is_shut_out = writer == Writer::Host && self.phase == Phase::Booting;
        match offset {
            doorbell::RING_OFFSET => {
                self.doorbells.ring(field(value, RING::NUMBER) as u16);
                self.engine.has_news = true;
            }
            control::RESET_OFFSET if field(value, RESET::REQUEST) != 0 => {
                return Some(Effect::Reset);
            }
            boot::REBOOT_OFFSET if field(value, REBOOT::KEY) == keys::REBOOT => {
                return Some(Effect::Reboot { slot: field(value, REBOOT::SLOT) });
            }
            boot::CONFIRM_OFFSET if field(value, CONFIRM::KEY) == keys::CONFIRM => {
                if self.trial.deadline_ns.take().is_some() {
                    self.program_otp(self.trial.staged_word, self.trial.staged_bits);
                }
            }
            flash::COMMAND_OFFSET | otp::VALUE_OFFSET | otp::PROGRAM_OFFSET if is_shut_out => {}
            flash::COMMAND_OFFSET => {
                return self.flash.command(value, now_ns).then_some(Effect::PowerCut);
            }
            otp::PROGRAM_OFFSET if field(value, PROGRAM::KEY) == keys::OTP => {
                if writer == Writer::Rom || self.otp[LOCK_WORD] & LOCKED == 0 {
                    let bits = self.registers.get(otp::VALUE_OFFSET);
                    self.program_otp(field(value, PROGRAM::WORD), bits);
                }
            }
            _ if self.cipher.as_mut().is_some_and(|cipher| cipher.write(offset, value)) => {}
            _ => match word_in(offset, flash_page::OFFSET, flash_page::BYTES) {
                Some(_) if is_shut_out => {}
                Some(word) => self.flash.write_page(word, value),
                None => {
                    let old = self.registers.mac();
                    self.registers.write(offset, value);
                    let new = self.registers.mac();
                    return (new != old).then_some(Effect::NewMac { old, new });
                }
            },
        }
        None
    }

    fn program_otp(&mut self, word: u32, bits: u32) {
        if word as usize != BOARD_WORD {
            self.otp[word as usize] |= bits;
        }
    }
}
