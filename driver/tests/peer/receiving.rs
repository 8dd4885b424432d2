//! The peer's messages, in every shape that is allowed, and the responses to them.

use uenic::Failure;

use crate::bench::{Bench, pattern};
use crate::initiator::{Initiator, message, next_reply, short};
use crate::wire::*;

#[test]
fn any_mtu_is_taken_and_the_last_packet_may_come_first() {
    let mut bench = Bench::new();
    for mtu in [1024, 2048, 4096, 8192] {
        let bytes = pattern(mtu, 3 * mtu + 1);
        bench.post_receives(1, bytes.len());
        let mut context = Initiator::new(mtu as u16, 1000);
        for (nth, request) in (0..4).zip(message(1, &bytes, mtu)).rev() {
            bench.expect_nothing();
            let response = context.request(&bench.link, nth, &request);
            assert_eq!((response.code, response.accepted_bytes), (code::OK, bytes.len() as u32));
        }
        bench.expect_message(&bytes);
    }
}

#[test]
fn packets_of_several_messages_may_arrive_mixed() {
    let mut bench = Bench::new();
    bench.post_receives(3, 2048);
    let messages = [1, 2, 3].map(|seed| pattern(seed, 2048));
    // Message ids are the sender's choice, and these agree in their low bits.
    let packets: Vec<_> = [0, 0x4000, 0x8000]
        .iter()
        .zip(&messages)
        .flat_map(|(&id, bytes)| message(id, bytes, 1024))
        .collect();
    let mut context = Initiator::new(1, 1000);
    for nth in [5, 0, 3, 4, 2, 1] {
        assert_eq!(context.request(&bench.link, nth, &packets[nth as usize]).code, code::OK);
    }
    messages.iter().rev().for_each(|bytes| bench.expect_message(bytes));
}

#[test]
fn a_message_id_may_be_used_again_at_once() {
    let mut bench = Bench::new();
    let mut context = Initiator::new(1, 1000);
    for round in 0..3 {
        let bytes = pattern(round as usize, 2000 - round as usize);
        bench.post_receives(1, 2000);
        for (nth, request) in (2 * round..).zip(message(7, &bytes, 1024)) {
            assert_eq!(context.request(&bench.link, nth, &request).code, code::OK);
        }
        bench.expect_message(&bytes);
    }
}

#[test]
fn only_the_last_packet_need_ask_for_an_ack() {
    let mut bench = Bench::new();
    let bytes = pattern(1, 20 * 1024);
    bench.post_receives(1, bytes.len());
    let context = Initiator::open(&bench.link, 1);
    for (nth, request) in (1..).zip(message(1, &bytes, 1024)) {
        let flags = if nth == 20 { ACK_REQUESTED } else { 0 };
        bench.link.send(&Packet { flags, ..context.data(nth, &request) });
    }
    let mut covered = 0;
    while covered < 21 {
        let ack = next_reply(&bench.link);
        assert_eq!(ack.response().code, code::OK);
        covered = covered.max(context.covered(&ack));
    }
    bench.expect_message(&bytes);
}

#[test]
fn every_form_of_a_send_is_delivered() {
    let plain = short(0, b"gradient");
    let changed = |change: fn(&mut Request)| plain.clone().with(change);
    let forms = [
        (SMALL, plain.clone()),
        (MEDIUM, plain.clone()),
        (MEDIUM, changed(|r| (r.flags, r.buffer_offset) = (r.flags | HEADER_DATA, 0xCAA))),
        (SMALL, short(0, b"")),
        (STANDARD, short(0, b"")),
        (STANDARD, changed(|r| (r.flags, r.position) = (r.flags | HEADER_DATA, u64::MAX))),
        (STANDARD, changed(|r| r.flags |= DELIVERY_COMPLETE)),
        (STANDARD, changed(|r| r.initiator = u32::MAX)),
        // An untagged send has no use for these, so they may hold anything.
        (STANDARD, changed(|r| r.match_bits = 1)),
        (STANDARD, changed(|r| r.match_bits = u64::MAX)),
        (STANDARD, changed(|r| (r.opcode, r.buffer_offset) = (opcode::DEFERRABLE_SEND, 77 << 32))),
    ];
    let mut bench = Bench::new();
    bench.post_receives(forms.len(), 8);
    let mut context = Initiator::new(1, 1000);
    for (nth, (size, request)) in (0..).zip(forms) {
        let response = context.ask(&bench.link, &context.sized(nth, &request, size)).response();
        let expected = (code::OK, request.message_bytes);
        assert_eq!((response.code, response.accepted_bytes), expected, "{request:x?}");
        bench.expect_message(&request.payload);
    }
}

#[test]
fn a_no_op_takes_no_receive() {
    let mut bench = Bench::new();
    bench.post_receives(1, 8);
    let nothing = short(1, b"").with(|request| request.opcode = opcode::NO_OP);
    assert_eq!(Initiator::new(1, 1000).request(&bench.link, 0, &nothing).code, code::OK);
    bench.expect_nothing();
}

