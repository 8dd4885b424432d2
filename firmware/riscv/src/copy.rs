//! `memcpy` and `memmove`, for code that is built for size and so calls them to move any record.
//!
//! The library's own prepare for long, unaligned copies, which takes longer than most of these do.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::c_void;

/// # Safety
///
/// As C has it.
// SAFETY: it does what C's `memcpy` does, and changes only registers that a caller gives up.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut c_void, from: *const c_void, len_bytes: usize) -> *mut c_void {
    naked_asm!(
        "mv a3, a0",
        "add a4, a1, a2",
        "or a5, a0, a1",
        "andi a5, a5, 3",
        "bnez a5, 6f",
        // Two words at a time, up to `a2`.
        "andi a2, a2, -8",
        "add a2, a1, a2",
        "beq a1, a2, 2f",
        "1: lw a5, (a1)",
        "lw a6, 4(a1)",
        "addi a1, a1, 8",
        "sw a5, (a3)",
        "sw a6, 4(a3)",
        "addi a3, a3, 8",
        "bne a1, a2, 1b",
        "2: addi a5, a1, 4",
        "bgtu a5, a4, 3f",
        "lw a6, (a1)",
        "mv a1, a5",
        "sw a6, (a3)",
        "addi a3, a3, 4",
        // What is left, by bytes.
        "3: beq a1, a4, 5f",
        "4: lbu a5, (a1)",
        "addi a1, a1, 1",
        "sb a5, (a3)",
        "addi a3, a3, 1",
        "bne a1, a4, 4b",
        "5: ret",
        // By halves, if both are aligned for that.
        "6: andi a5, a5, 1",
        "bnez a5, 3b",
        "addi a2, a4, -1",
        "bgeu a1, a2, 3b",
        "7: lhu a5, (a1)",
        "addi a1, a1, 2",
        "sh a5, (a3)",
        "addi a3, a3, 2",
        "bltu a1, a2, 7b",
        "j 3b",
    )
}

/// # Safety
///
/// As C has it.
// SAFETY: as above, for `memmove`. `memcpy` copies upward, and reads each word before it writes one.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(
    to: *mut c_void,
    from: *const c_void,
    len_bytes: usize,
) -> *mut c_void {
    naked_asm!(
        "sub a3, a0, a1",
        "bltu a3, a2, 1f",
        "tail {memcpy}",
        "1: addi a2, a2, -1",
        "add a3, a1, a2",
        "lbu a4, (a3)",
        "add a3, a0, a2",
        "sb a4, (a3)",
        "bnez a2, 1b",
        "ret",
        memcpy = sym memcpy,
    )
}
