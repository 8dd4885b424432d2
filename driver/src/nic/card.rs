//! A card, driven through its registers.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use memmap2::MmapRaw;
use tock_registers::interfaces::{Readable, Writeable};
use uenic_firmware_iface::{self as iface, Doorbell};
use uenic_regs::control::STATUS;
use uenic_regs::{Bus, Registers, boot, control, doorbell, identity, param};

use super::Nic;
use super::reboot::TrialEnd;
use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::Clock;
use crate::nic::status::{self, Trouble};
use crate::pci::Function;
use crate::security::Cipher;
use crate::{Hindrance, HostCounters, Port, Result, lock};

pub(crate) struct Card {
    function: Box<dyn Function>,
    clock: Arc<dyn Clock>,
    /// A manager drives it with one device after another, so a stop is not for good.
    is_reused: bool,
    /// `boot.CAUSE.COUNT` when the firmware became ready.
    reboots: AtomicU32,
    /// What the firmware was told, or zero. A reset clears the register.
    admin_iova: AtomicU64,
    trial_end: TrialEnd,
    settings: Mutex<Settings>,
    /// Why bus mastering was turned off under a running device.
    cut_off: OnceLock<String>,
    pinned_bytes: AtomicU64,
    register_reads: AtomicU64,
    doorbell_writes: AtomicU64,
    arm_writes: AtomicU64,
}

/// What the device counts on, and the card forgets if it loses power.
#[derive(Default)]
struct Settings {
    port: Option<Port>,
    /// Each register's offset and value.
    parameters: Vec<(u32, u32)>,
}

impl Bus for Card {
    fn read32(&self, offset: u32) -> u32 {
        self.register_reads.fetch_add(1, Relaxed);
        self.function.read32(offset)
    }

    fn write32(&self, offset: u32, value: u32) {
        self.function.write32(offset, value);
    }
}

impl Card {
    /// Checks that `function` is a card that this driver knows. That needs no firmware.
    pub(crate) fn for_application(function: Box<dyn Function>, name: &str) -> Result<Self> {
        let card = Self {
            clock: function.clock(),
            function,
            is_reused: false,
            reboots: AtomicU32::new(0),
            admin_iova: AtomicU64::new(0),
            cut_off: OnceLock::new(),
            trial_end: TrialEnd::default(),
            settings: Mutex::default(),
            pinned_bytes: AtomicU64::new(0),
            register_reads: AtomicU64::new(0),
            doorbell_writes: AtomicU64::new(0),
            arm_writes: AtomicU64::new(0),
        };
        card.identify().map_err(|trouble| trouble.on(name))?;
        Ok(card)
    }

    pub(crate) fn for_manager(function: Box<dyn Function>, name: &str) -> Result<Self> {
        Ok(Self { is_reused: true, ..Self::for_application(function, name)? })
    }

    /// Accesses through this are not counted as the driver's.
    pub(crate) fn function(&self) -> &dyn Function {
        &*self.function
    }

    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes.load(Relaxed)
    }

    pub(crate) fn runs_recovery_image(&self) -> bool {
        self.regs().boot().state().read(boot::STATE::SLOT) == status::RECOVERY_IMAGE
    }

    fn regs(&self) -> Registers<'_, Self> {
        Registers::new(self)
    }

    fn identify(&self) -> Result<(), Trouble> {
        let identity = self.regs().identity();
        let (magic, version) = (identity.magic().get(), identity.version().extract());
        let known = identity::VERSION::MAJOR.read(identity::VERSION_RESET);
        let (cause, remedy) = match (magic, version.read(identity::VERSION::MAJOR)) {
            (identity::MAGIC_RESET, major) if major == known => return Ok(()),
            _ if version.get() == u32::MAX => return Err(Trouble::gone()),
            (identity::MAGIC_RESET, major) => (
                format!("its register map is version {major}, but this driver knows {known}"),
                "use a driver of the card's release",
            ),
            (other, _) => (
                format!("its first register reads {other:#010x}, so it is no uenic card"),
                "check the device's name and its bitstream",
            ),
        };
        Err(Trouble { cause, remedy })
    }

    /// Resets the card, and waits until its DMA has ended.
    pub(crate) fn reset(&self) -> Result<(), Trouble> {
        self.admin_iova.store(0, Relaxed);
        self.regs().control().reset().write(control::RESET::REQUEST::SET);
        status::await_reset(self, &*self.clock).map(drop)
    }

    /// Waits for the firmware, also through a boot, and checks that this driver can talk to it.
    pub(crate) fn await_firmware(&self) -> Result<(), Trouble> {
        if !status::await_boot(self, &*self.clock)?.is_set(STATUS::READY) {
            return Err(status::why_stopped(self));
        }
        self.reboots.store(self.regs().boot().cause().read(boot::CAUSE::COUNT), Relaxed);
        self.trial_end.refresh(self.boot());
        let major = self.regs().control().interface().read(control::INTERFACE::MAJOR);
        let known = u32::from(iface::VERSION_MAJOR);
        status::read(self)?;
        if major == known {
            return Ok(());
        }
        Err(Trouble {
            cause: format!("its firmware speaks interface {major}, but this driver knows {known}"),
            remedy: "use a driver and firmware of one release",
        })
    }

    /// Leaves the firmware ready for a new admin queue.
    pub(crate) fn restart(&self) -> Result<(), Trouble> {
        self.reset()?;
        self.await_firmware()
    }

    fn has_forgotten_us(&self) -> bool {
        let admin = self.regs().admin();
        self.admin_iova.load(Relaxed) != 0
            && admin.address_high().get() == 0
            && admin.address_low().get() == 0
    }

    fn restore_settings(&self) -> Result<()> {
        let settings = lock(&self.settings);
        let Some(port) = &settings.port else { return Ok(()) };
        if self.port()?.register_values()? != port.register_values()? {
            crate::device::port::write(self, port)?;
        }
        settings.parameters.iter().for_each(|&(offset, value)| self.write32(offset, value));
        Ok(())
    }
}

