//! The short way for the usual request: a new packet of a sound message, on a sound context.
//!
//! It does just what [`handle_request`](Receiver::handle_request) would. When it gives up, it has
//! done only what that will do again.

use super::acks::Success;
use super::assembly::Assembly;
use super::context::{Context, TARGET_ID_FLAG};
use super::request::{NOMINAL_OVERHEAD_BYTES, is_consistent, is_given_up};
use super::{Claim, Extent, Inbox, Origin, Receiver};
use crate::storage::{Id, Storage};
use crate::wire::pds::{self, NextHeader, Target};
use crate::wire::ses::{self, Opcode, Position, Request};
use crate::{Instant, Psn, Service};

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
    Extent { header_bytes: 4 * USUAL_WORDS as u32, len_bytes }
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
            inbox.place(&self.buffers[newest.index()], offset_bytes, extent(payload_bytes));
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
        let urgent = pds.sequence.wants_ack || context.origin.congestion_marked;
        let success = Success { psn: pds.sequence.psn, message_id, message_bytes };
        if context.window.is_next(success.psn) {
            context.window.pass(success.psn);
        } else {
            self.mark_processed(id, success.psn);
            context = &mut self.contexts[id];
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
        self.free_assembly(id);
        if let Some(request) = headers.ses() {
            self.deliver(context, &self.buffers[id.index()], &request, inbox);
        }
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
        if !(request.last && matches!(request.position, Position::First { .. })) {
            return self.take_part(context, headers, payload_bytes, inbox);
        }
        let service = Service::of(&request)?;
        (!is_given_up(&request) && payload_bytes == request.message_bytes).then_some(())?;
        let Claim::Granted(buffer) = inbox.claim(service, &request) else { return None };
        inbox.place(&buffer, 0, extent(payload_bytes));
        self.deliver(context, &buffer, &headers.ses()?, inbox);
        Some(())
    }

    #[inline(never)]
    fn take_part(
        &mut self,
        context: Id<Context>,
        headers: Headers<'_>,
        payload_bytes: u32,
        inbox: &mut impl Inbox<B>,
    ) -> Option<()> {
        let (psn, request) = (headers.pds().sequence.psn, headers.ses()?);
        let is_sound = Service::of(&request) == Some(Service::Rud)
            && !is_given_up(&request)
            && is_consistent(&request, payload_bytes);
        is_sound.then_some(())?;
        let id = match self.find_assembly(context, psn, &request) {
            Some(id) if self.assemblies[id].message_bytes == request.message_bytes => id,
            None if self.make_room_to_assemble(context, psn) => {
                let Claim::Granted(buffer) = inbox.claim(Service::Rud, &request) else {
                    return None;
                };
                self.start_assembly(context, psn, &request, Ok(buffer))?
            }
            _ => return None,
        };
        let is_whole = self.assemblies[id].add(psn, &request, payload_bytes);
        inbox.place(&self.buffers[id.index()], request.offset_bytes(), extent(payload_bytes));
        if is_whole {
            self.finish_message(context, id, headers, inbox);
        }
        Some(())
    }
}

impl Assembly {
    /// Counts the packet if it is a later one of this message, and returns whether that is now whole.
    #[inline(always)]
    fn continue_with(&mut self, headers: Headers<'_>, payload_bytes: u32) -> Option<bool> {
        let request = headers.ses().filter(|_| Request::continues_send(headers.0[PDS_WORDS]))?;
        let request = Request { opcode: Opcode::SEND, initiator_error: false, ..request };
        let is_its = matches!(request.position, Position::Later { .. })
            && (self.message_id, self.message_bytes) == (request.message_id, request.message_bytes)
            && is_consistent(&request, payload_bytes);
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
