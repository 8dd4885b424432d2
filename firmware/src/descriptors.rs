//! What the host's descriptors ask for, and what comes of it.

use core::mem::replace;
use core::ops::{Range, RangeInclusive};

use uenic_firmware_iface::Status;
use uenic_firmware_iface::admin::EndpointState;
use uenic_firmware_iface::event::EventKind;
use uenic_firmware_iface::log::Event;
use uenic_firmware_iface::queue::{self, Descriptor, DescriptorFlags, Extension};
use uenic_transport::sender::{Failure, Send};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::ses::{Atomic, AtomicOpcode, DataType};
use uenic_transport::{Instant, Mode, Operation, Service, Verb};

use crate::completion::status_of;
use crate::host::AlignedDescriptor;
use crate::inbox::Endpoints;
use crate::objects::{ABSOLUTE, AddressHandle, Endpoint, Kind, Reservation, Work};
use crate::partitions::Direction;
use crate::{Datapath, Firmware, Station, log};

/// From a bare Ethernet header to the longest jumbo frame. The port drops what is over its MTU.
const RAW_FRAME_BYTES: RangeInclusive<u32> = 14..=14 + 9216;
/// How long the same failure is kept out of the log, since a dead peer fails many sends at once.
const LOG_REPEAT_NS: u32 = 1_000_000_000;

/// The operation that a descriptor stands for, if its endpoint's transport has that one.
fn operation_of(
    code: queue::Operation,
    descriptor: &Descriptor,
    endpoint: &Endpoint,
) -> Option<(Operation, Kind)> {
    use queue::Operation as Code;
    let (extension, flags) = match code {
        Code::Send => (Extension::default(), DescriptorFlags(0)),
        _ => (endpoint.extension, DescriptorFlags(descriptor.flags)),
    };
    let atomic = Atomic {
        opcode: AtomicOpcode(descriptor.atomic),
        data_type: DataType(descriptor.data_type),
    };
    let offset = extension.offset.get();
    let token = offset >> 32 << 32;
    let (verb, kind, offset) = match code {
        Code::Send | Code::Message => (Verb::Message, Kind::Message, token),
        Code::Announce => (Verb::Announce, Kind::Message, token),
        Code::Resume => (Verb::Resume, Kind::Message, offset),
        Code::Restart => {
            (Verb::Restart(extension.message_bytes.get()), Kind::Signal, offset - token)
        }
        Code::Probe => (Verb::Probe, Kind::Signal, 0),
        Code::Write => (Verb::Write, Kind::Write, offset),
        Code::Read => (Verb::Read, Kind::Read, offset),
        Code::Atomic => (Verb::Atomic(atomic), Kind::Atomic, offset),
        Code::FetchAtomic => (Verb::FetchAtomic(atomic), Kind::Atomic, offset),
        Code::Receive | Code::Extend | Code::Reserve | Code::Unreserve => return None,
    };
    let is_datagram = verb == Verb::Message && !flags.is_tagged();
    let is_supported = match (endpoint.service?, endpoint.mode) {
        (Service::Srd, _) => is_datagram || matches!(verb, Verb::Write | Verb::Read),
        (_, Mode::Uud) => is_datagram,
        _ => true,
    };
    let takes_data = matches!(verb, Verb::Message | Verb::Announce | Verb::Write);
    let operation = Operation {
        verb,
        mode: if flags.may_overtake() && endpoint.mode == Mode::Rod {
            Mode::Rud
        } else {
            endpoint.mode
        },
        key: extension.key.get(),
        offset,
        data: extension.data.get(),
        is_tagged: flags.is_tagged(),
        has_data: flags.has_data() && takes_data,
        is_ordered: flags.is_ordered() && takes_data && verb != Verb::Write,
        is_to_absolute: false,
        is_from_absolute: endpoint.flags.is_absolute(),
        generation: descriptor.generation,
    };
    is_supported.then_some((operation, kind))
}

