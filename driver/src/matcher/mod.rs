//! Pairing messages with receives. Nothing here knows a device.

mod order;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

use std::hash::{Hash, Hasher};

pub(crate) use order::{Numbering, Reorder, Turn, Word};
pub(crate) use posted::Posted;
use uenic_firmware_iface::Handle;
pub(crate) use unexpected::Unexpected;

use crate::Address;
use crate::endpoint::address::Place;

/// Which messages a receive takes. Tagged and untagged messages never take each other's receives.
///
/// ```
/// # let peer: uenic::Address = "192.0.2.7".parse()?;
/// // Tags 0x100 to 0x1FF, from one peer.
/// let selector = uenic::Selector::tag(0x100).ignoring(0xFF).sent_by(peer);
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Selector {
    /// Its ignored bits are zero.
    tag: Option<u64>,
    ignored: u64,
    sender: Option<Place>,
}

/// Fewer words than a derived one, since each message is hashed three times.
impl Hash for Selector {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from(self.tag.unwrap_or(0)) << 64 | u128::from(self.ignored));
        self.sender.iter().for_each(|sender| sender.hash(state));
    }
}

impl Selector {
    /// Messages without a tag, from any peer.
    #[inline]
    pub fn untagged() -> Self {
        Self { tag: None, ignored: 0, sender: None }
    }

    /// Messages with this tag, from any peer.
    #[inline]
    pub fn tag(tag: u64) -> Self {
        Self { tag: Some(tag), ..Self::untagged() }
    }

    /// Also those whose tags differ in these bits.
    #[inline]
    pub fn ignoring(self, bits: u64) -> Self {
        match self.tag {
            Some(tag) => Self { tag: Some(tag & !bits), ignored: self.ignored | bits, ..self },
            None => self,
        }
    }

    /// Only those from this IP address, port, PID and index. The key is not compared.
    #[inline]
    pub fn sent_by(self, sender: Address) -> Self {
        Self { sender: Some(sender.place()), ..self }
    }

    pub(crate) fn admits_sender(&self, place: Place) -> bool {
        self.sender.is_none_or(|sender| sender == place)
    }

    fn admits(&self, envelope: &Envelope) -> bool {
        self.tag == envelope.tag.map(|tag| tag & !self.ignored)
            && self.admits_sender(envelope.source.place())
    }
}

/// What is known of a message before it is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// Who sent it; see [`Completion::source`](crate::Completion::source).
    pub source: Address,
    /// Its tag.
    pub tag: Option<u64>,
    /// The data in its header.
    pub data: Option<u64>,
    /// Its length in bytes.
    pub message_len: usize,
}

/// A message that has been [set aside](crate::Endpoint::claim). It can be received or discarded
/// once, and counts as unexpected until then.
#[derive(Clone, Copy, Debug)]
#[must_use = "a claimed message stays until it is received or discarded"]
pub struct Claimed {
    /// Which message it is.
    pub envelope: Envelope,
    pub(crate) endpoint: Handle,
    pub(crate) number: u64,
}
