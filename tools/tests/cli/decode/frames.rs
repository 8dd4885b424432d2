//! What lies around a packet: link, IP and UDP headers, the CRC, and cuts of every kind.

use serde_json::json;

use super::*;

const IPV6: Way = Way { is_ipv6: true, ..UDP };
const OVER_IP: Way = Way { port: None, ..UDP };

#[test]
fn the_crc_has_its_known_answers_and_any_changed_bit_spoils_it() {
    let frame = |way: Way, crc| ethernet(&way.ip(&way.carried(&hex(&format!("{SEND} {crc}")))));
    let mut with_checksum = frame(UDP, "ffdd2762");
    with_checksum[40] = 0x5A;
    let good = [frame(UDP, "ffdd2762"), frame(OVER_IP, "835c1044"), with_checksum];
    assert_eq!(column(&decoded(&pcap(&good), ""), "/crc"), json!(vec!["good"; 3]));

    // The addresses and the source port, then all after the UDP header.
    let spoilt = Vec::from_iter((26..36).chain(42..good[0].len()).map(|at| {
        let mut frame = good[0].clone();
        frame[at] ^= 1;
        frame
    }));
    let finished = decode(&pcap(&spoilt), "--json");
    finished.exits(0, "give --no-crc");
    let lines = lines_of(&finished);
    assert_eq!(column(&lines, "/partial/crc"), json!(vec!["bad"; spoilt.len()]));
    let last = lines.last().unwrap();
    assert_eq!(last["error"], "bad CRC: ffdd2763, not ffdd2762");
    assert_eq!(last["partial"]["pds"]["psn"], 0x0102_0304);

    let line = &decoded(&pcap(&good), "--no-crc")[0];
    assert_eq!((&line["crc"], &line["bytes_left_over"]), (&json!("none"), &json!(7)));
}

#[test]
fn every_link_type_carries_both_ip_versions_with_and_without_udp() {
    for way in [UDP, IPV6, OVER_IP, Way { port: None, ..IPV6 }] {
        let way = Way { dscp: 46, ..way };
        let ethertype = if way.is_ipv6 { "86dd" } else { "0800" };
        let macs = "020000000002 020000000001";
        for (link_type, header, vlans) in [
            (1, format!("{macs} {ethertype}"), json!(null)),
            (1, format!("{macs} 8100 e02a {ethertype}"), json!([42])),
            (1, format!("{macs} 88a8 0064 8100 002a {ethertype}"), json!([100, 42])),
            (113, format!("0000 0001 0006 0200000000010000 {ethertype}"), json!(null)),
            (113, format!("0000 0001 0006 0200000000010000 8100 002a {ethertype}"), json!([42])),
            (276, format!("{ethertype} 0000 00000002 0001 00 06 0200000000010000"), json!(null)),
            (101, String::new(), json!(null)),
            (0, "02000000".into(), json!(null)),
        ] {
            // Padding follows the packet, as in any short frame.
            let frame = [hex(&header), way.packet(ACK), vec![0; 6]].concat();
            let line = &decoded(&snapped_pcap(link_type, 9000, &[frame]), "")[0];
            let destination = if way.is_ipv6 { "2001:db8::2" } else { "10.0.0.2" };
            let keys =
                ["vlans", "destination", "entropy", "port", "dscp", "crc", "bytes_left_over"];
            assert_eq!(
                Value::from_iter(keys.map(|key| line[key].clone())),
                json!([vlans, destination, 0xBEEF, way.port, 46, "good", 0]),
                "{header}"
            );
        }
    }
}

#[test]
fn other_traffic_keeps_its_frame_number_and_is_named() {
    let changed = |at: usize, bytes: &str| {
        let mut frame = UDP.frame(SEND);
        frame.splice(at..at + hex(bytes).len(), hex(bytes));
        frame
    };
    let mut with_options = changed(14, "4600005f");
    with_options.splice(34..34, [1; 4]);
    let cases = [
        (changed(12, "0806"), "not UET: ARP"),
        (changed(12, "88cc"), "not UET: EtherType 0x88cc"),
        (changed(12, &"81000001".repeat(9)), "more than 8 VLAN tags"),
        (changed(14, "55"), "not UET: IP version 5"),
        (changed(14, "44"), "an IPv4 header of 16 bytes"),
        (changed(23, "06"), "not UET: TCP"),
        (changed(23, "2f"), "not UET: IP protocol 47"),
        (changed(36, "0035"), "not UET: UDP to port 53"),
        (changed(20, "0010"), "not UET: a later IP fragment"),
        (changed(20, "2000"), "an IP fragment, which UET does not allow"),
        (with_options, "IPv4 options, which UET does not allow"),
        (changed(38, "0010"), "the UDP length is 16, but IP carries 71"),
        (changed(16, "0004"), "it ends inside its UDP header"),
        (vec![], "it ends inside its link header"),
    ];
    let frames =
        Vec::from_iter(cases.iter().flat_map(|(other, _)| [other.clone(), UDP.frame(ACK)]));
    let lines = decoded(&pcap(&frames), "");
    let errors = cases.iter().flat_map(|&(_, error)| [Some(error), None]);
    assert_eq!(column(&lines, "/error"), Value::from_iter(errors));
    assert_eq!(column(&lines, "/frame"), Value::from_iter(1..=frames.len()));

    let line = &decoded(&snapped_pcap(105, 99, &[vec![0; 60]]), "")[0];
    assert_eq!(line["error"], "link type 105 is not Ethernet, Linux cooked or raw IP");
}

