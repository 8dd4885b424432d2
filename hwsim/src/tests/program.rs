//! Small RV32 programs that load and store where a test says.

use uenic_boot::make;
use uenic_firmware::iface::image::Version;
use uenic_firmware::iface::retained::COUNTERS_OFFSET;
use uenic_regs::local::{retained, system};
use zerocopy::IntoBytes;

use crate::{CardId, CardSpec, World};

const T0: u32 = 5;
const T1: u32 = 6;
/// `j .`
const SPIN: u32 = 0x6F;
/// The instructions that it takes to store a constant.
pub(super) const STORE_INSTRUCTIONS: u64 = 5;

#[derive(Clone, Default)]
pub(super) struct Program {
    code: Vec<u32>,
    notes: u32,
}

impl Program {
    fn set(mut self, register: u32, value: u32) -> Self {
        let lui = value.wrapping_add(0x800) & !0xFFF | register << 7 | 0x37;
        self.code.extend([lui, value << 20 | register << 15 | register << 7 | 0x13]);
        self
    }

    pub(super) fn instruction(mut self, word: u32) -> Self {
        self.code.push(word);
        self
    }

    fn store_t1(self, address: u32) -> Self {
        self.set(T0, address).instruction(T1 << 20 | T0 << 15 | 0x2023)
    }

    pub(super) fn store(self, address: u32, value: u32) -> Self {
        self.set(T1, value).store_t1(address)
    }

    /// Copies the word at `address` to where [`notes`] finds it.
    pub(super) fn note(mut self, address: u32) -> Self {
        let to = retained::ADDRESS + COUNTERS_OFFSET as u32 + 4 * self.notes;
        self.notes += 1;
        self.set(T0, address).instruction(T0 << 15 | T1 << 7 | 0x2003).store_t1(to)
    }

    /// Sleeps until one of `events`, or for the first two seconds since power-on.
    pub(super) fn sleep(self, events: u32) -> Self {
        self.store(system::ALARM_ADDRESS, 2_000_000_000).store(system::SLEEP_ADDRESS, events)
    }

    pub(super) fn stop(self) -> Self {
        self.store(system::STOP_ADDRESS, 1)
    }

    /// Goes back to the start.
    pub(super) fn repeat(self) -> Self {
        self.set(T0, uenic_regs::local::ram::ADDRESS).instruction(T0 << 15 | 0x67)
    }

    /// The code alone, which ends by spinning.
    pub(super) fn binary(&self) -> Vec<u8> {
        [self.code.as_bytes(), SPIN.as_bytes()].concat()
    }

    /// Its first instruction is the jump over its header.
    pub(super) fn image(&self) -> Vec<u8> {
        let mut header = make::native_program(Version::default());
        header.jump = ((size_of_val(&header) as u32) << 20 | SPIN).into();
        make::image(&[header.as_bytes(), &self.binary()].concat(), &Default::default()).unwrap()
    }

    pub(super) fn spec(&self) -> CardSpec {
        CardSpec::default().with_firmware(&self.image()).unwrap()
    }
}

pub(super) fn notes<const N: usize>(world: &mut World, card: CardId) -> [u32; N] {
    let start = uenic_regs::retained::OFFSET + COUNTERS_OFFSET as u32;
    std::array::from_fn(|index| world.read32(card, start + 4 * index as u32))
}
