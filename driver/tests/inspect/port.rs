//! The port's settings, judged by the frames that leave it.

use std::net::IpAddr;
use std::time::Duration;

use uenic::inspect::Lifetime::{Permanent, Temporary};
use uenic::inspect::PortChange;
use uenic::sim::PacketKind;
use uenic::{Address, Offload, Port};

use crate::pair::{OFFLOADS, PACKET_BYTES, Pair, Side, Wire, assert_fails, fabric};

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn change(edit: impl FnOnce(&mut PortChange)) -> PortChange {
    let mut change = PortChange::default();
    edit(&mut change);
    change
}

#[test]
fn only_packets_for_another_subnet_go_to_the_gateway() {
    for offload in OFFLOADS {
        let fabric = uenic::sim::Fabric::builder().cards(3).build().unwrap();
        let via_card_2 = change(|c| c.gateway = Some(Some(fabric.ip(2))));
        fabric.manage(0).unwrap().change_port(&via_card_2, Temporary).unwrap();
        let router = fabric.open(2).unwrap();
        let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, offload));
        let [near, routed] = [&pair.receiver.device, &router].map(|d| d.port().unwrap().mac);

        pair.transfer(100);
        assert_eq!(wire.take_only(PacketKind::Data)[0].frame[..6], near.unwrap());

        let far = pair.sender.device.address_handle(Address::new(ip("198.51.100.7"))).unwrap();
        pair.sender.post(&far, 100);
        fabric.run_for(Duration::from_millis(1));
        let frame = &wire.take_only(PacketKind::Data)[0].frame;
        assert_eq!((&frame[..6], &frame[30..34]), (&routed.unwrap()[..], &[198, 51, 100, 7][..]));

        let neighbours = pair.sender.manager.neighbours().unwrap();
        let mut found: Vec<_> =
            neighbours.iter().map(|n| (n.peer.ip(), n.mac, n.is_routed, n.has_answered)).collect();
        found.sort();
        assert_eq!(
            found,
            [(fabric.ip(1), near, false, true), (ip("198.51.100.7"), routed, true, false)]
        );
    }
}

#[test]
fn a_vlan_tags_every_frame_and_keeps_others_out() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, offload));
        let tagged = change(|c| c.vlan = Some(Some(0x123)));
        pair.receiver.manager.change_port(&tagged, Temporary).unwrap();
        pair.post(3 * PACKET_BYTES);
        fabric.run_for(Duration::from_millis(1));
        let stats = pair.receiver.manager.stats().unwrap();
        assert_eq!((stats.transport.rx_pkts, stats.port.unwrap().discards > 0), (0, true));

        pair.sender.manager.change_port(&tagged, Temporary).unwrap();
        wire.take();
        pair.finish();
        let frames = wire.take();
        assert!(frames.len() > 3 && frames.iter().all(|s| s.frame[12..16] == [0x81, 0, 1, 0x23]));

        for side in [&pair.sender, &pair.receiver] {
            side.manager.change_port(&change(|c| c.vlan = Some(None)), Temporary).unwrap();
        }
        wire.take();
        pair.transfer(100);
        assert_eq!(wire.take_only(PacketKind::Data)[0].frame[12..14], [8, 0]);
    }
}

#[test]
fn a_refused_change_leaves_the_port_and_the_flash_as_they_were() {
    let fabric = fabric();
    let manager = fabric.manage(0).unwrap();
    let gateway = |text| change(|c| c.gateway = Some(Some(ip(text))));
    let before = manager.change_port(&gateway("192.0.2.254"), Temporary).unwrap();
    for (change, saying) in [
        (gateway("192.0.3.1"), "outside the subnet of 192.0.2.1/24"),
        (gateway("2001:db8::1"), "outside the subnet"),
        (gateway("192.0.2.1"), "cannot be the gateway"),
        (gateway("224.0.0.1"), "cannot be the gateway"),
        (change(|c| c.prefix_len = Some(25)), "192.0.2.254 is outside the subnet"),
        (change(|c| c.ip = Some(ip("0.0.0.0"))), "needs the port to have an address"),
        (change(|c| c.vlan = Some(Some(4095))), "1 to 4094"),
        (change(|c| c.mac = Some([1; 6])), "unicast"),
        (change(|c| c.mtu = Some(100)), "not 100"),
    ] {
        for lifetime in [Temporary, Permanent] {
            assert_fails(manager.change_port(&change, lifetime), saying);
        }
    }
    assert_eq!((manager.port().unwrap(), manager.permanent_port().unwrap()), (before, None));
}

#[test]
fn addresses_cannot_change_under_an_endpoint_but_can_be_made_permanent() {
    let fabric = fabric();
    let side = Side::on_card(&fabric, 0, Offload::On);
    let to = |text| change(|c| c.ip = Some(ip(text)));
    assert_fails(side.manager.change_port(&to("192.0.2.9"), Permanent), "while an endpoint exists");
    assert_eq!(side.manager.permanent_port().unwrap(), None);
    let port = side.manager.change_port(&to("192.0.2.1"), Permanent).unwrap();
    assert_eq!(side.manager.permanent_port().unwrap(), Some(port));

    assert_fails(Side::on_udp().manager.change_port(&to("192.0.2.9"), Temporary), "with `ip`");
}

#[test]
fn only_what_was_named_as_permanent_outlasts_a_power_cycle() {
    let fabric = fabric();
    let after_power_cycle = || -> Port {
        fabric.kill(0);
        fabric.revive(0);
        fabric.open(0).unwrap().port().unwrap()
    };
    let factory = after_power_cycle();
    let manager = fabric.manage(0).unwrap();
    manager
        .change_port(&change(|c| (c.mtu, c.vlan) = (Some(1500), Some(Some(9)))), Temporary)
        .unwrap();
    let moved = change(|c| {
        (c.ip, c.prefix_len) = (Some(ip("198.51.100.7")), Some(25));
        (c.gateway, c.mac) = (Some(Some(ip("198.51.100.1"))), Some([2, 1, 2, 3, 4, 5]));
    });
    let mut expected = manager.change_port(&moved, Permanent).unwrap();
    (expected.mtu, expected.vlan) = (factory.mtu, None);
    assert_eq!(manager.permanent_port().unwrap().as_ref(), Some(&expected));

    // The stored gateway would be outside the new subnet, though there is none at present.
    manager.change_port(&change(|c| c.gateway = Some(None)), Temporary).unwrap();
    let back = change(|c| c.ip = Some(factory.ip));
    assert_fails(manager.change_port(&back, Permanent), "with the other permanent settings");
    drop(manager);
    assert_eq!(after_power_cycle(), expected);

    fabric.manage(0).unwrap().forget_permanent_port().unwrap();
    assert_eq!(after_power_cycle(), factory);
}
