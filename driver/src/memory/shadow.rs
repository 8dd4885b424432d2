//! Windows on foreign memory that the device cannot reach, as under a broker.
//!
//! Peers work on a copy. A third copy remembers what the two held when they were last merged, which
//! shows who has changed each byte since. They are merged before each post and after each poll, so
//! both sides see whatever a message or a completion has told them of.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, fence};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::mm::{MsyncFlags, msync};
use slab::Slab;

use crate::device::shared::Shared;
use crate::dma::{Claim, Foreign};
use crate::{Result, lock};

/// The copies start as far into a block of this size as the original, so that what is aligned for
/// an atomic in one is so in all.
const ALIGN: usize = 16;
/// Compared at once, to skip what has not changed.
const RUN_WORDS: usize = 128;

#[derive(Default)]
pub(crate) struct Shadows {
    any: AtomicBool,
    all: Mutex<Slab<Copies>>,
}

struct Copies {
    original: Foreign,
    devices: Foreign,
    merged: Box<[AtomicU64]>,
    /// The original has been unmapped, so what is at its address now is something else.
    is_orphaned: AtomicBool,
}

/// Keeps a window's copies alike until it is dropped.
pub(crate) struct Shadow {
    device: Arc<Shared>,
    key: usize,
    /// An empty claim, which keeps the device's copy mapped.
    _mapping: Claim,
}

impl Shadow {
    /// Also returns the copy that the device can reach.
    pub(crate) fn of(device: &Arc<Shared>, original: Foreign) -> Result<(Self, Claim)> {
        let (skew, len_bytes) = (original.start().addr() % ALIGN, original.len_bytes());
        let mut copy = Claim::new(&device.nic, skew + len_bytes)?;
        let _mapping = copy.split_off_front(skew).expect("it was made with those bytes");
        let memory = std::ptr::slice_from_raw_parts_mut(copy.start(), len_bytes);
        // SAFETY: `_mapping` keeps it, and it is used only until the shadow is dropped.
        let devices = unsafe { Foreign::new(memory, true) };
        let merged = (0..(skew + len_bytes).div_ceil(8)).map(|_| AtomicU64::new(0)).collect();
        let copies = Copies { original, devices, merged, is_orphaned: false.into() };
        copies.merge();
        let mut all = lock(&device.shadows.all);
        device.shadows.any.store(true, SeqCst);
        Ok((Self { device: Arc::clone(device), key: all.insert(copies), _mapping }, copy))
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        if self.device.origin.is_inherited() {
            return;
        }
        let mut all = lock(&self.device.shadows.all);
        all.remove(self.key).merge();
        self.device.shadows.any.store(!all.is_empty(), SeqCst);
    }
}

impl Shadows {
    #[inline]
    pub(crate) fn merge(&self) {
        if self.any.load(Acquire) {
            self.merge_all();
        }
    }

    #[cold]
    fn merge_all(&self) {
        lock(&self.all).iter().for_each(|(_, copies)| copies.merge());
    }
}

/// The bytes before the first aligned word, the words, and the bytes after them.
type Cells<'a> = (&'a [AtomicU8], &'a [AtomicU64], &'a [AtomicU8]);

