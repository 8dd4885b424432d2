//! Objects in slots that the host chooses, and names with generations.

use core::ops::{Index as IndexOp, IndexMut};

use uenic_firmware_iface::admin::AdminStatus;
use uenic_firmware_iface::{Handle, Slot as BellSlot};
use uenic_transport::storage::{Id, Storage};

#[derive(Default)]
struct Slot<T> {
    /// Of the object here, or of the last one that was.
    generation: u16,
    /// Its own, while it holds an object.
    id: Option<Id<T>>,
    was_used: bool,
    object: T,
}

/// Objects in the slots that the host chose for them.
pub(crate) struct Table<T: 'static, S: Storage> {
    slots: S::Array<Slot<T>>,
    live: usize,
}

impl<T: Default, S: Storage> Table<T, S> {
    pub(crate) fn new(storage: &mut S, capacity: u16) -> Self {
        Self { slots: storage.array(capacity.into(), |_| Slot::default()), live: 0 }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.live == 0
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, handle: Handle) -> Option<(Id<T>, &mut T)> {
        let slot = self.slots.get_mut(usize::from(handle.index()))?;
        Some((slot.id.filter(|_| slot.generation == handle.generation())?, &mut slot.object))
    }

    pub(crate) fn find(&mut self, handle: Handle) -> Option<Id<T>> {
        Some(self.get_mut(handle)?.0)
    }

    /// Those of all its slots, empty or not.
    pub(crate) fn ids(&self) -> impl Iterator<Item = Id<T>> + use<T, S> {
        (0..self.capacity() as u16).map(Id::at)
    }

    pub(crate) fn get(&self, id: Id<T>) -> Option<&T> {
        let slot = id.of(&self.slots);
        slot.id.map(|_| &slot.object)
    }

    pub(crate) fn handle_of(&self, id: Id<T>) -> Handle {
        Handle::new(id.index() as u16, id.of(&self.slots).generation)
    }

    /// Whatever object a doorbell's slot holds now.
    #[inline(always)]
    pub(crate) fn in_slot(&self, index: BellSlot) -> Option<Id<T>> {
        self.slots.get(usize::from(index))?.id
    }

    /// Whether `handle` named an object that has been destroyed since, as far as is remembered.
    #[inline(never)]
    pub(crate) fn was_destroyed(&self, handle: Handle) -> bool {
        self.slots.get(usize::from(handle.index())).is_some_and(|slot| {
            slot.was_used && slot.id.is_none() && slot.generation == handle.generation()
        })
    }

    pub(crate) fn check_free(&self, handle: Handle) -> Result<(), AdminStatus> {
        match self.slots.get(usize::from(handle.index())) {
            None => Err(AdminStatus::NoResources),
            Some(slot) if slot.id.is_some() => Err(AdminStatus::IllegalParameter),
            Some(_) => Ok(()),
        }
    }

    pub(crate) fn insert(&mut self, handle: Handle, object: T) -> Result<Id<T>, AdminStatus> {
        self.check_free(handle)?;
        let (id, generation) = (Id::at(handle.index()), handle.generation());
        *id.of_mut(&mut self.slots) = Slot { generation, id: Some(id), was_used: true, object };
        self.live += 1;
        Ok(id)
    }

    pub(crate) fn remove(&mut self, id: Id<T>) {
        id.of_mut(&mut self.slots).id = None;
        self.live -= 1;
    }
}

impl<T, S: Storage> IndexOp<Id<T>> for Table<T, S> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id<T>) -> &T {
        &id.of(&self.slots).object
    }
}

impl<T, S: Storage> IndexMut<Id<T>> for Table<T, S> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut id.of_mut(&mut self.slots).object
    }
}
