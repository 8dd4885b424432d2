//! A request's way from the wire into a buffer.

use super::acks::{Answer, Success, default_response};
use super::assembly::{Assembly, Refusal};
use super::context::Context;
use super::{Claim, Delivery, Extent, Inbox, Origin, Receiver, Rejection};
use crate::storage::{Id, Storage};
use crate::wire::pds::{self, NackCode, Sequence, Target, Wish};
use crate::wire::ses::{Opcode, Position, Request, Response, ResponseOpcode, ReturnCode};
use crate::wire::{DATA_OVERHEAD_BYTES, net};
use crate::{Instant, Psn, Service};

/// A packet's nominal size is its UDP length plus 40.
pub(super) const NOMINAL_OVERHEAD_BYTES: u32 = (DATA_OVERHEAD_BYTES - net::IPV4_BYTES + 40) as u32;
/// An ACK names its packet by a 16-bit offset from the cumulative PSN.
const FURTHEST_ANSWER: i32 = i16::MAX as i32;

/// Where a PSN stands in its context.
pub(super) enum Standing {
    New,
    Duplicate,
}

/// Why a new packet is not processed.
enum Obstacle {
    Nack(NackCode),
    Reject(Rejection),
}

#[inline]
pub(super) fn is_given_up(request: &Request) -> bool {
    request.initiator_error || request.opcode == Opcode::MESSAGE_ERROR
}

