//! When to acknowledge and what to say, and the guaranteed responses that wait to be cleared.

use super::context::{Context, wire_id};
use super::window::Window;
use super::{Inbox, Origin, Receiver, Stored};
use crate::config::{MIN_PACKET_BYTES, WINDOW_PSNS};
use crate::storage::{Id, Storage};
use crate::wire::pds::{
    Ack, Header, Nack, NackCode, NextHeader, Sack, Sequence, WINDOW_UNIT, Wish,
};
use crate::wire::ses::{Response, ResponseOpcode, ReturnCode};
use crate::{Instant, Psn, Tuning, sequence_key};

const SACK_PSNS: i32 = u64::BITS as i32;
const SERVICE_TIME_UNIT_NS: u32 = 128;
const RECEIVED_UNIT_BYTES: u32 = 256;

/// The packet that an ACK answers.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) psn: Psn,
    pub(super) origin: Origin,
    pub(super) retransmitted: bool,
    pub(super) arrived_at: Instant,
    pub(super) response: Option<Response>,
    pub(super) wish: Wish,
}

impl Answer {
    #[inline]
    pub(super) fn to(
        now: Instant,
        origin: &Origin,
        sequence: &Sequence,
        response: Option<Response>,
    ) -> Self {
        let (psn, retransmitted) = (sequence.psn, sequence.retransmitted);
        Self { psn, origin: *origin, retransmitted, arrived_at: now, response, wish: Wish::NONE }
    }
}

/// Packets that were plain successes, and are not yet acknowledged. The ACK will answer the latest,
/// by the way that the context's latest packet came.
#[derive(Default)]
pub(super) struct DelayedAck {
    pub(super) due: Instant,
    /// Zero when there are none.
    bytes: u32,
    lowest: Psn,
    highest: Psn,
    latest: Success,
}

/// A packet whose response is plain success.
#[derive(Clone, Copy, Default)]
pub(super) struct Success {
    pub(super) psn: Psn,
    pub(super) message_id: u16,
    pub(super) message_bytes: u32,
}

impl DelayedAck {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// How many PSNs one bitmap would need for these packets and `psn`, beyond the cumulative PSN.
    #[inline(always)]
    fn span_with(&self, psn: Psn, window: &Window) -> i32 {
        self.highest.later(psn) - self.lowest.earlier(psn).later(window.cumulative + 1) + 1
    }

    /// Whether one ACK could not report these packets and `psn` too.
    #[inline(always)]
    pub(super) fn is_too_far_from(&self, psn: Psn, window: &Window) -> bool {
        !self.is_empty() && self.span_with(psn, window) > SACK_PSNS
    }
}

/// What is left to do about a packet that is to be acknowledged.
pub(super) enum AckStep {
    KeepWaiting,
    StartWaiting(Instant),
    Send,
}

impl Context {
    /// Has a new packet acknowledged: at once if `urgent`, else together with those that follow. It
    /// is not [too far](DelayedAck::is_too_far_from) from those that wait.
    #[inline(always)]
    pub(super) fn note_success(
        &mut self,
        now: Instant,
        latest: Success,
        payload_bytes: u32,
        urgent: bool,
        tuning: &Tuning,
    ) -> AckStep {
        let Self { delayed, window, .. } = self;
        let (psn, was_empty) = (latest.psn, delayed.is_empty());
        let bytes = delayed.bytes + payload_bytes.max(MIN_PACKET_BYTES);
        let mut is_due = urgent || bytes >= tuning.ack_bytes;
        delayed.latest = latest;
        if was_empty || window.has_no_gap() {
            (delayed.lowest, delayed.highest) = (psn, psn);
        } else {
            // Behind a gap each packet is in two bitmaps, so that one lost ACK causes no resend.
            is_due |= delayed.span_with(psn, window) >= SACK_PSNS / 2;
            delayed.lowest = delayed.lowest.earlier(psn);
            delayed.highest = delayed.highest.later(psn);
        }
        if is_due {
            return AckStep::Send;
        }
        delayed.bytes = bytes;
        if was_empty {
            delayed.due = now.after(tuning.ack_delay_ns);
            return AckStep::StartWaiting(delayed.due);
        }
        AckStep::KeepWaiting
    }

    /// Takes the source's CLEAR_PSN. It cannot have responses for packets that never came.
    #[inline(always)]
    pub(super) fn take_clear(&mut self, clear: Psn) {
        let steps = (clear - (self.clear + 1)) as u32;
        if steps < (self.window.highest - self.clear) as u32 {
            self.clear = clear.earlier(self.window.contiguous);
        }
    }

