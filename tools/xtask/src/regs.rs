//! Keeps the generated register definitions in step with the SystemRDL map.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Run;
use crate::{install, workspace};

const MAP: &str = "regs/uenic.rdl";
const GENERATED: &str = "regs/src/generated.rs";

/// Rewrites the generated file.
pub fn regenerate() -> Result<()> {
    fs::write(workspace::root().join(GENERATED), generate()?).context(GENERATED)?;
    eprintln!("Wrote {GENERATED}");
    Ok(())
}

/// Fails if the generated file is not what the map gives now.
pub fn check() -> Result<()> {
    let committed = fs::read_to_string(workspace::root().join(GENERATED)).context(GENERATED)?;
    ensure!(committed == generate()?, "{GENERATED} does not match {MAP}; run `cargo xtask regs`");
    Ok(())
}

fn generate() -> Result<String> {
    let root = workspace::root();
    let python = install::python_tools()?.join("python");
    let rust = Command::new(python).current_dir(&root).args(["regs/generate.py", MAP]).read()?;
    Command::new("rustfmt").current_dir(&root).arg("--edition=2024").input(&rust)?.read()
}
