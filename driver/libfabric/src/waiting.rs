//! Sleeping until a queue or counter has news.
//!
//! A sleeper leaves its [`Bell`] with the object, under the lock that it looked under, and then
//! watches the bell and the device. Whichever thread brings news rings every bell left there.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use uenic_libfabric_sys::*;

use crate::boundary::output;
use crate::completion_queue::CompletionQueue;
use crate::counter::Counter;
use crate::error::{Errno, Result};
use crate::event_queue::EventQueue;
use crate::object::body;
use crate::sets::WaitSet;

/// The driver notices a failed card or a stalled match only when it is polled.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// An eventfd that one sleeper owns.
#[derive(Clone)]
pub(crate) struct Bell(Arc<OwnedFd>);

impl Bell {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    /// Threads that wait for one object must not clear each other's wake-ups.
    pub(crate) fn of_this_thread() -> Result<Self> {
        thread_local!(static BELL: std::cell::OnceCell<Bell> = const { std::cell::OnceCell::new() });
        let kept = BELL.try_with(|bell| match bell.get() {
            Some(bell) => Ok(bell.clone()),
            None => Self::new().map(|new| bell.get_or_init(|| new).clone()),
        });
        kept.unwrap_or_else(|_| Self::new())
    }

    pub(crate) fn ring(&self) {
        // It fails only when the count is about to pass 2^64.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn clear(&self) {
        // It fails if the bell is silent already.
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<u64>()]);
    }

    /// Returns when it rings or `also` is readable, by the deadline at the latest, or for no reason.
    pub(crate) fn sleep(&self, also: Option<BorrowedFd<'_>>, deadline: Deadline) {
        let timeout = Timespec::try_from(deadline.left().min(LONGEST_SLEEP)).unwrap_or_default();
        let mut watched = [self.0.as_fd(), also.unwrap_or(self.0.as_fd())]
            .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        if poll(&mut watched, Some(&timeout)).is_ok() && !watched[0].revents().is_empty() {
            self.clear();
        }
    }
}

/// The bells of those who wait for one object.
#[derive(Default)]
pub(crate) struct Sleepers(Vec<Bell>);

impl Sleepers {
    pub(crate) fn add(&mut self, bell: &Bell) {
        // A bell that only this list holds is that of a thread which has ended.
        self.0.retain(|left| !Arc::ptr_eq(&left.0, &bell.0) && Arc::strong_count(&left.0) > 1);
        self.0.push(bell.clone());
    }

    #[inline]
    pub(crate) fn wake(&mut self) {
        while let Some(bell) = self.0.pop() {
            bell.ring();
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(time: Duration) -> Self {
        Self(Some(Instant::now() + time))
    }

    /// A negative timeout means never.
    pub(crate) fn after_ms(timeout: c_int) -> Self {
        timeout.try_into().map_or(Self::NEVER, |ms| Self::after(Duration::from_millis(ms)))
    }

    fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left().is_zero()
    }
}

/// What can be waited for.
pub(crate) trait Source: Send + Sync {
    /// Makes progress, and says whether there is something to read. If not, `bell` or
    /// [`device`](Self::device) will tell of the next news.
    fn has_news(&self, bell: Option<&Bell>) -> bool;

    /// Readable when progress may bring news.
    fn device(&self) -> Option<BorrowedFd<'_>>;
}

/// An object's `wait_obj`.
pub(crate) struct WaitObject {
    kind: u32,
    /// The epoll set that `FI_GETWAIT` gives, and the bell in it. Made when first needed.
    exported: Mutex<Option<(OwnedFd, Bell)>>,
    set: Option<WaitSet>,
}

impl WaitObject {
    /// # Safety
    /// For `FI_WAIT_SET`, `set` is null or an open object.
    pub(crate) unsafe fn new(kind: u32, set: Fid) -> Result<Self> {
        let set = match kind {
            FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_YIELD => None,
            // SAFETY: the caller's promise.
            FI_WAIT_SET => Some(unsafe { body::<WaitSet>(set)? }.clone()),
            _ => return Err(Errno::NOT_OFFERED.because("use FI_WAIT_FD or FI_WAIT_UNSPEC")),
        };
        Ok(Self { kind, exported: Mutex::new(None), set })
    }

