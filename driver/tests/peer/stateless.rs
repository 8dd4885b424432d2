//! RUDI and UUD, in both roles.

use std::collections::BTreeSet;

use uenic::{Failure, Transport};

use crate::accessing::post_write;
use crate::bench::{Bench, Link, contents, every_right, pattern};
use crate::initiator::{Initiator, atomic, message, read, short, write};
use crate::target::{Style, Target, Verdict, accept};
use crate::wire::*;

fn stateless(kind: u8, id: u32, request: &Request) -> Packet {
    let rest = request.to_bytes(STANDARD);
    Packet { entropy: 20_005, kind, next: STANDARD, psn: id, rest, ..Packet::default() }
}

/// Sends a RUDI request, and returns the response that must come next.
#[track_caller]
pub fn ask_rudi(link: &Link, id: u32, flags: u8, request: &Request) -> Packet {
    let packet = Packet { flags, ..stateless(RUDI, id, request) };
    link.send(&packet);
    let reply = link.receive();
    let expected = (RUDI_RESPONSE, id, flags, packet.entropy);
    assert_eq!((reply.kind, reply.psn, reply.flags, reply.entropy), expected);
    reply
}

#[test]
fn rudi_writes_and_reads_are_answered_one_by_one_as_often_as_they_come() {
    let mut bench = Bench::new();
    let (window, key) = bench.window(3000, every_right().idempotent());
    assert_ne!(key & IDEMPOTENT, 0);
    let bytes = pattern(9, 2500);
    let (writes, reads) = (write(1, key, 500, &bytes, 1024), read(2, key, 500, 2500, 1024));
    for flags in [0, RETX] {
        window.write(0, &[0; 3000]).unwrap();
        for (id, request) in [u32::MAX, 0, 77].into_iter().zip(&writes).rev() {
            let response = ask_rudi(&bench.link, id, flags, request).response();
            assert_eq!((response.code, response.message_id), (code::OK, 1));
        }
        assert!(contents(&window) == [&[0; 500], &bytes[..]].concat());
    }
    // The first request has no field for its length, so it gets a payload MTU.
    for (request, part) in reads.iter().zip([0..2500, 1024..2048, 2048..2500]) {
        let data = ask_rudi(&bench.link, 5, 0, request).data();
        assert_eq!((data.code, data.request, data.offset_bytes), (code::OK, 2, part.start as u32));
        assert!(data.bytes == bytes[part]);
    }
    assert_eq!(bench.counters().contexts_opened, 0);
    bench.expect_nothing();
}

#[test]
fn rudi_refuses_all_that_may_not_happen_twice() {
    const PERMISSION_VIOLATION: u8 = 0x17;
    const OPERATION_VIOLATION: u8 = 0x18;
    let mut bench = Bench::new();
    bench.post_receives(1, 8);
    let (window, key) = bench.window(8, every_right().idempotent());
    let (other, other_key) = bench.window(8, every_right());
    let stamp = |key| write(1, key, 0, b"stamp", 1024).remove(0);
    for (request, expected) in [
        (short(1, b"send"), OPERATION_VIOLATION),
        (atomic(key, 0, [atomic::SUM, atomic::U32], &[1; 4]), OPERATION_VIOLATION),
        (stamp(key).with(|request| request.flags |= HEADER_DATA), OPERATION_VIOLATION),
        (stamp(other_key), PERMISSION_VIOLATION),
        (stamp(other_key | IDEMPOTENT), PERMISSION_VIOLATION),
        (stamp(key ^ 1 << 40), code::BAD_KEY),
    ] {
        assert_eq!(ask_rudi(&bench.link, 1, 0, &request).response().code, expected, "{request:x?}");
    }
    assert_eq!([contents(&window), contents(&other)], [pattern(0, 8), pattern(0, 8)]);
    bench.expect_nothing();
}

