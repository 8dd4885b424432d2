//! Operations other than a plain send: how each is cut into packets.

use super::context::{Context, Lane, Packet};
use super::message::{Message, Place, Send};
use super::transmit::{Bytes, Outbox, Route};
use super::verdict::{Failure, Verdict};
use super::{Sender, stateless};
use crate::atomic::Arithmetic;
use crate::storage::{Id, Storage};
use crate::wire::pds::{self, Header, NextHeader};
use crate::wire::ses::{Asker, DataResponse, Part, ReturnCode, Semantic, Supplement};
use crate::{Instant, Mode, Operation, Service, Verb};

/// How a message's packets are made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Form {
    /// They carry its bytes, under a header that needs no [`Detail`].
    #[default]
    Plain,
    /// They carry its bytes.
    Push,
    /// There is one, which carries nothing.
    Header,
    /// Each asks for a payload.
    Read,
    /// There is one, which carries operands and asks for an element.
    Fetch,
    /// They carry what a peer's read asked for.
    Return,
}

impl Form {
    pub(super) fn expects_data(self) -> bool {
        matches!(self, Self::Read | Self::Fetch)
    }

    pub(super) fn has_payload(self) -> bool {
        !matches!(self, Self::Header | Self::Read)
    }
}

/// The rest of the record of a message that is not plain.
#[derive(Clone, Copy, Default)]
pub(super) struct Detail {
    /// Of returned data, only `header_data` is used: for the PSN of a request that has no message id.
    pub(super) supplement: Supplement,
    /// Where the data ends that it expects, or returns.
    pub(super) end_bytes: u32,
    /// Data that has been asked for and has not come, and the context that it comes by.
    pub(super) missing_bytes: u32,
    pub(super) context: Id<Context>,
}

/// A message's next packet.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// How much of the message it deals with.
    pub(super) span_bytes: u32,
    /// What it takes of the window.
    pub(super) len_bytes: u32,
    pub(super) last: bool,
}

impl Message {
    #[inline(always)]
    pub(super) fn plain_piece(&self, offset_bytes: u32, mtu: u16) -> Piece {
        piece_of(self.heading.message_bytes() - offset_bytes, mtu)
    }

    pub(super) fn piece(&self, detail: &Detail, offset_bytes: u32, mtu: u16) -> Piece {
        match self.form {
            Form::Header => piece_of(0, mtu),
            Form::Return => piece_of(detail.end_bytes - offset_bytes, mtu),
            // With RUDI the data comes in the answer, so the window is all that limits it.
            Form::Read if self.lane != Lane::Idempotent => {
                Piece { len_bytes: 0, ..self.plain_piece(offset_bytes, mtu) }
            }
            _ => self.plain_piece(offset_bytes, mtu),
        }
    }

    fn data_response(&self, detail: &Detail, part: Part) -> DataResponse {
        let supplement = &detail.supplement;
        DataResponse {
            code: match self.verdict {
                Verdict::Good => ReturnCode::OK,
                Verdict::Failed(Failure::PathMtu) => ReturnCode::PATH_MTU,
                Verdict::Failed(Failure::Refused(code)) => code,
                _ => ReturnCode::CANCELLED,
            },
            asker: match supplement.has_header_data {
                true => Asker::Packet(crate::Psn(supplement.header_data as u32)),
                false => Asker::Message(self.heading.message_id()),
            },
            job: self.heading.job(),
            payload_bytes: part.len_bytes as u16,
            message_bytes: self.heading.message_bytes(),
            offset_bytes: part.offset_bytes,
        }
    }
}

#[inline(always)]
fn piece_of(left_bytes: u32, mtu: u16) -> Piece {
    let len_bytes = left_bytes.min(mtu.into());
    Piece { span_bytes: len_bytes, len_bytes, last: len_bytes == left_bytes }
}

/// All that it takes to send any packet from its record.
pub(super) struct Outgoing<'a, T> {
    pub(super) context: &'a Context,
    pub(super) packet: &'a Packet,
    pub(super) message: &'a Message,
    pub(super) detail: &'a Detail,
    pub(super) token: &'a T,
    pub(super) mtu: u16,
}

