//! Passes tenants' doorbells to the device, and its interrupts to them.
//!
//! Nothing that a tenant holds can block this, or take a wake-up from another. The broker neither
//! reads nor writes the eventfd that the tenant writes, and the tenant only gets an epoll set that
//! watches the one that the broker writes.

#[cfg(test)]
mod models;

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use uenic_firmware_iface::Doorbell;
use uenic_firmware_iface::admin::HEARTBEAT_PERIOD_NS;

use crate::broker::bells::{BellPage, BellSet};
use crate::completion::queue::vector_of;
use crate::completion::signal;
use crate::memory::memfd::SharedPages;
use crate::nic::Nic;
use crate::recovery::Restart;
use crate::{Error, Result, lock};

/// A page is watched until its tenant has been quiet for this long, or goes to sleep.
const WATCH: Duration = Duration::from_millis(1);
/// Between two looks. Spinning would take a CPU from the very tenants that it serves.
const NAP: Duration = Duration::from_micros(20);
const TIMER_SLACK_NS: Option<NonZeroU64> = NonZeroU64::new(1000);
const HEARTBEAT_PERIOD: Duration = Duration::from_nanos(HEARTBEAT_PERIOD_NS);
/// In the epoll set, a vector has its number and a tenant this plus its PID.
const FIRST_TENANT: u64 = 1 << 16;
const STOP: u64 = u64::MAX;

pub(super) struct Relay {
    nic: Arc<dyn Nic>,
    set: OwnedFd,
    /// By PID.
    lines: Mutex<BTreeMap<u16, Arc<Line>>>,
}

/// One tenant's doorbells and interrupts.
pub(super) struct Line {
    page: BellPage,
    kick: OwnedFd,
    interrupt: OwnedFd,
    /// Those of its objects. Held while they are rung, so that a command cannot overtake them.
    allowed: Mutex<BellSet>,
    /// A bit for each vector on which it may be waiting.
    armed: AtomicU64,
}

/// What a look at a page found.
#[derive(PartialEq, Eq)]
pub(super) enum Heard {
    Nothing,
    Work,
    /// The tenant is going to sleep.
    Arming,
}

impl Line {
    pub(super) fn allow(&self, bell: Doorbell, is_allowed: bool) {
        lock(&self.allowed).set(bell, is_allowed);
    }

    pub(super) fn note_restart(&self, restart: Restart) {
        self.page.note_restart(restart);
    }

    pub(super) fn wake(&self) {
        signal::raise(&self.interrupt);
    }

    pub(super) fn pass_doorbells(&self, nic: &dyn Nic) -> Heard {
        let (allowed, mut heard) = (lock(&self.allowed), Heard::Nothing);
        let rung = self.page.take(&allowed);
        // Receives first, so that they are there for any answer to the sends.
        let receives = rung.iter().filter(|bell| matches!(bell, Doorbell::Receive(_)));
        for bell in receives.chain(rung.iter().filter(|bell| matches!(bell, Doorbell::Send(_)))) {
            nic.ring(bell);
            heard = Heard::Work;
        }
        for bell in rung.iter() {
            if let Doorbell::Arm(slot) = bell {
                self.armed.fetch_or(1 << vector_of(nic, slot), SeqCst);
                nic.ring(bell);
                heard = Heard::Arming;
            }
        }
        heard
    }
}

impl Relay {
    pub(super) fn new(nic: &Arc<dyn Nic>, stop: &OwnedFd) -> Result<Self> {
        let watch = || {
            let set = epoll::create(CreateFlags::CLOEXEC)?;
            (0..).zip(nic.vectors()).try_for_each(|(token, vector)| watch(&set, vector, token))?;
            watch(&set, stop, STOP).map(|()| set)
        };
        let set = watch().map_err(Error::os("watch the device's interrupts"))?;
        Ok(Self { nic: Arc::clone(nic), set, lines: Mutex::default() })
    }

