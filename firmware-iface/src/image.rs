//! The format of a firmware image.

use zerocopy::little_endian::U32;

use crate::layout;

layout! {
    /// The first bytes of every program. It is loaded and entered at the start of the core's memory.
    ProgramHeader [32] {
        /// A jump to the program's start; zero in the simulator's native build, which has no code.
        pub jump: U32,
        /// [`PROGRAM_MAGIC`].
        pub magic: U32,
        /// The host interface that it speaks: the major version in the high half.
        pub interface: U32,
        /// The board that it was built for.
        pub board: U32,
        /// The least memory that it runs in.
        pub memory_bytes: U32,
        /// Its own version: 8 bits of major, 8 of minor and 16 of revision.
        pub version: U32,
        /// Zero.
        pub reserved: [u8; 8],
    }
}

/// ASCII `UEFW`.
pub const PROGRAM_MAGIC: u32 = u32::from_le_bytes(*b"UEFW");
