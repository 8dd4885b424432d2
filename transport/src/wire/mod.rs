//! Byte layouts, apart from any protocol state. Everything is big-endian.
//!
//! ```text
//! Ethernet | IP | UDP | PDS | [SES] | [payload] | CRC-32C
//! ```
//!
//! Parsers check lengths once, ignore reserved bits, and return what follows the header.
//!
//! The headers of Ultra Ethernet are whole 32-bit words, and so is a card's view of them: its core
//! has no byte swap, and no unaligned load. So `read` and `write` work on words, and `parse` and
//! `emit` are the same on bytes.

pub mod envelope;
pub mod net;
pub mod pds;
pub mod ses;
pub mod tss;

/// The UDP port of Ultra Ethernet.
pub const UDP_PORT: u16 = 4793;
/// The size of the CRC-32C trailer, which is sent most significant byte first.
pub const TRAILER_BYTES: usize = 4;
/// What a data packet over IPv4 adds to its payload, from the IP header on.
pub const DATA_OVERHEAD_BYTES: usize = data_overhead_bytes(false);

/// The same for either version of IP.
pub const fn data_overhead_bytes(is_ipv6: bool) -> usize {
    net::ip_header_bytes(is_ipv6)
        + net::UDP_BYTES
        + pds::REQUEST_BYTES
        + ses::REQUEST_BYTES
        + TRAILER_BYTES
}

/// Why a header was not parsed.
// A narrower one would share a word with the header in a `Result`, which is then loaded by bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum ParseError {
    /// It is cut short, or contradicts itself.
    Malformed,
    /// It belongs to a protocol, or a version or mode of one, that is not spoken here.
    Foreign,
}

/// Takes a header's words, first to last.
pub trait Out {
    /// Adds one word.
    fn put(&mut self, word: u32);

    /// Adds two.
    #[inline(always)]
    fn put_long(&mut self, long: u64) {
        self.put((long >> 32) as u32);
        self.put(long as u32);
    }

    /// Adds a word of two halves.
    #[inline(always)]
    fn put_halves(&mut self, high: u16, low: u16) {
        self.put(word(high, low));
    }
}

/// Writes words at the front of some bytes, which must have room.
pub struct ByteOut<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl<'a> ByteOut<'a> {
    /// Returns how many of `bytes` were written.
    #[inline(always)]
    pub fn fill(bytes: &'a mut [u8], write: impl FnOnce(&mut Self)) -> usize {
        let mut out = Self { bytes, len: 0 };
        write(&mut out);
        out.len
    }
}

impl Out for ByteOut<'_> {
    #[inline(always)]
    fn put(&mut self, word: u32) {
        self.bytes[self.len..][..4].copy_from_slice(&word.to_be_bytes());
        self.len += 4;
    }
}

/// A header, and the words that follow it.
type Read<'a, T> = Result<(T, &'a [u32]), ParseError>;

#[inline(always)]
fn take<const N: usize>(words: &[u32]) -> Read<'_, [u32; N]> {
    words.split_first_chunk().map(|(first, rest)| (*first, rest)).ok_or(ParseError::Malformed)
}

#[inline(always)]
fn halves(word: u32) -> (u16, u16) {
    ((word >> 16) as u16, word as u16)
}

#[inline(always)]
fn word(high: u16, low: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

#[inline(always)]
fn long(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Reads one header from the front of `bytes`, and returns what follows it.
fn parse_with<T>(
    bytes: &[u8],
    read: impl FnOnce(&[u32]) -> Read<'_, T>,
) -> Result<(T, &[u8]), ParseError> {
    let mut words = [0; ses::REQUEST_BYTES / 4];
    let pairs = words.iter_mut().zip(bytes.as_chunks().0);
    let count = pairs.map(|(word, bytes)| *word = u32::from_be_bytes(*bytes)).count();
    let (header, rest) = read(&words[..count])?;
    Ok((header, &bytes[4 * (count - rest.len())..]))
}

/// Splits a fixed layout off the front of `bytes`.
#[inline]
fn split<T>(bytes: &[u8]) -> Result<(&T, &[u8]), ParseError>
where
    T: zerocopy::FromBytes + zerocopy::KnownLayout + zerocopy::Immutable,
{
    T::ref_from_prefix(bytes).map_err(|_| ParseError::Malformed)
}

/// Writes a fixed layout at the front of `out`, and returns its size.
#[inline]
fn put<T: zerocopy::IntoBytes + zerocopy::Immutable>(out: &mut [u8], layout: &T) -> usize {
    out[..size_of::<T>()].copy_from_slice(layout.as_bytes());
    size_of::<T>()
}

macro_rules! layout {
    ($name:ident { $($fields:tt)* }) => {
        #[derive(
            zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout,
            zerocopy::Unaligned,
        )]
        #[repr(C)]
        struct $name { $($fields)* }
    };
}
use layout;

/// Defines an open set of wire codes: a peer may send values that have no name here.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $code:ident = $value:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub u8);

        impl $name {
            $($(#[$doc])* pub const $code: Self = Self($value);)*
        }
    };
}
use codes;
