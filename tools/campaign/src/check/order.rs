//! Order: on ROD, between matching endpoints, and among a matching endpoint's receives.

use std::collections::BTreeMap;

use uenic::Transport;

use super::{EndpointId, Ledger, Op, OpId, Work};
use crate::violation::{Checked, broken, require};

impl Ledger {
    pub(super) fn check_order(&self) -> Checked {
        let mut streams = BTreeMap::<(EndpointId, EndpointId), Vec<&Op>>::new();
        for op in &self.ops {
            let service = self.endpoints[op.endpoint].service;
            if let Work::Send { to, .. } = op.work
                && (service.is_matching || service.transport == Transport::Rod)
            {
                streams.entry((op.endpoint, to)).or_default().push(op);
            }
        }
        streams.values().try_for_each(|stream| self.check_stream(stream))?;
        self.check_oldest_receives()
    }

    /// Of two messages that succeeded, the later does not overtake the earlier.
    fn check_stream(&self, stream: &[&Op]) -> Checked {
        let arrived = |op: &Op| {
            let arrival = op.arrival.filter(|_| op.has_succeeded())?;
            Some((arrival.taker?, arrival.at))
        };
        let is_matching = self.endpoints[stream[0].endpoint].service.is_matching;
        for (nth, later) in stream.iter().enumerate() {
            for earlier in &stream[..nth] {
                let Some(((its_taker, its_end), (taker, end))) =
                    arrived(later).zip(arrived(earlier))
                else {
                    continue;
                };
                // Between matching endpoints, a failed send ends the order of those under way.
                let is_parting = |op: &&Op| {
                    op.failure().is_some()
                        && !op.ended_before(earlier.posted)
                        && !earlier.ended_before(op.posted)
                };
                let overtook = match is_matching {
                    true => {
                        its_taker < taker
                            && self.admits(its_taker.0, earlier)
                            && !stream.iter().any(is_parting)
                    }
                    // A receive that a crash robbed of its message is offered again, out of turn.
                    false => its_end < end || its_taker < taker && !self.was_ever_shaken(later),
                };
                require!(
                    !overtook,
                    Order,
                    "{later} took receive #{}, ahead of {earlier}",
                    its_taker.0
                );
            }
        }
        Ok(())
    }

    fn was_ever_shaken(&self, send: &Op) -> bool {
        let host = send.work.target().map(|to| self.endpoints[to].host);
        self.shakes.iter().any(|shake| Some(shake.host) == host)
    }

    /// A message goes to the oldest receive that admits it.
    fn check_oldest_receives(&self) -> Checked {
        let mut sends_by_taker = BTreeMap::new();
        for send in &self.ops {
            sends_by_taker.extend(send.arrival.and_then(|it| it.taker).map(|(id, _)| (id, send)));
        }
        for (&taker, send) in &sends_by_taker {
            let (endpoint, Some(arrival)) = (self.ops[taker].endpoint, send.arrival) else {
                continue;
            };
            if !self.endpoints[endpoint].service.is_matching {
                continue;
            }
            for older in self.ops[..taker].iter().filter(|op| op.endpoint == endpoint) {
                let was_free = match sends_by_taker.get(&older.id) {
                    Some(other) => other.posted > arrival.at,
                    None => older.cancelled.is_some_and(|cancelled| cancelled > arrival.at),
                };
                require!(
                    !(was_free && self.admits(older.id, send)),
                    Order,
                    "{send} took receive #{taker}, although the older {older} admits it"
                );
            }
        }
        Ok(())
    }

    /// Once no message is under way: a message from `first` on has passed over no receive that a
    /// direct endpoint still has. The device would have forgotten that one.
    pub(crate) fn check_none_is_passed_over(&self, first: OpId) -> Checked {
        for send in &self.ops[first..] {
            let Some((taker, _)) = send.arrival.and_then(|arrival| arrival.taker) else { continue };
            let endpoint = &self.endpoints[self.ops[taker].endpoint];
            let oldest = endpoint.outstanding.first().filter(|_| !endpoint.service.is_matching);
            if let Some(&older) = oldest.filter(|&&older| older < taker) {
                broken!(Order, "{send} took receive #{taker}, and passed over {}", self.ops[older]);
            }
        }
        Ok(())
    }

    fn admits(&self, receive: OpId, send: &Op) -> bool {
        match (self.ops[receive].work, send.work) {
            (Work::Receive { filter, .. }, Work::Send { tag, .. }) => {
                filter.admits(tag, &self.endpoints[send.endpoint].address)
            }
            _ => false,
        }
    }
}
