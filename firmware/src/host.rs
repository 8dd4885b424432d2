//! Serves the host's queues: doorbells, fetches, and what the fetched descriptors ask for.

use core::ops::RangeInclusive;

use uenic_firmware_iface::admin::Request;
use uenic_firmware_iface::log::Event;
use uenic_firmware_iface::queue::{Descriptor, Operation};
use uenic_firmware_iface::{Doorbell, Status};
use uenic_transport::Service;
use uenic_transport::sender::{Failure, Send};
use uenic_transport::storage::{Id, Storage};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

use crate::completion::status_of;
use crate::datapath::FETCH_SLOTS;
use crate::objects::{AddressHandle, Endpoint, Work};
use crate::work_queue::{BURST, REFILL_ROOM, WorkQueue, host_index_span};
use crate::{Datapath, Firmware, QUEUE_ROUNDS, log};

/// No endpoint holds more than this share of the sender's messages, so that one whose peer is
/// dead leaves room for the others.
const MESSAGE_SHARE: usize = 2;
/// From a bare Ethernet header to the longest jumbo frame. The port drops what is over its MTU.
const RAW_FRAME_BYTES: RangeInclusive<u32> = 14..=14 + 9216;

/// How long the same failure is kept out of the log, since a dead peer fails many sends at once.
const LOG_REPEAT_NS: u32 = 1_000_000_000;

/// A descriptor that a core can load by whole words.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C, align(4))]
pub(crate) struct AlignedDescriptor(Descriptor);

/// A fetch that has not finished.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fetch {
    doorbell: u16,
    /// Its object has been destroyed since, and another may have the slot.
    is_orphan: bool,
    /// Zero for the host's index.
    entries: u8,
    /// Room in the sender that is promised to it.
    reserved: u8,
}

impl<S: Storage> Firmware<S> {
    /// Serves the host, starting with `doorbell` if one has been taken. Returns in how many rounds
    /// something was started or finished.
    #[inline(never)]
    pub(crate) fn serve_queues(
        &mut self,
        mut doorbell: Option<u16>,
        datapath: &mut impl Datapath,
    ) -> usize {
        // Bounded, as a host can ring for ever.
        for left in (0..Doorbell::COUNT).rev() {
            let Some(number) = doorbell else { break };
            self.handle_doorbell(Doorbell::from_number(number), datapath);
            doorbell = if left > 0 { datapath.take_doorbell() } else { None };
        }
        (0..QUEUE_ROUNDS).take_while(|_| self.serve_round(datapath)).count()
    }

    #[inline(always)]
    fn serve_round(&mut self, datapath: &mut impl Datapath) -> bool {
        let mut progressed = false;
        for _ in 0..self.station.attention.len() {
            if self.fetches.room() > 0
                && let Some(queue) = self.station.attention.take()
                && let Some(fetch) = self.start_fetch(queue, datapath)
            {
                self.fetches.push(fetch);
                progressed = true;
            }
        }
        while self.finish_fetch(datapath).is_some() {
            progressed = true;
        }
        progressed
    }

    #[inline(always)]
    fn handle_doorbell(&mut self, doorbell: Doorbell, datapath: &mut impl Datapath) {
        if doorbell == Doorbell::Admin {
            self.start_admin(datapath);
        }
        if let Some(queue) = self.work_queue(doorbell) {
            queue.ring();
        }
        self.station.attention.add(doorbell);
    }

    #[inline]
    fn work_queue(&mut self, doorbell: Doorbell) -> Option<&mut WorkQueue> {
        let endpoints = &mut self.station.objects.endpoints;
        match doorbell {
            Doorbell::Admin => self.admin.as_mut().map(|admin| &mut admin.requests),
            Doorbell::Send(slot) => endpoints.in_slot(slot).map(|id| &mut endpoints[id].sends),
            Doorbell::Receive(slot) => {
                endpoints.in_slot(slot).map(|id| &mut endpoints[id].receives)
            }
            Doorbell::Arm(_) => None,
        }
    }

