//! Opening, closing and abandoning contexts.
//!
//! ```text
//! Open -- idle, asked to close, table full, drain --> Quiescing -- all answered --> Closing
//! Closing -- ACK, NACK, or attempts used up --> free
//! any -- fatal NACK, or the peer's deadline: its messages fail --> Closing, or free if the target has none
//! ```

use super::context::{Context, Lane, Phase, Turn};
use super::message::{Message, Place};
use super::reads::Returned;
use super::verdict::{Failure, Verdict};
use super::{Peer, Sender, Tenant};
use crate::config::{IDLE_CLOSE_NS, WINDOW_PSNS};
use crate::storage::{Id, Storage};
use crate::{Instant, Psn};

/// A new context starts at least this far from where the last one with its id ended, so that stray
/// old packets miss its window.
const START_DISTANCE: u32 = 1 << 16;

impl Context {
    /// For a context that has sent nothing.
    pub(super) fn number_from(&mut self, start: Psn) {
        (self.start, self.next, self.returned) = (start, start, Returned::starting_at(start));
        let last = start - 1;
        (self.clear, self.clear_sent, self.clear_wanted, self.cumulative) =
            (last, last, last, last);
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    #[inline(never)]
    pub(super) fn open_context(
        &mut self,
        now: Instant,
        peer: Id<Peer>,
        (job, tenant): (u32, Tenant),
        lane: Lane,
    ) -> Option<Id<Context>> {
        let free = self.forward_room.min(self.contexts.free_count() as u16);
        if lane != Lane::Return {
            (free > 0 && !self.is_quiescing).then_some(())?;
            if let Some(share) = self.share_mut(tenant) {
                share.take_context(free)?;
            }
            self.forward_room -= 1;
        }
        let id = self.contexts.take()?;
        let distance = START_DISTANCE + self.draw_below((2 * START_DISTANCE).wrapping_neg());
        let start = self
            .chosen_start
            .take()
            .unwrap_or(Psn(self.contexts[id].next.0.wrapping_add(distance)));
        let (start, next_message_id) = self.near_wraps(id, start);
        self.contexts[id] = Context {
            next_message_id,
            peer,
            job,
            tenant,
            lane,
            phase: Phase::Open,
            window_psns: WINDOW_PSNS,
            heard_at: now,
            quiet_since: now,
            ..Context::default()
        };
        self.context_index.insert(Context::key(peer, job, lane), id);
        let chance =
            if matches!(lane, Lane::Ordered | Lane::Idempotent) { self.draw() as u16 } else { 0 };
        let (context, peer) = (&mut self.contexts[id], &mut self.peers[peer]);
        context.number_from(start);
        match lane {
            Lane::Ordered => context.ordered_path = Some(chance & (self.tuning.paths - 1)),
            Lane::Idempotent => context.next_message_id = chance,
            _ => {}
        }
        peer.holders += 1;
        peer.contexts += 1;
        context.owed.set_mac_query(!peer.has_mac);
        self.counters.contexts_opened += 1;
        Some(id)
    }

    /// The first PSN and message id of a context, if a test has [chosen](Self::start_near_wraps) them.
    #[cfg(feature = "alloc")]
    fn near_wraps(&mut self, id: Id<Context>, start: Psn) -> (Psn, u16) {
        if self.wrap_margin == 0 {
            return (start, 0);
        }
        let mut below = || (1 + self.random.rand_range(0..self.wrap_margin.into())).wrapping_neg();
        let Context { start: former, next, .. } = self.contexts[id];
        let is_first_use = (former, next) == Default::default();
        (if is_first_use { Psn(below()) } else { start }, below() as u16)
    }

    #[cfg(not(feature = "alloc"))]
    fn near_wraps(&self, _: Id<Context>, start: Psn) -> (Psn, u16) {
        (start, 0)
    }

    /// When the context that has been idle for longest is closed.
    #[inline]
    pub(super) fn idle_deadline(&self) -> Instant {
        self.idle
            .first()
            .map_or(Instant::NEVER, |id| self.contexts[id].heard_at.after(IDLE_CLOSE_NS))
    }

    pub(super) fn stop_taking_messages(&mut self, id: Id<Context>) {
        let context = &mut self.contexts[id];
        if context.phase == Phase::Open {
            context.phase = Phase::Quiescing;
        }
        self.context_index.remove(Context::key(context.peer, context.job, context.lane), id);
    }

    /// The message of a context that has waited longest.
    fn first_waiting(&self, id: Id<Context>) -> Option<Id<Message>> {
        self.contexts[id].parked.first().or(self.contexts[id].queue.first())
    }

    fn started_message(&self, id: Id<Context>) -> Option<Id<Message>> {
        self.contexts[id].queue.first().filter(|&first| self.messages[first].is_started())
    }

    /// Sends the messages that a context has not started by another.
    fn reroute_unstarted(&mut self, now: Instant, id: Id<Context>) {
        self.stop_taking_messages(id);
        let started = self.started_message(id);
        if let Some(started) = started {
            self.set_place(started, Place::Loose);
        }
        let Context { parked, unpark_at, lane, .. } = &self.contexts[id];
        let (refused, unpark_at) = (parked.first().filter(|_| *lane == Lane::Ordered), *unpark_at);
        while let Some(message) = self.first_waiting(id) {
            self.route(now, message);
        }
        // The flow sits its pause out, or it would take its place at the target back at once.
        if let Some(Place::Queued(next)) = refused.map(|message| self.messages[message].place) {
            self.contexts[next].paused_until = unpark_at;
        }
        if let Some(started) = started {
            self.set_place(started, Place::Queued(id));
        }
    }

    /// Stops a context at a message boundary; it closes when all it has sent is answered.
    pub(super) fn wind_down(&mut self, now: Instant, id: Id<Context>) {
        // Off the idle list first, as rerouting may look there for a context to close.
        self.wake(id);
        match self.contexts[id].lane {
            // Its flow may take another context only once this one has nothing under way.
            Lane::Ordered if !self.is_drained(id) => self.contexts[id].phase = Phase::Quiescing,
            // Its PSNs are promised.
            Lane::Return if !self.contexts[id].is_idle() => {}
            _ => self.reroute_unstarted(now, id),
        }
    }

    /// Decides what a context does while it has nothing to send.
    #[inline(never)]
    pub(super) fn rest(&mut self, now: Instant, id: Id<Context>) {
        if self.contexts[id].phase == Phase::Quiescing && self.is_drained(id) {
            self.reroute_unstarted(now, id);
        }
        let context = &mut self.contexts[id];
        if !context.is_idle() || context.phase == Phase::Closing {
            self.set_turn(id, Turn::Waiting);
            self.arm_timer(now, id);
        } else if context.phase == Phase::Open && self.may_stay_idle(id) {
            self.set_turn(id, Turn::Idle);
            self.watch_idleness(id);
            self.timers.cancel(id);
        } else {
            self.close(now, id);
        }
    }

    #[inline(always)]
    pub(super) fn may_stay_idle(&self, id: Id<Context>) -> bool {
        !self.draining && (self.homeless.is_empty() || !self.is_wanted(id))
    }

    /// Call it when a context has become idle.
    #[inline(always)]
    fn watch_idleness(&mut self, id: Id<Context>) {
        if self.idle.first() == Some(id) {
            self.due = self.due.min(self.contexts[id].heard_at.after(IDLE_CLOSE_NS));
        }
    }

    /// The short way to have a context idle.
    #[inline(always)]
    pub(super) fn let_idle(&mut self, id: Id<Context>) {
        if self.contexts[id].turn == Turn::Waiting {
            self.contexts.push_back_inline(&mut self.idle, id).turn = Turn::Idle;
        } else {
            self.set_turn(id, Turn::Idle);
        }
        self.watch_idleness(id);
        self.timers.cancel_inline(id);
    }

    fn close(&mut self, now: Instant, id: Id<Context>) {
        self.stop_taking_messages(id);
        let context = &mut self.contexts[id];
        if context.target_id.is_none() || context.lane == Lane::Return {
            return self.free_context(now, id);
        }
        if now >= context.close_after {
            context.phase = Phase::Closing;
            context.owed.set_close(true);
            context.made_progress(now);
        } else if context.clear_sent != context.clear {
            // Meanwhile, tell a target that wants to leave that it need repeat no ACK.
            context.owed.set_clear(true);
        } else {
            self.set_turn(id, Turn::Waiting);
            self.arm_timer(now, id);
        }
    }

    /// Gives up a context that the peer has lost, or that it no longer answers. What it had started
    /// fails, unless it is known not to have been delivered. So does the rest if the peer is dead.
    pub(super) fn abandon(&mut self, now: Instant, id: Id<Context>, failure: Failure) {
        self.stop_taking_messages(id);
        self.wake(id);
        let context = &self.contexts[id];
        let (first, count) = (context.clear + 1, context.next - (context.clear + 1));
        for step in 0..count {
            if let Some(packet) = self.find_packet(id, first + step) {
                let message = self.free_packet(packet);
                self.give_up(now, message, id, failure);
            }
        }
        let mut from = 0;
        while self.contexts[id].awaited_bytes > 0
            && let Some(message) = self.next_awaiting(id, from)
        {
            from = message.index() + 1;
            self.give_up(now, message, id, failure);
        }
        while let Some(message) = self.started_message(id) {
            self.set_place(message, Place::Loose);
            self.give_up(now, message, id, failure);
        }
        if failure == Failure::ContextLost {
            self.reroute_unstarted(now, id);
        }
        while let Some(message) = self.first_waiting(id) {
            self.set_place(message, Place::Loose);
            self.give_up(now, message, id, failure);
        }
        let context = &mut self.contexts[id];
        if context.phase == Phase::Closing {
            return self.free_context(now, id);
        }
        // The target may still hear us, and hold buffers for messages that will never be whole.
        (context.clear, context.paused_until) = (context.next - 1, now);
        self.close(now, id);
    }

    fn give_up(&mut self, now: Instant, id: Id<Message>, context: Id<Context>, failure: Failure) {
        let message = &mut self.messages[id];
        if failure != Failure::ContextLost && !matches!(message.verdict, Verdict::Failed(_)) {
            // No retry: the peer has had its deadline.
            message.verdict = Verdict::Good;
        }
        message.fail(failure);
        message.cancelled |= failure == Failure::Cancelled;
        self.settle(now, id, context);
    }

    /// Frees a context that holds no message or packet, and lets waiting messages have it.
    #[inline(never)]
    pub(super) fn free_context(&mut self, now: Instant, id: Id<Context>) {
        self.set_turn(id, Turn::Waiting);
        self.timers.cancel(id);
        self.contexts.retire(id);
        self.return_context_of(id);
        let peer = self.contexts[id].peer;
        self.peers[peer].contexts -= 1;
        self.release_peer(peer);
        self.counters.contexts_closed += 1;
        self.house_homeless(now);
    }
}
