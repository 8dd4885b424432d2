//! Time and sleep. The driver takes both from its back end, so that it can run in virtual time.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use uenic_firmware::trace;

/// Times are measured from a moment that the clock chose.
pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Duration;

    /// Returns once one of `fds` is readable or `deadline` has come. It may return sooner.
    fn sleep(&self, fds: &[BorrowedFd<'_>], deadline: Duration);

    /// A poll found nothing. Virtual time moves on here.
    fn idle(&self) {}

    /// Time moves only when a device waits or polls, so no thread can watch one.
    fn is_virtual(&self) -> bool {
        false
    }

    /// Offers to run `task` whenever time moves. If the clock declines, the task needs a thread.
    fn adopt(&self, _task: Weak<dyn HostTask>) -> bool {
        false
    }

    /// Where a transport on the host reports its packets, if anyone listens.
    fn tracer(&self) -> Option<Tracer> {
        None
    }
}

pub(crate) type Tracer = Arc<dyn Fn(trace::Event) + Send + Sync>;

/// Work on the host that must go on while the application attends to something else.
#[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only virtual time runs tasks"))]
pub(crate) trait HostTask: Send + Sync {
    /// Does what is due, without sleeping and without moving time.
    fn run(&self) -> TaskReport;
}

#[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only virtual time runs tasks"))]
pub(crate) struct TaskReport {
    /// When to run again at the latest.
    pub(crate) next_deadline: Duration,
    /// It wrote something that the application may be polling for.
    pub(crate) published: bool,
    /// It raised an interrupt, so sleepers must look again.
    pub(crate) interrupted: bool,
}

pub(crate) struct WallClock {
    start: Instant,
}

impl WallClock {
    pub(crate) fn shared() -> Arc<dyn Clock> {
        Arc::new(Self { start: Instant::now() })
    }
}

impl Clock for WallClock {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn sleep(&self, fds: &[BorrowedFd<'_>], deadline: Duration) {
        let timeout = Timespec::try_from(deadline.saturating_sub(self.now())).ok();
        let watch = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        // A signal ends the sleep early, which callers allow for.
        let _ = match *fds {
            [only] => rustix::event::poll(&mut [watch(only)], timeout.as_ref()),
            [first, second] => {
                rustix::event::poll(&mut [watch(first), watch(second)], timeout.as_ref())
            }
            _ => rustix::event::poll(
                &mut fds.iter().copied().map(watch).collect::<Vec<_>>(),
                timeout.as_ref(),
            ),
        };
    }
}
