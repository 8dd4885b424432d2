//! Who is a tenant and what each is charged for, from admission to eviction.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::Value;
use uenic_firmware::wire::ses::MAX_PID_OR_INDEX;
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::DestroyProcess;

use super::commands::Vetting;
use super::enforcement::Enforcer;
use super::folder::{FileId, Folder};
use super::relay::Relay;
use super::seat::Seat;
use super::tenancy::{Tenancy, TenantId};
use crate::device::authority::Kind;
use crate::device::event_ring::RawEvent;
use crate::device::options::DEFAULT_JOB;
use crate::device::shared::Shared;
use crate::policy::{BROKERS_JOB, Credentials, Order, Partitions, Policy, Resource, Settings};
use crate::{Device, Error, Result};

/// Those below are left to services at well-known addresses.
const PIDS: RangeInclusive<u16> = 64..=MAX_PID_OR_INDEX;

pub(super) struct Books {
    policy: Policy,
    tenants: Tenants,
    enforcer: Enforcer,
    bounds: [(Resource, u64); 2],
    last_pid: u16,
    /// Why nobody is admitted any more.
    closed_because: Option<String>,
}

pub(super) struct Applicant {
    pub(super) seat: Arc<Seat>,
    pub(super) who: Credentials,
    pub(super) job: Option<u32>,
    /// The file that it has shown as a job's descriptor, if it has shown one.
    pub(super) descriptor: Option<Option<FileId>>,
}

pub(super) struct Tenants {
    by_pid: BTreeMap<u16, Tenancy>,
    device: Arc<Shared>,
    relay: Arc<Relay>,
}

impl Tenants {
    fn get(&mut self, id: TenantId) -> Result<&mut Tenancy> {
        let tenancy = self.by_pid.get_mut(&id.pid).filter(|tenancy| tenancy.id == id);
        tenancy.ok_or_else(|| Error::DeviceFailed("the tenancy has ended".into()))
    }

    pub(super) fn any_in(&self, job: u32) -> bool {
        self.by_pid.values().any(|tenancy| tenancy.job == job)
    }

    /// Has the device let go of all that a tenant has. Only then may its memory go.
    fn silence(&self, tenancy: &Tenancy) {
        let (job, pid) = (tenancy.job, tenancy.id.pid);
        self.relay.disconnect(pid);
        // One that was never let in may be of a job that the device does not know.
        if tenancy.handles().next().is_some() {
            self.device.insist(&DestroyProcess { job: job.into(), process: pid.into() });
        }
    }

    fn evict(&mut self, id: TenantId, policy: &mut Policy) -> Option<Tenancy> {
        self.get(id).ok()?;
        let tenancy = self.by_pid.remove(&id.pid)?;
        self.silence(&tenancy);
        tenancy.handles().for_each(|(kind, handle)| self.device.release_handle(kind, handle));
        policy.release(id.client);
        Some(tenancy)
    }

    /// Evicts those of the jobs that `is_over` picks, and tells them why.
    pub(super) fn dismiss(
        &mut self,
        is_over: impl Fn(u32) -> bool,
        cause: &str,
        policy: &mut Policy,
    ) {
        let leaving = self.by_pid.values().filter(|tenancy| is_over(tenancy.job));
        for id in leaving.map(|tenancy| tenancy.id).collect::<Vec<_>>() {
            self.evict(id, policy).into_iter().for_each(|tenancy| tenancy.seat.dismiss(cause));
        }
    }
}

/// What all tenants together may have even if no limit is set, so that they cannot exhaust the
/// broker itself: the host's memory, and half the mappings that Linux allows a process by default.
fn bounds_of_this_host() -> [(Resource, u64); 2] {
    let host = rustix::system::sysinfo();
    let bytes = (host.totalram as u64).saturating_mul(host.mem_unit.into());
    [(Resource::PinnedBytes, bytes), (Resource::DmaMappings, 1 << 15)]
}

fn resource_of(kind: Kind) -> Resource {
    match kind {
        Kind::Endpoint => Resource::Endpoints,
        Kind::CompletionQueue => Resource::CompletionQueues,
        Kind::Region => Resource::Regions,
        Kind::AddressHandle => Resource::AddressHandles,
    }
}

fn cost_of_mapping(len_bytes: usize) -> [(Resource, u64); 2] {
    [(Resource::PinnedBytes, len_bytes as u64), (Resource::DmaMappings, 1)]
}

fn forbidden<T>(cause: String, remedy: &str) -> Result<T> {
    Err(Error::Forbidden { device: String::new(), cause, remedy: remedy.into() })
}

