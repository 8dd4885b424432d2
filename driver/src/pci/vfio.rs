//! A card on the PCI bus, through the kernel's VFIO.
//!
//! This uses containers and groups, because Debian's kernels are built without iommufd.
#![allow(unsafe_code)]

mod bar;
mod host;
mod ioctl;

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use memmap2::{Advice, MmapMut, MmapRaw};
use uenic_regs::Bus;
use uenic_regs::pci::{COMMAND_BUS_MASTER, COMMAND_MEMORY, COMMAND_OFFSET};
use vfio_bindings::bindings::vfio::{VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX};
use vfio_ioctls::{VfioContainer, VfioDevice, VfioError};

use self::bar::Bar;
use self::host::{BoundCard, Pinned};
use super::iova::{HUGE_PAGE_BYTES, IovaSpace};
use super::sysfs::{PciAddress, SYSFS_ROOT};
use super::{Function, MAX_VECTORS, new_vectors};
use crate::device::fork::Withheld;
use crate::dma::Foreign;
use crate::host::{locked_bytes, memlock_limit_bytes};
use crate::memory::memfd::SharedPages;
use crate::nic::clock::{Clock, WallClock};
use crate::{Error, Hindrance, Result, lock};

/// The kernel resets the function when this opens it, and again when this is dropped.
pub(crate) struct Vfio {
    // Before the descriptors are closed.
    _withheld: Vec<Withheld<RawFd>>,
    // Next, because the mapping keeps the device open and its group cannot close before it.
    bar: Bar,
    device: VfioDevice,
    container: Arc<VfioContainer>,
    card: BoundCard,
    iovas: Mutex<IovaSpace>,
    vectors: Vec<OwnedFd>,
    wanted_vectors: usize,
    clock: Arc<dyn Clock>,
}

impl Vfio {
    pub(crate) fn open(address: PciAddress) -> Result<Self> {
        let card = BoundCard::find(Path::new(SYSFS_ROOT), Path::new("/dev"), address)?;
        let container = Arc::new(VfioContainer::new(None).map_err(|e| card.open_error(e))?);
        let device = VfioDevice::new(card.sysfs_path(), container.clone(), false)
            .map_err(|error| card.open_error(error))?;
        // The container has an IOMMU to ask only once it holds a device.
        let ranges = ioctl::iova_ranges(&container)
            .map_err(Error::os(format!("ask which addresses the IOMMU of {address} maps")))?;

        // Touching the BAR with memory decoding off would raise SIGBUS.
        let enable = COMMAND_MEMORY | COMMAND_BUS_MASTER;
        write_command(&device, read_command(&device) | enable);
        let command = read_command(&device);
        if command == u16::MAX || command & enable != enable {
            return Err(card.unavailable(
                format!("the card does not answer (its PCI command register reads {command:#06x})"),
                "look for PCIe errors in the kernel's log, or power the host off and on",
            ));
        }
        let bar = Bar::map(&device).map_err(Error::os(format!("map BAR 0 of {address}")))?;

        let offered = device.get_irq_info(VFIO_PCI_MSIX_IRQ_INDEX).map_or(0, |irq| irq.count);
        let mut vectors = new_vectors(offered)?;
        ioctl::bind_vectors(&device, &mut vectors).map_err(|error| {
            card.unavailable(
                format!("none of its {offered} MSI-X vectors could be enabled: {error}"),
                "boot without pci=nomsi, or free some of those in /proc/interrupts",
            )
        })?;

        let iovas = Mutex::new(IovaSpace::new(ranges, rustix::param::page_size()));
        let descriptors = [device.as_raw_fd(), container.as_raw_fd()].into_iter();
        let _withheld = descriptors.chain(card.group_descriptor()).map(Withheld::new).collect();
        let (wanted_vectors, clock) = (offered.min(MAX_VECTORS) as usize, WallClock::shared());
        Ok(Self { _withheld, bar, device, container, card, iovas, vectors, wanted_vectors, clock })
    }

    fn map_error(&self, error: VfioError, len_bytes: usize, iovas: &IovaSpace) -> Error {
        let (bytes, limit_bytes) = (locked_bytes(), memlock_limit_bytes());
        self.card.map_error(error, len_bytes, Pinned { mappings: iovas.len(), bytes, limit_bytes })
    }

