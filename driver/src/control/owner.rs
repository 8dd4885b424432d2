//! Whoever holds a device, as all of its visits see it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use uenic_regs::pci::MSIX_TABLE_OFFSET;
use uenic_regs::{
    BAR_BYTES, admin, boot, control, doorbell, flash, flash_page, keys, otp, param, port, retained,
};

use super::claims::Claims;
use super::{Refusal, Welcome};
use crate::nic::{Card, Nic};
use crate::update::{self, Order, Outcome};
use crate::{Backend, Device, Error, Options, Port, Result};

const REBOOTED: &str = "the card was rebooted on an operator's request";

pub(crate) struct Owner {
    name: String,
    backend: Backend,
    card: Option<Arc<Card>>,
    pub(crate) is_application: bool,
    /// A view of an application's device, or the one that a manager has started for itself. The
    /// lock also keeps all visits but one from competing with the application.
    device: Mutex<Option<Device>>,
    /// How a manager starts one.
    options: Options,
    pub(crate) claims: Claims,
    /// The name of the broker that the application is.
    pub(crate) broker: OnceLock<String>,
}

/// # The device
impl Owner {
    pub(crate) fn application(device: &Device, card: Option<Arc<Card>>) -> Arc<Self> {
        let (info, mut view) = (device.info(), device.clone());
        view.shared = Arc::new(device.shared.view());
        let owner = Self::new(info.name, info.backend, card, Some(view), Options::default());
        Arc::new(Self { is_application: true, ..owner })
    }

    /// A manager, with either a card or a device on sockets.
    pub(crate) fn new(
        name: String,
        backend: Backend,
        card: Option<Arc<Card>>,
        device: Option<Device>,
        options: Options,
    ) -> Self {
        Self {
            name,
            backend,
            card,
            is_application: false,
            device: Mutex::new(device),
            options,
            claims: Claims::default(),
            broker: OnceLock::new(),
        }
    }

