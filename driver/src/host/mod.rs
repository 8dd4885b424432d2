//! Setting a host up for a card: [`bind`] it to vfio-pci, [`unbind`] it again, and
//! [`diagnose`] what is still in the way.
//!
//! This serves the `uenic` command, and is no part of the API.
//!
//! ```no_run
//! use uenic::host::{self, BindOptions};
//!
//! // As root. `auto` is the one card that the host has.
//! let card = host::bind("auto", &BindOptions::default().owner(1000).persist(true))?;
//! println!("user 1000 can now open {}", card.address);
//! # Ok::<(), uenic::Error>(())
//! ```

mod binding;
mod change;
mod dependents;
mod doctor;
mod kernel;
mod records;
mod routes;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

pub use self::binding::{BindOptions, Binding, UnbindOptions};
pub use self::doctor::{Check, Verdict};
use self::kernel::{Kernel, Linux};
pub(crate) use self::kernel::{locked_bytes, memlock_limit_bytes};
use crate::device::target::Target;
use crate::pci::sysfs::{self, PciAddress, SysfsFunction};
use crate::{CardListing, Result};

/// Hands a card to vfio-pci, loading that if need be, and remembers the driver that it had.
/// `device` is a PCI address, or `auto` for the host's one card. It needs root.
///
/// It refuses a device that carries routes, holds a disk or is open in some process. If a step
/// fails, the device is put back as it was. A card that is bound already is not disturbed.
pub fn bind(device: &str, options: &BindOptions) -> Result<Binding> {
    Host::this().bind(device, options)
}

/// Undoes [`bind`], also from another process, and after a reboot if the binding was to
/// [persist](BindOptions::persist). A card that was bound by hand goes to whichever driver the
/// kernel chooses. It needs root, and refuses a card that is open.
pub fn unbind(device: &str, options: &UnbindOptions) -> Result<Binding> {
    Host::this().unbind(device, options)
}

/// Checks the host and `device`, which is any name that [`Device::open`](crate::Device::open)
/// takes. With `auto` it checks every card, or on a host with none the UDP fallback.
///
/// What is wrong is in the checks; only a name that makes no sense is an error. It changes no
/// setting and leaves an owner alone, but opening a card that has none resets it.
pub fn diagnose(device: &str) -> Result<Vec<Check>> {
    Host::this().diagnose(device)
}

/// Fails unless `device` is spelled as a device's name is. Nothing is opened.
pub fn check_name(device: &str) -> Result<()> {
    // Parsing this one chooses a card, and fails if there are several.
    if device == "auto" { Ok(()) } else { Target::parse(device).map(drop) }
}

/// Whether the card is bound again at every boot.
pub fn is_persistent(card: &CardListing) -> bool {
    card.address.parse().is_ok_and(|address| Host::this().rule(address).exists())
}

/// A host's files and its kernel. Tests make up both.
struct Host<'a> {
    root: &'a Path,
    kernel: &'a dyn Kernel,
}

impl Host<'_> {
    fn this() -> Self {
        Self { root: Path::new("/"), kernel: &Linux }
    }

    fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    fn cards(&self) -> Result<Vec<CardListing>> {
        sysfs::cards_under(&self.path("sys"))
    }

    fn function(&self, address: PciAddress) -> SysfsFunction {
        SysfsFunction::at(&self.path("sys"), address)
    }

    fn driver_folder(&self, driver: &str) -> PathBuf {
        self.path("sys/bus/pci/drivers").join(driver)
    }

    fn group_node(&self, group: u32) -> PathBuf {
        self.path(format!("dev/vfio/{group}"))
    }
}

/// The names in a folder, in order; none if it cannot be read.
fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}
