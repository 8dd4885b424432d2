//! The records of a delivery context and of its unfinished packets.

use core::num::NonZeroU16;

use bitfield::bitfield;

use super::credit::Account;
use super::message::Message;
use super::reads::Returned;
use super::round_trip::clamped;
use super::{Peer, Sender, Tenant};
use crate::congestion::PACKET_COST_BYTES;
use crate::storage::{Id, List, Storage};
use crate::trace::Reason;
use crate::wire::pds::{Sequence, Target};
use crate::{Instant, Psn, sequence_key};

/// Messages never interleave on a context, so a short one would wait behind a long one there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lane {
    /// Operations of one packet, by RUD.
    #[default]
    Short,
    /// Longer sends and writes.
    Bulk,
    /// SRD's operations of one packet.
    Srd,
    /// Longer reads, whose data travels the other way and so need not wait for ours.
    Reads,
    /// One flow by ROD.
    Ordered,
    /// RUDI. The target has no context.
    Idempotent,
    /// UUD. The target has no context.
    Datagrams,
    /// The return direction of a peer's context, which carries the data of its reads.
    Return,
}

/// Where a context is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It takes new messages.
    Open,
    /// It finishes what it has started. A free record counts as such, and never as open.
    #[default]
    Quiescing,
    /// It repeats its Close Command.
    Closing,
}

/// Which of the sender's lists a context is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Turn {
    /// None: an ACK or a timer will wake it.
    #[default]
    Waiting,
    Ready,
    Idle,
}

bitfield! {
    /// Control packets that are to be sent.
    #[derive(Clone, Copy, Default)]
    pub(super) struct Owed(u16);
    pub(super) mac_query, set_mac_query: 0;
    pub(super) clear, set_clear: 1;
    pub(super) close, set_close: 2;
    pub(super) probe, set_probe: 3;
    /// How many more of the oldest packets to ask about.
    pub(super) u8, ack_requests, set_ack_requests: 7, 4;
    /// A Probe, to time a round trip that meets no queue.
    pub(super) timing, set_timing: 8;
    pub(super) credit_request, set_credit_request: 9;
}

impl Owed {
    #[inline(always)]
    pub(super) fn is_nothing(self) -> bool {
        self.0 == 0
    }
}

#[derive(Default)]
pub(super) struct Context {
    pub(super) peer: Id<Peer>,
    /// The JobID, with the flow above it for ROD, or the tenant for UUD; for a return direction, our
    /// id for its context.
    pub(super) job: u32,
    pub(super) tenant: Tenant,
    pub(super) lane: Lane,
    pub(super) phase: Phase,
    pub(super) turn: Turn,
    /// Unknown until the target's first answer; packets carry SYN until then.
    pub(super) target_id: Option<NonZeroU16>,

    pub(super) start: Psn,
    pub(super) next: Psn,
    /// Every packet up to this one has its response.
    pub(super) clear: Psn,
    /// The `clear` that the target was last told.
    pub(super) clear_sent: Psn,
    /// The newest packet whose response the target stores until it is cleared.
    pub(super) clear_wanted: Psn,
    pub(super) cumulative: Psn,
    pub(super) window_psns: i32,
    pub(super) next_message_id: u16,

    /// Messages with packets yet to send. Only the first can be under way.
    pub(super) queue: List<Message>,
    /// Messages that wait for the peer to post a receive.
    pub(super) parked: List<Message>,
    pub(super) unpark_at: Instant,
    pub(super) park_rounds: u8,

    /// In the order they last left.
    pub(super) in_flight: List<Packet>,
    pub(super) in_flight_bytes: u32,
    pub(super) lost: List<Packet>,
    /// Counts departures, since a burst leaves at one instant.
    pub(super) serial: u32,
    /// The latest departure known to have arrived, and how long its ACK took.
    pub(super) arrived_serial: u32,
    pub(super) arrived_after_ns: u32,

    /// When the peer last made progress, or was first given something to answer.
    pub(super) heard_at: Instant,
    /// When the retransmission timer last started.
    pub(super) quiet_since: Instant,
    pub(super) silent_rounds: u8,
    /// Nothing is sent before this: the target is short of something, or the window is.
    pub(super) paused_until: Instant,
    pub(super) refusal_rounds: u8,
    /// A copy of a SYN may be on its way until then, and would open the context again once closed.
    pub(super) close_after: Instant,
    pub(super) owed: Owed,
    pub(super) account: Account,

