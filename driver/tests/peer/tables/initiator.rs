//! The states of a context that the device opens.

use std::time::{Duration, Instant};

use uenic::{Failure, Options};

use super::check_transitions;
use crate::accessing::read_awaiting_data;
use crate::bench::{Bench, PATIENCE, pattern};
use crate::sending::a_peer_that_never_has_room_is_reported_as_full;
use crate::target::{Style, Target, Verdict, accept, refusal};
use crate::wire::*;

const DEADLINE: Duration = Duration::from_millis(300);

#[test]
fn each_row_holds() {
    #[rustfmt::skip]
    check_transitions("### Initiator states", &[
        ("Closed", "A message", "Creating", a_message_leaves_with_syn_from_a_random_psn),
        ("Creating", "A NACK that names no context", "Creating", a_peer_that_never_has_room_is_reported_as_full),
        ("Creating", "An ACK, or a NACK that names a context", "Established", either_answer_ends_the_syns),
        ("Creating", "No answer up to the deadline", "Closed", a_peer_that_never_answers_is_unreachable),
        ("Established", "A second with nothing to do", "Closing", an_idle_context_closes_with_the_next_psn),
        ("Established", "An ACK that asks for a close", "Quiescing", an_ack_may_ask_for_a_close),
        ("Established", "Close Request", "Quiescing", a_close_request_is_acknowledged_and_obeyed_after_the_open_message),
        ("Established", "No answer up to the deadline", "Closing", a_peer_that_falls_silent_is_sent_a_close),
        ("Established", "A fatal NACK that names the context", "Closing", || assert!(closes_after_fatal_nack(0x13))),
        ("Established", "A fatal NACK that names none", "Closed", || assert!(!closes_after_fatal_nack(0x0E))),
        ("Quiescing", "The last answer, and the last read data", "Closing", read_data_comes_before_the_close),
        ("Quiescing", "The same, within 250 ms of a SYN's timeout", "Quiescing", a_lost_syn_delays_the_close),
        ("Closing", "A timeout", "Closing", a_close_is_sent_again),
        ("Closing", "The sixth timeout", "Closed", a_close_is_sent_six_times),
        ("Closing", "Its ACK", "Closed", the_ack_of_a_close_may_take_any_of_its_three_forms),
        ("Closing", "A NACK", "Closed", a_nack_shows_that_the_close_has_arrived),
    ]);
}

fn a_message_leaves_with_syn_from_a_random_psn() {
    let starts = [(); 2].map(|()| {
        let mut bench = Bench::new();
        bench.post_send(0, &pattern(0, 10_000));
        let packets = [(); 3].map(|()| bench.await_packet(|packet| !packet.has(RETX)));
        for (nth, packet) in (0..).zip(&packets) {
            assert!(packet.has(SYN) && packet.destination == nth, "{:x?}", packet.flags);
            assert_eq!(packet.offset_psn(), packets[0].psn.wrapping_sub(1));
        }
        packets[0].psn
    });
    assert_ne!(starts[0], starts[1]);
}

fn either_answer_ends_the_syns() {
    for first_answer in [Verdict::Accept, Verdict::Nack { kind: NACK, code: nack::INFERRED_LOSS }] {
        let mut bench = Bench::new();
        let mut target = Target::new(&bench, Style::USUAL);
        bench.post_send(0, &pattern(0, 5000));
        // The rest is taken only once it comes without SYN.
        let mut first_answer = Some(first_answer);
        let results = target.complete(&mut bench, 1, |packet, _| match packet.has(SYN) {
            true => first_answer.take().unwrap_or(Verdict::Lose),
            false => Verdict::Accept,
        });
        assert_eq!(results, [Ok(())]);
    }
}

fn await_closed(bench: &mut Bench) {
    let start = Instant::now();
    while bench.counters().contexts_closed == 0 {
        assert!(start.elapsed() < PATIENCE, "the context stays");
        bench.expect_nothing();
    }
}

/// Once the context is closed, how many Closes wait in the socket.
fn closes_until_closed(bench: &mut Bench) -> usize {
    await_closed(bench);
    std::iter::from_fn(|| bench.link.try_receive()).filter(is_close).count()
}

fn a_peer_that_never_answers_is_unreachable() {
    let mut bench = Bench::with(Options::default().unreachable_after(DEADLINE), |config| config);
    let start = Instant::now();
    bench.post_send(0, b"gradient");
    assert_eq!(bench.next().result, Err(Failure::Unreachable));
    assert!(start.elapsed() >= DEADLINE && closes_until_closed(&mut bench) == 0);
}

fn a_peer_that_falls_silent_is_sent_a_close() {
    let options = Options::default().unresponsive_after(Duration::from_secs(2));
    let mut bench = Bench::with(options, |config| config);
    Target::new(&bench, Style::USUAL).deliver(&mut bench, b"first");
    bench.post_send(0, b"second");
    assert_eq!(bench.next().result, Err(Failure::Unresponsive));
    bench.await_packet(is_close);
}

