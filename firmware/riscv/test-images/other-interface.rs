//! Its header names this interface, but once it is ready it says that it speaks the next.
#![no_std]
#![no_main]

use uenic_riscv::peripherals::system;
use uenic_riscv::start::INTERFACE;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    system().ready.write(INTERFACE + (1 << 16));
    loop {
        system().feed_watchdog();
        system().alarm.write(system().time_low.read().wrapping_add(100_000_000));
        system().sleep.write(0);
    }
}
