//! The choices made when a device is opened.

use std::time::Duration;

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