    pub(crate) fn welcome(&self) -> Welcome {
        let program = std::fs::read_to_string("/proc/self/comm");
        Welcome {
            name: self.name.clone(),
            backend: self.backend,
            is_application: self.is_application,
            program: program.as_deref().map_or("a program", str::trim_end).into(),
            broker: self.broker.get().cloned(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn card(&self) -> Result<&Arc<Card>> {
        self.card.as_ref().ok_or_else(|| Error::no_card(&self.name))
    }

    /// Runs `act` on the device, which a manager first starts if it must.
    pub(crate) fn with_device<T>(&self, act: impl FnOnce(&Device) -> Result<T>) -> Result<T> {
        let mut slot = self.device.lock();
        if let (Some(card), false) = (&self.card, self.is_application) {
            // Nobody else watches it, and the card may have rebooted since.
            if let (Some(device), Err(cause)) = (&*slot, card.check()) {
                device.shared.abort(&cause);
            }
            slot.take_if(|device| device.shared.has_failed());
        }
        match &mut *slot {
            Some(device) => act(device),
            vacant => {
                let (card, name) = (self.card()?, self.name.clone());
                // Looking at a card is no reason to restart firmware that has stopped.
                card.await_firmware().map_err(|trouble| trouble.on(&name))?;
                act(vacant.insert(Device::on_card(card, self.backend, name, &self.options)?))
            }
        }
    }

    /// Lends a manager's card to `act`, with no device on it.
    pub(crate) fn with_bare_card<T>(&self, act: impl FnOnce(&Arc<Card>) -> T) -> Result<T> {
        let (card, mut slot) = (self.card()?, self.device.lock());
        if let Some(device) = slot.take() {
            device.shared.abort("the card was reset for a self-test");
        }
        Ok(act(card))
    }

    /// Runs `act` as the only visit, without starting a device.
    pub(super) fn in_turn<T>(&self, act: impl FnOnce(Option<&Device>) -> T) -> T {
        act(self.device.lock().as_ref())
    }

    pub(super) fn port(&self) -> Result<Port> {
        match &self.card {
            Some(card) => card.port(),
            None => self.with_device(Device::port),
        }
    }

    pub(super) fn set_port(&self, port: &Port) -> Result<()> {
        self.in_turn(|device| match device {
            Some(device) if self.is_application || !device.shared.has_failed() => {
                device.set_port(port)
            }
            _ => {
                let card = self.card()?;
                card.set_port(port)?;
                // Firmware that no host drives reads its port only as it starts.
                card.reset().map_err(|trouble| trouble.on(&self.name))
            }
        })
    }
}

/// # Registers
impl Owner {
    pub(super) fn read(&self, offset: u32, count: usize) -> Result<Vec<u32>> {
        let card = self.card()?;
        check_range(offset, count)?;
        let mut words = vec![0; count];
        card.function().read_block(offset, &mut words);
        Ok(words)
    }

    pub(super) fn write(
        &self,
        visit: u64,
        offset: u32,
        words: &[u32],
        force: bool,
    ) -> Result<(), Refusal> {
        let card = self.card()?;
        check_range(offset, words.len())?;
        let writes = || (offset..).step_by(size_of::<u32>()).zip(words.iter().copied());
        if self.is_application && !force && writes().any(|(offset, _)| is_the_drivers(offset)) {
            let Welcome { program, .. } = self.welcome();
            return Err(Refusal::InUse {
                cause: format!(
                    "this would disturb the application that has the card open ({program}, process {}); nothing was done",
                    std::process::id()
                ),
                remedy: "stop it first, or insist with --force".into(),
            });
        }
        let restart = writes().find_map(|(offset, value)| restart_by(offset, value));
        let device = restart.map(|_| self.device.lock());
        // Held throughout, so that the lease cannot pass on between the check and the write.
        let needs_lease = writes().any(|(offset, _)| is_leased(offset));
        let unleased = needs_lease.then(|| self.claims.unless_leased(visit)).transpose()?;
        let write = move || {
            writes().for_each(|(offset, value)| card.function().write32(offset, value));
            drop(unleased);
        };
        match restart.and_then(|cause| self.outlasting(device.as_deref()?, cause)) {
            Some(device) => update::restart_under(&device.shared, write)?,
            None => write(),
        }
        Ok(())
    }

    pub(super) fn reboot(&self, visit: u64, order: Order) -> Result<Outcome, Refusal> {
        let (boot, device) = (self.card()?.boot(), self.device.lock());
        drop(self.claims.unless_leased(visit)?);
        let outcome = match self.outlasting(&device, REBOOTED) {
            Some(device) => update::switch(&device.shared, boot, order),
            None => {
                let launched = boot.launch(order.launch());
                launched.map(|()| Outcome::Rebooted).map_err(|trouble| trouble.on(&self.name))
            }
        };
        Ok(outcome?)
    }

    /// The device, if it is to outlast a restart of the firmware. Otherwise it fails for `cause`.
    fn outlasting<'a>(&self, device: &'a Option<Device>, cause: &str) -> Option<&'a Device> {
        let device = device.as_ref()?;
        if self.is_application && !device.shared.has_failed() {
            return Some(device);
        }
        device.shared.abort(cause);
        None
    }
}

fn check_range(offset: u32, words: usize) -> Result<()> {
    let end = u64::from(offset) + 4 * words as u64;
    let is_clear_of_msix = end <= MSIX_TABLE_OFFSET.into() || offset >= retained::OFFSET;
    if offset.is_multiple_of(4) && end <= BAR_BYTES.into() && is_clear_of_msix {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!(
        "there is no register at {offset:#x}: offsets are multiples of 4 below {BAR_BYTES:#x}, and {MSIX_TABLE_OFFSET:#x} to {:#x} is the kernel's",
        retained::OFFSET - 1
    )))
}

/// Whether an application's driver counts on being the only one to write there.
fn is_the_drivers(offset: u32) -> bool {
    matches!(
        offset,
        control::RESET_OFFSET
            | admin::ADDRESS_LOW_OFFSET
            | admin::ADDRESS_HIGH_OFFSET
            | port::MAC_LOW_OFFSET
            ..param::WINDOW_OFFSET | boot::REBOOT_OFFSET | doorbell::RING_OFFSET
    )
}

/// Whether a write there could spoil the work of the lease's holder.
fn is_leased(offset: u32) -> bool {
    matches!(
        offset,
        boot::REBOOT_OFFSET
            | boot::CONFIRM_OFFSET
            | flash::COMMAND_OFFSET
            | otp::VALUE_OFFSET
            | otp::PROGRAM_OFFSET
    ) || (flash_page::OFFSET..flash_page::OFFSET + flash_page::BYTES).contains(&offset)
}

/// What to tell the device, if this write restarts its firmware.
fn restart_by(offset: u32, value: u32) -> Option<&'static str> {
    match offset {
        control::RESET_OFFSET if control::RESET::REQUEST.is_set(value) => {
            Some("the card was reset on an operator's request")
        }
        boot::REBOOT_OFFSET if boot::REBOOT::KEY.read(value) == keys::REBOOT => Some(REBOOTED),
        _ => None,
    }
}