/// # Administration
impl Books {
    pub(super) fn open(
        device: &Device,
        settings: &Settings,
        folder: Arc<Folder>,
        relay: Arc<Relay>,
    ) -> Result<Self> {
        let mut policy = Policy::open(settings, &device.info().name)?;
        let enforcer = Enforcer::start(device.clone(), folder, settings, &mut policy)?;
        let device = Arc::clone(&device.shared);
        device.leave_unattended();
        let tenants = Tenants { by_pid: BTreeMap::new(), device, relay };
        let (bounds, last_pid) = (bounds_of_this_host(), *PIDS.end());
        Ok(Self { policy, tenants, enforcer, bounds, last_pid, closed_because: None })
    }

    pub(super) fn warning(&self) -> Option<String> {
        let all: Vec<_> =
            self.policy.warning().into_iter().chain(self.enforcer.warnings()).collect();
        (!all.is_empty()).then(|| all.join("; "))
    }

    fn check_open(&self) -> Result<()> {
        self.closed_because.clone().map_or(Ok(()), |cause| Err(Error::DeviceFailed(cause)))
    }

    /// Evicts everyone, for good.
    pub(super) fn close(&mut self, cause: &str) {
        let cause = self.closed_because.get_or_insert_with(|| cause.into());
        self.tenants.dismiss(|_| true, cause, &mut self.policy);
    }

    pub(super) fn obey(
        &mut self,
        order: Order,
        user: u32,
        is_administrator: bool,
    ) -> Result<Value> {
        self.check_open()?;
        // Anyone can ask, so a user costs the device only a look at that user's own jobs.
        let is_own = |&job: &u32| is_administrator || self.policy.may_use(job, user).is_ok();
        for job in self.policy.jobs().map(|job| job.id).filter(is_own).collect::<Vec<_>>() {
            self.enforcer.observe_job(job, &mut self.policy);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let Self { policy, tenants, enforcer, .. } = self;
        match is_administrator {
            true => policy.obey(order, user, now, &mut |policy| enforcer.enforce(policy, tenants)),
            false => policy.tell(&order, user, now),
        }
    }

    /// Takes up what has changed by itself: the device's counts, and its address.
    pub(super) fn review(&mut self) {
        if self.closed_because.is_none() {
            self.enforcer.observe(&mut self.policy);
            // What was in force stays so, and the next order or admission reports the cause.
            let _ = self.enforcer.enforce(&mut self.policy, &mut self.tenants);
        }
    }

    pub(super) fn descriptor_of(&self, job: u32, user: u32) -> Result<OwnedFd> {
        self.policy.may_use(self.policy.job(job)?.id, user)?;
        self.enforcer.descriptor_of(job)
    }

    pub(super) fn pass_on(&mut self, events: &[RawEvent]) {
        for tenancy in self.tenants.by_pid.values_mut() {
            events.iter().for_each(|&event| tenancy.offer(event));
        }
    }
}

/// # Admission
impl Books {
    /// Returns the tenant, its job, and its ends of its [line](Relay::connect).
    pub(super) fn admit(&mut self, applicant: Applicant) -> Result<(TenantId, u32, Vec<OwnedFd>)> {
        self.check_open()?;
        let (job, pid) = (self.job_for(&applicant)?, self.free_pid()?);
        self.enforcer.check_usable(job)?;
        let id = TenantId { pid, client: self.policy.admit(job, &applicant.who)? };
        let connected = self.tenants.relay.connect(pid);
        let (line, files) = connected.inspect_err(|_| self.policy.release(id.client))?;
        self.tenants.by_pid.insert(pid, Tenancy::new(id, job, applicant.seat, line));
        self.last_pid = pid;
        let enforced = self.enforcer.enforce(&mut self.policy, &mut self.tenants);
        enforced.map(|()| (id, job, files)).inspect_err(|_| drop(self.evict(id)))
    }

