//! The objects that the host has made, and the checks that keep one job out of another's.

use bitfield::bitfield;
use uenic_firmware_iface::admin::{EndpointFlags, EndpointState, Rights};
use uenic_firmware_iface::queue::{Descriptor, Extension};
use uenic_firmware_iface::{Handle, Status};
use uenic_transport::sender::{Peer, Tenant};
use uenic_transport::storage::{Id, Index, Storage};
use uenic_transport::wire::ses::ReturnCode;
use uenic_transport::{Instant, Mailbox, Mode, Service};

use crate::Profile;
use crate::admin::{Outcome, unless_busy};
use crate::completion::CompletionQueue;
use crate::holds::Holds;
use crate::jobs::Owner;
use crate::posted::{Posted, Share};
use crate::table::Table;
use crate::work_queue::WorkQueue;

/// In place of a JobID, the space of absolute addresses. With an [`Owner`], it marks an address as such.
pub(crate) const ABSOLUTE: u32 = 1 << 31;

#[derive(Default)]
pub(crate) struct Region {
    pub(crate) owner: Owner,
    pub(crate) address: u64,
    pub(crate) len_bytes: u64,
    /// The host's operations that may still touch it. Those of peers are called off instead.
    pub(crate) users: u32,
    /// How often peers have changed it. It wraps.
    pub(crate) changes: u32,
    pub(crate) key: u32,
    pub(crate) rights: Rights,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct AddressHandle {
    /// With [`ABSOLUTE`] if it leads to such an address, so that one comparison admits a plain send.
    pub(crate) owner: Owner,
    pub(crate) peer: Id<Peer>,
    pub(crate) mailbox: Mailbox,
}

#[derive(Default)]
pub(crate) struct Endpoint {
    /// `None` for the raw endpoint.
    pub(crate) service: Option<Service>,
    /// Its service, while its sends may take the short way.
    pub(crate) plain_service: Option<Service>,
    /// Messages for it may take the short way.
    pub(crate) takes_plain: bool,
    pub(crate) state: EndpointState,
    /// It is stamped on all that it sends.
    pub(crate) job: u32,
    pub(crate) owner: Owner,
    pub(crate) tenant: Tenant,
    /// Its job, [`ABSOLUTE`] or [`MANAGEMENT`](crate::management::MANAGEMENT).
    pub(crate) space: u32,
    /// Zero, or the partitions that it may use for management.
    pub(crate) management: u16,
    pub(crate) mailbox: Mailbox,
    pub(crate) not_ready_retries: Option<u8>,
    pub(crate) completion_queue: Id<CompletionQueue>,
    pub(crate) sends: WorkQueue,
    pub(crate) receives: WorkQueue,
    /// Until then, a message is refused without another look at an empty receive queue.
    pub(crate) empty_until: Instant,
    /// Sends that have been fetched and not completed.
    pub(crate) unfinished_sends: u16,
    pub(crate) mode: Mode,
    pub(crate) flags: EndpointFlags,
    pub(crate) eager_limit_bytes: u32,
    /// The last one that its send queue had.
    pub(crate) extension: Extension,
    /// No descriptor has used that yet.
    pub(crate) is_extended: bool,
    /// Of writes, and of reads.
    pub(crate) remote_counts: [u32; 2],
    /// It is draining, and has not yet said that it is drained.
    pub(crate) owes_drained_event: bool,
    pub(crate) posted: Share,
    /// Reservations that an earlier firmware had, and that its send queue has yet to bring again.
    pub(crate) awaited_reservations: u32,
}

/// Whose some [`Work`] is, and how it is counted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A send that took the short way, a receive, or a raw frame.
    #[default]
    Plain,
    Message,
    /// It moves no bytes.
    Signal,
    Write,
    Read,
    Atomic,
    Reserved,
    RemoteWrite,
    /// Its `request` is the id of the context that it came by.
    RemoteRead,
}

