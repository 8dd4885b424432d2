//! Each command's opcode and arguments.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{BODY_BYTES, Service};
use crate::inspect::Parameters;
use crate::{Handle, codes, layout};

/// The arguments of one kind of command.
pub trait Command: FromBytes + IntoBytes + Immutable {
    /// Which command they belong to.
    const OPCODE: Opcode;
}

macro_rules! commands {
    ($($(#[$doc:meta])* $name:ident = $code:literal [$bytes:expr] { $($fields:tt)* })*) => {
        codes! {
            /// Which command a [`Request`](super::Request) holds.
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

    /// Writes the [`Counters`](crate::Counters) at [`COUNTERS_OFFSET`](super::COUNTERS_OFFSET).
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
        /// Retries when a peer has no receive posted; [`RETRY_FOREVER`](super::RETRY_FOREVER) for no limit.
        pub not_ready_retries: u8,
        /// If its host matches: a peer's deferrable or rendezvous send that is longer brings no bytes.
        pub eager_limit_bytes: U32,
        /// [`EndpointFlags`](super::EndpointFlags).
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
        /// [`Rights`](super::Rights).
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

    /// Writes reports on as many of a table's entries as fit at [`COUNTERS_OFFSET`](super::COUNTERS_OFFSET), and answers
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

    /// Moves an endpoint to another state, if that move is [allowed](super::EndpointState::may_become).
    ModifyEndpoint = 19 [8] {
        /// Which.
        pub handle: Handle,
        /// An [`EndpointState`](super::EndpointState).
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
        /// A [`Hold`](super::Hold).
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

    /// Has a [parked](super::EndpointFlags::is_parked) endpoint go on where it was. Both its queues are then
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
