//! A message's way from `submit` to its completion.

use super::context::{Context, Lane, Phase};
use super::operation::Form;
use super::verdict::{Failure, Verdict};
use super::{Peer, Sender, Tenant};
use crate::storage::{Id, Storage};
use crate::wire::net::Ip;
use crate::wire::ses::{Heading, Position, Request, ReturnCode};
use crate::{Instant, Mailbox, Service};

/// The first pause for a receiver that is not ready, to which up to twice as much is added at random.
const FIRST_PARK_NS: u32 = 40_000;
/// The pause doubles this often, to between 10 and 30 ms.
const PARK_DOUBLINGS: u8 = 8;
const PARKED_PER_TURN: usize = 64;

/// A message to send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Send {
    /// The host that it goes to.
    pub peer: Id<Peer>,
    /// The job of both ends.
    pub job: u32,
    /// Whose account it is charged to.
    pub tenant: Tenant,
    /// What both ends speak.
    pub service: Service,
    /// The endpoint that sends it.
    pub from: Mailbox,
    /// The endpoint that it is for.
    pub to: Mailbox,
    /// Its size; for a datagram or an atomic, at most the payload MTU.
    pub len_bytes: u32,
    /// How often to retry when no receive is posted; `None` for no limit.
    pub not_ready_retries: Option<u8>,
}

impl Send {
    /// Its header as a plain send.
    #[inline(always)]
    pub(crate) fn request(&self) -> Request {
        let (opcode, generation, match_bits) = self.service.encode(&self.from, &self.to);
        Request {
            opcode,
            delivery_complete: true,
            initiator_error: false,
            relative: true,
            last: false,
            message_id: 0,
            generation,
            job: self.job,
            pid: self.to.pid,
            index: self.to.index,
            buffer_offset: 0,
            initiator: self.from.initiator(),
            match_bits,
            position: Position::First { header_data: None },
            message_bytes: self.len_bytes,
        }
    }
}

/// Where a message is, which tells the list that it is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Place {
    /// On no list: its packets are all sent, or it is between lists.
    #[default]
    Loose,
    Homeless,
    Queued(Id<Context>),
    Parked(Id<Context>),
    Finished,
}

// With its links, a record is then 64 bytes, which one shift finds.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub(super) struct Message {
    pub(super) heading: Heading,
    pub(super) peer: Id<Peer>,
    pub(super) tenant: Tenant,
    pub(super) lane: Lane,
    pub(super) form: Form,
    pub(super) not_ready_retries: Option<u8>,
    pub(super) place: Place,
    pub(super) verdict: Verdict,
    pub(super) sent_bytes: u32,
    pub(super) unfinished_packets: u16,
    /// It has no key, so the peer may tell us which generation to name; once, or again after a pause.
    pub(super) is_keyless: bool,
    pub(super) may_learn_generation: bool,
    /// It has already been moved once from a context that the peer had lost.
    pub(super) moved: bool,
    /// Its last ACK does not simply complete it: it has been parked, or its form says so.
    pub(super) needs_settling: bool,
    /// The caller has been told, and only the peer's view remains to be put right.
    pub(super) cancelled: bool,
}

impl Message {
    #[inline(always)]
    pub(super) fn new(send: &Send, lane: Lane, place: Place) -> Self {
        let is_keyless = send.service == Service::Uet && send.to.key == 0;
        Self {
            heading: Heading::of(&send.request()),
            peer: send.peer,
            tenant: send.tenant,
            lane,
            not_ready_retries: send.not_ready_retries,
            is_keyless,
            may_learn_generation: is_keyless,
            place,
            ..Self::default()
        }
    }

    /// Whether the peer has heard of this attempt, or counts on its PSNs. Only for a message that
    /// is still queued.
    pub(super) fn is_started(&self) -> bool {
        self.sent_bytes > 0 || self.form == Form::Return
    }

    /// Whether nothing has gone wrong with it, so that its last ACK simply completes it.
    #[inline(always)]
    pub(super) fn is_untroubled(&self) -> bool {
        self.verdict == Verdict::Good && !self.needs_settling
    }

