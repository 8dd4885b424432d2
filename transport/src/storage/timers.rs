//! One wake-up for each record of a table.

use super::{Id, Storage, entry, entry_mut};
use crate::Instant;

/// Wake-ups that only ever move earlier, or are called off.
///
/// Most deadlines are pushed back by every ACK and never reached. So a later deadline costs
/// nothing here: the owner is woken early, looks at its state, and asks again.
///
/// Most are also asked for in the order in which they come. Those wait in a line, which takes
/// constant time to join or leave. The others are in a binary heap.
pub(crate) struct Timers<T: 'static, S: Storage> {
    timers: S::Array<Timer<T>>,
    first: Option<Id<T>>,
    last: Option<Id<T>>,
    heap: S::Array<Id<T>>,
    heap_len: usize,
}

struct Timer<T> {
    /// [`Instant::NEVER`] while it is neither in the line nor in the heap.
    deadline: Instant,
    /// Its place in the heap, or [`IN_LINE`].
    position: u16,
    previous: Option<Id<T>>,
    next: Option<Id<T>>,
}

const IN_LINE: u16 = u16::MAX;

impl<T, S: Storage> Timers<T, S> {
    pub(crate) fn new(storage: &mut S, capacity: u16) -> Self {
        let unset = |_| Timer { deadline: Instant::NEVER, position: 0, previous: None, next: None };
        Self {
            timers: storage.array(capacity.into(), unset),
            first: None,
            last: None,
            heap: storage.array(capacity.into(), |_| Id::default()),
            heap_len: 0,
        }
    }

    #[inline(always)]
    fn deadline_of(&self, id: Id<T>) -> Instant {
        id.of(&self.timers).deadline
    }

    /// The record to wake first.
    fn earliest(&self) -> Option<Id<T>> {
        match (self.first, self.heap.first().copied().filter(|_| self.heap_len > 0)) {
            (Some(first), Some(top)) if self.deadline_of(top) < self.deadline_of(first) => {
                Some(top)
            }
            (first, top) => first.or(top),
        }
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        self.earliest().map_or(Instant::NEVER, |id| self.deadline_of(id))
    }