    fn map(&self, memory: &MmapRaw) -> Result<u64> {
        let (mut iovas, len_bytes) = (lock(&self.iovas), memory.len());
        let iova = iovas.reserve(self.card.name(), len_bytes)?;
        // SAFETY: the pages are reached only through raw pointers. The kernel pins them while they
        // are mapped, so they cannot be reused even if `memory` is dropped first.
        match unsafe { self.container.vfio_dma_map(iova, len_bytes, memory.as_mut_ptr()) } {
            Ok(()) => Ok(iova),
            Err(error) => {
                iovas.cancel(iova);
                Err(self.map_error(error, len_bytes, &iovas))
            }
        }
    }
}

/// How far into its page a range starts, and the length of the pages that hold it.
fn whole_pages(start: u64, len_bytes: usize) -> (u64, usize) {
    let page_bytes = rustix::param::page_size();
    let skipped_bytes = start % page_bytes as u64;
    (skipped_bytes, (skipped_bytes as usize + len_bytes).next_multiple_of(page_bytes))
}

fn read_command(device: &VfioDevice) -> u16 {
    // A failed read leaves the buffer as it was, and so looks like a card that has gone.
    let mut bytes = [0xFF; 2];
    device.region_read(VFIO_PCI_CONFIG_REGION_INDEX, &mut bytes, COMMAND_OFFSET.into());
    u16::from_le_bytes(bytes)
}

fn write_command(device: &VfioDevice, value: u16) {
    device.region_write(VFIO_PCI_CONFIG_REGION_INDEX, &value.to_le_bytes(), COMMAND_OFFSET.into());
}

impl Bus for Vfio {
    fn read32(&self, offset: u32) -> u32 {
        self.bar.read32(offset)
    }

    fn write32(&self, offset: u32, value: u32) {
        self.bar.write32(offset, value);
    }
}

impl Function for Vfio {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let memory: MmapRaw = MmapMut::map_anon(len_bytes)
            .map_err(Error::os(format!("allocate {len_bytes} bytes of DMA memory")))?
            .into();
        // Copy-on-write after a fork could otherwise part us from the pages that the card has.
        memory.advise(Advice::DontFork).map_err(Error::os("keep DMA memory from children"))?;
        if len_bytes >= HUGE_PAGE_BYTES {
            // Only saves IOTLB misses, and fails on a kernel without transparent huge pages.
            let _ = memory.advise(Advice::HugePage);
        }
        self.map(&memory).map(|iova| (Arc::new(memory), iova))
    }

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        self.map(&pages.memory)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        lock(&self.iovas).release(iova, len_bytes, || {
            let unmapped = self.container.vfio_dma_unmap(iova, len_bytes);
            unmapped.map_err(std::io::Error::other).map_err(Error::os("unmap DMA memory"))
        })
    }

    fn lend(&self, memory: Foreign) -> Result<u64> {
        let (skipped_bytes, len_bytes) =
            whole_pages(memory.start().addr() as u64, memory.len_bytes());
        let mut iovas = lock(&self.iovas);
        let iova = iovas.reserve(self.card.name(), len_bytes)?;
        ioctl::map_pages_of(&self.container, memory, iova, len_bytes).map_err(|error| {
            iovas.cancel(iova);
            self.map_error(VfioError::IommuDmaMap(error.into()), len_bytes, &iovas)
        })?;
        Ok(iova + skipped_bytes)
    }

    fn take_back(&self, iova: u64, len_bytes: usize) -> Result<()> {
        let (skipped_bytes, len_bytes) = whole_pages(iova, len_bytes);
        self.unmap(iova - skipped_bytes, len_bytes)
    }

    fn vectors(&self) -> &[OwnedFd] {
        &self.vectors
    }

    fn stop_dma(&self) {
        // Memory decoding stays on, because the BAR is still mapped.
        write_command(&self.device, read_command(&self.device) & !COMMAND_BUS_MASTER);
    }

    fn hindrances(&self) -> Vec<Hindrance> {
        let (given, wanted) = (self.vectors.len(), self.wanted_vectors);
        Vec::from_iter((given < wanted).then_some(Hindrance::FewVectors { given, wanted }))
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }
}

impl Drop for Vfio {
    fn drop(&mut self) {
        // Closing is not enough while a forked child holds a copy of the descriptor.
        self.stop_dma();
    }
}
