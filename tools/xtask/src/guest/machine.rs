//! QEMU, a kernel and a root file system, kept under `target/`, and how to start them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::debian::{self, Archive};
use crate::command::{self, Run};
use crate::workspace;

const QEMU: &str = "qemu-system-x86_64";
/// Under the kernel's folder of modules.
const MODULES: [&str; 16] = [
    "virt/lib/irqbypass",
    "drivers/vfio/vfio",
    "drivers/vfio/vfio_iommu_type1",
    "drivers/vfio/pci/vfio-pci-core",
    "drivers/vfio/pci/vfio-pci",
    // A driver to take a card from.
    "drivers/uio/uio",
    "drivers/uio/uio_pci_generic",
    // An ordinary NIC, and interfaces to stack on it.
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
    "net/llc/llc",
    "net/802/stp",
    "net/802/garp",
    "net/802/mrp",
    "net/8021q/8021q",
    "net/bridge/bridge",
];
/// The cached kernel and root file system. Its number rises when their contents change.
const LINUX: &str = "linux-2";
/// The first card's slot on the guest's bus, where `init.sh` expects it.
const FIRST_SLOT: usize = 3;

pub struct Machine {
    /// Holds `vmlinuz` and `root`.
    linux: PathBuf,
    qemu: Qemu,
}

/// Where a guest's files are.
pub enum Boot<'a> {
    Initramfs(&'a str),
    /// An ext4 image, which lasts when the guest reboots.
    Disk(&'a str),
}

enum Qemu {
    System(PathBuf),
    /// The folder in which it was unpacked, with every library that it needs.
    Private(PathBuf),
}

impl Machine {
    /// Downloads what is missing.
    pub fn set_up() -> Result<Self> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "a guest needs an x86-64 Linux host"
        );
        let cache = &workspace::target_dir()?.join("guest");
        let (linux, private) = (cache.join(LINUX), cache.join("qemu"));
        let qemu = command::find(QEMU).map(Qemu::System).filter(Qemu::has_vfio_user);
        let lacks_qemu = qemu.is_none() && !private.exists();
        if lacks_qemu || !linux.exists() {
            let qemu = if lacks_qemu { "QEMU, " } else { "" };
            eprintln!(
                "Downloading {qemu}a kernel, busybox and udev from the system's Debian mirror into {}",
                cache.display()
            );
            fs::create_dir_all(cache)?;
            // Each part is moved into place whole, so an interrupted run leaves none half made.
            let scratch = tempfile::tempdir_in(cache)?;
            let archive = Archive::open(scratch.path())?;
            if lacks_qemu {
                fs::rename(archive.unpack_whole("qemu-system-x86", debian::BACKPORTS)?, &private)?;
            }
            if !linux.exists() {
                fs::rename(assemble_linux(&archive, scratch.path())?, &linux)?;
            }
        }
        let qemu = qemu.unwrap_or(Qemu::Private(private));
        ensure!(
            qemu.has_vfio_user(),
            "the QEMU from {} does not start, or has no vfio-user-pci device; delete {} to \
             download it again, or put one that has the device on PATH",
            debian::BACKPORTS,
            cache.display()
        );
        Ok(Self { linux, qemu })
    }

    /// The guest's files: busybox, udev and the modules.
    pub fn root(&self) -> PathBuf {
        self.linux.join("root")
    }

    /// Boots with a card for each socket. The console is the standard output.
    pub fn qemu(&self, boot: &Boot, sockets: &[&str]) -> Command {
        let mut qemu = self.qemu.command();
        qemu.args(["-machine", "q35,memory-backend=ram", "-accel", "tcg", "-cpu", "max"])
            .args(["-nodefaults", "-display", "none", "-serial", "stdio"])
            // The cards can reach only memory that QEMU can pass them as a file.
            .args(["-m", "1G", "-object", "memory-backend-memfd,id=ram,size=1G,share=on"])
            // At QEMU's default of 48 bits, a driver that used pointers as IOVAs would pass.
            .args(["-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=39"])
            // It is plugged into nothing, and has more vectors than the guest's CPU.
            .args(["-device", "virtio-net-pci,addr=2,romfile=,vectors=256"]);
        for (slot, path) in (FIRST_SLOT..).zip(sockets) {
            let socket = json!({ "type": "unix", "path": path });
            let (driver, addr) = ("vfio-user-pci", slot.to_string());
            let card =
                json!({ "driver": driver, "addr": addr, "multifunction": true, "socket": socket });
            qemu.arg("-device").arg(card.to_string());
        }
        // A second function of the last card, and so in its IOMMU group.
        qemu.arg("-device").arg(format!("pci-testdev,addr={}.1", FIRST_SLOT + sockets.len() - 1));
        qemu.arg("-kernel").arg(self.linux.join("vmlinuz"));
        // On a busy host the kernel's check of its timer can fail for want of time, and panic.
        let mut options = String::from("console=ttyS0 quiet no_timer_check intel_iommu=on");
        match boot {
            Boot::Initramfs(file) => {
                qemu.args(["-no-reboot", "-initrd", file]);
            }
            Boot::Disk(file) => {
                // The kernel has NVMe built in, so it needs no initramfs.
                qemu.args([
                    "-drive",
                    &format!("file={file},if=none,id=disk,format=raw,cache=unsafe"),
                ]);
                qemu.args(["-device", "nvme,drive=disk,serial=root,addr=8"]);
                options += " root=/dev/nvme0n1 rootwait rw iommu=pt systemd.show_status=error";
            }
        }
        qemu.args(["-append", &options]);
        qemu
    }
}

