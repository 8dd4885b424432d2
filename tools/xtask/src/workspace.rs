//! Where the workspace and its build products are, and how to build them.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::command::Run;

/// The folder of the workspace's `Cargo.toml`.
pub fn root() -> PathBuf {
    // Cargo's word at run time comes first: a shared target folder may hold another clone's xtask.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).ancestors().nth(2).expect("xtask is in tools/xtask").to_owned()
}

/// Cargo's target folder, wherever `CARGO_TARGET_DIR` or its configuration puts it.
pub fn target_dir() -> Result<PathBuf> {
    let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target folder")?.into())
}

/// Cargo, in the workspace's root.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root());
    // `cargo run` describes xtask's own package in these. Build scripts that watch them would
    // otherwise run again at each switch between plain cargo and xtask.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs `cargo build` with arguments that select one binary, example or test; returns its path.
pub fn build(arguments: &[&str]) -> Result<PathBuf> {
    build_with(cargo(), arguments)
}

/// The same with a [`cargo`] that has been given an environment.
pub fn build_with(mut cargo: Command, arguments: &[&str]) -> Result<PathBuf> {
    let messages =
        cargo.args(["build", "--message-format=json-render-diagnostics"]).args(arguments).read()?;
    let mut executables: Vec<Value> = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["executable"].is_string())
        .collect();
    // Building an integration test builds its package's binaries too.
    if arguments.contains(&"--test") {
        executables.retain(|message| message["profile"]["test"] == true);
    }
    match executables.iter().filter_map(|built| built["executable"].as_str()).collect::<Vec<_>>()[..]
    {
        [path] => Ok(path.into()),
        ref paths => bail!("`cargo build {}` made {paths:?}, not one program", arguments.join(" ")),
    }
}

/// Builds the `uenic` command as `cargo test` does, with its overflow checks.
pub fn build_uenic() -> Result<PathBuf> {
    build(&["--package", "uenic-tools", "--bin", "uenic"])
}

/// Every file below `folder`, less Git's own, caches and virtual environments.
pub fn source_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        let is_foreign = || {
            [".git", "target"].iter().any(|name| path.ends_with(name))
                || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|mark| path.join(mark).exists())
        };
        if kind.is_file() {
            files.push(path);
        } else if kind.is_dir() && !is_foreign() {
            files.extend(source_files(&path)?);
        }
    }
    Ok(files)
}