fn closes_after_fatal_nack(code: u8) -> bool {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    target.deliver(&mut bench, b"first");
    bench.post_send(0, b"second");
    let resend = bench.await_packet(|packet| packet.has(RETX) && !packet.has(SYN));
    bench
        .link
        .send(&target.answer(&resend, &mut |_, _| Verdict::Nack { kind: NACK, code }).unwrap());
    assert_eq!(bench.next().result, Err(Failure::Aborted));
    closes_until_closed(&mut bench) > 0
}

fn read_data_comes_before_the_close() {
    let (mut bench, target, data) = read_awaiting_data();
    let request = target.command(CLOSE_REQUEST, ACK_REQUESTED, data.psn.wrapping_add(1), 0);
    bench.link.send(&request);
    bench.await_packet(Packet::is_ack);
    // It asks after the data, and does not close.
    assert!(bench.await_packet(|packet| packet.kind == CONTROL).is_command(ACK_REQUEST));
    bench.link.send(&data);
    assert_eq!(bench.next().result, Ok(()));
    bench.await_packet(is_close);
}

fn a_lost_syn_delays_the_close() {
    let (mut bench, start) = (Bench::new(), Instant::now());
    let mut target = Target::new(&bench, Style { extra_flags: PLEASE_CLOSE, ..Style::USUAL });
    bench.post_send(0, b"gradient");
    let resend = bench.await_packet(|packet| packet.has(RETX));
    bench.link.send(&target.answer(&resend, &mut accept).unwrap());
    bench.await_packet(is_close);
    assert!(start.elapsed() >= Duration::from_millis(250));
}

fn is_close(packet: &Packet) -> bool {
    packet.is_command(CLOSE)
}

/// A context that has been asked to close, and its first Close.
fn closing(style: Style) -> (Bench, Target, Packet) {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style { extra_flags: PLEASE_CLOSE, ..style });
    bench.post_send(0, b"gradient");
    let packet = bench.link.receive();
    bench.link.send(&target.answer(&packet, &mut accept).unwrap());
    assert_eq!(bench.next().result, Ok(()));
    let close = bench.await_packet(is_close);
    (bench, target, close)
}

fn an_idle_context_closes_with_the_next_psn() {
    let (mut bench, start) = (Bench::new(), Instant::now());
    let mut target = Target::new(&bench, Style::USUAL);
    target.deliver(&mut bench, b"gradient");
    let close = bench.await_packet(is_close);
    let psn = target.contexts[0].start.wrapping_add(1);
    assert_eq!((close.psn, close.flags, close.destination), (psn, ACK_REQUESTED, 1));
    assert!(start.elapsed() >= Duration::from_secs(1));
}

fn a_close_is_sent_again() {
    let (mut bench, _, first) = closing(Style::USUAL);
    let second = bench.await_packet(is_close);
    assert_eq!((second.psn, second.flags), (first.psn, RETX | ACK_REQUESTED));
}

fn a_close_is_sent_six_times() {
    assert_eq!(1 + closes_until_closed(&mut closing(Style::USUAL).0), 6);
}

/// A Close may run out of attempts on a busy host before its answer is in, which shows nothing.
fn is_closed_by(style: Style, answer: impl Fn(&mut Target, &Packet) -> Packet) -> bool {
    (0..20).any(|_| {
        let (mut bench, mut target, close) = closing(style);
        bench.link.send(&answer(&mut target, &close));
        1 + closes_until_closed(&mut bench) < 6 && bench.counters().rx_drops == 0
    })
}

fn a_nack_shows_that_the_close_has_arrived() {
    assert!(is_closed_by(Style::USUAL, |_, close| refusal(close, 0, NACK, nack::INVALID_DPDCID)));
}

fn the_ack_of_a_close_may_take_any_of_its_three_forms() {
    let forms = [(0, 0, vec![]), (0, 0x40, vec![1, 2, 3, 4]), (9, 0, vec![4, 2, 0, 0, 1, 2, 3, 4])];
    for (next, flags, rest) in forms {
        assert!(is_closed_by(Style { kind: ACK, ..Style::USUAL }, |target, close| {
            Packet { next, flags, rest: rest.clone(), ..target.answer(close, &mut accept).unwrap() }
        }));
    }
}

/// The context never idles, so only the peer's wish can close it.
fn keep_busy_until_closed(bench: &mut Bench, target: &mut Target) {
    for round in 0..20 {
        target.deliver(bench, &pattern(round, 50 * target.mtu));
    }
    target.serve_until(&bench.link, |target| target.contexts[0].is_closed);
    assert!(target.contexts.len() > 1, "it kept the context");
}

fn an_ack_may_ask_for_a_close() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style { extra_flags: PLEASE_CLOSE, ..Style::USUAL });
    target.deliver(&mut bench, &pattern(0, 50 * 4096));
    target.style = Style::USUAL;
    keep_busy_until_closed(&mut bench, &mut target);
}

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

    assert_eq!(target.complete(&mut bench, 1, accept), [Ok(())]);
    assert!(std::mem::take(&mut target.host.messages) == [message]);
    keep_busy_until_closed(&mut bench, &mut target);
}
