//! The arithmetic of atomics.
//!
//! Operands are big-endian, as on the wire; the target's memory is little-endian. Every float is
//! worked on as an `f64`, which is wide enough that rounding twice changes no result, and which
//! spares a core without floating point all but one set of routines.

use core::cmp::Ordering;

use crate::float::{order, product, sum};
use crate::wire::ses::{Atomic, AtomicOpcode as Op, DataType, MAX_ACK_DATA_BYTES, ReturnCode};

/// The payload of an atomic with two operands. Each ends its half.
pub const TWO_OPERANDS_BYTES: usize = 2 * MAX_ACK_DATA_BYTES;

const F64_FRACTION_BITS: u32 = 52;
const F64_BIAS: i32 = 1023;
const F64_MAX_EXPONENT: u64 = 0x7FF;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Number {
    Unsigned,
    Signed,
    Float { fraction_bits: u8 },
}

/// An atomic that is supported here.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    opcode: Op,
    number: Number,
    bytes: u8,
}

impl Arithmetic {
    /// Fails with the code that says what is not supported.
    pub fn of(atomic: Atomic) -> Result<Self, ReturnCode> {
        let (number, bytes) = match atomic.data_type {
            DataType(code @ 0..=7) if code % 2 == 0 => (Number::Signed, 1 << (code / 2)),
            DataType(code @ 0..=7) => (Number::Unsigned, 1 << (code / 2)),
            DataType::F32 => (Number::Float { fraction_bits: 23 }, 4),
            DataType::F64 => (Number::Float { fraction_bits: 52 }, 8),
            DataType::BF16 => (Number::Float { fraction_bits: 7 }, 2),
            DataType::F16 => (Number::Float { fraction_bits: 10 }, 2),
            _ => return Err(ReturnCode::ATOMIC_UNSUPPORTED_TYPE),
        };
        let opcode = atomic.opcode;
        let is_bitwise = matches!(opcode, Op::OR | Op::AND | Op::XOR | Op::MASKED_SWAP);
        if opcode.0 > Op::MASKED_SWAP.0 || is_bitwise && matches!(number, Number::Float { .. }) {
            return Err(ReturnCode::ATOMIC_UNSUPPORTED_OP);
        }
        Ok(Self { opcode, number, bytes })
    }

    /// The size of an element.
    pub fn element_bytes(self) -> usize {
        self.bytes.into()
    }

    /// Whether it has two operands, and so works on just one element.
    pub fn has_two_operands(self) -> bool {
        self.opcode.0 >= Op::SWAP_IF_EQUAL.0
    }

    /// Whether it can change memory.
    pub fn modifies(self) -> bool {
        self.opcode != Op::READ
    }

