//! Serves the host's queues: doorbells and fetches.

use uenic_firmware_iface::admin::{EndpointState, Request};
use uenic_firmware_iface::queue::Descriptor;
use uenic_firmware_iface::{Doorbell, Slot};
use uenic_transport::sender::{Share, Tenant, allowance};
use uenic_transport::storage::{Id, Storage};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

use crate::admin::AlignedRequest;
use crate::datapath::FETCH_SLOTS;
use crate::errand::{self, Purpose};
use crate::objects::Endpoint;
use crate::work_queue::{BURST, WorkQueue, host_index_span};
use crate::{Datapath, Firmware, QUEUE_ROUNDS};

/// A descriptor that a core can load by whole words.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C, align(4))]
pub(crate) struct AlignedDescriptor(pub(crate) Descriptor);

/// A fetch that has not finished.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fetch {
    /// Or above all those, an errand's [`Purpose`].
    doorbell: u16,
    /// Its object has been destroyed since, and another may have the slot.
    is_orphan: bool,
    /// Zero for the host's index. An errand's are bytes.
    entries: u8,
    /// Room in the sender that is promised to it, and whose that is.
    reserved: u8,
    tenant: Tenant,
}

impl Fetch {
    pub(crate) fn for_errand(purpose: Purpose, len_bytes: usize) -> Self {
        let doorbell = Doorbell::COUNT as u16 + purpose as u16;
        Self { doorbell, entries: len_bytes as u8, ..Self::default() }
    }

    #[inline(always)]
    fn purpose(&self) -> Option<Purpose> {
        let code = self.doorbell.checked_sub(Doorbell::COUNT as u16)?;
        Some(if code == Purpose::Memory as u16 { Purpose::Memory } else { Purpose::Operands })
    }
}

impl<S: Storage> Firmware<S> {
    /// Serves the host, starting with `doorbell` if one has been taken. Returns in how many rounds
    /// something was started or finished.
    #[inline(never)]
    pub(crate) fn serve_queues<D: Datapath>(
        &mut self,
        mut doorbell: Option<u16>,
        datapath: &mut D,
    ) -> usize {
        // Bounded, as a host can ring for ever.
        for left in (0..Doorbell::COUNT).rev() {
            let Some(number) = doorbell else { break };
            self.handle_doorbell(Doorbell::from_number(number), datapath);
            if D::DOORBELLS < Doorbell::COUNT {
                for sharer in (number..Doorbell::COUNT as u16).step_by(D::DOORBELLS).skip(1) {
                    self.handle_doorbell(Doorbell::from_number(sharer), datapath);
                }
            }
            doorbell = if left > 0 { datapath.take_doorbell() } else { None };
        }
        (0..QUEUE_ROUNDS).take_while(|_| self.serve_round(datapath)).count()
    }

