//! The device sends, and the peer answers in every way that is allowed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use oorandom::Rand32;
use uenic::{Failure, Options};

use crate::bench::{Bench, PATIENCE, pattern};
use crate::target::{Style, Target, Verdict, accept, refusal};
use crate::wire::*;

/// Sends messages of many sizes, first on a clean network and then on one that loses.
fn transfer(style: Style) -> Target {
    let mut bench = Bench::new();
    let (mut target, mut random) = (Target::new(&bench, style), Rand32::new(1));
    let mtu = target.mtu;
    let sizes = [0, 1, 2, 3, 100, mtu - 1, mtu, mtu + 1, 10 * mtu, 200 * mtu + 1];
    let messages = sizes.map(|len| pattern(len, len));
    for is_lossy in [false, true] {
        (0..).zip(&messages).for_each(|(id, message)| bench.post_send(id, message));
        let results =
            target.complete(&mut bench, messages.len(), |_, _| match random.rand_range(0..20) {
                0 if is_lossy => Verdict::Lose,
                1 if is_lossy => Verdict::LoseAck,
                _ => Verdict::Accept,
            });
        assert_eq!(results, [Ok(()); 10]);
        target.host.messages.sort_by_key(Vec::len);
        assert!(std::mem::take(&mut target.host.messages) == messages);
    }
    target.serve_until(&bench.link, Target::all_closed);
    target
}

#[test]
fn transfers_keep_every_rule_and_end_with_a_close() {
    let target = transfer(Style::USUAL);
    assert!(target.log[0].has(SYN));
    assert!(target.log.iter().any(|packet| packet.kind == RUD && packet.has(RETX)));
    assert!(target.log.iter().any(|packet| packet.kind == RUD && !packet.has(SYN)));
}

#[test]
fn plain_acks_are_enough() {
    transfer(Style { kind: ACK, ..Style::USUAL });
}

#[test]
fn the_reference_providers_habits_are_understood() {
    transfer(Style { kind: ACK, echoes_retx: false, ..Style::USUAL });
}

#[test]
fn extended_acks_with_reserved_bits_are_understood() {
    transfer(Style { kind: ACK_CCX, extra_flags: 0x61, ..Style::USUAL });
}

#[test]
fn the_sack_base_may_be_anywhere() {
    let bases: [fn(i32, i32) -> i32; 4] =
        [|_, missing| missing, |nth, _| nth - 63, |_, missing| missing - 500, |nth, _| nth + 3000];
    for sack_base in bases {
        transfer(Style { sack_base, ..Style::USUAL });
    }
}

#[test]
fn acks_may_be_coalesced() {
    transfer(Style { ack_every: 16, sack_base: |_, missing| missing, ..Style::USUAL });
}

#[test]
fn packets_may_be_acknowledged_without_a_status() {
    transfer(Style { interim_response: (0, code::NULL), ..Style::USUAL });
    transfer(Style { interim_response: (3, code::NULL), ..Style::USUAL });
}

#[test]
fn the_peers_window_is_kept_behind_a_hole() {
    const HOLE_BYTES: usize = 1100 * 1024;
    for (kind, mpr) in [(ACK_CC, 1), (ACK_CC, 0), (ACK_CC, 255), (ACK, 0)] {
        let mut bench = Bench::with(Options::default().payload_mtu(1024), |config| config);
        let mut target = Target::new(&bench, Style { kind, mpr, ..Style::USUAL });
        let message = pattern(1, 2500 * 1024);
        bench.post_send(0, &message);
        let mut opened = None;
        let results = target.complete(&mut bench, 1, |_, request| {
            let is_held = request.offset_bytes() == HOLE_BYTES
                && opened.get_or_insert_with(Instant::now).elapsed() < Duration::from_millis(100);
            if is_held { Verdict::Lose } else { Verdict::Accept }
        });
        assert!(results == [Ok(())] && target.host.messages == [message]);
        target.serve_until(&bench.link, Target::all_closed);
    }
}

#[test]
fn a_long_transfer_is_sprayed_over_many_paths() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    bench.post_send(0, &pattern(1, 8 << 20));
    assert_eq!(target.complete(&mut bench, 1, accept), [Ok(())]);
    let paths: BTreeSet<_> = target.log.iter().map(|packet| packet.entropy).collect();
    assert!(paths.len() >= 16, "{paths:?}");
}

#[test]
fn a_resend_keeps_its_psn_and_in_time_takes_another_path() {
    let mut bench = Bench::new();
    let (mut target, mut dead_path) = (Target::new(&bench, Style::USUAL), None);
    bench.post_send(0, b"gradient");
    let results = target.complete(&mut bench, 1, |packet, _| {
        let is_lost = *dead_path.get_or_insert(packet.entropy) == packet.entropy;
        if is_lost { Verdict::Lose } else { Verdict::Accept }
    });
    assert_eq!(results, [Ok(())]);
    let (first, resend) = (&target.log[0], &target.log[1]);
    assert_eq!((first.flags, first.extra, first.destination), (ACK_REQUESTED | SYN, 0xFFFF, 0));
    assert_eq!((resend.flags, resend.psn), (RETX | ACK_REQUESTED | SYN, first.psn));
}

#[test]
fn no_match_makes_it_send_the_whole_message_again_with_new_psns() {
    for packets in [1, 5] {
        let mut bench = Bench::new();
        let mut target = Target::new(&bench, Style::USUAL);
        let (message, mut attempts) = (pattern(1, packets * target.mtu), BTreeSet::new());
        bench.post_send(0, &message);
        let mtu = target.mtu;
        let results = target.complete(&mut bench, 1, |packet, request| {
            attempts.insert(packet.psn.wrapping_sub((request.offset_bytes() / mtu) as u32));
            if attempts.len() <= 3 {
                Verdict::Respond(1, code::NO_MATCH, 0)
            } else {
                Verdict::Accept
            }
        });
        assert!(results == [Ok(())] && target.host.messages == [message]);
        assert_eq!((attempts.len(), bench.counters().rnr_retries), (4, 3));
    }
}

