//! The ways to reach a card's PCIe function: the kernel's VFIO, vfio-user, and the simulator.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use memmap2::MmapRaw;
use uenic_regs::Bus;

use crate::Result;
use crate::clock::Clock;

/// One PCIe function. It is ready when opened: memory decoding and bus mastering are on, and
/// every MSI-X vector is bound. Dropping it ends all DMA.
pub(crate) trait Function: Bus + Send + Sync {
    /// Makes zeroed memory that the card can read and write. `len_bytes` is a multiple of the
    /// page size. Returns it with its IOVA.
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)>;

    /// Takes back one whole allocation. After `Ok` the card cannot reach that memory.
    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()>;

    /// An eventfd for each MSI-X vector; at least one. The driver only watches them for edges,
    /// and never reads them.
    fn vectors(&self) -> &[OwnedFd];

    /// Turns bus mastering off for good: the last resort against a card that will not reset.
    fn stop_dma(&self);

    fn clock(&self) -> Arc<dyn Clock>;

    /// Seeds the transport's choices. It differs from call to call; a simulator's is replayable.
    fn seed(&self) -> u64 {
        random_seed()
    }
}

pub(crate) fn random_seed() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(std::time::SystemTime::now())
}
