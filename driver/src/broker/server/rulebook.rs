//! The device's partition rules, and changing them without a moment in which a job is under the
//! wrong ones.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use uenic_firmware_iface::admin::{CommitRules, StageRule};
use uenic_firmware_iface::jobs::Commit;

use crate::device::shared::Shared;
use crate::endpoint::address::ip_to_octets;
use crate::policy::{DEFAULT_PARTITION, Partitions, Policy};
use crate::{Error, Result};

/// A partition's key, a peer or all the others, and whether that is admitted.
type Rule = (u16, Option<IpAddr>, bool);

/// A job's partition key as it is, and as it should be.
pub(super) type Keys = (u16, u16);

/// The rules in force; `None` while every peer is admitted.
#[derive(Default)]
pub(super) struct Rulebook(Option<Vec<Rule>>);

impl Rulebook {
    /// Puts the policy's rules in force. `set_key` puts a job in a partition; if the rules do not
    /// change, that is left to the caller.
    pub(super) fn enforce(
        &mut self,
        device: &Shared,
        policy: &Policy,
        jobs: &BTreeMap<u32, Keys>,
        mut set_key: impl FnMut(u32, u16) -> Result<()>,
    ) -> Result<()> {
        let new = rules_of(device, policy)?;
        if new == self.0 {
            return Ok(());
        }
        let movers =
            || jobs.iter().filter(|(_, (from, to))| from != to).map(|(&job, &(_, to))| (job, to));
        let mut move_all = |key_for: &dyn Fn(u16) -> u16| {
            movers().try_for_each(|(job, to)| set_key(job, key_for(to)))
        };
        match (self.0.clone(), &new) {
            // Keys mean nothing yet.
            (None, _) => move_all(&|key| key)?,
            // The device takes rules and a job's key in separate steps. So the job waits under a
            // spare key with its new rules, while those of the real keys change.
            (Some(old), Some(new)) if movers().count() > 0 => {
                let ruled = old.iter().chain(new).map(|&(key, ..)| key);
                let used: BTreeSet<_> =
                    ruled.chain(jobs.values().flat_map(|&(from, to)| [from, to])).collect();
                let free = (1..DEFAULT_PARTITION).filter(|key| !used.contains(key));
                let spares: BTreeMap<_, _> = movers().map(|(_, to)| to).zip(free).collect();
                let copies = new
                    .iter()
                    .filter_map(|&(key, peer, admits)| Some((*spares.get(&key)?, peer, admits)));
                let copies: Vec<_> = copies.collect();
                if old.len().max(new.len()) + copies.len() <= room_of(device) {
                    self.commit(device, Some([&old[..], &copies].concat()))?;
                    move_all(&|key| spares.get(&key).copied().unwrap_or(key))?;
                    self.commit(device, Some([&new[..], &copies].concat()))?;
                    move_all(&|key| key)?;
                }
            }
            _ => {}
        }
        self.commit(device, new)
    }

    fn commit(&mut self, device: &Shared, rules: Option<Vec<Rule>>) -> Result<()> {
        let commit = |commit: Commit| device.run(&CommitRules { commit: commit as u8 });
        let staged = rules.iter().flatten().try_for_each(|&(partition, peer, admits)| {
            let (ip, admits) = (peer.map_or([0; _], ip_to_octets), u16::from(admits).into());
            device.run(&StageRule { ip, partition: partition.into(), admits })
        });
        staged.inspect_err(|_| _ = commit(Commit::Discard))?;
        commit(if rules.is_some() { Commit::Enforce } else { Commit::AdmitAll })?;
        self.0 = rules;
        Ok(())
    }
}

fn room_of(device: &Shared) -> usize {
    device.limits.partition_rules.get() as usize
}

fn rules_of(device: &Shared, policy: &Policy) -> Result<Option<Vec<Rule>>> {
    if *policy.partitions() == Partitions::Open {
        return Ok(None);
    }
    let own = device.nic.port()?.ip;
    let rules = policy.partitions().table().iter().flat_map(|partition| {
        let rules = policy.members(partition.key).rules(own).into_iter();
        rules.map(|(peer, admits)| (partition.key, peer, admits))
    });
    let rules: Vec<_> = rules.collect();
    match (rules.len(), room_of(device)) {
        (count, room) if count > room => Err(Error::Unsupported(format!(
            "the partitions need {count} rules on this port, but the device holds {room}; name fewer addresses, and use ALL"
        ))),
        _ => Ok(Some(rules)),
    }
}
