//! Sharing one device among processes that do not trust each other.
//!
//! A [`Broker`] alone holds the device. Its *tenants* open `broker:DIR`, and use the same API as an
//! owner does. Their rings and buffers are memory that the broker has mapped for the device, so
//! messages do not pass through it. It vets each command, and rings the doorbells.
//!
//! ```
//! use uenic::broker::Broker;
//! use uenic::policy::Settings;
//! use uenic::{Device, EndpointConfig, Transport};
//!
//! let folder = tempfile::tempdir()?;
//! let settings = Settings::new(folder.path().join("state.json"));
//! let broker = Broker::start(Device::open("udp:127.0.0.1:0")?, folder.path(), &settings)?;
//!
//! // Each of these could as well be another process.
//! let mut addresses = Vec::new();
//! for tenant in [Device::open(&broker.name())?, Device::open(&broker.name())?] {
//!     let completions = tenant.completion_queue(16)?;
//!     let endpoint = tenant.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
//!     addresses.push(endpoint.address());
//! }
//! assert_eq!(addresses[0].port, addresses[1].port);
//! assert_ne!(addresses[0].pid, addresses[1].pid);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A tenant differs from an owner in these ways:
//!
//! - It is in one [`Job`], and what it makes is charged to the broker's [limits](crate::policy).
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
pub use name::system;
pub(crate) use name::{BrokerName, locate};
pub(crate) use protocol::Grant;
#[cfg(feature = "fuzzing")]
pub(crate) use protocol::VERSION;
pub use server::Broker;
pub(crate) use tenant::join;

use crate::Error;

/// `what` finishes the sentence "a tenant may not ...".
pub(crate) fn not_for_tenants(device: &str, what: &str) -> Error {
    Error::Forbidden {
        device: device.into(),
        cause: format!("a tenant may not {what}"),
        remedy: "that is for the broker's administrator".into(),
    }
}
