//! The listening socket, and one more for each entropy value, since a socket has one source port.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use rustix::net::SendFlags;

use super::binding::{Bound, FIRST_USER_PORT, Socket, at_port, bind_source};
use super::calls::set_option;
use super::refusals::{Refusals, is_congestion};

/// As many as a card has entropy values, so that answering one does not open a socket each time.
const SOURCE_SOCKETS: usize = 256;
/// What every kernel with GSO takes in one send.
const GSO_SEGMENTS: usize = 64;
/// A route that refuses GSO may change, or be one of many. It is tried again after this many sends.
const SENDS_WITHOUT_GSO: u32 = 4096;
/// A socket that is connected, and has its traffic class set, sends more cheaply. It takes about this
/// many sends to pay for that.
const SENDS_BEFORE_CONNECTING: u8 = 16;

/// What all the datagrams of one send share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Path {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) traffic_class: u8,
}

#[derive(Default)]
struct Source {
    port: u16,
    /// `None` if the port is another program's.
    socket: Option<Socket>,
    connected_to: Option<SocketAddr>,
    traffic_class: u8,
    /// The destination and class that most of the last sends had, and by how many they lead.
    favourite: Option<(SocketAddr, u8)>,
    lead: u8,
}

impl Source {
    /// Sets the socket up for its usual sends. It can still make any other.
    #[inline]
    fn adapt_to(&mut self, to: SocketAddr, traffic_class: u8) {
        if self.lead == 0 {
            self.favourite = Some((to, traffic_class));
        }
        if self.favourite != Some((to, traffic_class)) {
            return self.lead -= 1;
        }
        self.lead = SENDS_BEFORE_CONNECTING.min(self.lead + 1);
        if self.lead == SENDS_BEFORE_CONNECTING
            && (self.connected_to, self.traffic_class) != (Some(to), traffic_class)
            && let Some(socket) = &self.socket
        {
            let (level, name) = match to {
                SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TOS),
                SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
            };
            if set_option(socket, level, name, traffic_class.into()).is_ok() {
                self.traffic_class = traffic_class;
            }
            self.connected_to = socket.connect(to).is_ok().then_some(to);
            self.lead /= 2;
        }
    }
}

pub(super) struct Sockets {
    local: SocketAddr,
    listener: Socket,
    has_gso: bool,
    sends_without_gso: u32,
    /// By the port's low bits, opened when first needed.
    sources: Vec<Source>,
    pub(super) refusals: Arc<Refusals>,
}

