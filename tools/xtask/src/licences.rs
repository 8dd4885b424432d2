//! The `licences` group: `cargo deny`, with the rules of `deny.toml`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::{conda, rv32, workspace};

const CARGO_DENY_VERSION: &str = "0.19.0";
const WORKSPACES: [&str; 3] = [".", rv32::PACKAGE, "verilator-tests"];

/// Installs conda-forge's build, as compiling it takes minutes. Returns the program.
pub fn cargo_deny() -> Result<PathBuf> {
    let prefix = workspace::target_dir()?.join("cargo-deny");
    conda::install(&prefix, &[&format!("cargo-deny=={CARGO_DENY_VERSION}")])?;
    Ok(prefix.join("bin/cargo-deny"))
}

/// Fails if a dependency has a licence or a source that is not allowed.
pub fn check() -> Result<()> {
    let (program, root) = (cargo_deny()?, workspace::root());
    WORKSPACES.iter().try_for_each(|folder| {
        Command::new(&program)
            .current_dir(root.join(folder))
            .args(["--locked", "--workspace", "check", "licenses", "sources", "--config"])
            .arg(root.join("deny.toml"))
            .run()
    })
}
