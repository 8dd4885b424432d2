//! Stands between cargo and rustc, takes out what depends on where the source is, and adds what
//! makes the code small.
//!
//! Cargo hashes a path dependency's location into `-C metadata`. That reaches symbol names, and
//! through them the order of the code, so remapping paths is not enough.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::hot;

/// Holds the root of the source, when xtask is run as this wrapper.
const ROOT_VARIABLE: &str = "UENIC_XTASK_WRAPS_RUSTC";

/// The linker may make a call one instruction in place of two, and functions share their prologues.
/// rustc would warn for each crate that these names are not stable; other warnings are clippy's.
const SMALL_CODE: [&str; 2] = ["-Ctarget-feature=+relax,+save-restore", "-Awarnings"];
/// The programs that hold all of the firmware.
const WHOLE_FIRMWARE: [&str; 2] = ["uenic", "variant"];
/// For their last optimisation, which sees the whole program. Together these save 3.5% of it.
const SMALL_PROGRAM: [&str; 8] = [
    "-Copt-level=2",
    // The core issues in order, and values that are loaded early only crowd its registers.
    "-Cllvm-args=-enable-misched=false",
    "-Cllvm-args=-riscv-min-jump-table-entries=12",
    "-Cllvm-args=-disable-constant-hoisting",
    // By its own measure, LLVM leaves calls that are longer than what they call.
    "-Cllvm-args=-inline-instr-cost=3",
    "-Cllvm-args=-enable-pre=false",
    "-Cllvm-args=-split-spill-mode=size",
    "-Cllvm-args=-tail-merge-size=1",
];

/// Makes `cargo` use the wrapper, for the source in `root`.
pub fn wrap(cargo: &mut Command, root: &Path) -> Result<()> {
    cargo.env("RUSTC_WRAPPER", env::args_os().next().and_then(absolute).context("no xtask")?);
    cargo.env(ROOT_VARIABLE, root);
    Ok(())
}

/// Unlike `current_exe`, this stays right if xtask is rebuilt while it runs.
fn absolute(program: OsString) -> Option<std::path::PathBuf> {
    Path::new(&program).canonicalize().or_else(|_| env::current_exe()).ok()
}

/// Becomes rustc if cargo started this process as the wrapper; otherwise just returns.
pub fn exec_if_wrapping() -> Result<()> {
    let Ok(root) = env::var(ROOT_VARIABLE) else { return Ok(()) };
    let rustc = env::args_os().nth(1).context("cargo named no compiler")?;
    let mut arguments: Vec<OsString> = env::args_os().skip(2).collect();
    let variable = |name| env::var(name).unwrap_or_default();
    let folder = variable("CARGO_MANIFEST_DIR");
    if !folder.is_empty() && arguments.iter().any(|argument| argument == "--target") {
        let package = format!("{}-{}", variable("CARGO_PKG_NAME"), variable("CARGO_PKG_VERSION"));
        for argument in &mut arguments {
            if argument.as_encoded_bytes().starts_with(b"metadata=") {
                *argument = format!("metadata={package}").into();
            }
        }
        let name = match Path::new(&folder).strip_prefix(&root) {
            Ok(inside) => format!("/uenic/{}", inside.display()),
            Err(_) => format!("/crates/{package}"),
        };
        arguments.push(format!("--remap-path-prefix={folder}={name}").into());
        // The package that is built has relative paths.
        for part in ["src", "test-images"] {
            arguments.push(format!("--remap-path-prefix={part}={name}/{part}").into());
        }
        if WHOLE_FIRMWARE.contains(&variable("CARGO_CRATE_NAME").as_str()) {
            arguments.extend(SMALL_PROGRAM.map(OsString::from));
        }
        arguments.extend(SMALL_CODE.map(OsString::from));
        arguments.extend(hot::flags(&rustc, &arguments)?.into_iter().map(OsString::from));
    }
    Err(Command::new(rustc).args(arguments).exec()).context("cannot start rustc")
}