impl Nic for Card {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let allocation = self.function.allocate(len_bytes)?;
        self.pinned_bytes.fetch_add(len_bytes as u64, Relaxed);
        Ok(allocation)
    }

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        let iova = self.function.share(pages)?;
        self.pinned_bytes.fetch_add(pages.memory.len() as u64, Relaxed);
        Ok(iova)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.function.unmap(iova, len_bytes)?;
        self.pinned_bytes.fetch_sub(len_bytes as u64, Relaxed);
        Ok(())
    }

    fn lend(&self, memory: Foreign) -> Result<Option<u64>> {
        self.function.lend(memory).map(Some)
    }

    fn take_back(&self, iova: u64, len_bytes: usize) {
        // The application will reuse the memory, so a card that keeps it must lose the bus.
        if let Err(error) = self.function.take_back(iova, len_bytes) {
            self.function.stop_dma();
            let _ = self.cut_off.set(format!(
                "the card was taken off the bus, as it could still reach the application's memory: {error}"
            ));
        }
    }

    fn vectors(&self) -> &[OwnedFd] {
        self.function.vectors()
    }

    fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    fn start(&self, admin_iova: u64) {
        let mut settings = lock(&self.settings);
        settings.port = settings.port.take().or_else(|| self.port().ok());
        self.regs().admin().address_low().set(admin_iova as u32);
        self.regs().admin().address_high().set((admin_iova >> 32) as u32);
        self.admin_iova.store(admin_iova, Relaxed);
    }

    fn ring(&self, bell: Doorbell) {
        match bell {
            Doorbell::Send(_) | Doorbell::Receive(_) => self.doorbell_writes.fetch_add(1, Relaxed),
            Doorbell::Arm(_) => self.arm_writes.fetch_add(1, Relaxed),
            Doorbell::Admin => 0,
        };
        self.regs().doorbell().ring().write(doorbell::RING::NUMBER.val(bell.number().into()));
    }

    fn check(&self) -> Result<(), String> {
        if let Some(cause) = self.cut_off.get() {
            return Err(cause.clone());
        }
        let boot_cause = self.regs().boot().cause().extract();
        let status = status::read(self).map_err(|gone| gone.cause)?;
        let cause = if status.is_set(STATUS::DMA_FAULT) {
            let control = self.regs().control();
            let high = u64::from(control.fault_address_high().get());
            let address = high << 32 | u64::from(control.fault_address_low().get());
            format!("the IOMMU refused the card's access to {address:#x}")
        } else if boot_cause.read(boot::CAUSE::COUNT) != self.reboots.load(Relaxed) {
            let reason = status::boot_reason(boot_cause.read(boot::CAUSE::REASON));
            format!("the card has rebooted, because {reason}")
        } else if status.is_set(STATUS::STOPPED) {
            status::why_stopped(self).cause
        } else if !status.is_set(STATUS::READY) || self.has_forgotten_us() {
            "the card's firmware has stopped: the card was reset, or lost power".into()
        } else {
            return Ok(());
        };
        Err(cause + " (see `uenic health`)")
    }

    fn can_restart(&self) -> bool {
        !self.is_reused && self.cut_off.get().is_none()
    }

    fn restart(&self) -> Result<(), String> {
        Card::restart(self).map_err(|trouble| trouble.cause)?;
        self.restore_settings().map_err(|error| error.to_string())
    }

    fn trial_is_ending(&self) -> bool {
        self.can_restart() && self.trial_end.is_near(self.boot())
    }

    fn note_parameters(&self) {
        let offsets =
            (param::WINDOW_OFFSET..=param::BASE_ROUND_TRIP_OFFSET).step_by(size_of::<u32>());
        let parameters = offsets.map(|offset| (offset, self.read32(offset))).collect();
        if status::read(self).is_ok() {
            lock(&self.settings).parameters = parameters;
        }
    }

    fn stop(&self) {
        // Bus mastering is all that a card that will not reset leaves us.
        if self.reset().is_err() || !self.is_reused {
            self.function.stop_dma();
        }
    }

    fn registers(&self) -> Option<&dyn Bus> {
        Some(self)
    }

    fn cipher(&self) -> Option<&dyn Cipher> {
        (self.capacity() > 0).then_some(self)
    }

    fn hindrances(&self) -> Vec<Hindrance> {
        self.function.hindrances()
    }

    fn port(&self) -> Result<Port> {
        crate::device::port::read(self)
    }

    fn set_port(&self, settings: &Port) -> Result<()> {
        let mut remembered = lock(&self.settings);
        crate::device::port::write(self, settings)?;
        remembered.port = Some(settings.clone());
        Ok(())
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        counters.register_reads = self.register_reads.load(Relaxed);
        counters.doorbell_writes = self.doorbell_writes.load(Relaxed);
        counters.arm_writes = self.arm_writes.load(Relaxed);
    }
}
