//! The choices made for an agent, and for each of its requests.

use std::time::Duration;

use uenic_firmware_iface::management::{ANY, MAX_PARTITION, OF_JOB};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
enum Scope {
    OfJob,
    Tied(u16),
    Any,
}

/// How to register an [`Agent`](super::Agent). Under a broker, all but a plain
/// [`client`](Self::client) is for root and the broker's own user.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AgentConfig {
    pub(super) class: u8,
    pub(super) serves: bool,
    scope: Scope,
}

impl AgentConfig {
    /// An agent that only asks. It is tied to the partition of the device's job.
    pub fn client(class: u8) -> Self {
        Self { class, serves: false, scope: Scope::OfJob }
    }

    /// One that also gets the class's requests. A device has one for each class.
    pub fn server(class: u8) -> Self {
        Self { serves: true, ..Self::client(class) }
    }

    /// Ties it to the partition with this key instead.
    pub fn tied_to(self, partition: u16) -> Self {
        Self { scope: Scope::Tied(partition), ..self }
    }

    /// Lets it send and receive in every partition that the device is a member of.
    pub fn untied(self) -> Self {
        Self { scope: Scope::Any, ..self }
    }

    /// The scope, as the firmware takes it.
    pub(super) fn management(&self) -> Result<u16> {
        match self.scope {
            Scope::OfJob => Ok(OF_JOB),
            Scope::Tied(key) => checked_key(key),
            Scope::Any => Ok(ANY),
        }
    }
}

fn checked_key(key: u16) -> Result<u16> {
    match key {
        1..=MAX_PARTITION => Ok(key),
        _ => Err(Error::InvalidArgument(format!(
            "a partition's key is from 0x0001 to {MAX_PARTITION:#06x}, not {key:#06x}"
        ))),
    }
}

/// How a request is sent.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Delivery {
    partition: Option<u16>,
    pub(super) timeout: Duration,
    pub(super) retries: u8,
}

impl Default for Delivery {
    fn default() -> Self {
        Self { partition: None, timeout: Duration::from_millis(200), retries: 3 }
    }
}

impl Delivery {
    /// The partition's key. By default that which the agent is tied to, or else its job's.
    pub fn partition(self, key: u16) -> Self {
        Self { partition: Some(key), ..self }
    }

    /// How long each attempt waits for the response; 200 ms by default. With zero none is expected:
    /// the request goes once, and has an event only if it cannot be sent.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many attempts follow the first; 3 by default.
    pub fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// Zero leaves the choice to the firmware.
    pub(super) fn key(&self) -> Result<u16> {
        self.partition.map_or(Ok(0), checked_key)
    }
}
