//! The fallback on a kernel that is mean with its sockets.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use libc::{SO_RCVBUF, SO_SNDBUF, SOL_SOCKET, SOL_UDP, SYS_setsockopt, UDP_GRO, UDP_SEGMENT};
use uenic::{Device, EndpointConfig, Transport};

use crate::process::{alone, descriptors, disable_call};
use crate::traffic::{Memory, Pair};
use crate::{ANY_PORTS, PATIENCE, assert_says, hindrances};

const SO_NO_CHECK: i32 = 11;

fn set_option(socket: i32, level: i32, name: i32, value: i32) -> bool {
    // SAFETY: the kernel only reads the four bytes.
    unsafe { libc::setsockopt(socket, level, name, (&raw const value).cast(), 4) == 0 }
}

/// Changes the devices' sockets behind their backs.
pub fn set_on_udp_sockets(name: i32, value: i32) {
    // No other kind takes this option, and zero is its default.
    let is_udp = |&socket: &i32| set_option(socket, SOL_UDP, libc::UDP_CORK, 0);
    let sockets: Vec<_> = descriptors().into_iter().filter(is_udp).collect();
    assert!(!sockets.is_empty());
    assert!(sockets.into_iter().all(|socket| set_option(socket, SOL_SOCKET, name, value)));
}

/// The length of what a socket with GRO reads first, of a long message.
fn first_read_of_a_long_message(peer: &UdpSocket) -> usize {
    let device = Device::open(ANY_PORTS).unwrap();
    let queue = device.completion_queue(1).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let mut address = endpoint.address();
    address.port = peer.local_addr().unwrap().port();
    let to = device.address_handle(address).unwrap();
    endpoint.send(&to, device.buffer(40_000).unwrap(), 0).unwrap();
    peer.recv(&mut [0; 1 << 16]).unwrap()
}

#[test]
fn without_gso_and_gro_datagrams_go_singly() {
    let peers = [(); 2].map(|()| {
        let at = |block: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, 16 * block));
        let peer = (500..1000).find_map(|block| UdpSocket::bind(at(block)).ok()).unwrap();
        assert!(set_option(peer.as_raw_fd(), SOL_UDP, UDP_GRO, 1));
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        peer
    });
    let one_packet = 4096..4096 + 200;
    assert!(first_read_of_a_long_message(&peers[0]) > one_packet.end);

    for option in [UDP_SEGMENT, UDP_GRO] {
        disable_call(SYS_setsockopt, &[(1, SOL_UDP), (2, option)], libc::ENOPROTOOPT);
    }
    assert!(one_packet.contains(&first_read_of_a_long_message(&peers[1])));
    let mut pair = Pair::open(&[ANY_PORTS; 2], Memory::Regions).unwrap();
    pair.run(200);
    pair.finish();
    assert_says(hindrances(&pair.sender.device), &["segmentation offload", "singly", "Linux 4.18"]);
}

#[test]
fn gso_that_fails_in_mid_transfer_loses_nothing_and_is_taken_up_again() {
    alone(|| {
        let goes_singly = |pair: &Pair| hindrances(&pair.sender.device).contains("singly");
        let mut pair = Pair::open(&[ANY_PORTS; 2], Memory::Regions).unwrap();
        pair.run(50);
        assert!(!goes_singly(&pair));
        // The kernel will not segment for a socket that sends no checksums.
        set_on_udp_sockets(SO_NO_CHECK, 1);
        pair.run(50);
        assert_says(hindrances(&pair.sender.device), &["segmentation offload: Invalid argument"]);
        set_on_udp_sockets(SO_NO_CHECK, 0);
        pair.run_until("GSO is back", |pair| !goes_singly(pair));
        pair.finish();
        assert_eq!(pair.sender.device.host_counters().socket_send_errors, 0);
    });
}

#[test]
fn a_small_socket_buffer_cuts_the_window_and_is_named() {
    // A socket then keeps its default, which is also the usual limit.
    disable_call(SYS_setsockopt, &[(1, SOL_SOCKET), (2, SO_RCVBUF)], 0);
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let limit = rustix::net::sockopt::socket_recv_buffer_size(socket).unwrap() / 2;
    let mut pair = Pair::open(&[ANY_PORTS; 2], Memory::Regions).unwrap();
    pair.run(200);
    pair.finish();
    let cause = format!("limited to {limit} bytes");
    assert_says(hindrances(&pair.sender.device), &[&cause, "sysctl -w net.core.rmem_max=4194304"]);
}

#[test]
fn buffers_that_hold_less_than_a_packet_only_cost_resends() {
    alone(|| {
        let mut pair = Pair::open(&[ANY_PORTS; 2], Memory::Regions).unwrap();
        pair.run(50);
        // The kernel makes it the least that it allows.
        [SO_RCVBUF, SO_SNDBUF].into_iter().for_each(|name| set_on_udp_sockets(name, 0));
        pair.run(100);
        pair.finish();
        assert!(pair.sender.device.counters().unwrap().retrans_pkts > 0);
    });
}
