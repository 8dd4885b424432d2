//! The Ethernet, IP and UDP headers of a well-formed packet, as words.
//!
//! Two bytes of padding come first, which aligns everything from the IP header on.

use core::net::SocketAddr;

use super::net::ip::{IPV6_CLASS_SHIFT, IpStart, PROTOCOL_UDP};
use super::net::{
    ECN_CONGESTION, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Ip, Mac, UDP_BYTES, udp_payload_offset,
};
use super::{Out, halves, word};

/// The padding before the Ethernet header.
pub const PADDING_BYTES: usize = 2;

/// The size of an envelope, with its padding.
#[inline(always)]
const fn words(is_ipv6: bool) -> usize {
    (PADDING_BYTES + udp_payload_offset(is_ipv6)) / 4
}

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

/// An IP address and a UDP port, as numbers.
#[derive(Clone, Copy, Debug, Default, Eq)]
#[repr(C)]
pub struct HostAddress {
    /// The address.
    pub ip: Ip,
    /// The port.
    pub port: u16,
    /// The datapath's number for the secure domain that the host is met in; 0 in clear. In another
    /// domain it is another peer, so that no packet can touch a context outside its own.
    pub domain: u16,
}

impl PartialEq for HostAddress {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        // One load and one comparison serve for both.
        let rest = |address: &Self| word(address.domain, address.port);
        self.ip == other.ip && rest(self) == rest(other)
    }
}

impl HostAddress {
    /// In clear.
    #[inline(always)]
    pub const fn new(ip: Ip, port: u16) -> Self {
        Self { ip, port, domain: 0 }
    }

    /// From an IPv6 address, or an IPv4 address mapped into one.
    #[inline]
    pub fn from_octets(ip: [u8; 16], port: u16) -> Self {
        Self::new(Ip::from_octets(&ip), port)
    }

    /// The inverse of [`from_octets`](Self::from_octets).
    #[inline(always)]
    pub fn octets(&self) -> [u8; 16] {
        self.ip.octets()
    }

    /// A key for an [`Index`](crate::storage::Index). It is the same in every domain.
    #[inline(always)]
    pub fn key(&self) -> u32 {
        self.ip.digest() ^ u32::from(self.port) << 16
    }
}

impl From<SocketAddr> for HostAddress {
    #[inline]
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().into(), address.port())
    }
}

impl From<HostAddress> for SocketAddr {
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
    /// Reads the headers of a frame that is known to be well-formed, and returns the words after.
    #[inline(always)]
    pub fn read<const N: usize>(head: &[u32; N], is_ipv6: bool) -> (Self, &[u32]) {
        const { assert!(N >= words(true)) }
        let (source, destination, traffic_class) = if is_ipv6 {
            let address = |at: usize| Ip::v6([head[at], head[at + 1], head[at + 2], head[at + 3]]);
            (address(6), address(10), head[4] >> IPV6_CLASS_SHIFT)
        } else {
            (Ip::v4(head[7]), Ip::v4(head[8]), head[4] >> 16)
        };
        let end = words(is_ipv6);
        let (source_port, destination_port) = halves(head[end - 2]);
        let envelope = Self {
            destination_mac: LinkAddress { high: halves(head[0]).1, low: head[1] },
            source_mac: LinkAddress { high: halves(head[2]).0, low: head[2] << 16 | head[3] >> 16 },
            source: HostAddress::new(source, source_port),
            destination: HostAddress::new(destination, destination_port),
            traffic_class: traffic_class as u8,
            payload_bytes: (head[end - 1] >> 16).wrapping_sub(UDP_BYTES as u32),
        };
        (envelope, &head[end..])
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
    ip: IpStart,
}

impl Letterhead {
    /// For a port's addresses, and a traffic class.
    pub fn new(mac: LinkAddress, ip: &Ip, traffic_class: u8) -> Self {
        let ((middle, low), high) = (halves(mac.low), mac.high);
        let mac_and_type = [word(high, middle), word(low, ETHERTYPE_IPV4)];
        Self { mac_and_type, ip: IpStart::new(ip, PROTOCOL_UDP, traffic_class) }
    }

    /// Writes an envelope for `payload_bytes`, trailer included, in the version of IP that `to` has.
    /// The UDP checksum is zero.
    #[inline(always)]
    pub fn write(
        &self,
        source_port: u16,
        mac: LinkAddress,
        to: &HostAddress,
        payload_bytes: u32,
        out: &mut impl Out,
    ) {
        let udp_bytes = UDP_BYTES as u32 + payload_bytes;
        out.put(mac.high.into());
        out.put(mac.low);
        out.put(self.mac_and_type[0]);
        if to.ip.is_ipv6() {
            core::hint::cold_path();
            out.put(self.mac_and_type[1] ^ u32::from(ETHERTYPE_IPV4 ^ ETHERTYPE_IPV6));
            self.ip.write_ipv6(&to.ip, PROTOCOL_UDP, udp_bytes, out);
        } else {
            out.put(self.mac_and_type[1]);
            self.ip.write_ipv4(&to.ip, PROTOCOL_UDP, udp_bytes, out);
        }
        out.put_halves(source_port, to.port);
        out.put(udp_bytes << 16);
    }
}
