//! Headers of the packet delivery sublayer.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use uenic_transport::Psn;
use uenic_transport::wire::ParseError;
use uenic_transport::wire::pds::{
    Ack, Control, ControlType, Header, Nack, NackCode, NextHeader, Request, Sack, Sequence, Target,
    Wish,
};

use crate::psn::any_psn;
use crate::{emitted, hex, scribbled, seeded};

const SEQUENCE: Sequence = Sequence {
    psn: Psn(2),
    source_id: 0x0A0B,
    target: Target::Known(0x0C0D),
    ordered: false,
    retransmitted: false,
    wants_ack: false,
};

/// The SACK base lies before the wrap, and the other PSNs after it.
const SACK: Sack = Sack {
    penalty: 0,
    restores: false,
    credit: None,
    window: 4,
    base: Psn(0xFFFF_FFF8),
    bitmap: 0x8000_0000_0000_0201,
    service_time: 0,
    received: 0,
    out_of_order: 0,
};

const ACK: Ack = Ack {
    next: NextHeader::RESPONSE,
    congestion_marked: false,
    retransmitted: false,
    answers_probe: false,
    wish: Wish::NONE,
    answered: Psn(5),
    cumulative: Psn(2),
    source_id: 0x0A0B,
    destination_id: 0x0C0D,
    sack: None,
};

const NACK: Nack = Nack {
    is_about_rudi: false,
    congestion_marked: false,
    retransmitted: false,
    code: NackCode::OUT_OF_ORDER,
    psn: Psn(9),
    source_id: 0x0A0B,
    destination_id: 0x0C0D,
    payload: 7,
};

fn request(sequence: Sequence) -> Header {
    Header::Request(Request { sequence, next: NextHeader::STANDARD_REQUEST, clear: Psn(u32::MAX) })
}

fn control(kind: ControlType, sequence: Sequence) -> Header {
    Header::Control(Control { sequence, kind, probe_opaque: 0, payload: 0 })
}

/// The bytes are that header, neither more nor less.
#[track_caller]
fn parses(text: &str, header: Header) {
    let bytes = hex(text);
    assert_eq!(Header::parse(&[&bytes[..], b"next"].concat()), Ok((header, &b"next"[..])));
    for length in 0..bytes.len() {
        assert_eq!(Header::parse(&bytes[..length]), Err(ParseError::Malformed), "{length} bytes");
    }
}

#[track_caller]
fn both_ways(text: &str, header: Header) {
    parses(text, header);
    assert_eq!(emitted(|out| header.emit(out)), hex(text));
}

#[test]
fn each_request_flag_has_its_own_bit() {
    both_ways("1180 fffd 00000002 0a0b 0c0d", request(SEQUENCE));
    both_ways("1980 fffd 00000002 0a0b 0c0d", request(Sequence { ordered: true, ..SEQUENCE }));
    both_ways("1188 fffd 00000002 0a0b 0c0d", request(Sequence { wants_ack: true, ..SEQUENCE }));
    let resent = Sequence { retransmitted: true, ..SEQUENCE };
    both_ways("1190 fffd 00000002 0a0b 0c0d", request(resent));
}

#[test]
fn a_syn_keeps_all_four_info_bits_apart_from_its_offset() {
    let target = Target::Syn { psn_offset: 0xABC, info: 9 };
    both_ways("1184 fffd 00000002 0a0b 9abc", request(Sequence { target, ..SEQUENCE }));
}

#[test]
fn a_request_with_congestion_state_is_four_bytes_longer() {
    parses("6980 fffd 00000002 0a0b 0c0d 11 223344", request(SEQUENCE));
    let ordered = Sequence { ordered: true, ..SEQUENCE };
    parses("7180 fffd 00000002 0a0b 0c0d 11 223344", request(ordered));
}

#[test]
fn each_ack_flag_has_its_own_bit() {
    for (prologue, ack) in [
        ("3a00", ACK),
        ("3a20", Ack { congestion_marked: true, ..ACK }),
        ("3a10", Ack { retransmitted: true, ..ACK }),
        ("3a08", Ack { answers_probe: true, ..ACK }),
        ("3a04", Ack { wish: Wish::CLOSE, ..ACK }),
        ("3a02", Ack { wish: Wish::CLEAR, ..ACK }),
    ] {
        both_ways(&format!("{prologue} 0003 00000002 0a0b 0c0d"), Header::Ack(ack));
    }
}

#[test]
fn an_ack_may_answer_a_packet_before_its_cumulative_psn() {
    let ack = Ack { answered: Psn(0xFFFF_8002), ..ACK };
    both_ways("3a00 8000 00000002 0a0b 0c0d", Header::Ack(ack));
}

