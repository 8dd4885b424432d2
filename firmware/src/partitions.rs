//! Which peers each partition admits. Both ends check each message as it starts.

use uenic_firmware_iface::admin::{self, AdminStatus};
use uenic_firmware_iface::jobs::Commit;
use uenic_transport::sender::Tenant;
use uenic_transport::storage::{Id, Index, Storage};
use uenic_transport::wire::net::Ip;

use crate::admin::{Outcome, require};
use crate::jobs::Jobs;
use crate::objects::Endpoint;
use crate::withdrawal::Withdrawal;
use crate::{Datapath, Firmware, Profile, Station};

/// Which end met a violation.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Sent,
    Received,
}

#[derive(Clone, Copy, Default)]
struct Rule {
    /// The default stands for every peer that has no rule.
    ip: Ip,
    partition: u16,
    admits: bool,
}

fn key(partition: u16, ip: &Ip) -> u32 {
    ip.digest() ^ u32::from(partition) << 16
}

struct Rules<S: Storage> {
    rules: S::Array<Rule>,
    index: Index<Rule, S>,
    len: u16,
}

impl<S: Storage> Rules<S> {
    #[inline(never)]
    fn new(storage: &mut S, capacity: u16) -> Self {
        let rules = storage.array(capacity.into(), |_| Rule::default());
        Self { rules, index: Index::new(storage, capacity), len: 0 }
    }

    /// What the newest rule for just this address says.
    #[inline(never)]
    fn verdict(&self, partition: u16, ip: &Ip) -> Option<bool> {
        let is_it = |id: Id<Rule>| {
            let rule = id.of(&self.rules);
            rule.partition == partition && rule.ip == *ip
        };
        self.index.find(key(partition, ip), is_it).map(|id| id.of(&self.rules).admits)
    }

    fn push(&mut self, rule: Rule) -> Outcome {
        *self.rules.get_mut(usize::from(self.len)).ok_or(AdminStatus::NoResources)? = rule;
        self.index.insert(key(rule.partition, &rule.ip), Id::at(self.len));
        self.len += 1;
        Ok(())
    }

    fn clear(&mut self) {
        self.index.clear();
        self.len = 0;
    }
}

pub(crate) struct Partitions<S: Storage> {
    in_force: Rules<S>,
    staged: Rules<S>,
}

impl<S: Storage> Partitions<S> {
    pub(crate) fn new(storage: &mut S, profile: &Profile) -> Self {
        let in_force = Rules::new(storage, profile.partition_rules);
        Self { in_force, staged: Rules::new(storage, profile.partition_rules) }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.in_force.rules.len()
    }

    pub(crate) fn stage(&mut self, command: &admin::StageRule) -> Outcome {
        require(command.admits.get() <= 1)?;
        let ip = Some(Ip::from_octets(&command.ip)).filter(|ip| !ip.is_unspecified());
        let (partition, admits) = (command.partition.get(), command.admits == 1);
        self.staged.push(Rule { ip: ip.unwrap_or_default(), partition, admits })
    }

    #[inline(never)]
    fn admits(&self, partition: u16, peer: &Ip) -> bool {
        let verdict = self.in_force.verdict(partition, peer);
        verdict.or_else(|| self.in_force.verdict(partition, &Ip::default())) == Some(true)
    }

    /// What the rules say, whether or not they are [enforced](Station::is_partitioned).
    #[inline(never)]
    pub(crate) fn admits_for(&self, jobs: &Jobs<S>, tenant: Tenant, peer: &Ip) -> bool {
        self.admits(jobs.of(tenant).partition, peer)
    }
}

impl<S: Storage> Station<S> {
    /// Whether the partition with this key admits `peer`.
    pub(crate) fn admits(&self, partition: u16, peer: &Ip) -> bool {
        !self.is_partitioned || self.partitions.admits(partition, peer)
    }

    pub(crate) fn partition_of(&self, endpoint: Id<Endpoint>) -> u16 {
        self.jobs.of(self.objects.endpoints[endpoint].tenant).partition
    }

    /// Whether an endpoint's partition admits `peer`. If not, that is counted.
    #[inline(never)]
    pub(crate) fn check_partition(&mut self, id: Id<Endpoint>, peer: &Ip, way: Direction) -> bool {
        let admits = !self.is_partitioned || self.admits(self.partition_of(id), peer);
        if !admits {
            self.count_violation(Some(id), way);
        }
        admits
    }

    #[inline(never)]
    pub(crate) fn count_violation(&mut self, endpoint: Option<Id<Endpoint>>, way: Direction) {
        let tenant = endpoint.and_then(|id| self.objects.endpoints[id].tenant);
        self.jobs.of_mut(tenant).violations[way as usize] += 1;
        *match way {
            Direction::Sent => &mut self.counters.tx_partition_viol,
            Direction::Received => &mut self.counters.rx_partition_viol,
        } += 1;
    }
}

impl<S: Storage> Firmware<S> {
    pub(crate) fn commit_rules(&mut self, commit: u8, datapath: &mut impl Datapath) -> Outcome {
        let commit = Commit::from_code(commit).ok_or(AdminStatus::IllegalParameter)?;
        if commit != Commit::Discard {
            let Partitions { in_force, staged } = &mut self.station.partitions;
            core::mem::swap(in_force, staged);
            self.station.is_partitioned = commit == Commit::Enforce;
            self.withdraw(Withdrawal::Barred, datapath);
        }
        self.station.partitions.staged.clear();
        Ok(())
    }
}