impl Sockets {
    pub(super) fn new(Bound { local, listener, sources: block }: Bound) -> Self {
        let mut sources: Vec<Source> =
            std::iter::repeat_with(Source::default).take(SOURCE_SOCKETS).collect();
        for (socket, port) in block.into_iter().zip(local.port() + 1..=u16::MAX) {
            sources[usize::from(port) % SOURCE_SOCKETS] =
                Source { port, socket: Some(socket), ..Source::default() };
        }
        // A kernel without GSO would ignore the request in a send, and make one long datagram.
        let has_gso = set_option(&listener, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        let refusals = Arc::<Refusals>::default();
        if !has_gso {
            refusals.segmentation_refused(Errno::ENOPROTOOPT);
        }
        Self { local, listener, has_gso, sends_without_gso: 0, sources, refusals }
    }

    pub(super) fn listener(&self) -> &Socket {
        &self.listener
    }

    /// How many datagrams one send may hold. It is one while the kernel refuses GSO.
    pub(super) fn max_segments(&self) -> usize {
        if self.has_gso && self.sends_without_gso == 0 { GSO_SEGMENTS } else { 1 }
    }

    /// The port that packets for `wanted` leave from: itself, or the listener's if it cannot be had.
    #[inline]
    pub(super) fn source_port(&mut self, wanted: u16) -> u16 {
        if wanted < FIRST_USER_PORT || wanted == self.local.port() {
            return self.local.port();
        }
        let source = &mut self.sources[usize::from(wanted) % SOURCE_SOCKETS];
        if source.port != wanted {
            let socket = bind_source(at_port(self.local, wanted)).ok();
            *source = Source { port: wanted, socket, ..Source::default() };
        }
        if source.socket.is_some() { wanted } else { self.local.port() }
    }

    /// Sends `pieces`, joined and cut into datagrams of `segment_bytes`. What the kernel refuses is
    /// counted, and is then a loss like any other.
    pub(super) fn send_batch(&mut self, path: &Path, pieces: &[IoSlice<'_>], segment_bytes: usize) {
        let count = pieces.iter().map(|piece| piece.len()).sum::<usize>().div_ceil(segment_bytes);
        self.sends_without_gso = self.sends_without_gso.saturating_sub(1);
        match self.send(path, pieces, (count > 1).then_some(segment_bytes as u16)) {
            Ok(()) => self.refusals.taken(path.to, segment_bytes, count),
            // A firewall sees the batch as one long packet. And the last datagram may be short enough
            // for a link that the others are too long for.
            Err(errno) if count > 1 && !is_congestion(errno) => {
                // If single datagrams fail too, the fault is this peer's route and not GSO.
                if self.send_singly(path, pieces, segment_bytes) {
                    self.sends_without_gso = SENDS_WITHOUT_GSO;
                    self.refusals.segmentation_refused(errno);
                }
            }
            Err(errno) => self.refusals.refused(path.to, segment_bytes, count, errno),
        }
    }

    /// Returns whether the kernel took them all.
    #[cold]
    fn send_singly(&mut self, path: &Path, pieces: &[IoSlice<'_>], segment_bytes: usize) -> bool {
        let bytes: Vec<u8> = pieces.iter().flat_map(|piece| piece.iter().copied()).collect();
        let mut took_all = true;
        for datagram in bytes.chunks(segment_bytes) {
            match self.send(path, &[IoSlice::new(datagram)], None) {
                Ok(()) => self.refusals.taken(path.to, datagram.len(), 1),
                Err(errno) => {
                    self.refusals.refused(path.to, datagram.len(), 1, errno);
                    took_all = false;
                }
            }
        }
        took_all
    }

    fn send(
        &mut self,
        &Path { from, to, traffic_class }: &Path,
        pieces: &[IoSlice<'_>],
        segment_bytes: Option<u16>,
    ) -> nix::Result<()> {
        let (port, names_source) =
            (self.source_port(from.port()), self.local.ip().is_unspecified());
        let source = &mut self.sources[usize::from(port) % SOURCE_SOCKETS];
        let is_listener = port == self.local.port();
        // A connected listener would hear no other peer, and connecting would fix the source address.
        if !is_listener && !names_source {
            source.adapt_to(to, traffic_class);
        }
        let (is_connected, usual_class) = match is_listener {
            true => (false, 0),
            false => (source.connected_to == Some(to), source.traffic_class),
        };
        let socket = source.socket.as_ref().filter(|_| !is_listener).unwrap_or(&self.listener);
        if let ([only], None, true) =
            (pieces, segment_bytes, is_connected && traffic_class == usual_class)
            && rustix::net::send(socket, only, SendFlags::empty()).is_ok()
        {
            return Ok(());
        }

        let (segment, wide_class) = (segment_bytes.unwrap_or(0), i32::from(traffic_class));
        let (ipv4, ipv6);
        let (source_address, class) = match from {
            SocketAddr::V4(from) => {
                let ipi_addr = libc::in_addr { s_addr: from.ip().to_bits().to_be() };
                ipv4 = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: ipi_addr, ipi_addr };
                (ControlMessage::Ipv4PacketInfo(&ipv4), ControlMessage::Ipv4Tos(&traffic_class))
            }
            SocketAddr::V6(from) => {
                let ipi6_addr = libc::in6_addr { s6_addr: from.ip().octets() };
                ipv6 = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: 0 };
                (ControlMessage::Ipv6PacketInfo(&ipv6), ControlMessage::Ipv6TClass(&wide_class))
            }
        };
        let mut messages = [ControlMessage::UdpGsoSegments(&segment); 3];
        let mut count = usize::from(segment_bytes.is_some());
        for (is_needed, message) in
            [(names_source, source_address), (traffic_class != usual_class, class)]
        {
            messages[count] = message;
            count += usize::from(is_needed);
        }
        let to = (!is_connected).then(|| SockaddrStorage::from(to));
        let send = || {
            sendmsg(socket.as_raw_fd(), pieces, &messages[..count], MsgFlags::empty(), to.as_ref())
        };
        match send() {
            // A second try would only hear the firewall's own ICMP message.
            Err(Errno::EPERM) => Err(Errno::EPERM),
            // A connected socket fails one send for an ICMP message about an earlier one.
            Err(_) if !is_listener && source.connected_to.is_some() => send().map(drop),
            sent => sent.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    use super::super::binding::bind;
    use super::*;

    const SEGMENT_BYTES: usize = 100;

    fn on_loopback() -> Sockets {
        Sockets::new(bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap())
    }

    /// Sends `len_bytes` from the block's second port, and returns how many datagrams were refused.
    fn send(sockets: &mut Sockets, to: SocketAddr, len_bytes: usize, segment_bytes: usize) -> u64 {
        let from = at_port(sockets.local, sockets.local.port() + 1);
        let bytes = vec![0; len_bytes];
        sockets.send_batch(
            &Path { from, to, traffic_class: 0 },
            &[IoSlice::new(&bytes)],
            segment_bytes,
        );
        sockets.refusals.datagrams.swap(0, Relaxed)
    }

    fn next_len(socket: &UdpSocket) -> usize {
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        socket.recv(&mut [0; 4096]).unwrap()
    }

    #[test]
    fn a_destination_that_the_kernel_refuses_leaves_gso_on() {
        let (mut sockets, port_zero) = (on_loopback(), (Ipv4Addr::LOCALHOST, 0).into());
        assert_eq!(send(&mut sockets, port_zero, 3 * SEGMENT_BYTES, SEGMENT_BYTES), 3);
        assert_eq!(sockets.max_segments(), GSO_SEGMENTS);
    }

    #[test]
    fn a_batch_that_gso_refuses_goes_as_single_datagrams() {
        let mut sockets = on_loopback();
        let own = sockets.local;
        // More segments than any kernel takes in one send.
        assert_eq!(send(&mut sockets, own, 600 * SEGMENT_BYTES, SEGMENT_BYTES), 0);
        assert_eq!(sockets.max_segments(), 1);
    }

    #[test]
    fn datagrams_over_the_mtu_are_not_fragmented_and_take_no_short_one_with_them() {
        let mut sockets = Sockets::new(bind((Ipv6Addr::LOCALHOST, 0).into()).unwrap());
        for socket in sockets.sources.iter().filter_map(|source| source.socket.as_ref()) {
            set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_MTU, 1280).unwrap();
        }
        let peer = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).unwrap();
        assert_eq!(send(&mut sockets, peer.local_addr().unwrap(), 4010, 2000), 2);
        assert_eq!((next_len(&peer), sockets.max_segments()), (10, GSO_SEGMENTS));
        let told = sockets.refusals.hindrances()[0].to_string();
        assert!(told.contains("raise the link's MTU"), "{told}");
    }

    #[test]
    fn a_peer_that_has_closed_its_port_costs_another_no_datagram() {
        let mut sockets = on_loopback();
        let [gone, other] = [(); 2].map(|()| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let closed = gone.local_addr().unwrap();
        drop(gone);
        for _ in 0..=SENDS_BEFORE_CONNECTING {
            send(&mut sockets, closed, 1, 1);
        }
        assert_eq!(send(&mut sockets, other.local_addr().unwrap(), 7, 7), 0);
        assert_eq!(next_len(&other), 7);
    }
}
