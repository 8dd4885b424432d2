//! The card's PCI configuration space.

use uenic_regs::pci::{
    CLASS_CODE, COMMAND_BUS_MASTER, COMMAND_MEMORY, COMMAND_OFFSET, DEVICE_ID, MSIX_PENDING_OFFSET,
    MSIX_TABLE_OFFSET, VENDOR_ID,
};

use crate::{BAR_BYTES, VECTORS};

/// That of a PCIe function. There is no extended capability.
pub(super) const CONFIG_BYTES: usize = 4096;

const MSIX: u32 = 0x40;
const EXPRESS: u32 = 0x50;
const DEVICE_CONTROL: u32 = EXPRESS + 0x08;
const INITIATE_FLR: u32 = 1 << 15;
const IDS: u32 = (DEVICE_ID as u32) << 16 | VENDOR_ID as u32;

/// The offset, the value after a reset and the writable bits of each word that is not just zero.
const WORDS: &[(u32, u32, u32)] = &[
    (0x00, IDS, 0),
    // Status: there are capabilities. Command: also parity, SERR# and INTx disable.
    (COMMAND_OFFSET, 1 << 20, (COMMAND_MEMORY | COMMAND_BUS_MASTER) as u32 | 0x540),
    // Revision 1.
    (0x08, CLASS_CODE << 8 | 1, 0),
    // Cache line size.
    (0x0C, 0, 0xFF),
    // BAR 0: 64-bit memory that may not be prefetched.
    (0x10, 0b100, !(BAR_BYTES - 1)),
    (0x14, 0, u32::MAX),
    // Subsystem.
    (0x2C, IDS, 0),
    // The first capability.
    (0x34, MSIX, 0),
    // Interrupt line. There is no pin.
    (0x3C, 0, 0xFF),
    // MSI-X, with its enable and mask bits. The table and the pending bits are in BAR 0.
    (MSIX, (VECTORS as u32 - 1) << 16 | EXPRESS << 8 | 0x11, 0b11 << 30),
    (MSIX + 0x04, MSIX_TABLE_OFFSET, 0),
    (MSIX + 0x08, MSIX_PENDING_OFFSET, 0),
    // PCI Express, version 2, an endpoint. The last capability.
    (EXPRESS, 2 << 16 | 0x10, 0),
    // Device capabilities: function-level reset, role-based error reporting.
    (EXPRESS + 0x04, 1 << 28 | 1 << 15, 0),
    // Relaxed ordering, no snoop and 512-byte read requests, as the specification has them.
    (DEVICE_CONTROL, 0x2810, INITIATE_FLR | 0x78FF),
    // Link capabilities, then control and status: 16 lanes at 8 GT/s.
    (EXPRESS + 0x0C, 16 << 4 | 3, 0),
    (EXPRESS + 0x10, (16 << 4 | 3) << 16, 0xCB),
];

pub(super) struct ConfigSpace {
    words: [u32; CONFIG_BYTES / 4],
}

impl ConfigSpace {
    /// As after a reset.
    pub(super) fn new() -> Self {
        let mut words = [0; CONFIG_BYTES / 4];
        for &(offset, value, _) in WORDS {
            words[offset as usize / 4] = value;
        }
        Self { words }
    }

    /// The range must lie within [`CONFIG_BYTES`].
    pub(super) fn read(&self, offset: usize, len: usize) -> impl Iterator<Item = u8> {
        (offset..offset + len).map(|at| self.words[at / 4].to_le_bytes()[at % 4])
    }

    /// The range must lie within [`CONFIG_BYTES`].
    pub(super) fn write(&mut self, offset: usize, data: &[u8]) {
        for (at, &byte) in (offset..).zip(data) {
            let (index, shift) = (at / 4, at % 4 * 8);
            let described = WORDS.iter().find(|&&(offset, ..)| offset as usize / 4 == index);
            let mask = described.map_or(0, |&(.., writable)| writable) & 0xFF << shift;
            self.words[index] = self.words[index] & !mask | u32::from(byte) << shift & mask;
        }
    }

    /// Whether a bit of the command register is set.
    pub(super) fn is_enabled(&self, command_bit: u16) -> bool {
        self.words[COMMAND_OFFSET as usize / 4] & u32::from(command_bit) != 0
    }

    /// Whether the host has asked for a function-level reset.
    pub(super) fn wants_reset(&self) -> bool {
        self.words[DEVICE_CONTROL as usize / 4] & INITIATE_FLR != 0
    }
}
