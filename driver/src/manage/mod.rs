//! Reaching a device to manage it, whether or not an application owns it.
//!
//! This serves the `uenic` command, and is no part of the API.
//!
//! ```
//! use uenic::Device;
//! use uenic::manage::Manager;
//!
//! let application = Device::open("udp:127.0.0.1:0")?;
//!
//! // This could as well be another process.
//! let manager = Manager::open(&application.info().name)?;
//! assert_eq!(manager.application().map(|owner| owner.pid), Some(std::process::id()));
//! assert_eq!(manager.counters()?.retrans_pkts, 0);
//! # Ok::<(), uenic::Error>(())
//! ```

mod bus;
mod firmware;
mod health;
mod route;
mod selftest;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use bus::CardBus;
pub(crate) use firmware::TapReader;
pub use health::{FirmwareState, Health};
pub use selftest::{Check, SelftestError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::route::Link;
use crate::broker::{self, BrokerName};
use crate::control::{Lost, Reply, Request};
use crate::device::target::Target;
use crate::nic::clock::Clock;
use crate::pci::Function;
use crate::{Backend, Counters, Device, Error, HostCounters, Info, Options, Port, Result};

/// A handle for inspecting, configuring and updating a device. Clones are the same handle.
///
/// If a program has the device open, requests go to its control socket; that takes the same user,
/// or root. Otherwise the manager holds the device itself, and needs no firmware to run on it
/// until it is asked for something that only firmware knows. It then serves other managers in
/// turn, and gives way to an application that opens the device, unless a flash or a
/// self-test is under way. When its owner goes, a manager finds the next, or takes the device.
#[derive(Clone)]
pub struct Manager(Arc<Link>);

/// A program that has a device open for traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Application {
    /// Its process id; 0 if it is in a PID namespace that this process cannot see.
    pub pid: u32,
    /// What it calls itself.
    pub program: String,
    /// If it is a broker, its name: `broker:DIR`. Ask that what each job holds.
    pub broker: Option<String>,
}

/// What a device's owner has made on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The JobID that it all belongs to.
    pub job: u32,
    /// How many endpoints.
    pub endpoints: usize,
    /// How many completion queues.
    pub completion_queues: usize,
    /// How many regions.
    pub regions: usize,
    /// How many address handles.
    pub address_handles: usize,
    /// The memory that is mapped for a card's DMA, rings included. The UDP fallback pins none.
    pub pinned_bytes: u64,
}

impl Device {
    /// A manager for this device, in this process. Like any object, it keeps the device open.
    #[doc(hidden)]
    pub fn manager(&self) -> Manager {
        Manager(Link::within(self))
    }
}

impl Manager {
    /// Reaches a device by any name that [`Device::open`] takes.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &Options::default())
    }

    /// Like [`open`](Self::open). The options count only while the manager holds the device.
    pub fn open_with(name: &str, options: &Options) -> Result<Self> {
        let target = Target::parse(name)?;
        let Some(broker) = BrokerName::serving(&target) else {
            return Link::open(target, options).map(Self);
        };
        match broker.descriptor.is_none().then(|| Link::attach(Target::Broker(broker.clone()))) {
            Some(Ok(Some(link))) => Ok(Self(link)),
            _ => Ok(broker::join(&broker, options)?.manager()),
        }
    }

    /// Reaches a device only if some program has it open.
    pub fn attach(name: &str) -> Result<Option<Self>> {
        Ok(Link::attach(Target::parse(name)?)?.map(Self))
    }

    /// Manages a card that has no name for other processes to find it by.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a fabric's cards have none"))]
    pub(crate) fn on_function(
        function: Box<dyn Function>,
        backend: Backend,
        name: String,
    ) -> Result<Self> {
        Link::on_function(function, backend, name).map(Self)
    }

    /// The device's name; for `auto`, the name of what was chosen.
    pub fn name(&self) -> String {
        self.0.name.clone()
    }

    /// How the device is reached.
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// Whether there is a card whose registers and flash it can reach.
    pub fn is_card(&self) -> bool {
        self.backend() != Backend::Udp && !self.is_tenant()
    }

    /// Whether it is only a [broker]'s tenant, which sees what is its job's and
    /// changes nothing. Root and the broker's own user get all of the device.
    pub fn is_tenant(&self) -> bool {
        self.0.is_tenant()
    }

    /// Fails for a tenant. `what` finishes the sentence "a tenant may not ...".
    pub fn refuse_tenant(&self, what: &str) -> Result<()> {
        if self.is_tenant() { Err(broker::not_for_tenants(&self.0.name, what)) } else { Ok(()) }
    }

    /// The application that owned the device at the latest request, if one did.
    pub fn application(&self) -> Option<Application> {
        self.0.application()
    }

    /// The time since some moment, on the device's clock. On a simulated fabric it is virtual.
    pub fn now(&self) -> Duration {
        self.clock().now()
    }

    /// Which path the device has and why, and its limits. It needs running firmware.
    pub fn info(&self) -> Result<Info> {
        Ok(Info { name: self.name(), ..self.get(&Request::Info)? })
    }

    /// What the owner has made on the device. It needs running firmware.
    pub fn usage(&self) -> Result<Usage> {
        self.get(&Request::Usage)
    }

    /// What the transport has counted, wherever it runs. It needs running firmware.
    pub fn counters(&self) -> Result<Counters> {
        Ok(Counters::from_values(self.get::<Vec<u64>>(&Request::Counters)?.into_iter()))
    }

    /// What the owner's driver has counted. It needs running firmware.
    pub fn host_counters(&self) -> Result<HostCounters> {
        self.get(&Request::HostCounters)
    }

    /// The link and its addresses.
    pub fn port(&self) -> Result<Port> {
        self.get(&Request::Port)
    }

    /// Changes a card's addresses and link MTU, until it loses power. No endpoint may exist.
    pub fn set_port(&self, port: &Port) -> Result<()> {
        self.get(&Request::SetPort(port.clone()))
    }

    pub(crate) fn clock(&self) -> &Arc<dyn Clock> {
        &self.0.clock
    }

    fn call(&self, request: &Request) -> Result<Reply> {
        self.0.call(request)
    }

    fn get<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.call(request)?.value().ok_or_else(|| self.nonsense())
    }

    fn nonsense(&self) -> Error {
        Lost::Nonsense.into_error(&self.0.name)
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Manager({})", self.0.name)
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests;
