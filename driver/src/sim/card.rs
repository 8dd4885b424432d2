//! What a test does to one card's flash, write-once storage and core.
//! It serves the project's own tests, and is no part of the API.

use std::collections::BTreeMap;

use super::{Fabric, FlashOperations, PowerCut};

#[doc(hidden)]
impl Fabric {
    /// All that a card's flash holds: 1 MiB.
    pub fn flash(&self, card: usize) -> Vec<u8> {
        self.with_card(card, |world, card| world.flash(card))
    }

    /// Replaces bytes of a card's flash, protected or not, as a programmer clipped on the chip does.
    ///
    /// # Panics
    /// If they go past its end.
    pub fn overwrite_flash(&self, card: usize, offset: usize, bytes: &[u8]) {
        self.with_card(card, |world, card| world.overwrite_flash(card, offset, bytes));
    }

    /// The words of a card's write-once storage.
    pub fn otp(&self, card: usize) -> [u32; 64] {
        self.with_card(card, |world, card| world.otp(card))
    }

    /// Replaces a card's write-once storage, also its bits that are set.
    pub fn overwrite_otp(&self, card: usize, words: [u32; 64]) {
        self.with_card(card, |world, card| world.overwrite_otp(card, words));
    }

    /// How many reads, programs and erases a card's flash has started.
    pub fn flash_operations(&self, card: usize) -> FlashOperations {
        self.with_card(card, |world, card| world.flash_operations(card))
    }

    /// Cuts a card's power at its `n`th flash program or erase from now on. It stays off until it
    /// is [revived](Self::revive).
    ///
    /// # Panics
    /// If `n` is 0: the next one is number 1.
    pub fn cut_power_at(&self, card: usize, n: u64, cut: PowerCut) {
        assert!(n > 0, "flash operations are counted from 1, so there is no operation 0 to cut");
        self.with_card(card, |world, card| world.cut_power_at(card, n, cut));
    }

    /// Lets a card answer this many more register reads and writes, and cuts its power at the next.
    /// [Reviving](Self::revive) it calls that off.
    pub fn vanish_after(&self, card: usize, accesses: u64) {
        self.with_card(card, |world, card| world.vanish_after(card, accesses));
    }
}

#[doc(hidden)]
impl Fabric {
    /// How many instructions a card's images have executed. A sleeping core executes none, and
    /// neither the boot ROM nor the native firmware is counted.
    pub fn firmware_instructions(&self, card: usize) -> u64 {
        self.with_card(card, |world, card| world.firmware_instructions(card))
    }

    /// Starts counting, from zero, how often a card executes each instruction of its image.
    pub fn start_profile(&self, card: usize) {
        self.with_card(card, |world, card| world.start_profile(card));
    }

    /// The counts since [`start_profile`](Self::start_profile), by the instruction's address. A loss
    /// of power ends the profile.
    pub fn profile(&self, card: usize) -> BTreeMap<u32, u64> {
        self.with_card(card, |world, card| world.profile(card))
    }
}
