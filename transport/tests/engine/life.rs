//! Contexts open, close, run out and are lost.

use uenic_transport::sender::Failure;
use uenic_transport::wire::pds::Header;
use uenic_transport::wire::ses::ReturnCode;
use uenic_transport::{Mode, Operation, PACKET_LIFETIME_NS, Settings};

use crate::pair::{MILLISECOND, MTU, ONE_WAY_NS, Pair, SECOND};

#[test]
fn an_idle_context_closes_after_a_second_and_the_next_message_opens_another() {
    let mut pair = Pair::new();
    for round in 1..=2 {
        pair.send(8);
        pair.run_for(SECOND);
        assert!(!pair.sender.is_empty() && !pair.receiver.is_empty());
        pair.run_for(MILLISECOND);
        pair.assert_nothing_is_held();
        assert_eq!(pair.receiver.counters().contexts_opened, round);
    }
    assert_eq!(pair.application.delivered, [0, 1]);
}

#[test]
fn a_copy_of_a_syn_that_arrives_after_the_close_is_not_delivered_again() {
    let mut pair = Pair::new();
    pair.network =
        Box::new(
            |nth, _| if nth == 0 { vec![ONE_WAY_NS, PACKET_LIFETIME_NS] } else { vec![ONE_WAY_NS] },
        );
    pair.send(8);
    pair.run_for(MILLISECOND);
    pair.sender.drain();
    pair.run_for(MILLISECOND);
    pair.assert_nothing_is_held();
    pair.settle();
    assert_eq!(pair.application.delivered, [0]);
}

#[test]
fn a_syn_resent_after_the_target_gave_its_context_up_is_not_delivered_again() {
    let mut pair = Pair::new();
    let patient = Settings {
        unreachable_after_ns: 200 * SECOND,
        payload_mtu: MTU as u16,
        ..Settings::default()
    };
    pair.sender.configure(&patient, 7);
    pair.receiver.configure(&Settings { unresponsive_after_ns: SECOND, ..patient });
    pair.drop_if(|nth, _| nth > 0);
    pair.send(8);
    pair.run_for(50 * SECOND);
    pair.drop_if(|_, _| false);
    pair.settle();
    assert_eq!(pair.application.delivered, [0]);
    assert_eq!(pair.failures(), [(0, Failure::ContextLost)]);
}

#[test]
fn a_peer_that_never_answers_fails_at_ten_seconds() {
    let mut pair = Pair::new();
    pair.drop_if(|_, _| true);
    pair.send(8);
    pair.run_for(10 * SECOND - 1);
    assert_eq!(pair.failures(), []);
    pair.run_for(1);
    assert_eq!(pair.failures(), [(0, Failure::Unreachable)]);
}

#[test]
fn a_message_that_met_a_restarted_peer_only_once_is_sent_again() {
    let mut pair = Pair::new();
    pair.send(8);
    pair.run_for(MILLISECOND);
    pair.restart_receiver(16);
    pair.send(8);
    pair.settle();
    assert_eq!((pair.failures(), &pair.application.delivered[..]), (vec![], &[0, 1][..]));
}

#[test]
fn a_message_that_the_old_peer_may_have_had_is_not_sent_again() {
    let mut pair = Pair::new();
    pair.send(8);
    pair.run_for(MILLISECOND);
    pair.drop_if(|_, packet| !packet.to_receiver);
    pair.send(8);
    pair.run_for(MILLISECOND);
    pair.restart_receiver(16);
    pair.drop_if(|_, _| false);
    pair.settle();
    assert_eq!(pair.failures(), [(1, Failure::ContextLost)]);
    assert_eq!(pair.application.delivered, [0, 1]);
}

#[test]
fn a_sender_that_dies_midway_costs_its_receiver_no_buffer() {
    let mut pair = Pair::new();
    pair.drop_if(|nth, _| nth >= 3);
    pair.send(10 * MTU);
    pair.settle();
    assert_eq!((pair.application.aborted, pair.application.delivered.len()), (1, 0));
}

#[test]
fn a_sender_that_gives_up_tells_a_receiver_that_can_still_hear_it() {
    let mut pair = Pair::new();
    pair.send(2 * MTU);
    pair.run_for(MILLISECOND);
    pair.drop_if(|_, packet| !packet.to_receiver);
    pair.send(2000 * MTU);
    pair.run_for(60 * SECOND + 10 * MILLISECOND);
    assert_eq!((pair.failures(), pair.application.aborted), (vec![(1, Failure::Unresponsive)], 1));
    pair.assert_nothing_is_held();
}

