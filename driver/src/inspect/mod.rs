//! Looking into a device while it runs, and tuning it.
//!
//! This serves the `uenic` command, and is no part of the API.
//!
//! All of it is reached through a [`Manager`], so it works the same inside
//! the application, from another process, and with no application at all.
//!
//! | To | Call |
//! | --- | --- |
//! | Read the counters | [`stats`](crate::manage::Manager::stats) |
//! | See windows, timers and paths | [`contexts`](crate::manage::Manager::contexts) |
//! | See why a packet was resent | [`trace`](crate::manage::Manager::trace) |
//! | See the frames | [`capture`](crate::manage::Manager::capture) |
//! | See what each job holds | [`jobs`](crate::manage::Manager::jobs) |
//! | See the peers' link addresses | [`neighbours`](crate::manage::Manager::neighbours) |
//! | Change the addresses | [`change_port`](crate::manage::Manager::change_port) |
//! | Change timers, window and DSCP | [`set_parameter`](crate::manage::Manager::set_parameter) |
//!
//! ```
//! use uenic::inspect::{Lifetime, Parameter};
//!
//! let device = uenic::Device::open("udp:127.0.0.1:0")?;
//! let manager = device.manager();
//! manager.set_parameter(Parameter::DataDscp, 26, Lifetime::Temporary)?;
//! assert_eq!(manager.parameter(Parameter::DataDscp)?, 26);
//! assert_eq!(manager.stats()?.transport.retrans_pkts, 0);
//! # Ok::<(), uenic::Error>(())
//! ```

mod parameter;
mod port;
mod records;
mod stats;
mod tables;
mod tap;
mod tuning;

pub(crate) use parameter::Values;
pub use parameter::{Parameter, Unit};
pub use port::PortChange;
pub use records::{CapturedFrame, Reason, Step, TraceEvent};
pub use stats::{Job, PortDrops, Stats};
pub use tables::{Contexts, Initiator, Lane, Neighbour, Phase, Target};
pub use tap::Tap;
pub use tuning::Setting;

use std::collections::BTreeMap;

use crate::manage::Manager;
use crate::{Error, Result};

/// How long a change lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Until the card loses power; on the UDP fallback, until the application closes it.
    Temporary,
    /// It is also stored in the card's flash, and applied at each power-on.
    Permanent,
}

impl Lifetime {
    fn check(self, manager: &Manager) -> Result<()> {
        if self == Self::Permanent && !manager.is_card() {
            return Err(Error::Unsupported(format!(
                "{}: the UDP fallback has no flash for permanent settings; nothing was changed",
                manager.name()
            )));
        }
        Ok(())
    }
}

impl Manager {
    /// The permanent settings, by their registers' offsets.
    fn stored_registers(&self) -> Result<BTreeMap<u32, u32>> {
        Ok(self.permanent_settings()?.into_iter().collect())
    }
}
