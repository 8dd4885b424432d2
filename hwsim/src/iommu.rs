//! The model IOMMU, and every access to host memory.
//!
//! Other threads and processes write that memory at any time, so it is only ever copied through
//! raw pointers. The rings' protocols, not Rust's borrows, say whose turn it is.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use memmap2::MmapRaw;
use uenic_firmware::wire::TRAILER_BYTES;

/// Linux's VFIO has the same default.
const MAX_MAPPINGS: usize = 65_535;

/// Why memory was not mapped. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MapError {
    /// The range is empty, or runs past the end of the memory or of the address space.
    #[error("the range is empty, or runs past the end of its memory or of the address space")]
    BadRange,
    /// Part of the range is mapped already.
    #[error("the range overlaps the mapping at {iova:#x}; unmap that first")]
    Overlap {
        /// Where the other mapping starts.
        iova: u64,
    },
    /// The table is full.
    #[error("the card already has {MAX_MAPPINGS} mappings; unmap some, or map larger ranges")]
    Full,
}

/// The first address of an access that is not mapped, or not for writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refused(pub(crate) u64);

/// A card's access to the host's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DmaAccess {
    /// The address that the card gave.
    pub iova: u64,
    /// Where the bytes are in this process.
    pub addresses: Range<usize>,
    /// It writes them.
    pub is_write: bool,
    /// What it read, if that was one aligned word, as a ring's index is.
    pub word_read: Option<u32>,
}

/// Host memory that a card reaches by asking its owner. Each call says whether the owner allowed it.
pub trait IndirectMemory: Send + Sync {
    /// Copies the bytes at `iova` out.
    fn read(&self, iova: u64, into: &mut [u8]) -> bool;
    /// Copies bytes in. They have landed when this returns.
    fn write(&self, iova: u64, bytes: &[u8]) -> bool;
}

enum Backing {
    /// The mapping lies inside `memory`.
    Pages {
        memory: Arc<MmapRaw>,
        offset: usize,
        writable: bool,
    },
    Indirect(Arc<dyn IndirectMemory>),
}

struct Mapping {
    backing: Backing,
    /// Not zero.
    len: usize,
}

/// Where a part of an access lies.
enum Piece<'a> {
    At(*mut u8),
    Behind(&'a dyn IndirectMemory, u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub(crate) struct Iommu {
    by_iova: BTreeMap<u64, Mapping>,
    /// The next access fails, mapped or not.
    pub(crate) refuses_next: Cell<bool>,
    pub(crate) watcher: Option<Box<dyn Fn(DmaAccess) + Send>>,
}

impl Iommu {
    pub(crate) fn len(&self) -> usize {
        self.by_iova.len()
    }

    pub(crate) fn map(
        &mut self,
        iova: u64,
        memory: Arc<MmapRaw>,
        offset: usize,
        len: usize,
        writable: bool,
    ) -> Result<(), MapError> {
        offset.checked_add(len).filter(|&end| end <= memory.len()).ok_or(MapError::BadRange)?;
        self.insert(iova, len, Backing::Pages { memory, offset, writable })
    }

    pub(crate) fn map_indirect(
        &mut self,
        iova: u64,
        len: usize,
        memory: Arc<dyn IndirectMemory>,
    ) -> Result<(), MapError> {
        self.insert(iova, len, Backing::Indirect(memory))
    }

    fn insert(&mut self, iova: u64, len: usize, backing: Backing) -> Result<(), MapError> {
        let last = (len as u64).checked_sub(1).and_then(|span| iova.checked_add(span));
        let last = last.ok_or(MapError::BadRange)?;
        if let Some(iova) = self.last_overlap(iova, last) {
            return Err(MapError::Overlap { iova });
        }
        if self.by_iova.len() == MAX_MAPPINGS {
            return Err(MapError::Full);
        }
        self.by_iova.insert(iova, Mapping { backing, len });
        Ok(())
    }

    pub(crate) fn unmap(&mut self, iova: u64, len: u64) {
        let Some(span) = len.checked_sub(1) else { return };
        while let Some(start) = self.last_overlap(iova, iova.saturating_add(span)) {
            self.by_iova.remove(&start);
        }
    }

    /// The start of the highest mapping that holds any of `first..=last`.
    fn last_overlap(&self, first: u64, last: u64) -> Option<u64> {
        let (&start, mapping) = self.by_iova.range(..=last).next_back()?;
        (first.saturating_sub(start) < mapping.len as u64).then_some(start)
    }

