//! The card as a PCI function: what the PCIe shell shows in configuration space.

/// A placeholder: no vendor id has been assigned.
pub const VENDOR_ID: u16 = 0x1234;
/// A placeholder, like [`VENDOR_ID`].
pub const DEVICE_ID: u16 = 0x7565;
/// Class, subclass and programming interface of an Ethernet controller.
pub const CLASS_CODE: u32 = 0x02_00_00;

/// Where in BAR 0 the MSI-X table is. The card's own registers all lie below it.
pub const MSIX_TABLE_OFFSET: u32 = 0x2000;
/// Where in BAR 0 the MSI-X pending bits are.
pub const MSIX_PENDING_OFFSET: u32 = 0x3000;

/// Where in configuration space the 16-bit command register is.
pub const COMMAND_OFFSET: u32 = 0x04;
/// Command bit: the function answers accesses to its BAR.
pub const COMMAND_MEMORY: u16 = 1 << 1;
/// Command bit: the function may start DMA and raise interrupts.
pub const COMMAND_BUS_MASTER: u16 = 1 << 2;