    #[inline]
    fn start_fetch(&mut self, doorbell: Doorbell, datapath: &mut impl Datapath) -> Option<Fetch> {
        let (room, reserves) = match doorbell {
            Doorbell::Admin => (1, false),
            Doorbell::Send(slot) if self.station.objects.raw.is_none() => {
                (self.send_room(slot)?, true)
            }
            Doorbell::Send(_) => (refill_room(self.raw_frames.room())?, false),
            Doorbell::Receive(slot) => {
                let id = self.station.objects.endpoints.in_slot(slot)?;
                (refill_room(self.station.objects.endpoints[id].posted.room())?, false)
            }
            Doorbell::Arm(slot) => {
                let id = self.station.objects.completion_queues.in_slot(slot)?;
                datapath.fetch(host_index_span(self.station.objects.completion_queues[id].address));
                return Some(Fetch { doorbell: doorbell.number(), ..Fetch::default() });
            }
        };
        let queue = self.work_queue(doorbell).filter(|queue| queue.wants_fetch())?;
        let entries = queue.fetch(room, datapath);
        let reserved = if reserves { entries } else { 0 };
        self.reserved_messages += usize::from(reserved);
        Some(Fetch { doorbell: doorbell.number(), is_orphan: false, entries, reserved })
    }

    /// How many sends may be fetched for an endpoint. The last few places in the sender are for
    /// endpoints that have none, so every endpoint is woken again by its own completions.
    #[inline]
    fn send_room(&mut self, slot: u8) -> Option<usize> {
        let id = self.station.objects.endpoints.in_slot(slot)?;
        let unfinished = usize::from(self.station.objects.endpoints[id].unfinished_sends);
        let free = self.sender.room() - self.reserved_messages;
        let share = (self.message_capacity / MESSAGE_SHARE).saturating_sub(unfinished);
        let room =
            free.saturating_sub(self.station.objects.endpoints.capacity()).min(share).min(BURST);
        if room > 0 || unfinished > 0 {
            return Some(room).filter(|&room| room > 0);
        }
        if free == 0 {
            // Cancelled messages hold even those places, until their peers answer or are dead.
            self.station.attention.add(Doorbell::Send(slot));
        }
        (free > 0).then_some(1)
    }

    /// Has the fetches that are under way for a destroyed object come to nothing.
    pub(crate) fn forget_fetches(&mut self, is_for_it: impl Fn(Doorbell) -> bool) {
        for _ in 0..FETCH_SLOTS - self.fetches.room() {
            if let Some(mut fetch) = self.fetches.pop() {
                fetch.is_orphan |= is_for_it(Doorbell::from_number(fetch.doorbell));
                self.fetches.push(fetch);
            }
        }
    }

    /// Acts on the oldest fetch, if it has finished.
    #[inline(always)]
    fn finish_fetch(&mut self, datapath: &mut impl Datapath) -> Option<()> {
        let fetch = self.fetches.first()?;
        let (doorbell, entries) =
            (Doorbell::from_number(fetch.doorbell), usize::from(fetch.entries));
        let len_bytes = match doorbell {
            _ if entries == 0 => size_of::<U32>(),
            Doorbell::Admin => size_of::<Request>(),
            _ => entries * size_of::<Descriptor>(),
        };
        let fetched = self.descriptors.as_mut_bytes();
        datapath.take_fetched(&mut fetched[..len_bytes]).then_some(())?;
        self.fetches.pop();
        self.reserved_messages -= usize::from(fetch.reserved);
        let host_index = U32::read_from_prefix(fetched).ok()?.0.get();
        match doorbell {
            _ if fetch.is_orphan => {}
            Doorbell::Arm(slot) => {
                let id = self.station.objects.completion_queues.in_slot(slot)?;
                self.station.objects.completion_queues[id].arm(host_index, datapath);
            }
            _ if entries == 0 => {
                if self.work_queue(doorbell)?.index_arrived(host_index, datapath).is_err() {
                    self.station.counters.queue_errors += 1;
                    log(Event::QueueBroken, [fetch.doorbell.into(), host_index, 0, 0], datapath);
                }
            }
            Doorbell::Admin => {
                let (request, _) = Request::read_from_prefix(fetched).ok()?;
                self.work_queue(doorbell)?.entries_arrived();
                self.handle_command(datapath.now(), &request, datapath);
            }
            Doorbell::Send(slot) => {
                let id = self.station.objects.endpoints.in_slot(slot)?;
                self.station.objects.endpoints[id].sends.entries_arrived();
                self.take_sends(id, entries, datapath);
            }
            Doorbell::Receive(slot) => {
                let id = self.station.objects.endpoints.in_slot(slot)?;
                self.station.objects.endpoints[id].receives.entries_arrived();
                self.take_receives(id, entries, datapath);
            }
        }
        if self.work_queue(doorbell).is_some_and(|queue| queue.wants_fetch()) {
            self.station.attention.add(doorbell);
        }
        Some(())
    }

