//! Both versions of IP on cards: every payload MTU, VLANs, gateways, and what shows an address.

use std::net::IpAddr;
use std::time::Duration;

use uenic::inspect::Lifetime::{Permanent, Temporary};
use uenic::sim::{Fabric, FabricBuilder, PacketKind};
use uenic::{Address, Failure, Offload, Options};
use uenic_firmware::hosted::frame_is_sealed;
use uenic_firmware::iface::Status;
use uenic_firmware::iface::log::{self, Event};
use uenic_firmware::wire::net::{self, Content, Ip, Neighbour};

use crate::pair::{OFFLOADS, PACKET_BYTES, PATIENCE, Pair, Side, Wire, assert_fails};
use crate::port::{change, ip};
use crate::taps::{all, going};

const MOMENT: Duration = Duration::from_millis(1);

fn builder(is_ipv6: bool) -> FabricBuilder {
    let builder = Fabric::builder().seed(7).cards(3);
    if is_ipv6 { builder.ipv6() } else { builder }
}

/// Each version of IP, with offload on and off.
fn every_way() -> impl Iterator<Item = (bool, Offload, Fabric)> {
    let both =
        |is_ipv6| OFFLOADS.map(|offload| (is_ipv6, offload, builder(is_ipv6).build().unwrap()));
    [false, true].into_iter().flat_map(both)
}

fn mac_of(fabric: &Fabric, card: usize) -> [u8; 6] {
    fabric.manage(card).unwrap().port().unwrap().mac.unwrap()
}

fn content(frame: &[u8]) -> Content {
    net::parse(frame, frame.len()).unwrap().1
}

#[test]
fn each_payload_mtu_fills_the_shortest_link_that_is_said_to_carry_it() {
    for (is_ipv6, offload, fabric) in every_way() {
        for payload_mtu in [1024, 2048, 4096, 8192] {
            let packet_bytes = payload_mtu + if is_ipv6 { 108 } else { 88 };
            let open = |card, link_mtu: usize| {
                let link = change(|c| (c.mtu, c.vlan) = (Some(link_mtu as u16), Some(Some(9))));
                fabric.manage(card)?.change_port(&link, Temporary)?;
                fabric
                    .open_with(card, &Options::default().offload(offload).payload_mtu(payload_mtu))
            };
            if payload_mtu > 1024 {
                assert_fails(open(0, packet_bytes - 1), &format!("a link MTU of {packet_bytes},"));
            }
            let link_mtu = packet_bytes.max(if is_ipv6 { 1280 } else { 0 });
            let [a, b] = [0, 1].map(|card| Side::new(open(card, link_mtu).unwrap()));
            let wire = Wire::watch(&fabric);
            Pair::new(a, b).transfer(3 * payload_mtu + 1);

            let frames = wire.take();
            assert!(frames.iter().all(|seen| seen.frame[12..16] == [0x81, 0, 0, 9]));
            let full = frames.iter().filter(|seen| seen.frame.len() == 18 + packet_bytes);
            assert_eq!(full.count(), 3, "{payload_mtu} with offload {offload:?}");
        }
    }
}

#[test]
fn the_default_payload_mtu_leaves_room_for_the_longer_header() {
    for (is_ipv6, payload_mtu) in [(false, 4096), (true, 2048)] {
        let fabric = builder(is_ipv6).build().unwrap();
        fabric.manage(0).unwrap().change_port(&change(|c| c.mtu = Some(4200)), Temporary).unwrap();
        assert_eq!(fabric.open(0).unwrap().info().payload_mtu, payload_mtu);
    }
}

