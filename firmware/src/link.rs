//! The port: which packets are for it, and the headers of those that leave it.

use uenic_firmware_iface::Counters;
use uenic_transport::receiver::Origin;
use uenic_transport::sender::Route;
use uenic_transport::wire::envelope::{Envelope, HostAddress, Letterhead, LinkAddress};
use uenic_transport::wire::net::{DSCP_SHIFT, Ip, udp_payload_offset};
use uenic_transport::wire::pds::Header;
use uenic_transport::wire::ses::Semantic;
use uenic_transport::wire::{Out, TRAILER_BYTES, UDP_PORT};

use crate::Datapath;
use crate::datapath::{Egress, Headers, HostSpan, PORT_BLOCK_LEN, PortSettings};

/// The owner of the standard port sends from here up: above the range that Linux hands out.
const FIRST_ENTROPY_PORT: u16 = 0xF000;

/// ECT(0), which lets a switch mark a data packet.
const ECN_CAPABLE: u8 = 0b10;

pub(crate) struct Link {
    pub(crate) port: PortSettings,
    /// The port's own addresses again, in the form that packets are compared with.
    mac: LinkAddress,
    /// Zero if it has none.
    ipv4: u32,
    /// [`outer_bytes`] of the port's own address.
    outer_bytes: u32,
    pub(crate) is_routed: bool,
    pub(crate) gateway_mac: Option<LinkAddress>,
    /// Of data packets, and of all others.
    dscp: (u8, u8),
    data: Letterhead,
    control: Letterhead,
}

/// All the headers of a packet.
pub(crate) struct Packet<'a> {
    link: &'a Link,
    route: Route<&'a HostAddress>,
    source_port: u16,
    payload_bytes: u32,
    pds: &'a Header,
    semantic: Semantic<'a>,
}

impl Headers for Packet<'_> {
    #[inline(always)]
    fn len_bytes(&self) -> usize {
        udp_payload_offset(self.route.to.ip.is_ipv6()) + self.transport_bytes()
    }

    #[inline(always)]
    fn write(&self, out: &mut impl Out) {
        let Self { link, route, source_port, .. } = *self;
        let letterhead = if self.pds.is_data() { &link.data } else { &link.control };
        let udp_payload_bytes =
            (self.transport_bytes() + TRAILER_BYTES) as u32 + self.payload_bytes;
        letterhead.write(source_port, route.mac, route.to, udp_payload_bytes, out);
        self.pds.write(out);
        self.semantic.write(out);
    }
}

/// A packet that is written by one copy of the code, wherever it is sent from.
struct AnyPacket<'a>(&'a Packet<'a>);

impl Headers for AnyPacket<'_> {
    #[inline(never)]
    fn len_bytes(&self) -> usize {
        self.0.len_bytes()
    }

    #[inline(never)]
    fn write(&self, out: &mut impl Out) {
        self.0.write(out);
    }
}

impl Packet<'_> {
    /// Sends it the general way, and returns the frame's size. Without a payload it is fenced.
    #[inline(never)]
    pub(crate) fn send<D: Datapath>(&self, payload: Option<HostSpan>, datapath: &mut D) -> u32 {
        let (head, egress) = (AnyPacket(self), self.egress::<D>());
        match payload {
            Some(payload) => datapath.transmit_words(&head, payload, egress),
            None => datapath.reply_words(&head, egress),
        }
        (head.len_bytes() + TRAILER_BYTES) as u32 + self.payload_bytes
    }

    #[inline(always)]
    fn transport_bytes(&self) -> usize {
        self.pds.len_bytes() + self.semantic.len_bytes()
    }

    #[inline(always)]
    pub(crate) fn frame_bytes<D: Datapath>(&self) -> u32 {
        let outer_bytes = match D::ROUTED {
            true => outer_bytes(&self.route.to.ip),
            false => self.link.outer_bytes,
        };
        outer_bytes + self.transport_bytes() as u32 + self.payload_bytes
    }

    #[inline(always)]
    pub(crate) fn egress<D: Datapath>(&self) -> Egress {
        let HostAddress { ip, domain, .. } = self.route.to;
        Egress {
            seal: true,
            loop_back: !D::ROUTED && *ip == self.link.port.ip,
            domain: *domain as u8,
        }
    }
}

