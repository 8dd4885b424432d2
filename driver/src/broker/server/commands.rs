//! Vets a tenant's admin commands. The firmware gets a copy, with the job and process filled in,
//! that names only the tenant's own handles and memory. A command that is not listed is refused.

use std::sync::Arc;

use uenic_firmware_iface::admin::{
    self, AdminStatus, BODY_BYTES, Command, CreateAddressHandle, CreateCompletionQueue,
    CreateEndpoint, EndpointFlags, Opcode, QueryJob, ReadTable, RegisterRegion, Service,
};
use uenic_firmware_iface::inspect::{InitiatorReport, NeighbourReport, Page, Table, TargetReport};
use uenic_firmware_iface::jobs::JobReport;
use uenic_firmware_iface::queue::{CompletionEntry, Descriptor, ENTRIES_OFFSET, MAX_DEPTH_LOG2};
use uenic_firmware_iface::{Counters, Handle, management};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::tenancy::{Object, Tenancy};
use crate::broker::not_for_tenants;
use crate::completion::queue::vector_of;
use crate::device::admin::Answer;
use crate::device::authority::Kind;
use crate::device::shared::Shared;
use crate::recovery::Parked;
use crate::{Error, Result};

/// The reply's body and any report, or the firmware's refusal.
pub(super) type Outcome = Result<Result<Vec<u8>, AdminStatus>>;

fn refuse<T>(what: &str) -> Result<T> {
    Err(not_for_tenants("", what))
}

fn read<C: Command>(arguments: &[u8]) -> Result<C> {
    C::read_from_bytes(arguments).map_err(|_| {
        let (opcode, len_bytes) = (C::OPCODE, arguments.len());
        Error::InvalidArgument(format!("{opcode:?} has {} bytes, not {len_bytes}", size_of::<C>()))
    })
}

fn queue_bytes<Entry>(depth_log2: u8) -> Result<u64> {
    match depth_log2 {
        0..=MAX_DEPTH_LOG2 => Ok((ENTRIES_OFFSET + (size_of::<Entry>() << depth_log2)) as u64),
        _ => Err(Error::InvalidArgument(format!("no queue has 2^{depth_log2} entries"))),
    }
}

pub(super) struct Vetting<'a> {
    pub(super) device: Arc<Shared>,
    pub(super) tenancy: &'a mut Tenancy,
    pub(super) has_partitions: bool,
}

