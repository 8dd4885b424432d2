//! The firmware on the host, and the three who may run it: the polling thread, a background
//! thread, and a stepped fabric.
//!
//! The polling thread runs it with no hand-off. The background thread takes over when that has
//! stopped, so that a process which is only computing is never taken for dead.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
use uenic_firmware::hosted::Heap;
use uenic_firmware::{Datapath, Firmware, Profile};
use uenic_firmware_iface::{Counters, Doorbell, retained};
use uenic_tss::Domains;

use super::Wire;
use super::datapath::Inline;
use super::running::Running;
use crate::completion::signal;
use crate::device::fork::Withheld;
use crate::nic::clock::{Clock, HostTask, TaskReport};
use crate::{Error, Result, lock};

/// The background thread takes over between one and two of these after the last poll.
const TAKE_OVER_PERIOD: Duration = Duration::from_millis(4);
const VECTORS: usize = 4;

pub(super) struct Engine<W> {
    /// `None` once it has been stopped. After a panic its tables cannot be trusted with the
    /// application's memory, so it counts as stopped then too.
    running: Mutex<Option<Running<W>>>,
    pub(super) vectors: Arc<[OwnedFd]>,
    pub(super) clock: Arc<dyn Clock>,
    news: Withheld<OwnedFd>,
    /// Wakes the background thread.
    kick: OwnedFd,
    /// Wakes it for what an application that has stopped calling left held back.
    alarm: Arc<OwnedFd>,
    /// The application has polled since the background thread last looked.
    polled: AtomicBool,
    thread_drives: AtomicBool,
}

fn new_eventfd() -> Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(Error::os("make an eventfd"))
}

fn duplicate(descriptor: impl AsFd) -> Result<OwnedFd> {
    descriptor.as_fd().try_clone_to_owned().map_err(Error::os("duplicate a descriptor"))
}

impl<W: Wire> Engine<W> {
    pub(super) fn new(wire: W, profile: &Profile, clock: Arc<dyn Clock>) -> Result<Self> {
        let vectors: Arc<[OwnedFd]> = match wire.inherited_vectors() {
            Some(vectors) => vectors.iter().map(duplicate).collect::<Result<_>>()?,
            None => (0..VECTORS).map(|_| new_eventfd()).collect::<Result<_>>()?,
        };
        let news = duplicate(wire.news())?;
        let datapath = Inline::new(wire, Arc::clone(&vectors), Arc::clone(&clock));
        let firmware = Firmware::new(&mut Heap, profile, Counters::default(), &datapath);
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let alarm = timerfd_create(TimerfdClockId::Monotonic, flags);
        let alarm = Arc::new(alarm.map_err(Error::os("make a timer"))?);
        Ok(Self {
            running: Mutex::new(Some(Running::new(firmware, datapath, Arc::clone(&alarm)))),
            alarm,
            vectors,
            clock,
            news: Withheld::new(news),
            kick: new_eventfd()?,
            polled: AtomicBool::new(false),
            thread_drives: AtomicBool::new(false),
        })
    }

    fn with<R>(&self, act: impl FnOnce(&mut Running<W>) -> R) -> Option<R> {
        self.running.lock().ok()?.as_mut().map(act)
    }

    pub(super) fn with_domains<R>(&self, act: impl FnOnce(&mut Domains) -> R) -> Option<R> {
        self.with(|running| act(&mut running.datapath.cipher.domains))
    }

    pub(super) fn has_panicked(&self) -> bool {
        self.running.is_poisoned()
    }

    pub(super) fn set_admin_address(&self, address: u64) {
        self.with(|running| running.datapath.admin_address = address);
    }

    /// `None` once the firmware has been stopped.
    pub(super) fn retained(&self) -> Option<Box<retained::Memory>> {
        self.with(|running| Box::new(*running.datapath.retained()))
    }

    /// Has the firmware take what was posted, and send it.
    pub(super) fn ring(&self, doorbell: Doorbell) {
        let is_sooner = self.with(|running| {
            let before = running.deadline;
            if self.thread_drives.load(SeqCst) {
                running.ring(doorbell);
            } else {
                running.ring_for_application(doorbell);
            }
            running.deadline < before || running.datapath.has_frames()
        });
        if is_sooner == Some(true) && self.thread_drives.load(SeqCst) {
            signal::raise(&self.kick);
        }
    }