/// The size of a frame for `ip`, without what lies between its UDP header and its trailer.
#[inline(always)]
fn outer_bytes(ip: &Ip) -> u32 {
    (udp_payload_offset(ip.is_ipv6()) + TRAILER_BYTES) as u32
}

#[inline(always)]
pub(crate) fn count_frame_sent(counters: &mut Counters, frame_bytes: u32) {
    counters.tx_pkts += 1;
    counters.tx_bytes += u64::from(frame_bytes);
}

impl Link {
    /// Reads the port's settings.
    #[inline(never)]
    pub(crate) fn of<D: Datapath>(datapath: &D, dscp: (u8, u8)) -> Self {
        let port = datapath.port();
        let (mac, ipv4) =
            (port.mac.into(), if port.ip.is_ipv6() { 0 } else { port.ip.last_word() });
        let (data, control) = Default::default();
        let mut link = Self {
            port,
            mac,
            ipv4,
            outer_bytes: outer_bytes(&port.ip),
            is_routed: D::ROUTED,
            gateway_mac: None,
            dscp,
            data,
            control,
        };
        link.set_dscp(dscp);
        link
    }

    pub(crate) fn dscp(&self) -> (u8, u8) {
        self.dscp
    }

    pub(crate) fn set_dscp(&mut self, dscp: (u8, u8)) {
        let letterhead =
            |dscp, ecn| Letterhead::new(self.mac, &self.port.ip, dscp << DSCP_SHIFT | ecn);
        (self.data, self.control, self.dscp) =
            (letterhead(dscp.0, ECN_CAPABLE), letterhead(dscp.1, 0), dscp);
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
        peer.ip.is_unicast()
            && (D::ROUTED || peer.ip.is_ipv6() == self.port.ip.is_ipv6())
            && peer.port == self.listening_port::<D>(peer.port)
    }

    #[inline(always)]
    fn is_for_us(&self, mac: LinkAddress, ip: Ip) -> bool {
        mac == self.mac
            && match ip.is_ipv6() {
                true => ip == self.port.ip,
                false => ip.last_word() == self.ipv4 && self.ipv4 != 0,
            }
    }

    /// Where a datagram came from, if it is Ultra Ethernet for this port.
    #[inline(always)]
    pub(crate) fn origin_of<D: Datapath>(&self, envelope: &Envelope) -> Option<Origin> {
        let Envelope { source, destination, .. } = *envelope;
        let is_ours = D::ROUTED
            || self.is_for_us(envelope.destination_mac, destination.ip)
                && destination.port == UDP_PORT;
        is_ours.then_some(Origin {
            peer: HostAddress::new(source.ip, self.listening_port::<D>(source.port)),
            mac: envelope.source_mac,
            entropy: source.port,
            congestion_marked: envelope.is_congestion_marked(),
        })
    }

    /// A packet that leaves by one of our own entropy values.
    #[inline(always)]
    pub(crate) fn packet<'a, D: Datapath>(
        &'a self,
        route: Route<&'a HostAddress>,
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
        origin: &'a Origin,
        pds: &'a Header,
        semantic: Semantic<'a>,
        payload_bytes: u32,
    ) -> Packet<'a> {
        let route = Route { to: &origin.peer, mac: origin.mac, entropy: origin.entropy };
        let mut packet = self.packet::<D>(route, pds, semantic, payload_bytes);
        if self.port_block::<D>().is_none() {
            packet.source_port = origin.entropy;
        }
        packet
    }
}