#[test]
fn a_cancelled_message_leaves_no_hole_and_gives_the_receiver_its_buffer_back() {
    let mut pair = Pair::new();
    pair.drop_if(|nth, _| nth == 2);
    let long = pair.send(2000 * MTU);
    let next = pair.send(2 * MTU);
    pair.run_for(ONE_WAY_NS);
    pair.cancel(|number| number == long);
    pair.run_for(MILLISECOND);
    assert_eq!((pair.application.aborted, &pair.application.delivered[..]), (1, &[next][..]));
    assert_eq!(pair.outcomes[&next], Ok(2 * MTU));
    pair.settle();
}

#[test]
fn a_short_message_does_not_wait_behind_a_long_one() {
    let mut pair = Pair::new();
    pair.send(100_000 * MTU);
    pair.run_for(10 * ONE_WAY_NS);
    let short = pair.send(8);
    pair.run_for(2 * ONE_WAY_NS);
    assert_eq!(pair.outcomes.keys().collect::<Vec<_>>(), [&short]);
}

#[test]
fn more_jobs_than_contexts_take_turns() {
    let mut pair = Pair::with_tables(2, 64);
    for job in 1..=20 {
        pair.template.job = job;
        pair.send(3 * MTU);
    }
    pair.settle();
    assert_eq!((pair.failures(), pair.application.delivered.len()), (vec![], 20));
}

#[test]
fn a_peer_that_never_has_a_context_free_is_told_apart_from_a_dead_one() {
    let mut pair = Pair::new();
    pair.restart_receiver(0);
    pair.send(8);
    pair.settle();
    assert_eq!(pair.failures(), [(0, Failure::PeerExhausted)]);
}

#[test]
fn a_message_that_never_gets_a_context_fails_and_says_so() {
    let mut pair = Pair::with_tables(1, 64);
    // An ordered message keeps its context while its receiver is not ready, and deaf to the plea to yield.
    pair.drop_if(|_, packet| packet.to_receiver && matches!(packet.header(), Header::Control(_)));
    pair.operation = Some(Operation { mode: Mode::Rod, ..Operation::default() });
    pair.application.receives_posted = 0;
    pair.send(8);
    pair.template.job = 2;
    let homeless = pair.send(8);
    pair.run_for(121 * SECOND);
    assert_eq!(pair.failures(), [(homeless, Failure::NoContext)]);
}

#[test]
fn a_busy_context_gives_way_to_a_message_that_waits_for_one() {
    let mut pair = Pair::with_tables(1, 8);
    (0..2000).for_each(|_| _ = pair.send(4 * MTU));
    pair.template.job = 2;
    let late = pair.send(8);
    pair.settle();
    assert_eq!(pair.failures(), []);
    let place = pair.application.delivered.iter().position(|&number| number == late);
    assert!(place.is_some_and(|place| place < 500), "{place:?}");
}

#[test]
fn a_draining_receiver_stays_until_its_lost_last_ack_has_been_made_good() {
    let mut pair = Pair::new();
    pair.drop_if(|nth, _| (1..4).contains(&nth));
    pair.send(8);
    pair.run_for(ONE_WAY_NS);
    pair.receiver.drain(pair.now);
    while !pair.receiver.is_empty() {
        assert!(pair.now.0 < SECOND);
        pair.run_for(ONE_WAY_NS);
    }
    assert_eq!(pair.outcomes[&0], Ok(8));
}

#[test]
fn refusals_behind_a_gap_leave_room_for_the_messages_that_fill_it() {
    // Three messages are this context's share of the table.
    let mut pair = Pair::with_tables(1, 11);
    pair.template.not_ready_retries = Some(0);
    pair.application.receives_posted = 0;
    pair.drop_if(|nth, _| nth < 4);
    (0..5).for_each(|_| _ = pair.send(2 * MTU));
    pair.settle();
    let not_ready = |number| (number, Failure::Refused(ReturnCode::NO_MATCH));
    assert_eq!(pair.failures(), (0..5).map(not_ready).collect::<Vec<_>>());
}

#[test]
fn a_draining_sender_finishes_its_queue_on_the_context_that_it_has() {
    let mut pair = Pair::new();
    (0..3).for_each(|_| _ = pair.send(8));
    pair.sender.drain();
    pair.run_for(MILLISECOND);
    pair.assert_nothing_is_held();
    assert_eq!(pair.application.delivered, [0, 1, 2]);
    assert_eq!(pair.sender.counters().contexts_opened, 1);
}