bitfield! {
    /// What some [`Work`] holds, where that is not just its region.
    #[derive(Clone, Copy, Default)]
    pub(crate) struct Extras(u8);
    pub(crate) has_no_region, set_has_no_region: 0;
    /// A place for a notice in its endpoint's completion queue.
    pub(crate) has_notice, set_has_notice: 1;
    /// A peer's write has taken the receive that `request` names.
    pub(crate) has_receive, set_has_receive: 2;
    /// It is the last part of a peer's read.
    pub(crate) ends_read, set_ends_read: 3;
    /// Its descriptor says that nobody waits for its completion.
    pub(crate) is_unhurried, set_is_unhurried: 4;
}

/// Bytes of a region that have passed their checks, for a descriptor or for a peer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub(crate) address: u64,
    pub(crate) len_bytes: u32,
    pub(crate) request: u32,
    pub(crate) endpoint: Id<Endpoint>,
    pub(crate) region: Id<Region>,
    /// For what the sender has of the host's.
    pub(crate) address_handle: Option<Id<AddressHandle>>,
    pub(crate) kind: Kind,
    pub(crate) extras: Extras,
}

impl Work {
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.kind, Kind::RemoteWrite | Kind::RemoteRead)
    }
}

/// A buffer that is kept for a resumed send.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reservation {
    /// Zero while it is free.
    pub(crate) token: u32,
    pub(crate) work: Work,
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
    /// The regions that have rights, by key.
    exposed: Index<Region, S>,
    /// The same number for each endpoint.
    reservations: S::Array<Reservation>,
    pub(crate) holds: Holds<S>,
    pub(crate) posted: Posted<S>,
}

#[inline(always)]
fn directory_keys(space: u32, pid: u16, index: u16) -> [u32; 3] {
    let process = space ^ u32::from(pid) << 20;
    [space, process, process ^ u32::from(index) << 8]
}

impl<S: Storage> Objects<S> {
    pub(crate) fn new(storage: &mut S, profile: &Profile) -> Self {
        let reservations = usize::from(profile.endpoints) * usize::from(profile.reservations);
        Self {
            endpoints: Table::new(storage, profile.endpoints),
            completion_queues: Table::new(storage, profile.completion_queues),
            regions: Table::new(storage, profile.regions),
            address_handles: Table::new(storage, profile.sender.peers),
            directory: core::array::from_fn(|_| Index::new(storage, profile.endpoints)),
            raw: None,
            exposed: Index::new(storage, profile.regions),
            reservations: storage.array(reservations, |_| Reservation::default()),
            holds: Holds::new(storage, profile.held_senders),
            posted: Posted::new(storage, profile),
        }
    }

    /// Gives an endpoint its address, or takes that away.
    pub(crate) fn set_listed(&mut self, id: Id<Endpoint>, listed: bool) {
        let Endpoint { space, mailbox, service, .. } = self.endpoints[id];
        if service.is_none() {
            self.raw = listed.then_some(id);
            return;
        }
        for (index, key) in
            self.directory.iter_mut().zip(directory_keys(space, mailbox.pid, mailbox.index))
        {
            if listed { index.insert(key, id) } else { index.remove(key, id) }
        }
    }

    /// The endpoint at an address.
    #[inline(always)]
    pub(crate) fn look_up(
        &self,
        service: Service,
        space: u32,
        pid: u16,
        index: u16,
    ) -> Option<Id<Endpoint>> {
        let ([.., by_address], [.., key]) = (&self.directory, directory_keys(space, pid, index));
        by_address.find(key, |id| {
            let endpoint = &self.endpoints[id];
            (endpoint.space, endpoint.mailbox.pid, endpoint.mailbox.index, endpoint.service)
                == (space, pid, index, Some(service))
        })
    }

    /// Which part is wrong, of an address that has no endpoint.
    pub(crate) fn what_is_wrong(&self, space: u32, pid: u16) -> ReturnCode {
        let [by_job, by_process, _] = &self.directory;
        let [job_key, process_key, _] = directory_keys(space, pid, 0);
        let in_space = |id| self.endpoints[id].space == space;
        let in_process = |id| in_space(id) && self.endpoints[id].mailbox.pid == pid;
        match by_process.find(process_key, in_process) {
            Some(_) => ReturnCode::BAD_INDEX,
            None if space == ABSOLUTE || by_job.find(job_key, in_space).is_some() => {
                ReturnCode::BAD_PID
            }
            None => ReturnCode::BAD_JOB,
        }
    }