    /// Calls `copy` for each mapping that an access crosses, with the part of the access that lies
    /// there. A host's address is valid for that many bytes during the call. `copy` may refuse.
    fn for_each_piece(
        &self,
        iova: u64,
        len: usize,
        access: Access,
        mut copy: impl FnMut(Piece<'_>, Range<usize>) -> bool,
    ) -> Result<(), Refused> {
        if len > 0 && self.refuses_next.take() {
            return Err(Refused(iova));
        }
        let mut done = 0;
        while done < len {
            let address = iova.checked_add(done as u64).ok_or(Refused(iova))?;
            let (start, mapping) =
                self.by_iova.range(..=address).next_back().ok_or(Refused(address))?;
            let skipped = usize::try_from(address - start).unwrap_or(usize::MAX);
            let room = mapping.len.saturating_sub(skipped);
            let piece = match &mapping.backing {
                _ if room == 0 => return Err(Refused(address)),
                Backing::Pages { writable: false, .. } if access == Access::Write => {
                    return Err(Refused(address));
                }
                Backing::Pages { memory, offset, .. } => {
                    Piece::At(memory.as_mut_ptr().wrapping_add(offset + skipped))
                }
                Backing::Indirect(memory) => Piece::Behind(&**memory, address),
            };
            let end = done + room.min(len - done);
            if !copy(piece, done..end) {
                return Err(Refused(address));
            }
            done = end;
        }
        Ok(())
    }

    fn show(
        &self,
        iova: u64,
        host: *mut u8,
        part: &Range<usize>,
        access: Access,
        word_read: Option<u32>,
    ) {
        if let Some(watcher) = &self.watcher {
            let (iova, addresses) =
                (iova + part.start as u64, host.addr()..host.addr() + part.len());
            watcher(DmaAccess { iova, addresses, is_write: access == Access::Write, word_read });
        }
    }

    /// Reads `len` bytes onto the end of `out`. An aligned four-byte read is atomic, and acquires
    /// what the host wrote before that word.
    pub(crate) fn append(&self, iova: u64, len: usize, out: &mut Vec<u8>) -> Result<(), Refused> {
        self.for_each_piece(iova, len, Access::Read, |piece, part| {
            let host = match piece {
                Piece::At(host) => host,
                Piece::Behind(memory, iova) => {
                    let start = out.len();
                    out.reserve(part.len() + TRAILER_BYTES);
                    out.resize(start + part.len(), 0);
                    return memory.read(iova, &mut out[start..]);
                }
            };
            if is_word(host, part.len()) {
                // SAFETY: `host` is aligned and valid for four bytes. A relaxed load is allowed
                // even on a read-only page.
                let word = unsafe { AtomicU32::from_ptr(host.cast()) }.load(Ordering::Relaxed);
                fence(Ordering::Acquire);
                self.show(iova, host, &part, Access::Read, Some(u32::from_le(word)));
                out.extend_from_slice(&word.to_ne_bytes());
            } else {
                self.show(iova, host, &part, Access::Read, None);
                // A frame is sealed after this, and growing again would copy it.
                out.reserve(part.len() + TRAILER_BYTES);
                // SAFETY: `host` is valid for this length, `out` has room for it and is the card's
                // own memory, and the copy initialises all that the new length takes in.
                unsafe {
                    ptr::copy_nonoverlapping(host, out.as_mut_ptr().add(out.len()), part.len());
                    out.set_len(out.len() + part.len());
                }
            }
            true
        })
    }

    /// An aligned four-byte write is atomic, and releases what the card wrote before it.
    pub(crate) fn write(&self, iova: u64, bytes: &[u8]) -> Result<(), Refused> {
        self.for_each_piece(iova, bytes.len(), Access::Write, |piece, part| {
            let bytes = &bytes[part.clone()];
            let host = match piece {
                Piece::At(host) => host,
                Piece::Behind(memory, iova) => return memory.write(iova, bytes),
            };
            self.show(iova, host, &part, Access::Write, None);
            if is_word(host, bytes.len())
                && let Ok(word) = bytes.try_into().map(u32::from_ne_bytes)
            {
                // SAFETY: `host` is aligned, valid for four bytes, and was mapped as writable.
                unsafe { AtomicU32::from_ptr(host.cast()) }.store(word, Ordering::Release);
            } else {
                // SAFETY: `host` is valid for this length and was mapped as writable, and `bytes`
                // is the card's own memory.
                unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), host, bytes.len()) };
            }
            true
        })
    }

    /// Writes the last word last.
    pub(crate) fn publish(&self, iova: u64, bytes: &[u8]) -> Result<(), Refused> {
        let (body, last) = bytes.split_at(bytes.len().saturating_sub(size_of::<u32>()));
        self.write(iova, body)?;
        self.write(iova.checked_add(body.len() as u64).ok_or(Refused(iova))?, last)?;
        // Each side sets a flag and then looks at the other's. Without this, both could miss.
        fence(Ordering::SeqCst);
        Ok(())
    }
}

fn is_word(host: *mut u8, len: usize) -> bool {
    len == size_of::<u32>() && host.cast::<AtomicU32>().is_aligned()
}
