//! The admin queue: commands, and their replies.
//!
//! The admin block starts with a work queue of [`Request`]s (see [`queue`](crate::queue)). The
//! [`Reply`] ring and the heartbeat follow. Each reply raises vector [`VECTOR`], and is written
//! only after all earlier DMA has finished: once a destroy is answered, the card has let go of
//! that object's memory.

mod arguments;
mod commands;

use zerocopy::little_endian::U16;

pub use self::arguments::{EndpointFlags, Hold, RETRY_FOREVER, Rights, Service};
pub use self::commands::*;
use crate::queue::ENTRIES_OFFSET;
pub use crate::state::EndpointState;
use crate::{codes, layout};

/// Both rings have `1 << DEPTH_LOG2` entries.
pub const DEPTH_LOG2: u8 = 3;
/// Where the reply ring starts in the admin block.
pub const REPLIES_OFFSET: usize = ENTRIES_OFFSET + (size_of::<Request>() << DEPTH_LOG2);
/// A `u32` that the firmware raises every [`HEARTBEAT_PERIOD_NS`].
pub const HEARTBEAT_OFFSET: usize = REPLIES_OFFSET + (size_of::<Reply>() << DEPTH_LOG2);
/// Where [`ReadCounters`] puts the counters, and [`ReadTable`] its reports.
pub const COUNTERS_OFFSET: usize = 2048;
/// The room there.
pub const REPORT_BYTES: usize = 2048;
/// A `u32` that the firmware writes when it needs a fence. It means nothing.
pub const FENCE_OFFSET: usize = HEARTBEAT_OFFSET + 4;
/// Where the ring of [`Event`](crate::event::Event)s starts.
pub const EVENTS_OFFSET: usize = COUNTERS_OFFSET + REPORT_BYTES;
/// Where the firmware puts an atomic's operands, which it can read only from host memory.
pub const SCRATCH_OFFSET: usize = EVENTS_OFFSET + crate::event::RING_BYTES;
/// The size of the admin block.
pub const BLOCK_BYTES: usize = 16384;
/// How often the firmware shows that it is alive.
pub const HEARTBEAT_PERIOD_NS: u64 = 100_000_000;
/// The MSI-X vector of the admin queue.
pub const VECTOR: u16 = 0;
/// The room for a command's arguments, or its results.
pub const BODY_BYTES: usize = 60;

layout! {
    /// An entry of the command ring.
    Request [64] {
        /// An [`Opcode`].
        pub opcode: u8,
        /// Zero.
        pub reserved: u8,
        /// Comes back in the reply, so that a late one is recognised.
        pub id: U16,
        /// The [`Command`], padded with zeros.
        pub body: [u8; BODY_BYTES],
    }
}

layout! {
    /// An entry of the reply ring.
    Reply [64] {
        /// The command's results, if it has any.
        pub body: [u8; BODY_BYTES],
        /// From the request.
        pub id: U16,
        /// An [`AdminStatus`].
        pub status: u8,
        /// 1 on the first lap; flips at each wrap.
        pub phase: u8,
    }
}

codes! {
    /// How a command ended.
    AdminStatus {
        /// Done.
        Ok = 0,
        /// A table is full.
        NoResources = 1,
        /// No such command.
        BadOpcode = 2,
        /// The device lacks the feature.
        Unsupported = 3,
        /// An argument is out of range, or names no object.
        IllegalParameter = 5,
        /// The object or address is in use, or the work is not finished yet.
        Busy = 7,
        /// The job has keys, and the object would reach outside its secure domain.
        Keyed = 8,
    }
}

const _: () = assert!(FENCE_OFFSET + 4 <= COUNTERS_OFFSET);
const _: () = assert!(8 * crate::Counters::COUNT <= REPORT_BYTES);
