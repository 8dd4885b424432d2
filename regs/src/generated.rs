// Generated from uenic.rdl by `cargo xtask regs`. Edit that file, not this one.

// `register_bitfields!` cannot document all the items that it makes.
#![allow(missing_docs)]

use crate::{Bus, FieldInfo, RegisterInfo, Registers};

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
            /// Word 0 of the write-once storage. 1 is the simulator.
            ID OFFSET(0) NUMBITS(32) [],
        ],
        /// What the hardware offers.
        pub CAPABILITIES [
            /// MSI-X vectors.
            VECTORS OFFSET(0) NUMBITS(8) [],
            /// The datapath adds and checks the CRC-32C trailer.
            CRC OFFSET(8) NUMBITS(1) [],
            /// The port adds and strips a VLAN tag.
            VLAN OFFSET(9) NUMBITS(1) [],
            /// The port can show the firmware the frames that it sends, for a capture.
            MIRROR OFFSET(10) NUMBITS(1) [],
            /// The datapath adds and checks the trailer over IPv6 too, and the `ipv6` block is there.
            IPV6 OFFSET(11) NUMBITS(1) [],
        ],
        /// Holds what was written, to prove that the bus works.
        pub SCRATCH [
            /// Any value.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The size of the core's memory.
        pub MEMORY [
            /// In bytes.
            BYTES OFFSET(0) NUMBITS(32) [],
        ],
        /// Which build of the hardware this is.
        pub BUILD [
            /// The first 32 bits of its source's hash; 0 in the simulator.
            HASH OFFSET(0) NUMBITS(32) [],
        ],
    }

    /// Where [`MAGIC`] is in the BAR.
    pub const MAGIC_OFFSET: u32 = 0x0000;
    /// [`MAGIC`] at power-on, with 0 in the fields that the board fills in.
    pub const MAGIC_RESET: u32 = 0x5545_4E43;
    /// Where [`VERSION`] is in the BAR.
    pub const VERSION_OFFSET: u32 = 0x0004;
    /// [`VERSION`] at power-on, with 0 in the fields that the board fills in.
    pub const VERSION_RESET: u32 = 0x0001_0001;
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
    /// Where [`MEMORY`] is in the BAR.
    pub const MEMORY_OFFSET: u32 = 0x0014;
    /// [`MEMORY`] at power-on, with 0 in the fields that the board fills in.
    pub const MEMORY_RESET: u32 = 0x0000_0000;
    /// Where [`BUILD`] is in the BAR.
    pub const BUILD_OFFSET: u32 = 0x0018;
    /// [`BUILD`] at power-on, with 0 in the fields that the board fills in.
    pub const BUILD_RESET: u32 = 0x0000_0000;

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

        /// The size of the core's memory.
        pub fn memory(&self) -> crate::Ro<'a, B, MEMORY::Register> {
            crate::Ro::at(self.0, MEMORY_OFFSET)
        }

        /// Which build of the hardware this is.
        pub fn build(&self) -> crate::Ro<'a, B, BUILD::Register> {
            crate::Ro::at(self.0, BUILD_OFFSET)
        }
    }
}

/// Reset and health. Works with no firmware running.
pub mod control {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// Stops all DMA, empties the datapath and restarts the firmware that is loaded, whatever state it is in. It disturbs neither the boot ROM, a trial's deadline nor a flash operation. A function-level reset does the same.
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
            /// The boot ROM is running. Meanwhile the host's writes to the `flash` and `otp` blocks and to the flash page are ignored.
            BOOTING OFFSET(4) NUMBITS(1) [],
            /// The core has stopped; `STOP` says why. DMA has ended, and every vector has been raised.
            STOPPED OFFSET(5) NUMBITS(1) [],
        ],
        /// The host interface of the running firmware. Valid while `READY` is set.
        pub INTERFACE [
            /// Rises when commands or fields are added.
            MINOR OFFSET(0) NUMBITS(16) [],
            /// Rises when a driver for the old interface would go wrong.
            MAJOR OFFSET(16) NUMBITS(16) [],
        ],
        /// The last time that the card stopped by itself.
        pub STOP [
            /// 0: it never has. 1: the program asked, after a panic or a trap, or as the boot ROM found no image. 2: the watchdog. 3: the core accessed an address that it may not, or gave an impossible command. 4: a DMA fault.
            CAUSE OFFSET(0) NUMBITS(3) [],
            /// How often it has. Wraps.
            COUNT OFFSET(16) NUMBITS(16) [],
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
    /// Where [`STOP`] is in the BAR.
    pub const STOP_OFFSET: u32 = 0x004C;
    /// [`STOP`] at power-on, with 0 in the fields that the board fills in.
    pub const STOP_RESET: u32 = 0x0000_0000;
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
        /// Stops all DMA, empties the datapath and restarts the firmware that is loaded, whatever state it is in. It disturbs neither the boot ROM, a trial's deadline nor a flash operation. A function-level reset does the same.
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

        /// The last time that the card stopped by itself.
        pub fn stop(&self) -> crate::Ro<'a, B, STOP::Register> {
            crate::Ro::at(self.0, STOP_OFFSET)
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
            /// The length of the IPv4 subnet's prefix.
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
        /// The IPv4 router for addresses outside the subnet.
        pub GATEWAY [
            /// As a big-endian number. With 0, every address is taken to be on the link.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The port's VLAN. Its tag, with priority 0, is added to each frame that goes to the wire and stripped from each that comes; frames of any other VLAN, or of none, are dropped. The MTU does not count it.
        pub VLAN [
            /// 0 for no tag: frames then pass as they are.
            ID OFFSET(0) NUMBITS(12) [],
        ],
        /// Frames from the wire that were dropped as shorter than an Ethernet header, over the MTU, damaged or of another VLAN.
        pub DISCARDS [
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
    /// Where [`GATEWAY`] is in the BAR.
    pub const GATEWAY_OFFSET: u32 = 0x00D8;
    /// [`GATEWAY`] at power-on, with 0 in the fields that the board fills in.
    pub const GATEWAY_RESET: u32 = 0x0000_0000;
    /// Where [`VLAN`] is in the BAR.
    pub const VLAN_OFFSET: u32 = 0x00DC;
    /// [`VLAN`] at power-on, with 0 in the fields that the board fills in.
    pub const VLAN_RESET: u32 = 0x0000_0000;
    /// Where [`DISCARDS`] is in the BAR.
    pub const DISCARDS_OFFSET: u32 = 0x00E0;
    /// [`DISCARDS`] at power-on, with 0 in the fields that the board fills in.
    pub const DISCARDS_RESET: u32 = 0x0000_0000;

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

        /// The IPv4 router for addresses outside the subnet.
        pub fn gateway(&self) -> crate::Rw<'a, B, GATEWAY::Register> {
            crate::Rw::at(self.0, GATEWAY_OFFSET)
        }

        /// The port's VLAN. Its tag, with priority 0, is added to each frame that goes to the wire and stripped from each that comes; frames of any other VLAN, or of none, are dropped. The MTU does not count it.
        pub fn vlan(&self) -> crate::Rw<'a, B, VLAN::Register> {
            crate::Rw::at(self.0, VLAN_OFFSET)
        }

        /// Frames from the wire that were dropped as shorter than an Ethernet header, over the MTU, damaged or of another VLAN.
        pub fn discards(&self) -> crate::Ro<'a, B, DISCARDS::Register> {
            crate::Ro::at(self.0, DISCARDS_OFFSET)
        }
    }
}