    /// What its context has for a [`job`](Context::job).
    pub(super) fn context_job(&self) -> u32 {
        let flow = match self.lane {
            Lane::Ordered => self.heading.flow(),
            // All tenants' management datagrams have one JobID, but each pays for its own contexts.
            Lane::Datagrams => self.tenant.unwrap_or_default().index() as u8,
            _ => 0,
        };
        self.heading.job() | u32::from(flow) << 24
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// How many more messages [`submit`](Self::submit) will take.
    #[inline]
    pub fn room(&self) -> usize {
        self.messages.free_count() - usize::from(self.return_room)
    }

    /// Starts sending a plain message by RUD. The caller has checked for [`room`](Self::room), and
    /// gets `false` if there was none at all.
    #[must_use]
    pub fn submit(&mut self, now: Instant, send: Send, token: T) -> bool {
        let message = Message::new(&send, self.lane_of(&send), Place::Loose);
        let Some(id) = self.messages.insert(message) else { return false };
        self.tokens[id] = token;
        self.count_messages(send.tenant, 1);
        self.route(now, id);
        true
    }

    /// Whether [`poll_completion`](Self::poll_completion) has a message.
    #[inline]
    pub fn has_completions(&self) -> bool {
        !self.finished.is_empty()
    }

    /// Takes a message that has ended. Call until it returns `None`.
    #[inline(always)]
    pub fn poll_completion(&mut self) -> Option<(T, Result<u32, Failure>)> {
        let (id, message) = self.messages.release_first_if(&mut self.finished, |_| true)?;
        self.return_room += u16::from(message.form == Form::Return);
        if let Some(share) = message.tenant {
            self.shares[share].usage.messages -= 1;
        }
        let result = match message.verdict {
            Verdict::Failed(failure) => Err(failure),
            // Only our own endpoints are sent a bare header, and they keep it without saying so.
            _ if message.form == Form::Header && message.heading.opcode().is_deferrable() => {
                Err(Failure::Deferred)
            }
            _ => Ok(message.heading.message_bytes()),
        };
        Some((self.tokens[id], result))
    }

    /// Withdraws each message for which `withdraw`, shown its token and its peer, returns true. It gets
    /// no completion, and its payload is never asked for again; a peer's read fails with `code`. This
    /// scans the table, so it is not for per-packet work.
    pub fn cancel(&mut self, code: ReturnCode, mut withdraw: impl FnMut(&T, &Ip) -> bool) {
        let mut cursor = self.messages.next_in_use(None);
        while let Some(id) = cursor {
            cursor = self.messages.next_in_use(cursor);
            let message = &mut self.messages[id];
            let (token, peer) = (&self.tokens[id], &self.peers[message.peer].address.ip);
            if message.cancelled || !withdraw(token, peer) {
                continue;
            }
            (message.cancelled, message.verdict) = (true, Verdict::Failed(Failure::Refused(code)));
            if let Some(share) = message.tenant {
                self.shares[share].cancelled += 1;
            }
            // PSNs that it has used still go out, without payload, so that they leave no hole.
            match message.place {
                Place::Loose if message.unfinished_packets > 0 => continue,
                Place::Loose => self.stop_awaiting(id),
                Place::Queued(context) if message.is_started() => {
                    self.wake(context);
                    continue;
                }
                Place::Queued(context) | Place::Parked(context) => self.wake(context),
                Place::Homeless | Place::Finished => {}
            }
            self.set_place(id, Place::Loose);
            self.release_message(id);
        }
    }

    /// For one that was cancelled.
    fn release_message(&mut self, id: Id<Message>) {
        if let Some(share) = self.share_mut(self.messages[id].tenant) {
            share.usage.messages -= 1;
            share.cancelled -= 1;
        }
        self.return_room += u16::from(self.messages[id].form == Form::Return);
        self.messages.release(id);
    }

    #[inline(never)]
    pub(super) fn set_place(&mut self, id: Id<Message>, place: Place) {
        match core::mem::replace(&mut self.messages[id].place, place) {
            Place::Loose => {}
            Place::Homeless => {
                self.messages.unlink(&mut self.homeless, id);
                self.shares[self.messages[id].tenant.unwrap_or_default()].homeless -= 1;
            }
            Place::Queued(context) => self.messages.unlink(&mut self.contexts[context].queue, id),
            Place::Parked(context) => self.messages.unlink(&mut self.contexts[context].parked, id),
            Place::Finished => self.messages.unlink(&mut self.finished, id),
        }
        match place {
            Place::Loose => {}
            Place::Homeless => {
                self.messages.push_back(&mut self.homeless, id);
                self.shares[self.messages[id].tenant.unwrap_or_default()].homeless += 1;
            }
            Place::Queued(context) => {
                self.messages.push_back(&mut self.contexts[context].queue, id)
            }
            Place::Parked(context) => {
                self.messages.push_back(&mut self.contexts[context].parked, id)
            }
            Place::Finished => self.messages.push_back(&mut self.finished, id),
        }
    }

    #[inline(always)]
    pub(super) fn lane_of(&self, send: &Send) -> Lane {
        match send.service {
            Service::Srd => Lane::Srd,
            Service::Uet if send.len_bytes <= self.settings.payload_mtu.into() => Lane::Short,
            Service::Uet => Lane::Bulk,
        }
    }

    pub(super) fn find_context(&self, peer: Id<Peer>, job: u32, lane: Lane) -> Option<Id<Context>> {
        let matches = |id| {
            let context: &Context = &self.contexts[id];
            (context.peer, context.job, context.lane) == (peer, job, lane)
        };
        self.context_index.find(Context::key(peer, job, lane), matches)
    }

    /// The context for a message, opened if need be and if one is free.
    pub(super) fn context_for(&mut self, now: Instant, id: Id<Message>) -> Option<Id<Context>> {
        let message = &self.messages[id];
        let (peer, job, lane) = (message.peer, message.context_job(), message.lane);
        let tenant = message.tenant;
        self.find_context(peer, job, lane)
            .or_else(|| self.open_context(now, peer, (job, tenant), lane))
    }

    /// Queues a message that has sent nothing yet.
    #[inline(never)]
    pub(super) fn route(&mut self, now: Instant, id: Id<Message>) {
        match self.context_for(now, id) {
            Some(context) => self.enqueue(now, id, context),
            None => self.await_context(now, id),
        }
    }

    pub(super) fn enqueue(&mut self, now: Instant, id: Id<Message>, context: Id<Context>) {
        self.contexts[context].expect_answer(now);
        self.set_place(id, Place::Queued(context));
        self.wake(context);
    }

    /// Once an attempt has nothing left to send or to hear, ends the message or tries it again.
    #[inline(never)]
    pub(super) fn settle(&mut self, now: Instant, id: Id<Message>, context_id: Id<Context>) {
        let message = &self.messages[id];
        if message.unfinished_packets > 0 || message.place != Place::Loose {
            return;
        }
        if message.form.expects_data() {
            if message.verdict == Verdict::Good && self.details[id].missing_bytes > 0 {
                return;
            }
            self.stop_awaiting(id);
        }
        let message = &self.messages[id];
        match message.verdict {
            _ if message.cancelled => self.release_message(id),
            Verdict::Good | Verdict::Withdrawn(_) | Verdict::Failed(_) => {
                if message.needs_settling {
                    self.contexts[context_id].park_rounds = 0;
                }
                self.set_place(id, Place::Finished);
            }
            Verdict::Retry | Verdict::RetryLater => self.retry(now, id, context_id),
        }
    }

    /// Only this message waits, so one receiver that posts nothing does not block the others.
    fn retry(&mut self, now: Instant, id: Id<Message>, context_id: Id<Context>) {
        let (message, context) = (&mut self.messages[id], &self.contexts[context_id]);
        let not_ready = core::mem::take(&mut message.verdict) == Verdict::RetryLater;
        message.sent_bytes = 0;
        self.counters.rnr_retries += u64::from(not_ready);
        let is_ordered = context.lane == Lane::Ordered;
        if !is_ordered && (!not_ready || context.phase != Phase::Open) {
            return self.route(now, id);
        }
        message.needs_settling = true;
        if context.parked.is_empty() {
            self.contexts[context_id].unpark_at = self.end_of_pause(now, context_id);
        }
        self.set_place(id, Place::Parked(context_id));
        if is_ordered {
            self.keep_parked_in_order(id, context_id);
        }
    }

    /// Tries parked messages again. Once the pause is at its longest they take turns, as a receiver that
    /// computes for a while would otherwise have its link filled with what it cannot take.
    pub(super) fn unpark(&mut self, now: Instant, id: Id<Context>) {
        let context = &self.contexts[id];
        let takes_turns = context.park_rounds == PARK_DOUBLINGS && context.lane != Lane::Ordered;
        for _ in 0..if takes_turns { PARKED_PER_TURN } else { usize::MAX } {
            let Some(message) = self.contexts[id].parked.first() else { return };
            self.enqueue(now, message, id);
        }
        self.contexts[id].unpark_at = self.end_of_pause(now, id);
    }

    /// When to try a receiver again that is not ready.
    pub(super) fn end_of_pause(&mut self, now: Instant, id: Id<Context>) -> Instant {
        let pause_ns = FIRST_PARK_NS + self.draw_below(2 * FIRST_PARK_NS);
        let context = &mut self.contexts[id];
        let end = now.after(pause_ns << context.park_rounds);
        context.park_rounds = PARK_DOUBLINGS.min(context.park_rounds + 1);
        end
    }
}
