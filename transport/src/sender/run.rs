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
    context: Id<Context>,
    send: Send,
    lane: Lane,
    payload_mtu: u32,
}

impl<T, S: Storage> Run<'_, T, S> {
    /// Whether a message of this length belongs in it.
    #[inline(always)]
    pub fn takes(&self, len_bytes: u32) -> bool {
        (len_bytes > self.payload_mtu) == (self.lane == Lane::Bulk)
    }

    /// Like [`Sender::submit`], for a length that it [takes](Self::takes). Afterwards the caller
    /// [counts](Sender::count_messages) them.
    #[inline(always)]
    #[must_use]
    pub fn submit(&mut self, len_bytes: u32, token: T) -> bool {
        let send = Send { len_bytes, ..self.send };
        let message = Message::new(&send, self.lane, Place::Queued(self.context));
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
        let mut context = &mut self.contexts[id];
        if (context.peer, context.job, context.lane, context.phase)
            != (peer, send.job, lane, Phase::Open)
        {
            cold_path();
            id = self.change_recent_context(now, peer, (send.job, send.tenant), lane)?;
            context = &mut self.contexts[id];
        }
        context.expect_answer(now);
        if context.turn == Turn::Idle && context.tenant == self.has_turn {
            context.turn = Turn::Ready;
            self.contexts.relink(&mut self.idle, &mut self.ready, id);
        } else if context.turn != Turn::Ready {
            self.set_turn(id, Turn::Ready);
        }
        Some(Run {
            messages: &mut self.messages,
            tokens: self.tokens.as_mut_slice(),
            queue: &mut self.contexts[id].queue,
            context: id,
            send,
            lane,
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
