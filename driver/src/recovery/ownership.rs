//! The authority of the process that has the admin queue. It remembers what each command makes, and
//! runs a command again if the firmware dies under it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uenic_firmware_iface::admin::{
    AdminStatus, BODY_BYTES, CreateEndpoint, EndpointFlags, Limits, Opcode, QueryDevice,
};
use uenic_firmware_iface::{Handle, event};
use zerocopy::IntoBytes;

use super::journal::{Body, Journal, read};
use super::tallies::Tallies;
use super::{Parked, Restart};
use crate::completion::signal;
use crate::device::admin::{AdminQueue, Answer, REPORT_BYTES};
use crate::device::authority::{Authority, Kind};
use crate::device::event_ring::{EventRing, RawEvent};
use crate::device::handles::Handles;
use crate::nic::Nic;
use crate::security::Keyring;
use crate::{Error, HostCounters, Result, Table, lock};

/// What other threads see of a recovery, without waiting for it.
#[derive(Default)]
pub(crate) struct Progress {
    /// Rebuilds that have been finished. It wraps.
    pub(crate) restarts: AtomicU32,
    /// The device is being stopped for good, so nothing may start it again.
    pub(crate) is_abandoned: AtomicBool,
    limits: Mutex<Option<Limits>>,
}

impl Progress {
    /// Those of the firmware that runs now, unless it is still the first.
    pub(crate) fn limits(&self) -> Option<Limits> {
        *lock(&self.limits)
    }
}

pub(crate) struct Ownership {
    pub(super) queue: AdminQueue,
    pub(super) nic: Arc<dyn Nic>,
    /// Those of the first firmware. No table grows beyond them.
    pub(super) limits: Limits,
    /// Indexed by `Kind`.
    pub(super) handles: [Handles; 4],
    pub(super) journal: Journal,
    pub(super) tallies: Tallies,
    pub(crate) keys: Keyring,
    pub(super) history: History,
    pub(super) progress: Arc<Progress>,
    ring: EventRing,
    /// Those that are no longer in the ring, or never were. They come first.
    kept_events: VecDeque<RawEvent>,
    last_opcode: Opcode,
}

/// The firmware's failures so far.
#[derive(Default)]
pub(super) struct History {
    recoveries: u64,
    /// How many came with no long spell of health between them.
    pub(super) in_a_row: u32,
    pub(super) recovered_at: Option<Duration>,
    pub(super) last_cause: Option<String>,
}

impl Ownership {
    pub(crate) fn start(nic: &Arc<dyn Nic>, progress: Arc<Progress>) -> Result<(Self, Limits)> {
        let mut queue = AdminQueue::start(nic)?;
        let limits = query_limits(&mut queue, &**nic)
            .inspect_err(|_| nic.stop())
            .map_err(Error::DeviceFailed)?;
        let tables =
            [Table::Endpoints, Table::CompletionQueues, Table::Regions, Table::AddressHandles];
        let ownership = Self {
            queue,
            nic: Arc::clone(nic),
            limits,
            handles: Kind::ALL.map(|kind| Handles::new(tables[kind as usize], kind.limit(&limits))),
            journal: Journal::default(),
            tallies: Tallies::default(),
            keys: Keyring::default(),
            history: History::default(),
            progress,
            ring: EventRing::default(),
            kept_events: VecDeque::new(),
            last_opcode: Opcode::QueryDevice,
        };
        Ok((ownership, limits))
    }

    pub(crate) fn last_recovery(&self) -> Option<String> {
        self.history.last_cause.clone()
    }

    /// Runs a command once. The outer error says what is wrong with the firmware.
    pub(super) fn attempt(&mut self, opcode: Opcode, arguments: &[u8]) -> Result<Answer, String> {
        let mut body: Body = [0; BODY_BYTES];
        body[..arguments.len()].copy_from_slice(arguments);
        if !self.prepare(opcode, &mut body) {
            return Ok(Err(AdminStatus::IllegalParameter));
        }
        self.last_opcode = opcode;
        let mut answer = self.queue.submit(&*self.nic, opcode, &body)?;
        if opcode == Opcode::DestroyAddressHandle && self.journal.has_address_handle(read(&body)) {
            // A rebuild leaves out one that leads nowhere, so the firmware may not know it.
            answer = answer.or_else(|status| match status {
                AdminStatus::IllegalParameter => Ok([0; BODY_BYTES]),
                other => Err(other),
            });
        }
        if let Ok(results) = &mut answer {
            self.journal.record(opcode, &body);
            self.tallies.amend(opcode, &body, results);
            if opcode == Opcode::SetParameters {
                self.nic.note_parameters();
            }
        }
        Ok(answer)
    }

