//! The doorbells, against a queue that holds each number at most once.

use std::collections::VecDeque;

use uenic_verilator_tests::Design;

use crate::Named;
use crate::dice::Dice;

const DOORBELLS: usize = 1024;

struct Bench {
    design: Design,
    pending: VecDeque<u64>,
    taken: usize,
}

impl Bench {
    fn new() -> Self {
        let mut bench = Self { design: Design::new("doorbells"), pending: [].into(), taken: 0 };
        bench.design.reset();
        bench.wait_until_clean();
        bench
    }

    fn wait_until_clean(&mut self) {
        for _ in 0..DOORBELLS + 4 {
            self.design.tick();
        }
        assert!(self.design.is("is_clean"));
    }

    fn step(&mut self, ring: Option<usize>, wants_to_take: bool) {
        let takes = wants_to_take && self.design.is("pending") && self.design.is("may_take");
        if takes {
            assert_eq!(Some(self.design.read("number")), self.pending.pop_front());
            self.taken += 1;
        }
        let ring = ring.map(|number| number as u64);
        self.pending.extend(ring.filter(|number| !self.pending.contains(number)));
        self.design.drive("take", takes);
        self.design.drive("ring", ring.is_some());
        self.design.drive("ring_number", ring.unwrap_or(0));
        self.design.tick();
    }

    fn drain(&mut self) {
        (0..DOORBELLS + 8).for_each(|_| self.step(None, true));
        assert!(self.pending.is_empty(), "{:?}", self.pending);
    }
}

#[test]
fn no_ring_is_lost_or_doubled_and_each_gets_its_turn() {
    let (mut bench, mut dice) = (Bench::new(), Dice::new(0));
    for highest in [0, 1, 3, 30, DOORBELLS - 1] {
        for (ring_percent, take_percent) in [(30, 100), (60, 50), (90, 90), (100, 100)] {
            for _ in 0..1500 {
                let ring = dice.chance(ring_percent).then(|| dice.within(0..=highest));
                bench.step(ring, dice.chance(take_percent));
            }
            bench.drain();
        }
    }
    assert!(bench.taken > 3000, "{}", bench.taken);
}

#[test]
fn a_storm_on_every_doorbell_leaves_each_pending_once() {
    let mut bench = Bench::new();
    (0..5 * DOORBELLS).for_each(|count| bench.step(Some(count * 7 % DOORBELLS), false));
    bench.drain();
    assert_eq!(bench.taken, DOORBELLS);
}

#[test]
fn a_clear_forgets_every_ring_and_each_doorbell_works_afterwards() {
    let mut bench = Bench::new();
    (0..DOORBELLS).for_each(|number| bench.step(Some(number), false));
    bench.design.drive("clear", true);
    bench.step(Some(5), false);
    bench.design.drive("clear", false);
    bench.step(None, false);
    bench.wait_until_clean();
    bench.pending.clear();
    assert!(!bench.design.is("pending"));

    (0..DOORBELLS).rev().for_each(|number| bench.step(Some(number), false));
    bench.drain();
    assert_eq!(bench.taken, DOORBELLS);
}
