//! What visits hold on a device, and how that bears on its owner's coming and going.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Refusal;

/// How long an application's open or close waits for the readers of taps.
const READER_PATIENCE: Duration = Duration::from_secs(1);
/// A lease that is left unused for this long does not keep a manager from exiting.
const IDLE_LEASE: Duration = Duration::from_secs(5);
const LONGEST_STAY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Claims {
    state: Mutex<State>,
    changed: Condvar,
    /// Makes a manager close the device, soon. It must not wait for that.
    vacate: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct State {
    visits_begun: u64,
    lease: Option<Lease>,
    /// By visit and tap: what `closings` was when its reader last began a drain that emptied it.
    taps: BTreeMap<(u64, u8), u64>,
    /// How often the owner has prepared to close.
    closings: u64,
    is_leaving: bool,
    has_successor: bool,
}

struct Lease {
    visit: u64,
    /// Who has it, and what for.
    description: String,
    last_use: Instant,
}

impl State {
    fn check_staying(&self) -> Result<(), Refusal> {
        if self.is_leaving {
            Err(Refusal::Leaving { has_successor: self.has_successor })
        } else {
            Ok(())
        }
    }

    /// Fails if anyone but `visit` has the lease.
    fn check_lease(&self, visit: Option<u64>) -> Result<(), Refusal> {
        match &self.lease {
            Some(lease) if Some(lease.visit) != visit => Err(Refusal::InUse {
                cause: format!("the card is in use by {}", lease.description),
                remedy: "wait for that to end".into(),
            }),
            _ => Ok(()),
        }
    }
}

/// # Visits and the lease
impl Claims {
    pub(super) fn next_visit(&self) -> u64 {
        let mut state = self.state.lock();
        state.visits_begun += 1;
        state.visits_begun
    }

    /// Notes that a visit is at work. Fails if the owner takes no more requests.
    pub(super) fn attend(&self, visit: u64) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        if let Some(lease) = state.lease.as_mut().filter(|lease| lease.visit == visit) {
            lease.last_use = Instant::now();
        }
        state.check_staying()
    }

    /// Fails if another visit has the lease. None can take it while the result is kept.
    pub(super) fn unless_leased(&self, visit: u64) -> Result<impl Sized, Refusal> {
        let state = self.state.lock();
        state.check_lease(Some(visit)).map(|()| state)
    }

    pub(super) fn take_lease(&self, visit: u64, description: String) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        state.check_staying()?;
        state.check_lease(None)?;
        state.lease = Some(Lease { visit, description, last_use: Instant::now() });
        Ok(())
    }

    pub(super) fn return_lease(&self, visit: u64) {
        self.state.lock().lease.take_if(|lease| lease.visit == visit);
        self.changed.notify_all();
    }
}

/// # Taps
impl Claims {
    pub(super) fn add_tap(&self, visit: u64, tap: u8) {
        self.note_drained(visit, tap, self.closings());
    }

    pub(super) fn remove_tap(&self, visit: u64, tap: u8) {
        self.state.lock().taps.remove(&(visit, tap));
        self.changed.notify_all();
    }

    pub(super) fn tap_count(&self) -> usize {
        self.state.lock().taps.len()
    }

    pub(super) fn closings(&self) -> u64 {
        self.state.lock().closings
    }

    pub(super) fn note_drained(&self, visit: u64, tap: u8, closings: u64) {
        self.state.lock().taps.insert((visit, tap), closings);
        self.changed.notify_all();
    }

    /// Gives the former owner's taps time to start again, so that they miss no first packet.
    pub(crate) fn await_taps(&self, count: usize) {
        let are_missing = |state: &mut State| state.taps.len() < count;
        self.changed.wait_while_for(&mut self.state.lock(), are_missing, READER_PATIENCE);
    }

    /// Gives each tap's reader time to fetch the last records.
    pub(super) fn await_tap_readers(&self) {
        let mut state = self.state.lock();
        state.closings += 1;
        let any_lags = |state: &mut State| state.taps.values().any(|&seen| seen < state.closings);
        self.changed.wait_while_for(&mut state, any_lags, READER_PATIENCE);
    }
}

/// # A manager's leaving
impl Claims {
    pub(crate) fn leave_by(&self, vacate: impl Fn() + Send + Sync + 'static) {
        let _ = self.vacate.set(Box::new(vacate));
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.state.lock().is_leaving
    }

    /// What to tell a client whose visit ends.
    pub(super) fn farewell(&self) -> Refusal {
        Refusal::Leaving { has_successor: self.state.lock().has_successor }
    }

    /// Gives the device up, unless the lease is taken. Returns how many taps that ends.
    pub(super) fn hand_over(&self) -> Result<usize, Refusal> {
        let vacate = self.vacate.get().ok_or_else(|| Refusal::InUse {
            cause: format!("process {} has it open", std::process::id()),
            remedy: "stop that first".into(),
        })?;
        self.state.lock().check_lease(None)?;
        self.await_tap_readers();
        let mut state = self.state.lock();
        state.check_lease(None)?;
        (state.is_leaving, state.has_successor) = (true, true);
        let taps = state.taps.len();
        drop(state);
        vacate();
        Ok(taps)
    }

    /// Lets another manager finish what it has the lease for, such as a flash.
    pub(crate) fn stay_for_lease(&self) {
        let (mut state, latest) = (self.state.lock(), Instant::now() + LONGEST_STAY);
        while let Some(until) = state.lease.as_ref().map(|l| latest.min(l.last_use + IDLE_LEASE))
            && Instant::now() < until
        {
            self.changed.wait_until(&mut state, until);
        }
        state.is_leaving = true;
    }
}
