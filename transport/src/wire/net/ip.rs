//! The headers of IPv4 and IPv6, and the Internet checksum.

use zerocopy::IntoBytes;
use zerocopy::big_endian::{U16, U32};

use super::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, IPV4_BYTES, IPV6_BYTES, Ip, UDP_BYTES};
use crate::wire::{Out, ParseError, layout, split};

pub(super) const PROTOCOL_ICMP: u8 = 1;
pub(in crate::wire) const PROTOCOL_UDP: u8 = 17;
pub(super) const PROTOCOL_ICMPV6: u8 = 58;
const VERSION_4_NO_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
const FRAGMENT_MASK: u16 = 0x3FFF;
const TIME_TO_LIVE: u8 = 64;
/// Neighbour discovery demands it, as a sign that no router has passed the packet on.
pub(super) const HIGHEST_HOP_LIMIT: u8 = 255;
/// Where the traffic class lies in the first word of an IPv6 header.
pub(in crate::wire) const IPV6_CLASS_SHIFT: u32 = 20;

layout!(Ipv4Layout {
    version_and_length: u8,
    traffic_class: u8,
    total_bytes: U16,
    identification: U16,
    fragment: U16,
    time_to_live: u8,
    protocol: u8,
    checksum: U16,
    addresses: [u8; 8],
});
layout!(Ipv6Layout {
    version_class_and_flow: U32,
    body_bytes: U16,
    next_header: u8,
    hop_limit: u8,
    addresses: [u8; 32],
});

/// What the two versions have in common.
pub(super) struct IpHeader<'a> {
    /// The source's, then the destination's.
    pub(super) addresses: &'a [u8],
    pub(super) protocol: u8,
    pub(super) traffic_class: u8,
    pub(super) hop_limit: u8,
    pub(super) body_bytes: usize,
}

impl<'a> IpHeader<'a> {
    /// Reads it with no checks, and returns what follows it.
    #[inline(always)]
    pub(super) fn read(is_ipv6: bool, head: &'a [u8]) -> Result<(Self, &'a [u8]), ParseError> {
        if is_ipv6 {
            let (ip, rest) = split::<Ipv6Layout>(head)?;
            let header = Self {
                addresses: &ip.addresses,
                protocol: ip.next_header,
                traffic_class: (ip.version_class_and_flow.get() >> IPV6_CLASS_SHIFT) as u8,
                hop_limit: ip.hop_limit,
                body_bytes: ip.body_bytes.get().into(),
            };
            return Ok((header, rest));
        }
        let (ip, rest) = split::<Ipv4Layout>(head)?;
        let header = Self {
            addresses: &ip.addresses,
            protocol: ip.protocol,
            traffic_class: ip.traffic_class,
            hop_limit: ip.time_to_live,
            body_bytes: usize::from(ip.total_bytes.get()).saturating_sub(IPV4_BYTES),
        };
        Ok((header, rest))
    }

    /// The same for a stranger's packet, which may take up `available_bytes`.
    #[inline]
    pub(super) fn parse(
        ethertype: u16,
        head: &'a [u8],
        available_bytes: usize,
    ) -> Result<(Self, &'a [u8]), ParseError> {
        let (is_sound, header_bytes) = match ethertype {
            ETHERTYPE_IPV4 => {
                let (ip, _) = split::<Ipv4Layout>(head)?;
                let is_sound = ip.version_and_length == VERSION_4_NO_OPTIONS
                    && checksum(0, ip.as_bytes()) == 0
                    && ip.fragment.get() & FRAGMENT_MASK == 0;
                (is_sound, IPV4_BYTES)
            }
            ETHERTYPE_IPV6 => (head.first().is_some_and(|first| first >> 4 == 6), IPV6_BYTES),
            _ => return Err(ParseError::Foreign),
        };
        let (ip, rest) = Self::read(ethertype == ETHERTYPE_IPV6, head)?;
        // The packet ends where IP says: short frames carry Ethernet padding.
        let fits = ip.body_bytes >= UDP_BYTES && header_bytes + ip.body_bytes <= available_bytes;
        if is_sound && fits { Ok((ip, rest)) } else { Err(ParseError::Malformed) }
    }

