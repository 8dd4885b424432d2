//! Panics before it is ready, two calls deep.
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
    // This leaves stale return addresses where the next frames will be.
    recurse(black_box(8));
    crash_here(black_box(7)) + 1
}

#[inline(never)]
fn recurse(depth: u32) {
    if depth > 0 {
        recurse(depth - 1);
    }
    black_box(depth);
}

#[inline(never)]
fn crash_here(index: usize) -> u32 {
    black_box([1, 2, 3])[index]
}
