//! The bytes that travel. Each operation has its own, so that the checker can tell where any came from.

use std::sync::LazyLock;

use crate::dice::Dice;
use crate::plan::LONGEST_BYTES;

/// A message starts with its id, if it is long enough.
pub(crate) const ID_BYTES: usize = size_of::<u32>();
/// Fills memory that nothing may use. No content has it, and none has a zero.
pub(crate) const POISON: u8 = 0xEE;
pub(crate) static POISONED: [u8; LONGEST_BYTES] = [POISON; _];
pub(crate) static ZEROED: [u8; LONGEST_BYTES] = [0; _];

/// A prime, so that the first so many names all start at different places.
const STARTS: usize = 16_381;

pub(crate) fn bytes_of(name: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut dice = Dice::new(0, 0);
        (0..STARTS + LONGEST_BYTES).map(|_| 1 + dice.below(usize::from(POISON) - 1) as u8).collect()
    });
    &NOISE[name * 6_007 % STARTS..][..len]
}

pub(crate) fn message(id: usize, len: usize) -> Vec<u8> {
    let mut bytes = bytes_of(id, len).to_vec();
    if let Some(start) = bytes.first_chunk_mut() {
        *start = (id as u32).to_le_bytes();
    }
    bytes
}

pub(crate) fn id_in(message: &[u8]) -> Option<usize> {
    message.first_chunk().map(|&start| u32::from_le_bytes(start) as usize)
}

/// Says where two runs of bytes first differ.
pub(crate) fn difference(found: &[u8], expected: &[u8]) -> String {
    match found.iter().zip(expected).position(|(found, expected)| found != expected) {
        Some(at) => format!("byte {at} is {:#04x}, not {:#04x}", found[at], expected[at]),
        None => format!("it has {} bytes, not {}", found.len(), expected.len()),
    }
}
