//! Checks that the host is set up for a card, and turns each refusal into a cause and a remedy.

use std::fmt::Display;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use vfio_ioctls::VfioError;

use crate::pci::sysfs::{PciAddress, SysfsFunction, VFIO_DRIVER};
use crate::{Error, Result};

const SEE_DOCTOR: &str = "`uenic doctor` checks the whole set-up";

/// A card that is bound to vfio-pci, and whose device nodes exist.
pub(super) struct BoundCard {
    name: String,
    function: SysfsFunction,
    group: u32,
    /// `/dev/vfio`.
    nodes: PathBuf,
}

/// What a process has pinned, when the kernel refuses it more.
pub(super) struct Pinned {
    /// For this card.
    pub(super) mappings: usize,
    /// For any purpose, if the kernel says.
    pub(super) bytes: Option<u64>,
    pub(super) limit_bytes: Option<u64>,
}

impl BoundCard {
    /// `sysfs` and `dev` are where those file systems are mounted.
    pub(super) fn find(sysfs: &Path, dev: &Path, address: PciAddress) -> Result<Self> {
        let name = address.to_string();
        let function = SysfsFunction::at(sysfs, address);
        function.check_identity()?;
        let group = function.require_group()?;
        let card = Self { name, function, group, nodes: dev.join("vfio") };
        card.check_driver()?;
        card.check_nodes()?;
        Ok(card)
    }

    fn check_driver(&self) -> Result<()> {
        let cause = match self.function.driver().as_deref() {
            Some(VFIO_DRIVER) => return Ok(()),
            Some(other) => format!("the card is bound to {other}, not to {VFIO_DRIVER}"),
            None => format!("the card is not bound to {VFIO_DRIVER}"),
        };
        Err(self.not_set_up(cause, format!("as root, run `uenic -d {} bind`", self.name)))
    }

