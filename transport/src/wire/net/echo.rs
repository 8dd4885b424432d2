//! Ping, and what all messages of ICMP and ICMPv6 share.

use super::ip::{self, IpHeader, PROTOCOL_ICMP, PROTOCOL_ICMPV6, checksum};
use super::{ETHERNET_BYTES, Hop, Ip, ip_header_bytes};
use crate::wire::{Out, ParseError};

pub(super) const REQUEST: u8 = 8;
const REPLY: u8 = 0;
pub(super) const REQUEST_V6: u8 = 128;
const REPLY_V6: u8 = 129;

/// An ICMP or ICMPv6 echo request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EchoRequest {
    /// Who asks.
    pub source: Ip,
    /// Who is asked.
    pub destination: Ip,
    icmp_bytes: usize,
}

impl EchoRequest {
    #[inline]
    pub(super) fn new(ip: &IpHeader<'_>) -> Self {
        let (source, destination) = ip.ends();
        Self { source, destination, icmp_bytes: ip.body_bytes }
    }

    /// Turns the request in `frame` into its reply, and returns the reply's size.
    pub fn answer_in_place(&self, back: &Hop, frame: &mut [u8]) -> Result<usize, ParseError> {
        let is_ipv6 = self.source.is_ipv6();
        let start = ETHERNET_BYTES + ip_header_bytes(is_ipv6);
        let frame = frame.get_mut(..start + self.icmp_bytes).ok_or(ParseError::Foreign)?;
        let ends = (&self.destination, &self.source);
        if icmp_checksum(ends, &frame[start..]) != 0 {
            return Err(ParseError::Malformed);
        }
        Ok(finish_icmp(back, ends, if is_ipv6 { REPLY_V6 } else { REPLY }, frame))
    }
}

/// Writes words as bytes, slowly but in little of a core's memory.
struct CompactOut<'a>(core::slice::IterMut<'a, u8>);

impl Out for CompactOut<'_> {
    #[inline(never)]
    fn put(&mut self, word: u32) {
        word.to_be_bytes().into_iter().zip(&mut self.0).for_each(|(byte, place)| *place = byte);
    }
}

/// That of ICMPv6 covers both addresses, the length and the protocol too.
#[inline(never)]
pub(super) fn icmp_checksum((one, other): (&Ip, &Ip), message: &[u8]) -> u16 {
    let mut sum = 0;
    if one.is_ipv6() {
        sum = message.len() as u32 + u32::from(PROTOCOL_ICMPV6);
        for word in [one.words(), other.words()].as_flattened() {
            sum += (word >> 16) + (word & 0xFFFF);
        }
    }
    checksum(sum, message)
}

/// Writes all of `frame` up to the message's fifth byte, and returns its size.
#[inline(never)]
pub(super) fn finish_icmp(hop: &Hop, ends: (&Ip, &Ip), kind: u8, frame: &mut [u8]) -> usize {
    let is_ipv6 = ends.1.is_ipv6();
    let (headers, message) = frame.split_at_mut(ETHERNET_BYTES + ip_header_bytes(is_ipv6));
    let protocol = if is_ipv6 { PROTOCOL_ICMPV6 } else { PROTOCOL_ICMP };
    let at = hop.emit_for(ends.1, headers);
    ip::write(ends, protocol, 0, message.len() as u32, &mut CompactOut(headers[at..].iter_mut()));
    message[..4].copy_from_slice(&[kind, 0, 0, 0]);
    let checksum = icmp_checksum(ends, message);
    message[2..4].copy_from_slice(&checksum.to_be_bytes());
    frame.len()
}
