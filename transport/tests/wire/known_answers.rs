//! Values that were not computed by this crate. The SEND is a published test vector of Soft-UE.

use crc_fast::CrcAlgorithm;
use uenic_transport::Psn;
use uenic_transport::wire::net::{Datagram, Hop};
use uenic_transport::wire::pds::{self, Ack, Header, NextHeader, Sequence, Target, Wish};
use uenic_transport::wire::ses::{self, Opcode, Position};
use uenic_transport::wire::{DATA_OVERHEAD_BYTES, TRAILER_BYTES, UDP_PORT};

use crate::net::crc_prefix;
use crate::{emitted, hex};

const ROD_SEND: &str = "198c ffff 01020304 0011 0007
                        05 2b 1234 01 000007 0009 000a
                        0000000000000020 0000000b 1122334455667788
                        0000000000000000 00000003
                        aabbcc";

const SEND_PDS: Header = Header::Request(pds::Request {
    sequence: Sequence {
        psn: Psn(0x0102_0304),
        source_id: 0x11,
        target: Target::Syn { psn_offset: 7, info: 0 },
        ordered: true,
        retransmitted: false,
        wants_ack: true,
    },
    next: NextHeader::STANDARD_REQUEST,
    clear: Psn(0x0102_0303),
});

const SEND_SES: ses::Request = ses::Request {
    opcode: Opcode::SEND,
    delivery_complete: true,
    initiator_error: false,
    relative: true,
    last: true,
    message_id: 0x1234,
    generation: 1,
    job: 7,
    pid: 9,
    index: 10,
    buffer_offset: 32,
    initiator: 11,
    match_bits: 0x1122_3344_5566_7788,
    position: Position::First { header_data: None },
    message_bytes: 3,
};

fn trailer(covered: &[&[u8]]) -> Vec<u8> {
    let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &covered.concat());
    u32::try_from(crc).unwrap().to_be_bytes().to_vec()
}

fn send_datagram() -> Datagram {
    Datagram {
        source: "10.0.0.1:48879".parse().unwrap(),
        destination: ([10, 0, 0, 2], UDP_PORT).into(),
        payload_bytes: (59 + TRAILER_BYTES) as u16,
        traffic_class: 0,
    }
}

#[test]
fn the_rod_send_parses_field_by_field() {
    let packet = hex(ROD_SEND);
    let (header, rest) = Header::parse(&packet).unwrap();
    assert_eq!(header, SEND_PDS);
    let (request, payload) = ses::Request::parse(NextHeader::STANDARD_REQUEST, rest).unwrap();
    assert_eq!(request, SEND_SES);
    assert_eq!(payload, hex("aabbcc"));
}

#[test]
fn the_rod_send_is_emitted_byte_for_byte() {
    let (pds, ses) = (emitted(|out| SEND_PDS.emit(out)), emitted(|out| SEND_SES.emit(out)));
    assert_eq!((pds.len(), ses.len()), (pds::REQUEST_BYTES, ses::REQUEST_BYTES));
    assert_eq!([pds, ses, hex("aabbcc")].concat(), hex(ROD_SEND));
}

#[test]
fn the_ip_length_of_the_rod_send_is_its_payload_and_the_stated_overhead() {
    let frame = emitted(|out| send_datagram().emit(&Hop::default(), out));
    assert_eq!(usize::from(u16::from_be_bytes([frame[16], frame[17]])), 3 + DATA_OVERHEAD_BYTES);
}

#[test]
fn the_trailer_is_crc32c_with_its_high_byte_first() {
    assert_eq!(trailer(&[b"123456789"]), hex("e3069283"));
}

#[test]
fn the_trailer_behind_udp_covers_both_addresses_and_the_udp_header() {
    let prefix = crc_prefix(&send_datagram());
    assert_eq!(prefix[..], hex("0a000001 0a000002 beef12b900470000"));
    assert_eq!(trailer(&[&prefix, &hex(ROD_SEND)]), hex("ffdd2762"));
}

#[test]
fn the_trailer_behind_the_entropy_header_covers_the_same_addresses() {
    let addresses = &crc_prefix(&send_datagram())[..8];
    assert_eq!(trailer(&[addresses, &hex("beef0000"), &hex(ROD_SEND)]), hex("835c1044"));
}

#[test]
fn the_plain_ack_parses_and_is_emitted_byte_for_byte() {
    let bytes = hex("380000000000002a02000007");
    let ack = Header::Ack(Ack {
        next: NextHeader::NONE,
        congestion_marked: false,
        retransmitted: false,
        answers_probe: false,
        wish: Wish::NONE,
        answered: Psn(42),
        cumulative: Psn(42),
        source_id: 0x200,
        destination_id: 7,
        sack: None,
    });
    assert_eq!(Header::parse(&bytes), Ok((ack, &[][..])));
    assert_eq!(emitted(|out| ack.emit(out)), bytes);
}
