//! What all the objects of one device share: its admin queue, its tables and its health.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use uenic_firmware_iface::admin::{self, AdminStatus, Command, Limits, Opcode};
use uenic_firmware_iface::{Counters, Handle};

use crate::admin::Answer;
pub(crate) use crate::authority::Kind;
use crate::authority::{Authority, Ownership};
use crate::control::{Admission, Owner};
use crate::event::{EndpointNames, RawEvent};
use crate::fork::Origin;
use crate::nic::Nic;
use crate::shadow::Shadows;
use crate::{Error, HostCounters, Result, lock, signal};

/// How often a waiting or polling application looks at the firmware's heartbeat.
pub(crate) const WATCH_PERIOD: Duration = Duration::from_secs(1);
const MISSED_HEARTBEATS_LIMIT: u32 = 10;
/// Four of a peer's longest retransmission timeouts, so that it gets several chances.
const LINGER_LIMIT: Duration = Duration::from_secs(2);
const FIRST_LINGER_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_LINGER_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Watch {
    last_look: Duration,
    heartbeat: u32,
    missed: u32,
}

/// Dropping it closes the device, unless it is a [view](Self::view).
pub(crate) struct Shared {
    state: Arc<State>,
    is_view: bool,
    admission: OnceLock<Admission>,
}

pub(crate) struct State {
    pub(crate) nic: Arc<dyn Nic>,
    pub(crate) limits: Limits,
    pub(crate) origin: Origin,
    /// A broker holds the device, and lends this process a share of it.
    pub(crate) is_tenant: bool,
    /// This process is a broker, which never polls, so a fallback must always run by itself.
    is_unattended: AtomicBool,
    authority: Mutex<Box<dyn Authority>>,
    /// Indexed by `Kind`.
    creation_errors: [AtomicU64; 4],
    /// Set only once the device has stopped touching host memory.
    failure: OnceLock<String>,
    watch: Mutex<Watch>,
    pub(crate) events: Mutex<EndpointNames>,
    pub(crate) shadows: Shadows,
    pub(crate) sends_posted: AtomicU64,
    pub(crate) receives_posted: AtomicU64,
    /// The region over all IOVAs, which foreign buffers name. Only the device's end removes it.
    pub(crate) foreign_region: OnceLock<Handle>,
    /// With offload off, the card's device that carries this one's frames.
    beneath: OnceLock<Weak<Shared>>,
}

impl Deref for Shared {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl Shared {
    pub(crate) fn start(nic: Arc<dyn Nic>) -> Result<Arc<Self>> {
        let (ownership, limits) = Ownership::start(&nic)?;
        Ok(Self::new(nic, limits, Box::new(ownership), false))
    }

    pub(crate) fn new(
        nic: Arc<dyn Nic>,
        limits: Limits,
        authority: Box<dyn Authority>,
        is_tenant: bool,
    ) -> Arc<Self> {
        let state = Arc::new(State {
            nic,
            limits,
            origin: Origin::here(),
            is_tenant,
            is_unattended: AtomicBool::new(false),
            authority: Mutex::new(authority),
            shadows: Shadows::default(),
            creation_errors: Default::default(),
            failure: OnceLock::new(),
            watch: Mutex::default(),
            events: Mutex::default(),
            sends_posted: AtomicU64::new(0),
            receives_posted: AtomicU64::new(0),
            foreign_region: OnceLock::new(),
            beneath: OnceLock::new(),
        });
        Arc::new(Self { state, is_view: false, admission: OnceLock::new() })
    }

    /// The same device for its managers, who must not keep it open. They have all gone by the time
    /// that it closes, which therefore happens on the thread that drops its last object.
    pub(crate) fn view(&self) -> Self {
        Self { state: Arc::clone(&self.state), is_view: true, admission: OnceLock::new() }
    }

    pub(crate) fn admit(&self, admission: Admission) {
        let _ = self.admission.set(admission);
    }

    pub(crate) fn owner(&self) -> Option<Arc<Owner>> {
        self.admission.get().map(|admission| Arc::clone(&admission.owner))
    }
}

impl State {
    pub(crate) fn rest_on(&self, beneath: Weak<Shared>) {
        let _ = self.beneath.set(beneath);
    }

