//! The device writes, reads and changes the peer's memory.

use std::collections::BTreeSet;

use uenic::{AtomicOp, Failure, RemoteKey, Request as Post, Transport};

use crate::bench::{Bench, pattern};
use crate::target::{KEY, Style, Target, Verdict, accept, lossy};
use crate::wire::*;

const REMOTE: RemoteKey = RemoteKey(KEY);
const MTU: usize = 4096;
const SIZES: [usize; 8] = [0, 1, 16, 17, MTU, MTU + 1, 10 * MTU, 300 * MTU + 3];

pub fn post_write(bench: &mut Bench, id: u64, at: usize, bytes: &[u8]) {
    let buffer = bench.buffer_with(bytes);
    bench.post(id, |to| Post::write(to, buffer, REMOTE, at as u64));
}

pub fn post_read(bench: &mut Bench, id: u64, at: usize, len: usize) {
    let buffer = bench.buffer_with(&vec![0; len]);
    bench.post(id, |from| Post::read(from, buffer, REMOTE, at as u64));
}

/// Each size, at an offset of its own.
fn places() -> impl Iterator<Item = (u64, usize, usize)> {
    let offsets = SIZES.iter().scan(1, |at, len| Some(std::mem::replace(at, *at + len + 1)));
    (0..).zip(offsets.zip(SIZES)).map(|(id, (at, len))| (id, at, len))
}

#[test]
fn writes_land_intact_through_loss_in_every_reliable_mode() {
    for (transport, kind) in [(Transport::Rud, RUD), (Transport::Rod, ROD), (Transport::Rudi, RUDI)]
    {
        let mut bench = Bench::on(transport);
        let mut target = Target::new(&bench, Style::USUAL);
        let mut expected = target.host.memory.clone();
        for (id, at, len) in places() {
            expected[at..][..len].copy_from_slice(&pattern(100, len));
            post_write(&mut bench, id, at, &pattern(100, len));
        }
        assert_eq!(target.complete(&mut bench, SIZES.len(), lossy(1)), SIZES.map(|_| Ok(())));
        assert!(target.host.memory == expected, "{transport}");
        assert!(target.log.iter().all(|packet| packet.kind == kind || packet.kind == CONTROL));
    }
}

#[test]
fn reads_land_intact_through_loss_in_every_reliable_mode() {
    let plain = Style { kind: ACK, ..Style::USUAL };
    let cases = [
        (Transport::Rud, Style::USUAL),
        (Transport::Rud, plain),
        (Transport::Rod, Style::USUAL),
        (Transport::Rudi, Style::USUAL),
    ];
    for (transport, style) in cases {
        let mut bench = Bench::on(transport);
        let mut target = Target::new(&bench, Style { loses_return_every: 7, ..style });
        places().for_each(|(id, at, len)| post_read(&mut bench, id, at, len));
        let ended = target.completions(&mut bench, SIZES.len(), lossy(2));
        for (read, (_, at, len)) in ended.iter().zip(places()) {
            assert_eq!(read.result, Ok(()), "{len} bytes by {transport}");
            assert!(
                read.buffer[..] == target.host.memory[at..][..len],
                "{len} bytes by {transport}"
            );
        }
        target.serve_until(&bench.link, Target::all_closed);
    }
}

#[test]
fn header_data_and_absolute_addresses_show_in_the_header() {
    // RUDI raises no completion, so such a write goes by RUD.
    let mut bench = Bench::on(Transport::Rudi);
    let mut target = Target::new(&bench, Style::USUAL);
    for is_absolute in [false, true] {
        let mut address = bench.to_peer.address();
        address.is_absolute = is_absolute;
        bench.to_peer = bench.device.address_handle(address).unwrap();
        bench.post(0, |to| Post::write(to, &[1; 5000], REMOTE, 0).data(u64::MAX - 1));
        bench.post(1, |to| Post::send(to, b"message").data(0xCAA));
        bench.post_send(2, b"plain");
        bench.post(3, |to| Post::probe(to));
        assert_eq!(target.complete(&mut bench, 4, accept), [Ok(()); 4]);
        let relative = if is_absolute { 0 } else { RELATIVE };
        let seen = target.host.requests.drain(..);
        let seen = seen.map(|it| (it.opcode, it.flags & (RELATIVE | HEADER_DATA), it.position));
        let expected = [
            (opcode::NO_OP, relative, 0),
            (opcode::WRITE, relative | HEADER_DATA, u64::MAX - 1),
            (opcode::SEND, relative, 0),
            (opcode::SEND, relative | HEADER_DATA, 0xCAA),
        ];
        assert_eq!(BTreeSet::from_iter(seen), expected.into());
    }
    assert!(target.log.iter().all(|packet| packet.kind != RUDI));
}

