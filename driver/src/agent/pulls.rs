//! Fetching a message that has been matched, but that its sender still holds: by a restart for a
//! deferred send, or by a read for another implementation's rendezvous.

use std::collections::VecDeque;
use std::sync::Arc;

use uenic_firmware_iface::admin::Limits;
use uenic_firmware_iface::queue::Operation;

use super::job::Job;
use super::peers::Note;
use super::steps::{Step, Work};
use super::{Agent, Report};
use crate::completion::pending::Pending;
use crate::{Address, AddressHandle, Buffer, Envelope, Error, Failure, Result};

pub(crate) const MOST_SLOTS: usize = 32;
/// A slot has at most one of each [`PullStep`] outstanding.
pub(super) const MOST_STEPS: usize = 3 * MOST_SLOTS;

/// Where the rest of a message is.
pub(super) enum Rest {
    /// The sender keeps it under this token.
    Deferred(u32),
    Readable(Box<Readable>),
}

pub(super) struct Readable {
    from: Address,
    generation: u8,
    key: u64,
    /// Of the message's first byte.
    offset: u64,
}

impl Readable {
    pub(super) fn of(notice: &Report) -> Self {
        Self {
            from: notice.source(),
            generation: notice.token() as u8,
            key: notice.match_bits(),
            offset: notice.header_data(),
        }
    }
}

pub(super) struct Pull {
    /// `None` if the message is discarded, or once the receive has ended.
    job: Option<Job>,
    envelope: Envelope,
    /// How many bytes came with its header.
    start: usize,
    /// How many more are wanted.
    len: usize,
    rest: Rest,
}

impl Pull {
    pub(super) fn new(job: Option<Job>, envelope: Envelope, start: usize, rest: Rest) -> Self {
        let len =
            envelope.message_len.min(job.as_ref().map_or(0, Job::capacity)).saturating_sub(start);
        Self { job, envelope, start, len, rest }
    }
}

#[derive(Clone, Copy)]
pub(super) enum PullStep {
    /// The reservation, or the read.
    Land,
    /// A restart, or a probe.
    Ask,
    Unreserve,
}

struct Active {
    pull: Pull,
    /// Stands in for a chain.
    staged: Option<Buffer>,
    handle: Arc<AddressHandle>,
    /// Where to ask instead, if the sender's rank turned out to name no endpoint.
    twin: Option<Arc<AddressHandle>>,
    /// The sender's above ours, for a deferred send.
    tokens: Option<u64>,
    /// By `PullStep`.
    is_outstanding: [bool; 3],
    has_asked: bool,
    /// A restart of either firmware may have lost the question, so it is not left for the next round.
    must_ask_soon: bool,
    /// Why the reservation is being given up.
    failure: Option<Failure>,
}

impl Active {
    fn is(&self, step: PullStep) -> bool {
        self.is_outstanding[step as usize]
    }

    fn asks_at(&self) -> &AddressHandle {
        self.twin.as_ref().unwrap_or(&self.handle)
    }

    fn awaits_resume(&self) -> bool {
        self.tokens.is_some() && self.is(PullStep::Land) && self.failure.is_none()
    }
}

pub(super) struct Pulls {
    /// Each uses the endpoint's reservation of the same number.
    slots: Vec<Option<Box<Active>>>,
    active: usize,
    waiting: VecDeque<Pull>,
    reservation_bits: u32,
    /// Makes the rest of a token, so that a late resume does not land in the slot's next buffer.
    started: u32,
    /// From the notice that comes just before a rendezvous.
    pub(super) readable: Option<Box<Readable>>,
}

impl Pulls {
    pub(super) fn new(limits: &Limits, seed: u64) -> Self {
        let reservation_bits = limits.reservations.get().clamp(1, 1 << 16).ilog2();
        Self {
            slots: (0..MOST_SLOTS.min(1 << reservation_bits)).map(|_| None).collect(),
            active: 0,
            waiting: VecDeque::new(),
            reservation_bits,
            started: (seed >> 32) as u32,
            readable: None,
        }
    }

    pub(super) fn any(&self) -> bool {
        self.active > 0
    }

