//! The objects that the host has made, and the checks that keep one job out of another's.

use core::ops::{Index as IndexOp, IndexMut};

use uenic_firmware_iface::admin::AdminStatus;
use uenic_firmware_iface::queue::Descriptor;
use uenic_firmware_iface::{Handle, Status};
use uenic_transport::sender::Peer;
use uenic_transport::storage::{Fifo, Id, Index, Storage};
use uenic_transport::wire::ses::ReturnCode;
use uenic_transport::{Instant, Mailbox, Service};

use crate::Profile;
use crate::completion::CompletionQueue;
use crate::work_queue::{BURST, WorkQueue};

#[derive(Default)]
struct Slot<T> {
    /// Of the object here, or of the last one that was.
    generation: u16,
    /// Its own, while it holds an object.
    id: Option<Id<T>>,
    was_used: bool,
    object: T,
}

/// Objects in the slots that the host chose for them.
pub(crate) struct Table<T: 'static, S: Storage> {
    slots: S::Array<Slot<T>>,
    live: usize,
}

impl<T: Default, S: Storage> Table<T, S> {
    fn new(storage: &mut S, capacity: u16) -> Self {
        Self { slots: storage.array(capacity.into(), |_| Slot::default()), live: 0 }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.live == 0
    }

    #[inline(always)]
    fn get_mut(&mut self, handle: Handle) -> Option<(Id<T>, &mut T)> {
        let slot = self.slots.get_mut(usize::from(handle.index()))?;
        Some((slot.id.filter(|_| slot.generation == handle.generation())?, &mut slot.object))
    }

    pub(crate) fn find(&mut self, handle: Handle) -> Option<Id<T>> {
        Some(self.get_mut(handle)?.0)
    }

    /// Whatever object a doorbell's slot holds now.
    #[inline(always)]
    pub(crate) fn in_slot(&self, index: u8) -> Option<Id<T>> {
        self.slots.get(usize::from(index))?.id
    }

    /// Whether `handle` named an object that has been destroyed since, as far as is remembered.
    #[inline(never)]
    fn was_destroyed(&self, handle: Handle) -> bool {
        self.slots.get(usize::from(handle.index())).is_some_and(|slot| {
            slot.was_used && slot.id.is_none() && slot.generation == handle.generation()
        })
    }

    pub(crate) fn check_free(&self, handle: Handle) -> Result<(), AdminStatus> {
        match self.slots.get(usize::from(handle.index())) {
            None => Err(AdminStatus::NoResources),
            Some(slot) if slot.id.is_some() => Err(AdminStatus::IllegalParameter),
            Some(_) => Ok(()),
        }
    }

    pub(crate) fn insert(&mut self, handle: Handle, object: T) -> Result<Id<T>, AdminStatus> {
        self.check_free(handle)?;
        let (id, generation) = (Id::at(handle.index()), handle.generation());
        self.slots[id.index()] = Slot { generation, id: Some(id), was_used: true, object };
        self.live += 1;
        Ok(id)
    }

    pub(crate) fn remove(&mut self, id: Id<T>) {
        self.slots[id.index()].id = None;
        self.live -= 1;
    }
}

impl<T, S: Storage> IndexOp<Id<T>> for Table<T, S> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id<T>) -> &T {
        &self.slots[id.index()].object
    }
}

impl<T, S: Storage> IndexMut<Id<T>> for Table<T, S> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut self.slots[id.index()].object
    }
}

#[derive(Default)]
pub(crate) struct Region {
    pub(crate) job: u32,
    pub(crate) address: u64,
    pub(crate) len_bytes: u64,
    /// Operations that may still touch it.
    pub(crate) users: u32,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct AddressHandle {
    pub(crate) job: u32,
    pub(crate) peer: Id<Peer>,
    pub(crate) mailbox: Mailbox,
}

#[derive(Default)]
pub(crate) struct Endpoint {
    /// `None` for the raw endpoint.
    pub(crate) service: Option<Service>,
    pub(crate) job: u32,
    pub(crate) mailbox: Mailbox,
    pub(crate) not_ready_retries: Option<u8>,
    pub(crate) completion_queue: Id<CompletionQueue>,
    pub(crate) sends: WorkQueue,
    pub(crate) receives: WorkQueue,
    /// Until then, a message is refused without another look at an empty receive queue.
    pub(crate) empty_until: Instant,
    /// Sends that have been fetched and not completed.
    pub(crate) unfinished_sends: u16,
    /// Receives fetched ahead of the messages that will take them.
    pub(crate) posted: Fifo<Work, BURST>,
}

/// A descriptor that has passed its checks, and holds its region.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub(crate) address: u64,
    pub(crate) len_bytes: u32,
    pub(crate) request: u32,
    pub(crate) endpoint: Id<Endpoint>,
    pub(crate) region: Id<Region>,
    /// For a send.
    pub(crate) address_handle: Option<Id<AddressHandle>>,
}

