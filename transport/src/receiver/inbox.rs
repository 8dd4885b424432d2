//! What a receiver asks of its caller, and what it tells it.

use crate::wire::envelope::{HostAddress, LinkAddress};
use crate::wire::pds::{Header, Nack, NackCode, Rudi, Sequence};
use crate::wire::ses::{
    Asker, Extension, MAX_ACK_DATA_BYTES, Request, Response, ReturnCode, Semantic,
};
use crate::{Action, Instant, Mailbox, Mode, Psn, Service};

/// Where a packet came from, and so where its answer goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The peer, with the port that it listens on.
    pub peer: HostAddress,
    /// The last hop.
    pub mac: LinkAddress,
    /// The packet's UDP source port, which its answer repeats.
    pub entropy: u16,
    /// A switch marked it with ECN.
    pub congestion_marked: bool,
}

impl Origin {
    /// The NACK for a packet from here. It names no context of ours.
    pub(crate) fn refusal(&self, sequence: &Sequence, code: NackCode) -> Nack {
        Nack {
            congestion_marked: self.congestion_marked,
            retransmitted: sequence.retransmitted,
            is_about_rudi: false,
            code,
            psn: sequence.psn,
            source_id: 0,
            destination_id: sequence.source_id,
            payload: 0,
        }
    }

    /// The same for a RUDI request.
    pub(crate) fn rudi_refusal(&self, request: &Rudi, code: NackCode) -> Nack {
        Nack {
            congestion_marked: self.congestion_marked,
            retransmitted: request.retransmitted,
            is_about_rudi: true,
            code,
            psn: Psn(request.id),
            source_id: 0,
            destination_id: 0,
            payload: 0,
        }
    }
}

/// A plain message that has arrived whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The host that sent it.
    pub peer: HostAddress,
    /// The endpoint that did.
    pub from: Mailbox,
    /// Its size.
    pub len_bytes: u32,
}

/// Where a payload lies in its packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The size of the headers before it, from the IP header on.
    pub header_bytes: u32,
    /// Its own.
    pub len_bytes: u32,
}

/// A request, with all that came with it.
#[derive(Clone, Copy, Debug)]
pub struct Incoming {
    /// Where it came from.
    pub origin: Origin,
    /// How.
    pub mode: Mode,
    /// Its SES header.
    pub request: Request,
    /// What followed that.
    pub extension: Extension,
    /// And what followed that.
    pub payload: Extent,
}

impl Incoming {
    /// What it asks for.
    pub fn action(&self) -> Action {
        Action::of(self.request.opcode)
    }

    /// Whether it is all of its message.
    pub fn is_whole(&self) -> bool {
        self.request.last && self.request.is_first()
    }

    /// Whether it is a deferrable send that its initiator has not waited to cut short.
    pub fn is_bare_announcement(&self) -> bool {
        self.request.opcode.is_deferrable()
            && self.is_whole()
            && self.payload.len_bytes < self.request.message_bytes
    }

    /// How much payload all its message's packets have.
    pub fn carried_bytes(&self) -> u32 {
        match self.extension {
            Extension::Rendezvous(it) => it.eager_bytes.min(self.request.message_bytes),
            _ if self.action() == Action::Restart => 0,
            _ => self.request.message_bytes,
        }
    }
}

/// An [`Inbox`]'s answer to a new message.
#[derive(Clone, Copy, Debug)]
pub enum Claim<B> {
    /// This buffer holds all that its packets carry.
    Granted(B),
    /// Only its header is kept, for which this buffer is used up.
    Deferred(B),
    /// It will be deferred, but this is not its first packet, and so has nothing to keep.
    Discarded,
}

/// Why an [`Inbox`] does not take a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// It is refused.
    Refused {
        /// Why.
        code: ReturnCode,
        /// The endpoint's generation, if that is why.
        generation: u8,
    },
    /// The inbox must first hear from the host, and wants the same packet again.
    Undecided,
    /// It has no time for this one now. The packet counts as not received, and its source pauses.
    Busy,
}

