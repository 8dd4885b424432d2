//! One broker's rules, and the questions that it puts to them.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::jobs::{BROKERS_JOB, Registry, no_such_job};
use super::ledger::Ledger;
use super::store::Store;
use super::{
    ClientId, Credentials, Group, JobSpec, Limits, Members, Partitions, Resource, Violations,
};
use crate::control::place::{ROOT, own_uid};
use crate::{Error, Result};

const EVERY_DEVICE_FILE: &str = "every-device.json";

/// Where a broker keeps its rules, and what it starts with.
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    pub(crate) state: PathBuf,
    partitions: Option<PathBuf>,
    pub(super) manager: Option<IpAddr>,
    pub(super) job_rest: Duration,
}

impl Settings {
    /// Twice as long as a peer goes on resending by default.
    pub const JOB_REST: Duration = Duration::from_secs(120);

    /// Keeps jobs, limits and partitions in the file `state`. Brokers whose files are in one folder
    /// share the limits for every device, in `every-device.json` there.
    pub fn new(state: impl Into<PathBuf>) -> Self {
        Self { state: state.into(), partitions: None, manager: None, job_rest: Self::JOB_REST }
    }

    /// Reads the partitions from `file` at the start. If it is missing, all are closed.
    pub fn partitions(self, file: impl Into<PathBuf>) -> Self {
        Self { partitions: Some(file.into()), ..self }
    }

    /// The port that `SELF` stands for in a partition file.
    pub fn manager(self, ip: IpAddr) -> Self {
        Self { manager: Some(ip), ..self }
    }

    /// How long the id of a destroyed job is refused. By default [`JOB_REST`](Self::JOB_REST).
    pub fn job_rest(self, job_rest: Duration) -> Self {
        Self { job_rest, ..self }
    }
}

pub(super) type LimitTree = BTreeMap<Group, Limits>;

/// What the state file holds.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct State {
    pub(super) jobs: Registry,
    /// A job's are with the job.
    pub(super) limits: LimitTree,
    pub(super) partitions: Partitions,
}

impl State {
    /// Refuses what no order could have made, since a broker would enforce something else.
    pub(super) fn checked(self, store: &Store) -> Result<Self> {
        match self.jobs.flaw().or_else(|| self.partitions.flaw()) {
            Some(flaw) => Err(store.damaged(&format!("at {flaw}"))),
            None => Ok(self),
        }
    }
}

#[derive(Default)]
pub(super) struct Rules {
    pub(super) own: State,
    pub(super) every_device: LimitTree,
}

impl Rules {
    pub(super) fn own_limits(&self, group: &Group) -> Option<&Limits> {
        match group {
            &Group::Job(id) => self.own.jobs.get(id).map(|job| &job.limits),
            _ => self.own.limits.get(group),
        }
    }

    /// The tighter of this device's and every device's.
    pub(super) fn limit(&self, group: &Group, resource: Resource) -> Option<u64> {
        let both = self.own_limits(group).into_iter().chain(self.every_device.get(group));
        both.filter_map(|limits| limits.get(resource)).min()
    }
}

/// The rules of one device, and the count of what its clients hold.
pub(crate) struct Policy {
    pub(super) device: String,
    pub(super) settings: Settings,
    pub(super) rules: Rules,
    pub(super) ledger: Ledger,
    pub(super) store: Store,
    pub(super) shared_store: Store,
    pub(super) warning: Option<String>,
    pub(super) violations: BTreeMap<u32, Violations>,
    _lock: File,
}

impl Policy {
    /// Takes up the stored rules. `device` is the name that limit lines give it.
    pub(crate) fn open(settings: &Settings, device: &str) -> Result<Self> {
        let store = Store(settings.state.clone());
        let shared_store = Store(settings.state.with_file_name(EVERY_DEVICE_FILE));
        let lock = store.lock()?;
        let mut policy = Self {
            device: device.into(),
            settings: settings.clone(),
            rules: Rules {
                own: store.load::<State>()?.checked(&store)?,
                every_device: shared_store.load()?,
            },
            ledger: Ledger::default(),
            store,
            shared_store,
            warning: None,
            violations: BTreeMap::new(),
            _lock: lock,
        };
        if let Some(file) = &settings.partitions {
            policy.warning = read_configured(file, &mut policy.rules.own.partitions);
        }
        policy.store.save(&policy.rules.own)?;
        Ok(policy)
    }

