//! Gives contexts their turns, and sends new packets.

use core::hint::cold_path;

use super::context::{Context, Packet, Phase, Turn};
use super::message::{Message, Place};
use super::operation::{Form, Outgoing};
use super::report::View;
use super::verdict::Verdict;
use super::{Peer, Sender};
use crate::config::MIN_PACKET_BYTES;
use crate::congestion::PACKET_COST_BYTES;
use crate::receiver::Origin;
use crate::storage::{Id, List, Storage};
use crate::trace::{Step, Tracer};
use crate::wire::DATA_OVERHEAD_BYTES;
use crate::wire::envelope::{HostAddress, LinkAddress};
use crate::wire::pds::{self, Header, NextHeader};
use crate::wire::ses::{Heading, Part, Semantic};
use crate::{Instant, Settings};

/// Where a packet goes, and by which path.
#[derive(Clone, Copy, Debug)]
pub struct Route<To = HostAddress> {
    /// The peer. The short way lends it, so that only as much is read as its version of IP needs.
    pub to: To,
    /// The next hop.
    pub mac: LinkAddress,
    /// Chooses the path: below [`Tuning::paths`](crate::Tuning::paths).
    pub entropy: u16,
}

/// Some of the bytes of the message that was submitted with `token`.
#[derive(Debug)]
pub struct Bytes<'a, T> {
    /// The message.
    pub token: &'a T,
    /// Where they start in it.
    pub offset_bytes: u32,
    /// How many there are.
    pub len_bytes: u32,
}

/// What a sender acts through.
pub trait Outbox<T>: Tracer {
    /// Whether the tuning may have bursts, or ACKs that await a pause. A card's short way is spared
    /// the question.
    #[inline(always)]
    fn may_batch(&self) -> bool {
        true
    }

    /// Whether to give it one more thing to send.
    fn has_room(&mut self) -> bool;

    /// The size of the frames that it has sent since it was made, or was last asked.
    fn take_sent_bytes(&mut self) -> u32;

    /// Takes a message that has simply succeeded. Any other comes from
    /// [`poll_completion`](Sender::poll_completion).
    fn complete(&mut self, token: &T, len_bytes: u32);

    /// Asks the link for the address of the next hop to `peer`.
    fn query_mac(&mut self, peer: HostAddress);

    /// Sends any packet.
    fn send(
        &mut self,
        route: Route,
        header: &Header,
        semantic: Semantic<'_>,
        payload: Option<Bytes<'_, T>>,
    );

