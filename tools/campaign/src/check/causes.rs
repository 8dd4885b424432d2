//! Nothing fails without a cause: each failure must follow from what was done to its two hosts.

use std::time::Duration;

use uenic::{Failure, Transport};

use super::{EndpointRecord, Ledger, Op, Work};
use crate::Kind;
use crate::violation::{Checked, require};

/// A time in which a fault may cost a host its operations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shake {
    pub(crate) host: usize,
    pub(crate) kind: Kind,
    pub(crate) from: Duration,
    /// `None` until the whole system has been calm for long enough.
    pub(crate) until: Option<Duration>,
}

impl Shake {
    fn overlaps(&self, op: &Op) -> bool {
        self.until.is_none_or(|until| op.posted.time < until)
            && op.end.is_none_or(|(end, _)| end.time >= self.from)
    }

    /// Whether a peer may lose its context by it, and not just a table's room.
    fn breaks_contexts(&self) -> bool {
        self.kind != Kind::FullTables
    }
}

impl Ledger {
    pub(super) fn check_causes(&self) -> Checked {
        for op in self.ops.iter().filter(|op| op.work.target().is_some()) {
            if let Some(failure) = op.failure() {
                require!(self.explains(op, failure), Cause, "{op} failed as {failure:?}");
            }
        }
        self.endpoints.iter().enumerate().try_for_each(|(id, it)| self.check_spoiled(id, it))
    }

    fn is_shaken(&self, op: &Op, counts: impl Fn(&Shake) -> bool) -> bool {
        self.shakes.iter().any(|shake| counts(shake) && shake.overlaps(op))
    }

    fn explains(&self, op: &Op, failure: Failure) -> bool {
        let Some(target) = op.work.target().map(|to| &self.endpoints[to]) else { return false };
        let own = &self.endpoints[op.endpoint];
        let at_an_end =
            |shake: &Shake| shake.breaks_contexts() && [op.host, target.host].contains(&shake.host);
        let window = op.work.window().and_then(|window| self.windows[window].dropped);
        let lacks_window = window.is_some_and(|dropped| !op.ended_before(dropped));
        match failure {
            _ if matches!(op.work, Work::Refused { expected, .. } if expected == failure) => true,
            Failure::Flushed => op.may_be_flushed,
            // A card that was reset, and whose driver has not noticed, has no endpoints.
            Failure::EndpointGone => target.was_away_for(op) || self.is_shaken(op, at_an_end),
            Failure::UnknownToPeer => target.dropped.is_some() && self.is_shaken(op, at_an_end),
            Failure::BadKey => lacks_window && self.transport_of(op) != Transport::Srd,
            Failure::RemoteAccess => lacks_window && self.transport_of(op) == Transport::Srd,
            Failure::ReceiverNotReady => own.is_impatient,
            Failure::DeviceFailed => {
                self.is_shaken(op, |shake| shake.breaks_contexts() && shake.host == op.host)
            }
            Failure::PeerFull | Failure::ContextsFull => {
                self.is_shaken(op, |shake| at_an_end(shake) || self.has_small_tables)
            }
            // The receiver of a long message may give it up for want of an address handle.
            Failure::Aborted if own.service.is_matching && self.may_lack_room(target, op) => true,
            Failure::Aborted if own.service.is_matching && target.was_away_for(op) => true,
            Failure::PathMtu | Failure::BadResponse | Failure::Partitioned => false,
            _ => failure.outcome_is_unknown() && self.is_shaken(op, at_an_end),
        }
    }

    fn may_lack_room(&self, endpoint: &EndpointRecord, op: &Op) -> bool {
        endpoint.spoiled.iter().any(|&(receive, failure)| {
            failure == Failure::NoResources && !self.ops[receive].ended_before(op.posted)
        })
    }

    /// A receive fails only with a message that fails too, and one message spoils one receive.
    fn check_spoiled(&self, id: usize, endpoint: &EndpointRecord) -> Checked {
        let mut failed_messages = (self.ops.iter())
            .filter(|op| matches!(op.work, Work::Send { .. } | Work::Write { has_data: true, .. }))
            .filter(|op| op.work.target() == Some(id) && op.arrival.is_none())
            .filter(|op| {
                !op.has_succeeded() || endpoint.dropped.is_some() && endpoint.service.is_matching
            })
            .count();
        for &(receive, failure) in &endpoint.spoiled {
            let receive = &self.ops[receive];
            let here = |shake: &Shake| shake.host == endpoint.host;
            let has_cause = match failure {
                Failure::DeviceFailed => {
                    self.is_shaken(receive, |shake| here(shake) && shake.breaks_contexts())
                }
                Failure::UnexpectedLimit => endpoint.is_cramped,
                Failure::NoResources
                    if !self.has_small_tables
                        && !self.is_shaken(receive, |it| here(it) && !it.breaks_contexts()) =>
                {
                    false
                }
                Failure::Flushed | Failure::Cancelled => false,
                _ => failed_messages.checked_sub(1).map(|left| failed_messages = left).is_some(),
            };
            require!(has_cause, Cause, "{receive} failed as {failure:?}");
        }
        Ok(())
    }
}
