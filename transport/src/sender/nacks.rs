//! What a target says besides ACKs: NACKs, and control packets.

use core::num::NonZeroU16;

use super::context::{Context, Lane, Packet, PacketState, Phase};
use super::transmit::Outbox;
use super::verdict::Failure;
use super::{Sender, Stale};
use crate::config::MAX_TIMEOUT_NS;
use crate::receiver::Origin;
use crate::storage::{Id, Storage};
use crate::trace::Step;
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{
    Ack, Control, ControlType, Header, Nack, NackCode, NextHeader, Plea, Recollection, Target, Wish,
};
use crate::wire::ses::Semantic;
use crate::{Instant, Psn, sequence_key};

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Handles a NACK.
    pub fn handle_nack(
        &mut self,
        now: Instant,
        origin: &Origin,
        nack: &Nack,
        outbox: &mut impl Outbox<T>,
    ) -> Result<(), Stale> {
        let from = origin.peer;
        let (id, psn) = match nack.is_about_rudi {
            true => self.rudi_named(from, nack.psn.0)?,
            false => (self.context_named(from, nack.destination_id, nack.source_id)?, nack.psn),
        };
        self.index_packets(id);
        let context = &self.contexts[id];
        // The target has already freed its end, and the ACK of that was lost.
        if context.phase == Phase::Closing && psn == context.next {
            self.free_context(now, id);
            return Ok(());
        }
        // These two answer a SYN, and so a probe from before the context was open.
        let is_of_syn = matches!(nack.code, NackCode::INVALID_SYN | NackCode::RESTARTED);
        if context.has_probed
            && context.awaited_bytes > 0
            && psn == context.clear
            && nack.code.is_fatal()
            && !is_of_syn
        {
            self.lose_context(now, id, nack);
            return Ok(());
        }
        let packet = self.find_packet(id, psn).ok_or(Stale)?;
        self.trace(now, packet, Step::Nacked { code: nack.code.0 }, outbox);
        let is_vouched_for = matches!(nack.code, NackCode::UNPROVEN | NackCode::RESTARTED)
            && !nack.is_about_rudi
            && self.vouch(now, origin, id, Recollection(nack.payload), outbox);
        let (context, state) = (&mut self.contexts[id], self.packets[packet].state);
        self.peers[context.peer].has_answered = true;
        // A probe cannot open a context, and says so by the first PSN, which is always valid.
        let is_unopened =
            nack.code == NackCode::INVALID_SYN && context.has_probed && psn == context.start;
        let is_missing = nack.code == NackCode::NOT_RECEIVED && state != PacketState::Arrived;
        if (is_unopened || is_missing) && context.is_probing() {
            self.note_probe_answer(now, id);
            return Ok(());
        }
        match nack.code {
            _ if is_unopened => return Ok(()),
            // The answer to that has the first packet sent again.
            NackCode::RESTARTED if is_vouched_for => {}
            // It answers a SYN from before the context was opened by another.
            NackCode::RESTARTED if context.target_id.is_some() && nack.payload != 0 => {}
            code if code.is_fatal() => {
                if matches!(code, NackCode::UNKNOWN_CONTEXT | NackCode::CONTEXT_MISMATCH) {
                    self.move_undelivered(now, id, nack);
                }
                self.lose_context(now, id, nack);
                return Ok(());
            }
            // Too late for a straggler, so it lacks packets that were answered: a successor of the
            // target has opened the context anew, by a late SYN.
            NackCode::OUT_OF_ORDER
                if psn == context.clear + 1 && now > context.heard_at.after_lifetime() =>
            {
                self.lose_context(now, id, nack);
                return Ok(());
            }
            code if code.is_trim() => self.handle_trim(now, packet, nack),
            NackCode::NEW_START_PSN => self.renumber(id, Psn(nack.payload)),
            code => {
                if !nack.is_about_rudi {
                    context.target_id = NonZeroU16::new(nack.source_id).or(context.target_id);
                }
                let is_ordered = context.ordered_path.is_some();
                match code {
                    NackCode::OUT_OF_ORDER if is_ordered => {
                        self.handle_gap(now, id, Psn(nack.payload))
                    }
                    NackCode::NO_RESOURCE if is_ordered && nack.source_id != 0 => {
                        self.wait_for_receiver(now, packet);
                        // Or it would hold its place at both ends for as long as the receiver likes.
                        if self.contexts[id].phase == Phase::Quiescing {
                            self.plead(origin, (id, psn), Plea::Yield, outbox);
                        }
                    }
                    _ => self.resend_refused(now, packet, code),
                }
            }
        }
        self.review(now, id);
        Ok(())
    }

    fn resend_refused(&mut self, now: Instant, id: Id<Packet>, code: NackCode) {
        let Packet { context: context_id, state, psn, .. } = self.packets[id];
        let resend = match state {
            PacketState::InFlight => code != NackCode::PROCESSING,
            PacketState::Arrived => code.recalls_arrived(),
            PacketState::Lost(_) => false,
        };
        if !resend {
            return;
        }
        if code.is_shortage() && now >= self.contexts[context_id].paused_until {
            self.pause(now, context_id);
        }
        let mut spent_bytes = self.take_out_of_flight(id);
        if self.contexts[context_id].ordered_path.is_some() {
            spent_bytes += self.go_back(context_id, psn);
        } else if state == PacketState::InFlight {
            // Though refused, it got there, and so overtook whatever has not.
            self.contexts[context_id].saw_arrive(now, &self.packets[id]);
        }
        self.charge_refused(now, context_id, spent_bytes);
    }

    /// The pause grows by steps and is spread at random. If it doubled, those who were refused first
    /// would be the last to get in.
    fn pause(&mut self, now: Instant, id: Id<Context>) {
        let context = &mut self.contexts[id];
        context.refusal_rounds = context.refusal_rounds.saturating_add(1);
        let step_ns = self.peers[context.peer].round_trip.timeout_ns(0, &self.tuning);
        let pause_ns =
            step_ns.saturating_mul(context.refusal_rounds.into()).min(MAX_TIMEOUT_NS / 2);
        context.silent_rounds = 0;
        self.contexts[id].paused_until = now.after(pause_ns + self.draw_below(pause_ns + 1));
    }

    /// A target that still names its end of the context is sent a Close.
    fn lose_context(&mut self, now: Instant, id: Id<Context>, nack: &Nack) {
        let source_id = if nack.is_about_rudi { 0 } else { nack.source_id };
        self.contexts[id].target_id = NonZeroU16::new(source_id);
        self.abandon(now, id, Failure::ContextLost);
    }

    /// A secure target chooses the first PSN. It has taken nothing yet, so all goes again.
    fn renumber(&mut self, id: Id<Context>, start: Psn) {
        let Context { start: former, next, target_id, .. } = self.contexts[id];
        if target_id.is_some() || start == former || self.contexts[id].lane == Lane::Idempotent {
            return;
        }
        self.go_back(id, former);
        let mut cursor = self.contexts[id].lost.first();
        while let Some(packet) = cursor {
            let psn = &mut self.packets[packet].psn;
            self.packet_index.remove(sequence_key(id, psn.0), packet);
            *psn = start + (*psn - former);
            self.packet_index.insert(sequence_key(id, psn.0), packet);
            cursor = self.packets.after(packet);
        }
        self.contexts[id].number_from(start);
        self.contexts[id].next = start + (next - former);
    }

    pub(super) fn handle_close_wish(&mut self, now: Instant, id: Id<Context>) {
        let context = &mut self.contexts[id];
        // Asked again, so the last clear may have been lost.
        if context.phase == Phase::Quiescing {
            context.owed.set_clear(true);
        }
        if context.phase != Phase::Closing {
            self.wind_down(now, id);
        }
    }

    /// The context of ours that a control packet names.
    fn context_controlled(&self, from: HostAddress, control: &Control) -> Option<Id<Context>> {
        let Target::Known(number) = control.sequence.target else { return None };
        let id = self.context_named(from, number, control.sequence.source_id).ok()?;
        (id.number() == number).then_some(id)
    }

    /// Whether a control packet is one that a target sends to an initiator.
    pub fn wants_control(&self, from: HostAddress, control: &Control) -> bool {
        matches!(
            control.kind,
            ControlType::CLEAR_REQUEST | ControlType::CLOSE_REQUEST | ControlType::CREDIT
        ) || self.context_controlled(from, control).is_some()
    }

    /// Handles a control packet that it [wants](Self::wants_control).
    pub fn handle_control(
        &mut self,
        now: Instant,
        origin: &Origin,
        control: &Control,
        outbox: &mut impl Outbox<T>,
    ) -> Result<(), Stale> {
        // Credit may come before any ACK, when all the packets were trimmed.
        if let (ControlType::CREDIT, Target::Known(number)) =
            (control.kind, control.sequence.target)
        {
            let id = self.context_named(origin.peer, number, control.sequence.source_id)?;
            self.take_credit(now, id, control.payload);
            return Ok(());
        }
        let id = self.context_controlled(origin.peer, control).ok_or(Stale)?;
        let (context, sequence) = (&mut self.contexts[id], &control.sequence);
        // With no PSN of ours to check, only the target's id shows that it is not a stray.
        if context.target_id.is_none() || sequence.source_id == 0 {
            return Err(Stale);
        }
        let answer = match control.kind {
            ControlType::CLEAR_REQUEST => {
                context.owed.set_clear(true);
                self.wake(id);
                return Ok(());
            }
            // The return direction has no guaranteed responses.
            ControlType::CLEAR => return Ok(()),
            ControlType::ACK_REQUEST => context.returned.answer(origin, sequence, id.number()),
            ControlType::PROBE => context.returned.answer_probe(origin, control, id.number()),
            ControlType::NOOP | ControlType::CLOSE_REQUEST => {
                context.returned.admit(sequence.psn);
                let answer = context.returned.answer(origin, sequence, id.number());
                if control.kind == ControlType::CLOSE_REQUEST {
                    self.handle_close_wish(now, id);
                }
                if let Header::Ack(_) = answer { answer } else { lone_ack(control, id) }
            }
            _ => return Err(Stale),
        };
        self.counters.tx_control += 1;
        outbox.reply(origin, &answer, Semantic::Nothing);
        Ok(())
    }
}

/// For a control packet whose PSN is nowhere near the return direction's.
fn lone_ack(control: &Control, id: Id<Context>) -> Header {
    let sequence = &control.sequence;
    Header::Ack(Ack {
        next: NextHeader::NONE,
        congestion_marked: false,
        retransmitted: sequence.retransmitted,
        answers_probe: false,
        wish: Wish::NONE,
        answered: sequence.psn,
        cumulative: sequence.psn,
        source_id: id.number(),
        destination_id: sequence.source_id,
        sack: None,
    })
}
