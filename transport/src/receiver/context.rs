//! The life of a context at its target.
//!
//! ```text
//! free -- any SYN --> open -- Close Command, or silence after being asked to close --> retired
//! retired -- no copy of a SYN can still come --> free
//! ```
//!
//! In a secure domain, a SYN opens its context at a first PSN that the target chooses, and is itself
//! refused. So a recorded one never finds its context again, even after the target has restarted.
//!
//! A retired context only turns SYNs away. Without it, a late copy of one would open the context
//! afresh and be delivered twice. While there is room, a [tombstone](super::crowding) does that for it.

use super::acks::DelayedAck;
use super::assembly::Assembly;
use super::credit::Account;
use super::restart::{Flow, Opener};
use super::{Inbox, Origin, Receiver, Rejection};
use crate::config::{OPENING_LIMIT_NS, WINDOW_PSNS, backed_off};
use crate::storage::{Id, List, Storage};
use crate::window::Window;
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{Header, Nack, NackCode, Sequence, Target};
use crate::wire::ses::Semantic;
use crate::{Instant, PACKET_LIFETIME_NS, Psn, TARGET_ID_FLAG};

pub(super) type RequestWindow = Window<{ WINDOW_PSNS as usize / 32 }>;

/// How often an initiator is asked, at the least, before its context goes to another. That takes over
/// two seconds on a card, so a short outage fails none of its messages. Silence alone may be idleness.
const EVICTION_REQUESTS: u8 = 15;
/// How long it must have been silent by then.
const EVICTION_SILENCE_NS: u64 = 2_000_000_000;
/// How long an initiator has to act on the first request to close.
const CLOSE_GRACE_NS: u64 = 1_000_000_000;
/// How often a draining target asks an initiator that already has all its ACKs.
const COURTESY_REQUESTS: u8 = 3;
/// After this long a silence in the middle of a message, its initiator is asked whether it still
/// has the context.
const STALL_NS: u32 = 200_000_000;
/// How long a secure context waits for its first packet: two of the longest round trips.
const PENDING_NS: u64 = 4 * PACKET_LIFETIME_NS;
/// For 2^this nanoseconds, all the SYNs of one secure context are assigned the same first PSN. That
/// is over before a context which has closed meanwhile is forgotten.
const ASSIGNMENT_NS_LOG2: u32 = 27;
const _: () = assert!(1 << ASSIGNMENT_NS_LOG2 < PACKET_LIFETIME_NS);

#[derive(Default)]
pub(super) struct Context {
    /// Of the latest packet.
    pub(super) origin: Origin,
    pub(super) initiator_id: u16,
    pub(super) start: Psn,
    pub(super) ordered: bool,
    pub(super) flow: Flow,
    pub(super) retired: bool,
    /// It is secure, and no packet has come with the PSNs that it has assigned.
    is_pending: bool,
    /// It is open and unordered, has had a packet without SYN, and holds no refusal. This may be
    /// clear although all that is so.
    pub(super) is_usual: bool,
    /// The JobID of the latest request, for responses that are built again.
    pub(super) job: u32,

    pub(super) window: RequestWindow,
    /// The source has the responses up to this.
    pub(super) clear: Psn,
    pub(super) stored_responses: u16,
    /// Nominal bytes of new packets, for the source's congestion control.
    pub(super) received_bytes: u32,
    pub(super) delayed: DelayedAck,
    pub(super) account: Account,

    pub(super) filling: List<Assembly>,
    pub(super) refused: List<Assembly>,
    pub(super) assemblies: u16,
    /// The message that has the one record which is kept for this context.
    pub(super) in_reserve: Option<Id<Assembly>>,

    pub(super) heard_at: Instant,
    /// Known once the initiator has stopped sending SYNs.
    pub(super) last_syn_by: Option<Instant>,
    /// How many PSNs of the return direction are taken, once it is in use.
    pub(super) returned_packets: Option<u32>,
    /// Others need its place, so it is asked to close.
    pub(super) is_unwanted: bool,
    close_requests: u8,
    next_close_request_at: Instant,
}

impl Context {
    pub(super) fn key(peer: HostAddress, initiator_id: u16, start: Psn) -> u32 {
        // Spread, or peers that number their packets alike would meet each other's tombstones.
        const SPREAD: u32 = 0x9E37_79B9;
        (peer.key().wrapping_mul(SPREAD) ^ u32::from(initiator_id)).wrapping_mul(SPREAD) ^ start.0
    }

    pub(super) fn review_usualness(&mut self) {
        self.is_usual = !(self.retired || self.ordered)
            && self.last_syn_by.is_some()
            && self.stored_responses == 0
            && self.refused.is_empty();
    }

    pub(super) fn free_at(&self) -> Instant {
        let syns_last_ns = if self.is_pending { 0 } else { OPENING_LIMIT_NS + PACKET_LIFETIME_NS };
        self.last_syn_by.unwrap_or(self.heard_at + syns_last_ns)
    }
}

