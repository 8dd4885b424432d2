//! One wake-up for each record of a table.

use super::{Id, Storage};
use crate::Instant;

/// A binary heap whose wake-ups only ever move earlier, or are called off.
///
/// Most deadlines are pushed back by every ACK and never reached. So a later deadline costs
/// nothing here: the owner is woken early, looks at its state, and asks again.
pub(crate) struct Timers<T: 'static, S: Storage> {
    heap: S::Array<(Instant, Id<T>)>,
    len: usize,
    /// For each record, its place in the heap, or `ABSENT`.
    position: S::Array<u16>,
}

const ABSENT: u16 = u16::MAX;

impl<T, S: Storage> Timers<T, S> {
    pub(crate) fn new(storage: &mut S, capacity: u16) -> Self {
        Self {
            heap: storage.array(capacity.into(), |_| (Instant::NEVER, Id::default())),
            len: 0,
            position: storage.array(capacity.into(), |_| ABSENT),
        }
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Instant {
        if self.len == 0 { Instant::NEVER } else { self.heap[0].0 }
    }

    /// Wakes `id` at `deadline` at the latest.
    pub(crate) fn wake_by(&mut self, id: Id<T>, deadline: Instant) {
        let at = match self.position[id.index()] {
            ABSENT if deadline == Instant::NEVER => return,
            ABSENT => {
                self.len += 1;
                self.len - 1
            }
            at if deadline < self.heap[usize::from(at)].0 => at.into(),
            _ => return,
        };
        self.raise(at, (deadline, id));
    }

    /// Calls off the wake-up of `id`, if it has one.
    pub(crate) fn cancel(&mut self, id: Id<T>) {
        let at = core::mem::replace(&mut self.position[id.index()], ABSENT);
        if at == ABSENT {
            return;
        }
        self.len -= 1;
        let (heap, position) = (&mut self.heap[..=self.len], &mut *self.position);
        let (mut at, len) = (usize::from(at), heap.len() - 1);
        if at == len {
            return;
        }
        // The last entry is nearly always among the latest, so the gap sinks all the way first.
        while 2 * at + 1 < len {
            let left = 2 * at + 1;
            let child = left + usize::from(heap[left + 1].0 < heap[left].0 && left + 1 < len);
            heap[at] = heap[child];
            position[heap[at].1.index()] = at as u16;
            at = child;
        }
        let last = heap[len];
        self.raise(at, last);
    }

    /// Puts `entry` in the gap at `at`, or above it.
    #[inline(always)]
    fn raise(&mut self, mut at: usize, entry: (Instant, Id<T>)) {
        let (heap, position) = (&mut *self.heap, &mut *self.position);
        while at > 0 && entry.0 < heap[(at - 1) / 2].0 {
            heap[at] = heap[(at - 1) / 2];
            position[heap[at].1.index()] = at as u16;
            at = (at - 1) / 2;
        }
        heap[at] = entry;
        position[entry.1.index()] = at as u16;
    }

    /// Takes a record whose wake-up has come.
    #[inline]
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Id<T>> {
        let &(_, id) = self.heap[..self.len].first().filter(|&&(due, _)| due <= now)?;
        self.cancel(id);
        Some(id)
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
        for _ in 0..20_000 {
            let id = Id::at(random.rand_range(0..RECORDS.into()) as u16);
            let time = Instant(random.rand_range(0..1000).into());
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
                _ => {
                    timers.wake_by(id, time);
                    model[id.index()] = time.min(model[id.index()]);
                }
            }
            assert_eq!(Some(timers.next_deadline()), model.into_iter().min());
        }
    }
}