impl<T> Outgoing<'_, T> {
    #[inline(never)]
    pub(super) fn send(&self, route: Route, wants_ack: bool, outbox: &mut impl Outbox<T>) {
        let Self { context, packet, message, detail, token, mtu } = *self;
        let (offset_bytes, mut heading) = (packet.offset_bytes, message.heading);
        let piece = message.piece(detail, offset_bytes, mtu);
        let mut part = Part { offset_bytes, len_bytes: piece.span_bytes, last: piece.last };
        // The end of returned data moves as more is asked for.
        if message.form == Form::Return {
            part.len_bytes = packet.len_bytes.into();
        }
        if packet.ends_in_error || !message.is_sound() {
            (part.len_bytes, part.last) = (0, part.last || packet.ends_in_error);
        }
        if !message.is_sound() {
            heading = heading.in_error(packet.ends_in_error);
        }
        let response;
        let (semantic, next) = match message.form {
            Form::Plain => (Semantic::Request(&heading, part), NextHeader::STANDARD_REQUEST),
            Form::Return => {
                response = message.data_response(detail, part);
                (Semantic::Data(&response, &[]), response.next_header())
            }
            _ => (
                Semantic::Operation(&heading, &detail.supplement, part),
                NextHeader::STANDARD_REQUEST,
            ),
        };
        let (id, psn, is_resend) = (packet.context, packet.psn, packet.was_resent());
        let header = match context.lane {
            Lane::Idempotent => stateless::rudi_request(id, psn, is_resend),
            Lane::Datagrams => Header::Datagram(next),
            _ => {
                let sequence = context.any_sequence(id, psn, is_resend, wants_ack);
                Header::Request(pds::Request { sequence, next, clear: context.clear })
            }
        };
        let payload = (message.form.has_payload() && part.len_bytes > 0).then_some(Bytes {
            token,
            offset_bytes,
            len_bytes: part.len_bytes,
        });
        outbox.send(Route { entropy: packet.entropy, ..route }, &header, semantic, payload);
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Starts any operation. Returns whether there was [`room`](Self::room).
    #[must_use]
    pub fn submit_operation(
        &mut self,
        now: Instant,
        send: &Send,
        operation: &Operation,
        token: T,
    ) -> bool {
        let (heading, mut supplement) = operation.encode(send);
        let (form, end_bytes) = match operation.verb {
            Verb::Announce if send.to.key != 0 && send.len_bytes > 0 => (Form::Header, 0),
            Verb::Restart(_) | Verb::Probe => (Form::Header, 0),
            Verb::Read => (Form::Read, send.len_bytes),
            Verb::FetchAtomic(atomic) => {
                let element_bytes =
                    Arithmetic::of(atomic).map_or(usize::MAX, |it| it.element_bytes());
                (Form::Fetch, send.len_bytes.min(element_bytes as u32))
            }
            _ => (Form::Push, 0),
        };
        let is_short = form == Form::Header || send.len_bytes <= self.settings.payload_mtu.into();
        let is_idempotent =
            form == Form::Read || operation.verb == Verb::Write && !supplement.has_header_data;
        let lane = match operation.mode {
            Mode::Rod => Lane::Ordered,
            Mode::Uud => Lane::Datagrams,
            Mode::Rudi if is_idempotent => Lane::Idempotent,
            _ if is_short && send.service == Service::Srd => Lane::Srd,
            _ if is_short => Lane::Short,
            _ if form == Form::Read => Lane::Reads,
            _ => Lane::Bulk,
        };
        // A read's first packet has no other way to tell one of our own targets how much it wants.
        if form == Form::Read && !is_short && (send.to.key != 0 || send.service == Service::Srd) {
            (supplement.header_data, supplement.has_header_data) =
                (self.settings.payload_mtu.into(), true);
        }
        let needs_settling = form != Form::Push;
        let message =
            Message { heading, form, needs_settling, ..Message::new(send, lane, Place::Loose) };
        let Some(id) = (self.room() > 0).then(|| self.messages.insert(message)).flatten() else {
            return false;
        };
        self.tokens[id] = token;
        self.details[id] = Detail { supplement, end_bytes, ..Detail::default() };
        self.count_messages(send.tenant, 1);
        self.route(now, id);
        true
    }

    pub(super) fn outgoing<'a>(&'a self, packet: &'a Packet) -> Outgoing<'a, T> {
        Outgoing {
            context: &self.contexts[packet.context],
            packet,
            message: &self.messages[packet.message],
            detail: &self.details[packet.message],
            token: &self.tokens[packet.message],
            mtu: self.settings.payload_mtu,
        }
    }
}
