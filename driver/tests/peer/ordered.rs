//! ROD, in both roles.

use uenic::Transport;

use crate::bench::{Bench, pattern};
use crate::initiator::{Initiator, message, short};
use crate::target::{Style, Target, Verdict, accept, lossy};
use crate::wire::*;

fn post_numbered(bench: &mut Bench, count: u8) -> Vec<Vec<u8>> {
    (0..count).for_each(|nth| bench.post_send(nth.into(), &[nth]));
    (0..count).map(|nth| vec![nth]).collect()
}

#[test]
fn short_and_long_messages_share_one_context_and_keep_their_order_through_loss() {
    for kind in [ACK_CC, ACK] {
        let mut bench = Bench::on(Transport::Rod);
        let mut target = Target::new(&bench, Style { kind, ..Style::USUAL });
        let messages = Vec::from_iter((0..60).map(|nth| pattern(nth, nth % 4 * 3000)));
        (0..).zip(&messages).for_each(|(id, message)| bench.post_send(id, message));
        assert_eq!(target.complete(&mut bench, 60, lossy(5)), [Ok(()); 60]);
        assert!(target.host.messages == messages && target.contexts.len() == 1);
    }
}

#[test]
fn a_flow_keeps_to_one_path() {
    let mut bench = Bench::on(Transport::Rod);
    let mut target = Target::new(&bench, Style::USUAL);
    let message = pattern(1, 50 * target.mtu);
    target.deliver(&mut bench, &message);
    // It may move on after a loss, which a busy host can feign.
    let mut before_loss = target.log.iter().take_while(|packet| !packet.has(RETX));
    assert!(before_loss.all(|packet| packet.entropy == target.log[0].entropy));
}

/// The second of five packets is lost, and the rest are dropped behind the gap.
pub fn a_gap_makes_it_go_back() {
    let mut bench = Bench::on(Transport::Rod);
    let mut target = Target::new(&bench, Style::USUAL);
    let messages = post_numbered(&mut bench, 5);
    let results = target.complete(&mut bench, 5, |packet, request| {
        if request.payload == [1] && !packet.has(RETX) { Verdict::Lose } else { Verdict::Accept }
    });
    assert!(results == [Ok(()); 5] && target.host.messages == messages);
    let resent = target.log.iter().filter(|packet| packet.kind == ROD && packet.has(RETX));
    let resent = Vec::from_iter(resent.map(|packet| packet.request().payload[0]));
    assert!(resent.windows(4).any(|round| round == [1, 2, 3, 4]), "{resent:?}");
    assert!(bench.counters().retrans_nack >= 3);
}

#[test]
fn after_a_disabled_index_it_sends_again_in_the_original_order() {
    // The index is enabled again at each point of the first round in turn, so that some messages
    // learn the new generation a round before the others.
    for disabled_for in 1..=8 {
        let mut bench = Bench::on(Transport::Rod);
        let mut target = Target::new(&bench, Style::USUAL);
        let (messages, mut start) = (post_numbered(&mut bench, 6), None);
        let results = target.complete(&mut bench, 6, |packet, request| {
            match distance(*start.get_or_insert(packet.psn), packet.psn) {
                0 => Verdict::Accept,
                nth if nth <= disabled_for => Verdict::Respond(1, code::DISABLED_GENERATION, 0),
                _ if request.generation != 1 => Verdict::Respond(1, code::BAD_GENERATION, 1),
                _ => Verdict::Accept,
            }
        });
        assert_eq!((results, target.host.messages), (vec![Ok(()); 6], messages), "{disabled_for}");
    }
}

#[test]
fn an_index_that_is_disabled_again_and_again_still_gets_every_message_in_order() {
    let mut bench = Bench::on(Transport::Rod);
    let mut target = Target::new(&bench, Style::USUAL);
    let messages = post_numbered(&mut bench, 12);
    // It has room for two messages in each generation, and finds more after refusing one.
    let (mut generation, mut room, mut next_psn) = (0, 2, None);
    let results = target.complete(&mut bench, 12, |packet, request| {
        if *next_psn.get_or_insert(packet.psn) != packet.psn {
            // The target knows what to do with a repeat.
            return Verdict::Accept;
        }
        next_psn = Some(packet.psn.wrapping_add(1));
        if request.generation != generation {
            Verdict::Respond(1, code::BAD_GENERATION, generation)
        } else if room == 0 {
            (generation, room) = (generation + 1, 2);
            Verdict::Respond(1, code::DISABLED_GENERATION, 0)
        } else {
            room -= 1;
            Verdict::Accept
        }
    });
    assert_eq!((results, target.host.messages), (vec![Ok(()); 12], messages));
}

#[test]
fn a_flow_takes_a_new_context_only_when_the_old_one_is_drained() {
    let mut bench = Bench::on(Transport::Rod);
    let mut target = Target::new(&bench, Style { extra_flags: PLEASE_CLOSE, ..Style::USUAL });
    let messages = Vec::from_iter((0..40).map(|nth| pattern(nth, 100_000)));
    (0..).zip(&messages).for_each(|(id, message)| bench.post_send(id, message));
    assert_eq!(target.complete(&mut bench, 40, accept), [Ok(()); 40]);
    assert!(target.host.messages == messages && target.contexts.len() > 1);
}

#[test]
fn a_message_without_a_receive_holds_its_place() {
    let mut bench = Bench::new();
    let mut context = Initiator::open_as(ROD, &bench.link, 1);
    let (bytes, later) = (pattern(1, 2000), short(2, b"later"));
    let packets = message(1, &bytes, 1024);
    assert_eq!(context.step(&bench.link, &packets[0]).nack_code(), nack::NO_RESOURCE);
    bench.post_receives(2, 2000);
    let refusal = context.ask(&bench.link, &context.data(3, &later));
    assert_eq!((refusal.nack_code(), refusal.word()), (nack::ROD_OUT_OF_ORDER, context.psn(1)));

    context.succeed(&bench.link, &[packets, vec![later]].concat());
    bench.expect_message(&bytes);
    bench.expect_message(b"later");
}

#[test]
fn a_first_packet_that_is_not_the_start_opens_the_context_but_is_not_taken() {
    let mut bench = Bench::new();
    bench.post_receives(2, 8);
    let mut context = Initiator::new(1, 1000);
    context.kind = ROD;
    let refusal = context.ask(&bench.link, &context.data(1, &short(1, b"second")));
    assert_eq!((refusal.nack_code(), refusal.word()), (nack::ROD_OUT_OF_ORDER, 1000));
    context.target_id = Some(refusal.source);
    context.succeed(&bench.link, &[short(0, b"first"), short(1, b"second")]);
    bench.expect_message(b"first");
    bench.expect_message(b"second");
}
