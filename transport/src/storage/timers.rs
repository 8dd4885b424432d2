//! One wake-up for each record of a table.

use super::{Id, Storage};
use crate::Instant;

/// A binary heap whose wake-ups only ever move earlier.
///
/// Most deadlines are pushed back by every ACK and never reached. So a later deadline costs
/// nothing here: the owner is woken early, looks at its state, and asks again.
pub(crate) struct Timers<T: 'static, S: Storage> {
    heap: S::Array<Id<T>>,
    len: usize,
    /// For each record; `NEVER` when it is not in the heap.
    due: S::Array<Instant>,
    position: S::Array<u16>,
}

impl<T, S: Storage> Timers<T, S> {
    pub(crate) fn new(storage: &mut S, capacity: u16) -> Self {
        let capacity = capacity.into();
        Self {
            heap: storage.array(capacity, |_| Id::default()),
            len: 0,
            due: storage.array(capacity, |_| Instant::NEVER),
            position: storage.array(capacity, |_| 0),
        }
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Instant {
        if self.len == 0 { Instant::NEVER } else { self.due_at(0) }
    }

    /// Wakes `id` at `deadline` at the latest.
    #[inline]
    pub(crate) fn wake_by(&mut self, id: Id<T>, deadline: Instant) {
        if deadline < self.due[id.index()] {
            self.move_earlier(id, deadline);
        }
    }

    fn move_earlier(&mut self, id: Id<T>, deadline: Instant) {
        let mut at = usize::from(self.position[id.index()]);
        if core::mem::replace(&mut self.due[id.index()], deadline) == Instant::NEVER {
            at = self.len;
            self.len += 1;
        }
        while at > 0 && deadline < self.due_at((at - 1) / 2) {
            self.put(at, self.heap[(at - 1) / 2]);
            at = (at - 1) / 2;
        }
        self.put(at, id);
    }

    /// Takes a record whose wake-up has come. It may since have been freed, or reused.
    #[inline]
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Id<T>> {
        (self.len > 0 && self.due_at(0) <= now).then(|| self.pop())
    }

    fn pop(&mut self) -> Id<T> {
        let first = self.heap[0];
        self.len -= 1;
        let moved = self.heap[self.len];
        let mut at = 0;
        while let Some(child) =
            (2 * at + 1..(2 * at + 3).min(self.len)).min_by_key(|&child| self.due_at(child))
            && self.due_at(child) < self.due[moved.index()]
        {
            self.put(at, self.heap[child]);
            at = child;
        }
        self.put(at, moved);
        self.due[first.index()] = Instant::NEVER;
        first
    }

    #[inline]
    fn due_at(&self, at: usize) -> Instant {
        self.due[self.heap[at].index()]
    }

    fn put(&mut self, at: usize, id: Id<T>) {
        self.heap[at] = id;
        self.position[id.index()] = at as u16;
    }
}