/// The transport's parameters. The card only stores them: the driver hands them to whichever firmware runs the transport.
pub mod param {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// The most that may be in flight to one peer.
        pub WINDOW [
            /// In bytes.
            BYTES OFFSET(0) NUMBITS(32) [],
        ],
        /// The retransmission timeout until a round trip has been measured.
        pub INITIAL_TIMEOUT [
            /// In nanoseconds.
            NS OFFSET(0) NUMBITS(32) [],
        ],
        /// The shortest retransmission timeout. Tail-loss probes may go sooner.
        pub MIN_TIMEOUT [
            /// In nanoseconds.
            NS OFFSET(0) NUMBITS(32) [],
        ],
        /// The longest that an ACK is held back to cover more packets.
        pub ACK_DELAY [
            /// In nanoseconds.
            NS OFFSET(0) NUMBITS(32) [],
        ],
        /// An ACK goes at once when this much is unacknowledged. Up to 256 KiB, it is also what a context sends before the next takes its turn.
        pub ACK_BYTES [
            /// In bytes.
            BYTES OFFSET(0) NUMBITS(32) [],
        ],
        /// How many entropy values to spray over.
        pub PATHS [
            /// A power of two.
            COUNT OFFSET(0) NUMBITS(16) [],
        ],
        /// The DSCP of the packets sent.
        pub DSCP [
            /// Of data packets.
            DATA OFFSET(0) NUMBITS(6) [],
            /// Of ACKs, NACKs and control packets.
            CONTROL OFFSET(8) NUMBITS(6) [],
            /// That switches give to a packet which they have trimmed.
            TRIMMED OFFSET(16) NUMBITS(6) [],
            /// The same, at the last switch.
            TRIMMED_LAST_HOP OFFSET(24) NUMBITS(6) [],
        ],
        /// How long a new image has to be confirmed. The boot ROM reads it.
        pub TRIAL_DEADLINE [
            /// In milliseconds.
            MS OFFSET(0) NUMBITS(32) [],
        ],
        /// How the transport meets congestion.
        pub CONGESTION [
            /// 0: none. 1: NSCC. 2: RCCC.
            ALGORITHM OFFSET(0) NUMBITS(2) [],
            /// 0: oblivious. 1: bitmap. 2: REPS. 3: mixed.
            PATH_SELECTION OFFSET(4) NUMBITS(2) [],
        ],
        /// The round trip of the fabric when it is idle.
        pub BASE_ROUND_TRIP [
            /// In nanoseconds; 0 has it measured.
            NS OFFSET(0) NUMBITS(32) [],
        ],
    }

    /// Where [`WINDOW`] is in the BAR.
    pub const WINDOW_OFFSET: u32 = 0x0100;
    /// [`WINDOW`] at power-on, with 0 in the fields that the board fills in.
    pub const WINDOW_RESET: u32 = 0x0008_0000;
    /// Where [`INITIAL_TIMEOUT`] is in the BAR.
    pub const INITIAL_TIMEOUT_OFFSET: u32 = 0x0104;
    /// [`INITIAL_TIMEOUT`] at power-on, with 0 in the fields that the board fills in.
    pub const INITIAL_TIMEOUT_RESET: u32 = 0x0003_0D40;
    /// Where [`MIN_TIMEOUT`] is in the BAR.
    pub const MIN_TIMEOUT_OFFSET: u32 = 0x0108;
    /// [`MIN_TIMEOUT`] at power-on, with 0 in the fields that the board fills in.
    pub const MIN_TIMEOUT_RESET: u32 = 0x0000_C350;
    /// Where [`ACK_DELAY`] is in the BAR.
    pub const ACK_DELAY_OFFSET: u32 = 0x010C;
    /// [`ACK_DELAY`] at power-on, with 0 in the fields that the board fills in.
    pub const ACK_DELAY_RESET: u32 = 0x0000_3E80;
    /// Where [`ACK_BYTES`] is in the BAR.
    pub const ACK_BYTES_OFFSET: u32 = 0x0110;
    /// [`ACK_BYTES`] at power-on, with 0 in the fields that the board fills in.
    pub const ACK_BYTES_RESET: u32 = 0x0000_8000;
    /// Where [`PATHS`] is in the BAR.
    pub const PATHS_OFFSET: u32 = 0x0114;
    /// [`PATHS`] at power-on, with 0 in the fields that the board fills in.
    pub const PATHS_RESET: u32 = 0x0000_0100;
    /// Where [`DSCP`] is in the BAR.
    pub const DSCP_OFFSET: u32 = 0x0118;
    /// [`DSCP`] at power-on, with 0 in the fields that the board fills in.
    pub const DSCP_RESET: u32 = 0x0F0B_0000;
    /// Where [`TRIAL_DEADLINE`] is in the BAR.
    pub const TRIAL_DEADLINE_OFFSET: u32 = 0x011C;
    /// [`TRIAL_DEADLINE`] at power-on, with 0 in the fields that the board fills in.
    pub const TRIAL_DEADLINE_RESET: u32 = 0x0001_D4C0;
    /// Where [`CONGESTION`] is in the BAR.
    pub const CONGESTION_OFFSET: u32 = 0x0120;
    /// [`CONGESTION`] at power-on, with 0 in the fields that the board fills in.
    pub const CONGESTION_RESET: u32 = 0x0000_0031;
    /// Where [`BASE_ROUND_TRIP`] is in the BAR.
    pub const BASE_ROUND_TRIP_OFFSET: u32 = 0x0124;
    /// [`BASE_ROUND_TRIP`] at power-on, with 0 in the fields that the board fills in.
    pub const BASE_ROUND_TRIP_RESET: u32 = 0x0000_0000;

    /// The `param` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// The most that may be in flight to one peer.
        pub fn window(&self) -> crate::Rw<'a, B, WINDOW::Register> {
            crate::Rw::at(self.0, WINDOW_OFFSET)
        }

        /// The retransmission timeout until a round trip has been measured.
        pub fn initial_timeout(&self) -> crate::Rw<'a, B, INITIAL_TIMEOUT::Register> {
            crate::Rw::at(self.0, INITIAL_TIMEOUT_OFFSET)
        }

        /// The shortest retransmission timeout. Tail-loss probes may go sooner.
        pub fn min_timeout(&self) -> crate::Rw<'a, B, MIN_TIMEOUT::Register> {
            crate::Rw::at(self.0, MIN_TIMEOUT_OFFSET)
        }

        /// The longest that an ACK is held back to cover more packets.
        pub fn ack_delay(&self) -> crate::Rw<'a, B, ACK_DELAY::Register> {
            crate::Rw::at(self.0, ACK_DELAY_OFFSET)
        }

        /// An ACK goes at once when this much is unacknowledged. Up to 256 KiB, it is also what a context sends before the next takes its turn.
        pub fn ack_bytes(&self) -> crate::Rw<'a, B, ACK_BYTES::Register> {
            crate::Rw::at(self.0, ACK_BYTES_OFFSET)
        }

        /// How many entropy values to spray over.
        pub fn paths(&self) -> crate::Rw<'a, B, PATHS::Register> {
            crate::Rw::at(self.0, PATHS_OFFSET)
        }

        /// The DSCP of the packets sent.
        pub fn dscp(&self) -> crate::Rw<'a, B, DSCP::Register> {
            crate::Rw::at(self.0, DSCP_OFFSET)
        }

        /// How long a new image has to be confirmed. The boot ROM reads it.
        pub fn trial_deadline(&self) -> crate::Rw<'a, B, TRIAL_DEADLINE::Register> {
            crate::Rw::at(self.0, TRIAL_DEADLINE_OFFSET)
        }

        /// How the transport meets congestion.
        pub fn congestion(&self) -> crate::Rw<'a, B, CONGESTION::Register> {
            crate::Rw::at(self.0, CONGESTION_OFFSET)
        }

        /// The round trip of the fabric when it is idle.
        pub fn base_round_trip(&self) -> crate::Rw<'a, B, BASE_ROUND_TRIP::Register> {
            crate::Rw::at(self.0, BASE_ROUND_TRIP_OFFSET)
        }
    }
}