    /// The region that the peers of an owner's endpoints know by `key`.
    #[inline(never)]
    pub(crate) fn find_exposed(&self, owner: Owner, key: u32) -> Option<Id<Region>> {
        let is_it = |id| (self.regions[id].owner, self.regions[id].key) == (owner, key);
        self.exposed.find(key ^ owner.0, is_it)
    }

    pub(crate) fn add_region(&mut self, handle: Handle, region: Region) -> Outcome {
        let Region { owner, key, rights, .. } = region;
        unless_busy(rights.0 != 0 && self.find_exposed(owner, key).is_some())?;
        let id = self.regions.insert(handle, region)?;
        if rights.0 != 0 {
            self.exposed.insert(key ^ owner.0, id);
        }
        Ok(())
    }

    /// For one that nothing uses.
    #[inline(never)]
    pub(crate) fn remove_region(&mut self, id: Id<Region>) {
        let Region { owner, key, .. } = self.regions[id];
        self.exposed.remove(key ^ owner.0, id);
        self.regions.remove(id);
    }

    pub(crate) fn count_change(&mut self, region: Id<Region>) {
        let changes = &mut self.regions[region].changes;
        *changes = changes.wrapping_add(1);
    }

    pub(crate) fn reservations_each(&self) -> usize {
        self.reservations.len() / self.endpoints.capacity()
    }

    /// The one that `token` chooses, whatever it holds.
    pub(crate) fn reservation(&mut self, endpoint: Id<Endpoint>, token: u32) -> &mut Reservation {
        let each = self.reservations_each();
        &mut self.reservations[endpoint.index() * each + token as usize % each]
    }

    /// Frees the reservation that has `token`, if one does.
    pub(crate) fn take_reserved(&mut self, endpoint: Id<Endpoint>, token: u32) -> Option<Work> {
        let reservation = self.reservation(endpoint, token);
        (token != 0 && reservation.token == token).then(|| core::mem::take(reservation).work)
    }

    /// Checks a descriptor's bytes against its endpoint's owner, and holds their region.
    #[inline(always)]
    pub(crate) fn accept(
        &mut self,
        endpoint: Id<Endpoint>,
        owner: Owner,
        descriptor: &Descriptor,
    ) -> Result<Work, Status> {
        let (id, region) = self.regions.get_mut(descriptor.region).ok_or(Status::InvalidRegion)?;
        let (offset_bytes, len_bytes) = (descriptor.offset_bytes.get(), descriptor.len_bytes.get());
        let is_inside =
            offset_bytes.checked_add(len_bytes.into()).is_some_and(|end| end <= region.len_bytes);
        if !is_inside || region.owner != owner {
            return Err(Status::InvalidRegion);
        }
        region.users += 1;
        let (address, request) = (region.address + offset_bytes, descriptor.request.get());
        Ok(Work { address, len_bytes, request, endpoint, region: id, ..Work::default() })
    }

    /// Undoes [`accept`](Self::accept).
    #[inline(always)]
    pub(crate) fn release(&mut self, work: &Work) {
        self.regions[work.region].users -= 1;
    }

    /// Gives back whatever any work holds.
    #[inline(never)]
    pub(crate) fn let_go(&mut self, work: &Work) {
        if !(work.is_remote() || work.extras.has_no_region()) {
            self.release(work);
        }
        if work.extras.has_notice() {
            self.queue_of(work.endpoint).return_notice();
        }
    }

    #[inline(always)]
    pub(crate) fn queue_of(&mut self, endpoint: Id<Endpoint>) -> &mut CompletionQueue {
        &mut self.completion_queues[self.endpoints[endpoint].completion_queue]
    }
}
