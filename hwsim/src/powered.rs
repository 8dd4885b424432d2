//! What a card keeps through a reset but not through a loss of power, as bytes.
//!
//! They are a stored format: a change to their layout needs a new version of the card's directory.

use crc_fast::crc32_iscsi;
use uenic_firmware::iface::retained;
use uenic_regs::REGISTERS;
use uenic_regs::local::launch::STAGED_WORD;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::card::{Card, Loaded, NATIVE_BOOT_NS};
use crate::fabric::Fabric;
use crate::flash::PAGE_BYTES;
use crate::hardware::{Phase, Trial};
use crate::registers::{Registers, field};
use crate::world::END_OF_TIME_NS;

const NOTHING: u32 = 0;
const BOOTING: u32 = 1;
const NATIVE: u32 = 2;
const CODE: u32 = 3;

/// It is followed by the sticky registers as offsets and values, the code, and a CRC-32C.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    powered_at_unix_ns: U64,
    uptime_ns: U64,
    /// Zero outside a trial.
    trial_deadline_ns: U64,
    staged_word: U32,
    staged_bits: U32,
    program: U32,
    registers: U32,
    flash_page: [u8; PAGE_BYTES],
    retained: [u8; retained::BYTES],
}

/// The part that decides what the card does next, and so is saved at every change.
#[derive(PartialEq, Eq)]
pub(crate) struct Essentials {
    sticky: Registers,
    trial: Trial,
    loaded: Loaded,
    is_booting: bool,
}

impl Essentials {
    pub(crate) fn of(card: &Card) -> Self {
        let mut sticky = card.hardware.registers.clone();
        sticky.reset();
        let is_booting = card.hardware.phase == Phase::Booting;
        Self { sticky, trial: card.hardware.trial, loaded: card.loaded, is_booting }
    }
}

/// The world's clock must have started when the card's power came on.
pub(crate) fn encode(card: &Card, now_ns: u64, powered_at_unix_ns: u64) -> Vec<u8> {
    let hardware = &card.hardware;
    let (program, code) = match (card.loaded, &card.cpu) {
        (Loaded::Code { len_bytes }, Some(cpu)) => (CODE, &cpu.ram()[..len_bytes as usize / 4]),
        (Loaded::Native, _) => (NATIVE, &[][..]),
        _ if hardware.phase == Phase::Booting => (BOOTING, &[][..]),
        _ => (NOTHING, &[][..]),
    };
    let registers: Vec<[U32; 2]> = (REGISTERS.iter().filter(|register| register.sticky))
        .map(|register| [register.offset.into(), hardware.registers.get(register.offset).into()])
        .collect();
    let header = Header {
        powered_at_unix_ns: powered_at_unix_ns.into(),
        uptime_ns: now_ns.into(),
        trial_deadline_ns: hardware.trial.deadline_ns.unwrap_or(0).into(),
        staged_word: hardware.trial.staged_word.into(),
        staged_bits: hardware.trial.staged_bits.into(),
        program: program.into(),
        registers: (registers.len() as u32).into(),
        flash_page: zerocopy::transmute!(hardware.flash.page),
        retained: zerocopy::transmute!(*hardware.retained),
    };
    let mut bytes = [header.as_bytes(), registers.as_bytes(), code.as_bytes()].concat();
    bytes.extend(crc32_iscsi(&bytes).to_le_bytes());
    bytes
}

/// What [`encode`] made.
pub(crate) struct Saved<'a> {
    header: &'a Header,
    registers: &'a [[U32; 2]],
    code: &'a [u8],
}

impl<'a> Saved<'a> {
    /// `None` if it is damaged, or its code does not fit.
    pub(crate) fn decode(bytes: &'a [u8], memory_bytes: u32) -> Option<Self> {
        let (body, crc) = bytes.split_last_chunk()?;
        let (header, rest) = Header::ref_from_prefix(body).ok()?;
        let count = header.registers.get() as usize;
        let (registers, code) = <[[U32; 2]]>::ref_from_prefix_with_elems(rest, count).ok()?;
        let is_sound = crc32_iscsi(body).to_le_bytes() == *crc
            && code.len() <= memory_bytes as usize
            && header.uptime_ns.get() < END_OF_TIME_NS;
        is_sound.then_some(Self { header, registers, code })
    }

    pub(crate) fn uptime_ns(&self) -> u64 {
        self.header.uptime_ns.get()
    }

    pub(crate) fn powered_at_unix_ns(&self) -> u64 {
        self.header.powered_at_unix_ns.get()
    }

    /// Leaves the card as the reset does that follows the exit of a card's owner.
    pub(crate) fn restore(&self, card: &mut Card, now_ns: u64, fabric: &mut Fabric) {
        card.power_off();
        let (header, hardware) = (self.header, &mut card.hardware);
        let old_mac = hardware.registers.mac();
        for [offset, value] in self.registers {
            hardware.registers.set(offset.get(), value.get());
        }
        fabric.move_station(hardware.id, old_mac, hardware.registers.mac());
        hardware.flash.page = zerocopy::transmute!(header.flash_page);
        *hardware.retained = zerocopy::transmute!(header.retained);
        hardware.trial = Trial {
            length_ms: 0,
            staged_word: field(header.staged_word.get(), STAGED_WORD::WORD),
            staged_bits: header.staged_bits.get(),
            deadline_ns: Some(header.trial_deadline_ns.get()).filter(|&ns| ns != 0),
        };
        hardware.phase = Phase::Stopped;
        match header.program.get() {
            BOOTING => card.start_rom(now_ns, now_ns + NATIVE_BOOT_NS),
            NATIVE => card.loaded = Loaded::Native,
            CODE => {
                card.cpu().ram_mut().as_mut_bytes()[..self.code.len()].copy_from_slice(self.code);
                card.loaded = Loaded::Code { len_bytes: self.code.len() as u32 };
            }
            _ => {}
        }
        card.reset(now_ns);
    }
}
