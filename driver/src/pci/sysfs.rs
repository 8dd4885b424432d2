//! PCI addresses, and what sysfs says of the functions behind them.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use uenic_regs::pci::{DEVICE_ID, VENDOR_ID};

use crate::{Error, Result};

pub(crate) const SYSFS_ROOT: &str = "/sys";
/// The kernel driver that a card must be bound to.
pub(crate) const VFIO_DRIVER: &str = "vfio-pci";

/// Where a function is on the PCI bus. It prints as sysfs spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PciAddress {
    domain: u32,
    bus: u32,
    device: u32,
    function: u32,
}

impl PciAddress {
    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str, max: u32| {
            // `from_str_radix` alone would accept a sign.
            let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|&value| is_hex && value <= max)
        };
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Some(Self {
            domain: hex(domain, u32::MAX)?,
            bus: hex(bus, 0xFF)?,
            device: hex(device, 0x1F)?,
            function: hex(function, 7)?,
        })
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "{text:?} is not a PCI address; write one as 0000:03:00.0 or 03:00.0"
            ))
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// A card on this host's PCI bus.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardListing {
    /// Its PCI address, such as `0000:03:00.0`, which is also the name to open it by.
    pub address: String,
    /// The kernel driver that it is bound to. It can be opened only under `vfio-pci`.
    pub driver: Option<String>,
    /// `None` when the IOMMU is off.
    pub iommu_group: Option<u32>,
    /// The NUMA node nearest to it, if the platform says.
    pub numa_node: Option<u32>,
}

/// Lists this host's cards in order of address, bound or not. It needs no privileges, and finds
/// none on a host without a PCI bus.
pub fn cards() -> Result<Vec<CardListing>> {
    cards_under(Path::new(SYSFS_ROOT))
}

pub(crate) fn cards_under(sysfs: &Path) -> Result<Vec<CardListing>> {
    let folder = sysfs.join("bus/pci/devices");
    let mut functions = match SysfsFunction::all_in(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.map_err(Error::os(format!("list {}", folder.display())))?,
    };
    functions.retain(|function| function.identity() == Some((VENDOR_ID, DEVICE_ID)));
    let listing = |card: SysfsFunction| CardListing {
        address: card.address.to_string(),
        driver: card.driver(),
        iommu_group: card.iommu_group(),
        // A platform that does not know writes -1.
        numa_node: card.attribute("numa_node").and_then(|node| node.parse().ok()),
    };
    Ok(functions.into_iter().map(listing).collect())
}

/// Whether `driver` is vfio-pci or a vendor's variant of it.
pub(crate) fn is_vfio(driver: &str) -> bool {
    driver.contains("vfio")
}

/// A function's folder in sysfs. It may be unplugged at any time, so any answer may be missing.
pub(crate) struct SysfsFunction {
    pub(crate) address: PciAddress,
    pub(crate) path: PathBuf,
}

impl SysfsFunction {
    pub(crate) fn at(sysfs: &Path, address: PciAddress) -> Self {
        Self { address, path: sysfs.join(format!("bus/pci/devices/{address}")) }
    }

