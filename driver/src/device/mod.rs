//! An open device, from which every other object is made.

pub(crate) mod admin;
pub(crate) mod authority;
pub(crate) mod event;
pub(crate) mod event_ring;
pub(crate) mod fork;
pub(crate) mod handles;
pub(crate) mod hindrance;
pub(crate) mod info;
mod open;
pub(crate) mod options;
pub(crate) mod port;
pub(crate) mod shared;
pub(crate) mod target;

use std::fmt;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use oorandom::Rand64;
use uenic_firmware_iface::admin::{AdminStatus, Configure, Service, SetParameters, VECTOR};

use crate::broker::Grant;
use crate::completion::signal::Signal;
use crate::device::options::DEFAULT_JOB;
use crate::device::shared::{Kind, Shared, refused};
use crate::dma::Claim;
use crate::inspect::Values;
use crate::nic::Nic;
use crate::pci::random_seed;
use crate::recovery::WATCH_PERIOD;
use crate::{
    Access, Address, AddressHandle, Backend, Buffer, CompletionQueue, Counters, Endpoint,
    EndpointConfig, Error, Event, HostCounters, Info, Options, Port, Region, Result, Window, lock,
};

/// Buffers start on a cache line of their own, so that DMA into one does not disturb the next.
const BUFFER_ALIGN: usize = 64;
/// Q_Keys from 2^31 up are privileged.
const RANDOM_KEYS: std::ops::Range<u64> = 1..1 << 31;

/// A card or the software fallback. Clones are the same device.
///
/// ```
/// let device = uenic::Device::open("udp:127.0.0.1:0")?;
/// let info = device.info();
/// if let Some(reason) = &info.fallback_reason {
///     println!("{} runs the transport on the host: {reason}", info.name);
/// }
/// assert_eq!((info.backend, info.offload), (uenic::Backend::Udp, false));
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) shared: Arc<Shared>,
    state: Arc<State>,
}

/// What `open` found out, for [`Info`].
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) backend: Backend,
    pub(crate) fallback_reason: Option<String>,
}

struct State {
    identity: Identity,
    job: u32,
    options: Options,
    settings: Mutex<Settings>,
}

struct Settings {
    /// The device's IP address and UDP port, and the process's PID.
    address: Address,
    is_on_a_card: bool,
    payload_mtu: usize,
    random: Rand64,
}

impl Device {
    /// Brings up the firmware behind `nic`.
    pub(crate) fn start(
        nic: Arc<dyn Nic>,
        identity: Identity,
        options: &Options,
        seed: u64,
    ) -> Result<Self> {
        let job = options.check()?.unwrap_or(DEFAULT_JOB);
        let shared = Shared::start(nic)?;
        let (port, random) = (shared.nic.port()?, Rand64::new(seed.into()));
        let settings = Settings::apply(&shared, &identity.name, options, &port, random)?;
        let (options, settings) = (options.clone(), Mutex::new(settings));
        Ok(Self { shared, state: Arc::new(State { identity, job, options, settings }) })
    }

    /// Takes up the share of a device that a broker has granted.
    pub(crate) fn granted(
        shared: Arc<Shared>,
        name: String,
        options: &Options,
        grant: Grant,
    ) -> Self {
        let Grant { info, port, job, pid, .. } = grant;
        let Info { backend, fallback_reason, payload_mtu, .. } = info;
        let settings = Mutex::new(Settings {
            address: Address { port: port.udp_port, pid, ..Address::new(port.ip) },
            is_on_a_card: port.mac.is_some(),
            payload_mtu,
            random: Rand64::new(random_seed().into()),
        });
        let (identity, options) = (Identity { name, backend, fallback_reason }, options.clone());
        Self { shared, state: Arc::new(State { identity, job, options, settings }) }
    }

