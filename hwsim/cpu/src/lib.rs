//! The card's core and its memory: RV32IM in machine mode, as `VexRiscv_Full` has it.
//!
//! `rvsim` executes the instructions. This crate adds the traps and control registers that it
//! lacks, and takes away the atomics that the card lacks. It is a crate of its own so that it is
//! optimised in every build.
//!
//! This crate is a part of `uenic` and no stable API: any release may change it.
#![forbid(unsafe_code)]

mod control;
mod memory;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use control::{Cause, Control};
use memory::{Bus, Memory};
use rvsim::{CpuError, CpuState, Interp, SimpleClock};
use uenic_regs::local::ram;

const OPCODE_BITS: u32 = 0x7F;
const FENCE: u32 = 0x0F;
const ATOMIC: u32 = 0x2F;
const JALR: u32 = 0x67;
const SYSTEM: u32 = 0x73;

/// Whether the core goes on after the instruction that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// It does.
    Continue,
    /// [`Cpu::run`] returns.
    Pause,
}

/// Whatever is not the core's own memory. `executed` counts the run's instructions, this one too.
pub trait Peripherals {
    /// Reads the word at an aligned address.
    fn load(&mut self, address: u32, executed: u32) -> (u32, Flow);

    /// Writes the bits of `mask` in the word at an aligned address. Stores to the ROM and to
    /// protected code come here too.
    fn store(&mut self, address: u32, value: u32, mask: u32, executed: u32) -> Flow;

    /// The core has jumped out of its memory. It finds an illegal instruction there.
    fn stray_fetch(&mut self, executed: u32) -> Flow;
}

/// A core with its ROM and its RAM.
pub struct Cpu {
    state: CpuState,
    control: Control,
    memory: Memory,
    /// How often each word of RAM has been executed. Empty unless a profile is being taken.
    executions: Vec<u64>,
}

impl Cpu {
    /// A core that is about to run `rom`, with zeroed RAM.
    pub fn new(rom: Arc<[u32]>, ram_bytes: u32) -> Self {
        Self {
            state: CpuState::new(0),
            control: Control::default(),
            memory: Memory { rom, ram: vec![0; ram_bytes as usize / 4], protected_words: 0 },
            executions: Vec::new(),
        }
    }

    /// Restarts the core at `pc`, with the first `protected_bytes` of RAM read-only to it.
    pub fn reset(&mut self, pc: u32, protected_bytes: u32) {
        (self.state, self.control) = (CpuState::new(pc), Control::default());
        self.memory.protected_words = protected_bytes as usize / 4;
    }

    /// The RAM.
    pub fn ram(&self) -> &[u32] {
        &self.memory.ram
    }

    /// The RAM, protected or not.
    pub fn ram_mut(&mut self) -> &mut [u32] {
        &mut self.memory.ram
    }

    /// Raises the machine timer interrupt, until the next reset.
    pub fn interrupt(&mut self) {
        self.control.timer_is_pending = true;
    }

    /// Starts counting, from zero, how often each instruction in RAM is executed.
    pub fn start_profile(&mut self) {
        self.executions = vec![0; self.memory.ram.len()];
    }

    /// The counts since [`start_profile`](Self::start_profile) that are not zero, by address.
    pub fn profile(&self) -> BTreeMap<u32, u64> {
        let addresses = (ram::ADDRESS..).step_by(4);
        addresses.zip(self.executions.iter().copied()).filter(|&(_, count)| count > 0).collect()
    }

    /// Executes up to `budget` instructions, and returns how many it did. One that traps counts.
    pub fn run(&mut self, budget: u32, peripherals: &mut dyn Peripherals) -> u32 {
        let Self { state, control, memory, executions } = self;
        let (mut bus, mut clock) = (Bus::new(memory, peripherals), SimpleClock::new());
        control.take_interrupt(state);
        while bus.executed < budget && bus.flow == Flow::Continue {
            let pc = state.pc;
            let word = bus.fetch(pc);
            if let Some(count) = executions.get_mut(pc.wrapping_sub(ram::ADDRESS) as usize / 4) {
                *count += 1;
            }
            let outcome = match word & OPCODE_BITS {
                SYSTEM => control.execute(word, state),
                ATOMIC => Err((Cause::IllegalInstruction, word)),
                // This takes in VexRiscv's instruction to flush its data cache.
                FENCE => {
                    state.pc += 4;
                    Ok(())
                }
                JALR => jump_and_link(word, state),
                _ => match Interp::new(state, &mut bus, &mut clock).step() {
                    Ok(_) => Ok(()),
                    Err((CpuError::IllegalAccess, _)) => Err(bus.misaligned),
                    Err((CpuError::MisalignedFetch, op)) => {
                        Err((Cause::MisalignedFetch, pc.wrapping_add_signed(jump_offset(op))))
                    }
                    Err(_) => Err((Cause::IllegalInstruction, word)),
                },
            };
            if let Err((cause, value)) = outcome {
                state.pc = control.trap(cause, pc, value);
            }
        }
        bus.executed
    }
}

/// `rvsim` does not clear the lowest bit of the target, as the specification asks.
fn jump_and_link(word: u32, state: &mut CpuState) -> Result<(), (Cause, u32)> {
    let Fields { rd, funct3: 0, rs1 } = Fields::of(word) else {
        return Err((Cause::IllegalInstruction, word));
    };
    let target = state.x[rs1].wrapping_add_signed(word as i32 >> 20) & !1;
    if !target.is_multiple_of(4) {
        return Err((Cause::MisalignedFetch, target));
    }
    state.x[rd] = std::mem::replace(&mut state.pc, target) + 4;
    state.x[0] = 0;
    Ok(())
}

fn jump_offset(op: Option<rvsim::Op>) -> i32 {
    use rvsim::Op::{Beq, Bge, Bgeu, Blt, Bltu, Bne, Jal};
    match op {
        Some(Jal { j_imm, .. }) => j_imm,
        Some(Beq { b_imm, .. } | Bne { b_imm, .. } | Blt { b_imm, .. }) => b_imm,
        Some(Bge { b_imm, .. } | Bltu { b_imm, .. } | Bgeu { b_imm, .. }) => b_imm,
        _ => 0,
    }
}

/// Of an instruction in the I format.
struct Fields {
    rd: usize,
    funct3: u32,
    rs1: usize,
}

impl Fields {
    fn of(word: u32) -> Self {
        Self { rd: word as usize >> 7 & 31, funct3: word >> 12 & 7, rs1: word as usize >> 15 & 31 }
    }
}
