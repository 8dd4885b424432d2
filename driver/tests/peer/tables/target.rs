//! The states of a context that the peer opens.

use std::time::{Duration, Instant};

use uenic::{Failure, Options};

use super::check_transitions;
use super::nacks::fill_contexts;
use crate::bench::{Bench, PATIENCE};
use crate::initiator::{Initiator, message, short};
use crate::wire::*;
use crate::{control, opening};

const DEADLINE: Duration = Duration::from_millis(200);

#[test]
fn each_row_holds() {
    #[rustfmt::skip]
    check_transitions("### Target states", &[
        ("Closed", "Any request, NOOP or Negotiation with SYN", "Established", || {
            opening::any_packet_opens_a_context_and_syn_stays_valid();
            control::a_noop_or_a_negotiation_opens_a_context_and_takes_a_psn();
        }),
        ("Closed", "The same, with no context free", "Closed", a_full_table_makes_room),
        ("Closed", "Any other packet", "Closed", || {
            control::no_other_control_packet_opens_a_context();
            opening::packets_that_fit_no_context_draw_a_nack_and_harm_none();
        }),
        ("Established", "A SYN again", "Established", a_repeated_syn_is_delivered_once),
        ("Established", "Close", "Retired", control::a_close_frees_the_context_and_clears_what_it_held),
        ("Established", "Silence up to the deadline", "Close requested", || drop(asked_to_close())),
        ("Close requested", "A request", "Established", a_request_is_still_served),
        ("Close requested", "Close", "Retired", a_close_ends_the_asking),
        ("Close requested", "Another second of silence", "Retired", silence_closes_it_in_error),
        ("Retired", "A SYN", "Retired", a_late_syn_is_not_delivered_again),
        ("Retired", "250 ms after the first packet without SYN", "Closed", it_is_forgotten_in_time),
    ]);
}

fn asks_to_close(packet: &Packet) -> bool {
    packet.is_ack() && packet.has(PLEASE_CLOSE)
}

/// Like `ask`, for when requests to close may come between.
fn acknowledged(bench: &mut Bench, packet: &Packet) -> Packet {
    bench.link.send(packet);
    let is_answer = |reply: &Packet| reply.destination == packet.source && !asks_to_close(reply);
    bench.await_packet(is_answer)
}

fn a_full_table_makes_room() {
    let mut bench = Bench::new();
    assert_eq!(fill_contexts(&bench).nack_code(), nack::NO_PDC_AVAILABLE);
    let wish = bench.await_packet(asks_to_close);
    assert!(wish.destination < 120, "context {} is among the newest", wish.destination);
    let mut unwanted = Initiator::new(wish.destination, 1000);
    unwanted.target_id = Some(wish.source);
    assert!(acknowledged(&mut bench, &unwanted.command(CLOSE, 1)).is_ack());
    assert!(acknowledged(&mut bench, &Initiator::new(1, 1000).command(NOOP, 0)).is_ack());
}

fn a_repeated_syn_is_delivered_once() {
    let mut bench = Bench::new();
    bench.post_receives(3, 8);
    let mut context = Initiator::new(1, 1000);
    let syn = context.data(0, &short(1, b"once"));
    for flags in [0, 0, RETX] {
        let ack = context.ask(&bench.link, &syn.clone().with(|syn| syn.flags |= flags));
        assert_eq!(context.covered(&ack), 1);
    }
    context.cleared = 1;
    context.succeed(&bench.link, &[short(2, b"next")]);
    bench.link.send(&syn);
    context.expect_silence(&bench.link);
    bench.expect_message(b"once");
    bench.expect_message(b"next");
    bench.expect_nothing();
}

/// A context that has brought the first of `MESSAGE`'s two packets, and then nothing.
fn asked_to_close() -> (Bench, Initiator, Instant) {
    let mut bench = Bench::with(Options::default().unresponsive_after(DEADLINE), |config| config);
    bench.post_receives(1, MESSAGE.len());
    let (mut context, start) = (Initiator::new(1, 1000), Instant::now());
    context.succeed(&bench.link, &message(1, MESSAGE, 4)[..1]);
    let wish = bench.await_packet(asks_to_close);
    assert!(start.elapsed() >= DEADLINE);
    assert_eq!((wish.destination, context.covered(&wish)), (1, 1));
    (bench, context, start)
}

const MESSAGE: &[u8] = b"gradient";

fn a_request_is_still_served() {
    let (mut bench, context, _) = asked_to_close();
    assert!(acknowledged(&mut bench, &context.data(1, &message(1, MESSAGE, 4)[1])).is_ack());
    bench.expect_message(MESSAGE);
}

fn a_close_ends_the_asking() {
    let (mut bench, context, _) = asked_to_close();
    assert_eq!(acknowledged(&mut bench, &context.command(CLOSE, 1)).offset_psn(), context.psn(1));
    assert_eq!(bench.counters().contexts_closed, 1);
}

fn silence_closes_it_in_error() {
    let (mut bench, context, start) = asked_to_close();
    assert_eq!(bench.next().result, Err(Failure::Aborted));
    assert!(start.elapsed() >= DEADLINE + Duration::from_secs(1));
    let reply = acknowledged(&mut bench, &context.data(1, &message(1, MESSAGE, 4)[1]));
    assert_eq!(reply.nack_code(), nack::INVALID_DPDCID);
}

/// Opens a context with one packet, closes it, and sends that packet again. Returns it and its answer.
pub(super) fn late_syn(bench: &Bench) -> (Packet, Packet) {
    let mut context = Initiator::new(0x55, 1000);
    let syn = context.data(0, &short(1, b"once"));
    context.ask(&bench.link, &syn);
    // Back to back, so that even a busy host keeps within a packet's lifetime.
    [&context.command(CLOSE, 1), &syn].into_iter().for_each(|packet| bench.link.send(packet));
    assert!(bench.link.receive().is_ack());
    (syn, bench.link.receive())
}

fn a_late_syn_is_not_delivered_again() {
    let mut bench = Bench::new();
    bench.post_receives(2, 8);
    assert_eq!(late_syn(&bench).1.nack_code(), 0x11);
    bench.expect_message(b"once");
    bench.expect_nothing();
}

fn it_is_forgotten_in_time() {
    let (mut bench, start) = (Bench::new(), Instant::now());
    let (syn, _) = late_syn(&bench);
    while !acknowledged(&mut bench, &syn).is_ack() {
        assert!(start.elapsed() < PATIENCE);
        bench.expect_nothing();
    }
    assert!(start.elapsed() >= Duration::from_millis(250));
    assert_eq!(bench.counters().contexts_opened, 2);
}
