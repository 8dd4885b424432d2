//! The job table, which only the device's owner writes, and the end of a job or a process.

use uenic_firmware_iface::admin::{self, AdminStatus};
use uenic_firmware_iface::jobs::{DEFAULT_PARTITION, JobReport};
use uenic_firmware_iface::management;
use uenic_transport::Instant;
use uenic_transport::sender::{Share, Tenant};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::ses::MAX_JOB;
use zerocopy::little_endian::{U16, U32};

use crate::admin::{Outcome, require};
use crate::withdrawal::Withdrawal;
use crate::{Datapath, Firmware, Profile};

/// Whose an object is, in one word, so that one comparison admits a descriptor: a JobID of the
/// device's owner, or a tenant's place in the job table and its process.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Owner(pub(crate) u32);

impl Owner {
    const TENANT: u32 = 1 << 30;
    /// The bits that tell one tenant's job from all others.
    const JOB_MASK: u32 = 0x7FFF_0000;
    const PROCESS_MASK: u32 = 0xFFFF;

    fn of_tenant(share: Id<Share>, process: u16) -> Self {
        Self(Self::TENANT | (share.index() as u32) << 16 | u32::from(process))
    }

    pub(crate) fn tenant(self) -> Tenant {
        (self.0 & Self::TENANT != 0).then(|| Id::at(((self.0 ^ Self::TENANT) >> 16) as u16))
    }

    /// Whose completion queues it may use. The device's owner has them for all its jobs.
    pub(crate) fn of_queues(self) -> Self {
        if self.tenant().is_some() { self } else { Self::default() }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Job {
    /// `None` while its place is free.
    id: Option<u32>,
    pub(crate) partition: u16,
    pub(crate) endpoints: u16,
    /// When it will have made up for the time that its frames [held others up](crate::patience).
    pub(crate) paid_up_at: Instant,
    /// By [`Direction`](crate::partitions::Direction).
    pub(crate) violations: [u64; 2],
}

/// Each job has the place of its share of the sender. The first stands for the device's owner.
pub(crate) struct Jobs<S: Storage> {
    jobs: S::Array<Job>,
    /// How many have endpoints.
    active: u16,
}

impl<S: Storage> Jobs<S> {
    pub(crate) fn new(storage: &mut S, profile: &Profile) -> Self {
        let job = Job { partition: DEFAULT_PARTITION, ..Job::default() };
        Self { jobs: storage.array(usize::from(profile.sender.shares) + 1, |_| job), active: 0 }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.jobs.len() - 1
    }

    #[inline(always)]
    pub(crate) fn of(&self, tenant: Tenant) -> &Job {
        tenant.unwrap_or_default().of(&self.jobs)
    }

    pub(crate) fn of_mut(&mut self, tenant: Tenant) -> &mut Job {
        tenant.unwrap_or_default().of_mut(&mut self.jobs)
    }

    /// Whether more than one has endpoints.
    pub(crate) fn are_several(&self) -> bool {
        self.active > 1
    }

    /// Counts an endpoint that has been made, or else destroyed.
    pub(crate) fn count_endpoint(&mut self, tenant: Tenant, is_made: bool) {
        let (step, endpoints) = (if is_made { 1 } else { -1 }, &mut self.of_mut(tenant).endpoints);
        *endpoints = endpoints.wrapping_add_signed(step);
        if *endpoints == is_made.into() {
            self.active = self.active.wrapping_add_signed(step);
        }
    }

    #[inline(never)]
    fn find(&self, job: U32) -> Result<Id<Share>, AdminStatus> {
        let place = self.jobs.iter().position(|it| it.id == Some(job.get()));
        place.map(|place| Id::at(place as u16)).ok_or(AdminStatus::IllegalParameter)
    }

    /// Whose an object is that a command makes.
    #[inline(never)]
    pub(crate) fn owner(&self, job: U32, process: U16) -> Result<Owner, AdminStatus> {
        require(job.get() <= MAX_JOB)?;
        match process.get() {
            0 => Ok(Owner(job.get())),
            process => Ok(Owner::of_tenant(self.find(job)?, process)),
        }
    }
}

impl<S: Storage> Firmware<S> {
    pub(crate) fn set_job(
        &mut self,
        now: Instant,
        command: &admin::SetJob,
        datapath: &mut impl Datapath,
    ) -> Outcome {
        let (id, partition) = (command.job.get(), command.partition.get());
        require(id < management::JOB && partition <= management::MAX_PARTITION)?;
        let share = self.station.jobs.find(command.job).ok().or_else(|| self.sender.add_share());
        let share = share.ok_or(AdminStatus::NoResources)?;
        let job = self.station.jobs.of_mut(Some(share));
        let has_moved = job.id.is_some() && job.partition != partition;
        (job.id, job.partition) = (Some(id), partition);
        if has_moved {
            self.withdraw(Withdrawal::Barred, datapath);
        }
        self.sender.limit_contexts(now, share, command.contexts.get());
        Ok(())
    }

    pub(crate) fn report_job(&self, job: U32) -> Result<JobReport, AdminStatus> {
        let share = self.station.jobs.find(job)?;
        let (usage, [sent, received]) =
            (self.sender.usage(share), self.station.jobs.of(Some(share)).violations);
        Ok(JobReport {
            violations_sent: sent.into(),
            violations_received: received.into(),
            context_refusals: usage.context_refusals.into(),
            contexts: u32::from(usage.contexts).into(),
            peak_contexts: u32::from(usage.peak_contexts).into(),
            target_contexts: (self.receiver.contexts_of(job.get()) as u32).into(),
            messages: u32::from(usage.messages).into(),
        })
    }

    /// Destroys what one process has, or with none, the whole job.
    #[inline(never)]
    pub(crate) fn evict(
        &mut self,
        now: Instant,
        (job, process): (U32, Option<u16>),
        datapath: &mut impl Datapath,
    ) -> Outcome {
        require(process != Some(0))?;
        let share = self.station.jobs.find(job)?;
        let leaving = Owner::of_tenant(share, process.unwrap_or(0));
        let mask = Owner::JOB_MASK | process.map_or(0, |_| Owner::PROCESS_MASK);
        let leaves = |owner: Owner| owner.0 & mask == leaving.0;
        for id in self.station.objects.endpoints.ids() {
            if self.station.objects.endpoints.get(id).is_some_and(|it| leaves(it.owner)) {
                self.remove_endpoint(id, datapath);
            }
        }
        // Only those endpoints could use the rest.
        for id in self.station.objects.completion_queues.ids() {
            if self.station.objects.completion_queues.get(id).is_some_and(|it| leaves(it.owner)) {
                self.remove_completion_queue(id);
            }
        }
        for id in self.station.objects.regions.ids() {
            if self.station.objects.regions.get(id).is_some_and(|it| leaves(it.owner)) {
                self.station.objects.remove_region(id);
            }
        }
        for id in self.station.objects.address_handles.ids() {
            if self.station.objects.address_handles.get(id).is_some_and(|it| leaves(it.owner)) {
                self.remove_address_handle(id);
            }
        }
        if self.station.jobs.of(Some(share)).endpoints == 0 {
            self.sender.close_contexts_of(now, share);
        }
        if process.is_none() {
            self.sender.remove_share(share);
            *self.station.jobs.of_mut(Some(share)) = Job::default();
        }
        Ok(())
    }
}
