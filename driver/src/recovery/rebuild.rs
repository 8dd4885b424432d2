//! Restarting a firmware that has failed, and replaying the journal on a fresh one.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use oorandom::Rand64;
use uenic_firmware_iface::admin::{
    AdminStatus, Command, CommitRules, Configure, EndpointFlags, Limits, ModifyEndpoint,
    ReadCounters, Resume,
};
use uenic_firmware_iface::jobs::Commit;
use uenic_firmware_iface::restart::SUSPICION_MS;

use super::journal::Journal;
use super::ownership::with_parking;
use super::{Ownership, Restart};
use crate::agent;
use crate::device::admin::AdminQueue;
use crate::device::authority::Kind;
use crate::nic::Nic;
use crate::nic::status;

/// How often the firmware is restarted with no spell of health in between.
const MOST_RESTARTS: u32 = 3;
const SPELL_OF_HEALTH: Duration = Duration::from_secs(10);
/// A card that reads as all ones is looked for so often, as a link may be back in a moment.
const LOOKS_FOR_CARD: u32 = 200;
const LOOK_PAUSE: Duration = Duration::from_millis(10);

/// Why a firmware did not take the device's objects.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rebuild {
    /// It never will.
    #[error("{0}")]
    Unfit(String),
    #[error("{0}")]
    Failed(String),
}

/// What the last firmware left for the next.
#[derive(Clone)]
pub(super) struct Legacy {
    /// By slot, the index from which no send has begun.
    pub(super) unbegun: BTreeMap<u16, u32>,
    /// For how long a resent SYN may be one that has been delivered.
    pub(super) suspicion_ms: u16,
}

impl Legacy {
    pub(super) const OF_CRASH: Self = Self { unbegun: BTreeMap::new(), suspicion_ms: SUSPICION_MS };
}

impl Ownership {
    /// Brings the device back after the firmware has failed. The error is why it is lost.
    #[cold]
    pub(super) fn recover(&mut self, cause: String) -> Result<(), String> {
        self.recover_since(self.nic.clock().now(), cause)
    }

    /// The same for a failure that had begun by `onset`. Waiting for an answer is no spell of health.
    #[cold]
    pub(super) fn recover_since(&mut self, onset: Duration, cause: String) -> Result<(), String> {
        if !self.nic.can_restart() {
            return Err(cause);
        }
        if self.history.recovered_at.is_none_or(|then| onset >= then + SPELL_OF_HEALTH) {
            self.history.in_a_row = 0;
        }
        self.history.last_cause = Some(cause.clone());
        let mut latest = cause;
        let why = loop {
            self.await_card(&latest)?;
            self.history.in_a_row += 1;
            if self.history.in_a_row > MOST_RESTARTS {
                let times = self.history.in_a_row;
                break format!("the card failed {times} times in a row; the last time, {latest}");
            }
            let restarted = self.nic.restart().map_err(Rebuild::Failed);
            match restarted.and_then(|()| self.rebuild_after_crash(Restart::Recovery)) {
                Ok(()) => return Ok(()),
                Err(Rebuild::Failed(cause)) => latest = cause,
                Err(Rebuild::Unfit(lack)) => break format!("{latest}; after a restart, {lack}"),
            }
        };
        self.nic.fall_back(&why).map_err(|obstacle| format!("{why}; {obstacle}"))?;
        // A card that only passes frames has merely changed its image.
        let restart = self.nic.beneath().map_or(Restart::Recovery, |_| Restart::MoveToHost);
        self.rebuild_after_crash(restart).map_err(|error| format!("{why}; on the host, {error}"))
    }

    /// Fails if there is no card to restart.
    fn await_card(&self, cause: &str) -> Result<(), String> {
        let clock = self.nic.clock();
        for _ in 0..LOOKS_FOR_CARD {
            if self.progress.is_abandoned.load(SeqCst) {
                return Err(cause.into());
            }
            if self.nic.registers().is_none_or(|bus| status::read(bus).is_ok()) {
                return Ok(());
            }
            clock.sleep(&[], clock.now() + LOOK_PAUSE);
        }
        Err(status::Trouble::gone().cause)
    }

    fn rebuild_after_crash(&mut self, restart: Restart) -> Result<(), Rebuild> {
        self.rebuild(&Legacy::OF_CRASH)?;
        self.admit_peers().map_err(Rebuild::Failed)?;
        self.history.recovered_at = Some(self.nic.clock().now());
        self.announce(restart);
        Ok(())
    }

