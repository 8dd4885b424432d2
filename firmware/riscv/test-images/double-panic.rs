//! Panics with a message too long for the record, whose formatting then panics too.
#![no_std]
#![no_main]

use core::fmt;

uenic_riscv::program!(main);

struct Unprintable;

impl fmt::Display for Unprintable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let _ = write!(formatter, "{:µ<400}", "first");
        panic!("second")
    }
}

extern "C" fn main() -> ! {
    crash_here()
}

#[inline(never)]
fn crash_here() -> ! {
    panic!("{Unprintable}")
}
