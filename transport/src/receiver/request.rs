//! A request's way through its context: it is handed on once, and answered.

use super::acks::{Answer, Success, default_response};
use super::assembly::Refusal;
use super::context::Context;
use super::responses::Stored;
use super::restart::{Flow, Opener};
use super::{Denial, Inbox, Incoming, Origin, Receiver, Rejection, SmallData};
use crate::storage::{Id, Storage};
use crate::wire::pds::{self, NackCode, NextHeader, Sequence, Target};
use crate::wire::ses::{Asker, Opcode, Position, Request, Response, ResponseOpcode, ReturnCode};
use crate::wire::{DATA_OVERHEAD_BYTES, net};
use crate::{Action, Instant, Psn};

/// A packet's nominal size is its UDP length plus 40.
pub(crate) const NOMINAL_OVERHEAD_BYTES: u32 = (DATA_OVERHEAD_BYTES - net::IPV4_BYTES + 40) as u32;
/// An ACK names its packet by a 16-bit offset from the cumulative PSN.
pub(super) const FURTHEST_ANSWER: u32 = i16::MAX as u32;

/// Where a PSN stands in its context.
pub(super) enum Standing {
    New,
    Duplicate,
}

/// What has become of a new packet.
pub(super) enum Outcome {
    Success,
    /// Its code is `OK` if the message is deferred.
    Refused(Refusal),
    Data(SmallData),
}

/// Why a new packet is not processed. It then counts as not received.
pub(super) enum Obstacle {
    Nack(NackCode),
    Reject(Rejection),
}

#[inline]
pub(super) fn is_given_up(request: &Request) -> bool {
    request.initiator_error || request.opcode == Opcode::MESSAGE_ERROR
}

/// Whether a payload lies where its header says, among the `carried_bytes` of its message.
#[inline(always)]
pub(super) fn is_in_place(request: &Request, payload_bytes: u32, carried_bytes: u32) -> bool {
    let length_agrees = match request.position {
        Position::First { .. } => true,
        Position::Later { payload_bytes: stated, .. } => u32::from(stated) == payload_bytes,
    };
    length_agrees
        && request.offset_bytes().checked_add(payload_bytes).is_some_and(|end| match request.last {
            true => end == carried_bytes,
            false => end < carried_bytes && payload_bytes > 0,
        })
}

impl Incoming {
    /// What is served, or refused, has its sizes checked there, and draws a return code.
    pub(super) fn is_consistent(&self) -> bool {
        let (request, len_bytes) = (&self.request, self.payload.len_bytes);
        let end = request.offset_bytes().checked_add(len_bytes);
        match self.action() {
            _ if is_given_up(request) => true,
            // One that is deferred may end anywhere.
            Action::Message if request.last && request.opcode.is_deferrable() => {
                end.is_some_and(|end| end <= request.message_bytes)
            }
            Action::Restart => self.is_whole() && len_bytes == 0,
            Action::Message | Action::Write => {
                is_in_place(request, len_bytes, self.carried_bytes())
            }
            _ => true,
        }
    }

    pub(super) fn asker(&self, next: NextHeader, psn: Psn) -> Asker {
        match next {
            NextHeader::STANDARD_REQUEST => Asker::Message(self.request.message_id),
            _ => Asker::Packet(psn),
        }
    }

    pub(super) fn success(&self) -> Response {
        default_response(self.request.message_id, self.request.job, self.request.message_bytes)
    }

