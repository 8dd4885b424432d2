//! The peer opens contexts on the device.

use uenic::Options;

use crate::bench::{Bench, pattern};
use crate::initiator::{Initiator, message, next_reply, short};
use crate::loopback::trailer;
use crate::wire::*;

/// A published vector: a ROD SEND of three bytes, seventh on its context.
fn published_packet() -> Vec<u8> {
    let hex = "198cffff0102030400110007\
               052b1234010000070009000a00000000000000200000000b1122334455667788\
               000000000000000000000003aabbcc";
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn this_peer_reproduces_the_published_packet_and_trailer() {
    let bytes = published_packet();
    let request = short(0x1234, &[0xAA, 0xBB, 0xCC]).with(|request| {
        request.flags |= DELIVERY_COMPLETE;
        (request.generation, request.buffer_offset) = (1, 32);
        request.match_bits = 0x1122_3344_5566_7788;
    });
    let mut context = Initiator::new(0x11, 0x0102_0304 - 7);
    context.cleared = 7;
    assert_eq!(Packet { kind: ROD, ..context.data(7, &request) }.to_bytes(), bytes);
    assert_eq!(Request::parse_standard(&bytes[12..]), request);
    let (from, to) = ("10.0.0.1:48879".parse().unwrap(), "10.0.0.2:4793".parse().unwrap());
    assert_eq!(trailer(from, to, &bytes), [0xFF, 0xDD, 0x27, 0x62]);
}

#[test]
fn the_published_packet_is_delivered_in_its_turn() {
    let mut bench = Bench::with(Options::default(), |config| config.key(0x41));
    bench.post_receives(1, 64);
    let mut context = Initiator::new(0x11, 0x0102_0304 - 7);
    for nth in 0..7 {
        let nothing = short(0, &[]).with(|request| request.opcode = opcode::NO_OP);
        context.ask(&bench.link, &Packet { kind: ROD, ..context.data(nth, &nothing) });
    }
    let ack = context.ask(&bench.link, &Packet::parse(20_000, &published_packet()));
    // It names generation 1, and is told to try again with the endpoint's.
    let Response { code, message_id, generation, .. } = ack.response();
    assert_eq!((code, message_id, generation), (code::BAD_GENERATION, 0x1234, 0x42));
    let again = Request { generation, ..Request::parse_standard(&published_packet()[12..]) };
    let ack = context.ask(&bench.link, &Packet { kind: ROD, ..context.data(8, &again) });
    assert_eq!(ack.response().code, code::OK);
    bench.expect_message(&[0xAA, 0xBB, 0xCC]);
}

#[test]
fn the_first_packet_opens_a_context_and_is_acknowledged_in_full() {
    let mut bench = Bench::new();
    bench.post_receives(1, 64);
    let mut context = Initiator::new(0x11, 1000);
    let ack = context.ask(&bench.link, &context.data(0, &short(5, b"gradient")));

    assert_eq!((ack.psn, ack.extra, ack.flags), (1000, 0, 0));
    let expected = Response {
        code: code::OK,
        message_id: 5,
        job: 7,
        accepted_bytes: 8,
        ..Response::default()
    };
    assert_eq!(ack.response(), expected);
    bench.expect_message(b"gradient");
}

pub fn any_packet_opens_a_context_and_syn_stays_valid() {
    let mut bench = Bench::new();
    bench.post_receives(4, 64);
    let unanswered = Initiator::new(0x11, 1000);
    let mut context = unanswered.clone();
    for (nth, covered) in [(2, 0), (0, 1), (3, 1), (1, 4)] {
        let ack = context.ask(&bench.link, &unanswered.data(nth, &short(nth as u16, &[nth as u8])));
        assert_eq!(context.covered(&ack), covered);
        bench.expect_message(&[nth as u8]);
    }
    assert_eq!(bench.counters().contexts_opened, 1);
}

#[test]
fn psns_wrap_around() {
    let mut bench = Bench::new();
    let bytes = pattern(1, 8 * 1024);
    let packets = message(1, &bytes, 1024);
    for (id, start) in (1..).zip([u32::MAX - 3, u32::MAX, 0, (1 << 31) - 3]) {
        bench.post_receives(1, bytes.len());
        let mut context = Initiator::new(id, start);
        let acks = [5, 7, 1, 0, 3, 2, 6, 4]
            .map(|nth| context.ask(&bench.link, &context.data(nth, &packets[nth as usize])));
        assert_eq!(acks.map(|ack| context.covered(&ack)), [0, 0, 0, 2, 2, 4, 4, 8]);
        bench.expect_message(&bytes);
    }
}

#[test]
fn reserved_bits_and_pdc_info_are_ignored() {
    let mut bench = Bench::new();
    let bytes = pattern(1, 1500);
    bench.post_receives(1, bytes.len());
    let unanswered = Initiator::new(0xFFFF, 1000);
    let mut context = unanswered.clone();
    for (nth, mut request) in (0..).zip(message(1, &bytes, 1024)) {
        request.opcode |= 0xC0;
        (request.pid, request.index) = (request.pid | 0xF000, request.index | 0xF000);
        request.position |= 0xFFFF_C000 << 32;
        let mut packet = unanswered.data(nth, &request);
        (packet.flags, packet.destination) = (packet.flags | 0x63, packet.destination | 0xF000);
        let ack = context.ask(&bench.link, &packet);
        assert_eq!((context.covered(&ack), ack.response().code), (nth + 1, code::OK));
    }
    bench.expect_message(&bytes);
}

#[test]
fn requests_may_carry_congestion_state() {
    let mut bench = Bench::new();
    bench.post_receives(2, 64);
    for kind in [RUD_CC, ROD_CC] {
        let mut context = Initiator::new(kind.into(), 1000);
        let mut packet = Packet { kind, ..context.data(0, &short(1, &[kind])) };
        packet.rest.splice(..0, [3, 0x12, 0x34, 0x56]);
        assert_eq!(context.ask(&bench.link, &packet).response().code, code::OK);
        bench.expect_message(&[kind]);
    }
}

#[test]
fn contexts_are_told_apart_by_address_and_id() {
    let mut bench = Bench::new();
    bench.post_receives(3, 64);
    let stranger = bench.stranger();
    let mut target_ids = [(&bench.link, 1), (&bench.link, 2), (&stranger, 1)].map(|(link, id)| {
        let mut context = Initiator::new(id, 1000);
        assert_eq!(context.request(link, 0, &short(1, b"same")).code, code::OK);
        context.target_id
    });
    target_ids.sort_unstable();
    assert!(target_ids[0] != target_ids[1] && target_ids[1] != target_ids[2]);
    (0..3).for_each(|_| bench.expect_message(b"same"));
}

pub fn packets_that_fit_no_context_draw_a_nack_and_harm_none() {
    let mut bench = Bench::new();
    bench.post_receives(2, 64);
    let mut context = Initiator::open(&bench.link, 0x11);
    let (packet, stranger) = (context.data(1, &short(1, b"wrong")), bench.stranger());
    let unknown = Packet { destination: packet.destination ^ 0x0155, ..packet.clone() };
    for (link, packet, expected) in [
        (&bench.link, unknown, nack::INVALID_DPDCID),
        (&bench.link, Packet { destination: 0, ..packet.clone() }, nack::INVALID_DPDCID),
        (&bench.link, Packet { source: 0x12, ..packet.clone() }, nack::HEADER_MISMATCH),
        (&stranger, packet.clone(), nack::HEADER_MISMATCH),
    ] {
        let reply = context.ask(link, &packet);
        assert_eq!((reply.nack_code(), reply.source, reply.word()), (expected, 0, 0));
    }
    let reply = context.ask(&bench.link, &Packet { kind: ROD, ..packet });
    assert_eq!(reply.nack_code(), nack::MODE_MISMATCH);

    assert_eq!(context.request(&bench.link, 1, &short(1, b"right")).code, code::OK);
    bench.expect_message(b"right");
    bench.expect_nothing();
}

#[test]
fn a_syn_beyond_the_window_is_invalid() {
    let mut bench = Bench::new();
    bench.post_receives(1, 64);
    let window = Initiator::open(&bench.link, 1).expect_silence(&bench.link).window();
    assert!((1024..4095).contains(&window), "a peer may assume 1024 PSNs, but there are {window}");
    let mut context = Initiator::new(2, 1000);
    let reply = context.ask(&bench.link, &context.data(4095, &short(1, b"beyond")));
    assert_eq!(reply.nack_code(), nack::INVALID_SYN);
    assert_eq!(context.request(&bench.link, window - 1, &short(2, b"edge")).code, code::OK);
    bench.expect_message(b"edge");
}

#[test]
fn a_packet_beyond_the_window_is_not_delivered() {
    let mut bench = Bench::new();
    bench.post_receives(2, 64);
    let mut context = Initiator::open(&bench.link, 1);
    let window = context.expect_silence(&bench.link).window();
    bench.link.send(&context.data(window + 1, &short(1, b"beyond")));
    bench.link.send(&context.data(window, &short(2, b"edge")));

    let mut reply = next_reply(&bench.link);
    if reply.kind == NACK {
        assert_eq!(reply.nack_code(), nack::OUT_OF_WINDOW);
        reply = next_reply(&bench.link);
    }
    assert_eq!((reply.offset_psn(), context.covered(&reply)), (context.psn(window), 1));
    bench.expect_message(b"edge");
    bench.expect_nothing();
}

#[test]
fn rod_is_taken_in_order_and_a_gap_names_the_missing_psn() {
    let mut bench = Bench::new();
    bench.post_receives(3, 64);
    let mut context = Initiator::new(1, 1000);
    let mut send = |nth: u32| {
        let packet = Packet { kind: ROD, ..context.data(nth, &short(nth as u16, &[nth as u8])) };
        context.ask(&bench.link, &packet)
    };
    assert_eq!(send(0).psn, 1000);
    let refusal = send(2);
    assert_eq!((refusal.nack_code(), refusal.word()), (nack::ROD_OUT_OF_ORDER, 1001));
    assert_eq!([send(1).psn, send(2).psn], [1001, 1002]);
    (0..3).for_each(|nth| bench.expect_message(&[nth]));
}

#[test]
fn damaged_and_undefined_packets_are_counted_and_never_answered() {
    let mut bench = Bench::new();
    bench.post_receives(1, 64);
    let mut context = Initiator::open(&bench.link, 1);
    let (link, packet) = (&bench.link, context.data(1, &short(1, b"payload")));
    let (entropy, body) = (packet.entropy, packet.to_bytes());

    let mut bad = vec![Vec::new(), vec![0x11; 3], body.clone(), link.seal(entropy + 1, &body)];
    bad.extend((0..12 + 44).map(|len| link.seal(entropy, &body[..len])));
    let undefined = [0, 15, 31].map(|kind| Packet { kind, ..packet.clone() });
    let commands = [10, 15].map(|kind| context.command(kind, 1));
    bad.extend(
        undefined.iter().chain(&commands).map(|packet| link.seal(entropy, &packet.to_bytes())),
    );
    for bytes in &bad {
        link.send_bytes(entropy, bytes);
        context.expect_silence(link);
    }
    assert_eq!(bench.counters().rx_drops, bad.len() as u64);

    assert_eq!(context.ask(link, &packet).response().code, code::OK);
    bench.expect_message(b"payload");
}
