//! The port: which packets are for it, and the headers of those that leave it.

use core::net::Ipv4Addr;

use uenic_firmware_iface::Counters;
use uenic_transport::receiver::Origin;
use uenic_transport::sender::Route;
use uenic_transport::wire::envelope::{Envelope, HostAddress, Letterhead, LinkAddress};
use uenic_transport::wire::net::{Arp, BROADCAST, EchoRequest, Hop, Mac, UDP_PAYLOAD_OFFSET};
use uenic_transport::wire::pds::Header;
use uenic_transport::wire::ses::Semantic;
use uenic_transport::wire::{Out, ParseError, TRAILER_BYTES, UDP_PORT};

use crate::Datapath;
use crate::datapath::{Egress, HEAD_BYTES, Headers, PORT_BLOCK_LEN, PortSettings};

/// The owner of the standard port sends from here up: above the range that Linux hands out.
const FIRST_ENTROPY_PORT: u16 = 0xF000;

pub(crate) struct Link {
    port: PortSettings,
    /// The port's own addresses again, in the form that packets are compared with.
    mac: LinkAddress,
    ip: u32,
    is_routed: bool,
    gateway_mac: Option<LinkAddress>,
    /// Of data packets, and of all others.
    dscp: (u8, u8),
    data: Letterhead,
    control: Letterhead,
}

/// All the headers of a packet.
pub(crate) struct Packet<'a> {
    link: &'a Link,
    route: Route,
    source_port: u16,
    payload_bytes: u32,
    pds: &'a Header,
    semantic: Semantic<'a>,
}

impl Headers for Packet<'_> {
    #[inline(always)]
    fn len_bytes(&self) -> usize {
        UDP_PAYLOAD_OFFSET + self.pds.len_bytes() + self.semantic.len_bytes()
    }

    #[inline(always)]
    fn write(&self, out: &mut impl Out) {
        let Self { link, route, source_port, .. } = *self;
        let letterhead = if self.pds.is_data() { &link.data } else { &link.control };
        let udp_payload_bytes = self.frame_bytes() - UDP_PAYLOAD_OFFSET as u32;
        letterhead.write(source_port, route.mac, route.to, udp_payload_bytes, out);
        self.pds.write(out);
        self.semantic.write(out);
    }
}

impl Packet<'_> {
    #[inline(always)]
    pub(crate) fn frame_bytes(&self) -> u32 {
        (self.len_bytes() + TRAILER_BYTES) as u32 + self.payload_bytes
    }

    #[inline(always)]
    pub(crate) fn egress<D: Datapath>(&self) -> Egress {
        Egress { seal: true, loop_back: !D::ROUTED && self.route.to.ip == self.link.ip }
    }
}

#[inline(always)]
pub(crate) fn count_frame_sent(counters: &mut Counters, frame_bytes: u32) {
    counters.tx_pkts += 1;
    counters.tx_bytes += u64::from(frame_bytes);
}

pub(crate) fn is_unicast(ip: impl Into<Ipv4Addr>) -> bool {
    let ip = ip.into();
    !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast())
}

impl Link {
    /// Reads the port's settings.
    #[inline(never)]
    pub(crate) fn of<D: Datapath>(datapath: &D, dscp: (u8, u8)) -> Self {
        let port = datapath.port();
        let (mac, ip) = (port.mac.into(), port.ip.to_bits());
        let (data, control) = Default::default();
        let mut link =
            Self { port, mac, ip, is_routed: D::ROUTED, gateway_mac: None, dscp, data, control };
        link.set_dscp(dscp);
        link
    }

    pub(crate) fn dscp(&self) -> (u8, u8) {
        self.dscp
    }

    pub(crate) fn set_dscp(&mut self, dscp: (u8, u8)) {
        let letterhead = |dscp| Letterhead::new(self.mac, self.ip, dscp);
        (self.data, self.control, self.dscp) = (letterhead(dscp.0), letterhead(dscp.1), dscp);
    }

    /// Only a process that shares its host's addresses has a block of ports.
    #[inline(always)]
    fn port_block<D: Datapath>(&self) -> Option<u16> {
        self.port.port_block.filter(|_| D::ROUTED)
    }

    /// The port that a host which sent from `source_port` listens on. Replies do not swap ports,
    /// so both ends must use the standard port, or both a block.
    #[inline(always)]
    fn listening_port<D: Datapath>(&self, source_port: u16) -> u16 {
        self.port_block::<D>().map_or(UDP_PORT, |_| source_port & !(PORT_BLOCK_LEN - 1))
    }

    pub(crate) fn can_reach<D: Datapath>(&self, peer: HostAddress) -> bool {
        is_unicast(peer.ip) && peer.port == self.listening_port::<D>(peer.port)
    }

