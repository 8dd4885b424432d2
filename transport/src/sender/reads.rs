//! The data that reads and fetching atomics bring back: in an ACK, or in requests of the target's
//! own on the context's return direction.

use core::num::NonZeroU16;

use super::context::{Context, Lane};
use super::message::Message;
use super::operation::{Detail, Form};
use super::transmit::{Bytes, Outbox};
use super::verdict::{Failure, Verdict};
use super::{Sender, Stale};
use crate::receiver::{Extent, NOMINAL_OVERHEAD_BYTES, Origin, default_response, selective_part};
use crate::storage::{Id, Index, Storage};
use crate::window::Window;
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{
    self, Ack, Control, Header, Nack, NackCode, NextHeader, Sequence, Target, Wish,
};
use crate::wire::ses::{Asker, DataResponse, Response, ResponseOpcode, ReturnCode, Semantic};
use crate::{Instant, Psn, Settings, sequence_key};

type ReturnWindow = Window<8>;

/// How many full packets reads may ask for at once. The rest of the window is for losses.
const AWAITED_PACKETS: u32 = 3 * ReturnWindow::PSNS as u32 / 4;

/// What has come by a context's return direction.
#[derive(Default)]
pub(super) struct Returned {
    window: ReturnWindow,
    /// Nominal bytes of new packets, for the target's congestion control.
    received_bytes: u32,
    unacknowledged_bytes: u32,
}

impl Returned {
    pub(super) fn starting_at(start: Psn) -> Self {
        Self { window: Window::starting_at(start), ..Self::default() }
    }

    /// Takes note of a PSN. Returns whether it is new, and inside the window.
    pub(super) fn admit(&mut self, psn: Psn) -> bool {
        let window = &mut self.window;
        let is_new = !window.is_beyond(psn) && !window.has(psn);
        if is_new {
            window.mark(psn);
            while window.cumulative != window.contiguous {
                window.advance();
            }
        }
        is_new
    }

    /// The ACK of a packet, or the NACK that says that it never came.
    pub(super) fn answer(&mut self, origin: &Origin, sequence: &Sequence, id: u16) -> Header {
        let (window, psn) = (&self.window, sequence.psn);
        let is_near = (psn - window.cumulative).unsigned_abs() <= ReturnWindow::PSNS.unsigned_abs();
        if !(is_near && window.has(psn)) {
            return Header::Nack(Nack {
                source_id: id,
                ..origin.refusal(sequence, NackCode::NOT_RECEIVED)
            });
        }
        self.unacknowledged_bytes = 0;
        Header::Ack(Ack {
            next: NextHeader::NONE,
            congestion_marked: origin.congestion_marked,
            retransmitted: sequence.retransmitted,
            answers_probe: false,
            wish: Wish::NONE,
            answered: psn,
            cumulative: window.cumulative,
            source_id: id,
            destination_id: sequence.source_id,
            sack: Some(selective_part(window, psn, self.received_bytes)),
        })
    }

    pub(super) fn answer_probe(&mut self, origin: &Origin, probe: &Control, id: u16) -> Header {
        let psn = self.window.cumulative;
        match self.answer(origin, &Sequence { psn, ..probe.sequence }, id) {
            Header::Ack(ack) => {
                let answered = psn + i32::from(probe.probe_opaque as i16);
                Header::Ack(Ack { answers_probe: true, answered, ..ack })
            }
            other => other,
        }
    }
}

impl Context {
    /// Whether a read may ask for more.
    pub(super) fn may_await_more(&self, settings: &Settings) -> bool {
        let most_bytes = AWAITED_PACKETS * u32::from(settings.payload_mtu);
        self.awaited_bytes < settings.window_bytes.min(most_bytes)
    }

    /// For a packet of `message` that asks for data, and is about to leave for the first time.
    pub(super) fn start_awaiting<S: Storage>(
        &mut self,
        (id, message_id): (Id<Self>, Id<Message>),
        (message, detail): (&Message, &mut Detail),
        span_bytes: u32,
        index: &mut Index<Message, S>,
    ) {
        if self.lane == Lane::Idempotent {
            return;
        }
        if message.sent_bytes == 0 {
            detail.context = id;
            index.insert(sequence_key(id, message.heading.message_id().into()), message_id);
        }
        let wanted_bytes = if message.form == Form::Fetch { detail.end_bytes } else { span_bytes };
        detail.missing_bytes += wanted_bytes;
        self.awaited_bytes += wanted_bytes;
    }
}