    fn job_for(&self, applicant: &Applicant) -> Result<u32> {
        let user = applicant.who.uid;
        match (applicant.descriptor, applicant.job) {
            (Some(file), wanted) => match file.and_then(|file| self.enforcer.job_of(file)) {
                Some(job) if wanted.is_none_or(|wanted| wanted == job) => Ok(job),
                Some(job) => {
                    forbidden(format!("the descriptor is job {job}'s"), "name no other job")
                }
                None => forbidden(
                    "the descriptor is not of a job that exists here".into(),
                    "if its job has been destroyed, start again in another",
                ),
            },
            (None, Some(job)) => self.policy.may_use(job, user).map(|()| job),
            (None, None) => {
                let may_use = |&job: &u32| self.policy.may_use(job, user).is_ok();
                let own: Vec<_> = self.policy.jobs().map(|job| job.id).filter(may_use).collect();
                match ([DEFAULT_JOB, BROKERS_JOB].into_iter().find(may_use), &own[..]) {
                    (Some(job), _) | (None, &[job]) => Ok(job),
                    (None, []) => forbidden(
                        format!("no job is open to user {user}"),
                        "have one made, with `uenic job create ID --user NAME`",
                    ),
                    (None, _) => forbidden(
                        format!("jobs {own:?} are open to user {user}"),
                        "choose one with --job or UENIC_JOB",
                    ),
                }
            }
        }
    }

    /// Goes round, so that a PID rests for as long as possible.
    fn free_pid(&self) -> Result<u16> {
        let mut pids = (self.last_pid + 1..=*PIDS.end()).chain(PIDS);
        pids.find(|pid| !self.tenants.by_pid.contains_key(pid)).ok_or_else(|| Error::Unavailable {
            device: String::new(),
            cause: format!("all {} PIDs are taken", PIDS.len()),
            remedy: "close the device in some process first".into(),
        })
    }

    /// If the tenant has memory, takes the device from it and returns true.
    pub(super) fn retire(&mut self, id: TenantId) -> bool {
        let tenancy = self.tenants.by_pid.get(&id.pid).filter(|it| it.id == id && it.has_memory());
        tenancy.inspect(|tenancy| self.tenants.silence(tenancy)).is_some()
    }

    /// The tenancy, with its memory, is for the caller to drop.
    pub(super) fn evict(&mut self, id: TenantId) -> Option<Tenancy> {
        let job = self.tenants.get(id).ok()?.job;
        self.enforcer.observe_job(job, &mut self.policy);
        let tenancy = self.tenants.evict(id, &mut self.policy);
        // Others may now have more contexts. A failure changes nothing, as in `review`.
        let _ = self.enforcer.enforce(&mut self.policy, &mut self.tenants);
        tenancy
    }
}

/// # A tenant's requests
impl Books {
    pub(super) fn tenancy(&mut self, id: TenantId) -> Result<&mut Tenancy> {
        self.tenants.get(id)
    }

    pub(super) fn charge_mapping(&mut self, id: TenantId, len_bytes: usize) -> Result<()> {
        self.tenants.get(id)?;
        let cost = cost_of_mapping(len_bytes);
        for ((resource, most), (_, asked)) in self.bounds.into_iter().zip(cost) {
            let held = self.policy.total(resource);
            if held.saturating_add(asked) > most {
                return Err(Error::Unavailable {
                    device: String::new(),
                    cause: format!(
                        "this host bears {resource}={most}; the tenants hold {held}, and {asked} more was asked for"
                    ),
                    remedy: "free some, or ask for less".into(),
                });
            }
        }
        self.policy.charge(id.client, &cost)
    }

    pub(super) fn uncharge_mapping(&mut self, id: TenantId, len_bytes: usize) {
        if self.tenants.get(id).is_ok() {
            self.policy.uncharge(id.client, &cost_of_mapping(len_bytes));
        }
    }

    pub(super) fn take_handle(&mut self, id: TenantId, kind: Kind) -> Result<Handle> {
        let (device, cost) = (Arc::clone(&self.tenants.device), [(resource_of(kind), 1)]);
        let tenancy = self.tenants.get(id)?;
        let handle = device.take_handle(kind)?;
        self.policy
            .charge(id.client, &cost)
            .inspect_err(|_| device.release_handle(kind, handle))?;
        tenancy.add_handle(kind, handle);
        Ok(handle)
    }

    pub(super) fn release_handle(
        &mut self,
        id: TenantId,
        kind: Kind,
        handle: Handle,
    ) -> Result<()> {
        self.tenants.get(id)?.remove_handle(kind, handle)?;
        self.tenants.device.release_handle(kind, handle);
        self.policy.uncharge(id.client, &[(resource_of(kind), 1)]);
        Ok(())
    }

    /// For one of the tenant's commands.
    pub(super) fn vetting(&mut self, id: TenantId) -> Result<Vetting<'_>> {
        let device = Arc::clone(&self.tenants.device);
        let tenancy = self.tenants.get(id)?;
        // A command must find the earlier posts taken.
        tenancy.line.pass_doorbells(&*device.nic);
        let has_partitions = *self.policy.partitions() != Partitions::Open;
        Ok(Vetting { device, tenancy, has_partitions })
    }
}
