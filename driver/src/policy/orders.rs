//! What an administrator asks of a broker, and how each change is made whole or not at all.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::limits::{self, Change};
use super::rules::{LimitTree, State};
use super::syntax::Word;
use super::{Group, JobSpec, Partitions, Policy, SyntaxError};
use crate::pci::sysfs::PciAddress;
use crate::{Error, JobKeys, Result};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    CreateJob(JobSpec),
    RekeyJob(u32, JobKeys),
    DestroyJob(u32),
    SetLimits {
        group: Group,
        text: String,
        /// The name by which the caller reached the broker, which also stands for its device.
        alias: String,
    },
    /// The text of a partition file.
    LoadPartitions(String),
    /// The value is a [`JobsReport`](super::JobsReport).
    Jobs,
    /// The value is a [`LimitsReport`](super::LimitsReport).
    Limits,
    /// The value is [`Partitions`].
    Partitions,
}

/// Makes the device match the policy: its jobs, their context allowances, and the partitions.
pub(crate) type Enforce<'a> = &'a mut dyn FnMut(&mut Policy) -> Result<()>;

impl From<SyntaxError> for Error {
    fn from(mistake: SyntaxError) -> Self {
        Self::InvalidArgument(format!("{mistake}; nothing was changed"))
    }
}

impl Policy {
    /// Carries out the order of user `caller`, at `now` since 1970. A change is stored before it is
    /// enforced. If that fails, the former rules are stored and enforced again.
    pub(crate) fn obey(
        &mut self,
        order: Order,
        caller: u32,
        now: Duration,
        enforce: Enforce,
    ) -> Result<Value> {
        self.refresh();
        self.rules.own.jobs.wake(now, self.settings.job_rest);
        let mut next = self.rules.own.clone();
        match order {
            Order::Jobs => return Ok(json!(self.jobs_report(now))),
            Order::Limits => return Ok(json!(self.limits_report())),
            Order::Partitions => return Ok(json!(self.partitions())),
            Order::CreateJob(job) => {
                self.check_partition_of(&job)?;
                next.jobs.create(job.user(caller), &self.device, now, self.settings.job_rest)?;
                self.commit(next, enforce)?;
            }
            Order::RekeyJob(id, keys) => {
                next.jobs.rekey(id, keys, &self.device)?;
                self.commit(next, enforce)?;
            }
            Order::DestroyJob(id) => {
                next.jobs.destroy(id, &self.device, now)?;
                self.commit(next, enforce)?;
            }
            Order::SetLimits { group, text, alias } => {
                self.set_limits(next, &group, &text, &alias, enforce)?;
            }
            Order::LoadPartitions(text) => {
                next.partitions = text.parse()?;
                self.commit(next, enforce)?;
                self.warning = None;
            }
        }
        self.prune();
        Ok(Value::Null)
    }

    /// Answers a user who is no administrator: nothing changes, and nothing of others is shown.
    pub(crate) fn tell(&mut self, order: &Order, user: u32, now: Duration) -> Result<Value> {
        self.refresh();
        let mut jobs = self.jobs_report(now);
        jobs.holders.retain(|holder| holder.user == user);
        let is_in = |id| jobs.holders.iter().any(|holder| holder.job == id);
        jobs.jobs.retain(|job| job.users.contains(&user) || is_in(job.id));
        jobs.resting.clear();
        match order {
            Order::Jobs => Ok(json!(jobs)),
            Order::Limits => {
                let mut own = self.ledger.groups_of(user);
                own.extend([Group::root(), Group::User(user)]);
                own.extend(jobs.jobs.iter().map(|job| Group::Job(job.id)));
                let mut limits = self.limits_report();
                limits.groups.retain(|report| own.contains(&report.group));
                Ok(json!(limits))
            }
            Order::Partitions => {
                let mut partitions = self.partitions().clone();
                if let Partitions::Table(table) = &mut partitions {
                    table.retain(|it| jobs.jobs.iter().any(|job| job.partition == Some(it.key)));
                }
                Ok(json!(partitions))
            }
            _ => Err(Error::Forbidden {
                device: self.device.clone(),
                cause: format!("user {user} may not change the broker's rules"),
                remedy: "that needs write permission on its admin.sock".into(),
            }),
        }
    }

    fn commit(&mut self, next: State, enforce: Enforce) -> Result<()> {
        // It may have failed after the new file took its place.
        self.store.save(&next).inspect_err(|_| _ = self.store.save(&self.rules.own))?;
        let former = std::mem::replace(&mut self.rules.own, next);
        enforce(self).inspect_err(|_| self.restore(former, enforce))
    }

    /// The failure that made this necessary is the one to report.
    fn restore(&mut self, former: State, enforce: Enforce) {
        let _ = self.store.save(&former);
        self.rules.own = former;
        let _ = enforce(self);
    }

    fn check_partition_of(&self, job: &JobSpec) -> Result<()> {
        let Some(name) = &job.partition else { return Ok(()) };
        let table = self.partitions().table().iter();
        let problem = match table.filter(|it| it.name.eq_ignore_ascii_case(name)).count() {
            2.. => "several partitions are called",
            _ if self.partitions().find(name).is_some() => return Ok(()),
            _ if *self.partitions() == Partitions::Closed => "all partitions are closed, so also",
            _ => "there is no partition",
        };
        Err(Error::NotFound {
            device: self.device.clone(),
            cause: format!("{problem} {name:?}"),
            remedy: "give a key that `uenic partition list` shows".into(),
        })
    }

    fn set_limits(
        &mut self,
        mut next: State,
        group: &Group,
        text: &str,
        alias: &str,
        enforce: Enforce,
    ) -> Result<()> {
        if let &Group::Job(id) = group {
            let _ = self.job(id)?;
        }
        let mut for_every_device = Vec::new();
        for (device, change) in limits::read_rules(text)? {
            match (self.is_every_device(device, alias)?, group) {
                // A job is on one device only.
                (_, &Group::Job(id)) => {
                    next.jobs.get_mut(id).into_iter().for_each(|job| job.limits.apply(&change));
                }
                (false, _) => apply(&mut next.limits, group, &change),
                (true, _) => for_every_device.push(change),
            }
        }
        if for_every_device.is_empty() {
            return self.commit(next, enforce);
        }
        let _lock = self.shared_store.lock()?;
        let former: LimitTree = self.shared_store.load()?;
        let mut tree = former.clone();
        for_every_device.iter().for_each(|change| apply(&mut tree, group, change));
        self.shared_store.save(&tree)?;
        self.rules.every_device = tree;
        self.commit(next, enforce).inspect_err(|_| {
            let _ = self.shared_store.save(&former);
            self.rules.every_device = former;
            let _ = enforce(self);
        })
    }

    /// Else it is this one.
    fn is_every_device(&self, word: Word, alias: &str) -> Result<bool, SyntaxError> {
        let as_card = word.text.parse::<PciAddress>().map(|address| address.to_string());
        if word.is(&self.device) || word.is(alias) || as_card.is_ok_and(|it| it == self.device) {
            return Ok(false);
        }
        if word.is("*") || word.is("all") {
            return Ok(true);
        }
        let device = &self.device;
        Err(word.error(format!("is not this broker's device; write {device}, or * for every one")))
    }
}

fn apply(tree: &mut LimitTree, group: &Group, change: &Change) {
    tree.entry(group.clone()).or_default().apply(change);
    tree.retain(|_, limits| !limits.is_empty());
}
