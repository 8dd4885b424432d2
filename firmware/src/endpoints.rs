//! An endpoint's life: its making, its states and its end, and the events that come of them.

use core::mem::offset_of;

use uenic_firmware_iface::admin::{self, AdminStatus, EndpointFlags, EndpointState, Hold};
use uenic_firmware_iface::event::{self, EventKind};
use uenic_firmware_iface::log::Event;
use uenic_firmware_iface::management::JOB as MANAGEMENT_JOB;
use uenic_firmware_iface::queue::Descriptor;
use uenic_firmware_iface::{Doorbell, Handle, Slot};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::envelope::HostAddress;
use uenic_transport::{Mailbox, Mode, Service};
use zerocopy::IntoBytes;

use crate::admin::{Outcome, check_queue, checked_mailbox, require, unless_busy};
use crate::holds::Flow;
use crate::management::MANAGEMENT;
use crate::objects::{ABSOLUTE, Endpoint};
use crate::withdrawal::Withdrawal;
use crate::work_queue::WorkQueue;
use crate::{Datapath, Firmware, Station, log};

impl Endpoint {
    fn set_state(&mut self, state: EndpointState) {
        let is_relative = !self.flags.is_absolute();
        let sends_plain = is_relative && matches!(self.mode, Mode::Rud | Mode::Rudi);
        self.state = state;
        self.plain_service =
            self.service.filter(|_| sends_plain && state == EndpointState::ReadyToSend);
        self.takes_plain = state.is_reachable() && !self.flags.host_matches();
        self.owes_drained_event = state == EndpointState::SendsDrained;
    }
}

impl<S: Storage> Station<S> {
    #[inline(never)]
    pub(crate) fn raise(
        &mut self,
        kind: EventKind,
        peer: Option<HostAddress>,
        endpoint: Option<Id<Endpoint>>,
        datapath: &mut impl Datapath,
    ) {
        let slot = self.events as usize % event::DEPTH;
        self.events = self.events.wrapping_add(1);
        let event = event::Event {
            ip: peer.map_or([0; _], |peer| peer.octets()),
            port: peer.map_or(0, |peer| peer.port).into(),
            kind: kind as u8,
            reserved: 0,
            endpoint: endpoint.map(|id| self.objects.endpoints.handle_of(id)).unwrap_or_default(),
            check: self.events.into(),
            number: self.events.into(),
        };
        let offset = admin::EVENTS_OFFSET + slot * size_of::<event::Event>();
        let address = self.admin_address + offset as u64;
        datapath.publish(address + offset_of!(event::Event, check) as u64, event.check.as_bytes());
        datapath.publish(address, event.as_bytes());
        datapath.interrupt(admin::VECTOR);
    }

    /// In place of a fetch from a draining endpoint's send queue.
    #[cold]
    pub(crate) fn watch_draining(&mut self, id: Id<Endpoint>, datapath: &mut impl Datapath) {
        let endpoint = &mut self.objects.endpoints[id];
        // While the queue is awake, each completion leads here again.
        endpoint.sends.ring();
        let is_drained = endpoint.unfinished_sends == 0 && !endpoint.sends.is_fetching();
        if is_drained && core::mem::take(&mut endpoint.owes_drained_event) {
            self.raise(EventKind::SendsDrained, None, Some(id), datapath);
        }
    }
}

impl<S: Storage> Firmware<S> {
    pub(crate) fn find_endpoint(&mut self, handle: Handle) -> Result<Id<Endpoint>, AdminStatus> {
        self.station.objects.endpoints.find(handle).ok_or(AdminStatus::IllegalParameter)
    }

