//! The initiator: it cuts messages into packets and gets each one acknowledged.
//!
//! A [`Peer`] has the round-trip estimate and the window. Under it is one context for each job and
//! lane, which numbers its packets. Messages and packets are records in shared pools.

mod acks;
mod congestion;
mod context;
mod credit;
mod crowding;
mod lifecycle;
mod message;
mod nacks;
mod operation;
mod ordered;
mod peer;
mod probe;
mod reads;
mod recovery;
mod repair;
mod report;
mod restart;
mod returns;
mod round_trip;
mod run;
mod shares;
mod stateless;
mod transmit;
mod turns;
mod usual;
mod verdict;

use congestion::Watch;
use context::{Context, Packet};
pub use context::{Lane, Phase};
use message::Message;
pub use message::Send;
use oorandom::Rand32;
use operation::Detail;
pub use peer::Peer;
pub use report::{ContextReport, PeerReport};
pub use run::Run;
pub use shares::{Share, Tenant, Usage, allowance};
pub use stateless::RudiAnswer;
pub use transmit::{Bytes, Outbox, Route};
pub use usual::USUAL_ACK_WORDS;
pub use verdict::Failure;

use crate::config::{LONGEST_TURN_BYTES, TIMEOUTS_PER_CALL};
use crate::congestion::Link;
use crate::storage::{Column, Id, Index, List, Pool, Storage, Timers};
use crate::wire::envelope::{HostAddress, LinkAddress};
use crate::{Instant, Psn, Settings, Tuning};

/// The sizes of a sender's tables.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Peers that are held open.
    pub peers: u16,
    /// Delivery contexts: fewer than 2^14. An eighth more are kept for returning the data of reads.
    pub contexts: u16,
    /// Messages, from `submit` until they are collected. A quarter more are kept for that data.
    pub messages: u16,
    /// Unfinished packets, beyond the one that each context can always have.
    pub packets: u16,
    /// Peers whose congestion is followed at one time. Beyond them, it is met less smoothly.
    pub congested_peers: u16,
    /// Tenants' jobs.
    pub shares: u16,
}

/// What a sender has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is documented with the firmware counter of the same name")]
pub struct Counters {
    pub tx_data_pkts: u64,
    pub tx_control: u64,
    pub retrans_bytes: u64,
    pub retrans_pkts: u64,
    pub retrans_timeout_events: u64,
    pub retrans_fast: u64,
    pub retrans_probe: u64,
    pub retrans_nack: u64,
    pub retrans_spurious: u64,
    pub rnr_retries: u64,
    pub rx_ecn_echoes: u64,
    pub unresponsive_remote_events: u64,
    pub impaired_remote_conn_events: u64,
    pub contexts_opened: u64,
    pub contexts_closed: u64,
}

/// The packet belongs to no open context, or reports something that cannot be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stale;