impl Copies {
    fn cells(&self, start: *const u8) -> Cells<'_> {
        let len_bytes = self.original.len_bytes();
        // SAFETY: each copy has this many bytes while `self` exists, and atomics let others write
        // them. Any bytes are a valid word.
        unsafe { std::slice::from_raw_parts(start.cast::<AtomicU8>(), len_bytes).align_to() }
    }

    /// Open MPI's cache unmaps memory before it closes the window, which a card's pinned pages forgive.
    fn has_original(&self) -> bool {
        let skew = self.original.start().addr() % rustix::param::page_size();
        let pages = self.original.start().wrapping_sub(skew).cast();
        // SAFETY: with this flag it only checks that the range is mapped.
        let checked = unsafe { msync(pages, skew + self.original.len_bytes(), MsyncFlags::ASYNC) };
        let is_unmapped = checked == Err(Errno::NOMEM);
        !(self.is_orphaned.fetch_or(is_unmapped, Relaxed) || is_unmapped)
    }

    fn merge(&self) {
        if !self.has_original() {
            return;
        }
        fence(SeqCst);
        let skew = self.original.start().addr() % ALIGN;
        let (own, theirs) = (self.cells(self.original.start()), self.cells(self.devices.start()));
        let merged = self.cells(self.merged.as_ptr().cast::<u8>().wrapping_add(skew));
        for (own, theirs, merged) in [(own.0, theirs.0, merged.0), (own.2, theirs.2, merged.2)] {
            for ((own, theirs), merged) in own.iter().zip(theirs).zip(merged) {
                merge_byte(own, theirs, merged);
            }
        }
        let runs = own.1.chunks(RUN_WORDS).zip(theirs.1.chunks(RUN_WORDS));
        for ((own, theirs), merged) in runs.zip(merged.1.chunks(RUN_WORDS)) {
            // Peers first, so that they win a race for a byte, as in `merge_byte`.
            for (from, to) in [(theirs, own), (own, theirs)] {
                if differs(from, merged) {
                    let words = from.iter().zip(to).zip(merged);
                    words.for_each(|((from, to), merged)| carry(from, to, merged));
                }
            }
        }
        fence(SeqCst);
    }
}

fn merge_byte(own: &AtomicU8, theirs: &AtomicU8, merged: &AtomicU8) {
    for (from, to) in [(theirs, own), (own, theirs)] {
        let value = from.load(Relaxed);
        if merged.swap(value, Relaxed) != value {
            to.store(value, Relaxed);
        }
    }
}

/// Carries over the bytes of a word that have changed, and no other: those may be changing there.
fn carry(from: &AtomicU64, to: &AtomicU64, merged: &AtomicU64) {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let value = from.load(Relaxed);
    let change = value ^ merged.load(Relaxed);
    let top_bits = (((change & LOW_BITS) + LOW_BITS) | change) & !LOW_BITS;
    match (top_bits >> 7) * 0xff {
        0 => return,
        u64::MAX => to.store(value, Relaxed),
        mask => _ = to.fetch_update(Relaxed, Relaxed, |old| Some(old & !mask | value & mask)),
    }
    merged.store(value, Relaxed);
}

/// A write that is under way may be missed, and is found by the next merge.
fn differs(one: &[AtomicU64], other: &[AtomicU64]) -> bool {
    let len_bytes = size_of_val(one).min(size_of_val(other));
    // SAFETY: both have that many bytes, which it only reads.
    unsafe { libc::memcmp(one.as_ptr().cast(), other.as_ptr().cast(), len_bytes) != 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn each_side_gets_just_the_bytes_that_the_other_changed_at_any_alignment() {
        let (device, mut random) =
            (Device::open("udp:127.0.0.1:0").unwrap(), oorandom::Rand32::new(1));
        for (skew, len) in (0..ALIGN).flat_map(|skew| [1, 7, 8, 31, 3000].map(|len| (skew, len))) {
            let mut model: Vec<u8> =
                (0..len + 2 * ALIGN).map(|_| random.rand_u32() as u8).collect();
            let own: Vec<_> = model.iter().copied().map(AtomicU8::new).collect();
            let memory = std::ptr::slice_from_raw_parts_mut(own[skew..].as_ptr() as *mut u8, len);
            // SAFETY: `own` outlives the shadow, and is made of atomics.
            let original = unsafe { Foreign::new(memory, true) };
            let (shadow, mut theirs) = Shadow::of(&device.shared, original).unwrap();
            for _ in 0..4 {
                assert_eq!(theirs.bytes(), &model[skew..][..len]);
                for place in 0..len {
                    let value = random.rand_u32() as u8;
                    match random.rand_range(0..4) {
                        0 => own[skew + place].store(value, Relaxed),
                        1 => theirs.bytes_mut()[place] = value,
                        _ => continue,
                    }
                    model[skew + place] = value;
                }
                device.shared.shadows.merge();
                assert!(own.iter().map(|byte| byte.load(Relaxed)).eq(model.iter().copied()));
            }
            theirs.bytes_mut()[0] = !model[skew];
            drop(shadow);
            assert_eq!(own[skew].load(Relaxed), !model[skew]);
        }
    }
}
