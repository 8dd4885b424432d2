//! What some requests carry between their header and their payload.

use super::{MAX_PID_OR_INDEX, Opcode};
use crate::wire::{Read, codes, long, take};

codes! {
    /// What an atomic does with an element and its operand.
    AtomicOpcode {
        /// Keep the lesser.
        MIN = 0x00,
        /// Keep the greater.
        MAX = 0x01,
        /// Add.
        SUM = 0x02,
        /// Subtract the operand.
        DIFFERENCE = 0x03,
        /// Multiply.
        PRODUCT = 0x04,
        /// 1 if either is not zero, else 0.
        LOGICAL_OR = 0x05,
        /// 1 if neither is zero, else 0.
        LOGICAL_AND = 0x06,
        /// Bitwise or.
        OR = 0x07,
        /// Bitwise and.
        AND = 0x08,
        /// 1 if just one is zero, else 0.
        LOGICAL_XOR = 0x09,
        /// Bitwise exclusive or.
        XOR = 0x0A,
        /// Change nothing.
        READ = 0x0B,
        /// Store the operand.
        WRITE = 0x0C,
        /// Store the second operand if the first equals the element.
        SWAP_IF_EQUAL = 0x0D,
        /// The same if it differs.
        SWAP_IF_NOT_EQUAL = 0x0E,
        /// The same if it is at most the element.
        SWAP_IF_LESS_OR_EQUAL = 0x0F,
        /// The same if it is less.
        SWAP_IF_LESS = 0x10,
        /// The same if it is at least the element.
        SWAP_IF_GREATER_OR_EQUAL = 0x11,
        /// The same if it is greater.
        SWAP_IF_GREATER = 0x12,
        /// Store those bits of the second operand that the first has set.
        MASKED_SWAP = 0x13,
    }
}

codes! {
    /// The type of an atomic's elements.
    DataType {
        /// `i8`.
        I8 = 0x00,
        /// `u8`.
        U8 = 0x01,
        /// `i16`.
        I16 = 0x02,
        /// `u16`.
        U16 = 0x03,
        /// `i32`.
        I32 = 0x04,
        /// `u32`.
        U32 = 0x05,
        /// `i64`.
        I64 = 0x06,
        /// `u64`.
        U64 = 0x07,
        /// `f32`.
        F32 = 0x0A,
        /// `f64`.
        F64 = 0x0B,
        /// bfloat16.
        BF16 = 0x10,
        /// IEEE half precision.
        F16 = 0x11,
    }
}

/// The first word of the atomic extension. Two operands, where there are, count as payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Atomic {
    /// What it does.
    pub opcode: AtomicOpcode,
    /// What to.
    pub data_type: DataType,
}

impl Atomic {
    /// Implementations disagree on the control byte, so it is sent as zero and never read.
    pub(super) fn word(self) -> u32 {
        u32::from_be_bytes([self.opcode.0, self.data_type.0, 0, 0])
    }
}

/// Where the whole of a rendezvous send can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rendezvous {
    /// How much comes with the request.
    pub eager_bytes: u32,
    /// The generation to name.
    pub generation: u8,
    /// The process to name.
    pub pid: u16,
    /// The resource index to name.
    pub index: u16,
    /// Where the message starts.
    pub offset: u64,
    /// The memory's key.
    pub key: u64,
}

/// A request's extension header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extension {
    /// It has none, or none that is known here.
    #[default]
    None,
    /// An atomic's.
    Atomic(Atomic),
    /// A rendezvous send's.
    Rendezvous(Rendezvous),
}

impl Extension {
    /// Reads the extension that `opcode` has, and returns what follows it.
    pub fn read(opcode: Opcode, words: &[u32]) -> Read<'_, Self> {
        match opcode {
            Opcode::ATOMIC | Opcode::FETCHING_ATOMIC => {
                let ([word], rest) = take(words)?;
                let [opcode, data_type, ..] = word.to_be_bytes();
                let (opcode, data_type) = (AtomicOpcode(opcode), DataType(data_type));
                Ok((Self::Atomic(Atomic { opcode, data_type }), rest))
            }
            Opcode::RENDEZVOUS_SEND | Opcode::RENDEZVOUS_TAGGED_SEND => {
                let ([eager_bytes, place, offset_high, offset_low, key_high, key_low], rest) =
                    take(words)?;
                let rendezvous = Rendezvous {
                    eager_bytes,
                    generation: (place >> 24) as u8,
                    pid: (place >> 12) as u16 & MAX_PID_OR_INDEX,
                    index: place as u16 & MAX_PID_OR_INDEX,
                    offset: long(offset_high, offset_low),
                    key: long(key_high, key_low),
                };
                Ok((Self::Rendezvous(rendezvous), rest))
            }
            _ => Ok((Self::None, words)),
        }
    }
}
