// Generated from uenic.rdl by `cargo xtask regs`. Edit that file, not this one.

// `register_bitfields!` cannot document all the items that it makes.
#![allow(missing_docs)]

use crate::{Bus, RegisterInfo, Registers};

/// What the card is. Works with no firmware running.
pub mod identity {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// Tells a uenic card from anything else.
        pub MAGIC [
            /// ASCII `UENC`.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The version of this register map.
        pub VERSION [
            /// Rises when registers are added.
            MINOR OFFSET(0) NUMBITS(16) [],
            /// Rises when a driver for the old map would go wrong.
            MAJOR OFFSET(16) NUMBITS(16) [],
        ],
        /// Which board this is.
        pub BOARD [
            /// 1 is the simulator.
            ID OFFSET(0) NUMBITS(32) [],
        ],
        /// What the hardware offers.
        pub CAPABILITIES [
            /// MSI-X vectors.
            VECTORS OFFSET(0) NUMBITS(8) [],
            /// The datapath adds and checks the CRC-32C trailer.
            CRC OFFSET(8) NUMBITS(1) [],
        ],
        /// Holds what was written, to prove that the bus works.
        pub SCRATCH [
            /// Any value.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
    }

    /// Where [`MAGIC`] is in the BAR.
    pub const MAGIC_OFFSET: u32 = 0x0000;
    /// [`MAGIC`] at power-on, with 0 in the fields that the board fills in.
    pub const MAGIC_RESET: u32 = 0x5545_4E43;
    /// Where [`VERSION`] is in the BAR.
    pub const VERSION_OFFSET: u32 = 0x0004;
    /// [`VERSION`] at power-on, with 0 in the fields that the board fills in.
    pub const VERSION_RESET: u32 = 0x0001_0000;
    /// Where [`BOARD`] is in the BAR.
    pub const BOARD_OFFSET: u32 = 0x0008;
    /// [`BOARD`] at power-on, with 0 in the fields that the board fills in.
    pub const BOARD_RESET: u32 = 0x0000_0000;
    /// Where [`CAPABILITIES`] is in the BAR.
    pub const CAPABILITIES_OFFSET: u32 = 0x000C;
    /// [`CAPABILITIES`] at power-on, with 0 in the fields that the board fills in.
    pub const CAPABILITIES_RESET: u32 = 0x0000_0000;
    /// Where [`SCRATCH`] is in the BAR.
    pub const SCRATCH_OFFSET: u32 = 0x0010;
    /// [`SCRATCH`] at power-on, with 0 in the fields that the board fills in.
    pub const SCRATCH_RESET: u32 = 0x0000_0000;

    /// The `identity` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// Tells a uenic card from anything else.
        pub fn magic(&self) -> crate::Ro<'a, B, MAGIC::Register> {
            crate::Ro::at(self.0, MAGIC_OFFSET)
        }

        /// The version of this register map.
        pub fn version(&self) -> crate::Ro<'a, B, VERSION::Register> {
            crate::Ro::at(self.0, VERSION_OFFSET)
        }

        /// Which board this is.
        pub fn board(&self) -> crate::Ro<'a, B, BOARD::Register> {
            crate::Ro::at(self.0, BOARD_OFFSET)
        }

        /// What the hardware offers.
        pub fn capabilities(&self) -> crate::Ro<'a, B, CAPABILITIES::Register> {
            crate::Ro::at(self.0, CAPABILITIES_OFFSET)
        }

        /// Holds what was written, to prove that the bus works.
        pub fn scratch(&self) -> crate::Rw<'a, B, SCRATCH::Register> {
            crate::Rw::at(self.0, SCRATCH_OFFSET)
        }
    }
}

