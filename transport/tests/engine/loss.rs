//! Loss, copies and reordering.

use std::collections::BTreeSet;

use proptest::prelude::*;
use uenic_transport::Psn;
use uenic_transport::sender::Failure;
use uenic_transport::wire::pds::{ControlType, Header, Wish};
use uenic_transport::wire::ses::ReturnCode;

use crate::pair::{MILLISECOND, MTU, ONE_WAY_NS, Pair, new_receiver};
use crate::seeded;

/// A pair whose round trip is measured and whose bulk context is open.
fn warm() -> Pair {
    let mut pair = Pair::new();
    pair.send(2 * MTU);
    pair.run_for(MILLISECOND);
    pair
}

#[test]
fn a_lost_first_ack_causes_a_resend_but_one_delivery() {
    let mut pair = Pair::new();
    pair.drop_if(|nth, _| nth == 1);
    pair.send(8);
    pair.settle();
    assert_eq!(pair.application.delivered, [0]);
    assert_eq!(pair.sender.counters().retrans_timeout_events, 1);
    assert_eq!(pair.receiver.counters().rx_duplicate, 1);
}

#[test]
fn an_overtaken_packet_is_resent_alone_by_another_path_and_without_the_timer() {
    let mut pair = warm();
    let lost = pair.sent.len() + 3;
    pair.drop_if(move |nth, _| nth == lost);
    pair.send(100 * MTU);
    pair.run_for(10 * ONE_WAY_NS);
    assert_eq!(pair.outcomes[&1], Ok(100 * MTU));
    let counters = pair.sender.counters();
    assert_eq!((counters.retrans_pkts, counters.retrans_fast), (1, 1));
    let resend = pair.sent.iter().rfind(|packet| packet.is_data()).unwrap();
    assert_ne!(resend.entropy, pair.sent[lost].entropy);
}

#[test]
fn a_lost_tail_costs_one_probe_and_then_goes_in_one_round_trip() {
    let mut pair = warm();
    let tail = pair.sent.len() + 10..pair.sent.len() + 20;
    pair.drop_if(move |nth, _| tail.contains(&nth));
    pair.send(20 * MTU);
    pair.run_for(16 * ONE_WAY_NS);
    assert_eq!(pair.outcomes[&1], Ok(20 * MTU));
    let counters = pair.sender.counters();
    assert_eq!(
        (counters.retrans_probe, counters.retrans_fast, counters.retrans_timeout_events),
        (1, 9, 0)
    );
}

#[test]
fn reordering_alone_resends_nothing_and_uses_every_path() {
    let mut pair = Pair::new();
    pair.make_rough(1, 0.0);
    pair.send(5000 * MTU);
    pair.settle();
    assert!(pair.receiver.counters().rx_out_of_order > 1000);
    assert_eq!(pair.sender.counters().retrans_pkts, 0);
    assert_eq!(pair.sent.iter().map(|packet| packet.entropy).collect::<BTreeSet<_>>().len(), 64);
}

#[test]
fn the_timer_backs_off_so_that_a_dead_peer_draws_few_packets() {
    let mut pair = warm();
    pair.drop_if(|_, _| true);
    pair.send(50 * MTU);
    pair.settle();
    assert_eq!(pair.failures(), [(1, Failure::Unresponsive)]);
    // Five a second for a minute, after about a dozen doublings.
    assert!((300..320).contains(&pair.sender.counters().retrans_pkts));
}

