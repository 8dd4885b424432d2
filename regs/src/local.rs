// Generated from local.rdl by `cargo xtask regs`. Edit that file, not this one.

// `register_bitfields!` cannot document all the items that it makes.
#![allow(missing_docs)]

/// The boot ROM.
pub mod rom {
    /// Where it starts.
    pub const ADDRESS: u32 = 0x0000_0000;
    /// Its size.
    pub const BYTES: u32 = 65536;
}

/// Code, stack and tables. `identity.MEMORY` says how much of it there is.
pub mod ram {
    /// Where it starts.
    pub const ADDRESS: u32 = 0x1000_0000;
    /// Its size.
    pub const BYTES: u32 = 1048576;
}

/// BAR 0, as the host sees it. The boot ROM's writes to flash and write-once storage are carried out although `STATUS.BOOTING` or the lock is set.
pub mod bar {
    /// Where it starts.
    pub const ADDRESS: u32 = 0x8000_0000;
    /// Its size.
    pub const BYTES: u32 = 32768;
}

/// What the host reads as `retained`. It takes bytes and halfwords too.
pub mod retained {
    /// Where it starts.
    pub const ADDRESS: u32 = 0x8001_0000;
    /// Its size.
    pub const BYTES: u32 = 8192;
}

/// The start of the oldest received frame, after two bytes of padding that align its IP header, as big-endian words. A byte or halfword load gets that part of the word. What lies past the frame's end is undefined.
pub mod head {
    /// Where it starts.
    pub const ADDRESS: u32 = 0xFFFF_F800;
    /// Its size.
    pub const BYTES: u32 = 256;
}

/// The bytes of the oldest fetch, once it has finished, as little-endian words. It takes bytes and halfwords too. What lies past their end is undefined.
pub mod fetched {
    /// Where it starts.
    pub const ADDRESS: u32 = 0xFFFF_FC00;
    /// Its size.
    pub const BYTES: u32 = 1024;
}

/// How the boot ROM hands over.
pub mod launch {
    tock_registers::register_bitfields! {
        u32,
        /// The deadline of the image about to be launched.
        pub TRIAL [
            /// In milliseconds; 0 for no trial. A reboot clears it.
            MS OFFSET(0) NUMBITS(32) [],
        ],
        /// What `boot.CONFIRM` programs.
        pub STAGED_VALUE [
            /// The bits to set. A reboot clears them.
            BITS OFFSET(0) NUMBITS(32) [],
        ],
        /// What `boot.CONFIRM` programs.
        pub STAGED_WORD [
            /// Which word of the write-once storage.
            WORD OFFSET(0) NUMBITS(6) [],
        ],
        /// Ends the boot, starts the watchdog and any trial, and resets the core and its caches.
        pub LAUNCH [
            /// For `boot.STATE`; not 0.
            SLOT OFFSET(0) NUMBITS(2) [],
            /// How many 256-byte pages at the start of `ram` are code.
            CODE_PAGES OFFSET(8) NUMBITS(13) [],
        ],
    }

    /// Where [`TRIAL`] is.
    pub const TRIAL_ADDRESS: u32 = 0xFFFF_F900;
    /// Where [`STAGED_VALUE`] is.
    pub const STAGED_VALUE_ADDRESS: u32 = 0xFFFF_F904;
    /// Where [`STAGED_WORD`] is.
    pub const STAGED_WORD_ADDRESS: u32 = 0xFFFF_F908;
    /// Where [`LAUNCH`] is.
    pub const LAUNCH_ADDRESS: u32 = 0xFFFF_F90C;
}

/// Time, sleep and health.
pub mod system {
    tock_registers::register_bitfields! {
        u32,
        /// What waits for the firmware.
        pub EVENTS [
            /// `datapath.FRAME` is not zero.
            FRAME OFFSET(0) NUMBITS(1) [],
            /// The oldest fetch has finished.
            FETCHED OFFSET(1) NUMBITS(1) [],
            /// A doorbell is pending.
            DOORBELL OFFSET(2) NUMBITS(1) [],
            /// The wire is about to run dry, and a frame can be queued without a stall.
            ROOM OFFSET(3) NUMBITS(1) [],
            /// `TIME_LOW` less `ALARM`, as a signed number, is not negative.
            ALARM OFFSET(4) NUMBITS(1) [],
        ],
        /// Holds the core until one of these `EVENTS` is set. The alarm always counts.
        pub SLEEP [
            /// As in `EVENTS`.
            EVENTS OFFSET(0) NUMBITS(4) [],
        ],
        /// Nanoseconds since power-on.
        pub TIME_LOW [
            /// Bits 31 to 0.
            NS OFFSET(0) NUMBITS(32) [],
        ],
        /// Nanoseconds since power-on.
        pub TIME_HIGH [
            /// Bits 63 to 32.
            NS OFFSET(0) NUMBITS(32) [],
        ],
        /// When `EVENTS.ALARM` is set.
        pub ALARM [
            /// A value of `TIME_LOW`.
            NS OFFSET(0) NUMBITS(32) [],
        ],
        /// Must be written within every 10 ms of running. Time in `SLEEP`, or stalled on a full queue, does not count.
        pub WATCHDOG [
            /// Any value but 0x5AF does nothing.
            KEY OFFSET(0) NUMBITS(11) [],
        ],
        /// Sets `control.STATUS.READY` and `control.INTERFACE`. Until then, frames from the wire are dropped.
        pub READY [
            /// As in `control.INTERFACE`.
            INTERFACE OFFSET(0) NUMBITS(32) [],
        ],
        /// Stops the card. After a fault or the watchdog, that stays the cause.
        pub STOP [
            /// Write 1 to stop.
            REQUEST OFFSET(0) NUMBITS(1) [],
        ],
    }