    /// Why the configured partition file is not in force, if it is not.
    pub(crate) fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// In the order of their ids.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &JobSpec> {
        self.rules.own.jobs.iter()
    }

    pub(crate) fn job(&self, id: u32) -> Result<&JobSpec> {
        self.rules.own.jobs.get(id).ok_or_else(|| no_such_job(&self.device, id))
    }

    /// Whether the user may ask for the job. Whoever has its descriptor need not ask.
    pub(crate) fn may_use(&self, job: u32, uid: u32) -> Result<()> {
        let is_admitted = match job {
            BROKERS_JOB => uid == ROOT || uid == own_uid(),
            _ => self.job(job)?.admits(uid),
        };
        if is_admitted {
            return Ok(());
        }
        Err(Error::Forbidden {
            device: self.device.clone(),
            cause: format!("job {job} is not open to user {uid}"),
            remedy: "use a job that was made with --user for you".into(),
        })
    }

    /// Enters a process that opens the device, and charges it one `hca_handle`.
    pub(crate) fn admit(&mut self, job: u32, who: &Credentials) -> Result<ClientId> {
        let client = self.ledger.enter(job, who);
        let charged = self.charge(client, &[(Resource::HcaHandle, 1)]);
        charged.map(|()| client).inspect_err(|_| self.release(client))
    }

    /// Charges all of `amounts`, or nothing. An object of any kind counts as an `hca_object` too.
    pub(crate) fn charge(&mut self, client: ClientId, amounts: &[(Resource, u64)]) -> Result<()> {
        self.refresh();
        let limit_of = |group: &Group, resource| self.rules.limit(group, resource);
        Ok(self.ledger.charge(client, amounts, &limit_of)?)
    }

    pub(crate) fn uncharge(&mut self, client: ClientId, amounts: &[(Resource, u64)]) {
        self.ledger.uncharge(client, amounts);
    }

    /// What all clients hold together.
    pub(crate) fn total(&self, resource: Resource) -> u64 {
        self.ledger.meter(&Group::root(), resource).current
    }

    /// Gives back all that the client holds, its handle too.
    pub(crate) fn release(&mut self, client: ClientId) {
        self.ledger.leave(client);
        self.prune();
    }

    /// The most delivery contexts that the device may give the job. It changes when any client is
    /// admitted or released, and with an order.
    pub(crate) fn context_allowance(&self, job: u32) -> Option<u64> {
        self.context_share(job).map(|(share, _)| share)
    }

    /// Notes that the job has `open` contexts, and was refused `refused` since the last call.
    pub(crate) fn observe_contexts(&mut self, job: u32, open: u64, refused: u64) {
        let group = self.context_share(job).map_or(Group::Job(job), |(_, group)| group);
        self.ledger.observe_contexts(job, open, refused, group);
    }

    /// Notes the device's count for the job, to be reported.
    pub(crate) fn observe_violations(&mut self, job: u32, sent: u64, received: u64) {
        self.violations.insert(job, Violations { sent, received });
    }

    fn context_share(&self, job: u32) -> Option<(u64, Group)> {
        self.ledger.context_allowance(job, &|group, resource| self.rules.limit(group, resource))
    }

    pub(crate) fn partitions(&self) -> &Partitions {
        &self.rules.own.partitions
    }

    /// The key of the job's partition. `None` if the one that it names is gone: then it reaches
    /// nobody.
    pub(crate) fn partition_of(&self, job: &JobSpec) -> Option<u16> {
        self.partitions().key_of(job.id, job.partition.as_deref())
    }

    /// Everyone if no partitions are configured; nobody if they are closed, or the key is unknown.
    pub(crate) fn members(&self, key: u16) -> Members {
        self.partitions().members(key, self.settings.manager)
    }

    /// Takes up what another broker has set for every device. A damaged file lifts no limit.
    pub(super) fn refresh(&mut self) {
        if let Ok(tree) = self.shared_store.load() {
            self.rules.every_device = tree;
        }
    }

    /// Users can make any number of cgroups, so only groups with a rule are remembered when idle.
    pub(super) fn prune(&mut self) {
        let rules = &self.rules;
        self.violations.retain(|&job, _| rules.own.jobs.get(job).is_some());
        self.ledger.prune(|group| {
            *group == Group::root()
                || rules.own_limits(group).is_some()
                || rules.every_device.contains_key(group)
        });
    }
}

/// Returns a warning unless the file is now in force.
fn read_configured(file: &Path, partitions: &mut Partitions) -> Option<String> {
    let problem = match Partitions::read_text(file).map(|text| text.parse()) {
        Ok(Ok(table)) => {
            *partitions = table;
            return None;
        }
        Ok(Err(mistake)) if !partitions.table().is_empty() => {
            return Some(format!("{}: {mistake}; the former partitions stay", file.display()));
        }
        Ok(Err(mistake)) => format!("{}: {mistake}", file.display()),
        Err(error) => format!("could not read {}: {error}", file.display()),
    };
    *partitions = Partitions::Closed;
    Some(format!("{problem}; all partitions are closed until `uenic partition load`"))
}