#[test]
fn other_ports_and_protocol_numbers_are_decoded_when_named() {
    let ports = [4793, 16384, 16400, 16401, 5000];
    let file = pcap(&ports.map(|port| Way { port: Some(port), ..UDP }.frame(ACK)));
    assert_eq!(column(&decoded(&file, ""), "/port"), json!([4793, null, null, null, null]));
    let lines = decoded(&file, "--port 16384-16400,5000");
    assert_eq!(column(&lines, "/port"), json!([4793, 16384, 16400, null, 5000]));

    let mut frame = OVER_IP.frame(ACK);
    frame[23] = 254;
    let file = pcap(&[frame]);
    decode(&file, "").exits(0, "no frame was UET");
    assert_eq!(decoded(&file, "--ip-protocol 254")[0]["crc"], "good");
}

#[test]
fn a_snap_length_leaves_the_headers_that_fit_and_the_true_length() {
    let snapped = |bytes| decoded(&snapped_pcap(ETHERNET, bytes, &[UDP.frame(SEND)]), "").remove(0);
    for bytes in [98, 100, 104] {
        let line = snapped(bytes);
        assert_eq!((&line["crc"], &line["bytes_left_over"]), (&json!("not_captured"), &json!(3)));
    }
    for (bytes, header) in [(13, "link"), (33, "IP"), (41, "UDP"), (53, "PDS"), (97, "SES")] {
        let error = format!("the snap length cut it inside its {header} header");
        assert_eq!(snapped(bytes)["error"], error);
    }
    assert_eq!(snapped(96)["partial"]["ses"]["match_bits"], 0x1122_3344_5566_7788_u64);
}

#[test]
fn a_trimmed_packet_is_no_error_as_long_as_its_pds_header_is_left() {
    let trimmed = |way: Way, kept| ethernet(&way.ip(&way.carried(&way.sealed(&hex(SEND)))[..kept]));
    let mut lengths_kept = UDP.frame(SEND);
    lengths_kept.truncate(64);
    let by_dscp = trimmed(Way { dscp: 9, ..OVER_IP }, 30);
    let file =
        pcap(&[trimmed(UDP, 20), trimmed(IPV6, 64), lengths_kept, by_dscp, trimmed(UDP, 19)]);
    let lines = decoded(&file, "--trimmed-dscp 8,9");
    assert_eq!(column(&lines[..4], "/crc"), json!(vec!["trimmed"; 4]));
    assert_eq!(column(&lines[..4], "/pds/psn"), json!(vec![0x0102_0304; 4]));
    assert_eq!(column(&lines[..4], "/ses/request_length"), json!([null, 3, null, null]));
    assert_eq!(lines[4]["error"], "it ends inside its PDS header");
    assert_eq!(decoded(&file, "")[3]["partial"]["crc"], "bad");
}

#[test]
fn packets_that_the_kernel_joined_are_shown_one_by_one() {
    let batch = |packets: &[Vec<u8>]| {
        let sealed = Vec::from_iter(packets.iter().flat_map(|packet| UDP.sealed(packet)));
        ethernet(&UDP.ip(&UDP.carried(&sealed)))
    };
    let part = |bytes: usize| [&hex(SEND)[..52], &hex("00010000"), &vec![7; bytes]].concat();
    let mut spoilt = batch(&[hex(ACK), hex(ACK)]);
    *spoilt.last_mut().unwrap() ^= 1;
    let frames =
        [batch(&[part(2048), part(2048), part(5)]), batch(&[hex(SEND), hex(SEND)]), spoilt];
    let lines = decoded(&pcap(&frames), "");
    assert_eq!(column(&lines, "/frame"), json!([1, 1, 1, 2, 2, 3, 3]));
    assert_eq!(column(&lines, "/segment"), json!([1, 2, 3, 1, 2, 1, 2]));
    assert_eq!(column(&lines, "/bytes_left_over"), json!([2048, 2048, 5, 3, 3, 0, null]));
    assert_eq!(lines[6]["partial"]["crc"], "bad");
}