impl Qemu {
    fn command(&self) -> Command {
        match self {
            Self::System(program) => Command::new(program),
            Self::Private(root) => {
                // It may need a newer C library than the system's, so its own loader starts it.
                let libraries = root.join("usr/lib/x86_64-linux-gnu");
                let mut qemu = Command::new(libraries.join("ld-linux-x86-64.so.2"));
                qemu.env("QEMU_MODULE_DIR", libraries.join("qemu"));
                qemu.arg("--library-path").arg(libraries).arg(root.join("usr/bin").join(QEMU));
                for firmware in ["usr/share/qemu", "usr/share/seabios"] {
                    qemu.arg("-L").arg(root.join(firmware));
                }
                qemu
            }
        }
    }

    fn has_vfio_user(&self) -> bool {
        let devices = self.command().args(["-device", "help"]).read();
        devices.is_ok_and(|devices| devices.contains("\"vfio-user-pci\""))
    }
}

/// Takes the few files that the guest needs out of their packages. Returns their folder.
fn assemble_linux(archive: &Archive, scratch: &Path) -> Result<PathBuf> {
    let package = archive.first_dependency("linux-image-cloud-amd64")?;
    let release = package.strip_prefix("linux-image-").context("an odd name for a kernel")?;
    let kernel = archive.unpack(&package)?;
    let busybox = archive.unpack("busybox-static")?.join("usr/bin/busybox");

    let linux = scratch.join("linux");
    let (bin, modules) = (linux.join("root/bin"), linux.join("root/lib/modules").join(release));
    fs::create_dir_all(&bin)?;
    fs::create_dir_all(&modules)?;
    fs::copy(kernel.join(format!("boot/vmlinuz-{release}")), linux.join("vmlinuz"))
        .with_context(|| format!("{package} holds no kernel"))?;
    fs::copy(&busybox, bin.join("busybox"))?;
    for module in MODULES {
        let name = module.rsplit('/').next().unwrap_or(module);
        Command::new(&busybox)
            .arg("xzcat")
            .arg(kernel.join(format!("usr/lib/modules/{release}/kernel/{module}.ko.xz")))
            .stdout(File::create(modules.join(format!("{name}.ko")))?)
            .run()?;
    }

    let udev = archive.unpack_whole("udev", debian::SUITE)?;
    fs::copy(udev.join("usr/bin/udevadm"), bin.join("udevadm"))?;
    fs::create_dir_all(linux.join("root/usr/lib"))?;
    for libraries in ["usr/lib/x86_64-linux-gnu", "usr/lib64"] {
        fs::rename(udev.join(libraries), linux.join("root").join(libraries))?;
    }
    Ok(linux)
}
