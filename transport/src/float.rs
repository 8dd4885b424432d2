//! Sums, products and comparisons of `f64`s, for a core that has no instructions for them.
//!
//! The compiler's own routines are built for speed, and take three times the room.

use core::cmp::Ordering;

const FRACTION_BITS: u32 = 52;
const SIGN: u64 = 1 << 63;
const INFINITY: u64 = f64::INFINITY.to_bits();
const NAN: u64 = f64::NAN.to_bits();
const BIAS: i32 = 1023;
/// A significand's leading one is kept here. That leaves a bit for a carry, and ten for rounding.
const LEADING: u64 = 1 << 62;
const ROUNDING_BITS: u32 = 10;

pub(crate) fn sum(left: f64, right: f64) -> f64 {
    match cfg!(target_arch = "riscv32") {
        true => f64::from_bits(add(left.to_bits(), right.to_bits())),
        false => left + right,
    }
}

pub(crate) fn product(left: f64, right: f64) -> f64 {
    match cfg!(target_arch = "riscv32") {
        true => f64::from_bits(multiply(left.to_bits(), right.to_bits())),
        false => left * right,
    }
}

/// `partial_cmp`, which would bring in two more routines.
pub(crate) fn order(left: f64, right: f64) -> Option<Ordering> {
    let rank = |bits: u64| {
        let size = (bits & !SIGN) as i64;
        (size <= INFINITY as i64).then_some(if bits & SIGN == 0 { size } else { -size })
    };
    Some(rank(left.to_bits())?.cmp(&rank(right.to_bits())?))
}

/// The size of a finite number. Its exponent is biased, and may be outside what an `f64` has.
struct Magnitude {
    significand: u64,
    exponent: i32,
}

impl Magnitude {
    #[inline(never)]
    fn of(bits: u64) -> Self {
        let exponent = (bits >> FRACTION_BITS) as i32;
        let fraction = bits << ROUNDING_BITS & (LEADING - 1);
        let significand = if exponent == 0 { fraction } else { fraction | LEADING };
        let mut magnitude = Self { significand, exponent: exponent.max(1) };
        magnitude.normalize();
        magnitude
    }

    #[inline(never)]
    fn normalize(&mut self) {
        while (1..LEADING).contains(&self.significand) {
            (self.significand, self.exponent) = (self.significand << 1, self.exponent - 1);
        }
    }

    /// Shifts right until the exponent is at least this. The last bit remembers any that were lost.
    #[inline(never)]
    fn raise_to(&mut self, exponent: i32) {
        while self.exponent < exponent && self.significand > 1 {
            self.significand = self.significand >> 1 | self.significand & 1;
            self.exponent += 1;
        }
        self.exponent = self.exponent.max(exponent);
    }

    /// To the nearest, and ties to even. The significand is not zero.
    #[inline(never)]
    fn round(mut self) -> u64 {
        self.normalize();
        self.raise_to((self.exponent + (self.significand >> 63) as i32).max(1));
        let half = (1 << (ROUNDING_BITS - 1)) - 1 + (self.significand >> ROUNDING_BITS & 1);
        // The leading one adds to the exponent, as does a carry out of the fraction.
        let exponent = ((self.exponent - 1) as u64) << FRACTION_BITS;
        (exponent + ((self.significand + half) >> ROUNDING_BITS)).min(INFINITY)
    }
}

#[inline(never)]
fn add(left: u64, right: u64) -> u64 {
    let (large, small) = if left << 1 < right << 1 { (right, left) } else { (left, right) };
    let (size, is_difference) = (large & !SIGN, (left ^ right) & SIGN != 0);
    if left ^ right == SIGN {
        return if size < INFINITY { 0 } else { NAN };
    }
    if size >= INFINITY || size == 0 {
        return large;
    }
    let (mut total, mut part) = (Magnitude::of(size), Magnitude::of(small & !SIGN));
    part.raise_to(total.exponent);
    match is_difference {
        true => total.significand -= part.significand,
        false => total.significand += part.significand,
    }
    large & SIGN | total.round()
}

#[inline(never)]
fn multiply(left: u64, right: u64) -> u64 {
    let (sign, left, right) = ((left ^ right) & SIGN, left & !SIGN, right & !SIGN);
    let (large, small) = if left < right { (right, left) } else { (left, right) };
    if large >= INFINITY {
        return if small == 0 { NAN } else { sign | large };
    }
    if small == 0 {
        return sign;
    }
    let (large, small) = (Magnitude::of(large), Magnitude::of(small));
    let exact = u128::from(large.significand) * u128::from(small.significand);
    let significand = (exact >> 64) as u64 | u64::from(exact as u64 != 0);
    sign | Magnitude { significand, exponent: large.exponent + small.exponent - BIAS + 2 }.round()
}

#[cfg(test)]
mod tests {
    use oorandom::Rand64;

    use super::*;

    fn assert_as_the_hardware(left: u64, right: u64) {
        let (a, b) = (f64::from_bits(left), f64::from_bits(right));
        assert_eq!(order(a, b), a.partial_cmp(&b));
        for (found, expected) in [(add(left, right), a + b), (multiply(left, right), a * b)] {
            let are_nan = expected.is_nan() && f64::from_bits(found).is_nan();
            assert!(found == expected.to_bits() || are_nan, "{left:#x} {right:#x}: {found:#x}");
        }
    }

    #[test]
    fn all_results_are_those_of_ieee_754() {
        let mut random = Rand64::new(754);
        let mut number = || {
            let (any, shift) = (random.rand_u64(), random.rand_range(0..53));
            let mut pick = |from: &[u64]| from[random.rand_range(0..from.len() as u64) as usize];
            let near = pick(&[0, 460, 990, 1500, 1990]) + any % 57;
            let exponent = pick(&[0, 1, 1023, 2046, 2047, any % 2048, near, near, near]);
            let fraction = pick(&[0, !0, any >> 8, any >> 12 >> shift, any << shift, 1 << shift]);
            any & SIGN | exponent << FRACTION_BITS | fraction & ((1 << FRACTION_BITS) - 1)
        };
        for _ in 0..500_000 {
            let (left, right) = (number(), number());
            assert_as_the_hardware(left, right);
            // These all but cancel.
            assert_as_the_hardware(left, (left ^ SIGN).wrapping_add(right % 3));
        }
    }
}
