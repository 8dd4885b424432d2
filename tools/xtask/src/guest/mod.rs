//! The unmodified driver under Linux's own vfio-pci, in a QEMU guest that holds two simulated cards.
//!
//! `init.sh` is the guest's only program. It runs the scripts in `checks/`.

mod debian;
mod machine;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use self::machine::Machine;
use crate::command::Run;
use crate::{firmware, workspace};

/// Picks the tests of a host's limits that only the guest runs.
pub const HOST_LIMITS: &str = "in_guest::";
/// Names the scripts to run, in place of them all.
const ONLY_VARIABLE: &str = "UENIC_GUEST_CHECKS";

const TARGET: &str = "x86_64-unknown-linux-gnu";
/// Many times what a run takes on a busy host.
const LIMIT: Duration = Duration::from_secs(1800);
/// How `init.sh` starts each line of its report.
const REPORT: &str = "guest: ";
/// Its last line. QEMU's exit status says nothing about the guest.
const SUCCESS: &str = "guest: every check passed";

/// Boots the guest, and fails with its console if any of its checks does.
pub fn run() -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "the guest test needs an x86-64 Linux host"
    );
    let target_dir = workspace::target_dir()?;
    let machine = Machine::set_up(&target_dir.join("guest"))?;
    let [uenic, tests] = build_static_programs(&target_dir)?;
    let image = firmware::build(&firmware::Options::plain())?.join("uenic.img");
    let scratch = tempfile::TempDir::with_prefix("uenic-guest-")?;
    let scratch = scratch.path();
    pack_initramfs(&machine, [&uenic, &tests, &image], scratch)?;

    // The paths are relative, because a socket's must be short.
    let mut server = Command::new(&uenic)
        .current_dir(scratch)
        .args(["sim", "serve", "cards", "--cards", "2", "--loss", "5%"])
        .start(LIMIT)?;
    server.wait_for("listening")?;
    let mut qemu = machine.qemu("initramfs.cpio", &["cards/card0.sock", "cards/card1.sock"]);
    match qemu.current_dir(scratch).start(LIMIT)?.finish() {
        Ok(console) if console.contains(SUCCESS) => {
            console.lines().filter(|line| line.starts_with(REPORT)).for_each(|l| println!("{l}"));
            Ok(())
        }
        outcome => {
            eprintln!("`uenic sim serve` printed:\n{}", server.output()?);
            bail!("a check in the guest failed; its console:\n{}", outcome?)
        }
    }
}

/// The guest has no C library. One build makes the command and the tests, so they share their crates.
fn build_static_programs(target_dir: &Path) -> Result<[PathBuf; 2]> {
    let mut cargo = workspace::cargo();
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    let packages = ["--package", "uenic-tools", "--package", "uenic", "--target", TARGET];
    let programs = ["--bin", "uenic", "--test", "hosts"];
    let tests = workspace::build_with(cargo, &[&packages[..], &programs].concat())?;
    Ok([target_dir.join(TARGET).join("debug/uenic"), tests])
}

/// Writes `initramfs.cpio` in `scratch`.
fn pack_initramfs(machine: &Machine, files: [&Path; 3], scratch: &Path) -> Result<()> {
    let root = scratch.join("root");
    Command::new("cp").arg("-R").arg(machine.root()).arg(&root).run()?;
    for (file, name) in files.into_iter().zip(["bin/uenic", "bin/hosts", "uenic.img"]) {
        fs::copy(file, root.join(name))?;
    }
    if let Ok(scripts) = std::env::var(ONLY_VARIABLE) {
        fs::write(root.join("only"), scripts)?;
    }
    let scripts = workspace::root().join("tools/xtask/src/guest");
    Command::new("cp").arg("-R").arg(scripts.join("checks")).arg(&root).run()?;
    fs::copy(scripts.join("init.sh"), root.join("init"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

    let names = Command::new("find").current_dir(&root).read()?;
    Command::new(root.join("bin/busybox"))
        .current_dir(&root)
        .args(["cpio", "-o", "-H", "newc", "-R", "0:0"])
        .input(&names)?
        .stdout(fs::File::create(scratch.join("initramfs.cpio"))?)
        .run()
}
