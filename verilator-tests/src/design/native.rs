//! The C++ object that Verilator made.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::slice;

/// Mirrors `Signal` in cpp/design.h.
#[repr(C)]
pub(super) struct Signal {
    name: *const c_char,
    storage: *mut u8,
    storage_bytes: u32,
    pub(super) bits: u32,
    pub(super) is_input: bool,
}

type Handle = NonNull<c_void>;

unsafe extern "C" {
    fn uenic_design_new(name: *const c_char, seed: c_int) -> Option<Handle>;
    fn uenic_design_free(design: Handle);
    fn uenic_design_signals(design: Handle, count: &mut usize) -> *const Signal;
    fn uenic_design_eval(design: Handle) -> bool;
    fn uenic_design_save(design: Handle, len: &mut usize) -> *const u8;
    fn uenic_design_restore(design: Handle, bytes: *const u8, len: usize);
    fn uenic_design_open_waves(design: Handle, path: *const c_char) -> bool;
    fn uenic_design_dump(design: Handle, time: u64);
}

pub(super) struct Native {
    handle: Handle,
    signals: *const [Signal],
    has_waves: bool,
    pub(super) omits_waves: bool,
}

// SAFETY: the object has one owner, and every call into it first makes its context the thread's.
unsafe impl Send for Native {}

impl Native {
    pub(super) fn new(name: &str, seed: u64) -> Option<Self> {
        // Verilator takes a positive seed, and for 0 chooses its own.
        let (name, seed) = (CString::new(name).ok()?, (seed % c_int::MAX as u64) as c_int + 1);
        let mut count = 0;
        // SAFETY: the name is a C string, and the handle is the one just returned.
        let (handle, first) = unsafe {
            let handle = uenic_design_new(name.as_ptr(), seed)?;
            (handle, uenic_design_signals(handle, &mut count))
        };
        Some(Self {
            handle,
            signals: std::ptr::slice_from_raw_parts(first, count),
            has_waves: false,
            omits_waves: false,
        })
    }

    #[inline]
    pub(super) fn signals(&self) -> &[Signal] {
        // SAFETY: the table lives as long as the object, and never changes.
        unsafe { &*self.signals }
    }

    pub(super) fn name(&self, signal: usize) -> &str {
        // SAFETY: each name is a C string that lives as long as the object.
        unsafe { CStr::from_ptr(self.signals()[signal].name) }.to_str().unwrap_or_default()
    }

    /// A signal's value, least significant byte first.
    #[inline]
    pub(super) fn storage(&self, signal: usize) -> &[u8] {
        let signal = &self.signals()[signal];
        // SAFETY: it is a member of the object, which changes only through `&mut self`.
        unsafe { slice::from_raw_parts(signal.storage, signal.storage_bytes as usize) }
    }

    #[inline]
    pub(super) fn storage_mut(&mut self, signal: usize) -> &mut [u8] {
        let signal = &self.signals()[signal];
        // SAFETY: as in `storage`.
        unsafe { slice::from_raw_parts_mut(signal.storage, signal.storage_bytes as usize) }
    }

    /// Whether all the design's assertions have held. `time` is for the waveform.
    pub(super) fn eval(&mut self, time: u64) -> bool {
        // SAFETY: the handle is live, and `dump` is called only once there are waves.
        unsafe {
            let is_sound = uenic_design_eval(self.handle);
            if self.has_waves && !self.omits_waves {
                uenic_design_dump(self.handle, time);
            }
            is_sound
        }
    }

    pub(super) fn save(&mut self) -> Vec<u8> {
        let mut len = 0;
        // SAFETY: the bytes stay in the object until the next call.
        unsafe {
            let bytes = uenic_design_save(self.handle, &mut len);
            slice::from_raw_parts(bytes, len).to_vec()
        }
    }

    pub(super) fn restore(&mut self, state: &[u8]) {
        // SAFETY: it reads no more than the slice, and aborts if that is another design's.
        unsafe { uenic_design_restore(self.handle, state.as_ptr(), state.len()) }
    }

    pub(super) fn open_waves(&mut self, path: &Path) -> bool {
        let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return false };
        // SAFETY: the handle is live, and the path is a C string.
        self.has_waves = unsafe { uenic_design_open_waves(self.handle, path.as_ptr()) };
        self.has_waves
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { uenic_design_free(self.handle) }
    }
}
