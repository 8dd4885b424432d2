//! The boot ROM, as a library.
//!
//! [`boot`] is its whole decision. The host uses the same parts, so it can tell beforehand what
//! the ROM will say of an image. Nothing that flash or write-once storage holds causes a panic.
//!
//! This crate is a part of `uenic` and no stable API: any release may change it, but for the
//! items that `uenic` re-exports.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "make")]
extern crate alloc;

mod confirmations;
mod flash;
mod image;
mod journal;
mod key;
pub mod layout;
#[cfg(feature = "make")]
pub mod make;
mod otp;
mod policy;
mod rom;
mod settings;

pub use confirmations::{Confirmations, Confirmed};
pub use flash::{Flash, FlashFault};
pub use image::{Image, Signature};
pub use journal::{JOURNAL_FORMAT, Stored};
pub use key::Key;
pub use otp::{KeyRole, Otp};
pub use policy::Policy;
pub use rom::{Launch, TRIAL_MS, boot, trial_ms};
pub use settings::Settings;
use uenic_regs::Bus;

/// The top of the core's memory, which the ROM keeps for its stack and loads nothing into.
pub const ROM_STACK_BYTES: usize = 32 << 10;

/// A SHA-256 hash.
pub type Digest = [u8; 32];

/// A card's BAR and its time, as the ROM or the host has them.
pub trait Board: Bus {
    /// Nanoseconds since power-on, for the log.
    fn now_ns(&self) -> u64;

    /// Lets about `ns` nanoseconds pass. Waits are bounded by the sum of what they ask for.
    fn pause(&self, ns: u32);

    /// Reads consecutive registers.
    fn read_words(&self, offset: u32, words: &mut [u32]) {
        for (word, offset) in words.iter_mut().zip((offset..).step_by(4)) {
            *word = self.read32(offset);
        }
    }

    /// Writes consecutive registers.
    fn write_words(&self, offset: u32, words: &[u32]) {
        for (&word, offset) in words.iter().zip((offset..).step_by(4)) {
            self.write32(offset, word);
        }
    }
}

fn sha256(bytes: &[u8]) -> Digest {
    <sha2::Sha256 as sha2::Digest>::digest(bytes).into()
}

/// Fills `bytes` from little-endian `words`.
fn unpack(words: &[u32], bytes: &mut [u8]) {
    for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_le_bytes();
    }
}

/// Fills little-endian `words` from `bytes`.
fn pack(bytes: &[u8], words: &mut [u32]) {
    for (word, bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
        *word = u32::from_le_bytes(*bytes);
    }
}
