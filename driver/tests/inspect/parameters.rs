//! Parameters, judged by what they do to the packets.

use std::collections::BTreeSet;
use std::io::IoSliceMut;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use uenic::inspect::Lifetime::{Permanent, Temporary};
use uenic::inspect::Parameter;
use uenic::manage::Manager;
use uenic::sim::PacketKind;
use uenic::{Address, Offload};

use crate::pair::{OFFLOADS, PACKET_BYTES, PATIENCE, Pair, Side, Wire, assert_fails, fabric};

#[test]
fn dscp_marks_data_and_acks_whether_it_is_set_before_or_under_the_application() {
    for offload in OFFLOADS {
        let fabric = fabric();
        fabric.manage(0).unwrap().set_parameter(Parameter::DataDscp, 26, Temporary).unwrap();
        let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, offload));
        let marks = |pair: &mut Pair| {
            pair.transfer(3 * PACKET_BYTES);
            let seen = wire.take().into_iter().filter(|seen| seen.kind != PacketKind::Other);
            let marks = seen.filter(|seen| seen.kind != PacketKind::Control);
            BTreeSet::from_iter(marks.map(|seen| (seen.kind, seen.frame[15] >> 2)))
        };
        assert_eq!(marks(&mut pair), [(PacketKind::Data, 26), (PacketKind::Ack, 0)].into());

        pair.sender.manager.set_parameter(Parameter::DataDscp, 10, Temporary).unwrap();
        pair.receiver.manager.set_parameter(Parameter::ControlDscp, 48, Temporary).unwrap();
        assert_eq!(marks(&mut pair), [(PacketKind::Data, 10), (PacketKind::Ack, 48)].into());
    }
}

#[test]
fn dscp_reaches_the_wire_over_udp() {
    let bind = |block: u16| UdpSocket::bind((Ipv4Addr::LOCALHOST, block * 16)).ok();
    let peer = (700..1000).find_map(bind).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    rustix::net::sockopt::set_ip_recvtos(&peer, true).unwrap();

    let mut side = Side::on_udp();
    side.manager.set_parameter(Parameter::DataDscp, 26, Temporary).unwrap();
    let mut address = Address::new(Ipv4Addr::LOCALHOST);
    address.port = peer.local_addr().unwrap().port();
    let handle = side.device.address_handle(address).unwrap();
    side.post(&handle, 3 * PACKET_BYTES);

    let (mut bytes, mut control) = ([0; 64], nix::cmsg_space!(u8));
    let buffers = &mut [IoSliceMut::new(&mut bytes)];
    let message = recvmsg::<()>(peer.as_raw_fd(), buffers, Some(&mut control), MsgFlags::empty());
    let traffic_class = message.unwrap().cmsgs().unwrap().next();
    // Below the DSCP is ECT(0), which lets a switch mark it.
    assert_eq!(traffic_class, Some(ControlMessageOwned::Ipv4Tos(26 << 2 | 0b10)));
}

#[test]
fn the_window_bounds_what_is_in_flight_and_paths_bound_the_source_ports() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let mut pair = Pair::on_cards(&fabric, offload);
        pair.transfer(2 * PACKET_BYTES);
        let manager = pair.sender.manager.clone();
        manager.set_parameter(Parameter::Window, 8 * PACKET_BYTES as u32, Temporary).unwrap();
        manager.set_parameter(Parameter::Paths, 2, Temporary).unwrap();

        let wire = Wire::watch(&fabric);
        fabric.kill(1);
        let peer = pair.sender.device.address_handle(pair.receiver.endpoint.address()).unwrap();
        pair.sender.post(&peer, 100 * PACKET_BYTES);
        fabric.run_for(Duration::from_millis(1));
        let data = wire.take_only(PacketKind::Data);
        let packets = BTreeSet::from_iter(data.iter().map(|seen| seen.psn)).len();
        assert!((7..=8).contains(&packets), "{packets} packets are in flight");
        assert_eq!(BTreeSet::from_iter(data.iter().map(|seen| &seen.frame[34..36])).len(), 2);
    }
}

#[test]
fn only_a_permanent_value_outlasts_a_power_cycle() {
    let fabric = fabric();
    let after_power_cycle = |manager: Manager| {
        drop(manager);
        fabric.kill(0);
        fabric.revive(0);
        fabric.manage(0).unwrap()
    };
    let dscps = |manager: &Manager| {
        let settings = manager.parameters().unwrap();
        let find = |parameter| settings.iter().find(|s| s.parameter == parameter).unwrap();
        [Parameter::DataDscp, Parameter::ControlDscp].map(find).map(|s| (s.value, s.permanent))
    };
    // The two share a register.
    let manager = fabric.manage(0).unwrap();
    manager.set_parameter(Parameter::ControlDscp, 48, Temporary).unwrap();
    manager.set_parameter(Parameter::DataDscp, 26, Permanent).unwrap();
    assert_eq!(dscps(&manager), [(26, Some(26)), (48, None)]);

    let manager = after_power_cycle(manager);
    assert_eq!(dscps(&manager), [(26, Some(26)), (0, None)]);
    manager.reset_parameter(Parameter::DataDscp, Temporary).unwrap();
    assert_eq!(dscps(&manager), [(0, Some(26)), (0, None)]);
    manager.reset_parameter(Parameter::DataDscp, Permanent).unwrap();
    assert_eq!(dscps(&after_power_cycle(manager)), [(0, None), (0, None)]);
}

#[test]
fn a_value_out_of_range_changes_nothing() {
    let fabric = fabric();
    for side in [Side::on_card(&fabric, 0, Offload::On), Side::on_udp()] {
        let before = side.manager.parameters().unwrap();
        for setting in &before {
            assert_eq!(setting.value, setting.default, "{}", setting.parameter);
            let too_much = setting.range.end() + 1;
            let result = side.manager.set_parameter(setting.parameter, too_much, Temporary);
            assert_fails(result, &format!("to {}, not {too_much}", setting.range.end()));
        }
        assert_fails(side.manager.set_parameter(Parameter::Paths, 3, Temporary), "power of two");
        assert_eq!(side.manager.parameters().unwrap(), before);
    }
}

#[test]
fn the_udp_fallback_says_what_only_a_card_has() {
    let manager = Side::on_udp().manager;
    assert_fails(manager.set_parameter(Parameter::Paths, 4, Permanent), "has no flash");
    assert_fails(manager.parameter(Parameter::TrialDeadline), "no such parameter");
    assert_eq!(manager.parameter(Parameter::Paths).unwrap(), 16);
}

#[test]
fn a_card_that_reads_all_ones_gives_errors() {
    let fabric = fabric();
    let manager = fabric.manage(0).unwrap();
    fabric.kill(0);
    assert_fails(manager.parameters(), "all ones");
    assert_fails(manager.set_parameter(Parameter::Paths, 4, Temporary), "all ones");
    assert_fails(manager.set_parameter(Parameter::Paths, 4, Permanent), "all ones");
    assert_fails(manager.stats(), "all ones");
    assert_fails(manager.port_drops(), "all ones");
    assert_fails(manager.permanent_port(), "all ones");
    assert_fails(manager.capture(None), "all ones");
    assert_fails(manager.trace(), "all ones");
}
