//! What the target's ACKs say.

use core::num::NonZeroU16;

use super::context::{Context, Lane, Packet, PacketState, Phase};
use super::round_trip::{clamped, without_pause};
use super::{Sender, Stale};
use crate::config::WINDOW_PSNS;
use crate::storage::{Id, Storage};
use crate::trace::{Step, Tracer};
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{Ack, Sack, WINDOW_UNIT, Wish};
use crate::wire::ses::Response;
use crate::{Instant, Psn, TARGET_ID_FLAG};

/// The most PSNs to have outstanding, whatever the target offers: a SYN's offset has 12 bits.
const MAX_WINDOW_PSNS: i32 = 4096;
/// A secure context must close within 2^31 PSNs. This leaves room to finish any message.
const SECURE_CONTEXT_PSNS: i32 = 1 << 30;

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
    pub(super) fn context_named(
        &self,
        from: HostAddress,
        destination_id: u16,
        source_id: u16,
    ) -> Result<Id<Context>, Stale> {
        let is_named_so = |&id: &Id<Context>| {
            !matches!(self.contexts[id].lane, Lane::Idempotent | Lane::Datagrams | Lane::Return)
        };
        let id = match destination_id & TARGET_ID_FLAG {
            0 => self.contexts.find(destination_id).filter(is_named_so),
            _ => self.find_return(from, destination_id),
        };
        let id = id.ok_or(Stale)?;
        let context = &self.contexts[id];
        let same_target =
            source_id == 0 || context.target_id.is_none_or(|known| known.get() == source_id);
        (same_target && self.peers[context.peer].address == from).then_some(id).ok_or(Stale)
    }

    /// The context that an ACK is for, unless it reports what was never sent.
    pub(super) fn context_acknowledged(
        &self,
        from: HostAddress,
        ack: &Ack,
    ) -> Result<Id<Context>, Stale> {
        let id = self.context_named(from, ack.destination_id, ack.source_id)?;
        let context = &self.contexts[id];
        let answered = (!ack.answers_probe).then_some(ack.answered);
        let lowest = match context.target_id {
            Some(_) => context.clear - 2 * MAX_WINDOW_PSNS,
            None => context.start - 1,
        };
        let was_sent = |psn: Psn| ((psn - lowest) as u32) < (context.next - lowest) as u32;
        let is_possible = context.phase == Phase::Closing && answered == Some(context.next)
            || ack.source_id != 0 && was_sent(ack.cumulative) && answered.is_none_or(was_sent);
        is_possible.then_some(id).ok_or(Stale)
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
        let id = self.context_acknowledged(from, ack)?;
        self.index_packets(id);
        let context = &mut self.contexts[id];
        let answered = (!ack.answers_probe).then_some(ack.answered);
        if context.phase == Phase::Closing && answered == Some(context.next) {
            self.free_context(now, id);
            return Ok(());
        }
        context.target_id = NonZeroU16::new(ack.source_id);
        let peer = &mut self.peers[context.peer];
        peer.has_answered = true;
        peer.echoes_resends |= ack.retransmitted;

        let before = self.before_ack(now, id, ack);
        // The explicit response comes first: the cumulative PSN would call it a plain success.
        if let Some(psn) = answered {
            self.handle_response(now, id, psn, ack, response, tracer);
        }
        let context = &mut self.contexts[id];
        if !context.cumulative.is_after(ack.cumulative) {
            context.take_window(ack);
        }
        self.finish_through(now, id, ack.cumulative, tracer);
        if let Some(sack) = &ack.sack {
            self.handle_selective(now, id, sack, tracer);
        }
        self.after_ack(now, id, ack, &before);
        let context = &self.contexts[id];
        let is_worn = context.next - context.start >= SECURE_CONTEXT_PSNS
            && self.peers[context.peer].address.domain != 0;
        if ack.wish == Wish::CLOSE || is_worn {
            self.handle_close_wish(now, id);
        }
        self.review(now, id);
        Ok(())
    }

    /// After any answer. While answers keep coming there is no silence for the timer to act on.
    pub(super) fn review(&mut self, now: Instant, id: Id<Context>) {
        self.mark_overtaken_lost(now, id);
        let peer = self.contexts[id].peer;
        self.ask_for_missing_responses(now, id, |sender| {
            sender.peers[peer].round_trip.timeout_ns(0, &sender.tuning)
        });
        self.wake(id);
        self.arm_timer(now, id);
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
            self.time_answer(now, packet, ack.retransmitted, ack.sack);
        }
        if let Some(response) = response {
            self.messages[self.packets[packet].message].judge(response, guaranteed);
        }
        self.finish_packet(now, packet, tracer);
    }

    /// Learns from the one packet that an ACK answers, whose copies can be told apart.
    pub(super) fn time_answer(
        &mut self,
        now: Instant,
        id: Id<Packet>,
        answers_resend: bool,
        sack: Option<Sack>,
    ) {
        let packet = &self.packets[id];
        let context = &mut self.contexts[packet.context];
        let peer = &mut self.peers[context.peer];
        let elapsed_ns = packet.age_ns(now);
        if !packet.was_resent() {
            peer.round_trip.sample(without_pause(elapsed_ns, sack, &self.tuning));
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

    /// Takes all up to `cumulative` for plain successes, and moves the clear past all that is finished.
    pub(super) fn finish_through(
        &mut self,
        now: Instant,
        id: Id<Context>,
        cumulative: Psn,
        tracer: &mut impl Tracer,
    ) {
        while self.contexts[id].has_unfinished_packets() {
            let psn = self.contexts[id].clear + 1;
            if let Some(packet) = self.find_packet(id, psn) {
                if psn.is_after(cumulative) {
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
        self.praise_path(id);
        let packet = &self.packets[id];
        let context = &mut self.contexts[packet.context];
        context.made_progress(now);
        // Of a resent packet, only an explicit answer tells which copy arrived.
        if !packet.was_resent() {
            context.saw_arrive(now, packet);
        }
    }

    pub(super) fn finish_packet(&mut self, now: Instant, id: Id<Packet>, tracer: &mut impl Tracer) {
        let context = self.packets[id].context;
        match self.packets[id].state {
            PacketState::Arrived => self.contexts[context].made_progress(now),
            _ => self.note_arrival(now, id, tracer),
        }
        let message = self.free_packet(id);
        self.settle(now, message, context);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tuning;
    use crate::congestion::tests::CONFIG;
    use crate::sender::Capacity;
    use crate::storage::Heap;
    use crate::wire::net::Ip;
    use crate::wire::pds::NextHeader;

    /// Whether a context still takes messages at an ACK, after it has used this many PSNs.
    fn stays_open(domain: u16, used_psns: i32) -> bool {
        let capacity = Capacity {
            peers: 1,
            contexts: 1,
            messages: 1,
            packets: 1,
            congested_peers: 1,
            shares: 1,
        };
        let tuning = Tuning {
            initial_timeout_ns: 1000,
            min_timeout_ns: 1000,
            min_probe_ns: 0,
            min_loss_age_ns: 0,
            ack_delay_ns: 0,
            ack_awaits_pause: false,
            ack_bytes: 4096,
            paths: 1,
            burst_bytes: 0,
            congestion: CONFIG,
        };
        let mut sender = Sender::<(), Heap>::new(&mut Heap, &capacity, &tuning);
        let (now, far) = (Instant(0), HostAddress { ip: Ip::v4(1), port: 4793, domain });
        let peer = sender.hold_peer(far, None).unwrap();
        let id = sender.open_context(now, peer, (1, None), Lane::Short).unwrap();
        let context = &mut sender.contexts[id];
        context.start = context.next - used_psns;
        let ack = Ack {
            next: NextHeader::NONE,
            congestion_marked: false,
            retransmitted: false,
            answers_probe: false,
            wish: Wish::NONE,
            answered: context.clear,
            cumulative: context.clear,
            source_id: 9,
            destination_id: id.number(),
            sack: None,
        };
        sender.handle_ack(now, far, &ack, None, &mut ()).unwrap();
        sender.contexts[id].phase == Phase::Open
    }

    #[test]
    fn only_a_secure_context_is_closed_for_the_psns_that_it_has_used() {
        assert!(stays_open(1, SECURE_CONTEXT_PSNS - 1) && stays_open(0, SECURE_CONTEXT_PSNS));
        assert!(!stays_open(1, SECURE_CONTEXT_PSNS));
    }
}
