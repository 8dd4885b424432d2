//! `cargo xtask firmware`: the programs for the card's RISC-V core.

mod program;
pub mod rustc;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use program::Program;
use uenic_regs::local::ram;

use crate::command::Run;
use crate::{rv32, workspace};

/// Builds the firmware, and returns the folder that holds it.
pub fn build() -> Result<PathBuf> {
    let (root, target) = (workspace::root(), workspace::target_dir()?);
    let (folder, scratch) = (target.join("firmware"), target.join("riscv"));
    let mut cargo = rv32::cargo("build", &root, &scratch)?;
    rustc::wrap(&mut cargo, &root)?;
    cargo.run()?;
    let built = scratch.join(rv32::TARGET).join("release");
    let mut program = Program::read(&built.join("uenic"), ram::ADDRESS)?;
    program.stamp(1, 1 << 16)?;
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("uenic.elf"), &program.elf)?;
    fs::write(folder.join("uenic.bin"), program.binary())?;
    println!("{} bytes of code, {} with the stack", program.binary().len(), program.memory_bytes);
    Ok(folder)
}