impl<S: Storage> Firmware<S> {
    #[inline(never)]
    pub(crate) fn take_receives(
        &mut self,
        id: Id<Endpoint>,
        count: usize,
        datapath: &mut impl Datapath,
    ) {
        let objects = &mut self.station.objects;
        let Endpoint { owner, state, .. } = objects.endpoints[id];
        let mut is_futile = false;
        let is_flushing = matches!(state, EndpointState::Reset | EndpointState::Error);
        for &AlignedDescriptor(descriptor) in &self.descriptors[..count] {
            let descriptor = &descriptor;
            let taken = match descriptor.operation == queue::Operation::Receive as u8 {
                _ if is_flushing => Err(Status::Flushed),
                true => objects.accept(id, owner, descriptor),
                false => Err(Status::UnsupportedOperation),
            };
            match taken {
                Ok(work) => objects.posted.push(&mut objects.endpoints[id].posted, work),
                Err(status) => {
                    objects.answer(id, descriptor.request.get(), status, datapath);
                    is_futile = true;
                }
            }
        }
        if is_futile {
            self.start_rest(datapath.now(), id, false);
        }
    }

    #[inline(never)]
    pub(crate) fn take_sends(
        &mut self,
        id: Id<Endpoint>,
        count: usize,
        datapath: &mut impl Datapath,
    ) {
        let (now, mut index) = (datapath.now(), 0);
        loop {
            index = self.take_plain_sends(now, id, index..count);
            if index >= count {
                return;
            }
            self.take_any_send(now, id, index, datapath);
            index += 1;
        }
    }