    pub(crate) fn create_endpoint(
        &mut self,
        command: &admin::CreateEndpoint,
        datapath: &mut impl Datapath,
    ) -> Outcome {
        let service = admin::Service::from_code(command.service).filter(|&it| self.offers(it));
        let (service, mode) = match service.ok_or(AdminStatus::Unsupported)? {
            admin::Service::Rud => (Some(Service::Uet), Mode::Rud),
            admin::Service::Rod => (Some(Service::Uet), Mode::Rod),
            admin::Service::Rudi => (Some(Service::Uet), Mode::Rudi),
            admin::Service::Uud => (Some(Service::Uet), Mode::Uud),
            admin::Service::Srd => (Some(Service::Srd), Mode::Rud),
            admin::Service::Raw => (None, Mode::Rud),
        };
        let (objects, flags) = (&mut self.station.objects, EndpointFlags(command.flags));
        let owner = self.station.jobs.owner(command.job, command.process)?;
        let mailbox = checked_mailbox(command.pid.get(), command.index.get(), command.key)?;
        check_queue::<Descriptor>(command.send_address.get(), command.send_depth_log2)?;
        check_queue::<Descriptor>(command.receive_address.get(), command.receive_depth_log2)?;
        require(command.not_ready_retries <= admin::RETRY_FOREVER)?;
        let is_open = flags.is_absolute() || service.is_none() || command.management.get() != 0;
        if is_open && datapath.domain_of(command.job.get()) != 0 {
            return Err(AdminStatus::Keyed);
        }
        require(service == Some(Service::Uet) || !flags.host_matches())?;
        let completion_queue = objects
            .completion_queues
            .find(command.completion_queue)
            .ok_or(AdminStatus::IllegalParameter)?;
        require(objects.completion_queues[completion_queue].owner == owner.of_queues())?;
        // Whole frames could name any job.
        require(service.is_some() || owner.tenant().is_none())?;
        let (job, management) = (command.job.get(), command.management.get());
        let (job, space) = match management {
            0 => (job, if flags.is_absolute() { ABSOLUTE } else { job }),
            _ => require(mode == Mode::Uud && mailbox.pid == 0)
                .map(|()| (MANAGEMENT_JOB, MANAGEMENT))?,
        };
        unless_busy(match service {
            Some(service) => {
                objects.raw.is_some()
                    || objects.look_up(service, space, mailbox.pid, mailbox.index).is_some()
            }
            None => !objects.endpoints.is_empty(),
        })?;
        let endpoint = Endpoint {
            service,
            job,
            owner,
            tenant: owner.tenant(),
            space,
            management,
            mailbox,
            not_ready_retries: Some(command.not_ready_retries)
                .filter(|&retries| retries != admin::RETRY_FOREVER),
            completion_queue,
            sends: WorkQueue::new::<Descriptor>(
                command.send_address.get(),
                command.send_depth_log2,
            ),
            receives: WorkQueue::new::<Descriptor>(
                command.receive_address.get(),
                command.receive_depth_log2,
            ),
            mode,
            flags,
            eager_limit_bytes: command.eager_limit_bytes.get(),
            ..Endpoint::default()
        };
        let id = objects.endpoints.insert(command.handle, endpoint)?;
        if service != Some(Service::Srd) {
            objects.endpoints[id].set_state(EndpointState::ReadyToSend);
        }
        if flags.is_parked() {
            let Endpoint { sends, receives, .. } = &mut objects.endpoints[id];
            sends.park();
            receives.park();
        }
        objects.completion_queues[completion_queue].endpoints += 1;
        objects.set_listed(id, true);
        self.station.jobs.count_endpoint(owner.tenant(), true);
        let (slot, pid, index) = (id.index() as u32, mailbox.pid.into(), mailbox.index.into());
        log(Event::EndpointCreated, [slot, job, pid, index], datapath);
        Ok(())
    }

