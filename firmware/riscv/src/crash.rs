//! Records a panic, an exception or the watchdog's interrupt in retained memory, and stops the card.
//!
//! The handler trusts nothing of the program's: it has a stack of its own at the end of memory, and
//! keeps the kind of crash in `tp`, which compiled code leaves alone. If it crashes too, the card
//! stops with the record as far as it got.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::fmt::{self, Write};
use core::mem::offset_of;
use core::panic::PanicInfo;
use core::sync::atomic::{Ordering, compiler_fence};

use uenic_firmware_iface::image::BootReport;
use uenic_firmware_iface::log::{self, Event};
use uenic_firmware_iface::retained::{CRASH_OFFSET, Crash, CrashKind};
use uenic_regs::{identity, local};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::backtrace;
use crate::peripherals::{self, system};

/// The size of the handler's stack.
pub const STACK_BYTES: u32 = 1024;

const MSTATUS_INTERRUPTS: u32 = 1 << 3;
const MIE_TIMER: u32 = 1 << 7;

/// From now on a crash is recorded. It needs no stack.
// SAFETY: it changes only `t0`, `tp` and the trap registers.
#[unsafe(naked)]
pub extern "C" fn catch_crashes() {
    naked_asm!(
        "li tp, 0",
        "la t0, {trapped}",
        "csrw mtvec, t0",
        "li t0, {MIE_TIMER}",
        "csrw mie, t0",
        "csrsi mstatus, {MSTATUS_INTERRUPTS}",
        "ret",
        trapped = sym trapped,
        MIE_TIMER = const MIE_TIMER,
        MSTATUS_INTERRUPTS = const MSTATUS_INTERRUPTS,
    )
}

/// # Safety
///
/// Only a trap enters it.
// SAFETY: it sets each argument of `enter`, and never returns.
#[unsafe(naked)]
unsafe extern "C" fn trapped() -> ! {
    naked_asm!(
        "li a0, 0",
        "csrr a2, mcause",
        "csrr a3, mepc",
        "csrr a4, mtval",
        "li a1, {EXCEPTION}",
        "bgez a2, 1f",
        "li a1, {INTERRUPTED}",
        "li a4, 0",
        "1: tail {enter}",
        EXCEPTION = const CrashKind::Exception as u8,
        INTERRUPTED = const CrashKind::Interrupted as u8,
        enter = sym enter,
    )
}

#[panic_handler]
fn panicked(info: &PanicInfo) -> ! {
    enter(Some(info), CrashKind::Panic, 0, 0, 0)
}

/// Moves to the handler's stack, and calls [`record`] with `ra`, `sp` and `t0` as they were.
// SAFETY: it never returns, and the tables that may lie at the end of memory are never read again.
#[unsafe(naked)]
extern "C" fn enter(panic: Option<&PanicInfo>, kind: CrashKind, cause: u32, pc: u32, at: u32) -> ! {
    naked_asm!(
        "bnez tp, 1f",
        "mv tp, a1",
        "mv a5, ra",
        "mv a6, sp",
        "mv a7, t0",
        "li t0, {MEMORY}",
        "lw t0, (t0)",
        "li sp, {RAM}",
        "add sp, sp, t0",
        "call {record}",
        "1: li t0, {KIND}",
        "sw tp, (t0)",
        "li t0, {STOP}",
        "li t1, 1",
        "2: sw t1, (t0)",
        "j 2b",
        MEMORY = const local::bar::ADDRESS + identity::MEMORY_OFFSET,
        RAM = const local::ram::ADDRESS,
        KIND = const local::retained::ADDRESS as usize + CRASH_OFFSET + offset_of!(Crash, kind),
        STOP = const local::system::STOP_ADDRESS,
        record = sym record,
    )
}

/// Writes all but the record's kind, with what is likeliest to fail last.
extern "C" fn record(
    panic: Option<&PanicInfo>,
    kind: CrashKind,
    cause: u32,
    pc: u32,
    value: u32,
    return_address: u32,
    stack_pointer: u32,
    t0: u32,
) {
    let pc = backtrace::outside_pieces(pc, t0);
    let time_ns = system().now_ns();
    // SAFETY: whatever held it before never runs again.
    let memory = unsafe { peripherals::retained() };
    log::append(memory, time_ns, Event::Crashed, [kind as u32, pc, 0, 0]);

    let (report, rest) = memory.as_mut_bytes().split_at_mut(CRASH_OFFSET);
    let Ok((crash, _)) = Crash::mut_from_prefix(rest) else { return };
    crash.zero();
    crash.sha256.copy_from_slice(&report[BootReport::SHA256_OFFSET..][..32]);
    crash.cause.set(cause);
    crash.time_ns.set(time_ns);
    crash.pc.set(pc);
    crash.value.set(value);
    crash.return_address.set(return_address);
    crash.stack_pointer.set(stack_pointer);
    compiler_fence(Ordering::Release);

    let callers = backtrace::callers(pc, return_address, stack_pointer);
    for (slot, caller) in crash.callers.iter_mut().zip(callers) {
        slot.set(caller);
    }
    if let Some(panic) = panic {
        let mut text = Text(&mut crash.message);
        // An error only means that the text was cut short.
        if let Some(place) = panic.location() {
            // Formatting a string would bring in 1 KiB of code to pad it.
            let _ = text.write_str(place.file());
            let _ = write!(text, ":{}:{}: ", place.line(), place.column());
        }
        let _ = write!(text, "{}", panic.message());
    }
}

/// The room that is left for a message.
struct Text<'a>(&'a mut [u8]);

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let part = &text.as_bytes()[..text.floor_char_boundary(self.0.len())];
        self.0.split_off_mut(..part.len()).ok_or(fmt::Error)?.copy_from_slice(part);
        if part.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
