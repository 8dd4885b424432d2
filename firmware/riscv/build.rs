//! Gives each binary its linker script, and the scripts their addresses.

use std::env;

use uenic_regs::local::{ram, rom};

fn main() {
    let folder = env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::rustc-link-arg=--defsym=RAM_ADDRESS={:#x}", ram::ADDRESS);
    println!("cargo::rustc-link-arg=--defsym=ROM_ADDRESS={:#x}", rom::ADDRESS);
    println!("cargo::rustc-link-arg=--defsym=ROM_BYTES={:#x}", rom::BYTES);
    // A tool would take the assembler's labels for functions.
    println!("cargo::rustc-link-arg=--discard-locals");
    println!("cargo::rustc-link-arg-bin=rom=-T{folder}/rom.ld");
    println!("cargo::rustc-link-arg-bin=uenic=-T{folder}/program.ld");
    println!("cargo::rustc-link-arg-examples=-T{folder}/program.ld");
    println!("cargo::rerun-if-changed=program.ld");
    println!("cargo::rerun-if-changed=rom.ld");
}
