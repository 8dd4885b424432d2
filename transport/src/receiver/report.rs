//! What a receiver shows of itself.

use super::Receiver;
use super::context::wire_id;
use crate::storage::Storage;
use crate::wire::envelope::HostAddress;
use crate::{Instant, Psn};

/// The state of one context.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each is documented with the firmware's report on a target")]
pub struct ContextReport {
    /// Its place in the table, counted from one.
    pub number: u16,
    pub id: u16,
    pub initiator_id: u16,
    pub peer: HostAddress,
    pub entropy: u16,
    pub job: u32,
    pub ordered: bool,
    pub is_opening: bool,
    pub is_retired: bool,
    pub cumulative: Psn,
    pub highest: Psn,
    pub heard_at: Instant,
    pub out_of_order: u16,
    pub partial_messages: u16,
    pub stored_responses: u16,
}

impl<B, S: Storage> Receiver<B, S> {
    /// How many open contexts last had a request of this job. This scans the table.
    pub fn contexts_of(&self, job: u32) -> usize {
        let is_its = |&id: &_| !self.contexts[id].retired && self.contexts[id].job == job;
        self.contexts.in_use_from(0).filter(is_its).count()
    }

    /// The contexts whose [numbers](ContextReport::number) are above `after`, lowest first.
    pub fn contexts(&self, after: u16) -> impl Iterator<Item = ContextReport> {
        self.contexts.in_use_from(after.into()).map(|id| {
            let context = &self.contexts[id];
            ContextReport {
                number: id.number(),
                id: wire_id(id),
                initiator_id: context.initiator_id,
                peer: context.origin.peer,
                entropy: context.origin.entropy,
                job: context.job,
                ordered: context.ordered,
                is_opening: context.last_syn_by.is_none(),
                is_retired: context.retired,
                cumulative: context.window.cumulative,
                highest: context.window.highest,
                heard_at: context.heard_at,
                out_of_order: context.window.out_of_order,
                partial_messages: context.assemblies,
                stored_responses: context.stored_responses,
            }
        })
    }
}
