//! A copy of the workspace with every deliberate bug in it, each behind a switch, so that one build
//! serves them all.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::bugs::{BUGS, Bug};
use crate::command::Run;
use crate::workspace;

const SWITCH_VARIABLE: &str = "UENIC_BUG";
const PROGRAM: &str = "campaign-with-bugs";
/// Every bug is caught far sooner.
const MOST_SEEDS: &str = "3000";
/// A panic is the product's own finding, so some more failures are waited for.
const MOST_PANICS: usize = 10;

const SWITCH: &str = "
extern crate std;
/// Whether this deliberate bug is switched on.
pub fn bug(number: usize) -> bool {
    static ON: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var(\"VARIABLE\").ok()?.parse().ok());
    *ON == Some(number)
}
";

/// Shows that each bug is caught, and that the same seeds pass with none.
pub fn check() -> Result<()> {
    let program = build()?;
    println!("| Deliberate bug | First seed that shows it | Promise |\n| --- | ---: | --- |");
    let mut last_seed = 0;
    for (number, bug) in BUGS.iter().enumerate() {
        let (seed, promise) =
            catch(&program, number).with_context(|| format!("{} is not caught", bug.what))?;
        println!("| {} | {seed} | `{promise}` |", bug.what);
        last_seed = last_seed.max(seed);
    }
    let mut control = Command::new(program);
    control.env_remove(SWITCH_VARIABLE).args(["--seeds", &(last_seed + 1).to_string()]);
    control.read().context("the seeds fail with no bug switched on, too")?;
    println!("With no bug switched on, seeds 0 to {last_seed} pass.");
    Ok(())
}

/// The first seed in which the checker finds a promise broken, and that promise.
fn catch(program: &Path, number: usize) -> Result<(u64, String)> {
    let mut first_seed = 0;
    for _ in 0..MOST_PANICS {
        let mut campaign = Command::new(program);
        campaign.env(SWITCH_VARIABLE, number.to_string()).arg("--no-shrink");
        campaign.args(["--first-seed", &first_seed.to_string(), "--seeds", MOST_SEEDS]);
        let report = String::from_utf8(campaign.output()?.stdout)?;
        let verdict = report
            .lines()
            .find_map(|line| line.strip_prefix("seed ")?.split_once(" broke a promise. "));
        let (seed, violation) = verdict.context("no seed broke a promise")?;
        let (seed, promise) =
            (seed.parse::<u64>()?, violation.split(':').next().unwrap_or_default());
        if promise != "NoPanic" {
            return Ok((seed, promise.into()));
        }
        first_seed = seed + 1;
    }
    anyhow::bail!("it only makes the product panic")
}

fn build() -> Result<PathBuf> {
    let (root, target) = (workspace::root(), workspace::target_dir()?);
    let (copy, mut changed) = (target.join(PROGRAM), changed_files(&root)?);
    fs::create_dir_all(&copy)?;
    for old in workspace::source_files(&copy)? {
        if !root.join(old.strip_prefix(&copy)?).exists() {
            fs::remove_file(old)?;
        }
    }
    for source in workspace::source_files(&root)? {
        let path = source.strip_prefix(&root)?;
        let bytes =
            changed.remove(path).map_or_else(|| fs::read(&source), |text| Ok(text.into()))?;
        // A file that is left alone is not compiled again.
        if fs::read(copy.join(path)).ok().as_ref() != Some(&bytes) {
            fs::create_dir_all(copy.join(path).parent().expect("it is in the copy"))?;
            fs::write(copy.join(path), bytes)?;
        }
    }
    let mut cargo = workspace::cargo();
    cargo.current_dir(copy).args(["build", "--workspace", "--bin", PROGRAM, "--target-dir"]);
    cargo.arg(&target).run()?;
    Ok(target.join("debug").join(PROGRAM))
}

fn changed_files(root: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let mut files = BTreeMap::<PathBuf, String>::new();
    let mut change = |file: &str, edit: &dyn Fn(&str) -> Result<String>| -> Result<()> {
        let text = files
            .remove(Path::new(file))
            .map_or_else(|| fs::read_to_string(root.join(file)), Ok)?;
        files.insert(file.into(), edit(&text).with_context(|| format!("could not change {file}"))?);
        Ok(())
    };
    for (number, bug) in BUGS.iter().enumerate() {
        change(bug.file, &|text| replace_once(text, bug.sound, &switched(bug, number)))?;
    }
    let add = |more: String| move |text: &str| Ok(format!("{text}{more}"));
    change("transport/src/lib.rs", &add(SWITCH.replace("VARIABLE", SWITCH_VARIABLE)))?;
    change("firmware/src/lib.rs", &add("pub use uenic_transport::bug;\n".into()))?;
    let program = format!("[[bin]]\nname = \"{PROGRAM}\"\npath = \"src/main.rs\"\n");
    change("tools/campaign/Cargo.toml", &add(program))?;
    // Under another version its crates share the target folder with the real ones, and so share
    // their dependencies.
    let version = concat!("[workspace.package]\nversion = \"", env!("CARGO_PKG_VERSION"));
    change("Cargo.toml", &|text| replace_once(text, version, &format!("{version}+bugs")))?;
    Ok(files)
}

fn switched(bug: &Bug, number: usize) -> String {
    let home = if bug.file.starts_with("driver/") { "uenic_firmware" } else { "crate" };
    bug.broken.replace("BUG", &format!("{home}::bug({number})"))
}

fn replace_once(text: &str, old: &str, new: &str) -> Result<String> {
    let times = text.matches(old).count();
    ensure!(
        times == 1,
        "it has {old:?} {times} times; bring tools/xtask/src/campaign/bugs.rs up to date"
    );
    Ok(text.replace(old, new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bug_still_fits_the_code() {
        let files = changed_files(&workspace::root()).unwrap();
        for (number, bug) in BUGS.iter().enumerate() {
            assert!(files[Path::new(bug.file)].contains(&format!("bug({number})")), "{}", bug.what);
        }
    }
}