    #[inline(always)]
    pub(super) fn build_ack(&self, now: Instant, id: Id<Self>, answer: &Answer, cover: Psn) -> Ack {
        let window = &self.window;
        // As far back as leaves room for the newest packet, which repeats earlier ACKs' news.
        let (base, bitmap) = if window.has_no_gap() {
            (window.cumulative + 1, 0)
        } else {
            let base = cover.earlier(window.highest - (SACK_PSNS - 1)).later(window.cumulative + 1);
            (base, window.bitmap(base))
        };
        let service_time = now.short_ns_since(answer.arrived_at) / SERVICE_TIME_UNIT_NS;
        Ack {
            next: if answer.response.is_some() { NextHeader::RESPONSE } else { NextHeader::NONE },
            congestion_marked: answer.origin.congestion_marked,
            retransmitted: answer.retransmitted,
            answers_probe: false,
            wish: answer.wish,
            answered: answer.psn,
            cumulative: window.cumulative,
            source_id: wire_id(id),
            destination_id: self.initiator_id,
            sack: Some(Sack {
                window: (WINDOW_PSNS / WINDOW_UNIT) as u8,
                base,
                bitmap,
                service_time: service_time.min(u16::MAX.into()) as u16,
                received: self.received_bytes.div_ceil(RECEIVED_UNIT_BYTES),
                out_of_order: window.out_of_order,
            }),
        }
    }
}

