//! Management datagrams: short requests and responses between devices, outside any job.
//!
//! An [`Agent`] registers for a class. It asks that class's agent on other devices, and if it is a
//! server, it is asked in turn. Each datagram travels in one partition, and both devices must be
//! members, at least one of them a full one. Every device's firmware serves the performance class,
//! which a [`Sweep`] reads.
//!
//! ```
//! use std::time::Duration;
//! use uenic::Device;
//! use uenic::inband::{Agent, AgentConfig, Delivery, Event, Message};
//!
//! let (near, far) = (Device::open("udp:127.0.0.1:0")?, Device::open("udp:127.0.0.1:0")?);
//! let mut client = Agent::register(&near, &AgentConfig::client(0x30))?;
//! let mut server = Agent::register(&far, &AgentConfig::server(0x30))?;
//! let patience = Duration::from_secs(60);
//!
//! let question = Message::new(1, 7, b"temperature");
//! let delivery = Delivery::default().timeout(patience);
//! let transaction = client.ask(server.address(), question, &delivery)?;
//!
//! let Some(Event::Request(request)) = server.wait(patience)? else { panic!("no request") };
//! server.answer(&request, 0, b"41")?;
//!
//! let Some(Event::Response(response)) = client.wait(patience)? else { panic!("no response") };
//! assert_eq!((response.transaction, &response.message.payload[..]), (transaction, &b"41"[..]));
//! # Ok::<(), uenic::Error>(())
//! ```

mod agent;
mod config;
mod sweep;

use std::net::SocketAddr;

pub use agent::Agent;
pub use config::{AgentConfig, Delivery};
pub use sweep::{Reading, Sweep};

use crate::Failure;

/// The class that every device's firmware serves, and that a [`Sweep`] reads.
pub const PERFORMANCE_CLASS: u8 = uenic_firmware_iface::management::PERFORMANCE_CLASS;
/// The longest payload.
pub const MAX_PAYLOAD_BYTES: usize = 256;

/// What a request or a response says. The class gives it its meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// A request's method, or a response's status: zero for success.
    pub code: u8,
    /// What the method is applied to. A response repeats it.
    pub attribute: u8,
    /// Up to [`MAX_PAYLOAD_BYTES`].
    pub payload: Vec<u8>,
}

impl Message {
    /// A request for the method `code`.
    pub fn new(code: u8, attribute: u8, payload: impl Into<Vec<u8>>) -> Self {
        Self { code, attribute, payload: payload.into() }
    }
}

/// A request or a response that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Datagram {
    /// The device that sent it.
    pub from: SocketAddr,
    /// The key of the partition that it came in.
    pub partition: u16,
    /// The asking agent's number for the request. A retry has the same.
    pub transaction: u32,
    /// What it says.
    pub message: Message,
    /// The sending agent's place on its device.
    index: u16,
}

/// What [`Agent::wait`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A server has been asked. It sees each retry, since datagrams are not filtered for duplicates.
    Request(Datagram),
    /// A request has been answered, which ends it.
    Response(Datagram),
    /// A request has ended without a response.
    #[non_exhaustive]
    Failed {
        /// As [`Agent::ask`] returned it.
        transaction: u32,
        /// Why.
        cause: QueryError,
    },
}

/// Why a peer gave no usable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// The retries are spent. A peer that refuses a datagram says nothing.
    #[error(
        "no answer came: the device is absent or down, has no agent for the class, or does not admit us in that partition"
    )]
    TimedOut,
    /// This device did not send the request.
    #[error("{0}")]
    NotSent(Failure),
    /// The performance agent answered with this status.
    #[error("its performance agent refused the request with status {0}")]
    Refused(u8),
    /// The performance agent's answer is no page of counters.
    #[error("its performance agent gave an answer that is no page of counters")]
    Malformed,
    /// The device's clock went back between two pages, so its counters started anew.
    #[error("it was powered on anew while its counters were being read; ask again")]
    Restarted,
}