    /// Keeps whatever is not parked from completing on a queue that is. False if the command must not
    /// run.
    fn prepare(&mut self, opcode: Opcode, body: &mut Body) -> bool {
        match opcode {
            Opcode::CreateEndpoint => {
                let command: CreateEndpoint = read(body);
                let is_parked = EndpointFlags(command.flags).is_parked()
                    || self.journal.is_parked(command.completion_queue);
                let command = with_parking(command, is_parked);
                body[..size_of::<CreateEndpoint>()].copy_from_slice(command.as_bytes());
                true
            }
            // Noted beforehand, since a firmware that dies without answering may have obeyed.
            Opcode::ResumeCompletionQueue => self.journal.unpark_queue(read(body)),
            Opcode::ResumeEndpoint => self.journal.unpark_endpoint(read(body)),
            _ => true,
        }
    }

    /// Gives a firmware that has just started its admin queue.
    pub(super) fn restart_admin(&mut self) -> Result<Limits, String> {
        let mut ring = std::mem::take(&mut self.ring);
        ring.take(self.queue.memory()).into_iter().for_each(|event| self.keep_event(event));
        self.queue.restart(&*self.nic);
        query_limits(&mut self.queue, &*self.nic)
    }

    pub(super) fn adopt(&mut self, limits: Limits) {
        for kind in Kind::ALL {
            self.handles[kind as usize]
                .set_limit(kind.limit(&limits).min(kind.limit(&self.limits)));
        }
        *lock(&self.progress.limits) = Some(limits);
    }

    /// Has the holders of queues resume them, and tells the application.
    pub(super) fn announce(&mut self, restart: Restart) {
        self.history.recoveries += u64::from(restart != Restart::Update);
        self.keep_event(RawEvent::Restarted(restart));
        self.progress.restarts.fetch_add(1, SeqCst);
        self.nic.vectors().iter().for_each(signal::raise);
    }

    fn keep_event(&mut self, event: RawEvent) {
        self.kept_events.push_back(event);
        if self.kept_events.len() > event::DEPTH {
            let lost = self.kept_events.drain(..2).map(|event| match event {
                RawEvent::Lost(count) => count,
                _ => 1,
            });
            let lost = lost.fold(0, u32::saturating_add);
            self.kept_events.push_front(RawEvent::Lost(lost));
        }
    }

    fn restarts(&self) -> u32 {
        self.progress.restarts.load(SeqCst)
    }
}

pub(super) fn with_parking(command: CreateEndpoint, is_parked: bool) -> CreateEndpoint {
    let mut flags = EndpointFlags(command.flags);
    flags.set_is_parked(is_parked);
    CreateEndpoint { flags: flags.0, ..command }
}

fn query_limits(queue: &mut AdminQueue, nic: &dyn Nic) -> Result<Limits, String> {
    match queue.run(nic, &QueryDevice {})? {
        Ok(body) => Ok(read(&body)),
        Err(status) => Err(format!("the firmware refused QueryDevice as {status:?}")),
    }
}

impl Authority for Ownership {
    fn submit(&mut self, opcode: Opcode, arguments: &[u8]) -> Result<Answer> {
        // It ends, since the firmware is given up after a few failures in a row.
        loop {
            if let Some(answer) = self.submit_since(self.restarts(), opcode, arguments)? {
                return Ok(answer);
            }
        }
    }

    fn submit_since(
        &mut self,
        restarts: u32,
        opcode: Opcode,
        arguments: &[u8],
    ) -> Result<Option<Answer>> {
        if restarts != self.restarts() {
            return Ok(None);
        }
        let onset = self.nic.clock().now();
        match self.attempt(opcode, arguments) {
            Ok(answer) => Ok(Some(answer)),
            Err(cause) => {
                self.recover_since(onset, cause).map(|()| None).map_err(Error::DeviceFailed)
            }
        }
    }

    fn parked(&mut self, queue: Handle) -> Result<Option<Parked>> {
        let restarts = self.restarts();
        Ok(self.journal.parked_on(queue).map(|endpoints| Parked { restarts, endpoints }))
    }

    fn report(&mut self) -> [u8; REPORT_BYTES] {
        let mut report = self.queue.report();
        if self.last_opcode == Opcode::ReadCounters {
            self.tallies.amend_counters(&mut report);
        }
        report
    }

    fn take_handle(&mut self, kind: Kind) -> Result<Handle> {
        self.handles[kind as usize].take()
    }

    fn release_handle(&mut self, kind: Kind, handle: Handle) {
        self.handles[kind as usize].release(handle);
    }

    fn in_use(&self, kind: Kind) -> usize {
        self.handles[kind as usize].in_use()
    }

    fn check(&mut self) -> Result<(), String> {
        self.nic.check().or_else(|cause| self.recover(cause))
    }

    fn watch(&mut self) -> Result<(), String> {
        self.keys.mend_lease(&*self.nic);
        self.queue.watch(&*self.nic).or_else(|cause| self.recover(cause))
    }

    fn take_events(&mut self) -> Vec<RawEvent> {
        self.kept_events.drain(..).chain(self.ring.take(self.queue.memory())).collect()
    }

    fn count_commands(&self, counters: &mut HostCounters) {
        self.queue.count_commands(counters);
        counters.recoveries = self.history.recoveries;
    }

    fn ownership(&mut self) -> Option<&mut Ownership> {
        Some(self)
    }
}
