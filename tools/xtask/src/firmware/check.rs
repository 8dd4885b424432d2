//! The `firmware` group.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Options, build, firmware_in, hot, make_files};
use crate::command::Run;
use crate::suite::Summary;
use crate::{install, rv32, workspace};

/// Installs what [`test()`] needs.
pub fn set_up_tests() -> Result<()> {
    install::rust_components()?;
    install::python_tools()?;
    install::promtool()?;
    rv32::set_up()
}

/// Lints and builds the core's programs, and runs the tests that plain `cargo test` cannot.
pub fn test() -> Result<()> {
    let mut summary = Summary::default();
    summary.run("firmware: fmt and clippy", lint);
    let folder = build(&Options::for_tests())?;
    summary.run("firmware: the hot functions exist", || {
        hot::check(&workspace::root(), &firmware_in(&folder)?)
    });
    summary.run("firmware: the build is reproducible", || rebuild_elsewhere(&folder));
    summary.run("firmware: the tests that need it", || {
        workspace::cargo()
            .args(["test", "--workspace", "--tests", "--no-fail-fast", "--", "--ignored"])
            // Other groups set these up, and run them.
            .args(["--skip", crate::net::IPV6_CONFORMANCE, "--skip", crate::mpi::BINDINGS])
            .args(["--skip", crate::net::HOST_LIMITS, "--skip", crate::guest::HOST_LIMITS])
            .env("UENIC_FIRMWARE_DIR", &folder)
            .env("UENIC_IMGTOOL", install::python_tools()?.join("imgtool"))
            .env("UENIC_PROMTOOL", install::promtool()?)
            .run()
    });
    summary.finish()
}

fn lint() -> Result<()> {
    let root = workspace::root();
    workspace::cargo().current_dir(root.join(rv32::PACKAGE)).args(["fmt", "--check"]).run()?;
    rv32::cargo("clippy", &root, &workspace::target_dir()?.join("riscv"))?
        .args(["--locked", "--lib", "--bins", "--examples", "--", "-Dwarnings"])
        .run()
}

/// Builds a copy of the source at another path, from nothing, and compares it with `folder`.
fn rebuild_elsewhere(folder: &Path) -> Result<()> {
    let (root, scratch) = (workspace::root(), tempfile::TempDir::with_prefix("uenic-copy-")?);
    let copy = scratch.path().canonicalize()?.join("another place");
    for file in workspace::source_files(&root)? {
        let to = copy.join(file.strip_prefix(&root)?);
        fs::create_dir_all(to.parent().context("no folder")?)?;
        fs::copy(file, to)?;
    }
    let mut different = Vec::new();
    for (name, bytes) in make_files(&copy, &scratch.path().join("built"), &Options::plain())? {
        if fs::read(folder.join(&name))? != bytes {
            different.push(name);
        }
    }
    ensure!(different.is_empty(), "built at another path, these differ: {}", different.join(", "));
    Ok(())
}
