//! The port over IPv6, and the path MTU of both versions.

use std::collections::BTreeSet;

use uenic_regs::{ipv6, port};

use super::*;
use crate::Faults;

fn bench_over(is_ipv6: bool) -> Bench {
    let mut bench = Bench::new();
    for card in [A, B].into_iter().filter(|_| is_ipv6) {
        bench.world.write32(card, ipv6::ADDRESS_0_OFFSET, 0x2001_0DB8);
        bench.world.write32(card, ipv6::ADDRESS_3_OFFSET, 1 + card.0 as u32);
    }
    bench
}

/// Sends a packet from A to B, and returns what arrives.
fn cross(bench: &mut Bench, payload_bytes: usize) -> Vec<(Vec<u8>, bool)> {
    let head = bench.udp_head(A, B, 1, payload_bytes);
    let payload = HostSpan { address: BASE, len_bytes: payload_bytes as u32 };
    bench.on(A, |datapath| datapath.transmit(&head, payload, SEALED));
    bench.run_for(SETTLE_NS);
    bench.drain(B)
}

#[test]
fn cards_are_born_with_the_version_of_ip_that_was_asked_for() {
    let mut world = World::with_cards(0, &[CardSpec::default(), CardSpec::default().with_ipv6()]);
    assert_eq!([A, B].map(|card| world.ip(card).to_string()), ["192.0.2.1", "2001:db8::2"]);
    assert_eq!([port::IPV4_OFFSET, ipv6::PREFIX_OFFSET].map(|at| world.read32(B, at)), [0, 64]);
}

#[test]
fn the_trailer_covers_all_from_the_source_address_on_but_the_udp_checksum() {
    let mut bench = bench_over(true);
    let [(sent, true)] = &cross(&mut bench, 4)[..] else { panic!("it did not arrive sealed") };
    bench.world.set_faults(Faults { corrupt: 1.0, ..Faults::default() }).unwrap();
    let mut bytes_hit = BTreeSet::new();
    for _ in 0..600 {
        let (frame, crc_ok) = cross(&mut bench, 4).remove(0);
        let (at, flip) =
            (0..sent.len()).map(|at| (at, sent[at] ^ frame[at])).find(|it| it.1 != 0).unwrap();
        // A router may change the class, the flow label and the hop limit.
        let is_free = matches!((at, flip), (14, ..0x10) | (15..18 | 21 | 60 | 61, _));
        assert_eq!(crc_ok, is_free, "byte {at}");
        bytes_hit.insert(at);
    }
    assert_eq!(bytes_hit, (ETHERNET_BYTES..sent.len()).collect());
}

#[test]
fn a_path_mtu_drops_longer_ip_packets_and_does_not_count_a_tag() {
    for (is_ipv6, vlan) in [(false, 0), (false, 7), (true, 0), (true, 7)] {
        let mut bench = bench_over(is_ipv6);
        [A, B].into_iter().for_each(|card| bench.world.write32(card, port::VLAN_OFFSET, vlan));
        bench.world.set_path_mtu(Some(1500));
        let longest = 1500 + ETHERNET_BYTES - udp_payload_offset(is_ipv6) - TRAILER_BYTES;
        assert_eq!([longest, longest + 1].map(|len| cross(&mut bench, len).len()), [1, 0]);
        assert_eq!(bench.world.stats().lost, 1);
        bench.world.set_path_mtu(None);
        assert_eq!(cross(&mut bench, longest + 1).len(), 1);
    }
}