/// The sending half of the transport. `T` is the caller's own record of a message.
pub struct Sender<T: 'static, S: Storage> {
    tuning: Tuning,
    settings: Settings,
    peers: Pool<Peer, S>,
    peer_index: Index<Peer, S>,
    contexts: Pool<Context, S>,
    /// Only the contexts that take new messages.
    context_index: Index<Context, S>,
    /// For each peer, the context that its last message took. It may be another's by now.
    recent_contexts: S::Array<Id<Context>>,
    /// Only for contexts that wait for something. Those on `idle` are closed in its order.
    timers: Timers<Context, S>,
    /// Nothing is due before this. It may be early, since it is put back only once it has come.
    due: Instant,
    /// The job whose turn it is, and the others that may have something to send.
    has_turn: Tenant,
    line: List<Share>,
    /// Those of its contexts that may have something to send, in turn.
    ready: List<Context>,
    /// What the first of them has sent in its turn.
    turn_bytes: u32,
    turn_limit_bytes: u32,
    /// Contexts with nothing to do, least recently used first.
    idle: List<Context>,
    messages: Pool<Message, S>,
    tokens: Column<T, S>,
    /// Messages for which no context is free, and when the last of them got one.
    homeless: List<Message>,
    homeless_since: Instant,
    /// While some wait, when busy contexts are next made to give way.
    rotate_at: Instant,
    finished: List<Message>,
    packets: Pool<Packet, S>,
    packet_index: Index<Packet, S>,
    link: Link,
    watches: S::Array<Watch>,
    next_watch: u16,
    random: Rand32,
    chosen_start: Option<Psn>,
    /// Contexts start no further than this below the wraps of their numbers, unless it is zero.
    #[cfg(feature = "alloc")]
    wrap_margin: u16,
    draining: bool,
    is_quiescing: bool,
    counters: Counters,
    /// What `messages` has no room for. Plain sends have none.
    details: Column<Detail, S>,
    /// Reads whose data may still come, by context and message id.
    read_index: Index<Message, S>,
    /// How many more contexts may be opened for our own messages.
    forward_room: u16,
    /// How many of the free messages are for the data of peers' reads, and how many may be.
    return_room: u16,
    return_quota: u16,
    shares: Pool<Share, S>,
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// A sender with the default [`Settings`].
    pub fn new(storage: &mut S, capacity: &Capacity, tuning: &Tuning) -> Self {
        // Reads are answered from a reserve, or two devices full of each other's would never move.
        let contexts = capacity.contexts + capacity.contexts.div_ceil(8);
        let return_quota = capacity.messages.div_ceil(4);
        let messages = capacity.messages + return_quota;
        // A context keeps its peer after the caller has let go of it.
        let peers = capacity.peers.saturating_add(contexts);
        let packets = capacity.packets.saturating_add(contexts);
        let mut shares = Pool::new(storage, capacity.shares + 1);
        // The first is for what is no tenant's.
        shares.take();
        Self {
            tuning: *tuning,
            settings: Settings::default(),
            peers: Pool::new(storage, peers),
            peer_index: Index::new(storage, peers),
            contexts: Pool::new(storage, contexts),
            context_index: Index::new(storage, contexts),
            recent_contexts: storage.array(peers.into(), |_| Id::default()),
            timers: Timers::new(storage, contexts),
            due: Instant::NEVER,
            has_turn: None,
            line: List::default(),
            ready: List::default(),
            turn_bytes: 0,
            turn_limit_bytes: tuning.ack_bytes.min(LONGEST_TURN_BYTES),
            idle: List::default(),
            messages: Pool::new(storage, messages),
            tokens: Column::new(storage, messages),
            homeless: List::default(),
            homeless_since: Instant::default(),
            rotate_at: Instant::default(),
            finished: List::default(),
            packets: Pool::new(storage, packets),
            packet_index: Index::new(storage, packets),
            link: Link::new(&tuning.congestion, &Settings::default()),
            watches: storage.array(capacity.congested_peers.max(1).into(), |_| Watch::default()),
            next_watch: 0,
            random: Rand32::new(0),
            chosen_start: None,
            #[cfg(feature = "alloc")]
            wrap_margin: 0,
            draining: false,
            is_quiescing: false,
            counters: Counters::default(),
            details: Column::new(storage, messages),
            read_index: Index::new(storage, messages),
            forward_room: capacity.contexts,
            return_room: return_quota,
            return_quota,
            shares,
        }
    }

    /// Changes the settings, while no message is unfinished, and seeds the sender's choices.
    pub fn configure(&mut self, settings: &Settings, seed: u64) {
        self.settings = *settings;
        self.random = Rand32::new(seed);
        self.restart_congestion_control();
    }

    /// Takes only the peers' deadlines from `settings`, at any time.
    pub fn set_deadlines(&mut self, settings: &Settings) {
        self.settings.unreachable_after_ns = settings.unreachable_after_ns;
        self.settings.unresponsive_after_ns = settings.unresponsive_after_ns;
    }

    /// The peer is known to be there, so its silence has the longer deadline.
    #[inline(always)]
    pub fn vouch_for(&mut self, peer: Id<Peer>) {
        self.peers[peer].has_answered = true;
    }

    /// Changes the window and the tuning, at any time.
    pub fn tune(&mut self, window_bytes: u32, tuning: &Tuning) {
        (self.settings.window_bytes, self.tuning) = (window_bytes, *tuning);
        self.turn_limit_bytes = tuning.ack_bytes.min(LONGEST_TURN_BYTES);
        self.restart_congestion_control();
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The tuning in force.
    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// Numbers the next context's packets from `psn` in place of a random start.
    pub fn start_next_context_at(&mut self, psn: Psn) {
        self.chosen_start = Some(psn);
    }

    /// For tests: has message ids, and the PSNs of the first context under each id, start at most
    /// `margin` below their wraps. Peers cannot tell such contexts from an earlier sender's.
    #[cfg(feature = "alloc")]
    pub fn start_near_wraps(&mut self, margin: u16) {
        self.wrap_margin = margin;
    }

    /// What it has counted.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Holds a peer open until [`release_peer`](Self::release_peer). Without a `mac`, nothing is
    /// sent to it before [`learn_mac`](Self::learn_mac). `None` if the table is full.
    pub fn hold_peer(
        &mut self,
        address: HostAddress,
        mac: Option<LinkAddress>,
    ) -> Option<Id<Peer>> {
        let id = self.find_peer(address).or_else(|| {
            let first_path = self.draw() as u16;
            let id = self.peers.insert(Peer::new(address, first_path))?;
            self.peer_index.insert(address.key(), id);
            self.start_afresh(id);
            Some(id)
        })?;
        self.peers[id].holders += 1;
        if let Some(mac) = mac {
            self.set_mac(id, mac);
        }
        Some(id)
    }

    /// Undoes one [`hold_peer`](Self::hold_peer). The last holder cancels the peer's messages first.
    pub fn release_peer(&mut self, id: Id<Peer>) {
        let peer = &mut self.peers[id];
        peer.holders -= 1;
        if peer.holders == 0 {
            self.peer_index.remove(peer.address.key(), id);
            self.end_watch(id);
            self.peers.release(id);
        }
    }

    /// Whether the caller holds a peer at `address`.
    pub fn holds_peer(&self, address: HostAddress) -> bool {
        let peer = self.find_peer(address).map(|id| &self.peers[id]);
        peer.is_some_and(|peer| peer.holders > peer.contexts.into())
    }

    fn find_peer(&self, address: HostAddress) -> Option<Id<Peer>> {
        self.peer_index.find(address.key(), |id| self.peers[id].address == address)
    }

    /// Takes note of a host's link address, in each domain that it is held in.
    pub fn learn_mac(&mut self, address: HostAddress, mac: LinkAddress) {
        while let Some(id) = self.peer_index.find(address.key(), |id| {
            let peer = &self.peers[id];
            (peer.address.ip, peer.address.port) == (address.ip, address.port)
                && !(peer.has_mac && peer.mac == mac)
        }) {
            self.set_mac(id, mac);
        }
    }

    #[inline(never)]
    fn set_mac(&mut self, id: Id<Peer>, mac: LinkAddress) {
        let address = self.peers[id].address;
        if !self.peers[id].has_mac && self.peers[id].contexts > 0 {
            self.wake_unresolved(|other| other == address);
        }
        (self.peers[id].mac, self.peers[id].has_mac) = (mac, true);
    }

    /// Takes note of a router's link address, for the peers that are `behind` it. This scans the
    /// tables, so it is not for per-packet work.
    pub fn learn_router_mac(&mut self, behind: impl Fn(HostAddress) -> bool, mac: LinkAddress) {
        self.wake_unresolved(&behind);
        let mut cursor = self.peers.next_in_use(None);
        while let Some(id) = cursor {
            if behind(self.peers[id].address) {
                (self.peers[id].mac, self.peers[id].has_mac) = (mac, true);
            }
            cursor = self.peers.next_in_use(cursor);
        }
    }

    fn wake_unresolved(&mut self, chosen: impl Fn(HostAddress) -> bool) {
        self.each_context(|sender, id| {
            let peer = &sender.peers[sender.contexts[id].peer];
            if !peer.has_mac && chosen(peer.address) {
                sender.contexts[id].silent_rounds = 0;
                sender.wake(id);
            }
        });
    }

    /// In one copy of the code.
    #[inline(never)]
    fn draw(&mut self) -> u32 {
        self.random.rand_u32()
    }

    /// Nearly even from zero to below `limit`, which is not zero.
    fn draw_below(&mut self, limit: u32) -> u32 {
        ((u64::from(self.draw()) * u64::from(limit)) >> u32::BITS) as u32
    }

    fn each_context(&mut self, mut visit: impl FnMut(&mut Self, Id<Context>)) {
        let mut cursor = self.contexts.next_in_use(None);
        while let Some(context) = cursor {
            visit(self, context);
            cursor = self.contexts.next_in_use(cursor);
        }
    }

    /// When to call [`handle_timeouts`](Self::handle_timeouts) at the latest.
    #[inline]
    pub fn next_deadline(&self) -> Instant {
        self.due
    }

    /// Acts on some of the timers that have run out. Call it after handling the packets that have arrived.
    #[inline(never)]
    pub fn handle_timeouts(&mut self, now: Instant) {
        for _ in 0..TIMEOUTS_PER_CALL {
            let Some(id) = self.timers.pop_due(now) else { break };
            self.handle_context_timeout(now, id);
        }
        while now >= self.idle_deadline()
            && let Some(oldest) = self.idle.first()
        {
            self.wind_down(now, oldest);
        }
        if now >= self.homeless_deadline() {
            self.relieve_homeless(now);
        }
        self.due =
            self.timers.next_deadline().min(self.idle_deadline()).min(self.homeless_deadline());
    }

    /// From now on, closes each context as soon as it has nothing to do.
    pub fn drain(&mut self) {
        if !core::mem::replace(&mut self.draining, true) {
            self.each_context(Self::wake);
        }
    }

    /// Whether no context is open, and no message or packet is held.
    pub fn is_empty(&self) -> bool {
        self.contexts.used_count() + self.messages.used_count() + self.packets.used_count() == 0
    }
}
