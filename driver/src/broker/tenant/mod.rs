//! A tenant's side: to the driver's core, the broker is one more NIC.

mod lease;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapRaw;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use serde::de::DeserializeOwned;
use uenic_firmware_iface::Doorbell;
use uenic_firmware_iface::admin::Limits;
use zerocopy::FromBytes;

use self::lease::Lease;
use super::bells::BellPage;
use super::connection::{Connection, Reply};
use super::name::TENANT_SOCKET;
use super::protocol::{Purpose, Request};
use super::{BrokerName, Grant, Job, not_for_tenants};
use crate::completion::signal;
use crate::device::shared::Shared;
use crate::memory::memfd::{self, SharedPages};
use crate::nic::Nic;
use crate::nic::clock::{Clock, WallClock};
use crate::{Device, Error, HostCounters, Info, Offload, Options, Port, Result};

pub(super) struct Tenant {
    connection: Connection,
    page: BellPage,
    /// Wakes the broker.
    kick: OwnedFd,
    /// An epoll set of the broker's eventfd, and of the connection's end.
    interrupts: OwnedFd,
    /// For the wake-ups that the driver makes itself.
    vector: OwnedFd,
    counts_doorbells: bool,
    clock: Arc<dyn Clock>,
    doorbell_writes: AtomicU64,
    arm_writes: AtomicU64,
}

/// Opens a share of the broker's device.
pub(crate) fn join(broker: &BrokerName, options: &Options) -> Result<Device> {
    let descriptor = broker.descriptor.and_then(Job::inherited);
    let named_job = options.check()?;
    // The environment may be of another job than a descriptor that was passed later.
    let job = if descriptor.is_some() { options.job } else { named_job };
    let (tenant, grant, limits) = Tenant::join(broker, job, descriptor.as_ref().map(Job::as_fd))?;
    let (tenant, name) = (Arc::new(tenant), BrokerName::of(&broker.folder).to_string());
    let lease = Box::new(Lease::new(Arc::clone(&tenant)));
    let shared = Shared::new(tenant, limits, lease, None);
    check_options(&name, options, &grant.info)?;
    Ok(Device::granted(shared, name, options, grant))
}

fn check_options(name: &str, options: &Options, device: &Info) -> Result<()> {
    let difference = match (options.offload, &device.fallback_reason, options.payload_mtu) {
        (Offload::On, Some(reason), _) => format!("it has no offload: {reason}"),
        (Offload::Off, None, _) => "it has offload on".into(),
        (.., Some(bytes)) if bytes != device.payload_mtu => {
            format!("its payload MTU is {}, not {bytes}", device.payload_mtu)
        }
        _ => return Ok(()),
    };
    Err(Error::Unsupported(format!("{name}: a tenant takes the device as it is, and {difference}")))
}

impl Tenant {
    pub(super) fn join(
        broker: &BrokerName,
        job: Option<u32>,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> Result<(Self, Grant, Limits)> {
        let connection = Connection::open(broker, TENANT_SOCKET)?;
        let Reply::<Grant> { value: grant, bytes, files } =
            connection.greet(Purpose::Join { job }, descriptor)?;
        let limits = Limits::read_from_bytes(&bytes).map_err(|_| connection.nonsense())?;
        let [page, kick, interrupts] = Connection::expect_files(files)?;
        epoll::add(&interrupts, &connection, EventData::new_u64(0), EventFlags::RDHUP)
            .map_err(Error::os("watch the broker"))?;
        let vector = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let tenant = Self {
            connection,
            page: BellPage::of(page)?,
            kick,
            interrupts,
            vector: vector.map_err(Error::os("make an eventfd"))?,
            counts_doorbells: grant.counts_doorbells,
            clock: WallClock::shared(),
            doorbell_writes: AtomicU64::new(0),
            arm_writes: AtomicU64::new(0),
        };
        Ok((tenant, grant, limits))
    }

    pub(super) fn call<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
    ) -> Result<Reply<T>> {
        self.connection.exchange(request, bytes, &[], || self.page.heartbeat())
    }

    fn refuse<T>(&self, what: &str) -> Result<T> {
        Err(not_for_tenants(&self.connection.name, what))
    }
}

impl Nic for Tenant {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let Reply { value: iova, files, .. } = self.call(&Request::Map { len_bytes }, &[])?;
        let pages = Connection::expect_files(files).and_then(|[file]| {
            memfd::map(file).map_err(Error::os(format!("map {len_bytes} bytes of DMA memory")))
        });
        match pages {
            Ok(pages) if pages.len() < len_bytes => Err(self.connection.nonsense()),
            Ok(pages) => Ok((pages, iova)),
            Err(error) => self.unmap(iova, len_bytes).and(Err(error)),
        }
    }

    fn share(&self, _pages: &SharedPages) -> Result<u64> {
        self.refuse("lend its share on")
    }

    fn unmap(&self, iova: u64, _len_bytes: usize) -> Result<()> {
        // The device has these pages through the broker's own mapping, so ours can go in any case.
        let _ = self.call::<()>(&Request::Unmap { iova }, &[]);
        Ok(())
    }

    fn vectors(&self) -> &[OwnedFd] {
        std::slice::from_ref(&self.vector)
    }

    fn relayed_interrupts(&self) -> Option<BorrowedFd<'_>> {
        Some(self.interrupts.as_fd())
    }

    fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    /// The admin queue is the broker's.
    fn start(&self, _admin_iova: u64) {}

    fn ring(&self, bell: Doorbell) {
        let is_arming = matches!(bell, Doorbell::Arm(_));
        let count = if is_arming { &self.arm_writes } else { &self.doorbell_writes };
        count.fetch_add(1, Relaxed);
        // Whoever is about to sleep has no reason to wait for the broker's next look.
        if self.page.ring(bell) || is_arming {
            signal::raise(&self.kick);
        }
    }

    fn counts_doorbells(&self) -> bool {
        self.counts_doorbells
    }

    fn check(&self) -> Result<(), String> {
        self.connection.check()
    }

    fn fallback_reason(&self) -> Option<String> {
        // A move is a restart, so until the first one the broker need not be asked.
        (self.page.restarts() != 0).then(|| self.call(&Request::MoveToHost, &[]).ok()?.value)?
    }

    fn relayed_restarts(&self) -> Option<u32> {
        Some(self.page.restarts())
    }

    fn stop(&self) {
        self.connection.close();
    }

    fn port(&self) -> Result<Port> {
        Ok(self.call(&Request::Port, &[])?.value)
    }

    fn set_port(&self, _port: &Port) -> Result<()> {
        self.refuse("change the port")
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        counters.doorbell_writes = self.doorbell_writes.load(Relaxed);
        counters.arm_writes = self.arm_writes.load(Relaxed);
    }
}
