//! Ethernet, ARP, IPv4, ICMP echo and UDP.

use core::net::{Ipv4Addr, SocketAddrV4};

use zerocopy::IntoBytes;
use zerocopy::big_endian::U16;

use super::{ByteOut, Out, ParseError, layout, put, split};

/// The size of an Ethernet header.
pub const ETHERNET_BYTES: usize = 14;
/// The size of an IPv4 header; options are refused.
pub const IPV4_BYTES: usize = 20;
/// The size of a UDP header.
pub const UDP_BYTES: usize = 8;
/// Where the UDP payload starts in a frame.
pub const UDP_PAYLOAD_OFFSET: usize = ETHERNET_BYTES + IPV4_BYTES + UDP_BYTES;
/// The size of a [`Datagram::crc_prefix`].
pub const CRC_PREFIX_BYTES: usize = 16;

/// Where the DSCP lies in an IP header's traffic class, above the two bits of ECN.
pub const DSCP_SHIFT: u32 = 2;

pub(super) const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_ARP: u16 = 0x0806;
const PROTOCOL_ICMP: u8 = 1;
pub(super) const PROTOCOL_UDP: u8 = 17;
const VERSION_4_NO_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
const FRAGMENT_MASK: u16 = 0x3FFF;
pub(super) const ECN_CONGESTION: u8 = 0b11;
const TIME_TO_LIVE: u8 = 64;
const ICMP_ECHO_REQUEST: u8 = 8;
const ICMP_HEADER_BYTES: usize = 8;
/// Ethernet hardware, IPv4 protocol, and their address lengths.
const ARP_FORMAT: [u8; 6] = [0, 1, 8, 0, 6, 4];

/// An Ethernet address.
pub type Mac = [u8; 6];
/// Reaches every host on the link.
pub const BROADCAST: Mac = [0xFF; 6];

layout!(EthernetLayout { destination: Mac, source: Mac, ethertype: U16 });
layout!(ArpLayout {
    format: [u8; 6],
    operation: U16,
    sender_mac: Mac,
    sender_ip: [u8; 4],
    target_mac: Mac,
    target_ip: [u8; 4],
});
layout!(Ipv4Layout {
    version_and_length: u8,
    traffic_class: u8,
    total_bytes: U16,
    identification: U16,
    fragment: U16,
    time_to_live: u8,
    protocol: u8,
    checksum: U16,
    source: [u8; 4],
    destination: [u8; 4],
});
layout!(UdpLayout { source: U16, destination: U16, total_bytes: U16, checksum: U16 });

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
    fn emit(&self, ethertype: u16, out: &mut [u8]) -> usize {
        let (destination, source) = (self.destination, self.source);
        put(out, &EthernetLayout { destination, source, ethertype: ethertype.into() })
    }
}

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// A UDP datagram, whose payload starts at [`UDP_PAYLOAD_OFFSET`].
    Udp(Datagram),
    /// An address query or answer.
    Arp(Arp),
    /// A ping.
    EchoRequest(EchoRequest),
}

/// Parses a frame of `frame_bytes` from its first bytes, `head`.
#[inline]
pub fn parse(head: &[u8], frame_bytes: usize) -> Result<(Hop, Content), ParseError> {
    let (ethernet, rest) = split::<EthernetLayout>(head)?;
    let content = match ethernet.ethertype.get() {
        ETHERTYPE_IPV4 => parse_ipv4(rest, frame_bytes.saturating_sub(ETHERNET_BYTES))?,
        ETHERTYPE_ARP => Content::Arp(Arp::parse(rest)?),
        _ => return Err(ParseError::Foreign),
    };
    Ok((Hop { source: ethernet.source, destination: ethernet.destination }, content))
}

#[inline]
fn parse_ipv4(head: &[u8], available_bytes: usize) -> Result<Content, ParseError> {
    let (ip, rest) = split::<Ipv4Layout>(head)?;
    // The packet ends where IP says: short frames carry Ethernet padding.
    let total_bytes = usize::from(ip.total_bytes.get());
    if ip.version_and_length != VERSION_4_NO_OPTIONS
        || internet_checksum(ip.as_bytes()) != 0
        || ip.fragment.get() & FRAGMENT_MASK != 0
        || !(IPV4_BYTES + UDP_BYTES..=available_bytes).contains(&total_bytes)
    {
        return Err(ParseError::Malformed);
    }
    let (source, destination) = (Ipv4Addr::from(ip.source), Ipv4Addr::from(ip.destination));
    let body_bytes = total_bytes - IPV4_BYTES;
    match ip.protocol {
        PROTOCOL_UDP => {
            let (udp, _) = split::<UdpLayout>(rest)?;
            if usize::from(udp.total_bytes.get()) != body_bytes {
                return Err(ParseError::Malformed);
            }
            Ok(Content::Udp(Datagram::from_layouts(ip, udp)))
        }
        PROTOCOL_ICMP if rest.first() == Some(&ICMP_ECHO_REQUEST) => {
            Ok(Content::EchoRequest(EchoRequest { source, destination, icmp_bytes: body_bytes }))
        }
        _ => Err(ParseError::Foreign),
    }
}

