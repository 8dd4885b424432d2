//! The port: which packets are for it, and the headers of those that leave it.

use core::net::{Ipv4Addr, SocketAddrV4};

use uenic_firmware_iface::Counters;
use uenic_transport::receiver::Origin;
use uenic_transport::wire::net::{
    Arp, BROADCAST, Datagram, EchoRequest, Hop, Mac, UDP_PAYLOAD_OFFSET,
};
use uenic_transport::wire::{ParseError, TRAILER_BYTES, UDP_PORT};

use crate::Datapath;
use crate::datapath::{Egress, HEAD_BYTES, HostSpan, PORT_BLOCK_LEN, PortSettings};

/// The owner of the standard port sends from here up: above the range that Linux hands out.
const FIRST_ENTROPY_PORT: u16 = 0xF000;

pub(crate) struct Link {
    port: PortSettings,
    is_routed: bool,
}

/// A frame's headers, as they are being written.
pub(crate) struct Head {
    bytes: [u8; HEAD_BYTES],
    len: usize,
}

impl Head {
    /// Leaves room for the Ethernet, IP and UDP headers, which need the packet's length.
    #[inline]
    pub(crate) fn of_datagram() -> Self {
        Self { bytes: [0; HEAD_BYTES], len: UDP_PAYLOAD_OFFSET }
    }

    /// Adds a header with `emit`, which returns its size.
    #[inline]
    pub(crate) fn push(&mut self, emit: impl FnOnce(&mut [u8]) -> usize) {
        self.len += emit(&mut self.bytes[self.len..]);
    }
}

/// Where a datagram goes, and by which path.
pub(crate) struct Route {
    pub(crate) to: SocketAddrV4,
    pub(crate) mac: Mac,
    pub(crate) source_port: u16,
}

#[inline]
pub(crate) fn count_frame_sent(counters: &mut Counters, frame_bytes: usize) {
    counters.tx_pkts += 1;
    counters.tx_bytes += frame_bytes as u64;
}

#[inline]
fn is_unicast(ip: Ipv4Addr) -> bool {
    !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast())
}

impl Link {
    pub(crate) fn of<D: Datapath>(datapath: &D) -> Self {
        Self { port: datapath.port(), is_routed: D::ROUTED }
    }

    /// The port that a host which sent from `source_port` listens on. Replies do not swap ports,
    /// so both ends must use the standard port, or both a block.
    #[inline]
    fn listening_port(&self, source_port: u16) -> u16 {
        if self.port.port_block.is_some() { source_port & !(PORT_BLOCK_LEN - 1) } else { UDP_PORT }
    }

    pub(crate) fn can_reach(&self, peer: SocketAddrV4) -> bool {
        is_unicast(*peer.ip()) && peer.port() == self.listening_port(peer.port())
    }

    /// The link address for `ip`, where none need be asked for.
    pub(crate) fn known_mac(&self, ip: Ipv4Addr) -> Option<Mac> {
        (self.is_routed || ip == self.port.ip).then_some(self.port.mac)
    }

    #[inline]
    fn is_for_us(&self, hop: &Hop, destination: Ipv4Addr) -> bool {
        hop.destination == self.port.mac
            && destination == self.port.ip
            && !destination.is_unspecified()
    }

    /// Where a datagram came from, if it is Ultra Ethernet for this port.
    #[inline]
    pub(crate) fn origin_of(&self, hop: &Hop, datagram: &Datagram) -> Option<Origin> {
        let Datagram { source, destination, congestion_marked, .. } = *datagram;
        let is_ours = self.is_routed
            || self.is_for_us(hop, *destination.ip()) && destination.port() == UDP_PORT;
        let peer = SocketAddrV4::new(*source.ip(), self.listening_port(source.port()));
        (is_ours && is_unicast(*source.ip())).then_some(Origin {
            peer,
            mac: hop.source,
            entropy: source.port(),
            congestion_marked,
        })
    }

