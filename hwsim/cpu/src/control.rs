//! Machine mode: traps, and the registers that steer and describe them.

use rvsim::CpuState;

use crate::Fields;

const ECALL: u32 = 0x0000_0073;
const EBREAK: u32 = 0x0010_0073;
const MRET: u32 = 0x3020_0073;
const WFI: u32 = 0x1050_0073;

const MSTATUS: u32 = 0x300;
const MIE: u32 = 0x304;
const MTVEC: u32 = 0x305;
const MSCRATCH: u32 = 0x340;
const MEPC: u32 = 0x341;
const MCAUSE: u32 = 0x342;
const MTVAL: u32 = 0x343;
const MIP: u32 = 0x344;

/// In `mstatus`.
const ENABLED: u32 = 1 << 3;
const WAS_ENABLED: u32 = 1 << 7;
/// In `mie` and `mip`.
const TIMER: u32 = 1 << 7;

/// The values of `mcause`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Cause {
    MisalignedFetch = 0,
    IllegalInstruction = 2,
    Breakpoint = 3,
    MisalignedLoad = 4,
    MisalignedStore = 6,
    EnvironmentCall = 11,
    TimerInterrupt = 1 << 31 | 7,
}

#[derive(Default)]
pub(crate) struct Control {
    pub(crate) timer_is_pending: bool,
    mstatus: u32,
    mie: u32,
    mtvec: u32,
    mscratch: u32,
    mepc: u32,
    mcause: u32,
    mtval: u32,
}

impl Control {
    /// Returns the handler's address.
    pub(crate) fn trap(&mut self, cause: Cause, pc: u32, value: u32) -> u32 {
        (self.mcause, self.mepc, self.mtval) = (cause as u32, pc, value);
        self.mstatus = if self.mstatus & ENABLED != 0 { WAS_ENABLED } else { 0 };
        self.mtvec & !3
    }

    pub(crate) fn take_interrupt(&mut self, state: &mut CpuState) {
        if self.timer_is_pending && self.mie & TIMER != 0 && self.mstatus & ENABLED != 0 {
            state.pc = self.trap(Cause::TimerInterrupt, state.pc, self.mtval);
        }
    }

    /// Executes an instruction with the `SYSTEM` opcode.
    pub(crate) fn execute(&mut self, word: u32, state: &mut CpuState) -> Result<(), (Cause, u32)> {
        state.pc = match word {
            ECALL => return Err((Cause::EnvironmentCall, word)),
            EBREAK => return Err((Cause::Breakpoint, word)),
            MRET => {
                let enabled = if self.mstatus & WAS_ENABLED != 0 { ENABLED } else { 0 };
                self.mstatus = WAS_ENABLED | enabled;
                self.mepc & !3
            }
            WFI => state.pc + 4,
            _ => {
                self.exchange(word, state).ok_or((Cause::IllegalInstruction, word))?;
                state.pc + 4
            }
        };
        self.take_interrupt(state);
        Ok(())
    }

    fn exchange(&mut self, word: u32, state: &mut CpuState) -> Option<()> {
        let Fields { rd, funct3, rs1 } = Fields::of(word);
        let operand = if funct3 & 4 == 0 { state.x[rs1] } else { rs1 as u32 };
        let mut pending = if self.timer_is_pending { TIMER } else { 0 };
        let register = match word >> 20 {
            MSTATUS => &mut self.mstatus,
            MIE => &mut self.mie,
            MTVEC => &mut self.mtvec,
            MSCRATCH => &mut self.mscratch,
            MEPC => &mut self.mepc,
            MCAUSE => &mut self.mcause,
            MTVAL => &mut self.mtval,
            MIP => &mut pending,
            _ => return None,
        };
        let old = *register;
        *register = match funct3 & 3 {
            1 => operand,
            2 => old | operand,
            3 => old & !operand,
            _ => return None,
        };
        state.x[rd] = old;
        state.x[0] = 0;
        Some(())
    }
}
