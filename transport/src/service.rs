//! How RUD and SRD sends name their two ends in an SES header.
//!
//! | Field | RUD | SRD |
//! | --- | --- | --- |
//! | opcode | `SEND` | `SRD_SEND`, a vendor opcode |
//! | generation | 1 to 255 from the key, or 0 without one | 0 |
//! | `match_bits`, high half | a mark, if there is a key | the sender's Q_Key |
//! | `match_bits`, low half | the receiver's key | the receiver's Q_Key |
//! | `initiator` | the sender's PID and index | the same |
//!
//! A generation alone would take one restarted process in 255 for its predecessor, hence the
//! whole key in `match_bits`, which an untagged send does not otherwise use.

use crate::wire::ses::{MAX_PID_OR_INDEX, Opcode, Request, ReturnCode};

const KEY_MARK: u32 = u32::from_be_bytes(*b"ukey");
const INDEX_BITS: u32 = MAX_PID_OR_INDEX.count_ones();

/// What an endpoint speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    /// Ultra Ethernet's sends.
    #[default]
    Rud,
    /// Datagrams of one packet each.
    Srd,
}

/// An endpoint, within its host and job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mailbox {
    /// The process.
    pub pid: u16,
    /// The resource index.
    pub index: u16,
    /// The Q_Key, or for RUD the incarnation.
    pub key: u32,
}

impl Mailbox {
    /// The generation that stands for the key on a RUD endpoint.
    #[inline]
    pub fn generation(&self) -> u8 {
        if self.key == 0 { 0 } else { (self.key % 255 + 1) as u8 }
    }

    #[inline]
    pub(crate) fn initiator(&self) -> u32 {
        u32::from(self.pid) << INDEX_BITS | u32::from(self.index)
    }
}

impl Service {
    /// The service that `request` is a send of.
    #[inline]
    pub fn of(request: &Request) -> Option<Self> {
        match request.opcode {
            // A target may ignore a deferrable send's tokens.
            Opcode::SEND | Opcode::DEFERRABLE_SEND => Some(Self::Rud),
            Opcode::SRD_SEND => Some(Self::Srd),
            _ => None,
        }
    }

    /// The opcode, generation and `match_bits` of a send.
    #[inline]
    pub(crate) fn encode(self, from: &Mailbox, to: &Mailbox) -> (Opcode, u8, u64) {
        let (opcode, generation, high) = match self {
            Self::Rud => (Opcode::SEND, to.generation(), if to.key == 0 { 0 } else { KEY_MARK }),
            Self::Srd => (Opcode::SRD_SEND, 0, from.key),
        };
        (opcode, generation, u64::from(high) << 32 | u64::from(to.key))
    }

    /// Whether `request` was meant for the endpoint that now has its PID and index.
    #[inline]
    pub fn check_key(self, request: &Request, endpoint: &Mailbox) -> Result<(), ReturnCode> {
        let (high, key) = ((request.match_bits >> 32) as u32, request.match_bits as u32);
        match self {
            Self::Rud if request.generation == 0 => Ok(()),
            Self::Rud if request.generation != endpoint.generation() => {
                Err(ReturnCode::BAD_GENERATION)
            }
            Self::Rud if high != KEY_MARK => Ok(()),
            Self::Rud | Self::Srd if key == endpoint.key => Ok(()),
            Self::Rud | Self::Srd => Err(ReturnCode::BAD_KEY),
        }
    }

    /// The endpoint that sent `request`, as far as the header tells.
    #[inline]
    pub fn sender_of(self, request: &Request) -> Mailbox {
        Mailbox {
            pid: (request.initiator >> INDEX_BITS) as u16 & MAX_PID_OR_INDEX,
            index: request.initiator as u16 & MAX_PID_OR_INDEX,
            key: if self == Self::Srd { (request.match_bits >> 32) as u32 } else { 0 },
        }
    }
}
