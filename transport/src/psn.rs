//! Packet sequence numbers.

use core::fmt;
use core::ops::{Add, Sub};

/// A packet sequence number. It wraps, so it has no total order: two are compared by the sign of
/// their difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(pub u32);

impl Psn {
    /// Whether `self` comes later than `other`.
    #[inline]
    pub fn is_after(self, other: Self) -> bool {
        self - other > 0
    }

    /// The later of the two.
    #[inline]
    pub fn later(self, other: Self) -> Self {
        if self.is_after(other) { self } else { other }
    }

    /// The earlier of the two.
    #[inline]
    pub fn earlier(self, other: Self) -> Self {
        if self.is_after(other) { other } else { self }
    }
}

impl Add<i32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, steps: i32) -> Self {
        Self(self.0.wrapping_add_signed(steps))
    }
}

impl Sub<i32> for Psn {
    type Output = Self;

    #[inline]
    fn sub(self, steps: i32) -> Self {
        Self(self.0.wrapping_sub(steps as u32))
    }
}

impl Sub for Psn {
    type Output = i32;

    #[inline]
    fn sub(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
