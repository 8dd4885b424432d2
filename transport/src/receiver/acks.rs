//! When to acknowledge, and what to say.

use super::context::{Context, RequestWindow, wire_id};
use super::{Inbox, Origin, Receiver};
use crate::config::MIN_PACKET_BYTES;
use crate::storage::{Id, Storage};
use crate::window::Window;
use crate::wire::pds::{
    Ack, Header, Nack, NackCode, NextHeader, SERVICE_TIME_UNIT_NS, Sack, Sequence, WINDOW_UNIT,
    Wish,
};
use crate::wire::ses::{Response, ResponseOpcode, ReturnCode, Semantic};
use crate::{Instant, Psn, Tuning};

const SACK_PSNS: i32 = u64::BITS as i32;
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
    /// A packet that demanded an ACK, and came before some that had left earlier.
    overtaker: Option<Psn>,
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
    fn span_with(&self, psn: Psn, window: &RequestWindow) -> i32 {
        self.highest.later(psn) - self.lowest.earlier(psn).later(window.cumulative + 1) + 1
    }

    /// Whether one ACK could not report these packets and `psn` too.
    #[inline(always)]
    pub(super) fn is_too_far_from(&self, psn: Psn, window: &RequestWindow) -> bool {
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

    /// For a packet that has come out of order. A sender demands an ACK when it can send no more, so
    /// it waits for that of the packets which its last one overtook too. Returns whether they are in.
    #[inline(never)]
    pub(super) fn has_caught_up(&mut self, psn: Psn, wants_ack: bool) -> bool {
        let Self { delayed, window, .. } = self;
        if wants_ack {
            delayed.overtaker = Some(delayed.overtaker.map_or(psn, |other| other.later(psn)));
        }
        delayed.overtaker.take_if(|overtaker| !overtaker.is_after(window.contiguous)).is_some()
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
                service_time: service_time.min(u16::MAX.into()) as u16,
                ..selective_part(window, cover, self.received_bytes)
            }),
        }
    }
}

/// What an ACK says of a window. Its bitmap starts no later than `cover`.
#[inline(always)]
pub(crate) fn selective_part<const WORDS: usize>(
    window: &Window<WORDS>,
    cover: Psn,
    received_bytes: u32,
) -> Sack {
    // As far back as leaves room for the newest packet, which repeats earlier ACKs' news.
    let (base, bitmap) = if window.has_no_gap() {
        (window.cumulative + 1, 0)
    } else {
        let base = cover.earlier(window.highest - (SACK_PSNS - 1)).later(window.cumulative + 1);
        (base, window.bitmap(base))
    };
    Sack {
        window: (Window::<WORDS>::PSNS / WINDOW_UNIT) as u8,
        base,
        bitmap,
        service_time: 0,
        received: received_bytes.div_ceil(RECEIVED_UNIT_BYTES),
        out_of_order: window.out_of_order,
        ..Sack::default()
    }
}

/// Plain success, which needs no storing.
#[inline]
pub(crate) fn default_response(message_id: u16, job: u32, accepted_bytes: u32) -> Response {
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

    /// Sends the ACK that is due, unless it waits for a pause that has not come.
    #[inline(always)]
    pub(super) fn end_ack_delay(
        &mut self,
        now: Instant,
        id: Id<Context>,
        inbox: &mut impl Inbox<B>,
    ) {
        let context = &mut self.contexts[id];
        let pause_at = context.heard_at.after(self.tuning.ack_delay_ns);
        if self.tuning.ack_awaits_pause && now < pause_at && context.window.has_no_gap() {
            context.delayed.due = pause_at;
            self.contexts.unlink(&mut self.delaying, id);
            self.contexts.push_back(&mut self.delaying, id);
        } else {
            self.send_delayed_ack(now, id, inbox);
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
        let response = default_response(message_id, context.job, message_bytes);
        let answer = Answer {
            psn,
            origin: context.origin,
            retransmitted: false,
            arrived_at: context.heard_at,
            response: Some(response),
            wish: Wish::NONE,
        };
        let ack = context.build_ack(now, id, &answer, context.delayed.lowest);
        inbox.acknowledge(&answer.origin, &Header::Ack(ack), &response);
    }

    /// Sends one ACK, whose bitmap starts no later than `cover`. A stored response takes the place
    /// of the answer's own.
    #[inline(never)]
    pub(super) fn send_ack(
        &mut self,
        now: Instant,
        id: Id<Context>,
        answer: &Answer,
        cover: Psn,
        inbox: &mut impl Inbox<B>,
    ) {
        let mut ack = self.contexts[id].build_ack(now, id, answer, cover);
        let stored = self.find_stored(id, answer.psn).map(|stored| &self.responses[stored]);
        let data = stored.and_then(|stored| stored.data_response());
        let semantic = match (&data, stored) {
            (Some((response, bytes)), _) => Semantic::Data(response, bytes),
            (None, Some(stored)) => Semantic::Response(&stored.response),
            (None, None) => answer.response.as_ref().map_or(Semantic::Nothing, Semantic::Response),
        };
        if stored.is_some() {
            ack.wish = Wish::CLEAR;
            ack.next = data.map_or(NextHeader::RESPONSE, |(response, _)| response.next_header());
        }
        inbox.reply(&answer.origin, &Header::Ack(ack), semantic);
        self.counters.tx_acks += 1;
    }

    /// An ACK that answers no packet in particular: it names one that the cumulative PSN covers.
    #[inline(never)]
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

    #[inline(never)]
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

    /// Refuses a packet of an open context.
    #[inline(never)]
    pub(super) fn send_nack(
        &mut self,
        id: Id<Context>,
        origin: &Origin,
        sequence: &Sequence,
        code: NackCode,
        inbox: &mut impl Inbox<B>,
    ) {
        let expected = self.contexts[id].window.contiguous + 1;
        let payload = if code == NackCode::OUT_OF_ORDER { expected.0 } else { 0 };
        let nack = Nack { source_id: wire_id(id), payload, ..origin.refusal(sequence, code) };
        self.counters.tx_nacks += 1;
        inbox.reply(origin, &Header::Nack(nack), Semantic::Nothing);
    }
}
