//! The Ethernet, IPv4 and UDP headers of a well-formed packet, as words.
//!
//! Two bytes of padding come first, which aligns everything from the IP header on.

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};

use super::net::{
    DSCP_SHIFT, ECN_CONGESTION, ETHERTYPE_IPV4, Ipv4Start, Mac, PROTOCOL_UDP, UDP_BYTES,
    UDP_PAYLOAD_OFFSET,
};
use super::{Out, halves, word};

/// The padding before the Ethernet header.
pub const PADDING_BYTES: usize = 2;
/// The size of an envelope, with its padding.
pub const WORDS: usize = (PADDING_BYTES + UDP_PAYLOAD_OFFSET) / 4;

/// An Ethernet address, as numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkAddress {
    high: u16,
    low: u32,
}

impl From<Mac> for LinkAddress {
    #[inline]
    fn from([a, b, low @ ..]: Mac) -> Self {
        Self { high: u16::from_be_bytes([a, b]), low: u32::from_be_bytes(low) }
    }
}

impl From<LinkAddress> for Mac {
    fn from(address: LinkAddress) -> Self {
        let ([a, b], [c, d, e, f]) = (address.high.to_be_bytes(), address.low.to_be_bytes());
        [a, b, c, d, e, f]
    }
}

/// An IPv4 address and a UDP port, as numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostAddress {
    /// The address.
    pub ip: u32,
    /// The port.
    pub port: u16,
}

impl HostAddress {
    /// From an IPv6 address, or an IPv4 address mapped into one. `None` if it is of a kind that is
    /// not spoken here.
    pub fn from_octets(ip: [u8; 16], port: u16) -> Option<Self> {
        Some(Self { ip: Ipv6Addr::from(ip).to_ipv4_mapped()?.into(), port })
    }

    /// The inverse of [`from_octets`](Self::from_octets).
    #[inline(always)]
    pub fn octets(&self) -> [u8; 16] {
        Ipv4Addr::from_bits(self.ip).to_ipv6_mapped().octets()
    }

    /// A key for an [`Index`](crate::storage::Index).
    #[inline(always)]
    pub fn key(&self) -> u32 {
        self.ip ^ u32::from(self.port) << 16
    }
}

impl From<SocketAddrV4> for HostAddress {
    #[inline]
    fn from(address: SocketAddrV4) -> Self {
        Self { ip: address.ip().to_bits(), port: address.port() }
    }
}

impl From<HostAddress> for SocketAddrV4 {
    #[inline]
    fn from(address: HostAddress) -> Self {
        Self::new(address.ip.into(), address.port)
    }
}

/// All that comes before a UDP payload, as it arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Who sent the frame.
    pub source_mac: LinkAddress,
    /// Who the frame is for.
    pub destination_mac: LinkAddress,
    /// Its port is the entropy value.
    pub source: HostAddress,
    /// Where the packet goes.
    pub destination: HostAddress,
    /// The DSCP, and below it the two bits of ECN.
    pub traffic_class: u8,
    /// What follows the UDP header, trailer included.
    pub payload_bytes: u32,
}

impl Envelope {
    /// Reads the headers of a frame that is known to be well-formed.
    #[inline(always)]
    pub fn read(words: &[u32; WORDS]) -> Self {
        let [to_high, to_low, from_high, from_low, ip_start, _, _, source, destination, ports, udp] =
            *words;
        let (source_port, destination_port) = halves(ports);
        Self {
            destination_mac: LinkAddress { high: halves(to_high).1, low: to_low },
            source_mac: LinkAddress {
                high: halves(from_high).0,
                low: from_high << 16 | from_low >> 16,
            },
            source: HostAddress { ip: source, port: source_port },
            destination: HostAddress { ip: destination, port: destination_port },
            traffic_class: (ip_start >> 16) as u8,
            payload_bytes: (udp >> 16).wrapping_sub(UDP_BYTES as u32),
        }
    }

    /// Whether a switch marked the packet with ECN.
    #[inline(always)]
    pub fn is_congestion_marked(&self) -> bool {
        self.traffic_class & ECN_CONGESTION == ECN_CONGESTION
    }
}

/// What all the packets of one class from one port have in common, ready to be written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Letterhead {
    mac_and_type: [u32; 2],
    ip: Ipv4Start,
}

impl Letterhead {
    /// For a port's addresses, and a DSCP.
    pub fn new(mac: LinkAddress, ip: u32, dscp: u8) -> Self {
        let ((middle, low), high) = (halves(mac.low), mac.high);
        let mac_and_type = [word(high, middle), word(low, ETHERTYPE_IPV4)];
        Self { mac_and_type, ip: Ipv4Start::new(ip, PROTOCOL_UDP, dscp << DSCP_SHIFT) }
    }

    /// Writes an envelope for `payload_bytes`, trailer included. The UDP checksum is zero.
    #[inline(always)]
    pub fn write(
        &self,
        source_port: u16,
        mac: LinkAddress,
        to: HostAddress,
        payload_bytes: u32,
        out: &mut impl Out,
    ) {
        let udp_bytes = UDP_BYTES as u32 + payload_bytes;
        out.put(mac.high.into());
        out.put(mac.low);
        out.put(self.mac_and_type[0]);
        out.put(self.mac_and_type[1]);
        self.ip.write(to.ip, PROTOCOL_UDP, udp_bytes, out);
        out.put_halves(source_port, to.port);
        out.put(udp_bytes << 16);
    }
}
