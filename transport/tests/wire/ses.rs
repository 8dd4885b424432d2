//! Headers of the semantic sublayer.

use proptest::collection::vec;
use proptest::prelude::*;
use uenic_transport::wire::pds::NextHeader;
use uenic_transport::wire::ses::{
    Heading, MAX_JOB, MAX_PID_OR_INDEX, Opcode, Part, Position, Request, Response, ResponseOpcode,
    ReturnCode,
};
use uenic_transport::wire::{ByteOut, ParseError};

use crate::{emitted, hex, scribbled, seeded};

const SMALL: Request = Request {
    opcode: Opcode::SEND,
    delivery_complete: false,
    initiator_error: false,
    relative: false,
    last: true,
    message_id: 0,
    generation: 0x11,
    job: 0x22_3344,
    pid: 0x556,
    index: 0x778,
    buffer_offset: 0x0102_0304_0506_0708,
    initiator: 0,
    match_bits: 0,
    position: Position::First { header_data: None },
    message_bytes: 0x2345,
};
const MEDIUM: Request =
    Request { initiator: 0xA1A2_A3A4, match_bits: 0xB1B2_B3B4_B5B6_B7B8, ..SMALL };
const STANDARD: Request = Request { message_id: 0xFEDC, message_bytes: u32::MAX, ..MEDIUM };

/// Bytes 4 to 19, which every size has.
const ADDRESS: &str = "11 223344 0556 0778 0102030405060708";
/// Bytes 20 to 31.
const MATCH: &str = "a1a2a3a4 b1b2b3b4b5b6b7b8";

/// The bytes are that request, neither more nor less.
#[track_caller]
fn parses(next: NextHeader, text: &str, request: Request) {
    let bytes = hex(text);
    assert_eq!(Request::parse(next, &[&bytes[..], b"data"].concat()), Ok((request, &b"data"[..])));
    for length in 0..bytes.len() {
        assert_eq!(Request::parse(next, &bytes[..length]), Err(ParseError::Malformed));
    }
}

#[track_caller]
fn standard_both_ways(flags: &str, position: &str, request: Request) {
    let text = format!("05 {flags} fedc {ADDRESS} {MATCH} {position} ffffffff");
    parses(NextHeader::STANDARD_REQUEST, &text, request);
    assert_eq!(emitted(|out| request.emit(out)), hex(&text));
}

#[test]
fn a_small_request_is_a_whole_message_with_a_14_bit_length() {
    parses(NextHeader::SMALL_REQUEST, &format!("05 03 2345 {ADDRESS}"), SMALL);
    // `hd` and the top of the length are reserved here.
    parses(NextHeader::SMALL_REQUEST, &format!("05 07 e345 {ADDRESS}"), SMALL);
}

#[test]
fn a_medium_request_holds_a_buffer_offset_or_header_data() {
    parses(NextHeader::MEDIUM_REQUEST, &format!("05 03 2345 {ADDRESS} {MATCH}"), MEDIUM);
    let position = Position::First { header_data: Some(MEDIUM.buffer_offset) };
    let with_data = Request { buffer_offset: 0, position, ..MEDIUM };
    parses(NextHeader::MEDIUM_REQUEST, &format!("05 07 2345 {ADDRESS} {MATCH}"), with_data);
}

#[test]
fn each_request_flag_has_its_own_bit() {
    for (flags, request) in [
        ("03", STANDARD),
        ("23", Request { delivery_complete: true, ..STANDARD }),
        ("13", Request { initiator_error: true, ..STANDARD }),
        ("0b", Request { relative: true, ..STANDARD }),
        ("01", Request { last: false, ..STANDARD }),
    ] {
        standard_both_ways(flags, "0000000000000000", request);
    }
}

#[test]
fn a_first_packet_may_carry_header_data_and_starts_at_zero() {
    let position = Position::First { header_data: Some(0xC1C2_C3C4_C5C6_C7C8) };
    let request = Request { position, ..STANDARD };
    standard_both_ways("07", "c1c2c3c4c5c6c7c8", request);
    assert_eq!(request.offset_bytes(), 0);
}

#[test]
fn a_later_packet_states_its_length_and_offset() {
    let position = Position::Later { offset_bytes: 0xFFFF_D000, payload_bytes: 8192 };
    let request = Request { position, ..STANDARD };
    standard_both_ways("02", "00002000 ffffd000", request);
    assert_eq!(request.offset_bytes(), 0xFFFF_D000);
}

#[test]
fn only_a_request_next_header_is_parsed_as_a_request() {
    for next in [0].into_iter().chain(4..16) {
        assert_eq!(Request::parse(NextHeader(next), &[0; 64]), Err(ParseError::Foreign));
    }
}

#[test]
fn another_version_is_foreign() {
    for version in 1..4 {
        let mut bytes = [0; 64];
        bytes[1] = version << 6;
        assert_eq!(Request::parse(NextHeader::STANDARD_REQUEST, &bytes), Err(ParseError::Foreign));
        assert_eq!(Response::parse(&bytes), Err(ParseError::Foreign));
    }
}

