//! Who holds what: each client's holdings, summed for every group that it is in.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Credentials, Group, Resource};

/// How much of each resource.
pub type Amounts = BTreeMap<Resource, u64>;

/// The limit that applies to a group.
pub(super) type LimitOf<'a> = &'a dyn Fn(&Group, Resource) -> Option<u64>;

/// Names an open device in the ledger. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClientId(u64);

/// One group's use of one resource, since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Meter {
    /// What it holds.
    pub current: u64,
    /// The most that it has held.
    pub peak: u64,
    /// How many requests this group's own limit has refused.
    pub refusals: u64,
}

/// A request that a limit has refused. Nothing was charged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error(
    "the limit {resource}={max} of group {group} is in the way: it holds {current}, and {asked} more was asked for; free some, or have the limit raised"
)]
#[non_exhaustive]
pub struct OverLimit {
    /// What was asked for.
    pub resource: Resource,
    /// Whose limit it is.
    pub group: Group,
    /// The limit.
    pub max: u64,
    /// What the group held.
    pub current: u64,
    /// How much more was asked for.
    pub asked: u64,
}

/// A process that has the device open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// Its process id.
    pub process: u32,
    /// Its user id.
    pub user: u32,
    /// The cgroup that it was in when it opened the device, which stays charged.
    pub cgroup: String,
    /// Its JobID.
    pub job: u32,
    /// What it holds. Contexts belong to its job instead.
    pub held: Amounts,
}

#[derive(Default)]
struct Account {
    meters: BTreeMap<Resource, Meter>,
    /// How many clients each job has in the group.
    jobs: BTreeMap<u32, usize>,
}

impl Account {
    fn set(&mut self, resource: Resource, change: impl FnOnce(u64) -> u64) {
        let meter = self.meters.entry(resource).or_default();
        meter.current = change(meter.current);
        meter.peak = meter.peak.max(meter.current);
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: BTreeMap<Group, Account>,
    clients: BTreeMap<ClientId, (Holder, Vec<Group>)>,
    /// Each job's delivery contexts, as the device last told.
    contexts: BTreeMap<u32, u64>,
    next_client: u64,
}

/// Sums `amounts` by resource, with each object counted as an `hca_object` too.
fn totals(amounts: &[(Resource, u64)]) -> Amounts {
    let objects = amounts.iter().filter(|(resource, _)| resource.is_object());
    let objects = objects.map(|&(_, amount)| (Resource::HcaObject, amount));
    let mut totals = Amounts::new();
    for (resource, amount) in amounts.iter().copied().chain(objects) {
        let total = totals.entry(resource).or_default();
        *total = total.saturating_add(amount);
    }
    totals
}

impl Ledger {
    /// Enters a client that holds nothing yet.
    pub(super) fn enter(&mut self, job: u32, who: &Credentials) -> ClientId {
        let groups = who.groups(job);
        for group in &groups {
            *self.accounts.entry(group.clone()).or_default().jobs.entry(job).or_default() += 1;
        }
        let held = Resource::ALL.into_iter().filter(|&resource| resource != Resource::Contexts);
        let held = held.map(|resource| (resource, 0)).collect();
        let holder =
            Holder { process: who.pid, user: who.uid, cgroup: who.cgroup.clone(), job, held };
        self.next_client += 1;
        self.clients.insert(ClientId(self.next_client), (holder, groups));
        ClientId(self.next_client)
    }

    /// Charges all of `amounts` to all of the client's groups, or nothing.
    pub(super) fn charge(
        &mut self,
        client: ClientId,
        amounts: &[(Resource, u64)],
        limit_of: LimitOf,
    ) -> Result<(), OverLimit> {
        let Some((holder, groups)) = self.clients.get_mut(&client) else { return Ok(()) };
        let totals = totals(amounts);
        for group in &*groups {
            let account = self.accounts.entry(group.clone()).or_default();
            for (&resource, &asked) in totals.iter().filter(|&(_, &asked)| asked > 0) {
                let meter = account.meters.entry(resource).or_default();
                let (max, current) = (limit_of(group, resource).unwrap_or(u64::MAX), meter.current);
                if asked > max.saturating_sub(current) {
                    meter.refusals += 1;
                    return Err(OverLimit { resource, group: group.clone(), max, current, asked });
                }
            }
        }
        for (resource, amount) in totals {
            *holder.held.entry(resource).or_default() += amount;
            for group in &*groups {
                self.accounts.entry(group.clone()).or_default().set(resource, |now| now + amount);
            }
        }
        Ok(())
    }

