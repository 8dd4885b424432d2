//! The format of a firmware image, which is MCUboot's, and what the boot ROM reports of one.
//!
//! An image is an [`ImageHeader`], padding, the program, an optional area of protected entries and
//! an area of unprotected ones. Its SHA-256 covers all but the last, and is what is signed.

mod report;
mod version;

use zerocopy::little_endian::{U16, U32};

pub use self::report::{BootReason, BootReport, Choice, Refusal, Slot};
pub use self::version::{InvalidVersion, Version};
use crate::layout;

layout! {
    /// The first bytes of an image.
    ImageHeader [32] {
        /// [`IMAGE_MAGIC`].
        pub magic: U32,
        /// Zero, or the start of the core's memory.
        pub load_address: U32,
        /// Where the program starts.
        pub header_bytes: U16,
        /// The size of the protected area; zero if there is none.
        pub protected_bytes: U16,
        /// The size of the program.
        pub program_bytes: U32,
        /// MCUboot's. Encryption, compression and fixed flash addresses are refused.
        pub flags: U32,
        /// Its version.
        pub version: StoredVersion,
        /// Zero.
        pub reserved: U32,
    }
}

layout! {
    /// A [`Version`], as stored.
    StoredVersion [8] {
        /// The first number.
        pub major: u8,
        /// The second.
        pub minor: u8,
        /// The third.
        pub revision: U16,
        /// The one after `+`.
        pub build: U32,
    }
}

/// Starts every image.
pub const IMAGE_MAGIC: u32 = 0x96F3_B83D;

/// The tags of the areas that follow the program, and of their entries. Each starts with a 16-bit
/// tag and a 16-bit length; an area's length counts those four bytes, and an entry's does not.
pub mod tag {
    /// The area that the hash covers.
    pub const PROTECTED_AREA: u16 = 0x6908;
    /// The area of the hash and the signature.
    pub const UNPROTECTED_AREA: u16 = 0x6907;
    /// The SHA-256 of the signing key's `SubjectPublicKeyInfo`.
    pub const KEY_HASH: u16 = 0x01;
    /// The signing key's `SubjectPublicKeyInfo`.
    pub const PUBLIC_KEY: u16 = 0x02;
    /// The image's hash.
    pub const SHA256: u16 = 0x10;
    /// The Ed25519 signature of that hash.
    pub const ED25519: u16 = 0x24;
    /// Protected, 32 bits. A locked card refuses an image whose counter is below its own.
    pub const SECURITY_COUNTER: u16 = 0x50;
    /// Protected, 32 bits. Overrides the program's `board`.
    pub const BOARD: u16 = 0xA0;
    /// Protected, 32 bits. Overrides the program's `interface`.
    pub const INTERFACE: u16 = 0xA1;
    /// Protected: the `SubjectPublicKeyInfo` of a key that is to become the card's spare.
    pub const NEXT_KEY: u16 = 0xA2;
}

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
        /// [`IMAGE_FORMAT`]. This field and the magic keep their places in every format.
        pub format: U32,
        /// Zero.
        pub reserved: [u8; 4],
    }
}

/// ASCII `UEFW`.
pub const PROGRAM_MAGIC: u32 = u32::from_le_bytes(*b"UEFW");
/// Rises when a boot ROM or a host that knows only the old format would misread an image.
pub const IMAGE_FORMAT: u32 = 1;
