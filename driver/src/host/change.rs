//! The steps that change a function's driver, taken as a whole or not at all.

use std::io;
use std::path::{Path, PathBuf};

use super::Host;
use super::records::{self, Attachment};
use crate::pci::sysfs::{SysfsFunction, VFIO_DRIVER};
use crate::{Error, Result};

/// How things stood before a step, for when a later one fails.
enum Undo {
    File(PathBuf, Option<Vec<u8>>),
    Attachment(Attachment),
    Owner(PathBuf, u32),
}

/// The steps taken on one function.
pub(super) struct Change<'a> {
    host: &'a Host<'a>,
    function: &'a SysfsFunction,
    undo: Vec<Undo>,
}

impl Host<'_> {
    /// Takes `steps`, and if one fails undoes them all.
    pub(super) fn change(
        &self,
        function: &SysfsFunction,
        steps: impl FnOnce(&mut Change) -> Result<()>,
    ) -> Result<()> {
        let mut change = Change { host: self, function, undo: Vec::new() };
        let Err(error) = steps(&mut change) else { return Ok(()) };
        // Stopping at a failure keeps the note of the former driver, which is undone last.
        let undone = change.undo.into_iter().rev().try_for_each(|step| match step {
            Undo::File(path, contents) => records::replace(&path, contents.as_deref()),
            Undo::Attachment(attachment) => self.attach(function, &attachment),
            Undo::Owner(node, user) => self.set_owner(&node, user),
        });
        let remedy = match undone {
            Ok(()) => "the device is as it was; see `dmesg` and `uenic doctor`".into(),
            Err(second) => format!(
                "putting it back failed too ({second}); see `dmesg`, then run `uenic -d {} unbind`",
                function.address
            ),
        };
        Err(function.unavailable(error.to_string(), remedy))
    }

    fn attach(&self, function: &SysfsFunction, wanted: &Attachment) -> Result<()> {
        let address = &function.address.to_string();
        let set_override = |name: &Option<String>| {
            if Attachment::of(function).driver_override == *name {
                return Ok(());
            }
            self.store(&function.path.join("driver_override"), name.as_deref().unwrap_or(""))
        };
        if let Some(driver) =
            wanted.driver.as_ref().filter(|name| !self.driver_folder(name).exists())
        {
            self.load(wanted.module.as_ref().unwrap_or(driver))?;
        }
        if function.driver() != wanted.driver {
            // First, so that no other driver can take the function while it has none.
            set_override(&wanted.driver)?;
            if function.driver().is_some() {
                self.store(&function.path.join("driver/unbind"), address)?;
            }
            if let Some(driver) = &wanted.driver {
                let stored = self.kernel.store(&self.driver_folder(driver).join("bind"), address);
                // The write's result and the outcome differ if udev is probing at the same time.
                if function.driver() != wanted.driver {
                    let cause = stored.err().unwrap_or_else(|| io::Error::other("it declined"));
                    return Err(Error::os(format!("give the device to {driver}"))(cause));
                }
            }
        }
        set_override(&wanted.driver_override)
    }

    fn store(&self, attribute: &Path, value: &str) -> Result<()> {
        self.kernel
            .store(attribute, value)
            .map_err(Error::os(format!("write {}", attribute.display())))
    }

    pub(super) fn load(&self, module: &str) -> Result<()> {
        self.kernel
            .run("modprobe", &[module])
            .map_err(Error::os(format!("load the module {module}")))
    }

    fn set_owner(&self, node: &Path, user: u32) -> Result<()> {
        if self.path("run/udev").exists() {
            // udev may yet set a new node's owner. One that is slow is no reason to stop.
            let _ = self.kernel.run("udevadm", &["settle", "--timeout=5"]);
        }
        let action = format!("give {} to user {user}", node.display());
        self.kernel.set_owner(node, user).map_err(Error::os(action))
    }
}

impl Change<'_> {
    pub(super) fn write(&mut self, path: &Path, text: Option<&str>) -> Result<()> {
        let (old, new) = (records::read(path)?, text.map(str::as_bytes));
        if old.as_deref() != new {
            records::replace(path, new)?;
            self.undo.push(Undo::File(path.into(), old));
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, wanted: &Attachment) -> Result<()> {
        // The node goes with vfio-pci, and would come back as root's.
        if let Some(node) = self.function.iommu_group().map(|group| self.host.group_node(group))
            && let Ok(user) = self.host.kernel.owner(&node)
        {
            self.undo.push(Undo::Owner(node, user));
        }
        self.undo.push(Undo::Attachment(Attachment::of(self.function)));
        self.host.attach(self.function, wanted)
    }

    pub(super) fn let_kernel_choose(&mut self) -> Result<()> {
        self.attach(&Attachment::default())?;
        let probe = self.host.path("sys/bus/pci/drivers_probe");
        self.host.store(&probe, &self.function.address.to_string())?;
        // vfio-pci takes it again if it was told the card's id.
        match self.function.driver().as_deref() {
            Some(VFIO_DRIVER) => self.attach(&Attachment::default()),
            _ => Ok(()),
        }
    }

    pub(super) fn give(&mut self, node: &Path, user: u32) -> Result<()> {
        let old =
            self.host.kernel.owner(node).map_err(Error::os(format!("find {}", node.display())))?;
        self.host.set_owner(node, user)?;
        self.undo.push(Undo::Owner(node.into(), old));
        Ok(())
    }
}
