//! What the firmware shows of itself while it works: parameters, contexts, neighbours and taps.
//!
//! **A tap** is a ring of equal slots in host memory, which the firmware fills with one record each.
//! The host polls it with [`PollTap`](crate::admin::PollTap), which says how many it has consumed
//! and learns how many are whole. When the ring is full, records are counted and dropped, so a slow
//! reader never holds traffic up.

use zerocopy::little_endian::{U16, U32, U64};

use crate::{codes, layout};

layout! {
    /// The transport's parameters, as the `param` registers describe them.
    Parameters [36] {
        /// The most that may be in flight to one peer: 1 to 2^30.
        pub window_bytes: U32,
        /// The retransmission timeout until a round trip has been measured: 1 µs to 0.5 s.
        pub initial_timeout_ns: U32,
        /// The shortest retransmission timeout: 1 µs to 0.5 s.
        pub min_timeout_ns: U32,
        /// The longest that an ACK is held back: at most 0.1 s.
        pub ack_delay_ns: U32,
        /// An ACK goes at once when this much is unacknowledged: at most 2^30.
        pub ack_bytes: U32,
        /// How many entropy values to spray over: a power of two, up to 4,096.
        pub paths: U32,
        /// The DSCP of data packets: below 64.
        pub data_dscp: U16,
        /// The DSCP of ACKs, NACKs and control packets: below 64.
        pub control_dscp: U16,
        /// The fabric's unloaded round trip: at most 0.1 s. Zero has it measured.
        pub base_round_trip_ns: U32,
        /// The DSCP that switches give to a packet which they trim: below 64.
        pub trimmed_dscp: u8,
        /// The same, at the last switch.
        pub last_hop_trimmed_dscp: u8,
        /// 0: none. 1: NSCC. 2: RCCC.
        pub congestion_control: u8,
        /// 0: oblivious. 1: bitmap. 2: REPS. 3: mixed.
        pub path_selection: u8,
    }
}

impl Parameters {
    /// Whether each is in its range.
    pub fn are_valid(&self) -> bool {
        let timeouts = 1_000..=500_000_000;
        (1..=1 << 30).contains(&self.window_bytes.get())
            && timeouts.contains(&self.initial_timeout_ns.get())
            && timeouts.contains(&self.min_timeout_ns.get())
            && self.ack_delay_ns.get() <= 100_000_000
            && self.ack_bytes.get() <= 1 << 30
            && self.paths.get().is_power_of_two()
            && self.paths.get() <= 4096
            && self.data_dscp.get().max(self.control_dscp.get()) < 64
            && self.base_round_trip_ns.get() <= 100_000_000
            && self.trimmed_dscp.max(self.last_hop_trimmed_dscp) < 64
            && self.congestion_control <= 2
            && self.path_selection <= 3
    }
}

codes! {
    /// A table that [`ReadTable`](crate::admin::ReadTable) reads.
    Table {
        /// The contexts that this port opened, as [`InitiatorReport`]s.
        Initiators = 1,
        /// The contexts that peers opened, as [`TargetReport`]s.
        Targets = 2,
        /// The peers that it sends to, as [`NeighbourReport`]s.
        Neighbours = 3,
    }
}

layout! {
    /// The reply to [`ReadTable`](crate::admin::ReadTable).
    Page [8] {
        /// How many reports were written.
        pub count: U32,
        /// Where to go on from; zero at the table's end.
        pub next: U32,
    }
}

codes! {
    /// Which messages a context carries.
    Lane {
        /// Operations of one packet, by RUD.
        Short = 0,
        /// Longer sends and writes.
        Bulk = 1,
        /// SRD's operations of one packet.
        Srd = 2,
        /// Longer reads.
        Reads = 3,
        /// One flow by ROD.
        Ordered = 4,
        /// RUDI, for which the target has no context.
        Idempotent = 5,
        /// UUD, the same.
        Datagrams = 6,
        /// The data of a peer's reads.
        Return = 7,
    }
}

codes! {
    /// Where a context is in its life.
    Phase {
        /// The target has not answered yet.
        Opening = 0,
        /// It takes new messages.
        Open = 1,
        /// It finishes what it has started.
        Quiescing = 2,
        /// It repeats its Close Command.
        Closing = 3,
        /// It has closed, and only turns late SYNs away.
        Retired = 4,
    }
}

layout! {
    /// A context that this port sends on. Times are in nanoseconds, and stop at 2^32 - 1.
    InitiatorReport [88] {
        /// The peer's IPv6 address, or its IPv4 address mapped into one.
        pub ip: [u8; 16],
        /// The first UDP port of the peer's block.
        pub port: U16,
        /// Our id for it, as in a trace.
        pub id: U16,
        /// The target's; zero until it answers.
        pub remote_id: U16,
        /// A [`Lane`].
        pub lane: u8,
        /// A [`Phase`].
        pub phase: u8,
        /// Its JobID.
        pub job: U32,
        /// The PSN of the next new packet.
        pub next_psn: U32,
        /// Every packet up to this one is finished.
        pub finished_psn: U32,
        /// How many PSNs the target allows beyond its cumulative ACK.
        pub window_psns: U32,
        /// What this context has in flight.
        pub in_flight_bytes: U32,
        /// What all contexts to the peer have.
        pub peer_in_flight_bytes: U32,
        /// The most that they may have.
        pub window_bytes: U32,
        /// The smoothed round trip; zero until one has been measured.
        pub round_trip_ns: U32,
        /// Its variation.
        pub variation_ns: U32,
        /// The shortest one seen.
        pub least_round_trip_ns: U32,
        /// How long an overtaken packet is given to turn up.
        pub reorder_window_ns: U32,
        /// How long a silence lasts before the oldest packet is sent again.
        pub timeout_ns: U32,
        /// How long ago the peer last made progress.
        pub heard_ago_ns: U32,
        /// Timeouts in a row.
        pub silent_rounds: U16,
        /// Packets that wait to be sent again.
        pub lost_packets: U16,
        /// The entropy value of the next packet.
        pub path: U16,
        /// How many values it sprays over.
        pub paths: U16,
        /// Zero.
        pub reserved: U32,
    }
}

