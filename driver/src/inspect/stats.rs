//! Counters, and what each job holds.

use serde::Serialize;
use uenic_firmware_iface::retained;
use uenic_regs::{Readable, Registers};

use crate::manage::Manager;
use crate::{Counters, HostCounters, Result};

/// Everything that a device counts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The transport's counters, wherever it runs.
    pub transport: Counters,
    /// Why the firmware did not answer, if `transport` is only what it last saved on the card.
    pub stale_because: Option<String>,
    /// The driver's counters; `None` if the firmware could not be started.
    pub host: Option<HostCounters>,
    /// `None` where the kernel owns the link.
    pub port: Option<PortDrops>,
}

/// Frames that a card's port dropped before the firmware saw them. Both counts wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortDrops {
    /// The receive buffer was full.
    pub overruns: u32,
    /// They were damaged, too short, over the MTU or of another VLAN.
    pub discards: u32,
}

/// What a job holds on a device, in the terms of the kernel's RDMA cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Job {
    /// Its JobID.
    pub id: u32,
    /// How many times it has the device open.
    pub hca_handle: usize,
    /// Its objects, one each whatever the size: the sum of the four kinds below.
    pub hca_object: usize,
    /// The memory that is mapped for the card: its regions and queues, or with offload off, the
    /// raw queue's. The UDP fallback pins none.
    pub pinned_bytes: u64,
    /// Its endpoints.
    pub endpoints: usize,
    /// Its completion queues.
    pub completion_queues: usize,
    /// Its regions.
    pub regions: usize,
    /// Its address handles.
    pub address_handles: usize,
}

/// # Counting
impl Manager {
    /// Every counter. If a card's firmware is dead, the transport's are those that it last saved.
    pub fn stats(&self) -> Result<Stats> {
        let (transport, stale_because) = match self.counters() {
            Ok(counters) => (counters, None),
            Err(cause) if self.is_card() => {
                (retained::saved_counters(&*self.retained()?), Some(cause.to_string()))
            }
            Err(cause) => return Err(cause),
        };
        let has_driver = stale_because.is_none() || self.application().is_some();
        let host = has_driver.then(|| self.host_counters()).transpose()?;
        Ok(Stats { transport, stale_because, host, port: self.port_drops()? })
    }

    /// What a card's port has dropped since power-on; `None` on the UDP fallback.
    pub fn port_drops(&self) -> Result<Option<PortDrops>> {
        if !self.is_card() {
            return Ok(None);
        }
        let card = self.card()?;
        let port = Registers::new(&card).port();
        let drops = PortDrops { overruns: port.overruns().get(), discards: port.discards().get() };
        card.check().map(|()| Some(drops))
    }

    /// The jobs that use the device: the application's, if there is one.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        if self.application().is_none() {
            return Ok(Vec::new());
        }
        let usage = self.usage()?;
        let objects =
            [usage.endpoints, usage.completion_queues, usage.regions, usage.address_handles];
        Ok(vec![Job {
            id: usage.job,
            hca_handle: 1,
            hca_object: objects.into_iter().fold(0, usize::saturating_add),
            pinned_bytes: usage.pinned_bytes,
            endpoints: usage.endpoints,
            completion_queues: usage.completion_queues,
            regions: usage.regions,
            address_handles: usage.address_handles,
        }])
    }
}
