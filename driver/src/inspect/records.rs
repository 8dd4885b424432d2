//! What a trace and a capture are made of.

use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use uenic_firmware_iface::inspect::{self as iface, FrameRecord, TraceRecord};
use zerocopy::FromBytes;

use super::tables::socket;

/// One step in the life of a data packet, and what its sender knew then. Times stop at 2^32 - 1 ns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceEvent {
    /// When it happened.
    pub time: SystemTime,
    /// The same on the firmware's clock: on a card, since power-on.
    pub uptime: Duration,
    /// What happened.
    pub step: Step,
    /// Where the packet was going.
    pub peer: SocketAddr,
    /// The [id](super::Initiator::id) of its context.
    pub context: u16,
    /// The packet.
    pub psn: u32,
    /// The entropy value that it last left with, this step included.
    pub path: u16,
    /// How long before this step it last left.
    pub age_ns: u32,
    /// The smoothed round trip to the peer.
    pub round_trip_ns: u32,
    /// How long an overtaken packet is given to turn up.
    pub reorder_window_ns: u32,
    /// The context's retransmission timeout.
    pub timeout_ns: u32,
    /// Timeouts in a row on the context.
    pub silent_rounds: u16,
    /// What is in flight to the peer.
    pub in_flight_bytes: u32,
    /// The most that may be.
    pub window_bytes: u32,
}

/// What happened to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// It left for the first time.
    Sent,
    /// It left again.
    Resent {
        /// Why.
        reason: Reason,
        /// The entropy value that it had before.
        former_path: u16,
    },
    /// The peer reported that it arrived.
    Acked,
    /// The peer refused it.
    Nacked {
        /// The NACK code.
        code: u8,
    },
    /// Something that only a newer firmware knows.
    Unknown,
}

/// Why a packet was sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// Later packets arrived, and reordering no longer explained it.
    Overtaken,
    /// ACKs stopped, so it went as a tail-loss probe.
    Probe,
    /// The retransmission timer ran out.
    Timeout,
    /// The peer refused it.
    Nack,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Overtaken => "overtaken",
            Self::Probe => "probe",
            Self::Timeout => "timeout",
            Self::Nack => "nack",
        })
    }
}

/// An Ethernet frame, without its VLAN tag and FCS.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapturedFrame {
    /// When the firmware saw it.
    pub time: SystemTime,
    /// This device sent it.
    pub is_outbound: bool,
    /// Its whole size.
    pub len_bytes: usize,
    /// As much of it as was asked for.
    pub bytes: Vec<u8>,
}

impl TraceEvent {
    /// `zero` is when the firmware's clock started.
    pub(super) fn decode(slot: &[u8], zero: SystemTime) -> Option<Self> {
        let (raw, _) = TraceRecord::read_from_prefix(slot).ok()?;
        let resent = |reason| Step::Resent { reason, former_path: raw.former_path.get() };
        let uptime = Duration::from_nanos(raw.time_ns.get());
        Some(Self {
            time: zero.checked_add(uptime)?,
            uptime,
            step: match iface::Step::from_code(raw.step) {
                Some(iface::Step::Sent) => Step::Sent,
                Some(iface::Step::Acked) => Step::Acked,
                Some(iface::Step::Nacked) => Step::Nacked { code: raw.code },
                Some(iface::Step::ResentOvertaken) => resent(Reason::Overtaken),
                Some(iface::Step::ResentProbe) => resent(Reason::Probe),
                Some(iface::Step::ResentTimeout) => resent(Reason::Timeout),
                Some(iface::Step::ResentNack) => resent(Reason::Nack),
                None => Step::Unknown,
            },
            peer: socket(raw.ip, raw.port),
            context: raw.context.get(),
            psn: raw.psn.get(),
            path: raw.path.get(),
            age_ns: raw.age_ns.get(),
            round_trip_ns: raw.round_trip_ns.get(),
            reorder_window_ns: raw.reorder_window_ns.get(),
            timeout_ns: raw.timeout_ns.get(),
            silent_rounds: raw.silent_rounds.get(),
            in_flight_bytes: raw.in_flight_bytes.get(),
            window_bytes: raw.window_bytes.get(),
        })
    }
}

impl CapturedFrame {
    pub(super) fn decode(slot: &[u8], zero: SystemTime) -> Option<Self> {
        let (raw, rest) = FrameRecord::read_from_prefix(slot).ok()?;
        let kept_bytes = raw.kept_bytes.get().min(raw.frame_bytes.get());
        Some(Self {
            time: zero.checked_add(Duration::from_nanos(raw.time_ns.get()))?,
            is_outbound: raw.is_outbound != 0,
            len_bytes: raw.frame_bytes.get().into(),
            bytes: rest[..rest.len().min(kept_bytes.into())].to_vec(),
        })
    }
}