    /// Makes every object again on a firmware that has just started, and that holds peers off until
    /// it is told to [admit](Self::admit_peers) them.
    pub(super) fn rebuild(&mut self, legacy: &Legacy) -> Result<(), Rebuild> {
        self.journal.park(&legacy.unbegun);
        let limits = self.restart_admin().map_err(Rebuild::Failed)?;
        self.check_fit(&limits).map_err(Rebuild::Unfit)?;
        if let Some(Configure { seed, .. }) = &mut self.journal.configuration {
            // With the old seed, new contexts would start at the old ones' PSNs.
            seed.set(Rand64::new(seed.get().into()).rand_u64());
        }
        // Before any object, since each is tied to its job's secure domain as it is made.
        self.keys.restore(&*self.nic).map_err(|error| Rebuild::Failed(error.to_string()))?;
        let mut replay = Replay { queue: &mut self.queue, nic: &*self.nic };
        replay.settings(&self.journal, legacy.suspicion_ms)?;
        replay.objects(&self.journal)?;
        replay.insist(&ReadCounters {})?;
        self.tallies.restart(&self.queue.report());
        self.adopt(limits);
        Ok(())
    }

    pub(super) fn admit_peers(&mut self) -> Result<(), String> {
        let answer = self.queue.run(&*self.nic, &Resume {})?;
        answer.map(drop).map_err(|status| format!("the firmware refused Resume as {status:?}"))
    }

    fn check_fit(&self, new: &Limits) -> Result<(), String> {
        let journal = &self.journal;
        if self.limits.services.get() & !new.services.get() != 0 && !journal.has_raw_endpoint() {
            return Err("the firmware lacks a transport that the device had".into());
        }
        for kind in Kind::ALL {
            self.handles[kind as usize].check_limit(kind.limit(new))?;
        }
        let rules = journal.rules.as_ref().map_or(0, Vec::len).max(journal.staged_rules.len());
        // A tenant has been told the number, and may yet make an endpoint that counts on it.
        let needs_reservations = !journal.jobs.is_empty()
            || journal.endpoints.values().any(|it| EndpointFlags(it.command.flags).host_matches());
        let promised = self.progress.limits().unwrap_or(self.limits).reservations;
        let usable = agent::MOST_RESERVATIONS.min(promised.get() as usize);
        let reservations = if needs_reservations { usable } else { 0 };
        let needs = [
            ("jobs", journal.jobs.len(), new.jobs),
            ("partition rules", rules, new.partition_rules),
            ("reservations for an endpoint's long messages", reservations, new.reservations),
        ];
        match needs.into_iter().find(|&(_, needed, room)| needed > room.get() as usize) {
            Some((what, needed, room)) => {
                Err(format!("the firmware holds {room} {what}, but {needed} are in use"))
            }
            None => Ok(()),
        }
    }
}

struct Replay<'a> {
    queue: &'a mut AdminQueue,
    nic: &'a dyn Nic,
}

impl Replay<'_> {
    fn offer(&mut self, command: &impl Command) -> Result<Option<AdminStatus>, Rebuild> {
        self.queue.run(self.nic, command).map(Result::err).map_err(Rebuild::Failed)
    }

    fn insist<C: Command>(&mut self, command: &C) -> Result<(), Rebuild> {
        self.offer(command)?.map_or(Ok(()), |status| {
            Err(Rebuild::Unfit(format!("the firmware refused {:?} as {status:?}", C::OPCODE)))
        })
    }

    fn settings(&mut self, journal: &Journal, suspicion_ms: u16) -> Result<(), Rebuild> {
        if let Some(configuration) = journal.configuration {
            let (suspicion_ms, is_rebuild) = (suspicion_ms.into(), 1.into());
            self.insist(&Configure { suspicion_ms, is_rebuild, ..configuration })?;
        }
        // As at an open, a firmware that refuses them works on with its own.
        journal.parameters.iter().try_for_each(|parameters| self.offer(parameters).map(drop))?;
        if let Some(rules) = &journal.rules {
            rules.iter().try_for_each(|rule| self.insist(rule))?;
            self.insist(&CommitRules { commit: Commit::Enforce as u8 })?;
        }
        journal.staged_rules.iter().try_for_each(|rule| self.insist(rule))?;
        journal.jobs.values().try_for_each(|job| self.insist(job))?;
        journal.taps.values().try_for_each(|tap| self.insist(tap))
    }

    fn objects(&mut self, journal: &Journal) -> Result<(), Rebuild> {
        journal.queues.values().try_for_each(|queue| self.insist(&queue.command))?;
        journal.regions.values().try_for_each(|region| self.insist(region))?;
        for handle in journal.address_handles.values() {
            // The port may have been given an address from which this one cannot be reached.
            if self.offer(handle)?.is_some_and(|status| status != AdminStatus::IllegalParameter) {
                self.insist(handle)?;
            }
        }
        for endpoint in journal.endpoints.values() {
            let handle = endpoint.command.handle;
            self.insist(&with_parking(endpoint.command, true))?;
            for &state in endpoint.moves() {
                self.insist(&ModifyEndpoint { handle, state: state as u8, reserved: [0; 3] })?;
            }
            // Where one is refused, the endpoint's overall limit holds its sender back.
            endpoint.holds.values().try_for_each(|hold| self.offer(hold).map(drop))?;
        }
        Ok(())
    }
}
