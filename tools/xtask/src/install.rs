//! Installing what a chore lacks, from the system's configured sources, after saying so.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::command::{self, Run};
use crate::workspace;

/// Installs those of these Debian packages that are missing.
pub fn debian(packages: &[&str]) -> Result<()> {
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    ensure!(
        command::find("apt-get").is_some(),
        "there is no apt-get; install this system's equivalents of the Debian packages: {names}"
    );
    eprintln!("Installing Debian packages: {names}");
    let install = || apt_get(&[&["install", "--no-install-recommends"], &missing[..]].concat());
    // Package lists that are absent or stale show only as a failure to install.
    install()
        .or_else(|_| update_package_lists().and_then(|()| install()))
        .with_context(|| format!("cannot install the Debian packages {names}"))
}

/// Installs the package of each `(program, Debian package)` whose program is missing.
///
/// Unlike [`debian`], this passes on any system that has the programs.
pub fn programs(needed: &[(&str, &str)]) -> Result<()> {
    let missing = needed.iter().filter(|(program, _)| command::find(program).is_none());
    debian(&missing.map(|&(_, package)| package).collect::<Vec<_>>())
}

/// Installs a Debian package unless `probe`, a command that needs it, succeeds.
pub fn unless_works(probe: &[&str], package: &str) -> Result<()> {
    if works(Command::new(probe[0]).args(&probe[1..])) { Ok(()) } else { debian(&[package]) }
}

/// Adds `rustfmt` and `clippy` to a toolchain of rustup's minimal profile.
pub fn rust_components() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !works(workspace::cargo().args([subcommand, "--version"])) {
            eprintln!("Installing the Rust component {component}");
            let mut rustup = Command::new("rustup");
            rustup.current_dir(workspace::root()).args(["component", "add", component]).run()?;
        }
    }
    Ok(())
}

fn works(probe: &mut Command) -> bool {
    probe.output().is_ok_and(|output| output.status.success())
}

/// Runs `apt-get update`.
pub fn update_package_lists() -> Result<()> {
    eprintln!("Updating the Debian package lists");
    apt_get(&["update"])
}

fn apt_get(arguments: &[&str]) -> Result<()> {
    // sudo drops our environment, so `env` sets the variable on the far side.
    command::as_root("env")?
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes", "-qq"])
        .args(["-o", "DPkg::Lock::Timeout=120"])
        .args(arguments)
        .stdout(Stdio::null())
        .run()
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}\n", package])
        .output()
        .is_ok_and(|query| query.stdout.split(|&byte| byte == b'\n').any(|s| s == b"installed"))
}

/// Makes a virtual environment with the tools of `requirements.txt`; returns its `bin` folder.
pub fn python_tools() -> Result<PathBuf> {
    python_environment("venv", "tools/xtask/requirements.txt")
}

/// The same for another list of requirements, under this name in the target folder.
pub fn python_environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let requirements = workspace::root().join(requirements);
    let wanted = fs::read(&requirements)?;
    let venv = workspace::target_dir()?.join(name);
    let (bin, stamp) = (venv.join("bin"), venv.join("installed.txt"));
    if bin.join("python").exists() && fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(bin);
    }
    unless_works(&["python3", "-c", "import ensurepip, venv"], "python3-venv")?;
    eprintln!("Installing the Python tools of {} in {}", requirements.display(), venv.display());
    Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv).run()?;
    Command::new(bin.join("python"))
        .args(["-m", "pip", "install", "--quiet", "--requirement"])
        .arg(&requirements)
        .run()?;
    fs::write(stamp, wanted)?;
    Ok(bin)
}

/// Finds `promtool`, or unpacks Debian's under the target folder. Installing it would start a server.
pub fn promtool() -> Result<PathBuf> {
    let promtool = workspace::target_dir()?.join("promtool");
    if let Some(found) = command::find("promtool").or(promtool.exists().then(|| promtool.clone())) {
        return Ok(found);
    }
    ensure!(command::find("apt-get").is_some(), "there is no apt-get; put promtool on PATH");
    eprintln!("Unpacking Debian's promtool as {}", promtool.display());
    let scratch = tempfile::tempdir_in(workspace::target_dir()?)?;
    let fetch = |package| {
        let mut apt = Command::new("apt-get");
        apt.current_dir(&scratch).args(["-qq", "download", package]).stderr(Stdio::null()).run()
    };
    // It has a package of its own only since Debian 13.
    let download = || fetch("promtool").or_else(|_| fetch("prometheus"));
    download().or_else(|_| update_package_lists().and_then(|()| download()))?;
    let package = fs::read_dir(&scratch)?.next().context("apt-get fetched nothing")??.path();
    Command::new("dpkg-deb").arg("--extract").arg(package).arg(scratch.path()).run()?;
    fs::rename(scratch.path().join("usr/bin/promtool"), &promtool)?;
    Ok(promtool)
}
