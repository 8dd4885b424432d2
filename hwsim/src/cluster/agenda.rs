//! What is to happen when, at a cost that does not grow with the cluster.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

const SLOTS: usize = 4096;

/// A time, and whose it is.
pub(super) type Entry = (u64, u32);

/// A wheel of short slots for the near future, and a heap for the rest.
pub(super) struct Agenda {
    /// A slot lasts 2 to the power of this many picoseconds.
    slot_shift: u32,
    /// Each is unsorted.
    slots: Vec<Vec<Entry>>,
    occupied: [u64; SLOTS / 64],
    /// The number, since time began, of the slot that `near` was filled from. Later ones are in `slots`.
    current: u64,
    near: BinaryHeap<Reverse<Entry>>,
    far: BinaryHeap<Reverse<Entry>>,
}

impl Agenda {
    /// It is quick for times up to `horizon_ps` ahead.
    pub(super) fn new(horizon_ps: u64) -> Self {
        Self {
            slot_shift: (horizon_ps / SLOTS as u64).max(1).next_power_of_two().ilog2(),
            slots: vec![Vec::new(); SLOTS],
            occupied: [0; _],
            current: 0,
            near: BinaryHeap::new(),
            far: BinaryHeap::new(),
        }
    }

    pub(super) fn add(&mut self, entry: Entry) {
        let slot = entry.0 >> self.slot_shift;
        if slot <= self.current {
            self.near.push(Reverse(entry));
        } else if slot - self.current < SLOTS as u64 {
            let index = slot as usize % SLOTS;
            self.slots[index].push(entry);
            self.occupied[index / 64] |= 1 << (index % 64);
        } else {
            self.far.push(Reverse(entry));
        }
    }

    /// Takes the earliest entry, if it is before `limit_ps`.
    pub(super) fn take_before(&mut self, limit_ps: u64) -> Option<Entry> {
        if self.near.is_empty() {
            self.turn(limit_ps >> self.slot_shift);
        }
        self.near.peek().filter(|Reverse((time_ps, _))| *time_ps < limit_ps)?;
        self.near.pop().map(|Reverse(entry)| entry)
    }

    /// Moves to the next slot that holds anything, but not beyond `last`.
    fn turn(&mut self, last: u64) {
        if last <= self.current {
            return;
        }
        let far = self.far.peek().map_or(last, |Reverse((time_ps, _))| time_ps >> self.slot_shift);
        self.current = self.next_occupied(last.min(far));
        let index = self.current as usize % SLOTS;
        self.occupied[index / 64] &= !(1 << (index % 64));
        self.near.extend(self.slots[index].drain(..).map(Reverse));
        while self.far.peek().is_some_and(|Reverse(it)| it.0 >> self.slot_shift <= self.current) {
            self.near.extend(self.far.pop());
        }
    }

    fn next_occupied(&self, last: u64) -> u64 {
        let mut slot = self.current + 1;
        while slot < last && slot - self.current < SLOTS as u64 {
            match self.occupied[slot as usize % SLOTS / 64] >> (slot % 64) {
                0 => slot = (slot | 63) + 1,
                bits => return last.min(slot + u64::from(bits.trailing_zeros())),
            }
        }
        last
    }
}

#[cfg(test)]
mod tests {
    use oorandom::Rand64;

    use super::*;

    #[test]
    fn entries_come_in_order_however_far_ahead_they_are() {
        let (mut agenda, mut model) = (Agenda::new(1 << 14), BinaryHeap::new());
        let (mut random, mut now_ps) = (Rand64::new(7), 0);
        for number in 0..50_000 {
            let reach = 1 << random.rand_range(1..20);
            let time_ps = now_ps + random.rand_range(0..reach);
            if random.rand_range(0..5) < 2 {
                agenda.add((time_ps, number));
                model.push(Reverse((time_ps, number)));
            } else {
                let is_due =
                    model.peek().is_some_and(|Reverse(first): &Reverse<Entry>| first.0 < time_ps);
                let expected = is_due.then(|| model.pop().unwrap().0);
                assert_eq!(agenda.take_before(time_ps), expected);
                now_ps = expected.map_or(time_ps, |entry| entry.0);
            }
        }
    }
}