    /// Joins the wait set, if it has one.
    pub(crate) fn enrol<S: Source + 'static>(&self, source: &Arc<S>) -> Result<()> {
        self.set.as_ref().map_or(Ok(()), |set| set.add(source))
    }

    pub(crate) fn allow_blocking(&self) -> Result<()> {
        match self.kind {
            FI_WAIT_NONE => Err(Errno::NOT_OFFERED.because("it was opened with FI_WAIT_NONE")),
            _ => Ok(()),
        }
    }

    fn export(&self, source: &dyn Source) -> Result<(c_int, Bell)> {
        let mut exported = self.exported.lock();
        let (set, bell) = match &mut *exported {
            Some(exported) => exported,
            empty => {
                let (set, bell) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Bell::new()?);
                for watched in [Some(bell.0.as_fd()), source.device()].into_iter().flatten() {
                    watch(&set, watched)?;
                }
                empty.insert((set, bell))
            }
        };
        Ok((set.as_raw_fd(), bell.clone()))
    }

    /// `fi_trywait`.
    pub(crate) fn try_wait(&self, source: &dyn Source) -> Result<()> {
        if self.kind == FI_WAIT_NONE {
            return Err(Errno::INVALID);
        }
        let (_, bell) = self.export(source)?;
        bell.clear();
        if source.has_news(Some(&bell)) { Err(Errno::AGAIN) } else { Ok(()) }
    }

    /// The commands of `fi_control` that are about waiting.
    ///
    /// # Safety
    /// `argument` is null, or valid for writing an `int`.
    pub(crate) unsafe fn control(
        &self,
        source: &dyn Source,
        command: c_int,
        argument: Ptr,
    ) -> Result<()> {
        let has_descriptor = matches!(self.kind, FI_WAIT_FD | FI_WAIT_UNSPEC);
        let answer = match command {
            FI_GETWAITOBJ => (if has_descriptor { FI_WAIT_FD } else { self.kind }) as c_int,
            FI_GETWAIT if has_descriptor => {
                let (descriptor, bell) = self.export(source)?;
                // Not every application calls `fi_trywait` before its first sleep.
                if source.has_news(Some(&bell)) {
                    bell.ring();
                }
                descriptor
            }
            FI_GETWAIT => return Err(Errno::NO_DATA),
            _ => return Err(Errno::NOT_OFFERED),
        };
        // SAFETY: the caller's promise.
        unsafe { output(argument.cast(), answer) }
    }
}

/// Makes `set` readable whenever `watched` is.
pub(crate) fn watch(set: &OwnedFd, watched: BorrowedFd<'_>) -> Result<()> {
    match epoll::add(set, watched, epoll::EventData::new_u64(0), epoll::EventFlags::IN) {
        Err(rustix::io::Errno::EXIST) => Ok(()),
        result => Ok(result?),
    }
}

/// The two sides of any object that can be waited for.
///
/// # Safety
/// `object` is null, or an object that stays open during `'a`.
pub(crate) unsafe fn waitable<'a>(object: Fid) -> Result<(Arc<dyn Source>, &'a WaitObject)> {
    type Sides<'a> = (Arc<dyn Source>, &'a WaitObject);
    // SAFETY: the caller's promise.
    unsafe {
        (body::<CompletionQueue>(object).map(|it| -> Sides { (it.0.clone(), &it.0.wait) }))
            .or_else(|_| body::<Counter>(object).map(|it| -> Sides { (it.0.clone(), &it.0.wait) }))
            .or_else(|_| {
                body::<EventQueue>(object).map(|it| -> Sides { (it.0.clone(), &it.0.wait) })
            })
            .or_else(|_| body::<WaitSet>(object).map(|it| -> Sides { (it.0.clone(), &it.0.wait) }))
    }
}
