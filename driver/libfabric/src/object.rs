//! A Rust value as a libfabric object: C sees its head, and passes that back in every call.

use std::ffi::c_int;

use uenic_libfabric_sys::*;

use crate::boundary::{absent, entries, input, output};
use crate::error::{Errno, Result};
use crate::{address_vector, completion_queue, counter, domain, endpoint};
use crate::{event_queue, fabric, memory_region, sets};

/// What every object can be asked. C may use it on any thread, and close it on any.
pub(crate) trait Common: Send + Sync {
    /// Whether another object still uses it, so that it cannot be closed.
    fn is_busy(&self) -> bool {
        false
    }

    /// `fi_ep_bind` and its like.
    ///
    /// # Safety
    /// `other` is null or an open object.
    unsafe fn bind(&self, _other: Fid, _flags: u64) -> Result<()> {
        Err(Errno::NOT_OFFERED)
    }

    /// `fi_control`.
    ///
    /// # Safety
    /// `argument` is null, or what the command's man page says.
    unsafe fn control(&self, _command: c_int, _argument: Ptr) -> Result<()> {
        Err(Errno::NOT_OFFERED)
    }
}

/// One kind of object.
pub(crate) trait Class: Common + Sized {
    const CLASS: usize;
    /// The C structure, which starts with a `fid`.
    type Head;

    fn head(&self, fid: fid) -> Self::Head;
}

#[repr(C)]
struct Object<T: Class> {
    head: T::Head,
    body: T,
}

/// All our objects point here, which tells them from another provider's.
static COMMON: fi_ops = fi_ops {
    size: size_of::<fi_ops>(),
    close,
    bind,
    control,
    ops_open: absent,
    tostr: None,
    ops_set: absent,
};

/// Hands `body` to the application, until it calls `fi_close`.
///
/// # Safety
/// `out` is null or valid for writing.
pub(crate) unsafe fn publish<T: Class>(body: T, context: Ptr, out: *mut Fid) -> Result<c_int> {
    if out.is_null() {
        return Err(Errno::INVALID);
    }
    let head = body.head(fid { fclass: T::CLASS, context, ops: &COMMON });
    // SAFETY: the caller's promise.
    unsafe { output(out, Box::into_raw(Box::new(Object { head, body })).cast())? };
    Ok(0)
}

/// The value behind `object`, if that is ours and of this class.
///
/// # Safety
/// `object` is null, or an object that stays open during `'a`.
#[inline]
pub(crate) unsafe fn body<'a, T: Class>(object: Fid) -> Result<&'a T> {
    // SAFETY: the caller's promise. Only `publish` makes a head with this table and class.
    unsafe {
        let head = input(object)?;
        if head.fclass != T::CLASS || !std::ptr::eq(head.ops, &COMMON) {
            return Err(Errno::INVALID);
        }
        Ok(&(*object.cast::<Object<T>>()).body)
    }
}

/// Evaluates `$action` with `$class` naming the type of `$object`.
macro_rules! by_class {
    ($object:expr, $class:ident => $action:expr) => {
        by_class!($object, $class => $action;
            fabric::Fabric, domain::Domain, endpoint::Endpoint, address_vector::AddressVector,
            memory_region::MemoryRegion, event_queue::EventQueue,
            completion_queue::CompletionQueue, counter::Counter, sets::WaitSet, sets::PollSet)
    };
    ($object:expr, $class:ident => $action:expr; $($type:ty),*) => {
        match input($object)?.fclass {
            $(<$type>::CLASS => {
                type $class = $type;
                $action
            })*
            _ => Err(Errno::INVALID),
        }
    };
}

entries!(
    fn close(object: Fid) -> Result<c_int> {
        by_class!(object, T => {
            if body::<T>(object)?.is_busy() {
                return Err(Errno(libc::EBUSY).because("another object still uses this one"));
            }
            drop(Box::from_raw(object.cast::<Object<T>>()));
            Ok(0)
        })
    }

    fn bind(object: Fid, other: Fid, flags: u64) -> Result<c_int> {
        by_class!(object, T => body::<T>(object)?.bind(other, flags).map(|()| 0))
    }

    fn control(object: Fid, command: c_int, argument: Ptr) -> Result<c_int> {
        by_class!(object, T => body::<T>(object)?.control(command, argument).map(|()| 0))
    }
);
