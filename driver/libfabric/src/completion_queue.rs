//! `fi_cq`. Errors keep their place among the other entries.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use uenic_libfabric_sys::*;

use crate::boundary::{entries, input, output};
use crate::domain::Domain;
use crate::error::{Errno, Fault, Result, strerror};
use crate::object::{Class, Common, body, publish};
use crate::progress::{Engine, State};
use crate::waiting::{Bell, Deadline, Sleepers, Source, WaitObject};

/// A queue grows past its size up to here. Then its endpoints stand still until it is read, so
/// posts meet `-FI_EAGAIN` and peers are held back.
const LEAST_BACKLOG: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) context: usize,
    pub(crate) flags: u64,
    pub(crate) len: usize,
    pub(crate) buf: usize,
    pub(crate) data: u64,
    pub(crate) tag: u64,
    pub(crate) source: u64,
    pub(crate) fault: Option<Fault>,
}

impl Entry {
    #[inline]
    pub(crate) fn new(context: usize, flags: u64) -> Self {
        let source = FI_ADDR_NOTAVAIL;
        Self { context, flags, len: 0, buf: 0, data: 0, tag: 0, source, fault: None }
    }

    /// Every shorter format is the start of this one.
    #[inline]
    fn tagged(&self) -> fi_cq_tagged_entry {
        let Self { context, flags, len, buf, data, tag, .. } = *self;
        fi_cq_tagged_entry { op_context: context as Ptr, flags, len, buf: buf as Ptr, data, tag }
    }
}

/// The part that is under the domain's lock.
#[derive(Default)]
pub(crate) struct Entries {
    unread: VecDeque<Entry>,
    backlog: usize,
    is_signalled: bool,
    sleepers: Sleepers,
}

impl Entries {
    #[inline]
    pub(crate) fn push(&mut self, entry: Entry) {
        self.unread.push_back(entry);
        self.sleepers.wake();
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.unread.len() >= self.backlog
    }
}

/// Its endpoints and poll sets hold clones.
#[derive(Clone)]
pub(crate) struct CompletionQueue(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) wait: WaitObject,
    pub(crate) domain: Domain,
    pub(crate) key: usize,
    format: u32,
}

/// The application's arrays.
struct Room {
    entries: Ptr,
    count: usize,
    sources: *mut u64,
}

impl Parts {
    #[inline]
    fn entries<'a>(&self, state: &'a mut State) -> &'a mut Entries {
        &mut state.bindable.queues[self.key]
    }

    /// # Safety
    /// The arrays are null, or have room for `count` elements.
    #[inline]
    unsafe fn take(&self, entries: &mut Entries, room: &Room) -> Result<isize> {
        /// # Safety
        /// `T` is the start of a tagged entry, and `array` is null or has an element at `index`.
        unsafe fn store<T>(entry: &fi_cq_tagged_entry, array: Ptr, index: usize) -> Result<()> {
            // SAFETY: the caller's promise.
            unsafe {
                output(array.cast::<T>().wrapping_add(index), std::mem::transmute_copy(entry))
            }
        }
        if entries.unread.front().ok_or(Errno::AGAIN)?.fault.is_some() {
            return Err(Errno(FI_EAVAIL));
        }
        let mut taken = 0;
        while let Some(entry) =
            entries.unread.front().filter(|entry| taken < room.count && entry.fault.is_none())
        {
            let (whole, to) = (&entry.tagged(), room.entries);
            // SAFETY: the caller's promise.
            unsafe {
                match self.format {
                    FI_CQ_FORMAT_TAGGED => store::<fi_cq_tagged_entry>(whole, to, taken),
                    FI_CQ_FORMAT_DATA => store::<fi_cq_data_entry>(whole, to, taken),
                    FI_CQ_FORMAT_MSG => store::<fi_cq_msg_entry>(whole, to, taken),
                    _ => store::<fi_cq_entry>(whole, to, taken),
                }?;
                if !room.sources.is_null() {
                    output(room.sources.add(taken), entry.source)?;
                }
            }
            entries.unread.pop_front();
            taken += 1;
        }
        Ok(taken as isize)
    }

    /// # Safety
    /// As for [`take`](Self::take).
    #[inline]
    unsafe fn read(&self, room: Room) -> Result<isize> {
        let mut state = self.domain.engine.lock();
        if room.count == 0 || self.entries(&mut state).unread.is_empty() {
            Engine::poll(&mut state);
        }
        // SAFETY: the caller's promise.
        unsafe { self.take(self.entries(&mut state), &room) }
    }

    /// # Safety
    /// As for [`take`](Self::take).
    unsafe fn wait_and_read(&self, room: Room, timeout: c_int) -> Result<isize> {
        self.wait.allow_blocking()?;
        let find = |state: &mut State| {
            let entries = self.entries(state);
            let must_return =
                !entries.unread.is_empty() || std::mem::take(&mut entries.is_signalled);
            // SAFETY: the caller's promise.
            must_return.then(|| unsafe { self.take(entries, &room) })
        };
        let deadline = Deadline::after_ms(timeout);
        let found = self.domain.engine.wait(deadline, |it| &mut self.entries(it).sleepers, find)?;
        found.unwrap_or(Err(Errno::AGAIN))
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.domain.engine.lock().bindable.queues.remove(self.key);
    }
}