/// The part of an IPv4 header that depends on neither the destination nor the length.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ipv4Start {
    /// With the length of the header alone.
    first_word: u32,
    source: u32,
    /// Its share of the checksum.
    sum: u32,
}

#[inline(always)]
fn sum_of_halves(word: u32) -> u32 {
    (word >> 16) + (word & 0xFFFF)
}

#[inline(always)]
fn third_word(protocol: u8) -> u32 {
    u32::from_be_bytes([TIME_TO_LIVE, protocol, 0, 0])
}

impl Ipv4Start {
    #[inline]
    pub(super) fn new(source: u32, protocol: u8, traffic_class: u8) -> Self {
        let first_word =
            u32::from_be_bytes([VERSION_4_NO_OPTIONS, traffic_class, 0, IPV4_BYTES as u8]);
        let words = [first_word, DONT_FRAGMENT.into(), third_word(protocol), source];
        Self { first_word, source, sum: words.into_iter().map(sum_of_halves).sum() }
    }

    #[inline(always)]
    pub(super) fn write(
        &self,
        destination: u32,
        protocol: u8,
        body_bytes: u32,
        out: &mut impl Out,
    ) {
        out.put(self.first_word + body_bytes);
        out.put(DONT_FRAGMENT.into());
        let checksum = fold(self.sum + sum_of_halves(destination) + body_bytes);
        out.put(third_word(protocol) | u32::from(checksum));
        out.put(self.source);
        out.put(destination);
    }
}

#[inline]
fn emit_ipv4(
    source: Ipv4Addr,
    destination: Ipv4Addr,
    protocol: u8,
    traffic_class: u8,
    body_bytes: u16,
    bytes: &mut [u8],
) -> usize {
    let start = Ipv4Start::new(source.into(), protocol, traffic_class);
    ByteOut::fill(bytes, |out| start.write(destination.into(), protocol, body_bytes.into(), out))
}

/// The ones' complement sum of RFC 1071. It is zero over bytes that hold their own checksum.
#[inline]
fn internet_checksum(bytes: &[u8]) -> u16 {
    let (words, odd) = bytes.as_chunks::<2>();
    let mut sum: u32 = words.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    sum += odd.first().map_or(0, |&byte| u32::from(byte) << 8);
    fold(sum)
}

#[inline(always)]
fn fold(sum: u32) -> u16 {
    // The high half of this sum takes the low half's carry too.
    !(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}

/// The IPv4 and UDP headers of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// Its port is the entropy value.
    pub source: SocketAddrV4,
    /// Where it goes.
    pub destination: SocketAddrV4,
    /// What follows the UDP header, trailer included.
    pub payload_bytes: u16,
    /// A switch marked it with ECN.
    pub congestion_marked: bool,
}

impl Datagram {
    /// The inverse of [`emit`](Self::emit), with none of the checks that a stranger's frame needs.
    #[inline]
    pub fn from_own_frame(head: &[u8]) -> Result<Self, ParseError> {
        let (ip, rest) = split::<Ipv4Layout>(split::<EthernetLayout>(head)?.1)?;
        Ok(Self::from_layouts(ip, split::<UdpLayout>(rest)?.0))
    }

    #[inline]
    fn from_layouts(ip: &Ipv4Layout, udp: &UdpLayout) -> Self {
        Self {
            source: SocketAddrV4::new(ip.source.into(), udp.source.get()),
            destination: SocketAddrV4::new(ip.destination.into(), udp.destination.get()),
            payload_bytes: udp.total_bytes.get().saturating_sub(UDP_BYTES as u16),
            congestion_marked: ip.traffic_class & ECN_CONGESTION == ECN_CONGESTION,
        }
    }

    /// Writes the first [`UDP_PAYLOAD_OFFSET`] bytes of the frame. The UDP checksum is zero.
    #[inline]
    pub fn emit(&self, hop: &Hop, out: &mut [u8]) -> usize {
        self.emit_with_dscp(0, hop, out)
    }