/// Whether a send's payload lies inside its message, where its header says.
#[inline(always)]
pub(super) fn is_consistent(request: &Request, payload_bytes: u32) -> bool {
    // Other operations have extension headers, and are refused without a look at their payload.
    if is_given_up(request) || Service::of(request).is_none() {
        return true;
    }
    let length_agrees = match request.position {
        Position::First { .. } => true,
        Position::Later { payload_bytes: stated, .. } => u32::from(stated) == payload_bytes,
    };
    length_agrees
        && request.offset_bytes().checked_add(payload_bytes).is_some_and(|end| match request.last {
            true => end == request.message_bytes,
            false => end < request.message_bytes && payload_bytes > 0,
        })
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Handles any request.
    pub fn handle_request(
        &mut self,
        now: Instant,
        origin: &Origin,
        header: &pds::Request,
        request: &Request,
        payload: Extent,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        let sequence = &header.sequence;
        if sequence.source_id == 0 || !is_consistent(request, payload.len_bytes) {
            return Err(Rejection::Malformed);
        }
        let id = match self.context_of(now, origin, sequence, true) {
            Ok(id) => id,
            Err(missing) => {
                self.send_nack(None, origin, sequence, missing.0, inbox);
                return missing.rejection();
            }
        };
        self.handle_clear(id, header.clear.earlier(sequence.psn - 1));
        self.contexts[id].job = request.job;
        let success = default_response(request.message_id, request.job, request.message_bytes);
        let mut answer = Answer::to(now, origin, sequence, Some(success));
        match self.admit(id, origin, sequence, inbox)? {
            None => return Ok(()),
            Some(Standing::New) => {}
            Some(Standing::Duplicate) => {
                self.acknowledge_again(now, id, answer, inbox);
                return Ok(());
            }
        }

        let refusal = match self.process(id, sequence.psn, request, payload, inbox) {
            Ok(refusal) => refusal,
            Err(Obstacle::Reject(rejection)) => return Err(rejection),
            Err(Obstacle::Nack(code)) => {
                self.send_nack(Some(id), origin, sequence, code, inbox);
                return Ok(());
            }
        };
        if let Some(Refusal { code, generation, told }) = refusal {
            let response = Response {
                opcode: ResponseOpcode::RESPONSE,
                code,
                generation,
                accepted_bytes: 0,
                ..success
            };
            answer.response = Some(response);
            if !told {
                self.count_refusal(code);
                self.store(id, sequence.psn, response);
                answer.wish = Wish::CLEAR;
            }
        }
        let context = &mut self.contexts[id];
        context.received_bytes =
            context.received_bytes.wrapping_add(payload.len_bytes + NOMINAL_OVERHEAD_BYTES);
        // The first answer tells the initiator our id, and gives it a round trip to go by.
        let opens = matches!(sequence.target, Target::Syn { .. })
            && context.window.highest == context.start - 1;
        let psn = sequence.psn;
        self.mark_processed(id, psn);
        let context = &mut self.contexts[id];
        context.review_usualness();
        if context.delayed.is_too_far_from(psn, &context.window) {
            self.flush_ack(now, id, inbox);
        }
        if refusal.is_some() || sequence.retransmitted {
            self.acknowledge_with(now, id, &answer, inbox);
        } else {
            let Request { message_id, message_bytes, .. } = *request;
            let urgent = sequence.wants_ack || origin.congestion_marked || opens;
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
        let code = if context.ordered != sequence.ordered {
            NackCode::MODE_MISMATCH
        } else if context.window.is_beyond(psn) {
            NackCode::OUTSIDE_WINDOW
        } else if context.window.has(psn) {
            if !(-FURTHEST_ANSWER..).contains(&(psn - context.window.cumulative)) {
                return Err(Rejection::Stale);
            }
            self.counters.rx_duplicate += 1;
            // A copy that the network made needs no answer, nor does one whose source has it.
            let wants_answer =
                (sequence.retransmitted || sequence.wants_ack) && psn.is_after(context.clear);
            return Ok(wants_answer.then_some(Standing::Duplicate));
        } else if context.ordered && psn != context.window.contiguous + 1 {
            self.send_nack(Some(id), origin, sequence, NackCode::OUT_OF_ORDER, inbox);
            return Ok(None);
        } else {
            return Ok(Some(Standing::New));
        };
        self.send_nack(Some(id), origin, sequence, code, inbox);
        Err(Rejection::Stale)
    }

    pub(super) fn mark_processed(&mut self, id: Id<Context>, psn: Psn) {
        let window = &mut self.contexts[id].window;
        self.counters.rx_out_of_order += u64::from(psn != window.contiguous + 1);
        window.mark(psn);
        self.advance_cumulative(id);
        self.forget_finished_refusals(id);
    }

    /// Hands a new packet to its message, and returns why that is refused, if it is. After an
    /// error the packet counts as not received, so nothing has been done with it.
    fn process(
        &mut self,
        id: Id<Context>,
        psn: Psn,
        request: &Request,
        payload: Extent,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Option<Refusal>, Obstacle> {
        let is_whole = request.last && matches!(request.position, Position::First { .. });
        if is_whole {
            if request.opcode == Opcode::NO_OP {
                return Ok(None);
            }
            return Ok(match self.claim(id, psn, request, inbox)? {
                Ok(buffer) => {
                    inbox.place(&buffer, 0, payload);
                    self.deliver(id, &buffer, request, inbox);
                    None
                }
                Err(refusal) => Some(refusal),
            });
        }
        let assembly = match self.find_assembly(id, psn, request) {
            Some(assembly) => assembly,
            None if self.make_room_to_assemble(id, psn) => {
                let claim = self.claim(id, psn, request, inbox)?;
                self.start_assembly(id, psn, request, claim)
                    .ok_or(Obstacle::Nack(NackCode::NO_MESSAGE_SLOT))?
            }
            None => return Err(Obstacle::Nack(NackCode::NO_MESSAGE_SLOT)),
        };
        self.process_part(id, assembly, psn, request, payload, inbox)
    }

    fn process_part(
        &mut self,
        context: Id<Context>,
        id: Id<Assembly>,
        psn: Psn,
        request: &Request,
        payload: Extent,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Option<Refusal>, Obstacle> {
        let (Assembly { message_bytes, refusal, .. }, buffer) =
            (self.assemblies[id], self.buffers[id.index()]);
        let must_tell = refusal.map_or(is_given_up(request), |refusal| !refusal.told);
        if must_tell && !self.can_store(context, psn) {
            return Err(Obstacle::Nack(NackCode::NO_RESPONSE_SLOT));
        }
        match refusal {
            Some(_) => {}
            None if is_given_up(request) => {
                self.refuse_assembly(id, Refusal::new(ReturnCode::INITIATOR_ERROR));
                inbox.finish(&buffer, None);
            }
            // Only these two checks keep a later packet inside the buffer that the first one took.
            None if request.message_bytes != message_bytes || Service::of(request).is_none() => {
                return Err(Obstacle::Reject(Rejection::Malformed));
            }
            None => inbox.place(&buffer, request.offset_bytes(), payload),
        }
        if self.assemblies[id].add(psn, request, payload.len_bytes) {
            self.free_assembly(id);
            self.deliver(context, &buffer, request, inbox);
            return Ok(None);
        }
        let refusal = self.assemblies[id].refusal;
        self.assemblies[id].refusal = refusal.map(|refusal| Refusal { told: true, ..refusal });
        Ok(refusal)
    }

    /// Decides a new message's fate. A refusal comes only when its response can be stored.
    fn claim(
        &self,
        id: Id<Context>,
        psn: Psn,
        request: &Request,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Result<B, Refusal>, Obstacle> {
        let is_whole = request.last && request.offset_bytes() == 0;
        let refusal = match Service::of(request) {
            _ if is_given_up(request) => Refusal::new(ReturnCode::INITIATOR_ERROR),
            None => Refusal::new(ReturnCode::UNSUPPORTED_OP),
            Some(Service::Srd) if !is_whole => Refusal::new(ReturnCode::UNSUPPORTED_SIZE),
            Some(service) => match inbox.claim(service, request) {
                Claim::Granted(buffer) => return Ok(Ok(buffer)),
                Claim::Refused { code, generation } => Refusal { code, generation, told: false },
                Claim::Undecided => return Err(Obstacle::Reject(Rejection::Undecided)),
            },
        };
        // Sent again under new PSNs, an ordered message would lose its place.
        if refusal.code == ReturnCode::NO_MATCH && self.contexts[id].ordered {
            return Err(Obstacle::Nack(NackCode::NO_RESOURCE));
        }
        if !self.can_store(id, psn) {
            return Err(Obstacle::Nack(NackCode::NO_RESPONSE_SLOT));
        }
        Ok(Err(refusal))
    }

    #[inline(always)]
    pub(super) fn deliver(
        &self,
        id: Id<Context>,
        buffer: &B,
        request: &Request,
        inbox: &mut impl Inbox<B>,
    ) {
        let from = Service::of(request).unwrap_or_default().sender_of(request);
        let peer = self.contexts[id].origin.peer;
        inbox.finish(buffer, Some(Delivery { peer, from, len_bytes: request.message_bytes }));
    }

    fn count_refusal(&mut self, code: ReturnCode) {
        let counters = &mut self.counters;
        match code {
            ReturnCode::NO_MATCH => counters.rx_not_ready += 1,
            _ => counters.rx_refused += 1,
        }
        counters.qkey_viol +=
            u64::from(matches!(code, ReturnCode::BAD_KEY | ReturnCode::BAD_GENERATION));
    }
}