#[test]
fn a_response_carries_its_list_kind_and_return_code() {
    for (start, list, opcode, code) in [
        ("00 01", 0, ResponseOpcode::DEFAULT, ReturnCode::OK),
        ("41 01", 1, ResponseOpcode::RESPONSE, ReturnCode::OK),
        ("01 05", 0, ResponseOpcode::RESPONSE, ReturnCode::NO_MATCH),
        ("01 19", 0, ResponseOpcode::RESPONSE, ReturnCode::BAD_INDEX),
        ("01 1a", 0, ResponseOpcode::RESPONSE, ReturnCode::BAD_PID),
        ("01 1b", 0, ResponseOpcode::RESPONSE, ReturnCode::BAD_JOB),
        ("01 22", 0, ResponseOpcode::RESPONSE, ReturnCode::TOO_LONG),
        ("03 00", 0, ResponseOpcode::NO_RESPONSE, ReturnCode::NULL),
    ] {
        let bytes = hex(&format!("{start} fedc 11 223344 55667788"));
        let (message_id, generation, job, accepted_bytes) = (0xFEDC, 0x11, 0x22_3344, 0x5566_7788);
        let response = Response { list, opcode, code, message_id, generation, job, accepted_bytes };
        assert_eq!(Response::parse(&bytes), Ok(response));
        assert_eq!(emitted(|out| response.emit(out)), bytes);
    }
}

fn any_position() -> impl Strategy<Value = Position> {
    prop_oneof![
        any::<Option<u64>>().prop_map(|header_data| Position::First { header_data }),
        (any::<u32>(), 0..1u16 << 14).prop_map(|(offset_bytes, payload_bytes)| {
            Position::Later { offset_bytes, payload_bytes }
        }),
    ]
}

prop_compose! {
    fn any_request()(
        opcode in (0..64u8).prop_map(Opcode),
        (delivery_complete, initiator_error, relative, last) in any::<(bool, bool, bool, bool)>(),
        (message_id, generation, message_bytes) in any::<(u16, u8, u32)>(),
        (job, pid, index) in (0..=MAX_JOB, 0..=MAX_PID_OR_INDEX, 0..=MAX_PID_OR_INDEX),
        (buffer_offset, initiator, match_bits) in any::<(u64, u32, u64)>(),
        position in any_position(),
    ) -> Request {
        Request {
            opcode, delivery_complete, initiator_error, relative, last, message_id, generation,
            job, pid, index, buffer_offset, initiator, match_bits, position, message_bytes,
        }
    }
}

prop_compose! {
    fn any_response()(
        (list, job) in (0..4u8, 0..=MAX_JOB),
        (opcode, code) in ((0..64u8).prop_map(ResponseOpcode), (0..64u8).prop_map(ReturnCode)),
        (message_id, generation, accepted_bytes) in any::<(u16, u8, u32)>(),
    ) -> Response {
        Response { list, opcode, code, message_id, generation, job, accepted_bytes }
    }
}

fn parse_standard(bytes: &[u8]) -> Result<Request, ParseError> {
    Request::parse(NextHeader::STANDARD_REQUEST, bytes).map(|(request, _)| request)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_request_survives_a_round_trip(request in any_request()) {
        assert_eq!(parse_standard(&emitted(|out| request.emit(out))), Ok(request));
    }

    #[test]
    fn every_response_survives_a_round_trip_but_no_truncation(response in any_response()) {
        let bytes = emitted(|out| response.emit(out));
        assert_eq!(Response::parse(&bytes), Ok(response));
        for length in 0..bytes.len() {
            assert_eq!(Response::parse(&bytes[..length]), Err(ParseError::Malformed));
        }
    }

    #[test]
    fn reserved_bits_are_sent_as_zero_and_ignored(request in any_request(), noise: [u8; 40]) {
        let in_position = match request.position {
            Position::First { header_data: Some(_) } => "",
            Position::First { header_data: None } => "ffffffffffffffff",
            Position::Later { .. } => "ffffc000",
        };
        let reserved = format!("c000 0000 00000000 f000 f000 {} {in_position}", "00".repeat(20));
        let bytes = emitted(|out| request.emit(out));
        assert!(bytes.iter().zip(hex(&reserved)).all(|(byte, mask)| byte & mask == 0));
        assert_eq!(parse_standard(&scribbled(&bytes, &reserved, &noise)), Ok(request));
    }

    #[test]
    fn any_bytes_are_refused_or_are_a_header_that_can_be_sent_on(
        next in 0..5u8,
        bytes in vec(any::<u8>(), 0..64),
    ) {
        if let Ok((request, rest)) = Request::parse(NextHeader(next), &bytes) {
            assert_eq!(bytes.len() - rest.len(), [20, 32, 44][usize::from(next) - 1]);
            assert_eq!(parse_standard(&emitted(|out| request.emit(out))), Ok(request));
        }
        if let Ok(response) = Response::parse(&bytes) {
            assert_eq!(emitted(|out| response.emit(out)), bytes[..12]);
        }
    }
}

#[test]
fn a_heading_writes_what_the_request_for_each_part_would() {
    let request = Request {
        message_id: 0xABCD,
        buffer_offset: 0,
        initiator: 0x1122_3344,
        match_bits: 0x0807_0605_0403_0201,
        message_bytes: 9000,
        ..SMALL
    };
    let heading = Heading::of(&request);
    let later = Position::Later { offset_bytes: 8192, payload_bytes: 808 };
    let failed = Request { opcode: Opcode::MESSAGE_ERROR, initiator_error: true, ..request };
    for (heading, offset_bytes, len_bytes, expected) in [
        (heading, 0, 8192, Request { last: false, ..request }),
        (heading, 0, 9000, request),
        (heading, 8192, 808, Request { position: later, ..request }),
        (heading.in_error(true), 8192, 808, Request { position: later, ..failed }),
    ] {
        let part = Part { offset_bytes, len_bytes, last: expected.last };
        let written = emitted(|bytes| ByteOut::fill(bytes, |out| heading.write(part, out)));
        assert_eq!(written, emitted(|bytes| expected.emit(bytes)), "{part:?}");
    }
}
