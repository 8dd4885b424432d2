//! The choices that are made before a cluster exists.

use std::time::Duration;

use uenic_firmware::congestion::{Algorithm, PathSelection};
use uenic_firmware::wire::DATA_OVERHEAD_BYTES;
use uenic_firmware::wire::net::ETHERNET_BYTES;

use super::{Topology, Uplink};
use crate::link::FRAMING_BYTES;

/// The payload of a full packet.
pub const PAYLOAD_BYTES: u32 = 4096;
/// What the wire carries beside the payload of a data packet: headers, trailer, FCS, preamble and gap.
pub const HEADER_BYTES: u32 = (ETHERNET_BYTES + DATA_OVERHEAD_BYTES + FRAMING_BYTES) as u32;
/// The same for an ACK.
pub(super) const ACK_BYTES: u32 = HEADER_BYTES - 12;
/// The latest time that can be named, and the longest that a cluster runs.
pub const LATEST: Duration = Duration::from_secs(3600);

/// Why a cluster cannot be made, or did not finish.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// Something about the fabric.
    #[error("{0}")]
    Fabric(String),
    /// Something about the traffic as a whole.
    #[error("{0}")]
    Traffic(String),
    /// Something about one flow.
    #[error("{cause}")]
    Flow {
        /// Its place in [`Traffic::flows`](super::Traffic::flows).
        flow: usize,
        /// What it is.
        cause: String,
    },
}

/// What the hosts send by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable unordered delivery.
    Rud,
    /// Reliable ordered delivery.
    Rod,
    /// Scalable Reliable Datagrams: a flow is a message for each packet.
    Srd,
}

/// What is wrong with a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkFault {
    /// It has a quarter of the rate, queue and ECN thresholds.
    Slow,
    /// The same, only downwards.
    SlowDownwards,
    /// From then on it is down, and switches route around it.
    Failed(Duration),
    /// Meanwhile it drops everything, and no switch knows.
    Silent {
        /// When that begins.
        from: Duration,
        /// When it ends.
        until: Duration,
    },
}

/// A fabric, and how its hosts are set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterSpec {
    /// The wiring.
    pub topology: Topology,
    /// The rate of every link: 1 to 1,600 Gb/s.
    pub link_mbps: u32,
    /// How long a bit takes to cross a link: up to 100 µs.
    pub link_delay: Duration,
    /// A full queue trims a packet to its headers. Otherwise it drops it.
    pub trims: bool,
    /// The size of a data queue. By default a bandwidth-delay product, or without trimming five.
    pub queue_bytes: Option<u32>,
    /// The chance that a packet vanishes on its way, whatever the queues hold.
    pub loss: f64,
    /// What is wrong with the links between switches.
    pub faults: Vec<(Uplink, LinkFault)>,
    /// What the hosts send by.
    pub service: Service,
    /// Their congestion control.
    pub algorithm: Algorithm,
    /// How they choose paths. `None` keeps one entropy value.
    pub path_selection: Option<PathSelection>,
    /// What they are told the unloaded round trip is. By default they measure it.
    pub base_round_trip: Option<Duration>,
    /// They acknowledge each packet by itself.
    pub acks_every_packet: bool,
    /// They take no packet for lost before a fixed time: 15 µs and six times that which a full
    /// queue takes to drain.
    pub timer_only: bool,
    /// Decides every hash and every chance.
    pub seed: u64,
}

impl ClusterSpec {
    /// Links of 100 Gb/s and 1 µs, trimming, and hosts with a card's defaults.
    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            link_mbps: 100_000,
            link_delay: Duration::from_micros(1),
            trims: true,
            queue_bytes: None,
            loss: 0.0,
            faults: Vec::new(),
            service: Service::Rud,
            algorithm: Algorithm::Nscc,
            path_selection: Some(PathSelection::Mixed),
            base_round_trip: None,
            acks_every_packet: false,
            timer_only: false,
            seed: 0,
        }
    }

    pub(super) fn check(&self) -> Result<(), ClusterError> {
        let is_possible = |(link, _): &&(Uplink, LinkFault)| self.topology.has(*link);
        let fault = if !(1_000..=1_600_000).contains(&self.link_mbps) {
            "a link has from 1 to 1600 Gb/s".into()
        } else if self.link_delay > Duration::from_micros(100) {
            "a link's delay is at most 100 µs".into()
        } else if self.queue_bytes.is_some_and(|bytes| !(32 << 10..=1 << 30).contains(&bytes)) {
            "a queue holds from 32 KiB to 1 GiB".into()
        } else if !(0.0..=0.5).contains(&self.loss) {
            "the chance of loss is at most 50%".into()
        } else if self.base_round_trip.is_some_and(|it| !(1..=100_000).contains(&it.as_micros())) {
            "a base round trip is from 1 µs to 100 ms".into()
        } else if let Some((link, _)) = self.faults.iter().find(|fault| !is_possible(fault)) {
            format!("the fabric has no {link}")
        } else {
            return Ok(());
        };
        Err(ClusterError::Fabric(fault))
    }

    /// How long a sound link takes for `bytes`.
    pub(super) fn wire_ps(&self, bytes: u64) -> u64 {
        (u128::from(bytes) * 8_000_000 / u128::from(self.link_mbps)) as u64
    }

    /// The unloaded round trip of a full packet and its ACK, on the longest path.
    pub fn round_trip(&self) -> Duration {
        let hop_ps = 2 * picoseconds(self.link_delay)
            + self.wire_ps((PAYLOAD_BYTES + HEADER_BYTES + ACK_BYTES).into());
        duration(u64::from(self.topology.diameter()) * hop_ps)
    }

    /// The bandwidth-delay product, in packets.
    pub(super) fn pipe_packets(&self) -> u32 {
        picoseconds(self.round_trip()).div_ceil(self.wire_ps(PAYLOAD_BYTES.into())) as u32
    }

    /// The size of a sound link's data queue.
    pub fn data_queue_bytes(&self) -> u32 {
        let pipes = if self.trims { 1 } else { 5 };
        self.queue_bytes.unwrap_or(pipes * self.pipe_packets() * (PAYLOAD_BYTES + HEADER_BYTES))
    }
}

/// A cluster counts in picoseconds, because a short frame takes only a few nanoseconds.
pub(super) fn picoseconds(time: Duration) -> u64 {
    time.min(2 * LATEST).as_nanos() as u64 * 1000
}

pub(super) fn duration(time_ps: u64) -> Duration {
    Duration::from_nanos(time_ps / 1000)
}
