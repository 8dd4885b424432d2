//! Panics before it is ready, two calls deep.
#![no_std]
#![no_main]

use core::hint::black_box;
use core::mem::MaybeUninit;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    loop {
        black_box(caller_of_crash());
    }
}

#[inline(never)]
fn caller_of_crash() -> u32 {
    // This leaves stale return addresses where the next frames will be.
    recurse(black_box(100));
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
    // A frame this large is made in two steps, and holds the stale addresses.
    let unused = MaybeUninit::<[u8; 3000]>::uninit();
    black_box(&unused);
    black_box([1, 2, 3])[index]
}
