//! Senders that an endpoint's host has asked to have held back, since it keeps too much of theirs.

use uenic_transport::Mailbox;
use uenic_transport::sender::{Tenant, allowance};
use uenic_transport::storage::{Id, Index, Pool, Storage};
use uenic_transport::wire::envelope::HostAddress;

use crate::objects::Endpoint;

/// One sender to one endpoint.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    peer: HostAddress,
    initiator: u32,
    endpoint: Id<Endpoint>,
}

impl Flow {
    pub(crate) fn new(peer: HostAddress, from: &Mailbox, endpoint: Id<Endpoint>) -> Self {
        // The endpoint has one domain, which its host does not know by number.
        Self { peer: HostAddress { domain: 0, ..peer }, initiator: from.initiator(), endpoint }
    }

    fn key(&self) -> u32 {
        self.peer.key() ^ (self.initiator << 8 | self.endpoint.index() as u32).rotate_left(8)
    }
}

#[derive(Default)]
struct Held {
    flow: Flow,
    tenant: Tenant,
    /// The token of the one message that is let in.
    exception: Option<u32>,
}

pub(crate) struct Holds<S: Storage> {
    held: Pool<Held, S>,
    index: Index<Held, S>,
}

impl<S: Storage> Holds<S> {
    pub(crate) fn new(storage: &mut S, capacity: u16) -> Self {
        Self { held: Pool::new(storage, capacity), index: Index::new(storage, capacity) }
    }

    fn find(&self, flow: &Flow) -> Option<Id<Held>> {
        self.index.find(flow.key(), |id| self.held[id].flow == *flow)
    }

    pub(crate) fn admits(&self, flow: &Flow, token: u32) -> bool {
        self.find(flow).is_none_or(|id| self.held[id].exception == Some(token))
    }

    /// Returns whether there was room, in the table and in the tenant's share of it.
    pub(crate) fn hold(&mut self, flow: Flow, tenant: Tenant, exception: Option<u32>) -> bool {
        if let Some(id) = self.find(&flow) {
            self.held[id].exception = exception;
            return true;
        }
        let held = &self.held;
        let own = || held.in_use_from(0).filter(|&id| held[id].tenant == tenant).count();
        if tenant.is_some() && allowance(held.free_count(), own()) == 0 {
            return false;
        }
        let id = self.held.insert(Held { flow, tenant, exception });
        id.inspect(|&id| self.index.insert(flow.key(), id)).is_some()
    }

    pub(crate) fn release(&mut self, flow: &Flow) {
        if let Some(id) = self.find(flow) {
            self.index.remove(flow.key(), id);
            self.held.release(id);
        }
    }

    pub(crate) fn release_all(&mut self, endpoint: Id<Endpoint>) {
        let mut cursor = self.held.next_in_use(None);
        while let Some(id) = cursor {
            let flow = self.held[id].flow;
            if flow.endpoint == endpoint {
                self.release(&flow);
            }
            cursor = self.held.next_in_use(cursor);
        }
    }
}
