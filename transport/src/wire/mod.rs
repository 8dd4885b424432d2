//! Byte layouts, apart from any protocol state. Everything is big-endian.
//!
//! ```text
//! Ethernet | IPv4 | UDP | PDS | [SES] | [payload] | CRC-32C
//! ```
//!
//! Parsers check lengths once, ignore reserved bits, and return what follows the header.

pub mod net;
pub mod pds;
pub mod ses;

/// The UDP port of Ultra Ethernet.
pub const UDP_PORT: u16 = 4793;
/// The size of the CRC-32C trailer, which is sent most significant byte first.
pub const TRAILER_BYTES: usize = 4;
/// What a data packet adds to its payload, from the IP header on.
pub const DATA_OVERHEAD_BYTES: usize =
    net::IPV4_BYTES + net::UDP_BYTES + pds::REQUEST_BYTES + ses::REQUEST_BYTES + TRAILER_BYTES;

/// Why a header was not parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// It is cut short, or contradicts itself.
    Malformed,
    /// It belongs to a protocol, or a version or mode of one, that is not spoken here.
    Foreign,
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
