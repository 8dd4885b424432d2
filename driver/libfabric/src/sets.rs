//! Wait sets and poll sets: several queues and counters as one.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::event::epoll;
use uenic_libfabric_sys::*;

use crate::boundary::{entries, input, output};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::fabric::Fabric;
use crate::object::{Class, Common, body, publish};
use crate::waiting::{self, Bell, Deadline, Source, WaitObject};

/// Each member holds a clone.
#[derive(Clone)]
pub(crate) struct WaitSet(pub(crate) Arc<Members>);

pub(crate) struct Members {
    pub(crate) wait: WaitObject,
    sources: Mutex<Vec<Weak<dyn Source>>>,
    /// An epoll set of their devices.
    devices: OwnedFd,
    _fabric: Fabric,
}

impl WaitSet {
    pub(crate) fn add<S: Source + 'static>(&self, source: &Arc<S>) -> Result<()> {
        source.device().map_or(Ok(()), |device| waiting::watch(&self.0.devices, device))?;
        let mut sources = self.0.sources.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(Arc::<S>::downgrade(source));
        Ok(())
    }
}

impl Source for Members {
    fn has_news(&self, bell: Option<&Bell>) -> bool {
        self.sources.lock().iter().filter_map(Weak::upgrade).any(|source| source.has_news(bell))
    }

    fn device(&self) -> Option<BorrowedFd<'_>> {
        Some(self.devices.as_fd())
    }
}

static WAIT_OPERATIONS: fi_ops_wait = fi_ops_wait { size: size_of::<fi_ops_wait>(), wait };

impl Common for WaitSet {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    unsafe fn control(&self, command: c_int, argument: Ptr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.wait.control(&*self.0, command, argument) }
    }
}

impl Class for WaitSet {
    const CLASS: usize = FI_CLASS_WAIT;
    type Head = fid_wait;

    fn head(&self, fid: fid) -> fid_wait {
        fid_wait { fid, ops: &WAIT_OPERATIONS }
    }
}

pub(crate) struct PollSet {
    members: Mutex<Vec<Polled>>,
    _domain: Domain,
}

struct Polled {
    source: Arc<dyn Source>,
    context: usize,
}

static POLL_OPERATIONS: fi_ops_poll =
    fi_ops_poll { size: size_of::<fi_ops_poll>(), poll, poll_add, poll_del };

impl Common for PollSet {}

impl Class for PollSet {
    const CLASS: usize = FI_CLASS_POLL;
    type Head = fid_poll;

    fn head(&self, fid: fid) -> fid_poll {
        fid_poll { fid, ops: &POLL_OPERATIONS }
    }
}

entries!(
    pub(crate) fn open_wait_set(
        fabric: Fid,
        attr: *const fi_wait_attr,
        out: *mut Fid,
    ) -> Result<c_int> {
        let members = Members {
            wait: WaitObject::new(input(attr)?.wait_obj, std::ptr::null_mut())?,
            sources: Mutex::default(),
            devices: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            _fabric: body::<Fabric>(fabric)?.clone(),
        };
        publish(WaitSet(Arc::new(members)), std::ptr::null_mut(), out)
    }

    fn wait(set: Fid, timeout: c_int) -> Result<c_int> {
        let (members, deadline) = (&body::<WaitSet>(set)?.0, Deadline::after_ms(timeout));
        let bell = Bell::of_this_thread()?;
        while !members.has_news(Some(&bell)) {
            if deadline.has_passed() {
                return Err(Errno(libc::ETIMEDOUT));
            }
            bell.sleep(members.device(), deadline);
        }
        Ok(0)
    }

    pub(crate) fn open_poll_set(domain: Fid, _attr: Ptr, out: *mut Fid) -> Result<c_int> {
        let set = PollSet { members: Mutex::default(), _domain: body::<Domain>(domain)?.clone() };
        publish(set, std::ptr::null_mut(), out)
    }

    fn poll_add(set: Fid, object: Fid, _flags: u64) -> Result<c_int> {
        let (source, context) = (waiting::waitable(object)?.0, input(object)?.context as usize);
        let mut members = body::<PollSet>(set)?.members.lock();
        if members.iter().any(|member| Arc::ptr_eq(&member.source, &source)) {
            return Err(Errno(libc::EALREADY));
        }
        members.push(Polled { source, context });
        Ok(0)
    }

    fn poll_del(set: Fid, object: Fid, _flags: u64) -> Result<c_int> {
        let source = waiting::waitable(object)?.0;
        let mut members = body::<PollSet>(set)?.members.lock();
        let index = members.iter().position(|member| Arc::ptr_eq(&member.source, &source));
        members.remove(index.ok_or(Errno(libc::ENOENT))?);
        Ok(0)
    }

    fn poll(set: Fid, contexts: *mut Ptr, count: c_int) -> Result<c_int> {
        let room = usize::try_from(count).map_err(|_| Errno::INVALID)?;
        let members = body::<PollSet>(set)?.members.lock();
        let mut found = 0;
        for member in members.iter().filter(|member| member.source.has_news(None)).take(room) {
            output(contexts.wrapping_add(found), member.context as Ptr)?;
            found += 1;
        }
        Ok(found as c_int)
    }
);
