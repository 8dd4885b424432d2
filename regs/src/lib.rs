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
//!
//! This crate is a part of `uenic` and no stable API: any release may change it.
#![no_std]

mod generated;
mod handle;
/// What the card's own core sees, from `local.rdl`.
pub mod local;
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
    /// What it is for.
    pub description: &'static str,
    /// Its fields, lowest first.
    pub fields: &'static [FieldInfo],
}

/// One field of a [`RegisterInfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldInfo {
    /// In lower case.
    pub name: &'static str,
    /// Where it starts.
    pub low_bit: u32,
    /// Its width.
    pub bits: u32,
    /// What it means.
    pub description: &'static str,
}

/// The size of BAR 0, with the pages that the PCIe shell keeps for MSI-X.
pub const BAR_BYTES: u32 = 32 << 10;

/// What a write must carry to have an effect, so that a stray one has none.
pub mod keys {
    /// For `boot.REBOOT`.
    pub const REBOOT: u32 = 0xB007;
    /// For `boot.CONFIRM`.
    pub const CONFIRM: u32 = 0xC0F1;
    /// For `flash.COMMAND`.
    pub const FLASH: u32 = 0xF1;
    /// For `otp.PROGRAM`.
    pub const OTP: u32 = 0xF05E;
    /// For the core's `system.WATCHDOG`.
    pub const WATCHDOG: u32 = 0x5AF;
}
