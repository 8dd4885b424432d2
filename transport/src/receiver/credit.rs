//! RCCC at the receiver: it grants credit to each sender in turn, at just under its link's rate.

use super::context::{Context, wire_id};
use super::restart::Opener;
use super::{Inbox, Origin, Receiver};
use crate::congestion::{CREDIT_UNIT_BYTES, MAX_CREDIT_BYTES};
use crate::storage::{Id, Storage};
use crate::wire::pds::{Control, ControlType, Header, Sequence, Target};
use crate::wire::ses::Semantic;
use crate::{Instant, Psn};

/// What a sender gets in one turn.
const GRANT_BYTES: u32 = 16 << 10;
/// A byte's time at 99% of 1 Mb/s.
const BYTE_NS: u32 = 8081;
/// How many grants that are late are made up for.
const LATE_GRANTS: u32 = 8;

/// A context's running totals, in nominal bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    asked: u32,
    granted: u32,
}

/// The contexts that wait for credit, in turn.
pub(super) struct Waiting<S: Storage> {
    ring: S::Array<Id<Context>>,
    /// For each context. It outlasts the context, which is passed over when its turn comes.
    is_listed: S::Array<bool>,
    first: usize,
    len: usize,
    next_grant_at: Instant,
}

impl<S: Storage> Waiting<S> {
    pub(super) fn new(storage: &mut S, contexts: u16) -> Self {
        Self {
            ring: storage.array(contexts.into(), |_| Id::default()),
            is_listed: storage.array(contexts.into(), |_| false),
            first: 0,
            len: 0,
            next_grant_at: Instant::AT_ONCE,
        }
    }

    pub(super) fn next_deadline(&self) -> Instant {
        if self.len == 0 { Instant::NEVER } else { self.next_grant_at }
    }

    fn push(&mut self, id: Id<Context>) {
        if !core::mem::replace(&mut self.is_listed[id.index()], true) {
            let at = (self.first + self.len) % self.ring.len();
            (self.ring[at], self.len) = (id, self.len + 1);
        }
    }

    fn pop(&mut self) -> Id<Context> {
        let id = self.ring[self.first];
        (self.first, self.len) = ((self.first + 1) % self.ring.len(), self.len - 1);
        self.is_listed[id.index()] = false;
        id
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Takes a sender's congestion state: its running demand, in the low 24 bits. Returns whether
    /// that is news.
    #[inline(never)]
    pub(super) fn take_demand(&mut self, now: Instant, id: Id<Context>, state: u32) -> bool {
        let (account, total) =
            (&mut self.contexts[id].account, state.wrapping_mul(CREDIT_UNIT_BYTES));
        let ahead = total.wrapping_sub(account.granted);
        let is_news =
            ahead <= MAX_CREDIT_BYTES && ahead > account.asked.wrapping_sub(account.granted);
        if is_news {
            account.asked = total;
            if self.waiting.len == 0 {
                self.waiting.next_grant_at = self.waiting.next_grant_at.max(now);
            }
            self.waiting.push(id);
            self.due = self.due.min(self.waiting.next_grant_at);
        }
        is_news
    }

    /// Takes the congestion state of a request that has just been handled.
    pub fn handle_demand(
        &mut self,
        now: Instant,
        origin: &Origin,
        sequence: &Sequence,
        state: u32,
    ) {
        if let Ok(id) = self.context_of(now, origin, sequence, Opener::Never) {
            self.take_demand(now, id, state);
        }
    }

    /// Makes the grants that are due.
    #[inline(never)]
    pub(super) fn grant_credit(&mut self, now: Instant, inbox: &mut impl Inbox<B>) {
        let link_mbps = self.tuning.congestion.link_mbps;
        for _ in 0..LATE_GRANTS {
            if now < self.waiting.next_deadline() {
                return;
            }
            let id = self.waiting.pop();
            let Context { account, retired, .. } = &mut self.contexts[id];
            let awaited = if *retired { 0 } else { account.asked.wrapping_sub(account.granted) };
            // With no rate to keep to, all that is asked for is granted.
            let bytes = if link_mbps == 0 { awaited } else { awaited.min(GRANT_BYTES) };
            if bytes == 0 {
                continue;
            }
            account.granted = account.granted.wrapping_add(bytes);
            let grant_ns = (bytes.min(GRANT_BYTES) * BYTE_NS).checked_div(link_mbps).unwrap_or(0);
            self.waiting.next_grant_at = self.waiting.next_grant_at.after(grant_ns);
            if bytes < awaited {
                self.waiting.push(id);
            }
            self.send_credit(id, inbox);
        }
        self.waiting.next_grant_at = self.waiting.next_grant_at.max(now);
    }

    /// Tells the sender all that it has been granted so far.
    pub(super) fn send_credit(&mut self, id: Id<Context>, inbox: &mut impl Inbox<B>) {
        let context = &self.contexts[id];
        let sequence = Sequence {
            psn: Psn(0),
            source_id: wire_id(id),
            target: Target::Known(context.initiator_id),
            ordered: false,
            retransmitted: false,
            wants_ack: false,
        };
        let payload = context.account.granted;
        let credit = Control { sequence, kind: ControlType::CREDIT, probe_opaque: 0, payload };
        self.counters.tx_control += 1;
        inbox.reply(&context.origin, &Header::Control(credit), Semantic::Nothing);
    }
}
