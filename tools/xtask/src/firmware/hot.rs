//! Builds the firmware for size, but for a few hot functions.
//!
//! Stable Rust sets the optimisation of whole crates only. LLVM can set it for a function, given its
//! symbol, so a crate is first compiled just far enough to learn its symbols.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::program::{Program, demangled};
use crate::rv32;

const LIST: &str = "hot-functions.txt";
/// The list travels in rustc's flags, so that cargo builds again when it changes.
const FLAG: &str = "--cfg=uenic_hot=";
/// For libraries only. The program that links them is optimised for speed once more, within what
/// each function's attributes allow.
const FOR_SIZE: &str = "-Copt-level=z";
/// The libraries that hold the firmware's code.
const LIBRARIES: [&str; 4] =
    ["uenic_firmware", "uenic_firmware_iface", "uenic_riscv", "uenic_transport"];

fn listed(root: &Path) -> Result<Vec<String>> {
    let path = root.join(rv32::PACKAGE).join(LIST);
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {LIST}"))?;
    Ok(text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect())
}

fn names(entry: &str, function: &str) -> bool {
    function.strip_suffix(entry).is_some_and(|path| path.ends_with("::"))
}

/// The flag that tells [`flags`] the hot functions of the source in `root`.
pub fn list_flag(root: &Path) -> Result<String> {
    Ok(format!("{FLAG}\"{}\"", listed(root)?.join(" ")))
}

/// What to add to a command that compiles for the core.
pub fn flags(rustc: &OsStr, arguments: &[OsString]) -> Result<Vec<String>> {
    let mut words = arguments.iter().filter_map(|argument| argument.to_str());
    let name = words.clone().skip_while(|&word| word != "--crate-name").nth(1).unwrap_or_default();
    if !LIBRARIES.contains(&name) {
        return Ok(Vec::new());
    }
    let list = words.find_map(|word| word.strip_prefix(FLAG)).context("no hot functions")?;
    let mut flags = vec![FOR_SIZE.to_owned()];
    for symbol in symbols(rustc, arguments)? {
        let function = demangled(&symbol);
        if list.trim_matches('"').split(' ').any(|entry| names(entry, &function)) {
            let remove = |it| format!("-Cllvm-args=-force-remove-attribute={symbol}:{it}");
            flags.extend(["minsize", "optsize"].map(remove));
        }
    }
    Ok(flags)
}

/// Those of the functions that the command would define. None, if it would fail.
fn symbols(rustc: &OsStr, arguments: &[OsString]) -> Result<Vec<String>> {
    let scratch = tempfile::tempdir()?;
    let mut command = Command::new(rustc);
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        if argument == "--out-dir" {
            arguments.next();
        } else if !argument.as_encoded_bytes().starts_with(b"--emit") {
            command.arg(argument);
        }
    }
    command.arg(FOR_SIZE);
    command.args(["--emit=llvm-ir=-", "-Cno-prepopulate-passes", "-Cdebuginfo=0", "--out-dir"]);
    // The real compilation reports any error.
    let output = command.arg(scratch.path()).output().context("cannot start rustc")?;
    let symbol = |line: &str| {
        let (_, rest) = line.strip_prefix("define ")?.split_once('@')?;
        Some(rest.split_once('(')?.0.trim_matches('"').to_owned())
    };
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(symbol).collect())
}

/// Fails if the list has a line that does nothing, because a function was renamed or inlined.
pub fn check(root: &Path, firmware: &Program) -> Result<()> {
    let (mut stale, functions) = (listed(root)?, firmware.functions()?);
    stale.retain(|entry| !functions.iter().any(|function| names(entry, &function.name)));
    ensure!(stale.is_empty(), "{LIST} names functions that the image lacks: {}", stale.join(", "));
    Ok(())
}
