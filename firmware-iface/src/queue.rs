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
//! interrupts once, as soon as its own index differs, or a [remote count](REMOTE_WRITES_OFFSET) has
//! moved since the last interrupt.
//!
//! **Notices** are entries that no descriptor asked for. A queue is made with room for a number of
//! them, and the host counts those that it has read at [`NOTICES_TAKEN_OFFSET`]. With none left, the
//! firmware answers the peer that it is not ready.
//!
//! [`Doorbell::Arm`]: crate::Doorbell::Arm

use bitfield::bitfield;
use zerocopy::little_endian::{U16, U32, U64};

use crate::{Handle, codes, layout};

/// A `u32` that only the host writes.
pub const HOST_INDEX_OFFSET: usize = 0;
/// In a completion queue, a `u32` that only the host writes: how many notices it has read.
pub const NOTICES_TAKEN_OFFSET: usize = 4;
/// A `u32` that only the firmware writes, on a cache line of its own.
pub const SLEEPS_OFFSET: usize = 64;
/// In the receive queue of an endpoint that counts them, a `u32` that only the firmware writes: how
/// many writes and atomics without a result peers have completed.
pub const REMOTE_WRITES_OFFSET: usize = 68;
/// The same for reads, and atomics with a result.
pub const REMOTE_READS_OFFSET: usize = 72;
/// Where the entries start.
pub const ENTRIES_OFFSET: usize = 128;
/// No queue has more than `1 << MAX_DEPTH_LOG2` entries.
pub const MAX_DEPTH_LOG2: u8 = 20;
/// The size of each operand of an atomic that has two, and the most data that an ACK carries.
pub const OPERAND_BYTES: usize = 16;

codes! {
    /// What a descriptor asks for. Each gets one completion, but for `Extend`. All from `Message` to
    /// `Unreserve` follow an [`Extension`].
    Operation {
        /// Send the bytes as one message; on a raw queue, as one frame.
        Send = 1,
        /// Put the next message, or frame, into the bytes. The only one for a receive queue.
        Receive = 2,
        /// The entry is an [`Extension`].
        Extend = 3,
        /// Like `Send`, with a tag, header data or a token.
        Message = 4,
        /// A deferrable send. It completes as `Deferred` unless the peer took it whole. To an
        /// address with a key, only the header goes.
        Announce = 5,
        /// Ready to restart: asks for `message_bytes` of a deferred send from `offset` on. `key` holds
        /// the initiator's token above ours. It has no bytes.
        Restart = 6,
        /// Sends the bytes that a restart asked for. `offset` holds both tokens, as its `key` did.
        Resume = 7,
        /// Writes the bytes to the peer's memory.
        Write = 8,
        /// Reads the peer's memory into the bytes.
        Read = 9,
        /// Applies the bytes, which are operands in network order and fit one packet, to the peer's
        /// memory. An atomic with two operands has 32 bytes: each ends its half.
        Atomic = 10,
        /// The same for one element, whose old value then replaces the first of the bytes.
        FetchAtomic = 11,
        /// Succeeds if the peer's endpoint is there. It has no bytes.
        Probe = 12,
        /// Keeps the bytes for the resumed send that names the token in the low half of `key`, and
        /// completes with its length. The token is not zero, and its low bits choose one of the
        /// endpoint's [reservations](crate::admin::Limits::reservations), which must be free.
        Reserve = 13,
        /// Has that reservation complete as flushed, unless its message has begun. It has no bytes.
        Unreserve = 14,
    }
}

bitfield! {
    /// How an operation that has an [`Extension`] is sent.
    #[derive(Clone, Copy)]
    pub struct DescriptorFlags(pub u8);
    /// For `Message`, `Announce` and `Resume`: `key` is a tag.
    pub is_tagged, set_is_tagged: 0;
    /// For `Message`, `Announce` and `Write`: `data` is sent.
    pub has_data, set_has_data: 1;
    /// The upper half of `data` is the message's place in send order, also without `has_data`.
    pub is_ordered, set_is_ordered: 2;
    /// For `Message`: nobody waits for its completion, so the firmware need not demand an ACK.
    pub is_unhurried, set_is_unhurried: 3;
    /// On ROD, it goes by RUD, and so does not wait while its endpoint's flow is refused.
    pub may_overtake, set_may_overtake: 4;
}