    fn check_nodes(&self) -> Result<()> {
        if self.nodes.join(format!("noiommu-{}", self.group)).exists() {
            return Err(self.not_set_up(
                "VFIO is in no-IOMMU mode, where nothing confines the card's DMA",
                "turn the IOMMU on, and load vfio without enable_unsafe_noiommu_mode",
            ));
        }
        // A node that we may not even look at is left for `open` to explain.
        let is_missing = |node: &PathBuf| matches!(node.try_exists(), Ok(false));
        match [self.container_node(), self.group_node()].into_iter().find(is_missing) {
            Some(node) => Err(self.not_set_up(
                format!("{} is missing", node.display()),
                format!(
                    "mount devtmpfs on /dev or, in a container, pass in {} and {}",
                    self.container_node().display(),
                    self.group_node().display()
                ),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn sysfs_path(&self) -> &Path {
        &self.function.path
    }

    fn container_node(&self) -> PathBuf {
        self.nodes.join("vfio")
    }

    fn group_node(&self) -> PathBuf {
        self.nodes.join(self.group.to_string())
    }

    /// `vfio-ioctls` keeps it to itself. A group can be open only once.
    pub(super) fn group_descriptor(&self) -> Option<RawFd> {
        let is_group = |entry: &fs::DirEntry| {
            fs::read_link(entry.path()).is_ok_and(|file| file == self.group_node())
        };
        let entry = fs::read_dir("/proc/self/fd").ok()?.flatten().find(is_group)?;
        entry.file_name().to_str()?.parse().ok()
    }

    pub(super) fn unavailable(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
        self.function.unavailable(cause, remedy)
    }

    /// A host that lacks one thing often lacks the next as well.
    fn not_set_up(&self, cause: impl Into<String>, remedy: impl Display) -> Error {
        self.unavailable(cause, format!("{remedy}; {SEE_DOCTOR}"))
    }

    /// Explains why the container or the device would not open.
    pub(super) fn open_error(&self, error: VfioError) -> Error {
        let forbidden = |node: PathBuf, command: String| Error::Forbidden {
            device: self.name.clone(),
            cause: format!("this user may not open {}", node.display()),
            remedy: format!("as root, run `{command}`; {SEE_DOCTOR}"),
        };
        match error {
            VfioError::OpenContainer(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                let command = format!("chmod 666 {}", self.container_node().display());
                forbidden(self.container_node(), command)
            }
            VfioError::OpenGroup(cause, _) if cause.kind() == io::ErrorKind::PermissionDenied => {
                let user = rustix::process::geteuid().as_raw();
                forbidden(self.group_node(), format!("uenic -d {} bind --user {user}", self.name))
            }
            VfioError::OpenGroup(cause, _) if cause.kind() == io::ErrorKind::ResourceBusy => {
                Error::InUse {
                    device: self.name.clone(),
                    cause: format!("the card is in use: IOMMU group {} has an owner", self.group),
                    remedy: format!(
                        "stop the process that `fuser {}` names",
                        self.group_node().display()
                    ),
                }
            }
            VfioError::GroupViable => self.not_set_up(
                format!("IOMMU group {} is not viable{}", self.group, self.group_rivals()),
                "unbind the group's other devices or bind them to vfio-pci, or move the card to \
                 a slot with a group of its own",
            ),
            VfioError::VfioExtension => self.not_set_up(
                "the kernel offers no type 1 IOMMU to VFIO",
                "as root, run `modprobe vfio_iommu_type1`",
            ),
            VfioError::ContainerSetIOMMU(cause) if cause.errno() == libc::EPERM => self.not_set_up(
                "the IOMMU does not remap interrupts, so the kernel refuses VFIO",
                "turn on interrupt remapping in the host's firmware, and boot without \
                     intremap=off",
            ),
            other => Error::os(format!("open {} through VFIO", self.name))(io::Error::other(other)),
        }
    }

    /// Names the members of the group whose drivers keep it for the kernel.
    fn group_rivals(&self) -> String {
        let rival = |(address, driver)| format!(", {address} is bound to {driver}");
        let rivals: String = self.function.group_rivals().into_iter().map(rival).collect();
        rivals.replacen(',', ":", 1)
    }

    /// Explains why `len_bytes` could not be mapped for DMA.
    pub(super) fn map_error(&self, error: VfioError, len_bytes: usize, pinned: Pinned) -> Error {
        let errno = match &error {
            VfioError::IommuDmaMap(cause) => Some(cause.errno()),
            _ => None,
        };
        // Otherwise the host is simply short of memory.
        let is_passed =
            |&limit: &u64| pinned.bytes.is_none_or(|bytes| bytes + len_bytes as u64 > limit);
        match (errno, pinned.limit_bytes.filter(is_passed)) {
            (Some(libc::ENOMEM), Some(limit_bytes)) => self.not_set_up(
                format!(
                    "pinning {} KiB more for DMA would pass the memlock limit of {} KiB{}",
                    len_bytes >> 10,
                    limit_bytes >> 10,
                    pinned
                        .bytes
                        .map_or(String::new(), |it| format!(", with {} KiB locked", it >> 10))
                ),
                "raise it with `ulimit -l`, memlock in /etc/security/limits.conf, or \
                 LimitMEMLOCK= in a systemd unit",
            ),
            (Some(libc::ENOSPC), _) => self.unavailable(
                format!(
                    "the kernel's limit on the number of DMA mappings is reached, at {}",
                    pinned.mappings
                ),
                "drop some foreign buffers, cut many buffers from one region, or raise \
                 /sys/module/vfio_iommu_type1/parameters/dma_entry_limit and open the card again",
            ),
            (Some(libc::EFAULT), _) => Error::InvalidArgument(format!(
                "the kernel cannot pin these {len_bytes} bytes for DMA; they must be mapped, and if \
                 the card may write them, be writable and no shared mapping of a file on disk"
            )),
            _ => Error::os(format!("map {len_bytes} bytes for DMA"))(
                errno.map_or_else(|| io::Error::other(error), io::Error::from_raw_os_error),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pci::sysfs::tests::{CARD, OTHER, plug};

    const ADDRESS: &str = "0000:03:00.0";

    /// A made-up host, with sysfs and the device nodes in one folder.
    struct Host(tempfile::TempDir);

    impl Host {
        fn with(id: (u16, u16), driver: Option<&str>, group: Option<u32>, nodes: &[&str]) -> Self {
            let root = tempfile::tempdir().unwrap();
            plug(root.path(), ADDRESS, id, driver, group);
            for node in nodes {
                fs::create_dir_all(root.path().join("vfio")).unwrap();
                fs::write(root.path().join("vfio").join(node), "").unwrap();
            }
            Self(root)
        }

        fn ready() -> Self {
            Self::with(CARD, Some(VFIO_DRIVER), Some(7), &["vfio", "7"])
        }

        fn find(&self, address: &str) -> Result<BoundCard> {
            BoundCard::find(self.0.path(), self.0.path(), address.parse().unwrap())
        }

        fn refusal(&self) -> Error {
            self.find(ADDRESS).err().unwrap()
        }
    }

    #[track_caller]
    fn assert_explains(error: Error, expected_kind: &str, in_cause: &str, in_remedy: &str) {
        let (kind, cause, remedy) = match &error {
            Error::NotFound { cause, remedy, .. } => ("not found", cause, remedy),
            Error::Forbidden { cause, remedy, .. } => ("forbidden", cause, remedy),
            Error::InUse { cause, remedy, .. } => ("in use", cause, remedy),
            Error::Unavailable { cause, remedy, .. } => ("unavailable", cause, remedy),
            other => panic!("no remedy in {other:?}"),
        };
        assert_eq!(kind, expected_kind, "{error}");
        assert!(cause.contains(in_cause) && remedy.contains(in_remedy), "{error}");
    }

    fn os(errno: i32) -> io::Error {
        io::Error::from_raw_os_error(errno)
    }

    #[test]
    fn a_wrong_address_points_to_the_list() {
        let absent = Host::ready().find("04:00.0").err().unwrap();
        assert_explains(absent, "not found", "no such PCI device", "uenic list");
        let foreign = Host::with(OTHER, Some(VFIO_DRIVER), Some(7), &["vfio", "7"]).refusal();
        assert_explains(foreign, "not found", "its PCI id is 8086:10d3", "uenic list");
    }

    #[test]
    fn a_host_without_an_iommu_is_told_to_turn_it_on() {
        let off = Host::with(CARD, None, None, &[]).refusal();
        assert_explains(off, "unavailable", "no IOMMU group", "intel_iommu=on");
        let faked = Host::with(CARD, Some(VFIO_DRIVER), Some(7), &["vfio", "noiommu-7"]).refusal();
        assert_explains(faked, "unavailable", "no-IOMMU mode", "turn the IOMMU on");
    }

    #[test]
    fn a_card_without_vfio_pci_comes_with_the_command_that_binds_it() {
        let unbound = Host::with(CARD, None, Some(7), &[]).refusal();
        let bind = "as root, run `uenic -d 0000:03:00.0 bind`; `uenic doctor`";
        assert_explains(unbound, "unavailable", "not bound to vfio-pci", bind);
        let taken = Host::with(CARD, Some("uio_pci_generic"), Some(7), &[]).refusal();
        assert_explains(taken, "unavailable", "bound to uio_pci_generic", bind);
    }

    #[test]
    fn a_missing_device_node_is_named() {
        for (nodes, cause) in [(&[][..], "vfio/vfio is missing"), (&["vfio"], "vfio/7 is missing")]
        {
            let error = Host::with(CARD, Some(VFIO_DRIVER), Some(7), nodes).refusal();
            assert_explains(error, "unavailable", cause, "in a container");
        }
    }

    #[test]
    fn each_refusal_to_open_has_its_own_remedy() {
        let card = Host::ready().find(ADDRESS).unwrap();
        let group = |errno| VfioError::OpenGroup(os(errno), "7".into());
        let no_remapping = VfioError::ContainerSetIOMMU(os(libc::EPERM).into());
        for (error, kind, cause, remedy) in [
            (VfioError::OpenContainer(os(libc::EACCES)), "forbidden", "vfio/vfio", "chmod"),
            (group(libc::EACCES), "forbidden", "vfio/7", "bind --user"),
            (group(libc::EBUSY), "in use", "in use", "fuser"),
            (VfioError::VfioExtension, "unavailable", "type 1", "modprobe vfio_iommu_type1"),
            (no_remapping, "unavailable", "remap interrupts", "interrupt remapping"),
        ] {
            assert_explains(card.open_error(error), kind, cause, remedy);
        }
    }

    #[test]
    fn a_group_that_is_not_viable_names_the_devices_in_the_way() {
        let host = Host::ready();
        plug(host.0.path(), "0000:00:1c.0", OTHER, Some("pcieport"), Some(7));
        plug(host.0.path(), "0000:03:00.1", OTHER, Some("e1000e"), Some(7));
        plug(host.0.path(), "0000:03:00.2", OTHER, Some("nvme"), Some(7));
        let error = host.find(ADDRESS).unwrap().open_error(VfioError::GroupViable);
        let cause = "not viable: 0000:03:00.1 is bound to e1000e, 0000:03:00.2 is bound to nvme";
        assert_explains(error, "unavailable", cause, "unbind");
    }

    #[test]
    fn a_refused_mapping_names_the_limit_that_it_met() {
        let card = Host::ready().find(ADDRESS).unwrap();
        let refused = |errno, limit_bytes| {
            let pinned = Pinned { mappings: 65_535, bytes: Some(48 << 10), limit_bytes };
            card.map_error(VfioError::IommuDmaMap(os(errno).into()), 1 << 20, pinned)
        };
        let memlock = refused(libc::ENOMEM, Some(64 << 10));
        assert_explains(
            memlock,
            "unavailable",
            "memlock limit of 64 KiB, with 48 KiB",
            "ulimit -l",
        );
        let count = refused(libc::ENOSPC, Some(64 << 10));
        assert_explains(
            count,
            "unavailable",
            "DMA mappings is reached, at 65535",
            "dma_entry_limit",
        );
        for ample in [None, Some(2 << 20)] {
            assert!(matches!(refused(libc::ENOMEM, ample), Error::Os { .. }));
        }
        assert!(refused(libc::EFAULT, None).to_string().contains("must be mapped"));
    }
}
