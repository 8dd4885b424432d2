//! The burst splitter, at 64 bits.

use crate::dice::Dice;
use crate::{Named, cleared};

const BEAT_BYTES: u64 = 8;
const WINDOW_BYTES: u64 = 256 * BEAT_BYTES;
const POSITIONS: u64 = 1 << 14;

#[test]
fn bursts_cover_a_transfer_exactly_and_are_as_long_as_they_may_be() {
    let (mut design, mut dice) = (cleared("burst_splitter"), Dice::new(0));
    for _ in 0..3000 {
        // Just under a power of two, so that the carry reaches every bit.
        let mut address = (1u64 << dice.within(13..=63)) - dice.size(0..=8192) as u64;
        let end = address + dice.size(1..=16383) as u64;
        let mut at = u64::from(dice.word()) % POSITIONS;
        design.drive("start", true);
        design.drive("start_address", address);
        design.drive("start_bytes", end - address);
        design.drive("start_at", at);
        design.tick();
        design.drive("start", false);

        while address < end {
            let stop = end.min((address + 1).next_multiple_of(WINDOW_BYTES));
            let found = ["valid", "address", "last_beat", "last_lane", "at", "is_final"];
            let expected = [
                1,
                address,
                (stop - 1) / BEAT_BYTES - address / BEAT_BYTES,
                (stop - 1) % BEAT_BYTES,
                at.wrapping_sub(address % BEAT_BYTES) % POSITIONS,
                (stop == end).into(),
            ];
            assert_eq!(found.map(|name| design.read(name)), expected);
            let takes = dice.chance(60);
            design.drive("taken", takes);
            design.tick();
            if takes {
                (at, address) = (at + stop - address, stop);
            }
        }
        design.drive("taken", false);
        assert!(!design.is("valid"));
    }
}
