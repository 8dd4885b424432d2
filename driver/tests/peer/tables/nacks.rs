//! Each NACK code: when the device sends it, and what it does about one.

use std::time::Duration;

use uenic::Failure;

use super::{check_rows, code_of};
use crate::accessing::post_read;
use crate::bench::{Bench, every_right};
use crate::initiator::{Initiator, next_reply, read, short, write};
use crate::ordered::a_gap_makes_it_go_back;
use crate::target::{Style, Target, Verdict, accept, refusal};
use crate::wire::*;

const TABLE: &str = "### NACK codes";

#[test]
fn the_device_reacts_to_each_as_its_row_says() {
    check_rows(TABLE, |row| match (row[3], code_of(row)) {
        ("Resend", code) => assert!(time_to_outlast(code, 40) < pauses(40)),
        ("Pause", code) => assert!(time_to_outlast(code, 4) >= pauses(4)),
        ("Recall", code) => recalls(code),
        ("Go back", nack::ROD_OUT_OF_ORDER) => a_gap_makes_it_go_back(),
        ("Renumber", code) => renumbers(code),
        ("Timer", code) => leaves_it_to_the_timer(code),
        (reaction @ ("Fail" | "Move"), code) => {
            fails_what_may_have_arrived(code);
            assert_eq!(moves_what_cannot_have(code), reaction == "Move");
        }
        _ => panic!("this row has no check"),
    });
}

/// The least that so many pauses add up to, before a round trip has been measured.
fn pauses(rounds: u32) -> Duration {
    (1..=rounds).map(|round| Duration::from_millis(10) * round.min(25)).sum()
}

/// Refuses a message's first copies, and returns how long it took to arrive all the same.
fn time_to_outlast(code: u8, refusals: usize) -> Duration {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    let (start, mut kinds) = (bench.device.now(), [NACK, NACK_CCX].into_iter().cycle());
    bench.post_send(0, b"gradient");
    let device = bench.device.clone();
    // Counted by the device, since a timeout may come between.
    let results =
        target.complete(&mut bench, 1, |_, _| match device.counters().unwrap().retrans_nack {
            resends if resends < refusals as u64 => {
                Verdict::Nack { kind: kinds.next().unwrap(), code }
            }
            _ => Verdict::Accept,
        });
    assert!(results == [Ok(())] && target.host.messages == [b"gradient"]);
    assert!(
        target.log[1..].iter().all(|resend| resend.psn == target.log[0].psn && resend.has(RETX))
    );
    bench.device.now() - start
}

/// A short read arrives and is selected, but the ACK with its data is lost.
fn recalls(code: u8) {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    post_read(&mut bench, 0, 0, 8);
    let request = bench.link.receive();
    let ack = target.answer(&request, &mut accept).unwrap();
    let selection = ack.rest[..20].to_vec();
    bench.link.send(&Packet { next: 0, flags: 0, extra: 0, rest: selection, ..ack });

    let asking = bench.await_packet(|packet| packet.is_command(ACK_REQUEST));
    assert_eq!((asking.psn, asking.word()), (request.psn, request.request().message_id.into()));
    bench.link.send(&refusal(&asking, 1, NACK, code));
    let resend = bench.await_packet(Packet::is_request);
    bench.link.send(&target.answer(&resend, &mut accept).unwrap());
    assert_eq!(bench.next().buffer[..], target.host.memory[..8]);
}

fn renumbers(code: u8) {
    const START: u32 = u32::MAX - 1;
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    let message = vec![7; 4 * target.mtu];
    bench.post_send(0, &message);
    let last = bench.await_packet(|packet| packet.request().flags & LAST != 0);
    bench
        .link
        .send(&Packet { rest: START.to_be_bytes().to_vec(), ..refusal(&last, 1, NACK, code) });
    while target.host.messages.is_empty() {
        let packet = bench.await_packet(|packet| (0..4).contains(&distance(START, packet.psn)));
        bench.link.send(&target.answer(&packet, &mut accept).unwrap());
    }
    assert!(bench.next().result.is_ok() && target.host.messages == [message]);
    assert_eq!((target.contexts.len(), target.contexts[0].start), (1, START));
}

fn leaves_it_to_the_timer(code: u8) {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    bench.post_send(0, b"gradient");
    let results = target.complete(&mut bench, 1, |packet, _| match packet.has(RETX) {
        true => Verdict::Accept,
        false => Verdict::Nack { kind: NACK, code },
    });
    let counters = bench.counters();
    assert_eq!((results, counters.rx_nacks, counters.retrans_nack), (vec![Ok(())], 1, 0));
}

