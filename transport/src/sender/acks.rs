//! What the target says: ACKs, NACKs, and its requests to clear or close.

use core::num::NonZeroU16;

use super::context::{Context, Packet, PacketState, Phase};
use super::message::{Failure, Verdict};
use super::round_trip::clamped;
use super::{Sender, Stale};
use crate::config::{WINDOW_PSNS, backed_off};
use crate::storage::{Id, Storage};
use crate::trace::{Reason, Step, Tracer};
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{
    Ack, Control, ControlType, Nack, NackCode, NextHeader, Sack, Target, WINDOW_UNIT, Wish,
};
use crate::wire::ses::Response;
use crate::{Instant, Psn};

/// The most PSNs to have outstanding, whatever the target offers: a SYN's offset has 12 bits.
const MAX_WINDOW_PSNS: i32 = 4096;

impl Context {
    /// Takes an ACK's cumulative PSN and window. One that is older than the last may not change them.
    #[inline(always)]
    pub(super) fn take_window(&mut self, ack: &Ack) {
        self.cumulative = ack.cumulative;
        self.window_psns = match ack.sack.map(|sack| i32::from(sack.window) * WINDOW_UNIT) {
            None => self.window_psns.min(WINDOW_PSNS),
            Some(psns @ 1..MAX_WINDOW_PSNS) => psns,
            // Zero stands for no limit.
            Some(_) => MAX_WINDOW_PSNS,
        };
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// The context that a packet from its target names. A `source_id` of zero names none.
    #[inline(always)]
    fn context_named(
        &self,
        from: HostAddress,
        destination_id: u16,
        source_id: u16,
    ) -> Result<Id<Context>, Stale> {
        let id = self.contexts.find(destination_id).ok_or(Stale)?;
        let context = &self.contexts[id];
        let same_target =
            source_id == 0 || context.target_id.is_none_or(|known| known.get() == source_id);
        (same_target && self.peers[context.peer].address == from).then_some(id).ok_or(Stale)
    }

    /// Handles an ACK, and the SES response that it carries.
    pub fn handle_ack(
        &mut self,
        now: Instant,
        from: HostAddress,
        ack: &Ack,
        response: Option<&Response>,
        tracer: &mut impl Tracer,
    ) -> Result<(), Stale> {
        let id = self.context_named(from, ack.destination_id, ack.source_id)?;
        self.index_packets(id);
        let context = &mut self.contexts[id];
        let answered = (!ack.answers_probe).then_some(ack.answered);
        if context.phase == Phase::Closing && answered == Some(context.next) {
            self.free_context(now, id);
            return Ok(());
        }
        let lowest = if context.target_id.is_some() {
            context.clear - 2 * MAX_WINDOW_PSNS
        } else {
            context.start - 1
        };
        let was_sent = |psn: Psn| ((psn - lowest) as u32) < (context.next - lowest) as u32;
        if ack.source_id == 0 || !was_sent(ack.cumulative) || !answered.is_none_or(was_sent) {
            return Err(Stale);
        }
        context.target_id = NonZeroU16::new(ack.source_id);
        let peer = &mut self.peers[context.peer];
        peer.has_answered = true;
        peer.echoes_resends |= ack.retransmitted;

        // The explicit response comes first: the cumulative PSN would call it a plain success.
        if let Some(psn) = answered {
            self.handle_response(now, id, psn, ack, response, tracer);
        }
        self.handle_cumulative(now, id, ack, tracer);
        if let Some(sack) = &ack.sack {
            self.handle_selective(now, id, sack, tracer);
        }
        self.look_for_losses(now, id);
        if ack.wish == Wish::CLOSE {
            self.handle_close_wish(now, id);
        }
        self.wake(id);
        self.arm_timer(now, id);
        Ok(())
    }

    /// After any answer. While answers keep coming there is no silence for the timer to act on.
    fn look_for_losses(&mut self, now: Instant, id: Id<Context>) {
        self.mark_overtaken_lost(now, id);
        let peer = self.contexts[id].peer;
        self.ask_for_missing_responses(now, id, |sender| {
            sender.peers[peer].round_trip.timeout_ns(0, &sender.tuning)
        });
    }

    fn handle_response(
        &mut self,
        now: Instant,
        id: Id<Context>,
        psn: Psn,
        ack: &Ack,
        response: Option<&Response>,
        tracer: &mut impl Tracer,
    ) {
        let guaranteed = ack.wish == Wish::CLEAR;
        if guaranteed {
            let context = &mut self.contexts[id];
            context.clear_wanted = context.clear_wanted.later(psn);
            // Repeated for a response that we have, it means that our clear was lost.
            if !psn.is_after(context.clear) && context.queue.is_empty() {
                context.owed.set_clear(true);
            }
        }
        let Some(packet) = self.find_packet(id, psn) else { return };
        if self.packets[packet].state != PacketState::Arrived {
            self.time_answer(now, packet, ack.retransmitted);
        }
        if let Some(response) = response {
            self.messages[self.packets[packet].message].judge(response, guaranteed);
        }
        self.finish_packet(now, packet, tracer);
    }

    /// Learns from the one packet that an ACK answers, whose copies can be told apart.
    fn time_answer(&mut self, now: Instant, id: Id<Packet>, answers_resend: bool) {
        let packet = &self.packets[id];
        let context = &mut self.contexts[packet.context];
        let peer = &mut self.peers[context.peer];
        let elapsed_ns = packet.age_ns(now);
        if !packet.was_resent() {
            peer.round_trip.sample(elapsed_ns);
        } else if answers_resend {
            context.saw_arrive(now, packet);
        } else if peer.echoes_resends || !peer.round_trip.is_measured() {
            // The original got through after all, so the estimate was too short.
            let original_ns = clamped(elapsed_ns + packet.resent_after_ns);
            peer.round_trip.sample(original_ns);
            peer.round_trip.saw_reordering(original_ns.saturating_sub(context.arrived_after_ns));
            self.counters.retrans_spurious += 1;
        }
    }

    fn handle_cumulative(
        &mut self,
        now: Instant,
        id: Id<Context>,
        ack: &Ack,
        tracer: &mut impl Tracer,
    ) {
        let context = &mut self.contexts[id];
        if !context.cumulative.is_after(ack.cumulative) {
            context.take_window(ack);
        }
        while self.contexts[id].has_unfinished_packets() {
            let psn = self.contexts[id].clear + 1;
            if let Some(packet) = self.find_packet(id, psn) {
                if psn.is_after(ack.cumulative) {
                    break;
                }
                self.finish_packet(now, packet, tracer);
            }
            self.contexts[id].clear = psn;
        }
    }

    fn handle_selective(
        &mut self,
        now: Instant,
        id: Id<Context>,
        sack: &Sack,
        tracer: &mut impl Tracer,
    ) {
        let already_clear = (self.contexts[id].clear + 1 - sack.base).max(0) as u32;
        let mut bits = sack.bitmap & u64::MAX.checked_shl(already_clear).unwrap_or(0);
        while bits != 0 {
            let psn = sack.base + bits.trailing_zeros() as i32;
            bits &= bits - 1;
            if let Some(packet) = self.find_packet(id, psn)
                && self.packets[packet].state != PacketState::Arrived
            {
                self.note_arrival(now, packet, tracer);
                self.set_packet_state(packet, PacketState::Arrived);
            }
        }
    }

    fn note_arrival(&mut self, now: Instant, id: Id<Packet>, tracer: &mut impl Tracer) {
        self.trace(now, id, Step::Acked, tracer);
        let packet = &self.packets[id];
        let context = &mut self.contexts[packet.context];
        context.made_progress(now);
        // Of a resent packet, only an explicit answer tells which copy arrived.
        if !packet.was_resent() {
            context.saw_arrive(now, packet);
        }
    }

    fn finish_packet(&mut self, now: Instant, id: Id<Packet>, tracer: &mut impl Tracer) {
        let context = self.packets[id].context;
        match self.packets[id].state {
            PacketState::Arrived => self.contexts[context].made_progress(now),
            _ => self.note_arrival(now, id, tracer),
        }
        let message = self.free_packet(id);
        self.settle(now, message, context);
    }

    fn handle_close_wish(&mut self, now: Instant, id: Id<Context>) {
        let context = &mut self.contexts[id];
        // Asked again, so the last clear may have been lost.
        if context.phase == Phase::Quiescing {
            context.owed.set_clear(true);
        }
        self.wind_down(now, id);
    }

    /// Handles a NACK.
    pub fn handle_nack(
        &mut self,
        now: Instant,
        from: HostAddress,
        nack: &Nack,
        tracer: &mut impl Tracer,
    ) -> Result<(), Stale> {
        let id = self.context_named(from, nack.destination_id, nack.source_id)?;
        self.index_packets(id);
        let context = &self.contexts[id];
        // The target has already freed its end, and the ACK of that was lost.
        if context.phase == Phase::Closing && nack.psn == context.next {
            self.free_context(now, id);
            return Ok(());
        }
        let packet = self.find_packet(id, nack.psn).ok_or(Stale)?;
        self.trace(now, packet, Step::Nacked { code: nack.code.0 }, tracer);
        self.peers[self.contexts[id].peer].has_answered = true;
        if nack.code.is_fatal() {
            self.handle_fatal_nack(now, packet, nack);
            return Ok(());
        }
        let context = &mut self.contexts[id];
        context.target_id = NonZeroU16::new(nack.source_id).or(context.target_id);
        let resend = match self.packets[packet].state {
            PacketState::InFlight => nack.code != NackCode::PROCESSING,
            PacketState::Arrived => nack.code == NackCode::NOT_RECEIVED,
            PacketState::Lost(_) => false,
        };
        if resend && nack.code.is_shortage() && now >= context.paused_until {
            let first_pause_ns = self.peers[context.peer].round_trip.timeout_ns(0, &self.tuning);
            context.paused_until = now.after(backed_off(first_pause_ns, context.refusal_rounds));
            context.refusal_rounds = context.refusal_rounds.saturating_add(1);
            context.silent_rounds = 0;
        }
        if resend {
            // Though refused, it got there, and so overtook whatever has not.
            if self.packets[packet].state == PacketState::InFlight {
                context.saw_arrive(now, &self.packets[packet]);
            }
            self.set_packet_state(packet, PacketState::Lost(Reason::Nack));
        }
        self.look_for_losses(now, id);
        self.wake(id);
        self.arm_timer(now, id);
        Ok(())
    }

    fn handle_fatal_nack(&mut self, now: Instant, id: Id<Packet>, nack: &Nack) {
        let packet = &self.packets[id];
        let message = &mut self.messages[packet.message];
        // The only copy of this packet found no context, so its message cannot have been delivered.
        let undelivered =
            matches!(nack.code, NackCode::UNKNOWN_CONTEXT | NackCode::CONTEXT_MISMATCH)
                && packet.state != PacketState::Arrived
                && !packet.was_resent();
        if undelivered && !message.moved && message.verdict == Verdict::Good {
            (message.moved, message.verdict) = (true, Verdict::Retry);
        }
        self.abandon(now, packet.context, Failure::ContextLost);
    }

    /// Whether a control packet is one that a target sends to an initiator.
    pub fn wants_control(control: &Control) -> bool {
        matches!(control.kind, ControlType::CLEAR_REQUEST | ControlType::CLOSE_REQUEST)
    }

    /// Handles a control packet that it [wants](Self::wants_control). Returns the ACK to answer it
    /// with, by the path that it came on.
    pub fn handle_control(
        &mut self,
        now: Instant,
        from: HostAddress,
        control: &Control,
    ) -> Result<Option<Ack>, Stale> {
        let sequence = &control.sequence;
        let Target::Known(destination_id) = sequence.target else { return Err(Stale) };
        let id = self.context_named(from, destination_id, sequence.source_id)?;
        let context = &mut self.contexts[id];
        // With no PSN of ours to check, only the target's id shows that this is not a stray.
        if context.target_id.is_none_or(|known| known.get() != sequence.source_id) {
            return Err(Stale);
        }
        if control.kind == ControlType::CLEAR_REQUEST {
            context.owed.set_clear(true);
            self.wake(id);
            return Ok(None);
        }
        self.handle_close_wish(now, id);
        self.counters.tx_control += 1;
        Ok(Some(Ack {
            next: NextHeader::NONE,
            congestion_marked: false,
            retransmitted: sequence.retransmitted,
            answers_probe: false,
            wish: Wish::NONE,
            answered: sequence.psn,
            cumulative: sequence.psn,
            source_id: destination_id,
            destination_id: sequence.source_id,
            sack: None,
        }))
    }
}
