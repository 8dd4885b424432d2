//! Dropping and stopping objects that have work in flight.

use super::{Run, note};
use crate::violation::Checked;

impl Run {
    pub(super) fn renew_endpoint(&mut self, host: usize, slot: usize) -> Checked {
        self.drop_endpoint(host, slot)?;
        self.make_endpoint(host, slot)
    }

    pub(super) fn renew_window(&mut self, host: usize) -> Checked {
        self.drop_window(host)?;
        self.make_window(host)
    }

    pub(super) fn drop_any_route(&mut self, host: usize) -> Checked {
        let place = (self.any_host(), self.any_slot());
        self.drop_route(host, place);
        Ok(())
    }

    pub(super) fn drop_route(&mut self, host: usize, place: (usize, usize)) {
        let Some(process) = &mut self.hosts[host] else { return };
        let Some((to, handle)) = process.routes.remove(&place) else { return };
        for own in process.slots.iter().flatten() {
            self.ledger.may_flush(own.id, |op| op.work.target() == Some(to));
        }
        note!(self, "host {host} drops its handle for endpoint {to}");
        drop(handle);
    }

    pub(super) fn flush(&mut self, host: usize, slot: usize) -> Checked {
        let (is_direct, stops_first) =
            (!self.plan.services[slot].is_matching, self.dice.percent(50));
        let from = self.ledger.tick();
        let Some(own) = self.slot(host, slot).filter(|_| is_direct) else { return Ok(()) };
        let stopped = if stops_first { own.endpoint.flush() } else { Ok(()) };
        let (id, restarted) = (own.id, stopped.and_then(|()| own.endpoint.restart()));
        own.is_drained = false;
        note!(self, "host {host} has restarted endpoint {id}");
        self.ledger.may_flush(id, |_| true);
        let until = self.ledger.tick();
        self.ledger.endpoints[id].restarts.push((from, until));
        self.tolerate(host, "restarting an endpoint", restarted).map(drop)
    }

    pub(super) fn drain_or_resume(&mut self, host: usize, slot: usize) -> Checked {
        let Some(own) = self.slot(host, slot) else { return Ok(()) };
        let moved = if own.is_drained { own.endpoint.resume() } else { own.endpoint.drain() };
        own.is_drained = !own.is_drained;
        let (id, is_drained) = (own.id, own.is_drained);
        note!(self, "endpoint {id} is drained: {is_drained}");
        self.tolerate(host, "draining or resuming an endpoint", moved).map(drop)
    }
}
