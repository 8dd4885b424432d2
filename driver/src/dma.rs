//! Memory that the device can reach, and the two ways the driver touches it: copies of ring
//! entries, and slices that one owner holds while the device does not.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use memmap2::{MmapRaw, UncheckedAdvice};
use uenic_firmware_iface::queue::{ENTRIES_OFFSET, MAX_DEPTH_LOG2};
use zerocopy::{FromBytes, IntoBytes, Unaligned};

use crate::device::fork::Origin;
use crate::memory::memfd::SharedPages;
use crate::nic::Nic;
use crate::ordering::{AtomicU32, device_barrier, fence, note_read, note_write};
use crate::{Error, Result};

/// Whole pages, mapped for the device until they are dropped.
pub(crate) struct Mapping {
    pages: Arc<MmapRaw>,
    pub(crate) iova: u64,
    pub(crate) len_bytes: usize,
    nic: Arc<dyn Nic>,
    origin: Origin,
}

/// What is mapped for `len_bytes`.
pub(crate) fn in_whole_pages(len_bytes: usize) -> Result<usize> {
    (len_bytes.max(1).checked_next_multiple_of(rustix::param::page_size()))
        .filter(|&rounded| isize::try_from(rounded).is_ok())
        .ok_or_else(|| {
            Error::InvalidArgument(format!("{len_bytes} bytes is more than can be mapped"))
        })
}

impl Mapping {
    fn new(nic: &Arc<dyn Nic>, len_bytes: usize) -> Result<Self> {
        let len_bytes = in_whole_pages(len_bytes)?;
        let (pages, iova) = nic.allocate(len_bytes)?;
        assert!(pages.len() >= len_bytes, "the back end allocated too little");
        Ok(Self { pages, iova, len_bytes, nic: Arc::clone(nic), origin: Origin::here() })
    }

    /// Also returns the file through which another process can map it.
    pub(crate) fn shared(nic: &Arc<dyn Nic>, len_bytes: usize) -> Result<(Self, OwnedFd)> {
        let len_bytes = in_whole_pages(len_bytes)?;
        let shared = SharedPages::new(len_bytes)?;
        let iova = nic.share(&shared)?;
        let (nic, origin) = (Arc::clone(nic), Origin::here());
        Ok((Self { pages: shared.memory, iova, len_bytes, nic, origin }, shared.file))
    }

    /// Frees shared pages although the other process may keep their file, which then reads as zeros.
    /// They may be charged to this process, and nothing else would bound them.
    pub(crate) fn discard(self) {
        // SAFETY: this process has no reference into pages that it shares.
        let _ = unsafe { self.pages.unchecked_advise(UncheckedAdvice::Remove) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // A child has other memory at these addresses, or none.
            std::mem::forget((Arc::clone(&self.pages), Arc::clone(&self.nic)));
        } else if self.nic.unmap(self.iova, self.len_bytes).is_err() {
            // The device may still reach these pages, so they must never be used for anything else.
            std::mem::forget(Arc::clone(&self.pages));
        }
    }
}

/// Rings and their indices. The device may write at any time, so there are no references into it.
pub(crate) struct RingMemory {
    base: NonNull<u8>,
    mapping: Mapping,
}

// SAFETY: `base` points into `mapping`, which any thread may use; `&self` only reads or uses atomics.
unsafe impl Send for RingMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for RingMemory {}

impl RingMemory {
    pub(crate) fn new(nic: &Arc<dyn Nic>, len_bytes: usize) -> Result<Self> {
        let mapping = Mapping::new(nic, len_bytes)?;
        Ok(Self { base: base_of(&mapping), mapping })
    }