    pub(crate) fn leave_unattended(&self) {
        self.is_unattended.store(true, Relaxed);
        self.nic.hand_over();
    }

    pub(crate) fn in_use(&self, kind: Kind) -> usize {
        lock(&self.authority).in_use(kind)
    }

    pub(crate) fn limit(&self, kind: Kind) -> usize {
        kind.limit(&self.limits)
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub(crate) fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub(crate) fn healthy(&self) -> Result<()> {
        self.origin.check()?;
        self.failure().map_or(Ok(()), |cause| Err(Error::DeviceFailed(cause.into())))
    }

    /// Stops the device for good, and wakes everyone who waits on it. The first cause stands.
    #[cold]
    pub(crate) fn fail(&self, cause: String) -> Error {
        let cause = self.failure.get_or_init(|| {
            self.nic.stop();
            cause
        });
        self.nic.vectors().iter().for_each(signal::raise);
        Error::DeviceFailed(cause.clone())
    }

    /// Fails the device, and the one beneath it, because their card is being restarted.
    pub(crate) fn abort(&self, cause: &str) {
        self.fail(cause.into());
        if let Some(beneath) = self.beneath.get().and_then(Weak::upgrade) {
            beneath.abort(cause);
        }
    }

    /// Asks the hardware how it is.
    pub(crate) fn check(&self) {
        if !self.has_failed()
            && let Err(cause) = self.nic.check()
        {
            self.fail(cause);
        }
    }

    /// Notices a dead device. While the heartbeat moves, this reads no register.
    pub(crate) fn watch(&self) {
        // Whoever holds either lock is already looking.
        let (Ok(mut watch), now) = (self.watch.try_lock(), self.nic.clock().now()) else { return };
        if now < watch.last_look + WATCH_PERIOD {
            return;
        }
        let Ok(heartbeat) = self.authority.try_lock().map(|it| it.heartbeat()) else { return };
        let missed = if heartbeat == watch.heartbeat { watch.missed + 1 } else { 0 };
        *watch = Watch { last_look: now, heartbeat, missed };
        if missed > 0 || !self.nic.heartbeat_tells_all() {
            self.check();
        }
        if missed >= MISSED_HEARTBEATS_LIMIT {
            let whose = if self.is_tenant { "broker" } else { "firmware" };
            let silence = WATCH_PERIOD * missed;
            self.fail(format!("the {whose}'s heartbeat has stood still for {silence:?}"));
        }
    }

    /// Runs a command that the firmware may have reason to refuse.
    pub(crate) fn ask<C: Command>(&self, command: &C) -> Result<Answer> {
        self.submit(C::OPCODE, command.as_bytes())
    }

    /// The same for `arguments` that fit a command's body.
    pub(crate) fn submit(&self, opcode: Opcode, arguments: &[u8]) -> Result<Answer> {
        self.submit_to(&mut **lock(&self.authority), opcode, arguments)
    }

    fn submit_to(&self, to: &mut dyn Authority, opcode: Opcode, bytes: &[u8]) -> Result<Answer> {
        self.healthy()?;
        let answer = to.submit(opcode, bytes).map_err(|error| self.note(error));
        if self.is_unattended.load(Relaxed) {
            self.nic.hand_over();
        }
        answer
    }

    /// Fails the device if that is what `error` tells of.
    fn note(&self, error: Error) -> Error {
        match error {
            Error::DeviceFailed(cause) => self.fail(cause),
            other => other,
        }
    }

    /// Runs a manager's command, and returns its results followed by the report area.
    pub(crate) fn inspect(
        &self,
        opcode: Opcode,
        arguments: &[u8],
    ) -> Result<Result<Vec<u8>, AdminStatus>> {
        if arguments.len() > admin::BODY_BYTES {
            return Ok(Err(AdminStatus::IllegalParameter));
        }
        let mut authority = lock(&self.authority);
        let answer = self.submit_to(&mut **authority, opcode, arguments)?;
        Ok(answer.map(|body| [&body[..], &authority.report()].concat()))
    }

    /// Runs a command whose arguments the driver has checked.
    pub(crate) fn run<C: Command>(&self, command: &C) -> Result<()> {
        self.ask(command)?.map(drop).map_err(refused::<C>)
    }

    pub(crate) fn take_handle(&self, kind: Kind) -> Result<Handle> {
        lock(&self.authority).take_handle(kind).map_err(|error| self.note(error))
    }

    pub(crate) fn release_handle(&self, kind: Kind, handle: Handle) {
        lock(&self.authority).release_handle(kind, handle);
    }

    /// Makes an object under a fresh handle, which is given back if `make` fails.
    pub(crate) fn create<T>(
        &self,
        kind: Kind,
        make: impl FnOnce(Handle) -> Result<T>,
    ) -> Result<T> {
        self.origin.check()?;
        self.take_handle(kind)
            .and_then(|handle| make(handle).inspect_err(|_| self.release_handle(kind, handle)))
            .inspect_err(|_| _ = self.creation_errors[kind as usize].fetch_add(1, Relaxed))
    }

    /// When this returns, the device no longer touches the object's memory: either it said so, or
    /// it has been stopped.
    pub(crate) fn destroy<C: Command>(&self, kind: Kind, handle: Handle, command: &C) {
        if self.origin.is_inherited() {
            return;
        }
        self.insist(command);
        self.release_handle(kind, handle);
    }

    /// Runs a command that takes memory from the device, and stops the device if that fails.
    pub(crate) fn insist<C: Command>(&self, command: &C) {
        let cause = match self.ask(command) {
            Ok(Ok(_)) => return,
            Ok(Err(status)) => format!("the firmware refused {:?} as {status:?}", C::OPCODE),
            Err(error) => error.to_string(),
        };
        self.fail(cause);
    }

    pub(crate) fn counters(&self) -> Result<Counters> {
        let answer = self.inspect(Opcode::ReadCounters, &[])?;
        let bytes = answer.map_err(refused::<admin::ReadCounters>)?;
        let words = bytes[admin::BODY_BYTES..].as_chunks().0.iter();
        Ok(Counters::from_values(words.map(|&word| u64::from_le_bytes(word))))
    }

    pub(crate) fn take_events(&self) -> Vec<RawEvent> {
        lock(&self.authority).take_events()
    }

    pub(crate) fn host_counters(&self) -> HostCounters {
        let errors = |kind: Kind| self.creation_errors[kind as usize].load(Relaxed);
        let mut counters = HostCounters {
            descriptors_posted: self.sends_posted.load(Relaxed),
            receives_posted: self.receives_posted.load(Relaxed),
            create_qp_err: errors(Kind::Endpoint),
            create_cq_err: errors(Kind::CompletionQueue),
            reg_mr_err: errors(Kind::Region),
            create_ah_err: errors(Kind::AddressHandle),
            ..HostCounters::default()
        };
        lock(&self.authority).count_commands(&mut counters);
        self.nic.count_bus_use(&mut counters);
        counters
    }

    /// Waits while a peer may still need an ACK from us. Without this, a lost last ACK would turn
    /// a delivered message into a dead peer.
    fn linger(&self) {
        let clock = self.nic.clock();
        let deadline = clock.now() + LINGER_LIMIT;
        let mut pause = FIRST_LINGER_PAUSE;
        while matches!(self.ask(&admin::Drain {}), Ok(Err(AdminStatus::Busy)))
            && clock.now() < deadline
        {
            self.nic.hand_over();
            clock.sleep(&[], clock.now() + pause);
            pause = LONGEST_LINGER_PAUSE.min(pause * 2);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return std::mem::forget((Arc::clone(&self.state), self.admission.take()));
        }
        if self.is_view {
            return;
        }
        // A broker stays, and repeats the ACKs.
        if !self.is_tenant {
            self.linger();
        }
        drop(self.admission.take());
        if !self.has_failed() {
            self.nic.stop();
        }
    }
}

pub(crate) fn refused<C: Command>(status: AdminStatus) -> Error {
    if status == AdminStatus::Keyed {
        return Error::Unsupported(
            "a job with keys talks only to itself: it has no absolute address, raw queue or management agent".into(),
        );
    }
    Error::Unsupported(format!(
        "the firmware refused {:?} as {status:?}; nothing was changed",
        C::OPCODE
    ))
}
