//! How switches are wired, and the way that a packet takes through them.

use std::fmt;
use std::ops::Range;

use super::ClusterError;

/// The most hosts in a cluster.
pub const MAX_HOSTS: u32 = 8192;
/// The most links between switches.
const MAX_SWITCH_LINKS: u64 = 1 << 16;

/// Hosts under leaves, leaves under the spines of their pod, and with several pods, spines under
/// cores. Hosts are numbered along the leaves, and spines along the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    pods: u32,
    leaves_per_pod: u32,
    hosts_per_leaf: u32,
    spines_per_pod: u32,
    cores_per_spine: u32,
}

/// A link between two switches, named from its lower end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uplink {
    /// From a leaf to a spine of its pod.
    Leaf {
        /// The leaf's number.
        switch: u32,
        /// Which of its uplinks.
        link: u32,
    },
    /// From a fat tree's aggregation switch to a core.
    Spine {
        /// The aggregation switch's number.
        switch: u32,
        /// Which of its uplinks.
        link: u32,
    },
}

impl fmt::Display for Uplink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf { switch, link } => write!(f, "uplink {link} of leaf {switch}"),
            Self::Spine { switch, link } => {
                write!(f, "uplink {link} of aggregation switch {switch}")
            }
        }
    }
}

/// Each link has two ports: one that sends upwards, and next in number, one that sends downwards.
pub(super) fn up(link: u32) -> u32 {
    2 * link
}

pub(super) fn down(link: u32) -> u32 {
    2 * link + 1
}

/// The ports that a packet leaves by, from its host's on.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    ports: [u32; 6],
    len: u8,
}

impl Path {
    fn of(ports: &[u32]) -> Self {
        let mut path = Self { ports: [0; 6], len: ports.len() as u8 };
        path.ports[..ports.len()].copy_from_slice(ports);
        path
    }

    pub(super) fn ports(&self) -> &[u32] {
        &self.ports[..self.len.into()]
    }
}

impl Topology {
    /// Every leaf has a link to every spine.
    pub fn leaf_spine(leaves: u32, hosts_per_leaf: u32, spines: u32) -> Result<Self, ClusterError> {
        let (leaves_per_pod, spines_per_pod) = (leaves, spines);
        Self { pods: 1, leaves_per_pod, hosts_per_leaf, spines_per_pod, cores_per_spine: 0 }
            .checked()
    }

    /// Three tiers of switches with `k` ports each, and `k`³/4 hosts.
    pub fn fat_tree(k: u32) -> Result<Self, ClusterError> {
        if k == 0 || !k.is_multiple_of(2) {
            return Err(ClusterError::Fabric(format!(
                "a fat tree's switches have an even number of ports, from 2 on, and not {k}"
            )));
        }
        let half = k / 2;
        Self {
            pods: k,
            leaves_per_pod: half,
            hosts_per_leaf: half,
            spines_per_pod: half,
            cores_per_spine: half,
        }
        .checked()
    }

    fn checked(self) -> Result<Self, ClusterError> {
        let product = |factors: [u32; 3]| factors.into_iter().map(u128::from).product::<u128>();
        let hosts = product([self.pods, self.leaves_per_pod, self.hosts_per_leaf]);
        let links = product([self.pods, self.leaves_per_pod, self.spines_per_pod])
            + product([self.pods, self.spines_per_pod, self.cores_per_spine]);
        let fault = if hosts == 0 || links == 0 {
            "a fabric has at least one leaf, one spine and one host on each leaf".into()
        } else if hosts > MAX_HOSTS.into() {
            format!("the fabric has {hosts} hosts, and the most is {MAX_HOSTS}")
        } else if links > MAX_SWITCH_LINKS.into() {
            format!(
                "the fabric has {links} links between switches, and the most is {MAX_SWITCH_LINKS}"
            )
        } else {
            return Ok(self);
        };
        Err(ClusterError::Fabric(fault))
    }

    /// How many hosts it has.
    pub fn hosts(&self) -> u32 {
        self.leaves() * self.hosts_per_leaf
    }

    fn leaves(&self) -> u32 {
        self.pods * self.leaves_per_pod
    }

    /// How many spines, or aggregation switches, it has.
    pub fn spines(&self) -> u32 {
        self.pods * self.spines_per_pod
    }

    fn leaf_uplinks(&self) -> impl Iterator<Item = Uplink> + use<> {
        let (leaves, spines) = (self.leaves(), self.spines_per_pod);
        (0..leaves)
            .flat_map(move |switch| (0..spines).map(move |link| Uplink::Leaf { switch, link }))
    }

