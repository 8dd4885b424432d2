//! Where the workspace and its build products are, and how to build them.

use std::collections::BTreeSet;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::command::Run;

/// The file of the libfabric provider.
pub const PROVIDER: &str = "libuenic_fi.so";

/// The folder of the workspace's `Cargo.toml`.
pub fn root() -> PathBuf {
    // Cargo's word at run time comes first: a shared target folder may hold another clone's xtask.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).ancestors().nth(2).expect("xtask is in tools/xtask").to_owned()
}

/// Cargo's target folder, wherever `CARGO_TARGET_DIR` or its configuration puts it.
pub fn target_dir() -> Result<PathBuf> {
    let metadata = metadata(&["--no-deps"])?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target folder")?.into())
}

/// What `cargo metadata` prints.
pub fn metadata(arguments: &[&str]) -> Result<Value> {
    let json = cargo().args(["metadata", "--format-version=1"]).args(arguments).read()?;
    Ok(serde_json::from_str(&json)?)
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
    let messages = cargo()
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(arguments)
        .read()?;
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
    build_as_for_tests(&["--bin", "uenic"], "uenic")
}

/// The same for the libfabric provider, with the simulator in it.
pub fn build_provider_with_simulator() -> Result<PathBuf> {
    build_as_for_tests(&["--lib", "--features", "uenic-libfabric/sim"], PROVIDER)
}

/// With a test among the targets, each dependency has the features that it has under `cargo test`,
/// and so is not compiled again.
fn build_as_for_tests(targets: &[&str], product: &str) -> Result<PathBuf> {
    cargo().args(["build", "--workspace", "--test", "tenant"]).args(targets).run()?;
    Ok(target_dir()?.join("debug").join(product))
}

/// Builds the provider that ships. Beside the command, it would be given the simulator too.
pub fn build_provider() -> Result<PathBuf> {
    cargo().args(["build", "--release", "--package", "uenic-libfabric"]).run()?;
    Ok(target_dir()?.join("release").join(PROVIDER))
}

/// The name and version of each crate that is linked into the packages that `arguments` select.
pub fn linked_crates(arguments: &[&str]) -> Result<BTreeSet<(String, String)>> {
    let mut tree = cargo();
    tree.args(["tree", "--edges=normal,no-proc-macro", "--prefix=none"]).args(arguments);
    let named = |line: &str| {
        let mut words = line.split(' ');
        Some((words.next()?.into(), words.next()?.strip_prefix('v')?.into()))
    };
    Ok(tree.read()?.lines().filter_map(named).collect())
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
