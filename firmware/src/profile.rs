//! Table sizes and timing, which differ between a card and a host.

use uenic_transport::congestion::{self, Algorithm, PathSelection};
use uenic_transport::{Tuning, receiver, sender};

use crate::datapath::PORT_BLOCK_LEN;

/// What the firmware is started with.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// It offers only the raw queue, as the recovery image does.
    pub raw_only: bool,
    /// Endpoints: at most [`Doorbell::SLOTS`](crate::iface::Doorbell::SLOTS).
    pub endpoints: u16,
    /// Completion queues: no more than the datapath has doorbells for, since arming one for nothing
    /// would raise an interrupt.
    pub completion_queues: u16,
    /// Regions.
    pub regions: u16,
    /// Buffers that each endpoint can keep for resumed sends: a power of two.
    pub reservations: u16,
    /// The most of the sender's messages that one endpoint holds, so that one whose peer is dead
    /// leaves room for the others.
    pub endpoint_share_percent: u16,
    /// Receives that each endpoint fetches ahead: a power of two, up to 32.
    pub receives_ahead: u16,
    /// Senders that endpoints can hold back.
    pub held_senders: u16,
    /// Partitions' rules that are in force. As many again can be staged.
    pub partition_rules: u16,
    /// The sender's tables. There are as many address handles as peers, and as many jobs as shares.
    pub sender: sender::Capacity,
    /// The receiver's tables.
    pub receiver: receiver::Capacity,
    /// The transport's timing.
    pub tuning: Tuning,
}

impl Profile {
    /// For a card on a data-centre fabric.
    pub const CARD: Self = Self {
        raw_only: false,
        endpoints: 64,
        completion_queues: 64,
        regions: 1024,
        reservations: 64,
        endpoint_share_percent: 50,
        receives_ahead: 32,
        held_senders: 1024,
        partition_rules: 1024,
        sender: sender::Capacity {
            peers: 1024,
            contexts: 256,
            messages: 2048,
            packets: 1024,
            congested_peers: 256,
            shares: 64,
        },
        receiver: receiver::Capacity {
            contexts: 256,
            assemblies: 1024,
            responses: 1024,
            tombstones: 4096,
        },
        tuning: Tuning {
            initial_timeout_ns: 200_000,
            min_timeout_ns: 50_000,
            min_probe_ns: 0,
            min_loss_age_ns: 0,
            ack_delay_ns: 16_000,
            ack_awaits_pause: false,
            ack_bytes: 32 << 10,
            paths: 256,
            burst_bytes: 0,
            congestion: congestion::Config {
                algorithm: Algorithm::Nscc,
                path_selection: PathSelection::Mixed,
                link_mbps: 100_000,
                base_round_trip_ns: 0,
                nominal_round_trip_ns: 8_000,
            },
        },
    };

    /// For the RISC-V image, on a core with this much memory: at least 256 KiB.
    pub const fn for_core(memory_bytes: u32) -> Self {
        // Contexts, with what is kept in reserve for each, take most of the memory.
        const fn size(memory_bytes: u32, in_256_kib: u16, in_512_kib: u16) -> u16 {
            if memory_bytes >= 512 << 10 { in_512_kib } else { in_256_kib }
        }
        Self {
            endpoints: size(memory_bytes, 8, 16),
            completion_queues: size(memory_bytes, 8, 16),
            regions: size(memory_bytes, 32, 128),
            reservations: size(memory_bytes, 2, 32),
            endpoint_share_percent: size(memory_bytes, 80, 50),
            receives_ahead: size(memory_bytes, 16, 32),
            held_senders: size(memory_bytes, 8, 32),
            partition_rules: size(memory_bytes, 32, 128),
            sender: sender::Capacity {
                peers: size(memory_bytes, 64, 256),
                contexts: size(memory_bytes, 64, 256),
                messages: size(memory_bytes, 56, 192),
                packets: size(memory_bytes, 32, 144),
                congested_peers: size(memory_bytes, 4, 16),
                shares: size(memory_bytes, 8, 16),
            },
            receiver: receiver::Capacity {
                contexts: size(memory_bytes, 64, 256),
                assemblies: size(memory_bytes, 8, 16),
                responses: size(memory_bytes, 16, 64),
                tombstones: size(memory_bytes, 32, 128),
            },
            ..Self::CARD
        }
    }

    /// With this many endpoints. Each has a message in reserve, and each further one brings the
    /// address handle and the two regions that a matching endpoint takes for itself.
    pub const fn with_endpoints(mut self, endpoints: u16) -> Self {
        let further = endpoints.saturating_sub(self.endpoints);
        self.regions += 2 * further;
        self.sender.peers += further;
        self.sender.messages = self.sender.messages - self.endpoints + endpoints;
        Self { endpoints, ..self }
    }

    /// For a host's CPU, over a card's raw queue. The wire is the card's, but the tables are large.
    pub const HOST_ON_CARD: Self = Self { tuning: Self::CARD.tuning, ..Self::HOST_ON_SOCKETS };

    /// For a host's CPU, over UDP sockets.
    pub const HOST_ON_SOCKETS: Self = Self {
        raw_only: false,
        endpoints: 256,
        completion_queues: 256,
        regions: 16384,
        reservations: 64,
        endpoint_share_percent: 50,
        receives_ahead: 32,
        held_senders: 4096,
        partition_rules: 4096,
        sender: sender::Capacity {
            peers: 16384,
            contexts: 4096,
            messages: 16384,
            packets: 8192,
            congested_peers: 1024,
            shares: 256,
        },
        receiver: receiver::Capacity {
            contexts: 4096,
            assemblies: 4096,
            responses: 8192,
            tombstones: 16384,
        },
        tuning: Tuning {
            // A peer on a busy host may be a scheduler's time slice away.
            initial_timeout_ns: 10_000_000,
            min_timeout_ns: 1_000_000,
            min_probe_ns: 60_000,
            min_loss_age_ns: 0,
            // An ACK costs both ends a system call, and a sender that waits for one says so.
            ack_delay_ns: 30_000,
            ack_awaits_pause: true,
            ack_bytes: 256 << 10,
            // A socket has one source port, and one GSO send holds at most this much.
            paths: PORT_BLOCK_LEN,
            burst_bytes: 65_000,
            // Less delay than this is the hosts' own doing, and no queue in the network.
            congestion: congestion::Config {
                link_mbps: 0,
                nominal_round_trip_ns: 600_000,
                ..Self::CARD.tuning.congestion
            },
        },
    };
}
