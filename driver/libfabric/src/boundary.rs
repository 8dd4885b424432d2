//! The edge to C: no panic crosses it, and a null pointer is an error.

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use uenic_libfabric_sys::*;

use crate::error::{Errno, Result};

/// What a C function returns, and how that says "failed".
pub(crate) trait Returned {
    fn failed(errno: Errno) -> Self;
}

impl Returned for c_int {
    fn failed(errno: Errno) -> Self {
        -errno.0
    }
}

impl Returned for isize {
    fn failed(errno: Errno) -> Self {
        -errno.0 as isize
    }
}

/// A counter's value has no room for an error.
impl Returned for u64 {
    fn failed(_: Errno) -> Self {
        0
    }
}

impl<T> Returned for *const T {
    fn failed(_: Errno) -> Self {
        std::ptr::null()
    }
}

impl<T> Returned for *mut T {
    fn failed(_: Errno) -> Self {
        std::ptr::null_mut()
    }
}

/// Runs the body of a C function. A panic has been printed by the time it gets here.
#[inline(always)]
pub(crate) fn guard<T: Returned>(body: impl FnOnce() -> Result<T>) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Errno(FI_EOTHER))).unwrap_or_else(T::failed)
}

/// Makes guarded C functions. Their bodies may follow their arguments' pointers.
macro_rules! entries {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> Result<$result:ty>
        $body:block
    )*) => {$(
        $(#[$attribute])*
        /// # Safety
        /// As the call's man page has it.
        $visibility unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            #[allow(unused_unsafe)]
            // SAFETY: the caller keeps to the call's man page. Each pointer is null or leads to what
            // the page says, and stays valid for as long as it says.
            $crate::boundary::guard(|| unsafe { $body })
        }
    )*};
}
pub(crate) use entries;

entries!(
    /// Fills the slots of the calls that the provider lacks.
    pub(crate) fn absent() -> Result<isize> {
        Err(Errno::NOT_OFFERED)
    }
);

/// # Safety
/// `pointer` is null, or valid for reading during `'a`.
#[inline]
pub(crate) unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or(Errno::INVALID)
}

/// # Safety
/// `pointer` is null, or valid for writing.
#[inline]
pub(crate) unsafe fn output<T>(pointer: *mut T, value: T) -> Result<()> {
    if pointer.is_null() {
        return Err(Errno::INVALID);
    }
    // SAFETY: the caller's promise.
    unsafe { pointer.write_unaligned(value) };
    Ok(())
}

/// An empty array may be null.
///
/// # Safety
/// `start` is null, or `count` elements from it on are valid for reading during `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if start.is_null() || count > isize::MAX as usize / size_of::<T>() {
        return Err(Errno::INVALID);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// # Safety
/// `string` is null, or is terminated and valid for reading during `'a`.
pub(crate) unsafe fn text<'a>(string: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.map(CStr::to_str).transpose().map_err(|_| Errno::INVALID)
}

/// Copies as much of `bytes` as `*len` has room for, and sets `*len` to their whole length. Returns
/// whether they all fitted.
///
/// # Safety
/// `len` is null or valid, and `to` is null or valid for writing `*len` bytes.
pub(crate) unsafe fn copy_out(bytes: &[u8], to: Ptr, len: *mut usize) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe {
        let room = if to.is_null() { 0 } else { *input(len)? };
        if room > 0 {
            to.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len().min(room));
        }
        output(len, bytes.len())?;
        Ok(bytes.len() <= room)
    }
}

/// Copies as much of `string` as fits, always terminated.
///
/// # Safety
/// `to` is null, or valid for writing `room` bytes.
pub(crate) unsafe fn copy_text_out(string: &[u8], to: *mut c_char, room: usize) {
    if !to.is_null() && room > 0 {
        let len = string.len().min(room - 1);
        // SAFETY: the caller's promise, and `len` is below `room`.
        unsafe {
            to.copy_from(string.as_ptr().cast(), len);
            to.add(len).write(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    entries!(
        fn nth_prime(nth: usize) -> Result<c_int> {
            Ok([2, 3, 5][nth])
        }
    );

    #[test]
    fn a_panic_reaches_c_as_an_error_number() {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { [nth_prime(2), nth_prime(3)] }, [5, -FI_EOTHER]);
    }

    fn named_c_functions(path: &Path) -> Vec<String> {
        if let Ok(folder) = fs::read_dir(path) {
            return folder.flat_map(|entry| named_c_functions(&entry.unwrap().path())).collect();
        }
        let source = fs::read_to_string(path).unwrap();
        let names = source.split(concat!("extern \"C\"", " fn ")).skip(1);
        names.map(|rest| rest.split('(').next().unwrap().to_owned()).collect()
    }

    #[test]
    fn c_has_no_way_in_that_passes_the_guard_by() {
        let mut names = named_c_functions(Path::new("src"));
        names.sort();
        assert_eq!(names, ["$name", "fi_prov_ini"]);
    }
}