    pub(crate) fn iova(&self) -> u64 {
        self.mapping.iova
    }

    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        // A mapping is at least a page, and no entry is larger.
        assert!(offset <= self.mapping.len_bytes - size_of::<T>());
        self.base.as_ptr().wrapping_add(offset).cast()
    }

    /// Copies an entry out. Its writer has finished, as an earlier [`load`](Self::load) showed.
    #[inline]
    pub(crate) fn read<T: FromBytes + Unaligned>(&self, offset: usize) -> T {
        note_read(self.at::<T>(offset).cast(), size_of::<T>());
        // SAFETY: in bounds, with no alignment needed, and any bytes are a valid `T`.
        unsafe { self.at::<T>(offset).read() }
    }

    /// Like [`read`](Self::read), for as many bytes as `into` holds.
    pub(crate) fn copy_out(&self, offset: usize, into: &mut [u8]) {
        assert!(offset.checked_add(into.len()).is_some_and(|end| end <= self.mapping.len_bytes));
        // SAFETY: in bounds, and no reference into the mapping exists, so `into` is elsewhere.
        unsafe {
            self.base.add(offset).as_ptr().copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        }
    }

    /// Copies an entry in. The device reads it only after a later [`store`](Self::store).
    #[inline]
    pub(crate) fn write<T: IntoBytes + Unaligned>(&mut self, offset: usize, entry: T) {
        note_write(self.at::<T>(offset).cast(), size_of::<T>());
        // SAFETY: in bounds, with no alignment needed, and no other thread has `self`.
        unsafe { self.at::<T>(offset).write(entry) }
    }

    /// The `1 << depth_log2` entries of the queue that starts this memory. Checking its size once
    /// spares a check for each entry.
    #[inline]
    pub(crate) fn entries<T>(&self, depth_log2: u8) -> Entries<'_, T> {
        const { assert!(size_of::<T>() > 0 && size_of::<T>().is_multiple_of(size_of::<u32>())) };
        assert!(
            depth_log2 <= MAX_DEPTH_LOG2
                && ENTRIES_OFFSET + (size_of::<T>() << depth_log2) <= self.mapping.len_bytes
        );
        Entries { first: self.at(ENTRIES_OFFSET), mask: (1 << depth_log2) - 1, memory: PhantomData }
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(size_of::<u32>()));
        // SAFETY: in bounds and aligned; both sides access these words only atomically.
        unsafe { AtomicU32::from_ptr(self.at(offset)) }
    }

    /// Reads a word, and then sees whatever the device wrote before it.
    #[inline]
    pub(crate) fn load(&self, offset: usize) -> u32 {
        acquire(self.word(offset))
    }

    /// Writes a word after all earlier writes, and before any later [`load`](Self::load).
    #[inline]
    pub(crate) fn store(&self, offset: usize, value: u32) {
        device_barrier();
        self.word(offset).store(value.to_le(), Ordering::Release);
        fence(Ordering::SeqCst);
        device_barrier();
    }
}

/// A ring that the device writes.
pub(crate) struct Entries<'a, T> {
    first: *const T,
    mask: u32,
    memory: PhantomData<&'a RingMemory>,
}

/// One of [`Entries`].
pub(crate) struct Entry<'a, T>(*const T, PhantomData<&'a RingMemory>);

impl<'a, T: FromBytes + Unaligned> Entries<'a, T> {
    /// The entry at `index` and its last word, which says whether the device has written the rest.
    #[inline]
    pub(crate) fn load_last_word(&self, index: u32) -> (Entry<'a, T>, u32) {
        let entry = self.first.wrapping_add((index & self.mask) as usize);
        // SAFETY: in bounds and aligned, as `entries` checked; both sides access it only atomically.
        let word = unsafe { AtomicU32::from_ptr(entry.add(1).cast::<u32>().sub(1).cast_mut()) };
        (Entry(entry, PhantomData), acquire(word))
    }
}

impl<T: FromBytes + Unaligned> Entry<'_, T> {
    #[inline]
    pub(crate) fn read(&self) -> T {
        note_read(self.0.cast(), size_of::<T>());
        // SAFETY: in bounds, with no alignment needed, and any bytes are a valid `T`.
        unsafe { self.0.read() }
    }
}

#[inline]
fn acquire(word: &AtomicU32) -> u32 {
    let value = word.load(Ordering::Acquire);
    device_barrier();
    u32::from_le(value)
}

fn base_of(mapping: &Mapping) -> NonNull<u8> {
    NonNull::new(mapping.pages.as_mut_ptr()).expect("a mapping is never at address zero")
}

/// Memory that the application owns, and has promised to keep for as long as this is used.
#[derive(Clone, Copy)]
pub(crate) struct Foreign {
    memory: *mut [u8],
    is_writable: bool,
}

// SAFETY: the promise made to `new` holds on every thread.
unsafe impl Send for Foreign {}

impl Foreign {
    /// # Safety
    /// `memory` is valid for reads, and if `is_writable` for writes, until its loan has ended.
    #[inline]
    pub(crate) unsafe fn new(memory: *mut [u8], is_writable: bool) -> Self {
        Self { memory, is_writable }
    }

    #[inline]
    pub(crate) fn start(self) -> *mut u8 {
        self.memory.cast()
    }

    #[inline]
    pub(crate) fn len_bytes(self) -> usize {
        self.memory.len()
    }

    #[inline]
    pub(crate) fn checked_start(self) -> Result<NonNull<u8>> {
        match NonNull::new(self.start()) {
            _ if self.len_bytes() == 0 => Ok(NonNull::dangling()),
            Some(start) if isize::try_from(self.len_bytes()).is_ok() => Ok(start),
            _ => Err(no_such_memory(self)),
        }
    }

