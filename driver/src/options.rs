//! The choices made when a device is opened, and when an endpoint is made.

use std::fmt;
use std::time::Duration;

use uenic_firmware_iface::admin::Service;

/// Where the transport runs when there is a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offload {
    /// In the card's firmware if that can do it, else on the host.
    #[default]
    Auto,
    /// In the card's firmware, or the device does not open.
    On,
    /// On the host, over the card's raw Ethernet queue.
    Off,
}

/// How to open a [`Device`](crate::Device).
///
/// ```
/// # use std::time::Duration;
/// let options = uenic::Options::default().job(7).unreachable_after(Duration::from_secs(2));
/// let device = uenic::Device::open_with("udp:127.0.0.1:0", &options)?;
/// assert_eq!(device.info().job, 7);
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) offload: Offload,
    pub(crate) job: u32,
    pub(crate) payload_mtu: Option<usize>,
    pub(crate) unreachable_after: Duration,
    pub(crate) unresponsive_after: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            offload: Offload::Auto,
            job: 1,
            payload_mtu: None,
            unreachable_after: Duration::from_secs(10),
            unresponsive_after: Duration::from_secs(60),
        }
    }
}

impl Options {
    /// Where the transport runs.
    pub fn offload(self, offload: Offload) -> Self {
        Self { offload, ..self }
    }

    /// The 24-bit JobID; 1 by default. Only endpoints of one job reach each other.
    pub fn job(self, job: u32) -> Self {
        Self { job, ..self }
    }

    /// The payload of a full packet: 1024, 2048, 4096 or 8192. By default 4096 where the link
    /// carries it, else the largest that fits.
    pub fn payload_mtu(self, bytes: usize) -> Self {
        Self { payload_mtu: Some(bytes), ..self }
    }

    /// How long a peer that has never answered may stay silent; 10 s by default.
    pub fn unreachable_after(self, silence: Duration) -> Self {
        Self { unreachable_after: silence, ..self }
    }

    /// How long a peer that has answered before may stay silent; 60 s by default.
    pub fn unresponsive_after(self, silence: Duration) -> Self {
        Self { unresponsive_after: silence, ..self }
    }
}

/// What an endpoint speaks. Both are reliable and unordered, and reach any number of peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Ultra Ethernet's reliable unordered delivery: messages of up to 4 GiB - 1.
    Rud,
    /// Scalable Reliable Datagrams: messages of up to the payload MTU.
    Srd,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rud => "rud",
            Self::Srd => "srd",
        })
    }
}

/// How to make an [`Endpoint`](crate::Endpoint).
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointConfig {
    pub(crate) service: Service,
    pub(crate) place: Option<(u16, u16)>,
    pub(crate) key: Option<u32>,
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) not_ready_retries: Option<u8>,
}

impl EndpointConfig {
    /// An endpoint at a free index with a random key, which holds 1024 sends and 1024 receives.
    pub fn new(transport: Transport) -> Self {
        Self::for_service(match transport {
            Transport::Rud => Service::Rud,
            Transport::Srd => Service::Srd,
        })
    }

    pub(crate) fn for_service(service: Service) -> Self {
        Self {
            service,
            place: None,
            key: None,
            send_depth: 1024,
            receive_depth: 1024,
            not_ready_retries: None,
        }
    }

    /// Listens at this PID and resource index, each of 12 bits. RUD and SRD have separate spaces.
    pub fn at(self, pid: u16, index: u16) -> Self {
        Self { place: Some((pid, index)), ..self }
    }

    /// Sets the [key](crate::Address::key) in place of a random one. A service that peers find
    /// without being given its address uses 0.
    pub fn key(self, key: u32) -> Self {
        Self { key: Some(key), ..self }
    }

    /// How many sends, and how many receives, may be posted and not yet polled: 1 to 65,536.
    pub fn depth(self, sends: usize, receives: usize) -> Self {
        Self { send_depth: sends, receive_depth: receives, ..self }
    }

    /// Fails a send as [`ReceiverNotReady`](crate::Failure::ReceiverNotReady) after 0 to 6
    /// retries. By default it is retried until the peer posts a receive.
    pub fn not_ready_retries(self, retries: u8) -> Self {
        Self { not_ready_retries: Some(retries), ..self }
    }
}
