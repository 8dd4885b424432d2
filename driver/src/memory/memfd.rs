//! Memory that another process maps too.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use memmap2::{Advice, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags};

use crate::{Error, Result};

/// Zeroed pages in a file that is sealed, so that neither process can make the other's mapping
/// raise SIGBUS.
pub(crate) struct SharedPages {
    pub(crate) file: OwnedFd,
    pub(crate) memory: Arc<MmapRaw>,
}

impl SharedPages {
    pub(crate) fn new(len_bytes: usize) -> Result<Self> {
        let make = || {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = rustix::fs::memfd_create("uenic-dma", flags)?;
            rustix::fs::ftruncate(&file, len_bytes as u64)?;
            let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
            rustix::fs::fcntl_add_seals(&file, seals)?;
            io::Result::Ok(Self { memory: map(&file)?, file })
        };
        make().map_err(Error::os(format!("allocate {len_bytes} bytes of DMA memory")))
    }
}

/// Maps all of a file, in this process and not in its children.
pub(crate) fn map(file: impl AsFd) -> io::Result<Arc<MmapRaw>> {
    let memory = MmapRaw::map_raw(&file.as_fd())?;
    memory.advise(Advice::DontFork)?;
    Ok(Arc::new(memory))
}
