//! How a firmware is replaced, after a crash or in an update, while its host's objects live on.
//!
//! **A firmware starts on hold:** peers are told to try again, and never that an endpoint or a key
//! is unknown. That ends at [`Configure`], or after [`UNATTENDED_HOLD_NS`] with no host. For a
//! rebuild it lasts up to [`Resume`]. Until it has an endpoint, it ignores the packets of contexts that
//! are open already, since those may be the host's.
//!
//! **To rebuild,** the host makes every object again under its old handle, and each endpoint
//! [parked](crate::admin::EndpointFlags::is_parked). Whoever holds the rings then sends
//! [`ResumeCompletionQueue`] and [`ResumeEndpoint`], before or after `Resume`. Posted receives,
//! reservations and held-back senders are the host's to state again.
//!
//! **Before an update,** the host repeats [`Quiesce`] until it is done, or calls it off by `Resume`.
//! The firmware first closes the contexts that it opened, and only then refuses new ones from
//! peers. So two devices that quiesce together never wait for each other.
//!
//! [`Configure`]: crate::admin::Configure
//! [`Quiesce`]: crate::admin::Quiesce
//! [`Resume`]: crate::admin::Resume
//! [`ResumeCompletionQueue`]: crate::admin::ResumeCompletionQueue
//! [`ResumeEndpoint`]: crate::admin::ResumeEndpoint

use zerocopy::little_endian::{U16, U32};

use crate::{codes, layout};

/// How long a firmware that no host has configured keeps peers on hold.
pub const UNATTENDED_HOLD_NS: u32 = 1_000_000_000;
/// For [`Configure::suspicion_ms`](crate::admin::Configure::suspicion_ms) just after a crash: the
/// longest that a peer resends a SYN, and a packet's lifetime.
pub const SUSPICION_MS: u16 = 60_250;

codes! {
    /// How far a [`Quiesce`](crate::admin::Quiesce) has got.
    Stage {
        /// Operations that have begun are finishing. Peers are served as ever.
        Sending = 0,
        /// New contexts are refused, and peers are asked to close theirs.
        Receiving = 1,
        /// All are closed, and a copy of one of their packets may still come.
        Waiting = 2,
        /// What was taken from a send queue and has not begun has completed as
        /// [`Again`](crate::Status::Again). It can no longer be called off: only a restart follows.
        Done = 3,
    }
}

layout! {
    /// The reply to [`Quiesce`](crate::admin::Quiesce).
    Progress [26] {
        /// A peer that this stage waits for: an IPv6 address, or an IPv4 address mapped into one.
        /// Zero if there is none.
        pub ip: [u8; 16],
        /// The first UDP port of its block.
        pub port: U16,
        /// What to give the next firmware as [`suspicion_ms`](crate::admin::Configure::suspicion_ms).
        pub suspicion_ms: U16,
        /// How many contexts are open, in both roles.
        pub contexts: U32,
        /// A [`Stage`].
        pub stage: u8,
        /// Zero.
        pub reserved: u8,
    }
}

layout! {
    /// The reply to [`QueryEndpoint`](crate::admin::QueryEndpoint).
    EndpointReport [8] {
        /// An [`EndpointState`](crate::admin::EndpointState).
        pub state: u8,
        /// Zero.
        pub reserved: [u8; 3],
        /// Once a quiesce is done: no descriptor from this one on has been taken, and all before it
        /// have completed, but for reservations.
        pub send_index: U32,
    }
}