    #[inline(always)]
    fn serve_round(&mut self, datapath: &mut impl Datapath) -> bool {
        let mut progressed = false;
        for _ in 0..self.station.attention.len() {
            if self.station.fetches.room() <= errand::FETCHES {
                break;
            }
            if let Some(queue) = self.station.attention.take()
                && let Some(fetch) = self.start_fetch(queue, datapath)
            {
                self.station.fetches.push(fetch);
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
        let exists = match doorbell {
            Doorbell::Arm(slot) => self.station.objects.completion_queues.in_slot(slot).is_some(),
            _ => self.work_queue(doorbell).map(WorkQueue::ring).is_some(),
        };
        if exists {
            self.station.attention.add_inline(doorbell);
        }
    }

    #[inline]
    pub(crate) fn work_queue(&mut self, doorbell: Doorbell) -> Option<&mut WorkQueue> {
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
        let mut tenant = None;
        let (room, reserves) = match doorbell {
            Doorbell::Admin => (1, false),
            Doorbell::Send(slot) if self.station.objects.raw.is_none() => {
                let id = self.station.objects.endpoints.in_slot(slot)?;
                tenant = self.station.objects.endpoints[id].tenant;
                (self.send_room(id, datapath)?, true)
            }
            Doorbell::Send(_) => {
                // Only when half of it is free, so that fetches are long.
                (Some(self.raw_frames.room()).filter(|&room| room >= BURST / 2)?, false)
            }
            Doorbell::Receive(slot) => {
                let objects = &self.station.objects;
                let id = objects.endpoints.in_slot(slot)?;
                (objects.posted.refill_room(&objects.endpoints[id].posted)?, false)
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
        Some(Fetch { doorbell: doorbell.number(), is_orphan: false, entries, reserved, tenant })
    }

    /// How many sends may be fetched for an endpoint. The last few places in the sender are for
    /// endpoints that have none, so every endpoint is woken again by its own completions.
    #[inline]
    fn send_room(&mut self, id: Id<Endpoint>, datapath: &mut impl Datapath) -> Option<usize> {
        if self.sender.is_quiescing() {
            return None;
        }
        if self.station.objects.endpoints[id].state == EndpointState::SendsDrained {
            self.station.watch_draining(id, datapath);
            return None;
        }
        let Endpoint { unfinished_sends, tenant, .. } = self.station.objects.endpoints[id];
        let (unfinished, free) =
            (usize::from(unfinished_sends), self.sender.room() - self.reserved_messages);
        let mut spare = free.saturating_sub(self.station.objects.endpoints.capacity());
        if let Some(share) = tenant {
            spare = allowance(spare, self.messages_of(share));
        }
        let room = spare.min(self.endpoint_messages.saturating_sub(unfinished)).min(BURST);
        if room > 0 || unfinished > 0 {
            return Some(room).filter(|&room| room > 0);
        }
        // Cancelled messages hold even those places, until their peers answer or are dead. A job
        // that could go on cancelling would take them all.
        if free == 0 || tenant.is_some_and(|share| self.sender.has_cancelled(share)) {
            self.station.attention.add(Doorbell::Send(id.index() as Slot));
            return None;
        }
        Some(1)
    }

    /// What a job holds of the sender's messages, or has been promised.
    #[inline(never)]
    fn messages_of(&self, share: Id<Share>) -> usize {
        let promised = self.station.fetches.iter().filter(|fetch| fetch.tenant == Some(share));
        let mut held = self.sender.usage(share).messages;
        // Each endpoint may take one beyond the job's allowance, which would favour a job of many.
        if self.sender.has_messages_beside(share) {
            held += self.station.jobs.of(Some(share)).endpoints;
        }
        promised.fold(held.into(), |sum, it| sum + usize::from(it.reserved))
    }

    /// Whether the oldest fetch is from a receive queue.
    #[inline(never)]
    pub(crate) fn is_fetching_receives(&self) -> bool {
        let oldest = self.station.fetches.first().filter(|fetch| fetch.purpose().is_none());
        oldest.is_some_and(|it| matches!(Doorbell::from_number(it.doorbell), Doorbell::Receive(_)))
    }

    /// Has the fetches that are under way for a destroyed object come to nothing.
    #[inline(never)]
    pub(crate) fn forget_fetches(&mut self, queue: Doorbell) {
        for _ in 0..FETCH_SLOTS - self.station.fetches.room() {
            if let Some(mut fetch) = self.station.fetches.pop() {
                fetch.is_orphan |= fetch.doorbell == queue.number();
                self.station.fetches.push(fetch);
            }
        }
    }

    /// Acts on the oldest fetch, if it has finished.
    #[inline(always)]
    fn finish_fetch(&mut self, datapath: &mut impl Datapath) -> Option<()> {
        let fetch = self.station.fetches.first()?;
        if let Some(purpose) = fetch.purpose() {
            self.station
                .errand
                .take_fetched(purpose, fetch.entries.into(), datapath)
                .then_some(())?;
            return self.station.fetches.pop().map(drop);
        }
        let (doorbell, entries) =
            (Doorbell::from_number(fetch.doorbell), usize::from(fetch.entries));
        let len_bytes = match doorbell {
            _ if entries == 0 => size_of::<U32>(),
            Doorbell::Admin => size_of::<Request>(),
            _ => entries * size_of::<Descriptor>(),
        };
        let fetched = self.descriptors.as_mut_bytes();
        datapath.take_fetched(&mut fetched[..len_bytes]).then_some(())?;
        self.station.fetches.pop();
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
                    self.handle_broken_queue(doorbell, host_index, datapath);
                }
            }
            Doorbell::Admin => {
                let (request, _) = AlignedRequest::read_from_prefix(fetched).ok()?;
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
            self.station.attention.add_inline(doorbell);
        }
        Some(())
    }
}
