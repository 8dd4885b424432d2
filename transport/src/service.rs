//! How a request names its two ends.
//!
//! `initiator` holds the sender's PID and index, under its [`Marks`]. An address with a key is one of
//! ours, and a request to it repeats that key where its operation has room:
//!
//! | Request | The receiver's key | Beside it |
//! | --- | --- | --- |
//! | Untagged send, no-op | `match_bits`, low half | ASCII `ukey` |
//! | Tagged send | `buffer_offset`, low half | The sender's token |
//! | Restart | `buffer_offset`, high half | Where to resume |
//! | Write, read, atomic | `match_bits`, high half | The memory key |
//! | SRD send | `match_bits`, low half | The sender's Q_Key |
//!
//! Ultra Ethernet's own generation, which we derive from the key, would take one restarted process
//! in 255 for its predecessor.

use bitfield::bitfield;

use crate::Action;
use crate::wire::ses::{MAX_PID_OR_INDEX, Opcode, Request, ReturnCode};

const KEY_MARK: u32 = u32::from_be_bytes(*b"ukey");
const INDEX_BITS: u32 = MAX_PID_OR_INDEX.count_ones();
/// The top four bits of an `initiator` that has marks.
const MARKED: u32 = 0xA;
const MARKS_SHIFT: u32 = 2 * INDEX_BITS;
/// The part of another implementation's memory key that names the memory.
const MEMORY_KEY_MASK: u64 = (1 << 48) - 1;

/// The family of an endpoint. Each has its own addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    /// Ultra Ethernet, in any delivery mode.
    #[default]
    Uet,
    /// Scalable Reliable Datagrams.
    Srd,
}

/// An endpoint, within its host and job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mailbox {
    /// The process.
    pub pid: u16,
    /// The resource index.
    pub index: u16,
    /// The Q_Key, or for Ultra Ethernet the incarnation.
    pub key: u32,
}

bitfield! {
    /// What a request tells one of our own endpoints. With none set, it is a standard request.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Marks(u8);
    /// It repeats the receiver's key.
    pub is_keyed, set_is_keyed: 3;
    /// The upper half of its header data is its place in send order.
    pub is_ordered, set_is_ordered: 2;
    /// Its sender has an absolute address.
    pub is_from_absolute, set_is_from_absolute: 1;
    /// It is ordered, and the lower half of its header data is the application's.
    pub has_data, set_has_data: 0;
}

impl Marks {
    /// Those of a request.
    pub fn of(request: &Request) -> Self {
        let top = request.initiator >> MARKS_SHIFT;
        Self(if top >> 4 == MARKED { top as u8 & 0xF } else { 0 })
    }

    /// Whether a request surely has none.
    #[inline(always)]
    pub fn are_absent(request: &Request) -> bool {
        request.initiator >> MARKS_SHIFT == 0
    }

    pub(crate) fn bits(self) -> u32 {
        if self.0 == 0 { 0 } else { (MARKED << 4 | u32::from(self.0)) << MARKS_SHIFT }
    }
}

impl Mailbox {
    /// The generation that stands for the key on an Ultra Ethernet endpoint.
    #[inline]
    pub fn generation(&self) -> u8 {
        if self.key == 0 { 0 } else { (self.key % 255 + 1) as u8 }
    }

    /// Its PID and index in one number.
    #[inline]
    pub fn initiator(&self) -> u32 {
        u32::from(self.pid) << INDEX_BITS | u32::from(self.index)
    }
}

impl Service {
    /// The service that `request` is a plain send of.
    #[inline]
    pub fn of_send(request: &Request) -> Option<Self> {
        match request.opcode {
            Opcode::SEND => Some(Self::Uet),
            Opcode::SRD_SEND => Some(Self::Srd),
            _ => None,
        }
    }

    /// The service of any request.
    pub fn of(request: &Request) -> Self {
        match request.opcode {
            Opcode::SRD_SEND | Opcode::SRD_WRITE | Opcode::SRD_READ => Self::Srd,
            _ => Self::Uet,
        }
    }

    /// The opcode, generation and `match_bits` of an untagged send.
    #[inline]
    pub(crate) fn encode(self, from: &Mailbox, to: &Mailbox) -> (Opcode, u8, u64) {
        let (opcode, generation, high) = match self {
            Self::Uet => (Opcode::SEND, to.generation(), if to.key == 0 { 0 } else { KEY_MARK }),
            Self::Srd => (Opcode::SRD_SEND, 0, from.key),
        };
        (opcode, generation, u64::from(high) << 32 | u64::from(to.key))
    }

    /// Whether an untagged send was meant for the endpoint that now has its PID and index.
    #[inline]
    pub fn check_send_key(self, request: &Request, endpoint: &Mailbox) -> Result<(), ReturnCode> {
        let (high, key) = ((request.match_bits >> 32) as u32, request.match_bits as u32);
        self.check(request, (self == Self::Srd || high == KEY_MARK).then_some(key), endpoint)
    }

    /// The same for any request.
    pub fn check_key(self, request: &Request, endpoint: &Mailbox) -> Result<(), ReturnCode> {
        let key = match Action::of(request.opcode) {
            Action::Write | Action::Read | Action::Atomic => request.match_bits >> 32,
            Action::Restart => request.buffer_offset >> 32,
            _ if request.opcode.is_tagged() => request.buffer_offset,
            _ => return self.check_send_key(request, endpoint),
        };
        self.check(request, self.is_keyed(request).then_some(key as u32), endpoint)
    }

    #[inline(always)]
    fn check(self, request: &Request, key: Option<u32>, to: &Mailbox) -> Result<(), ReturnCode> {
        match self {
            Self::Uet if request.generation == 0 => Ok(()),
            Self::Uet if request.generation != to.generation() => Err(ReturnCode::BAD_GENERATION),
            _ if key.is_none_or(|key| key == to.key) => Ok(()),
            _ => Err(ReturnCode::BAD_KEY),
        }
    }

    fn is_keyed(self, request: &Request) -> bool {
        self == Self::Srd || Marks::of(request).is_keyed()
    }

    /// The memory that a one-sided request names, unless that can be none of ours.
    pub fn memory_key(self, request: &Request) -> Option<u32> {
        match self.is_keyed(request) {
            true => Some(request.match_bits as u32),
            false => u32::try_from(request.match_bits & MEMORY_KEY_MASK).ok(),
        }
    }

    /// The endpoint that sent `request`, as far as the header tells.
    #[inline]
    pub fn sender_of(request: &Request) -> Mailbox {
        let has_key = request.opcode == Opcode::SRD_SEND;
        Mailbox {
            pid: (request.initiator >> INDEX_BITS) as u16 & MAX_PID_OR_INDEX,
            index: request.initiator as u16 & MAX_PID_OR_INDEX,
            key: if has_key { (request.match_bits >> 32) as u32 } else { 0 },
        }
    }
}