layout! {
    /// An entry of a send or receive queue.
    Descriptor [32] {
        /// Comes back in the completion.
        pub request: U32,
        /// Checked against the queue's job, so one tenant cannot name another's memory. An operation
        /// with an extension and no bytes needs none.
        pub region: Handle,
        /// Where the bytes start in the region.
        pub offset_bytes: U64,
        /// How many bytes there are.
        pub len_bytes: U32,
        /// Where a send goes.
        pub address_handle: Handle,
        /// An [`Operation`].
        pub operation: u8,
        /// [`DescriptorFlags`].
        pub flags: u8,
        /// An atomic's opcode, as on the wire.
        pub atomic: u8,
        /// An atomic's data type, as on the wire.
        pub data_type: u8,
        /// For an address without a key, the generation to name; usually zero.
        pub generation: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }
}

layout! {
    /// An entry of a send queue that says more about the next one.
    #[derive(Default)]
    Extension [32] {
        /// A tag, or the key of the peer's memory. To an address with a key, a memory key has 32 bits.
        pub key: U64,
        /// Where a one-sided operation starts in the peer's memory. For `Message` and `Announce`, the
        /// upper half is a token that the peer's host is shown, and the lower is zero.
        pub offset: U64,
        /// The header data.
        pub data: U64,
        /// `Extend`.
        pub operation: u8,
        /// Zero.
        pub reserved: [u8; 3],
        /// For `Restart`.
        pub message_bytes: U32,
    }
}

codes! {
    /// What came, in a completion with a [`Source`]. Announcements, restarts and tags reach only
    /// an endpoint whose host matches.
    Arrival {
        /// The bytes are a whole message, with no [`Envelope`].
        Plain = 0,
        /// The bytes are a whole message.
        Message = 1,
        /// A deferred send, of `message_bytes`. It brought no bytes.
        Announcement = 2,
        /// The peer asks for `message_bytes` of a deferred send, from the offset in `token` on.
        /// `match_bits` holds our token above the peer's. It brought no bytes.
        Restart = 3,
        /// A write of `message_bytes` has landed, at the offset in `match_bits`. It is a notice, unless
        /// it used up a receive, as on SRD.
        Write = 4,
        /// A notice that says where the next entry's message can be read: the source's PID and index,
        /// the generation in `token`, the key in `match_bits` and the offset in `data`.
        ReadSource = 5,
        /// The bytes are the start of a message of `message_bytes`. The rest is to be read.
        Rendezvous = 6,
    }
}

bitfield! {
    /// The last word of a completion, which the card writes last.
    #[derive(Clone, Copy)]
    pub struct CompletionControl(pub u32);
    /// A [`Status`](crate::Status).
    pub u8, status, set_status: 7, 0;
    /// An [`Arrival`].
    pub u8, arrival, set_arrival: 11, 8;
    /// No descriptor asked for it, so `request` is the handle of its endpoint.
    pub is_notice, set_is_notice: 12;
    /// The envelope's `match_bits` are a tag.
    pub is_tagged, set_is_tagged: 13;
    /// The sender gave header data.
    pub has_data, set_has_data: 14;
    /// The upper half of the envelope's `data` is the message's place in send order.
    pub is_ordered, set_is_ordered: 15;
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
        /// With an [`Envelope`]: the length of the whole message, or of the write.
        pub message_bytes: U32,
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
        /// 1 if the sender is known to have an absolute address.
        pub is_absolute: U16,
        /// The sender's Q_Key; zero for Ultra Ethernet, which does not carry it.
        pub key: U32,
        /// With an [`Envelope`]: the sender's token.
        pub token: U32,
    }
}

layout! {
    /// What a message's header said to the receiving host.
    Envelope [16] {
        /// Usually the tag.
        pub match_bits: U64,
        /// The header data.
        pub data: U64,
    }
}

layout! {
    /// An entry of a completion queue: one cache line.
    CompletionEntry [64] {
        /// Written only for an [`Arrival`] other than `Plain`.
        pub envelope: Envelope,
        /// Written only for a successful receive or reservation, and for a notice.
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
