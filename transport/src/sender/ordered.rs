//! What ROD adds: going back, and keeping a flow's order when the target is not ready.

use super::Sender;
use super::context::{Context, Packet, PacketState};
use super::message::{Message, Place};
use super::verdict::Failure;
use crate::congestion::Algorithm;
use crate::storage::{Id, Storage};
use crate::trace::Reason;
use crate::wire::ses::ReturnCode;
use crate::{Instant, Psn};

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Has a packet sent again. Returns what that takes out of flight.
    pub(super) fn take_out_of_flight(&mut self, id: Id<Packet>) -> u32 {
        let packet = &self.packets[id];
        let bytes = u32::from(packet.state == PacketState::InFlight) * packet.window_cost_bytes();
        self.set_packet_state(id, PacketState::Lost(Reason::Nack));
        bytes
    }

    /// The same for every packet from `first` on that has not arrived, in order.
    pub(super) fn go_back(&mut self, id: Id<Context>, first: Psn) -> u32 {
        let mut bytes = 0;
        for step in 0..self.contexts[id].next - first {
            if let Some(packet) = self.find_packet(id, first + step)
                && self.packets[packet].state != PacketState::Arrived
            {
                bytes += self.take_out_of_flight(packet);
            }
        }
        bytes
    }

    /// Packets that the target has not taken have used its link all the same.
    #[inline(never)]
    pub(super) fn charge_refused(&mut self, now: Instant, id: Id<Context>, bytes: u32) {
        // A target grants credit only to a context that it has.
        if self.algorithm(id) == Algorithm::Rccc && self.contexts[id].target_id.is_some() {
            self.lose_credit(now, id, bytes);
        }
    }

    /// Each packet behind a gap draws a NACK, and those of one round keep coming for a round trip.
    /// They all expect the same PSN, so another one is news at once.
    pub(super) fn handle_gap(&mut self, now: Instant, id: Id<Context>, expected: Psn) {
        let Some(missing) = self.find_packet(id, expected) else { return };
        let packet = &self.packets[missing];
        let round_trip = &self.peers[self.contexts[id].peer].round_trip;
        let round_ns = match round_trip.is_measured() {
            true => round_trip.smoothed_ns,
            false => self.tuning.initial_timeout_ns,
        };
        let is_news = !packet.has_led_round || packet.age_ns(now) >= round_ns;
        let is_loss = packet.state == PacketState::InFlight && is_news;
        // What left ahead of its resend will be dropped, and would keep it out of the window for ever.
        let is_shut_out =
            matches!(packet.state, PacketState::Lost(_)) && self.contexts[id].in_flight_bytes > 0;
        if !(is_loss || is_shut_out) {
            return;
        }
        let mut spent_bytes = self.go_back(id, expected);
        if is_loss {
            self.packets[missing].has_led_round = true;
            spent_bytes -= self.packets[missing].window_cost_bytes();
            self.heed_loss(now, missing);
        }
        self.charge_refused(now, id, spent_bytes);
    }

    /// The packet to send again after a silence. An ordered target would drop any but the first.
    pub(super) fn oldest_in_flight(&self, id: Id<Context>) -> Option<Id<Packet>> {
        let context = &self.contexts[id];
        let first = context.ordered_path.and_then(|_| self.find_packet(id, context.clear + 1));
        let first = first.filter(|&first| self.packets[first].state == PacketState::InFlight);
        first.or(context.in_flight.first())
    }

    /// The target has no receive for the message that is next. Sent again under new PSNs it would
    /// lose its place, so the whole flow waits.
    pub(super) fn wait_for_receiver(&mut self, now: Instant, id: Id<Packet>) {
        let Packet { context, message, psn, state, .. } = self.packets[id];
        if state != PacketState::InFlight {
            return;
        }
        let message = &mut self.messages[message];
        message.needs_settling = true;
        if message.may_retry() {
            self.counters.rnr_retries += 1;
            self.contexts[context].paused_until = self.end_of_pause(now, context);
        } else {
            message.withdraw(Failure::Refused(ReturnCode::NO_MATCH));
        }
        self.contexts[context].made_progress(now);
        // Or the next credit would end the pause.
        self.contexts[context].refusal_rounds = 1;
        let spent_bytes = self.go_back(context, psn);
        self.charge_refused(now, context, spent_bytes);
    }

    /// For a message that has just been parked. Responses can be lost, and so come out of order.
    pub(super) fn keep_parked_in_order(&mut self, id: Id<Message>, context: Id<Context>) {
        let number = self.messages[id].heading.message_id();
        let is_later =
            |message: &Message| message.heading.message_id().wrapping_sub(number) as i16 > 0;
        let (mut first_later, mut cursor) = (None, self.messages.before(id));
        while let Some(other) = cursor.filter(|&other| is_later(&self.messages[other])) {
            (first_later, cursor) = (Some(other), self.messages.before(other));
        }
        let mut cursor = first_later;
        while let Some(other) = cursor.filter(|&other| other != id) {
            cursor = self.messages.after(other);
            self.set_place(other, Place::Parked(context));
        }
    }

    /// Whether a context has nothing under way, so that its messages can change places.
    pub(super) fn is_drained(&self, id: Id<Context>) -> bool {
        let context = &self.contexts[id];
        !context.awaits_peer()
            && context.queue.first().is_none_or(|first| !self.messages[first].is_started())
    }

    /// Puts the messages that were refused before those that have not been tried, once the fate of
    /// all that were sent is known. Until then it waits on.
    pub(super) fn unpark_in_order(&mut self, now: Instant, id: Id<Context>) {
        if !self.is_drained(id) {
            self.contexts[id].unpark_at = self.end_of_pause(now, id);
            return;
        }
        while let Some(message) = self.contexts[id].queue.first() {
            self.set_place(message, Place::Parked(id));
        }
        let mut cursor = self.contexts[id].parked.first();
        while let Some(message) = cursor {
            self.follow_generation(message);
            cursor = self.messages.after(message);
        }
    }

    /// Has a message name the generation of the one before it for the same endpoint. Had it learnt
    /// a newer one, it would be accepted while that one is refused again.
    fn follow_generation(&mut self, id: Id<Message>) {
        let mut cursor = self.messages.before(id).filter(|_| self.messages[id].is_keyless);
        while let Some(earlier) = cursor {
            let Message { heading, is_keyless, may_learn_generation, .. } = self.messages[earlier];
            let message = &mut self.messages[id];
            if is_keyless && heading.has_target_of(&message.heading) {
                message.heading.set_generation(heading.generation());
                message.may_learn_generation = may_learn_generation;
                return;
            }
            cursor = self.messages.before(earlier);
        }
    }
}
