//! The write-once storage.
//!
//! | Words | Hold |
//! | --- | --- |
//! | 0 | the board |
//! | 1 | in bit 0, the lock |
//! | 2 to 17 | the first key, then its digest |
//! | 18 to 33 | the spare key, then its digest |
//! | 34 to 63 | one raise of the security counter each; bit 31 of any retires the first key |
//!
//! A key counts only once its digest matches, so one that is half written is no key.

use core::ops::Range;

use uenic_regs::otp::PROGRAM;
use uenic_regs::{Registers, Writeable, keys, otp_words};

use crate::{Board, Key, pack, unpack};

const WORDS: usize = otp_words::BYTES as usize / 4;
const BOARD: usize = 0;
const LOCK: usize = 1;
const LOCKED: u32 = 1;
const KEY_WORDS: usize = 16;
const RAISES: Range<usize> = 2 + 2 * KEY_WORDS..WORDS;
const RETIRED: u32 = 1 << 31;

/// One of a card's two keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRole {
    /// The key that it was locked with.
    First,
    /// The key that replaces it.
    Spare,
}

impl KeyRole {
    fn words(self) -> Range<usize> {
        let start = 2 + self as usize * KEY_WORDS;
        start..start + KEY_WORDS
    }
}

/// A copy of the storage. Changes to it only set bits, and reach a card by [`Otp::burn`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Otp(pub [u32; WORDS]);

impl Otp {
    /// The highest security counter that it can hold.
    pub const MAX_COUNTER: u32 = !RETIRED;

    /// Reads a card's.
    pub fn read(board: &(impl Board + ?Sized)) -> Self {
        let mut words = [0; WORDS];
        board.read_words(otp_words::OFFSET, &mut words);
        Self(words)
    }

    /// Which board this is.
    pub fn board(&self) -> u32 {
        self.0[BOARD]
    }

    /// Whether the ROM boots only signed images.
    pub fn is_locked(&self) -> bool {
        self.0[LOCK] & LOCKED != 0
    }

    /// The key in that role, retired or not.
    pub fn key(&self, role: KeyRole) -> Option<Key> {
        let mut bytes = [[0; 32]; 2];
        unpack(&self.0[role.words()], bytes.as_flattened_mut());
        let [key, digest] = bytes;
        Some(Key(key)).filter(|key| digest != [0; 32] && key.digest() == digest)
    }

    /// Whether the spare has replaced the first key.
    pub fn is_first_key_retired(&self) -> bool {
        self.0[RAISES].iter().any(|word| word & RETIRED != 0)
    }

    /// The lowest security counter that a locked card boots.
    pub fn counter(&self) -> u32 {
        self.0[RAISES].iter().map(|word| word & Self::MAX_COUNTER).max().unwrap_or(0)
    }

    fn unused_raises(&self) -> impl Iterator<Item = usize> {
        RAISES.filter(|&word| self.0[word] == 0)
    }

    /// How many more times the counter can rise.
    pub fn raises_left(&self) -> usize {
        self.unused_raises().count()
    }

    /// The one word, and its bits, that record the confirmation of an image with `counter` that
    /// the key in `role` signed. With no raise left the counter stays, but a key can still retire.
    pub fn confirmation(&self, counter: u32, role: KeyRole) -> Option<(usize, u32)> {
        let retires = role == KeyRole::Spare && !self.is_first_key_retired();
        let retired = if retires { RETIRED } else { 0 };
        match self.unused_raises().next() {
            Some(word) if counter > self.counter() => Some((word, counter | retired)),
            _ => retires.then_some((RAISES.start, RETIRED)),
        }
    }

    /// Makes that record.
    pub fn confirm(&mut self, counter: u32, role: KeyRole) {
        if let Some((word, bits)) = self.confirmation(counter, role) {
            self.0[word] |= bits;
        }
    }

    /// Stores `key`. Changes nothing and returns false if bits of another key are in the way.
    #[must_use]
    pub fn enrol(&mut self, role: KeyRole, key: &Key) -> bool {
        let mut wanted = [0; KEY_WORDS];
        pack([key.0, key.digest()].as_flattened(), &mut wanted);
        let words = &mut self.0[role.words()];
        let fits = words.iter().zip(wanted).all(|(word, wanted)| word & !wanted == 0);
        if fits {
            words.copy_from_slice(&wanted);
        }
        fits
    }

    /// Sets the lock.
    pub fn lock(&mut self) {
        self.0[LOCK] |= LOCKED;
    }

    /// Programs what the card lacks of this, and returns whether it then holds just this. The lock
    /// goes last, and only if all else has read back right: after it the host can mend nothing.
    #[must_use]
    pub fn burn(&self, board: &(impl Board + ?Sized)) -> bool {
        let otp = Registers::new(board);
        [LOCK + 1..WORDS, LOCK..LOCK + 1].into_iter().all(|words| {
            let before = Self::read(board);
            for word in words.clone().filter(|&word| self.0[word] & !before.0[word] != 0) {
                otp.otp().value().set(self.0[word]);
                otp.otp()
                    .program()
                    .write(PROGRAM::WORD.val(word as u32) + PROGRAM::KEY.val(keys::OTP));
            }
            Self::read(board).0[words.clone()] == self.0[words]
        })
    }
}