/// Reset and health. Works with no firmware running.
pub mod control {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// Stops all DMA, empties the datapath and restarts the firmware, whatever state the card is in.
        pub RESET [
            /// Write 1 to reset.
            REQUEST OFFSET(0) NUMBITS(1) [],
        ],
        /// The state of the card.
        pub STATUS [
            /// A reset is under way; DMA has stopped once this clears.
            RESETTING OFFSET(0) NUMBITS(1) [],
            /// The firmware has started and serves the admin queue.
            READY OFFSET(1) NUMBITS(1) [],
            /// A DMA access was refused. The card has stopped, and raised every vector, until a reset.
            DMA_FAULT OFFSET(2) NUMBITS(1) [],
            /// The port has a link.
            LINK_UP OFFSET(3) NUMBITS(1) [],
        ],
        /// The host interface of the running firmware. Valid while `READY` is set.
        pub INTERFACE [
            /// Rises when commands or fields are added.
            MINOR OFFSET(0) NUMBITS(16) [],
            /// Rises when a driver for the old interface would go wrong.
            MAJOR OFFSET(16) NUMBITS(16) [],
        ],
        /// The address behind `DMA_FAULT`.
        pub FAULT_ADDRESS_LOW [
            /// Bits 31 to 0.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The address behind `DMA_FAULT`.
        pub FAULT_ADDRESS_HIGH [
            /// Bits 63 to 32.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
    }

    /// Where [`RESET`] is in the BAR.
    pub const RESET_OFFSET: u32 = 0x0040;
    /// [`RESET`] at power-on, with 0 in the fields that the board fills in.
    pub const RESET_RESET: u32 = 0x0000_0000;
    /// Where [`STATUS`] is in the BAR.
    pub const STATUS_OFFSET: u32 = 0x0044;
    /// [`STATUS`] at power-on, with 0 in the fields that the board fills in.
    pub const STATUS_RESET: u32 = 0x0000_0000;
    /// Where [`INTERFACE`] is in the BAR.
    pub const INTERFACE_OFFSET: u32 = 0x0048;
    /// [`INTERFACE`] at power-on, with 0 in the fields that the board fills in.
    pub const INTERFACE_RESET: u32 = 0x0000_0000;
    /// Where [`FAULT_ADDRESS_LOW`] is in the BAR.
    pub const FAULT_ADDRESS_LOW_OFFSET: u32 = 0x0050;
    /// [`FAULT_ADDRESS_LOW`] at power-on, with 0 in the fields that the board fills in.
    pub const FAULT_ADDRESS_LOW_RESET: u32 = 0x0000_0000;
    /// Where [`FAULT_ADDRESS_HIGH`] is in the BAR.
    pub const FAULT_ADDRESS_HIGH_OFFSET: u32 = 0x0054;
    /// [`FAULT_ADDRESS_HIGH`] at power-on, with 0 in the fields that the board fills in.
    pub const FAULT_ADDRESS_HIGH_RESET: u32 = 0x0000_0000;

    /// The `control` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// Stops all DMA, empties the datapath and restarts the firmware, whatever state the card is in.
        pub fn reset(&self) -> crate::Wo<'a, B, RESET::Register> {
            crate::Wo::at(self.0, RESET_OFFSET)
        }

        /// The state of the card.
        pub fn status(&self) -> crate::Ro<'a, B, STATUS::Register> {
            crate::Ro::at(self.0, STATUS_OFFSET)
        }

        /// The host interface of the running firmware. Valid while `READY` is set.
        pub fn interface(&self) -> crate::Ro<'a, B, INTERFACE::Register> {
            crate::Ro::at(self.0, INTERFACE_OFFSET)
        }

        /// The address behind `DMA_FAULT`.
        pub fn fault_address_low(&self) -> crate::Ro<'a, B, FAULT_ADDRESS_LOW::Register> {
            crate::Ro::at(self.0, FAULT_ADDRESS_LOW_OFFSET)
        }

        /// The address behind `DMA_FAULT`.
        pub fn fault_address_high(&self) -> crate::Ro<'a, B, FAULT_ADDRESS_HIGH::Register> {
            crate::Ro::at(self.0, FAULT_ADDRESS_HIGH_OFFSET)
        }
    }
}

/// Where the admin block is. The firmware reads this at the first admin doorbell after a reset.
pub mod admin {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// The IOVA of the admin block.
        pub ADDRESS_LOW [
            /// Bits 31 to 0.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The IOVA of the admin block.
        pub ADDRESS_HIGH [
            /// Bits 63 to 32.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
    }

    /// Where [`ADDRESS_LOW`] is in the BAR.
    pub const ADDRESS_LOW_OFFSET: u32 = 0x0080;
    /// [`ADDRESS_LOW`] at power-on, with 0 in the fields that the board fills in.
    pub const ADDRESS_LOW_RESET: u32 = 0x0000_0000;
    /// Where [`ADDRESS_HIGH`] is in the BAR.
    pub const ADDRESS_HIGH_OFFSET: u32 = 0x0084;
    /// [`ADDRESS_HIGH`] at power-on, with 0 in the fields that the board fills in.
    pub const ADDRESS_HIGH_RESET: u32 = 0x0000_0000;

    /// The `admin` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// The IOVA of the admin block.
        pub fn address_low(&self) -> crate::Rw<'a, B, ADDRESS_LOW::Register> {
            crate::Rw::at(self.0, ADDRESS_LOW_OFFSET)
        }

