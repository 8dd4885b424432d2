//! More peers than contexts: messages wait in line, idle contexts close, and busy ones take turns.
//!
//! A job that has used up only its own share does all this within that share.

use super::context::{Context, Lane, Phase};
use super::message::{Message, Place};
use super::verdict::Failure;
use super::{Peer, Sender, Tenant};
use crate::Instant;
use crate::storage::{Id, Storage};

/// While messages wait, a context keeps its place for between one and two times this many initial
/// timeouts. That is long beside the round trips that closing and opening cost.
const TURN_TIMEOUTS: u64 = 4;

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    fn end_of_turn(&self, now: Instant) -> Instant {
        now + TURN_TIMEOUTS * u64::from(self.tuning.initial_timeout_ns)
    }

    fn is_table_full(&self) -> bool {
        self.is_quiescing || self.forward_room == 0 || self.contexts.free_count() == 0
    }

    /// While messages wait: whether one of them could have this context's place.
    #[inline(never)]
    pub(super) fn is_wanted(&self, id: Id<Context>) -> bool {
        self.is_table_full()
            || self.shares[self.contexts[id].tenant.unwrap_or_default()].homeless > 0
    }

    /// Has a message wait for a context, and makes room if one is idle.
    #[cold]
    pub(super) fn await_context(&mut self, now: Instant, id: Id<Message>) {
        let tenant = self.messages[id].tenant;
        let share = &mut self.shares[tenant.unwrap_or_default()];
        share.usage.context_refusals += u64::from(share.is_at_context_limit());
        if tenant.is_some() && share.context_limit == 0 {
            self.messages[id].fail(Failure::NoContext);
            self.due = Instant::AT_ONCE;
            return self.set_place(id, Place::Finished);
        }
        if share.homeless == 0 {
            // It must not put off the turn of another job that waits.
            self.rotate_at = self.homeless_deadline().min(self.end_of_turn(now));
            self.homeless_since = now;
        }
        self.set_place(id, Place::Homeless);
        self.due = self.due.min(self.homeless_deadline());
        self.close_least_recently_used(tenant.filter(|_| !self.is_table_full()));
    }

    /// Of one tenant's contexts, or of all.
    pub(super) fn close_least_recently_used(&mut self, tenant: Tenant) {
        let is_its = |&id: &Id<Context>| tenant.is_none() || self.contexts[id].tenant == tenant;
        let oldest = self.contexts.iter(&self.idle).find(is_its);
        if let Some(oldest) = oldest {
            self.wake(oldest);
            self.stop_taking_messages(oldest);
        }
    }

    #[inline]
    pub(super) fn homeless_deadline(&self) -> Instant {
        if self.homeless.is_empty() { Instant::NEVER } else { self.rotate_at }
    }

    /// Has the contexts that have had their turn give way, or fails what has waited too long.
    pub(super) fn relieve_homeless(&mut self, now: Instant) {
        // Twice the deadline, so that contexts held by dead peers come free first.
        let deadline_ns =
            self.settings.unresponsive_after_ns.max(self.settings.unreachable_after_ns);
        let (since, give_up_at) =
            (self.homeless_since, self.homeless_since + deadline_ns.saturating_mul(2));
        if now >= give_up_at {
            return self.fail_homeless(None, Failure::NoContext);
        }
        // The longer nothing has come free, the less use it is to look.
        self.rotate_at = (self.end_of_turn(now) + now.ns_since(since) / 8).min(give_up_at);
        self.each_context(|sender, id| {
            let context = &mut sender.contexts[id];
            // A silent peer's messages stay together, so that one deadline ends them all.
            let awaits_receiver = context.lane == Lane::Ordered && context.target_id.is_some();
            let is_moving = context.silent_rounds == 0
                && (context.clear + 1 != context.start || awaits_receiver);
            let may_give_way = context.phase == Phase::Open && context.lane != Lane::Return;
            let has_had_turn = core::mem::replace(&mut context.has_had_turn, true);
            if has_had_turn && is_moving && may_give_way && sender.is_wanted(id) {
                sender.wind_down(now, id);
            }
        });
    }

    /// Fails one tenant's waiting messages for one peer, or all that wait.
    pub(super) fn fail_homeless(&mut self, only: Option<(Id<Peer>, Tenant)>, failure: Failure) {
        let mut cursor = self.homeless.first();
        while let Some(id) = cursor {
            cursor = self.messages.after(id);
            let Message { peer, tenant, .. } = self.messages[id];
            if only.is_none_or(|only| only == (peer, tenant)) {
                self.messages[id].fail(failure);
                self.set_place(id, Place::Finished);
            }
        }
    }

    /// Gives free contexts to the messages that have waited longest, of the jobs that may have one.
    #[inline(never)]
    pub(super) fn house_homeless(&mut self, now: Instant) {
        let mut passed_over = None;
        while let Some(first) =
            passed_over.map_or(self.homeless.first(), |id| self.messages.after(id))
        {
            let Some(context) = self.context_for(now, first) else {
                if self.is_table_full() {
                    return;
                }
                passed_over = Some(first);
                continue;
            };
            self.homeless_since = now;
            // All that it is for, or a new message of an ordered flow would pass those further back.
            let mut cursor = Some(first);
            while let Some(id) = cursor {
                cursor = self.messages.after(id);
                let (message, Context { peer, job, lane, .. }) =
                    (&self.messages[id], &self.contexts[context]);
                if (message.peer, message.lane) == (*peer, *lane) && message.context_job() == *job {
                    self.enqueue(now, id, context);
                }
            }
        }
    }
}