    /// Where [`EVENTS`] is.
    pub const EVENTS_ADDRESS: u32 = 0xFFFF_F940;
    /// Where [`SLEEP`] is.
    pub const SLEEP_ADDRESS: u32 = 0xFFFF_F944;
    /// Where [`TIME_LOW`] is.
    pub const TIME_LOW_ADDRESS: u32 = 0xFFFF_F948;
    /// Where [`TIME_HIGH`] is.
    pub const TIME_HIGH_ADDRESS: u32 = 0xFFFF_F94C;
    /// Where [`ALARM`] is.
    pub const ALARM_ADDRESS: u32 = 0xFFFF_F950;
    /// Where [`WATCHDOG`] is.
    pub const WATCHDOG_ADDRESS: u32 = 0xFFFF_F954;
    /// Where [`READY`] is.
    pub const READY_ADDRESS: u32 = 0xFFFF_F958;
    /// Where [`STOP`] is.
    pub const STOP_ADDRESS: u32 = 0xFFFF_F95C;
}

/// Commands for DMA and the packet buffers. Each only queues its work, and a write to a full queue stalls the core. Commands of one kind finish in order. A fenced one takes effect after every earlier command has finished with host memory, and a fetch reads after every earlier publish has landed.
pub mod datapath {
    tock_registers::register_bitfields! {
        u32,
        /// The IOVA for the commands that follow, at any alignment.
        pub ADDRESS_LOW [
            /// Bits 31 to 0.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// The IOVA for the commands that follow.
        pub ADDRESS_HIGH [
            /// Bits 63 to 32.
            VALUE OFFSET(0) NUMBITS(32) [],
        ],
        /// Adds a word to the head of the next frame, up to 64. The first two bytes of a head are padding, and are not sent.
        pub HEAD [
            /// Big-endian.
            WORD OFFSET(0) NUMBITS(32) [],
        ],
        /// Sends the head, then bytes from host memory, as one frame, padded to 60 bytes. One that is over the MTU, or shorter than an Ethernet header, is dropped.
        pub TRANSMIT [
            /// How many host bytes. With none, the address is not used.
            BYTES OFFSET(0) NUMBITS(14) [],
            /// Append the CRC-32C of the frame from its IP source address on, most significant byte first. The head is that of an IPv4 or IPv6 UDP packet with a zero UDP checksum.
            SEAL OFFSET(16) NUMBITS(1) [],
            /// It goes to the receive buffer, and not to the wire.
            LOOP_BACK OFFSET(17) NUMBITS(1) [],
            /// It is fenced. It then has no host bytes.
            FENCED OFFSET(18) NUMBITS(1) [],
            /// How many bytes at the end of the head are not sent. It then has no host bytes.
            TRIM OFFSET(20) NUMBITS(2) [],
            /// With `SEAL`, unless it is 0: encrypt the frame in this secure domain, or else drop it. A TSS header is put in and the ICV replaces the trailer, which adds 24 bytes to the lengths.
            DOMAIN OFFSET(24) NUMBITS(8) [],
        ],
        /// Adds a word to the next publish, up to 15.
        pub DATA [
            /// Little-endian.
            WORD OFFSET(0) NUMBITS(32) [],
        ],
        /// Fenced: writes the words from `DATA`, and this one no sooner than those, less the bytes that `DATA_TRIM` names. No other byte is touched.
        pub PUBLISH [
            /// Little-endian.
            WORD OFFSET(0) NUMBITS(32) [],
        ],
        /// Fenced: raises an MSI-X vector. One that the card lacks is ignored.
        pub INTERRUPT [
            /// Which.
            VECTOR OFFSET(0) NUMBITS(16) [],
        ],
        /// Reads host memory. At most 8 fetches may be unfinished or untaken.
        pub FETCH [
            /// At least 1. With the address's two low bits added, at most 1024.
            BYTES OFFSET(0) NUMBITS(11) [],
        ],
        /// Lets the oldest fetch go. It must have finished.
        pub FETCH_TAKEN [
            /// Any value.
            ANY OFFSET(0) NUMBITS(1) [],
        ],
        /// The oldest received frame; zero if there is none, or while too much work is queued.
        pub FRAME [
            /// Its size, without a VLAN tag that was stripped or the FCS.
            BYTES OFFSET(0) NUMBITS(14) [],
            /// It is a UDP packet whose lengths agree, and it ends in the right CRC-32C trailer. Over IPv4 it is no fragment, and has no options and a right header checksum; over IPv6 it has no extension header. The CRC takes the UDP checksum as zero.
            SEALED OFFSET(16) NUMBITS(1) [],
            /// It is the copy of a frame that was sent; see `MIRROR`.
            MIRRORED OFFSET(17) NUMBITS(1) [],
            /// It is sealed, and goes over IPv6.
            IPV6 OFFSET(18) NUMBITS(1) [],
            /// Unless it is 0, the frame is not sealed, and must be dropped. 1: the datapath lacks its key. 2: its ICV is wrong. 3: it is a replay. 4: it is outside its job's secure domain.
            REFUSAL OFFSET(19) NUMBITS(3) [],
            /// Unless it is 0, the frame came in this secure domain, and now looks as it would have come in clear. With `MIRRORED`, it is the copy of such a frame as it came.
            DOMAIN OFFSET(24) NUMBITS(8) [],
        ],
        /// Writes part of the oldest frame to host memory. The part must lie inside the frame.
        pub PLACE [
            /// How many bytes. With none, nothing is done.
            BYTES OFFSET(0) NUMBITS(14) [],
            /// Where they start in the frame.
            OFFSET OFFSET(16) NUMBITS(14) [],
        ],
        /// Lets the oldest frame go, once each `PLACE` has finished with it. There must be one.
        pub RELEASE [
            /// Any value.
            ANY OFFSET(0) NUMBITS(1) [],
        ],
        /// A doorbell that has rung since it was last taken. It stays here until then, and each gets its turn.
        pub DOORBELL [
            /// Which.
            NUMBER OFFSET(0) NUMBITS(10) [],
            /// There is one.
            PENDING OFFSET(31) NUMBITS(1) [],
        ],
        /// Takes the doorbell that `DOORBELL` shows, if any.
        pub DOORBELL_TAKEN [
            /// Any value.
            ANY OFFSET(0) NUMBITS(1) [],
        ],
        /// For a capture. A reset turns it off.
        pub MIRROR [
            /// Each frame that goes to the wire is also copied to the receive buffer, without its VLAN tag, while that is less than half full. So is each that comes encrypted.
            ENABLE OFFSET(0) NUMBITS(1) [],
        ],
        /// Shortens the next publish, and is then 0 again.
        pub DATA_TRIM [
            /// How many bytes at the end of its last word are not written.
            BYTES OFFSET(0) NUMBITS(2) [],
        ],
    }

    /// Where [`ADDRESS_LOW`] is.
    pub const ADDRESS_LOW_ADDRESS: u32 = 0xFFFF_F980;
    /// Where [`ADDRESS_HIGH`] is.
    pub const ADDRESS_HIGH_ADDRESS: u32 = 0xFFFF_F984;
    /// Where [`HEAD`] is.
    pub const HEAD_ADDRESS: u32 = 0xFFFF_F988;
    /// Where [`TRANSMIT`] is.
    pub const TRANSMIT_ADDRESS: u32 = 0xFFFF_F98C;
    /// Where [`DATA`] is.
    pub const DATA_ADDRESS: u32 = 0xFFFF_F990;
    /// Where [`PUBLISH`] is.
    pub const PUBLISH_ADDRESS: u32 = 0xFFFF_F994;
    /// Where [`INTERRUPT`] is.
    pub const INTERRUPT_ADDRESS: u32 = 0xFFFF_F998;
    /// Where [`FETCH`] is.
    pub const FETCH_ADDRESS: u32 = 0xFFFF_F99C;
    /// Where [`FETCH_TAKEN`] is.
    pub const FETCH_TAKEN_ADDRESS: u32 = 0xFFFF_F9A0;
    /// Where [`FRAME`] is.
    pub const FRAME_ADDRESS: u32 = 0xFFFF_F9A4;
    /// Where [`PLACE`] is.
    pub const PLACE_ADDRESS: u32 = 0xFFFF_F9A8;
    /// Where [`RELEASE`] is.
    pub const RELEASE_ADDRESS: u32 = 0xFFFF_F9AC;
    /// Where [`DOORBELL`] is.
    pub const DOORBELL_ADDRESS: u32 = 0xFFFF_F9B0;
    /// Where [`DOORBELL_TAKEN`] is.
    pub const DOORBELL_TAKEN_ADDRESS: u32 = 0xFFFF_F9B4;
    /// Where [`MIRROR`] is.
    pub const MIRROR_ADDRESS: u32 = 0xFFFF_F9B8;
    /// Where [`DATA_TRIM`] is.
    pub const DATA_TRIM_ADDRESS: u32 = 0xFFFF_F9BC;
}