impl Vetting<'_> {
    pub(super) fn run(&mut self, opcode: u8, bytes: &[u8]) -> Outcome {
        use Kind::*;
        let Some(opcode) = Opcode::from_code(opcode) else {
            return Ok(Err(AdminStatus::BadOpcode));
        };
        match opcode {
            Opcode::CreateCompletionQueue => self.create_completion_queue(read(bytes)?),
            Opcode::CreateEndpoint => self.create_endpoint(read(bytes)?),
            Opcode::RegisterRegion => self.register_region(read(bytes)?),
            Opcode::CreateAddressHandle => self.create_address_handle(read(bytes)?),
            Opcode::DestroyCompletionQueue => {
                self.destroy(CompletionQueue, read(bytes)?, |it: &admin::DestroyCompletionQueue| {
                    it.handle
                })
            }
            Opcode::DestroyEndpoint => {
                self.destroy(Endpoint, read(bytes)?, |it: &admin::DestroyEndpoint| it.handle)
            }
            Opcode::DeregisterRegion => {
                self.destroy(Region, read(bytes)?, |it: &admin::DeregisterRegion| it.handle)
            }
            Opcode::DestroyAddressHandle => {
                self.destroy(AddressHandle, read(bytes)?, |it: &admin::DestroyAddressHandle| {
                    it.handle
                })
            }
            Opcode::ModifyEndpoint => {
                self.on_object(Endpoint, &read(bytes)?, |it: &admin::ModifyEndpoint| it.handle)
            }
            Opcode::QueryEndpoint => {
                self.on_object(Endpoint, &read(bytes)?, |it: &admin::QueryEndpoint| it.handle)
            }
            Opcode::HoldBack => {
                self.on_object(Endpoint, &read(bytes)?, |it: &admin::HoldBack| it.handle)
            }
            Opcode::QueryRegion => {
                self.on_object(Region, &read(bytes)?, |it: &admin::QueryRegion| it.handle)
            }
            Opcode::ReadCounters => self.read_counters(),
            Opcode::ReadTable => self.read_table(read(bytes)?),
            _ => refuse(&format!("run the command {opcode:?}")),
        }
    }

    pub(super) fn parked(&self, queue: Handle) -> Result<Option<Parked>> {
        self.tenancy.check_handle(Kind::CompletionQueue, queue, true)?;
        self.device.parked(queue)
    }

    /// Any index will do: it leads only into the tenant's own rings.
    pub(super) fn resume(&self, restarts: u32, opcode: u8, bytes: &[u8]) -> Result<Option<Answer>> {
        let is_own = |kind, handle| self.tenancy.check_handle(kind, handle, true).is_ok();
        match Opcode::from_code(opcode) {
            Some(Opcode::ResumeCompletionQueue)
                if let command = read::<admin::ResumeCompletionQueue>(bytes)?
                    && is_own(Kind::CompletionQueue, command.handle) =>
            {
                self.device.ask_since(restarts, &command)
            }
            Some(Opcode::ResumeEndpoint)
                if let command = read::<admin::ResumeEndpoint>(bytes)?
                    && is_own(Kind::Endpoint, command.handle) =>
            {
                self.device.ask_since(restarts, &command)
            }
            // Another of its threads may have just destroyed the object.
            _ => Ok(Some(Err(AdminStatus::IllegalParameter))),
        }
    }

    fn pass(&self, command: &impl Command) -> Outcome {
        Ok(self.device.ask(command)?.map(Vec::from))
    }

    fn on_object<C: Command>(&self, kind: Kind, command: &C, handle: fn(&C) -> Handle) -> Outcome {
        self.tenancy.check_handle(kind, handle(command), true)?;
        self.pass(command)
    }

    fn destroy<C: Command>(&mut self, kind: Kind, command: C, handle: fn(&C) -> Handle) -> Outcome {
        let answer = self.on_object(kind, &command, handle)?;
        Ok(answer.inspect(|_| self.tenancy.set_object(kind, handle(&command), None)))
    }

    fn create(
        &mut self,
        kind: Kind,
        handle: Handle,
        command: &impl Command,
        object: Object,
    ) -> Outcome {
        self.tenancy.check_handle(kind, handle, false)?;
        Ok(self.pass(command)?.inspect(|_| self.tenancy.set_object(kind, handle, Some(object))))
    }

    fn lying_in(&self, ranges: &[(U64, u64)]) -> Result<Object> {
        let memory = ranges.iter().map(|&(iova, len)| self.tenancy.memory(iova.get(), len));
        Ok(Object { _memory: memory.collect::<Result<_>>()?, peer: None })
    }

    fn create_completion_queue(&mut self, mut command: CreateCompletionQueue) -> Outcome {
        let len_bytes = queue_bytes::<CompletionEntry>(command.depth_log2)?;
        let object = self.lying_in(&[(command.address, len_bytes)])?;
        (command.job, command.process) = (self.tenancy.job.into(), self.tenancy.id.pid.into());
        command.vector = (vector_of(&*self.device.nic, command.handle.index()) as u16).into();
        self.create(Kind::CompletionQueue, command.handle, &command, object)
    }

    fn create_endpoint(&mut self, mut command: CreateEndpoint) -> Outcome {
        let (pid, is_bound) = (self.tenancy.id.pid, !self.tenancy.seat.is_privileged());
        if command.service == Service::Raw as u8 {
            return refuse("have the raw queue");
        } else if is_bound && management::needs_privilege(&command) {
            return refuse("serve a management class, or reach beyond its job's partition");
        } else if is_bound && command.management != 0 && !self.has_partitions {
            // It could read the counters of every card, and of its own.
            return refuse("use management datagrams while the broker has no partitions");
        } else if is_bound && EndpointFlags(command.flags).is_absolute() && command.pid != pid {
            // All jobs share these addresses.
            return refuse(&format!("have an absolute address but at its own PID, {pid}"));
        }
        self.tenancy.check_handle(Kind::CompletionQueue, command.completion_queue, true)?;
        let object = self.lying_in(&[
            (command.send_address, queue_bytes::<Descriptor>(command.send_depth_log2)?),
            (command.receive_address, queue_bytes::<Descriptor>(command.receive_depth_log2)?),
        ])?;
        (command.job, command.process) = (self.tenancy.job.into(), pid.into());
        // What is sent to a parked endpoint never ends, and would call every update off.
        let mut flags = EndpointFlags(command.flags);
        flags.set_is_parked(false);
        command.flags = flags.0;
        self.create(Kind::Endpoint, command.handle, &command, object)
    }

    fn register_region(&mut self, mut command: RegisterRegion) -> Outcome {
        let object = match command.len_bytes.get() {
            0 => Object::default(),
            len_bytes => self.lying_in(&[(command.address, len_bytes)])?,
        };
        (command.job, command.process) = (self.tenancy.job.into(), self.tenancy.id.pid.into());
        self.create(Kind::Region, command.handle, &command, object)
    }

    fn create_address_handle(&mut self, mut command: CreateAddressHandle) -> Outcome {
        (command.job, command.process) = (self.tenancy.job.into(), self.tenancy.id.pid.into());
        let object = Object { peer: Some(command.ip), ..Object::default() };
        self.create(Kind::AddressHandle, command.handle, &command, object)
    }

    /// The device's counters would tell of other jobs' traffic.
    fn read_counters(&self) -> Outcome {
        let mut counters = Counters::default();
        if self.tenancy.seat.is_privileged() {
            counters = self.device.counters()?;
        } else if let Ok(body) = self.device.ask(&QueryJob { job: self.tenancy.job.into() })? {
            let (job, _) = JobReport::read_from_prefix(&body).expect("it fits in a reply");
            counters.tx_partition_viol = job.violations_sent.get();
            counters.rx_partition_viol = job.violations_received.get();
        }
        let report = counters.values().iter().flat_map(|value| value.to_le_bytes());
        Ok(Ok([0; BODY_BYTES].into_iter().chain(report).collect()))
    }

    fn read_table(&self, command: ReadTable) -> Outcome {
        let job = self.tenancy.job;
        let answer = self.device.inspect(Opcode::ReadTable, command.as_bytes())?;
        Ok(answer.and_then(|bytes| match Table::from_code(command.table) {
            Some(Table::Initiators) => Ok(sift(&bytes, |it: InitiatorReport| it.job == job)),
            Some(Table::Targets) => Ok(sift(&bytes, |it: TargetReport| it.job == job)),
            Some(Table::Neighbours) => {
                Ok(sift(&bytes, |it: NeighbourReport| self.tenancy.sends_to(it.ip)))
            }
            None => Err(AdminStatus::IllegalParameter),
        }))
    }
}

/// Leaves only the tenant's own entries in a page of a table, and nothing of earlier reports.
fn sift<Report: FromBytes>(answer: &[u8], is_own: impl Fn(Report) -> bool) -> Vec<u8> {
    let (mut page, _) = Page::read_from_prefix(answer).expect("it fits in a reply");
    let entries = answer[BODY_BYTES..].chunks_exact(size_of::<Report>());
    let own: Vec<_> = (entries.take(page.count.get() as usize))
        .filter(|bytes| Report::read_from_bytes(bytes).is_ok_and(&is_own))
        .collect();
    page.count = (own.len() as u32).into();
    [page.as_bytes(), &[0; BODY_BYTES - size_of::<Page>()], &own.concat()].concat()
}
