//! The libfabric that has loaded us.
//!
//! Its functions are looked up, not linked. So building needs no libfabric, and one build suits
//! every version.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::OnceLock;

use uenic_libfabric_sys::*;

use crate::error::{Errno, Result};

/// libfabric hides a provider from applications that ask for a later interface than it reports.
const NEWEST_TESTED: u32 = version(2, 6);

type Provider = *const fi_provider;

struct Library {
    /// The address of our `fi_provider`, which libfabric writes to.
    provider: usize,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    log_enabled: unsafe extern "C" fn(Provider, u32, u32) -> c_int,
    log: unsafe extern "C" fn(Provider, u32, u32, *const c_char, c_int, *const c_char, ...),
    param_define: unsafe extern "C" fn(Provider, *const c_char, u32, *const c_char, ...) -> c_int,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// # Safety
/// `F` is the type of libfabric's function of that name.
unsafe fn function<F>(name: &CStr) -> Result<F> {
    // SAFETY: the names are terminated. An application may have loaded libfabric out of the global
    // scope, or have it built in, which leaves the handle null: that searches the global scope.
    let address = unsafe {
        let handle = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        libc::dlsym(handle, name.as_ptr())
    };
    if address.is_null() {
        return Err(Errno::NOT_OFFERED);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// Finds libfabric's functions, and describes the provider to it.
pub(crate) fn introduce() -> Result<*mut fi_provider> {
    let number = |text: &str| text.parse().unwrap_or(0);
    // SAFETY: the types are those of libfabric's headers, and `fi_version` takes nothing.
    let library = unsafe {
        let provider = fi_provider {
            version: version(
                number(env!("CARGO_PKG_VERSION_MAJOR")),
                number(env!("CARGO_PKG_VERSION_MINOR")),
            ),
            fi_version: function::<unsafe extern "C" fn() -> u32>(c"fi_version")?()
                .min(NEWEST_TESTED),
            context: [0; 4],
            name: c"uenic".as_ptr(),
            getinfo: crate::info::getinfo,
            fabric: crate::fabric::open,
            cleanup: None,
        };
        Library {
            dupinfo: function(c"fi_dupinfo")?,
            freeinfo: function(c"fi_freeinfo")?,
            log_enabled: function(c"fi_log_enabled")?,
            log: function(c"fi_log")?,
            param_define: function(c"fi_param_define")?,
            provider: Box::into_raw(Box::new(provider)) as usize,
        }
    };
    Ok(LIBRARY.get_or_init(|| library).provider as *mut fi_provider)
}

/// A zeroed `fi_info` with all its attributes, at the sizes of this libfabric.
pub(crate) fn allocate_info() -> Result<*mut fi_info> {
    let library = LIBRARY.get().ok_or(Errno::NOT_OFFERED)?;
    // SAFETY: null asks for a new one.
    let info = unsafe { (library.dupinfo)(std::ptr::null()) };
    if info.is_null() { Err(Errno(libc::ENOMEM)) } else { Ok(info) }
}

/// # Safety
/// `list` is null or from [`allocate_info`], and is not used again.
pub(crate) unsafe fn free_infos(list: *mut fi_info) {
    if let Some(library) = LIBRARY.get() {
        // SAFETY: the caller's promise.
        unsafe { (library.freeinfo)(list) }
    }
}

/// Lists the variable `FI_UENIC_NAME` in `fi_info --env`.
pub(crate) fn define_parameter(name: &CStr, help: &CStr) {
    if let Some(library) = LIBRARY.get() {
        let (provider, format) = (library.provider as Provider, c"%s".as_ptr());
        // SAFETY: the format takes one string, and libfabric copies both.
        unsafe {
            (library.param_define)(provider, name.as_ptr(), FI_PARAM_STRING, format, help.as_ptr())
        };
    }
}

/// Shown with `FI_LOG_LEVEL=warn`.
pub(crate) fn warn(message: &str) {
    log(FI_LOG_WARN, message);
}

/// Shown with `FI_LOG_LEVEL=trace`.
pub(crate) fn trace(message: &str) {
    log(FI_LOG_TRACE, message);
}

/// Shown with `FI_LOG_LEVEL=info`.
pub(crate) fn inform(message: &str) {
    log(FI_LOG_INFO, message);
}

fn log(level: u32, message: &str) {
    let (Some(library), Ok(message)) = (LIBRARY.get(), CString::new(message)) else { return };
    let (provider, place, format) =
        (library.provider as Provider, c"uenic".as_ptr(), c"%s\n".as_ptr());
    // SAFETY: the provider lives for good, and the format takes one string.
    unsafe {
        if (library.log_enabled)(provider, level, FI_LOG_CORE) != 0 {
            (library.log)(provider, level, FI_LOG_CORE, place, 0, format, message.as_ptr());
        }
    }
}
