//! Keeps the generated files in step with the register maps and the interface.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Run;
use crate::{install, reference, workspace};

/// Each generated file, and what makes its text.
type Output = (&'static str, fn() -> Result<String>);

const OUTPUTS: &[Output] = &[
    ("regs/src/generated.rs", || generate("regs/uenic.rdl", "bus")),
    ("regs/src/local.rs", || generate("regs/local.rdl", "addresses")),
    ("rtl/generated/uenic_bar_pkg.sv", || generate_rtl("regs/uenic.rdl", "uenic_bar_pkg")),
    ("rtl/generated/uenic_bar_registers.sv", || {
        generate_rtl("regs/uenic.rdl", "uenic_bar_registers")
    }),
    ("rtl/generated/uenic_local_pkg.sv", || generate_rtl("regs/local.rdl", "uenic_local_pkg")),
    ("docs/reference.md", reference::generate),
];

/// Installs what the generators need.
pub fn set_up() -> Result<()> {
    install::rust_components()?;
    install::python_tools().map(drop)
}

/// Rewrites the generated files that have changed.
pub fn regenerate() -> Result<()> {
    set_up()?;
    for &(file, make) in OUTPUTS {
        let text = make()?;
        if !holds(file, &text) {
            fs::write(workspace::root().join(file), text).context(file)?;
            eprintln!("Wrote {file}");
        }
    }
    Ok(())
}

/// Fails if a generated file is not what its sources give now.
pub fn check() -> Result<()> {
    for &(file, make) in OUTPUTS {
        ensure!(holds(file, &make()?), "{file} is stale; run `cargo xtask regs`");
    }
    Ok(())
}

fn holds(file: &str, text: &str) -> bool {
    fs::read_to_string(workspace::root().join(file)).is_ok_and(|found| found == text)
}

fn generate_rtl(map: &str, form: &str) -> Result<String> {
    let mut python = Command::new(install::python_tools()?.join("python"));
    python.current_dir(workspace::root()).args(["regs/generate_rtl.py", map, form]).read()
}

fn generate(map: &str, form: &str) -> Result<String> {
    let root = workspace::root();
    let mut python = Command::new(install::python_tools()?.join("python"));
    let rust = python.current_dir(&root).args(["regs/generate.py", map, form]).read()?;
    Command::new("rustfmt").current_dir(&root).arg("--edition=2024").input(&rust)?.read()
}
