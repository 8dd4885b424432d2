//! Checks the Python and shell scripts. Rust has `cargo fmt` and `cargo clippy`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::{install, workspace};

/// Installs the checkers.
pub fn set_up() -> Result<()> {
    install::programs(&[("shellcheck", "shellcheck")])?;
    install::python_tools().map(drop)
}

/// Runs ruff and mypy on every Python script, and shellcheck on every shell script.
pub fn run() -> Result<()> {
    let tools = install::python_tools()?;
    let files = workspace::source_files(&workspace::root())?;

    let python: Vec<_> = files.iter().filter(|path| has_extension(path, "py")).collect();
    Command::new(tools.join("ruff")).args(["check", "--no-cache"]).args(&python).run()?;
    Command::new(tools.join("ruff"))
        .args(["format", "--diff", "--no-cache"])
        .args(&python)
        .run()?;
    Command::new(tools.join("mypy"))
        .args(["--strict", "--cache-dir"])
        .arg(workspace::target_dir()?.join("mypy"))
        .args(&python)
        .run()?;

    Command::new("shellcheck").args(files.iter().filter(|path| is_shell_script(path))).run()
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

fn is_shell_script(path: &Path) -> bool {
    let first_line = || BufReader::new(File::open(path).ok()?.take(80)).lines().next()?.ok();
    has_extension(path, "sh")
        || first_line().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Crates outside the workspace inherit no lints.
    #[test]
    fn clippy_wants_a_reason_for_unsafe_code_in_every_crate() {
        let files = workspace::source_files(&workspace::root()).unwrap();
        let manifests = Vec::from_iter(files.iter().filter(|path| path.ends_with("Cargo.toml")));
        assert!(manifests.len() > 10, "{manifests:?}");
        for path in manifests {
            let text = std::fs::read_to_string(path).unwrap();
            let settings = ["[lints]\nworkspace = true", "\nundocumented_unsafe_blocks = \"warn\""];
            assert!(settings.iter().any(|setting| text.contains(setting)), "{}", path.display());
        }
    }
}
