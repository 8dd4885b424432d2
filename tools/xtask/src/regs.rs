//! Keeps the generated register definitions in step with the SystemRDL map.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Run;
use crate::{install, workspace};

/// Each generated file, with its map and the form that the generator gives it.
const OUTPUTS: [(&str, &str, &str); 2] = [
    ("regs/src/generated.rs", "regs/uenic.rdl", "bus"),
    ("regs/src/local.rs", "regs/local.rdl", "addresses"),
];

/// Rewrites the generated files.
pub fn regenerate() -> Result<()> {
    for (file, map, form) in OUTPUTS {
        fs::write(workspace::root().join(file), generate(map, form)?).context(file)?;
        eprintln!("Wrote {file}");
    }
    Ok(())
}

/// Fails if a generated file is not what its map gives now.
pub fn check() -> Result<()> {
    for (file, map, form) in OUTPUTS {
        let committed = fs::read_to_string(workspace::root().join(file)).context(file)?;
        let is_fresh = committed == generate(map, form)?;
        ensure!(is_fresh, "{file} does not match {map}; run `cargo xtask regs`");
    }
    Ok(())
}

fn generate(map: &str, form: &str) -> Result<String> {
    let root = workspace::root();
    let mut python = Command::new(install::python_tools()?.join("python"));
    let rust = python.current_dir(&root).args(["regs/generate.py", map, form]).read()?;
    Command::new("rustfmt").current_dir(&root).arg("--edition=2024").input(&rust)?.read()
}
