//! Says that it is ready and feeds the watchdog, but serves nobody. Only a deadline ends it.
#![no_std]
#![no_main]

use uenic_riscv::peripherals::system;
use uenic_riscv::start::INTERFACE;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    system().ready.write(INTERFACE);
    loop {
        system().feed_watchdog();
        // To the host this is no different from spinning, and it costs a simulator nothing.
        system().alarm.write(system().time_low.read().wrapping_add(100_000_000));
        system().sleep.write(0);
    }
}