    /// Also returns the tenant's ends: the page, the eventfd that wakes the broker, and the epoll set.
    pub(super) fn connect(&self, pid: u16) -> Result<(Arc<Line>, Vec<OwnedFd>)> {
        let file = SharedPages::new(BellPage::BYTES)?.file;
        let page = BellPage::of(&file)?;
        let make = || {
            let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
            let (kick, interrupt) = (eventfd(0, flags)?, eventfd(0, flags)?);
            let watcher = epoll::create(CreateFlags::CLOEXEC)?;
            epoll::add(&watcher, &interrupt, EventData::new_u64(0), EventFlags::IN)?;
            let theirs = vec![file, kick.try_clone()?, watcher];
            watch(&self.set, &kick, FIRST_TENANT + u64::from(pid))?;
            let (allowed, armed) = Default::default();
            std::io::Result::Ok((Arc::new(Line { page, kick, interrupt, allowed, armed }), theirs))
        };
        let (line, theirs) =
            make().map_err(Error::os("make a tenant's descriptors in the broker"))?;
        lock(&self.lines).insert(pid, Arc::clone(&line));
        Ok((line, theirs))
    }

    /// None of its doorbells is rung after this.
    pub(super) fn disconnect(&self, pid: u16) {
        let Some(line) = lock(&self.lines).remove(&pid) else { return };
        *lock(&line.allowed) = BellSet::default();
        // Closing would not do, as the tenant has a copy.
        let _ = epoll::delete(&self.set, &line.kick);
    }

    /// Returns once the broker stops.
    pub(super) fn run(&self) {
        let _ = rustix::thread::set_current_timer_slack(TIMER_SLACK_NS);
        let (clock, mut next_beat) = (self.nic.clock(), Duration::ZERO);
        // Each with the time at which it was last heard.
        let mut watched = BTreeMap::<u16, (Arc<Line>, Duration)>::new();
        let mut edges = [MaybeUninit::<epoll::Event>::uninit(); 64];
        loop {
            let deadline = if watched.is_empty() { next_beat } else { clock.now() + NAP };
            clock.sleep(&[self.set.as_fd()], deadline);
            let (now, mut raised) = (clock.now(), 0u64);
            let found = epoll::wait(&self.set, &mut edges, Some(&Timespec::default()));
            for edge in found.iter().flat_map(|(edges, _)| edges.iter()) {
                match { edge.data }.u64() {
                    STOP => return,
                    vector @ ..FIRST_TENANT => raised |= 1 << vector,
                    token => {
                        let pid = (token - FIRST_TENANT) as u16;
                        let line = lock(&self.lines).get(&pid).cloned();
                        watched.extend(line.map(|line| (pid, (line, now))));
                    }
                }
            }
            if raised != 0 {
                self.pass_interrupts(raised);
            }
            watched.retain(|_, (line, heard_at)| self.look_at(line, heard_at, now));
            if now >= next_beat {
                lock(&self.lines).values().for_each(|line| line.page.beat());
                next_beat = now + HEARTBEAT_PERIOD;
            }
        }
    }

    /// Queues share vectors, so some are woken for nothing, and arm theirs again.
    fn pass_interrupts(&self, vectors: u64) {
        let lines = lock(&self.lines);
        let is_armed = |line: &&Arc<Line>| line.armed.fetch_and(!vectors, SeqCst) & vectors != 0;
        lines.values().filter(is_armed).for_each(|line| line.wake());
    }

    /// Returns whether to go on watching.
    fn look_at(&self, line: &Line, heard_at: &mut Duration, now: Duration) -> bool {
        match line.pass_doorbells(&*self.nic) {
            Heard::Work => *heard_at = now,
            Heard::Nothing if now < *heard_at + WATCH => {}
            Heard::Nothing | Heard::Arming => {
                line.page.stop_watching();
                line.pass_doorbells(&*self.nic);
                return false;
            }
        }
        true
    }
}

fn watch(set: &OwnedFd, eventfd: &OwnedFd, token: u64) -> rustix::io::Result<()> {
    epoll::add(set, eventfd, EventData::new_u64(token), EventFlags::IN | EventFlags::ET)
}
