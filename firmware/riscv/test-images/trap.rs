//! Runs an illegal instruction before it is ready.
#![no_std]
#![no_main]

use core::hint::black_box;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    loop {
        black_box(caller_of_crash());
    }
}

#[inline(never)]
fn caller_of_crash() -> u32 {
    crash_here(black_box(1)) + 1
}

#[inline(never)]
#[allow(unsafe_code)]
fn crash_here(value: u32) -> u32 {
    // SAFETY: the trap's handler never returns.
    unsafe { core::arch::asm!(".word 0") };
    value * 3
}
