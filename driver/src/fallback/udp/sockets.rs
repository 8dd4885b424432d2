//! The listening socket, and one more for each entropy value, since a socket has one source port.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrIn, sendmsg};
use quinn_udp::{RecvMeta, UdpSocketState};
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use uenic_firmware::datapath::PORT_BLOCK_LEN;
use uenic_firmware::wire::UDP_PORT;

use crate::pci::random_seed;
use crate::{Error, Result};

/// What is asked for; the kernel gives at most `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// Free blocks are looked for below the ports that Linux hands out.
const BLOCK_PORTS: std::ops::Range<u16> = 16384..32768;
const BLOCK_ATTEMPTS: u32 = 256;
/// As many as a card has entropy values, so that answering one does not open a socket each time.
const SOURCE_SOCKETS: usize = 256;
/// A peer's choice of entropy never makes us take a system service's port.
const FIRST_USER_PORT: u16 = 1024;

#[derive(Default)]
struct Source {
    port: u16,
    /// `None` if the port is another program's.
    socket: Option<UdpSocket>,
}

pub(super) struct Sockets {
    local: SocketAddrV4,
    listener: UdpSocket,
    state: UdpSocketState,
    max_segments: usize,
    /// By the port's low bits, opened when first needed.
    sources: Vec<Source>,
}

fn bind_source(ip: Ipv4Addr, port: u16) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((ip, port))?;
    socket.set_nonblocking(true)?;
    sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::PROBE)?;
    sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
    // Nothing is ever read here.
    sockopt::set_socket_recv_buffer_size(&socket, 0)?;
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

impl Sockets {
    /// Takes the standard port, the block that starts at `local`'s port, or for port 0 any block.
    pub(super) fn bind(local: SocketAddrV4) -> Result<Self> {
        let (ip, port) = (*local.ip(), local.port());
        let bound = match port {
            0 => Self::bind_any_block(ip),
            _ if port == UDP_PORT
                || port.is_multiple_of(PORT_BLOCK_LEN)
                    && port / PORT_BLOCK_LEN != UDP_PORT / PORT_BLOCK_LEN =>
            {
                Self::bind_at(local)
            }
            _ => {
                return Err(Error::InvalidArgument(format!(
                    "udp:{local}: a process takes {PORT_BLOCK_LEN} ports, from a multiple of {PORT_BLOCK_LEN} and without {UDP_PORT}; port 0 finds some"
                )));
            }
        };
        bound.map_err(|cause| explain(local, cause))
    }

