//! The memory after the program's own, handed out once to the tables.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::with_exposed_provenance_mut;
use core::slice;

use uenic_transport::storage::Storage;

use crate::peripherals;

unsafe extern "C" {
    static __arena_start: u8;
}

/// How much has been handed out since this start.
static mut TAKEN_BYTES: usize = 0;

/// Gives arrays that are never freed.
pub struct Arena;

/// The address of the next `len_bytes`, at a multiple of `alignment`.
#[inline(never)]
fn take(len_bytes: usize, alignment: usize) -> usize {
    let base = (&raw const __arena_start).addr();
    // SAFETY: there is one thread, and the crash handler never returns to it.
    let start = (base + unsafe { TAKEN_BYTES }).next_multiple_of(alignment);
    let end = start.saturating_add(len_bytes);
    assert!(end <= peripherals::memory_end(), "the tables do not fit the core's memory");
    // SAFETY: as above.
    unsafe { TAKEN_BYTES = end - base };
    start
}

impl Storage for Arena {
    type Array<T: 'static> = &'static mut [T];

    // Inlined, each table's temporaries would add to one large frame.
    #[inline(never)]
    fn array<T: 'static>(
        &mut self,
        len: usize,
        mut element: impl FnMut(usize) -> T,
    ) -> Self::Array<T> {
        let start = take(size_of::<T>().saturating_mul(len), align_of::<T>());
        // SAFETY: the range is aligned, in memory, and beyond all that was given before.
        let slots: &mut [MaybeUninit<T>] =
            unsafe { slice::from_raw_parts_mut(with_exposed_provenance_mut(start), len) };
        for (index, slot) in slots.iter_mut().enumerate() {
            slot.write(element(index));
        }
        // SAFETY: each has just been written.
        unsafe { slots.assume_init_mut() }
    }
}
