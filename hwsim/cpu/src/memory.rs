//! Where the core's accesses go.

use std::sync::Arc;

use rvsim::MemoryAccess;
use uenic_regs::local::{ram, rom};

use crate::control::Cause;
use crate::{Flow, Peripherals};

pub(crate) struct Memory {
    /// The rest of the ROM reads as zero.
    pub(crate) rom: Arc<[u32]>,
    pub(crate) ram: Vec<u32>,
    pub(crate) protected_words: usize,
}

impl Memory {
    #[inline]
    fn read(&self, address: u32) -> Option<u32> {
        match self.ram.get(ram_index(address)) {
            Some(&word) => Some(word),
            None if address < rom::BYTES => Some(*self.rom.get(address as usize / 4).unwrap_or(&0)),
            None => None,
        }
    }
}

fn ram_index(address: u32) -> usize {
    address.wrapping_sub(ram::ADDRESS) as usize / 4
}

/// `rvsim` moves values of a type that it does not name, so they pass through its slice of bytes.
#[repr(align(4))]
struct Lanes([u8; 4]);

/// The memory and the peripherals, for one run.
pub(crate) struct Bus<'a> {
    memory: &'a mut Memory,
    peripherals: &'a mut dyn Peripherals,
    instruction: u32,
    pub(crate) executed: u32,
    pub(crate) flow: Flow,
    /// The trap for the access that was last refused.
    pub(crate) misaligned: (Cause, u32),
}

impl<'a> Bus<'a> {
    pub(crate) fn new(memory: &'a mut Memory, peripherals: &'a mut dyn Peripherals) -> Self {
        let misaligned = (Cause::MisalignedLoad, 0);
        Self { memory, peripherals, instruction: 0, executed: 0, flow: Flow::Continue, misaligned }
    }

    /// Starts the next instruction.
    #[inline]
    pub(crate) fn fetch(&mut self, pc: u32) -> u32 {
        self.executed += 1;
        self.instruction = self.memory.read(pc).unwrap_or_else(|| {
            self.flow = self.peripherals.stray_fetch(self.executed);
            0
        });
        self.instruction
    }

    #[inline]
    fn load(&mut self, address: u32) -> u32 {
        self.memory.read(address).unwrap_or_else(|| {
            let word;
            (word, self.flow) = self.peripherals.load(address, self.executed);
            word
        })
    }

    #[inline]
    fn store(&mut self, address: u32, value: u32, mask: u32) {
        let index = ram_index(address);
        match self.memory.ram.get_mut(index) {
            Some(word) if index >= self.memory.protected_words => *word = *word & !mask | value,
            _ => self.flow = self.peripherals.store(address, value, mask, self.executed),
        }
    }
}

impl rvsim::Memory for Bus<'_> {
    #[inline]
    fn access<T: Copy>(&mut self, address: u32, access: MemoryAccess<'_, T>) -> bool {
        let (width, shift) = (size_of::<T>() as u32, address % 4 * 8);
        let word = match access {
            MemoryAccess::Exec(_) => self.instruction,
            _ if !address.is_multiple_of(width) => {
                let is_load = matches!(access, MemoryAccess::Load(_));
                let cause = if is_load { Cause::MisalignedLoad } else { Cause::MisalignedStore };
                self.misaligned = (cause, address);
                return false;
            }
            MemoryAccess::Load(_) => self.load(address & !3) >> shift,
            MemoryAccess::Store(_) => {
                let mut lanes = Lanes([0; 4]);
                lanes.0[..].access(0, access);
                let mask = u32::MAX >> (32 - 8 * width) << shift;
                self.store(address & !3, u32::from_le_bytes(lanes.0) << shift, mask);
                return true;
            }
        };
        Lanes(word.to_le_bytes()).0[..].access(0, access)
    }
}
