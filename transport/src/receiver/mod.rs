//! The target: it hands each packet on exactly once, and acknowledges it.

mod acks;
mod assembly;
mod context;
mod control;
mod credit;
mod crowding;
mod inbox;
mod messages;
mod report;
mod request;
mod responses;
mod restart;
mod served;
mod stateless;
mod trimmed;
mod usual;

pub(crate) use acks::{default_response, selective_part};
use assembly::Assembly;
use context::Context;
use crowding::Tombstone;
pub use inbox::{Claim, Delivery, Denial, Extent, Inbox, Incoming, Origin, ReturnOrder, SmallData};
pub use report::ContextReport;
pub(crate) use request::NOMINAL_OVERHEAD_BYTES;
use responses::Stored;
pub use restart::SUSPICION_NS;
pub use usual::USUAL_WORDS;

use crate::config::TIMEOUTS_PER_CALL;
use crate::storage::{Column, Id, Index, List, Pool, Storage, Timers};
use crate::{Instant, Settings, Tuning};

/// The sizes of a receiver's tables.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Delivery contexts: fewer than 2^15.
    pub contexts: u16,
    /// Messages of which only part has come, beyond one for each context.
    pub assemblies: u16,
    /// Guaranteed responses that are not cleared yet, beyond one for each context.
    pub responses: u16,
    /// Closed contexts that are remembered without taking an open one's place.
    pub tombstones: u16,
}

/// What a receiver has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is documented with the firmware counter of the same name")]
pub struct Counters {
    pub rx_duplicate: u64,
    pub rx_out_of_order: u64,
    pub rx_not_ready: u64,
    pub rx_refused: u64,
    pub qkey_viol: u64,
    pub tx_acks: u64,
    pub tx_control: u64,
    pub tx_nacks: u64,
    pub rx_trimmed: u64,
    pub contexts_opened: u64,
    pub contexts_closed: u64,
}

/// Why a packet was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// Its headers contradict each other or its length.
    Malformed,
    /// It fits no open context or window. It may have been answered with a NACK.
    Stale,
    /// It is of a kind that is not spoken here.
    Foreign,
    /// The [`Inbox`] could not yet decide. Nothing has changed; offer the packet again.
    Undecided,
}

