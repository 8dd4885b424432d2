//! Named bit fields, read off the front of a packet.

use serde::{Serialize, Serializer};

/// Fields in wire order, each with its width in bits.
pub type Layout = [(&'static str, usize)];
/// The name of bits that are passed over.
pub const RESERVED: &str = "";

/// One header's values, in wire order.
#[derive(Default)]
pub struct Fields(Vec<(&'static str, u128)>);

impl Fields {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<u128> {
        self.iter().find_map(|(field, value)| (field == name).then_some(value))
    }

    /// A field of up to 8 bits, or 0 if it is absent.
    pub fn code(&self, name: &str) -> u8 {
        self.get(name).unwrap_or_default() as u8
    }

    pub fn has(&self, flag: &str) -> bool {
        self.code(flag) != 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u128)> {
        self.0.iter().copied()
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// Why a packet could not be read to its payload.
pub enum Fault {
    /// It ends inside this header.
    Short(&'static str),
    Undefined(String),
}

/// Reads one header into its [`Fields`].
pub struct Reader<'a, 'b> {
    header: &'static str,
    rest: &'b mut &'a [u8],
    /// How many bits of the first byte of `rest` have been read.
    used_bits: usize,
    pub fields: &'b mut Fields,
}

impl<'a, 'b> Reader<'a, 'b> {
    /// Takes what it reads off the front of `rest`.
    pub fn new(header: &'static str, rest: &'b mut &'a [u8], fields: &'b mut Fields) -> Self {
        Self { header, rest, used_bits: 0, fields }
    }

    /// Keeps each field that is whole, also when a later one is not.
    pub fn take(&mut self, layout: &Layout) -> Result<(), Fault> {
        for &(name, bits) in layout {
            let end = self.used_bits + bits;
            let bytes = self.rest.get(..end.div_ceil(8)).ok_or(Fault::Short(self.header))?;
            let all = bytes.iter().fold(0, |all: u128, &byte| all << 8 | u128::from(byte));
            if name != RESERVED {
                let value = all >> (8 * bytes.len() - end) & u128::MAX >> (128 - bits);
                self.fields.0.push((name, value));
            }
            (*self.rest, self.used_bits) = (&self.rest[end / 8..], end % 8);
        }
        Ok(())
    }

    /// Takes `then` if `flag` was set, and `otherwise` if not.
    pub fn take_if(&mut self, flag: &str, then: &Layout, otherwise: &Layout) -> Result<(), Fault> {
        self.take(if self.fields.has(flag) { then } else { otherwise })
    }
}