    fn bind_any_block(ip: Ipv4Addr) -> io::Result<Self> {
        let mut random = oorandom::Rand32::new(random_seed());
        for _ in 0..BLOCK_ATTEMPTS {
            let port = random.rand_range(BLOCK_PORTS.start.into()..BLOCK_PORTS.end.into()) as u16;
            match Self::bind_at(SocketAddrV4::new(ip, port - port % PORT_BLOCK_LEN)) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                bound => return bound,
            }
        }
        Err(ErrorKind::AddrInUse.into())
    }

    fn bind_at(local: SocketAddrV4) -> io::Result<Self> {
        let listener = UdpSocket::bind(local)?;
        let state = UdpSocketState::new((&listener).into())?;
        sockopt::set_socket_recv_buffer_size(&listener, SOCKET_BUFFER_BYTES)?;
        sockopt::set_socket_send_buffer_size(&listener, SOCKET_BUFFER_BYTES)?;
        let mut sources: Vec<Source> =
            std::iter::repeat_with(Source::default).take(SOURCE_SOCKETS).collect();
        // A reply goes to the block of the port that it answers, so the whole block must be ours.
        if local.port() != UDP_PORT {
            for port in (1..PORT_BLOCK_LEN).map(|step| local.port() + step) {
                sources[usize::from(port) % SOURCE_SOCKETS] =
                    Source { port, socket: Some(bind_source(*local.ip(), port)?) };
            }
        }
        Ok(Self { local, listener, max_segments: state.max_gso_segments(), state, sources })
    }

    pub(super) fn listener(&self) -> &UdpSocket {
        &self.listener
    }

    pub(super) fn listening_port(&self) -> u16 {
        self.local.port()
    }

    /// How many datagrams one send may hold. It drops to one if the kernel refuses GSO.
    pub(super) fn max_segments(&self) -> usize {
        self.max_segments
    }

    /// The port that packets for `wanted` leave from: itself, or the listener's if it cannot be had.
    pub(super) fn source_port(&mut self, wanted: u16) -> u16 {
        if wanted < FIRST_USER_PORT || wanted == self.local.port() {
            return self.local.port();
        }
        let source = &mut self.sources[usize::from(wanted) % SOURCE_SOCKETS];
        if source.port != wanted {
            *source = Source { port: wanted, socket: bind_source(*self.local.ip(), wanted).ok() };
        }
        if source.socket.is_some() { wanted } else { self.local.port() }
    }

    /// Sends `pieces`, joined and cut into datagrams of `segment_bytes`, from the last
    /// [`source_port`](Self::source_port). Returns how many the kernel refused.
    pub(super) fn send_batch(
        &mut self,
        from: SocketAddrV4,
        to: SocketAddrV4,
        traffic_class: u8,
        pieces: &[IoSlice<'_>],
        segment_bytes: usize,
    ) -> usize {
        let count = pieces.iter().map(|piece| piece.len()).sum::<usize>().div_ceil(segment_bytes);
        match self.send(
            from,
            to,
            traffic_class,
            pieces,
            (count > 1).then_some(segment_bytes as u16),
        ) {
            Ok(()) => return 0,
            Err(Errno::EIO | Errno::EINVAL) if count > 1 => {}
            Err(_) => return count,
        }
        let bytes: Vec<u8> = pieces.iter().flat_map(|piece| piece.iter().copied()).collect();
        let is_refused = |datagram: &&[u8]| {
            self.send(from, to, traffic_class, &[IoSlice::new(datagram)], None).is_err()
        };
        let refused = bytes.chunks(segment_bytes).filter(is_refused).count();
        // If single datagrams fail too, the fault is this peer's route and not GSO.
        if refused == 0 {
            self.max_segments = 1;
        }
        refused
    }

    fn send(
        &self,
        from: SocketAddrV4,
        to: SocketAddrV4,
        traffic_class: u8,
        pieces: &[IoSlice<'_>],
        segment_bytes: Option<u16>,
    ) -> nix::Result<()> {
        let source = &self.sources[usize::from(from.port()) % SOURCE_SOCKETS];
        let socket =
            source.socket.as_ref().filter(|_| source.port == from.port()).unwrap_or(&self.listener);
        let ipi_spec_dst = libc::in_addr { s_addr: from.ip().to_bits().to_be() };
        let source_address =
            libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: ipi_spec_dst };
        let segment = segment_bytes.unwrap_or(0);
        let mut messages = [ControlMessage::UdpGsoSegments(&segment); 3];
        let mut count = usize::from(segment_bytes.is_some());
        for (is_needed, message) in [
            (self.local.ip().is_unspecified(), ControlMessage::Ipv4PacketInfo(&source_address)),
            (traffic_class != 0, ControlMessage::Ipv4Tos(&traffic_class)),
        ] {
            messages[count] = message;
            count += usize::from(is_needed);
        }
        let needed = &messages[..count];
        sendmsg(socket.as_raw_fd(), pieces, needed, MsgFlags::empty(), Some(&SockaddrIn::from(to)))
            .map(drop)
    }

    pub(super) fn receive(
        &self,
        buffers: &mut [IoSliceMut<'_>],
        received: &mut [RecvMeta],
    ) -> io::Result<usize> {
        self.state.recv((&self.listener).into(), buffers, received)
    }
}

fn explain(local: SocketAddrV4, cause: io::Error) -> Error {
    let (ip, port) = (local.ip(), local.port());
    let device = if port == UDP_PORT { format!("udp:{ip}") } else { format!("udp:{local}") };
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

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT_BYTES: usize = 100;

    fn on_loopback() -> (Sockets, SocketAddrV4) {
        let sockets = Sockets::bind(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let own = sockets.local;
        (sockets, own)
    }

    #[test]
    fn a_destination_that_the_kernel_refuses_leaves_gso_on() {
        let (mut sockets, own) = on_loopback();
        let (segments, port_zero) =
            (sockets.max_segments(), SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
        assert!(segments > 1, "this kernel has no UDP GSO");
        assert_eq!(
            sockets.send_batch(
                own,
                port_zero,
                0,
                &[IoSlice::new(&[0; 3 * SEGMENT_BYTES])],
                SEGMENT_BYTES
            ),
            3
        );
        assert_eq!(sockets.max_segments(), segments);
    }

    #[test]
    fn a_batch_that_gso_refuses_goes_as_single_datagrams() {
        let (mut sockets, own) = on_loopback();
        // More segments than any kernel takes in one send.
        assert_eq!(
            sockets.send_batch(
                own,
                own,
                0,
                &[IoSlice::new(&[0; 600 * SEGMENT_BYTES])],
                SEGMENT_BYTES
            ),
            0
        );
        assert_eq!(sockets.max_segments(), 1);
    }
}
