//! What the UDP fallback does on its sockets, as a bare socket beside it sees it.

#[allow(dead_code)]
mod loopback;

use std::io::IoSliceMut;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg};
use rustix::net::sockopt;
use uenic::{CompletionQueue, Device, Endpoint, EndpointConfig, Operation, Request, Transport};

const PATIENCE: Duration = Duration::from_secs(30);
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const ECN_MASK: u8 = 0b11;
const ECN_CAPABLE: u8 = 0b10;
const ECN_CONGESTION: u8 = 0b11;
/// In the second byte of an ACK.
const ECHOED_MARK: u8 = 0x20;

struct Side {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
}

impl Side {
    fn on(ip: IpAddr) -> Self {
        let device = Device::open(&format!("udp:{}", SocketAddr::new(ip, 0))).unwrap();
        let queue = device.completion_queue(1024).unwrap();
        let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
        Self { device, queue, endpoint }
    }

    fn next(&mut self) -> Operation {
        let completion = self.queue.wait(PATIENCE).unwrap().next().expect("nothing completed");
        assert_eq!(completion.result, Ok(()));
        completion.operation
    }
}

/// A socket at the start of a block of ports, below those that devices choose.
fn bare_peer(ip: IpAddr) -> UdpSocket {
    // An earlier peer's port may still get resends.
    static NEXT_BLOCK: AtomicU16 = AtomicU16::new(100);
    let bind = |_| UdpSocket::bind((ip, 16 * NEXT_BLOCK.fetch_add(1, Relaxed))).ok();
    let peer = (0..100).find_map(bind).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    match ip {
        IpAddr::V4(_) => sockopt::set_ip_recvtos(&peer, true).unwrap(),
        IpAddr::V6(_) => sockopt::set_ipv6_recvtclass(&peer, true).unwrap(),
    }
    peer
}

/// The next datagram without its trailer, and its traffic class.
fn next_datagram(peer: &UdpSocket) -> (Vec<u8>, u8) {
    let (mut bytes, mut control) = ([0; 256], nix::cmsg_space!(i32));
    let buffers = &mut [IoSliceMut::new(&mut bytes)];
    let flags = MsgFlags::empty();
    let message =
        recvmsg::<SockaddrStorage>(peer.as_raw_fd(), buffers, Some(&mut control), flags).unwrap();
    let traffic_class = match message.cmsgs().unwrap().next().unwrap() {
        ControlMessageOwned::Ipv4Tos(class) => class,
        ControlMessageOwned::Ipv6TClass(class) => class as u8,
        other => panic!("{other:?}"),
    };
    let len_bytes = message.bytes;
    (bytes[..len_bytes - 4].to_vec(), traffic_class)
}

/// Has the peer send as a card does, with no UDP checksum, through a switch that marks its packets.
#[allow(unsafe_code)]
fn send_like_a_marked_card(peer: &UdpSocket) {
    if peer.local_addr().unwrap().is_ipv4() {
        return sockopt::set_ip_tos(peer, ECN_CONGESTION).unwrap();
    }
    sockopt::set_ipv6_tclass(peer, ECN_CONGESTION.into()).unwrap();
    let (on, level, name) = (1i32, libc::SOL_UDP, libc::UDP_NO_CHECK6_TX);
    // SAFETY: the kernel only reads the four bytes.
    let set = unsafe { libc::setsockopt(peer.as_raw_fd(), level, name, (&raw const on).cast(), 4) };
    assert_eq!(set, 0);
}

#[test]
fn data_leaves_ecn_capable_and_a_mark_is_echoed_also_without_a_udp_checksum() {
    for ip in LOOPBACKS {
        let (peer, mut sender, mut receiver) = (bare_peer(ip), Side::on(ip), Side::on(ip));
        let (own, mut address) = (peer.local_addr().unwrap(), receiver.endpoint.address());
        let to = SocketAddr::new(ip, std::mem::replace(&mut address.port, own.port()));
        let handle = sender.device.address_handle(address).unwrap();
        sender.endpoint.send(&handle, sender.device.buffer(8).unwrap(), 0).unwrap();
        let (request, traffic_class) = next_datagram(&peer);
        assert_eq!(traffic_class & ECN_MASK, ECN_CAPABLE, "{ip}");

        receiver.endpoint.receive(receiver.device.buffer(8).unwrap(), 0).unwrap();
        send_like_a_marked_card(&peer);
        peer.send_to(&[&request[..], &loopback::trailer_between(own, to, &request)].concat(), to)
            .unwrap();
        assert_eq!(receiver.next(), Operation::Receive);
        let is_ack = |(bytes, _): &(Vec<u8>, u8)| (7..=9).contains(&(bytes[0] >> 3));
        let (ack, traffic_class) =
            std::iter::repeat_with(|| next_datagram(&peer)).find(is_ack).unwrap();
        assert_eq!((ack[1] & ECHOED_MARK, traffic_class & ECN_MASK), (ECHOED_MARK, 0), "{ip}");
    }
}

#[test]
fn the_end_of_a_burst_leaves_though_its_application_never_calls_again() {
    const MESSAGES: usize = 100;
    for ip in LOOPBACKS {
        let (mut sender, mut receiver) = (Side::on(ip), Side::on(ip));
        for buffer in receiver.device.buffers(MESSAGES, 8).unwrap() {
            receiver.endpoint.receive(buffer, 0).unwrap();
        }
        let peer = sender.device.address_handle(receiver.endpoint.address()).unwrap();
        let buffers = sender.device.buffers(MESSAGES, 8).unwrap();
        // Only an application that polls has anything held back.
        assert_eq!(sender.queue.poll().unwrap().len(), 0);
        for buffer in buffers {
            sender.endpoint.send(&peer, buffer, 0).unwrap();
        }
        (0..MESSAGES).for_each(|_| assert_eq!(receiver.next(), Operation::Receive));
    }
}

#[test]
fn an_unhurried_send_demands_an_ack_only_when_it_is_resent() {
    const RESENT: u8 = 0x10;
    const DEMANDS_ACK: u8 = 0x08;
    for (is_unhurried, first_flags) in [(false, DEMANDS_ACK), (true, 0)] {
        let (peer, mut sender) = (bare_peer(LOOPBACKS[0]), Side::on(LOOPBACKS[0]));
        let mut address = sender.endpoint.address();
        address.port = peer.local_addr().unwrap().port();
        let handle = sender.device.address_handle(address).unwrap();
        let request = Request::send(&handle, b"gradient").tag(1);
        sender.endpoint.post(if is_unhurried { request.unhurried() } else { request }, 0).unwrap();
        let flags = [(); 2].map(|()| next_datagram(&peer).0[1] & (RESENT | DEMANDS_ACK));
        assert_eq!(flags, [first_flags, RESENT | DEMANDS_ACK]);
    }
}
