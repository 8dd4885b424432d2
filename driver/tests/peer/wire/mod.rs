//! The bytes of PDS and SES.

mod pds;
mod ses;

pub use pds::*;
pub use ses::*;

/// Reads a big-endian field.
pub fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes[at..at + len].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Writes big-endian fields, each given as its size and value.
pub fn fields(fields: &[(usize, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(len, value)| value.to_be_bytes().into_iter().skip(8 - len)).collect()
}