#[test]
fn packets_go_out_through_the_gateway_and_answers_come_back_the_same_way() {
    for (is_ipv6, offload, fabric) in every_way() {
        // Card 2 answers for the gateways' address, and the test forwards what is sent to it.
        let macs = [0, 1, 2].map(|card| mac_of(&fabric, card));
        let _router = fabric.open(2).unwrap();
        let (ends, gateway) = match is_ipv6 {
            true => (["2001:db8:a::1", "2001:db8:b::1"], Ip::link_local(macs[2]).into()),
            false => (["192.0.2.1", "192.0.2.7"], fabric.ip(2)),
        };
        for (card, prefix_len) in [(0, 30), (1, 29)] {
            let moved = change(|c| {
                (c.ip, c.gateway) = (Some(ip(ends[card])), Some(Some(gateway)));
                c.prefix_len = Some(if is_ipv6 { 64 } else { prefix_len });
            });
            fabric.manage(card).unwrap().change_port(&moved, Temporary).unwrap();
        }
        let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, offload));
        pair.post(3 * PACKET_BYTES);
        let mut forwarded = [0; 2];
        for _ in 0..200 {
            fabric.run_for(Duration::from_micros(10));
            for mut seen in wire.take().into_iter().filter(|seen| seen.kind != PacketKind::Other) {
                assert_eq!(seen.frame[..6], macs[2], "a packet went round the router");
                seen.frame[..12].copy_from_slice([macs[1 - seen.from], macs[2]].as_flattened());
                fabric.inject(&seen.frame);
                forwarded[seen.from] += 1;
            }
        }
        pair.finish();
        assert!(forwarded[0] >= 3 && forwarded[1] >= 1, "{forwarded:?}");
        let neighbour = &pair.sender.manager.neighbours().unwrap()[0];
        assert_eq!(
            (neighbour.peer.ip(), neighbour.mac, neighbour.is_routed),
            (ip(ends[1]), Some(macs[2]), true)
        );
    }
}

#[test]
fn a_port_answers_for_its_own_addresses_and_no_other() {
    for (is_ipv6, offload, fabric) in every_way() {
        let (mac, link_local) = (mac_of(&fabric, 0), Ip::link_local(mac_of(&fabric, 0)).into());
        let (_side, wire) = (Side::on_card(&fabric, 0, offload), Wire::watch(&fabric));
        let targets: [(IpAddr, bool); 5] = [
            (ip("192.0.2.1"), !is_ipv6),
            (ip("0.0.0.0"), false),
            (ip("2001:db8::1"), is_ipv6),
            (link_local, is_ipv6),
            (ip("2001:db8:1::1"), false),
        ];
        for (target, is_ours) in targets {
            let asker = ip(if target.is_ipv6() { "2001:db8::99" } else { "192.0.2.99" }).into();
            let (target_mac, target_ip) = ([0; 6], target.into());
            let query = Neighbour {
                is_request: true,
                sender_mac: [2; 6],
                sender_ip: asker,
                target_mac,
                target_ip,
            };
            let mut frame = [0; 100];
            query.emit(&mut frame);
            fabric.inject(&frame);
            fabric.run_for(MOMENT);

            let answer = Neighbour {
                is_request: false,
                sender_mac: mac,
                sender_ip: target_ip,
                target_mac: [2; 6],
                target_ip: asker,
            };
            let sent = wire.take().into_iter().filter(|seen| seen.from == 0);
            let sent: Vec<_> = sent.map(|seen| content(&seen.frame)).collect();
            assert_eq!(
                sent,
                Vec::from_iter(is_ours.then_some(Content::Neighbour(answer))),
                "{target}"
            );
        }
    }
}

#[test]
fn a_peer_of_the_other_version_is_refused_and_its_packets_are_foreign() {
    for (is_ipv6, offload, fabric) in every_way() {
        let other = builder(!is_ipv6).build().unwrap();
        let wire = Wire::watch(&other);
        Pair::on_cards(&other, offload).transfer(100);

        let side = Side::on_card(&fabric, 1, offload);
        let saying = if is_ipv6 { "speaks IPv6" } else { "speaks IPv4" };
        assert_fails(side.device.address_handle(Address::new(other.ip(0))), saying);
        fabric.inject(&wire.take_only(PacketKind::Data)[0].frame);
        fabric.run_for(MOMENT);
        let counters = side.device.counters().unwrap();
        assert_eq!((counters.rx_pkts, counters.rx_foreign), (1, 1));
    }
}

