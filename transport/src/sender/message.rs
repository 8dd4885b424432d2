//! A message's way from `submit` to its completion.

use super::context::{Context, Lane, Phase, Turn};
use super::{Peer, Sender};
use crate::storage::{Id, Storage};
use crate::wire::ses::{Heading, Position, Request, Response, ResponseOpcode, ReturnCode};
use crate::{Instant, Mailbox, Service};

/// The first pause for a receiver that is not ready, to which up to twice as much is added at random.
const FIRST_PARK_NS: u32 = 40_000;
/// The pause doubles this often, to between 10 and 30 ms.
const PARK_DOUBLINGS: u8 = 8;

/// A message to send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Send {
    /// The host that it goes to.
    pub peer: Id<Peer>,
    /// The job of both ends.
    pub job: u32,
    /// What both ends speak.
    pub service: Service,
    /// The endpoint that sends it.
    pub from: Mailbox,
    /// The endpoint that it is for.
    pub to: Mailbox,
    /// Its size; for SRD, at most the payload MTU.
    pub len_bytes: u32,
    /// How often to retry when no receive is posted; `None` for no limit.
    pub not_ready_retries: Option<u8>,
}

/// Why a message failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The caller withdrew it.
    Cancelled,
    /// The peer answered with this error. `NO_MATCH` means that the retries are spent.
    Refused(ReturnCode),
    /// The peer kept only part of it.
    Truncated,
    /// The peer lost the context, so the outcome is unknown.
    ContextLost,
    /// The peer never answered.
    Unreachable,
    /// The peer stopped answering.
    Unresponsive,
    /// The peer was short of resources up to its deadline.
    PeerExhausted,
    /// No local context came free up to the deadline.
    NoContext,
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

/// What the responses so far say about this attempt. The first error sticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Verdict {
    #[default]
    Good,
    /// It was not delivered, and goes again at once.
    Retry,
    /// It was not delivered, and goes again after a pause.
    RetryLater,
    Failed(Failure),
}

// With its links, a record is then 64 bytes, which one shift finds.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub(super) struct Message {
    pub(super) heading: Heading,
    peer: Id<Peer>,
    lane: Lane,
    not_ready_retries: Option<u8>,
    pub(super) place: Place,
    pub(super) verdict: Verdict,
    pub(super) sent_bytes: u32,
    pub(super) unfinished_packets: u16,
    /// It has no key, so the peer may once tell us which generation to name.
    may_learn_generation: bool,
    /// It has already been moved once from a context that the peer had lost.
    pub(super) moved: bool,
    pub(super) was_parked: bool,
    /// The caller has been told, and only the peer's view remains to be put right.
    pub(super) cancelled: bool,
}

impl Message {
    #[inline(always)]
    fn new(send: &Send, lane: Lane, place: Place) -> Self {
        let (opcode, generation, match_bits) = send.service.encode(&send.from, &send.to);
        let request = Request {
            opcode,
            delivery_complete: true,
            initiator_error: false,
            relative: true,
            last: false,
            message_id: 0,
            generation,
            job: send.job,
            pid: send.to.pid,
            index: send.to.index,
            buffer_offset: 0,
            initiator: send.from.initiator(),
            match_bits,
            position: Position::First { header_data: None },
            message_bytes: send.len_bytes,
        };
        Self {
            heading: Heading::of(&request),
            peer: send.peer,
            lane,
            not_ready_retries: send.not_ready_retries,
            may_learn_generation: send.service == Service::Rud && send.to.key == 0,
            place,
            ..Self::default()
        }
    }

    /// Whether the peer has heard of this attempt. Only for a message that is still queued.
    pub(super) fn is_started(&self) -> bool {
        self.sent_bytes > 0
    }

    /// Whether nothing has gone wrong with it, so that its last ACK simply completes it.
    #[inline(always)]
    pub(super) fn is_untroubled(&self) -> bool {
        self.verdict == Verdict::Good && !self.was_parked
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        if self.verdict == Verdict::Good {
            self.verdict = Verdict::Failed(failure);
        }
    }