    #[inline(never)]
    fn take_receives(&mut self, id: Id<Endpoint>, count: usize, datapath: &mut impl Datapath) {
        let objects = &mut self.station.objects;
        let job = objects.endpoints[id].job;
        for &AlignedDescriptor(descriptor) in &self.descriptors[..count] {
            let descriptor = &descriptor;
            let taken = require_operation(descriptor, Operation::Receive)
                .and_then(|()| objects.accept(id, job, descriptor));
            match taken {
                Ok(work) => objects.endpoints[id].posted.push(work),
                Err(status) => objects.refuse(id, descriptor.request.get(), status, datapath),
            }
        }
    }

    #[inline(never)]
    fn take_sends(&mut self, id: Id<Endpoint>, count: usize, datapath: &mut impl Datapath) {
        let (now, mut submitted) = (datapath.now(), 0);
        let Endpoint { job, mailbox: from, not_ready_retries, service, .. } =
            self.station.objects.endpoints[id];
        for index in 0..count {
            let descriptor = &self.descriptors[index].0;
            let objects = &mut self.station.objects;
            let taken = require_operation(descriptor, Operation::Send).and_then(|()| {
                let len_bytes = descriptor.len_bytes.get();
                let Some(service) = service else {
                    RAW_FRAME_BYTES.contains(&len_bytes).then_some(()).ok_or(Status::BadLength)?;
                    self.raw_frames.push(objects.accept(id, job, descriptor)?);
                    return Ok(());
                };
                let (address_handle, AddressHandle { peer, mailbox: to, .. }) =
                    objects.address_handle_for(job, descriptor.address_handle)?;
                if service == Service::Srd && len_bytes > self.sender.settings().payload_mtu.into()
                {
                    return Err(Status::BadLength);
                }
                let work = objects.accept(id, job, descriptor)?;
                let work = Work { address_handle: Some(address_handle), ..work };
                let send = Send { peer, job, service, from, to, len_bytes, not_ready_retries };
                if !self.sender.submit(now, send, work) {
                    objects.release(&work);
                    return Err(Status::Internal);
                }
                submitted += 1;
                Ok(())
            });
            if let Err(status) = taken {
                self.station.counters.send_errors += 1;
                self.station.objects.refuse(id, descriptor.request.get(), status, datapath);
            }
        }
        self.station.objects.endpoints[id].unfinished_sends += submitted;
    }

    /// Completes the sends that the transport has finished.
    #[inline(never)]
    pub(crate) fn complete_sends(&mut self, datapath: &mut impl Datapath) {
        while let Some((work, result)) = self.sender.poll_completion() {
            match result {
                Ok(len_bytes) => self.station.complete_good_send(&work, len_bytes, datapath),
                Err(failure) => {
                    let status = self.note_failure(work.address_handle, failure, datapath);
                    self.station.complete_failed_send(&work, status, datapath);
                }
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn note_failure(
        &mut self,
        to: Option<Id<AddressHandle>>,
        failure: Failure,
        datapath: &mut impl Datapath,
    ) -> Status {
        let peer =
            to.map(|to| self.sender.address_of(self.station.objects.address_handles[to].peer));
        let (status, now) = (status_of(failure), datapath.now());
        let arguments = [peer.unwrap_or_default().ip, status as u32, 0, 0];
        if arguments != self.logged_failure.0 || now >= self.logged_failure.1 {
            self.logged_failure = (arguments, now.after(LOG_REPEAT_NS));
            log(Event::SendsFailed, arguments, datapath);
        }
        status
    }
}

#[inline(always)]
fn require_operation(descriptor: &Descriptor, expected: Operation) -> Result<(), Status> {
    if descriptor.operation == expected as u8 { Ok(()) } else { Err(Status::UnsupportedOperation) }
}

#[inline(always)]
fn refill_room(room: usize) -> Option<usize> {
    (room >= REFILL_ROOM).then_some(room)
}