    /// The short way. Returns the first of these descriptors that cannot take it.
    #[inline(never)]
    fn take_plain_sends(&mut self, now: Instant, id: Id<Endpoint>, range: Range<usize>) -> usize {
        let Station { objects, is_partitioned, partitions, jobs, .. } = &mut self.station;
        let Endpoint {
            job, owner, tenant, mailbox: from, not_ready_retries, plain_service, ..
        } = objects.endpoints[id];
        let Some(service) = plain_service else { return range.start };
        let is_send = |it: &Descriptor| it.operation == queue::Operation::Send as u8;
        let mut rest = &self.descriptors[range.clone()];
        // Descriptors are copied, or the compiler forgets that they are aligned.
        'runs: while let &[AlignedDescriptor(first), ..] = rest
            && is_send(&first)
            && let Some((handle, &mut AddressHandle { owner: its_owner, peer, mailbox: to })) =
                objects.address_handles.get_mut(first.address_handle)
            && its_owner == owner
            && (!*is_partitioned || partitions.admits_for(jobs, tenant, self.sender.ip_of(peer)))
            && let len_bytes = first.len_bytes.get()
            && (service == Service::Uet || len_bytes <= self.sender.settings().payload_mtu.into())
            && let send =
                (Send { peer, job, tenant, service, from, to, len_bytes, not_ready_retries })
            && let Some(mut run) = self.sender.start_run(now, send)
        {
            let mut descriptor = first;
            loop {
                let Ok(work) = objects.accept(id, owner, &descriptor) else { break 'runs };
                if !run.submit(work.len_bytes, Work { address_handle: Some(handle), ..work }) {
                    objects.release(&work);
                    break 'runs;
                }
                rest = &rest[1..];
                let &[AlignedDescriptor(next), ..] = rest else { break 'runs };
                if next.address_handle != first.address_handle
                    || !(is_send(&next) && run.takes(next.len_bytes.get()))
                {
                    break;
                }
                descriptor = next;
            }
        }
        let count = (range.len() - rest.len()) as u16;
        objects.endpoints[id].unfinished_sends += count;
        self.sender.count_messages(tenant, count);
        range.end - rest.len()
    }

    #[inline(never)]
    fn take_any_send(
        &mut self,
        now: Instant,
        id: Id<Endpoint>,
        index: usize,
        datapath: &mut impl Datapath,
    ) {
        use queue::Operation as Code;
        let (descriptor, endpoint) =
            (self.descriptors[index].0, &mut self.station.objects.endpoints[id]);
        // What was being fetched as the draining began counts as begun.
        let may_send =
            matches!(endpoint.state, EndpointState::ReadyToSend | EndpointState::SendsDrained);
        let code = Code::from_code(descriptor.operation);
        let was_extended = replace(&mut endpoint.is_extended, code == Some(Code::Extend));
        let taken = match code {
            Some(Code::Extend) => {
                endpoint.extension = zerocopy::transmute!(descriptor);
                if was_extended {
                    self.start_rest(now, id, true);
                }
                return;
            }
            _ if matches!(endpoint.state, EndpointState::Init | EndpointState::ReadyToReceive) => {
                Err(Status::Internal)
            }
            _ if !may_send => Err(Status::Flushed),
            Some(Code::Send) if endpoint.service.is_none() => self.take_frame(id, &descriptor),
            Some(Code::Reserve) => {
                endpoint.awaited_reservations = endpoint.awaited_reservations.saturating_sub(1);
                self.reserve(id, &descriptor)
            }
            Some(Code::Unreserve) => {
                let (token, objects) =
                    (endpoint.extension.key.get() as u32, &mut self.station.objects);
                if let Some(work) = objects.take_reserved(id, token) {
                    objects.complete(&work, Status::Flushed, datapath);
                }
                Err(Status::Ok)
            }
            Some(code) => self.submit(now, id, code, &descriptor),
            None => Err(Status::UnsupportedOperation),
        };
        if let Err(status) = taken {
            let kind = match code {
                Some(Code::Write) => Kind::Write,
                Some(Code::Read) => Kind::Read,
                _ => Kind::Signal,
            };
            self.station.count_end(kind, status, 0);
            self.station.objects.answer(id, descriptor.request.get(), status, datapath);
            self.start_rest(now, id, true);
        }
    }

    /// Like `accept`, but with no bytes there need be no region.
    #[inline(never)]
    fn accept_as(
        &mut self,
        id: Id<Endpoint>,
        descriptor: &Descriptor,
        kind: Kind,
    ) -> Result<Work, Status> {
        let objects = &mut self.station.objects;
        if kind != Kind::Signal
            && (descriptor.len_bytes != 0 || descriptor.operation == queue::Operation::Send as u8)
        {
            return Ok(Work {
                kind,
                ..objects.accept(id, objects.endpoints[id].owner, descriptor)?
            });
        }
        let mut work =
            Work { request: descriptor.request.get(), endpoint: id, kind, ..Work::default() };
        work.extras.set_has_no_region(true);
        Ok(work)
    }

    fn take_frame(&mut self, id: Id<Endpoint>, descriptor: &Descriptor) -> Result<(), Status> {
        RAW_FRAME_BYTES
            .contains(&descriptor.len_bytes.get())
            .then_some(())
            .ok_or(Status::BadLength)?;
        let work = self.accept_as(id, descriptor, Kind::Plain)?;
        self.raw_frames.push(work);
        Ok(())
    }

    fn reserve(&mut self, id: Id<Endpoint>, descriptor: &Descriptor) -> Result<(), Status> {
        let Endpoint { extension, flags, .. } = self.station.objects.endpoints[id];
        let token = extension.key.get() as u32;
        if !flags.host_matches() {
            return Err(Status::UnsupportedOperation);
        }
        if token == 0 || self.station.objects.reservation(id, token).token != 0 {
            return Err(Status::Internal);
        }
        let work = self.accept_as(id, descriptor, Kind::Reserved)?;
        *self.station.objects.reservation(id, token) = Reservation { token, work };
        Ok(())
    }

    fn submit(
        &mut self,
        now: Instant,
        id: Id<Endpoint>,
        code: queue::Operation,
        descriptor: &Descriptor,
    ) -> Result<(), Status> {
        let (endpoint, handles) =
            (&self.station.objects.endpoints[id], &mut self.station.objects.address_handles);
        let (mut operation, kind) =
            operation_of(code, descriptor, endpoint).ok_or(Status::UnsupportedOperation)?;
        let Endpoint {
            job, owner, tenant, mailbox: from, not_ready_retries, service, mode, ..
        } = *endpoint;
        let (handle, to) =
            match handles.get_mut(descriptor.address_handle).map(|(id, it)| (id, *it)) {
                Some((handle, to)) if to.owner.0 & !ABSOLUTE == owner.0 => (handle, to),
                // It was posted in time, but was still in its queue.
                None if handles.was_destroyed(descriptor.address_handle) => {
                    return Err(Status::Flushed);
                }
                _ => return Err(Status::InvalidAddressHandle),
            };
        let ip = self.sender.ip_of(to.peer);
        if endpoint.management != 0 {
            self.station.stamp_management(id, (ip, to.mailbox.index), &mut operation)?;
        } else if !self.station.check_partition(id, ip, Direction::Sent) {
            return Err(Status::Partitioned);
        }
        operation.is_to_absolute = to.owner != owner;
        let service = service.unwrap_or_default();
        let is_one_packet = kind == Kind::Atomic
            || kind == Kind::Message && (service == Service::Srd || mode == Mode::Uud);
        if is_one_packet && descriptor.len_bytes.get() > self.sender.settings().payload_mtu.into() {
            return Err(Status::BadLength);
        }
        let mut work =
            Work { address_handle: Some(handle), ..self.accept_as(id, descriptor, kind)? };
        work.extras.set_is_unhurried(DescriptorFlags(descriptor.flags).is_unhurried());
        let (peer, to, len_bytes) = (to.peer, to.mailbox, work.len_bytes);
        let send = Send { peer, job, tenant, service, from, to, len_bytes, not_ready_retries };
        if !self.sender.submit_operation(now, &send, &operation, work) {
            self.station.objects.let_go(&work);
            return Err(Status::Internal);
        }
        self.station.objects.endpoints[id].unfinished_sends += 1;
        Ok(())
    }

    /// Completes what the transport has finished.
    #[inline(never)]
    pub(crate) fn complete_sends(&mut self, datapath: &mut impl Datapath) {
        while let Some((work, result)) = self.sender.poll_completion() {
            let status = result
                .map_or_else(|failure| self.note_failure(&work, failure, datapath), |_| Status::Ok);
            self.station.complete_any_send(&work, status, datapath);
        }
    }

    #[cold]
    #[inline(never)]
    fn note_failure(
        &mut self,
        work: &Work,
        failure: Failure,
        datapath: &mut impl Datapath,
    ) -> Status {
        let (objects, now) = (&self.station.objects, datapath.now());
        let status = status_of(failure, objects.endpoints[work.endpoint].service);
        let Some(to) = work.address_handle else {
            // A peer's read. Unless the peer has been told, its return direction now has a hole.
            if failure != Failure::PathMtu {
                let inbox = &mut Endpoints {
                    station: &mut self.station,
                    sender: &mut self.sender,
                    datapath,
                };
                self.receiver.abort(now, work.request as u16, inbox);
            }
            return status;
        };
        let peer = self.sender.address_of(objects.address_handles[to].peer);
        let (event, arguments) = match (peer.ip.is_ipv6(), peer.ip.words()) {
            (false, [.., ip]) => (Event::SendsFailed, [ip, status as u32, 0, 0]),
            (true, [_, b, c, d]) => (Event::Ipv6SendsFailed, [status as u32, b, c, d]),
        };
        let is_news = arguments != self.logged_failure.0 || now >= self.logged_failure.1;
        if is_news && !matches!(status, Status::Deferred | Status::Again) {
            self.logged_failure = (arguments, now.after(LOG_REPEAT_NS));
            log(event, arguments, datapath);
            if matches!(status, Status::Unresponsive | Status::Unreachable) {
                self.station.raise(EventKind::PeerUnresponsive, Some(peer), None, datapath);
            }
        }
        status
    }
}
