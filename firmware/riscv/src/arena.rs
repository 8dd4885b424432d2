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

impl Arena {
    fn take<T>(len: usize) -> &'static mut [MaybeUninit<T>] {
        let base = (&raw const __arena_start).addr();
        // SAFETY: there is one thread, and the crash handler never returns to it.
        let start = (base + unsafe { TAKEN_BYTES }).next_multiple_of(align_of::<T>());
        let end = start.saturating_add(size_of::<T>().saturating_mul(len));
        assert!(end <= peripherals::memory_end(), "the tables do not fit the core's memory");
        // SAFETY: as above. The range is aligned, in memory, and beyond all that was given before.
        unsafe {
            TAKEN_BYTES = end - base;
            slice::from_raw_parts_mut(with_exposed_provenance_mut(start), len)
        }
    }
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
        let slots = Self::take(len);
        for (index, slot) in slots.iter_mut().enumerate() {
            slot.write(element(index));
        }
        // SAFETY: each has just been written.
        unsafe { slots.assume_init_mut() }
    }
}
