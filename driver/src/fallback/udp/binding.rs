//! Opens the listening socket and those that only send, and says why a port cannot be had.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};
use uenic_firmware::datapath::PORT_BLOCK_LEN;
use uenic_firmware::wire::UDP_PORT;

use super::calls::set_option;
use super::name_of;
use crate::device::fork::Withheld;
use crate::pci::random_seed;
use crate::{Error, Result};

/// What is asked for; the kernel gives at most `net.core.rmem_max` and `wmem_max`.
pub(super) const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// Free blocks are looked for below the ports that Linux hands out.
const BLOCK_PORTS: std::ops::Range<u16> = 16384..32768;
const BLOCK_ATTEMPTS: u32 = 256;
/// A peer's choice of entropy never makes us take a system service's port.
pub(super) const FIRST_USER_PORT: u16 = 1024;

pub(super) type Socket = Withheld<UdpSocket>;

/// The ports that a device starts with.
pub(super) struct Bound {
    pub(super) local: SocketAddr,
    pub(super) listener: Socket,
    /// In per-process mode, the rest of the block.
    pub(super) sources: Vec<Socket>,
}

pub(super) fn at_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

/// Takes the standard port, the block that starts at `local`'s port, or for port 0 any block.
pub(super) fn bind(local: SocketAddr) -> Result<Bound> {
    let port = local.port();
    let starts_block =
        port.is_multiple_of(PORT_BLOCK_LEN) && port / PORT_BLOCK_LEN != UDP_PORT / PORT_BLOCK_LEN;
    if port != UDP_PORT && !starts_block {
        return Err(Error::InvalidArgument(format!(
            "udp:{local}: a process takes {PORT_BLOCK_LEN} ports, from a multiple of {PORT_BLOCK_LEN} and without {UDP_PORT}; port 0 finds some"
        )));
    }
    let bound = if port == 0 { bind_any_block(local) } else { bind_at(local) };
    bound.map_err(|cause| explain(local, cause))
}

fn bind_any_block(local: SocketAddr) -> io::Result<Bound> {
    let mut random = oorandom::Rand32::new(random_seed());
    for _ in 0..BLOCK_ATTEMPTS {
        let port = random.rand_range(BLOCK_PORTS.start.into()..BLOCK_PORTS.end.into()) as u16;
        match bind_at(at_port(local, port - port % PORT_BLOCK_LEN)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => return bound,
        }
    }
    Err(ErrorKind::AddrInUse.into())
}

fn bind_at(local: SocketAddr) -> io::Result<Bound> {
    let listener = open(local, SOCKET_BUFFER_BYTES)?;
    let (level, traffic_class, destination) = match local {
        SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_RECVTOS, libc::IP_PKTINFO),
        SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS, libc::IPV6_RECVPKTINFO),
    };
    set_option(&listener, level, traffic_class, 1)?;
    set_option(&listener, level, destination, local.ip().is_unspecified().into())?;
    if local.is_ipv6() {
        // Cards send no UDP checksum, as the CRC covers more.
        set_option(&listener, libc::SOL_UDP, libc::UDP_NO_CHECK6_RX, 1)?;
    }
    // A kernel without GRO gives datagrams singly.
    let _ = set_option(&listener, libc::SOL_UDP, libc::UDP_GRO, 1);
    // A reply goes to the block of the port that it answers, so the whole block must be ours.
    let block_len = if local.port() == UDP_PORT { 1 } else { PORT_BLOCK_LEN };
    let sources = (1..block_len).map(|step| bind_source(at_port(local, local.port() + step)));
    Ok(Bound { local, listener, sources: sources.collect::<io::Result<_>>()? })
}

/// Nothing is ever read from it.
pub(super) fn bind_source(address: SocketAddr) -> io::Result<Socket> {
    open(address, 0)
}

fn open(address: SocketAddr, receive_buffer_bytes: usize) -> io::Result<Socket> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = Socket::new(socket_with(family, SocketType::DGRAM, flags, None)?.into());
    // Nothing is fragmented, and no ICMP message, which anyone could forge, lowers the MTU.
    if address.is_ipv6() {
        let level = libc::IPPROTO_IPV6;
        set_option(&socket, level, libc::IPV6_V6ONLY, 1)?;
        set_option(&socket, level, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)?;
        set_option(&socket, level, libc::IPV6_DONTFRAG, 1)?;
    } else {
        set_option(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)?;
    }
    sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
    sockopt::set_socket_recv_buffer_size(&socket, receive_buffer_bytes)?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

/// What the kernel gives a listener.
pub(super) fn receive_buffer_bytes() -> Result<usize> {
    let ask = || {
        let socket =
            socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
        sockopt::socket_recv_buffer_size(&socket)
    };
    ask().map_err(Error::os("read a socket's buffer size"))
}

fn explain(local: SocketAddr, cause: io::Error) -> Error {
    let (ip, port) = (local.ip(), local.port());
    let device = name_of(local);
    match cause.kind() {
        ErrorKind::AddrInUse => Error::InUse {
            device,
            cause: match port {
                0 => "no block of UDP ports is free".into(),
                UDP_PORT => format!("UDP port {port} is in use"),
                _ => format!("one of the {PORT_BLOCK_LEN} UDP ports from {port} on is in use"),
            },
            remedy:
                "stop what holds it, use another address, or take ports of your own with udp:IP:0"
                    .into(),
        },
        ErrorKind::AddrNotAvailable => Error::NotFound {
            device,
            cause: format!("this host has no address {ip}"),
            remedy: "use one that `ip address` lists".into(),
        },
        ErrorKind::PermissionDenied => Error::Forbidden {
            device,
            cause: format!("this user may not bind UDP port {port}"),
            remedy: format!("use a port from {FIRST_USER_PORT} up"),
        },
        _ => Error::Os { action: format!("open {device}"), cause },
    }
}
