//! The checker. It keeps its own record of what was posted and what came back, and asks the product
//! for nothing but the bytes in its windows.

mod causes;
mod memory;
mod messages;
mod order;
mod record;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use causes::Shake;
pub(crate) use memory::{Memory, WindowRecord};
pub(crate) use record::*;
use uenic::{Failure, Operation};

use crate::violation::{Checked, broken, require};

/// A completion, as the checker is shown it.
#[derive(Clone, Debug)]
pub(crate) struct Ending<'a> {
    pub(crate) id: OpId,
    pub(crate) operation: Operation,
    pub(crate) result: Result<(), Failure>,
    /// Its buffer's, or its chain's.
    pub(crate) bytes: &'a [u8],
    pub(crate) source: Option<uenic::Address>,
    pub(crate) tag: Option<u64>,
    pub(crate) data: Option<u64>,
    pub(crate) message_len: usize,
    pub(crate) offset: usize,
    pub(crate) has_more: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) ops: Vec<Op>,
    pub(crate) endpoints: Vec<EndpointRecord>,
    pub(crate) windows: Vec<WindowRecord>,
    pub(crate) shakes: Vec<Shake>,
    /// The network copies packets, which UUD does not notice.
    pub(crate) has_duplicates: bool,
    /// The cards' tables are so small that peers in trouble can hold them all.
    pub(crate) has_small_tables: bool,
    pub(crate) payload_mtu: usize,
    /// Operations other than receives that have not ended.
    pub(crate) in_flight: usize,
    now: Moment,
}

impl Ledger {
    pub(crate) fn set_time(&mut self, time: Duration) {
        self.now.time = time;
    }

    /// A moment after all earlier ones.
    pub(crate) fn tick(&mut self) -> Moment {
        self.now.serial += 1;
        self.now
    }

    pub(crate) fn next_id(&self) -> OpId {
        self.ops.len()
    }

    pub(crate) fn post(&mut self, endpoint: EndpointId, work: Work) {
        let (id, posted, host) = (self.next_id(), self.tick(), self.endpoints[endpoint].host);
        self.in_flight += usize::from(work.target().is_some());
        self.endpoints[endpoint].outstanding.push(id);
        self.ops.push(Op { id, host, endpoint, work, posted, ..Op::default() });
    }

    /// The application has done what may flush those of an endpoint's operations that `is_hit` picks.
    pub(crate) fn may_flush(&mut self, endpoint: EndpointId, is_hit: impl Fn(&Op) -> bool) {
        for &id in &self.endpoints[endpoint].outstanding {
            let op = &mut self.ops[id];
            op.may_be_flushed |= is_hit(op);
        }
    }

    pub(crate) fn complete(
        &mut self,
        host: usize,
        ending: &Ending,
        memory: &dyn Memory,
    ) -> Checked {
        let Ending { id, operation, result, .. } = *ending;
        let Some(op) = self.ops.get(id).filter(|op| op.host == host) else {
            broken!(CompletesOnce, "host {host} got a completion for #{id}, which it never posted")
        };
        require!(op.end.is_none(), CompletesOnce, "{op} completed again, as {result:?}");
        require!(op.work.may_end_as(operation), CompletesOnce, "{op} completed as a {operation:?}");
        let (endpoint, is_outbound) = (op.endpoint, op.work.target().is_some());
        if !ending.has_more {
            self.ops[id].end = Some((self.tick(), result));
            self.endpoints[endpoint].outstanding.retain(|&other| other != id);
            self.in_flight -= usize::from(is_outbound);
        }
        match (operation, result) {
            (Operation::Receive, _) => self.end_receive(ending),
            (Operation::RemoteWrite, _) => self.take_notice(endpoint, ending, memory),
            (_, Ok(())) => self.check_success(ending, memory),
            (_, Err(_)) => Ok(()),
        }
    }

    /// Nothing is outstanding on an endpoint that has been dropped, once its queue has been polled.
    pub(crate) fn check_all_ended(&self, endpoint: EndpointId) -> Checked {
        match self.endpoints[endpoint].outstanding.first() {
            Some(&id) => broken!(CompletesOnce, "{} outlived its endpoint", self.ops[id]),
            None => Ok(()),
        }
    }

    /// Whether an operation from or to `host` was in flight at `time`.
    pub(crate) fn was_busy(&self, host: usize, time: Duration) -> bool {
        self.ops.iter().any(|op| {
            op.work.target().is_some_and(|to| op.host == host || self.endpoints[to].host == host)
                && op.posted.time <= time
                && op.end.is_none_or(|(end, _)| end.time > time)
        })
    }

    /// The checks that need the whole run.
    pub(crate) fn audit(&self) -> Checked {
        self.ops.iter().try_for_each(|op| self.check_delivery(op))?;
        self.check_order()?;
        self.check_causes()
    }
}