layout! {
    /// A context that a peer sends on.
    TargetReport [48] {
        /// The peer's IPv6 address, or its IPv4 address mapped into one.
        pub ip: [u8; 16],
        /// The first UDP port of the peer's block.
        pub port: U16,
        /// Our id for it.
        pub id: U16,
        /// The initiator's.
        pub remote_id: U16,
        /// It is ROD, not RUD: 1 or 0.
        pub ordered: u8,
        /// A [`Phase`].
        pub phase: u8,
        /// The JobID of its latest request.
        pub job: U32,
        /// Everything up to this PSN has been acknowledged for good.
        pub cumulative_psn: U32,
        /// The highest PSN that has come.
        pub highest_psn: U32,
        /// How long ago its latest packet came, in nanoseconds; stops at 2^32 - 1.
        pub heard_ago_ns: U32,
        /// Packets that have come beyond a gap.
        pub out_of_order: U16,
        /// Messages of which only part has come.
        pub partial_messages: U16,
        /// Guaranteed responses that are not cleared yet.
        pub stored_responses: U16,
        /// The UDP source port of its latest packet.
        pub path: U16,
    }
}

layout! {
    /// A peer, and the link address that its packets go to.
    NeighbourReport [28] {
        /// Its IPv6 address, or its IPv4 address mapped into one.
        pub ip: [u8; 16],
        /// The first UDP port of its block.
        pub port: U16,
        /// Its own or its gateway's; zero until that has answered.
        pub mac: [u8; 6],
        /// How many contexts are open to it.
        pub contexts: U16,
        /// It has answered a packet: 1 or 0.
        pub has_answered: u8,
        /// It is reached through the gateway: 1 or 0.
        pub is_routed: u8,
    }
}

codes! {
    /// What a tap records.
    Tap {
        /// Each step in the life of a data packet that this port sends, as a [`TraceRecord`].
        Trace = 0,
        /// Each frame in either direction: a [`FrameRecord`], then as much of it as the slot holds.
        Capture = 1,
    }
}

layout! {
    /// The reply to [`PollTap`](crate::admin::PollTap).
    TapProgress [16] {
        /// Records written since the tap started; wraps. Record `n` is in slot `n % slots`.
        pub written: U32,
        /// Records dropped because the ring was full; wraps.
        pub dropped: U32,
        /// The firmware's time, on the scale of the records.
        pub now_ns: U64,
    }
}

codes! {
    /// What happened to a packet.
    Step {
        /// It left for the first time.
        Sent = 1,
        /// The peer reported that it arrived.
        Acked = 2,
        /// The peer refused it.
        Nacked = 3,
        /// It left again: later packets had arrived, and reordering no longer explained it.
        ResentOvertaken = 4,
        /// It left again, as a tail-loss probe.
        ResentProbe = 5,
        /// It left again: the retransmission timer had run out.
        ResentTimeout = 6,
        /// It left again: the peer had refused it.
        ResentNack = 7,
    }
}

layout! {
    /// A record of a [`Tap::Trace`]. Times but the first are in nanoseconds, and stop at 2^32 - 1.
    TraceRecord [64] {
        /// When, on the firmware's clock.
        pub time_ns: U64,
        /// The peer's IPv6 address, or its IPv4 address mapped into one.
        pub ip: [u8; 16],
        /// The first UDP port of the peer's block.
        pub port: U16,
        /// The [`InitiatorReport::id`] of its context.
        pub context: U16,
        /// The packet.
        pub psn: U32,
        /// A [`Step`].
        pub step: u8,
        /// The NACK code, if it was refused.
        pub code: u8,
        /// The entropy value that it last left with, this step included.
        pub path: U16,
        /// For a resend, the one that it had before.
        pub former_path: U16,
        /// Timeouts in a row on its context.
        pub silent_rounds: U16,
        /// How long before this step it last left.
        pub age_ns: U32,
        /// The smoothed round trip to the peer.
        pub round_trip_ns: U32,
        /// How long an overtaken packet is given to turn up.
        pub reorder_window_ns: U32,
        /// The context's retransmission timeout.
        pub timeout_ns: U32,
        /// What is in flight to the peer.
        pub in_flight_bytes: U32,
        /// The most that may be.
        pub window_bytes: U32,
    }
}

layout! {
    /// The start of a record of a [`Tap::Capture`].
    FrameRecord [16] {
        /// When, on the firmware's clock.
        pub time_ns: U64,
        /// The frame's size, without a VLAN tag or the FCS.
        pub frame_bytes: U16,
        /// How much of it follows.
        pub kept_bytes: U16,
        /// 1 if this port sent it, else 0.
        pub is_outbound: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }
}
