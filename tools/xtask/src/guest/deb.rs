//! The `deb` group: the Debian package under systemd, in a guest that has a disk and reboots.
//!
//! The guest is of the host's Debian release. At each boot systemd runs `deb/check.sh`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::machine::{Boot, Machine};
use super::{SCRIPTS, SOCKETS, check_guest, debian};
use crate::command::{self, Run};
use crate::{dist, install, workspace};

/// The cached disk. Its number rises when its contents change.
const DISK: &str = "guest/debian-1.ext4";
const DISK_BYTES: u64 = 1 << 30;

/// Installs what builds the package, and makes the guest's disk.
pub fn set_up() -> Result<()> {
    dist::set_up()?;
    install::programs(&[("debugfs", "e2fsprogs")])?;
    let (machine, disk) = (Machine::set_up()?, workspace::target_dir()?.join(DISK));
    if disk.exists() {
        return Ok(());
    }
    install::programs(&[("mmdebstrap", "mmdebstrap")])?;
    eprintln!("Making a Debian system with systemd, as root, in {}", disk.display());
    // Made here, so that it is not root's.
    let partial = disk.with_extension("partial");
    File::create(&partial)?.set_len(DISK_BYTES)?;
    command::as_root("sh")?
        .arg(scripts().join("deb/make-disk.sh"))
        .arg(debian::system_mirror()?)
        .args([&machine.root().join("lib/modules"), &partial])
        .run()?;
    Ok(fs::rename(partial, disk)?)
}

/// Boots the guest, and fails with its console if any of its checks does.
pub fn run() -> Result<()> {
    let scratch = tempfile::TempDir::with_prefix("uenic-deb-")?;
    let scratch = scratch.path();
    // The other groups have built this command. One for release would take minutes more.
    let uenic = workspace::build_uenic()?;
    fs::rename(dist::build(&uenic, scratch)?, scratch.join("uenic.deb"))?;
    fill_disk(scratch)?;
    check_guest(Machine::set_up()?.qemu(&Boot::Disk("disk"), &SOCKETS), &uenic, scratch)
}

/// Makes `disk` in `scratch`: the cached one, with the package and the checks in its root folder.
fn fill_disk(scratch: &Path) -> Result<()> {
    let cached = workspace::target_dir()?.join(DISK);
    Command::new("cp").arg("--sparse=always").arg(cached).arg(scratch.join("disk")).run()?;
    fs::copy(scripts().join("report.sh"), scratch.join("report.sh"))?;
    fs::copy(scripts().join("deb/check.sh"), scratch.join("check.sh"))?;
    let writes =
        ["uenic.deb", "report.sh", "check.sh"].map(|name| format!("write {name} {name}\n"));
    let mut debugfs = Command::new(command::find("debugfs").context("there is no debugfs")?);
    debugfs.current_dir(scratch).args(["-w", "-f", "-", "disk"]).input(&writes.concat())?.read()?;
    Ok(())
}

fn scripts() -> PathBuf {
    workspace::root().join(SCRIPTS)
}
