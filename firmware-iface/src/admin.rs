//! The admin queue: commands, and their replies.
//!
//! The admin block starts with a work queue of [`Request`]s (see [`queue`](crate::queue)). The
//! [`Reply`] ring and the heartbeat follow. Each reply raises vector [`VECTOR`], and is written
//! only after all earlier DMA has finished: once a destroy is answered, the card has let go of
//! that object's memory.

use bitfield::bitfield;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::inspect::Parameters;
use crate::queue::ENTRIES_OFFSET;
use crate::{Handle, codes, layout};

pub use crate::state::EndpointState;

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

/// The arguments of one kind of command.
pub trait Command: FromBytes + IntoBytes + Immutable {
    /// Which command they belong to.
    const OPCODE: Opcode;
}

macro_rules! commands {
    ($($(#[$doc:meta])* $name:ident = $code:literal [$bytes:expr] { $($fields:tt)* })*) => {
        codes! {
            /// Which command a [`Request`] holds.
            Opcode { $($(#[$doc])* $name = $code,)* }
        }
        $(
            layout! { $(#[$doc])* $name [$bytes] { $($fields)* } }
            const _: () = assert!(size_of::<$name>() <= BODY_BYTES);
            impl Command for $name {
                const OPCODE: Opcode = Opcode::$name;
            }
        )*
    };
}

commands! {
    /// Answers with the [`Limits`].
    QueryDevice = 1 [0] {}

    /// Sets the payload MTU and the peers' deadlines, and reads the port's settings again. Refused as busy while
    /// an endpoint exists.
    Configure = 2 [32] {
        /// Seeds starting PSNs and path choices. Each start of the firmware needs another.
        pub seed: U64,
        /// How long a peer that has never answered may stay silent.
        pub unreachable_after_ns: U64,
        /// How long any other peer may stay silent.
        pub unresponsive_after_ns: U64,
        /// The payload of a full packet: 1024, 2048, 4096 or 8192.
        pub payload_mtu: U32,
        /// For how long a resent SYN may be one that an earlier firmware delivered: zero, or after a
        /// crash [`SUSPICION_MS`](crate::restart::SUSPICION_MS).
        pub suspicion_ms: U16,
        /// 1 to keep peers [on hold](crate::restart) up to [`Resume`].
        pub is_rebuild: U16,
    }

    /// Writes the [`Counters`](crate::Counters) at [`COUNTERS_OFFSET`].
    ReadCounters = 3 [0] {}

    /// Starts closing every delivery context. Answers busy for as long as a peer may still need
    /// an ACK repeated.
    Drain = 4 [0] {}

    /// Makes a completion queue.
    CreateCompletionQueue = 5 [26] {
        /// Its name.
        pub handle: Handle,
        /// The IOVA of its control area.
        pub address: U64,
        /// The MSI-X vector that it raises.
        pub vector: U16,
        /// It has `1 << depth_log2` entries.
        pub depth_log2: u8,
        /// Zero.
        pub reserved: u8,
        /// How many of them are kept for [notices](crate::queue).
        pub notices: U32,
        /// A tenant's job.
        pub job: U32,
        /// The [tenant](crate::jobs) whose it is, within the job; zero for the device's owner.
        pub process: U16,
    }

    /// Destroys a completion queue that no endpoint uses.
    DestroyCompletionQueue = 6 [4] {
        /// Which.
        pub handle: Handle,
    }

    /// Makes an endpoint: ready, or for SRD in the `Reset` state. Refused as busy if its address is taken.
    CreateEndpoint = 7 [50] {
        /// Its name.
        pub handle: Handle,
        /// Where its sends and receives complete.
        pub completion_queue: Handle,
        /// The IOVA of the send queue's control area.
        pub send_address: U64,
        /// The IOVA of the receive queue's control area.
        pub receive_address: U64,
        /// The JobID that it sends and answers to.
        pub job: U32,
        /// Its Q_Key, or for RUD its incarnation.
        pub key: U32,
        /// Its PID.
        pub pid: U16,
        /// Its resource index.
        pub index: U16,
        /// A [`Service`].
        pub service: u8,
        /// The send queue has `1 << send_depth_log2` entries.
        pub send_depth_log2: u8,
        /// The receive queue has `1 << receive_depth_log2` entries.
        pub receive_depth_log2: u8,
        /// Retries when a peer has no receive posted; [`RETRY_FOREVER`] for no limit.
        pub not_ready_retries: u8,
        /// If its host matches: a peer's deferrable or rendezvous send that is longer brings no bytes.
        pub eager_limit_bytes: U32,
        /// [`EndpointFlags`].
        pub flags: u8,
        /// Zero.
        pub reserved: u8,
        /// Zero, unless it is a UUD endpoint for [management](crate::management): then the key of the
        /// partition that it is tied to, `OF_JOB` or `ANY`.
        pub management: U16,
        /// The [tenant](crate::jobs) whose it is, within the job; zero for the device's owner.
        pub process: U16,
    }

    /// Destroys an endpoint. What it has outstanding gets no completion; the driver flushes it.
    DestroyEndpoint = 8 [4] {
        /// Which.
        pub handle: Handle,
    }

    /// Lets a job's descriptors name a range of host memory, and with rights, peers too. Refused as
    /// busy if it has rights and its key is taken.
    RegisterRegion = 9 [32] {
        /// Its name.
        pub handle: Handle,
        /// Whose it is.
        pub job: U32,
        /// The IOVA of its first byte.
        pub address: U64,
        /// Its size.
        pub len_bytes: U64,
        /// What peers call it: unique within the job and process.
        pub key: U32,
        /// [`Rights`].
        pub rights: u8,
        /// Zero.
        pub reserved: u8,
        /// The [tenant](crate::jobs) whose it is, within the job; zero for the device's owner.
        pub process: U16,
    }

    /// Takes a region back, and fails what peers are doing with it. Refused as busy while a
    /// descriptor's operation uses it.
    DeregisterRegion = 10 [4] {
        /// Which.
        pub handle: Handle,
    }

    /// Makes an address handle.
    CreateAddressHandle = 11 [40] {
        /// Its name.
        pub handle: Handle,
        /// Whose it is.
        pub job: U32,
        /// An IPv6 address, or an IPv4 address mapped into one.
        pub ip: [u8; 16],
        /// The endpoint's Q_Key, or for RUD its incarnation; there, zero reaches any.
        pub key: U32,
        /// The first UDP port of the peer's block.
        pub port: U16,
        /// The endpoint's PID.
        pub pid: U16,
        /// The endpoint's resource index.
        pub index: U16,
        /// 1 if its address is absolute, and so the same in every job.
        pub is_absolute: U16,
        /// The [tenant](crate::jobs) whose it is, within the job; zero for the device's owner.
        pub process: U16,
        /// 1 if the peer has sent us something, and so counts as one that has answered.
        pub has_spoken: U16,
    }

    /// Destroys an address handle, and flushes the sends that use it.
    DestroyAddressHandle = 12 [4] {
        /// Which.
        pub handle: Handle,
    }

    /// Answers with the [`Parameters`] in force.
    QueryParameters = 13 [0] {}

    /// Changes the parameters, also while traffic runs.
    SetParameters = 14 [36] {
        /// All of them.
        pub parameters: Parameters,
    }

    /// Writes reports on as many of a table's entries as fit at [`COUNTERS_OFFSET`], and answers
    /// with a [`Page`](crate::inspect::Page).
    ReadTable = 15 [8] {
        /// Zero at first, then [`Page::next`](crate::inspect::Page::next).
        pub from: U32,
        /// A [`Table`](crate::inspect::Table).
        pub table: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }

    /// Starts a [tap](crate::inspect). Refused as busy if it runs already.
    StartTap = 16 [12] {
        /// The IOVA of its ring: a multiple of four.
        pub address: U64,
        /// The size of a slot: a multiple of four, and at least that of its record.
        pub slot_bytes: U16,
        /// It has `1 << slots_log2` slots.
        pub slots_log2: u8,
        /// A [`Tap`](crate::inspect::Tap).
        pub tap: u8,
    }

    /// Gives a tap its slots back, and answers with its [`TapProgress`](crate::inspect::TapProgress).
    PollTap = 17 [8] {
        /// Records that the host has finished with since the tap started; wraps.
        pub consumed: U32,
        /// A [`Tap`](crate::inspect::Tap).
        pub tap: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }

    /// Stops a tap, and answers as [`PollTap`] does. The card has then let go of its ring.
    StopTap = 18 [4] {
        /// A [`Tap`](crate::inspect::Tap).
        pub tap: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }

    /// Moves an endpoint to another state, if that move is [allowed](EndpointState::may_become).
    ModifyEndpoint = 19 [8] {
        /// Which.
        pub handle: Handle,
        /// An [`EndpointState`].
        pub state: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }

    /// Answers with an [`EndpointReport`](crate::restart::EndpointReport).
    QueryEndpoint = 20 [4] {
        /// Which.
        pub handle: Handle,
    }

    /// Has an endpoint whose host matches tell one sender that it is not ready for its messages and
    /// announcements, or ends that. Refused for lack of resources if too many are held back.
    HoldBack = 21 [32] {
        /// The endpoint.
        pub handle: Handle,
        /// The sender's [`Source::ip`](crate::queue::Source::ip).
        pub ip: [u8; 16],
        /// Its port.
        pub port: U16,
        /// Its PID.
        pub pid: U16,
        /// Its resource index.
        pub index: U16,
        /// A [`Hold`].
        pub hold: U16,
        /// For `AllBut`.
        pub token: U32,
    }

    /// Answers with a `u32`, which wraps: how many writes, and atomics other than reads, peers have
    /// completed in a region. RUDI's are left out.
    QueryRegion = 22 [4] {
        /// Which.
        pub handle: Handle,
    }

    /// Puts a job in the [table](crate::jobs), or changes it, also while traffic runs.
    SetJob = 23 [12] {
        /// Its JobID.
        pub job: U32,
        /// The most delivery contexts that it may open. Those that are open stay so.
        pub contexts: U32,
        /// The key of its partition.
        pub partition: U16,
        /// Zero.
        pub reserved: U16,
    }

    /// Destroys all that a job's processes have, and takes it out of the table. It is never busy.
    DestroyJob = 24 [4] {
        /// Its JobID.
        pub job: U32,
    }

    /// Destroys all that one process has. It is never busy.
    DestroyProcess = 25 [6] {
        /// Its JobID.
        pub job: U32,
        /// Its number; not zero.
        pub process: U16,
    }

    /// Answers with a [`JobReport`](crate::jobs::JobReport).
    QueryJob = 26 [4] {
        /// Its JobID.
        pub job: U32,
    }

    /// Adds a rule to those that [`CommitRules`] will put in force. Of two for one partition and
    /// address, the later counts.
    StageRule = 27 [20] {
        /// An IPv6 address, or an IPv4 address mapped into one. All zeros stand for every peer
        /// that has no rule of its own.
        pub ip: [u8; 16],
        /// The partition's key.
        pub partition: U16,
        /// 1 to admit the peer, 0 to bar it.
        pub admits: U16,
    }

    /// Changes all partitions in one step, also while traffic runs.
    CommitRules = 28 [1] {
        /// A [`Commit`](crate::jobs::Commit).
        pub commit: u8,
    }

    /// Starts or goes on bringing all traffic to rest for a [restart](crate::restart), and answers
    /// with the [`Progress`](crate::restart::Progress). Meanwhile no send queue is read.
    Quiesce = 29 [0] {}

    /// Lets peers in after a rebuild, or calls a [`Quiesce`] off. Refused once that is done.
    Resume = 30 [0] {}

    /// Has a completion queue, none of whose endpoints runs yet, go on where it was.
    ResumeCompletionQueue = 31 [16] {
        /// Which.
        pub handle: Handle,
        /// The index of its next entry.
        pub written: U32,
        /// How many notices it has had.
        pub notices_given: U32,
        /// How many of them the host has read.
        pub notices_taken: U32,
    }

    /// Has a [parked](EndpointFlags::is_parked) endpoint go on where it was. Both its queues are then
    /// awake, and count their [sleeps](crate::queue::SLEEPS_OFFSET) from zero, which the host has stored.
    ResumeEndpoint = 32 [24] {
        /// Which.
        pub handle: Handle,
        /// The first entry to take from its send queue.
        pub send_index: U32,
        /// The same for its receive queue.
        pub receive_index: U32,
        /// Its [count](crate::queue::REMOTE_WRITES_OFFSET) of peers' writes.
        pub remote_writes: U32,
        /// The same for reads.
        pub remote_reads: U32,
        /// How many reservations its send queue makes again. Until they are taken, a resumed send
        /// that finds none is told to try again.
        pub reservations: U32,
    }
}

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
    /// Up to [`ResumeEndpoint`], its queues are not read, and peers are told to try again.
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

/// The value of [`CreateEndpoint::not_ready_retries`] that never gives up.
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

layout! {
    /// The reply to [`QueryDevice`]: what the firmware offers, and the size of each table.
    Limits [36] {
        /// Bit `n` is set if the firmware offers the [`Service`] with code `n`.
        pub services: U32,
        /// Endpoints.
        pub endpoints: U32,
        /// Completion queues.
        pub completion_queues: U32,
        /// Regions.
        pub regions: U32,
        /// Address handles.
        pub address_handles: U32,
        /// Delivery contexts, in each role.
        pub contexts: U32,
        /// Buffers that each endpoint can keep for resumed sends: a power of two.
        pub reservations: U32,
        /// Tenants' jobs. Zero if the firmware cannot keep tenants apart.
        pub jobs: U32,
        /// Rules in force, for all partitions together. As many again can be staged.
        pub partition_rules: U32,
    }
}

impl Limits {
    /// Whether the firmware offers `service`.
    pub fn offers(&self, service: Service) -> bool {
        self.services.get() >> service as u8 & 1 == 1
    }
}

const _: () = assert!(FENCE_OFFSET + 4 <= COUNTERS_OFFSET);
const _: () = assert!(8 * crate::Counters::COUNT <= REPORT_BYTES);
