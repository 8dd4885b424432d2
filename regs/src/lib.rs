//! The card's register map.
//!
//! `uenic.rdl` is the one source; `cargo xtask regs` turns each of its regfiles into a module
//! here. A driver reaches the registers through [`Registers`] and any [`Bus`]. A model of the card
//! keeps plain storage from [`REGISTERS`], and decodes fields with [`LocalRegisterCopy`].
//!
//! ```
//! use uenic_regs::{Bus, Readable, Registers, Writeable, control, doorbell};
//!
//! fn ring_if_ready(bus: &dyn Bus, number: u32) {
//!     let regs = Registers::new(bus);
//!     if regs.control().status().is_set(control::STATUS::READY) {
//!         regs.doorbell().ring().write(doorbell::RING::NUMBER.val(number));
//!     }
//! }
//! ```
#![no_std]

mod generated;
mod handle;
pub mod pci;
pub mod vfio_user;

pub use generated::*;
pub use handle::{Ro, Rw, Wo};
pub use tock_registers::LocalRegisterCopy;
pub use tock_registers::interfaces::{ReadWriteable, Readable, Writeable};

/// Access to a card's register BAR.
pub trait Bus {
    /// A card that has left the PCIe bus reads as all ones.
    fn read32(&self, offset: u32) -> u32;
    /// The card sees earlier writes to DMA memory before it sees this one.
    fn write32(&self, offset: u32, value: u32);
}

/// The registers of the card behind a bus.
pub struct Registers<'a, B: ?Sized> {
    bus: &'a B,
}

impl<'a, B: Bus + ?Sized> Registers<'a, B> {
    /// Makes no access to the bus.
    pub fn new(bus: &'a B) -> Self {
        Self { bus }
    }
}

/// One row of [`REGISTERS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterInfo {
    /// The block and the register, as in `control.status`.
    pub name: &'static str,
    /// Bytes from the start of the BAR.
    pub offset: u32,
    /// The value at power-on, with 0 in the fields that the board fills in.
    pub reset: u32,
    /// The bits that the host can read. The others read as zero.
    pub readable: u32,
    /// The bits that the host can write. The others ignore its writes.
    pub writable: u32,
    /// The register keeps its value across a reset.
    pub sticky: bool,
}
