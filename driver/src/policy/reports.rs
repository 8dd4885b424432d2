//! What a broker tells of its jobs and limits.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Amounts, Group, Holder, Limits, Meter, Policy, Resource};

/// A broker's jobs, and who holds what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobsReport {
    /// In the order of their ids.
    pub jobs: Vec<JobReport>,
    /// The processes that have the device open, oldest first.
    pub holders: Vec<Holder>,
    /// The ids of destroyed jobs, each with the seconds until it may be used again.
    pub resting: BTreeMap<u32, u64>,
}

/// One job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobReport {
    /// Its JobID.
    pub id: u32,
    /// Who may ask for it, beside root.
    pub users: Vec<u32>,
    /// The key of its partition; `None` if the one that it names is gone.
    pub partition: Option<u16>,
    /// Its traffic is encrypted.
    pub keyed: bool,
    /// Its own limits.
    pub limits: Limits,
    /// What all of its processes hold.
    pub held: Amounts,
    /// What its partition has stopped since the broker started.
    pub violations: Violations,
}

/// Traffic between ports that a partition keeps apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violations {
    /// Operations that this device refused to send.
    pub sent: u64,
    /// Packets that it refused to take.
    pub received: u64,
}

/// The limits tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LimitsReport {
    /// The broker's device, as a limit line names it.
    pub device: String,
    /// Each group that has a limit or a client, each job, and `/`.
    pub groups: Vec<GroupReport>,
}

/// One group of the limits tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupReport {
    /// Which.
    pub group: Group,
    /// Its limits on this device.
    pub limits: Limits,
    /// Its limits on every device. The tighter of the two applies.
    pub every_device: Limits,
    /// Its use of each resource.
    pub meters: BTreeMap<Resource, Meter>,
}

impl GroupReport {
    /// The limit that applies to the group itself.
    pub fn max(&self, resource: Resource) -> Option<u64> {
        self.limits.get(resource).into_iter().chain(self.every_device.get(resource)).min()
    }
}

impl Policy {
    pub(super) fn jobs_report(&self, now: Duration) -> JobsReport {
        let held =
            |id| Resource::ALL.map(|it| (it, self.ledger.meter(&Group::Job(id), it).current));
        let jobs = self.jobs().map(|job| JobReport {
            id: job.id,
            users: job.users.clone(),
            partition: self.partition_of(job),
            keyed: job.keys.is_some(),
            limits: job.limits.clone(),
            held: held(job.id).into(),
            violations: self.violations.get(&job.id).copied().unwrap_or_default(),
        });
        JobsReport {
            jobs: jobs.collect(),
            holders: self.ledger.holders().cloned().collect(),
            resting: self.rules.own.jobs.resting(now, self.settings.job_rest),
        }
    }

    pub(super) fn limits_report(&self) -> LimitsReport {
        let mut groups = self.ledger.groups();
        groups.insert(Group::root());
        groups.extend(self.rules.own.limits.keys().chain(self.rules.every_device.keys()).cloned());
        groups.extend(self.jobs().map(|job| Group::Job(job.id)));
        let report = |group: Group| GroupReport {
            limits: self.rules.own_limits(&group).cloned().unwrap_or_default(),
            every_device: self.rules.every_device.get(&group).cloned().unwrap_or_default(),
            meters: Resource::ALL.map(|it| (it, self.ledger.meter(&group, it))).into(),
            group,
        };
        LimitsReport {
            device: self.device.clone(),
            groups: groups.into_iter().map(report).collect(),
        }
    }
}
