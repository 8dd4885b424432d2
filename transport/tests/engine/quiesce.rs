//! One end comes to rest, so that another can take its place with nothing lost.

use oorandom::Rand32;
use uenic_transport::sender::Failure;
use uenic_transport::{Instant, Mode, PACKET_LIFETIME_NS, Settings};

use crate::pair::{FAR, MILLISECOND, MTU, NEAR, Pair, SECOND};
use crate::restart::keyed;

const MESSAGES: usize = 24;

/// In the middle of traffic over a rough network, to a receiver that runs out of receives.
fn busy(seed: u64) -> (Pair, bool) {
    let is_ordered = seed % 2 == 1;
    let mut pair = keyed(if is_ordered { Mode::Rod } else { Mode::Rud });
    let mut random = Rand32::new(seed);
    pair.make_rough(seed, 0.05);
    pair.application.receives_posted = random.rand_range(0..2 * MESSAGES as u32) as usize;
    for _ in 0..MESSAGES {
        pair.send(random.rand_range(0..5 * MTU));
    }
    pair.run_for((random.rand_u32() >> random.rand_range(6..20)).into());
    (pair, is_ordered)
}

#[track_caller]
fn assert_all_arrive_once(mut pair: Pair, is_ordered: bool, seed: u64) {
    pair.application.receives_posted = MESSAGES;
    pair.run_for(SECOND / 2);
    assert_eq!((pair.outcomes.len(), pair.failures()), (MESSAGES, vec![]), "seed {seed}");
    pair.settle();
    assert!(!is_ordered || pair.application.delivered.is_sorted(), "seed {seed}");
}

#[test]
fn a_target_is_replaced_and_no_message_fails_or_is_repeated_or_passes_another() {
    for seed in 0..200 {
        let (mut pair, is_ordered) = busy(seed);
        pair.receiver.quiesce(pair.now);
        pair.run_for(100 * MILLISECOND);
        assert_eq!(pair.receiver.open_contexts(), (0, None), "seed {seed}");
        pair.run_for(PACKET_LIFETIME_NS);
        assert!(pair.now >= pair.receiver.quiet_at().max(pair.receiver.bequeathed_suspicion()));
        pair.restart_receiver(16);
        pair.receiver.hold(Instant::NEVER);
        pair.run_for(50 * MILLISECOND);
        pair.receiver.resume();
        assert_all_arrive_once(pair, is_ordered, seed);
    }
}

#[test]
fn an_initiator_hands_back_just_what_was_not_delivered_and_an_ordered_flow_in_its_order() {
    for seed in 0..200 {
        let (mut pair, is_ordered) = busy(seed);
        pair.sender.quiesce(pair.now);
        pair.run_for(100 * MILLISECOND);
        assert_eq!(pair.sender.open_contexts(), (0, None), "seed {seed}");
        pair.sender.hand_back();
        let mut handed_back = Vec::new();
        while let Some((number, outcome)) = pair.sender.poll_completion() {
            assert_eq!(outcome, Err(Failure::HandedBack));
            handed_back.push(number);
        }
        pair.application.receives_posted = MESSAGES;
        pair.run_for(SECOND);
        assert_eq!(pair.failures(), [], "seed {seed}");
        let mut all = [pair.application.delivered.clone(), handed_back].concat();
        if !is_ordered {
            all.sort_unstable();
        }
        assert_eq!(all, Vec::from_iter(0..MESSAGES), "seed {seed}");
    }
}

#[test]
fn it_can_be_called_off_at_any_moment_at_either_end() {
    for seed in 0..200 {
        let (mut pair, is_ordered) = busy(seed);
        match seed / 2 % 2 {
            0 => pair.sender.quiesce(pair.now),
            _ => pair.receiver.quiesce(pair.now),
        }
        pair.run_for(1 << (10 + seed / 4 % 18));
        pair.sender.resume(pair.now);
        pair.receiver.resume();
        assert_all_arrive_once(pair, is_ordered, seed);
    }
}

#[test]
fn a_silent_peer_is_named_and_not_given_up() {
    let mut pair = keyed(Mode::Rud);
    pair.send(8);
    pair.run_for(MILLISECOND);
    pair.drop_if(|_, _| true);
    pair.send(8);
    pair.run_for(MILLISECOND);
    pair.sender.quiesce(pair.now);
    pair.receiver.quiesce(pair.now);
    pair.run_for(5 * SECOND);
    assert_eq!(pair.sender.open_contexts(), (1, Some(&FAR)));
    assert_eq!(pair.receiver.open_contexts(), (1, Some(&NEAR)));
    pair.drop_if(|_, _| false);
    pair.settle();
    assert_eq!(pair.failures(), []);
}

#[test]
fn the_next_target_is_told_of_a_context_that_was_given_up_while_its_syn_is_still_resent() {
    let mut pair = keyed(Mode::Rud);
    let impatient = Settings { unresponsive_after_ns: SECOND, ..*pair.sender.settings() };
    pair.receiver.configure(&impatient);
    pair.drop_if(|nth, _| nth > 0);
    pair.send(8);
    pair.run_for(3 * SECOND);
    assert_eq!(pair.receiver.open_contexts(), (0, None));
    let until = pair.receiver.bequeathed_suspicion();
    pair.restart_receiver(16);
    pair.receiver.suspect(until);
    pair.drop_if(|_, _| false);
    pair.settle();
    assert_eq!(pair.failures(), [(0, Failure::ContextLost)]);
}
