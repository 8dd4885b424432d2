//! The arithmetic of atomics, against the host's own.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use uenic_transport::atomic::Arithmetic;
use uenic_transport::wire::ses::{Atomic, AtomicOpcode as Op, DataType, ReturnCode};

/// Returns the element's new bits.
fn apply(opcode: Op, data_type: DataType, old: u64, operands: &[u64]) -> u64 {
    let arithmetic = Arithmetic::of(Atomic { opcode, data_type }).unwrap();
    let size = arithmetic.element_bytes();
    let wire: Vec<u8> = match operands {
        [only] => only.to_be_bytes()[8 - size..].to_vec(),
        two => two.iter().flat_map(|&operand| u128::from(operand).to_be_bytes()).collect(),
    };
    let mut memory = [0; 8];
    memory[..size].copy_from_slice(&old.to_le_bytes()[..size]);
    let before = memory;
    assert_eq!(arithmetic.apply(&mut memory[..size], &wire), memory != before);
    u64::from_le_bytes(memory)
}

macro_rules! check_integers {
    ($old:expr, $operand:expr, $($type:ty as $unsigned:ty: $code:ident),*) => {$(
        let (old, operand) = ($old as $type, $operand as $type);
        let bits = |value: $type| value as $unsigned as u64;
        let swapped = |holds: bool| if holds { 77 } else { old };
        for (opcode, expected) in [
            (Op::MIN, old.min(operand)),
            (Op::MAX, old.max(operand)),
            (Op::SUM, old.wrapping_add(operand)),
            (Op::DIFFERENCE, old.wrapping_sub(operand)),
            (Op::PRODUCT, old.wrapping_mul(operand)),
            (Op::LOGICAL_OR, (old != 0 || operand != 0).into()),
            (Op::LOGICAL_AND, (old != 0 && operand != 0).into()),
            (Op::LOGICAL_XOR, ((old != 0) != (operand != 0)).into()),
            (Op::OR, old | operand),
            (Op::AND, old & operand),
            (Op::XOR, old ^ operand),
            (Op::READ, old),
            (Op::WRITE, operand),
        ] {
            let new = apply(opcode, DataType::$code, bits(old), &[bits(operand)]);
            prop_assert_eq!(new, bits(expected), "{:?} {}", opcode, stringify!($type));
        }
        for (opcode, expected) in [
            (Op::SWAP_IF_EQUAL, swapped(operand == old)),
            (Op::SWAP_IF_NOT_EQUAL, swapped(operand != old)),
            (Op::SWAP_IF_LESS_OR_EQUAL, swapped(operand <= old)),
            (Op::SWAP_IF_LESS, swapped(operand < old)),
            (Op::SWAP_IF_GREATER_OR_EQUAL, swapped(operand >= old)),
            (Op::SWAP_IF_GREATER, swapped(operand > old)),
            (Op::MASKED_SWAP, 77 & operand | old & !operand),
        ] {
            let new = apply(opcode, DataType::$code, bits(old), &[bits(operand), 77]);
            prop_assert_eq!(new, bits(expected), "{:?} {}", opcode, stringify!($type));
        }
    )*};
}

fn bits() -> impl Strategy<Value = u64> {
    prop_oneof![0..3u64, any::<u64>(), any::<u64>().prop_map(|bits| bits & 0x8000_000F_80FF_FFFF)]
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn integers_of_each_size_behave_as_the_hosts(a in bits(), b in bits()) {
        check_integers!(
            a, b, i8 as u8: I8, u8 as u8: U8, i16 as u16: I16, u16 as u16: U16,
            i32 as u32: I32, u32 as u32: U32, i64 as u64: I64, u64 as u64: U64
        );
    }

    #[test]
    fn floats_round_as_the_hosts(a in bits(), b in bits()) {
        let (x, y) = (f32::from_bits(a as u32), f32::from_bits(b as u32));
        let least = if y < x { y } else { x };
        for (opcode, expected) in [(Op::SUM, x + y), (Op::DIFFERENCE, x - y), (Op::PRODUCT, x * y), (Op::MIN, least)] {
            let new = f32::from_bits(apply(opcode, DataType::F32, a, &[b & 0xFFFF_FFFF]) as u32);
            prop_assert!(new.to_bits() == expected.to_bits() || new.is_nan() && expected.is_nan(), "{opcode:?} {x} {y}");
        }
        let sum = f64::from_bits(a) + f64::from_bits(b);
        prop_assert!(apply(Op::SUM, DataType::F64, a, &[b]) == sum.to_bits() || sum.is_nan());
    }
}

#[test]
fn half_precision_rounds_to_even_overflows_and_keeps_subnormals() {
    for (data_type, opcode, old, operand, expected) in [
        (DataType::F16, Op::SUM, 0x3C00, 0x4000, 0x4200), // 1 + 2
        (DataType::F16, Op::SUM, 0x6800, 0x3C00, 0x6800), // 2048 + 1 ties down
        (DataType::F16, Op::SUM, 0x6801, 0x3C00, 0x6802), // 2050 + 1 ties up
        (DataType::F16, Op::SUM, 0x7BFF, 0x7BFF, 0x7C00), // overflow
        (DataType::F16, Op::SUM, 0x03FF, 0x0001, 0x0400), // into the normal range
        (DataType::F16, Op::PRODUCT, 0x8001, 0x3800, 0x8000), // half the least is zero
        (DataType::F16, Op::DIFFERENCE, 0x7C00, 0x7C00, 0x7E00),
        (DataType::BF16, Op::PRODUCT, 0x3FC0, 0xC000, 0xC040), // 1.5 * -2
        (DataType::BF16, Op::SUM, 0x4380, 0x3F80, 0x4380),     // 256 + 1 ties down
        (DataType::BF16, Op::LOGICAL_OR, 0x8000, 0x4000, 0x3F80),
    ] {
        assert_eq!(apply(opcode, data_type, old, &[operand]), expected, "{old:#x} {operand:#x}");
    }
}

#[test]
fn floats_compare_by_value() {
    let (zero, negative_zero, nan) = (0, 0x8000_0000, u64::from(f32::NAN.to_bits()));
    assert_eq!(apply(Op::SWAP_IF_EQUAL, DataType::F32, negative_zero, &[zero, 5]), 5);
    assert_eq!(apply(Op::SWAP_IF_EQUAL, DataType::F32, nan, &[nan, 5]), nan);
    assert_eq!(apply(Op::SWAP_IF_NOT_EQUAL, DataType::F32, nan, &[nan, 5]), 5);
}

#[test]
fn what_is_not_supported_says_which_part() {
    let refusal = |opcode, data_type| Arithmetic::of(Atomic { opcode, data_type }).err();
    assert_eq!(refusal(Op::SUM, DataType(0x08)), Some(ReturnCode::ATOMIC_UNSUPPORTED_TYPE));
    assert_eq!(refusal(Op(0x14), DataType::U64), Some(ReturnCode::ATOMIC_UNSUPPORTED_OP));
    assert_eq!(refusal(Op::XOR, DataType::F32), Some(ReturnCode::ATOMIC_UNSUPPORTED_OP));
}