    /// The application's turn to run the firmware.
    pub(super) fn poll(&self) {
        self.take_back();
        self.with(Running::poll_for_application);
    }

    /// The application waits for `signal`, and runs the firmware when that has something to do.
    pub(super) fn sleep(&self, signal: BorrowedFd<'_>, deadline: Duration) {
        self.take_back();
        self.await_work(signal, deadline);
        self.poll();
    }

    fn await_work(&self, also: BorrowedFd<'_>, deadline: Duration) {
        let own_deadline = self.with(|running| {
            running.let_go();
            if !running.datapath.has_frames() && running.datapath.wire.prepare_to_sleep() {
                running.deadline
            } else {
                Duration::ZERO
            }
        });
        match own_deadline {
            Some(Duration::ZERO) => {}
            Some(own_deadline) => {
                self.clock.sleep(&[also, self.news.as_fd()], deadline.min(own_deadline))
            }
            None => self.clock.sleep(&[also], deadline),
        }
    }

    fn take_back(&self) {
        if !self.polled.load(SeqCst) {
            self.polled.store(true, SeqCst);
        }
        if self.thread_drives.load(SeqCst) && self.thread_drives.swap(false, SeqCst) {
            signal::raise(&self.kick);
        }
    }

    pub(super) fn hand_over(&self) {
        if !self.thread_drives.swap(true, SeqCst) {
            signal::raise(&self.kick);
        }
    }

    /// Makes every sleeper look at the device's health.
    fn wake_sleepers(&self) {
        self.vectors.iter().for_each(signal::raise);
    }

    /// The background thread. It ends once the engine has been stopped. An application that sleeps
    /// on a descriptor watches nothing, so this asks `is_healthy` on its behalf.
    pub(super) fn stand_by(&self, is_healthy: impl Fn() -> bool) {
        // The panic has been printed, and the poisoned lock remembers it.
        let _ = catch_unwind(AssertUnwindSafe(|| self.take_over_when_needed(is_healthy)));
        self.wake_sleepers();
    }

    fn take_over_when_needed(&self, is_healthy: impl Fn() -> bool) {
        while !self.has_panicked() {
            // Read dry before the state is looked at, so that no later change goes unnoticed.
            let _ = rustix::io::read(&self.kick, &mut [0; size_of::<u64>()]);
            if self.running.try_lock().is_ok_and(|running| running.is_none()) {
                return;
            }
            if self.thread_drives.load(SeqCst) {
                if self.with(Running::poll).is_none() {
                    return;
                }
                if !is_healthy() {
                    self.wake_sleepers();
                }
                self.await_work(self.kick.as_fd(), Duration::MAX);
            } else {
                self.sit_out_period();
            }
        }
    }

    fn sit_out_period(&self) {
        let end = self.clock.now() + TAKE_OVER_PERIOD;
        loop {
            self.clock.sleep(&[self.kick.as_fd(), self.alarm.as_fd()], end);
            if rustix::io::read(&self.alarm, &mut [0; size_of::<u64>()]).is_err() {
                break;
            }
            self.with(Running::answer_alarm);
        }
        if !self.polled.swap(false, SeqCst) {
            self.thread_drives.store(true, SeqCst);
        }
    }

    /// After this the firmware touches no memory, and the wire is closed.
    pub(super) fn stop(&self) {
        // Dropped outside the lock: closing a card moves virtual time, which runs this engine.
        let running = lock(&self.running).take();
        signal::raise(&self.kick);
        drop(running);
    }
}

impl<W: Wire> HostTask for Engine<W> {
    fn run(&self) -> TaskReport {
        // Whoever is running the firmware already may be what moves the time.
        let mut running = self.running.try_lock().ok();
        let report = running.as_deref_mut().and_then(Option::as_mut).map(|running| {
            running.poll();
            let has_frames = running.datapath.has_frames();
            let Inline { published, interrupted, .. } = &mut running.datapath;
            TaskReport {
                next_deadline: if has_frames { Duration::ZERO } else { running.deadline },
                published: std::mem::take(published),
                interrupted: std::mem::take(interrupted),
            }
        });
        report.unwrap_or(TaskReport {
            next_deadline: Duration::MAX,
            published: false,
            interrupted: false,
        })
    }
}