/// The port's IPv6 settings. A port speaks one version of IP: while it has an address here, its IPv4 settings are not used. The card only stores them, for the firmware.
pub mod ipv6 {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// The address. All zeros when none is set.
        pub ADDRESS_0 [
            /// Bytes 0 to 3, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The address.
        pub ADDRESS_1 [
            /// Bytes 4 to 7, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The address.
        pub ADDRESS_2 [
            /// Bytes 8 to 11, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The address.
        pub ADDRESS_3 [
            /// Bytes 12 to 15, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The router for addresses outside the subnet. With all zeros, every address is taken to be on the link.
        pub GATEWAY_0 [
            /// Bytes 0 to 3, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The router for addresses outside the subnet.
        pub GATEWAY_1 [
            /// Bytes 4 to 7, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The router for addresses outside the subnet.
        pub GATEWAY_2 [
            /// Bytes 8 to 11, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The router for addresses outside the subnet.
        pub GATEWAY_3 [
            /// Bytes 12 to 15, as a big-endian number.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The subnet.
        pub PREFIX [
            /// The length of its prefix.
            LEN OFFSET(0) NUMBITS(8) [],
        ],
    }

    /// Where [`ADDRESS_0`] is in the BAR.
    pub const ADDRESS_0_OFFSET: u32 = 0x0150;
    /// [`ADDRESS_0`] at power-on, with 0 in the fields that the board fills in.
    pub const ADDRESS_0_RESET: u32 = 0x0000_0000;
    /// Where [`ADDRESS_1`] is in the BAR.
    pub const ADDRESS_1_OFFSET: u32 = 0x0154;
    /// [`ADDRESS_1`] at power-on, with 0 in the fields that the board fills in.
    pub const ADDRESS_1_RESET: u32 = 0x0000_0000;
    /// Where [`ADDRESS_2`] is in the BAR.
    pub const ADDRESS_2_OFFSET: u32 = 0x0158;
    /// [`ADDRESS_2`] at power-on, with 0 in the fields that the board fills in.
    pub const ADDRESS_2_RESET: u32 = 0x0000_0000;
    /// Where [`ADDRESS_3`] is in the BAR.
    pub const ADDRESS_3_OFFSET: u32 = 0x015C;
    /// [`ADDRESS_3`] at power-on, with 0 in the fields that the board fills in.
    pub const ADDRESS_3_RESET: u32 = 0x0000_0000;
    /// Where [`GATEWAY_0`] is in the BAR.
    pub const GATEWAY_0_OFFSET: u32 = 0x0160;
    /// [`GATEWAY_0`] at power-on, with 0 in the fields that the board fills in.
    pub const GATEWAY_0_RESET: u32 = 0x0000_0000;
    /// Where [`GATEWAY_1`] is in the BAR.
    pub const GATEWAY_1_OFFSET: u32 = 0x0164;
    /// [`GATEWAY_1`] at power-on, with 0 in the fields that the board fills in.
    pub const GATEWAY_1_RESET: u32 = 0x0000_0000;
    /// Where [`GATEWAY_2`] is in the BAR.
    pub const GATEWAY_2_OFFSET: u32 = 0x0168;
    /// [`GATEWAY_2`] at power-on, with 0 in the fields that the board fills in.
    pub const GATEWAY_2_RESET: u32 = 0x0000_0000;
    /// Where [`GATEWAY_3`] is in the BAR.
    pub const GATEWAY_3_OFFSET: u32 = 0x016C;
    /// [`GATEWAY_3`] at power-on, with 0 in the fields that the board fills in.
    pub const GATEWAY_3_RESET: u32 = 0x0000_0000;
    /// Where [`PREFIX`] is in the BAR.
    pub const PREFIX_OFFSET: u32 = 0x0170;
    /// [`PREFIX`] at power-on, with 0 in the fields that the board fills in.
    pub const PREFIX_RESET: u32 = 0x0000_0000;

    /// The `ipv6` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// The address. All zeros when none is set.
        pub fn address_0(&self) -> crate::Rw<'a, B, ADDRESS_0::Register> {
            crate::Rw::at(self.0, ADDRESS_0_OFFSET)
        }

        /// The address.
        pub fn address_1(&self) -> crate::Rw<'a, B, ADDRESS_1::Register> {
            crate::Rw::at(self.0, ADDRESS_1_OFFSET)
        }

        /// The address.
        pub fn address_2(&self) -> crate::Rw<'a, B, ADDRESS_2::Register> {
            crate::Rw::at(self.0, ADDRESS_2_OFFSET)
        }

        /// The address.
        pub fn address_3(&self) -> crate::Rw<'a, B, ADDRESS_3::Register> {
            crate::Rw::at(self.0, ADDRESS_3_OFFSET)
        }

        /// The router for addresses outside the subnet. With all zeros, every address is taken to be on the link.
        pub fn gateway_0(&self) -> crate::Rw<'a, B, GATEWAY_0::Register> {
            crate::Rw::at(self.0, GATEWAY_0_OFFSET)
        }

        /// The router for addresses outside the subnet.
        pub fn gateway_1(&self) -> crate::Rw<'a, B, GATEWAY_1::Register> {
            crate::Rw::at(self.0, GATEWAY_1_OFFSET)
        }

        /// The router for addresses outside the subnet.
        pub fn gateway_2(&self) -> crate::Rw<'a, B, GATEWAY_2::Register> {
            crate::Rw::at(self.0, GATEWAY_2_OFFSET)
        }

        /// The router for addresses outside the subnet.
        pub fn gateway_3(&self) -> crate::Rw<'a, B, GATEWAY_3::Register> {
            crate::Rw::at(self.0, GATEWAY_3_OFFSET)
        }

        /// The subnet.
        pub fn prefix(&self) -> crate::Rw<'a, B, PREFIX::Register> {
            crate::Rw::at(self.0, PREFIX_OFFSET)
        }
    }
}

/// Which image runs. A trial lives only here, so a loss of power ends it.
pub mod boot {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// Resets the card, ends any trial and runs the boot ROM, whatever state the card is in.
        pub REBOOT [
            /// What to boot. 0: the confirmed image. 1, 2: slot A or B, on trial unless it holds the confirmed image. 3: the recovery image.
            SLOT OFFSET(0) NUMBITS(2) [],
            /// Any value but 0xB007 does nothing.
            KEY OFFSET(16) NUMBITS(16) [],
        ],
        /// Why the boot ROM last ran.
        pub CAUSE [
            /// 0: power-on. 1: the host asked. 2: a trial's deadline passed. 3: the card stopped during a trial, for any cause in `control.STOP`.
            REASON OFFSET(0) NUMBITS(2) [],
            /// `REBOOT.SLOT` if the host asked, else 0.
            SLOT OFFSET(4) NUMBITS(2) [],
            /// Reboots since power-on. Wraps.
            COUNT OFFSET(16) NUMBITS(16) [],
        ],
        /// What the boot ROM launched.
        pub STATE [
            /// 0: nothing yet. 1: slot A. 2: slot B. 3: the recovery image.
            SLOT OFFSET(0) NUMBITS(2) [],
            /// The card reboots if it stops, or when `TRIAL_LEFT` runs out.
            ON_TRIAL OFFSET(2) NUMBITS(1) [],
        ],
        /// What is left of the trial.
        pub TRIAL_LEFT [
            /// In milliseconds; 0 outside a trial.
            MS OFFSET(0) NUMBITS(32) [],
        ],
        /// Ends the trial, and programs the word of write-once storage that the boot ROM staged. Outside a trial it does nothing.
        pub CONFIRM [
            /// Any value but 0xC0F1 does nothing.
            KEY OFFSET(16) NUMBITS(16) [],
        ],
    }

    /// Where [`REBOOT`] is in the BAR.
    pub const REBOOT_OFFSET: u32 = 0x0180;
    /// [`REBOOT`] at power-on, with 0 in the fields that the board fills in.
    pub const REBOOT_RESET: u32 = 0x0000_0000;
    /// Where [`CAUSE`] is in the BAR.
    pub const CAUSE_OFFSET: u32 = 0x0184;
    /// [`CAUSE`] at power-on, with 0 in the fields that the board fills in.
    pub const CAUSE_RESET: u32 = 0x0000_0000;
    /// Where [`STATE`] is in the BAR.
    pub const STATE_OFFSET: u32 = 0x0188;
    /// [`STATE`] at power-on, with 0 in the fields that the board fills in.
    pub const STATE_RESET: u32 = 0x0000_0000;
    /// Where [`TRIAL_LEFT`] is in the BAR.
    pub const TRIAL_LEFT_OFFSET: u32 = 0x018C;
    /// [`TRIAL_LEFT`] at power-on, with 0 in the fields that the board fills in.
    pub const TRIAL_LEFT_RESET: u32 = 0x0000_0000;
    /// Where [`CONFIRM`] is in the BAR.
    pub const CONFIRM_OFFSET: u32 = 0x0190;
    /// [`CONFIRM`] at power-on, with 0 in the fields that the board fills in.
    pub const CONFIRM_RESET: u32 = 0x0000_0000;

    /// The `boot` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// Resets the card, ends any trial and runs the boot ROM, whatever state the card is in.
        pub fn reboot(&self) -> crate::Wo<'a, B, REBOOT::Register> {
            crate::Wo::at(self.0, REBOOT_OFFSET)
        }

        /// Why the boot ROM last ran.
        pub fn cause(&self) -> crate::Ro<'a, B, CAUSE::Register> {
            crate::Ro::at(self.0, CAUSE_OFFSET)
        }

        /// What the boot ROM launched.
        pub fn state(&self) -> crate::Ro<'a, B, STATE::Register> {
            crate::Ro::at(self.0, STATE_OFFSET)
        }

        /// What is left of the trial.
        pub fn trial_left(&self) -> crate::Ro<'a, B, TRIAL_LEFT::Register> {
            crate::Ro::at(self.0, TRIAL_LEFT_OFFSET)
        }

        /// Ends the trial, and programs the word of write-once storage that the boot ROM staged. Outside a trial it does nothing.
        pub fn confirm(&self) -> crate::Wo<'a, B, CONFIRM::Register> {
            crate::Wo::at(self.0, CONFIRM_OFFSET)
        }
    }
}

