//! What all the objects of one device share: its admin queue, its tables and its health.

mod health;

use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use uenic_firmware_iface::admin::{self, AdminStatus, Command, Limits, Opcode};
use uenic_firmware_iface::{Counters, Handle};

use crate::control::{Admission, Owner};
use crate::device::admin::Answer;
use crate::device::authority::Authority;
pub(crate) use crate::device::authority::Kind;
use crate::device::event_ring::{EndpointNames, RawEvent};
use crate::device::fork::Origin;
use crate::memory::shadow::Shadows;
use crate::nic::Nic;
use crate::recovery::{Ownership, Parked, Progress, Queues, Warden};
use crate::{Error, HostCounters, Result, lock};

/// Four of a peer's longest retransmission timeouts, so that it gets several chances.
const LINGER_LIMIT: Duration = Duration::from_secs(2);
const FIRST_LINGER_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_LINGER_PAUSE: Duration = Duration::from_millis(10);

/// Dropping it closes the device, unless it is a [view](Self::view).
pub(crate) struct Shared {
    state: Arc<State>,
    is_view: bool,
    admission: OnceLock<Admission>,
    warden: Option<Warden>,
}

pub(crate) struct State {
    pub(crate) nic: Arc<dyn Nic>,
    /// As they were at the open; see [`present_limits`](Self::present_limits).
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
    last_look: Mutex<Duration>,
    progress: Arc<Progress>,
    pub(crate) queues: Queues,
    pub(crate) events: Mutex<EndpointNames>,
    pub(crate) shadows: Shadows,
    pub(crate) sends_posted: AtomicU64,
    pub(crate) receives_posted: AtomicU64,
    /// The region over all IOVAs, which foreign buffers name. Only the device's end removes it.
    pub(crate) foreign_region: OnceLock<Handle>,
    /// Where a test has new rings start, just below the wrap of their indices.
    pub(crate) first_index: OnceLock<u32>,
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
        let progress = Arc::default();
        let (ownership, limits) = Ownership::start(&nic, Arc::clone(&progress))?;
        Ok(Self::new(nic, limits, Box::new(ownership), Some(progress)))
    }

    /// A tenant has no `progress` of its own.
    pub(crate) fn new(
        nic: Arc<dyn Nic>,
        limits: Limits,
        authority: Box<dyn Authority>,
        progress: Option<Arc<Progress>>,
    ) -> Arc<Self> {
        let state = Arc::new(State {
            nic,
            limits,
            origin: Origin::here(),
            is_tenant: progress.is_none(),
            is_unattended: AtomicBool::new(false),
            authority: Mutex::new(authority),
            shadows: Shadows::default(),
            creation_errors: Default::default(),
            failure: OnceLock::new(),
            last_look: Mutex::default(),
            progress: progress.unwrap_or_default(),
            queues: Queues::default(),
            events: Mutex::default(),
            sends_posted: AtomicU64::new(0),
            receives_posted: AtomicU64::new(0),
            foreign_region: OnceLock::new(),
            first_index: OnceLock::new(),
        });
        let warden = Warden::start(&state);
        Arc::new(Self { state, is_view: false, admission: OnceLock::new(), warden })
    }

    /// The same device for its managers, who must not keep it open. They have all gone by the time
    /// that it closes, which therefore happens on the thread that drops its last object.
    pub(crate) fn view(&self) -> Self {
        Self {
            state: Arc::clone(&self.state),
            is_view: true,
            admission: OnceLock::new(),
            warden: None,
        }
    }

    pub(crate) fn admit(&self, admission: Admission) {
        let _ = self.admission.set(admission);
    }

    pub(crate) fn owner(&self) -> Option<Arc<Owner>> {
        self.admission.get().map(|admission| Arc::clone(&admission.owner))
    }
}

impl State {
    pub(crate) fn leave_unattended(&self) {
        self.is_unattended.store(true, Relaxed);
        self.nic.hand_over();
    }

    pub(crate) fn in_use(&self, kind: Kind) -> usize {
        lock(&self.authority).in_use(kind)
    }

    pub(crate) fn limit(&self, kind: Kind) -> usize {
        kind.limit(&self.limits).min(kind.limit(&self.present_limits()))
    }

    /// Those of the firmware that runs now, which may be another than at the open.
    pub(crate) fn present_limits(&self) -> Limits {
        self.progress.limits().unwrap_or(self.limits)
    }

    /// How often the device has been given a fresh firmware. It wraps.
    pub(crate) fn restarts(&self) -> u32 {
        self.nic.relayed_restarts().unwrap_or_else(|| self.progress.restarts.load(SeqCst))
    }

    pub(crate) fn last_recovery(&self) -> Option<String> {
        let own = self.authority().ownership().and_then(|owner| owner.last_recovery());
        self.nic.beneath().and_then(|card| card.last_recovery()).or(own)
    }

    pub(crate) fn authority(&self) -> MutexGuard<'_, Box<dyn Authority>> {
        lock(&self.authority)
    }

    pub(crate) fn parked(&self, queue: Handle) -> Result<Option<Parked>> {
        self.command(|authority| authority.parked(queue))
    }

    /// Runs a command that is meant for the firmware that came with so many
    /// [restarts](Self::restarts). `None` if that has gone.
    pub(crate) fn ask_since<C: Command>(
        &self,
        restarts: u32,
        command: &C,
    ) -> Result<Option<Answer>> {
        self.command(|authority| authority.submit_since(restarts, C::OPCODE, command.as_bytes()))
    }

    /// Runs a command that the firmware may have reason to refuse.
    pub(crate) fn ask<C: Command>(&self, command: &C) -> Result<Answer> {
        self.submit(C::OPCODE, command.as_bytes())
    }

    /// The same for `arguments` that fit a command's body.
    pub(crate) fn submit(&self, opcode: Opcode, arguments: &[u8]) -> Result<Answer> {
        self.command(|authority| authority.submit(opcode, arguments))
    }

    fn command<T>(&self, run: impl FnOnce(&mut dyn Authority) -> Result<T>) -> Result<T> {
        // A forked child must not wait for the lock.
        self.origin.check()?;
        let mut authority = self.authority();
        self.healthy()?;
        let answer = run(&mut **authority).map_err(|error| self.note(error));
        drop(authority);
        // The firmware may have been recovered under it.
        self.try_to_catch_up();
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
        self.command(|authority| {
            let answer = authority.submit(opcode, arguments)?;
            Ok(answer.map(|body| [&body[..], &authority.report()].concat()))
        })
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
        let of_card = self.nic.beneath().map(|card| card.take_events()).into_iter().flatten();
        let mut events: Vec<_> =
            of_card.filter(|it| matches!(it, RawEvent::Restarted(_))).collect();
        events.extend(self.authority().take_events());
        // Whoever is told of a restart must be able to post at once.
        self.catch_up();
        events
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
        counters.recoveries += self.nic.beneath().map_or(0, |card| card.host_counters().recoveries);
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
            return std::mem::forget((
                Arc::clone(&self.state),
                self.admission.take(),
                self.warden.take(),
            ));
        }
        if self.is_view {
            return;
        }
        self.warden.take().into_iter().for_each(Warden::stop);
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
