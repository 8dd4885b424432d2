//! Chooses the packets to send.

use super::context::{Context, PACKET_COST_BYTES, Packet, PacketState, Turn};
use super::message::{Place, Verdict};
use super::recovery::ACK_REQUEST_BURST;
use super::report::View;
use super::round_trip::clamped;
use super::{Peer, Sender};
use crate::config::MIN_PACKET_BYTES;
use crate::storage::{Id, Storage};
use crate::trace::{Reason, Step, Tracer};
use crate::wire::DATA_OVERHEAD_BYTES;
use crate::wire::envelope::{HostAddress, LinkAddress};
use crate::wire::pds::{self, Control, ControlType, NextHeader};
use crate::wire::ses::{Heading, Part};
use crate::{Instant, PACKET_LIFETIME_NS, Psn, sequence_key};

/// Where a packet goes, and by which path.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The peer.
    pub to: HostAddress,
    /// The next hop.
    pub mac: LinkAddress,
    /// Chooses the path: below [`Tuning::paths`](crate::Tuning::paths).
    pub entropy: u16,
}

/// What a sender acts through.
pub trait Outbox<T>: Tracer {
    /// Whether to give it one more thing to send.
    fn has_room(&mut self) -> bool;

    /// Takes a message that has simply succeeded. Any other comes from
    /// [`poll_completion`](Sender::poll_completion).
    fn complete(&mut self, token: &T, len_bytes: u32);

    /// Asks the link for the address of the next hop to `peer`.
    fn query_mac(&mut self, peer: HostAddress);

    /// Sends a control packet.
    fn send_control(&mut self, route: Route, control: Control);

    /// Sends a part of the message that was submitted with `token`. When the part is empty, the
    /// token is not to be used: the message may have been cancelled.
    fn send_request(
        &mut self,
        route: Route,
        header: pds::Request,
        heading: &Heading,
        part: Part,
        token: &T,
    );
}

impl Context {
    /// Whether the windows allow another packet beside those that are unfinished.
    #[inline(always)]
    fn has_window(&self, peer: &Peer, window_bytes: u32) -> bool {
        self.next - self.cumulative <= self.window_psns
            && (peer.in_flight_bytes < window_bytes
                || self.in_flight_bytes < window_bytes / u32::from(peer.contexts.max(1)))
    }

