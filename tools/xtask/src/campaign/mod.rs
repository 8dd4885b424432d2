//! `cargo xtask campaign`, and the `campaign` group. `docs/reliability.md` describes both.

mod bugs;
mod mutant;

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::workspace;

const PACKAGE: &str = "uenic-campaign";

/// Runs the campaign, built for speed.
pub fn run(arguments: &[OsString]) -> Result<()> {
    let program = workspace::build(&["--package", PACKAGE, "--profile", "campaign"])?;
    Command::new(program).args(arguments).run()
}

/// Runs its default seeds, built as the other tests are, and then the deliberate bugs.
pub fn test() -> Result<()> {
    Command::new(workspace::build(&["--workspace", "--bin", PACKAGE])?).run()?;
    mutant::check()
}
