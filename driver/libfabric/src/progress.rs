//! A domain's state, and the three ways in which it moves: by polling, by waiting, or in a thread.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::event::epoll;
use slab::Slab;

use crate::completion_queue::Entries;
use crate::counter::Count;
use crate::endpoint::channel::Channel;
use crate::error::{Errno, Result};
use crate::memory_region::Watch;
use crate::peers::Peers;
use crate::waiting::{self, Bell, Deadline, Sleepers};

/// MPICH never yields, so with more ranks than cores each message would wait out a time slice.
const IDLE_POLLS_PER_YIELD: u32 = 64;
/// An answer often comes sooner than a sleep and a wake-up would take.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_micros(100);
/// The thread takes over between one and two of these after the application's last poll.
const TAKE_OVER_PERIOD: Duration = Duration::from_millis(4);

/// What endpoints are bound to. The objects that C holds are keys into these.
#[derive(Default)]
pub(crate) struct Bindable {
    pub(crate) queues: Slab<Entries>,
    pub(crate) counts: Slab<Count>,
    pub(crate) vectors: Slab<Peers>,
    pub(crate) watches: Slab<Watch>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) channels: Slab<Channel>,
    pub(crate) bindable: Bindable,
    idle_polls: u32,
    was_polled: bool,
}

impl State {
    /// Moves every endpoint along, since one's peer may be waiting for another.
    #[inline]
    fn advance(&mut self) {
        self.idle_polls = self.idle_polls.wrapping_add(1);
        for (_, channel) in &mut self.channels {
            if channel.advance(&mut self.bindable) {
                self.idle_polls = 0;
            }
        }
    }

    /// Makes the engine's descriptor tell of whatever comes next. Counters may move meanwhile.
    fn arm(&mut self, engine: &Engine) {
        for (_, channel) in &mut self.channels {
            if !channel.arm(&mut self.bindable) {
                // It would stay readable. This fails if it has been taken out before.
                let _ = epoll::delete(&engine.devices, channel.descriptor());
            }
        }
    }
}

pub(crate) struct Engine {
    state: Mutex<State>,
    /// An epoll set of the endpoints' completion queues.
    devices: OwnedFd,
}

pub(crate) type Locked<'a> = MutexGuard<'a, State>;

impl Engine {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { state: Mutex::default(), devices: epoll::create(epoll::CreateFlags::CLOEXEC)? })
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.devices.as_fd()
    }

    /// Adds a new endpoint to what sleepers watch. They may be asleep already, so it is armed.
    pub(crate) fn watch(&self, channel: &mut Channel) -> Result<()> {
        waiting::watch(&self.devices, channel.descriptor())?;
        channel.arm(&mut Bindable::default());
        Ok(())
    }

    /// Makes progress once, on the application's thread.
    #[inline]
    pub(crate) fn poll(state: &mut Locked<'_>) {
        if state.idle_polls >= IDLE_POLLS_PER_YIELD {
            state.idle_polls = 0;
            MutexGuard::unlocked(state, thread::yield_now);
        }
        state.was_polled = true;
        state.advance();
    }

    /// Makes progress, and looks. If that finds nothing, leaves `bell` with the `sleepers`.
    pub(crate) fn look<T>(
        &self,
        bell: Option<&Bell>,
        sleepers: impl FnOnce(&mut State) -> &mut Sleepers,
        mut find: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut state = self.lock();
        let found = find(&mut state).or_else(|| {
            Self::poll(&mut state);
            find(&mut state)
        });
        let (None, Some(bell)) = (&found, bell) else { return found };
        state.arm(self);
        let found = find(&mut state);
        if found.is_none() {
            sleepers(&mut state).add(bell);
        }
        found
    }

    /// Looks until something is found, or the deadline has passed.
    pub(crate) fn wait<T>(
        &self,
        deadline: Deadline,
        sleepers: impl Fn(&mut State) -> &mut Sleepers,
        mut find: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        let spin = Deadline::after(SPIN_BEFORE_SLEEP);
        loop {
            let bell = spin.has_passed().then(Bell::of_this_thread).transpose()?;
            let found = self.look(bell.as_ref(), &sleepers, &mut find);
            if found.is_some() || deadline.has_passed() {
                return Ok(found);
            }
            if let Some(bell) = bell {
                bell.sleep(Some(self.descriptor()), deadline);
            }
        }
    }

    fn stand_by(&self, bell: &Bell, must_stop: &AtomicBool) {
        while !must_stop.load(Relaxed) {
            let mut state = self.lock();
            if std::mem::take(&mut state.was_polled) {
                drop(state);
                bell.sleep(None, Deadline::after(TAKE_OVER_PERIOD));
            } else {
                state.advance();
                state.arm(self);
                drop(state);
                bell.sleep(Some(self.descriptor()), Deadline::NEVER);
            }
        }
    }
}

/// `FI_PROGRESS_AUTO`: a thread that makes progress while the application does not.
pub(crate) struct AutoProgress {
    thread: Option<JoinHandle<()>>,
    must_stop: Arc<AtomicBool>,
    bell: Bell,
}

impl AutoProgress {
    pub(crate) fn start(engine: &Arc<Engine>) -> Result<Self> {
        let (must_stop, bell) = (Arc::new(AtomicBool::new(false)), Bell::new()?);
        let theirs = (Arc::clone(engine), bell.clone(), Arc::clone(&must_stop));
        let thread = thread::Builder::new()
            .name("uenic-fi".into())
            .spawn(move || theirs.0.stand_by(&theirs.1, &theirs.2))
            .map_err(|error| {
                Errno(libc::ENOMEM).because(format!("cannot start a thread: {error}"))
            })?;
        Ok(Self { thread: Some(thread), must_stop, bell })
    }
}

impl Drop for AutoProgress {
    fn drop(&mut self) {
        self.must_stop.store(true, Relaxed);
        self.bell.ring();
        // A panic in it has been printed.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
