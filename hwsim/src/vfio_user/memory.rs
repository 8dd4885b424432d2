//! The files that hold a client's DMA memory.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::SealFlags;
use rustix::io::Errno;

/// Each file takes one of the 65,530 mappings that Linux gives a process.
const MAX_FILES: usize = 16_384;

/// Maps each file once, whole, and keeps no descriptor. QEMU sends its guest's RAM anew with every
/// page, so a descriptor or a mapping for each would soon run out.
#[derive(Default)]
pub(super) struct ClientMemory {
    /// By device, inode and size. The card's IOMMU owns the mappings.
    files: HashMap<(u64, u64, usize), Weak<MmapRaw>>,
}

impl ClientMemory {
    /// Returns the mapping of a file that has at least `needed_bytes`.
    pub(super) fn map(
        &mut self,
        file: &OwnedFd,
        needed_bytes: usize,
    ) -> Result<Arc<MmapRaw>, Errno> {
        // Touching a page past the end raises SIGBUS, so the end must never come nearer.
        if !rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(Errno::PERM);
        }
        let stat = rustix::fs::fstat(file)?;
        let file_bytes = usize::try_from(stat.st_size).ok().filter(|&size| size >= needed_bytes);
        let file_bytes = file_bytes.ok_or(Errno::INVAL)?;

        let key = (stat.st_dev, stat.st_ino, file_bytes);
        if let Some(memory) = self.files.get(&key).and_then(Weak::upgrade) {
            return Ok(memory);
        }
        if self.files.len() == MAX_FILES {
            self.files.retain(|_, memory| memory.strong_count() > 0);
        }
        if self.files.len() == MAX_FILES {
            return Err(Errno::NOSPC);
        }
        let memory = MmapOptions::new().len(file_bytes).map_raw(file);
        let memory =
            Arc::new(memory.map_err(|e| Errno::from_io_error(&e).unwrap_or(Errno::INVAL))?);
        self.files.insert(key, Arc::downgrade(&memory));
        Ok(memory)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::sealed_file;
    use super::*;

    #[test]
    fn a_file_is_mapped_once_however_often_it_is_sent() {
        let (mut memory, file) = (ClientMemory::default(), sealed_file(8192));
        let first = memory.map(&file, 4096).unwrap();
        assert!(Arc::ptr_eq(&first, &memory.map(&file.try_clone().unwrap(), 8192).unwrap()));
        assert!(!Arc::ptr_eq(&first, &memory.map(&sealed_file(8192), 8192).unwrap()));

        rustix::fs::ftruncate(&file, 16384).unwrap();
        assert_eq!(memory.map(&file, 16384).unwrap().len(), 16384);
    }

    #[test]
    fn only_files_in_use_count_against_the_limit() {
        let mut memory = ClientMemory::default();
        let mut map_one = || memory.map(&sealed_file(4096), 4096);
        let mut in_use: Vec<_> = (0..MAX_FILES).map(|_| map_one().unwrap()).collect();
        assert_eq!(map_one().err(), Some(Errno::NOSPC));
        in_use.pop();
        assert!(map_one().is_ok());
    }
}
