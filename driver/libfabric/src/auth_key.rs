//! An `auth_key` is a JobID: three or four bytes, the least significant first.
//!
//! A domain is one job. The key only names it; a broker decides whether the process may use it.

use uenic::{Device, MAX_JOB};

use crate::boundary::array;
use crate::error::{Errno, Result};
use crate::info::offer::Hints;

const KEY_BYTES: usize = 3;

/// `None` for no key. A size without bytes only asks whether keys of that size are taken.
///
/// # Safety
/// `key` is null, or valid for `size` bytes.
pub(crate) unsafe fn read(key: *const u8, size: usize) -> Result<Option<u32>> {
    let mut bytes = [0; size_of::<u32>()];
    match size {
        0 => return Ok(None),
        KEY_BYTES | 4 if key.is_null() => return Ok(None),
        // SAFETY: the caller's promise.
        KEY_BYTES | 4 => bytes[..size].copy_from_slice(unsafe { array(key, size)? }),
        _ => return Err(Errno::INVALID.because("an auth_key is a JobID of 3 or 4 bytes")),
    }
    match u32::from_le_bytes(bytes) {
        job @ ..=MAX_JOB => Ok(Some(job)),
        job => Err(Errno::INVALID.because(format!("a JobID is at most {MAX_JOB}, not {job}"))),
    }
}

/// The job that the domain's key names, or the endpoint's.
///
/// # Safety
/// The pointers in `hints` are null or valid.
pub(crate) unsafe fn job_of(Hints { domain, ep, .. }: &Hints) -> Result<Option<u32>> {
    // SAFETY: the caller's promise.
    let jobs = unsafe {
        (read(domain.auth_key, domain.auth_key_size)?, read(ep.auth_key, ep.auth_key_size)?)
    };
    match jobs {
        (Some(own), Some(other)) if own != other => Err(mismatch(own, other)),
        (of_domain, of_endpoint) => Ok(of_domain.or(of_endpoint)),
    }
}

/// Refuses an endpoint or a region whose key is not its domain's.
pub(crate) fn expect_job(device: &Device, job: Option<u32>) -> Result<()> {
    match job.map(|job| (device.info().job, job)) {
        Some((own, other)) if own != other => Err(mismatch(own, other)),
        _ => Ok(()),
    }
}

fn mismatch(own: u32, other: u32) -> Errno {
    Errno::INVALID.because(format!(
        "the auth_key names job {other}, but the domain is of job {own}; open a domain for each job"
    ))
}

/// The key that names `job`.
pub(crate) fn bytes_of(job: u32) -> [u8; KEY_BYTES] {
    let [low, middle, high, _] = job.to_le_bytes();
    [low, middle, high]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_names_every_job_that_the_driver_has_and_no_other() {
        // SAFETY: the key has that many bytes.
        let job_in = |job| unsafe { read(bytes_of(job).as_ptr(), KEY_BYTES) }.ok();
        assert_eq!([MAX_JOB, MAX_JOB + 1].map(job_in), [Some(Some(MAX_JOB)), None]);
    }
}
