//! What the fuzz targets need of the driver's insides. None of this is part of the API.

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use memmap2::MmapRaw;
use uenic_regs::Bus;

use crate::device::target::Target;
use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::{Clock, HostTask};
use crate::pci::Function;
pub use crate::policy::fuzzing::{limit_lines, sample_state, state_file};
use crate::sim::Fabric;
use crate::{Backend, Device, Options, Result};

/// What a hello to a broker must say.
pub const BROKER_VERSION: u32 = crate::broker::VERSION;
/// The same on a control socket.
pub const CONTROL_VERSION: u32 = crate::control::VERSION;

/// The name as the driver spells it. Nothing is opened.
pub fn device_name(name: &str) -> Result<String> {
    Target::parse(name).map(|target| target.name())
}

/// Stands between a simulated card and its driver.
pub trait Liar: Send + Sync {
    /// The driver has memory for the card at `address`, which can be written through `file`.
    fn mapped(&self, address: usize, file: File);

    /// What a register reads as.
    fn register(&self, offset: u32, truth: u32) -> u32;

    /// The driver may be about to look at that memory.
    fn driver_wakes(&self);
}

/// Like [`Fabric::open_with`].
pub fn open_lying(
    fabric: &Fabric,
    card: usize,
    options: &Options,
    liar: Arc<dyn Liar>,
) -> Result<Device> {
    let function = Lying { honest: fabric.function(card)?, liar };
    Device::on_function(Box::new(function), Backend::Simulator, "lying card".into(), options)
}

struct Lying<T> {
    honest: T,
    liar: Arc<dyn Liar>,
}

impl Bus for Lying<Box<dyn Function>> {
    fn read32(&self, offset: u32) -> u32 {
        self.liar.register(offset, self.honest.read32(offset))
    }

    fn write32(&self, offset: u32, value: u32) {
        self.honest.write32(offset, value);
    }
}

impl Function for Lying<Box<dyn Function>> {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let pages = SharedPages::new(len_bytes)?;
        let iova = self.share(&pages)?;
        self.liar.mapped(pages.memory.as_ptr().addr(), pages.file.into());
        Ok((pages.memory, iova))
    }

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        self.honest.share(pages)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.honest.unmap(iova, len_bytes)
    }

    fn lend(&self, memory: Foreign) -> Result<u64> {
        self.honest.lend(memory)
    }

    fn take_back(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.honest.take_back(iova, len_bytes)
    }

    fn vectors(&self) -> &[OwnedFd] {
        self.honest.vectors()
    }

    fn stop_dma(&self) {
        self.honest.stop_dma();
    }

    fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(Lying { honest: self.honest.clock(), liar: Arc::clone(&self.liar) })
    }

    fn seed(&self) -> u64 {
        self.honest.seed()
    }
}

impl Clock for Lying<Arc<dyn Clock>> {
    fn now(&self) -> Duration {
        self.liar.driver_wakes();
        self.honest.now()
    }

    fn sleep(&self, fds: &[BorrowedFd<'_>], deadline: Duration) {
        self.honest.sleep(fds, deadline);
        self.liar.driver_wakes();
    }

    fn idle(&self) {
        self.honest.idle();
        self.liar.driver_wakes();
    }

    fn is_virtual(&self) -> bool {
        self.honest.is_virtual()
    }

    fn adopt(&self, task: Weak<dyn HostTask>) -> bool {
        self.honest.adopt(task)
    }
}
