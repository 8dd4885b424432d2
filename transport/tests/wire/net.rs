//! Ethernet, ARP, IPv4, ICMP echo and UDP, and the properties of both versions of IP.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use proptest::collection::vec;
use proptest::prelude::*;
use uenic_transport::wire::envelope::{Envelope, Letterhead, PADDING_BYTES};
use uenic_transport::wire::net::{self, BROADCAST, Content, Datagram, Hop, Ip, Mac, Neighbour};
use uenic_transport::wire::{ByteOut, ParseError};

use crate::{emitted, hex, ipv6, seeded};

pub const MAC_A: Mac = [2, 0, 0, 0, 0, 0xA];
pub const MAC_B: Mac = [2, 0, 0, 0, 0, 0xB];
const IP_A: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const IP_B: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
pub const A_TO_B: Hop = Hop { source: MAC_A, destination: MAC_B };
pub const B_TO_A: Hop = Hop { source: MAC_B, destination: MAC_A };

const UDP: &str = "02000000000b 02000000000a 0800
                   45 00 0020 0000 4000 40 11 b6c9 c0000201 c0000202
                   beef 12b9 000c 0000
                   01020304";
const DATAGRAM: Datagram = Datagram {
    source: SocketAddr::new(IP_A, 0xBEEF),
    destination: SocketAddr::new(IP_B, 4793),
    payload_bytes: 4,
    traffic_class: 0,
};

const ARP_QUERY: &str = "ffffffffffff 02000000000a 0806
                         0001 0800 06 04 0001 02000000000a c0000201 000000000000 c0000202";

/// Its odd length exercises the checksum's last byte.
const PING: &str = "02000000000b 02000000000a 0800
                    45 00 001f 0000 4000 40 01 b6da c0000201 c0000202
                    08 00 2168 1234 0001 616263";

const FRAMES: [&str; 7] = [UDP, ARP_QUERY, PING, ipv6::UDP, ipv6::QUERY, ipv6::ANSWER, ipv6::PING];

// Offsets in a frame.
const IP_VERSION: usize = 14;
const IP_CLASS: usize = 15;
const IP_LENGTH: usize = 16;
const IP_FRAGMENT: usize = 20;
const IP_PROTOCOL: usize = 23;
const IP_CHECKSUM: usize = 24;
const IP_END: usize = 34;
const UDP_LENGTH: usize = 38;
const UDP_CHECKSUM: usize = 40;

pub fn parse(frame: &[u8]) -> Result<Content, ParseError> {
    net::parse(frame, frame.len()).map(|(_, content)| content)
}

pub fn crc_prefix(datagram: &Datagram) -> Vec<u8> {
    let mut room = [0; net::CRC_PREFIX_BYTES];
    let start = datagram.write_crc_prefix(&mut room);
    room[start..].to_vec()
}

/// Makes the IP header's checksum right, by other arithmetic than the crate's.
fn sealed(mut frame: Vec<u8>) -> Vec<u8> {
    frame[IP_CHECKSUM..][..2].fill(0);
    let header = frame[IP_VERSION..].chunks_exact(2).take(usize::from(frame[IP_VERSION] & 0xF) * 2);
    let sum: u32 = header.map(|word| u32::from(word[0]) * 256 + u32::from(word[1])).sum();
    let checksum = (0xFFFF - sum % 0xFFFF) as u16;
    frame[IP_CHECKSUM..][..2].copy_from_slice(&checksum.to_be_bytes());
    frame
}

fn udp_with(at: usize, patch: &str) -> Result<Content, ParseError> {
    let (mut frame, patch) = (hex(UDP), hex(patch));
    frame[at..][..patch.len()].copy_from_slice(&patch);
    parse(&sealed(frame))
}

pub fn answer(mut frame: Vec<u8>) -> Result<Vec<u8>, ParseError> {
    let Content::EchoRequest(ping) = parse(&frame)? else { panic!("not a ping") };
    let size = ping.answer_in_place(&B_TO_A, &mut frame)?;
    Ok(frame[..size].to_vec())
}

#[test]
fn a_datagram_is_sent_unfragmentable_and_with_no_udp_checksum() {
    let frame = hex(UDP);
    assert_eq!(emitted(|out| DATAGRAM.emit(&A_TO_B, out)), frame[..42]);
    assert_eq!(net::parse(&frame, frame.len()), Ok((A_TO_B, Content::Udp(DATAGRAM))));
}

#[test]
fn ethernet_padding_is_not_payload() {
    let mut frame = hex(UDP);
    frame.resize(60, 0xEE);
    assert_eq!(parse(&frame), Ok(Content::Udp(DATAGRAM)));
}

#[test]
fn the_udp_checksum_and_dont_fragment_are_ignored() {
    assert_eq!(udp_with(UDP_CHECKSUM, "dead"), Ok(Content::Udp(DATAGRAM)));
    assert_eq!(udp_with(IP_FRAGMENT, "0000"), Ok(Content::Udp(DATAGRAM)));
}

