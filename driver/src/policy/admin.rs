//! Giving orders to a broker.

use serde::de::DeserializeOwned;

use super::{Group, JobSpec, JobsReport, LimitsReport, Order, Partition, Partitions};
use crate::{Error, JobKeys, Result, broker};

/// Reads and changes a broker's jobs, limits and partitions.
///
/// A change is on disk and in force when its call returns; if the call fails, nothing has changed.
/// Changes need write permission on the broker's `admin.sock`. Other users see only their own.
#[derive(Clone, Debug)]
pub struct Admin {
    device: String,
}

impl Admin {
    /// For the broker that serves `device`, such as `broker:DIR`, `auto` or a PCI address.
    pub fn open(device: &str) -> Result<Self> {
        Self::find(device)?.ok_or_else(|| Error::NotFound {
            device: device.into(),
            cause: "this name leads to no broker".into(),
            remedy: "start one with `uenic serve DIR`, and name it as broker:DIR".into(),
        })
    }

    /// Like [`open`](Self::open), but `None` if the name leads to no broker.
    pub fn find(device: &str) -> Result<Option<Self>> {
        Ok(broker::locate(device)?.map(|_| Self { device: device.into() }))
    }

    /// Makes a job. Fails if its id is in use, or still rests.
    pub fn create_job(&self, job: JobSpec) -> Result<()> {
        self.give(&Order::CreateJob(job))
    }

    /// Replaces the keys of a job that was made with keys, also under traffic.
    pub fn rekey_job(&self, id: u32, keys: JobKeys) -> Result<()> {
        self.give(&Order::RekeyJob(id, keys))
    }

    /// Stops the job's traffic and frees all that it holds. Its processes get an error.
    pub fn destroy_job(&self, id: u32) -> Result<()> {
        self.give(&Order::DestroyJob(id))
    }

    /// The jobs, and who holds what.
    pub fn jobs(&self) -> Result<JobsReport> {
        self.give(&Order::Jobs)
    }

    /// Changes the keys that `rules` names, as `DEVICE KEY=N …`, and keeps the group's others.
    /// `DEVICE` may be `*` for every one, and `N` may be `max`.
    pub fn set_limits(&self, group: &Group, rules: &str) -> Result<()> {
        let (group, alias) = (group.clone(), self.device.clone());
        self.give(&Order::SetLimits { group, text: rules.into(), alias })
    }

    /// The limits tree, with each group's use.
    pub fn limits(&self) -> Result<LimitsReport> {
        self.give(&Order::Limits)
    }

    /// Replaces all partitions at once, also under traffic.
    pub fn load_partitions(&self, table: &[Partition]) -> Result<()> {
        self.give(&Order::LoadPartitions(table.iter().map(|rule| format!("{rule}\n")).collect()))
    }

    /// The partitions that are in force.
    pub fn partitions(&self) -> Result<Partitions> {
        self.give(&Order::Partitions)
    }

    fn give<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        let answer = broker::order(&self.device, order)?;
        serde_json::from_value(answer).map_err(|error| Error::Unavailable {
            device: self.device.clone(),
            cause: format!("the broker's answer makes no sense: {error}"),
            remedy: "use the same version of uenic as the broker".into(),
        })
    }
}
