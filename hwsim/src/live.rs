//! A world that follows the wall clock, for other threads, other processes and the kernel.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::fabric::Port;
use crate::{TapError, World, tap};

/// The most events handled in one hold of the lock.
const SLICE_EVENTS: usize = 256;
/// The most frames taken from the TAP in one hold of the lock.
const SLICE_FRAMES: usize = 32;
/// How often the thread steps aside for callers before it takes its own turn regardless.
const MAX_YIELDS: usize = 64;
/// Holds a frame at the largest MTU that a TAP can have.
const TAP_FRAME_BYTES: usize = 1 << 17;

/// A [`World`] with a thread that keeps it up with the wall clock, until the last clone is dropped.
///
/// When there is more traffic than the CPU can simulate, the world's time falls behind, and catches
/// up later. No event is skipped.
#[derive(Clone)]
pub struct Live {
    owner: Arc<Owner>,
}

struct Owner {
    shared: Arc<Shared>,
    thread: Thread,
    handle: Option<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    started: Instant,
    /// The world's time at `started`.
    start_ns: u64,
    /// How many callers want the lock. It is not fair, so the thread must leave them a gap.
    callers: AtomicUsize,
    stopping: AtomicBool,
}

struct State {
    world: World,
    /// When the thread will next look at the world unprompted.
    alarm_ns: u64,
    /// Once there is a TAP the thread sleeps in `poll`, and only this eventfd wakes it.
    bell: Option<Arc<OwnedFd>>,
}

impl Live {
    /// Starts the thread.
    pub fn start(world: World) -> Self {
        let shared = Arc::new(Shared {
            started: Instant::now(),
            start_ns: world.now_ns(),
            state: Mutex::new(State { world, alarm_ns: 0, bell: None }),
            callers: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
        });
        let handle = thread::spawn({
            let shared = Arc::clone(&shared);
            move || shared.follow_wall_clock()
        });
        let thread = handle.thread().clone();
        Self { owner: Arc::new(Owner { shared, thread, handle: Some(handle) }) }
    }

    /// The wall clock, on the world's scale.
    pub fn now_ns(&self) -> u64 {
        self.owner.shared.now_ns()
    }

    /// Brings the world up to date, as far as a bounded amount of work does, and lends it to `act`.
    pub fn with<R>(&self, act: impl FnOnce(&mut World) -> R) -> R {
        let shared = &self.owner.shared;
        shared.callers.fetch_add(1, Ordering::Relaxed);
        let mut state = shared.lock();
        shared.callers.fetch_sub(1, Ordering::Relaxed);
        shared.catch_up(&mut state.world);
        let result = act(&mut state.world);
        if state.world.next_event_ns().is_some_and(|due_ns| due_ns < state.alarm_ns) {
            self.owner.wake(state);
        }
        result
    }

    /// Joins the fabric to the TAP interface `name`, which is made if there is none. Broadcasts and
    /// frames for unknown addresses go out through it, and faults apply in both directions.
    pub fn attach_tap(&self, name: &str) -> Result<(), TapError> {
        let mut state = self.owner.shared.lock();
        if state.world.fabric.tap.is_some() {
            let (cause, remedy) = ("the fabric already has a TAP", "bridge that one instead");
            return Err(TapError::new(name, io::ErrorKind::AlreadyExists, cause, remedy));
        }
        let tap = tap::open(name)?;
        if state.bell.is_none() {
            let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .map_err(|errno| {
                    let cause = format!("cannot make an eventfd: {errno}");
                    TapError::new(name, errno.kind(), &cause, "raise the limit on open files")
                })?;
            state.bell = Some(Arc::new(bell));
        }
        state.world.fabric.tap = Some(Arc::new(tap));
        self.owner.wake(state);
        Ok(())
    }
}

impl Owner {
    fn wake(&self, mut state: MutexGuard<'_, State>) {
        state.alarm_ns = 0;
        let bell = state.bell.clone();
        drop(state);
        if let Some(bell) = bell {
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        }
        self.thread.unpark();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.wake(self.shared.lock());
        // Waiting means that the TAP and the capture are closed when the drop returns.
        let _ = self.handle.take().map(JoinHandle::join);
    }
}

impl Shared {
    /// A panic in a test's filter has been reported already, and must not spread to every drop.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now_ns(&self) -> u64 {
        self.start_ns + self.started.elapsed().as_nanos() as u64
    }

    fn catch_up(&self, world: &mut World) {
        let now_ns = self.now_ns();
        std::iter::from_fn(|| world.step(now_ns)).take(SLICE_EVENTS).for_each(drop);
    }

    fn follow_wall_clock(&self) {
        let mut frame = vec![0; TAP_FRAME_BYTES];
        while !self.stopping.load(Ordering::Acquire) {
            let mut state = self.lock();
            self.catch_up(&mut state.world);
            read_tap(&mut state.world, &mut frame);
            let alarm_ns = state.world.next_event_ns();
            state.alarm_ns = alarm_ns.unwrap_or(u64::MAX);
            let tap_and_bell = state.world.fabric.tap.clone().zip(state.bell.clone());
            drop(state);

            let timeout = alarm_ns.map(|ns| Duration::from_nanos(ns.saturating_sub(self.now_ns())));
            match (timeout, tap_and_bell) {
                (Some(Duration::ZERO), _) => self.let_callers_in(),
                (_, Some((tap, bell))) => wait_for_either(&tap, &bell, timeout),
                (Some(timeout), None) => thread::park_timeout(timeout),
                (None, None) => thread::park(),
            }
        }
    }

    fn let_callers_in(&self) {
        (0..MAX_YIELDS)
            .take_while(|_| self.callers.load(Ordering::Relaxed) > 0)
            .for_each(|_| thread::yield_now());
    }
}

fn read_tap(world: &mut World, frame: &mut [u8]) {
    let Some(tap) = world.fabric.tap.clone() else { return };
    for _ in 0..SLICE_FRAMES {
        match (&*tap).read(frame) {
            Ok(len_bytes) => world.send_copy(Port::Tap, &frame[..len_bytes]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            // The interface has been deleted.
            Err(_) => return world.fabric.tap = None,
        }
    }
}

fn wait_for_either(tap: &File, bell: &OwnedFd, timeout: Option<Duration>) {
    let mut fds = [PollFd::new(tap, PollFlags::IN), PollFd::new(bell, PollFlags::IN)];
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = rustix::event::poll(&mut fds, timeout.as_ref());
    if !fds[1].revents().is_empty() {
        let _ = rustix::io::read(bell, &mut [0; 8]);
    }
}
