//! Whatever is asked of the kernel that a tree of plain files could not answer.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, os};

use rustix::fs::{Access, AtFlags, CWD};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::Resource;
use rustix::thread::CapabilitySet;

use super::routes::{self, Routes};
use crate::manage::Manager;

/// The inode that Linux gives the user namespace that it starts with.
const FIRST_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

pub(super) trait Kernel {
    /// Writes a sysfs attribute.
    fn store(&self, attribute: &Path, value: &str) -> io::Result<()>;

    /// Runs one of the administrator's programs. The error quotes what it said.
    fn run(&self, program: &str, arguments: &[&str]) -> io::Result<()>;

    /// Opens an IOMMU group's node, which one process at a time can.
    fn claim(&self, node: &Path) -> io::Result<File>;

    fn owner(&self, node: &Path) -> io::Result<u32>;

    fn set_owner(&self, node: &Path, user: u32) -> io::Result<()>;

    /// An interface's index in this process's network namespace.
    fn interface_index(&self, name: &str) -> Option<u32>;

    fn routes(&self) -> io::Result<Routes>;

    /// This process's effective user.
    fn user(&self) -> u32;

    /// Whether that user may read and write `node`.
    fn may_open(&self, node: &Path) -> bool;

    fn memlock_limit_bytes(&self) -> Option<u64>;

    fn manage(&self, device: &str) -> crate::Result<Manager>;
}

pub(super) struct Linux;

impl Kernel for Linux {
    fn store(&self, attribute: &Path, value: &str) -> io::Result<()> {
        // In one write. The line's end also makes an empty value a write at all.
        OpenOptions::new().write(true).open(attribute)?.write_all(format!("{value}\n").as_bytes())
    }

    fn run(&self, program: &str, arguments: &[&str]) -> io::Result<()> {
        // `su` and cron leave the administrator's folders off the path.
        let inherited = env::var("PATH").ok().filter(|path| !path.is_empty());
        let path = inherited.unwrap_or_else(|| "/usr/bin:/bin".into()) + ":/usr/sbin:/sbin";
        let output = Command::new(program)
            .args(arguments)
            .env("PATH", path)
            .stdin(Stdio::null())
            .output()
            .map_err(|error| io::Error::other(format!("{program} did not start: {error}")))?;
        match String::from_utf8_lossy(&output.stderr).trim() {
            _ if output.status.success() => Ok(()),
            "" => Err(io::Error::other(format!("{program} failed ({})", output.status))),
            said => Err(io::Error::other(said.replace('\n', " "))),
        }
    }

    fn claim(&self, node: &Path) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).open(node)
    }

    fn owner(&self, node: &Path) -> io::Result<u32> {
        Ok(fs::metadata(node)?.uid())
    }

    fn set_owner(&self, node: &Path, user: u32) -> io::Result<()> {
        os::unix::fs::chown(node, Some(user), None)
    }

    fn interface_index(&self, name: &str) -> Option<u32> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::DGRAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None).ok()?;
        rustix::net::netdevice::name_to_index(socket, name).ok()
    }

    fn routes(&self) -> io::Result<Routes> {
        routes::dump()
    }

    fn user(&self) -> u32 {
        rustix::process::geteuid().as_raw()
    }

    fn may_open(&self, node: &Path) -> bool {
        // Opening it to find out would shut a real user out for that moment.
        rustix::fs::accessat(CWD, node, Access::READ_OK | Access::WRITE_OK, AtFlags::EACCESS)
            .is_ok()
    }

    fn memlock_limit_bytes(&self) -> Option<u64> {
        memlock_limit_bytes()
    }

    fn manage(&self, device: &str) -> crate::Result<Manager> {
        Manager::open(device)
    }
}

/// How much this process may pin, if anything limits it.
pub(crate) fn memlock_limit_bytes() -> Option<u64> {
    let is_exempt = rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    // A rootless container's root has the capability, but the kernel does not honour it there.
    let is_honoured = fs::metadata("/proc/self/ns/user")
        .map_or(true, |namespace| namespace.ino() == FIRST_USER_NAMESPACE);
    rustix::process::getrlimit(Resource::Memlock).current.filter(|_| !(is_exempt && is_honoured))
}

/// How much of that it has used.
pub(crate) fn locked_bytes() -> Option<u64> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix("VmLck:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
