//! Who is a member of which partition.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::syntax;

/// The key of the partition that every port is in.
pub const DEFAULT_PARTITION: u16 = 0x7fff;

/// Two members reach each other if at least one is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Membership {
    /// Reaches only full members.
    Limited,
    /// Reaches every member.
    Full,
}

impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Limited => "limited",
            Self::Full => "full",
        })
    }
}

/// All the rules of a file that have one key. It displays as one such rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Partition {
    /// From its first rule that has one; may be empty.
    pub name: String,
    /// 15 bits, and not zero.
    pub key: u16,
    /// What `ALL` makes of a port that is not named.
    pub all: Option<Membership>,
    /// What `SELF` makes of the manager's port, unless its address is named.
    pub manager: Option<Membership>,
    /// The ports that are named by address.
    pub ports: BTreeMap<IpAddr, Membership>,
}

impl Partition {
    /// `ALL`, `SELF` and each address that it names, as a file spells them.
    pub fn members(&self) -> impl Iterator<Item = (String, Membership)> {
        let words = [("ALL", self.all), ("SELF", self.manager)].into_iter();
        let words = words.filter_map(|(word, kind)| Some((word.to_owned(), kind?)));
        words.chain(self.ports.iter().map(|(ip, &kind)| (ip.to_string(), kind)))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> =
            self.members().map(|(port, kind)| format!(" {port}={kind}")).collect();
        write!(f, "{}={:#06x} :{} ;", self.name, self.key, members.join(","))
    }
}

/// What a broker enforces. Parsing a `partitions.conf` gives a [table](Self::Table).
///
/// ```
/// use uenic::policy::Partitions;
///
/// let partitions: Partitions = "Storage=0x42 : 192.0.2.1=full, 192.0.2.2 ;".parse()?;
/// let storage = &partitions.table()[0];
/// assert_eq!(storage.to_string(), "Storage=0x0042 : 192.0.2.1=full, 192.0.2.2=limited ;");
/// # Ok::<(), uenic::policy::SyntaxError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Partitions {
    /// None have been configured, so everyone is a full member.
    #[default]
    Open,
    /// The configured file could not be read, so nobody is a member.
    Closed,
    /// In the order of their keys, so with the default partition last.
    Table(Vec<Partition>),
}

impl Partitions {
    /// Empty if they are open or closed.
    pub fn table(&self) -> &[Partition] {
        match self {
            Self::Table(table) => table,
            Self::Open | Self::Closed => &[],
        }
    }

    /// A partition that no partition file gives.
    pub(super) fn flaw(&self) -> Option<String> {
        let mut seen = BTreeSet::new();
        self.table().iter().find_map(|Partition { key, ports, .. }| {
            let flaw = match ports.keys().find(|ip| ip.to_canonical() != **ip) {
                _ if !(1..=DEFAULT_PARTITION).contains(key) => "which is no partition's key".into(),
                _ if !seen.insert(key) => "which is there twice".into(),
                mapped => format!("whose port {} is not written as IPv4", mapped?),
            };
            Some(format!("partition {key}, {flaw}"))
        })
    }

    /// By key, or by name in any case.
    pub fn find(&self, name_or_key: &str) -> Option<&Partition> {
        let key = syntax::number(name_or_key).and_then(|key| u16::try_from(key).ok());
        self.table().iter().find(|partition| match key {
            Some(key) => partition.key == key & DEFAULT_PARTITION,
            None => !name_or_key.is_empty() && partition.name.eq_ignore_ascii_case(name_or_key),
        })
    }

    /// The key of a job's partition: the one that it names, else the one whose key is its id, else
    /// the default. `None` if the one that it names is gone.
    pub(super) fn key_of(&self, job: u32, named: Option<&str>) -> Option<u16> {
        let has_its_id = self.table().iter().find(|partition| u32::from(partition.key) == job);
        match named {
            Some(name) => self.find(name).map(|partition| partition.key),
            None => Some(has_its_id.map_or(DEFAULT_PARTITION, |partition| partition.key)),
        }
    }

    pub(super) fn members(&self, key: u16, manager: Option<IpAddr>) -> Members {
        let Some(partition) = self.table().iter().find(|partition| partition.key == key) else {
            let everyone = (*self == Self::Open).then_some(Membership::Full);
            return Members { everyone, listed: Vec::new() };
        };
        let manager = manager.map(|ip| ip.to_canonical()).zip(partition.manager);
        let mut listed: BTreeMap<_, _> = manager.into_iter().collect();
        listed.extend(&partition.ports);
        listed.retain(|_, kind| Some(*kind) != partition.all);
        Members { everyone: partition.all, listed: listed.into_iter().collect() }
    }
}

/// A partition as a device needs it. The default has no member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    /// What an address is if it is not listed.
    pub(crate) everyone: Option<Membership>,
    /// The addresses that differ from that, in order.
    pub(crate) listed: Vec<(IpAddr, Membership)>,
}

impl Members {
    pub(crate) fn of(&self, ip: IpAddr) -> Option<Membership> {
        let listed = self.listed.iter().find(|&&(listed, _)| listed == ip.to_canonical());
        listed.map(|&(_, kind)| kind).or(self.everyone)
    }

    /// Whether the port at `own` reaches each address, in as few rules as that takes. `None` stands
    /// for every address that has no rule; with no such rule, those are not reached.
    pub(crate) fn rules(&self, own: IpAddr) -> Vec<(Option<IpAddr>, bool)> {
        let own = self.of(own);
        let reaches = |peer: Option<Membership>| {
            own.zip(peer).is_some_and(|(own, peer)| own.max(peer) == Membership::Full)
        };
        let others = reaches(self.everyone);
        let listed = self.listed.iter().map(|&(ip, kind)| (Some(ip), reaches(Some(kind))));
        let exceptions = listed.filter(|&(_, is_reached)| is_reached != others);
        others.then_some((None, true)).into_iter().chain(exceptions).collect()
    }
}