pub(crate) struct Objects<S: Storage> {
    pub(crate) endpoints: Table<Endpoint, S>,
    pub(crate) completion_queues: Table<CompletionQueue, S>,
    pub(crate) regions: Table<Region, S>,
    pub(crate) address_handles: Table<AddressHandle, S>,
    /// Endpoints by job, by job and PID, and by all of their address. The first two tell a sender
    /// which part was wrong, without a scan.
    directory: [Index<Endpoint, S>; 3],
    /// While this exists, it gets every frame.
    pub(crate) raw: Option<Id<Endpoint>>,
}

#[inline(always)]
fn directory_keys(job: u32, pid: u16, index: u16) -> [u32; 3] {
    let process = job ^ u32::from(pid) << 20;
    [job, process, process ^ u32::from(index) << 8]
}

impl<S: Storage> Objects<S> {
    pub(crate) fn new(storage: &mut S, profile: &Profile) -> Self {
        Self {
            endpoints: Table::new(storage, profile.endpoints),
            completion_queues: Table::new(storage, profile.completion_queues),
            regions: Table::new(storage, profile.regions),
            address_handles: Table::new(storage, profile.sender.peers),
            directory: core::array::from_fn(|_| Index::new(storage, profile.endpoints)),
            raw: None,
        }
    }

    /// Lets peers reach an endpoint, or stops them.
    pub(crate) fn set_listed(&mut self, id: Id<Endpoint>, listed: bool) {
        let Endpoint { job, mailbox, service, .. } = self.endpoints[id];
        if service.is_none() {
            self.raw = listed.then_some(id);
            return;
        }
        for (index, key) in
            self.directory.iter_mut().zip(directory_keys(job, mailbox.pid, mailbox.index))
        {
            if listed { index.insert(key, id) } else { index.remove(key, id) }
        }
    }

    /// The endpoint at an address.
    #[inline(always)]
    pub(crate) fn look_up(
        &self,
        service: Service,
        job: u32,
        pid: u16,
        index: u16,
    ) -> Option<Id<Endpoint>> {
        let ([.., by_address], [.., key]) = (&self.directory, directory_keys(job, pid, index));
        by_address.find(key, |id| {
            let endpoint = &self.endpoints[id];
            (endpoint.job, endpoint.mailbox.pid, endpoint.mailbox.index, endpoint.service)
                == (job, pid, index, Some(service))
        })
    }

    /// Which part is wrong, of an address that has no endpoint.
    #[inline(never)]
    pub(crate) fn what_is_wrong(&self, job: u32, pid: u16) -> ReturnCode {
        let [by_job, by_process, _] = &self.directory;
        let [job_key, process_key, _] = directory_keys(job, pid, 0);
        let in_job = |id| self.endpoints[id].job == job;
        let in_process = |id| in_job(id) && self.endpoints[id].mailbox.pid == pid;
        match by_process.find(process_key, in_process) {
            Some(_) => ReturnCode::BAD_INDEX,
            None if by_job.find(job_key, in_job).is_some() => ReturnCode::BAD_PID,
            None => ReturnCode::BAD_JOB,
        }
    }

    /// Checks a descriptor's bytes against its endpoint's job, and holds their region.
    #[inline(always)]
    pub(crate) fn accept(
        &mut self,
        endpoint: Id<Endpoint>,
        job: u32,
        descriptor: &Descriptor,
    ) -> Result<Work, Status> {
        let (id, region) = self.regions.get_mut(descriptor.region).ok_or(Status::InvalidRegion)?;
        let (offset_bytes, len_bytes) = (descriptor.offset_bytes.get(), descriptor.len_bytes.get());
        let is_inside =
            offset_bytes.checked_add(len_bytes.into()).is_some_and(|end| end <= region.len_bytes);
        if !is_inside || region.job != job {
            return Err(Status::InvalidRegion);
        }
        region.users += 1;
        let (address, request) = (region.address + offset_bytes, descriptor.request.get());
        Ok(Work { address, len_bytes, request, endpoint, region: id, address_handle: None })
    }

    /// Undoes [`accept`](Self::accept).
    #[inline(always)]
    pub(crate) fn release(&mut self, work: &Work) {
        self.regions[work.region].users -= 1;
    }

    /// The address handle that a send names, if its job may use it.
    #[inline(always)]
    pub(crate) fn address_handle_for(
        &mut self,
        job: u32,
        handle: Handle,
    ) -> Result<(Id<AddressHandle>, AddressHandle), Status> {
        match self.address_handles.get_mut(handle).map(|(id, found)| (id, *found)) {
            Some((id, found)) if found.job == job => Ok((id, found)),
            // The send was posted in time, but was still in its queue.
            None if self.address_handles.was_destroyed(handle) => Err(Status::Flushed),
            _ => Err(Status::InvalidAddressHandle),
        }
    }
}