    /// The route for one of our own entropy values.
    #[inline]
    pub(crate) fn route(&self, to: SocketAddrV4, mac: Mac, entropy: u16) -> Route {
        let source_port = match self.port.port_block {
            Some(first) => first | (entropy % PORT_BLOCK_LEN),
            None => FIRST_ENTROPY_PORT | entropy,
        };
        Route { to, mac, source_port }
    }

    /// The route for an answer, which repeats as much of the entropy as our ports can.
    #[inline]
    pub(crate) fn route_back(&self, origin: &Origin) -> Route {
        match self.port.port_block {
            Some(_) => self.route(origin.peer, origin.mac, origin.entropy),
            None => Route { to: origin.peer, mac: origin.mac, source_port: origin.entropy },
        }
    }

    /// Puts the lower headers in front of those in `head`, and counts the frame.
    #[inline]
    pub(crate) fn address<'a>(
        &self,
        route: &Route,
        head: &'a mut Head,
        payload: HostSpan,
        counters: &mut Counters,
    ) -> (&'a [u8], Egress) {
        let frame_bytes = head.len + payload.len_bytes as usize + TRAILER_BYTES;
        let datagram = Datagram {
            source: SocketAddrV4::new(self.port.ip, route.source_port),
            destination: route.to,
            payload_bytes: (frame_bytes - UDP_PAYLOAD_OFFSET) as u16,
            congestion_marked: false,
        };
        datagram.emit(&Hop { source: self.port.mac, destination: route.mac }, &mut head.bytes);
        count_frame_sent(counters, frame_bytes);
        (
            &head.bytes[..head.len],
            Egress { seal: true, loop_back: !self.is_routed && *route.to.ip() == self.port.ip },
        )
    }

    fn send_arp(
        &self,
        target_ip: Ipv4Addr,
        target_mac: Option<Mac>,
        counters: &mut Counters,
        datapath: &mut impl Datapath,
    ) {
        let arp = Arp {
            is_request: target_mac.is_none(),
            sender_mac: self.port.mac,
            sender_ip: self.port.ip,
            target_mac: target_mac.unwrap_or_default(),
            target_ip,
        };
        let mut frame = [0; HEAD_BYTES];
        let len = arp.emit(&mut frame);
        count_frame_sent(counters, len);
        datapath.reply(&frame[..len], Egress::default());
    }

    pub(crate) fn ask_for_mac(
        &self,
        ip: Ipv4Addr,
        counters: &mut Counters,
        datapath: &mut impl Datapath,
    ) {
        self.send_arp(ip, None, counters, datapath);
    }

    /// Answers a query for our address. Returns the sender, if the packet was meant for us.
    pub(crate) fn handle_arp(
        &self,
        hop: &Hop,
        arp: &Arp,
        counters: &mut Counters,
        datapath: &mut impl Datapath,
    ) -> Option<(SocketAddrV4, Mac)> {
        let is_addressed = [BROADCAST, self.port.mac].contains(&hop.destination);
        if !is_addressed
            || arp.target_ip != self.port.ip
            || self.port.ip.is_unspecified()
            || arp.sender_mac[0] & 1 == 1
        {
            return None;
        }
        if arp.is_request {
            self.send_arp(arp.sender_ip, Some(arp.sender_mac), counters, datapath);
        }
        Some((SocketAddrV4::new(arp.sender_ip, UDP_PORT), arp.sender_mac))
    }

    /// Answers a ping that fits in `head`: the firmware sees no more of a frame than that.
    pub(crate) fn handle_ping(
        &self,
        hop: &Hop,
        ping: &EchoRequest,
        head: &mut [u8],
        counters: &mut Counters,
        datapath: &mut impl Datapath,
    ) -> Result<(), ParseError> {
        if !self.is_for_us(hop, ping.destination) || !is_unicast(ping.source) {
            return Err(ParseError::Foreign);
        }
        let len =
            ping.answer_in_place(&Hop { source: self.port.mac, destination: hop.source }, head)?;
        count_frame_sent(counters, len);
        datapath.reply(&head[..len], Egress::default());
        Ok(())
    }
}
