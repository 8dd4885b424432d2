//! The short way for the usual request: a new packet of a sound message, on a sound context.
//!
//! It does just what [`handle_request`](Receiver::handle_request) would. When it gives up, it has
//! done only what that will do again.

use super::acks::Success;
use super::assembly::Assembly;
use super::context::Context;
use super::request::{NOMINAL_OVERHEAD_BYTES, is_given_up, is_in_place};
use super::{Delivery, Extent, Inbox, Incoming, Origin, Receiver};
use crate::storage::{Id, Storage};
use crate::wire::net::{IPV4_BYTES, UDP_BYTES};
use crate::wire::pds::{self, NextHeader, Target};
use crate::wire::ses::{self, Extension, Opcode, Position, Request};
use crate::{Instant, Mode, Psn, Service, TARGET_ID_FLAG};

const PDS_WORDS: usize = pds::REQUEST_BYTES / 4;
/// The size of a usual request's PDS and SES headers.
pub const USUAL_WORDS: usize = PDS_WORDS + ses::REQUEST_BYTES / 4;

/// Each step reads the headers for itself. That loads only the words that it needs, and so keeps
/// registers free.
#[derive(Clone, Copy)]
struct Headers<'a>(&'a [u32; USUAL_WORDS]);

impl Headers<'_> {
    #[inline(always)]
    fn pds(self) -> pds::Request {
        pds::Request::read_usual([self.0[0], self.0[1], self.0[2]])
    }

    #[inline(always)]
    fn ses(self) -> Option<Request> {
        Some(Request::read(NextHeader::STANDARD_REQUEST, &self.0[PDS_WORDS..]).ok()?.0)
    }
}

