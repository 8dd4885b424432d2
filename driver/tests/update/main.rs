//! Updates and secure boot, on a simulated card in virtual time.
#![cfg(feature = "sim")]

/// Makes two tests of each case: on the boot ROM's native build, and on its RISC-V binary.
macro_rules! on_both_roms {
    ($($case:ident),* $(,)?) => {
        mod native_rom {
            $(#[test] fn $case() { super::$case(crate::rig::Rom::Native) })*
        }
        mod riscv_rom {
            $(
                #[test]
                #[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
                fn $case() { super::$case(crate::rig::Rom::RiscV) }
            )*
        }
    };
}

mod bad_input;
mod busy;
mod images;
mod journal;
mod live;
mod moving;
mod newer;
mod power;
mod rig;
mod secure;
mod talk;
mod trial;
