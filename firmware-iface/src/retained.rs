//! The card's retained memory, which outlasts resets and reboots and needs no firmware to be read.
//!
//! | Bytes | Written by | Holds |
//! | --- | --- | --- |
//! | 0 to 255 | the boot ROM | the boot report |
//! | 256 to 767 | a crashing program | a [`Crash`] |
//! | 1,024 to 2,047 | the firmware | its [`Counters`] |
//! | 2,048 to 8,191 | both | the [`log`](crate::log) |
//!
//! The boot ROM clears it at power-on. After that it may hold anything: a broken image can write to
//! all but the boot report.

use zerocopy::little_endian::{U32, U64};

use crate::{Counters, codes, layout};

/// Its size.
pub const BYTES: usize = 8192;
/// Where the boot report is.
pub const BOOT_REPORT_OFFSET: usize = 0;
/// Where the [`Crash`] is.
pub const CRASH_OFFSET: usize = 256;
/// Where the counters are, as 64-bit words.
pub const COUNTERS_OFFSET: usize = 1024;
/// Where the log is.
pub const LOG_OFFSET: usize = 2048;

/// All of it, as the words that the bus carries.
pub type Memory = [u32; BYTES / 4];

/// Stores `counters`, for the next firmware to count on from.
pub fn save_counters(memory: &mut Memory, counters: &Counters) {
    let (pairs, _) = memory[COUNTERS_OFFSET / 4..LOG_OFFSET / 4].as_chunks_mut();
    for (pair, &value) in pairs.iter_mut().zip(counters.values()) {
        *pair = [value as u32, (value >> 32) as u32];
    }
}

/// What [`save_counters`] last stored.
pub fn saved_counters(memory: &Memory) -> Counters {
    let (pairs, _) = memory[COUNTERS_OFFSET / 4..LOG_OFFSET / 4].as_chunks();
    Counters::from_values(pairs.iter().map(|&[low, high]| u64::from(high) << 32 | u64::from(low)))
}

codes! {
    /// What ended a program.
    CrashKind {
        /// It panicked.
        Panic = 1,
        /// The core took an exception; [`Crash::cause`] says which.
        Exception = 2,
        /// The hardware interrupted it, for the watchdog or a fault; `control.STOP` says which.
        Interrupted = 3,
    }
}

layout! {
    /// The latest crash.
    Crash [512] {
        /// A [`CrashKind`], written last; zero if nothing has crashed since power-on.
        pub kind: U32,
        /// The core's `mcause`; zero for a panic.
        pub cause: U32,
        /// Since power-on.
        pub time_ns: U64,
        /// The instruction that trapped or was interrupted; zero for a panic.
        pub pc: U32,
        /// The core's `mtval`: for a bad access, its address.
        pub value: U32,
        /// The return address register at that moment.
        pub return_address: U32,
        /// The stack pointer.
        pub stack_pointer: U32,
        /// The SHA-256 of the image that crashed, from the boot report.
        pub sha256: [u8; 32],
        /// The return addresses found on the stack, innermost first, then zeros.
        pub callers: [U32; 32],
        /// A panic's place and message, as UTF-8 that is cut short or padded with zeros.
        pub message: [u8; 320],
    }
}

const _: () = assert!(COUNTERS_OFFSET + 8 * Counters::COUNT <= LOG_OFFSET);