    /// Takes a record whose wake-up has come.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Id<T>> {
        let id = self.earliest().filter(|&id| self.deadline_of(id) <= now)?;
        self.cancel(id);
        Some(id)
    }

    /// Wakes `id` at `deadline` at the latest.
    #[inline(never)]
    pub(crate) fn wake_by(&mut self, id: Id<T>, deadline: Instant) {
        let former = self.deadline_of(id);
        if deadline >= former {
            return;
        }
        if former != Instant::NEVER || !self.join_line(id, deadline) {
            self.wake_out_of_turn(id, deadline);
        }
    }

    /// The same for a deadline that will come, and without a call if `id` simply joins the line.
    #[inline(always)]
    pub(crate) fn start(&mut self, id: Id<T>, deadline: Instant) {
        if self.deadline_of(id) != Instant::NEVER || !self.join_line(id, deadline) {
            self.wake_by(id, deadline);
        }
    }

    /// Returns whether it did, which it cannot behind a later deadline.
    #[inline(always)]
    fn join_line(&mut self, id: Id<T>, deadline: Instant) -> bool {
        let (timers, previous) = (&mut *self.timers, self.last);
        match previous {
            Some(last) if deadline < last.of(timers).deadline => return false,
            Some(last) => last.of_mut(timers).next = Some(id),
            None => self.first = Some(id),
        }
        *id.of_mut(timers) = Timer { deadline, position: IN_LINE, previous, next: None };
        self.last = Some(id);
        true
    }

    #[inline(never)]
    fn wake_out_of_turn(&mut self, id: Id<T>, deadline: Instant) {
        self.cancel(id);
        // Otherwise one distant deadline would keep all others out of the line.
        if let Some(last) = self.last
            && let later = self.deadline_of(last)
            && deadline < later
        {
            self.cancel(last);
            self.join_heap(last, later);
        }
        if !self.join_line(id, deadline) {
            self.join_heap(id, deadline);
        }
    }

    /// Calls off the wake-up of `id`, if it has one.
    #[inline(never)]
    pub(crate) fn cancel(&mut self, id: Id<T>) {
        self.cancel_inline(id);
    }

    /// The same where a call would cost too much.
    #[inline(always)]
    pub(crate) fn cancel_inline(&mut self, id: Id<T>) {
        let timers = &mut *self.timers;
        let timer = id.of_mut(timers);
        if core::mem::replace(&mut timer.deadline, Instant::NEVER) == Instant::NEVER {
            return;
        }
        let Timer { position, previous, next, .. } = *timer;
        if position != IN_LINE {
            return self.leave_heap(position.into());
        }
        match previous {
            Some(previous) => previous.of_mut(timers).next = next,
            None => self.first = next,
        }
        match next {
            Some(next) => next.of_mut(timers).previous = previous,
            None => self.last = previous,
        }
    }

    fn join_heap(&mut self, id: Id<T>, deadline: Instant) {
        id.of_mut(&mut self.timers).deadline = deadline;
        self.heap_len += 1;
        self.raise(self.heap_len - 1, id);
    }

    #[inline(never)]
    fn leave_heap(&mut self, mut gap: usize) {
        self.heap_len -= 1;
        if gap == self.heap_len {
            return;
        }
        // The last entry is nearly always among the latest, so the gap sinks all the way first.
        while let left = 2 * gap + 1
            && left < self.heap_len
        {
            let deadline_at = |at| self.deadline_of(*entry(&self.heap, at));
            let is_right = left + 1 < self.heap_len && deadline_at(left + 1) < deadline_at(left);
            let child = left + usize::from(is_right);
            self.put(gap, *entry(&self.heap, child));
            gap = child;
        }
        self.raise(gap, *entry(&self.heap, self.heap_len));
    }

    /// Puts `id` in the heap's `gap`, or above it.
    #[inline(never)]
    fn raise(&mut self, mut gap: usize, id: Id<T>) {
        let deadline = self.deadline_of(id);
        while gap > 0
            && let parent = *entry(&self.heap, (gap - 1) / 2)
            && deadline < self.deadline_of(parent)
        {
            self.put(gap, parent);
            gap = (gap - 1) / 2;
        }
        self.put(gap, id);
    }

    #[inline(always)]
    fn put(&mut self, at: usize, id: Id<T>) {
        *entry_mut(&mut self.heap, at) = id;
        id.of_mut(&mut self.timers).position = at as u16;
    }
}

#[cfg(all(test, feature = "alloc"))]
mod tests {
    use oorandom::Rand32;

    use super::*;
    use crate::storage::Heap;

    #[test]
    fn wake_ups_come_in_order_whatever_is_moved_or_called_off() {
        const RECORDS: u16 = 23;
        let mut timers = Timers::<(), Heap>::new(&mut Heap, RECORDS);
        let (mut model, mut random) = ([Instant::NEVER; RECORDS as usize], Rand32::new(7));
        for step in 0..20_000 {
            let id = Id::at(random.rand_range(0..RECORDS.into()) as u16);
            // Times drift later, so that both the line and the heap grow long.
            let time = Instant((step + random.rand_range(0..1 << (step / 500 % 10))).into());
            match random.rand_range(0..5) {
                0 => {
                    timers.cancel(id);
                    model[id.index()] = Instant::NEVER;
                }
                1 => {
                    let due = Some(timers.next_deadline()).filter(|&due| due <= time);
                    let take =
                        |id: Id<()>| core::mem::replace(&mut model[id.index()], Instant::NEVER);
                    assert_eq!(timers.pop_due(time).map(take), due);
                }
                way => {
                    if way == 2 {
                        timers.start(id, time)
                    } else {
                        timers.wake_by(id, time)
                    }
                    model[id.index()] = time.min(model[id.index()]);
                }
            }
            assert_eq!(Some(timers.next_deadline()), model.into_iter().min());
        }
    }
}
