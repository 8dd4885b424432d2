//! The `install` group: the crates as a user gets them, outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::command::Run;
use crate::suite::Summary;
use crate::{install, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The example that the new crate takes for its test.
const SIMULATED: &str = "driver/examples/simulated.rs";

/// One way to get the crates.
struct Source {
    /// What `cargo install` is told.
    tools: Vec<String>,
    /// The new crate's dependency on `uenic`, in TOML.
    driver: String,
    /// For `.cargo/config.toml`.
    settings: String,
}

/// Installs Git.
pub fn set_up() -> Result<()> {
    install::programs(&[("git", "git")])
}

/// Installs the command and builds a new crate on the driver, from each source.
pub fn test() -> Result<()> {
    let mut summary = Summary::default();
    summary.run("install: from a Git URL", || check(from_git));
    summary.run("install: from `cargo package`", || check(from_packages));
    summary.finish()
}

fn check(make_source: fn(&Path) -> Result<Source>) -> Result<()> {
    let scratch = tempfile::TempDir::with_prefix("uenic-install-")?;
    let (folder, source) = (scratch.path(), make_source(scratch.path())?);
    fs::create_dir(folder.join(".cargo"))?;
    fs::write(folder.join(".cargo/config.toml"), &source.settings)?;
    check_command(folder, &source)?;
    check_new_crate(&folder.join("newcomer"), &source)
}

/// Commits the working tree to a repository of its own, so the checkout need not be one.
fn from_git(scratch: &Path) -> Result<Source> {
    let repository = scratch.join("uenic.git");
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", workspace::root());
        git.args(["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"]);
        git.current_dir(workspace::root()).args(arguments).run()
    };
    git(&["init", "--quiet", "--initial-branch=main"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--message=The working tree"])?;
    let url = format!("file://{}", repository.display());
    Ok(Source {
        driver: format!("{{ git = {} }}", json!(url)),
        tools: vec!["--git".into(), url, "uenic-tools".into()],
        settings: String::new(),
    })
}

/// Unpacks each crate that ships, and puts it in the registry's place.
fn from_packages(scratch: &Path) -> Result<Source> {
    let mut package = cargo(&workspace::root())?;
    package.args(["package", "--quiet", "--workspace", "--no-verify", "--allow-dirty"]).run()?;
    let unpacked = |name: &str| scratch.join(format!("{name}-{VERSION}"));
    for name in shipped_crates()? {
        let file = target_dir()?.join(format!("package/{name}-{VERSION}.crate"));
        Command::new("tar").current_dir(scratch).arg("-xmf").arg(file).run()?;
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let text = fs::read(workspace::root().join(licence))?;
            let is_there = fs::read(unpacked(&name).join(licence)).is_ok_and(|copy| copy == text);
            ensure!(is_there, "the package {name} lacks {licence}");
        }
    }
    let mut settings = String::from("[patch.crates-io]\n");
    for (name, _) in workspace::linked_crates(&["--package=uenic"])? {
        if unpacked(&name).exists() {
            settings += &format!("{name}.path = {}\n", json!(unpacked(&name)));
        }
    }
    let tools = vec!["--path".into(), unpacked("uenic-tools").display().to_string()];
    Ok(Source { tools, driver: json!(VERSION).to_string(), settings })
}

fn shipped_crates() -> Result<Vec<String>> {
    let metadata = workspace::metadata(&["--no-deps"])?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let shipped = packages.filter(|package| package["publish"].is_null());
    Ok(shipped.filter_map(|package| package["name"].as_str().map(String::from)).collect())
}

fn check_command(folder: &Path, source: &Source) -> Result<()> {
    cargo(folder)?.args(["install", "--locked", "--root", "."]).args(&source.tools).run()?;
    let sent = Vec::from_iter((0..1u32 << 18).flat_map(u32::to_le_bytes));
    fs::write(folder.join("sent"), &sent)?;
    let mut copy = Command::new(folder.join("bin/uenic"));
    copy.current_dir(folder).args(["--json", "sim", "copy", "sent", "received", "--loss", "10%"]);
    let report: Value = serde_json::from_str(&copy.read()?)?;
    ensure!(fs::read(folder.join("received"))? == sent, "the copy differs");
    ensure!(report["sender"]["retrans_pkts"].as_u64() > Some(0), "nothing was resent: {report}");
    Ok(())
}

/// Its program is the README's, and its test runs on `uenic::sim`.
fn check_new_crate(folder: &Path, source: &Source) -> Result<()> {
    let root = workspace::root();
    let readme = fs::read_to_string(root.join("README.md"))?;
    let program = readme.split("```").find_map(|block| block.strip_prefix("rust\n"));
    let test = fs::read_to_string(root.join(SIMULATED))? + "#[test] fn lossy() { main().unwrap() }";
    let manifest = "[package]\nname = 'newcomer'\nedition = '2024'\n[dependencies]\nuenic = ";
    for part in ["src", "tests"] {
        fs::create_dir_all(folder.join(part))?;
    }
    fs::write(folder.join("Cargo.toml"), format!("{manifest}{}\n", source.driver))?;
    // Another crate's new release is not to fail this test.
    fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    fs::write(folder.join("src/main.rs"), program.context("the README has no program")?)?;
    fs::write(folder.join("tests/simulated.rs"), test)?;
    cargo(folder)?.args(["run", "--release"]).run()?;
    let report = cargo(folder)?.args(["test", "--release", "--test", "simulated"]).read()?;
    ensure!(report.contains("ok. 1 passed"), "the new crate's test did not run:\n{report}");
    Ok(())
}

/// Every build here shares one folder and one profile, which does not optimise.
fn cargo(folder: &Path) -> Result<Command> {
    let mut cargo = workspace::cargo();
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", target_dir()?);
    for (key, value) in [("OPT_LEVEL", "0"), ("LTO", "off"), ("CODEGEN_UNITS", "4")] {
        cargo.env(format!("CARGO_PROFILE_RELEASE_{key}"), value);
    }
    Ok(cargo)
}

fn target_dir() -> Result<PathBuf> {
    Ok(workspace::target_dir()?.join("install"))
}