    fn all_in(folder: &Path) -> io::Result<Vec<Self>> {
        let mut functions = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if let Some(address) = entry.file_name().to_str().and_then(PciAddress::parse) {
                functions.push(Self { address, path: entry.path() });
            }
        }
        functions.sort_by_key(|function| function.address);
        Ok(functions)
    }

    /// The vendor id and the device id.
    pub(crate) fn identity(&self) -> Option<(u16, u16)> {
        let id = |name| u16::from_str_radix(self.attribute(name)?.strip_prefix("0x")?, 16).ok();
        id("vendor").zip(id("device"))
    }

    pub(crate) fn driver(&self) -> Option<String> {
        self.link_name("driver")
    }

    pub(crate) fn iommu_group(&self) -> Option<u32> {
        self.link_name("iommu_group")?.parse().ok()
    }

    /// The others in its IOMMU group whose drivers keep that group for the kernel, with those
    /// drivers.
    pub(crate) fn group_rivals(&self) -> Vec<(PciAddress, String)> {
        let is_harmless =
            |driver: &str| is_vfio(driver) || matches!(driver, "pci-stub" | "pcieport");
        let members = Self::all_in(&self.path.join("iommu_group/devices")).unwrap_or_default();
        let rival =
            |member: Self| Some((member.address, member.driver().filter(|d| !is_harmless(d))?));
        members
            .into_iter()
            .filter(|member| member.address != self.address)
            .filter_map(rival)
            .collect()
    }

    /// Fails unless it is there, and is a uenic card.
    pub(crate) fn check_identity(&self) -> Result<()> {
        let cause = match self.identity() {
            Some((VENDOR_ID, DEVICE_ID)) => return Ok(()),
            Some((vendor, device)) => format!(
                "this is not a uenic card: its PCI id is {vendor:04x}:{device:04x}, \
                 not {VENDOR_ID:04x}:{DEVICE_ID:04x}"
            ),
            None => "there is no such PCI device".into(),
        };
        let remedy = "`uenic list` shows this host's cards".into();
        Err(Error::NotFound { device: self.address.to_string(), cause, remedy })
    }

    /// Its IOMMU group, without which VFIO cannot have it.
    pub(crate) fn require_group(&self) -> Result<u32> {
        self.iommu_group().ok_or_else(|| {
            self.unavailable(
                "the device is in no IOMMU group, so the IOMMU is off",
                "turn on VT-d, AMD-Vi or the SMMU in the host's firmware, and on Intel boot with \
                 intel_iommu=on; `uenic doctor` tells which is missing",
            )
        })
    }

    pub(crate) fn unavailable(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
        let device = self.address.to_string();
        Error::Unavailable { device, cause: cause.into(), remedy: remedy.into() }
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.path.join(name)).ok()?.trim().into())
    }

    pub(crate) fn link_name(&self, name: &str) -> Option<String> {
        Some(fs::read_link(self.path.join(name)).ok()?.file_name()?.to_str()?.into())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    pub(crate) const CARD: (u16, u16) = (VENDOR_ID, DEVICE_ID);
    pub(crate) const OTHER: (u16, u16) = (0x8086, 0x10D3);

    /// Adds a function to a made-up sysfs, and returns its folder.
    pub(crate) fn plug(
        sysfs: &Path,
        address: &str,
        (vendor, device): (u16, u16),
        driver: Option<&str>,
        group: Option<u32>,
    ) -> PathBuf {
        let path = sysfs.join("bus/pci/devices").join(address);
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join("vendor"), format!("{vendor:#06x}\n")).unwrap();
        fs::write(path.join("device"), format!("{device:#06x}\n")).unwrap();
        fs::write(path.join("numa_node"), "-1\n").unwrap();
        if let Some(driver) = driver {
            symlink(format!("../../drivers/{driver}"), path.join("driver")).unwrap();
        }
        if let Some(group) = group {
            let group = sysfs.join(format!("kernel/iommu_groups/{group}"));
            fs::create_dir_all(group.join("devices")).unwrap();
            symlink(&path, group.join("devices").join(address)).unwrap();
            symlink(group, path.join("iommu_group")).unwrap();
        }
        path
    }

    #[test]
    fn an_address_reads_with_or_without_its_domain_in_either_case() {
        for (text, canonical) in [
            ("0000:03:00.0", "0000:03:00.0"),
            ("AF:1f.7", "0000:af:1f.7"),
            ("000A:0b:0C.1", "000a:0b:0c.1"),
            ("10000:01:00.0", "10000:01:00.0"),
        ] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn anything_else_is_refused_with_an_example() {
        let shapes = ["", "03:00", "03.0", ":03:00.0", "0:0:03:00.0", "../03:00.0", "+3:00.0"];
        for text in shapes.into_iter().chain(["100:00.0", "03:20.0", "03:00.8", "0g:00.0"]) {
            let error = text.parse::<PciAddress>().unwrap_err();
            assert!(error.to_string().contains("0000:03:00.0"), "{error}");
        }
    }

    #[test]
    fn only_cards_are_listed_and_in_order() {
        let sysfs = tempfile::tempdir().unwrap();
        let bound = plug(sysfs.path(), "0000:81:00.0", CARD, Some("vfio-pci"), Some(12));
        fs::write(bound.join("numa_node"), "1\n").unwrap();
        plug(sysfs.path(), "0000:04:00.0", OTHER, Some("e1000e"), Some(3));
        plug(sysfs.path(), "0000:03:00.0", CARD, None, None);

        let expected = [
            CardListing {
                address: "0000:03:00.0".into(),
                driver: None,
                iommu_group: None,
                numa_node: None,
            },
            CardListing {
                address: "0000:81:00.0".into(),
                driver: Some("vfio-pci".into()),
                iommu_group: Some(12),
                numa_node: Some(1),
            },
        ];
        assert_eq!(cards_under(sysfs.path()).unwrap(), expected);
    }

    #[test]
    fn a_host_without_a_pci_bus_has_no_cards() {
        assert_eq!(cards_under(tempfile::tempdir().unwrap().path()).unwrap(), []);
    }
}