/// The receiving half of the transport. `B` is the caller's own record of a receive buffer.
pub struct Receiver<B: 'static, S: Storage> {
    tuning: Tuning,
    /// How long a context may be silent before its initiator is taken for dead.
    patience_ns: u64,
    payload_mtu: u16,
    contexts: Pool<Context, S>,
    /// By what a SYN says: the peer, its id and the first PSN.
    context_index: Index<Context, S>,
    timers: Timers<Context, S>,
    /// Nothing is due before this. It may be early, since it is put back only once it has come.
    due: Instant,
    open_contexts: usize,
    /// Contexts that hold an ACK back, oldest first.
    delaying: List<Context>,
    assemblies: Pool<Assembly, S>,
    assembly_index: Index<Assembly, S>,
    buffers: Column<B, S>,
    responses: Pool<Stored, S>,
    response_index: Index<Stored, S>,
    waiting: credit::Waiting<S>,
    draining: bool,
    counters: Counters,
    tombstones: Pool<Tombstone, S>,
    tombstone_index: Index<Tombstone, S>,
    /// Oldest first: those of contexts whose initiators had learnt our id, and the others.
    graves: [List<Tombstone>; 2],
    /// Contexts, retired or not, that have had nothing but SYNs.
    unconfirmed_contexts: usize,
    /// Where the search for a context to give up goes on.
    hand: usize,
    /// Until then, those who have been refused may be back.
    crowded_until: Instant,
    seed: u32,
    succession: restart::Succession,
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// A receiver with the default [`Settings`].
    pub fn new(storage: &mut S, capacity: &Capacity, tuning: &Tuning) -> Self {
        let mut receiver = Self::in_doubt(storage, capacity, tuning, Default::default());
        receiver.configure(&Settings::default());
        receiver
    }

    /// The same, but from the start it does [`hold`](Self::hold) and [`suspect`](Self::suspect). Until it
    /// is [configured](Self::configure) it asks each context to close at once: nobody has claimed it,
    /// so it may be replaced without a word.
    pub fn in_doubt(
        storage: &mut S,
        capacity: &Capacity,
        tuning: &Tuning,
        (held_until, suspicious_until): (Instant, Instant),
    ) -> Self {
        let assemblies = capacity.assemblies.saturating_add(capacity.contexts);
        let responses = capacity.responses.saturating_add(capacity.contexts);
        Self {
            tuning: *tuning,
            patience_ns: 0,
            payload_mtu: Settings::default().payload_mtu,
            contexts: Pool::new(storage, capacity.contexts),
            context_index: Index::new(storage, capacity.contexts),
            timers: Timers::new(storage, capacity.contexts),
            due: Instant::NEVER,
            open_contexts: 0,
            delaying: List::default(),
            assemblies: Pool::new(storage, assemblies),
            assembly_index: Index::new(storage, assemblies),
            buffers: Column::new(storage, assemblies),
            responses: Pool::new(storage, responses),
            response_index: Index::new(storage, responses),
            waiting: credit::Waiting::new(storage, capacity.contexts),
            draining: false,
            counters: Counters::default(),
            tombstones: Pool::new(storage, capacity.tombstones),
            tombstone_index: Index::new(storage, capacity.tombstones),
            graves: Default::default(),
            unconfirmed_contexts: 0,
            hand: 0,
            crowded_until: Instant::AT_ONCE,
            seed: 0,
            succession: restart::Succession::new(held_until, suspicious_until),
        }
    }

    /// Changes the settings.
    pub fn configure(&mut self, settings: &Settings) {
        (self.patience_ns, self.payload_mtu) =
            (settings.unresponsive_after_ns, settings.payload_mtu);
    }

    /// Seeds the first PSNs that it assigns to secure contexts. Each start-up needs another seed.
    pub fn seed(&mut self, seed: u32) {
        self.seed = seed;
    }

    /// Changes the tuning, at any time.
    pub fn tune(&mut self, tuning: &Tuning) {
        self.tuning = *tuning;
        // Held for the old delay, they would keep later ones waiting.
        let mut cursor = self.delaying.last();
        while let Some(id) = cursor {
            (self.contexts[id].delayed.due, self.due) = (Instant::AT_ONCE, Instant::AT_ONCE);
            cursor = self.contexts.before(id);
        }
    }

    /// What it has counted.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// When to call [`handle_timeouts`](Self::handle_timeouts) at the latest.
    #[inline]
    pub fn next_deadline(&self) -> Instant {
        self.due
    }

    /// Acts on some of the timers that have run out. Call it after handling the packets that have arrived.
    #[inline(never)]
    pub fn handle_timeouts(&mut self, now: Instant, inbox: &mut impl Inbox<B>) {
        while let Some(id) = self.delaying.first()
            && now >= self.contexts[id].delayed.due
        {
            self.end_ack_delay(now, id, inbox);
        }
        for _ in 0..TIMEOUTS_PER_CALL {
            let Some(id) = self.timers.pop_due(now) else { break };
            self.handle_context_timeout(now, id, inbox);
        }
        if now >= self.waiting.next_deadline() {
            self.grant_credit(now, inbox);
        }
        let ack_due = self.delaying.first().map(|id| self.contexts[id].delayed.due);
        self.due = self.timers.next_deadline().min(ack_due.unwrap_or(Instant::NEVER));
        self.due = self.due.min(self.waiting.next_deadline());
    }

    fn wake_by(&mut self, id: Id<Context>, deadline: Instant) {
        self.timers.wake_by(id, deadline);
        self.due = self.due.min(deadline);
    }

    /// From now on, asks every initiator to close its context.
    pub fn drain(&mut self, now: Instant) {
        if !core::mem::replace(&mut self.draining, true) {
            self.ask_all_to_close(now);
        }
    }

    /// Whether no context is open, and no message or response is held.
    pub fn is_empty(&self) -> bool {
        self.open_contexts + self.assemblies.used_count() + self.responses.used_count() == 0
    }
}
