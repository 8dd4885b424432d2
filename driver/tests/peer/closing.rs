//! The ends of the contexts that the device opens.

use std::time::Instant;

use uenic::Failure;

use crate::bench::{Bench, PATIENCE, pattern};
use crate::target::{Style, Target, Verdict, refusal};
use crate::wire::*;

fn deliver(bench: &mut Bench, target: &mut Target, message: &[u8]) {
    bench.post_send(0, message);
    assert_eq!(target.complete(bench, 1, |_, _| Verdict::Accept), [Ok(())]);
    assert!(std::mem::take(&mut target.messages) == [message]);
}

fn is_close(packet: &Packet) -> bool {
    (packet.kind, packet.next) == (CONTROL, CLOSE)
}

#[test]
fn an_idle_context_closes_with_the_next_psn_and_resends_the_close() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    deliver(&mut bench, &mut target, b"gradient");
    let mut closes = std::iter::repeat_with(|| bench.link.receive()).filter(is_close);
    let (first, second) = (closes.next().unwrap(), closes.next().unwrap());
    let psn = target.contexts[0].start.wrapping_add(1);
    assert_eq!((first.psn, first.flags, first.destination), (psn, ACK_REQUESTED, 1));
    assert_eq!((second.psn, second.flags), (psn, RETX | ACK_REQUESTED));

    // As if the first had arrived and its ACK had been lost.
    bench.link.send(&refusal(&second, 0, NACK, nack::INVALID_DPDCID));
    target.contexts[0].is_closed = true;
    target.serve_until(&bench.link, |_| bench.counters().contexts_closed == 1);
    deliver(&mut bench, &mut target, b"again");
}

#[test]
fn the_ack_of_a_close_may_take_any_of_its_three_forms() {
    let forms = [(0, 0, vec![]), (0, 0x40, vec![1, 2, 3, 4]), (9, 0, vec![4, 2, 0, 0, 1, 2, 3, 4])];
    for (next, flags, rest) in forms {
        let mut bench = Bench::new();
        let mut target = Target::new(&bench, Style { kind: ACK, ..Style::USUAL });
        deliver(&mut bench, &mut target, b"gradient");
        let close = std::iter::repeat_with(|| bench.link.receive()).find(is_close).unwrap();
        let ack = target.answer(&close, &mut |_, _| Verdict::Accept).unwrap();
        bench.link.send(&Packet { next, flags, rest, ..ack });
        let start = Instant::now();
        while bench.counters().contexts_closed == 0 {
            assert!(start.elapsed() < PATIENCE);
        }
        let counters = bench.counters();
        assert_eq!((counters.rx_malformed, counters.rx_foreign), (0, 0));
    }
}

/// The context never idles, so only the peer's wish can close it.
fn keep_busy_until_closed(bench: &mut Bench, target: &mut Target) {
    for round in 0..20 {
        deliver(bench, target, &pattern(round, 50 * target.mtu));
    }
    target.serve_until(&bench.link, |target| target.contexts[0].is_closed);
    assert!(target.contexts.len() > 1, "it kept the context");
}

#[test]
fn an_ack_may_ask_for_a_close() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style { extra_flags: PLEASE_CLOSE, ..Style::USUAL });
    deliver(&mut bench, &mut target, &pattern(0, 50 * 4096));
    target.style = Style::USUAL;
    keep_busy_until_closed(&mut bench, &mut target);
}

#[test]
fn a_close_request_is_acknowledged_and_obeyed_after_the_open_message() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    let message = pattern(0, 2000 * target.mtu);
    bench.post_send(0, &message);
    target.serve_until(&bench.link, |target| target.log.iter().any(|packet| !packet.has(SYN)));
    let request = target.command(CLOSE_REQUEST, ACK_REQUESTED, target.contexts[0].start, 0);
    // The peer's socket may be too full for the ACK, so it asks until it has one.
    target.serve_until(&bench.link, |target| {
        if target.log.len() % 16 == 0 {
            bench.link.send(&request);
        }
        target.log.last().unwrap().is_ack()
    });
    let ack = target.log.last().unwrap();
    assert_eq!((ack.offset_psn(), ack.entropy, ack.destination), (request.psn, request.entropy, 1));

    assert_eq!(target.complete(&mut bench, 1, |_, _| Verdict::Accept), [Ok(())]);
    assert!(std::mem::take(&mut target.messages) == [message]);
    keep_busy_until_closed(&mut bench, &mut target);
}

#[test]
fn a_clear_request_brings_a_clear() {
    let is_clear = |packet: &Packet| (packet.kind, packet.next) == (CONTROL, CLEAR);
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    bench.post_send(0, b"refused");
    bench.post_send(1, b"held back");
    // The second stays outstanding, so that the context does not close.
    let results = target.complete(&mut bench, 1, |_, request| match &request.payload[..] {
        b"refused" => Verdict::Respond(1, code::TOO_LONG, 0),
        _ => Verdict::Lose,
    });
    assert_eq!(results, [Err(Failure::ReceiveTooShort)]);

    // Twice, since it may have sent one clear unasked.
    let start = target.contexts[0].start;
    for _ in 0..2 {
        bench.link.send(&target.command(CLEAR_REQUEST, 0, 0, start));
        let clear = std::iter::repeat_with(|| bench.link.receive()).take(20).find(is_clear);
        assert_eq!(clear.map(|clear| clear.word()), Some(start));
    }
}

#[test]
fn a_fatal_nack_fails_what_may_have_arrived_and_never_repeats_it() {
    for code in [0x0E, 0x0F, 0x10, 0x11, 0x13, 0x15, 0x16, 0x19, 0xFF] {
        let mut bench = Bench::new();
        let mut target = Target::new(&bench, Style::USUAL);
        bench.post_send(0, b"first");
        bench.post_send(1, b"unknown");
        // Its first copy vanishes, so the device cannot know that it did not arrive.
        let results =
            target.complete(&mut bench, 2, |packet, request| match &request.payload[..] {
                b"first" => Verdict::Accept,
                _ if packet.has(SYN) || !packet.has(RETX) => Verdict::Lose,
                _ => Verdict::Nack { kind: NACK, code },
            });
        assert_eq!(results, [Ok(()), Err(Failure::Aborted)], "NACK {code:#x}");

        target.contexts[0].is_closed = true;
        target.messages.clear();
        deliver(&mut bench, &mut target, b"afresh");
        assert_eq!(target.contexts.len(), 2);
    }
}