/// What a response says besides its data. It is never taken for a truncation.
pub(super) fn summary(data: &DataResponse) -> Response {
    let (opcode, accepted_bytes) = (ResponseOpcode::WITH_DATA, u32::MAX);
    Response { opcode, code: data.code, accepted_bytes, ..Response::default() }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// From now on, data for this message is acknowledged and dropped.
    pub(super) fn stop_awaiting(&mut self, id: Id<Message>) {
        let Detail { context, missing_bytes, .. } = &mut self.details[id];
        let (context, missing_bytes) = (*context, core::mem::take(missing_bytes));
        let key = sequence_key(context, self.messages[id].heading.message_id().into());
        self.read_index.remove(key, id);
        if missing_bytes > 0 {
            self.contexts[context].awaited_bytes -= missing_bytes;
            self.wake(context);
        }
    }

    /// The messages of a context that wait for data. This scans the table.
    pub(super) fn next_awaiting(&self, context: Id<Context>, from: usize) -> Option<Id<Message>> {
        self.messages.in_use_from(from).find(|&id| {
            let detail = &self.details[id];
            self.messages[id].form.expects_data()
                && (detail.context == context && detail.missing_bytes > 0)
        })
    }

    /// Puts data in its message's buffer, if that is what the message waits for.
    fn take_data(
        &mut self,
        id: Id<Message>,
        offset_bytes: u32,
        data: &DataResponse,
        payload: Extent,
        outbox: &mut impl Outbox<T>,
    ) {
        let (message, detail) = (&mut self.messages[id], &mut self.details[id]);
        if message.verdict != Verdict::Good {
            return;
        }
        if data.code != ReturnCode::OK {
            return message.fail(Failure::Refused(data.code));
        }
        let len_bytes = u32::from(data.payload_bytes);
        let fits = message.form.expects_data()
            && len_bytes <= detail.missing_bytes.min(payload.len_bytes)
            && offset_bytes.checked_add(len_bytes).is_some_and(|end| end <= detail.end_bytes);
        if !fits {
            return message.fail(Failure::Refused(ReturnCode::NULL));
        }
        let token = &self.tokens[id];
        outbox.place(Bytes { token, offset_bytes, len_bytes }, payload.header_bytes);
        detail.missing_bytes -= len_bytes;
        self.contexts[detail.context].awaited_bytes -= len_bytes;
    }

    /// Handles an ACK whose response has data.
    pub fn handle_ack_with_data(
        &mut self,
        now: Instant,
        from: HostAddress,
        ack: &Ack,
        (data, payload): (&DataResponse, Extent),
        outbox: &mut impl Outbox<T>,
    ) -> Result<(), Stale> {
        let id = self.context_acknowledged(from, ack)?;
        self.index_packets(id);
        if let Some(packet) = self.find_packet(id, ack.answered)
            && data.code == ReturnCode::OK
            && !ack.answers_probe
        {
            let (message, offset_bytes) =
                (self.packets[packet].message, self.packets[packet].offset_bytes);
            // The data shows that a copy got through.
            if let Verdict::Withdrawn(_) = self.messages[message].verdict {
                self.messages[message].verdict = Verdict::Good;
            }
            self.take_data(message, offset_bytes, data, payload, outbox);
        }
        self.handle_ack(now, from, ack, Some(&summary(data)), outbox)
    }

    /// Handles a request of a context's return direction.
    pub fn handle_returned(
        &mut self,
        now: Instant,
        origin: &Origin,
        header: &pds::Request,
        (data, payload): (&DataResponse, Extent),
        outbox: &mut impl Outbox<T>,
    ) -> Result<(), Stale> {
        let sequence = &header.sequence;
        let Target::Known(number) = sequence.target else { return Err(Stale) };
        let found = self.context_named(origin.peer, number, sequence.source_id).ok();
        let Some(id) = found.filter(|&id| id.number() == number && sequence.source_id != 0) else {
            let nack = origin.refusal(sequence, NackCode::UNKNOWN_CONTEXT);
            outbox.reply(origin, &Header::Nack(nack), Semantic::Nothing);
            return Err(Stale);
        };
        let context = &mut self.contexts[id];
        let (returned, psn) = (&mut context.returned, sequence.psn);
        if (psn - returned.window.cumulative).unsigned_abs() > ReturnWindow::PSNS.unsigned_abs() {
            return Err(Stale);
        }
        let had_gap = !returned.window.has_no_gap();
        let is_new = returned.admit(psn);
        if is_new {
            let nominal_bytes = payload.len_bytes + NOMINAL_OVERHEAD_BYTES;
            returned.received_bytes = returned.received_bytes.wrapping_add(nominal_bytes);
            returned.unacknowledged_bytes += nominal_bytes;
            // Data can overtake the first ACK.
            context.target_id = NonZeroU16::new(sequence.source_id);
            (context.heard_at, self.peers[context.peer].has_answered) = (now, true);
            if !context.has_unfinished_packets() {
                context.made_progress(now);
            }
            self.take_returned(now, id, data, payload, outbox);
        }
        // With no timer here, this relies on the target to ask before it pauses.
        let returned = &mut self.contexts[id].returned;
        let is_urgent = sequence.wants_ack || sequence.retransmitted || origin.congestion_marked;
        if is_urgent
            || is_new && (had_gap || !returned.window.has_no_gap())
            || returned.unacknowledged_bytes >= self.tuning.ack_bytes
        {
            let Header::Ack(ack) = returned.answer(origin, sequence, number) else { return Ok(()) };
            let message_id = if let Asker::Message(id) = data.asker { id } else { 0 };
            let response = default_response(message_id, data.job, data.message_bytes);
            let header = Header::Ack(Ack { next: NextHeader::RESPONSE, ..ack });
            outbox.reply(origin, &header, Semantic::Response(&response));
        }
        Ok(())
    }

    fn take_returned(
        &mut self,
        now: Instant,
        context: Id<Context>,
        data: &DataResponse,
        payload: Extent,
        outbox: &mut impl Outbox<T>,
    ) {
        // We send only standard headers, which the small response does not answer.
        let Asker::Message(message_id) = data.asker else { return };
        let matches = |id: Id<Message>| {
            self.messages[id].heading.message_id() == message_id
                && self.details[id].context == context
        };
        if let Some(id) = self.read_index.find(sequence_key(context, message_id.into()), matches) {
            self.take_data(id, data.offset_bytes, data, payload, outbox);
            // So that a failed read does not wait for room which only its own data would make.
            if self.messages[id].verdict != Verdict::Good {
                self.stop_awaiting(id);
            }
            self.settle(now, id, context);
            self.wake(context);
        }
    }
}