#[test]
fn bad_generation_makes_it_send_again_with_the_peers() {
    // That is no lack of a receive, so it must not use up those retries.
    let mut bench = Bench::with(Options::default(), |config| config.not_ready_retries(0));
    let mut target = Target::new(&bench, Style::USUAL);
    bench.post_send(0, b"gradient");
    let results = target.complete(&mut bench, 1, |_, request| match request.generation {
        0x42 => Verdict::Accept,
        _ => Verdict::Respond(1, code::BAD_GENERATION, 0x42),
    });
    assert!(results == [Ok(())] && target.host.messages == [b"gradient"]);

    // A peer that is never satisfied does use them up, and one that repeats ours makes no sense.
    for (step, failure) in [(1, Failure::ReceiverNotReady), (0, Failure::EndpointGone)] {
        bench.post_send(0, b"gradient");
        let results = target.complete(&mut bench, 1, |_, request| {
            Verdict::Respond(1, code::BAD_GENERATION, request.generation + step)
        });
        assert_eq!(results, [Err(failure)]);
    }
}

#[test]
fn each_response_fails_only_its_own_send_and_is_cleared() {
    const OVERFLOW_LIST: u8 = 0x40;
    let cases = [
        (1, code::BAD_JOB, Err(Failure::EndpointGone)),
        (1, code::BAD_PID, Err(Failure::EndpointGone)),
        (1, code::BAD_INDEX, Err(Failure::EndpointGone)),
        (1, code::UNDELIVERABLE, Err(Failure::EndpointGone)),
        (0, code::OK, Ok(())),
        (1, code::TOO_LONG, Err(Failure::ReceiveTooShort)),
        (1, code::UNSUPPORTED_SIZE, Err(Failure::ReceiveTooShort)),
        (1, code::UNSUPPORTED_OP, Err(Failure::PeerUnsupported)),
        (1, 0x2F, Err(Failure::BadResponse)),
        (1 | OVERFLOW_LIST, code::OK, Ok(())),
    ];
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    (0..cases.len() as u8).for_each(|nth| bench.post_send(nth.into(), &[nth]));
    let results = target.complete(&mut bench, cases.len(), |_, request| {
        let (opcode, code, _) = cases[usize::from(request.payload[0])];
        Verdict::Respond(opcode, code, 0)
    });
    assert_eq!(results, cases.map(|(.., result)| result));
    target.serve_until(&bench.link, |target| target.contexts[0].held.is_empty());
}

#[test]
fn a_selected_packet_is_not_complete_until_its_response_is_known() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style { sack_base: |nth, _| nth - 8, ..Style::USUAL });
    bench.post_send(0, b"refused");
    // The target takes the packet and stores a refusal, but that ACK goes nowhere.
    let refused = bench.link.receive();
    target.answer(&refused, &mut |_, _| Verdict::Respond(1, code::TOO_LONG, 0));
    bench.post_send(1, b"taken");
    let results = target.complete(&mut bench, 2, accept);
    assert_eq!(results, [Err(Failure::ReceiveTooShort), Ok(())]);
}

pub fn a_peer_that_never_has_room_is_reported_as_full() {
    let limit = Duration::from_millis(800);
    let options = Options::default().unreachable_after(limit).unresponsive_after(limit);
    let mut bench = Bench::with(options, |config| config);
    let mut target = Target::new(&bench, Style::USUAL);
    bench.post_send(0, b"gradient");
    let full = |_: &Packet, _: &Request| Verdict::Nack { kind: NACK, code: nack::NO_PDC_AVAILABLE };
    assert_eq!(target.complete(&mut bench, 1, full), [Err(Failure::PeerFull)]);
    assert!(target.log.iter().all(|packet| packet.has(SYN)));
    assert!((2..2000).contains(&target.log.len()), "it must pause between attempts");
}

#[test]
fn replies_that_fit_nothing_complete_nothing() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    bench.post_send(0, b"gradient");
    let packet = bench.link.receive();
    let ack = target.answer(&packet, &mut accept).unwrap();
    let fatal = refusal(&packet, 0, NACK, nack::INVALID_DPDCID);

    let stranger = bench.stranger();
    stranger.send(&ack);
    stranger.send(&fatal);
    let misfits = [
        Packet { psn: ack.psn.wrapping_add(1), ..ack.clone() },
        Packet { psn: ack.psn.wrapping_add(1 << 31), ..ack.clone() },
        Packet { extra: 5, ..ack.clone() },
        Packet { destination: ack.destination ^ 0x0155, ..ack.clone() },
        Packet { psn: fatal.psn.wrapping_add(1), ..fatal.clone() },
        Packet { psn: fatal.psn.wrapping_sub(1), ..refusal(&packet, 1, NACK, nack::TRIMMED) },
    ];
    misfits.iter().for_each(|packet| bench.link.send(packet));
    let start = Instant::now();
    while bench.counters().rx_pkts < 8 {
        assert!(start.elapsed() < PATIENCE);
    }
    bench.expect_nothing();

    bench.link.send(&ack);
    assert_eq!(bench.next().result, Ok(()));
}

#[test]
fn a_clear_request_brings_a_clear() {
    let is_clear = |packet: &Packet| packet.is_command(CLEAR);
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
