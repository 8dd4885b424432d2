//! Points in time.

use core::hint::cold_path;
use core::ops::Add;

/// Nanoseconds since a moment that the caller chose. Durations are plain `u64`s named `*_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
// A 32-bit core gains nothing from more alignment, and each record would be padded for it.
#[repr(C, packed(4))]
pub struct Instant(pub u64);

impl Instant {
    /// Earlier than any deadline.
    pub const AT_ONCE: Self = Self(0);
    /// Later than any deadline.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    pub fn ns_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The time since `earlier`, from zero to `u32::MAX`.
    #[inline(always)]
    pub fn short_ns_since(self, earlier: Self) -> u32 {
        match u32::try_from(self.0.wrapping_sub(earlier.0)) {
            Ok(elapsed_ns) => elapsed_ns,
            Err(_) => {
                cold_path();
                if self < earlier { 0 } else { u32::MAX }
            }
        }
    }

    /// A little later. For a time that a clock has shown, which is centuries from the end.
    #[inline(always)]
    pub fn after(self, duration_ns: u32) -> Self {
        Self(self.0 + u64::from(duration_ns))
    }

    /// When the last copy of a packet that leaves now has arrived, or died.
    #[inline(always)]
    pub(crate) fn after_lifetime(self) -> Self {
        self.after(crate::PACKET_LIFETIME_NS as u32)
    }
}

impl Add<u64> for Instant {
    type Output = Self;

    // On the core a call is shorter than the sum.
    #[cfg_attr(target_arch = "riscv32", inline(never))]
    #[cfg_attr(not(target_arch = "riscv32"), inline)]
    fn add(self, duration_ns: u64) -> Self {
        Self(self.0.saturating_add(duration_ns))
    }
}
