//! Spins before it is ready, until the watchdog ends it.
#![no_std]
#![no_main]

uenic_riscv::program!(main);

extern "C" fn main() -> ! {
    crash_here()
}

#[inline(never)]
fn crash_here() -> ! {
    loop {
        core::hint::black_box(());
    }
}
