//! Serves the host's queues: doorbells, fetches, and what the fetched descriptors ask for.

use core::ops::RangeInclusive;

use uenic_firmware_iface::admin::Request;
use uenic_firmware_iface::queue::{Descriptor, Operation};
use uenic_firmware_iface::{Doorbell, Status};
use uenic_transport::sender::Send;
use uenic_transport::storage::{Id, Storage};
use uenic_transport::{Instant, Service};
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, IntoBytes};

use crate::completion::status_of;
use crate::datapath::FETCH_SLOTS;
use crate::objects::{AddressHandle, Endpoint, Work};
use crate::work_queue::{BURST, WorkQueue, host_index_span};
use crate::{Datapath, Firmware};

/// No endpoint holds more than this share of the sender's messages, so that one whose peer is
/// dead leaves room for the others.
const MESSAGE_SHARE: usize = 2;
/// From a bare Ethernet header to the longest jumbo frame. The port drops what is over its MTU.
const RAW_FRAME_BYTES: RangeInclusive<u32> = 14..=14 + 9216;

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
    /// One round of host work. Returns whether anything was started or finished.
    #[inline]
    pub(crate) fn serve_queues(&mut self, now: Instant, datapath: &mut impl Datapath) -> bool {
        let mut progressed = self.take_doorbells(datapath);
        for _ in 0..self.attention.len() {
            if self.fetches.room() > 0
                && let Some(queue) = self.attention.take()
                && let Some(fetch) = self.start_fetch(queue, datapath)
            {
                self.fetches.push(fetch);
                progressed = true;
            }
        }
        while self.finish_fetch(now, datapath).is_some() {
            progressed = true;
        }
        progressed
    }

    #[inline]
    fn take_doorbells(&mut self, datapath: &mut impl Datapath) -> bool {
        let mut any = false;
        // Bounded, as a host can ring for ever.
        for _ in 0..Doorbell::COUNT {
            let Some(doorbell) = datapath.take_doorbell().map(Doorbell::from_number) else { break };
            if doorbell == Doorbell::Admin {
                self.start_admin(datapath);
            }
            if let Some(queue) = self.work_queue(doorbell) {
                queue.ring();
            }
            self.attention.add(doorbell);
            any = true;
        }
        any
    }

    #[inline]
    fn work_queue(&mut self, doorbell: Doorbell) -> Option<&mut WorkQueue> {
        let endpoints = &mut self.objects.endpoints;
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
            Doorbell::Send(slot) if self.objects.raw.is_none() => (self.send_room(slot)?, true),
            Doorbell::Send(_) => (refill_room(self.raw_frames.room())?, false),
            Doorbell::Receive(slot) => {
                let id = self.objects.endpoints.in_slot(slot)?;
                (refill_room(self.objects.endpoints[id].posted.room())?, false)
            }
            Doorbell::Arm(slot) => {
                let id = self.objects.completion_queues.in_slot(slot)?;
                datapath.fetch(host_index_span(self.objects.completion_queues[id].address));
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
        let id = self.objects.endpoints.in_slot(slot)?;
        let unfinished = usize::from(self.objects.endpoints[id].unfinished_sends);
        let free = self.sender.room() - self.reserved_messages;
        let share = (self.message_capacity / MESSAGE_SHARE).saturating_sub(unfinished);
        let room = free.saturating_sub(self.objects.endpoints.capacity()).min(share).min(BURST);
        if room > 0 || unfinished > 0 {
            return Some(room).filter(|&room| room > 0);
        }
        if free == 0 {
            // Cancelled messages hold even those places, until their peers answer or are dead.
            self.attention.add(Doorbell::Send(slot));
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
    #[inline]
    fn finish_fetch(&mut self, now: Instant, datapath: &mut impl Datapath) -> Option<()> {
        let fetch = self.fetches.first()?;
        let (doorbell, entries) =
            (Doorbell::from_number(fetch.doorbell), usize::from(fetch.entries));
        let (mut host_index, mut request) = (U32::ZERO, Request::new_zeroed());
        let into = match doorbell {
            _ if entries == 0 => host_index.as_mut_bytes(),
            Doorbell::Admin => request.as_mut_bytes(),
            _ => self.descriptors[..entries].as_mut_bytes(),
        };
        datapath.take_fetched(into).then_some(())?;
        self.fetches.pop();
        self.reserved_messages -= usize::from(fetch.reserved);
        match doorbell {
            _ if fetch.is_orphan => {}
            Doorbell::Arm(slot) => {
                let id = self.objects.completion_queues.in_slot(slot)?;
                self.objects.completion_queues[id].arm(host_index.get(), datapath);
            }
            _ if entries == 0 => {
                let outcome = self.work_queue(doorbell)?.index_arrived(host_index.get(), datapath);
                self.counters.queue_errors += u64::from(outcome.is_err());
            }
            Doorbell::Admin => {
                self.work_queue(doorbell)?.entries_arrived();
                self.handle_command(now, &request, datapath);
            }
            Doorbell::Send(slot) | Doorbell::Receive(slot) => {
                self.work_queue(doorbell)?.entries_arrived();
                self.handle_descriptors(
                    now,
                    self.objects.endpoints.in_slot(slot)?,
                    doorbell,
                    entries,
                    datapath,
                );
            }
        }
        if self.work_queue(doorbell).is_some_and(|queue| queue.wants_fetch()) {
            self.attention.add(doorbell);
        }
        Some(())
    }

    #[inline]
    fn handle_descriptors(
        &mut self,
        now: Instant,
        endpoint: Id<Endpoint>,
        doorbell: Doorbell,
        count: usize,
        datapath: &mut impl Datapath,
    ) {
        let is_send = matches!(doorbell, Doorbell::Send(_));
        let expected = if is_send { Operation::Send } else { Operation::Receive };
        for index in 0..count {
            let descriptor = self.descriptors[index];
            let taken = match self.objects.endpoints[endpoint].service {
                _ if descriptor.operation != expected as u8 => Err(Status::UnsupportedOperation),
                Some(service) if is_send => self.take_send(now, endpoint, service, &descriptor),
                None if is_send => self.take_raw_frame(endpoint, &descriptor),
                _ => self
                    .objects
                    .accept(endpoint, &descriptor)
                    .map(|work| self.objects.endpoints[endpoint].posted.push(work)),
            };
            if let Err(status) = taken {
                self.counters.send_errors += u64::from(is_send);
                self.objects.refuse(endpoint, descriptor.request.get(), status, datapath);
            }
        }
    }

    #[inline]
    fn take_send(
        &mut self,
        now: Instant,
        id: Id<Endpoint>,
        service: Service,
        descriptor: &Descriptor,
    ) -> Result<(), Status> {
        let Endpoint { job, mailbox: from, not_ready_retries, .. } = self.objects.endpoints[id];
        let address_handle = self.objects.address_handle_for(job, descriptor.address_handle)?;
        let len_bytes = descriptor.len_bytes.get();
        if service == Service::Srd && len_bytes > self.payload_mtu.into() {
            return Err(Status::BadLength);
        }
        let work =
            Work { address_handle: Some(address_handle), ..self.objects.accept(id, descriptor)? };
        let AddressHandle { peer, mailbox: to, .. } = self.objects.address_handles[address_handle];
        if !self.sender.submit(
            now,
            Send { peer, job, service, from, to, len_bytes, not_ready_retries },
            work,
        ) {
            self.objects.release(&work);
            return Err(Status::Internal);
        }
        self.objects.endpoints[id].unfinished_sends += 1;
        Ok(())
    }

    fn take_raw_frame(&mut self, id: Id<Endpoint>, descriptor: &Descriptor) -> Result<(), Status> {
        if !RAW_FRAME_BYTES.contains(&descriptor.len_bytes.get()) {
            return Err(Status::BadLength);
        }
        self.raw_frames.push(self.objects.accept(id, descriptor)?);
        Ok(())
    }

    /// Completes the sends that the transport has finished.
    #[inline]
    pub(crate) fn complete_sends(&mut self, datapath: &mut impl Datapath) {
        while let Some((work, result)) = self.sender.poll_completion() {
            let status = match result {
                Ok(len_bytes) => {
                    self.counters.send_wrs += 1;
                    self.counters.send_bytes += u64::from(len_bytes);
                    Status::Ok
                }
                Err(failure) => {
                    self.counters.send_errors += 1;
                    status_of(failure)
                }
            };
            self.objects.complete_send(&work, status, &mut self.attention, datapath);
        }
    }
}

/// A store of descriptors is refilled only when half of it is free, so that fetches are long.
#[inline]
fn refill_room(room: usize) -> Option<usize> {
    (room >= BURST / 2).then_some(room)
}
