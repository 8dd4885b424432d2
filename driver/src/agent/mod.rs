//! The host's share of an endpoint's work: every operation but a plain send or receive.
//!
//! An operation is a [`Job`], which the application sees end once. The device sees *steps*: one for
//! a write, one for each buffer of a chain, several for a long message. The agent runs under its
//! completion queue's lock, when something is posted and when the queue is polled.

mod direct;
mod inbox;
mod job;
mod messages;
mod outbound;
mod peers;
mod pressure;
mod pulls;
mod report;
mod resumption;
mod staging;
mod steps;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use report::Report;
use slab::Slab;
pub(crate) use steps::endpoint_slot_of;
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::Service;
use uenic_firmware_iface::queue::{REMOTE_READS_OFFSET, REMOTE_WRITES_OFFSET};

use self::inbox::Inbox;
use self::job::Job;
use self::messages::Messages;
use self::outbound::Outbound;
use self::peers::Peers;
use self::pulls::Pulls;
use self::resumption::HandedBack;
use self::staging::Staging;
use self::steps::{Step, Steps};
use crate::completion::pending::{Pending, QueueId};
use crate::device::shared::Shared;
use crate::endpoint::request::Action;
use crate::{
    Address, Buffer, Counter, Device, EndpointConfig, Error, Failure, PostError, Request, Result,
};
pub(crate) use pulls::MOST_SLOTS as MOST_RESERVATIONS;

/// Waiting is counted in ticks, of which a poll makes at most one. So time in which the application
/// did not poll is not held against a peer.
const TICK: Duration = Duration::from_millis(100);
/// How often an end that waits for a long message checks on the other.
const TICKS_PER_PROBE: u64 = 10;
/// The most steps that an endpoint has outstanding of its own accord, overflow buffers aside.
const OWN_STEPS: usize = pulls::MOST_STEPS + peers::MOST_NOTES;

/// How many entries an endpoint's send ring needs: a step can take two.
pub(crate) fn send_entries(config: &EndpointConfig) -> usize {
    match config.service {
        Service::Raw => config.send_depth,
        _ => 2 * (config.send_depth + OWN_STEPS),
    }
}

fn ticks_in(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(TICK.as_nanos())).unwrap_or(u64::MAX)
}

/// One of the firmware's counts of what peers have done.
struct RemoteCount {
    counter: Counter,
    offset: usize,
    seen: u32,
}

pub(crate) struct Agent {
    pub(crate) handle: Handle,
    /// Its completion queue will call [`attend`](Self::attend).
    pub(crate) is_listed: bool,
    /// The firmware has destroyed the endpoint, or is about to.
    pub(crate) is_closing: bool,
    device: Arc<Shared>,
    notice_id: u64,
    steps: Steps,
    outbound: Slab<Outbound>,
    messages: Messages,
    /// `None` on a direct endpoint.
    inbox: Option<Inbox>,
    pulls: Pulls,
    peers: Peers,
    staging: Staging,
    remote_counts: Vec<RemoteCount>,
    handed_back: HandedBack,
    ticks: u64,
    next_tick: Option<Duration>,
}

impl Agent {
    /// `spare_entries` is how much of the completion queue's ring is left for agents.
    pub(crate) fn new(
        device: &Device,
        handle: Handle,
        config: &EndpointConfig,
        address: &Address,
        spare_entries: usize,
        seed: u64,
    ) -> Result<Self> {
        let inbox = config.matching.map(|matching| {
            // Half, so that later endpoints get some too.
            match matching.overflow_buffers.min(spare_entries.saturating_sub(OWN_STEPS) / 2) {
                0 => invalid("the completion queue has no room for another matching endpoint; make another queue"),
                buffers => Inbox::new(device, matching, buffers),
            }
        });
        let counts = [
            (&config.remote_writes, REMOTE_WRITES_OFFSET),
            (&config.remote_reads, REMOTE_READS_OFFSET),
        ];
        let remote_counts = counts.into_iter().filter_map(|(counter, offset)| {
            Some(RemoteCount { counter: counter.clone()?, offset, seen: 0 })
        });
        let (shared, job) = (&device.shared, device.job());
        let mut peers = Peers::new(shared, job, *address);
        if inbox.is_some() {
            // Keeps one place in the table, however many handles the application makes.
            peers.handle_for(*address)?;
        }
        Ok(Self {
            handle,
            is_listed: false,
            is_closing: false,
            device: Arc::clone(shared),
            notice_id: config.notice_id,
            steps: Steps::new(handle, shared),
            outbound: Slab::new(),
            messages: Messages::new(&shared.limits, address.key, seed),
            inbox: inbox.transpose()?,
            pulls: Pulls::new(&shared.present_limits(), seed),
            peers,
            staging: Staging::new(shared, job),
            remote_counts: remote_counts.collect(),
            handed_back: HandedBack::default(),
            ticks: 0,
            next_tick: None,
        })
    }

    /// The endpoint and its queues now exist.
    pub(crate) fn start(&mut self, pending: &mut Pending, address: Address) {
        self.peers.own = address;
        self.offer_overflow_buffers(pending);
        pending.publish(self.handle, &self.device);
    }

    /// `None` on a direct endpoint.
    pub(crate) fn overflow_buffers(&self) -> Option<usize> {
        self.inbox.as_ref().map(|inbox| inbox.buffer_count)
    }