    pub(super) fn refused(&self, Refusal { code, generation, .. }: Refusal) -> Response {
        let opcode = ResponseOpcode::RESPONSE;
        Response { opcode, code, generation, accepted_bytes: 0, ..self.success() }
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Handles any request of a RUD or ROD context.
    pub fn handle_request(
        &mut self,
        now: Instant,
        header: &pds::Request,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        let (sequence, Incoming { origin, request, payload, .. }) = (&header.sequence, incoming);
        if sequence.source_id == 0 || !incoming.is_consistent() {
            return Err(Rejection::Malformed);
        }
        let id = match self.context_of(now, origin, sequence, Opener::Numbered) {
            Ok(id) => id,
            Err(missing) => return self.turn_away(origin, sequence, missing, inbox),
        };
        let psn = sequence.psn;
        self.handle_clear(id, header.clear.earlier(psn - 1));
        self.contexts[id].job = request.job;
        let mut answer = Answer::to(now, origin, sequence, Some(incoming.success()));
        match self.admit(id, origin, sequence, inbox)? {
            None => return Ok(()),
            Some(Standing::New) => {}
            Some(Standing::Duplicate) => {
                self.send_ack(now, id, &answer, psn, inbox);
                return Ok(());
            }
        }

        let asker = incoming.asker(header.next, psn);
        let outcome = match incoming.action() {
            _ if self.contexts[id].flow == Flow::Disabled => {
                self.refuse(id, psn, ReturnCode::DISABLED.into()).map(Outcome::Refused)
            }
            Action::Read | Action::Atomic | Action::Nothing if !is_given_up(request) => {
                self.serve(now, id, (psn, asker), incoming, inbox)
            }
            _ => self.take_packet(id, psn, incoming, inbox),
        };
        let stored = Stored { context: id, psn, ..Stored::default() };
        let is_plain = match outcome {
            Ok(Outcome::Success) => true,
            Ok(Outcome::Refused(refusal)) => {
                let response = incoming.refused(refusal);
                answer.response = Some(response);
                if !refusal.told {
                    self.count_refusal(refusal.code);
                    self.store(Stored { response, ..stored });
                }
                false
            }
            Ok(Outcome::Data(data)) => {
                let response = Response { opcode: ResponseOpcode::WITH_DATA, ..incoming.success() };
                let is_small = matches!(asker, Asker::Packet(_));
                self.store(Stored { response, data, is_small, ..stored });
                false
            }
            Err(Obstacle::Reject(rejection)) => return Err(rejection),
            Err(Obstacle::Nack(code)) => {
                self.send_nack(id, origin, sequence, code, inbox);
                return Ok(());
            }
        };
        let context = &mut self.contexts[id];
        context.received_bytes =
            context.received_bytes.wrapping_add(payload.len_bytes + NOMINAL_OVERHEAD_BYTES);
        // The first answer tells the initiator our id, and gives it a round trip to go by.
        let opens = matches!(sequence.target, Target::Syn { .. })
            && context.window.highest == context.start - 1;
        self.mark_processed(id, psn);
        let has_caught_up = self.contexts[id].has_caught_up(psn, sequence.wants_ack);
        let context = &mut self.contexts[id];
        context.review_usualness();
        if context.delayed.is_too_far_from(psn, &context.window) {
            self.flush_ack(now, id, inbox);
        }
        if !is_plain || sequence.retransmitted {
            self.acknowledge_with(now, id, &answer, inbox);
        } else {
            let Request { message_id, message_bytes, .. } = *request;
            let urgent = sequence.wants_ack || origin.congestion_marked || opens || has_caught_up;
            let success = Success { psn, message_id, message_bytes };
            let context = &mut self.contexts[id];
            let step = context.note_success(now, success, payload.len_bytes, urgent, &self.tuning);
            self.take_step(now, id, step, inbox);
        }
        Ok(())
    }

    /// Places a PSN in its context. `None` means that it needs nothing more.
    pub(super) fn admit(
        &mut self,
        id: Id<Context>,
        origin: &Origin,
        sequence: &Sequence,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Option<Standing>, Rejection> {
        let (context, psn) = (&self.contexts[id], sequence.psn);
        if (psn - context.window.cumulative).unsigned_abs() > FURTHEST_ANSWER {
            // It is of another context with the same two ids, as when a card has answered in its
            // host's place. If it is only a very late copy, its source ignores this.
            let mismatch = NackCode::CONTEXT_MISMATCH.into();
            return self.turn_away(origin, sequence, mismatch, inbox).map(|()| None);
        }
        let code = if context.ordered != sequence.ordered {
            NackCode::MODE_MISMATCH
        } else if context.window.is_beyond(psn) {
            NackCode::OUTSIDE_WINDOW
        } else if context.window.has(psn) {
            self.counters.rx_duplicate += 1;
            // A copy that the network made needs no answer, nor does one whose source has it.
            let wants_answer =
                (sequence.retransmitted || sequence.wants_ack) && psn.is_after(context.clear);
            return Ok(wants_answer.then_some(Standing::Duplicate));
        } else if context.ordered && psn != context.window.contiguous + 1 {
            self.send_nack(id, origin, sequence, NackCode::OUT_OF_ORDER, inbox);
            return Ok(None);
        } else {
            return Ok(Some(Standing::New));
        };
        self.send_nack(id, origin, sequence, code, inbox);
        Err(Rejection::Stale)
    }

    pub(super) fn mark_processed(&mut self, id: Id<Context>, psn: Psn) {
        let window = &mut self.contexts[id].window;
        self.counters.rx_out_of_order += u64::from(psn != window.contiguous + 1);
        window.mark(psn);
        self.advance_cumulative(id);
        self.forget_finished_refusals(id);
    }

    /// Turns a denial into a refusal, but only when its response can be stored.
    pub(super) fn refuse(
        &mut self,
        id: Id<Context>,
        psn: Psn,
        denial: Denial,
    ) -> Result<Refusal, Obstacle> {
        let (mut code, generation) = match denial {
            Denial::Refused { code, generation } => (code, generation),
            Denial::Undecided => return Err(Obstacle::Reject(Rejection::Undecided)),
            Denial::Busy => return Err(Obstacle::Nack(NackCode::NO_MESSAGE_SLOT)),
        };
        // Sent again under new PSNs, an ordered message would lose its place.
        if code == ReturnCode::NO_MATCH && self.contexts[id].ordered {
            if !self.disable(id) {
                return Err(Obstacle::Nack(NackCode::NO_RESOURCE));
            }
            code = ReturnCode::DISABLED;
        }
        self.require_response_slot(id, psn)?;
        Ok(Refusal { code, generation, told: false })
    }

    pub(super) fn require_response_slot(&self, id: Id<Context>, psn: Psn) -> Result<(), Obstacle> {
        self.can_store(id, psn).then_some(()).ok_or(Obstacle::Nack(NackCode::NO_RESPONSE_SLOT))
    }

    pub(super) fn count_refusal(&mut self, code: ReturnCode) {
        let counters = &mut self.counters;
        match code {
            ReturnCode::OK => {}
            ReturnCode::NO_MATCH | ReturnCode::DISABLED => counters.rx_not_ready += 1,
            _ => counters.rx_refused += 1,
        }
        counters.qkey_viol +=
            u64::from(matches!(code, ReturnCode::BAD_KEY | ReturnCode::BAD_GENERATION));
    }
}