#[test]
fn ack_cc_counts_its_sack_base_from_the_cumulative_psn() {
    let sack = Sack { service_time: 0x1122, received: 0x33_4455, out_of_order: 0x6677, ..SACK };
    let ack = Header::Ack(Ack { sack: Some(sack), ..ACK });
    both_ways("4200 0003 00000002 0a0b 0c0d 00 04 fff6 8000000000000201 1122 00 334455 6677", ack);
    // The window penalty shares a word with the received bytes.
    let ack =
        Header::Ack(Ack { sack: Some(Sack { penalty: 0x7F, restores: true, ..sack }), ..ACK });
    both_ways("4200 0003 00000002 0a0b 0c0d 00 04 fff6 8000000000000201 1122 ff 334455 6677", ack);
}

#[test]
fn credit_in_ack_cc_is_not_taken_for_a_service_time() {
    let ack = Header::Ack(Ack {
        sack: Some(Sack { out_of_order: 0x6677, credit: Some(0x11_2233), ..SACK }),
        ..ACK
    });
    parses("4200 0003 00000002 0a0b 0c0d 10 04 fff6 8000000000000201 112233 445500 6677", ack);
}

#[test]
fn ack_ccx_gives_its_sack_and_skips_sixteen_opaque_bytes() {
    for ccx_type in ["00", "10", "e0"] {
        let sack = "04 fff6 8000000000000201 1122334455667788 99aabbccddeeff11";
        let text = format!("4a00 0003 00000002 0a0b 0c0d {ccx_type} {sack}");
        parses(&text, Header::Ack(Ack { sack: Some(SACK), ..ACK }));
    }
}

#[test]
fn a_nack_carries_its_code_and_payload() {
    for (prologue, nack) in [
        ("5000", NACK),
        ("5020", Nack { congestion_marked: true, ..NACK }),
        ("5010", Nack { retransmitted: true, ..NACK }),
    ] {
        both_ways(&format!("{prologue} 0d 00 00000009 0a0b 0c0d 00000007"), Header::Nack(nack));
    }
}

#[test]
fn nack_ccx_skips_sixteen_opaque_bytes() {
    let text = "6000 0d 00 00000009 0a0b 0c0d 00000007 1122334455667788 99aabbccddeeff11";
    parses(text, Header::Nack(NACK));
}

#[test]
fn rudi_and_uud_have_short_headers() {
    let (code, psn) = (NackCode(7), Psn(9));
    let nack = Nack {
        is_about_rudi: true,
        code,
        psn,
        source_id: 0,
        destination_id: 0,
        payload: 0,
        ..NACK
    };
    both_ways("5008 07 00 00000009 0000 0000 00000000", Header::Nack(nack));
    let request = uenic_transport::wire::pds::Rudi {
        next: NextHeader::STANDARD_REQUEST,
        is_response: false,
        congestion_marked: false,
        retransmitted: true,
        id: 0x0102_0304,
    };
    both_ways("2190 0000 01020304", Header::Rudi(request));
    let mut response = request;
    (response.next, response.is_response, response.congestion_marked) =
        (NextHeader::RESPONSE, true, true);
    both_ways("2a30 0000 01020304", Header::Rudi(response));
    both_ways("3180 0000", Header::Datagram(NextHeader::STANDARD_REQUEST));
}

#[test]
fn only_the_fatal_nack_codes_end_a_context() {
    let fatal: Vec<u8> = (0..=255).filter(|&code| NackCode(code).is_fatal()).collect();
    assert_eq!(fatal, hex("0e 0f 10 11 13 15 16 19 ff"));
}

#[test]
fn each_control_type_has_its_number() {
    for (prologue, kind) in [
        ("5800", ControlType::NOOP),
        ("5880", ControlType::ACK_REQUEST),
        ("5900", ControlType::CLEAR),
        ("5980", ControlType::CLEAR_REQUEST),
        ("5a00", ControlType::CLOSE),
        ("5a80", ControlType::CLOSE_REQUEST),
        ("5b00", ControlType::PROBE),
        ("5c80", ControlType::NEGOTIATION),
    ] {
        both_ways(&format!("{prologue} 0000 00000002 0a0b 0c0d 00000000"), control(kind, SEQUENCE));
    }
}

#[test]
fn a_probe_carries_its_opaque_value_and_the_sack_base_wanted() {
    let sequence = Sequence { psn: Psn(0), wants_ack: true, ..SEQUENCE };
    let probe = Control { sequence, kind: ControlType::PROBE, probe_opaque: 0xBEEF, payload: 64 };
    both_ways("5b08 beef 00000000 0a0b 0c0d 00000040", Header::Control(probe));
}

#[test]
fn only_control_packets_that_may_open_a_context_state_its_mode() {
    let rod = Sequence { ordered: true, ..SEQUENCE };
    let opening = Sequence { target: Target::Syn { psn_offset: 1, info: 0 }, ..rod };
    both_ways("5824 0000 00000002 0a0b 0001 00000000", control(ControlType::NOOP, opening));
    both_ways("5ca4 0000 00000002 0a0b 0001 00000000", control(ControlType::NEGOTIATION, opening));

    let close = emitted(|out| control(ControlType::CLOSE, rod).emit(out));
    assert_eq!(close, hex("5a00 0000 00000002 0a0b 0c0d 00000000"));
    parses("5a20 0000 00000002 0a0b 0c0d 00000000", control(ControlType::CLOSE, SEQUENCE));
}

