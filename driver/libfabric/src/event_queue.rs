//! `fi_eq`. With no connections, its events are the application's own, and the ends of those
//! insertions and registrations that asked for one.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use uenic_libfabric_sys::*;

use crate::boundary::{array, copy_out, entries, input, output};
use crate::error::{Errno, Result, strerror};
use crate::fabric::Fabric;
use crate::object::{Class, Common, body, publish};
use crate::waiting::{Bell, Deadline, Sleepers, Source, WaitObject};

const DEFAULT_SIZE: usize = 1024;

/// An `fi_eq_entry`.
#[derive(Clone, Copy)]
pub(crate) struct Subject {
    pub(crate) object: usize,
    pub(crate) context: usize,
    pub(crate) data: u64,
}

#[derive(Default)]
struct Events {
    unread: VecDeque<(u32, Vec<u8>)>,
    errors: VecDeque<(Subject, Errno)>,
    sleepers: Sleepers,
}

/// What is bound to it holds a clone.
#[derive(Clone)]
pub(crate) struct EventQueue(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) wait: WaitObject,
    events: Mutex<Events>,
    /// How many events the application may write.
    size: usize,
    fabric: Fabric,
}

impl EventQueue {
    pub(crate) fn report(&self, event: u32, Subject { object, context, data }: Subject) {
        let bytes = [&object.to_ne_bytes()[..], &context.to_ne_bytes(), &data.to_ne_bytes()];
        let mut events = self.0.events.lock();
        events.unread.push_back((event, bytes.concat()));
        events.sleepers.wake();
    }

    pub(crate) fn report_error(&self, errno: Errno, subject: Subject) {
        let mut events = self.0.events.lock();
        events.errors.push_back((subject, errno));
        events.sleepers.wake();
    }
}

impl Source for Parts {
    fn has_news(&self, bell: Option<&Bell>) -> bool {
        let mut events = self.events.lock();
        let has_news = !events.unread.is_empty() || !events.errors.is_empty();
        if let (false, Some(bell)) = (has_news, bell) {
            events.sleepers.add(bell);
        }
        has_news
    }

    fn device(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

static OPERATIONS: fi_ops_eq =
    fi_ops_eq { size: size_of::<fi_ops_eq>(), read, readerr, write, sread, strerror };

impl Common for EventQueue {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    unsafe fn control(&self, command: c_int, argument: Ptr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.wait.control(&*self.0, command, argument) }
    }
}

impl Class for EventQueue {
    const CLASS: usize = FI_CLASS_EQ;
    type Head = fid_eq;

    fn head(&self, fid: fid) -> fid_eq {
        fid_eq { fid, ops: &OPERATIONS }
    }
}

entries!(
    pub(crate) fn open(
        fabric: Fid,
        attr: *const fi_eq_attr,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let attr = input(attr)?;
        if attr.flags & !(FI_WRITE | FI_AFFINITY) != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        let parts = Arc::new(Parts {
            wait: WaitObject::new(attr.wait_obj, attr.wait_set)?,
            events: Mutex::default(),
            size: attr.size.max(DEFAULT_SIZE),
            fabric: body::<Fabric>(fabric)?.clone(),
        });
        parts.wait.enrol(&parts)?;
        publish(EventQueue(parts), context, out)
    }

    fn read(queue: Fid, event: *mut u32, buf: Ptr, len: usize, flags: u64) -> Result<isize> {
        let mut events = body::<EventQueue>(queue)?.0.events.lock();
        if !events.errors.is_empty() {
            return Err(Errno(FI_EAVAIL));
        }
        let (kind, bytes) = events.unread.front().ok_or(Errno::AGAIN)?;
        let mut len = len;
        if !copy_out(bytes, buf, &mut len)? {
            return Err(Errno::TOO_SMALL);
        }
        if !event.is_null() {
            output(event, *kind)?;
        }
        if flags & FI_PEEK == 0 {
            events.unread.pop_front();
        }
        Ok(len as isize)
    }

    fn sread(
        queue: Fid,
        event: *mut u32,
        buf: Ptr,
        len: usize,
        timeout: c_int,
        flags: u64,
    ) -> Result<isize> {
        let (parts, deadline) = (&body::<EventQueue>(queue)?.0, Deadline::after_ms(timeout));
        parts.wait.allow_blocking()?;
        let bell = Bell::of_this_thread()?;
        loop {
            let result = read(queue, event, buf, len, flags);
            if result != -libc::EAGAIN as isize || deadline.has_passed() {
                return Ok(result);
            }
            if !parts.has_news(Some(&bell)) {
                bell.sleep(None, deadline);
            }
        }
    }

    fn readerr(queue: Fid, to: *mut fi_eq_err_entry, flags: u64) -> Result<isize> {
        let (parts, error) = (&body::<EventQueue>(queue)?.0, to.as_mut().ok_or(Errno::INVALID)?);
        let mut events = parts.events.lock();
        let &(Subject { object, context, data }, errno) =
            events.errors.front().ok_or(Errno::AGAIN)?;
        (error.fid, error.context, error.data) = (object as Fid, context as Ptr, data);
        (error.err, error.prov_errno) = (errno.0, 0);
        if *parts.fabric.api_version < version(1, 5)
            || std::mem::take(&mut error.err_data_size) == 0
        {
            error.err_data = std::ptr::null_mut();
        }
        if flags & FI_PEEK == 0 {
            events.errors.pop_front();
        }
        Ok(size_of::<fi_eq_err_entry>() as isize)
    }

    fn write(queue: Fid, event: u32, buf: Ptr, len: usize, _flags: u64) -> Result<isize> {
        let parts = &body::<EventQueue>(queue)?.0;
        let mut events = parts.events.lock();
        if events.unread.len() >= parts.size {
            return Err(Errno::AGAIN);
        }
        events.unread.push_back((event, array(buf.cast::<u8>(), len)?.to_vec()));
        events.sleepers.wake();
        Ok(len as isize)
    }
);