    #[inline(always)]
    pub(super) fn is_ipv6(&self) -> bool {
        self.addresses.len() == 32
    }

    /// The source and the destination.
    #[inline]
    pub(super) fn ends(&self) -> (Ip, Ip) {
        let (source, destination) = self.addresses.split_at(self.addresses.len() / 2);
        (Ip::from_wire(source), Ip::from_wire(destination))
    }
}

/// The part of an IP header that depends on neither the destination nor the length.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::wire) struct IpStart {
    /// Of IPv4, with the length of the header alone.
    first_word: u32,
    ipv4_source: u32,
    /// Its share of IPv4's checksum.
    sum: u32,
    ipv6_source: [u32; 4],
}

#[inline(always)]
fn sum_of_halves(word: u32) -> u32 {
    (word >> 16) + (word & 0xFFFF)
}

#[inline(always)]
fn third_word(protocol: u8) -> u32 {
    u32::from_be_bytes([TIME_TO_LIVE, protocol, 0, 0])
}

impl IpStart {
    /// Packets of the other version than `source` come from the unspecified address.
    #[inline]
    pub(in crate::wire) fn new(source: &Ip, protocol: u8, traffic_class: u8) -> Self {
        let (ipv4_source, ipv6_source) =
            if source.is_ipv6() { (0, source.words()) } else { (source.last_word(), [0; 4]) };
        let first_word =
            u32::from_be_bytes([VERSION_4_NO_OPTIONS, traffic_class, 0, IPV4_BYTES as u8]);
        let words = [first_word, DONT_FRAGMENT.into(), third_word(protocol), ipv4_source];
        Self {
            first_word,
            ipv4_source,
            sum: words.into_iter().map(sum_of_halves).sum(),
            ipv6_source,
        }
    }

    #[inline(always)]
    pub(in crate::wire) fn write_ipv4(
        &self,
        destination: &Ip,
        protocol: u8,
        body_bytes: u32,
        out: &mut impl Out,
    ) {
        let destination = destination.last_word();
        out.put(self.first_word + body_bytes);
        out.put(DONT_FRAGMENT.into());
        let checksum = fold(self.sum + sum_of_halves(destination) + body_bytes);
        out.put(third_word(protocol) | u32::from(checksum));
        out.put(self.ipv4_source);
        out.put(destination);
    }

    #[inline(always)]
    pub(in crate::wire) fn write_ipv6(
        &self,
        destination: &Ip,
        protocol: u8,
        body_bytes: u32,
        out: &mut impl Out,
    ) {
        let hop_limit = if protocol == PROTOCOL_UDP { TIME_TO_LIVE } else { HIGHEST_HOP_LIMIT };
        out.put(6 << 28 | (self.first_word >> 16 & 0xFF) << IPV6_CLASS_SHIFT);
        out.put(body_bytes << 16 | u32::from(u16::from_be_bytes([protocol, hop_limit])));
        for word in &self.ipv6_source {
            out.put(*word);
        }
        for word in destination.words() {
            out.put(word);
        }
    }
}

/// Writes an IP header.
#[inline]
pub(super) fn write(
    (source, destination): (&Ip, &Ip),
    protocol: u8,
    traffic_class: u8,
    body_bytes: u32,
    out: &mut impl Out,
) {
    let start = IpStart::new(source, protocol, traffic_class);
    match destination.is_ipv6() {
        true => start.write_ipv6(destination, protocol, body_bytes, out),
        false => start.write_ipv4(destination, protocol, body_bytes, out),
    }
}

/// The ones' complement sum of RFC 1071, from `sum` on. It is zero over bytes that hold their own.
#[inline]
pub(super) fn checksum(sum: u32, bytes: &[u8]) -> u16 {
    let share = |(at, &byte): (usize, &u8)| u32::from(byte) << (8 * (!at & 1));
    fold(sum + bytes.iter().enumerate().map(share).sum::<u32>())
}

#[inline(always)]
fn fold(sum: u32) -> u16 {
    // The high half of this sum takes the low half's carry too.
    !(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}