#[inline(always)]
fn extent(len_bytes: u32) -> Extent {
    Extent { header_bytes: (IPV4_BYTES + UDP_BYTES + 4 * USUAL_WORDS) as u32, len_bytes }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Handles a packet that starts with `words`, and has `payload_bytes` after them, if it is a
    /// usual request. Returns whether it was.
    #[inline(always)]
    pub fn handle_usual_request(
        &mut self,
        now: Instant,
        origin: &Origin,
        words: &[u32; USUAL_WORDS],
        payload_bytes: u32,
        inbox: &mut impl Inbox<B>,
    ) -> bool {
        pds::Request::is_usual(words[0])
            && self.take_usual(now, origin, Headers(words), payload_bytes, inbox).is_some()
    }

    #[inline(always)]
    fn take_usual(
        &mut self,
        now: Instant,
        origin: &Origin,
        headers: Headers<'_>,
        payload_bytes: u32,
        inbox: &mut impl Inbox<B>,
    ) -> Option<()> {
        let pds::Request { sequence, clear, .. } = headers.pds();
        let (Target::Known(number), psn) = (sequence.target, sequence.psn) else { return None };
        let id = self.contexts.find(number ^ TARGET_ID_FLAG)?;
        let mut context = &mut self.contexts[id];
        let is_expected = context.is_usual
            && (context.origin.peer, context.initiator_id) == (origin.peer, sequence.source_id)
            && (context.window.is_next(psn) || context.is_new_and_near(psn));
        is_expected.then_some(())?;
        (context.origin, context.heard_at) = (*origin, now);
        context.take_clear(clear.earlier(psn - 1));

        if let Some(newest) = context.filling.last()
            && let Some(is_whole) = self.assemblies[newest].continue_with(headers, payload_bytes)
        {
            let offset_bytes = headers.ses()?.offset_bytes();
            inbox.place(&self.buffers[newest], offset_bytes, extent(payload_bytes));
            if is_whole {
                self.finish_message(id, newest, headers, inbox);
                context = &mut self.contexts[id];
            }
        } else {
            self.take_other_message(id, headers, payload_bytes, inbox)?;
            context = &mut self.contexts[id];
        }

        let (Request { job, message_id, message_bytes, .. }, pds) = (headers.ses()?, headers.pds());
        context.job = job;
        context.received_bytes =
            context.received_bytes.wrapping_add(payload_bytes + NOMINAL_OVERHEAD_BYTES);
        let mut urgent = pds.sequence.wants_ack || context.origin.congestion_marked;
        let success = Success { psn: pds.sequence.psn, message_id, message_bytes };
        if context.window.is_next(success.psn) {
            context.window.pass(success.psn);
        } else {
            self.mark_processed(id, success.psn);
            context = &mut self.contexts[id];
            urgent |= context.has_caught_up(success.psn, pds.sequence.wants_ack);
        }
        let step = context.note_success(now, success, payload_bytes, urgent, &self.tuning);
        self.take_step(now, id, step, inbox);
        Some(())
    }

    #[inline(never)]
    fn finish_message(
        &mut self,
        context: Id<Context>,
        id: Id<Assembly>,
        headers: Headers<'_>,
        inbox: &mut impl Inbox<B>,
    ) {
        let Assembly { is_plain, header_data, carried_bytes, .. } = self.assemblies[id];
        self.free_assembly(id);
        let (Some(request), buffer) = (headers.ses(), &self.buffers[id]) else { return };
        if is_plain && header_data.is_none() {
            return self.deliver(context, buffer, &request, inbox);
        }
        let (origin, extension) = (self.contexts[context].origin, Extension::None);
        let payload = extent(carried_bytes - request.offset_bytes());
        let last = Incoming { origin, mode: Mode::Rud, request, extension, payload };
        inbox.finish(buffer, &last, header_data.map(|it| it.0), carried_bytes);
    }

    #[inline(always)]
    fn deliver(&self, id: Id<Context>, buffer: &B, request: &Request, inbox: &mut impl Inbox<B>) {
        let (peer, from) = (self.contexts[id].origin.peer, Service::sender_of(request));
        inbox.finish_plain(buffer, &Delivery { peer, from, len_bytes: request.message_bytes });
    }

    /// Takes a packet that is a whole message, or is of any but the newest one that has begun.
    #[inline(never)]
    fn take_other_message(
        &mut self,
        context: Id<Context>,
        headers: Headers<'_>,
        payload_bytes: u32,
        inbox: &mut impl Inbox<B>,
    ) -> Option<()> {
        let request = headers.ses()?;
        if !(request.last && request.position == Position::First { header_data: None }) {
            return self.take_usual_part(context, headers, payload_bytes, inbox);
        }
        let service = Service::of_send(&request)?;
        (!request.initiator_error && payload_bytes == request.message_bytes).then_some(())?;
        let buffer = inbox.claim_plain(&self.contexts[context].origin, service, &request)?;
        inbox.place(&buffer, 0, extent(payload_bytes));
        self.deliver(context, &buffer, &headers.ses()?, inbox);
        Some(())
    }

    #[inline(never)]
    fn take_usual_part(
        &mut self,
        context: Id<Context>,
        headers: Headers<'_>,
        payload_bytes: u32,
        inbox: &mut impl Inbox<B>,
    ) -> Option<()> {
        let (psn, request) = (headers.pds().sequence.psn, headers.ses()?);
        let is_sound = !is_given_up(&request)
            && request.header_data().is_none()
            && !(request.last && request.is_first())
            && is_in_place(&request, payload_bytes, request.message_bytes);
        is_sound.then_some(())?;
        let id = match self.find_assembly(context, psn, &request) {
            Some(id) if self.assemblies[id].goes_on_with(&request) => id,
            None if request.opcode == Opcode::SEND && self.make_room_to_assemble(context, psn) => {
                let buffer =
                    inbox.claim_plain(&self.contexts[context].origin, Service::Uet, &request)?;
                let id =
                    self.start_assembly(context, psn, &request, request.message_bytes, Ok(buffer))?;
                self.assemblies[id].is_plain = true;
                id
            }
            _ => return None,
        };
        let is_whole = self.assemblies[id].add(psn, &request, payload_bytes);
        inbox.place(&self.buffers[id], request.offset_bytes(), extent(payload_bytes));
        if is_whole {
            self.finish_message(context, id, headers, inbox);
        }
        Some(())
    }
}

impl Assembly {
    #[inline(always)]
    fn goes_on_with(&self, request: &Request) -> bool {
        (self.opcode, self.carried_bytes) == (request.opcode, request.message_bytes)
            && !self.has_extension
    }

    /// Counts the packet if it is a later one of this message, and returns whether that is now whole.
    #[inline(always)]
    fn continue_with(&mut self, headers: Headers<'_>, payload_bytes: u32) -> Option<bool> {
        let continues = Request::continues(headers.0[PDS_WORDS], self.opcode);
        let request = headers.ses().filter(|_| continues && !self.has_extension)?;
        let is_its = matches!(request.position, Position::Later { .. })
            && (self.message_id, self.carried_bytes) == (request.message_id, request.message_bytes)
            && is_in_place(&request, payload_bytes, self.carried_bytes);
        is_its.then(|| self.add(headers.pds().sequence.psn, &request, payload_bytes))
    }
}

impl Context {
    /// Whether `psn` has not come before, and one ACK can report it with those that wait.
    #[inline(never)]
    fn is_new_and_near(&self, psn: Psn) -> bool {
        let window = &self.window;
        !(window.is_beyond(psn) || window.has(psn) || self.delayed.is_too_far_from(psn, window))
    }
}