#[test]
fn a_refusal_whose_ack_is_lost_is_asked_for_and_never_taken_for_success() {
    let mut pair = Pair::new();
    pair.template.not_ready_retries = Some(0);
    pair.application.receives_posted = 0;
    let mut refusals = 0;
    pair.drop_if(move |_, packet| {
        refusals +=
            usize::from(matches!(packet.header(), Header::Ack(ack) if ack.wish == Wish::CLEAR));
        refusals == 1 && !packet.to_receiver
    });
    (0..3).for_each(|_| _ = pair.send(8));
    pair.settle();
    assert_eq!(
        pair.failures(),
        (0..3).map(|number| (number, Failure::Refused(ReturnCode::NO_MATCH))).collect::<Vec<_>>()
    );
    assert!(pair.sent.iter().any(|packet| matches!(packet.header(), Header::Control(control) if control.kind == ControlType::ACK_REQUEST)));
    assert_eq!(pair.sender.counters().retrans_pkts, 0);
}

#[test]
fn losing_any_one_or_two_packets_of_an_exchange_changes_nothing() {
    let exchange = |lost: [usize; 2]| {
        let mut pair = Pair::new();
        pair.application.receives_posted = 1;
        pair.drop_if(move |nth, _| lost.contains(&nth));
        [3 * MTU, 0, 2 * MTU].into_iter().for_each(|len| _ = pair.send(len));
        pair.run_for(20 * ONE_WAY_NS);
        pair.application.receives_posted += 2;
        pair.settle();
        assert_eq!(pair.failures(), [], "lost {lost:?}");
        pair.sent.len()
    };
    let packets = exchange([usize::MAX; 2]);
    for first in 0..packets {
        (first..packets + 4).for_each(|second| _ = exchange([first, second]));
    }
}

#[test]
fn a_loss_is_made_good_while_the_target_turns_all_later_packets_away() {
    for (first, second) in (0..20).flat_map(|first| (first..20).map(move |second| (first, second)))
    {
        let mut pair = Pair::new();
        // It has records only for the oldest missing packet.
        pair.receiver = new_receiver(1, 0);
        pair.application.receives_posted = 0;
        pair.template.not_ready_retries = Some(0);
        pair.drop_if(move |nth, _| nth == first || nth == second);
        (0..3).for_each(|_| _ = pair.send(2 * MTU));
        pair.settle();
        let not_ready = |number| (number, Failure::Refused(ReturnCode::NO_MATCH));
        assert_eq!(pair.failures(), [0, 1, 2].map(not_ready), "lost {first} and {second}");
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn messages_arrive_exactly_once_across_the_psn_wrap(
        seed: u64,
        before_wrap in 0u32..300,
        loss in 0.0f32..0.3,
        sizes in prop::collection::vec(0..12 * MTU, 30..80),
    ) {
        let mut pair = Pair::new();
        pair.sender.start_next_context_at(Psn(u32::MAX - before_wrap));
        pair.make_rough(seed, loss);
        pair.send(301 * MTU);
        sizes.iter().for_each(|&len| _ = pair.send(len));
        pair.settle();
        prop_assert_eq!(pair.failures(), []);
        let wrapped = |header| matches!(header, Header::Request(request) if request.sequence.psn == Psn(0));
        prop_assert!(pair.sent.iter().any(|packet| wrapped(packet.header())));
    }

    #[test]
    fn tiny_tables_late_receives_and_cancels_fail_only_what_was_cancelled(
        seed: u64,
        contexts in 1u16..5,
        records in 1u16..12,
        steps in prop::collection::vec((0..6 * MTU, 1u32..3, 0..8 * ONE_WAY_NS, 0u8..10), 10..50),
    ) {
        let mut pair = Pair::with_tables(contexts, records);
        pair.application.receives_posted = 0;
        pair.make_rough(seed, 0.1);
        for (len, job, pause_ns, action) in steps {
            pair.template.job = job;
            let number = pair.send(len);
            pair.run_for(pause_ns);
            match action {
                0 => pair.cancel(|other| other % 3 == number % 3),
                1..=5 => pair.application.receives_posted += 1,
                _ => {}
            }
        }
        pair.application.receives_posted += 100;
        pair.settle();
        prop_assert!(pair.failures().iter().all(|&(_, failure)| failure == Failure::Cancelled), "{:?}", pair.failures());
    }
}
