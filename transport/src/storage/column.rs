//! More about each record of a table, kept beside it.

use core::ops::{Index, IndexMut};

use super::{Id, Storage};

/// A `V` for each id.
pub(crate) struct Column<V: 'static, S: Storage>(S::Array<V>);

impl<V: Default, S: Storage> Column<V, S> {
    pub(crate) fn new(storage: &mut S, capacity: u16) -> Self {
        Self(storage.array(capacity.into(), |_| V::default()))
    }

    #[inline(always)]
    pub(crate) fn as_mut_slice(&mut self) -> &mut [V] {
        &mut self.0
    }
}

impl<T, V, S: Storage> Index<Id<T>> for Column<V, S> {
    type Output = V;

    #[inline(always)]
    fn index(&self, id: Id<T>) -> &V {
        id.of(&self.0)
    }
}

impl<T, V, S: Storage> IndexMut<Id<T>> for Column<V, S> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<T>) -> &mut V {
        id.of_mut(&mut self.0)
    }
}
