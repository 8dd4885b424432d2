//! Where things are in flash. The rest of it is unused.

use uenic_firmware_iface::image::Slot;

/// The size of the flash.
pub const FLASH_BYTES: usize = 1 << 20;
/// What one operation reads or programs.
pub const PAGE_BYTES: usize = 256;
/// What one operation erases.
pub const SECTOR_BYTES: usize = 4096;
/// The size of each slot, and so of the largest image.
pub const SLOT_BYTES: usize = 256 << 10;
/// The start of the flash, which holds the recovery image and cannot be changed.
pub const PROTECTED_BYTES: usize = SLOT_BYTES;
/// The size of each journal.
pub const JOURNAL_BYTES: usize = 2 * SECTOR_BYTES;
/// The journal of confirmed images.
pub const CONFIRMATIONS_OFFSET: usize = 3 * SLOT_BYTES;
/// The journal of permanent settings.
pub const SETTINGS_OFFSET: usize = CONFIRMATIONS_OFFSET + JOURNAL_BYTES;
/// What an erased byte reads as.
pub const ERASED: u8 = 0xFF;

/// Where `slot` starts.
pub const fn slot_offset(slot: Slot) -> usize {
    match slot {
        Slot::Recovery => 0,
        Slot::A => SLOT_BYTES,
        Slot::B => 2 * SLOT_BYTES,
    }
}
