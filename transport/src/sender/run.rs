//! The short way for plain messages. Those in a row to one endpoint share all but their length.

use core::hint::cold_path;

use super::context::{Context, Lane, Phase, Turn};
use super::message::{Message, Place, Send};
use super::{Peer, Sender, Tenant};
use crate::Instant;
use crate::storage::{Id, List, Pool, Storage};

/// A context that is ready for messages like one [`Send`].
pub struct Run<'a, T, S: Storage> {
    messages: &'a mut Pool<Message, S>,
    tokens: &'a mut [T],
    queue: &'a mut List<Message>,
    /// Each message, but for its length.
    pattern: Message,
    payload_mtu: u32,
}

impl<T, S: Storage> Run<'_, T, S> {
    /// Whether a message of this length belongs in it.
    #[inline(always)]
    pub fn takes(&self, len_bytes: u32) -> bool {
        (len_bytes > self.payload_mtu) == (self.pattern.lane == Lane::Bulk)
    }

    /// Like [`Sender::submit`], for a length that it [takes](Self::takes). Afterwards the caller
    /// [counts](Sender::count_messages) them.
    #[inline(always)]
    #[must_use]
    pub fn submit(&mut self, len_bytes: u32, token: T) -> bool {
        let mut message = self.pattern;
        message.heading.set_message_bytes(len_bytes);
        let Some(id) = self.messages.insert_into(self.queue, message) else { return false };
        *id.of_mut(self.tokens) = token;
        true
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Readies the context for `send`, which is not yet submitted. `None` if no context is free.
    #[inline(always)]
    pub fn start_run(&mut self, now: Instant, send: Send) -> Option<Run<'_, T, S>> {
        let (peer, lane) = (send.peer, self.lane_of(&send));
        let mut id = *peer.of(&self.recent_contexts);
        let recent = &self.contexts[id];
        let is_it = (recent.peer, recent.job, recent.lane, recent.phase)
            == (peer, send.job, lane, Phase::Open);
        let context = if is_it && recent.turn == Turn::Idle && recent.tenant == self.has_turn {
            let context = self.contexts.relink(&mut self.idle, &mut self.ready, id);
            context.turn = Turn::Ready;
            context
        } else {
            if !is_it {
                cold_path();
                id = self.change_recent_context(now, peer, (send.job, send.tenant), lane)?;
            }
            self.wake(id);
            &mut self.contexts[id]
        };
        context.expect_answer(now);
        Some(Run {
            messages: &mut self.messages,
            tokens: self.tokens.as_mut_slice(),
            queue: &mut context.queue,
            pattern: Message::new(&send, lane, Place::Queued(id)),
            payload_mtu: self.settings.payload_mtu.into(),
        })
    }

    #[inline(never)]
    fn change_recent_context(
        &mut self,
        now: Instant,
        peer: Id<Peer>,
        (job, tenant): (u32, Tenant),
        lane: Lane,
    ) -> Option<Id<Context>> {
        let found = self.find_context(peer, job, lane);
        let id = found.or_else(|| self.open_context(now, peer, (job, tenant), lane))?;
        *peer.of_mut(&mut self.recent_contexts) = id;
        Some(id)
    }
}
