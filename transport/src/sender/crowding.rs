//! More peers than contexts: messages wait in line, idle contexts close, and busy ones take turns.

use super::context::{Context, Lane, Phase};
use super::message::{Message, Place};
use super::verdict::Failure;
use super::{Peer, Sender};
use crate::Instant;
use crate::storage::{Id, Storage};

/// While messages wait, a context keeps its place for between one and two times this many initial
/// timeouts. That is long beside the round trips that closing and opening cost.
const TURN_TIMEOUTS: u64 = 4;

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    fn end_of_turn(&self, now: Instant) -> Instant {
        now + TURN_TIMEOUTS * u64::from(self.tuning.initial_timeout_ns)
    }

    /// Has a message wait for a context, and makes room if one is idle.
    #[cold]
    pub(super) fn await_context(&mut self, now: Instant, message: Id<Message>) {
        if self.homeless.is_empty() {
            (self.homeless_since, self.rotate_at) = (now, self.end_of_turn(now));
        }
        self.set_place(message, Place::Homeless);
        self.due = self.due.min(self.homeless_deadline());
        self.close_least_recently_used();
    }

    pub(super) fn close_least_recently_used(&mut self) {
        if let Some(oldest) = self.idle.first() {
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
            let is_moving = context.silent_rounds == 0 && context.clear + 1 != context.start;
            let may_give_way = context.phase == Phase::Open && context.lane != Lane::Return;
            if core::mem::replace(&mut context.has_had_turn, true) && is_moving && may_give_way {
                sender.wind_down(now, id);
            }
        });
    }

    /// Fails the waiting messages for one peer, or for all.
    pub(super) fn fail_homeless(&mut self, peer: Option<Id<Peer>>, failure: Failure) {
        self.each_homeless(|sender, id| {
            if peer.is_none_or(|peer| sender.messages[id].peer == peer) {
                sender.messages[id].fail(failure);
                sender.set_place(id, Place::Finished);
            }
        });
    }

    /// Gives free contexts to the messages that have waited longest.
    pub(super) fn house_homeless(&mut self, now: Instant) {
        while let Some(first) = self.homeless.first()
            && let Some(context) = self.context_for(now, first)
        {
            self.homeless_since = now;
            // All that it is for, or a new message of an ordered flow would pass those further back.
            self.each_homeless(|sender, id| {
                let (message, Context { peer, job, lane, .. }) =
                    (&sender.messages[id], &sender.contexts[context]);
                if (message.peer, message.lane) == (*peer, *lane) && message.context_job() == *job {
                    sender.enqueue(now, id, context);
                }
            });
        }
    }

    fn each_homeless(&mut self, mut visit: impl FnMut(&mut Self, Id<Message>)) {
        let mut cursor = self.homeless.first();
        while let Some(id) = cursor {
            cursor = self.messages.after(id);
            visit(self, id);
        }
    }
}