    /// Whether the reservation of this slot is still wanted.
    pub(super) fn awaits_resume(&self, slot: usize) -> bool {
        self.slots[slot].as_ref().is_some_and(|active| active.awaits_resume())
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Job> {
        self.active = 0;
        let active = self.slots.iter_mut().filter_map(Option::take).map(|active| active.pull);
        active.chain(self.waiting.drain(..)).filter_map(|pull| pull.job)
    }

    /// A free slot, and the oldest pull that may have it. One sender never gets them all, since it
    /// may not be polling.
    fn next(&mut self) -> Option<(usize, Pull)> {
        let slot = self.slots.iter().position(Option::is_none)?;
        let share = self.slots.len() - self.slots.len() / 4;
        let senders = || self.slots.iter().flatten().map(|active| active.pull.envelope.source);
        let count = |sender: &Address| senders().filter(|other| other == sender).count();
        // A sender with its full share has a slot among the first few.
        let greedy =
            senders().take(self.slots.len() - share + 1).find(|sender| count(sender) >= share);
        let index = self.waiting.iter().position(|pull| Some(pull.envelope.source) != greedy)?;
        Some((slot, self.waiting.remove(index)?))
    }

    fn new_token(&mut self, slot: usize) -> u32 {
        self.started = self.started.wrapping_add(1);
        1 << 31 | self.started << self.reservation_bits | slot as u32
    }
}

impl Agent {
    pub(super) fn pull(&mut self, pending: &mut Pending, pull: Pull) {
        match pull {
            Pull { job, envelope, len: 0, rest: Rest::Readable(_), .. } => {
                job.into_iter().for_each(|job| job.receive(pending, &envelope));
            }
            pull => {
                self.pulls.waiting.push_back(pull);
                self.start_pulls(pending);
            }
        }
    }

    pub(super) fn start_pulls(&mut self, pending: &mut Pending) {
        while !self.is_closing
            && !self.pulls.waiting.is_empty()
            && let Some((slot, pull)) = self.pulls.next()
        {
            match self.equip(&pull) {
                Ok((handle, staged)) => self.start_pull(pending, slot, pull, handle, staged),
                // What is outstanding will give back what it has.
                Err(Error::Full { .. }) if self.pulls.any() || self.peers.has_notes() => {
                    return self.pulls.waiting.push_front(pull);
                }
                Err(Error::DeviceFailed(_)) => self.drop_pull(pending, pull, Failure::DeviceFailed),
                Err(_) => self.drop_pull(pending, pull, Failure::NoResources),
            }
        }
    }

    fn drop_pull(&mut self, pending: &mut Pending, pull: Pull, failure: Failure) {
        pull.job.into_iter().for_each(|job| job.fail(pending, failure));
        if let Rest::Deferred(token) = pull.rest {
            self.release_sender(pending, pull.envelope.source, token);
        }
    }

    /// A sender that is still there would otherwise keep its message for ever. Even one that seems
    /// gone may be there, behind a card that has yet to be recovered.
    fn release_sender(&mut self, pending: &mut Pending, to: Address, token: u32) {
        if to.key != 0 {
            self.send_note(pending, to, Note::NotTaken, u64::from(token) << 32);
        }
    }

    fn equip(&mut self, pull: &Pull) -> Result<(Arc<AddressHandle>, Option<Buffer>)> {
        let handle = self.peers.handle_for(match &pull.rest {
            Rest::Deferred(_) => pull.envelope.source,
            Rest::Readable(readable) => readable.from,
        })?;
        let is_in_place = pull.len == 0 || buffer_of(pull).is_some_and(Buffer::is_one_span);
        Ok((handle, (!is_in_place).then(|| self.staging.take(pull.len)).transpose()?))
    }

    fn start_pull(
        &mut self,
        pending: &mut Pending,
        slot: usize,
        pull: Pull,
        handle: Arc<AddressHandle>,
        staged: Option<Buffer>,
    ) {
        let reserve = Work::new(Operation::Reserve, handle.handle);
        let mut land = match (&staged, buffer_of(&pull)) {
            (Some(staged), _) => reserve.over(staged, 0, pull.len),
            (None, Some(buffer)) => reserve.over(buffer, pull.start, pull.len),
            (None, None) => reserve,
        };
        let tokens = match &pull.rest {
            Rest::Deferred(theirs) => {
                let tokens = u64::from(*theirs) << 32 | u64::from(self.pulls.new_token(slot));
                land = land.at(tokens & u64::from(u32::MAX), 0);
                Some(tokens)
            }
            Rest::Readable(readable) => {
                let offset = readable.offset.wrapping_add(pull.start as u64);
                land = land.turned(Operation::Read).at(readable.key, offset);
                land.descriptor.generation = readable.generation;
                None
            }
        };
        let is_outstanding = [true, false, false];
        let active = Active {
            pull,
            staged,
            handle,
            twin: None,
            tokens,
            is_outstanding,
            has_asked: false,
            must_ask_soon: false,
            failure: None,
        };
        self.pulls.slots[slot] = Some(Box::new(active));
        self.pulls.active += 1;
        self.steps.post(pending, Step::Pull(slot, PullStep::Land), land);
        self.ask(pending, slot);
    }

    /// Asks for the message. Asking again shows whether its sender is still there, and still has it.
    fn ask(&mut self, pending: &mut Pending, slot: usize) {
        let Some(active) = &mut self.pulls.slots[slot] else { return };
        let Some(tokens) =
            active.tokens.filter(|_| active.awaits_resume() && !active.is(PullStep::Ask))
        else {
            return;
        };
        let mut work = Work::new(Operation::Probe, active.asks_at().handle);
        // Another implementation might obey a second restart too.
        if !active.has_asked || active.handle.address().key != 0 {
            work = work.turned(Operation::Restart).at(tokens, 0);
            work.extension.message_bytes = (active.pull.len as u32).into();
        }
        (active.is_outstanding[PullStep::Ask as usize], active.must_ask_soon) = (true, false);
        self.steps.post(pending, Step::Pull(slot, PullStep::Ask), work.overtaking());
    }