    /// Which path the device has and why, and its limits.
    pub fn info(&self) -> Info {
        let Identity { name, backend, fallback_reason } = &self.state.identity;
        let fallback_reason = fallback_reason.clone().or_else(|| self.shared.nic.fallback_reason());
        Info {
            name: name.clone(),
            backend: *backend,
            offload: fallback_reason.is_none(),
            fallback_reason,
            job: self.job(),
            payload_mtu: lock(&self.state.settings).payload_mtu,
            max_endpoints: self.shared.limit(Kind::Endpoint),
            max_completion_queues: self.shared.limit(Kind::CompletionQueue),
            max_regions: self.shared.limit(Kind::Region),
            max_address_handles: self.shared.limit(Kind::AddressHandle),
            max_contexts: self.shared.present_limits().contexts.get() as usize,
            hindrances: self.shared.nic.hindrances(),
        }
    }

    /// The time since some moment, on the device's clock. On a simulated fabric it is virtual.
    pub fn now(&self) -> Duration {
        self.shared.nic.clock().now()
    }

    /// Makes a queue for `depth` outstanding operations: 1 to 65,536. Beside them it holds as many
    /// notices of peers' writes, up to 1024; while those are not taken, peers must wait.
    pub fn completion_queue(&self, depth: usize) -> Result<CompletionQueue> {
        CompletionQueue::new(&self.shared, depth)
    }

    /// Makes an endpoint whose operations complete on `completions`.
    pub fn endpoint(
        &self,
        completions: &CompletionQueue,
        config: &EndpointConfig,
    ) -> Result<Endpoint> {
        if !Arc::ptr_eq(&completions.sink.device, &self.shared) {
            return Err(Error::InvalidArgument(
                "the completion queue belongs to another device".into(),
            ));
        }
        // Held throughout, so that the port cannot change under a new endpoint.
        let mut settings = lock(&self.state.settings);
        if settings.address.ip.is_unspecified() && config.service != Service::Raw {
            return Err(Error::Unavailable {
                device: self.state.identity.name.clone(),
                cause: "the port has no IP address".into(),
                remedy: "give it one with `uenic port set --ip`".into(),
            });
        }
        let key = config.key.unwrap_or_else(|| settings.random.rand_range(RANDOM_KEYS) as u32);
        let address = Address { key, is_absolute: config.is_absolute, ..settings.address };
        let seed = config.matching.map_or(0, |_| settings.random.rand_u64());
        Endpoint::new(self, &completions.sink, config, address, seed)
    }

    /// Prepares for sending to `address`. Nothing goes on the wire yet.
    pub fn address_handle(&self, address: Address) -> Result<AddressHandle> {
        let Settings { address: own, is_on_a_card, .. } = *lock(&self.state.settings);
        if own.ip.is_ipv4() != address.ip.to_canonical().is_ipv4() {
            let version = if own.ip.is_ipv4() { "IPv4" } else { "IPv6" };
            let remedy = if is_on_a_card { "with `uenic port set --ip`" } else { "as udp:IP" };
            return Err(Error::InvalidArgument(format!(
                "cannot send to {address}: this port speaks {version}; give it an address of the other version {remedy}"
            )));
        }
        AddressHandle::new(&self.shared, self.job(), own.port, address, false)
    }

    /// Makes `len` bytes of memory that the device can reach.
    pub fn region(&self, len: usize) -> Result<Region> {
        Region::new(&self.shared, self.job(), len)
    }