    pub(super) fn uncharge(&mut self, client: ClientId, amounts: &[(Resource, u64)]) {
        self.give_back(client, totals(amounts));
    }

    /// A client can give back no more than it holds, so that it cannot lower another's count.
    fn give_back(&mut self, client: ClientId, amounts: Amounts) {
        let Some((holder, groups)) = self.clients.get_mut(&client) else { return };
        for (resource, amount) in amounts {
            let held = holder.held.entry(resource).or_default();
            let amount = amount.min(*held);
            *held -= amount;
            for group in &*groups {
                self.accounts.entry(group.clone()).or_default().set(resource, |now| now - amount);
            }
        }
    }

    /// Takes the client and all that it holds off the books.
    pub(super) fn leave(&mut self, client: ClientId) {
        let held = self.clients.get(&client).map(|(holder, _)| holder.held.clone());
        self.give_back(client, held.unwrap_or_default());
        let Some((holder, groups)) = self.clients.remove(&client) else { return };
        for group in groups {
            let jobs = &mut self.accounts.entry(group).or_default().jobs;
            jobs.entry(holder.job).and_modify(|clients| *clients -= 1);
            jobs.retain(|_, clients| *clients > 0);
        }
        if self.holders().all(|other| other.job != holder.job) {
            self.contexts.remove(&holder.job);
        }
        self.sum_contexts();
    }

    /// Forgets the peaks of groups that have no client, unless they are `wanted`.
    pub(super) fn prune(&mut self, wanted: impl Fn(&Group) -> bool) {
        self.accounts.retain(|group, account| !account.jobs.is_empty() || wanted(group));
    }

    /// How many contexts the device may give `job`, and whose limit says so. The device knows only
    /// jobs, so a group's limit is split evenly among the jobs that have clients in it.
    pub(super) fn context_allowance(&self, job: u32, limit_of: LimitOf) -> Option<(u64, Group)> {
        let own = limit_of(&Group::Job(job), Resource::Contexts).map(|max| (max, Group::Job(job)));
        let accounts = self.accounts.iter().filter(|(_, account)| account.jobs.contains_key(&job));
        let shares = accounts.filter_map(|(group, account)| {
            Some((limit_of(group, Resource::Contexts)? / account.jobs.len() as u64, group.clone()))
        });
        own.into_iter().chain(shares).min_by_key(|&(share, _)| share)
    }

    pub(super) fn observe_contexts(&mut self, job: u32, open: u64, refused: u64, by: Group) {
        if self.holders().any(|holder| holder.job == job) {
            self.contexts.insert(job, open);
            self.sum_contexts();
        }
        let meter = self.accounts.entry(by).or_default().meters.entry(Resource::Contexts);
        let meter = meter.or_default();
        meter.refusals = meter.refusals.saturating_add(refused);
    }

    fn sum_contexts(&mut self) {
        for account in self.accounts.values_mut() {
            let each = account.jobs.keys().filter_map(|job| self.contexts.get(job));
            let sum = each.fold(0_u64, |sum, &open| sum.saturating_add(open));
            account.set(Resource::Contexts, |_| sum);
        }
    }

    pub(super) fn meter(&self, group: &Group, resource: Resource) -> Meter {
        let meter = self.accounts.get(group).and_then(|account| account.meters.get(&resource));
        meter.copied().unwrap_or_default()
    }

    pub(super) fn groups(&self) -> BTreeSet<Group> {
        self.accounts.keys().cloned().collect()
    }

    pub(super) fn groups_of(&self, user: u32) -> BTreeSet<Group> {
        let own = self.clients.values().filter(|(holder, _)| holder.user == user);
        own.flat_map(|(_, groups)| groups).cloned().collect()
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.clients.values().map(|(holder, _)| holder)
    }
}
