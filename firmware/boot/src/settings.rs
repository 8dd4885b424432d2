//! Permanent settings: values that the ROM gives to registers at power-on.

use core::ops::Range;

use uenic_regs::{boot, port};

use crate::journal::{Journal, Payload};
use crate::layout::SETTINGS_OFFSET;
use crate::{Board, Flash, FlashFault, Stored};

const JOURNAL: Journal = Journal { offset: SETTINGS_OFFSET, magic: *b"UEST" };
/// The `port` and `param` blocks, with their room to grow.
const OFFSETS: Range<u32> = port::MAC_LOW_OFFSET..boot::REBOOT_OFFSET;
/// A 16-bit offset, or zero for none, and a 32-bit value.
const ENTRY_BYTES: usize = 6;

/// Up to 40 registers of the `port` and `param` blocks, each with a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings(Payload);

impl Default for Settings {
    fn default() -> Self {
        Self([0; _])
    }
}

/// An entry's offset and value, unless it is unused or names a register that is no setting.
fn decode(&[low, high, value @ ..]: &[u8; ENTRY_BYTES]) -> Option<(u32, u32)> {
    let offset = u16::from_le_bytes([low, high]).into();
    is_setting(offset).then_some((offset, u32::from_le_bytes(value)))
}

fn is_setting(offset: u32) -> bool {
    OFFSETS.contains(&offset) && offset.is_multiple_of(4)
}

impl Settings {
    /// Reads a card's.
    pub fn read(flash: &Flash<impl Board + ?Sized>) -> Result<Stored<Self>, FlashFault> {
        Ok(JOURNAL.read(flash)?.map(Self))
    }

    pub(crate) fn read_at_boot(
        flash: &Flash<impl Board + ?Sized>,
    ) -> Result<Stored<Self>, FlashFault> {
        Ok(JOURNAL.read_at_boot(flash)?.map(Self))
    }

    /// Replaces a card's.
    pub fn store(&self, flash: &Flash<impl Board + ?Sized>) -> Result<(), FlashFault> {
        JOURNAL.append(flash, self.0)
    }

    /// Each register's offset and value.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32)> {
        self.0.as_chunks().0.iter().filter_map(decode)
    }

    /// Sets the register at `offset`, or with `None` forgets it. Returns false if it is no setting,
    /// or there is no room.
    #[must_use]
    pub fn set(&mut self, offset: u32, value: Option<u32>) -> bool {
        let entries = self.0.as_chunks_mut().0;
        for entry in entries.iter_mut() {
            if decode(entry).is_none_or(|(other, _)| other == offset) {
                *entry = [0; ENTRY_BYTES];
            }
        }
        match (value, entries.iter_mut().find(|entry| decode(entry).is_none())) {
            (Some(value), Some([low, high, stored @ ..])) if is_setting(offset) => {
                [*low, *high] = (offset as u16).to_le_bytes();
                *stored = value.to_le_bytes();
                true
            }
            (value, _) => value.is_none() && is_setting(offset),
        }
    }
}
