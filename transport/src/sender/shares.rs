//! What each tenant's job holds of the sender's tables.
//!
//! A job may take more of a table only while it holds less than twice what is free. So one alone
//! gets two thirds, and whatever it then sits on, the next still gets two thirds of the rest.

use super::context::{Context, Lane, Turn};
use super::{Sender, turns};
use crate::Instant;
use crate::storage::{Id, Storage};

/// A job's account. The first is for all that is no tenant's, and only takes turns.
#[derive(Default)]
pub struct Share {
    pub(super) usage: Usage,
    pub(super) context_limit: u32,
    pub(super) packets: u16,
    /// Of its messages: those that only wait for their peer, and those that wait for a context.
    pub(super) cancelled: u16,
    pub(super) homeless: u16,
    pub(super) standing: turns::Standing,
}

/// Whose something is. What is nobody's is neither counted nor limited.
pub type Tenant = Option<Id<Share>>;

/// What a job holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Messages that met its limit of contexts.
    pub context_refusals: u64,
    /// Contexts, other than those that return the data of peers' reads.
    pub contexts: u16,
    /// The most that it has had.
    pub peak_contexts: u16,
    /// Messages, with those that were cancelled and still wait for their peer.
    pub messages: u16,
}

/// How many of `free` records a job that has `held` may take.
#[inline(always)]
pub fn allowance(free: usize, held: usize) -> usize {
    (2 * free + 2).saturating_sub(held) / 3
}

impl Share {
    pub(super) fn is_at_context_limit(&self) -> bool {
        u32::from(self.usage.contexts) >= self.context_limit
    }

    /// Counts a context, if it may have one of the `free`.
    pub(super) fn take_context(&mut self, free: u16) -> Option<()> {
        let is_within_share = allowance(free.into(), self.usage.contexts.into()) > 0;
        (is_within_share && !self.is_at_context_limit()).then_some(())?;
        self.usage.contexts += 1;
        self.usage.peak_contexts = self.usage.peak_contexts.max(self.usage.contexts);
        Some(())
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Opens an account, with a limit of no contexts. `None` if the table is full.
    pub fn add_share(&mut self) -> Option<Id<Share>> {
        self.shares.insert(Share::default())
    }

    /// Contexts that are open beyond the limit stay so until they close by themselves.
    pub fn limit_contexts(&mut self, now: Instant, share: Id<Share>, contexts: u32) {
        self.shares[share].context_limit = contexts;
        self.house_homeless(now);
    }

    /// What a job holds.
    pub fn usage(&self, share: Id<Share>) -> &Usage {
        &self.shares[share].usage
    }

    /// Whether any message is not this job's.
    pub fn has_messages_beside(&self, share: Id<Share>) -> bool {
        self.messages.used_count() > self.shares[share].usage.messages.into()
    }

    /// Whether a job has cancelled messages that still wait for their peer.
    pub fn has_cancelled(&self, share: Id<Share>) -> bool {
        self.shares[share].cancelled > 0
    }

    /// Has a job's contexts close as soon as their peers have answered. This scans the table.
    pub fn close_contexts_of(&mut self, now: Instant, share: Id<Share>) {
        self.each_context(|sender, id| {
            if sender.contexts[id].tenant == Some(share) {
                sender.wind_down(now, id);
            }
        });
    }

    /// Closes an account whose messages are all cancelled. What is left of them is nobody's.
    pub fn remove_share(&mut self, share: Id<Share>) {
        self.each_context(|sender, id| {
            if sender.contexts[id].tenant == Some(share) {
                sender.set_turn(id, Turn::Waiting);
                sender.contexts[id].tenant = None;
                sender.wake(id);
            }
        });
        let mut cursor = self.messages.next_in_use(None);
        while let Some(id) = cursor {
            self.messages[id].tenant.take_if(|own| *own == share);
            cursor = self.messages.next_in_use(cursor);
        }
        // If it has the turn, nothing of its own is left in that.
        if self.has_turn == Some(share) {
            self.has_turn = None;
            self.resume_turn();
        }
        self.shares.release(share);
    }

    /// Counts messages that have been submitted. For those of a [`Run`](super::Run) the caller does.
    #[inline(always)]
    pub fn count_messages(&mut self, tenant: Tenant, count: u16) {
        if let Some(share) = tenant {
            self.shares[share].usage.messages += count;
        }
    }

    #[inline(never)]
    pub(super) fn share_mut(&mut self, tenant: Tenant) -> Option<&mut Share> {
        Some(&mut self.shares[tenant?])
    }

    /// Gives back what [`Share::take_context`] counted.
    pub(super) fn return_context_of(&mut self, id: Id<Context>) {
        let Context { tenant, lane, .. } = self.contexts[id];
        if lane != Lane::Return {
            self.forward_room += 1;
            if let Some(share) = self.share_mut(tenant) {
                share.usage.contexts -= 1;
            }
        }
    }
}

impl<T, S: Storage> Sender<T, S> {
    /// How many packets a context must leave free, unless it has none unfinished.
    #[inline(always)]
    pub(super) fn packets_to_leave(&self, tenant: Tenant) -> usize {
        let (reserved, free) = (self.contexts.capacity(), self.packets.free_count());
        let Some(share) = tenant else { return reserved };
        free - allowance(free.saturating_sub(reserved), self.shares[share].packets.into())
    }

    #[inline(always)]
    pub(super) fn count_packets(&mut self, tenant: Tenant, count: u16) {
        if let Some(share) = tenant {
            self.shares[share].packets += count;
        }
    }

    #[inline(always)]
    pub(super) fn uncount_packets(&mut self, tenant: Tenant, count: u16) {
        if let Some(share) = tenant {
            self.shares[share].packets -= count;
        }
    }
}