#[test]
fn only_both_ecn_bits_together_mark_congestion() {
    for (class, is_marked) in [(0x01, false), (0x02, false), (0xFC, false), (0xBB, true)] {
        let expected = Datagram { traffic_class: class, ..DATAGRAM };
        assert_eq!(udp_with(IP_CLASS, &format!("{class:02x}")), Ok(Content::Udp(expected)));
        let envelope = Envelope::read(&[u32::from(class) << 16; 16], false).0;
        assert_eq!(envelope.is_congestion_marked(), is_marked);
    }
}

#[test]
fn ip_options_are_refused() {
    let frame = hex("02000000000b 02000000000a 0800
                     46 00 0024 0000 4000 40 11 0000 c0000201 c0000202 01010100
                     beef 12b9 000c 0000 01020304");
    assert_eq!(parse(&sealed(frame)), Err(ParseError::Malformed));
}

#[test]
fn fragments_are_refused() {
    for fragment in ["2000", "0001", "1000", "6000"] {
        assert_eq!(udp_with(IP_FRAGMENT, fragment), Err(ParseError::Malformed), "{fragment}");
    }
}

#[test]
fn any_flipped_bit_in_the_ip_header_is_caught() {
    for bit in IP_VERSION * 8..IP_END * 8 {
        let mut frame = hex(UDP);
        frame[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(parse(&frame), Err(ParseError::Malformed), "bit {bit}");
    }
}

#[test]
fn lengths_that_contradict_the_frame_or_each_other_are_refused() {
    for length in ["0000", "0013", "001b", "001f", "0021", "ffff"] {
        assert_eq!(udp_with(IP_LENGTH, length), Err(ParseError::Malformed), "IP {length}");
    }
    for length in ["0000", "0007", "000b", "000d", "ffff"] {
        assert_eq!(udp_with(UDP_LENGTH, length), Err(ParseError::Malformed), "UDP {length}");
    }
}

#[test]
fn a_frame_cut_anywhere_is_refused() {
    for frame in FRAMES.map(hex) {
        for length in 0..frame.len() {
            assert_eq!(parse(&frame[..length]), Err(ParseError::Malformed), "{length} bytes");
        }
    }
}

#[test]
fn other_protocols_are_foreign() {
    assert_eq!(udp_with(12, "88cc"), Err(ParseError::Foreign));
    assert_eq!(udp_with(IP_PROTOCOL, "06"), Err(ParseError::Foreign));
}

#[test]
fn an_arp_query_is_broadcast_and_its_answer_is_not() {
    let query = Neighbour {
        is_request: true,
        sender_mac: MAC_A,
        sender_ip: IP_A.into(),
        target_mac: [0; 6],
        target_ip: IP_B.into(),
    };
    let reply = Neighbour {
        is_request: false,
        sender_mac: MAC_B,
        sender_ip: IP_B.into(),
        target_mac: MAC_A,
        target_ip: IP_A.into(),
    };
    let reply_text = "02000000000a 02000000000b 0806
                      0001 0800 06 04 0002 02000000000b c0000202 02000000000a c0000201";
    let to_all = Hop { source: MAC_A, destination: BROADCAST };
    for (arp, hop, text) in [(query, to_all, ARP_QUERY), (reply, B_TO_A, reply_text)] {
        let mut frame = hex(text);
        assert_eq!(emitted(|out| arp.emit(out)), frame);
        frame.resize(60, 0);
        assert_eq!(net::parse(&frame, 60), Ok((hop, Content::Neighbour(arp))));
    }
}

#[test]
fn arp_for_other_addresses_or_operations_is_foreign() {
    for at in 14..22 {
        let mut frame = hex(ARP_QUERY);
        frame[at] ^= 0x10;
        assert_eq!(parse(&frame), Err(ParseError::Foreign), "byte {at}");
    }
}

#[test]
fn a_ping_is_answered_with_its_own_data_and_without_its_padding() {
    let mut frame = hex(PING);
    frame.resize(60, 0xEE);
    let reply = "02000000000a 02000000000b 0800
                 45 00 001f 0000 4000 40 01 b6da c0000202 c0000201
                 00 00 2968 1234 0001 616263";
    assert_eq!(answer(frame), Ok(hex(reply)));
}

#[test]
fn a_corrupted_ping_and_a_reply_get_no_answer() {
    let mut corrupted = hex(PING);
    *corrupted.last_mut().unwrap() ^= 1;
    assert_eq!(answer(corrupted), Err(ParseError::Malformed));
    assert_eq!(answer(answer(hex(PING)).unwrap()), Err(ParseError::Foreign));
}

fn any_ip(is_ipv6: bool) -> BoxedStrategy<IpAddr> {
    match is_ipv6 {
        true => (1..0xFF00_u128 << 112).prop_map(|bits| IpAddr::V6(bits.into())).boxed(),
        false => any::<u32>().prop_map(|bits| IpAddr::V4(bits.into())).boxed(),
    }
}

/// Two of one version.
fn any_ends() -> impl Strategy<Value = (SocketAddr, SocketAddr)> {
    let end = |is_ipv6| (any_ip(is_ipv6), any::<u16>()).prop_map(SocketAddr::from);
    any::<bool>().prop_flat_map(move |is_ipv6| (end(is_ipv6), end(is_ipv6)))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_datagram_is_parsed_back_from_its_headers_alone(
        (source, destination) in any_ends(),
        payload_bytes in prop_oneof![0..=65507u16, Just(0), Just(65507)],
        traffic_class: u8,
    ) {
        let datagram = Datagram { source, destination, payload_bytes, traffic_class };
        let head = emitted(|out| datagram.emit(&A_TO_B, out));
        let frame_bytes = head.len() + usize::from(payload_bytes);
        assert_eq!(net::parse(&head, frame_bytes), Ok((A_TO_B, Content::Udp(datagram))));
        assert_eq!(net::parse(&head, frame_bytes - 1), Err(ParseError::Malformed));
        assert_eq!((Datagram::from_own_frame(&head), datagram.payload_offset()), (Ok(datagram), head.len()));
        assert_eq!(crc_prefix(&datagram), head[if source.is_ipv6() { 22 } else { 26 }..]);
    }

    #[test]
    fn every_query_and_answer_survives_a_round_trip(
        (is_request, sender_mac, target_mac) in any::<(bool, Mac, Mac)>(),
        (sender, target) in any_ends(),
    ) {
        let (sender_ip, target_ip) = (sender.ip().into(), target.ip().into());
        let target_mac = if is_request { [0; 6] } else { target_mac };
        let arp = Neighbour { is_request, sender_mac, sender_ip, target_mac, target_ip };
        assert_eq!(parse(&emitted(|out| arp.emit(out))), Ok(Content::Neighbour(arp)));
    }

    /// Random bytes would all stop at the EtherType, so this damages good frames instead.
    #[test]
    fn a_damaged_frame_is_refused_or_stays_within_its_length(
        text in proptest::sample::select(&FRAMES[..]),
        damage in vec((0..100usize, any::<u8>()), 0..4),
        head_bytes in 0..100usize,
        frame_bytes in prop_oneof![0..100usize, any::<usize>()],
    ) {
        let mut head = hex(text);
        for (at, byte) in damage {
            let at = at % head.len();
            head[at] = byte;
        }
        if head[12..15] == [8, 0, 0x45] {
            head = sealed(head);
        }
        head.truncate(head_bytes);
        match net::parse(&head, frame_bytes) {
            Ok((_, Content::Udp(datagram))) => {
                assert!(datagram.payload_offset() + usize::from(datagram.payload_bytes) <= frame_bytes);
            }
            Ok((hop, Content::EchoRequest(ping))) => {
                let size = ping.answer_in_place(&hop, &mut head).unwrap_or(0);
                assert!(size <= frame_bytes.min(head.len()));
            }
            Ok((_, Content::Neighbour(_))) | Err(_) => {}
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_envelope_in_words_is_the_same_as_in_bytes(
        macs: [Mac; 2], (source, destination) in any_ends(), traffic_class: u8, payload_bytes in 0u16..9200,
    ) {
        let letterhead = Letterhead::new(macs[0].into(), &source.ip().into(), traffic_class);
        let padded = emitted(|bytes| ByteOut::fill(bytes, |out| {
            letterhead.write(source.port(), macs[1].into(), &destination.into(), payload_bytes.into(), out);
        }));
        let hop = Hop { source: macs[0], destination: macs[1] };
        let datagram = Datagram { source, destination, payload_bytes, traffic_class };
        let frame = &padded[PADDING_BYTES..];
        let frame_bytes = frame.len() + usize::from(payload_bytes);
        prop_assert_eq!(net::parse(frame, frame_bytes), Ok((hop, Content::Udp(datagram))));

        let word = |index| padded.as_chunks().0.get(index).map_or(0, |&word| u32::from_be_bytes(word));
        let words: [u32; 17] = std::array::from_fn(word);
        let expected = Envelope {
            source_mac: macs[0].into(),
            destination_mac: macs[1].into(),
            source: source.into(),
            destination: destination.into(),
            traffic_class,
            payload_bytes: payload_bytes.into(),
        };
        prop_assert_eq!(Envelope::read(&words, source.is_ipv6()), (expected, &words[padded.len() / 4..]));
    }

    #[test]
    fn an_address_in_words_is_what_the_standard_library_takes_it_for(
        (one, other) in any_ends(), flipped in 0..128u32, prefix_len in 0..=128u8,
    ) {
        let (ip, width) = (Ip::from(one.ip()), if one.is_ipv6() { 128 } else { 32 });
        prop_assert_eq!((IpAddr::from(ip), Ip::from_octets(&ip.octets())), (one.ip(), ip));
        prop_assert_eq!(ip == other.ip().into(), one.ip() == other.ip());
        prop_assert_eq!(ip.is_unicast(), !one.ip().is_multicast());

        let (flipped, prefix_len) = (flipped % width, prefix_len % (width as u8 + 1));
        let near = u128::from_be_bytes(ip.octets()) ^ 1 << (width - 1 - flipped);
        let near = Ip::from_octets(&near.to_be_bytes());
        prop_assert_ne!(ip, near);
        prop_assert_eq!(ip.shares_prefix(&near, prefix_len), u32::from(prefix_len) <= flipped);
    }
}
