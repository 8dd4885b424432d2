//! Moving a function to vfio-pci and back.

use std::path::PathBuf;

use uenic_regs::pci::{DEVICE_ID, VENDOR_ID};

use super::Host;
use super::records::{self, Attachment};
use crate::pci::sysfs::{SysfsFunction, VFIO_DRIVER};
use crate::{Error, Result};

/// vfio-pci is of no use without it, yet does not depend on it.
pub(super) const IOMMU_MODULE: &str = "vfio_iommu_type1";

/// How to [`bind`](super::bind) a card.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BindOptions {
    persist: bool,
    force: bool,
    owner: Option<u32>,
}

impl BindOptions {
    /// Binds it again at every boot, by a udev rule, and gives it to the same owner.
    pub fn persist(self, persist: bool) -> Self {
        Self { persist, ..self }
    }

    /// Takes a device that is no uenic card, such as another in a card's IOMMU group. Every other
    /// refusal stands.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Gives the node of the card's IOMMU group to the user with this id, who can then open it.
    pub fn owner(self, user: u32) -> Self {
        Self { owner: Some(user), ..self }
    }
}

/// How to [`unbind`](super::unbind) a card.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UnbindOptions {
    force: bool,
}

impl UnbindOptions {
    /// Takes a device that is no uenic card even if `bind` never had it, and leaves a device with
    /// no driver if its former one will not have it. A device that is in use is still refused.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }
}

/// How [`bind`](super::bind) or [`unbind`](super::unbind) left a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binding {
    /// Its PCI address.
    pub address: String,
    /// The driver that it has now.
    pub driver: Option<String>,
    /// The driver that it had before the call.
    pub previous_driver: Option<String>,
    /// Whether it is bound to vfio-pci at every boot.
    pub persistent: bool,
    /// While it is bound, the node of its IOMMU group.
    pub node: Option<PathBuf>,
    /// The id of the user who owns that node.
    pub owner: Option<u32>,
}

impl Host<'_> {
    pub(super) fn bind(&self, device: &str, options: &BindOptions) -> Result<Binding> {
        let function = &self.choose(device)?;
        // First, since a mistyped address is better told of this than of a way to insist.
        self.check_host_can_spare(function)?;
        let identity = admit(function, options.force)?;
        let node = self.group_node(function.require_group()?);
        let has_udev = ["etc/udev", "run/udev"].iter().any(|folder| self.path(folder).exists());
        if options.persist && !has_udev {
            return Err(function.unavailable(
                "this host has no udev, so a rule would not bind the device at boot",
                "nothing was changed; have the host's start-up scripts run `uenic bind`",
            ));
        }

        let _lock = self.lock(function)?;
        let before = Attachment::of(function);
        let is_bound = before.driver.as_deref() == Some(VFIO_DRIVER);
        let _claim = if is_bound { None } else { self.claim(function)? };
        let (note, rule) = (self.note(function.address), self.rule(function.address));
        self.change(function, |change| {
            // A `bind` or an `unbind` that was killed half-way has left the true former driver.
            let is_half_way =
                before.driver.is_none() || before.driver_override == Attachment::vfio().driver;
            if !(is_bound || is_half_way && note.exists()) {
                change.write(&note, Some(&before.to_line()))?;
            }
            change.attach(&Attachment::vfio())?;
            if !self.path("sys/module").join(IOMMU_MODULE).exists() {
                self.load(IOMMU_MODULE)?;
            }
            if let Some(user) = options.owner {
                change.give(&node, user)?;
            }
            if options.persist || options.owner.is_some() && rule.exists() {
                let owner = self.kernel.owner(&node).ok().filter(|&user| user != 0);
                let former = self.former(function)?;
                let text = records::rule_text(function.address, identity, former.as_ref(), owner);
                change.write(&rule, Some(&text))?;
            }
            Ok(())
        })?;
        Ok(self.binding(function, before))
    }

    pub(super) fn unbind(&self, device: &str, options: &UnbindOptions) -> Result<Binding> {
        let function = &self.choose(device)?;
        let (note, rule) = (self.note(function.address), self.rule(function.address));
        if !note.exists() && !rule.exists() {
            admit(function, options.force)?;
        }

        let _lock = self.lock(function)?;
        let before = Attachment::of(function);
        let is_bound = before.driver.as_deref() == Some(VFIO_DRIVER);
        let former = self.former(function)?;
        let _claim = if is_bound { self.claim(function)? } else { None };
        self.change(function, |change| {
            if let Some(former) = former.as_ref().filter(|_| is_bound) {
                // After a reboot only the rule has it, and this process may die half-way.
                change.write(&note, Some(&former.to_line()))?;
            }
            change.write(&rule, None)?;
            let is_half_way = |former: &Attachment| {
                note.exists() && (before.driver.is_none() || before.driver == former.driver)
            };
            match former {
                // It was taken out of the host, and only its rule was left.
                _ if function.identity().is_none() => {}
                Some(former) if is_bound || is_half_way(&former) => match change.attach(&former) {
                    Err(_) if options.force => change.attach(&Attachment::default())?,
                    Err(error) => {
                        let cause = format!("{error}, and --force would leave it with no driver");
                        return Err(Error::Unsupported(cause));
                    }
                    Ok(()) => {}
                },
                _ if is_bound => change.let_kernel_choose()?,
                // Somebody has chosen another driver since, and it stays.
                _ => {
                    let driver_override =
                        before.driver_override.clone().filter(|name| name != VFIO_DRIVER);
                    change.attach(&Attachment { driver_override, ..before.clone() })?;
                }
            }
            change.write(&note, None)
        })?;
        Ok(self.binding(function, before))
    }

    fn choose(&self, device: &str) -> Result<SysfsFunction> {
        if device != "auto" {
            return device.parse().map(|address| self.function(address)).map_err(|_| {
                Error::InvalidArgument(format!(
                    "{device:?} is not a PCI address, and only a card on the PCI bus has a driver \
                     to change; `uenic list` shows this host's cards"
                ))
            });
        }
        let cards: Vec<_> = self.cards()?.into_iter().map(|card| card.address).collect();
        match &cards[..] {
            [only] => Ok(self.function(only.parse()?)),
            [] => Err(Error::NotFound {
                device: device.into(),
                cause: "this host has no uenic card".into(),
                remedy: "the devices sim and udp:IP work without one, and need no binding".into(),
            }),
            several => Err(Error::Unavailable {
                device: device.into(),
                cause: format!("this host has several cards: {}", several.join(", ")),
                remedy: "name one by its address".into(),
            }),
        }
    }

    fn binding(&self, function: &SysfsFunction, before: Attachment) -> Binding {
        let driver = function.driver();
        let group = function.iommu_group().filter(|_| driver.as_deref() == Some(VFIO_DRIVER));
        let node = group.map(|group| self.group_node(group));
        Binding {
            address: function.address.to_string(),
            driver,
            previous_driver: before.driver,
            persistent: self.rule(function.address).exists(),
            owner: node.as_ref().and_then(|node| self.kernel.owner(node).ok()),
            node,
        }
    }
}

/// Returns the function's ids if it is a card, or with `force` if it is there at all.
fn admit(function: &SysfsFunction, force: bool) -> Result<(u16, u16)> {
    match (function.identity(), function.check_identity()) {
        (Some(identity), _) if force => Ok(identity),
        (Some(_), Err(Error::NotFound { device, cause, remedy })) => Err(Error::NotFound {
            device,
            cause,
            remedy: remedy + ", and --force takes any device",
        }),
        (_, checked) => checked.map(|()| (VENDOR_ID, DEVICE_ID)),
    }
}