/// The NOR flash: 256-byte pages, 4 KiB sectors. Programming only clears bits, and erasing sets a whole sector's. The first 256 KiB cannot be changed. Works with no firmware running, and the firmware cannot reach it.
pub mod flash {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// Starts an operation, unless one is under way.
        pub COMMAND [
            /// 1: read a page into the flash page. 2: program a page from it. 3: erase a sector.
            OPERATION OFFSET(0) NUMBITS(2) [],
            /// The page's number. An erase takes the sector that holds it.
            PAGE OFFSET(8) NUMBITS(16) [],
            /// Any value but 0xF1 does nothing.
            KEY OFFSET(24) NUMBITS(8) [],
        ],
        /// How the last operation stands.
        pub STATUS [
            /// It is under way. Meanwhile the flash page reads as zero and ignores writes.
            BUSY OFFSET(0) NUMBITS(1) [],
            /// It was not carried out: its page is protected, or past the end.
            REFUSED OFFSET(1) NUMBITS(1) [],
        ],
        /// The size of the flash.
        pub SIZE [
            /// In bytes.
            BYTES OFFSET(0) NUMBITS(32) [],
        ],
    }

    /// Where [`COMMAND`] is in the BAR.
    pub const COMMAND_OFFSET: u32 = 0x01C0;
    /// [`COMMAND`] at power-on, with 0 in the fields that the board fills in.
    pub const COMMAND_RESET: u32 = 0x0000_0000;
    /// Where [`STATUS`] is in the BAR.
    pub const STATUS_OFFSET: u32 = 0x01C4;
    /// [`STATUS`] at power-on, with 0 in the fields that the board fills in.
    pub const STATUS_RESET: u32 = 0x0000_0000;
    /// Where [`SIZE`] is in the BAR.
    pub const SIZE_OFFSET: u32 = 0x01C8;
    /// [`SIZE`] at power-on, with 0 in the fields that the board fills in.
    pub const SIZE_RESET: u32 = 0x0000_0000;

    /// The `flash` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// Starts an operation, unless one is under way.
        pub fn command(&self) -> crate::Wo<'a, B, COMMAND::Register> {
            crate::Wo::at(self.0, COMMAND_OFFSET)
        }

        /// How the last operation stands.
        pub fn status(&self) -> crate::Ro<'a, B, STATUS::Register> {
            crate::Ro::at(self.0, STATUS_OFFSET)
        }

        /// The size of the flash.
        pub fn size(&self) -> crate::Ro<'a, B, SIZE::Register> {
            crate::Ro::at(self.0, SIZE_OFFSET)
        }
    }
}

/// Programs the write-once storage, whose bits can only be set. Word 0 is never changed. Once bit 0 of word 1 is set, only the boot ROM and `boot.CONFIRM` can program it.
pub mod otp {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// The bits to set.
        pub VALUE [
            /// Any value.
            BITS OFFSET(0) NUMBITS(32) [],
        ],
        /// Sets the bits of `VALUE` in a word, at once.
        pub PROGRAM [
            /// Which word.
            WORD OFFSET(0) NUMBITS(6) [],
            /// Any value but 0xF05E does nothing.
            KEY OFFSET(16) NUMBITS(16) [],
        ],
    }

    /// Where [`VALUE`] is in the BAR.
    pub const VALUE_OFFSET: u32 = 0x0200;
    /// [`VALUE`] at power-on, with 0 in the fields that the board fills in.
    pub const VALUE_RESET: u32 = 0x0000_0000;
    /// Where [`PROGRAM`] is in the BAR.
    pub const PROGRAM_OFFSET: u32 = 0x0204;
    /// [`PROGRAM`] at power-on, with 0 in the fields that the board fills in.
    pub const PROGRAM_RESET: u32 = 0x0000_0000;

    /// The `otp` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// The bits to set.
        pub fn value(&self) -> crate::Rw<'a, B, VALUE::Register> {
            crate::Rw::at(self.0, VALUE_OFFSET)
        }

        /// Sets the bits of `VALUE` in a word, at once.
        pub fn program(&self) -> crate::Wo<'a, B, PROGRAM::Register> {
            crate::Wo::at(self.0, PROGRAM_OFFSET)
        }
    }
}

/// Encryption. Each job that has keys has a secure domain, which its JobID names on the wire. The datapath drops a request whose JobID is not its domain's, and one in clear whose job has keys, in both directions. A reset wipes every key and ends the lease. A card without encryption reads as zero here.
pub mod tss {
    use crate::Bus;

