//! The unmodified driver under Linux's own vfio-pci, in a QEMU guest that holds two simulated cards.
//!
//! `init.sh` is the guest's only program. It runs the scripts in `checks/`.

pub mod deb;
mod debian;
mod machine;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};

use self::machine::{Boot, Machine};
use crate::command::Run;
use crate::{firmware, rv32, workspace};

/// Picks the tests of a host's limits that only the guest runs.
pub const HOST_LIMITS: &str = "in_guest::";
/// Names the scripts to run, in place of them all.
const ONLY_VARIABLE: &str = "UENIC_GUEST_CHECKS";

const SCRIPTS: &str = "tools/xtask/src/guest";
/// Many times what a run takes on a busy host.
const LIMIT: Duration = Duration::from_secs(1800);
/// How a guest starts each line of its report.
const REPORT: &str = "guest: ";
/// Its last line. QEMU's exit status says nothing about the guest.
const SUCCESS: &str = "guest: every check passed";
const PANIC: &str = "end Kernel panic";
/// Relative, because a socket's path must be short.
const SOCKETS: [&str; 2] = ["cards/card0.sock", "cards/card1.sock"];

/// Downloads QEMU and a kernel, and installs the firmware's target.
pub fn set_up() -> Result<()> {
    Machine::set_up()?;
    rv32::set_up()
}

/// Boots the guest, and fails with its console if any of its checks does.
pub fn run() -> Result<()> {
    let machine = Machine::set_up()?;
    // These run on the C library that came with the guest's udev.
    let uenic = workspace::build_uenic()?;
    let tests = workspace::build(&["--workspace", "--test", "hosts"])?;
    let image = firmware::build(&firmware::Options::plain())?.join("uenic.img");
    let scratch = tempfile::TempDir::with_prefix("uenic-guest-")?;
    let scratch = scratch.path();
    pack_initramfs(&machine, [&uenic, &tests, &image], scratch)?;

    check_guest(machine.qemu(&Boot::Initramfs("initramfs.cpio"), &SOCKETS), &uenic, scratch)
}

/// Serves the cards, runs `qemu` in `scratch`, and prints the guest's report.
fn check_guest(mut qemu: Command, uenic: &Path, scratch: &Path) -> Result<()> {
    let mut server = Command::new(uenic)
        .current_dir(scratch)
        .args(["sim", "serve", "cards", "--cards", "2", "--loss", "5%"])
        .start(LIMIT)?;
    server.wait_for("listening")?;
    let mut guest = qemu.current_dir(scratch).start(LIMIT)?;
    let has_ended = |console: &str| console.contains(SUCCESS) || console.contains(PANIC);
    match guest.wait_until("its last line", has_ended).and_then(|()| guest.output()) {
        Ok(console) if console.contains(SUCCESS) => {
            let report = console.lines().filter_map(|line| Some(&line[line.find(REPORT)?..]));
            report.for_each(|line| println!("{line}"));
            Ok(())
        }
        outcome => {
            eprintln!("`uenic sim serve` printed:\n{}", server.output()?);
            let console = outcome.unwrap_or_else(|error| format!("{error:#}"));
            bail!("a check in the guest failed; its console:\n{console}")
        }
    }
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
    let scripts = workspace::root().join(SCRIPTS);
    fs::copy(scripts.join("report.sh"), root.join("report.sh"))?;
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
