//! Posting receives, and what else a matching endpoint can do with them and its messages.

use uenic::{Request, Selector};

use super::work::TAGS;
use super::{Run, note};
use crate::check::{Filter, OpId, Work};
use crate::plan::LONGEST_BYTES;
use crate::pool::{SIZES, segments};
use crate::violation::Checked;

/// How many receives of each sort an attentive application keeps posted.
const KEPT_POSTED: usize = 2;
/// With more than this, there might be no room for those.
const MOST_AT_RANDOM: usize = 10;

fn selector(filter: Filter) -> Selector {
    let selector = filter
        .tag
        .map_or(Selector::untagged(), |(tag, ignored)| Selector::tag(tag).ignoring(ignored));
    filter.sender.map_or(selector, |sender| selector.sent_by(sender))
}

impl Run {
    pub(super) fn receives_of(&mut self, host: usize, slot: usize) -> Vec<(OpId, Filter)> {
        let Some(id) = self.slot(host, slot).map(|slot| slot.id) else { return Vec::new() };
        let filter_of = |&id: &OpId| match self.ledger.ops[id].work {
            Work::Receive { filter, .. } => Some((id, filter)),
            _ => None,
        };
        self.ledger.endpoints[id].outstanding.iter().filter_map(filter_of).collect()
    }

    /// Sees to it that any message can be received.
    pub(super) fn top_up(&mut self, host: usize, slot: usize) -> Checked {
        let posted = self.receives_of(host, slot);
        let sorts = if self.plan.services[slot].is_matching { 2 } else { 1 };
        for filter in [Filter::UNTAGGED, Filter::ANY_TAG].into_iter().take(sorts) {
            let have = posted.iter().filter(|(_, other)| *other == filter).count();
            (have..KEPT_POSTED)
                .try_for_each(|_| self.receive(host, slot, filter, LONGEST_BYTES, false))?;
        }
        Ok(())
    }

    pub(super) fn receive_any(&mut self, host: usize, slot: usize) -> Checked {
        if self.receives_of(host, slot).len() >= MOST_AT_RANDOM {
            return Ok(());
        }
        if !self.plan.services[slot].is_matching {
            return self.receive(host, slot, Filter::UNTAGGED, LONGEST_BYTES, false);
        }
        let (filter, is_for_many) = (self.draw_filter(slot), self.dice.percent(8));
        let capacity = if self.dice.percent(15) { self.dice.pick(&SIZES) } else { LONGEST_BYTES };
        self.receive(host, slot, filter, capacity, is_for_many)
    }

    fn draw_filter(&mut self, slot: usize) -> Filter {
        let tag = (self.dice.below(TAGS) as u64, self.dice.pick(&[0, 0, 1, 3]));
        let peer = self.any_host();
        let sender = self.ledger.endpoints.iter().find(|it| (it.host, it.slot) == (peer, slot));
        Filter {
            tag: self.dice.percent(85).then_some(tag),
            sender: sender.map(|it| it.address).filter(|_| self.dice.percent(25)),
        }
    }

    fn receive(
        &mut self,
        host: usize,
        slot: usize,
        filter: Filter,
        capacity: usize,
        is_for_many: bool,
    ) -> Checked {
        let (id, is_chain) = (self.ledger.next_id(), !is_for_many && self.dice.percent(4));
        let Some(process) = &mut self.hosts[host] else { return Ok(()) };
        let Some(own) = &mut process.slots[slot] else { return Ok(()) };
        let mut buffer = process.pool.take(if is_chain { SIZES[0] } else { capacity })?;
        if is_chain {
            buffer.append(process.pool.take(capacity)?);
        }
        process.pool.note_post(id, &buffer);
        let capacity = segments(&buffer).map(|part| part.capacity()).sum();
        let posted = if is_for_many {
            own.endpoint
                .post(Request::receive_many(buffer, selector(filter), SIZES[0] / 2), id as u64)
        } else if filter == Filter::UNTAGGED {
            own.endpoint.receive(buffer, id as u64)
        } else {
            own.endpoint.post(Request::receive_matching(buffer, selector(filter)), id as u64)
        };
        self.record_post(host, slot, Work::Receive { filter, capacity, is_for_many }, posted)
    }

    pub(super) fn cancel(&mut self, host: usize, slot: usize) -> Checked {
        let posted = self.receives_of(host, slot);
        if !posted.is_empty() {
            let (id, _) = self.dice.pick(&posted);
            self.cancel_receive(host, slot, id);
        }
        Ok(())
    }

    pub(super) fn cancel_receive(&mut self, host: usize, slot: usize, id: OpId) {
        if self.slot(host, slot).is_some_and(|own| own.endpoint.cancel(id as u64)) {
            note!(self, "host {host} cancels #{id}");
            self.ledger.ops[id].cancelled = Some(self.ledger.tick());
        }
    }

    pub(super) fn claim(&mut self, host: usize, slot: usize) -> Checked {
        let (filter, id) = (self.draw_filter(slot), self.ledger.next_id());
        let (has_room, discards) =
            (self.receives_of(host, slot).len() < MOST_AT_RANDOM, self.dice.percent(40));
        let Some(process) = self.hosts[host].as_mut().filter(|_| has_room) else { return Ok(()) };
        let Some(own) = &mut process.slots[slot] else { return Ok(()) };
        let Some(claimed) = own.endpoint.claim(selector(filter)) else { return Ok(()) };
        // Only its data would tell which message was thrown away.
        if discards && claimed.envelope.data.is_some() {
            let (endpoint, discarded) = (own.id, own.endpoint.discard(claimed));
            note!(self, "host {host} discards {:?}", claimed.envelope);
            self.tolerate(host, "discarding a message", discarded)?;
            return self.ledger.discard(endpoint, &claimed.envelope);
        }
        let buffer = process.pool.take(LONGEST_BYTES)?;
        process.pool.note_post(id, &buffer);
        let posted = own.endpoint.post(Request::receive_claimed(buffer, claimed), id as u64);
        let work = Work::Receive { filter, capacity: LONGEST_BYTES, is_for_many: false };
        self.record_post(host, slot, work, posted)
    }
}
