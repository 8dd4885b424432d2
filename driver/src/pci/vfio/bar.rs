//! The card's registers, mapped into this process.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapOptions, MmapRaw};
use uenic_regs::pci::{MSIX_PENDING_OFFSET, MSIX_TABLE_OFFSET};
use uenic_regs::{BAR_BYTES, Bus};
use vfio_bindings::bindings::vfio::VFIO_PCI_BAR0_REGION_INDEX;
use vfio_ioctls::VfioDevice;

use crate::ordering::device_barrier;

/// The MSI-X table and its pending bits, which are the kernel's.
const MSIX: Range<u32> = MSIX_TABLE_OFFSET..MSIX_PENDING_OFFSET + 0x1000;

/// BAR 0.
pub(super) struct Bar(MmapRaw);

impl Bar {
    /// The function must decode memory for as long as this lives.
    pub(super) fn map(device: &VfioDevice) -> io::Result<Self> {
        let registers = MmapOptions::new()
            .offset(device.get_region_offset(VFIO_PCI_BAR0_REGION_INDEX))
            .len(BAR_BYTES as usize)
            .map_raw(device.as_raw_fd())?;
        // A child's copy would keep the card open.
        registers.advise(Advice::DontFork)?;
        Ok(Self(registers))
    }

    fn register(&self, offset: u32) -> Option<*mut u32> {
        (offset.is_multiple_of(4) && (offset as usize) < self.0.len() && !MSIX.contains(&offset))
            .then(|| self.0.as_mut_ptr().wrapping_add(offset as usize).cast())
    }
}

impl Bus for Bar {
    fn read32(&self, offset: u32) -> u32 {
        let Some(register) = self.register(offset) else { return u32::MAX };
        // SAFETY: the word is aligned and inside the mapping, to which no reference exists.
        let value = unsafe { register.read_volatile() };
        // What the register announces is read from DMA memory afterwards, not before.
        device_barrier();
        u32::from_le(value)
    }

    fn write32(&self, offset: u32, value: u32) {
        let Some(register) = self.register(offset) else { return };
        // Descriptors reach memory before the doorbell reaches the card.
        device_barrier();
        // SAFETY: the word is aligned and inside the mapping, to which no reference exists.
        unsafe { register.write_volatile(value.to_le()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_aligned_words_of_the_cards_own_are_touched() {
        let bar = Bar(memmap2::MmapMut::map_anon(0x8000).unwrap().into());
        bar.write32(0x1FFC, 7);
        bar.write32(0x4000, 8);
        for stray in [0x1FFB, 0x1FFE, 0x2000, 0x3FFC, 0x8000, u32::MAX - 3] {
            bar.write32(stray, 0x5555_5555);
            assert_eq!(bar.read32(stray), u32::MAX);
        }
        assert_eq!([0x1FF8, 0x1FFC, 0x4000].map(|offset| bar.read32(offset)), [0, 7, 8]);
    }
}
