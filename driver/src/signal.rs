//! One waiter's view of an interrupt vector.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::{Error, Result};

/// An epoll set that watches a vector's eventfd for edges. Nobody reads the eventfd itself, so any
/// number of queues can share a vector without stealing each other's wake-ups.
pub(crate) struct Signal(OwnedFd);

impl Signal {
    pub(crate) fn new(vector: &OwnedFd) -> Result<Self> {
        let watch = || {
            let set = epoll::create(CreateFlags::CLOEXEC)?;
            epoll::add(&set, vector, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
            Ok::<_, rustix::io::Errno>(Self(set))
        };
        watch().map_err(Error::os("watch an interrupt"))
    }

    /// Forgets the interrupts so far.
    pub(crate) fn clear(&self) {
        let mut events = [MaybeUninit::<epoll::Event>::uninit()];
        // On failure the signal stays raised, which costs one needless wake-up.
        let _ = epoll::wait(&self.0, &mut events, Some(&Timespec::default()));
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Raises an eventfd from the host's side.
pub(crate) fn raise(vector: impl AsFd) {
    // It fails only when the count is about to pass 2^64.
    let _ = rustix::io::write(vector, &1u64.to_ne_bytes());
}
