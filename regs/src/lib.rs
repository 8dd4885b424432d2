//! The card's register map.
#![no_std]

/// Access to a card's register BAR.
pub trait Bus {
    /// A card that has left the PCIe bus reads as all ones.
    fn read32(&self, offset: u32) -> u32;
    /// The card sees earlier writes to DMA memory before it sees this one.
    fn write32(&self, offset: u32, value: u32);
}
