//! Small packets that ask a silent peer whether it is there.
//!
//! A context that only waits for data learns from them that its target has restarted. And if they
//! are answered time after time while no resend is, the path drops long packets. That needs no
//! ICMP, which many fabrics filter.

use super::context::{Context, Lane, Packet};
use super::message::Place;
use super::operation::Form;
use super::recovery::IMPAIRED_ROUNDS;
use super::transmit::{Outbox, Route};
use super::verdict::Failure;
use super::{Sender, stateless};
use crate::Instant;
use crate::storage::{Id, Storage};
use crate::wire::pds::{Control, ControlType, Header};
use crate::wire::ses::{Heading, Part, Semantic};

/// Every path carries a packet with less payload than this.
const DOUBTFUL_BYTES: u16 = 448;
/// Even with a quarter of all packets lost, chance explains this many once in ten million times.
const CONVINCING_ANSWERS: u8 = 12;
/// Losses in an overloaded queue are no matter of chance, and probes pass it in a class of their own.
/// But congestion control empties it long before this.
const CONVINCING_SILENCE_NS: u32 = 100_000_000;

impl Context {
    /// Whether an answer that fits a probe is likely to be one.
    pub(super) fn is_probing(&self) -> bool {
        self.has_probed && self.silent_rounds >= IMPAIRED_ROUNDS
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    fn doubtful_packet(&self, id: Id<Context>) -> Option<&Packet> {
        let oldest = &self.packets[self.find_packet(id, self.contexts[id].clear + 1)?];
        (oldest.len_bytes >= DOUBTFUL_BYTES && self.messages[oldest.message].is_sound())
            .then_some(oldest)
    }

    /// Whether a probe could tell anything about a context's silence.
    pub(super) fn wants_probe(&self, id: Id<Context>) -> bool {
        !self.contexts[id].has_unfinished_packets() || self.doubtful_packet(id).is_some()
    }

    /// An ACK Request for the oldest unfinished packet, or else the newest. RUDI has no control
    /// packets, so there it is a no-op under the id of a packet that is done with.
    pub(super) fn send_probe(
        &mut self,
        id: Id<Context>,
        route: Route,
        outbox: &mut impl Outbox<T>,
    ) {
        let context = &mut self.contexts[id];
        context.has_probed = true;
        self.counters.tx_control += 1;
        let route = Route { entropy: context.ordered_path.unwrap_or(route.entropy), ..route };
        if context.lane == Lane::Idempotent {
            let header = stateless::rudi_request(id, context.clear, false);
            let whole = Part { offset_bytes: 0, len_bytes: 0, last: true };
            return outbox.send(
                route,
                &header,
                Semantic::Request(&Heading::no_op(context.job), whole),
                None,
            );
        }
        let psn = context.clear + i32::from(context.has_unfinished_packets());
        let sequence = context.any_sequence(id, psn, false, true);
        let control =
            Control { sequence, kind: ControlType::ACK_REQUEST, probe_opaque: 0, payload: 0 };
        outbox.send(route, &Header::Control(control), Semantic::Nothing, None);
    }

    /// The peer is there, and has not had the oldest packet.
    pub(super) fn note_probe_answer(&mut self, now: Instant, id: Id<Context>) {
        let context = &mut self.contexts[id];
        self.peers[context.peer].has_answered = true;
        // One for each round, and no more backing off.
        let is_new = context.silent_rounds > IMPAIRED_ROUNDS;
        context.answered_probes = context.answered_probes.saturating_add(is_new.into());
        context.silent_rounds = IMPAIRED_ROUNDS;
        if context.answered_probes >= CONVINCING_ANSWERS
            && now >= context.heard_at.after(CONVINCING_SILENCE_NS)
        {
            context.answered_probes = 0;
            if let Some(too_long) = self.doubtful_packet(id).map(|packet| packet.len_bytes) {
                self.withdraw_from(now, id, too_long);
            }
        }
        self.arm_timer(now, id);
    }

    /// Gives up each message of a context that needs a packet of `too_long` bytes or more.
    fn withdraw_from(&mut self, now: Instant, id: Id<Context>, too_long: u16) {
        let (first, next) = (self.contexts[id].clear + 1, self.contexts[id].next);
        for step in 0..next - first {
            if let Some(packet) = self.find_packet(id, first + step).map(|id| &self.packets[id])
                && packet.len_bytes >= too_long
            {
                self.messages[packet.message].withdraw(Failure::PathMtu);
            }
        }
        let mut cursor = self.contexts[id].queue.first();
        while let Some(queued) = cursor {
            cursor = self.messages.after(queued);
            let (message, detail) = (&mut self.messages[queued], &self.details[queued]);
            let piece = message.piece(detail, message.sent_bytes, self.settings.payload_mtu);
            if piece.len_bytes < too_long.into() {
                continue;
            }
            if message.form == Form::Return {
                message.fail(Failure::PathMtu);
            } else if !message.is_started() {
                message.fail(Failure::PathMtu);
                self.set_place(queued, Place::Finished);
            }
        }
        self.contexts[id].made_progress(now);
        self.go_back(id, first);
        self.wake(id);
    }
}
