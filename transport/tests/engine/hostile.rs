//! Headers that are nearly right get past the first checks, so these are made from real traffic.

use oorandom::Rand32;
use proptest::prelude::*;

use crate::pair::{MTU, ONE_WAY_NS, Pair, SECOND};
use crate::seeded;

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn altered_and_replayed_packets_cause_no_panic_overrun_or_leak(seed: u64, contexts in 1u16..40, records in 1u16..64) {
        let mut random = Rand32::new(seed);
        let mut below = |limit: usize| random.rand_range(0..limit as u32) as usize;
        let mut pair = Pair::with_tables(contexts, records);
        pair.make_rough(seed, 0.1);
        pair.template.not_ready_retries = Some(2);
        // A peer that lies about offsets spoils its own message, and nothing else.
        pair.application.checks_coverage = false;
        for _ in 0..40 {
            pair.application.receives_posted = below(3);
            pair.send(below(5 * MTU as usize) as u32);
            pair.run_for(below(4 * ONE_WAY_NS as usize) as u64);
            for _ in 0..10 {
                let recent = &pair.sent[pair.sent.len().saturating_sub(20)..];
                let mut packet = recent[below(recent.len())].clone();
                for _ in 0..below(4) {
                    let at = below(packet.bytes.len());
                    packet.bytes[at] ^= 1 << below(8);
                }
                packet.to_receiver ^= below(10) == 0;
                packet.payload_bytes = if below(10) == 0 { below(9000) as u32 } else { packet.payload_bytes };
                pair.deliver(&packet);
            }
        }
        pair.run_for(1000 * SECOND);
        prop_assert_eq!(pair.outcomes.len(), 40);
        pair.assert_nothing_is_held();
    }
}