impl From<ReturnCode> for Denial {
    fn from(code: ReturnCode) -> Self {
        Self::Refused { code, generation: 0 }
    }
}

/// Data that fits an ACK.
#[derive(Clone, Copy, Debug, Default)]
pub struct SmallData {
    /// It is at the start of these.
    pub bytes: [u8; MAX_ACK_DATA_BYTES],
    /// Its size.
    pub len_bytes: u8,
}

/// Part of a read's data, to be sent on its context's return direction.
#[derive(Clone, Copy, Debug)]
pub struct ReturnOrder {
    /// Where the request came from.
    pub origin: Origin,
    /// Our id for the context, as on the wire.
    pub own_id: u16,
    /// The initiator's.
    pub initiator_id: u16,
    /// The first PSN of the return direction that no earlier part takes.
    pub next_psn: Psn,
    /// It is ROD.
    pub is_ordered: bool,
    /// The request.
    pub asker: Asker,
    /// Its job.
    pub job: u32,
    /// The length of the whole read.
    pub message_bytes: u32,
    /// Where this part starts in that.
    pub offset_bytes: u32,
    /// Its size.
    pub len_bytes: u32,
}

/// What a receiver acts through. Each call takes effect after those before it.
pub trait Inbox<B> {
    /// The short way to [`claim`](Self::claim) a buffer for a send without header data. `None`
    /// leaves it to that.
    fn claim_plain(&mut self, from: &Origin, service: Service, request: &Request) -> Option<B>;

    /// Finds the endpoint that a new message, restart, write or read names, checks its keys, and
    /// takes a receive buffer or finds the memory. After a denial, nothing has changed.
    fn claim(&mut self, incoming: &Incoming) -> Result<Claim<B>, Denial>;

    /// Makes sure that the host can be told of a write's header data, once the write is whole.
    fn expect_data(&mut self, buffer: &mut B) -> Result<(), Denial>;

    /// Puts the payload of the packet being handled at `offset_bytes` in the buffer.
    fn place(&mut self, buffer: &B, offset_bytes: u32, payload: Extent);

    /// Gives back a buffer that was claimed the short way, with its message.
    fn finish_plain(&mut self, buffer: &B, delivery: &Delivery);

    /// Gives a buffer back, with `len_bytes` of the message that `last` completes.
    fn finish(&mut self, buffer: &B, last: &Incoming, header_data: Option<u64>, len_bytes: u32);

    /// Gives a buffer back without a message.
    fn abort(&mut self, buffer: &B);

    /// Carries out a no-op, an atomic, or a read that fits an ACK, and returns the data to answer
    /// with. While this is undecided, no other packet is offered.
    fn serve(&mut self, incoming: &Incoming) -> Result<SmallData, Denial>;

    /// Has part of a claimed read sent, and returns how many PSNs that takes; `None` if there is no
    /// room just now.
    fn start_return(&mut self, now: Instant, memory: &B, order: &ReturnOrder) -> Option<u32>;

    /// Forgets what is still to be sent on a context's return direction.
    fn drop_returns(&mut self, now: Instant, peer: HostAddress, own_id: u16);

    /// Sends a RUDI response with some of a claimed read's bytes: an offset and a length.
    fn reply_with(
        &mut self,
        to: &Origin,
        header: &Header,
        semantic: Semantic<'_>,
        bytes: (&B, u32, u32),
    );

    /// Sends any other answer.
    fn reply(&mut self, to: &Origin, header: &Header, semantic: Semantic<'_>);

    /// The short way to [`reply`](Self::reply) with the usual ACK.
    #[inline(always)]
    fn acknowledge(&mut self, to: &Origin, header: &Header, response: &Response) {
        self.reply(to, header, Semantic::Response(response));
    }
}