#[test]
fn atomics_run_once_each_and_fetch_through_loss() {
    const ADDS: u64 = 200;
    for transport in [Transport::Rud, Transport::Rod, Transport::Rudi] {
        let mut bench = Bench::on(transport);
        let mut target = Target::new(&bench, Style::USUAL);
        target.host.memory[..24].fill(0);
        for id in 0..ADDS {
            bench.post(id, |to| Post::fetch_atomic(to, AtomicOp::Sum, &1_u64, REMOTE, 0));
            bench.post(ADDS + id, |to| Post::atomic(to, AtomicOp::Sum, &[1_u32, 2], REMOTE, 8));
        }
        let ended = target.completions(&mut bench, 2 * ADDS as usize, lossy(3));
        assert!(ended.iter().all(|atomic| atomic.result.is_ok()), "{transport}");
        let mut fetched = Vec::from_iter(ended.iter().filter_map(|atomic| atomic.fetched::<u64>()));
        if transport != Transport::Rod {
            fetched.sort_unstable();
        }
        assert!(fetched.into_iter().eq(0..ADDS), "{transport}");
        assert_eq!(target.host.memory[8..16], (ADDS | (2 * ADDS) << 32).to_le_bytes());

        // The second finds what the first stored, and changes nothing.
        for (old, swap) in [(0, &0x0102_0304_u32), (0x0102_0304, &9)] {
            let equal = AtomicOp::SwapIfEqual;
            bench.post(0, |to| Post::compare_atomic(to, equal, &0_u32, swap, REMOTE, 16));
            assert_eq!(target.completions(&mut bench, 1, lossy(4))[0].fetched::<u32>(), Some(old));
            assert_eq!(target.host.memory[16..24], [4, 3, 2, 1, 0, 0, 0, 0]);
        }
    }
}

/// A read of 100 bytes whose request the peer has acknowledged, and its data, which has not left.
pub fn read_awaiting_data() -> (Bench, Target, Packet) {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    post_read(&mut bench, 0, 0, 100);
    let request = bench.link.receive();
    bench.link.send(&target.answer(&request, &mut accept).unwrap());
    target.log.push(request);
    let data = target.contexts[0].due_returns().remove(0);
    (bench, target, data)
}

#[test]
fn read_data_may_overtake_the_first_ack_and_may_come_twice() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    post_read(&mut bench, 0, 5, 100);
    let ack = target.answer(&bench.link.receive(), &mut accept).unwrap();
    let data = target.contexts[0].due_returns().remove(0);
    for flags in [ACK_REQUESTED, RETX] {
        bench.link.send(&Packet { flags, ..data.clone() });
        let answer = bench.await_packet(Packet::is_ack);
        assert_eq!(
            (answer.psn, answer.offset_psn(), answer.has(RETX)),
            (data.psn, data.psn, flags == RETX)
        );
        assert_eq!((answer.entropy, answer.destination), (data.entropy, data.source));
    }
    bench.link.send(&ack);
    assert_eq!(bench.next().buffer[..], target.host.memory[5..105]);
    bench.expect_nothing();
}

#[test]
fn read_data_that_is_an_error_or_does_not_fit_fails_the_read_and_writes_nothing() {
    type Lie = fn(&mut Data);
    let lies: [(Lie, _); 4] = [
        (|data| data.code = code::BAD_KEY, Failure::BadKey),
        (|data| data.offset_bytes = 1, Failure::BadResponse),
        (|data| data.offset_bytes = u32::MAX, Failure::BadResponse),
        (|data| data.bytes.push(1), Failure::BadResponse),
    ];
    for (lie, failure) in lies {
        let (mut bench, _, packet) = read_awaiting_data();
        let mut data = packet.data();
        lie(&mut data);
        bench.link.send(&Packet { rest: data.to_bytes(), ..packet });
        let mut read = bench.next();
        assert_eq!(read.result, Err(failure));
        read.buffer.set_len(100);
        assert_eq!(read.buffer[..], [0; 100]);
    }
}

#[test]
fn the_return_direction_answers_probes_ack_requests_and_noops() {
    let (mut bench, target, data) = read_awaiting_data();
    let command = |kind, psn| target.command(kind, ACK_REQUESTED, psn, 0);
    let mut ask = |packet: Packet| {
        bench.link.send(&packet);
        bench.await_packet(|reply| reply.is_ack() || reply.kind == NACK)
    };
    let (first, second) = (data.psn, data.psn.wrapping_add(1));
    assert_eq!(ask(command(ACK_REQUEST, first)).nack_code(), nack::NOT_RECEIVED);
    assert_eq!(ask(command(NOOP, second)).offset_psn(), second);
    assert_eq!(ask(command(ACK_REQUEST, second)).offset_psn(), second);
    let answer = ask(Packet { extra: 0x8001, ..target.command(PROBE, ACK_REQUESTED, 0, first) });
    assert_eq!((answer.flags, answer.extra), (ANSWERS_PROBE, 0x8001));
    assert_eq!([first, second].map(|psn| answer.selects(psn)), [false, true]);
    assert_eq!(ask(data).psn, second);
    assert_eq!(bench.next().result, Ok(()));
}

#[test]
fn a_read_whose_target_has_restarted_fails_and_does_not_wait_for_its_deadline() {
    let (mut bench, mut target, _) = read_awaiting_data();
    target.contexts[0].returning.clear();
    target.contexts[0].is_closed = true;
    assert_eq!(target.complete(&mut bench, 1, accept), [Err(Failure::Aborted)]);
}

#[test]
fn one_refused_request_fails_a_long_read_and_the_next_read_works() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    post_read(&mut bench, 0, 0, 400 * MTU);
    post_read(&mut bench, 1, 1, 20 * MTU);
    let ended =
        target.completions(&mut bench, 2, |_, request| match request.offset_bytes() / MTU {
            30 => Verdict::Respond(1, code::BAD_KEY, 0),
            _ => Verdict::Accept,
        });
    assert_eq!([ended[0].result, ended[1].result], [Err(Failure::BadKey), Ok(())]);
    assert!(ended[1].buffer[..] == target.host.memory[1..][..20 * MTU]);
    target.serve_until(&bench.link, Target::all_closed);
}
