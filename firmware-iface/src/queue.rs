//! Work queues and completion queues, as they lie in host memory.
//!
//! Every queue is a control area of [`ENTRIES_OFFSET`] bytes, then a power of two of entries.
//! Indices count entries since the queue was made, and wrap at 2^32.
//!
//! **Work queues.** The host writes entries, stores its index at [`HOST_INDEX_OFFSET`], and then
//! reads the count at [`SLEEPS_OFFSET`]. It rings the doorbell if it has not yet rung for that
//! count. The firmware starts asleep. To sleep again it raises the count and then reads the index
//! once more, so one side always sees the other's write.
//!
//! **Completion queues.** The firmware writes entries whose phase is 1 on the first lap and flips
//! at each wrap. The host keeps no more operations outstanding than the queue has entries. To
//! sleep, it stores its index at [`HOST_INDEX_OFFSET`] and rings [`Doorbell::Arm`]; the firmware
//! interrupts once, as soon as its own index differs.
//!
//! [`Doorbell::Arm`]: crate::Doorbell::Arm

use bitfield::bitfield;
use zerocopy::little_endian::{U16, U32, U64};

use crate::{Handle, codes, layout};

/// A `u32` that only the host writes.
pub const HOST_INDEX_OFFSET: usize = 0;
/// A `u32` that only the firmware writes, on a cache line of its own.
pub const SLEEPS_OFFSET: usize = 64;
/// Where the entries start.
pub const ENTRIES_OFFSET: usize = 128;
/// No queue has more than `1 << MAX_DEPTH_LOG2` entries.
pub const MAX_DEPTH_LOG2: u8 = 16;

codes! {
    /// What a descriptor asks for.
    Operation {
        /// Send the bytes as one message; on a raw queue, as one frame.
        Send = 1,
        /// Put the next message, or frame, into the bytes.
        Receive = 2,
    }
}

layout! {
    /// An entry of a send or receive queue.
    Descriptor [32] {
        /// Comes back in the completion.
        pub request: U32,
        /// Checked against the queue's job, so one tenant cannot name another's memory.
        pub region: Handle,
        /// Where the bytes start in the region.
        pub offset_bytes: U64,
        /// How many bytes there are.
        pub len_bytes: U32,
        /// Where a send goes.
        pub address_handle: Handle,
        /// An [`Operation`].
        pub operation: u8,
        /// Zero.
        pub reserved: [u8; 7],
    }
}

bitfield! {
    /// The last word of a completion, which the card writes last.
    #[derive(Clone, Copy)]
    pub struct CompletionControl(pub u32);
    /// A [`Status`](crate::Status).
    pub u8, status, set_status: 7, 0;
    /// Differs from what the slot held a lap ago.
    pub phase, set_phase: 31;
}

layout! {
    /// The end of every completion. A send's completion writes only this part.
    CompletionTail [16] {
        /// From the descriptor.
        pub request: U32,
        /// The length of the message received.
        pub len_bytes: U32,
        /// Zero.
        pub reserved: U32,
        /// A [`CompletionControl`].
        pub control: U32,
    }
}

layout! {
    /// Who sent a received message.
    Source [32] {
        /// An IPv6 address, or an IPv4 address mapped into one.
        pub ip: [u8; 16],
        /// The first UDP port of the sender's block.
        pub port: U16,
        /// The sender's PID.
        pub pid: U16,
        /// The sender's resource index.
        pub index: U16,
        /// Zero.
        pub reserved: U16,
        /// The sender's Q_Key; zero for RUD, which does not carry it.
        pub key: U32,
        /// Zero.
        pub reserved_tail: U32,
    }
}

layout! {
    /// An entry of a completion queue: one cache line.
    CompletionEntry [64] {
        /// Not written.
        pub reserved: [u8; 16],
        /// Written only for a successful receive.
        pub source: Source,
        /// Always written.
        pub tail: CompletionTail,
    }
}

/// The phase of the entry at `index` in a ring of `1 << depth_log2` entries.
#[inline]
pub const fn phase_at(index: u32, depth_log2: u8) -> bool {
    (index >> depth_log2) & 1 == 0
}
