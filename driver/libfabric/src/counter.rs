//! `fi_cntr`.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use uenic_libfabric_sys::*;

use crate::boundary::{entries, input};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::object::{Class, Common, body, publish};
use crate::progress::{Engine, State};
use crate::waiting::{Bell, Deadline, Sleepers, Source, WaitObject};

#[derive(Clone, Copy, Default, PartialEq)]
struct Values {
    successes: u64,
    errors: u64,
}

/// The part that is under the domain's lock.
#[derive(Default)]
pub(crate) struct Count {
    values: Values,
    /// As a wait set, a poll set or `fi_trywait` last saw them.
    announced: Values,
    /// The errors that the application has been told of, by a read or by a wait.
    known_errors: u64,
    sleepers: Sleepers,
}

impl Count {
    #[inline]
    pub(crate) fn add(&mut self, successes: u64, errors: u64) {
        self.values.successes = self.values.successes.wrapping_add(successes);
        self.values.errors = self.values.errors.wrapping_add(errors);
        self.sleepers.wake();
    }

    fn read_errors(&mut self) -> u64 {
        self.known_errors = self.values.errors;
        self.known_errors
    }

    fn set(&mut self, values: Values) {
        self.values = values;
        self.sleepers.wake();
    }
}

/// Its endpoints and poll sets hold clones.
#[derive(Clone)]
pub(crate) struct Counter(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) wait: WaitObject,
    pub(crate) domain: Domain,
    pub(crate) key: usize,
}

impl Parts {
    fn count<'a>(&self, state: &'a mut State) -> &'a mut Count {
        &mut state.bindable.counts[self.key]
    }

    fn read(&self, value: impl FnOnce(&mut Count) -> u64) -> Result<u64> {
        let mut state = self.domain.engine.lock();
        Engine::poll(&mut state);
        Ok(value(self.count(&mut state)))
    }

    fn change(&self, change: impl FnOnce(&mut Count)) -> Result<c_int> {
        change(self.count(&mut self.domain.engine.lock()));
        Ok(0)
    }

    /// An error that came just before the wait ends it too, or it would wait for a success that
    /// will never come. Programs wait on counters opened with `FI_WAIT_NONE`, and that costs nothing.
    fn wait(&self, threshold: u64, timeout: c_int) -> Result<c_int> {
        let mut known_errors = None;
        let find = |state: &mut State| {
            let count = self.count(state);
            let known_errors = *known_errors.get_or_insert(count.known_errors);
            if count.values.successes >= threshold {
                return Some(Ok(0));
            }
            (count.read_errors() != known_errors).then_some(Err(Errno(FI_EAVAIL)))
        };
        let deadline = Deadline::after_ms(timeout);
        let found = self.domain.engine.wait(deadline, |it| &mut self.count(it).sleepers, find)?;
        found.unwrap_or(Err(Errno(libc::ETIMEDOUT)))
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.domain.engine.lock().bindable.counts.remove(self.key);
    }
}

impl Source for Parts {
    fn has_news(&self, bell: Option<&Bell>) -> bool {
        let find = |state: &mut State| {
            let count = self.count(state);
            (std::mem::replace(&mut count.announced, count.values) != count.values).then_some(())
        };
        self.domain.engine.look(bell, |state| &mut self.count(state).sleepers, find).is_some()
    }

    fn device(&self) -> Option<BorrowedFd<'_>> {
        Some(self.domain.engine.descriptor())
    }
}

static OPERATIONS: fi_ops_cntr =
    fi_ops_cntr { size: size_of::<fi_ops_cntr>(), read, readerr, add, set, wait, adderr, seterr };

impl Common for Counter {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    unsafe fn control(&self, command: c_int, argument: Ptr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.wait.control(&*self.0, command, argument) }
    }
}

impl Class for Counter {
    const CLASS: usize = FI_CLASS_CNTR;
    type Head = fid_cntr;

    fn head(&self, fid: fid) -> fid_cntr {
        fid_cntr { fid, ops: &OPERATIONS }
    }
}

entries!(
    pub(crate) fn open(
        domain: Fid,
        attr: *const fi_cntr_attr,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let (domain, attr) = (body::<Domain>(domain)?.clone(), input(attr)?);
        if attr.flags != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        if attr.events != FI_CNTR_EVENTS_COMP {
            return Err(Errno::NOT_OFFERED);
        }
        let wait = WaitObject::new(attr.wait_obj, attr.wait_set)?;
        let key = domain.engine.lock().bindable.counts.insert(Count::default());
        let parts = Arc::new(Parts { wait, domain, key });
        parts.wait.enrol(&parts)?;
        publish(Counter(parts), context, out)
    }

    fn read(counter: Fid) -> Result<u64> {
        body::<Counter>(counter)?.0.read(|count| count.values.successes)
    }

    fn readerr(counter: Fid) -> Result<u64> {
        body::<Counter>(counter)?.0.read(Count::read_errors)
    }

    fn add(counter: Fid, successes: u64) -> Result<c_int> {
        body::<Counter>(counter)?.0.change(|count| count.add(successes, 0))
    }

    fn adderr(counter: Fid, errors: u64) -> Result<c_int> {
        body::<Counter>(counter)?.0.change(|count| count.add(0, errors))
    }

    fn set(counter: Fid, successes: u64) -> Result<c_int> {
        body::<Counter>(counter)?.0.change(|count| count.set(Values { successes, ..count.values }))
    }

    fn seterr(counter: Fid, errors: u64) -> Result<c_int> {
        body::<Counter>(counter)?.0.change(|count| {
            count.set(Values { errors, ..count.values });
            count.known_errors = errors;
        })
    }

    fn wait(counter: Fid, threshold: u64, timeout: c_int) -> Result<c_int> {
        body::<Counter>(counter)?.0.wait(threshold, timeout)
    }
);
