//! The header of transport security, TSS. What follows it is encrypted, and the integrity check
//! value (ICV) takes the place of the CRC trailer.
//!
//! ```text
//! Ethernet | IP | UDP | TSS | PDS | [SES] | [payload] | ICV
//! ```

use super::{ByteOut, Out, ParseError, TRAILER_BYTES, long, parse_with, take};

/// The size of a header without a source identifier, which is the kind that we send.
pub const HEADER_BYTES: usize = 12;
/// The size of the ICV, which is AES-GCM's whole tag.
pub const ICV_BYTES: usize = 16;
/// How much longer a packet of ours is with TSS than with a CRC.
pub const GROWTH_BYTES: usize = HEADER_BYTES + ICV_BYTES - TRAILER_BYTES;
/// How many of the low bits of a [`Header::count`] are its packet counter. The rest is its epoch.
pub const COUNTER_BITS: u32 = 48;

/// Where a PDS header has its type.
const TYPE: u8 = 1;
const TYPE_SHIFT: u32 = 3;
const HAS_SOURCE: u32 = 0x04 << 24;
const SECOND_KEY: u32 = 0x01 << 24;
const DOMAIN_MASK: u32 = 0xFF_FFFF;

/// A TSS header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// `an`: it is under key 1 of its domain, and not key 0.
    pub has_second_key: bool,
    /// `sdi`: the secure domain, in 24 bits.
    pub domain: u32,
    /// `ssi`: what names its sender in place of an address.
    pub source: Option<u32>,
    /// The TSC, which no two packets of one sender share.
    pub count: u64,
}

impl Header {
    /// Whether a UDP payload starts with one.
    #[inline]
    pub fn starts(packet: &[u8]) -> bool {
        packet.first().is_some_and(|first| first >> TYPE_SHIFT == TYPE)
    }

    /// Returns it, and what follows it.
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        Self::starts(packet).then_some(()).ok_or(ParseError::Foreign)?;
        parse_with(packet, |words| {
            let ([first], words) = take(words)?;
            let (source, words) = match first & HAS_SOURCE {
                0 => (None, words),
                _ => take(words).map(|([source], words)| (Some(source), words))?,
            };
            let ([high, low], words) = take(words)?;
            let (has_second_key, domain) = (first & SECOND_KEY != 0, first & DOMAIN_MASK);
            Ok((Self { has_second_key, domain, source, count: long(high, low) }, words))
        })
    }

    /// Writes it at the front of `bytes`, and returns its size.
    pub fn emit(&self, bytes: &mut [u8]) -> usize {
        let flag = |is_set, bit| if is_set { bit } else { 0 };
        let flags = flag(self.source.is_some(), HAS_SOURCE) | flag(self.has_second_key, SECOND_KEY);
        ByteOut::fill(bytes, |out| {
            out.put(u32::from(TYPE << TYPE_SHIFT) << 24 | flags | self.domain & DOMAIN_MASK);
            self.source.into_iter().for_each(|source| out.put(source));
            out.put_long(self.count);
        })
    }

    /// The upper part of its count.
    pub fn epoch(&self) -> u16 {
        (self.count >> COUNTER_BITS) as u16
    }

    /// The lower part.
    pub fn counter(&self) -> u64 {
        self.count & ((1 << COUNTER_BITS) - 1)
    }
}
