//! A fixed set of records, and lists threaded through them.

use core::fmt;
use core::marker::PhantomData;
use core::num::NonZeroU16;
use core::ops::{Index, IndexMut};

use super::Storage;

/// Names a record of type `T` in its table.
pub struct Id<T>(NonZeroU16, PhantomData<fn() -> T>);

impl<T> Id<T> {
    /// The record at `index`, which is below 65,535.
    #[inline]
    pub const fn at(index: u16) -> Self {
        Self(NonZeroU16::MIN.saturating_add(index), PhantomData)
    }

    /// Its place in the table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// Its place, counted from one.
    #[inline]
    pub const fn number(self) -> u16 {
        self.0.get()
    }
}

// Derives would ask the same of `T`.
impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> Default for Id<T> {
    fn default() -> Self {
        Self::at(0)
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.index())
    }
}

/// A queue of a pool's records. A record is on at most one list at a time.
pub struct List<T> {
    first: Option<Id<T>>,
    last: Option<Id<T>>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { first: None, last: None }
    }
}

impl<T> List<T> {
    /// The oldest record.
    #[inline]
    pub fn first(&self) -> Option<Id<T>> {
        self.first
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

struct Slot<T> {
    record: T,
    previous: Option<Id<T>>,
    next: Option<Id<T>>,
    in_use: bool,
}

/// Up to 65,535 records. Taking one, giving it back and moving it between lists take constant time.
pub struct Pool<T: 'static, S: Storage> {
    slots: S::Array<Slot<T>>,
    free: List<T>,
    free_count: usize,
}

impl<T: Default, S: Storage> Pool<T, S> {
    /// A pool of `capacity` free records.
    pub fn new(storage: &mut S, capacity: u16) -> Self {
        let slot = |_| Slot { record: T::default(), previous: None, next: None, in_use: false };
        let mut pool = Self {
            slots: storage.array(capacity.into(), slot),
            free: List::default(),
            free_count: 0,
        };
        (0..capacity).for_each(|index| pool.retire(Id::at(index)));
        pool
    }
}

impl<T, S: Storage> Pool<T, S> {
    /// How many records it has.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// How many are free.
    #[inline]
    pub fn free_count(&self) -> usize {
        self.free_count
    }

    /// How many are in use.
    #[inline]
    pub fn used_count(&self) -> usize {
        self.capacity() - self.free_count
    }

    /// Takes a free record, which still holds what it held last.
    #[inline]
    pub fn take(&mut self) -> Option<Id<T>> {
        let mut free = core::mem::take(&mut self.free);
        let taken = self.pop_front(&mut free);
        self.free = free;
        let id = taken?;
        self.free_count -= 1;
        self.slots[id.index()].in_use = true;
        Some(id)
    }

    /// Takes a free record and fills it.
    #[inline]
    pub fn insert(&mut self, record: T) -> Option<Id<T>> {
        let id = self.take()?;
        self[id] = record;
        Some(id)
    }

    /// Frees a record that is on no list. It is the next to be taken, while the cache still has it.
    #[inline]
    pub fn release(&mut self, id: Id<T>) {
        self.free_with(id, Self::push_front);
    }

    /// Frees a record that is on no list. It is the last to be taken, so that its id rests.
    pub fn retire(&mut self, id: Id<T>) {
        self.free_with(id, Self::push_back);
    }

    #[inline]
    fn free_with(&mut self, id: Id<T>, push: impl FnOnce(&mut Self, &mut List<T>, Id<T>)) {
        let mut free = core::mem::take(&mut self.free);
        push(self, &mut free, id);
        self.free = free;
        self.free_count += 1;
        self.slots[id.index()].in_use = false;
    }

    /// The record with this [`number`](Id::number), if it is in use. For numbers from outside.
    #[inline]
    pub fn find(&self, number: u16) -> Option<Id<T>> {
        let id = Id(NonZeroU16::new(number)?, PhantomData);
        self.slots.get(id.index())?.in_use.then_some(id)
    }

    /// The first record in use after `previous`. It scans, so it is not for per-packet work.
    pub fn next_in_use(&self, previous: Option<Id<T>>) -> Option<Id<T>> {
        let start = previous.map_or(0, |id| id.index() + 1);
        let skipped = self.slots[start..].iter().position(|slot| slot.in_use)?;
        Some(Id::at((start + skipped) as u16))
    }

    /// Adds `id` to the end of `list`.
    #[inline]
    pub fn push_back(&mut self, list: &mut List<T>, id: Id<T>) {
        self.link(list, list.last, id, None);
    }

    /// Adds `id` to the start of `list`.
    #[inline]
    pub fn push_front(&mut self, list: &mut List<T>, id: Id<T>) {
        self.link(list, None, id, list.first);
    }

    #[inline]
    fn link(
        &mut self,
        list: &mut List<T>,
        previous: Option<Id<T>>,
        id: Id<T>,
        next: Option<Id<T>>,
    ) {
        let slot = &mut self.slots[id.index()];
        (slot.previous, slot.next) = (previous, next);
        *self.next_of(list, previous) = Some(id);
        *self.previous_of(list, next) = Some(id);
    }

    /// Takes `id` off `list`, which it must be on.
    #[inline]
    pub fn unlink(&mut self, list: &mut List<T>, id: Id<T>) {
        let Slot { previous, next, .. } = self.slots[id.index()];
        debug_assert!(previous.is_some() || list.first == Some(id));
        *self.next_of(list, previous) = next;
        *self.previous_of(list, next) = previous;
    }

    /// Takes the oldest record off `list`.
    #[inline]
    pub fn pop_front(&mut self, list: &mut List<T>) -> Option<Id<T>> {
        let id = list.first?;
        self.unlink(list, id);
        Some(id)
    }

    #[inline]
    fn next_of<'a>(
        &'a mut self,
        list: &'a mut List<T>,
        id: Option<Id<T>>,
    ) -> &'a mut Option<Id<T>> {
        id.map_or(&mut list.first, |id| &mut self.slots[id.index()].next)
    }

    #[inline]
    fn previous_of<'a>(
        &'a mut self,
        list: &'a mut List<T>,
        id: Option<Id<T>>,
    ) -> &'a mut Option<Id<T>> {
        id.map_or(&mut list.last, |id| &mut self.slots[id.index()].previous)
    }
}

impl<T, S: Storage> Index<Id<T>> for Pool<T, S> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id<T>) -> &T {
        &self.slots[id.index()].record
    }
}

impl<T, S: Storage> IndexMut<Id<T>> for Pool<T, S> {
    #[inline]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut self.slots[id.index()].record
    }
}
