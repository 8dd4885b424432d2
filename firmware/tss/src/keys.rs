//! A secure domain's keys.

use std::fmt;

use zeroize::Zeroizing;

/// The size of a key of AES-256.
pub const KEY_BYTES: usize = 32;

/// A domain key. It cannot be printed, and is wiped when it is dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(Zeroizing<[u8; KEY_BYTES]>);

impl Key {
    /// A copy of `bytes`.
    pub fn new(bytes: &[u8; KEY_BYTES]) -> Self {
        Self(Zeroizing::new(*bytes))
    }

    /// The secret itself.
    pub fn expose(&self) -> &[u8; KEY_BYTES] {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(secret)")
    }
}

/// Packets under either key are accepted, and one of the two is sent with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeySet {
    /// By the number that a packet names them by.
    pub keys: [Option<Key>; 2],
    /// Key 1 is sent with, and not key 0. While that one is missing, nothing is sent.
    pub sends_second: bool,
}
