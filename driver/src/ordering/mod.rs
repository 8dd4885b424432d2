//! All that orders accesses to the memory which the driver shares with a device or a broker.
//!
//! In the product these are the standard library's atomics. In this crate's tests they are stand-ins,
//! through which loom runs the same ring code in each order that a weakly ordered CPU allows.
#![allow(unsafe_code)]

#[cfg(test)]
pub(crate) mod modelled;
#[cfg(test)]
mod weakening;

#[cfg(not(test))]
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(test)]
pub(crate) use modelled::{AtomicU32, AtomicU64, fence, note_read, note_write};

/// Comes before a plain read of shared memory, so that a model can check whose turn it is.
#[cfg(not(test))]
#[inline(always)]
pub(crate) fn note_read(_start: *const u8, _len_bytes: usize) {}

/// The same for a write.
#[cfg(not(test))]
#[inline(always)]
pub(crate) fn note_write(_start: *const u8, _len_bytes: usize) {}

/// Orders earlier accesses to memory and to registers before later ones, as a card sees them.
///
/// An atomic fence promises that only between processors. On Arm it is `dmb ish`, and a PCIe device
/// is outside the inner shareable domain. On x86 a store can still pass a later load.
#[inline]
pub(crate) fn device_barrier() {
    #[cfg(target_arch = "x86_64")]
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);

    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes neither memory nor registers.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }

    #[cfg(target_arch = "riscv64")]
    // SAFETY: a barrier changes neither memory nor registers.
    unsafe {
        std::arch::asm!("fence iorw, iorw", options(nostack, preserves_flags));
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}