    /// Changes the elements in `memory`, each by its operand. Returns whether any differs now.
    pub fn apply(self, memory: &mut [u8], operands: &[u8]) -> bool {
        let size = self.element_bytes();
        let ending_at = |end: usize| {
            operands[end - size..end].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        let mut changed = false;
        for (nth, element) in memory.chunks_exact_mut(size).enumerate() {
            let old = element.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            let new = match self.has_two_operands() {
                true => {
                    self.swap(old, ending_at(MAX_ACK_DATA_BYTES), ending_at(TWO_OPERANDS_BYTES))
                }
                false => self.combine(old, ending_at((nth + 1) * size)),
            };
            for (byte, new) in element.iter_mut().zip(new.to_le_bytes()) {
                changed |= core::mem::replace(byte, new) != new;
            }
        }
        changed
    }

    fn combine(self, old: u64, operand: u64) -> u64 {
        let is_true = |value| self.compare(value, 0) != Some(Ordering::Equal);
        let truth = |holds: bool| match self.number {
            Number::Float { .. } if holds => self.narrow(1.0),
            _ => holds.into(),
        };
        match self.opcode {
            Op::MIN if self.compare(operand, old) == Some(Ordering::Less) => operand,
            Op::MAX if self.compare(operand, old) == Some(Ordering::Greater) => operand,
            Op::SUM | Op::DIFFERENCE | Op::PRODUCT => self.calculate(old, operand),
            Op::LOGICAL_OR => truth(is_true(old) || is_true(operand)),
            Op::LOGICAL_AND => truth(is_true(old) && is_true(operand)),
            Op::LOGICAL_XOR => truth(is_true(old) != is_true(operand)),
            Op::OR => old | operand,
            Op::AND => old & operand,
            Op::XOR => old ^ operand,
            Op::WRITE => operand,
            _ => old,
        }
    }

    fn calculate(self, old: u64, operand: u64) -> u64 {
        let is_float = matches!(self.number, Number::Float { .. });
        match self.opcode {
            Op::SUM if is_float => self.narrow(sum(self.widen(old), self.widen(operand))),
            Op::DIFFERENCE if is_float => self.narrow(sum(self.widen(old), -self.widen(operand))),
            _ if is_float => self.narrow(product(self.widen(old), self.widen(operand))),
            Op::SUM => old.wrapping_add(operand),
            Op::DIFFERENCE => old.wrapping_sub(operand),
            _ => old.wrapping_mul(operand),
        }
    }

    fn swap(self, old: u64, first: u64, second: u64) -> u64 {
        let order = self.compare(first, old);
        let swaps = match self.opcode {
            Op::SWAP_IF_EQUAL => order.is_some_and(Ordering::is_eq),
            Op::SWAP_IF_NOT_EQUAL => order.is_none_or(Ordering::is_ne),
            Op::SWAP_IF_LESS_OR_EQUAL => order.is_some_and(Ordering::is_le),
            Op::SWAP_IF_LESS => order.is_some_and(Ordering::is_lt),
            Op::SWAP_IF_GREATER_OR_EQUAL => order.is_some_and(Ordering::is_ge),
            Op::SWAP_IF_GREATER => order.is_some_and(Ordering::is_gt),
            _ => return second & first | old & !first,
        };
        if swaps { second } else { old }
    }

    #[inline(never)]
    fn compare(self, left: u64, right: u64) -> Option<Ordering> {
        match self.number {
            Number::Unsigned => Some(left.cmp(&right)),
            Number::Signed => Some((left ^ self.sign_bit()).cmp(&(right ^ self.sign_bit()))),
            Number::Float { .. } => order(self.widen(left), self.widen(right)),
        }
    }

    fn sign_bit(self) -> u64 {
        1 << (8 * self.bytes - 1)
    }

    /// For a float narrower than `f64`: the size of its fraction, and its largest exponent field.
    fn narrow_format(self) -> Option<(u32, u32)> {
        let Number::Float { fraction_bits } = self.number else { return None };
        let exponent_bits = 8 * self.bytes - 1 - fraction_bits;
        (self.bytes < 8).then_some((fraction_bits.into(), (1 << exponent_bits) - 1))
    }

    #[inline(never)]
    fn widen(self, bits: u64) -> f64 {
        let Some((fraction_bits, max_exponent)) = self.narrow_format() else {
            return f64::from_bits(bits);
        };
        let (exponent, fraction) =
            (bits as u32 >> fraction_bits & max_exponent, bits as u32 & ((1 << fraction_bits) - 1));
        let build = |exponent: u64, fraction: u32| {
            let fraction = u64::from(fraction) << (F64_FRACTION_BITS - fraction_bits);
            f64::from_bits(exponent << F64_FRACTION_BITS | fraction)
        };
        let rebiased = |exponent| u64::from(exponent + F64_BIAS as u32 - max_exponent / 2);
        let magnitude = match exponent {
            // A subnormal lacks the leading one that the least normal number has.
            0 => sum(build(rebiased(1), fraction), -build(rebiased(1), 0)),
            _ if exponent == max_exponent => build(F64_MAX_EXPONENT, fraction),
            _ => build(rebiased(exponent), fraction),
        };
        if bits & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to the nearest, and ties to even.
    #[inline(never)]
    fn narrow(self, value: f64) -> u64 {
        let Some((fraction_bits, max_exponent)) = self.narrow_format() else {
            return value.to_bits();
        };
        let (bits, infinity) = (value.abs().to_bits(), u64::from(max_exponent << fraction_bits));
        if bits > F64_MAX_EXPONENT << F64_FRACTION_BITS {
            return infinity | 1 << (fraction_bits - 1);
        }
        let exponent = (bits >> F64_FRACTION_BITS) as i32 - F64_BIAS + (max_exponent / 2) as i32;
        let significand = bits & ((1 << F64_FRACTION_BITS) - 1) | 1 << F64_FRACTION_BITS;
        let shift = (F64_FRACTION_BITS - fraction_bits + (1 - exponent).max(0) as u32).min(63);
        let rounded = (significand + (1 << (shift - 1)) - 1 + (significand >> shift & 1)) >> shift;
        // The leading one adds to the exponent, as does a carry out of the fraction.
        let magnitude = (((exponent.max(1) - 1) as u64) << fraction_bits) + rounded;
        magnitude.min(infinity) | if value.is_sign_negative() { self.sign_bit() } else { 0 }
    }
}