    /// With ROD, the one path that its packets take.
    pub(super) ordered_path: Option<u16>,
    /// It was open when contexts last had to give way.
    pub(super) has_had_turn: bool,
    pub(super) has_probed: bool,
    /// Probes that were answered in the present silence.
    pub(super) answered_probes: u8,
    /// Data that reads have asked for, and that has not come.
    pub(super) awaited_bytes: u32,
    pub(super) returned: Returned,
}

impl Context {
    #[inline]
    pub(super) fn key(peer: Id<Peer>, job: u32, lane: Lane) -> u32 {
        u32::from(peer.number()) ^ job << 18 ^ (lane as u32) << 16
    }

    #[inline]
    pub(super) fn has_unfinished_packets(&self) -> bool {
        self.clear + 1 != self.next
    }

    /// Whether something that it has sent still lacks its answer.
    #[inline]
    pub(super) fn awaits_peer(&self) -> bool {
        self.has_unfinished_packets() || self.awaited_bytes != 0
    }

    /// Whether it needs an answer from the peer, now or once it may send.
    #[inline]
    pub(super) fn depends_on_peer(&self) -> bool {
        self.awaits_peer() || !self.queue.is_empty()
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        !self.depends_on_peer() && self.parked.is_empty()
    }

    /// Whether the target stores a response that we have, and has not been told so.
    #[inline(always)]
    pub(super) fn is_behind_with_clear(&self) -> bool {
        self.clear_wanted.is_after(self.clear_sent) && self.clear.is_after(self.clear_sent)
    }

    /// Starts the peer's deadline, unless it is already running. Call before adding work.
    #[inline]
    pub(super) fn expect_answer(&mut self, now: Instant) {
        if !self.depends_on_peer() {
            self.made_progress(now);
        }
    }

    #[inline]
    pub(super) fn made_progress(&mut self, now: Instant) {
        (self.heard_at, self.quiet_since, self.silent_rounds, self.refusal_rounds) =
            (now, now, 0, 0);
    }

    /// The copy of `packet` that left last has reached the target.
    #[inline]
    pub(super) fn saw_arrive(&mut self, now: Instant, packet: &Packet) {
        self.saw_arrive_after(packet.age_ns(now), packet);
    }

    #[inline(always)]
    pub(super) fn saw_arrive_after(&mut self, age_ns: u32, packet: &Packet) {
        if !packet.left_before(self.arrived_serial) {
            (self.arrived_serial, self.arrived_after_ns) = (packet.serial, age_ns);
        }
    }

    #[inline]
    pub(super) fn sequence(
        &self,
        id: Id<Self>,
        psn: Psn,
        retransmitted: bool,
        wants_ack: bool,
    ) -> Sequence {
        let syn = Target::Syn { psn_offset: (psn - self.start) as u16, info: 0 };
        let target = self.target_id.map_or(syn, |id| Target::Known(id.get()));
        Sequence { psn, source_id: id.number(), target, ordered: false, retransmitted, wants_ack }
    }

