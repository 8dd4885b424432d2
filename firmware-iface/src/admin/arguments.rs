//! The codes and flags in commands' arguments.

use bitfield::bitfield;

use crate::codes;

codes! {
    /// Which of a sender's messages are held back.
    Hold {
        /// None.
        Nothing = 0,
        /// All.
        All = 1,
        /// All but the one with a given token, which the others may be waiting for.
        AllBut = 2,
    }
}

bitfield! {
    /// How an endpoint differs from the plainest.
    #[derive(Clone, Copy, Default)]
    pub struct EndpointFlags(pub u8);
    /// Its host matches messages to receives, so that tags and deferred sends are accepted.
    pub host_matches, set_host_matches: 0;
    /// Its address is absolute, and it answers every job.
    pub is_absolute, set_is_absolute: 1;
    /// On SRD, a write with data raises a notice and takes no receive, as on Ultra Ethernet.
    pub has_unsolicited_writes, set_has_unsolicited_writes: 2;
    /// The firmware keeps its [remote counts](crate::queue::REMOTE_WRITES_OFFSET).
    pub counts_remote, set_counts_remote: 3;
    /// Up to [`ResumeEndpoint`](super::ResumeEndpoint), its queues are not read, and peers are told to try again.
    pub is_parked, set_is_parked: 4;
}

bitfield! {
    /// What peers may do with a region.
    #[derive(Clone, Copy, Default)]
    pub struct Rights(pub u8);
    /// Read it. An atomic with a result needs this too.
    pub read, set_read: 0;
    /// Write it.
    pub write, set_write: 1;
    /// Change it by atomics.
    pub atomic, set_atomic: 2;
    /// Do so by RUDI, which may repeat a request.
    pub idempotent, set_idempotent: 3;
    /// Do so from any job, through an absolute endpoint.
    pub any_job, set_any_job: 4;
}

/// The value of [`CreateEndpoint`](super::CreateEndpoint)'s `not_ready_retries` that never gives up.
pub const RETRY_FOREVER: u8 = 7;

codes! {
    /// What an endpoint sends by. All of Ultra Ethernet's share one space of addresses, and receive
    /// from each other.
    Service {
        /// Ultra Ethernet's reliable unordered delivery.
        Rud = 1,
        /// Scalable Reliable Datagrams.
        Srd = 2,
        /// Whole Ethernet frames. While this endpoint exists it gets every frame, and no other
        /// endpoint can exist.
        Raw = 3,
        /// Ultra Ethernet's reliable ordered delivery.
        Rod = 4,
        /// RUDI for reads, and for writes without data; RUD for the rest.
        Rudi = 5,
        /// Ultra Ethernet's unreliable datagrams: only `Send` and `Message`, untagged, of one packet.
        Uud = 6,
    }
}