    /// The same, in a class of service.
    #[inline]
    pub fn emit_with_dscp(&self, dscp: u8, hop: &Hop, out: &mut [u8]) -> usize {
        let udp_bytes = UDP_BYTES as u16 + self.payload_bytes;
        let ecn = if self.congestion_marked { ECN_CONGESTION } else { 0 };
        let traffic_class = dscp << DSCP_SHIFT | ecn;
        let (source, destination) = (*self.source.ip(), *self.destination.ip());
        let mut at = hop.emit(ETHERTYPE_IPV4, out);
        at +=
            emit_ipv4(source, destination, PROTOCOL_UDP, traffic_class, udp_bytes, &mut out[at..]);
        at + put(&mut out[at..], &self.udp_layout())
    }

    /// What the CRC trailer covers ahead of the UDP payload: both addresses, and the UDP header
    /// with a zero checksum.
    #[inline]
    pub fn crc_prefix(&self) -> [u8; CRC_PREFIX_BYTES] {
        let mut prefix = [0; CRC_PREFIX_BYTES];
        prefix[..4].copy_from_slice(&self.source.ip().octets());
        prefix[4..8].copy_from_slice(&self.destination.ip().octets());
        put(&mut prefix[8..], &self.udp_layout());
        prefix
    }

    #[inline]
    fn udp_layout(&self) -> UdpLayout {
        UdpLayout {
            source: self.source.port().into(),
            destination: self.destination.port().into(),
            total_bytes: (UDP_BYTES as u16 + self.payload_bytes).into(),
            checksum: U16::ZERO,
        }
    }
}

/// An ARP packet for IPv4 over Ethernet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arp {
    /// A query, not an answer.
    pub is_request: bool,
    /// The sender's link address.
    pub sender_mac: Mac,
    /// The sender's IP address.
    pub sender_ip: Ipv4Addr,
    /// Zero in a query.
    pub target_mac: Mac,
    /// The address asked about, or the one that asked.
    pub target_ip: Ipv4Addr,
}

impl Arp {
    const REQUEST: u16 = 1;
    const REPLY: u16 = 2;

    fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        let (arp, _) = split::<ArpLayout>(bytes)?;
        if arp.format != ARP_FORMAT || !matches!(arp.operation.get(), Self::REQUEST | Self::REPLY) {
            return Err(ParseError::Foreign);
        }
        Ok(Self {
            is_request: arp.operation.get() == Self::REQUEST,
            sender_mac: arp.sender_mac,
            sender_ip: arp.sender_ip.into(),
            target_mac: arp.target_mac,
            target_ip: arp.target_ip.into(),
        })
    }

    /// Writes the whole frame, and returns its size.
    pub fn emit(&self, out: &mut [u8]) -> usize {
        let destination = if self.is_request { BROADCAST } else { self.target_mac };
        let at = Hop { source: self.sender_mac, destination }.emit(ETHERTYPE_ARP, out);
        let arp = ArpLayout {
            format: ARP_FORMAT,
            operation: if self.is_request { Self::REQUEST } else { Self::REPLY }.into(),
            sender_mac: self.sender_mac,
            sender_ip: self.sender_ip.octets(),
            target_mac: self.target_mac,
            target_ip: self.target_ip.octets(),
        };
        at + put(&mut out[at..], &arp)
    }
}

/// An ICMP echo request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EchoRequest {
    /// Who asks.
    pub source: Ipv4Addr,
    /// Who is asked.
    pub destination: Ipv4Addr,
    icmp_bytes: usize,
}

impl EchoRequest {
    /// Turns the request in `frame` into its reply, and returns the reply's size.
    pub fn answer_in_place(&self, back: &Hop, frame: &mut [u8]) -> Result<usize, ParseError> {
        let start = ETHERNET_BYTES + IPV4_BYTES;
        let icmp = frame.get_mut(start..start + self.icmp_bytes).ok_or(ParseError::Foreign)?;
        if icmp.len() < ICMP_HEADER_BYTES || internet_checksum(icmp) != 0 {
            return Err(ParseError::Malformed);
        }
        icmp[..4].fill(0);
        let checksum = internet_checksum(icmp);
        icmp[2..4].copy_from_slice(&checksum.to_be_bytes());
        let at = back.emit(ETHERTYPE_IPV4, frame);
        emit_ipv4(
            self.destination,
            self.source,
            PROTOCOL_ICMP,
            0,
            self.icmp_bytes as u16,
            &mut frame[at..],
        );
        Ok(start + self.icmp_bytes)
    }
}
