//! Jobs, their processes, and partitions: what keeps a device's tenants apart.
//!
//! Only the device's owner writes the admin queue. Each object that it makes names a job and a
//! `process`. With a process of zero the object is the owner's own. Any other is a tenant's, and is
//! refused unless [`SetJob`](crate::admin::SetJob) has put its job in the table. An endpoint's
//! descriptors and its peers reach only the regions and address handles of its own job and process.
//!
//! A partition is a set of rules, each of which admits or bars one address, or all the others. The
//! host works them out from the memberships: it admits a peer if both ends are members, and one is
//! a full member.

use zerocopy::little_endian::{U32, U64};

use crate::{codes, layout};

/// The partition of the owner's own endpoints.
pub const DEFAULT_PARTITION: u16 = 0x7FFF;

codes! {
    /// What [`CommitRules`](crate::admin::CommitRules) does. Each leaves no rule staged.
    Commit {
        /// Nothing else.
        Discard = 0,
        /// The staged rules replace those in force. A peer that no rule admits is barred, and
        /// what is under way to it fails.
        Enforce = 1,
        /// Every peer is admitted, as at start-up.
        AdmitAll = 2,
    }
}

layout! {
    /// The reply to [`QueryJob`](crate::admin::QueryJob). It counts from when the job was made.
    JobReport [40] {
        /// Operations that were not sent, or were given up, because its partition bars the peer.
        pub violations_sent: U64,
        /// Requests that were refused because its partition bars their sender.
        pub violations_received: U64,
        /// Operations that had to wait, or failed, because it had all the contexts that it may.
        pub context_refusals: U64,
        /// Delivery contexts that it has open.
        pub contexts: U32,
        /// The most that it has had.
        pub peak_contexts: U32,
        /// Those that its peers have open. Their own devices limit them.
        pub target_contexts: U32,
        /// Messages under way.
        pub messages: U32,
    }
}
