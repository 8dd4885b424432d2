//! The groups that limits apply to, and which of them a client is in.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A user can nest cgroups at will, so deeper ones count as their ancestor at this depth.
const DEEPEST_CGROUP: usize = 32;
const CGROUP_MOUNTS: [&str; 2] = ["/sys/fs/cgroup/rdma", "/sys/fs/cgroup"];

/// Clients whose holdings are summed and limited together. A client is in its job, its user, its
/// cgroup and each ancestor of that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Group {
    /// Written as its path. `/` holds every client.
    Cgroup(String),
    /// Written `user:UID`.
    User(u32),
    /// Written `job:ID`.
    Job(u32),
}

impl Group {
    pub(super) fn root() -> Self {
        Self::Cgroup("/".into())
    }

    fn cgroup(components: &[&str]) -> Self {
        Self::Cgroup(format!("/{}", components.join("/")))
    }
}

fn components(path: &str) -> Vec<&str> {
    path.split('/').filter(|component| !component.is_empty()).collect()
}

impl FromStr for Group {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |why: &str| Error::InvalidArgument(format!("{text:?} is not a group; {why}"));
        let id = |id: &str| id.trim().parse().map_err(|_| wrong("a number must follow the colon"));
        let text = text.trim();
        match text.split_once(':') {
            Some((kind, uid)) if kind.eq_ignore_ascii_case("user") => id(uid).map(Self::User),
            Some((kind, job)) if kind.eq_ignore_ascii_case("job") => id(job).map(Self::Job),
            // A bare word may as well be meant as a user or a job, and its limit would never bind.
            _ if !text.contains('/') => {
                Err(wrong("write a cgroup's path as /PATH, or user:NAME or job:ID"))
            }
            _ => {
                let path = components(text);
                let mut mounts = CGROUP_MOUNTS.into_iter().map(components);
                let path = mounts.find_map(|mount| path.strip_prefix(&mount[..])).unwrap_or(&path);
                if path.len() > DEEPEST_CGROUP || path.contains(&".") || path.contains(&"..") {
                    let why = format!("a path has at most {DEEPEST_CGROUP} parts, and no . or ..");
                    return Err(wrong(&why));
                }
                Ok(Self::cgroup(path))
            }
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cgroup(path) => f.write_str(path),
            Self::User(uid) => write!(f, "user:{uid}"),
            Self::Job(id) => write!(f, "job:{id}"),
        }
    }
}

impl From<Group> for String {
    fn from(group: Group) -> Self {
        group.to_string()
    }
}

impl TryFrom<String> for Group {
    type Error = Error;

    /// A path is taken as it is: a cgroup's name may end in a space, or be that of a mount.
    fn try_from(text: String) -> Result<Self> {
        if text.starts_with('/') { Ok(Self::cgroup(&components(&text))) } else { text.parse() }
    }
}

/// Who a client is, by the kernel's word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub(crate) uid: u32,
    pub(crate) pid: u32,
    pub(crate) cgroup: String,
}

impl Credentials {
    /// Looks the process's cgroup up. One that cannot be seen is refused, as it would escape its
    /// limits.
    pub(crate) fn of_process(uid: u32, pid: u32) -> Result<Self> {
        let listing = match std::fs::read(format!("/proc/{pid}/cgroup")) {
            // The kernel was built without cgroups.
            Err(_) if !std::path::Path::new("/proc/self/cgroup").exists() => Vec::new(),
            read => read.map_err(Error::os(format!("find the cgroup of process {pid}")))?,
        };
        Ok(Self { uid, pid, cgroup: cgroup_in(&String::from_utf8_lossy(&listing)).into() })
    }

    /// From the narrowest to `/`.
    pub(super) fn groups(&self, job: u32) -> Vec<Group> {
        let mut path = components(&self.cgroup);
        // A cgroup outside the broker's namespace starts with `..`.
        path.truncate(path.iter().take(DEEPEST_CGROUP).take_while(|&&part| part != "..").count());
        let cgroups = (0..=path.len()).rev().map(|depth| Group::cgroup(&path[..depth]));
        [Group::Job(job), Group::User(self.uid)].into_iter().chain(cgroups).collect()
    }
}

/// The path in the `rdma` controller's hierarchy where that is mounted apart and in use, else in
/// the unified one.
pub(super) fn cgroup_in(listing: &str) -> &str {
    let path_for = |wanted: &str| {
        listing.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == wanted).then_some(path)
        })
    };
    path_for("rdma").filter(|&path| path != "/").or_else(|| path_for("")).unwrap_or("/")
}
