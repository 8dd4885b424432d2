//! The ways to reach a card's PCIe function: the kernel's VFIO, vfio-user, and the simulator.

mod iova;
pub(crate) mod loans;
pub(crate) mod sysfs;
#[cfg(all(test, feature = "sim"))]
mod tests;
pub(crate) mod vfio;
pub(crate) mod vfio_user;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use memmap2::MmapRaw;
use rustix::event::EventfdFlags;
use uenic_regs::Bus;

use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::Clock;
use crate::{Error, Hindrance, Result};

/// Each vector costs a descriptor, and queues can share one.
const MAX_VECTORS: u32 = 64;

/// One PCIe function. It is ready when opened: memory decoding and bus mastering are on, and
/// every MSI-X vector is bound. Dropping it ends all DMA.
pub(crate) trait Function: Bus + Send + Sync {
    /// Reads the registers from `offset` on, in one exchange where each is costly.
    fn read_block(&self, offset: u32, words: &mut [u32]) {
        for (word, offset) in words.iter_mut().zip((offset..).step_by(size_of::<u32>())) {
            *word = self.read32(offset);
        }
    }

    /// Makes zeroed memory that the card can read and write. `len_bytes` is a multiple of the
    /// page size. Returns it with its IOVA.
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)>;

    /// Lets the card read and write pages that another process maps too. They count as one
    /// allocation. Returns its IOVA.
    fn share(&self, pages: &SharedPages) -> Result<u64>;

    /// Takes back one whole allocation. After `Ok` the card cannot reach that memory.
    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()>;

    /// Lets the card reach the application's memory, which is not empty. Returns its IOVA.
    fn lend(&self, memory: Foreign) -> Result<u64>;

    /// Ends a loan. After `Ok` the card cannot reach that memory.
    fn take_back(&self, iova: u64, len_bytes: usize) -> Result<()>;

    /// An eventfd for each MSI-X vector; at least one. The driver only watches them for edges,
    /// and never reads them.
    fn vectors(&self) -> &[OwnedFd];

    /// Turns bus mastering off for good: the last resort against a card that will not reset.
    fn stop_dma(&self);

    fn hindrances(&self) -> Vec<Hindrance> {
        Vec::new()
    }

    fn clock(&self) -> Arc<dyn Clock>;

    /// Seeds the transport's choices. It differs from call to call; a simulator's is replayable.
    fn seed(&self) -> u64 {
        random_seed()
    }
}

/// Makes an eventfd for each of the vectors that a function offers, within reason.
fn new_vectors(offered: u32) -> Result<Vec<OwnedFd>> {
    (0..offered.min(MAX_VECTORS))
        .map(|_| rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
        .collect::<Result<_, _>>()
        .map_err(Error::os("make an eventfd for an interrupt"))
}

pub(crate) fn random_seed() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(std::time::SystemTime::now())
}
