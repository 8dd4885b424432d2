//! A card's `tss` registers.

use std::sync::Mutex;

use uenic_regs::tss::{COMMAND, STATUS};
use uenic_regs::{Bus, Readable, Registers, Writeable, tss_keys};
use uenic_tss::{Full, KEY_BYTES, KeySet};

use super::Cipher;
use crate::lock;
use crate::nic::Card;

/// Keys are staged ahead of their command, so two threads must not mix theirs.
static STAGING: Mutex<()> = Mutex::new(());

impl Cipher for Card {
    fn capacity(&self) -> u32 {
        Registers::new(self).tss().domains().get()
    }

    fn has_counts(&self) -> bool {
        Registers::new(self).tss().status().is_set(STATUS::HAS_COUNTS)
    }

    fn lease(&self, first: u64) {
        let (tss, _alone) = (Registers::new(self).tss(), lock(&STAGING));
        tss.lease_low().set(first as u32);
        tss.lease_high().set((first >> u32::BITS) as u32);
    }

    fn set(&self, job: u32, set: &KeySet) -> Result<(), Full> {
        let (tss, _alone) = (Registers::new(self).tss(), lock(&STAGING));
        for (key, start) in set.keys.iter().zip((tss_keys::OFFSET..).step_by(KEY_BYTES)) {
            let words = key.iter().flat_map(|key| key.expose().as_chunks().0);
            for (word, offset) in words.zip((start..).step_by(4)) {
                self.write32(offset, u32::from_le_bytes(*word));
            }
        }
        let [has_first, has_second] = set.keys.each_ref().map(|key| key.is_some().into());
        tss.command().write(
            COMMAND::JOB.val(job)
                + COMMAND::HAS_KEY_0.val(has_first)
                + COMMAND::HAS_KEY_1.val(has_second)
                + COMMAND::SENDS.val(set.sends_second.into()),
        );
        if tss.status().is_set(STATUS::FULL) { Err(Full) } else { Ok(()) }
    }
}
