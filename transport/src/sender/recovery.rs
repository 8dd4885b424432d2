//! Loss detection, and a context's timer.
//!
//! A packet is lost when one that left later has arrived and the reordering window has passed too.
//! When all goes quiet, only the oldest packet is sent again: its ACK then shows what else was
//! lost, and a peer that was merely slow is not sent a whole window twice.

use super::Sender;
use super::context::{Context, Lane, PacketState, Phase};
use super::verdict::Failure;
use crate::Instant;
use crate::config::OPENING_LIMIT_NS;
use crate::storage::{Id, Storage};
use crate::trace::Reason;

/// After this many silent rounds the path counts as impaired, and the peer's MAC is asked for again.
pub(super) const IMPAIRED_ROUNDS: u8 = 4;
/// How often a close is tried, and how often a draining sender resends anything.
const FAREWELL_ROUNDS: u8 = 6;
/// How many missing responses are asked for at a time.
pub(super) const ACK_REQUEST_BURST: u8 = 8;

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// When the oldest packet in flight counts as lost, if it has been overtaken.
    #[inline]
    fn overtaken_deadline(&self, context: &Context) -> Instant {
        match context.in_flight.first().map(|id| &self.packets[id]) {
            Some(oldest) if oldest.left_before(context.arrived_serial) => {
                let window_ns = self.peers[context.peer].round_trip.reorder_window_ns();
                oldest
                    .sent_at
                    .after((context.arrived_after_ns + window_ns).max(self.tuning.min_loss_age_ns))
            }
            _ => Instant::NEVER,
        }
    }

    #[inline]
    fn silence_deadline(&self, context: &Context) -> Instant {
        let timeout_ns =
            self.peers[context.peer].round_trip.timeout_ns(context.silent_rounds, &self.tuning);
        context.quiet_since.max(context.paused_until).after(timeout_ns)
    }

    #[inline]
    fn death_deadline(&self, context: &Context) -> Instant {
        let patience_ns = match self.peers[context.peer].has_answered {
            true => self.settings.unresponsive_after_ns,
            false => self.settings.unreachable_after_ns,
        };
        context.heard_at
            + if context.target_id.is_some() {
                patience_ns
            } else {
                patience_ns.min(OPENING_LIMIT_NS)
            }
    }

    /// Makes sure that the context is woken for the first thing that can next be due.
    #[inline(never)]
    pub(super) fn arm_timer(&mut self, now: Instant, id: Id<Context>) {
        let context = &self.contexts[id];
        let mut deadline = match context.phase {
            Phase::Closing => self.silence_deadline(context),
            _ if context.depends_on_peer() => self
                .silence_deadline(context)
                .min(self.overtaken_deadline(context))
                .min(self.death_deadline(context)),
            Phase::Quiescing if context.close_after > now => context.close_after,
            Phase::Open | Phase::Quiescing => Instant::NEVER,
        };
        if !context.parked.is_empty() {
            deadline = deadline.min(context.unpark_at);
        }
        if context.paused_until > now {
            deadline = deadline.min(context.paused_until);
        }
        self.wake_by(id, deadline);
    }

    #[inline(always)]
    pub(super) fn wake_by(&mut self, id: Id<Context>, deadline: Instant) {
        self.timers.wake_by(id, deadline);
        if deadline < self.due {
            self.due = deadline;
        }
    }

    pub(super) fn mark_overtaken_lost(&mut self, now: Instant, id: Id<Context>) {
        while now >= self.overtaken_deadline(&self.contexts[id])
            && let Some(oldest) = self.contexts[id].in_flight.first()
        {
            self.set_packet_state(oldest, PacketState::Lost(Reason::Overtaken));
            self.heed_loss(now, oldest);
            self.peers[self.contexts[id].peer].round_trip.forget_some_reordering();
        }
    }

    /// The oldest packet may have arrived and yet have no response: the ACK with its guaranteed
    /// response was lost, or the target still waits for a clear. Asks again if that has lasted
    /// `patience_ns`.
    pub(super) fn ask_for_missing_responses(
        &mut self,
        now: Instant,
        id: Id<Context>,
        patience_ns: impl FnOnce(&Self) -> u32,
    ) {
        let Some(oldest) = self.find_packet(id, self.contexts[id].clear + 1) else { return };
        let packet = &self.packets[oldest];
        if packet.state == PacketState::Arrived && now >= packet.sent_at.after(patience_ns(self)) {
            self.packets[oldest].sent_at = now;
            let context = &mut self.contexts[id];
            context.owed.set_clear(context.clear.is_after(context.cumulative));
            context.owed.set_ack_requests(ACK_REQUEST_BURST);
        }
    }

    pub(super) fn handle_context_timeout(&mut self, now: Instant, id: Id<Context>) {
        let context = &self.contexts[id];
        let expects_answer = context.depends_on_peer() || context.phase == Phase::Closing;
        let is_silent = expects_answer && now >= self.silence_deadline(context);
        // Usually it is early, since ACKs have come meanwhile, and then no packet is looked for.
        if is_silent || now >= self.overtaken_deadline(context).min(self.death_deadline(context)) {
            self.index_packets(id);
        }
        let context = &self.contexts[id];
        let is_leaving = self.draining || context.phase == Phase::Closing;
        if is_silent && is_leaving && context.silent_rounds + 1 >= FAREWELL_ROUNDS {
            return self.abandon(now, id, Failure::Unresponsive);
        }
        if context.depends_on_peer() && now >= self.death_deadline(context) {
            return self.declare_dead(now, id);
        }
        if is_silent {
            self.break_silence(now, id);
        }
        self.mark_overtaken_lost(now, id);
        self.ask_for_credit_again(now, id);
        let context = &self.contexts[id];
        if context.lane == Lane::Ordered && !context.parked.is_empty() && now >= context.unpark_at {
            self.unpark_in_order(now, id);
        }
        if now >= self.contexts[id].unpark_at {
            self.unpark(now, id);
        }
        self.wake(id);
        self.arm_timer(now, id);
    }

    fn break_silence(&mut self, now: Instant, id: Id<Context>) {
        let context = &mut self.contexts[id];
        let peer = &self.peers[context.peer];
        context.quiet_since = now;
        // Only waiting for its turn on the wire is no silence of the peer's.
        if !context.awaits_peer() && peer.has_mac && context.phase != Phase::Closing {
            return;
        }
        let reason = if peer.round_trip.is_probe(context.silent_rounds) {
            Reason::Probe
        } else {
            Reason::Timeout
        };
        context.silent_rounds = context.silent_rounds.saturating_add(1).min(u8::MAX - 1);
        let is_impaired = context.silent_rounds >= IMPAIRED_ROUNDS;
        context.owed.set_mac_query(!peer.has_mac || is_impaired);
        if context.phase == Phase::Closing {
            context.owed.set_close(true);
            return;
        }
        if context.silent_rounds == IMPAIRED_ROUNDS {
            self.counters.impaired_remote_conn_events += 1;
            (context.refusal_rounds, context.answered_probes) = (0, 0);
        }
        let probes = is_impaired && context.awaits_peer() && self.wants_probe(id);
        let context = &mut self.contexts[id];
        context.owed.set_probe(probes);
        if let Some(oldest) = self.oldest_in_flight(id) {
            self.set_packet_state(oldest, PacketState::Lost(reason));
            self.heed_loss(now, oldest);
        }
        self.ask_for_missing_responses(now, id, |_| 0);
    }

    fn declare_dead(&mut self, now: Instant, id: Id<Context>) {
        let context = &self.contexts[id];
        let failure = match self.peers[context.peer].has_answered {
            _ if context.refusal_rounds > 0 => Failure::PeerExhausted,
            true => Failure::Unresponsive,
            false => Failure::Unreachable,
        };
        self.counters.unresponsive_remote_events += u64::from(failure != Failure::PeerExhausted);
        if failure != Failure::PeerExhausted {
            self.fail_homeless(Some((context.peer, context.tenant)), failure);
        }
        self.abandon(now, id, failure);
    }
}