#[inline]
pub(super) fn wire_id(id: Id<Context>) -> u16 {
    id.number() | TARGET_ID_FLAG
}

/// A packet that has no context here, and the NACK that says so.
pub(super) struct NoContext {
    pub(super) code: NackCode,
    pub(super) payload: u32,
}

impl From<NackCode> for NoContext {
    fn from(code: NackCode) -> Self {
        Self { code, payload: 0 }
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Answers a packet that has no context.
    #[inline(never)]
    pub(super) fn turn_away(
        &mut self,
        origin: &Origin,
        sequence: &Sequence,
        NoContext { code, payload }: NoContext,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        self.counters.tx_nacks += 1;
        let nack = Nack { payload, ..origin.refusal(sequence, code) };
        inbox.reply(origin, &Header::Nack(nack), Semantic::Nothing);
        if code.is_fatal() { Err(Rejection::Stale) } else { Ok(()) }
    }

    /// Finds a packet's context, or opens it.
    pub(super) fn context_of(
        &mut self,
        now: Instant,
        origin: &Origin,
        sequence: &Sequence,
        opener: Opener,
    ) -> Result<Id<Context>, NoContext> {
        let id = match sequence.target {
            Target::Known(number) => self
                .known_context(now, origin, sequence, number)
                .map_err(|code| self.stranger(now, code))?,
            Target::Syn { psn_offset, .. } => {
                let start = sequence.psn - i32::from(psn_offset);
                let may_open = opener != Opener::Never && i32::from(psn_offset) <= WINDOW_PSNS;
                match self.context_at(now, origin, sequence, start, false) {
                    Err(NackCode::INVALID_SYN) if may_open => {
                        self.check_opener(now, sequence, opener)?;
                        let is_secure = origin.peer.domain != 0;
                        // It would be dropped before its first packet, and be renumbered without end.
                        if is_secure && self.draining {
                            return Err(NackCode::NO_CONTEXT.into());
                        }
                        let start = if is_secure { self.assign_start(now, start) } else { start };
                        let id = self.context_at(now, origin, sequence, start, true)?;
                        if is_secure {
                            let code = NackCode::NEW_START_PSN;
                            return Err(NoContext { code, payload: start.0 });
                        }
                        id
                    }
                    found => found?,
                }
            }
        };
        let context = &mut self.contexts[id];
        (context.origin, context.heard_at, context.is_usual) = (*origin, now, false);
        context.is_pending = false;
        Ok(id)
    }

    fn known_context(
        &mut self,
        now: Instant,
        origin: &Origin,
        sequence: &Sequence,
        number: u16,
    ) -> Result<Id<Context>, NackCode> {
        let id =
            self.contexts.find(number ^ TARGET_ID_FLAG).filter(|&id| !self.contexts[id].retired);
        let id = id.ok_or(NackCode::UNKNOWN_CONTEXT)?;
        let context = &self.contexts[id];
        if (context.origin.peer, context.initiator_id) != (origin.peer, sequence.source_id) {
            return Err(NackCode::CONTEXT_MISMATCH);
        }
        self.confirm(now, id);
        Ok(id)
    }

    /// Its initiator sends no more SYNs.
    fn confirm(&mut self, now: Instant, id: Id<Context>) {
        if let unknown @ None = &mut self.contexts[id].last_syn_by {
            *unknown = Some(now.after_lifetime());
            self.unconfirmed_contexts -= 1;
        }
    }

    /// Never `proposed` itself. It need not be secret, since only a key's holder can make use of it.
    fn assign_start(&self, now: Instant, proposed: Psn) -> Psn {
        let step = self.seed.wrapping_add((now.0 >> ASSIGNMENT_NS_LOG2) as u32);
        Psn(proposed.0.wrapping_add(step.wrapping_mul(0x9E37_79B9) << 1 | 1))
    }

    #[inline(never)]
    fn context_at(
        &mut self,
        now: Instant,
        origin: &Origin,
        sequence: &Sequence,
        start: Psn,
        may_open: bool,
    ) -> Result<Id<Context>, NackCode> {
        // The first PSN is part of the key, since a restarted initiator uses its old ids again.
        let initiator_id = sequence.source_id;
        let key = Context::key(origin.peer, initiator_id, start);
        let matches = |id| {
            let context: &Context = &self.contexts[id];
            (context.origin.peer, context.initiator_id, context.start)
                == (origin.peer, initiator_id, start)
        };
        match self.context_index.find(key, matches) {
            Some(id) if self.contexts[id].retired => {
                return Err(NackCode::CLOSED_IN_ERROR);
            }
            Some(id) => return Ok(id),
            None if self.has_tombstone(now, key) => {
                return Err(NackCode::CLOSED_IN_ERROR);
            }
            None if !may_open => return Err(NackCode::INVALID_SYN),
            None => {}
        }
        let context = Context {
            is_pending: origin.peer.domain != 0,
            origin: *origin,
            heard_at: now,
            initiator_id,
            start,
            ordered: sequence.ordered,
            window: Window::starting_at(start),
            clear: start - 1,
            ..Context::default()
        };
        self.make_room(now);
        let id = self.contexts.insert(context).ok_or(NackCode::NO_CONTEXT)?;
        self.unconfirmed_contexts += 1;
        self.context_index.insert(key, id);
        self.wake_by(id, now);
        self.open_contexts += 1;
        self.counters.contexts_opened += 1;
        Ok(id)
    }

    #[inline(never)]
    pub(super) fn handle_context_timeout(
        &mut self,
        now: Instant,
        id: Id<Context>,
        inbox: &mut impl Inbox<B>,
    ) {
        let context = &mut self.contexts[id];
        if context.retired {
            return self.free_when_safe(now, id);
        }
        let is_leaving = self.draining || self.succession.is_quiescing;
        if context.is_pending {
            let expiry = context.heard_at + PENDING_NS;
            return match now < expiry && !is_leaving {
                true => self.wake_by(id, expiry),
                false => self.retire(now, id, inbox),
            };
        }
        let ask_from = context.heard_at + self.patience_ns;
        if now < ask_from && !(is_leaving || context.is_unwanted || context.flow == Flow::Disabled)
        {
            context.close_requests = 0;
            if !context.filling.is_empty() && now >= context.heard_at.after(STALL_NS) {
                self.ask_to_close(now, id, inbox);
            }
            return self.wake_by(id, ask_from.min(now.after(STALL_NS)));
        }
        if now >= context.next_close_request_at {
            let owes_nothing = !context.window.highest.is_after(context.clear);
            let is_evicted = context.is_unwanted
                && context.close_requests >= EVICTION_REQUESTS
                && now >= context.heard_at + EVICTION_SILENCE_NS;
            if now >= ask_from + CLOSE_GRACE_NS
                || is_evicted
                || self.draining && owes_nothing && context.close_requests >= COURTESY_REQUESTS
            {
                return self.retire(now, id, inbox);
            }
            context.next_close_request_at =
                now.after(backed_off(self.tuning.initial_timeout_ns, context.close_requests));
            context.close_requests = context.close_requests.saturating_add(1);
            self.ask_to_close(now, id, inbox);
        }
        self.wake_by(id, self.contexts[id].next_close_request_at);
    }

    #[inline(never)]
    pub(super) fn ask_all_to_close(&mut self, now: Instant) {
        let mut cursor = self.contexts.next_in_use(None);
        while let Some(id) = cursor {
            let context = &mut self.contexts[id];
            (context.close_requests, context.next_close_request_at) = (0, now);
            self.wake_by(id, now);
            cursor = self.contexts.next_in_use(cursor);
        }
    }

    /// Lets go of all that a context holds.
    pub(super) fn retire(&mut self, now: Instant, id: Id<Context>, inbox: &mut impl Inbox<B>) {
        self.drop_assemblies(id, inbox);
        self.cancel_delayed_ack(id);
        if self.contexts[id].returned_packets.is_some() {
            inbox.drop_returns(now, self.contexts[id].origin.peer, wire_id(id));
        }
        let Window { cumulative, highest, .. } = self.contexts[id].window;
        for step in 1..=highest - cumulative {
            if let Some(stored) = self.find_stored(id, cumulative + step) {
                self.free_stored(stored);
            }
        }
        (self.contexts[id].retired, self.contexts[id].is_usual) = (true, false);
        self.succession.note_retirement(now, &self.contexts[id]);
        self.open_contexts -= 1;
        self.counters.contexts_closed += 1;
        self.free_when_safe(now, id);
    }

    /// Closes in error the context with this id on the wire, whose return direction has failed.
    pub fn abort(&mut self, now: Instant, own_id: u16, inbox: &mut impl Inbox<B>) {
        if let Some(id) = self.contexts.find(own_id ^ TARGET_ID_FLAG)
            && !self.contexts[id].retired
            && self.contexts[id].returned_packets.is_some()
        {
            self.retire(now, id, inbox);
        }
    }

    fn free_when_safe(&mut self, now: Instant, id: Id<Context>) {
        let context = &self.contexts[id];
        let key = Context::key(context.origin.peer, context.initiator_id, context.start);
        let (free_at, is_unconfirmed) = (context.free_at(), context.last_syn_by.is_none());
        if now < free_at && !self.bury(now, key, free_at, is_unconfirmed) {
            return self.wake_by(id, free_at);
        }
        self.unconfirmed_contexts -= usize::from(is_unconfirmed);
        self.context_index.remove(key, id);
        self.timers.cancel(id);
        self.contexts.retire(id);
    }
}
