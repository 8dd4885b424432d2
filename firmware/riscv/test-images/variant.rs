//! The firmware, with one difference that a host can see: it offers 5 endpoints.
#![no_std]
#![no_main]

use uenic_firmware::Profile;
use uenic_riscv::run;

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    run::run(&Profile { endpoints: 5, ..run::profile() })
}
