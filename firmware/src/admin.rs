//! Carries out admin commands. The host is not trusted, so every argument is checked.

use uenic_firmware_iface::admin::{
    self, AdminStatus, BODY_BYTES, Command, Limits, Opcode, Reply, Request,
};
use uenic_firmware_iface::log::{self as events, Event};
use uenic_firmware_iface::queue::{ENTRIES_OFFSET, MAX_DEPTH_LOG2, phase_at};
use uenic_transport::storage::Storage;
use uenic_transport::wire::data_overhead_bytes;
use uenic_transport::wire::ses::MAX_PID_OR_INDEX;
use uenic_transport::{Instant, Mailbox, Settings};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::link::Link;
use crate::work_queue::WorkQueue;
use crate::{Datapath, Firmware, log};

const PAYLOAD_MTUS: [u32; 4] = [1024, 2048, 4096, 8192];

pub(crate) type Outcome = Result<(), AdminStatus>;

pub(crate) struct Admin {
    pub(crate) requests: WorkQueue,
    address: u64,
    replies: u32,
    heartbeats: u32,
}

/// A request whose fields a core can load by whole words.
#[derive(FromBytes)]
#[repr(C, align(4))]
pub(crate) struct AlignedRequest(Request);

pub(crate) fn require(condition: bool) -> Outcome {
    if condition { Ok(()) } else { Err(AdminStatus::IllegalParameter) }
}

pub(crate) fn unless_busy(is_busy: bool) -> Outcome {
    if is_busy { Err(AdminStatus::Busy) } else { Ok(()) }
}

/// Checks that a queue's depth is allowed, and that it is aligned and does not wrap the address space.
pub(crate) fn check_queue<Entry>(address: u64, depth_log2: u8) -> Outcome {
    require(depth_log2 <= MAX_DEPTH_LOG2 && address.is_multiple_of(ENTRIES_OFFSET as u64))?;
    require(
        address.checked_add((ENTRIES_OFFSET + (size_of::<Entry>() << depth_log2)) as u64).is_some(),
    )
}

pub(crate) fn checked_mailbox(pid: u16, index: u16, key: U32) -> Result<Mailbox, AdminStatus> {
    require(pid.max(index) <= MAX_PID_OR_INDEX)?;
    Ok(Mailbox { pid, index, key: key.get() })
}

#[inline(always)]
fn arguments<C: Command + KnownLayout>(request: &Request) -> Result<&C, AdminStatus> {
    C::ref_from_bytes(&request.body[..size_of::<C>()]).map_err(|_| AdminStatus::IllegalParameter)
}

fn answer(results: &mut [u8; BODY_BYTES], value: impl IntoBytes + Immutable) -> Outcome {
    value.write_to_prefix(results).map_err(|_| AdminStatus::Unsupported)
}

impl<S: Storage> Firmware<S> {
    #[inline(never)]
    pub(crate) fn start_admin(&mut self, datapath: &impl Datapath) {
        if self.admin.is_some() {
            return;
        }
        let address = datapath.admin_address();
        if address != 0
            && address.is_multiple_of(ENTRIES_OFFSET as u64)
            && address.checked_add(admin::BLOCK_BYTES as u64).is_some()
        {
            let requests = WorkQueue::new::<Request>(address, admin::DEPTH_LOG2);
            self.station.admin_address = address;
            self.admin = Some(Admin { requests, address, replies: 0, heartbeats: 0 });
            self.next_heartbeat =
                self.next_heartbeat.min(datapath.now() + admin::HEARTBEAT_PERIOD_NS);
            self.next_chore = self.next_chore.min(self.next_heartbeat);
        }
    }

    /// Also called at the first poll, with or without a host.
    #[inline(never)]
    pub(crate) fn beat<D: Datapath>(&mut self, now: Instant, datapath: &mut D) {
        // Each open and close of the card restarts the firmware, which would soon fill the log.
        let is_first = self.next_heartbeat == Instant::AT_ONCE;
        if is_first && events::newest_code(datapath.retained()) != Event::Started as u32 {
            log(Event::Started, [self.context_capacity as u32, 0, 0, 0], datapath);
        }
        self.next_heartbeat = now + D::LONGEST_SLEEP_NS;
        self.retain_counters(datapath);
        if let Some(admin) = &mut self.admin {
            self.next_heartbeat = now + admin::HEARTBEAT_PERIOD_NS;
            admin.heartbeats = admin.heartbeats.wrapping_add(1);
            let address = admin.address + admin::HEARTBEAT_OFFSET as u64;
            datapath.publish(address, &admin.heartbeats.to_le_bytes());
        }
    }

