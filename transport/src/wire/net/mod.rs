//! Ethernet, IPv4 and IPv6, UDP, and what else a port must speak: ARP, neighbour discovery and ping.

mod address;
mod datagram;
mod echo;
pub(super) mod ip;
mod neighbour;

pub use address::Ip;
pub use datagram::{CRC_PREFIX_BYTES, Datagram};
pub use echo::EchoRequest;
use ip::{IpHeader, PROTOCOL_ICMP, PROTOCOL_ICMPV6, PROTOCOL_UDP};
pub use neighbour::Neighbour;
use zerocopy::big_endian::U16;

use super::{ParseError, layout, put, split};

/// The size of an Ethernet header.
pub const ETHERNET_BYTES: usize = 14;
/// The size of an IPv4 header; options are refused.
pub const IPV4_BYTES: usize = 20;
/// The size of an IPv6 header; extension headers are refused.
pub const IPV6_BYTES: usize = 40;
/// The size of a UDP header.
pub const UDP_BYTES: usize = 8;

/// Where the DSCP lies in an IP header's traffic class, above the two bits of ECN.
pub const DSCP_SHIFT: u32 = 2;
/// The two bits of ECN, as a congested switch sets them.
pub const ECN_CONGESTION: u8 = 0b11;

pub(super) const ETHERTYPE_IPV4: u16 = 0x0800;
/// The type of a frame that holds IPv6.
pub const ETHERTYPE_IPV6: u16 = 0x86DD;
const ETHERTYPE_ARP: u16 = 0x0806;

/// An Ethernet address.
pub type Mac = [u8; 6];
/// Reaches every host on the link.
pub const BROADCAST: Mac = [0xFF; 6];

layout!(EthernetLayout { destination: Mac, source: Mac, ethertype: U16 });

/// The size of an IP header.
#[inline(always)]
pub const fn ip_header_bytes(is_ipv6: bool) -> usize {
    if is_ipv6 { IPV6_BYTES } else { IPV4_BYTES }
}

/// Where the UDP payload starts in a frame.
#[inline(always)]
pub const fn udp_payload_offset(is_ipv6: bool) -> usize {
    ETHERNET_BYTES + ip_header_bytes(is_ipv6) + UDP_BYTES
}

/// The two ends of a frame on its link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hop {
    /// Who sent it.
    pub source: Mac,
    /// Who it is for.
    pub destination: Mac,
}

impl Hop {
    #[inline]
    fn emit_for(&self, destination: &Ip, out: &mut [u8]) -> usize {
        self.emit(if destination.is_ipv6() { ETHERTYPE_IPV6 } else { ETHERTYPE_IPV4 }, out)
    }

    #[inline]
    fn emit(&self, ethertype: u16, out: &mut [u8]) -> usize {
        let (destination, source) = (self.destination, self.source);
        put(out, &EthernetLayout { destination, source, ethertype: ethertype.into() })
    }
}

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// A UDP datagram.
    Udp(Datagram),
    /// An address query or answer.
    Neighbour(Neighbour),
    /// A ping.
    EchoRequest(EchoRequest),
}

/// Parses a frame of `frame_bytes` from its first bytes, `head`.
#[inline]
pub fn parse(head: &[u8], frame_bytes: usize) -> Result<(Hop, Content), ParseError> {
    let (ethernet, rest) = split::<EthernetLayout>(head)?;
    let hop = Hop { source: ethernet.source, destination: ethernet.destination };
    let ethertype = ethernet.ethertype.get();
    if ethertype == ETHERTYPE_ARP {
        return Ok((hop, Content::Neighbour(Neighbour::parse_arp(rest)?)));
    }
    let (ip, body) = IpHeader::parse(ethertype, rest, frame_bytes.saturating_sub(ETHERNET_BYTES))?;
    let content = match (ip.protocol, ip.is_ipv6(), body.first()) {
        (PROTOCOL_UDP, ..) => Content::Udp(Datagram::parse(&ip, body)?),
        (PROTOCOL_ICMP, false, Some(&echo::REQUEST))
        | (PROTOCOL_ICMPV6, true, Some(&echo::REQUEST_V6)) => {
            Content::EchoRequest(EchoRequest::new(&ip))
        }
        (PROTOCOL_ICMPV6, true, Some(&(neighbour::SOLICITATION | neighbour::ADVERTISEMENT))) => {
            Content::Neighbour(Neighbour::parse_discovery(&hop, &ip, body)?)
        }
        _ => return Err(ParseError::Foreign),
    };
    Ok((hop, content))
}