/// Plain success, which needs no storing.
#[inline]
pub(super) fn default_response(message_id: u16, job: u32, accepted_bytes: u32) -> Response {
    Response {
        opcode: ResponseOpcode::DEFAULT,
        code: ReturnCode::OK,
        message_id,
        job,
        accepted_bytes,
        ..Response::default()
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    #[inline(always)]
    pub(super) fn take_step(
        &mut self,
        now: Instant,
        id: Id<Context>,
        step: AckStep,
        inbox: &mut impl Inbox<B>,
    ) {
        match step {
            AckStep::KeepWaiting => {}
            AckStep::StartWaiting(due) => {
                self.due = self.due.min(due);
                self.contexts.push_back(&mut self.delaying, id);
            }
            AckStep::Send => self.send_delayed_ack(now, id, inbox),
        }
    }

    /// Acknowledges a new packet at once, with an answer of its own.
    pub(super) fn acknowledge_with(
        &mut self,
        now: Instant,
        id: Id<Context>,
        answer: &Answer,
        inbox: &mut impl Inbox<B>,
    ) {
        let delayed = &self.contexts[id].delayed;
        let cover =
            if delayed.is_empty() { answer.psn } else { delayed.lowest.earlier(answer.psn) };
        self.cancel_delayed_ack(id);
        self.send_ack(now, id, answer, cover, inbox);
    }

    #[inline(always)]
    pub(super) fn cancel_delayed_ack(&mut self, id: Id<Context>) {
        if core::mem::take(&mut self.contexts[id].delayed.bytes) > 0 {
            self.contexts.unlink(&mut self.delaying, id);
        }
    }

    #[inline]
    pub(super) fn flush_ack(&mut self, now: Instant, id: Id<Context>, inbox: &mut impl Inbox<B>) {
        if !self.contexts[id].delayed.is_empty() {
            self.send_delayed_ack(now, id, inbox);
        }
    }

    #[inline(never)]
    fn send_delayed_ack(&mut self, now: Instant, id: Id<Context>, inbox: &mut impl Inbox<B>) {
        self.cancel_delayed_ack(id);
        self.counters.tx_acks += 1;
        let context = &self.contexts[id];
        let Success { psn, message_id, message_bytes } = context.delayed.latest;
        let answer = Answer {
            psn,
            origin: context.origin,
            retransmitted: false,
            arrived_at: context.heard_at,
            response: Some(default_response(message_id, context.job, message_bytes)),
            wish: Wish::NONE,
        };
        let ack = context.build_ack(now, id, &answer, context.delayed.lowest);
        inbox.reply(&answer.origin, &Header::Ack(ack), answer.response.as_ref());
    }

    /// Sends one ACK, whose bitmap starts no later than `cover`.
    #[inline(never)]
    pub(super) fn send_ack(
        &mut self,
        now: Instant,
        id: Id<Context>,
        answer: &Answer,
        cover: Psn,
        inbox: &mut impl Inbox<B>,
    ) {
        let ack = self.contexts[id].build_ack(now, id, answer, cover);
        self.counters.tx_acks += 1;
        inbox.reply(&answer.origin, &Header::Ack(ack), answer.response.as_ref());
    }

    /// Answers a PSN that was processed earlier: with its stored response, or else as `answer` says.
    pub(super) fn acknowledge_again(
        &mut self,
        now: Instant,
        id: Id<Context>,
        mut answer: Answer,
        inbox: &mut impl Inbox<B>,
    ) {
        if let Some(stored) = self.find_stored(id, answer.psn) {
            (answer.response, answer.wish) = (Some(self.responses[stored].response), Wish::CLEAR);
        }
        self.send_ack(now, id, &answer, answer.psn, inbox);
    }

    /// An ACK that answers no packet in particular: it names one that the cumulative PSN covers.
    pub(super) fn unprompted(&self, now: Instant, id: Id<Context>, wish: Wish) -> Answer {
        let Context { origin, ref window, .. } = self.contexts[id];
        Answer {
            psn: window.cumulative,
            origin,
            retransmitted: false,
            arrived_at: now,
            response: None,
            wish,
        }
    }

    pub(super) fn ask_to_close(
        &mut self,
        now: Instant,
        id: Id<Context>,
        inbox: &mut impl Inbox<B>,
    ) {
        self.flush_ack(now, id, inbox);
        let answer = self.unprompted(now, id, Wish::CLOSE);
        self.send_ack(now, id, &answer, answer.psn, inbox);
    }

    /// Refuses a packet. Without a context, the NACK names none.
    #[inline(never)]
    pub(super) fn send_nack(
        &mut self,
        context: Option<Id<Context>>,
        origin: &Origin,
        sequence: &Sequence,
        code: NackCode,
        inbox: &mut impl Inbox<B>,
    ) {
        let expected = context
            .filter(|_| code == NackCode::OUT_OF_ORDER)
            .map(|id| self.contexts[id].window.contiguous + 1);
        let nack = Nack {
            congestion_marked: origin.congestion_marked,
            retransmitted: sequence.retransmitted,
            code,
            psn: sequence.psn,
            source_id: context.map_or(0, wire_id),
            destination_id: sequence.source_id,
            payload: expected.map_or(0, |psn| psn.0),
        };
        self.counters.tx_nacks += 1;
        inbox.reply(origin, &Header::Nack(nack), None);
    }

    /// The oldest PSN of a context can always store its response, so that the rest can be cleared
    /// and a context that never clears holds up no other.
    #[inline]
    pub(super) fn can_store(&self, id: Id<Context>, psn: Psn) -> bool {
        psn == self.contexts[id].window.cumulative + 1
            || self.responses.free_count() > self.contexts.capacity()
    }

    pub(super) fn store(&mut self, context: Id<Context>, psn: Psn, response: Response) {
        if let Some(stored) = self.responses.insert(Stored { context, psn, response }) {
            self.response_index.insert(sequence_key(context, psn.0), stored);
            self.contexts[context].stored_responses += 1;
        }
    }

    #[inline]
    pub(super) fn find_stored(&self, context: Id<Context>, psn: Psn) -> Option<Id<Stored>> {
        if self.contexts[context].stored_responses == 0 {
            return None;
        }
        let matches = |id| (self.responses[id].context, self.responses[id].psn) == (context, psn);
        self.response_index.find(sequence_key(context, psn.0), matches)
    }

    pub(super) fn free_stored(&mut self, id: Id<Stored>) {
        let Stored { context, psn, .. } = self.responses[id];
        self.response_index.remove(sequence_key(context, psn.0), id);
        self.responses.release(id);
        self.contexts[context].stored_responses -= 1;
    }

    pub(super) fn handle_clear(&mut self, id: Id<Context>, clear: Psn) {
        self.contexts[id].take_clear(clear);
        self.advance_cumulative(id);
    }

    /// The cumulative PSN stays below a stored response until that is cleared, which is why a
    /// source may take all that it covers for a success.
    pub(super) fn advance_cumulative(&mut self, id: Id<Context>) {
        while self.contexts[id].window.cumulative != self.contexts[id].window.contiguous {
            let next = self.contexts[id].window.cumulative + 1;
            if let Some(stored) = self.find_stored(id, next) {
                if next.is_after(self.contexts[id].clear) {
                    return;
                }
                self.free_stored(stored);
            }
            self.contexts[id].window.advance();
        }
    }
}