    /// The same in any lane.
    pub(super) fn any_sequence(
        &self,
        id: Id<Self>,
        psn: Psn,
        retransmitted: bool,
        wants_ack: bool,
    ) -> Sequence {
        let source_id = if self.lane == Lane::Return { self.job as u16 } else { id.number() };
        let ordered = self.ordered_path.is_some();
        Sequence { source_id, ordered, ..self.sequence(id, psn, retransmitted, wants_ack) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum PacketState {
    #[default]
    InFlight,
    /// To be sent again.
    Lost(Reason),
    /// Selectively acknowledged. Its response may still be an error whose ACK was lost.
    Arrived,
}

/// A packet that has no response yet.
#[derive(Clone, Copy, Default)]
pub(super) struct Packet {
    pub(super) sent_at: Instant,
    pub(super) psn: Psn,
    pub(super) serial: u32,
    pub(super) offset_bytes: u32,
    /// How long before `sent_at` it first left; zero if it has left only once.
    pub(super) resent_after_ns: u32,
    pub(super) context: Id<Context>,
    pub(super) message: Id<Message>,
    /// Of its payload; for a RUDI read, of its response's.
    pub(super) len_bytes: u16,
    pub(super) entropy: u16,
    pub(super) state: PacketState,
    /// It ends a message that was given up midway.
    pub(super) ends_in_error: bool,
    /// An ordered context has gone back to it.
    pub(super) has_led_round: bool,
    /// It can be found by its PSN. Those that cannot are the last on their context's `in_flight`.
    pub(super) is_indexed: bool,
}

impl Packet {
    #[inline]
    pub(super) fn was_resent(&self) -> bool {
        self.resent_after_ns != 0
    }

    /// How long ago it last left.
    #[inline]
    pub(super) fn age_ns(&self, now: Instant) -> u32 {
        clamped(now.short_ns_since(self.sent_at))
    }

    #[inline]
    pub(super) fn window_cost_bytes(&self) -> u32 {
        u32::from(self.len_bytes) + PACKET_COST_BYTES
    }

    /// Whether it left before the departure numbered `serial`.
    #[inline]
    pub(super) fn left_before(&self, serial: u32) -> bool {
        (serial.wrapping_sub(self.serial) as i32) > 0
    }
}

impl<T, S: Storage> Sender<T, S> {
    /// Call it before a packet in flight is looked for, changes its state or is joined by one that is
    /// indexed. Most are only ever finished as the oldest, and so are never indexed.
    #[inline(never)]
    pub(super) fn index_packets(&mut self, context: Id<Context>) {
        let mut newest = self.contexts[context].in_flight.last();
        while let Some(id) = newest.filter(|&id| !self.packets[id].is_indexed) {
            self.packets[id].is_indexed = true;
            self.packet_index.insert(sequence_key(context, self.packets[id].psn.0), id);
            newest = self.packets.before(id);
        }
    }

    pub(super) fn find_packet(&self, context: Id<Context>, psn: Psn) -> Option<Id<Packet>> {
        let matches = |id| self.packets[id].psn == psn && self.packets[id].context == context;
        self.packet_index.find(sequence_key(context, psn.0), matches)
    }

    /// Takes a packet off the list that its state puts it on, and out of the window.
    pub(super) fn unlist_packet(&mut self, id: Id<Packet>) {
        let packet = &self.packets[id];
        debug_assert!(packet.is_indexed);
        let context = &mut self.contexts[packet.context];
        match packet.state {
            PacketState::InFlight => {
                context.in_flight_bytes -= packet.window_cost_bytes();
                self.peers[context.peer].in_flight_bytes -= packet.window_cost_bytes();
                self.packets.unlink(&mut context.in_flight, id);
            }
            PacketState::Lost(_) => self.packets.unlink(&mut context.lost, id),
            PacketState::Arrived => {}
        }
    }

    /// Gives a packet that is on no list its state.
    fn list_packet(&mut self, id: Id<Packet>, state: PacketState) {
        let packet = &mut self.packets[id];
        packet.state = state;
        let context = &mut self.contexts[packet.context];
        match state {
            PacketState::InFlight => {
                context.in_flight_bytes += packet.window_cost_bytes();
                self.peers[context.peer].in_flight_bytes += packet.window_cost_bytes();
                self.packets.push_back(&mut context.in_flight, id);
            }
            PacketState::Lost(_) => self.packets.push_back(&mut context.lost, id),
            PacketState::Arrived => {}
        }
    }

    pub(super) fn set_packet_state(&mut self, id: Id<Packet>, state: PacketState) {
        self.unlist_packet(id);
        self.list_packet(id, state);
    }

    /// Frees a packet's record, and returns its message.
    pub(super) fn free_packet(&mut self, id: Id<Packet>) -> Id<Message> {
        self.unlist_packet(id);
        let Packet { context, psn, message, .. } = self.packets[id];
        self.packet_index.remove(sequence_key(context, psn.0), id);
        self.packets.release(id);
        self.uncount_packets(self.contexts[context].tenant, 1);
        self.messages[message].unfinished_packets -= 1;
        message
    }

    /// Gives a context a turn to send.
    #[inline]
    pub(super) fn wake(&mut self, id: Id<Context>) {
        if self.contexts[id].turn != Turn::Ready {
            self.set_turn(id, Turn::Ready);
        }
    }

    #[inline(never)]
    pub(super) fn set_turn(&mut self, id: Id<Context>, turn: Turn) {
        match core::mem::replace(&mut self.contexts[id].turn, turn) {
            same if same == turn => return,
            Turn::Waiting => {}
            Turn::Ready => self.leave_ready(id),
            Turn::Idle => self.contexts.unlink(&mut self.idle, id),
        }
        match turn {
            Turn::Waiting => {}
            Turn::Ready => self.join_ready(id),
            Turn::Idle => self.contexts.push_back(&mut self.idle, id),
        }
    }
}