/// Checks the tables, a trace, a capture and the counters, after a damaged and a good transfer.
pub fn ipv6_peers_are_shown_whole(fabric: &Fabric, offload: Offload) {
    let (wire, mut pair) = (Wire::watch(fabric), Pair::on_cards(fabric, offload));
    let (sender, receiver) = (pair.sender.manager.clone(), pair.receiver.manager.clone());
    let (mut trace, mut capture) = (sender.trace().unwrap(), sender.capture(None).unwrap());
    pair.transfer(3 * PACKET_BYTES);
    assert_eq!(sender.contexts().unwrap().initiators[0].peer.ip(), fabric.ip(1));
    assert_eq!(receiver.contexts().unwrap().targets[0].peer.ip(), fabric.ip(0));
    assert_eq!(all(&mut trace)[0].peer.ip(), fabric.ip(1));

    let (captured, sent) = (all(&mut capture), wire.take_only(PacketKind::Data));
    let outbound = going(&captured, true);
    assert!(matches!(content(outbound[0]), Content::Neighbour(_)));
    assert!(
        sent.iter().all(|seen| frame_is_sealed(&seen.frame) && outbound.contains(&&seen.frame[..]))
    );

    let mut damaged = sent[0].frame.clone();
    damaged[22] ^= 1;
    fabric.inject(&damaged);
    fabric.run_for(MOMENT);
    assert_eq!(pair.receiver.device.counters().unwrap().rx_bad_crc, 1);
}

#[test]
fn ipv6_peers_are_shown_whole_on_the_native_firmware() {
    for offload in OFFLOADS {
        ipv6_peers_are_shown_whole(&builder(true).build().unwrap(), offload);
    }
}

#[test]
fn an_ipv6_peer_that_no_query_finds_is_unreachable_and_is_logged() {
    let fabric = builder(true).build().unwrap();
    let mut side = Side::on_card(&fabric, 0, Offload::On);
    let nobody = side.device.address_handle(Address::new(ip("2001:db8:1:2:3:4:5:6"))).unwrap();
    side.post(&nobody, 100);
    let sent = side.queue.wait(PATIENCE).unwrap().next().unwrap();
    assert_eq!(sent.result, Err(Failure::Unreachable));

    let health = side.manager.health().unwrap();
    let record = log::records(health.retained().unwrap()).last().unwrap();
    assert_eq!(record.code, Event::Ipv6SendsFailed as u32);
    assert_eq!(record.arguments, [Status::Unreachable as u32, 0x1_0002, 0x3_0004, 0x5_0006]);
}

#[test]
fn a_port_changes_its_version_of_ip_for_now_or_for_good() {
    let fabric = builder(false).build().unwrap();
    let set =
        |edit: &dyn Fn(&mut _), lifetime| fabric.manage(0)?.change_port(&change(edit), lifetime);
    let after_power_cycle = || {
        fabric.kill(0);
        fabric.revive(0);
        let port = fabric.open(0).unwrap().port().unwrap();
        (port.ip, port.prefix_len, port.gateway)
    };
    let (v4, v6) = (ip("192.0.2.9"), ip("2001:db8:1:2:3:4:5:6"));
    set(&|c| (c.ip, c.gateway) = (Some(v4), Some(Some(ip("192.0.2.254")))), Permanent).unwrap();
    let port = set(&|c| c.ip = Some(v6), Temporary).unwrap();
    assert_eq!((port.ip, port.prefix_len, port.gateway), (v6, 64, None));
    assert_eq!(fabric.manage(0).unwrap().permanent_port().unwrap().unwrap().ip, v4);

    for (address, saying) in [
        ("ff02::1", "cannot be"),
        ("::", "cannot be"),
        ("::1", "cannot be"),
        ("::ffff:192.0.2.1", "cannot be"),
        ("192.0.2.1", "at most 32 bits"),
    ] {
        assert_fails(set(&|c| c.ip = Some(ip(address)), Temporary), saying);
    }
    for gateway in ["2001:db8:1:3::1", "192.0.2.254"] {
        assert_fails(
            set(&|c| c.gateway = Some(Some(ip(gateway))), Temporary),
            "outside the subnet",
        );
    }
    assert_fails(set(&|c| c.prefix_len = Some(129), Temporary), "at most 128 bits");
    assert_fails(set(&|c| c.mtu = Some(1279), Temporary), "1280 to");
    assert_eq!(after_power_cycle(), (v4, 24, Some(ip("192.0.2.254"))));

    set(&|c| c.ip = Some(v6), Permanent).unwrap();
    assert_eq!(after_power_cycle(), (v6, 64, None));
    set(&|c| c.gateway = Some(Some(ip("fe80::1"))), Permanent).unwrap();
    assert_eq!(after_power_cycle(), (v6, 64, Some(ip("fe80::1"))));
    fabric.manage(0).unwrap().selftest(drop).unwrap();
    set(&|c| (c.ip, c.prefix_len) = (Some(v4), Some(25)), Permanent).unwrap();
    assert_eq!(after_power_cycle(), (v4, 25, None));
}
