//! A fixed set of records, and lists threaded through them.

use core::fmt;
use core::marker::PhantomData;
use core::mem::replace;
use core::num::NonZeroU16;
use core::ops::{Index, IndexMut};

use super::{Storage, beyond_table};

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

    /// The same place in a table of another type.
    #[inline(always)]
    pub(super) const fn cast<U>(self) -> Id<U> {
        Id(self.0, PhantomData)
    }

    /// Its entry in `table`.
    // Taken as the last of `number` entries, so that the subtraction folds into the fields' offsets.
    #[inline(always)]
    pub fn of<E>(self, table: &[E]) -> &E {
        let Some([.., entry]) = table.get(..self.number().into()) else { beyond_table() };
        entry
    }

    /// The same, to change.
    #[inline(always)]
    pub fn of_mut<E>(self, table: &mut [E]) -> &mut E {
        let Some([.., entry]) = table.get_mut(..self.number().into()) else { beyond_table() };
        entry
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

    /// The newest record.
    #[inline]
    pub fn last(&self) -> Option<Id<T>> {
        self.last
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

struct Slot<T> {
    record: T,
    /// [`Self::FREE`] while it is. A flag would take four more bytes.
    previous: Option<Id<T>>,
    next: Option<Id<T>>,
}

impl<T> Slot<T> {
    const FREE: Option<Id<T>> = Some(Id(NonZeroU16::MAX, PhantomData));

    #[inline(always)]
    fn is_in_use(&self) -> bool {
        self.previous != Self::FREE
    }
}

/// Up to 65,534 records. Taking one, giving it back and moving it between lists take constant time.
pub struct Pool<T: 'static, S: Storage> {
    slots: S::Array<Slot<T>>,
    /// Linked only forwards.
    free: List<T>,
    free_count: usize,
}

impl<T: Default, S: Storage> Pool<T, S> {
    /// A pool of `capacity` free records.
    pub fn new(storage: &mut S, capacity: u16) -> Self {
        let id = |index: usize| (index < capacity.into()).then(|| Id::at(index as u16));
        let slot = |index| Slot { record: T::default(), previous: Slot::FREE, next: id(index + 1) };
        let free =
            List { first: id(0), last: NonZeroU16::new(capacity).map(|n| Id(n, PhantomData)) };
        Self { slots: storage.array(capacity.into(), slot), free, free_count: capacity.into() }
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
        let id = self.free.first?;
        let slot = id.of_mut(&mut self.slots);
        slot.previous = None;
        self.free.first = slot.next;
        self.free_count -= 1;
        Some(id)
    }

    /// Takes a free record and fills it.
    #[inline]
    pub fn insert(&mut self, record: T) -> Option<Id<T>> {
        let id = self.free.first?;
        let slot = id.of_mut(&mut self.slots);
        (slot.record, slot.previous) = (record, None);
        self.free.first = slot.next;
        self.free_count -= 1;
        Some(id)
    }

    /// Takes a free record, fills it, and adds it to the end of `list`.
    #[inline(always)]
    pub fn insert_into(&mut self, list: &mut List<T>, record: T) -> Option<Id<T>> {
        let (id, slots) = (self.free.first?, &mut *self.slots);
        let slot = id.of_mut(slots);
        self.free.first = slot.next;
        self.free_count -= 1;
        *slot = Slot { record, previous: list.last, next: None };
        match list.last.replace(id) {
            Some(previous) => previous.of_mut(slots).next = Some(id),
            None => list.first = Some(id),
        }
        Some(id)
    }

    /// Frees a record that is on no list. It is the next to be taken, while the cache still has it.
    #[inline]
    pub fn release(&mut self, id: Id<T>) {
        let slot = id.of_mut(&mut self.slots);
        (slot.next, slot.previous) = (self.free.first, Slot::FREE);
        if self.free.first.replace(id).is_none() {
            self.free.last = Some(id);
        }
        self.free_count += 1;
    }

    /// Frees a record that is on no list. It is the last to be taken, so that its id rests.
    pub fn retire(&mut self, id: Id<T>) {
        let slot = id.of_mut(&mut self.slots);
        (slot.next, slot.previous) = (None, Slot::FREE);
        match self.free.first.and(self.free.last.replace(id)) {
            Some(previous) => previous.of_mut(&mut self.slots).next = Some(id),
            None => self.free.first = Some(id),
        }
        self.free_count += 1;
    }

    /// Takes the oldest record off `list` and frees it, if `chosen` accepts it. It can still be read.
    #[inline(always)]
    pub fn release_first_if(
        &mut self,
        list: &mut List<T>,
        chosen: impl FnOnce(&T) -> bool,
    ) -> Option<(Id<T>, &T)> {
        let (id, slots) = (list.first?, &mut *self.slots);
        let slot = id.of_mut(slots);
        if !chosen(&slot.record) {
            return None;
        }
        list.first = slot.next;
        (slot.next, slot.previous) = (self.free.first, Slot::FREE);
        match list.first {
            Some(next) => next.of_mut(slots).previous = None,
            None => list.last = None,
        }
        if self.free.first.replace(id).is_none() {
            self.free.last = Some(id);
        }
        self.free_count += 1;
        Some((id, &id.of(slots).record))
    }

    /// The record with this [`number`](Id::number), if it is in use. For numbers from outside.
    #[inline(always)]
    pub fn find(&self, number: u16) -> Option<Id<T>> {
        let id = Id(NonZeroU16::new(number)?, PhantomData);
        (usize::from(number) <= self.slots.len() && id.of(&self.slots).is_in_use()).then_some(id)
    }

    /// The first record in use after `previous`. It scans, so it is not for per-packet work.
    pub fn next_in_use(&self, previous: Option<Id<T>>) -> Option<Id<T>> {
        self.first_in_use(previous.map_or(0, |id| id.index() + 1))
    }

    fn first_in_use(&self, mut index: usize) -> Option<Id<T>> {
        while !self.slots.get(index)?.is_in_use() {
            index += 1;
        }
        Some(Id::at(index as u16))
    }

    /// The records in use, from `index` on. It scans, so it is not for per-packet work.
    pub fn in_use_from(&self, index: usize) -> impl Iterator<Item = Id<T>> {
        core::iter::successors(self.first_in_use(index), |&id| self.next_in_use(Some(id)))
    }

    /// The record before `id` on its list.
    #[inline]
    pub fn before(&self, id: Id<T>) -> Option<Id<T>> {
        id.of(&self.slots).previous
    }

    /// The record after `id` on its list.
    #[inline]
    pub fn after(&self, id: Id<T>) -> Option<Id<T>> {
        id.of(&self.slots).next
    }

    /// The records on `list`, oldest first.
    pub fn iter(&self, list: &List<T>) -> impl Iterator<Item = Id<T>> {
        core::iter::successors(list.first, |id| id.of(&self.slots).next)
    }

    /// Adds `id` to the end of `list`.
    #[inline]
    pub fn push_back(&mut self, list: &mut List<T>, id: Id<T>) {
        self.push_back_inline(list, id);
    }

    /// The same where a call would cost too much. Returns the record, which saves finding it again.
    #[inline(always)]
    pub fn push_back_inline(&mut self, list: &mut List<T>, id: Id<T>) -> &mut T {
        let slots = &mut *self.slots;
        let slot = id.of_mut(slots);
        (slot.previous, slot.next) = (list.last, None);
        match list.last.replace(id) {
            Some(previous) => previous.of_mut(slots).next = Some(id),
            None => list.first = Some(id),
        }
        &mut id.of_mut(slots).record
    }

    /// Takes `id` off `list`, whose first it must be.
    #[inline(always)]
    pub fn unlink_first(&mut self, list: &mut List<T>, id: Id<T>) {
        let slots = &mut *self.slots;
        debug_assert!(list.first == Some(id));
        list.first = id.of(slots).next;
        match list.first {
            Some(next) => next.of_mut(slots).previous = None,
            None => list.last = None,
        }
    }

    /// Moves `id` from one list to the end of another, and returns its record.
    #[inline(always)]
    pub fn relink(&mut self, from: &mut List<T>, to: &mut List<T>, id: Id<T>) -> &mut T {
        let slots = &mut *self.slots;
        let slot = id.of_mut(slots);
        let (previous, next) = (replace(&mut slot.previous, to.last), slot.next.take());
        match previous {
            Some(previous) => previous.of_mut(slots).next = next,
            None => from.first = next,
        }
        match next {
            Some(next) => next.of_mut(slots).previous = previous,
            None => from.last = previous,
        }
        match to.last.replace(id) {
            Some(previous) => previous.of_mut(slots).next = Some(id),
            None => to.first = Some(id),
        }
        &mut id.of_mut(slots).record
    }

    /// Takes `id` off `list`, which it must be on.
    #[inline]
    pub fn unlink(&mut self, list: &mut List<T>, id: Id<T>) {
        let slots = &mut *self.slots;
        let Slot { previous, next, .. } = *id.of(slots);
        debug_assert!(previous.is_some() || list.first == Some(id));
        match previous {
            Some(previous) => previous.of_mut(slots).next = next,
            None => list.first = next,
        }
        match next {
            Some(next) => next.of_mut(slots).previous = previous,
            None => list.last = previous,
        }
    }
}

impl<T, S: Storage> Index<Id<T>> for Pool<T, S> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id<T>) -> &T {
        &id.of(&self.slots).record
    }
}

impl<T, S: Storage> IndexMut<Id<T>> for Pool<T, S> {
    #[inline]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut id.of_mut(&mut self.slots).record
    }
}