    tock_registers::register_bitfields! {
        u32,
        /// How many secure domains the datapath has room for.
        pub DOMAINS [
            /// 0 if it cannot encrypt.
            COUNT OFFSET(0) NUMBITS(8) [],
        ],
        /// The state of the cipher.
        pub STATUS [
            /// The lease has a number left. Without one, nothing is sent in any domain.
            HAS_COUNTS OFFSET(0) NUMBITS(1) [],
            /// The last `COMMAND` found no free domain, and changed nothing.
            FULL OFFSET(1) NUMBITS(1) [],
        ],
        /// The first number of the next lease.
        pub LEASE_LOW [
            /// Bits 31 to 0.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// Lets the datapath give its encrypted packets, of all domains, the 2^48 numbers from this one on. It never goes back to a lower one.
        pub LEASE_HIGH [
            /// Bits 63 to 32.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// Gives a job the keys in `tss_keys`, in place of any that it had, and wipes them there. With neither key, its domain ends.
        pub COMMAND [
            /// The JobID.
            JOB OFFSET(0) NUMBITS(24) [],
            /// It has key 0.
            HAS_KEY_0 OFFSET(24) NUMBITS(1) [],
            /// It has key 1.
            HAS_KEY_1 OFFSET(25) NUMBITS(1) [],
            /// Which key it sends with.
            SENDS OFFSET(26) NUMBITS(1) [],
        ],
    }

    /// Where [`DOMAINS`] is in the BAR.
    pub const DOMAINS_OFFSET: u32 = 0x0240;
    /// [`DOMAINS`] at power-on, with 0 in the fields that the board fills in.
    pub const DOMAINS_RESET: u32 = 0x0000_0000;
    /// Where [`STATUS`] is in the BAR.
    pub const STATUS_OFFSET: u32 = 0x0244;
    /// [`STATUS`] at power-on, with 0 in the fields that the board fills in.
    pub const STATUS_RESET: u32 = 0x0000_0000;
    /// Where [`LEASE_LOW`] is in the BAR.
    pub const LEASE_LOW_OFFSET: u32 = 0x0248;
    /// [`LEASE_LOW`] at power-on, with 0 in the fields that the board fills in.
    pub const LEASE_LOW_RESET: u32 = 0x0000_0000;
    /// Where [`LEASE_HIGH`] is in the BAR.
    pub const LEASE_HIGH_OFFSET: u32 = 0x024C;
    /// [`LEASE_HIGH`] at power-on, with 0 in the fields that the board fills in.
    pub const LEASE_HIGH_RESET: u32 = 0x0000_0000;
    /// Where [`COMMAND`] is in the BAR.
    pub const COMMAND_OFFSET: u32 = 0x0250;
    /// [`COMMAND`] at power-on, with 0 in the fields that the board fills in.
    pub const COMMAND_RESET: u32 = 0x0000_0000;

    /// The `tss` registers of one card.
    pub struct Block<'a, B: ?Sized>(pub(super) &'a B);

    impl<'a, B: Bus + ?Sized> Block<'a, B> {
        /// How many secure domains the datapath has room for.
        pub fn domains(&self) -> crate::Ro<'a, B, DOMAINS::Register> {
            crate::Ro::at(self.0, DOMAINS_OFFSET)
        }

        /// The state of the cipher.
        pub fn status(&self) -> crate::Ro<'a, B, STATUS::Register> {
            crate::Ro::at(self.0, STATUS_OFFSET)
        }

        /// The first number of the next lease.
        pub fn lease_low(&self) -> crate::Wo<'a, B, LEASE_LOW::Register> {
            crate::Wo::at(self.0, LEASE_LOW_OFFSET)
        }

        /// Lets the datapath give its encrypted packets, of all domains, the 2^48 numbers from this one on. It never goes back to a lower one.
        pub fn lease_high(&self) -> crate::Wo<'a, B, LEASE_HIGH::Register> {
            crate::Wo::at(self.0, LEASE_HIGH_OFFSET)
        }

        /// Gives a job the keys in `tss_keys`, in place of any that it had, and wipes them there. With neither key, its domain ends.
        pub fn command(&self) -> crate::Wo<'a, B, COMMAND::Register> {
            crate::Wo::at(self.0, COMMAND_OFFSET)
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

/// The page that a flash operation reads or programs, as little-endian words. It outlasts a reset.
pub mod flash_page {
    /// Where it starts.
    pub const OFFSET: u32 = 0x0000_0800;
    /// Its size.
    pub const BYTES: u32 = 256;
}

/// The write-once storage. It outlasts a loss of power.
pub mod otp_words {
    /// Where it starts.
    pub const OFFSET: u32 = 0x0000_0900;
    /// Its size.
    pub const BYTES: u32 = 256;
}

/// Key 0 and then key 1 for the next `tss.COMMAND`, as little-endian words. It reads as zero, to the core too.
pub mod tss_keys {
    /// Where it starts.
    pub const OFFSET: u32 = 0x0000_0A00;
    /// Its size.
    pub const BYTES: u32 = 64;
}

/// For each secure domain, from number 1 on: its JobID plus one, or 0 while it is free.
pub mod tss_jobs {
    /// Where it starts.
    pub const OFFSET: u32 = 0x0000_0C00;
    /// Its size.
    pub const BYTES: u32 = 1024;
}

/// The core's retained memory: the boot report, the crash record, the counters and the log. It outlasts resets and reboots.
pub mod retained {
    /// Where it starts.
    pub const OFFSET: u32 = 0x0000_4000;
    /// Its size.
    pub const BYTES: u32 = 8192;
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

