//! Asynchronous events: what happens to a device apart from any one operation.
//!
//! They go round a ring in the admin block, and each raises the admin vector. The firmware never
//! waits for the host: it overwrites the oldest, which the host sees from the sequence numbers.

use zerocopy::little_endian::{U16, U32};

use crate::{Handle, codes, layout};

/// How many events the ring holds.
pub const DEPTH: usize = 64;
/// Its size.
pub const RING_BYTES: usize = DEPTH * size_of::<Event>();

codes! {
    /// What happened.
    EventKind {
        /// A peer was silent up to its deadline.
        PeerUnresponsive = 1,
        /// An endpoint in the `SendsDrained` state has finished its last send.
        SendsDrained = 2,
        /// The host wrote an impossible index in a send queue, which led to `SendsFailed`.
        SendQueueBroken = 3,
        /// The same in a receive queue, which led to `Error`.
        ReceiveQueueBroken = 4,
    }
}

layout! {
    /// Event number `n`, counted from one, is in slot `(n - 1) % DEPTH`.
    Event [32] {
        /// The peer's IPv6 address, or its IPv4 address mapped into one; or zero.
        pub ip: [u8; 16],
        /// The peer's port, or zero.
        pub port: U16,
        /// An [`EventKind`].
        pub kind: u8,
        /// Zero.
        pub reserved: u8,
        /// The endpoint, if it is about one.
        pub endpoint: Handle,
        /// The event's number again, written before the fields above. A reader that finds another has
        /// been overtaken.
        pub check: U32,
        /// The event's number, written last.
        pub number: U32,
    }
}
