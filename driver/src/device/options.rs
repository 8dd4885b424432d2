//! The choices made when a device is opened.

use std::time::Duration;

use uenic_firmware::Profile;
use uenic_firmware_iface::{Doorbell, management};

use crate::{Error, Result};

const JOB_VARIABLE: &str = "UENIC_JOB";
pub(crate) const DEFAULT_JOB: u32 = 1;
/// The largest JobID. The one above it marks management datagrams.
pub const MAX_JOB: u32 = management::JOB - 1;
const MOST_CONTEXTS: usize = 1 << 14;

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

/// How to open a [`Device`](crate::Device). Under a [broker](crate::broker), the offload, the payload
/// MTU and the deadlines for silent peers are the broker's.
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
    pub(crate) job: Option<u32>,
    pub(crate) payload_mtu: Option<usize>,
    endpoints: usize,
    contexts: usize,
    pub(crate) unreachable_after: Duration,
    pub(crate) unresponsive_after: Duration,
    /// The card only passes frames, so it must not answer for the endpoints that are on the host.
    pub(crate) keeps_peers_on_hold: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            offload: Offload::Auto,
            job: None,
            payload_mtu: None,
            endpoints: Profile::HOST_ON_SOCKETS.endpoints.into(),
            contexts: Profile::HOST_ON_SOCKETS.sender.contexts.into(),
            unreachable_after: Duration::from_secs(10),
            unresponsive_after: Duration::from_secs(60),
            keeps_peers_on_hold: false,
        }
    }
}

impl Options {
    /// Where the transport runs.
    pub fn offload(self, offload: Offload) -> Self {
        Self { offload, ..self }
    }

    /// The JobID, up to [`MAX_JOB`]. Only endpoints of one job reach each other.
    ///
    /// By default it is that of the [job descriptor](crate::broker::Job) that is opened, else what
    /// `UENIC_JOB` says, else 1. Where a broker does not let the user into job 1, it is that
    /// user's only job.
    pub fn job(self, job: u32) -> Self {
        Self { job: Some(job), ..self }
    }

    /// The payload of a full packet: 1024, 2048, 4096 or 8192. By default 4096 where the link
    /// carries it, else the largest that fits.
    pub fn payload_mtu(self, bytes: usize) -> Self {
        Self { payload_mtu: Some(bytes), ..self }
    }

    /// How many endpoints, and how many completion queues, the fallback has room for: from 1 to
    /// 2,048, and 256 by default. A card and a broker have what they have.
    pub fn endpoints(self, endpoints: usize) -> Self {
        Self { endpoints, ..self }
    }

    /// How many delivery contexts the fallback has in each role: from 2 to 16,384, and 4,096 by
    /// default. More peers than that take turns, which costs packets.
    pub fn contexts(self, contexts: usize) -> Self {
        Self { contexts, ..self }
    }

    /// How long a peer that has never answered may stay silent; 10 s by default.
    pub fn unreachable_after(self, silence: Duration) -> Self {
        Self { unreachable_after: silence, ..self }
    }

    /// How long a peer that has answered before may stay silent; 60 s by default.
    pub fn unresponsive_after(self, silence: Duration) -> Self {
        Self { unresponsive_after: silence, ..self }
    }

    /// The fallback's `profile`, with tables of the chosen size.
    pub(crate) fn size(&self, profile: Profile) -> Result<Profile> {
        let checked = |what, count, least, most| match (least..=most).contains(&count) {
            true => Ok(count as u16),
            false => Err(Error::InvalidArgument(format!(
                "the fallback has {least} to {most} {what}, not {count}"
            ))),
        };
        let mut profile =
            profile.with_endpoints(checked("endpoints", self.endpoints, 1, Doorbell::SLOTS)?);
        let contexts = checked("contexts", self.contexts, 2, MOST_CONTEXTS)?;
        (profile.sender.contexts, profile.receiver.contexts) = (contexts, contexts);
        Ok(Profile { completion_queues: profile.endpoints, ..profile })
    }

    /// Returns the job that the program or its environment names, if either does.
    pub(crate) fn check(&self) -> Result<Option<u32>> {
        let invalid = |cause| Err(Error::InvalidArgument(cause));
        if self.unreachable_after.is_zero() || self.unresponsive_after.is_zero() {
            return invalid("a peer's deadline must be longer than zero".into());
        }
        let job = match (self.job, std::env::var_os(JOB_VARIABLE).filter(|it| !it.is_empty())) {
            (Some(job), _) => job,
            (None, None) => return Ok(None),
            (None, Some(text)) => match text.to_string_lossy().trim().parse() {
                Ok(job) => job,
                Err(_) => return invalid(format!("{JOB_VARIABLE} is {text:?}, which is no JobID")),
            },
        };
        if job > MAX_JOB {
            return invalid(format!("a JobID is at most {MAX_JOB}, not {job}"));
        }
        Ok(Some(job))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_job_has_the_id_of_management_datagrams() {
        assert_eq!(Options::default().job(0xFF_FFFE).check().unwrap(), Some(0xFF_FFFE));
        let refusal = Options::default().job(0xFF_FFFF).check().unwrap_err().to_string();
        assert!(refusal.contains("at most 16777214"), "{refusal}");
    }
}
