//! One end is lost, and another takes its place.

use oorandom::Rand32;
use uenic_transport::receiver::SUSPICION_NS;
use uenic_transport::sender::Failure;
use uenic_transport::wire::pds::{Header, Nack, NackCode};
use uenic_transport::{Mode, Operation, PACKET_LIFETIME_NS, Psn};

use crate::pair::{MILLISECOND, MTU, ONE_WAY_NS, Pair, SECOND};

/// Its messages go to an address with a key, and so to one of our own targets.
pub fn keyed(mode: Mode) -> Pair {
    let mut pair = Pair::new();
    pair.template.to.key = 7;
    pair.operation = Some(Operation { mode, ..Operation::default() });
    pair
}

/// The receives that the lost target held are posted again.
fn crash_target(pair: &mut Pair, seed: u32) {
    pair.restart_receiver(16);
    pair.receiver.seed(seed);
    pair.receiver.suspect(pair.now + SUSPICION_NS);
    let application = &mut pair.application;
    application.receives_posted += application.buffers.iter_mut().filter_map(Option::take).count();
}

/// A message that has been delivered by a SYN, and whose sender has heard nothing.
fn delivered_unheard(mode: Mode) -> Pair {
    let mut pair = keyed(mode);
    pair.drop_if(|nth, _| nth > 0);
    pair.send(8);
    pair.run_for(2 * ONE_WAY_NS);
    assert_eq!(pair.application.delivered, [0]);
    pair
}

#[test]
fn a_syn_that_the_lost_target_delivered_ends_unknown_however_long_the_network_was_split() {
    for split_ns in [0, PACKET_LIFETIME_NS, 9 * SECOND] {
        let mut pair = delivered_unheard(Mode::Rud);
        crash_target(&mut pair, 1);
        pair.run_for(split_ns);
        pair.drop_if(|_, _| false);
        pair.run_for(split_ns.clamp(MILLISECOND, SECOND / 2));
        assert_eq!(pair.failures(), [(0, Failure::ContextLost)], "{split_ns}");
        pair.settle();
    }
}

#[test]
fn a_new_syn_behind_the_delivered_one_does_not_open_the_context_for_it() {
    let mut pair = delivered_unheard(Mode::Rud);
    crash_target(&mut pair, 1);
    pair.run_for(SECOND);
    pair.drop_if(|_, _| false);
    pair.send(8);
    pair.settle();
    assert_eq!(pair.application.delivered, [0]);
}

#[test]
fn a_late_copy_of_a_first_transmission_is_neither_delivered_nor_taken_for_the_only_one() {
    for is_established in [false, true] {
        let mut pair = keyed(Mode::Rud);
        if is_established {
            pair.send(8);
            pair.run_for(MILLISECOND);
        }
        // Only the oldest packet is ever resent, so the second message leaves just once.
        let first = pair.sent.len();
        pair.network = Box::new(move |nth, _| match nth - first {
            0 | 1 => vec![ONE_WAY_NS, PACKET_LIFETIME_NS - (nth - first) as u64 * MILLISECOND],
            _ => vec![],
        });
        let sent = [pair.send(8), pair.send(8)];
        pair.run_for(2 * ONE_WAY_NS);
        crash_target(&mut pair, 1);
        pair.run_for(PACKET_LIFETIME_NS - 2 * MILLISECOND);
        pair.drop_if(|_, _| false);
        pair.settle();
        assert_eq!(pair.failures(), sent.map(|number| (number, Failure::ContextLost)));
    }
}

#[test]
fn a_context_that_is_younger_than_the_loss_opens_at_once_also_if_its_first_syns_are_lost() {
    for mode in [Mode::Rud, Mode::Rod] {
        for (wait_ns, lost) in [(MILLISECOND, 0), (MILLISECOND, 3), (30 * SECOND, 3)] {
            let mut pair = keyed(mode);
            crash_target(&mut pair, 1);
            pair.run_for(wait_ns);
            pair.drop_if(move |nth, _| nth < lost);
            pair.send(2 * MTU);
            pair.send(8);
            pair.run_for(2 * MILLISECOND);
            assert_eq!((pair.outcomes.len(), pair.failures()), (2, vec![]), "{mode:?} {lost}");
            pair.settle();
        }
    }
}

