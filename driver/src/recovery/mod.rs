//! Gives a device a fresh firmware under its old handles: after a crash, or for an update.
//!
//! The owner keeps a [journal] of what its commands have made, and [replays](rebuild) it
//! with every endpoint *parked*. Only the holder of a completion queue, which may be a broker's
//! tenant, knows what was outstanding there. So each holder then [catches up](queues), and resumes
//! its own endpoints.

mod journal;
mod ownership;
mod pause;
mod pulse;
mod queues;
mod rebuild;
mod tallies;
#[cfg(all(test, feature = "sim"))]
mod tests;
mod warden;

pub(crate) use ownership::{Ownership, Progress};
pub(crate) use pause::Pause;
pub(crate) use pulse::{LONGEST_SILENCE, Pulse, WATCH_PERIOD};
pub(crate) use queues::Queues;
use serde::{Deserialize, Serialize};
pub(crate) use warden::Warden;

use crate::Device;

/// Why a device has a fresh firmware.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Restart {
    Recovery,
    Update,
    MoveToHost,
}

/// What waits on a completion queue since a rebuild.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parked {
    /// How many restarts there have been. After another, this is out of date.
    pub(crate) restarts: u32,
    /// Each endpoint's slot and, if it is known, the index from which no send has begun.
    pub(crate) endpoints: Vec<(u16, Option<u32>)>,
}

impl Device {
    /// What was wrong when the driver last had to [recover](crate::Event::Recovered) the card. A
    /// broker's tenant is not told.
    pub fn last_recovery(&self) -> Option<String> {
        self.shared.last_recovery()
    }
}