    /// The transport's parameters. The card only stores them: the driver hands them to whichever firmware runs the transport.
    pub fn param(&self) -> param::Block<'a, B> {
        param::Block(self.bus)
    }

    /// The port's IPv6 settings. A port speaks one version of IP: while it has an address here, its IPv4 settings are not used. The card only stores them, for the firmware.
    pub fn ipv6(&self) -> ipv6::Block<'a, B> {
        ipv6::Block(self.bus)
    }

    /// Which image runs. A trial lives only here, so a loss of power ends it.
    pub fn boot(&self) -> boot::Block<'a, B> {
        boot::Block(self.bus)
    }

    /// The NOR flash: 256-byte pages, 4 KiB sectors. Programming only clears bits, and erasing sets a whole sector's. The first 256 KiB cannot be changed. Works with no firmware running, and the firmware cannot reach it.
    pub fn flash(&self) -> flash::Block<'a, B> {
        flash::Block(self.bus)
    }

    /// Programs the write-once storage, whose bits can only be set. Word 0 is never changed. Once bit 0 of word 1 is set, only the boot ROM and `boot.CONFIRM` can program it.
    pub fn otp(&self) -> otp::Block<'a, B> {
        otp::Block(self.bus)
    }

    /// Encryption. Each job that has keys has a secure domain, which its JobID names on the wire. The datapath drops a request whose JobID is not its domain's, and one in clear whose job has keys, in both directions. A reset wipes every key and ends the lease. A card without encryption reads as zero here.
    pub fn tss(&self) -> tss::Block<'a, B> {
        tss::Block(self.bus)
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
        description: "Tells a uenic card from anything else.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "ASCII `UENC`." }],
    },
    RegisterInfo {
        name: "identity.version",
        offset: identity::VERSION_OFFSET,
        reset: identity::VERSION_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "The version of this register map.",
        fields: &[
            FieldInfo {
                name: "minor",
                low_bit: 0,
                bits: 16,
                description: "Rises when registers are added.",
            },
            FieldInfo {
                name: "major",
                low_bit: 16,
                bits: 16,
                description: "Rises when a driver for the old map would go wrong.",
            },
        ],
    },
    RegisterInfo {
        name: "identity.board",
        offset: identity::BOARD_OFFSET,
        reset: identity::BOARD_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "Which board this is.",
        fields: &[FieldInfo {
            name: "id",
            low_bit: 0,
            bits: 32,
            description: "Word 0 of the write-once storage. 1 is the simulator.",
        }],
    },
    RegisterInfo {
        name: "identity.capabilities",
        offset: identity::CAPABILITIES_OFFSET,
        reset: identity::CAPABILITIES_RESET,
        readable: 0x0000_0FFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "What the hardware offers.",
        fields: &[
            FieldInfo { name: "vectors", low_bit: 0, bits: 8, description: "MSI-X vectors." },
            FieldInfo {
                name: "crc",
                low_bit: 8,
                bits: 1,
                description: "The datapath adds and checks the CRC-32C trailer.",
            },
            FieldInfo {
                name: "vlan",
                low_bit: 9,
                bits: 1,
                description: "The port adds and strips a VLAN tag.",
            },
            FieldInfo {
                name: "mirror",
                low_bit: 10,
                bits: 1,
                description: "The port can show the firmware the frames that it sends, for a capture.",
            },
            FieldInfo {
                name: "ipv6",
                low_bit: 11,
                bits: 1,
                description: "The datapath adds and checks the trailer over IPv6 too, and the `ipv6` block is there.",
            },
        ],
    },
    RegisterInfo {
        name: "identity.scratch",
        offset: identity::SCRATCH_OFFSET,
        reset: identity::SCRATCH_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: false,
        description: "Holds what was written, to prove that the bus works.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "Any value." }],
    },
    RegisterInfo {
        name: "identity.memory",
        offset: identity::MEMORY_OFFSET,
        reset: identity::MEMORY_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "The size of the core's memory.",
        fields: &[FieldInfo { name: "bytes", low_bit: 0, bits: 32, description: "In bytes." }],
    },
    RegisterInfo {
        name: "identity.build",
        offset: identity::BUILD_OFFSET,
        reset: identity::BUILD_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "Which build of the hardware this is.",
        fields: &[FieldInfo {
            name: "hash",
            low_bit: 0,
            bits: 32,
            description: "The first 32 bits of its source's hash; 0 in the simulator.",
        }],
    },
    RegisterInfo {
        name: "control.reset",
        offset: control::RESET_OFFSET,
        reset: control::RESET_RESET,
        readable: 0x0000_0000,
        writable: 0x0000_0001,
        sticky: false,
        description: "Stops all DMA, empties the datapath and restarts the firmware that is loaded, whatever state it is in. It disturbs neither the boot ROM, a trial's deadline nor a flash operation. A function-level reset does the same.",
        fields: &[FieldInfo {
            name: "request",
            low_bit: 0,
            bits: 1,
            description: "Write 1 to reset.",
        }],
    },
    RegisterInfo {
        name: "control.status",
        offset: control::STATUS_OFFSET,
        reset: control::STATUS_RESET,
        readable: 0x0000_003F,
        writable: 0x0000_0000,
        sticky: false,
        description: "The state of the card.",
        fields: &[
            FieldInfo {
                name: "resetting",
                low_bit: 0,
                bits: 1,
                description: "A reset is under way; DMA has stopped once this clears.",
            },
            FieldInfo {
                name: "ready",
                low_bit: 1,
                bits: 1,
                description: "The firmware has started and serves the admin queue.",
            },
            FieldInfo {
                name: "dma_fault",
                low_bit: 2,
                bits: 1,
                description: "A DMA access was refused. The card has stopped, and raised every vector, until a reset.",
            },
            FieldInfo { name: "link_up", low_bit: 3, bits: 1, description: "The port has a link." },
            FieldInfo {
                name: "booting",
                low_bit: 4,
                bits: 1,
                description: "The boot ROM is running. Meanwhile the host's writes to the `flash` and `otp` blocks and to the flash page are ignored.",
            },
            FieldInfo {
                name: "stopped",
                low_bit: 5,
                bits: 1,
                description: "The core has stopped; `STOP` says why. DMA has ended, and every vector has been raised.",
            },
        ],
    },
    RegisterInfo {
        name: "control.interface",
        offset: control::INTERFACE_OFFSET,
        reset: control::INTERFACE_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "The host interface of the running firmware. Valid while `READY` is set.",
        fields: &[
            FieldInfo {
                name: "minor",
                low_bit: 0,
                bits: 16,
                description: "Rises when commands or fields are added.",
            },
            FieldInfo {
                name: "major",
                low_bit: 16,
                bits: 16,
                description: "Rises when a driver for the old interface would go wrong.",
            },
        ],
    },
    RegisterInfo {
        name: "control.stop",
        offset: control::STOP_OFFSET,
        reset: control::STOP_RESET,
        readable: 0xFFFF_0007,
        writable: 0x0000_0000,
        sticky: true,
        description: "The last time that the card stopped by itself.",
        fields: &[
            FieldInfo {
                name: "cause",
                low_bit: 0,
                bits: 3,
                description: "0: it never has. 1: the program asked, after a panic or a trap, or as the boot ROM found no image. 2: the watchdog. 3: the core accessed an address that it may not, or gave an impossible command. 4: a DMA fault.",
            },
            FieldInfo {
                name: "count",
                low_bit: 16,
                bits: 16,
                description: "How often it has. Wraps.",
            },
        ],
    },
    RegisterInfo {
        name: "control.fault_address_low",
        offset: control::FAULT_ADDRESS_LOW_OFFSET,
        reset: control::FAULT_ADDRESS_LOW_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "The address behind `DMA_FAULT`.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "Bits 31 to 0." }],
    },
    RegisterInfo {
        name: "control.fault_address_high",
        offset: control::FAULT_ADDRESS_HIGH_OFFSET,
        reset: control::FAULT_ADDRESS_HIGH_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "The address behind `DMA_FAULT`.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "Bits 63 to 32." }],
    },
    RegisterInfo {
        name: "admin.address_low",
        offset: admin::ADDRESS_LOW_OFFSET,
        reset: admin::ADDRESS_LOW_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: false,
        description: "The IOVA of the admin block.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "Bits 31 to 0." }],
    },
    RegisterInfo {
        name: "admin.address_high",
        offset: admin::ADDRESS_HIGH_OFFSET,
        reset: admin::ADDRESS_HIGH_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: false,
        description: "The IOVA of the admin block.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "Bits 63 to 32." }],
    },
    RegisterInfo {
        name: "port.mac_low",
        offset: port::MAC_LOW_OFFSET,
        reset: port::MAC_LOW_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The MAC address.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Its last four bytes, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "port.mac_high",
        offset: port::MAC_HIGH_OFFSET,
        reset: port::MAC_HIGH_RESET,
        readable: 0x0000_FFFF,
        writable: 0x0000_FFFF,
        sticky: true,
        description: "The MAC address.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 16,
            description: "Its first two bytes, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "port.ipv4",
        offset: port::IPV4_OFFSET,
        reset: port::IPV4_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The IPv4 address.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "As a big-endian number; 0 when none is set.",
        }],
    },
    RegisterInfo {
        name: "port.link",
        offset: port::LINK_OFFSET,
        reset: port::LINK_RESET,
        readable: 0x003F_FFFF,
        writable: 0x003F_FFFF,
        sticky: true,
        description: "The link's settings.",
        fields: &[
            FieldInfo {
                name: "mtu",
                low_bit: 0,
                bits: 16,
                description: "The longest IP packet that the link carries, in bytes.",
            },
            FieldInfo {
                name: "prefix_len",
                low_bit: 16,
                bits: 6,
                description: "The length of the IPv4 subnet's prefix.",
            },
        ],
    },
    RegisterInfo {
        name: "port.speed",
        offset: port::SPEED_OFFSET,
        reset: port::SPEED_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: false,
        description: "The link's speed.",
        fields: &[FieldInfo {
            name: "mbps",
            low_bit: 0,
            bits: 32,
            description: "In megabits a second.",
        }],
    },
    RegisterInfo {
        name: "port.overruns",
        offset: port::OVERRUNS_OFFSET,
        reset: port::OVERRUNS_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: true,
        description: "Frames dropped because the receive buffer was full.",
        fields: &[FieldInfo { name: "frames", low_bit: 0, bits: 32, description: "Wraps." }],
    },
    RegisterInfo {
        name: "port.gateway",
        offset: port::GATEWAY_OFFSET,
        reset: port::GATEWAY_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The IPv4 router for addresses outside the subnet.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "As a big-endian number. With 0, every address is taken to be on the link.",
        }],
    },
    RegisterInfo {
        name: "port.vlan",
        offset: port::VLAN_OFFSET,
        reset: port::VLAN_RESET,
        readable: 0x0000_0FFF,
        writable: 0x0000_0FFF,
        sticky: true,
        description: "The port's VLAN. Its tag, with priority 0, is added to each frame that goes to the wire and stripped from each that comes; frames of any other VLAN, or of none, are dropped. The MTU does not count it.",
        fields: &[FieldInfo {
            name: "id",
            low_bit: 0,
            bits: 12,
            description: "0 for no tag: frames then pass as they are.",
        }],
    },
    RegisterInfo {
        name: "port.discards",
        offset: port::DISCARDS_OFFSET,
        reset: port::DISCARDS_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: true,
        description: "Frames from the wire that were dropped as shorter than an Ethernet header, over the MTU, damaged or of another VLAN.",
        fields: &[FieldInfo { name: "frames", low_bit: 0, bits: 32, description: "Wraps." }],
    },
    RegisterInfo {
        name: "param.window",
        offset: param::WINDOW_OFFSET,
        reset: param::WINDOW_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The most that may be in flight to one peer.",
        fields: &[FieldInfo { name: "bytes", low_bit: 0, bits: 32, description: "In bytes." }],
    },
    RegisterInfo {
        name: "param.initial_timeout",
        offset: param::INITIAL_TIMEOUT_OFFSET,
        reset: param::INITIAL_TIMEOUT_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The retransmission timeout until a round trip has been measured.",
        fields: &[FieldInfo { name: "ns", low_bit: 0, bits: 32, description: "In nanoseconds." }],
    },
    RegisterInfo {
        name: "param.min_timeout",
        offset: param::MIN_TIMEOUT_OFFSET,
        reset: param::MIN_TIMEOUT_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The shortest retransmission timeout. Tail-loss probes may go sooner.",
        fields: &[FieldInfo { name: "ns", low_bit: 0, bits: 32, description: "In nanoseconds." }],
    },
    RegisterInfo {
        name: "param.ack_delay",
        offset: param::ACK_DELAY_OFFSET,
        reset: param::ACK_DELAY_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The longest that an ACK is held back to cover more packets.",
        fields: &[FieldInfo { name: "ns", low_bit: 0, bits: 32, description: "In nanoseconds." }],
    },
    RegisterInfo {
        name: "param.ack_bytes",
        offset: param::ACK_BYTES_OFFSET,
        reset: param::ACK_BYTES_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "An ACK goes at once when this much is unacknowledged. Up to 256 KiB, it is also what a context sends before the next takes its turn.",
        fields: &[FieldInfo { name: "bytes", low_bit: 0, bits: 32, description: "In bytes." }],
    },
    RegisterInfo {
        name: "param.paths",
        offset: param::PATHS_OFFSET,
        reset: param::PATHS_RESET,
        readable: 0x0000_FFFF,
        writable: 0x0000_FFFF,
        sticky: true,
        description: "How many entropy values to spray over.",
        fields: &[FieldInfo {
            name: "count",
            low_bit: 0,
            bits: 16,
            description: "A power of two.",
        }],
    },
    RegisterInfo {
        name: "param.dscp",
        offset: param::DSCP_OFFSET,
        reset: param::DSCP_RESET,
        readable: 0x3F3F_3F3F,
        writable: 0x3F3F_3F3F,
        sticky: true,
        description: "The DSCP of the packets sent.",
        fields: &[
            FieldInfo { name: "data", low_bit: 0, bits: 6, description: "Of data packets." },
            FieldInfo {
                name: "control",
                low_bit: 8,
                bits: 6,
                description: "Of ACKs, NACKs and control packets.",
            },
            FieldInfo {
                name: "trimmed",
                low_bit: 16,
                bits: 6,
                description: "That switches give to a packet which they have trimmed.",
            },
            FieldInfo {
                name: "trimmed_last_hop",
                low_bit: 24,
                bits: 6,
                description: "The same, at the last switch.",
            },
        ],
    },
    RegisterInfo {
        name: "param.trial_deadline",
        offset: param::TRIAL_DEADLINE_OFFSET,
        reset: param::TRIAL_DEADLINE_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "How long a new image has to be confirmed. The boot ROM reads it.",
        fields: &[FieldInfo { name: "ms", low_bit: 0, bits: 32, description: "In milliseconds." }],
    },
    RegisterInfo {
        name: "param.congestion",
        offset: param::CONGESTION_OFFSET,
        reset: param::CONGESTION_RESET,
        readable: 0x0000_0033,
        writable: 0x0000_0033,
        sticky: true,
        description: "How the transport meets congestion.",
        fields: &[
            FieldInfo {
                name: "algorithm",
                low_bit: 0,
                bits: 2,
                description: "0: none. 1: NSCC. 2: RCCC.",
            },
            FieldInfo {
                name: "path_selection",
                low_bit: 4,
                bits: 2,
                description: "0: oblivious. 1: bitmap. 2: REPS. 3: mixed.",
            },
        ],
    },
    RegisterInfo {
        name: "param.base_round_trip",
        offset: param::BASE_ROUND_TRIP_OFFSET,
        reset: param::BASE_ROUND_TRIP_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The round trip of the fabric when it is idle.",
        fields: &[FieldInfo {
            name: "ns",
            low_bit: 0,
            bits: 32,
            description: "In nanoseconds; 0 has it measured.",
        }],
    },
    RegisterInfo {
        name: "ipv6.address_0",
        offset: ipv6::ADDRESS_0_OFFSET,
        reset: ipv6::ADDRESS_0_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The address. All zeros when none is set.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 0 to 3, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.address_1",
        offset: ipv6::ADDRESS_1_OFFSET,
        reset: ipv6::ADDRESS_1_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The address.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 4 to 7, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.address_2",
        offset: ipv6::ADDRESS_2_OFFSET,
        reset: ipv6::ADDRESS_2_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The address.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 8 to 11, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.address_3",
        offset: ipv6::ADDRESS_3_OFFSET,
        reset: ipv6::ADDRESS_3_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The address.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 12 to 15, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.gateway_0",
        offset: ipv6::GATEWAY_0_OFFSET,
        reset: ipv6::GATEWAY_0_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The router for addresses outside the subnet. With all zeros, every address is taken to be on the link.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 0 to 3, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.gateway_1",
        offset: ipv6::GATEWAY_1_OFFSET,
        reset: ipv6::GATEWAY_1_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The router for addresses outside the subnet.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 4 to 7, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.gateway_2",
        offset: ipv6::GATEWAY_2_OFFSET,
        reset: ipv6::GATEWAY_2_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The router for addresses outside the subnet.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 8 to 11, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.gateway_3",
        offset: ipv6::GATEWAY_3_OFFSET,
        reset: ipv6::GATEWAY_3_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The router for addresses outside the subnet.",
        fields: &[FieldInfo {
            name: "value",
            low_bit: 0,
            bits: 32,
            description: "Bytes 12 to 15, as a big-endian number.",
        }],
    },
    RegisterInfo {
        name: "ipv6.prefix",
        offset: ipv6::PREFIX_OFFSET,
        reset: ipv6::PREFIX_RESET,
        readable: 0x0000_00FF,
        writable: 0x0000_00FF,
        sticky: true,
        description: "The subnet.",
        fields: &[FieldInfo {
            name: "len",
            low_bit: 0,
            bits: 8,
            description: "The length of its prefix.",
        }],
    },
    RegisterInfo {
        name: "boot.reboot",
        offset: boot::REBOOT_OFFSET,
        reset: boot::REBOOT_RESET,
        readable: 0x0000_0000,
        writable: 0xFFFF_0003,
        sticky: true,
        description: "Resets the card, ends any trial and runs the boot ROM, whatever state the card is in.",
        fields: &[
            FieldInfo {
                name: "slot",
                low_bit: 0,
                bits: 2,
                description: "What to boot. 0: the confirmed image. 1, 2: slot A or B, on trial unless it holds the confirmed image. 3: the recovery image.",
            },
            FieldInfo {
                name: "key",
                low_bit: 16,
                bits: 16,
                description: "Any value but 0xB007 does nothing.",
            },
        ],
    },
    RegisterInfo {
        name: "boot.cause",
        offset: boot::CAUSE_OFFSET,
        reset: boot::CAUSE_RESET,
        readable: 0xFFFF_0033,
        writable: 0x0000_0000,
        sticky: true,
        description: "Why the boot ROM last ran.",
        fields: &[
            FieldInfo {
                name: "reason",
                low_bit: 0,
                bits: 2,
                description: "0: power-on. 1: the host asked. 2: a trial's deadline passed. 3: the card stopped during a trial, for any cause in `control.STOP`.",
            },
            FieldInfo {
                name: "slot",
                low_bit: 4,
                bits: 2,
                description: "`REBOOT.SLOT` if the host asked, else 0.",
            },
            FieldInfo {
                name: "count",
                low_bit: 16,
                bits: 16,
                description: "Reboots since power-on. Wraps.",
            },
        ],
    },
    RegisterInfo {
        name: "boot.state",
        offset: boot::STATE_OFFSET,
        reset: boot::STATE_RESET,
        readable: 0x0000_0007,
        writable: 0x0000_0000,
        sticky: true,
        description: "What the boot ROM launched.",
        fields: &[
            FieldInfo {
                name: "slot",
                low_bit: 0,
                bits: 2,
                description: "0: nothing yet. 1: slot A. 2: slot B. 3: the recovery image.",
            },
            FieldInfo {
                name: "on_trial",
                low_bit: 2,
                bits: 1,
                description: "The card reboots if it stops, or when `TRIAL_LEFT` runs out.",
            },
        ],
    },
    RegisterInfo {
        name: "boot.trial_left",
        offset: boot::TRIAL_LEFT_OFFSET,
        reset: boot::TRIAL_LEFT_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: true,
        description: "What is left of the trial.",
        fields: &[FieldInfo {
            name: "ms",
            low_bit: 0,
            bits: 32,
            description: "In milliseconds; 0 outside a trial.",
        }],
    },
    RegisterInfo {
        name: "boot.confirm",
        offset: boot::CONFIRM_OFFSET,
        reset: boot::CONFIRM_RESET,
        readable: 0x0000_0000,
        writable: 0xFFFF_0000,
        sticky: true,
        description: "Ends the trial, and programs the word of write-once storage that the boot ROM staged. Outside a trial it does nothing.",
        fields: &[FieldInfo {
            name: "key",
            low_bit: 16,
            bits: 16,
            description: "Any value but 0xC0F1 does nothing.",
        }],
    },
    RegisterInfo {
        name: "flash.command",
        offset: flash::COMMAND_OFFSET,
        reset: flash::COMMAND_RESET,
        readable: 0x0000_0000,
        writable: 0xFFFF_FF03,
        sticky: true,
        description: "Starts an operation, unless one is under way.",
        fields: &[
            FieldInfo {
                name: "operation",
                low_bit: 0,
                bits: 2,
                description: "1: read a page into the flash page. 2: program a page from it. 3: erase a sector.",
            },
            FieldInfo {
                name: "page",
                low_bit: 8,
                bits: 16,
                description: "The page's number. An erase takes the sector that holds it.",
            },
            FieldInfo {
                name: "key",
                low_bit: 24,
                bits: 8,
                description: "Any value but 0xF1 does nothing.",
            },
        ],
    },
    RegisterInfo {
        name: "flash.status",
        offset: flash::STATUS_OFFSET,
        reset: flash::STATUS_RESET,
        readable: 0x0000_0003,
        writable: 0x0000_0000,
        sticky: true,
        description: "How the last operation stands.",
        fields: &[
            FieldInfo {
                name: "busy",
                low_bit: 0,
                bits: 1,
                description: "It is under way. Meanwhile the flash page reads as zero and ignores writes.",
            },
            FieldInfo {
                name: "refused",
                low_bit: 1,
                bits: 1,
                description: "It was not carried out: its page is protected, or past the end.",
            },
        ],
    },
    RegisterInfo {
        name: "flash.size",
        offset: flash::SIZE_OFFSET,
        reset: flash::SIZE_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0x0000_0000,
        sticky: true,
        description: "The size of the flash.",
        fields: &[FieldInfo { name: "bytes", low_bit: 0, bits: 32, description: "In bytes." }],
    },
    RegisterInfo {
        name: "otp.value",
        offset: otp::VALUE_OFFSET,
        reset: otp::VALUE_RESET,
        readable: 0xFFFF_FFFF,
        writable: 0xFFFF_FFFF,
        sticky: true,
        description: "The bits to set.",
        fields: &[FieldInfo { name: "bits", low_bit: 0, bits: 32, description: "Any value." }],
    },
    RegisterInfo {
        name: "otp.program",
        offset: otp::PROGRAM_OFFSET,
        reset: otp::PROGRAM_RESET,
        readable: 0x0000_0000,
        writable: 0xFFFF_003F,
        sticky: true,
        description: "Sets the bits of `VALUE` in a word, at once.",
        fields: &[
            FieldInfo { name: "word", low_bit: 0, bits: 6, description: "Which word." },
            FieldInfo {
                name: "key",
                low_bit: 16,
                bits: 16,
                description: "Any value but 0xF05E does nothing.",
            },
        ],
    },
    RegisterInfo {
        name: "tss.domains",
        offset: tss::DOMAINS_OFFSET,
        reset: tss::DOMAINS_RESET,
        readable: 0x0000_00FF,
        writable: 0x0000_0000,
        sticky: false,
        description: "How many secure domains the datapath has room for.",
        fields: &[FieldInfo {
            name: "count",
            low_bit: 0,
            bits: 8,
            description: "0 if it cannot encrypt.",
        }],
    },
    RegisterInfo {
        name: "tss.status",
        offset: tss::STATUS_OFFSET,
        reset: tss::STATUS_RESET,
        readable: 0x0000_0003,
        writable: 0x0000_0000,
        sticky: false,
        description: "The state of the cipher.",
        fields: &[
            FieldInfo {
                name: "has_counts",
                low_bit: 0,
                bits: 1,
                description: "The lease has a number left. Without one, nothing is sent in any domain.",
            },
            FieldInfo {
                name: "full",
                low_bit: 1,
                bits: 1,
                description: "The last `COMMAND` found no free domain, and changed nothing.",
            },
        ],
    },
    RegisterInfo {
        name: "tss.lease_low",
        offset: tss::LEASE_LOW_OFFSET,
        reset: tss::LEASE_LOW_RESET,
        readable: 0x0000_0000,
        writable: 0xFFFF_FFFF,
        sticky: false,
        description: "The first number of the next lease.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "Bits 31 to 0." }],
    },
    RegisterInfo {
        name: "tss.lease_high",
        offset: tss::LEASE_HIGH_OFFSET,
        reset: tss::LEASE_HIGH_RESET,
        readable: 0x0000_0000,
        writable: 0xFFFF_FFFF,
        sticky: false,
        description: "Lets the datapath give its encrypted packets, of all domains, the 2^48 numbers from this one on. It never goes back to a lower one.",
        fields: &[FieldInfo { name: "value", low_bit: 0, bits: 32, description: "Bits 63 to 32." }],
    },
    RegisterInfo {
        name: "tss.command",
        offset: tss::COMMAND_OFFSET,
        reset: tss::COMMAND_RESET,
        readable: 0x0000_0000,
        writable: 0x07FF_FFFF,
        sticky: false,
        description: "Gives a job the keys in `tss_keys`, in place of any that it had, and wipes them there. With neither key, its domain ends.",
        fields: &[
            FieldInfo { name: "job", low_bit: 0, bits: 24, description: "The JobID." },
            FieldInfo { name: "has_key_0", low_bit: 24, bits: 1, description: "It has key 0." },
            FieldInfo { name: "has_key_1", low_bit: 25, bits: 1, description: "It has key 1." },
            FieldInfo {
                name: "sends",
                low_bit: 26,
                bits: 1,
                description: "Which key it sends with.",
            },
        ],
    },
    RegisterInfo {
        name: "doorbell.ring",
        offset: doorbell::RING_OFFSET,
        reset: doorbell::RING_RESET,
        readable: 0x0000_0000,
        writable: 0x0000_03FF,
        sticky: false,
        description: "Wakes the firmware. The card keeps one pending bit for each doorbell, so none is ever lost.",
        fields: &[FieldInfo {
            name: "number",
            low_bit: 0,
            bits: 10,
            description: "Which doorbell.",
        }],
    },
];