    pub(crate) fn destroy_endpoint(
        &mut self,
        handle: Handle,
        datapath: &mut impl Datapath,
    ) -> Outcome {
        let id = self.find_endpoint(handle)?;
        self.remove_endpoint(id, datapath);
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn remove_endpoint(&mut self, id: Id<Endpoint>, datapath: &mut impl Datapath) {
        self.withdraw_all(id, Withdrawal::Destroyed(id), datapath);
        let objects = &mut self.station.objects;
        objects.holds.release_all(id);
        objects.set_listed(id, false);
        self.station.jobs.count_endpoint(objects.endpoints[id].tenant, false);
        objects.queue_of(id).endpoints -= 1;
        objects.endpoints.remove(id);
        log(Event::EndpointDestroyed, [id.index() as u32, 0, 0, 0], datapath);
        self.forget_fetches(Doorbell::Send(id.index() as Slot));
        self.forget_fetches(Doorbell::Receive(id.index() as Slot));
    }

    /// Ends all that an endpoint holds.
    #[inline(never)]
    fn withdraw_all(&mut self, id: Id<Endpoint>, how: Withdrawal, datapath: &mut impl Datapath) {
        self.withdraw(how, datapath);
        let station = &mut self.station;
        while let share = &mut station.objects.endpoints[id].posted
            && let Some(work) =
                station.objects.posted.pop(id, share, 0).or_else(|| self.raw_frames.pop())
        {
            station.withdraw(how, (&work, None), datapath);
        }
        for slot in 0..station.objects.reservations_each() as u32 {
            let reservation = core::mem::take(station.objects.reservation(id, slot));
            if reservation.token != 0 {
                station.withdraw(how, (&reservation.work, None), datapath);
            }
        }
    }

    pub(crate) fn modify_endpoint(
        &mut self,
        command: &admin::ModifyEndpoint,
        datapath: &mut impl Datapath,
    ) -> Outcome {
        let id = self.find_endpoint(command.handle)?;
        let next = EndpointState::from_code(command.state).ok_or(AdminStatus::IllegalParameter)?;
        let endpoint = &mut self.station.objects.endpoints[id];
        require(endpoint.service.is_some() && endpoint.state.may_become(next))?;
        endpoint.sends.restart();
        if next == EndpointState::Reset {
            endpoint.receives.restart();
        }
        self.enter(id, next, datapath);
        Ok(())
    }

    fn enter(&mut self, id: Id<Endpoint>, state: EndpointState, datapath: &mut impl Datapath) {
        self.station.objects.endpoints[id].set_state(state);
        if matches!(state, EndpointState::Reset | EndpointState::Error) {
            self.withdraw_all(id, Withdrawal::Flushed(id), datapath);
        }
        self.station.attention.add(Doorbell::Send(id.index() as Slot));
        self.station.attention.add(Doorbell::Receive(id.index() as Slot));
    }

    /// The host wrote an impossible index, so nothing more is taken from that queue.
    #[cold]
    #[inline(never)]
    pub(crate) fn handle_broken_queue(
        &mut self,
        doorbell: Doorbell,
        index: u32,
        datapath: &mut impl Datapath,
    ) {
        self.station.counters.queue_errors += 1;
        log(Event::QueueBroken, [doorbell.number().into(), index, 0, 0], datapath);
        let (slot, state, kind) = match doorbell {
            Doorbell::Send(slot) => (slot, EndpointState::SendsFailed, EventKind::SendQueueBroken),
            Doorbell::Receive(slot) => (slot, EndpointState::Error, EventKind::ReceiveQueueBroken),
            Doorbell::Admin | Doorbell::Arm(_) => return,
        };
        let Some(id) = self.station.objects.endpoints.in_slot(slot) else { return };
        if self.station.objects.endpoints[id].state.is_reachable() {
            self.enter(id, state, datapath);
        }
        self.station.raise(kind, None, Some(id), datapath);
    }

    pub(crate) fn hold_back(&mut self, command: &admin::HoldBack) -> Outcome {
        let id = self.find_endpoint(command.handle)?;
        let peer = HostAddress::from_octets(command.ip, command.port.get());
        let from = Mailbox { pid: command.pid.get(), index: command.index.get(), key: 0 };
        let (flow, objects) = (Flow::new(peer, &from, id), &mut self.station.objects);
        let (tenant, holds) = (objects.endpoints[id].tenant, &mut objects.holds);
        let hold = u8::try_from(command.hold.get()).ok().and_then(Hold::from_code);
        let exception = match hold.ok_or(AdminStatus::IllegalParameter)? {
            Hold::Nothing => {
                holds.release(&flow);
                return Ok(());
            }
            Hold::All => None,
            Hold::AllBut => Some(command.token.get()),
        };
        holds.hold(flow, tenant, exception).then_some(()).ok_or(AdminStatus::NoResources)
    }
}