#[test]
fn after_a_lifetime_a_first_syn_needs_nobody_to_vouch_for_it() {
    let mut pair = Pair::new();
    crash_target(&mut pair, 1);
    pair.run_for(PACKET_LIFETIME_NS);
    pair.send(8);
    pair.run_for(3 * ONE_WAY_NS);
    assert_eq!((pair.outcomes[&0], pair.receiver.counters().tx_nacks), (Ok(8), 0));
}

#[test]
fn a_word_given_to_one_target_is_worth_nothing_to_the_next() {
    let mut pair = keyed(Mode::Rud);
    crash_target(&mut pair, 1);
    pair.run_for(MILLISECOND);
    pair.network = Box::new(|_, packet| match packet.header() {
        Header::Control(_) => vec![ONE_WAY_NS, 10 * MILLISECOND],
        Header::Nack(nack) if nack.code == NackCode::UNPROVEN => vec![ONE_WAY_NS],
        Header::Request(_) => vec![ONE_WAY_NS],
        _ => vec![],
    });
    pair.send(8);
    pair.run_for(MILLISECOND);
    assert_eq!(pair.application.delivered, [0]);
    crash_target(&mut pair, 2);
    pair.run_for(20 * MILLISECOND);
    pair.drop_if(|_, _| false);
    pair.settle();
    assert_eq!(pair.failures(), [(0, Failure::ContextLost)]);
}

#[test]
fn all_that_is_sent_on_a_lost_context_after_the_loss_goes_by_another() {
    let mut pair = keyed(Mode::Rod);
    pair.send(8);
    pair.run_for(MILLISECOND);
    crash_target(&mut pair, 1);
    pair.run_for(MILLISECOND);
    (1..20).for_each(|_| _ = pair.send(2 * MTU));
    pair.run_for(2 * MILLISECOND);
    assert_eq!(pair.application.delivered, Vec::from_iter(0..20));
    pair.settle();
}

#[test]
fn a_receive_that_a_lost_sender_left_half_filled_comes_back_within_half_a_second() {
    let mut pair = Pair::new();
    pair.drop_if(|nth, _| nth >= 3);
    pair.send(10 * MTU);
    pair.run_for(MILLISECOND);
    pair.sender = Pair::new().sender;
    pair.drop_if(|_, _| false);
    pair.run_for(SECOND / 2);
    assert_eq!(pair.application.aborted, 1);
    pair.assert_nothing_is_held();
}

#[test]
fn a_syn_is_not_delivered_again_after_another_has_disowned_its_context() {
    let mut pair = delivered_unheard(Mode::Rud);
    let initiator = std::mem::replace(&mut pair.sender, Pair::new().sender);
    pair.drop_if(|_, _| false);
    pair.receiver.quiesce(pair.now);
    pair.run_for(SECOND / 2);
    assert_eq!(pair.receiver.open_contexts(), (0, None));
    pair.receiver.resume();

    pair.sender = initiator;
    pair.run_for(SECOND);
    assert_eq!(pair.application.delivered, [0]);
    assert_eq!(pair.failures(), [(0, Failure::ContextLost)]);
}

#[test]
fn a_late_disowning_spares_the_context_that_has_its_id_now_even_if_their_psns_coincide() {
    let mut pair = Pair::with_tables(1, 512);
    let start = Psn(1000);
    pair.sender.start_next_context_at(start);
    pair.send(8);
    pair.run_for(MILLISECOND);
    pair.sender = Pair::new().sender;
    pair.receiver.quiesce(pair.now);
    pair.run_for(MILLISECOND);
    assert_eq!(pair.receiver.open_contexts(), (0, None));
    let Ok((Header::Nack(late), _)) = Header::parse(&pair.sent.last().unwrap().bytes) else {
        panic!("the context was not disowned")
    };

    // A message of another job takes the initiator's first id, and is lost.
    pair.restart_receiver(1);
    pair.drop_if(|_, _| true);
    pair.template.job += 1;
    pair.send(8);
    pair.run_for(1);
    pair.drop_if(|_, _| false);
    pair.template.job += 1;
    pair.sender.start_next_context_at(start);
    pair.send(8);
    pair.run_for(2 * ONE_WAY_NS);
    assert_eq!(pair.application.delivered, [0, 2]);

    // Were it left to the sender, that would take it for a NACK of a read's data.
    for psn in [late.psn, late.psn + 1] {
        let nack = Nack { psn, ..late };
        assert!(pair.receiver.handle_disowning(pair.now, pair.near, &nack, &mut pair.application));
        assert_eq!(pair.receiver.open_contexts().0, 1);
    }
    let of_data = Nack { payload: 0, ..late };
    assert!(!pair.receiver.handle_disowning(pair.now, pair.near, &of_data, &mut pair.application));
}

