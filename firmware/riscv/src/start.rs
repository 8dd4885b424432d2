//! A program's first instructions.
//!
//! A reset enters the program again with memory as it was, so each start makes all of its state.
#![allow(unsafe_code)]

use core::arch::naked_asm;

use uenic_firmware_iface::image::{IMAGE_FORMAT, PROGRAM_MAGIC};
use uenic_firmware_iface::{VERSION_MAJOR, VERSION_MINOR};

use crate::crash;

/// The host interface that the firmware speaks, as `system.READY` takes it.
pub const INTERFACE: u32 = (VERSION_MAJOR as u32) << 16 | VERSION_MINOR as u32;
/// The least memory that a program runs in.
const MEMORY_BYTES: u32 = 256 << 10;

/// Names the `extern "C" fn() -> !` that a program starts in.
#[macro_export]
macro_rules! program {
    ($main:path) => {
        const _: extern "C" fn() -> ! = $main;
        #[allow(unsafe_code)]
        mod entry {
            use super::*;
            core::arch::global_asm!(
                ".section .text.enter_program",
                ".global enter_program",
                ".type enter_program, @function",
                "enter_program: tail {main}",
                ".size enter_program, . - enter_program",
                main = sym $main,
            );
        }
    };
}

/// The `ProgramHeader`. `cargo xtask firmware` fills in the board and the version.
///
/// # Safety
///
/// Only the core's reset enters it.
// SAFETY: the name is the linker script's alone.
#[unsafe(naked)]
#[unsafe(no_mangle)]
#[unsafe(link_section = ".header")]
unsafe extern "C" fn program_header() -> ! {
    naked_asm!(
        "j {start}",
        ".word {PROGRAM_MAGIC}, {INTERFACE}, 0, {MEMORY_BYTES}, 0, {IMAGE_FORMAT}, 0",
        start = sym start_program,
        PROGRAM_MAGIC = const PROGRAM_MAGIC,
        INTERFACE = const INTERFACE,
        MEMORY_BYTES = const MEMORY_BYTES,
        IMAGE_FORMAT = const IMAGE_FORMAT,
    )
}

/// # Safety
///
/// Only the header enters it.
// SAFETY: it assumes nothing of the registers, and sets up all that Rust code assumes.
#[unsafe(naked)]
unsafe extern "C" fn start_program() -> ! {
    naked_asm!(
        "call {catch_crashes}",
        "la sp, __stack_top",
        "la t0, __bss_start",
        "la t1, __bss_end",
        "j 2f",
        "1: sw zero, (t0)",
        "addi t0, t0, 4",
        "2: bltu t0, t1, 1b",
        // The end of every backtrace.
        "li ra, 0",
        "tail enter_program",
        catch_crashes = sym crash::catch_crashes,
    )
}
