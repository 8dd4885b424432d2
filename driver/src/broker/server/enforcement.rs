//! Makes the device's jobs, keys and partitions match the policy, and reads back what it has counted.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use uenic_firmware_iface::admin::{DestroyJob, QueryJob, SetJob};
use uenic_firmware_iface::jobs::JobReport;
use zerocopy::FromBytes;

use super::books::Tenants;
use super::folder::{FileId, Folder};
use super::rulebook::Rulebook;
use crate::device::shared::Shared;
use crate::policy::{BROKERS_JOB, DEFAULT_PARTITION, Policy, Settings};
use crate::{Device, Error, JobKeys, Result};

/// No rule has this key, so a job in it reaches nobody.
const NO_PARTITION: u16 = 0;
/// Beside the state file.
const LEASES_FILE: &str = "leases.json";

pub(super) struct Enforcer {
    device: Device,
    folder: Arc<Folder>,
    /// Keeps the packet numbers that have been leased to the device's cipher.
    leases: PathBuf,
    jobs: BTreeMap<u32, Installed>,
    /// Stored jobs that the device would not take at the start, each with the reason.
    unusable: BTreeMap<u32, String>,
    rules: Rulebook,
}

/// A job in the firmware's table.
#[derive(Default)]
struct Installed {
    /// Its most contexts, and its partition.
    terms: (u32, u16),
    /// Of its descriptor. The broker's own job has none.
    file: Option<FileId>,
    keys: Option<JobKeys>,
    context_refusals: u64,
}

impl Enforcer {
    pub(super) fn start(
        device: Device,
        folder: Arc<Folder>,
        settings: &Settings,
        policy: &mut Policy,
    ) -> Result<Self> {
        folder.remove_jobs_but(|job| policy.job(job).is_ok());
        let (jobs, unusable) = Default::default();
        let leases = settings.state.with_file_name(LEASES_FILE);
        let mut enforcer =
            Self { device, folder, leases, jobs, unusable, rules: Rulebook::default() };
        enforcer.enforce_partitions(policy)?;
        for job in policy.jobs().map(|job| job.id) {
            if let Err(error) = enforcer.install(job, policy) {
                enforcer.device.shared.healthy()?;
                enforcer.uninstall(job);
                enforcer.unusable.insert(job, format!("job {job} is out of use: {error}"));
            }
        }
        Ok(enforcer)
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = &str> {
        self.unusable.values().map(String::as_str)
    }

    pub(super) fn check_usable(&self, job: u32) -> Result<()> {
        self.unusable.get(&job).cloned().map_or(Ok(()), |why| Err(Error::Unsupported(why)))
    }

    pub(super) fn descriptor_of(&self, job: u32) -> Result<OwnedFd> {
        self.check_usable(job)?;
        self.folder.open_job(job)
    }

    pub(super) fn job_of(&self, file: FileId) -> Option<u32> {
        self.jobs.iter().find(|(_, job)| job.file == Some(file)).map(|(&id, _)| id)
    }

    /// Sends only what has changed.
    pub(super) fn enforce(&mut self, policy: &mut Policy, tenants: &mut Tenants) -> Result<()> {
        let brokers = tenants.any_in(BROKERS_JOB).then_some(BROKERS_JOB);
        let wanted: Vec<_> = brokers.into_iter().chain(policy.jobs().map(|job| job.id)).collect();
        let known = self.jobs.keys().chain(self.unusable.keys()).copied();
        for job in known.filter(|job| !wanted.contains(job)).collect::<Vec<_>>() {
            tenants.dismiss(|its| its == job, &format!("job {job} has been destroyed"), policy);
            self.uninstall(job);
            self.unusable.remove(&job);
            self.folder.remove_job(job);
        }
        self.enforce_partitions(policy)?;
        for job in wanted {
            if !self.unusable.contains_key(&job) {
                self.install(job, policy)?;
            }
        }
        Ok(())
    }

    fn install(&mut self, job: u32, policy: &Policy) -> Result<()> {
        let spec = policy.job(job).ok();
        let contexts = policy.context_allowance(job).and_then(|most| u32::try_from(most).ok());
        let terms = (contexts.unwrap_or(u32::MAX), partition_of(job, policy));
        let before = self.jobs.get(&job).map(|it| it.terms);
        // One entry is kept for the broker's own, so that a manager can always look.
        let room = self.device.shared.limits.jobs.get() as usize - 1;
        if before.is_none() && spec.is_some() && self.jobs.range(BROKERS_JOB + 1..).count() >= room
        {
            return Err(Error::Unsupported(format!(
                "the device's job table is full at {room} entries; destroy a job first"
            )));
        }
        if before != Some(terms) {
            set_job(&self.device.shared, job, terms)?;
        }
        let installed = self.jobs.entry(job).or_default();
        installed.terms = terms;
        if let Some(keys) = spec.and_then(|spec| spec.keys.as_ref())
            && installed.keys.as_ref() != Some(keys)
        {
            self.device.set_job_keys(job, keys, Some(&self.leases))?;
            installed.keys = Some(keys.clone());
        }
        if spec.is_some() && installed.file.is_none() {
            installed.file = Some(self.folder.keep_job(job)?);
        }
        Ok(())
    }

    fn uninstall(&mut self, job: u32) {
        let Some(installed) = self.jobs.remove(&job) else { return };
        self.device.shared.insist(&DestroyJob { job: job.into() });
        if installed.keys.is_some() {
            self.device.remove_job_keys(job);
        }
    }

    fn enforce_partitions(&mut self, policy: &Policy) -> Result<()> {
        let keys =
            self.jobs.iter().map(|(&job, it)| (job, (it.terms.1, partition_of(job, policy))));
        let (keys, device) = (keys.collect(), &self.device.shared);
        self.rules.enforce(device, policy, &keys, |job, key| {
            let installed = self.jobs.entry(job).or_default();
            let terms = (installed.terms.0, key);
            set_job(device, job, terms).map(|()| installed.terms = terms)
        })
    }

    pub(super) fn observe(&mut self, policy: &mut Policy) {
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.observe_job(job, policy);
        }
    }

    /// A device that has failed leaves the counts as they were.
    pub(super) fn observe_job(&mut self, job: u32, policy: &mut Policy) {
        let Some(installed) = self.jobs.get_mut(&job) else { return };
        let Ok(Ok(body)) = self.device.shared.ask(&QueryJob { job: job.into() }) else { return };
        let (report, _) = JobReport::read_from_prefix(&body).expect("it fits in a reply");
        let refusals = report.context_refusals.get();
        let before = std::mem::replace(&mut installed.context_refusals, refusals);
        policy.observe_contexts(job, report.contexts.get().into(), refusals.saturating_sub(before));
        let (sent, received) = (report.violations_sent.get(), report.violations_received.get());
        policy.observe_violations(job, sent, received);
    }
}

fn partition_of(job: u32, policy: &Policy) -> u16 {
    let key = policy.job(job).map_or(Some(DEFAULT_PARTITION), |spec| policy.partition_of(spec));
    key.unwrap_or(NO_PARTITION)
}

fn set_job(device: &Shared, job: u32, (contexts, partition): (u32, u16)) -> Result<()> {
    let (contexts, partition) = (contexts.into(), partition.into());
    device.run(&SetJob { job: job.into(), contexts, partition, reserved: 0.into() })
}