    #[inline(never)]
    pub(crate) fn handle_command(
        &mut self,
        now: Instant,
        AlignedRequest(request): &AlignedRequest,
        datapath: &mut impl Datapath,
    ) {
        let Some(Admin { address, .. }) = self.admin else { return };
        let (mut body, area) = ([0; BODY_BYTES], address + admin::COUNTERS_OFFSET as u64);
        let outcome = self.execute(now, request, area, &mut body, datapath);
        let status = outcome.err().unwrap_or(AdminStatus::Ok);
        // Busy is how `Drain` says "not yet", and how the driver finds a free address.
        if !matches!(status, AdminStatus::Ok | AdminStatus::Busy) {
            log(Event::CommandRefused, [request.opcode.into(), status as u32, 0, 0], datapath);
        }
        self.review_ingress();
        let Some(admin) = &mut self.admin else { return };
        let phase = phase_at(admin.replies, admin::DEPTH_LOG2).into();
        let reply = Reply { body, id: request.id, status: status as u8, phase };
        let slot = (admin.replies % (1 << admin::DEPTH_LOG2)) as usize;
        admin.replies = admin.replies.wrapping_add(1);
        datapath.publish(
            admin.address + (admin::REPLIES_OFFSET + slot * size_of::<Reply>()) as u64,
            reply.as_bytes(),
        );
        datapath.interrupt(admin::VECTOR);
    }

    fn execute<D: Datapath>(
        &mut self,
        now: Instant,
        request: &Request,
        report_area: u64,
        results: &mut [u8; BODY_BYTES],
        datapath: &mut D,
    ) -> Outcome {
        match Opcode::from_code(request.opcode).ok_or(AdminStatus::BadOpcode)? {
            Opcode::QueryDevice => answer(results, self.limits()),
            Opcode::Configure => self.configure(arguments(request)?, datapath),
            Opcode::ReadCounters => {
                self.publish_counters(report_area, datapath);
                self.retain_counters(datapath);
                Ok(())
            }
            Opcode::Drain => {
                self.sender.drain();
                self.receiver.drain(now);
                self.retain_counters(datapath);
                unless_busy(!self.sender.is_empty() || !self.receiver.is_empty())
            }
            Opcode::QueryParameters => answer(results, self.parameters()),
            Opcode::SetParameters => {
                self.set_parameters(&arguments::<admin::SetParameters>(request)?.parameters)
            }
            Opcode::ReadTable => {
                let page = self.publish_table(now, report_area, arguments(request)?, datapath)?;
                answer(results, page)
            }
            Opcode::StartTap => {
                self.station.taps.start(arguments(request)?)?;
                datapath.set_mirror(self.station.taps.is_capturing());
                Ok(())
            }
            Opcode::PollTap => answer(results, self.station.taps.poll(now, arguments(request)?)?),
            Opcode::StopTap => {
                let tap = arguments::<admin::StopTap>(request)?.tap;
                let progress = self.station.taps.stop(now, tap)?;
                datapath.set_mirror(self.station.taps.is_capturing());
                answer(results, progress)
            }
            Opcode::CreateCompletionQueue => self.create_completion_queue(arguments(request)?),
            Opcode::DestroyCompletionQueue => self.destroy_completion_queue(
                arguments::<admin::DestroyCompletionQueue>(request)?.handle,
            ),
            Opcode::CreateEndpoint => self.create_endpoint(arguments(request)?, datapath),
            Opcode::DestroyEndpoint => self
                .destroy_endpoint(arguments::<admin::DestroyEndpoint>(request)?.handle, datapath),
            Opcode::ModifyEndpoint => self.modify_endpoint(arguments(request)?, datapath),
            Opcode::QueryEndpoint => {
                let handle = arguments::<admin::QueryEndpoint>(request)?.handle;
                answer(results, self.report_endpoint(handle)?)
            }
            Opcode::HoldBack => self.hold_back(arguments(request)?),
            Opcode::RegisterRegion => self.register_region(arguments(request)?),
            Opcode::DeregisterRegion => self
                .deregister_region(arguments::<admin::DeregisterRegion>(request)?.handle, datapath),
            Opcode::QueryRegion => {
                let regions = &mut self.station.objects.regions;
                let id = regions.find(arguments::<admin::QueryRegion>(request)?.handle);
                answer(results, U32::new(regions[id.ok_or(AdminStatus::IllegalParameter)?].changes))
            }
            Opcode::CreateAddressHandle => {
                self.create_address_handle(arguments(request)?, datapath)
            }
            Opcode::DestroyAddressHandle => self.destroy_address_handle(
                arguments::<admin::DestroyAddressHandle>(request)?.handle,
                datapath,
            ),
            Opcode::SetJob => self.set_job(now, arguments(request)?, datapath),
            Opcode::DestroyJob => {
                self.evict(now, (arguments::<admin::DestroyJob>(request)?.job, None), datapath)
            }
            Opcode::DestroyProcess => {
                let admin::DestroyProcess { job, process } = *arguments(request)?;
                self.evict(now, (job, Some(process.get())), datapath)
            }
            Opcode::QueryJob => {
                answer(results, self.report_job(arguments::<admin::QueryJob>(request)?.job)?)
            }
            Opcode::StageRule => self.station.partitions.stage(arguments(request)?),
            Opcode::CommitRules => {
                self.commit_rules(arguments::<admin::CommitRules>(request)?.commit, datapath)
            }
            Opcode::Quiesce => answer(results, self.quiesce(now, datapath)),
            Opcode::Resume => self.resume(now),
            Opcode::ResumeCompletionQueue => self.resume_completion_queue(arguments(request)?),
            Opcode::ResumeEndpoint => self.resume_endpoint(arguments(request)?),
        }
    }