    /// The links between a spine and its leaves.
    pub fn links_of_spine(&self, spine: u32) -> impl Iterator<Item = Uplink> + use<> {
        let (pod, link) = (spine / self.spines_per_pod, spine % self.spines_per_pod);
        let leaves = pod * self.leaves_per_pod..(pod + 1) * self.leaves_per_pod;
        leaves.map(move |switch| Uplink::Leaf { switch, link })
    }

    /// The links to the highest tier: the first of each switch below it, then the second, and so on.
    pub fn top_links(&self) -> Vec<Uplink> {
        let to_cores = (0..self.cores_per_spine)
            .flat_map(|link| (0..self.spines()).map(move |switch| Uplink::Spine { switch, link }));
        let mut links: Vec<_> = match self.cores_per_spine {
            0 => self.leaf_uplinks().collect(),
            _ => to_cores.collect(),
        };
        links.sort_by_key(|(Uplink::Leaf { link, .. } | Uplink::Spine { link, .. })| *link);
        links
    }

    /// Whether it has that link.
    pub fn has(&self, uplink: Uplink) -> bool {
        self.number_of(uplink).is_some()
    }

    /// Links are numbered from the hosts' own, which have their hosts' numbers, upwards.
    pub(super) fn number_of(&self, uplink: Uplink) -> Option<u32> {
        match uplink {
            Uplink::Leaf { switch, link } => (switch < self.leaves() && link < self.spines_per_pod)
                .then(|| self.leaf_link(switch, link)),
            Uplink::Spine { switch, link } => (switch < self.spines()
                && link < self.cores_per_spine)
                .then(|| self.spine_link(switch, link)),
        }
    }

    fn leaf_link(&self, leaf: u32, link: u32) -> u32 {
        self.hosts() + leaf * self.spines_per_pod + link
    }

    fn spine_link(&self, spine: u32, link: u32) -> u32 {
        self.leaf_link(self.leaves(), 0) + spine * self.cores_per_spine + link
    }

    pub(super) fn links(&self) -> u32 {
        self.spine_link(self.spines(), 0)
    }

    /// How many links the longest path has.
    pub(super) fn diameter(&self) -> u32 {
        if self.cores_per_spine == 0 { 4 } else { 6 }
    }

    /// How many values of `choice` give every path.
    pub(super) fn choices(&self) -> u32 {
        self.spines_per_pod * self.cores_per_spine.max(1)
    }

    pub(super) fn path(&self, from: u32, to: u32, choice: u32) -> Path {
        let (near_leaf, far_leaf) = (from / self.hosts_per_leaf, to / self.hosts_per_leaf);
        if near_leaf == far_leaf {
            return Path::of(&[up(from), down(to)]);
        }
        let (spine, core) = (choice % self.spines_per_pod, choice / self.spines_per_pod);
        let (rise, fall) =
            (up(self.leaf_link(near_leaf, spine)), down(self.leaf_link(far_leaf, spine)));
        let (near_pod, far_pod) = (near_leaf / self.leaves_per_pod, far_leaf / self.leaves_per_pod);
        if near_pod == far_pod {
            return Path::of(&[up(from), rise, fall, down(to)]);
        }
        let to_core = |pod| self.spine_link(pod * self.spines_per_pod + spine, core);
        Path::of(&[up(from), rise, up(to_core(near_pod)), down(to_core(far_pod)), fall, down(to)])
    }

    /// The links that lead out of a host, its leaf and its pod.
    pub(super) fn exits(&self, host: u32) -> [Range<u32>; 3] {
        let leaf = host / self.hosts_per_leaf;
        let spine = leaf / self.leaves_per_pod * self.spines_per_pod;
        [
            host..host + 1,
            self.leaf_link(leaf, 0)..self.leaf_link(leaf + 1, 0),
            self.spine_link(spine, 0)..self.spine_link(spine + self.spines_per_pod, 0),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_fat_tree_has_sixteen_paths_between_pods_and_uses_every_port() {
        let tree = Topology::fat_tree(8).unwrap();
        let paths = |from, to| -> BTreeSet<_> {
            (0..tree.choices()).map(|choice| tree.path(from, to, choice).ports().to_vec()).collect()
        };
        assert_eq!([paths(0, 1).len(), paths(0, 4).len(), paths(0, 127).len()], [1, 4, 16]);
        let used: BTreeSet<_> =
            (0..128).flat_map(|from| paths(from, 127 - from)).flatten().collect();
        assert_eq!((used.len(), tree.links()), (768, 384));
    }

    #[test]
    fn no_size_overflows() {
        assert!(Topology::leaf_spine(u32::MAX, u32::MAX, u32::MAX).is_err());
        assert!(Topology::leaf_spine(2, 2, u32::MAX).is_err());
        assert!(Topology::fat_tree(u32::MAX - 1).is_err());
        assert_eq!(Topology::fat_tree(32).unwrap().hosts(), MAX_HOSTS);
    }
}
