//! One waiter's view of an interrupt vector.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::device::fork::Withheld;
use crate::nic::Nic;
use crate::{Error, Result};

/// An epoll set that watches a vector's eventfd for edges. Nobody reads the eventfd itself, so any
/// number of queues can share a vector without stealing each other's wake-ups.
pub(crate) struct Signal {
    set: Withheld<OwnedFd>,
    timer: Option<OwnedFd>,
}

impl Signal {
    pub(crate) fn new(vector: &OwnedFd) -> Result<Self> {
        let watch = || {
            let set = Withheld::new(epoll::create(CreateFlags::CLOEXEC)?);
            epoll::add(&set, vector, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
            Ok::<_, rustix::io::Errno>(Self { set, timer: None })
        };
        watch().map_err(Error::os("watch an interrupt"))
    }

    /// Watches one of the device's vectors, also where its interrupts are relayed.
    pub(crate) fn on(nic: &dyn Nic, vector: usize) -> Result<Self> {
        let signal = Self::new(&nic.vectors()[vector])?;
        if let Some(relay) = nic.relayed_interrupts() {
            epoll::add(&signal.set, relay, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)
                .map_err(Error::os("watch an interrupt"))?;
        }
        Ok(signal)
    }

    /// Has it raised once after `delay`, in place of any earlier such request.
    pub(crate) fn raise_after(&mut self, delay: Duration) -> Result<()> {
        let mut start = || {
            let timer = match &mut self.timer {
                Some(timer) => timer,
                none => {
                    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
                    let edges = EventFlags::IN | EventFlags::ET;
                    epoll::add(&self.set, &timer, EventData::new_u64(0), edges)?;
                    none.insert(timer)
                }
            };
            // Zero would stop the timer.
            let delay = delay.max(Duration::from_nanos(1));
            let it_value = Timespec::try_from(delay).map_err(|_| rustix::io::Errno::INVAL)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(timer, TimerfdTimerFlags::empty(), &once).map(drop)
        };
        start().map_err(Error::os("start a timer"))
    }

    /// Forgets the interrupts so far.
    pub(crate) fn clear(&self) {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 3];
        // On failure the signal stays raised, which costs one needless wake-up.
        let _ = epoll::wait(&self.set, &mut events, Some(&Timespec::default()));
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}

/// Raises an eventfd from the host's side.
pub(crate) fn raise(vector: impl AsFd) {
    // It fails only when the count is about to pass 2^64.
    let _ = rustix::io::write(vector, &1u64.to_ne_bytes());
}
