//! Sets up Rust for the card's RISC-V core.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, Run};
use crate::firmware::hot;
use crate::{conda, workspace};

pub const TARGET: &str = "riscv32im-unknown-none-elf";
/// The package of the core's programs, which is outside the workspace.
pub const PACKAGE: &str = "firmware/riscv";
/// Without it, a function that never returns does not save `ra`, and a backtrace loses its caller.
/// The linker drops the tables themselves.
const SAVE_RETURN_ADDRESSES: &str = "-Cforce-unwind-tables=yes";

/// A cargo subcommand for the programs whose source is in `root`.
pub fn cargo(subcommand: &str, root: &Path, target_dir: &Path) -> Result<Command> {
    // Where the library's source is installed, rustc names it by its real path.
    let source = Path::new(rustc(&["--print=sysroot"])?.trim()).join("lib/rustlib/src/rust");
    let commit = about_rustc("commit-hash")?;
    let mut flags = vec![format!("--remap-path-prefix={}=/rustc/{commit}", source.display())];
    // Unrolled, the two hashes alone would overfill the ROM.
    flags.push(r#"--cfg=sha2_backend_soft="compact""#.into());
    flags.push(SAVE_RETURN_ADDRESSES.into());
    flags.push(hot::list_flag(root)?);
    flags.extend(sysroot()?.map(|sysroot| format!("--sysroot={}", sysroot.display())));
    let mut cargo = workspace::cargo();
    cargo.current_dir(root.join(PACKAGE));
    cargo.args([subcommand, "--release", "--target", TARGET, "--target-dir"]).arg(target_dir);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}

/// Installs the target.
pub fn set_up() -> Result<()> {
    sysroot().map(drop)
}

/// Makes `core` available for the target. Returns where, unless rustc has it in its own sysroot.
fn sysroot() -> Result<Option<PathBuf>> {
    if Path::new(rustc(&["--print=target-libdir", "--target", TARGET])?.trim()).is_dir() {
        return Ok(None);
    }
    let release = about_rustc("release")?;
    let sysroot = workspace::target_dir()?.join(format!("rv32-sysroot-{release}"));
    if sysroot.is_dir() {
        return Ok(Some(sysroot));
    }
    if command::find("rustup").is_some() {
        eprintln!("Installing the Rust target {TARGET}");
        let mut rustup = Command::new("rustup");
        match rustup.current_dir(workspace::root()).args(["target", "add", TARGET]).run() {
            Ok(()) => return Ok(None),
            Err(error) => eprintln!("{error:#}; trying to build `core` from source instead"),
        }
    }
    build_sysroot(&release, &sysroot).with_context(|| {
        format!("Rust's {TARGET} target is missing; run `rustup target add {TARGET}`")
    })?;
    Ok(Some(sysroot))
}

fn about_rustc(key: &str) -> Result<String> {
    let about = rustc(&["--version", "--verbose"])?;
    let value = about.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc does not state its {key}"))?.to_owned())
}

fn rustc(arguments: &[&str]) -> Result<String> {
    Command::new("rustc").current_dir(workspace::root()).args(arguments).read()
}

/// Builds `core` once with unstable cargo options, so that every later build is plain stable Rust.
fn build_sysroot(release: &str, sysroot: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(workspace::target_dir()?)?;
    let scratch = scratch.path();
    conda::install_alone(&scratch.join("source"), &[&format!("rust-src=={release}")])?;

    let manifest = "[package]\nname = 'empty'\nedition = '2024'\n\
                    [lib]\npath = 'lib.rs'\n[workspace]\n";
    fs::write(scratch.join("Cargo.toml"), manifest)?;
    fs::write(scratch.join("lib.rs"), "#![no_std]\n")?;
    workspace::cargo()
        .current_dir(scratch)
        .args(["build", "--release", "-Zbuild-std=core", "--target-dir=build", "--target", TARGET])
        .env("RUSTC_BOOTSTRAP", "1")
        // Cargo has no public way to say where the library's source is.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", scratch.join("source/lib/rustlib/src/rust/library"))
        // Link-time optimisation of a firmware image needs the bitcode.
        .env("CARGO_ENCODED_RUSTFLAGS", format!("-Cembed-bitcode=yes\x1f{SAVE_RETURN_ADDRESSES}"))
        .run()?;

    let staged = scratch.join("sysroot");
    let libraries = staged.join("lib/rustlib").join(TARGET).join("lib");
    fs::create_dir_all(&libraries)?;
    for entry in fs::read_dir(scratch.join("build").join(TARGET).join("release/deps"))? {
        let entry = entry?;
        let name = entry.file_name();
        if ["libcore-", "libcompiler_builtins-"]
            .iter()
            .any(|l| name.to_string_lossy().starts_with(l))
        {
            fs::rename(entry.path(), libraries.join(name))?;
        }
    }
    // An interrupted build must not look like a finished one.
    Ok(fs::rename(staged, sysroot)?)
}