fn fails_what_may_have_arrived(code: u8) {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    target.deliver(&mut bench, b"first");
    bench.post_send(0, b"unknown");
    // Its first copy vanishes, so the device cannot know that it did not arrive.
    let results = target.complete(&mut bench, 1, |packet, _| match packet.has(RETX) {
        true => Verdict::Nack { kind: NACK, code },
        false => Verdict::Lose,
    });
    assert_eq!(results, [Err(Failure::Aborted)]);
    target.contexts.iter_mut().for_each(|context| context.is_closed = true);
    target.deliver(&mut bench, b"afresh");
}

fn moves_what_cannot_have(code: u8) -> bool {
    // On a busy host a resend can beat the NACK, and that attempt shows nothing.
    for _ in 0..100 {
        let mut bench = Bench::new();
        let mut target = Target::new(&bench, Style::USUAL);
        bench.post_send(0, b"gradient");
        let packet = bench.link.receive();
        bench.link.send(&refusal(&packet, 0, NACK, code));
        let results = target.complete(&mut bench, 1, |again, _| match again.psn == packet.psn {
            true => Verdict::Lose,
            false => Verdict::Accept,
        });
        if bench.counters().retrans_pkts == 0 {
            assert_eq!(results[0].is_ok(), target.host.messages == [b"gradient"]);
            return results[0].is_ok();
        }
    }
    panic!("the NACK never came before a resend");
}

#[test]
fn the_device_sends_each_for_what_its_row_says() {
    check_rows(TABLE, |row| {
        let nacks = provoke(code_of(row));
        assert_eq!(nacks.is_empty(), row[2].is_empty(), "the row and its check differ");
        for nack in nacks {
            assert_eq!(nack.nack_code(), code_of(row));
            let has_no_context =
                matches!(code_of(row), 0x01 | 0x02 | 0x04 | 0x0E | 0x0F | 0x11 | 0x15);
            assert_eq!(nack.source == 0, has_no_context);
        }
    });
}

/// Sends requests behind a hole, on one context after another, until one draws a NACK.
fn exhaust(bench: &Bench, request: impl Fn(u16) -> Request) -> Packet {
    for id in 100..132 {
        let mut context = Initiator::open(&bench.link, id);
        for nth in 2..1000 {
            bench.link.send(&context.data(nth, &request(nth as u16)));
            let reply = next_reply(&bench.link);
            if reply.kind == NACK {
                // The oldest packet of a context always finds room.
                assert!(context.ask(&bench.link, &context.data(1, &request(1))).is_ack());
                return reply;
            }
        }
    }
    panic!("it has no limit");
}

/// Opens contexts until one draws a NACK.
pub(super) fn fill_contexts(bench: &Bench) -> Packet {
    let mut replies = (100..10_000).map(|id| {
        let mut context = Initiator::new(id, 1000);
        context.ask(&bench.link, &context.command(NOOP, 0))
    });
    replies.find(|reply| reply.kind == NACK).expect("it has no limit")
}

fn provoke(code: u8) -> Vec<Packet> {
    let bench = Bench::new();
    let (link, (_window, key)) = (&bench.link, bench.window(2048, every_right()));
    let (mut rud, mut rod) = (Initiator::open(link, 1), Initiator::open_as(ROD, link, 2));
    let (fresh, send) = (Initiator::new(3, 1000), short(1, b"gradient"));
    let packet = rud.data(1, &send);
    match code {
        0x01 | 0x02 => vec![rud.ask_trimmed(link, &packet, if code == 0x01 { 11 } else { 15 })],
        0x04 => vec![fill_contexts(&bench)],
        0x08 => vec![exhaust(&bench, |id| read(id, key, 0, 8, 1024).remove(0))],
        0x09 => vec![exhaust(&bench, |id| write(id, key, 0, &[0; 2], 1).remove(0))],
        0x0A => vec![rod.step(link, &send)],
        0x0B => vec![rud.ask(link, &rud.data(1025, &send))],
        0x0D => vec![rod.ask(link, &rod.data(2, &send))],
        0x0E => vec![rud.ask(link, &packet.with(|packet| packet.destination ^= 0x155))],
        0x0F => vec![rud.ask(&bench.stranger(), &packet)],
        0x11 => vec![super::target::late_syn(&bench).1],
        0x12 => vec![rud.ask(link, &rud.command(ACK_REQUEST, 1))],
        0x15 => [fresh.data(1025, &send), fresh.command(CLOSE, 0)]
            .map(|packet| fresh.clone().ask(link, &packet))
            .into(),
        0x16 => vec![
            rud.ask(link, &Packet { kind: ROD, ..packet }),
            rod.ask(link, &Packet { kind: RUD, ..rod.data(1, &send) }),
        ],
        _ => Vec::new(),
    }
}
