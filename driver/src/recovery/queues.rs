//! A process's completion queues, and bringing them up to date with a fresh firmware.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Mutex, MutexGuard};

use crate::Result;
use crate::completion::sink::Sink;
use crate::device::shared::State;

#[derive(Default)]
pub(crate) struct Queues {
    /// It is locked before any queue's books.
    roll: Mutex<Roll>,
    /// How many restarts they have all caught up with.
    restarts: AtomicU32,
}

/// By slot, each with the number of the application's objects that hold it. The last of those takes
/// it off, so that no other thread is left to close the device.
#[derive(Default)]
pub(crate) struct Roll(BTreeMap<u16, (Arc<Sink>, usize)>);

impl Queues {
    /// No queue catches up while this is held.
    pub(crate) fn roll(&self) -> MutexGuard<'_, Roll> {
        self.roll.lock()
    }
}

impl Roll {
    pub(crate) fn hold(&mut self, sink: &Arc<Sink>) {
        self.0.entry(sink.handle.index()).or_insert_with(|| (Arc::clone(sink), 0)).1 += 1;
    }

    pub(crate) fn release(&mut self, sink: &Arc<Sink>) {
        let slot = sink.handle.index();
        match self.0.get_mut(&slot) {
            Some((_, holders @ 2..)) => *holders -= 1,
            _ => drop(self.0.remove(&slot)),
        }
    }

    fn sinks(&self) -> impl Iterator<Item = &Sink> {
        self.0.values().map(|(sink, _)| &**sink)
    }
}

impl State {
    fn lags(&self) -> bool {
        self.restarts() != self.queues.restarts.load(SeqCst) && self.healthy().is_ok()
    }

    /// Resumes all that a rebuild has parked. The caller holds no lock of the driver's.
    pub(crate) fn catch_up(&self) {
        if self.lags() {
            self.resume_queues(&self.queues.roll());
        }
    }

    /// The same for a caller that may hold a queue's books. The next look then does it.
    pub(crate) fn try_to_catch_up(&self) {
        if self.lags()
            && let Some(roll) = self.queues.roll.try_lock()
            && !roll.sinks().any(|sink| sink.books.is_locked())
        {
            self.resume_queues(&roll);
        }
    }

    /// Resumes an endpoint that was made parked, with no restart.
    pub(crate) fn unpark(&self, sink: &Sink) -> Result<()> {
        let roll = self.queues.roll();
        self.resume([sink]).map(|()| self.resume_queues(&roll))
    }

    #[cold]
    fn resume_queues(&self, roll: &Roll) {
        // Restarts in quick succession are few: the driver then gives the firmware up.
        while self.lags() {
            let restarts = self.restarts();
            if self.resume(roll.sinks()).is_err() {
                return;
            }
            self.queues.restarts.store(restarts, SeqCst);
        }
    }

    fn resume<'a>(&self, sinks: impl IntoIterator<Item = &'a Sink>) -> Result<()> {
        let mut waiting = Vec::new();
        for sink in sinks {
            waiting.extend(self.parked(sink.handle)?.map(|parked| (sink, parked)));
        }
        // All are locked first. Or an application could learn of the restart from one queue, post
        // on another, and have that interrupted too.
        let locked: Vec<_> = waiting.iter().map(|(sink, _)| sink.books.lock()).collect();
        let commands: Vec<_> = (waiting.iter().zip(locked))
            .map(|((sink, parked), mut books)| sink.take_stock(&mut books, parked))
            .collect();
        // The books are not held during these commands: with offload off, the host's engine needs
        // them whenever virtual time moves.
        for ((sink, parked), (queue, endpoints)) in waiting.iter().zip(commands) {
            // One is refused only if its object has gone meanwhile, or was resumed before.
            let _ = self.ask_since(parked.restarts, &queue)?;
            for endpoint in &endpoints {
                let _ = self.ask_since(parked.restarts, endpoint)?;
            }
            // The new firmware does not know that anyone sleeps.
            sink.wake();
        }
        Ok(())
    }

    /// Wakes whoever sleeps on a queue although it has news, as after a lost interrupt.
    pub(super) fn wake_stranded(&self) {
        if let Some(roll) = self.queues.roll.try_lock() {
            roll.sinks().for_each(Sink::wake_if_stranded);
        }
    }
}