    /// Answers the packet being handled, once what has been placed has landed.
    fn reply(&mut self, to: &Origin, header: &Header, semantic: Semantic<'_>);

    /// Fills bytes from the packet being handled, after its `header_bytes` from the IP header on.
    fn place(&mut self, to: Bytes<'_, T>, header_bytes: u32);

    /// The short way to send a new part of the plain message that was submitted with `token`.
    fn send_request(
        &mut self,
        route: Route<&HostAddress>,
        header: pds::Request,
        heading: &Heading,
        part: Part,
        token: &T,
    );
}

impl Context {
    /// Whether the windows allow another packet beside those that are unfinished.
    #[inline(always)]
    pub(super) fn has_window(&self, peer: &Peer, window_bytes: u32) -> bool {
        self.next - self.cumulative <= self.window_psns && self.is_within_share(peer, window_bytes)
    }

    /// Whether the peer's window has room, or this context has less than its share of it.
    #[inline(always)]
    pub(super) fn is_within_share(&self, peer: &Peer, window_bytes: u32) -> bool {
        peer.in_flight_bytes < window_bytes
            || self.in_flight_bytes < window_bytes / u32::from(peer.contexts.max(1))
    }

    /// Every request carries the clear, and starts the retransmission timer again.
    #[inline(always)]
    pub(super) fn note_departure(&mut self, now: Instant) {
        // Carried along, so that it never falls half the PSN space behind.
        self.clear_wanted = self.clear_wanted.later(self.clear_sent);
        (self.quiet_since, self.clear_sent) = (now, self.clear);
    }

    /// Whether the first message's next packet may go, as far as the message is concerned.
    #[inline(always)]
    fn may_send<const PLAIN: bool>(&self, message: &Message, settings: &Settings) -> bool {
        if PLAIN {
            return message.verdict == Verdict::Good && message.form == Form::Plain;
        }
        // Only an ordered flow keeps messages in line behind parked ones, or on a quiescing context.
        let is_held = self.ordered_path.is_some()
            && !message.is_started()
            && (self.phase != Phase::Open || !self.parked.is_empty());
        message.form == Form::Return
            || message.verdict == Verdict::Good
                && !is_held
                && (!message.form.expects_data() || self.may_await_more(settings))
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Whether [`transmit`](Self::transmit) has anything to look at.
    #[inline]
    pub fn may_transmit(&self) -> bool {
        !(self.ready.is_empty() && self.line.is_empty())
    }

    /// Sends until there is nothing more to send, or `outbox` has no room.
    #[inline(always)]
    pub fn transmit(&mut self, now: Instant, outbox: &mut impl Outbox<T>) {
        loop {
            if !self.line.is_empty() {
                cold_path();
                self.take_turns(outbox.take_sent_bytes());
            }
            let Some(id) = self.ready.first().filter(|_| outbox.has_room()) else { return };
            let context = &self.contexts[id];
            let is_usual =
                context.owed.is_nothing() && context.lost.is_empty() && now >= context.paused_until;
            if !(is_usual && self.send_new::<true>(now, id, outbox)) {
                cold_path();
                self.send_something_else(now, id, outbox);
            }
        }
    }

    /// A context with nothing outstanding can always send one packet. So every context is woken by
    /// its own ACKs, and none starves while others hold the window or the pool.
    pub(super) fn may_send_new(&self, context: &Context) -> bool {
        !context.queue.is_empty()
            && (!context.has_unfinished_packets()
                || self.packets.free_count() > self.contexts.capacity()
                    && context.has_window(&self.peers[context.peer], self.window_of(context)))
    }

    /// Sends new packets of sound messages, up to the end of the context's turn. Returns whether
    /// there was one. With `PLAIN` it stops at any but a plain send, and is much shorter.
    #[inline(always)]
    pub(super) fn send_new<const PLAIN: bool>(
        &mut self,
        now: Instant,
        id: Id<Context>,
        outbox: &mut impl Outbox<T>,
    ) -> bool {
        let (reserved_packets, is_alone) =
            (self.packets_to_leave(self.contexts[id].tenant), self.ready.last() == Some(id));
        let Self { tuning, settings, .. } = self;
        let context = &mut self.contexts[id];
        let peer = &mut self.peers[context.peer];
        let (first_psn, was_quiet) = (context.next, !context.has_unfinished_packets());
        let window_bytes =
            if PLAIN { peer.window_bytes } else { context.window_bytes(peer, settings) };
        let may_start = was_quiet
            || self.packets.free_count() > reserved_packets
                && context.has_window(peer, window_bytes);
        if !(may_start && peer.has_mac) {
            cold_path();
            return false;
        }
        let (mut stalls, mut turn_ends) = (false, false);

        while let Some(message_id) = context.queue.first()
            && let message = &mut self.messages[message_id]
            && context.may_send::<PLAIN>(message, settings)
        {
            let (psn, offset_bytes) = (context.next, message.sent_bytes);
            let piece = match PLAIN {
                true => message.plain_piece(offset_bytes, settings.payload_mtu),
                false => {
                    message.piece(&self.details[message_id], offset_bytes, settings.payload_mtu)
                }
            };
            let (len_bytes, last) = (piece.len_bytes, piece.last);
            let entropy =
                context.ordered_path.filter(|_| !PLAIN).unwrap_or(peer.paths.current(tuning));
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
            peer.paths.count(len_bytes + DATA_OVERHEAD_BYTES as u32, tuning, &mut self.watches);
            if offset_bytes == 0 && (PLAIN || message.form != Form::Return) {
                let number = context.next_message_id;
                message.heading.set_message_id(number);
                context.next_message_id = number.wrapping_add(1);
            }
            if !PLAIN && message.form.expects_data() {
                let records = (&*message, &mut self.details[message_id]);
                context.start_awaiting(
                    (id, message_id),
                    records,
                    piece.span_bytes,
                    &mut self.read_index,
                );
            }
            message.sent_bytes = offset_bytes + piece.span_bytes;
            message.unfinished_packets += 1;
            self.turn_bytes += len_bytes.max(MIN_PACKET_BYTES);

            stalls = last && context.queue.last() == Some(message_id)
                || self.packets.free_count() <= reserved_packets
                || !context.has_window(peer, window_bytes)
                || !PLAIN && message.form.expects_data() && !context.may_await_more(settings);
            turn_ends = self.turn_bytes >= self.turn_limit_bytes && peer.paths.is_between_bursts();
            // With nothing to follow soon, the target should not hold its ACK back.
            let wants_ack = stalls || turn_ends && !is_alone;
            let token = &self.tokens[message_id];
            if PLAIN {
                let sequence = context.sequence(id, psn, false, wants_ack);
                let (next, clear) = (NextHeader::STANDARD_REQUEST, context.clear);
                let (header, part) = (
                    pds::Request { sequence, next, clear },
                    Part { offset_bytes, len_bytes, last },
                );
                let route = Route { to: &peer.address, mac: peer.mac, entropy };
                outbox.send_request(route, header, &message.heading, part, token);
            } else {
                let (detail, mtu) = (&self.details[message_id], settings.payload_mtu);
                let outgoing = Outgoing { context, packet: &packet, message, detail, token, mtu };
                outgoing.send(
                    Route { to: peer.address, mac: peer.mac, entropy },
                    wants_ack,
                    outbox,
                );
            }
            if last {
                message.place = Place::Loose;
                if context.queue.last() == Some(message_id) {
                    context.queue = List::default();
                } else {
                    self.messages.unlink_first(&mut context.queue, message_id);
                }
            }
            if outbox.is_tracing() {
                cold_path();
                let (view, packet) = (View { context, peer, tuning }, &self.packets[packet_id]);
                outbox.trace(view.event(now, packet, Step::Sent { entropy: packet.entropy }));
            }
            if stalls || turn_ends || !outbox.has_room() {
                break;
            }
        }

        if context.next == first_psn {
            return false;
        }
        let (tenant, sent_packets) = (context.tenant, (context.next - first_psn) as u32);
        self.counters.tx_data_pkts += u64::from(sent_packets);
        context.note_departure(now);
        if stalls && outbox.may_batch() && peer.paths.is_well_into_burst() {
            peer.paths.end_burst(tuning, &mut self.watches);
        }
        if stalls {
            context.turn = Turn::Waiting;
        }
        // Otherwise the timer runs already, and finds out for itself that it is early.
        if was_quiet {
            let deadline = now.after(peer.round_trip.timeout_ns_inline(0, tuning));
            self.timers.start(id, deadline);
            if deadline < self.due {
                self.due = deadline;
            }
        }
        self.count_packets(tenant, sent_packets as u16);
        if stalls {
            self.turn_bytes = 0;
            self.contexts.unlink_first(&mut self.ready, id);
        } else if turn_ends {
            self.pass_turn(id);
        }
        true
    }

    #[inline(always)]
    pub(super) fn pass_turn(&mut self, id: Id<Context>) {
        self.turn_bytes = 0;
        if self.ready.last() != Some(id) {
            self.contexts.unlink(&mut self.ready, id);
            self.contexts.push_back(&mut self.ready, id);
        }
    }
}
