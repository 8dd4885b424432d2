//! IPv6, neighbour discovery and ICMPv6 echo. Scapy made the frames and their checksums.

use std::net::IpAddr;

use uenic_transport::wire::ParseError;
use uenic_transport::wire::net::{Content, Datagram, Ip, Neighbour};

use crate::net::{A_TO_B, MAC_A, MAC_B, answer, parse};
use crate::{emitted, hex};

pub const UDP: &str = "02000000000b 02000000000a 86dd 6ba00000 000c 11 40
                       20010db8000000000000000000000001 20010db8000000000000000000abcdef
                       beef 12b9 000c 0000 01020304";
pub const QUERY: &str = "3333ffabcdef 02000000000a 86dd 60000000 0020 3a ff
                         20010db8000000000000000000000001 ff0200000000000000000001ffabcdef
                         87 00 7eec 00000000 20010db8000000000000000000abcdef 01 01 02000000000a";
pub const ANSWER: &str = "02000000000a 02000000000b 86dd 60000000 0020 3a ff
                          20010db8000000000000000000abcdef 20010db8000000000000000000000001
                          88 00 ed36 60000000 20010db8000000000000000000abcdef 02 01 02000000000b";
/// From a host that wants the address, with a nonce and no Ethernet address.
const PROBE: &str = "3333ffabcdef 02000000000a 86dd 60000000 0020 3a ff
                     00000000000000000000000000000000 ff0200000000000000000001ffabcdef
                     87 00 5fbc 00000000 20010db8000000000000000000abcdef 0e 01 6e6f6e636521";
const DEFENCE: &str = "333300000001 02000000000b 86dd 60000000 0020 3a ff
                       20010db8000000000000000000abcdef ff020000000000000000000000000001
                       88 00 5bed 20000000 20010db8000000000000000000abcdef 02 01 02000000000b";
pub const PING: &str = "02000000000b 02000000000a 86dd 60000000 000b 3a 40
                        20010db8000000000000000000000001 20010db8000000000000000000abcdef
                        80 00 7f14 1234 0001 616263";
const PONG: &str = "02000000000a 02000000000b 86dd 60000000 000b 3a ff
                    20010db8000000000000000000abcdef 20010db8000000000000000000000001
                    81 00 7e14 1234 0001 616263";

// Offsets in a frame.
const VERSION: usize = 14;
const LENGTH: usize = 18;
const NEXT_HEADER: usize = 20;
const HOP_LIMIT: usize = 21;
const SOURCE: usize = 22;
const CHECKSUM: usize = 56;
const UDP_LENGTH: usize = 58;
const OPTION: usize = 78;

fn ip(text: &str) -> Ip {
    text.parse::<IpAddr>().unwrap().into()
}

fn patched(text: &str, at: usize, patch: &str) -> Result<Content, ParseError> {
    let (mut frame, patch) = (hex(text), hex(patch));
    frame[at..][..patch.len()].copy_from_slice(&patch);
    parse(&frame)
}

fn query() -> Neighbour {
    Neighbour {
        is_request: true,
        sender_mac: MAC_A,
        sender_ip: ip("2001:db8::1"),
        target_mac: [0; 6],
        target_ip: ip("2001:db8::ab:cdef"),
    }
}

fn answer_to(query: &Neighbour) -> Neighbour {
    Neighbour {
        is_request: false,
        sender_mac: MAC_B,
        sender_ip: query.target_ip,
        target_mac: query.sender_mac,
        target_ip: query.sender_ip,
    }
}

#[test]
fn a_datagram_is_sent_with_its_class_and_no_udp_checksum() {
    let datagram = Datagram {
        source: "[2001:db8::1]:48879".parse().unwrap(),
        destination: "[2001:db8::ab:cdef]:4793".parse().unwrap(),
        payload_bytes: 4,
        traffic_class: 0xBA,
    };
    assert_eq!(emitted(|out| datagram.emit(&A_TO_B, out)), hex(UDP)[..62]);
    // The flow label, the hop limit and the UDP checksum say nothing.
    for (at, patch) in [(VERSION + 1, "afffff"), (HOP_LIMIT, "00"), (UDP_LENGTH + 2, "dead")] {
        assert_eq!(patched(UDP, at, patch), Ok(Content::Udp(datagram)));
    }
}