    /// What it takes of its completion queue's ring. On a direct endpoint each step has its job's.
    pub(crate) fn spare_entries(&self) -> usize {
        self.overflow_buffers().map_or(0, |buffers| buffers + OWN_STEPS)
    }

    pub(crate) fn counts_remote(&self) -> bool {
        !self.remote_counts.is_empty()
    }

    /// Whether the firmware has counted more than [`attend`](Self::attend) has passed on.
    pub(crate) fn has_unseen_counts(&self, pending: &Pending) -> bool {
        let memory = &pending.ring(QueueId::receives_of(self.handle)).memory;
        self.remote_counts.iter().any(|count| memory.load(count.offset) != count.seen)
    }

    pub(crate) fn post(
        &mut self,
        pending: &mut Pending,
        request: Request<'_>,
        id: u64,
    ) -> Result<(), PostError> {
        if let Err(error) = self.check(&request) {
            return Err(refuse(error, request));
        }
        match request.action {
            Action::Outbound(to, verb) => self.post_outbound(pending, to, verb, request, id),
            Action::Receive(wanted) if self.inbox.is_some() => {
                self.post_matched(pending, wanted, request, id)
            }
            Action::Receive(wanted) => self.post_direct(pending, wanted, request, id),
        }
    }

    fn check(&self, request: &Request<'_>) -> Result<()> {
        use crate::endpoint::request::Verb::{Send, Write};
        self.device.healthy()?;
        let is_ours = |buffer: &Buffer| buffer.segments().all(|part| part.suits(&self.device));
        let verb = match request.action {
            Action::Outbound(to, _) if !Arc::ptr_eq(&to.device, &self.device) => {
                return invalid("the address handle belongs to another device");
            }
            Action::Outbound(_, verb) => Some(verb),
            Action::Receive(_) => None,
        };
        if !request.payload.buffer().is_none_or(is_ours) {
            invalid("the buffer belongs to another device")
        } else if request.tag.is_some() && !matches!(verb, Some(Send)) {
            invalid("only a send has a tag; a receive has a `Selector`")
        } else if request.data.is_some() && !matches!(verb, Some(Send | Write(_))) {
            invalid("only a send or a write carries data")
        } else {
            Ok(())
        }
    }

    /// The device has ended a step. Here and below, `None` means that the report cannot be true.
    pub(crate) fn end_step(
        &mut self,
        pending: &mut Pending,
        request: u32,
        report: &Report,
    ) -> Option<()> {
        match self.steps.take(request)? {
            Step::Outbound(index) => self.end_outbound_step(pending, index, report),
            Step::Receive(receive) => {
                return self.end_direct(pending, receive.0, receive.1, report);
            }
            Step::Overflow(buffer) => return self.end_overflow(pending, buffer, report),
            Step::Pull(slot, step) => return self.end_pull_step(pending, slot, step, report),
            Step::Note(letter) => {
                self.end_note(pending, *letter, report);
                self.start_pulls(pending);
            }
        }
        Some(())
    }

    /// Does what is due after a run of entries. Returns when to call it again in any case.
    pub(crate) fn attend(&mut self, pending: &mut Pending) -> Option<Duration> {
        for count in &mut self.remote_counts {
            let now = pending.ring(QueueId::receives_of(self.handle)).memory.load(count.offset);
            if now != count.seen {
                self.device.shadows.merge();
                count.counter.add(true, now.wrapping_sub(count.seen).into());
                count.seen = now;
            }
        }
        let is_waiting = self.messages.need_ticks()
            || self.pulls.any()
            || self.peers.has_undelivered()
            || self.inbox.as_ref().is_some_and(Inbox::is_troubled);
        self.next_tick = is_waiting.then(|| {
            let now = self.device.nic.clock().now();
            match self.next_tick {
                Some(due) if now < due => return due,
                Some(_) => self.tick(pending),
                None => {}
            }
            now + TICK
        });
        pending.publish(self.handle, &self.device);
        self.next_tick
    }

    fn tick(&mut self, pending: &mut Pending) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_PER_PROBE) {
            self.probe_receivers(pending);
            self.repeat_notes(pending);
        }
        self.remind_senders(pending, self.ticks.is_multiple_of(TICKS_PER_PROBE));
        self.repeat_postponed(pending);
        self.relieve_senders(pending);
    }

    /// Ends every job. The device has let go of the endpoint's memory, and will complete no more.
    #[cold]
    pub(crate) fn fail_all(&mut self, pending: &mut Pending, failure: Failure) {
        self.is_closing = true;
        let mut jobs: Vec<_> =
            pending.take_all(self.handle).into_iter().map(Job::of_plain).collect();
        jobs.extend(self.outbound.drain().map(|outbound| outbound.job));
        jobs.extend(self.steps.drain().filter_map(|step| match step {
            Step::Receive(receive) => Some(receive.0),
            _ => None,
        }));
        self.messages.clear();
        jobs.extend(self.pulls.drain());
        jobs.extend(self.inbox.iter_mut().flat_map(Inbox::drain));
        jobs.into_iter().for_each(|job| job.fail(pending, failure));
    }
}

#[cold]
fn invalid<T>(cause: impl Into<String>) -> Result<T> {
    Err(Error::InvalidArgument(cause.into()))
}

#[cold]
fn refuse(error: Error, request: Request<'_>) -> PostError {
    PostError { error, buffer: request.payload.into_buffer().unwrap_or_else(Buffer::empty) }
}
