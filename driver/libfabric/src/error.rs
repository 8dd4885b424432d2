//! The driver's errors and failures, as libfabric's numbers and texts.

use std::ffi::{CStr, CString, c_char, c_int};

use parking_lot::Mutex;
use uenic::{Error, Failure, Table};
use uenic_libfabric_sys::*;

use crate::boundary::{copy_text_out, entries};
use crate::library::warn;

pub(crate) type Result<T> = std::result::Result<T, Errno>;

/// A positive error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

impl Errno {
    pub(crate) const AGAIN: Self = Self(libc::EAGAIN);
    pub(crate) const BAD_FLAGS: Self = Self(FI_EBADFLAGS);
    pub(crate) const BAD_STATE: Self = Self(FI_EOPBADSTATE);
    pub(crate) const INVALID: Self = Self(libc::EINVAL);
    pub(crate) const NO_DATA: Self = Self(libc::ENODATA);
    pub(crate) const NOT_OFFERED: Self = Self(libc::ENOSYS);
    pub(crate) const TOO_LONG: Self = Self(libc::EMSGSIZE);
    pub(crate) const TOO_SMALL: Self = Self(FI_ETOOSMALL);

    /// Logs why, since the number alone says little.
    #[cold]
    pub(crate) fn because(self, cause: impl std::fmt::Display) -> Self {
        warn(&cause.to_string());
        self
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        let number = match &error {
            Error::Full {
                table: Table::SendQueue | Table::ReceiveQueue | Table::CompletionQueue,
                ..
            } => return Self::AGAIN,
            Error::Full { .. } => libc::ENOSPC,
            Error::NotFound { .. } | Error::Unavailable { .. } => libc::ENODEV,
            Error::Forbidden { .. } => libc::EACCES,
            Error::InUse { .. } => libc::EBUSY,
            Error::AddressInUse { .. } => libc::EADDRINUSE,
            Error::KeyInUse { .. } => FI_ENOKEY,
            Error::InvalidArgument(_) => libc::EINVAL,
            Error::Unsupported(_) => libc::EOPNOTSUPP,
            Error::Os { cause, .. } => cause.raw_os_error().unwrap_or(libc::EIO),
            _ => libc::EIO,
        };
        Self(number).because(error)
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error()).because(errno)
    }
}

/// The failures seen so far. An error entry's `prov_errno` counts in here, from 1.
static TEXTS: Mutex<Vec<(Failure, &CStr)>> = Mutex::new(Vec::new());

/// What an error entry says beyond a normal one.
#[derive(Clone, Copy)]
pub(crate) struct Fault {
    pub(crate) err: u16,
    pub(crate) prov_errno: u16,
    /// How much of the message was cut off.
    pub(crate) olen: u32,
}

impl Fault {
    pub(crate) const NO_MESSAGE: Self = Self { err: libc::ENOMSG as u16, prov_errno: 0, olen: 0 };

    #[cold]
    pub(crate) fn of(failure: Failure) -> Self {
        let err = match failure {
            Failure::Truncated => FI_ETRUNC,
            Failure::Cancelled | Failure::Flushed => libc::ECANCELED,
            Failure::Unreachable => libc::EHOSTUNREACH,
            Failure::Unresponsive | Failure::PeerFull => libc::ETIMEDOUT,
            Failure::EndpointGone => libc::ECONNREFUSED,
            Failure::Aborted => libc::ECONNABORTED,
            Failure::Interrupted => libc::ECONNRESET,
            Failure::BadKey => libc::EKEYREJECTED,
            Failure::OutOfBounds | Failure::Forbidden | Failure::RemoteAccess => libc::EACCES,
            Failure::Unaligned => libc::EINVAL,
            Failure::BadAtomic | Failure::Unsupported | Failure::PeerUnsupported => {
                libc::EOPNOTSUPP
            }
            Failure::TooLong | Failure::ReceiveTooShort | Failure::PathMtu => libc::EMSGSIZE,
            Failure::UnexpectedLimit | Failure::ContextsFull => libc::ENOBUFS,
            _ => libc::EIO,
        };
        if !matches!(failure, Failure::Truncated | Failure::Cancelled) {
            warn(&format!("an operation failed: {failure}"));
        }
        let mut texts = TEXTS.lock();
        let index = texts.iter().position(|&(seen, _)| seen == failure).unwrap_or_else(|| {
            let doubt = if failure.outcome_is_unknown() { " (outcome unknown)" } else { "" };
            let text = CString::new(format!("{failure}{doubt}")).unwrap_or_default();
            texts.push((failure, Box::leak(text.into_boxed_c_str())));
            texts.len() - 1
        });
        Self { err: err as u16, prov_errno: index as u16 + 1, olen: 0 }
    }
}

entries!(
    /// `fi_cq_strerror` and `fi_eq_strerror`.
    pub(crate) fn strerror(
        _queue: Fid,
        prov_errno: c_int,
        _err_data: Ptr,
        buf: *mut c_char,
        len: usize,
    ) -> Result<*const c_char> {
        let known = TEXTS.lock().get((prov_errno as usize).wrapping_sub(1)).map(|&(_, text)| text);
        let text = known.unwrap_or(c"uenic has nothing to add to the error number");
        copy_text_out(text.to_bytes(), buf, len);
        Ok(text.as_ptr())
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovered_card_is_told_from_a_dead_one_and_an_unknown_outcome_from_a_refusal() {
        let report = |failure| {
            let Fault { err, prov_errno, .. } = Fault::of(failure);
            let text = TEXTS.lock()[usize::from(prov_errno) - 1].1.to_str().unwrap();
            (c_int::from(err), text.ends_with("(outcome unknown)"))
        };
        assert_eq!(report(Failure::Interrupted), (libc::ECONNRESET, true));
        assert_eq!(report(Failure::DeviceFailed), (libc::EIO, true));
        assert_eq!(report(Failure::BadKey), (libc::EKEYREJECTED, false));
    }
}