    /// Every request carries the clear, and starts the retransmission timer again.
    #[inline(always)]
    fn note_departure(&mut self, now: Instant) {
        // Carried along, so that it never falls half the PSN space behind.
        self.clear_wanted = self.clear_wanted.later(self.clear_sent);
        (self.quiet_since, self.clear_sent) = (now, self.clear);
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Whether [`transmit`](Self::transmit) has anything to look at.
    #[inline]
    pub fn may_transmit(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Sends until there is nothing more to send, or `outbox` has no room.
    #[inline(always)]
    pub fn transmit(&mut self, now: Instant, outbox: &mut impl Outbox<T>) {
        while let Some(id) = self.ready.first()
            && outbox.has_room()
        {
            let context = &self.contexts[id];
            let is_usual =
                context.owed.is_nothing() && context.lost.is_empty() && now >= context.paused_until;
            if !(is_usual && self.send_new(now, id, outbox)) {
                self.send_something_else(now, id, outbox);
            }
        }
    }

    /// A context with nothing outstanding can always send one packet. So every context is woken by
    /// its own ACKs, and none starves while others hold the window or the pool.
    fn may_send_new(&self, context: &Context) -> bool {
        !context.queue.is_empty()
            && (!context.has_unfinished_packets()
                || self.packets.free_count() > self.contexts.capacity()
                    && context.has_window(&self.peers[context.peer], self.settings.window_bytes))
    }

    /// Sends new packets of sound messages, up to the end of the context's turn. Returns whether
    /// there was one.
    #[inline(always)]
    fn send_new(&mut self, now: Instant, id: Id<Context>, outbox: &mut impl Outbox<T>) -> bool {
        let (reserved_packets, is_alone) =
            (self.contexts.capacity(), self.ready.last() == Some(id));
        let Self { tuning, settings, .. } = self;
        let context = &mut self.contexts[id];
        let peer = &mut self.peers[context.peer];
        let (first_psn, was_quiet) = (context.next, !context.has_unfinished_packets());
        let may_start = was_quiet
            || self.packets.free_count() > reserved_packets
                && context.has_window(peer, settings.window_bytes);
        if !(may_start && peer.has_mac) {
            return false;
        }
        let (mut stalls, mut turn_ends) = (false, false);

        while let Some(message_id) = context.queue.first()
            && let message = &mut self.messages[message_id]
            && message.verdict == Verdict::Good
        {
            let (psn, offset_bytes) = (context.next, message.sent_bytes);
            let left_bytes = message.heading.message_bytes() - offset_bytes;
            let len_bytes = left_bytes.min(settings.payload_mtu.into());
            let (last, entropy) = (len_bytes == left_bytes, peer.paths.current(tuning));
            let packet = Packet {
                sent_at: now,
                psn,
                serial: context.serial.wrapping_add(1),
                offset_bytes,
                context: id,
                message: message_id,
                len_bytes: len_bytes as u16,
                entropy,
                ..Packet::default()
            };
            let Some(packet_id) = self.packets.insert_into(&mut context.in_flight, packet) else {
                break;
            };
            (context.next, context.serial) = (psn + 1, packet.serial);
            context.in_flight_bytes += len_bytes + PACKET_COST_BYTES;
            peer.in_flight_bytes += len_bytes + PACKET_COST_BYTES;
            peer.paths.count(len_bytes + DATA_OVERHEAD_BYTES as u32, tuning);
            if offset_bytes == 0 {
                message.heading.set_message_id(context.next_message_id);
                context.next_message_id = context.next_message_id.wrapping_add(1);
            }
            message.sent_bytes = offset_bytes + len_bytes;
            message.unfinished_packets += 1;
            self.turn_bytes += len_bytes.max(MIN_PACKET_BYTES);

            stalls = last && context.queue.last() == Some(message_id)
                || self.packets.free_count() <= reserved_packets
                || !context.has_window(peer, settings.window_bytes);
            turn_ends = self.turn_bytes >= self.turn_limit_bytes && peer.paths.is_between_bursts();
            // With nothing to follow soon, the target should not hold its ACK back.
            let sequence = context.sequence(id, psn, false, stalls || turn_ends && !is_alone);
            outbox.send_request(
                Route { to: peer.address, mac: peer.mac, entropy },
                pds::Request { sequence, next: NextHeader::STANDARD_REQUEST, clear: context.clear },
                &message.heading,
                Part { offset_bytes, len_bytes, last },
                &self.tokens[message_id.index()],
            );
            if last {
                message.place = Place::Loose;
                self.messages.unlink(&mut context.queue, message_id);
            }
            if outbox.is_tracing() {
                let (view, packet) =
                    (View { context, peer, tuning, settings }, &self.packets[packet_id]);
                outbox.trace(view.event(now, packet, Step::Sent { entropy: packet.entropy }));
            }
            if stalls || turn_ends || !outbox.has_room() {
                break;
            }
        }

        if context.next == first_psn {
            return false;
        }
        self.counters.tx_data_pkts += u64::from((context.next - first_psn) as u32);
        context.note_departure(now);
        if stalls && !peer.paths.is_between_bursts() {
            peer.paths.end_burst();
        }
        if stalls {
            context.turn = Turn::Waiting;
        }
        // Otherwise the timer runs already, and finds out for itself that it is early.
        if was_quiet {
            let timeout_ns = peer.round_trip.timeout_ns(0, tuning);
            self.wake_by(id, now.after(timeout_ns));
        }
        if stalls {
            self.turn_bytes = 0;
            self.change_list(id, Turn::Ready, Turn::Waiting);
        } else if turn_ends {
            self.pass_turn(id);
        }
        true
    }

    #[inline(always)]
    fn pass_turn(&mut self, id: Id<Context>) {
        self.turn_bytes = 0;
        if self.ready.last() != Some(id) {
            self.contexts.unlink(&mut self.ready, id);
            self.contexts.push_back(&mut self.ready, id);
        }
    }

    /// Sends one thing that is not a sound message's new packet, or has the context rest.
    #[inline(never)]
    fn send_something_else(&mut self, now: Instant, id: Id<Context>, outbox: &mut impl Outbox<T>) {
        let context = &mut self.contexts[id];
        let peer = &self.peers[context.peer];
        if context.owed.mac_query() {
            context.owed.set_mac_query(false);
            return outbox.query_mac(peer.address);
        }
        if !peer.has_mac {
            return self.rest(now, id);
        }
        let route =
            Route { to: peer.address, mac: peer.mac, entropy: peer.paths.current(&self.tuning) };
        if !context.owed.is_nothing() {
            if let Some(control) = self.owed_control(id) {
                self.counters.tx_control += 1;
                outbox.send_control(route, control);
            }
            return;
        }
        let (context, may_send) = (&self.contexts[id], now >= self.contexts[id].paused_until);
        if let Some(lost) = context.lost.first().filter(|_| may_send) {
            self.index_packets(id);
            self.prepare_resend(now, lost, outbox);
            self.depart(now, lost, route, outbox);
        } else if may_send
            && self.may_send_new(context)
            && let Some(packet) = self.end_failed_message(now, id, route.entropy)
        {
            self.trace(now, packet, Step::Sent { entropy: route.entropy }, outbox);
            self.depart(now, packet, route, outbox);
        } else if self.contexts[id].is_behind_with_clear() {
            // With no request to carry it, a clear that the target waits for goes alone.
            self.contexts[id].owed.set_clear(true);
        } else {
            self.rest(now, id);
        }
    }

    /// Takes the next PSN for a packet that gives the first message up, which has been started.
    fn end_failed_message(
        &mut self,
        now: Instant,
        id: Id<Context>,
        entropy: u16,
    ) -> Option<Id<Packet>> {
        self.index_packets(id);
        let context = &mut self.contexts[id];
        let message = context.queue.first()?;
        let packet = self.packets.insert(Packet {
            sent_at: now,
            psn: context.next,
            offset_bytes: self.messages[message].sent_bytes,
            context: id,
            message,
            entropy,
            state: PacketState::Arrived,
            ends_in_error: true,
            is_indexed: true,
            ..Packet::default()
        })?;
        self.packet_index.insert(sequence_key(id, context.next.0), packet);
        context.next = context.next + 1;
        self.messages[message].unfinished_packets += 1;
        self.set_place(message, Place::Loose);
        self.set_packet_state(packet, PacketState::InFlight);
        self.counters.tx_data_pkts += 1;
        Some(packet)
    }

    fn prepare_resend(&mut self, now: Instant, id: Id<Packet>, tracer: &mut impl Tracer) {
        let Packet { state: PacketState::Lost(reason), context, entropy, .. } = self.packets[id]
        else {
            return;
        };
        let entropy = self.peers[self.contexts[context].peer].paths.avoiding(entropy, &self.tuning);
        self.trace(now, id, Step::Resent { entropy, reason }, tracer);
        let (packet, context) = (&mut self.packets[id], &mut self.contexts[context]);
        packet.resent_after_ns = clamped(packet.resent_after_ns + packet.age_ns(now));
        (packet.sent_at, packet.entropy) = (now, entropy);
        if context.target_id.is_none() {
            context.close_after = now + PACKET_LIFETIME_NS;
        }
        let counters = &mut self.counters;
        counters.retrans_pkts += 1;
        counters.retrans_bytes += u64::from(packet.len_bytes);
        *match reason {
            Reason::Overtaken => &mut counters.retrans_fast,
            Reason::Probe => &mut counters.retrans_probe,
            Reason::Timeout => &mut counters.retrans_timeout_events,
            Reason::Nack => &mut counters.retrans_nack,
        } += 1;
        self.set_packet_state(id, PacketState::InFlight);
    }

    /// Sends a packet from its record, with a demand for an ACK.
    fn depart(&mut self, now: Instant, id: Id<Packet>, route: Route, outbox: &mut impl Outbox<T>) {
        let packet = &mut self.packets[id];
        let context = &mut self.contexts[packet.context];
        context.serial = context.serial.wrapping_add(1);
        packet.serial = context.serial;
        context.note_departure(now);
        let (packet, message) = (*packet, &self.messages[packet.message]);

        let (offset_bytes, mut len_bytes) = (packet.offset_bytes, u32::from(packet.len_bytes));
        let mut heading = message.heading;
        let last = packet.ends_in_error || offset_bytes + len_bytes == heading.message_bytes();
        // A message that has failed only fills its PSNs: its buffer may be the application's again.
        if message.verdict != Verdict::Good {
            (heading, len_bytes) = (heading.in_error(packet.ends_in_error), 0);
        }
        let sequence = context.sequence(packet.context, packet.psn, packet.was_resent(), true);
        outbox.send_request(
            Route { entropy: packet.entropy, ..route },
            pds::Request { sequence, next: NextHeader::STANDARD_REQUEST, clear: context.clear },
            &heading,
            Part { offset_bytes, len_bytes, last },
            &self.tokens[packet.message.index()],
        );

        let paths = &mut self.peers[context.peer].paths;
        paths.count(len_bytes + DATA_OVERHEAD_BYTES as u32, &self.tuning);
        if context.lost.is_empty() && !paths.is_between_bursts() {
            paths.end_burst();
        }
        if paths.is_between_bursts() {
            self.pass_turn(packet.context);
        }
        self.arm_timer(now, packet.context);
    }

    /// A clear comes before the ACK Requests, whose answers then carry a newer cumulative PSN.
    fn owed_control(&mut self, id: Id<Context>) -> Option<Control> {
        let context = &mut self.contexts[id];
        let control = |context: &Context, kind, psn, retransmitted, payload| {
            let sequence = context.sequence(id, psn, retransmitted, kind != ControlType::CLEAR);
            Some(Control { sequence, kind, probe_opaque: 0, payload })
        };
        if context.owed.close() {
            context.owed.set_close(false);
            let is_repeat = context.silent_rounds > 0;
            return control(context, ControlType::CLOSE, context.next, is_repeat, 0);
        }
        if context.owed.clear() {
            context.owed.set_clear(false);
            context.clear_sent = context.clear;
            return control(context, ControlType::CLEAR, Psn(0), false, context.clear.0);
        }
        while self.contexts[id].owed.ack_requests() > 0 {
            let context = &mut self.contexts[id];
            context.owed.set_ack_requests(context.owed.ack_requests() - 1);
            let psn = context.clear + i32::from(ACK_REQUEST_BURST - context.owed.ack_requests());
            if let Some(packet) = self.find_packet(id, psn).map(|packet| &self.packets[packet])
                && packet.state == PacketState::Arrived
            {
                let (context, message_id) =
                    (&self.contexts[id], self.messages[packet.message].heading.message_id());
                return control(context, ControlType::ACK_REQUEST, psn, false, message_id.into());
            }
        }
        None
    }
}