#[test]
fn extension_headers_and_the_icmp_of_ipv4_are_foreign() {
    for next_header in ["00", "2b", "2c", "32", "33", "3c", "06", "01"] {
        assert_eq!(patched(UDP, NEXT_HEADER, next_header), Err(ParseError::Foreign));
        assert_eq!(patched(PING, NEXT_HEADER, next_header), Err(ParseError::Foreign));
    }
}

#[test]
fn another_version_and_lengths_that_disagree_are_refused() {
    assert_eq!(patched(UDP, VERSION, "4b"), Err(ParseError::Malformed));
    for length in ["0000", "0007", "000b", "000d", "ffff"] {
        for at in [LENGTH, UDP_LENGTH] {
            assert_eq!(patched(UDP, at, length), Err(ParseError::Malformed), "{length} at {at}");
        }
    }
}

#[test]
fn a_query_goes_to_the_group_of_its_target_and_the_answer_to_who_asked() {
    for (message, text) in [(query(), QUERY), (answer_to(&query()), ANSWER)] {
        assert_eq!(emitted(|out| message.emit(out)), hex(text));
        assert_eq!(parse(&hex(text)), Ok(Content::Neighbour(message)));
    }
}

#[test]
fn a_host_that_probes_for_our_address_is_answered_for_all_to_hear() {
    let probe = Neighbour { sender_ip: ip("::"), ..query() };
    assert_eq!(parse(&hex(PROBE)), Ok(Content::Neighbour(probe)));
    assert_eq!(emitted(|out| answer_to(&probe).emit(out)), hex(DEFENCE));
}

#[test]
fn the_ethernet_address_in_an_option_counts_and_not_the_frames() {
    for (text, message) in [(QUERY, query()), (ANSWER, answer_to(&query()))] {
        assert_eq!(patched(text, 6, "020000000077"), Ok(Content::Neighbour(message)));
    }
}

#[test]
fn discovery_that_was_routed_or_is_damaged_is_refused() {
    assert_eq!(patched(QUERY, HOP_LIMIT, "fe"), Err(ParseError::Malformed));
    for bit in 8 * SOURCE..8 * hex(QUERY).len() {
        let mut frame = hex(QUERY);
        frame[bit / 8] ^= 1 << (bit % 8);
        assert!(parse(&frame).is_err(), "bit {bit}");
    }
    // With the checksum put right: an option of no length, one that runs over, and another code.
    for (at, byte, checksum) in
        [(OPTION + 1, 0, "7eed"), (OPTION + 1, 2, "7eeb"), (CHECKSUM - 1, 1, "7eeb")]
    {
        let mut frame = hex(QUERY);
        frame[at] = byte;
        frame[CHECKSUM..][..2].copy_from_slice(&hex(checksum));
        assert_eq!(parse(&frame), Err(ParseError::Malformed), "{byte} at {at}");
    }
}

#[test]
fn only_an_undamaged_ping_is_answered() {
    assert_eq!(answer([hex(PING), vec![0xEE; 3]].concat()), Ok(hex(PONG)));
    assert_eq!(answer(hex(PONG)), Err(ParseError::Foreign));
    for at in [SOURCE + 15, hex(PING).len() - 1] {
        let mut frame = hex(PING);
        frame[at] ^= 1;
        assert_eq!(answer(frame), Err(ParseError::Malformed));
    }
}

#[test]
fn addresses_that_name_no_one_host_are_told_apart() {
    let groups = ["0.0.0.0", "224.0.0.1", "239.255.255.255", "255.255.255.255", "::", "ff02::1"];
    // Neither of these may pass for an IPv4 address.
    for text in groups.into_iter().chain(["::ffff:192.0.2.1", "ffff:ffff::192.0.2.1"]) {
        assert!(!ip(text).is_unicast() && ip(text) != ip("192.0.2.1"), "{text}");
    }
    for text in ["223.0.0.1", "240.0.0.1", "::1", "::192.0.2.1", "2001:db8::", "feff::1"] {
        assert!(ip(text).is_unicast() && !ip(text).is_link_local(), "{text}");
    }
    assert!(ip("febf::1").is_link_local());
    assert_eq!(Ip::link_local(MAC_A), ip("fe80::ff:fe00:a"));
}
