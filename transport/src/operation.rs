//! The operations beyond a plain send, and their headers.

use crate::sender::Send;
use crate::wire::ses::{Atomic, Heading, Opcode, Supplement};
use crate::{Marks, Service};

/// How packets are delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Exactly once, in any order. SRD rides on it.
    #[default]
    Rud,
    /// Exactly once, in order.
    Rod,
    /// At least once.
    Rudi,
    /// At most once.
    Uud,
}

/// What an initiator does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    /// Sends a message.
    #[default]
    Message,
    /// Sends one that the target may defer.
    Announce,
    /// Asks for this many bytes of a deferred message.
    Restart(u32),
    /// Sends what a restart asked for.
    Resume,
    /// Writes the target's memory.
    Write,
    /// Reads it.
    Read,
    /// Changes it element by element.
    Atomic(Atomic),
    /// Changes one element, and learns its old value.
    FetchAtomic(Atomic),
    /// Asks whether the endpoint is there.
    Probe,
}

/// What a target does with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Delivers it: a send of any kind.
    Message,
    /// Tells its host to resume a deferred send.
    Restart,
    /// Writes memory.
    Write,
    /// Reads memory.
    Read,
    /// Changes memory.
    Atomic,
    /// Only answers.
    Nothing,
    /// Refuses it.
    Unsupported,
}

impl Action {
    /// The one that `opcode` asks for.
    pub fn of(opcode: Opcode) -> Self {
        match opcode {
            Opcode::NO_OP => Self::Nothing,
            Opcode::WRITE | Opcode::SRD_WRITE => Self::Write,
            Opcode::READ | Opcode::SRD_READ => Self::Read,
            Opcode::ATOMIC | Opcode::FETCHING_ATOMIC => Self::Atomic,
            Opcode::RESTART => Self::Restart,
            Opcode::SEND
            | Opcode::RENDEZVOUS_SEND
            | Opcode::DATAGRAM_SEND
            | Opcode::DEFERRABLE_SEND
            | Opcode::TAGGED_SEND
            | Opcode::RENDEZVOUS_TAGGED_SEND
            | Opcode::DEFERRABLE_TAGGED_SEND
            | Opcode::SRD_SEND => Self::Message,
            _ => Self::Unsupported,
        }
    }
}

/// What an operation adds to a [`Send`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Operation {
    /// What it does.
    pub verb: Verb,
    /// How it travels.
    pub mode: Mode,
    /// A tag, a memory key, or a restart's tokens.
    pub key: u64,
    /// Where in the target's memory; a send's tokens; or where to resume.
    pub offset: u64,
    /// The header data.
    pub data: u64,
    /// `key` is a send's tag.
    pub is_tagged: bool,
    /// The application gave header data.
    pub has_data: bool,
    /// The upper half of `data` is its place in send order.
    pub is_ordered: bool,
    /// The target's address is absolute.
    pub is_to_absolute: bool,
    /// The initiator's is.
    pub is_from_absolute: bool,
    /// The generation to name, where the target's address has no key.
    pub generation: u8,
}

impl Operation {
    fn opcode(&self, service: Service) -> Opcode {
        match (self.verb, service) {
            (Verb::Write, Service::Srd) => Opcode::SRD_WRITE,
            (Verb::Read, Service::Srd) => Opcode::SRD_READ,
            (_, Service::Srd) => Opcode::SRD_SEND,
            (Verb::Message, _) if self.mode == Mode::Uud => Opcode::DATAGRAM_SEND,
            (Verb::Message, _) if self.is_tagged => Opcode::TAGGED_SEND,
            (Verb::Message, _) => Opcode::SEND,
            (Verb::Announce | Verb::Resume, _) if self.is_tagged => Opcode::DEFERRABLE_TAGGED_SEND,
            (Verb::Announce | Verb::Resume, _) => Opcode::DEFERRABLE_SEND,
            (Verb::Restart(_), _) => Opcode::RESTART,
            (Verb::Write, _) => Opcode::WRITE,
            (Verb::Read, _) => Opcode::READ,
            (Verb::Atomic(_), _) => Opcode::ATOMIC,
            (Verb::FetchAtomic(_), _) => Opcode::FETCHING_ATOMIC,
            (Verb::Probe, _) => Opcode::NO_OP,
        }
    }

    /// Its header. [`Service`] tells where the target's key goes.
    pub(crate) fn encode(&self, send: &Send) -> (Heading, Supplement) {
        let (mut request, to_key) = (send.request(), u64::from(send.to.key));
        let mut supplement = Supplement { buffer_offset: self.offset, ..Supplement::default() };
        request.opcode = self.opcode(send.service);
        request.relative = !self.is_to_absolute;
        if to_key == 0 && send.service == Service::Uet {
            request.generation = self.generation;
        }
        // A resumed send is known by its token.
        let is_keyed = to_key != 0 && self.verb != Verb::Resume;
        match self.verb {
            Verb::Message | Verb::Announce | Verb::Resume if self.is_tagged => {
                request.match_bits = self.key;
                supplement.buffer_offset |= if is_keyed { to_key } else { 0 };
            }
            Verb::Message | Verb::Announce | Verb::Resume | Verb::Probe => {}
            Verb::Restart(message_bytes) => {
                (request.match_bits, request.message_bytes) = (self.key, message_bytes);
                supplement.buffer_offset |= to_key << 32;
            }
            _ if is_keyed || send.service == Service::Srd => {
                request.match_bits = to_key << 32 | u64::from(self.key as u32);
            }
            _ => request.match_bits = self.key,
        }
        if let Verb::Atomic(atomic) | Verb::FetchAtomic(atomic) = self.verb {
            supplement.atomic = atomic;
        }
        if self.has_data || self.is_ordered {
            (supplement.header_data, supplement.has_header_data) = (self.data, true);
        }
        let mut marks = Marks::default();
        marks.set_is_keyed(is_keyed && send.service == Service::Uet);
        marks.set_is_ordered(self.is_ordered);
        marks.set_has_data(self.is_ordered && self.has_data);
        // Another implementation would take the marks for part of a rank.
        marks.set_is_from_absolute(self.is_from_absolute && to_key != 0);
        request.initiator |= marks.bits();
        (Heading::of(&request), supplement)
    }
}
