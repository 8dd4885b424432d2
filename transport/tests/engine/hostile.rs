//! Headers that are nearly right get past the first checks, so these are made from real traffic.

use oorandom::Rand32;
use proptest::prelude::*;
use uenic_transport::wire::pds::{Header, Target};
use uenic_transport::wire::ses;

use crate::pair::{MTU, ONE_WAY_NS, Pair, SECOND};
use crate::seeded;

#[test]
fn contexts_that_start_messages_and_finish_none_leave_the_others_their_reserve() {
    let mut pair = Pair::with_tables(8, 0);
    pair.drop_if(|nth, _| nth == 0);
    let honest = pair.send(2 * MTU);
    pair.run_for(0);
    let mut packet = pair.sent[0].clone();
    let Ok((Header::Request(first), rest)) = Header::parse(&packet.bytes) else { panic!() };
    let (request, _) = ses::Request::parse(first.next, rest).unwrap();
    for source_id in 100..107 {
        for step in 0..8 {
            let mut header = first;
            header.sequence.source_id = source_id;
            header.sequence.psn = first.sequence.psn + i32::from(step);
            header.sequence.target = Target::Syn { psn_offset: step, info: 0 };
            let at = Header::Request(header).emit(&mut packet.bytes);
            ses::Request { message_id: step, ..request }.emit(&mut packet.bytes[at..]);
            pair.deliver(&packet);
        }
    }
    pair.run_for(SECOND);
    assert_eq!(pair.outcomes.get(&honest), Some(&Ok(2 * MTU)));
    pair.settle();
}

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
