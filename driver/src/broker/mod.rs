//! Sharing one device among processes that do not trust each other.
//!
//! A broker, which `uenic serve DIR` runs, alone holds the device.
//! Its *tenants* open `broker:DIR`, and use the same API as an
//! owner does. Their rings and buffers are memory that the broker has mapped for the device, so
//! messages do not pass through it. It vets each command, and rings the doorbells.
//!
//! A tenant differs from an owner in these ways:
//!
//! - It is in one [`Job`], and what it makes is charged to the broker's [limits](OverLimit).
//! - [Foreign memory](crate::Device::foreign_buffer) is copied.
//! - The port, the payload MTU and the deadlines for silent peers are the broker's.
//! - An absolute endpoint must be at the tenant's own PID.
//! - Of the device's counters it sees its job's partition violations, and zero for the rest.
//!
//! The last two do not bind root or the broker's own user.

mod bells;
mod connection;
mod job;
mod name;
mod protocol;
mod server;
mod tenant;

pub(crate) use connection::order;
pub use job::Job;
#[doc(hidden)]
pub use name::system;
pub(crate) use name::{BrokerName, locate};
pub(crate) use protocol::Grant;
#[cfg(feature = "fuzzing")]
pub(crate) use protocol::VERSION;
#[doc(hidden)]
pub use server::Broker;
pub(crate) use tenant::join;

use crate::Error;
pub use crate::policy::group::Group;
pub use crate::policy::ledger::OverLimit;
pub use crate::policy::limits::Resource;

/// `what` finishes the sentence "a tenant may not ...".
pub(crate) fn not_for_tenants(device: &str, what: &str) -> Error {
    Error::Forbidden {
        device: device.into(),
        cause: format!("a tenant may not {what}"),
        remedy: "that is for the broker's administrator".into(),
    }
}
