//! A card, driven through its registers.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use memmap2::MmapRaw;
use tock_registers::LocalRegisterCopy;
use tock_registers::interfaces::{Readable, Writeable};
use uenic_firmware_iface::{self as iface, Doorbell};
use uenic_regs::{Bus, Registers, control, doorbell, identity};

use super::Nic;
use crate::clock::Clock;
use crate::pci::Function;
use crate::{Error, HostCounters, Port, Result};

const RESET_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RESET_POLL: Duration = Duration::from_micros(10);
const LONGEST_RESET_POLL: Duration = Duration::from_millis(10);
const GONE: &str = "the card reads as all ones, so it has left the bus or lost power";

type Status = LocalRegisterCopy<u32, control::STATUS::Register>;

pub(crate) struct Card {
    function: Box<dyn Function>,
    clock: Arc<dyn Clock>,
    register_reads: AtomicU64,
    doorbell_writes: AtomicU64,
    arm_writes: AtomicU64,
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
    /// Checks that `function` is a card that this driver knows, and resets it.
    pub(crate) fn open(function: Box<dyn Function>, name: &str) -> Result<Self> {
        let card = Self {
            clock: function.clock(),
            function,
            register_reads: AtomicU64::new(0),
            doorbell_writes: AtomicU64::new(0),
            arm_writes: AtomicU64::new(0),
        };
        let unavailable = |(cause, remedy): (String, &str)| Error::Unavailable {
            device: name.to_owned(),
            cause,
            remedy: remedy.to_owned(),
        };
        card.identify().and_then(|()| card.boot()).map_err(unavailable)?;
        Ok(card)
    }

    fn regs(&self) -> Registers<'_, Self> {
        Registers::new(self)
    }

    fn identify(&self) -> Result<(), (String, &'static str)> {
        match self.regs().identity().magic().get() {
            identity::MAGIC_RESET => {}
            u32::MAX => return Err((GONE.into(), "check its power and its link")),
            other => {
                let cause =
                    format!("its first register reads {other:#010x}, so it is no uenic card");
                return Err((cause, "check the device's name and its bitstream"));
            }
        }
        let known = identity::VERSION::MAJOR.read(identity::VERSION_RESET);
        match self.regs().identity().version().read(identity::VERSION::MAJOR) {
            major if major == known => Ok(()),
            major => {
                let cause =
                    format!("its register map is version {major}, but this driver knows {known}");
                Err((cause, "use a driver of the card's release"))
            }
        }
    }

    fn boot(&self) -> Result<(), (String, &'static str)> {
        self.reset_until(|status| status.is_set(control::STATUS::READY))
            .map_err(|cause| (cause, "power-cycle the card"))?;
        match self.regs().control().interface().read(control::INTERFACE::MAJOR) {
            major if major == u32::from(iface::VERSION_MAJOR) => Ok(()),
            major => {
                let known = iface::VERSION_MAJOR;
                let cause =
                    format!("its firmware speaks interface {major}, but this driver knows {known}");
                Err((cause, "use a driver and firmware of one release"))
            }
        }
    }

    fn status(&self) -> Result<Status, String> {
        match self.regs().control().status().extract() {
            status if status.get() == u32::MAX => Err(GONE.into()),
            status => Ok(status),
        }
    }

    /// Resets the card, and waits until the reset is over and `done` holds.
    fn reset_until(&self, done: impl Fn(Status) -> bool) -> Result<(), String> {
        self.regs().control().reset().write(control::RESET::REQUEST::SET);
        let deadline = self.clock.now() + RESET_TIMEOUT;
        let mut pause = FIRST_RESET_POLL;
        loop {
            let now = self.clock.now();
            let status = self.status()?;
            if !status.is_set(control::STATUS::RESETTING) && done(status) {
                return Ok(());
            }
            if now >= deadline {
                let status = status.get();
                return Err(format!(
                    "it did not come out of reset within {RESET_TIMEOUT:?} (status {status:#x})"
                ));
            }
            self.clock.sleep(&[], now + pause);
            pause = LONGEST_RESET_POLL.min(pause * 2);
        }
    }
}

impl Nic for Card {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        self.function.allocate(len_bytes)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.function.unmap(iova, len_bytes)
    }

    fn vectors(&self) -> &[OwnedFd] {
        self.function.vectors()
    }

    fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    fn start(&self, admin_iova: u64) {
        self.regs().admin().address_low().set(admin_iova as u32);
        self.regs().admin().address_high().set((admin_iova >> 32) as u32);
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
        let status = self.status()?;
        if status.is_set(control::STATUS::DMA_FAULT) {
            let control = self.regs().control();
            let high = u64::from(control.fault_address_high().get());
            let address = high << 32 | u64::from(control.fault_address_low().get());
            return Err(format!("the IOMMU refused the card's access to {address:#x}"));
        }
        if !status.is_set(control::STATUS::READY) {
            return Err("the card's firmware has stopped".into());
        }
        Ok(())
    }

    fn stop(&self) {
        // Bus mastering goes off either way, which is all that a card that will not reset leaves us.
        let _ = self.reset_until(|_| true);
        self.function.stop_dma();
    }

    fn registers(&self) -> Option<&dyn Bus> {
        Some(self)
    }

    fn port(&self) -> Result<Port> {
        crate::port::read(self)
    }

    fn set_port(&self, settings: &Port) -> Result<()> {
        crate::port::write(self, settings)
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        counters.register_reads = self.register_reads.load(Relaxed);
        counters.doorbell_writes = self.doorbell_writes.load(Relaxed);
        counters.arm_writes = self.arm_writes.load(Relaxed);
    }
}