    pub(crate) fn is_writable(self) -> bool {
        self.is_writable
    }
}

/// Foreign memory that a card can reach until this is dropped.
struct Loan {
    iova: u64,
    len_bytes: usize,
    nic: Arc<dyn Nic>,
    origin: Origin,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return std::mem::forget(Arc::clone(&self.nic));
        }
        self.nic.take_back(self.iova, self.len_bytes);
    }
}

/// The sole claim on some bytes of a mapping, or of foreign memory. The device gets them only while
/// the claim is kept out of the application's reach, with the operation that they were posted for.
pub(crate) struct Claim {
    start: NonNull<u8>,
    len_bytes: usize,
    iova: u64,
    /// The IOVA that its offset counts from.
    origin: u64,
    /// The [`Mapping`] or [`Loan`] that keeps it within the device's reach, if it needs one.
    keeper: Option<Arc<dyn Send + Sync>>,
}

// SAFETY: a claim is a unique owner of plain bytes, like `Box<[u8]>`.
unsafe impl Send for Claim {}
// SAFETY: as for `Send`.
unsafe impl Sync for Claim {}

impl Claim {
    pub(crate) fn new(nic: &Arc<dyn Nic>, len_bytes: usize) -> Result<Self> {
        let mapping = Mapping::new(nic, len_bytes)?;
        let (start, iova) = (base_of(&mapping), mapping.iova);
        Ok(Self { start, len_bytes, iova, origin: iova, keeper: Some(Arc::new(mapping)) })
    }

    /// Its loan lasts until it, and all that was split off it, has been dropped.
    #[inline]
    pub(crate) fn foreign(nic: &Arc<dyn Nic>, memory: Foreign) -> Result<Self> {
        let (start, len_bytes) = (memory.checked_start()?, memory.len_bytes());
        let lent = if len_bytes == 0 { None } else { nic.lend(memory)? };
        let iova = lent.unwrap_or(start.expose_provenance().get() as u64);
        let loan = |iova| Loan { iova, len_bytes, nic: Arc::clone(nic), origin: Origin::here() };
        let keeper = lent.map(|iova| Arc::new(loan(iova)) as _);
        Ok(Self { start, len_bytes, iova, origin: 0, keeper })
    }

    /// Foreign memory that no device can reach.
    #[inline]
    pub(crate) fn out_of_reach(memory: Foreign) -> Result<Self> {
        Ok(Self { start: memory.checked_start()?, len_bytes: memory.len_bytes(), ..Self::empty() })
    }

    /// No bytes, of no device.
    #[inline]
    pub(crate) fn empty() -> Self {
        Self { start: NonNull::dangling(), len_bytes: 0, iova: 0, origin: 0, keeper: None }
    }

    /// For memory that the device may use at any time, so that there can be no slice of it.
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Where the device finds its first byte.
    pub(crate) fn iova(&self) -> u64 {
        self.iova
    }

    /// Where the claim starts in its mapping; for foreign memory, among all IOVAs.
    #[inline]
    pub(crate) fn offset_bytes(&self) -> usize {
        (self.iova - self.origin) as usize
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len_bytes
    }

    /// Gives the first `len_bytes` to a claim of their own.
    pub(crate) fn split_off_front(&mut self, len_bytes: usize) -> Option<Self> {
        self.len_bytes = self.len_bytes.checked_sub(len_bytes)?;
        let front = Self { len_bytes, keeper: self.keeper.clone(), ..*self };
        self.iova += len_bytes as u64;
        // SAFETY: at most one past the end of the mapping.
        self.start = unsafe { self.start.add(len_bytes) };
        Some(front)
    }

    /// Takes over the bytes of `next`, if they follow its own in one mapping or loan.
    pub(crate) fn absorb(&mut self, next: &mut Self) -> bool {
        let keepers = self.keeper.as_ref().zip(next.keeper.as_ref());
        let follows = keepers.is_some_and(|(own, other)| Arc::ptr_eq(own, other))
            && self.iova + self.len_bytes as u64 == next.iova;
        if follows {
            self.len_bytes += std::mem::take(&mut next.len_bytes);
        }
        follows
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: mapped, initialised, and ours alone.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len_bytes) }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: mapped, initialised, and ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len_bytes) }
    }
}

#[cold]
fn no_such_memory(memory: Foreign) -> Error {
    let (len_bytes, start) = (memory.len_bytes(), memory.start());
    Error::InvalidArgument(format!("there cannot be {len_bytes} bytes at {start:p}"))
}