    /// Asks every sender again, or only those that may not have heard.
    pub(super) fn remind_senders(&mut self, pending: &mut Pending, is_for_all: bool) {
        for slot in 0..self.pulls.slots.len() {
            if self.pulls.slots[slot].as_ref().is_some_and(|it| is_for_all || it.must_ask_soon) {
                self.ask(pending, slot);
            }
        }
    }

    /// The sender says that it does not have the message.
    pub(super) fn take_no_such_send(&mut self, pending: &mut Pending, from: Address, tokens: u64) {
        self.give_up_pulls(pending, Failure::Aborted, |active| {
            active.tokens == Some(tokens) && active.asks_at().address().place() == from.place()
        });
    }

    /// Takes reservations back. One whose message has begun ends by itself.
    fn give_up_pulls(
        &mut self,
        pending: &mut Pending,
        failure: Failure,
        is_lost: impl Fn(&Active) -> bool,
    ) {
        for (slot, active) in self.pulls.slots.iter_mut().enumerate() {
            if let Some(active) =
                active.as_mut().filter(|active| active.awaits_resume() && is_lost(active))
            {
                active.failure = Some(failure);
                active.is_outstanding[PullStep::Unreserve as usize] = true;
                let token = active.tokens.unwrap_or(0) & u64::from(u32::MAX);
                let work = Work::new(Operation::Unreserve, active.handle.handle).at(token, 0);
                self.steps.post(pending, Step::Pull(slot, PullStep::Unreserve), work);
            }
        }
    }

    pub(super) fn end_pull_step(
        &mut self,
        pending: &mut Pending,
        slot: usize,
        step: PullStep,
        report: &Report,
    ) -> Option<()> {
        let active = self.pulls.slots[slot].as_mut()?;
        active.is_outstanding[step as usize] = false;
        let (sender, is_idle) = (active.pull.envelope.source, active.is_outstanding == [false; 3]);
        match (step, report.result) {
            (PullStep::Land, _) => {
                land(pending, active, report);
                self.staging.give_back(active.staged.take());
            }
            // Another implementation sends its rank. The ranks of one job usually listen alike.
            (PullStep::Ask, Err(Failure::EndpointGone))
                if sender.key == 0
                    && !active.has_asked
                    && active.twin.is_none()
                    && !is_idle
                    && let Ok(twin) = self.peers.handle_for_twin(sender) =>
            {
                active.twin = Some(twin);
                self.ask(pending, slot);
            }
            (PullStep::Ask, Err(failure))
                if failure.means_peer_is_lost()
                    || failure == Failure::PeerUnsupported && !active.has_asked =>
            {
                self.abandon_sender(pending, sender, failure);
            }
            (PullStep::Ask, Ok(())) => active.has_asked = true,
            // It is asked again later.
            (PullStep::Ask, Err(failure)) => active.must_ask_soon = failure.suggests_restart(),
            (PullStep::Unreserve, _) => {}
        }
        if is_idle {
            self.pulls.slots[slot] = None;
            self.pulls.active -= 1;
            self.start_pulls(pending);
        }
        Some(())
    }

    fn abandon_sender(&mut self, pending: &mut Pending, sender: Address, failure: Failure) {
        let is_lost = |pull: &Pull| pull.envelope.source == sender;
        let active = self.pulls.slots.iter().flatten();
        let awaited = active.filter(|active| active.awaits_resume() && is_lost(&active.pull));
        for tokens in awaited.filter_map(|active| active.tokens).collect::<Vec<_>>() {
            self.release_sender(pending, sender, (tokens >> 32) as u32);
        }
        self.give_up_pulls(pending, failure, |active| is_lost(&active.pull));
        let (lost, kept) = self.pulls.waiting.drain(..).partition::<VecDeque<_>, _>(is_lost);
        self.pulls.waiting = kept;
        lost.into_iter().for_each(|pull| self.drop_pull(pending, pull, failure));
    }
}

fn buffer_of(pull: &Pull) -> Option<&Buffer> {
    pull.job.as_ref()?.buffer.as_ref()
}

/// Ends the receive.
fn land(pending: &mut Pending, active: &mut Active, report: &Report) {
    let Some(mut job) = active.pull.job.take() else { return };
    match report.result {
        Err(failure) => job.fail(pending, active.failure.unwrap_or(failure)),
        Ok(()) if active.tokens.is_some() && report.len() != active.pull.len => {
            job.fail(pending, Failure::Aborted);
        }
        Ok(()) => {
            if let Some(staged) = &active.staged {
                job.fill(active.pull.start, staged);
            }
            job.receive(pending, &active.pull.envelope);
        }
    }
}
