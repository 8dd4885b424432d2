//! UDP.

use core::net::{IpAddr, SocketAddr};

use zerocopy::big_endian::U16;

use super::ip::{self, IpHeader, PROTOCOL_UDP};
use super::{ETHERTYPE_IPV6, EthernetLayout, Hop, UDP_BYTES, udp_payload_offset};
use crate::wire::{ByteOut, ParseError, layout, put, split};

/// The most that [`Datagram::write_crc_prefix`] writes.
pub const CRC_PREFIX_BYTES: usize = 32 + UDP_BYTES;

layout!(UdpLayout { source: U16, destination: U16, total_bytes: U16, checksum: U16 });

/// The IP and UDP headers of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// Its port is the entropy value.
    pub source: SocketAddr,
    /// Where it goes. Both ends are of one version of IP.
    pub destination: SocketAddr,
    /// What follows the UDP header, trailer included.
    pub payload_bytes: u16,
    /// The DSCP, and below it the two bits of ECN.
    pub traffic_class: u8,
}

impl Datagram {
    /// The inverse of [`emit`](Self::emit), with none of the checks that a stranger's frame needs.
    #[inline]
    pub fn from_own_frame(head: &[u8]) -> Result<Self, ParseError> {
        let (ethernet, rest) = split::<EthernetLayout>(head)?;
        let (ip, body) = IpHeader::read(ethernet.ethertype == ETHERTYPE_IPV6, rest)?;
        Self::parse(&ip, body)
    }

    #[inline(always)]
    pub(super) fn parse(ip: &IpHeader<'_>, body: &[u8]) -> Result<Self, ParseError> {
        let (udp, _) = split::<UdpLayout>(body)?;
        let (source, destination) =
            match (ip.addresses.as_chunks::<16>().0, ip.addresses.as_chunks::<4>().0) {
                (&[source, destination], _) => (source.into(), destination.into()),
                (_, &[source, destination]) => (source.into(), destination.into()),
                _ => return Err(ParseError::Malformed),
            };
        if usize::from(udp.total_bytes.get()) != ip.body_bytes {
            return Err(ParseError::Malformed);
        }
        Ok(Self {
            source: SocketAddr::new(source, udp.source.get()),
            destination: SocketAddr::new(destination, udp.destination.get()),
            payload_bytes: udp.total_bytes.get().saturating_sub(UDP_BYTES as u16),
            traffic_class: ip.traffic_class,
        })
    }

    /// Where its payload starts in a frame.
    #[inline]
    pub fn payload_offset(&self) -> usize {
        udp_payload_offset(self.destination.is_ipv6())
    }

    /// Writes the frame up to the payload, and returns where that starts. The UDP checksum is zero.
    #[inline]
    pub fn emit(&self, hop: &Hop, out: &mut [u8]) -> usize {
        let ends = (&self.source.ip().into(), &self.destination.ip().into());
        let udp_bytes = UDP_BYTES as u32 + u32::from(self.payload_bytes);
        let mut at = hop.emit_for(ends.1, out);
        at += ByteOut::fill(&mut out[at..], |out| {
            ip::write(ends, PROTOCOL_UDP, self.traffic_class, udp_bytes, out)
        });
        at + put(&mut out[at..], &self.udp_layout())
    }

    /// Writes, at the end of `room`, what the CRC trailer covers ahead of the payload: both
    /// addresses, and the UDP header with a zero checksum. Returns where that starts.
    #[inline]
    pub fn write_crc_prefix(&self, room: &mut [u8; CRC_PREFIX_BYTES]) -> usize {
        let mut start = CRC_PREFIX_BYTES - UDP_BYTES;
        put(&mut room[start..], &self.udp_layout());
        for end in [self.destination, self.source] {
            start -= match end.ip() {
                IpAddr::V4(ip) => put(&mut room[start - 4..], &ip.octets()),
                IpAddr::V6(ip) => put(&mut room[start - 16..], &ip.octets()),
            };
        }
        start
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
