//! Messages and the notices of writes: each arrives once, intact and in the right place.

use uenic::{Envelope, Failure, Transport};

use super::{Arrival, Ending, EndpointId, Ledger, Memory, Moment, Op, OpId, Work, is_same_place};
use crate::content;
use crate::violation::{Checked, broken, require};

impl Ledger {
    pub(super) fn end_receive(&mut self, ending: &Ending) -> Checked {
        let receive = &self.ops[ending.id];
        let (Work::Receive { filter, capacity, .. }, endpoint) = (receive.work, receive.endpoint)
        else {
            unreachable!("only a receive ends as one")
        };
        match ending.result {
            Ok(()) | Err(Failure::Truncated) => {}
            Err(Failure::Flushed) if receive.may_be_flushed => return Ok(()),
            Err(Failure::Cancelled) if receive.cancelled.is_some() => return Ok(()),
            Err(failure) => {
                self.endpoints[endpoint].spoiled.push((ending.id, failure));
                return Ok(());
            }
        }
        let is_whole = matches!(receive.work, Work::Receive { is_for_many: false, .. });
        require!(
            !is_whole || receive.cancelled.is_none(),
            Intact,
            "{receive} was cancelled in vain"
        );
        let named = ending.data.map(|data| data as usize).or(content::id_in(ending.bytes));
        let Some((send, Work::Send { to, len, tag, has_data })) =
            named.and_then(|id| self.ops.get(id)).map(|send| (send, send.work))
        else {
            broken!(Intact, "{receive} got {} bytes that nobody sent", ending.bytes.len())
        };
        let sender = self.endpoints[send.endpoint].address;
        require!(to == endpoint, Intact, "{send} reached endpoint {endpoint}");
        require!(
            filter.admits(tag, &sender),
            Intact,
            "{receive} took {send}, which it does not admit"
        );
        let is_between = |&(_, end): &(Moment, Moment)| receive.posted < end && end < send.posted;
        let has_outlived_flush = self.endpoints[to].restarts.iter().any(is_between);
        require!(!has_outlived_flush, CompletesOnce, "{receive} was flushed, but then got {send}");
        let room = capacity - ending.offset;
        let told = (ending.message_len, ending.tag, ending.data.is_some(), ending.result.is_ok());
        require!(
            told == (len, tag, has_data, len <= room)
                && ending.source.is_some_and(|source| is_same_place(&source, &sender)),
            Intact,
            "{send} arrived with (length, tag, data, fits) {told:?} from {:?}",
            ending.source
        );
        let sent = &content::message(send.id, len)[..len.min(room)];
        let difference = || content::difference(ending.bytes, sent);
        require!(ending.bytes == sent, Intact, "{send} arrived changed: {}", difference());
        self.arrive(send.id, Some((ending.id, ending.offset)))
    }

    /// The application has claimed a message, and thrown it away.
    pub(crate) fn discard(&mut self, endpoint: EndpointId, envelope: &Envelope) -> Checked {
        let send = envelope.data.and_then(|id| self.ops.get(id as usize));
        let Some(send) = send.filter(|send| {
            matches!(send.work, Work::Send { to, len, tag, .. }
                if (to, len, tag) == (endpoint, envelope.message_len, envelope.tag))
        }) else {
            broken!(Intact, "endpoint {endpoint} held {envelope:?}, which nobody sent it")
        };
        self.arrive(send.id, None)
    }

    pub(crate) fn take_notice(
        &mut self,
        endpoint: EndpointId,
        ending: &Ending,
        memory: &dyn Memory,
    ) -> Checked {
        let write = ending.data.and_then(|id| self.ops.get(id as usize));
        let Some((write, Work::Write { to, span, has_data: true, .. })) =
            write.map(|write| (write, write.work))
        else {
            broken!(Intact, "endpoint {endpoint} was told of a write that nobody made: {ending:?}")
        };
        let told = (endpoint, ending.offset, ending.message_len, ending.result);
        require!(
            told == (to, span.offset, span.len, Ok(())),
            Intact,
            "{write} was told as (endpoint, offset, length, result) {told:?}"
        );
        if !write.has_succeeded() {
            self.check_has_landed(write, span, memory)?;
        }
        self.arrive(write.id, None)
    }

    fn arrive(&mut self, id: OpId, taker: Option<(OpId, usize)>) -> Checked {
        let arrival = Arrival { taker, at: self.tick() };
        let may_repeat = self.has_duplicates && self.transport_of(&self.ops[id]) == Transport::Uud;
        let op = &mut self.ops[id];
        require!(op.arrival.is_none() || may_repeat, DeliveredOnce, "{op} arrived twice");
        op.arrival = Some(arrival);
        Ok(())
    }

    pub(crate) fn transport_of(&self, op: &Op) -> Transport {
        self.endpoints[op.endpoint].service.transport
    }

    /// Whether `op` has succeeded, and its peer's application has yet to see it.
    pub(crate) fn is_owed(&self, op: &Op) -> bool {
        let is_kept = match op.work {
            _ if self.transport_of(op) == Transport::Uud => false,
            // Unexpected messages go with their endpoint, and so do those that it is fetching.
            Work::Send { to, .. } if self.endpoints[to].service.is_matching => {
                self.endpoints[to].dropped.is_none()
            }
            Work::Send { .. } => true,
            Work::Write { has_data, .. } => has_data,
            _ => false,
        };
        is_kept && op.has_succeeded() && op.arrival.is_none()
    }

    pub(super) fn check_delivery(&self, op: &Op) -> Checked {
        require!(!self.is_owed(op), DeliveredOnce, "{op} succeeded, but never arrived");
        require!(
            op.arrival.is_none() || !op.was_refused(),
            NoEffect,
            "{op} arrived, but failed as {:?}",
            op.failure()
        );
        Ok(())
    }
}
