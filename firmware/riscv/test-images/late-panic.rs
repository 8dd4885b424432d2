//! Says that it is ready, and panics 100 ms later.
#![no_std]
#![no_main]

use core::hint::black_box;

use uenic_riscv::peripherals::system;
use uenic_riscv::start::INTERFACE;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    system().ready.write(INTERFACE);
    system().alarm.write(system().time_low.read().wrapping_add(100_000_000));
    system().sleep.write(0);
    crash_here(black_box(100))
}

#[inline(never)]
fn crash_here(waited_ms: u32) -> ! {
    panic!("this image fails on purpose after {waited_ms} ms")
}