#[test]
fn a_rudi_packet_keeps_an_id_of_its_own_through_a_timeout_and_a_nack() {
    let mut bench = Bench::on(Transport::Rudi);
    let mut target = Target::new(&bench, Style::USUAL);
    post_write(&mut bench, 0, 0, &pattern(9, 3 * target.mtu));
    let trimmed = Verdict::Nack { kind: NACK, code: nack::TRIMMED };
    let mut fates = [Verdict::Lose, Verdict::Accept, trimmed].into_iter();
    let results = target.complete(&mut bench, 1, |_, _| fates.next().unwrap_or(Verdict::Accept));
    assert!(results == [Ok(())] && bench.counters().retrans_nack == 1);

    let writes = target.log.iter().filter(|packet| packet.request().opcode == opcode::WRITE);
    let (resends, originals): (Vec<_>, Vec<_>) = writes.partition(|packet| packet.has(RETX));
    let name = |packet: &&Packet| (packet.psn, packet.request().offset_bytes());
    assert_eq!(BTreeSet::from_iter(originals.iter().map(|packet| packet.psn)).len(), 3);
    assert!(resends.len() >= 2);
    assert!(resends.iter().all(|resend| originals.iter().any(|it| name(it) == name(resend))));
}

#[test]
fn a_rudi_response_that_is_no_longer_expected_is_ignored_and_a_refusal_is_heard() {
    let mut bench = Bench::on(Transport::Rudi);
    let mut target = Target::new(&bench, Style::USUAL);
    post_write(&mut bench, 0, 0, b"first");
    let response = target.answer(&bench.link.receive(), &mut accept).unwrap();
    bench.link.send(&response);
    assert_eq!(bench.next().result, Ok(()));

    post_write(&mut bench, 1, 0, b"second");
    bench.link.send(&response);
    bench.expect_nothing();
    let refuse = |_: &Packet, _: &Request| Verdict::Respond(1, code::BAD_KEY, 0);
    assert_eq!(target.complete(&mut bench, 1, refuse), [Err(Failure::BadKey)]);
}

#[test]
fn a_datagram_is_delivered_or_dropped_and_never_answered() {
    let mut bench = Bench::on(Transport::Uud);
    let mut witness = Initiator::open(&bench.link, 1);
    let datagram = |bytes: &[u8]| Request { opcode: opcode::DATAGRAM_SEND, ..short(0, bytes) };
    bench.link.send(&stateless(UUD, 0, &datagram(b"no room")));
    witness.expect_silence(&bench.link);

    bench.post_receives(3, 8);
    let (window, key) = bench.window(8, every_right());
    for request in [
        datagram(b"too long!"),
        Request { job: 0, ..datagram(b"lost") },
        message(0, &[0; 8], 4).remove(0),
        write(0, key, 0, b"write", 1024).remove(0),
        datagram(b"first"),
        // As the reference provider sends it.
        short(0, b"second"),
    ] {
        bench.link.send(&stateless(UUD, 0, &request));
    }
    witness.expect_silence(&bench.link);
    bench.expect_message(b"first");
    bench.expect_message(b"second");
    bench.expect_nothing();
    assert_eq!(contents(&window), pattern(0, 8));
}

#[test]
fn a_datagram_leaves_once_and_completes_without_an_answer() {
    let mut bench = Bench::on(Transport::Uud);
    let mut target = Target::new(&bench, Style::USUAL);
    let messages = [0, 1, target.mtu].map(|len| pattern(len, len));
    (0..).zip(&messages).for_each(|(id, message)| bench.post_send(id, message));
    assert_eq!(target.complete(&mut bench, 3, accept), [Ok(()); 3]);
    target.serve_until(&bench.link, |target| target.log.len() == 3);
    assert!(target.host.messages == messages && target.log.iter().all(|packet| packet.kind == UUD));
    let mut headers = target.host.requests.iter().map(|it| (it.opcode, it.message_id));
    assert!(headers.all(|header| header == (opcode::DATAGRAM_SEND, 0)));
    assert_eq!(bench.counters().tx_pkts, 3);
}