#[test]
fn a_secure_target_that_is_closing_has_an_initiator_pause_and_not_renumber_without_end() {
    let mut pair = keyed(Mode::Rud);
    pair.near.domain = 1;
    pair.receiver.drain(pair.now);
    pair.send(8);
    pair.run_for(2000 * ONE_WAY_NS);
    let copies = pair.sent.iter().filter(|packet| packet.is_data()).count();
    assert!((2..20).contains(&copies), "{copies} in 1,000 round trips");
}

#[test]
fn nothing_is_delivered_twice_whenever_the_target_is_lost_and_however_late_copies_come() {
    for seed in 0..400 {
        let mode = if seed % 2 == 0 { Mode::Rud } else { Mode::Rod };
        let (mut pair, mut random) = (keyed(mode), Rand32::new(seed));
        pair.sender.start_near_wraps(8);
        let mut chance = Rand32::new(!seed);
        pair.network = Box::new(move |_, _| {
            let late_ns = u64::from(chance.rand_range(0..PACKET_LIFETIME_NS as u32));
            let copies = [(0.7, ONE_WAY_NS), (0.2, late_ns >> chance.rand_range(0..16))];
            copies.iter().filter(|copy| chance.rand_float() < copy.0).map(|copy| copy.1).collect()
        });
        for start in 1..6 {
            for _ in 0..random.rand_range(1..5) {
                pair.send(random.rand_range(0..3 * MTU));
                pair.run_for((random.rand_u32() >> random.rand_range(2..20)).into());
            }
            crash_target(&mut pair, start);
        }
        pair.drop_if(|_, _| false);
        pair.run_for(SECOND / 2 + MILLISECOND);
        let fresh = pair.send(MTU);
        pair.run_for(MILLISECOND);
        assert_eq!(pair.outcomes.get(&fresh), Some(&Ok(MTU)), "seed {seed}");
        pair.settle();
        assert!(mode == Mode::Rud || pair.application.delivered.is_sorted(), "seed {seed}");
    }
}

#[test]
fn a_context_is_not_taken_for_another_that_has_the_same_two_ids() {
    for distance in [1 << 20, -(1 << 20)] {
        let [mut pair, mut other] = [1 << 24, (1 << 24) + distance].map(|start: i32| {
            let mut pair = keyed(Mode::Rud);
            pair.sender.start_next_context_at(Psn(start as u32));
            pair.send(8);
            pair.run_for(MILLISECOND);
            pair
        });
        std::mem::swap(&mut pair.receiver, &mut other.receiver);
        pair.send(8);
        pair.run_for(MILLISECOND);
        assert_eq!((&pair.application.delivered[..], &pair.failures()[..]), (&[0, 1][..], &[][..]));
    }
}

#[test]
fn a_context_that_a_successor_has_opened_by_a_late_syn_is_given_up() {
    let mut pair = keyed(Mode::Rod);
    // The first is answered, and the second comes when another target has taken its place.
    pair.network = Box::new(|nth, _| vec![if nth == 1 { 2 * ONE_WAY_NS } else { ONE_WAY_NS }]);
    (0..2).for_each(|_| _ = pair.send(8));
    pair.run_for(3 * ONE_WAY_NS / 2);
    pair.restart_receiver(16);
    pair.run_for(SECOND);
    assert_eq!(pair.failures(), [(1, Failure::ContextLost)]);
    pair.send(8);
    pair.run_for(MILLISECOND);
    assert_eq!(pair.application.delivered, [0, 2]);
}