    /// Takes one packet's response into account. A guaranteed one is more than plain success.
    #[inline]
    pub(super) fn judge(&mut self, response: &Response, guaranteed: bool) {
        if self.verdict != Verdict::Good || response.opcode == ResponseOpcode::NO_RESPONSE {
            return;
        }
        self.verdict = match response.code {
            ReturnCode::OK
                if guaranteed && response.accepted_bytes < self.heading.message_bytes() =>
            {
                Verdict::Failed(Failure::Truncated)
            }
            ReturnCode::OK | ReturnCode::NULL => Verdict::Good,
            ReturnCode::NO_MATCH | ReturnCode::DISABLED | ReturnCode::DISABLED_GENERATION => {
                match &mut self.not_ready_retries {
                    Some(0) => Verdict::Failed(Failure::Refused(ReturnCode::NO_MATCH)),
                    retries => {
                        *retries = retries.map(|left| left - 1);
                        Verdict::RetryLater
                    }
                }
            }
            ReturnCode::BAD_GENERATION if self.may_learn_generation => {
                self.may_learn_generation = false;
                self.heading.set_generation(response.generation);
                Verdict::Retry
            }
            code => Verdict::Failed(Failure::Refused(code)),
        };
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// How many more messages [`submit`](Self::submit) will take.
    #[inline]
    pub fn room(&self) -> usize {
        self.messages.free_count()
    }

    /// Starts sending a message. Returns whether there was [`room`](Self::room).
    #[inline(always)]
    #[must_use]
    pub fn submit(&mut self, now: Instant, send: Send, token: T) -> bool {
        let (peer, lane) = (send.peer, self.lane_of(&send));
        let is_it = |context: &Context| {
            (context.peer, context.job, context.lane, context.phase)
                == (peer, send.job, lane, Phase::Open)
        };
        let recent = &mut self.recent_contexts[peer.index()];
        let (context_id, context) = match &mut self.contexts[*recent] {
            context if is_it(context) => (*recent, context),
            _ => {
                let found = self.find_recent_context(peer, send.job, lane);
                let Some(id) = found else {
                    let message = Message::new(&send, lane, Place::Loose);
                    let Some(id) = self.messages.insert(message) else { return false };
                    self.tokens[id.index()] = token;
                    self.route(now, id);
                    return true;
                };
                (id, &mut self.contexts[id])
            }
        };
        context.expect_answer(now);
        let message = Message::new(&send, lane, Place::Queued(context_id));
        let Some(id) = self.messages.insert_into(&mut context.queue, message) else { return false };
        self.tokens[id.index()] = token;
        if context.turn != Turn::Ready {
            let former = core::mem::replace(&mut context.turn, Turn::Ready);
            self.change_list(context_id, former, Turn::Ready);
        }
        true
    }

    #[inline(never)]
    fn find_recent_context(&mut self, peer: Id<Peer>, job: u32, lane: Lane) -> Option<Id<Context>> {
        self.find_context(peer, job, lane).inspect(|&id| self.recent_contexts[peer.index()] = id)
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
        let result = match message.verdict {
            Verdict::Failed(failure) => Err(failure),
            _ => Ok(message.heading.message_bytes()),
        };
        Some((self.tokens[id.index()], result))
    }

    /// Withdraws each message for which `withdraw` returns true. It gets no completion, and its
    /// payload is never asked for again. This scans the table, so it is not for per-packet work.
    pub fn cancel(&mut self, mut withdraw: impl FnMut(T) -> bool) {
        let mut cursor = self.messages.next_in_use(None);
        while let Some(id) = cursor {
            cursor = self.messages.next_in_use(cursor);
            let message = &mut self.messages[id];
            if message.cancelled || !withdraw(self.tokens[id.index()]) {
                continue;
            }
            (message.cancelled, message.verdict) = (true, Verdict::Failed(Failure::Cancelled));
            // PSNs that it has used still go out, without payload, so that they leave no hole.
            match message.place {
                Place::Loose => continue,
                Place::Queued(context) if message.is_started() => {
                    self.wake(context);
                    continue;
                }
                Place::Queued(context) | Place::Parked(context) => self.wake(context),
                Place::Homeless | Place::Finished => {}
            }
            self.set_place(id, Place::Loose);
            self.messages.release(id);
        }
    }

    #[inline(never)]
    pub(super) fn set_place(&mut self, id: Id<Message>, place: Place) {
        match core::mem::replace(&mut self.messages[id].place, place) {
            Place::Loose => {}
            Place::Homeless => self.messages.unlink(&mut self.homeless, id),
            Place::Queued(context) => self.messages.unlink(&mut self.contexts[context].queue, id),
            Place::Parked(context) => self.messages.unlink(&mut self.contexts[context].parked, id),
            Place::Finished => self.messages.unlink(&mut self.finished, id),
        }
        match place {
            Place::Loose => {}
            Place::Homeless => self.messages.push_back(&mut self.homeless, id),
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
    fn lane_of(&self, send: &Send) -> Lane {
        match send.service {
            Service::Srd => Lane::Srd,
            Service::Rud if send.len_bytes <= self.settings.payload_mtu.into() => Lane::Short,
            Service::Rud => Lane::Bulk,
        }
    }

    fn find_context(&self, peer: Id<Peer>, job: u32, lane: Lane) -> Option<Id<Context>> {
        let matches = |id| {
            let context: &Context = &self.contexts[id];
            (context.peer, context.job, context.lane) == (peer, job, lane)
        };
        self.context_index.find(Context::key(peer, job, lane), matches)
    }

    /// The context for a message, opened if need be and if one is free.
    pub(super) fn context_for(&mut self, now: Instant, id: Id<Message>) -> Option<Id<Context>> {
        let Message { peer, lane, heading, .. } = self.messages[id];
        self.find_context(peer, heading.job(), lane)
            .or_else(|| self.open_context(now, peer, heading.job(), lane))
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
        let message = &mut self.messages[id];
        if message.unfinished_packets > 0 || message.place != Place::Loose {
            return;
        }
        match message.verdict {
            _ if message.cancelled => self.messages.release(id),
            Verdict::Good | Verdict::Failed(_) => {
                if message.was_parked {
                    self.contexts[context_id].park_rounds = 0;
                }
                self.set_place(id, Place::Finished);
            }
            Verdict::Retry | Verdict::RetryLater => self.retry(now, id, context_id),
        }
    }

    /// Only this message waits, so one receiver that posts nothing does not block the others.
    fn retry(&mut self, now: Instant, id: Id<Message>, context_id: Id<Context>) {
        let (message, context) = (&mut self.messages[id], &mut self.contexts[context_id]);
        let not_ready = core::mem::take(&mut message.verdict) == Verdict::RetryLater;
        message.sent_bytes = 0;
        self.counters.rnr_retries += u64::from(not_ready);
        if !not_ready || context.phase != Phase::Open {
            return self.route(now, id);
        }
        message.was_parked = true;
        if context.parked.is_empty() {
            let pause_ns = FIRST_PARK_NS + self.random.rand_range(0..2 * FIRST_PARK_NS);
            context.unpark_at = now + (u64::from(pause_ns) << context.park_rounds);
            context.park_rounds = PARK_DOUBLINGS.min(context.park_rounds + 1);
        }
        self.set_place(id, Place::Parked(context_id));
    }
}