impl Source for Parts {
    fn has_news(&self, bell: Option<&Bell>) -> bool {
        let find = |state: &mut State| self.entries(state).unread.front().map(drop);
        self.domain.engine.look(bell, |state| &mut self.entries(state).sleepers, find).is_some()
    }

    fn device(&self) -> Option<BorrowedFd<'_>> {
        Some(self.domain.engine.descriptor())
    }
}

static OPERATIONS: fi_ops_cq = fi_ops_cq {
    size: size_of::<fi_ops_cq>(),
    read,
    readfrom,
    readerr,
    sread,
    sreadfrom,
    signal,
    strerror,
};

impl Common for CompletionQueue {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    unsafe fn control(&self, command: c_int, argument: Ptr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.wait.control(&*self.0, command, argument) }
    }
}

impl Class for CompletionQueue {
    const CLASS: usize = FI_CLASS_CQ;
    type Head = fid_cq;

    fn head(&self, fid: fid) -> fid_cq {
        fid_cq { fid, ops: &OPERATIONS }
    }
}

entries!(
    pub(crate) fn open(
        domain: Fid,
        attr: *mut fi_cq_attr,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let domain = body::<Domain>(domain)?.clone();
        let fi_cq_attr { size, flags, format, wait_obj, wait_set, .. } = *input(attr)?;
        if flags & !FI_AFFINITY != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        if format > FI_CQ_FORMAT_TAGGED {
            return Err(Errno::INVALID);
        }
        let wait = WaitObject::new(wait_obj, wait_set)?;
        let entries = Entries { backlog: size.max(LEAST_BACKLOG), ..Entries::default() };
        let key = domain.engine.lock().bindable.queues.insert(entries);
        let parts = Arc::new(Parts { wait, domain, key, format });
        parts.wait.enrol(&parts)?;
        publish(CompletionQueue(parts), context, out)
    }

    fn read(queue: Fid, entries: Ptr, count: usize) -> Result<isize> {
        let sources = std::ptr::null_mut();
        body::<CompletionQueue>(queue)?.0.read(Room { entries, count, sources })
    }

    fn readfrom(queue: Fid, entries: Ptr, count: usize, sources: *mut u64) -> Result<isize> {
        body::<CompletionQueue>(queue)?.0.read(Room { entries, count, sources })
    }

    fn sread(queue: Fid, entries: Ptr, count: usize, cond: Ptr, timeout: c_int) -> Result<isize> {
        Ok(sreadfrom(queue, entries, count, std::ptr::null_mut(), cond, timeout))
    }

    /// A threshold is only a hint, so this returns with the first entry.
    fn sreadfrom(
        queue: Fid,
        entries: Ptr,
        count: usize,
        sources: *mut u64,
        _threshold: Ptr,
        timeout: c_int,
    ) -> Result<isize> {
        body::<CompletionQueue>(queue)?.0.wait_and_read(Room { entries, count, sources }, timeout)
    }

    fn readerr(queue: Fid, to: *mut fi_cq_err_entry, _flags: u64) -> Result<isize> {
        let queue = &body::<CompletionQueue>(queue)?.0;
        let (error, api) = (to.as_mut().ok_or(Errno::INVALID)?, *queue.domain.fabric.api_version);
        let mut state = queue.domain.engine.lock();
        let unread = &mut queue.entries(&mut state).unread;
        let entry = *unread.front().ok_or(Errno::AGAIN)?;
        let fault = entry.fault.ok_or(Errno::AGAIN)?;
        unread.pop_front();
        (error.err, error.prov_errno) = (fault.err.into(), fault.prov_errno.into());
        error.olen = fault.olen as usize;
        // There is never any `err_data`. A buffer that the application gave for it stays its own.
        if api < version(1, 5) || std::mem::take(&mut error.err_data_size) == 0 {
            error.err_data = std::ptr::null_mut();
        }
        output(to.cast(), entry.tagged())?;
        if api >= version(1, 20) {
            output(to.add(1).cast(), entry.source)?;
        }
        Ok(1)
    }

    fn signal(queue: Fid) -> Result<c_int> {
        let queue = &body::<CompletionQueue>(queue)?.0;
        let mut state = queue.domain.engine.lock();
        let entries = queue.entries(&mut state);
        entries.is_signalled = true;
        entries.sleepers.wake();
        Ok(0)
    }
);