#[test]
fn other_types_are_foreign() {
    for kind in [0, 1].into_iter().chain(15..32) {
        let mut packet = [0; 64];
        packet[0] = kind << 3;
        assert_eq!(Header::parse(&packet), Err(ParseError::Foreign), "type {kind}");
    }
}

prop_compose! {
    fn any_sequence()(
        psn in any_psn(),
        (source_id, ordered, retransmitted, wants_ack) in any::<(u16, bool, bool, bool)>(),
        target in prop_oneof![
            any::<u16>().prop_map(Target::Known),
            (0..1u16 << 12, 0..16u8).prop_map(|(psn_offset, info)| Target::Syn { psn_offset, info }),
        ],
    ) -> Sequence {
        Sequence { psn, source_id, target, ordered, retransmitted, wants_ack }
    }
}

prop_compose! {
    fn any_request()(sequence in any_sequence(), next in 0..16u8, clear in any::<i16>()) -> Header {
        let clear = sequence.psn + clear.into();
        Header::Request(Request { sequence, next: NextHeader(next), clear })
    }
}

prop_compose! {
    fn any_control()(
        mut sequence in any_sequence(),
        kind in (0..16u8).prop_map(ControlType),
        (probe_opaque, payload) in any::<(u16, u32)>(),
    ) -> Header {
        sequence.ordered &= matches!(kind, ControlType::NOOP | ControlType::NEGOTIATION);
        Header::Control(Control { sequence, kind, probe_opaque, payload })
    }
}

prop_compose! {
    fn any_ack()(
        cumulative in any_psn(),
        (next, wish) in ((0..16u8).prop_map(NextHeader), (0..4u8).prop_map(Wish)),
        (congestion_marked, retransmitted, answers_probe) in any::<(bool, bool, bool)>(),
        (answered, source_id, destination_id) in any::<(i16, u16, u16)>(),
        sack in option::of((any::<(u8, i16, u64, u16, u16)>(), 0..1u32 << 24)),
    ) -> Header {
        let answered = cumulative + answered.into();
        let sack = sack.map(|((window, base, bitmap, service_time, out_of_order), received)| {
            let base = cumulative + base.into();
            let sack = Sack { window, base, bitmap, out_of_order, ..Sack::default() };
            let (penalty, restores) = (window / 2, window % 2 == 1);
            match bitmap % 2 {
                0 => Sack { service_time, received, penalty, restores, ..sack },
                _ => Sack { credit: Some(received), ..sack },
            }
        });
        Header::Ack(Ack {
            next, congestion_marked, retransmitted, answers_probe, wish,
            answered, cumulative, source_id, destination_id, sack,
        })
    }
}

prop_compose! {
    fn any_nack()(
        (psn, code) in (any_psn(), any::<u8>().prop_map(NackCode)),
        (congestion_marked, retransmitted) in any::<(bool, bool)>(),
        (source_id, destination_id, payload) in any::<(u16, u16, u32)>(),
    ) -> Header {
        Header::Nack(Nack {
is_about_rudi: false,
            congestion_marked, retransmitted, code, psn, source_id, destination_id, payload,
        })
    }
}

fn any_header() -> impl Strategy<Value = Header> {
    prop_oneof![any_request(), any_control(), any_ack(), any_nack()]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_header_survives_a_round_trip(header in any_header()) {
        assert_eq!(Header::parse(&emitted(|out| header.emit(out))), Ok((header, &[][..])));
    }

    #[test]
    fn reserved_bits_are_sent_as_zero_and_ignored(header in any_header(), noise: [u8; 16]) {
        let reserved = match header {
Header::Rudi(_) | Header::Datagram(_) => unreachable!("they are not generated"),
            Header::Request(_) => "0063",
            Header::Control(_) => "0043",
            Header::Ack(Ack { sack: None, .. }) => "0041",
            Header::Ack(_) => "0041 0000 00000000 0000 0000 0f",
            // With the vendor code, which is never acted on.
            Header::Nack(_) => "0047 00ff",
        };
        let bytes = emitted(|out| header.emit(out));
        assert!(bytes.iter().zip(hex(reserved)).all(|(byte, mask)| byte & mask == 0));
        assert_eq!(Header::parse(&scribbled(&bytes, reserved, &noise)), Ok((header, &[][..])));
    }

    #[test]
    fn any_bytes_are_refused_or_are_a_header_that_needs_all_of_its_own(
        bytes in vec(any::<u8>(), 0..64),
    ) {
        if let Ok((header, rest)) = Header::parse(&bytes) {
            assert_eq!(Header::parse(&emitted(|out| header.emit(out))), Ok((header, &[][..])));
            for length in 0..bytes.len() - rest.len() {
                assert_eq!(Header::parse(&bytes[..length]), Err(ParseError::Malformed));
            }
        }
    }
}
