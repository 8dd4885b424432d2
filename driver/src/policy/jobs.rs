//! The jobs of one device, and the ids that rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Limits;
use crate::control::place::ROOT;
use crate::{Error, JobKeys, MAX_JOB, Result};

/// The broker's own, in the default partition, for managers. It is never listed, made or destroyed.
pub(crate) const BROKERS_JOB: u32 = 0;
const IDS: RangeInclusive<u32> = 1..=MAX_JOB;

/// A job to make.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct JobSpec {
    pub(crate) id: u32,
    pub(super) users: Vec<u32>,
    pub(super) limits: Limits,
    pub(super) partition: Option<String>,
    pub(crate) keys: Option<JobKeys>,
}

impl JobSpec {
    /// With this JobID, from 1 to [`MAX_JOB`]. Only its creator and root may ask for it.
    pub fn new(id: u32) -> Self {
        Self { id, users: Vec::new(), limits: Limits::default(), partition: None, keys: None }
    }

    /// Lets one more user ask for it.
    pub fn user(mut self, uid: u32) -> Self {
        self.users.push(uid);
        self
    }

    /// Limits all of its processes together.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Puts it in the partition with this name or key. By default it is in the one whose key
    /// equals its id, else in the default partition.
    pub fn partition(self, name_or_key: impl Into<String>) -> Self {
        Self { partition: Some(name_or_key.into()), ..self }
    }

    /// Encrypts its traffic. A device that cannot do so refuses the job.
    pub fn keys(self, keys: JobKeys) -> Self {
        Self { keys: Some(keys), ..self }
    }

    pub(super) fn admits(&self, uid: u32) -> bool {
        uid == ROOT || self.users.contains(&uid)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Registry {
    live: Vec<JobSpec>,
    /// When each was destroyed, in milliseconds since 1970.
    resting: BTreeMap<u32, u64>,
}

pub(super) fn no_such_job(device: &str, id: u32) -> Error {
    Error::NotFound {
        device: device.into(),
        cause: format!("there is no job {id}"),
        remedy: "`uenic job list` shows those that exist".into(),
    }
}

impl Registry {
    pub(super) fn iter(&self) -> impl Iterator<Item = &JobSpec> {
        self.live.iter()
    }

    pub(super) fn get(&self, id: u32) -> Option<&JobSpec> {
        self.live.iter().find(|job| job.id == id)
    }

    pub(super) fn get_mut(&mut self, id: u32) -> Option<&mut JobSpec> {
        self.live.iter_mut().find(|job| job.id == id)
    }

    /// A job that [`create`](Self::create) would not have put there.
    pub(super) fn flaw(&self) -> Option<String> {
        let mut seen = BTreeSet::new();
        self.live.iter().find_map(|&JobSpec { id, .. }| match seen.insert(id) {
            _ if !IDS.contains(&id) => Some(format!("job {id}, which is no job's id")),
            false => Some(format!("job {id}, which is there twice")),
            true => None,
        })
    }

    /// Frees the ids that have rested enough. If the clock was set back, a rest starts again.
    pub(super) fn wake(&mut self, now: Duration, rest: Duration) {
        self.resting.retain(|_, since_ms| {
            *since_ms = (*since_ms).min(now.as_millis() as u64);
            now - Duration::from_millis(*since_ms) < rest
        });
    }

    /// Each resting id, with the whole seconds that it has left.
    pub(super) fn resting(&self, now: Duration, rest: Duration) -> BTreeMap<u32, u64> {
        let rested = |since_ms| now.saturating_sub(Duration::from_millis(since_ms));
        let left = |since_ms| rest.saturating_sub(rested(since_ms)).as_secs_f64().ceil() as u64;
        let resting = self.resting.iter().map(|(&id, &since_ms)| (id, left(since_ms)));
        resting.filter(|&(_, seconds)| seconds > 0).collect()
    }

    pub(super) fn create(
        &mut self,
        mut job: JobSpec,
        device: &str,
        now: Duration,
        rest: Duration,
    ) -> Result<()> {
        let id = job.id;
        let in_use = |cause, remedy| Err(Error::InUse { device: device.into(), cause, remedy });
        if !IDS.contains(&id) {
            return Err(Error::InvalidArgument(format!("a job's id is 1 to {MAX_JOB}, not {id}")));
        }
        if self.get(id).is_some() {
            return in_use(format!("job {id} exists"), "choose another id".into());
        }
        if let Some(seconds) = self.resting(now, rest).get(&id) {
            let cause = format!("id {id} rests until the packets of its last job are gone");
            return in_use(cause, format!("choose another id, or wait {seconds} s"));
        }
        job.users.sort_unstable();
        job.users.dedup();
        self.live.insert(self.live.partition_point(|other| other.id < id), job);
        Ok(())
    }

    pub(super) fn rekey(&mut self, id: u32, keys: JobKeys, device: &str) -> Result<()> {
        let job = self.get_mut(id).ok_or_else(|| no_such_job(device, id))?;
        // Its processes may have objects that a keyed job cannot have.
        *job.keys.as_mut().ok_or_else(|| {
            Error::Unsupported(format!("job {id} was made without keys; make a new one with them"))
        })? = keys;
        Ok(())
    }

    pub(super) fn destroy(&mut self, id: u32, device: &str, now: Duration) -> Result<()> {
        self.get(id).ok_or_else(|| no_such_job(device, id))?;
        self.live.retain(|job| job.id != id);
        self.resting.insert(id, now.as_millis() as u64);
        Ok(())
    }
}
