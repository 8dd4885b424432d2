//! Bounded tables, built once from memory that the caller gives.

mod column;
mod fifo;
mod index;
mod pool;
mod timers;

use core::ops::DerefMut;

pub(crate) use column::Column;
pub use fifo::Fifo;
pub use index::Index;
pub use pool::{Id, List, Pool};
pub(crate) use timers::Timers;

/// A source of fixed-size arrays: the heap on a host, a static arena on a card.
pub trait Storage {
    /// An array that lives as long as its owner needs it.
    type Array<T: 'static>: DerefMut<Target = [T]>;

    /// Makes an array whose element `i` is `element(i)`. Called only at start-up.
    fn array<T: 'static>(&mut self, len: usize, element: impl FnMut(usize) -> T) -> Self::Array<T>;
}

/// `&table[index]`, in less code: indexing stores a place in the source, and sets up three
/// arguments, wherever it is used. Here the backtrace tells the place.
#[inline(always)]
fn entry<E>(table: &[E], index: usize) -> &E {
    let Some(entry) = table.get(index) else { beyond_table() };
    entry
}

#[inline(always)]
fn entry_mut<E>(table: &mut [E], index: usize) -> &mut E {
    let Some(entry) = table.get_mut(index) else { beyond_table() };
    entry
}

#[cold]
#[inline(never)]
fn beyond_table() -> ! {
    panic!("an id is beyond the end of its table")
}

/// Takes arrays from the global allocator.
#[cfg(feature = "alloc")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Heap;

#[cfg(feature = "alloc")]
impl Storage for Heap {
    type Array<T: 'static> = alloc::boxed::Box<[T]>;

    fn array<T: 'static>(&mut self, len: usize, element: impl FnMut(usize) -> T) -> Self::Array<T> {
        (0..len).map(element).collect()
    }
}
