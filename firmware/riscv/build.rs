//! Gives each binary its linker script, and the scripts their addresses.

use std::env;

use uenic_regs::local::ram;

fn main() {
    let folder = env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::rustc-link-arg=--defsym=RAM_ADDRESS={:#x}", ram::ADDRESS);
    println!("cargo::rustc-link-arg-bin=uenic=-T{folder}/program.ld");
    println!("cargo::rerun-if-changed=program.ld");
}
