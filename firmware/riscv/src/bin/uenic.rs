//! The firmware.
#![no_std]
#![no_main]

use uenic_riscv::run;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    run::run(&run::profile())
}
