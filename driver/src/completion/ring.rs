//! The host's end of a work queue.

use std::marker::PhantomData;

use uenic_firmware_iface::Doorbell;
use uenic_firmware_iface::queue::{ENTRIES_OFFSET, HOST_INDEX_OFFSET, SLEEPS_OFFSET};
use zerocopy::{FromBytes, IntoBytes, Unaligned};

use crate::dma::RingMemory;
use crate::nic::Nic;
use crate::{Error, Result};

/// Checks a depth that the application chose. `what` names the queue in the error.
pub(crate) fn check_depth(what: &str, depth: usize) -> Result<()> {
    let most = 1 << 16;
    if !(1..=most).contains(&depth) {
        return Err(Error::InvalidArgument(format!(
            "a {what} holds 1 to {most} entries, not {depth}"
        )));
    }
    Ok(())
}

/// The size of the smallest ring that holds `entries`.
pub(crate) fn depth_log2(entries: usize) -> u8 {
    entries.next_power_of_two().ilog2() as u8
}

/// Its owner keeps no more entries outstanding than it holds, so it needs no consumer index.
pub(crate) struct WorkRing<T> {
    pub(crate) memory: RingMemory,
    mask: u32,
    written: u32,
    published: u32,
    /// The firmware's count of sleeps when we last rang. It starts asleep, with a count of zero.
    rung_for: Option<u32>,
    doorbell: Doorbell,
    entries: PhantomData<T>,
}

impl<T: IntoBytes + Unaligned> WorkRing<T> {
    pub(crate) fn bytes_for(depth_log2: u8) -> usize {
        ENTRIES_OFFSET + (size_of::<T>() << depth_log2)
    }

    pub(crate) fn new(memory: RingMemory, depth_log2: u8, doorbell: Doorbell) -> Self {
        let mask = (1 << depth_log2) - 1;
        Self {
            memory,
            mask,
            written: 0,
            published: 0,
            rung_for: None,
            doorbell,
            entries: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, entry: T) {
        let slot = (self.written & self.mask) as usize;
        self.memory.write(ENTRIES_OFFSET + slot * size_of::<T>(), entry);
        self.written = self.written.wrapping_add(1);
    }

    /// Shows the firmware what was pushed, and wakes it if it sleeps. Returns how many were new.
    #[inline]
    pub(crate) fn publish(&mut self, nic: &dyn Nic) -> u32 {
        let new = self.written.wrapping_sub(self.published);
        if new != 0 {
            self.published = self.written;
            self.memory.store(HOST_INDEX_OFFSET, self.written);
            let sleeps = Some(self.memory.load(SLEEPS_OFFSET));
            if self.rung_for != sleeps {
                self.rung_for = sleeps.filter(|_| !nic.counts_doorbells());
                nic.ring(self.doorbell);
            }
        }
        new
    }
}

/// # For a ring that no firmware reads just now
impl<T: FromBytes + IntoBytes + Unaligned> WorkRing<T> {
    /// The index of the next entry.
    pub(crate) fn written(&self) -> u32 {
        self.written
    }

    pub(crate) fn depth(&self) -> usize {
        self.mask as usize + 1
    }

    /// Whether no entry from `index` on has been overwritten.
    pub(crate) fn still_has(&self, index: u32) -> bool {
        self.written.wrapping_sub(index) as usize <= self.depth()
    }

    /// The entries from `first` on.
    pub(crate) fn since(&self, first: u32) -> impl Iterator<Item = T> {
        (0..self.written.wrapping_sub(first)).map(move |nth| {
            let slot = (first.wrapping_add(nth) & self.mask) as usize;
            self.memory.read(ENTRIES_OFFSET + slot * size_of::<T>())
        })
    }

    /// All its entries, oldest first. Those that were never written are zeros.
    pub(crate) fn last_lap(&self) -> impl Iterator<Item = T> {
        self.since(self.written.wrapping_sub(self.mask + 1))
    }

    /// Has it hold `entries` from `first` on, for a firmware that has never slept on it.
    pub(crate) fn rewrite(&mut self, first: u32, entries: impl IntoIterator<Item = T>) {
        self.written = first;
        entries.into_iter().for_each(|entry| self.push(entry));
        (self.published, self.rung_for) = (self.written, None);
        self.memory.store(SLEEPS_OFFSET, 0);
        self.memory.store(HOST_INDEX_OFFSET, self.written);
    }
}