#[test]
fn a_guaranteed_response_is_repeated_and_holds_the_cack_until_it_is_cleared() {
    let mut bench = Bench::new();
    let mut context = Initiator::open(&bench.link, 1);
    let early = context.data(1, &short(1, b"early"));
    let refusal = context.ask(&bench.link, &early).response();
    assert_eq!((refusal.code, refusal.accepted_bytes), (code::NO_MATCH, 0));

    bench.post_receives(2, 8);
    let ack = context.ask(&bench.link, &context.data(2, &short(2, b"later")));
    assert_eq!((ack.response().code, context.covered(&ack)), (code::OK, 1));
    for again in [early.with(|packet| packet.flags |= RETX), context.command(ACK_REQUEST, 1)] {
        let ack = context.ask(&bench.link, &again);
        assert_eq!((ack.response(), context.covered(&ack)), (refusal, 1));
        assert!(ack.has(PLEASE_CLEAR));
    }

    bench.link.send(&context.clear(2));
    let ack = context.expect_silence(&bench.link);
    assert_eq!(context.covered(&ack), 3);
    bench.expect_message(b"later");
    bench.expect_nothing();
}

#[test]
fn a_refusal_sticks_to_its_message_even_if_a_receive_comes_midway() {
    let mut bench = Bench::new();
    let bytes = pattern(1, 3000);
    let mut context = Initiator::new(1, 1000);
    let packets = message(1, &bytes, 1024);
    assert_eq!(context.request(&bench.link, 1, &packets[1]).code, code::NO_MATCH);
    bench.post_receives(1, bytes.len());
    context.request(&bench.link, 0, &packets[0]);
    context.request(&bench.link, 2, &packets[2]);
    bench.expect_nothing();

    context.cleared = 3;
    for (nth, request) in (3..).zip(message(2, &bytes, 1024)) {
        assert_eq!(context.request(&bench.link, nth, &request).code, code::OK);
    }
    bench.expect_message(&bytes);
}

#[test]
fn a_resend_is_acknowledged_with_a_response_and_not_delivered_again() {
    let mut bench = Bench::new();
    bench.post_receives(2, 8);
    let mut context = Initiator::new(1, 1000);
    // Resent with its old header, SYN and all.
    let packet = context.data(0, &short(9, b"once"));
    context.ask(&bench.link, &packet);
    let ack = context.ask(&bench.link, &packet.with(|packet| packet.flags |= RETX));
    assert!(matches!(ack.response(), Response { code: code::OK | code::NULL, message_id: 9, .. }));
    assert_eq!(context.covered(&ack), 1);
    bench.expect_message(b"once");
    bench.expect_nothing();
}

#[test]
fn a_message_that_is_given_up_returns_its_buffer() {
    let mut bench = Bench::new();
    bench.post_receives(1, 4096);
    let mut context = Initiator::new(1, 1000);
    let packets = message(1, &pattern(1, 4096), 1024);
    context.request(&bench.link, 0, &packets[0]);
    let error = packets[2].clone().with(|request| {
        (request.opcode, request.flags) = (opcode::MESSAGE_ERROR, RELATIVE | LAST);
        (request.position, request.payload) = (2048, Vec::new());
    });
    // It overtakes the second packet.
    context.request(&bench.link, 2, &error);
    context.request(&bench.link, 1, &packets[1]);
    assert_eq!(bench.next().result, Err(Failure::Aborted));

    bench.post_receives(1, 8);
    assert_eq!(context.request(&bench.link, 3, &short(1, b"next")).code, code::OK);
    bench.expect_message(b"next");
}

#[test]
fn a_packet_that_contradicts_its_message_writes_nothing_outside_the_buffer() {
    let mut bench = Bench::new();
    let mut region = bench.device.region(16 * 1024).unwrap();
    bench.endpoint.receive(region.cut(2048).unwrap(), 0).unwrap();
    let beyond = region.cut(region.remaining()).unwrap();
    let mut context = Initiator::open(&bench.link, 1);
    let packets = message(1, &[0xFF; 2048], 1024);
    context.request(&bench.link, 1, &packets[0]);

    let lies: [fn(&mut Request); 4] = [
        |request| request.position += 1,
        |request| request.position |= u64::from(u32::MAX),
        |request| (request.position, request.message_bytes) = (request.position + 1024, 8192),
        |request| request.payload.extend([0xFF; 1024]),
    ];
    for (nth, lie) in (2..).zip(lies) {
        bench.link.send(&context.data(nth, &packets[1].clone().with(lie)));
    }
    bench.link.send(&context.probe(1, 0));
    while !next_reply(&bench.link).has(ANSWERS_PROBE) {}

    assert!(beyond.iter().all(|&byte| byte == 0));
    assert!(bench.completions.poll().unwrap().all(|completion| completion.result.is_err()));
}