        /// The IOVA of the admin block.
        pub fn address_high(&self) -> crate::Rw<'a, B, ADDRESS_HIGH::Register> {
            crate::Rw::at(self.0, ADDRESS_HIGH_OFFSET)
        }
    }
}

/// The Ethernet port. Its settings survive a reset, because VFIO resets the card at every open and close.
pub mod port {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// The MAC address.
        pub MAC_LOW [
            /// Its last four bytes, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The MAC address.
        pub MAC_HIGH [
            /// Its first two bytes, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(16) [],
        ],
        /// The IPv4 address.
        pub IPV4 [
            /// As a big-endian number; 0 when none is set.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The link's settings.
        pub LINK [
            /// The longest IP packet that the link carries, in bytes.
            MTU OFFSET(0) NUMBITS(16) [],
            /// The length of the IPv4 subnet prefix.
            PREFIX_LEN OFFSET(16) NUMBITS(6) [],
        ],
        /// The link's speed.
        pub SPEED [
            /// In megabits a second.
            MBPS OFFSET(0) NUMBITS(32) [],
        ],
        /// Frames dropped because the receive buffer was full.
        pub OVERRUNS [
            /// Wraps.
            FRAMES OFFSET(0) NUMBITS(32) [],
        ],
    }

    /// Where [`MAC_LOW`] is in the BAR.
    pub const MAC_LOW_OFFSET: u32 = 0x00C0;
    /// [`MAC_LOW`] at power-on, with 0 in the fields that the board fills in.
    pub const MAC_LOW_RESET: u32 = 0x0000_0000;
    /// Where [`MAC_HIGH`] is in the BAR.
    pub const MAC_HIGH_OFFSET: u32 = 0x00C4;
    /// [`MAC_HIGH`] at power-on, with 0 in the fields that the board fills in.
    pub const MAC_HIGH_RESET: u32 = 0x0000_0000;
    /// Where [`IPV4`] is in the BAR.
    pub const IPV4_OFFSET: u32 = 0x00C8;
    /// [`IPV4`] at power-on, with 0 in the fields that the board fills in.
    pub const IPV4_RESET: u32 = 0x0000_0000;
    /// Where [`LINK`] is in the BAR.
    pub const LINK_OFFSET: u32 = 0x00CC;
    /// [`LINK`] at power-on, with 0 in the fields that the board fills in.
    pub const LINK_RESET: u32 = 0x0000_2328;
    /// Where [`SPEED`] is in the BAR.
    pub const SPEED_OFFSET: u32 = 0x00D0;
    /// [`SPEED`] at power-on, with 0 in the fields that the board fills in.
    pub const SPEED_RESET: u32 = 0x0000_0000;
    /// Where [`OVERRUNS`] is in the BAR.
    pub const OVERRUNS_OFFSET: u32 = 0x00D4;
    /// [`OVERRUNS`] at power-on, with 0 in the fields that the board fills in.
    pub const OVERRUNS_RESET: u32 = 0x0000_0000;

    /// The `port` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// The MAC address.
        pub fn mac_low(&self) -> crate::Rw<'a, B, MAC_LOW::Register> {
            crate::Rw::at(self.0, MAC_LOW_OFFSET)
        }

        /// The MAC address.
        pub fn mac_high(&self) -> crate::Rw<'a, B, MAC_HIGH::Register> {
            crate::Rw::at(self.0, MAC_HIGH_OFFSET)
        }

        /// The IPv4 address.
        pub fn ipv4(&self) -> crate::Rw<'a, B, IPV4::Register> {
            crate::Rw::at(self.0, IPV4_OFFSET)
        }

        /// The link's settings.
        pub fn link(&self) -> crate::Rw<'a, B, LINK::Register> {
            crate::Rw::at(self.0, LINK_OFFSET)
        }

        /// The link's speed.
        pub fn speed(&self) -> crate::Ro<'a, B, SPEED::Register> {
            crate::Ro::at(self.0, SPEED_OFFSET)
        }

        /// Frames dropped because the receive buffer was full.
        pub fn overruns(&self) -> crate::Ro<'a, B, OVERRUNS::Register> {
            crate::Ro::at(self.0, OVERRUNS_OFFSET)
        }
    }
}

/// On a page of its own, so that it can be mapped alone.
pub mod doorbell {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// Wakes the firmware. The card keeps one pending bit for each doorbell, so none is ever lost.
        pub RING [
            /// Which doorbell.
            NUMBER OFFSET(0) NUMBITS(10) [],
        ],
    }

    /// Where [`RING`] is in the BAR.
    pub const RING_OFFSET: u32 = 0x1000;
    /// [`RING`] at power-on, with 0 in the fields that the board fills in.
    pub const RING_RESET: u32 = 0x0000_0000;

    /// The `doorbell` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// Wakes the firmware. The card keeps one pending bit for each doorbell, so none is ever lost.
        pub fn ring(&self) -> crate::Wo<'a, B, RING::Register> {
            crate::Wo::at(self.0, RING_OFFSET)
        }
    }
}

