//! The peer's control packets.

use crate::bench::Bench;
use crate::initiator::{Initiator, short};
use crate::wire::*;

pub fn a_noop_or_a_negotiation_opens_a_context_and_takes_a_psn() {
    let mut bench = Bench::new();
    for (id, (kind, payload_bytes)) in (1..).zip([(NOOP, 4), (NEGOTIATION, 4), (NEGOTIATION, 32)]) {
        bench.post_receives(1, 8);
        let mut context = Initiator::new(id, 1000);
        let packet = Packet { rest: vec![0; payload_bytes], ..context.command(kind, 0) };
        assert_eq!(context.ask(&bench.link, &packet).psn, 1000);
        assert_eq!(context.ask(&bench.link, &context.data(1, &short(1, b"then"))).psn, 1001);
        bench.expect_message(b"then");
    }
}

pub fn no_other_control_packet_opens_a_context() {
    let bench = Bench::new();
    let mut witness = Initiator::open(&bench.link, 1);
    let stranger = bench.stranger();
    for kind in [ACK_REQUEST, CLEAR, CLEAR_REQUEST, CLOSE, CLOSE_REQUEST, PROBE] {
        stranger.send(&Initiator::new(2, 1000).command(kind, 0));
    }
    witness.expect_silence(&bench.link);
    assert_eq!(bench.counters().contexts_opened, 1);
}

#[test]
fn a_probe_is_answered_with_the_bitmap_that_it_asks_for() {
    let mut bench = Bench::new();
    let arrived = [2, 3, 70, 100, 133];
    bench.post_receives(arrived.len(), 8);
    let mut context = Initiator::open(&bench.link, 1);
    for nth in arrived {
        context.request(&bench.link, nth, &short(nth as u16, b""));
    }
    for base in [1, 70] {
        let ack = context.ask(&bench.link, &context.probe(0x8000 + base as u16, base));
        assert_eq!((context.covered(&ack), ack.flags), (1, ANSWERS_PROBE));
        for nth in base..base + 64 {
            assert_eq!(ack.selects(context.psn(nth)), arrived.contains(&nth), "packet {nth}");
        }
    }
}

#[test]
fn an_ack_never_selects_a_packet_that_has_not_come() {
    let mut bench = Bench::new();
    bench.post_receives(200, 8);
    let mut context = Initiator::open(&bench.link, 1);
    let mut arrived = vec![0];
    for nth in (1..200).map(|step| step * 37 % 200) {
        arrived.push(nth);
        let ack = context.ask(&bench.link, &context.data(nth, &short(nth as u16, b"")));
        assert_eq!(Some(context.covered(&ack)), (0..).find(|nth| !arrived.contains(nth)));
        assert!((0..300).all(|nth| arrived.contains(&nth) || !ack.selects(context.psn(nth))));
    }
}

#[test]
fn an_ack_request_is_answered_by_whether_the_packet_came() {
    let mut bench = Bench::new();
    bench.post_receives(1, 8);
    let mut context = Initiator::open(&bench.link, 1);
    context.request(&bench.link, 2, &short(0x77, b"here"));

    let asking = Packet { rest: vec![0, 0, 0, 0x77], ..context.command(ACK_REQUEST, 2) };
    // The reference provider leaves the flag out.
    for flags in [ACK_REQUESTED, 0] {
        let response = context.ask(&bench.link, &Packet { flags, ..asking.clone() }).response();
        assert!(matches!(response, Response { code: code::OK | code::NULL, message_id: 0x77, .. }));
    }
    let reply = context.ask(&bench.link, &context.command(ACK_REQUEST, 1));
    assert_eq!((reply.nack_code(), Some(reply.source)), (nack::NOT_RECEIVED, context.target_id));
}

pub fn a_close_frees_the_context_and_clears_what_it_held() {
    let mut bench = Bench::new();
    let mut context = Initiator::open(&bench.link, 1);
    assert_eq!(context.request(&bench.link, 1, &short(1, b"refused")).code, code::NO_MATCH);
    let close = context.command(CLOSE, 2);
    let ack = context.ask(&bench.link, &close);
    assert!(ack.is_ack() && ack.next == 0);
    assert_eq!(bench.counters().contexts_closed, 1);

    // As if that ACK had been lost: either answer tells the initiator that it is closed.
    let again = context.ask(&bench.link, &close.with(|packet| packet.flags |= RETX));
    assert!(again.is_ack() || again.nack_code() == nack::INVALID_DPDCID);

    bench.post_receives(1, 8);
    let mut successor = Initiator::new(1, context.psn(1 << 16));
    assert_eq!(successor.request(&bench.link, 0, &short(1, b"again")).code, code::OK);
    bench.expect_message(b"again");
}

/// A peer that restarts, or that gave a context up, never closes the old one.
#[test]
fn an_id_that_was_never_closed_can_open_a_new_context() {
    let mut bench = Bench::new();
    bench.post_receives(3, 8);
    let mut old = Initiator::new(1, 1000);
    let first = old.data(0, &short(1, b"old"));
    old.ask(&bench.link, &first);
    let mut new = Initiator::new(1, 0x7000_0000);
    assert_eq!(new.request(&bench.link, 0, &short(1, b"new")).code, code::OK);
    bench.expect_message(b"old");
    bench.expect_message(b"new");
}

#[test]
fn a_credit_request_is_answered_with_credit_and_takes_no_psn() {
    let bench = Bench::new();
    let mut context = Initiator::open(&bench.link, 1);
    bench.link.send(&Packet { flags: 0, psn: 0, ..context.command(CREDIT_REQUEST, 0) });
    let answer = bench.link.receive();
    assert!(answer.is_command(CREDIT) && answer.destination == 1, "{answer:x?}");
    let ack = context.expect_silence(&bench.link);
    assert_eq!(context.covered(&ack), 1);
}