    /// Makes one buffer, in a region of its own.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        self.region(len)?.cut(len)
    }

    /// Makes `count` buffers of `len` bytes each, in one region.
    pub fn buffers(&self, count: usize, len: usize) -> Result<Vec<Buffer>> {
        let stride = len.max(1).checked_next_multiple_of(BUFFER_ALIGN);
        let (stride, total) = stride
            .and_then(|stride| Some((stride, stride.checked_mul(count)?)))
            .ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "{count} buffers of {len} bytes are more than can be mapped"
                ))
            })?;
        let mut region = self.region(total)?;
        (0..count).map(|_| region.cut(len).inspect(|_| drop(region.cut(stride - len)))).collect()
    }

    /// Makes `len` zeroed bytes that peers may use as `access` says.
    pub fn window(&self, len: usize, access: Access) -> Result<Window> {
        self.shared.healthy()?;
        Window::over(self, Claim::new(&self.shared.nic, len)?, access)
    }

    /// The events that have not been taken yet. With none, it waits up to `timeout` for one.
    pub fn events(&self, timeout: Duration) -> Result<Vec<Event>> {
        let nic = &self.shared.nic;
        let signal = Signal::on(&**nic, VECTOR.into())?;
        let deadline = self.now().saturating_add(timeout);
        loop {
            signal.clear();
            self.shared.watch();
            let (now, taken) = (self.now(), self.shared.take_events());
            let describe = |event| lock(&self.shared.events).describe(event);
            let events: Vec<_> = taken.into_iter().filter_map(describe).collect();
            if !events.is_empty() {
                return Ok(events);
            }
            self.shared.healthy()?;
            if now >= deadline {
                return Ok(events);
            }
            nic.sleep(signal.as_fd(), deadline.min(now + WATCH_PERIOD));
        }
    }

    /// The link and its addresses.
    pub fn port(&self) -> Result<Port> {
        self.shared.healthy()?;
        self.shared.nic.port()
    }

    /// Changes a card's addresses, VLAN and link MTU, until it loses power. While an endpoint
    /// exists, only the VLAN can change.
    pub fn set_port(&self, port: &Port) -> Result<()> {
        let mut settings = lock(&self.state.settings);
        let (before, options) = (self.port()?, &self.state.options);
        if before.mac.is_none() || self.shared.is_tenant {
            return self.shared.nic.set_port(port);
        }
        port.validate()?;
        self.check_mtu_for_keys(port, port.payload_mtu(options.payload_mtu)?)?;
        if !before.differs_for_firmware(port) {
            return self.shared.nic.set_port(port);
        }
        let name = &self.state.identity.name;
        // The firmware refuses this while an endpoint exists, before anything has changed.
        *settings = Settings::apply(&self.shared, name, options, &before, settings.random)?;
        self.shared.nic.set_port(port)?;
        *settings = Settings::apply(&self.shared, name, options, &self.port()?, settings.random)?;
        Ok(())
    }

    /// What the transport has counted, wherever it runs.
    pub fn counters(&self) -> Result<Counters> {
        self.shared.counters()
    }

    /// What the driver has counted.
    pub fn host_counters(&self) -> HostCounters {
        self.shared.host_counters()
    }

    pub(crate) fn job(&self) -> u32 {
        self.state.job
    }

    pub(crate) fn unresponsive_after(&self) -> Duration {
        self.state.options.unresponsive_after
    }

    pub(crate) fn random(&self) -> u64 {
        lock(&self.state.settings).random.rand_u64()
    }
}

impl Settings {
    /// Configures the firmware for `port`.
    fn apply(
        shared: &Shared,
        name: &str,
        options: &Options,
        port: &Port,
        mut random: Rand64,
    ) -> Result<Self> {
        let payload_mtu = port.payload_mtu(options.payload_mtu)?;
        let ns = |duration: Duration| u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX).into();
        let parameters = match shared.nic.registers() {
            Some(registers) => Values::of_card(registers),
            None => Values::udp_defaults()?,
        }
        .for_firmware();
        let command = Configure {
            seed: random.rand_u64().into(),
            unreachable_after_ns: ns(options.unreachable_after),
            unresponsive_after_ns: ns(options.unresponsive_after),
            payload_mtu: (payload_mtu as u32).into(),
            suspicion_ms: 0.into(),
            is_rebuild: u16::from(options.keeps_peers_on_hold).into(),
        };
        shared.ask(&command)?.map_err(|status| match status {
            AdminStatus::Busy => Error::InUse {
                device: name.into(),
                cause: "only the port's VLAN can change while an endpoint exists".into(),
                remedy: "stop the application, or drop its endpoints, first".into(),
            },
            status => refused::<Configure>(status),
        })?;
        // A firmware that refuses them works on with its own, which is no reason not to open it.
        let _ = shared.ask(&SetParameters { parameters })?;
        Ok(Self {
            address: Address { port: port.udp_port, ..Address::new(port.ip) },
            is_on_a_card: port.mac.is_some(),
            payload_mtu,
            random,
        })
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.state.identity.name)
    }
}