    pub(crate) fn offers(&self, service: admin::Service) -> bool {
        service == admin::Service::Raw || !self.raw_only
    }

    fn limits(&self) -> Limits {
        let services = admin::Service::ALL.iter().filter(|&&service| self.offers(service));
        let size = |capacity: usize| U32::new(capacity as u32);
        Limits {
            services: services.map(|&service| 1 << service as u8).sum::<u32>().into(),
            endpoints: size(self.station.objects.endpoints.capacity()),
            completion_queues: size(self.station.objects.completion_queues.capacity()),
            regions: size(self.station.objects.regions.capacity()),
            address_handles: size(self.station.objects.address_handles.capacity()),
            contexts: size(self.context_capacity),
            reservations: size(self.station.objects.reservations_each()),
            jobs: size(if self.raw_only { 0 } else { self.station.jobs.capacity() }),
            partition_rules: size(self.station.partitions.capacity()),
        }
    }

    fn configure(&mut self, command: &admin::Configure, datapath: &mut impl Datapath) -> Outcome {
        unless_busy(!self.station.objects.endpoints.is_empty())?;
        let payload_mtu = command.payload_mtu.get();
        require(PAYLOAD_MTUS.contains(&payload_mtu))?;
        let link = Link::of(datapath, self.station.link.dscp());
        let overhead_bytes = data_overhead_bytes(link.port.ip.is_ipv6());
        require(payload_mtu as usize + overhead_bytes <= link.port.mtu_bytes.into())?;
        let settings = Settings {
            payload_mtu: payload_mtu as u16,
            window_bytes: self.sender.settings().window_bytes,
            unreachable_after_ns: command.unreachable_after_ns.get(),
            unresponsive_after_ns: command.unresponsive_after_ns.get(),
        };
        self.station.link = link;
        self.sender.configure(&settings, command.seed.get());
        self.receiver.configure(&settings);
        self.receiver.seed(command.seed.get() as u32);
        self.take_over(datapath.now(), command);
        Ok(())
    }
}
