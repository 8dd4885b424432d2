//! The prologues and epilogues that all functions share, to keep the code small.
//!
//! A function that saves `ra` and N more registers calls `__riscv_save_N` with its return address in
//! `t0`, and ends in `__riscv_restore_N`. The registers lie from the frame's top down, and its size
//! is a multiple of 16. They are stored before `sp` moves, which is safe as no trap uses this stack.
#![allow(unsafe_code)]

/// One pair of routines for frames of `$bytes`, with an entry for each N that needs that much.
macro_rules! routines {
    ($bytes:literal: $($n:literal $register:ident)*; $($m:literal $always:ident)*) => {
        // SAFETY: they do what the compiler expects of these names.
        core::arch::global_asm!(
            concat!(".section .text.frame_", $bytes),
            concat!(".type save_frame_", $bytes, ", @function"),
            concat!("save_frame_", $bytes, ":"),
            $(
                concat!(".global __riscv_save_", $n),
                concat!("__riscv_save_", $n, ": sw ", stringify!($register), ", -4-4*", $n, "(sp)"),
            )*
            $(concat!("sw ", stringify!($always), ", -4-4*", $m, "(sp)"),)*
            concat!("addi sp, sp, -", $bytes),
            "jr t0",
            concat!(".size save_frame_", $bytes, ", . - save_frame_", $bytes),

            concat!(".type restore_frame_", $bytes, ", @function"),
            concat!("restore_frame_", $bytes, ":"),
            $(
                concat!(".global __riscv_restore_", $n),
                concat!("__riscv_restore_", $n, ":"),
                concat!("lw ", stringify!($register), ", ", $bytes, "-4-4*", $n, "(sp)"),
            )*
            $(concat!("lw ", stringify!($always), ", ", $bytes, "-4-4*", $m, "(sp)"),)*
            concat!("addi sp, sp, ", $bytes),
            "ret",
            concat!(".size restore_frame_", $bytes, ", . - restore_frame_", $bytes),
        );
    };
}

routines!(16: 3 s2 2 s1 1 s0 0 ra;);
routines!(32: 7 s6 6 s5 5 s4 4 s3; 3 s2 2 s1 1 s0 0 ra);
routines!(48: 11 s10 10 s9 9 s8 8 s7; 7 s6 6 s5 5 s4 4 s3 3 s2 2 s1 1 s0 0 ra);
routines!(64: 12 s11; 11 s10 10 s9 9 s8 8 s7 7 s6 6 s5 5 s4 4 s3 3 s2 2 s1 1 s0 0 ra);