    /// The link address for `ip`, where none need be asked for.
    pub(crate) fn known_mac(&self, ip: u32) -> Option<LinkAddress> {
        let behind_gateway = self.gateway_mac.filter(|_| self.router_to(ip).is_some());
        (self.is_routed || ip == self.ip).then_some(self.mac).or(behind_gateway)
    }

    /// The router that packets for `ip` go to, unless they go straight there.
    pub(crate) fn router_to(&self, ip: u32) -> Option<Ipv4Addr> {
        let is_outside = (ip ^ self.ip).leading_zeros() < self.port.prefix_len.min(32).into();
        self.port.gateway.filter(|_| is_outside && !self.is_routed)
    }

    /// Takes note of a neighbour's address. Returns whether it is the gateway's, and news.
    pub(crate) fn learn_gateway(&mut self, ip: Ipv4Addr, mac: LinkAddress) -> bool {
        self.port.gateway == Some(ip) && self.gateway_mac.replace(mac) != Some(mac)
    }

    #[inline(always)]
    fn is_for_us(&self, mac: LinkAddress, ip: u32) -> bool {
        mac == self.mac && ip == self.ip && ip != 0
    }

    /// Where a datagram came from, if it is Ultra Ethernet for this port.
    #[inline(always)]
    pub(crate) fn origin_of<D: Datapath>(&self, envelope: &Envelope) -> Option<Origin> {
        let Envelope { source, destination, .. } = *envelope;
        let is_ours = D::ROUTED
            || self.is_for_us(envelope.destination_mac, destination.ip)
                && destination.port == UDP_PORT;
        is_ours.then_some(Origin {
            peer: HostAddress { ip: source.ip, port: self.listening_port::<D>(source.port) },
            mac: envelope.source_mac,
            entropy: source.port,
            congestion_marked: envelope.is_congestion_marked(),
        })
    }

    /// A packet that leaves by one of our own entropy values.
    #[inline(always)]
    pub(crate) fn packet<'a, D: Datapath>(
        &'a self,
        route: Route,
        pds: &'a Header,
        semantic: Semantic<'a>,
        payload_bytes: u32,
    ) -> Packet<'a> {
        let source_port = match self.port_block::<D>() {
            Some(first) => first | (route.entropy % PORT_BLOCK_LEN),
            None => FIRST_ENTROPY_PORT | route.entropy,
        };
        Packet { link: self, route, source_port, payload_bytes, pds, semantic }
    }

    /// An answer, which repeats as much of the entropy as our ports can.
    #[inline(always)]
    pub(crate) fn answer<'a, D: Datapath>(
        &'a self,
        origin: &Origin,
        pds: &'a Header,
        semantic: Semantic<'a>,
        payload_bytes: u32,
    ) -> Packet<'a> {
        let route = Route { to: origin.peer, mac: origin.mac, entropy: origin.entropy };
        let mut packet = self.packet::<D>(route, pds, semantic, payload_bytes);
        if self.port_block::<D>().is_none() {
            packet.source_port = origin.entropy;
        }
        packet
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
        count_frame_sent(counters, len as u32);
        datapath.reply_words(&frame[..len], Egress::default());
    }

    /// Asks for the address of the next hop to `ip`.
    pub(crate) fn ask_for_mac(
        &self,
        ip: u32,
        counters: &mut Counters,
        datapath: &mut impl Datapath,
    ) {
        if !self.is_routed && ip != self.ip {
            self.send_arp(self.router_to(ip).unwrap_or(ip.into()), None, counters, datapath);
        }
    }

    /// Answers a query for our address. Returns whether the packet was meant for us.
    pub(crate) fn handle_arp(
        &self,
        hop: &Hop,
        arp: &Arp,
        counters: &mut Counters,
        datapath: &mut impl Datapath,
    ) -> bool {
        let is_for_us = [BROADCAST, self.port.mac].contains(&hop.destination)
            && arp.target_ip == self.port.ip
            && !self.port.ip.is_unspecified()
            && arp.sender_mac[0] & 1 == 0;
        if is_for_us && arp.is_request {
            self.send_arp(arp.sender_ip, Some(arp.sender_mac), counters, datapath);
        }
        is_for_us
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
        if !self.is_for_us(hop.destination.into(), ping.destination.into())
            || !is_unicast(ping.source)
        {
            return Err(ParseError::Foreign);
        }
        let len =
            ping.answer_in_place(&Hop { source: self.port.mac, destination: hop.source }, head)?;
        count_frame_sent(counters, len as u32);
        datapath.reply_words(&head[..len], Egress::default());
        Ok(())
    }
}
