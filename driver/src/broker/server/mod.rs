//! The broker: a thread for each socket and each client, one that relays doorbells and
//! interrupts, and one that watches the device.

mod books;
mod commands;
mod door;
mod enforcement;
mod folder;
mod relay;
mod rulebook;
mod seat;
mod session;
mod tenancy;

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::SigSet;
use parking_lot::FairMutex;
use rustix::event::{EventfdFlags, eventfd};
use uenic_firmware_iface::admin;

use self::books::Books;
use self::door::Door;
use self::folder::Folder;
use self::relay::Relay;
use super::BrokerName;
use crate::completion::signal::{self, Signal};
use crate::control::{Place, Server};
use crate::policy::Settings;
use crate::recovery::WATCH_PERIOD;
use crate::{Device, Error, Result};

const REVIEW_PERIOD: Duration = Duration::from_secs(1);

/// Holds a device, and shares it among tenants until it is dropped.
///
/// Its folder has `tenant.sock`, to which anyone may connect, and `admin.sock`. Whoever may write
/// to that may change the jobs, limits and partitions: at first the broker's user and group.
///
/// ```
/// use uenic::broker::Broker;
/// use uenic::policy::Settings;
/// use uenic::{Device, EndpointConfig, Transport};
///
/// let folder = tempfile::tempdir()?;
/// let settings = Settings::new(folder.path().join("state.json"));
/// let broker = Broker::start(Device::open("udp:127.0.0.1:0")?, folder.path(), &settings)?;
///
/// // Each of these could as well be another process.
/// let mut addresses = Vec::new();
/// for tenant in [Device::open(&broker.name())?, Device::open(&broker.name())?] {
///     let completions = tenant.completion_queue(16)?;
///     let endpoint = tenant.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
///     addresses.push(endpoint.address());
/// }
/// assert_eq!(addresses[0].port, addresses[1].port);
/// assert_ne!(addresses[0].pid, addresses[1].pid);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(hidden)]
pub struct Broker {
    // First, so that its visits have ended before the device closes.
    _managers: Option<Server>,
    core: Arc<Core>,
    threads: Vec<JoinHandle<()>>,
}

/// What its threads share.
struct Core {
    /// Fair, so that a user who asks without pause delays another by one request at most.
    books: FairMutex<Books>,
    relay: Arc<Relay>,
    device: Device,
    folder: Arc<Folder>,
    is_stopping: AtomicBool,
    /// Readable from then on.
    stop: OwnedFd,
}

impl Broker {
    /// Takes up the stored jobs, limits and partitions, and serves `folder`, which it makes if it
    /// must. Nothing else may use `device`. A simulated card must be on a live fabric.
    pub fn start(device: Device, folder: &Path, settings: &Settings) -> Result<Self> {
        check_fitness(&device)?;
        let folder = Arc::new(Folder::claim(folder)?);
        let stop = eventfd(0, EventfdFlags::CLOEXEC).map_err(Error::os("make an eventfd"))?;
        let relay = Arc::new(Relay::new(&device.shared.nic, &stop)?);
        let books = Books::open(&device, settings, Arc::clone(&folder), Arc::clone(&relay))?;
        let interrupts = Signal::on(&*device.shared.nic, admin::VECTOR.into())?;
        let managers = (device.shared.owner())
            .inspect(|owner| _ = owner.broker.set(BrokerName::of(&folder.path).to_string()))
            .map(|owner| Server::start(&owner, &Place::of_broker(&folder.path)))
            .transpose()
            .map_err(Error::os(format!("listen in {}", folder.path.display())))?;
        let doors = Door::open_both(&folder)?;
        let (books, is_stopping) = (FairMutex::new(books), AtomicBool::new(false));
        let core = Arc::new(Core { books, relay, device, folder, is_stopping, stop });
        let mut broker = Self { core, threads: Vec::new(), _managers: managers };
        broker.spawn("uenic-relay", |core| core.relay.run())?;
        broker.spawn("uenic-warden", move |core| core.watch_over(&interrupts))?;
        for door in doors {
            broker.spawn("uenic-door", move |core| door.admit_clients(core))?;
        }
        Ok(broker)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Arc<Core>) + Send + 'static) -> Result<()> {
        let core = Arc::clone(&self.core);
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            // A program that blocks a signal to wait for it must not have it delivered here.
            let _ = SigSet::all().thread_block();
            let _alarm = PanicAlarm(&core);
            work(&core);
        });
        self.threads.push(thread.map_err(Error::os("start the broker's threads"))?);
        Ok(())
    }

    /// What tenants open: `broker:DIR`.
    pub fn name(&self) -> String {
        BrokerName::of(&self.core.folder.path).to_string()
    }

    /// What is not as it was configured or stored: a partition file that could not be read, or a job
    /// that the device would not take.
    pub fn warning(&self) -> Option<String> {
        self.core.books.lock().warning()
    }

    /// Fails once the device has. Every tenant has then been told, and only a new broker can serve.
    pub fn check(&self) -> Result<()> {
        self.core.device.shared.healthy()
    }
}

fn check_fitness(device: &Device) -> Result<()> {
    let name = device.info().name;
    if device.shared.is_tenant {
        return Err(Error::InUse {
            device: name,
            cause: "the device has a broker already".into(),
            remedy: "use that one, or stop it first".into(),
        });
    }
    if device.shared.limits.jobs == 0 {
        return Err(Error::Unsupported(format!(
            "{name}: the firmware cannot keep tenants apart; update it, or turn offload off"
        )));
    }
    Ok(())
}

impl Core {
    /// Passes the device's events on, and keeps the books and the device in step.
    fn watch_over(&self, interrupts: &Signal) {
        let (device, clock) = (&self.device.shared, self.device.shared.nic.clock());
        let mut next_review = clock.now() + REVIEW_PERIOD;
        while !self.is_stopping.load(SeqCst) {
            interrupts.clear();
            let events = device.take_events();
            if !events.is_empty() {
                self.books.lock().pass_on(&events);
            }
            device.watch();
            if let Some(cause) = device.failure() {
                return self.books.lock().close(cause);
            }
            if clock.now() >= next_review {
                self.books.lock().review();
                next_review = clock.now() + REVIEW_PERIOD;
            }
            clock.sleep(&[interrupts.as_fd(), self.stop.as_fd()], clock.now() + WATCH_PERIOD);
        }
    }
}

/// Fails the device if its thread panics: the books can no longer be trusted to keep tenants apart.
struct PanicAlarm<'a>(&'a Core);

impl Drop for PanicAlarm<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.device.shared.fail("the broker panicked, which is a bug in uenic".into());
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if self.core.device.shared.origin.is_inherited() {
            let threads = std::mem::take(&mut self.threads);
            return std::mem::forget((Arc::clone(&self.core), threads));
        }
        self.core.books.lock().close("the broker has stopped");
        self.core.is_stopping.store(true, SeqCst);
        signal::raise(&self.core.stop);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Broker({})", self.name())
    }
}