impl<'a, B: Bus + ?Sized> Registers<'a, B> {
    /// What the card is. Works with no firmware running.
    pub fn identity(&self) -> identity::Block<'a, B> {
        identity::Block(self.bus)
    }

    /// Reset and health. Works with no firmware running.
    pub fn control(&self) -> control::Block<'a, B> {
        control::Block(self.bus)
    }

    /// Where the admin block is. The firmware reads this at the first admin doorbell after a reset.
    pub fn admin(&self) -> admin::Block<'a, B> {
        admin::Block(self.bus)
    }

    /// The Ethernet port. Its settings survive a reset, because VFIO resets the card at every open and close.
    pub fn port(&self) -> port::Block<'a, B> {
        port::Block(self.bus)
    }

    /// On a page of its own, so that it can be mapped alone.
    pub fn doorbell(&self) -> doorbell::Block<'a, B> {
        doorbell::Block(self.bus)
    }
}

/// Every register, in order of offset.
pub const REGISTERS: &[RegisterInfo] = &[
    RegisterInfo {
        name: "identity.magic",
        offset: identity::MAGIC_OFFSET,
        reset: identity::MAGIC_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "identity.version",
        offset: identity::VERSION_OFFSET,
        reset: identity::VERSION_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "identity.board",
        offset: identity::BOARD_OFFSET,
        reset: identity::BOARD_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "identity.capabilities",
        offset: identity::CAPABILITIES_OFFSET,
        reset: identity::CAPABILITIES_RESET,
        readable: 0x0000_01FF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "identity.scratch",
        offset: identity::SCRATCH_OFFSET,
        reset: identity::SCRATCH_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: false,
    },
    RegisterInfo {
        name: "control.reset",
        offset: control::RESET_OFFSET,
        reset: control::RESET_RESET,
        readable: 0x0000_0000,
        writable: 0x0000_0001,
        sticky: false,
    },
    RegisterInfo {
        name: "control.status",
        offset: control::STATUS_OFFSET,
        reset: control::STATUS_RESET,
        readable: 0x0000_000F,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "control.interface",
        offset: control::INTERFACE_OFFSET,
        reset: control::INTERFACE_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "control.fault_address_low",
        offset: control::FAULT_ADDRESS_LOW_OFFSET,
        reset: control::FAULT_ADDRESS_LOW_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "control.fault_address_high",
        offset: control::FAULT_ADDRESS_HIGH_OFFSET,
        reset: control::FAULT_ADDRESS_HIGH_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "admin.address_low",
        offset: admin::ADDRESS_LOW_OFFSET,
        reset: admin::ADDRESS_LOW_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: false,
    },
    RegisterInfo {
        name: "admin.address_high",
        offset: admin::ADDRESS_HIGH_OFFSET,
        reset: admin::ADDRESS_HIGH_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: false,
    },
    RegisterInfo {
        name: "port.mac_low",
        offset: port::MAC_LOW_OFFSET,
        reset: port::MAC_LOW_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
    },
    RegisterInfo {
        name: "port.mac_high",
        offset: port::MAC_HIGH_OFFSET,
        reset: port::MAC_HIGH_RESET,
        readable: 0x0000_FFFF,
        writable: 0x0000_FFFF,
        sticky: true,
    },
    RegisterInfo {
        name: "port.ipv4",
        offset: port::IPV4_OFFSET,
        reset: port::IPV4_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
    },
    RegisterInfo {
        name: "port.link",
        offset: port::LINK_OFFSET,
        reset: port::LINK_RESET,
        readable: 0x003F_FFFF,
        writable: 0x003F_FFFF,
        sticky: true,
    },
    RegisterInfo {
        name: "port.speed",
        offset: port::SPEED_OFFSET,
        reset: port::SPEED_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
    },
    RegisterInfo {
        name: "port.overruns",
        offset: port::OVERRUNS_OFFSET,
        reset: port::OVERRUNS_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: true,
    },
    RegisterInfo {
        name: "doorbell.ring",
        offset: doorbell::RING_OFFSET,
        reset: doorbell::RING_RESET,
        readable: 0x0000_0000,
        writable: 0x0000_03FF,
        sticky: false,
    },
];
