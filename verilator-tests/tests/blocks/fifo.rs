//! The queue that every other block uses, against a `VecDeque`.

use std::collections::VecDeque;

use crate::dice::Dice;
use crate::{Named, cleared};

const DEPTH: usize = 16;

#[test]
fn entries_leave_in_order_and_show_two_cycles_after_their_push() {
    let (mut design, mut dice) = (cleared("fifo"), Dice::new(0));
    let mut model = VecDeque::new();
    for (push_percent, pop_percent) in [(90, 10), (10, 90), (50, 50), (100, 100), (100, 60)] {
        for _ in 0..2000 {
            let now = design.cycle();
            let oldest = model.front().filter(|&&(_, pushed)| now >= pushed + 2);
            assert_eq!(design.read("level"), model.len() as u64);
            assert_eq!(design.is("valid").then(|| design.read("out")), oldest.map(|it| it.0));

            let pops = oldest.is_some() && dice.chance(pop_percent);
            let pushes = model.len() < DEPTH && dice.chance(push_percent);
            let entry = u64::from(dice.word() as u8);
            design.drive("pop", pops);
            design.drive("push", pushes);
            design.drive("in", entry);
            design.tick();
            model.drain(..usize::from(pops));
            model.extend(pushes.then_some((entry, now)));
        }
    }
}
