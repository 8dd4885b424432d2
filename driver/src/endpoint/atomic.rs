//! The operations and types of atomics.

use zerocopy::{Immutable, IntoBytes};

/// What an atomic does to each element of the target. The meanings are libfabric's.
///
/// An atomic is atomic among the operations of the target's device, but not against its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// The values are those on the wire.
pub enum AtomicOp {
    /// Keeps the lesser.
    Min = 0x00,
    /// Keeps the greater.
    Max = 0x01,
    /// Adds the operand. Integers wrap.
    Sum = 0x02,
    /// Subtracts it.
    Difference = 0x03,
    /// Multiplies by it.
    Product = 0x04,
    /// One if either is not zero, else zero.
    LogicalOr = 0x05,
    /// One if neither is zero, else zero.
    LogicalAnd = 0x06,
    /// Bitwise or.
    BitOr = 0x07,
    /// Bitwise and.
    BitAnd = 0x08,
    /// One if just one of them is zero, else zero.
    LogicalXor = 0x09,
    /// Bitwise exclusive or.
    BitXor = 0x0A,
    /// Changes nothing; for fetching. The operand gives only the type.
    Read = 0x0B,
    /// Stores the operand.
    Write = 0x0C,
    /// Swaps if the compared value equals the target. This and those below are for
    /// [`compare_atomic`](crate::Request::compare_atomic).
    SwapIfEqual = 0x0D,
    /// Swaps if it differs from the target.
    SwapIfNotEqual = 0x0E,
    /// Swaps if it is at most the target.
    SwapIfLessOrEqual = 0x0F,
    /// Swaps if it is less than the target.
    SwapIfLess = 0x10,
    /// Swaps if it is at least the target.
    SwapIfGreaterOrEqual = 0x11,
    /// Swaps if it is greater than the target.
    SwapIfGreater = 0x12,
    /// Swaps the bits that are set in the compared value.
    MaskedSwap = 0x13,
}

impl AtomicOp {
    pub(crate) fn compares(self) -> bool {
        self as u8 >= Self::SwapIfEqual as u8
    }
}

/// The bits of a bfloat16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// The bits of an IEEE 754 half-precision number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct F16(pub u16);

mod sealed {
    pub trait Plain: Copy + zerocopy::IntoBytes + zerocopy::Immutable {
        /// From its bits, zero-extended.
        fn from_word(word: u64) -> Self;
    }
}

/// A type that atomics work on.
pub trait Element: sealed::Plain {
    /// Its name at run time.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($name:ident = $code:literal: $type:ty, $from_word:expr;)*) => {
        /// An [`Element`] that is chosen at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("[`", stringify!($type), "`].")] $name = $code,)*
        }

        impl ElementType {
            /// Its size in bytes, of which its offset in a window must be a multiple.
            pub fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$type>(),)*
                }
            }
        }

        $(
            impl sealed::Plain for $type {
                fn from_word(word: u64) -> Self {
                    $from_word(word as _)
                }
            }

            impl Element for $type {
                const TYPE: ElementType = ElementType::$name;
            }
        )*
    };
}

// The values are those on the wire.
elements! {
    I8 = 0x00: i8, u8::cast_signed;
    U8 = 0x01: u8, std::convert::identity::<u8>;
    I16 = 0x02: i16, u16::cast_signed;
    U16 = 0x03: u16, std::convert::identity::<u16>;
    I32 = 0x04: i32, u32::cast_signed;
    U32 = 0x05: u32, std::convert::identity::<u32>;
    I64 = 0x06: i64, u64::cast_signed;
    U64 = 0x07: u64, std::convert::identity::<u64>;
    F32 = 0x0A: f32, f32::from_bits;
    F64 = 0x0B: f64, f64::from_bits;
    Bf16 = 0x10: Bf16, Bf16;
    F16 = 0x11: F16, F16;
}

/// An atomic's operands, which are copied when it is posted. It is made from a reference to an
/// [`Element`], or to a slice or an array of them.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    pub(crate) element: ElementType,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Operands<'a> {
    /// Whole elements in the host's byte order, at any alignment.
    pub fn from_bytes(element: ElementType, bytes: &'a [u8]) -> Self {
        Self { element, bytes }
    }

    /// Fills `into`, which is as long as they are, in network order.
    pub(crate) fn encode(&self, into: &mut [u8]) {
        into.copy_from_slice(self.bytes);
        if cfg!(target_endian = "little") {
            into.chunks_exact_mut(self.element.size()).for_each(<[u8]>::reverse);
        }
    }
}

impl<'a, T: Element> From<&'a T> for Operands<'a> {
    fn from(element: &'a T) -> Self {
        Self::from_bytes(T::TYPE, element.as_bytes())
    }
}

impl<'a, T: Element> From<&'a [T]> for Operands<'a> {
    fn from(elements: &'a [T]) -> Self {
        Self::from_bytes(T::TYPE, elements.as_bytes())
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Operands<'a> {
    fn from(elements: &'a [T; N]) -> Self {
        elements[..].into()
    }
}
