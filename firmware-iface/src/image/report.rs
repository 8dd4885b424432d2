//! What the boot ROM launched and why, at the start of [retained memory](crate::retained).

use core::fmt;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

use super::{StoredVersion, Version};
use crate::retained::{BOOT_REPORT_OFFSET, Memory};
use crate::{codes, layout};

/// Defines codes whose one text is both their documentation and how they are shown.
macro_rules! described {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $code:literal: $text:literal,)* }) => {
        codes! { $(#[$meta])* $name { $(#[doc = $text] $variant = $code,)* } }

        impl $name {
            /// Words for it, to go inside a sentence.
            pub const fn description(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.description())
            }
        }
    };
}

described! {
    /// A place in flash for an image, numbered as in the `boot.STATE` register.
    Slot {
        A = 1: "A",
        B = 2: "B",
        Recovery = 3: "recovery",
    }
}

described! {
    /// Why the boot ROM ran: the `REASON` of the `boot.CAUSE` register.
    BootReason {
        PowerOn = 0: "the power came on",
        Requested = 1: "the host asked",
        TrialExpired = 2: "a trial's deadline passed",
        TrialStopped = 3: "the image on trial stopped",
    }
}

described! {
    /// What the image was to the boot ROM that launched it.
    Choice {
        Confirmed = 1: "the confirmed image",
        Trial = 2: "an image on trial",
        Previous = 3: "the image that was confirmed before",
        Recovery = 4: "the recovery image",
    }
}

described! {
    /// Why an image is refused.
    Refusal {
        Blank = 1: "it is empty",
        NotAnImage = 2: "it is not a firmware image",
        Truncated = 3: "it is truncated",
        Oversized = 4: "it is too large for a flash slot",
        Malformed = 5: "its header or trailer is corrupt",
        Corrupt = 6: "it is corrupt: its SHA-256 does not match",
        Unsupported = 7: "it is encrypted, compressed, tied to another address, or not made with SHA-256 and Ed25519",
        NotAProgram = 8: "it holds no uenic program",
        WrongBoard = 9: "it is for another board",
        TooLittleMemory = 10: "it needs more memory than the card has",
        Unsigned = 11: "it is unsigned, and the card is locked",
        UnknownKey = 12: "it is signed with a key that the card does not trust",
        RetiredKey = 13: "it is signed with a key that the card has retired",
        BadSignature = 14: "its signature is wrong",
        Downgraded = 15: "it is a downgrade: its security counter is below the card's",
        CounterTooHigh = 16: "its security counter is above 2147483647",
        Replaced = 17: "it is not the image that was confirmed there",
        Unreadable = 18: "the flash does not answer",
        NewerFormat = 19: "its format is newer than version 1",
    }
}

layout! {
    /// The last boot. Programs cannot change it.
    BootReport [256] {
        /// [`BootReport::MAGIC`], whose last character is the boot ROM's format.
        pub magic: U32,
        /// The [`Slot`] that was launched. If it is zero none was, and the image's fields are zero.
        pub slot: u8,
        /// A [`Choice`].
        pub choice: u8,
        /// 1 if the image has a signature.
        pub signed: u8,
        /// 1 if the card was locked.
        pub locked: u8,
        /// The image's version.
        pub version: StoredVersion,
        /// The image's hash.
        pub sha256: [u8; 32],
        /// The image's security counter.
        pub security_counter: U32,
        /// The [`Refusal`] of slot A, slot B and the recovery slot; zero if not tried or not refused.
        pub refusals: [u8; 3],
        /// 1 if the permanent settings were unusable at power-on.
        pub settings_ignored: u8,
        /// The hash of the image that ran before this boot.
        pub former_sha256: [u8; 32],
        /// That image's [`Slot`]; zero if none ran.
        pub former_slot: u8,
        /// Zero.
        pub reserved: [u8; 167],
    }
}

impl BootReport {
    /// ASCII `UBR1`.
    pub const MAGIC: u32 = u32::from_le_bytes(*b"UBR1");
    /// The version of all that a boot ROM lays out: this report, the flash and the write-once storage.
    pub const FORMAT: u8 = 1;
    /// Where the image's hash is in retained memory.
    pub const SHA256_OFFSET: usize = BOOT_REPORT_OFFSET + core::mem::offset_of!(Self, sha256);

    /// `None` until the boot ROM has finished. `words` is retained memory, or its start.
    pub fn read(words: &[u32]) -> Option<Self> {
        let mut bytes = [0; size_of::<Self>()];
        let words = words.get(BOOT_REPORT_OFFSET / 4..)?.get(..bytes.len() / 4)?;
        for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
        }
        Self::read_from_bytes(&bytes).ok().filter(|report| report.magic.get() == Self::MAGIC)
    }

    /// The format of the boot ROM that left `words`, if it is newer than [`Self::FORMAT`].
    pub fn newer_format(words: &[u32]) -> Option<u8> {
        match words.get(BOOT_REPORT_OFFSET / 4)?.to_le_bytes() {
            [b'U', b'B', b'R', digit @ b'0'..=b'9'] => {
                Some(digit - b'0').filter(|&format| format > Self::FORMAT)
            }
            _ => None,
        }
    }

    /// Stores it.
    pub fn write(&self, memory: &mut Memory) {
        let words = memory[BOOT_REPORT_OFFSET / 4..].iter_mut();
        for (word, bytes) in words.zip(self.as_bytes().as_chunks().0) {
            *word = u32::from_le_bytes(*bytes);
        }
    }

    /// What was launched.
    pub fn slot(&self) -> Option<Slot> {
        Slot::from_code(self.slot)
    }

    /// Why it was.
    pub fn choice(&self) -> Option<Choice> {
        Choice::from_code(self.choice)
    }

    /// Its version.
    pub fn version(&self) -> Version {
        self.version.into()
    }

    /// Why `slot` was passed over, if it was tried.
    pub fn refusal(&self, slot: Slot) -> Option<Refusal> {
        Refusal::from_code(self.refusals[slot as usize - 1])
    }
}

impl core::error::Error for Refusal {}
