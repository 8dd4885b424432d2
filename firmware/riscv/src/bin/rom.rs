//! The boot ROM: [`uenic_boot`] on the core's peripherals.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ptr::with_exposed_provenance_mut;
use core::slice;
use core::sync::atomic::{Ordering, compiler_fence};

use uenic_boot::{Board, ROM_STACK_BYTES};
use uenic_regs::local::{bar, ram};
use uenic_regs::{Bus, Readable, identity};
use uenic_riscv::crash;
use uenic_riscv::peripherals::{self, Bar, launch, system};

/// The stack is at the end of memory, below the crash handler's.
///
/// # Safety
///
/// Only the core's reset enters it.
// SAFETY: it sets up all that Rust code assumes.
#[unsafe(naked)]
#[unsafe(no_mangle)]
#[unsafe(link_section = ".start_rom")]
unsafe extern "C" fn start_rom() -> ! {
    naked_asm!(
        "call {catch_crashes}",
        "li t0, {MEMORY}",
        "lw t0, (t0)",
        "li sp, {BASE}",
        "add sp, sp, t0",
        "li ra, 0",
        "tail {main}",
        MEMORY = const bar::ADDRESS + identity::MEMORY_OFFSET,
        BASE = const ram::ADDRESS - crash::STACK_BYTES,
        catch_crashes = sym crash::catch_crashes,
        main = sym main,
    )
}

extern "C" fn main() -> ! {
    let free_bytes = peripherals::bar().identity().memory().get() as usize - ROM_STACK_BYTES;
    let start = with_exposed_provenance_mut(ram::ADDRESS as usize);
    // SAFETY: the ROM keeps only its stack in memory, above this, and holds no other reference.
    let (memory, retained) =
        unsafe { (slice::from_raw_parts_mut(start, free_bytes), peripherals::retained()) };
    let chosen = uenic_boot::boot(&Card, memory, retained);
    // The program and the report must be in memory before the ROM ends.
    compiler_fence(Ordering::Release);
    match chosen {
        Some(image) => {
            launch().trial.write(image.trial_ms);
            launch().staged_word.write(image.staged_word);
            launch().staged_value.write(image.staged_value);
            launch().launch.write(image.command());
        }
        None => system().stop.write(1),
    }
    loop {
        system().sleep.write(0);
    }
}

struct Card;

impl Bus for Card {
    fn read32(&self, offset: u32) -> u32 {
        Bar.read32(offset)
    }

    fn write32(&self, offset: u32, value: u32) {
        Bar.write32(offset, value);
    }
}

impl Board for Card {
    fn now_ns(&self) -> u64 {
        system().now_ns()
    }

    fn pause(&self, ns: u32) {
        system().alarm.write(system().time_low.read().wrapping_add(ns));
        system().sleep.write(0);
    }
}
