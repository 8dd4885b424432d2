//! Overflows its stack before it is ready.
#![no_std]
#![no_main]

use core::hint::black_box;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    loop {
        black_box(crash_here(black_box(u32::MAX)));
    }
}

#[inline(never)]
fn crash_here(depth: u32) -> u32 {
    let frame = [depth; 8];
    if depth > 0 {
        crash_here(black_box(&frame)[0] - 1);
    }
    black_box(&frame)[1]
}
