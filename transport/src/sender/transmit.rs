//! Chooses the next packet to send.

use core::net::SocketAddrV4;

use super::Sender;
use super::context::{Context, Packet, PacketState};
use super::message::{Place, Verdict};
use super::round_trip::clamped;
use crate::storage::{Id, Storage};
use crate::trace::{Event, Reason, Step};
use crate::wire::DATA_OVERHEAD_BYTES;
use crate::wire::net::Mac;
use crate::wire::pds::{self, Control, ControlType, Header, NextHeader};
use crate::wire::ses::{self, Opcode, Position};
use crate::{Instant, PACKET_LIFETIME_NS, Psn, sequence_key};

/// Something to put on the wire.
#[derive(Clone, Copy, Debug)]
pub enum Transmit<T> {
    /// Ask the link for this peer's MAC address.
    MacQuery(SocketAddrV4),
    /// Send a packet.
    Packet {
        /// The peer.
        to: SocketAddrV4,
        /// Its link address.
        mac: Mac,
        /// Chooses the path: below [`Tuning::paths`](crate::Tuning::paths).
        entropy: u16,
        /// The PDS header.
        header: Header,
        /// For a request, its SES header and its bytes.
        body: Option<(ses::Request, Payload<T>)>,
    },
}

/// Part of a message.
#[derive(Clone, Copy, Debug)]
pub struct Payload<T> {
    /// As it was submitted. Not to be used when the part is empty: the message may be cancelled.
    pub token: T,
    /// Where the part starts.
    pub offset_bytes: u32,
    /// Its size.
    pub len_bytes: u16,
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Whether [`poll_transmit`](Self::poll_transmit) has anything to look at.
    #[inline]
    pub fn may_transmit(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Returns the next thing to send. Call it whenever the wire has room.
    #[inline]
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        trace: &mut impl FnMut(Event),
    ) -> Option<Transmit<T>> {
        loop {
            let id = self.ready.first()?;
            match self.poll_context(now, id, trace) {
                Some(transmit) => return Some(transmit),
                None => self.rest(now, id),
            }
        }
    }

    #[inline]
    fn poll_context(
        &mut self,
        now: Instant,
        id: Id<Context>,
        trace: &mut impl FnMut(Event),
    ) -> Option<Transmit<T>> {
        let context = &mut self.contexts[id];
        let peer = &self.peers[context.peer];
        if core::mem::take(&mut context.owed.mac_query) {
            return Some(Transmit::MacQuery(peer.address));
        }
        let (to, mac, entropy) = (peer.address, peer.mac?, peer.paths.current(&self.tuning));
        let may_send = now >= context.paused_until;
        let packet = if let Some(header) = self.owed_control(id) {
            self.counters.tx_control += 1;
            return Some(Transmit::Packet { to, mac, entropy, header, body: None });
        } else if let Some(lost) = self.contexts[id].lost.first().filter(|_| may_send) {
            self.resend(now, lost, trace)
        } else if may_send && self.may_send_new(id) {
            self.send_new(now, id, trace)?
        } else {
            // With no request to carry it, a clear that the target waits for goes alone.
            let context = &self.contexts[id];
            if !context.clear.earlier(context.clear_wanted).is_after(context.clear_sent) {
                return None;
            }
            self.contexts[id].owed.clear = true;
            return self.poll_context(now, id, trace);
        };
        let entropy = self.packets[packet].entropy;
        let (header, body) = self.depart(now, id, packet);
        Some(Transmit::Packet {
            to,
            mac,
            entropy,
            header: Header::Request(header),
            body: Some(body),
        })
    }

    /// A context with nothing outstanding can always send one packet. So every context is woken by
    /// its own ACKs, and none starves while others hold the window or the pool.
    #[inline]
    fn may_send_new(&self, id: Id<Context>) -> bool {
        let context = &self.contexts[id];
        if context.queue.is_empty() || !context.has_unfinished_packets() {
            return !context.queue.is_empty();
        }
        let (peer, window_bytes) = (&self.peers[context.peer], self.settings.window_bytes);
        context.next - context.cumulative <= context.window_psns
            && self.packets.free_count() > self.contexts.capacity()
            && (peer.in_flight_bytes < window_bytes
                || context.in_flight_bytes < window_bytes / u32::from(peer.contexts))
    }

    /// Takes the next PSN for the next piece of the first message.
    #[inline]
    fn send_new(
        &mut self,
        now: Instant,
        id: Id<Context>,
        trace: &mut impl FnMut(Event),
    ) -> Option<Id<Packet>> {
        let context = &mut self.contexts[id];
        let message_id = context.queue.first()?;
        let packet = self.packets.take()?;
        let message = &mut self.messages[message_id];
        if !message.is_started() {
            message.id = context.next_message_id;
            context.next_message_id = context.next_message_id.wrapping_add(1);
        }
        let ends_in_error = message.verdict != Verdict::Good;
        let left_bytes =
            if ends_in_error { 0 } else { message.send.len_bytes - message.sent_bytes };
        let len_bytes = left_bytes.min(self.settings.payload_mtu.into());
        let entropy = self.peers[context.peer].paths.current(&self.tuning);
        self.packets[packet] = Packet {
            sent_at: now,
            psn: context.next,
            offset_bytes: message.sent_bytes,
            context: id,
            message: message_id,
            len_bytes: len_bytes as u16,
            entropy,
            ends_in_error,
            ..Packet::default()
        };
        self.packet_index.insert(sequence_key(id, context.next.0), packet);
        context.next = context.next + 1;
        message.sent_bytes += len_bytes;
        message.unfinished_packets += 1;
        if len_bytes == left_bytes {
            self.set_place(message_id, Place::Loose);
        }
        self.list_packet(packet, PacketState::InFlight);
        self.counters.tx_data_pkts += 1;
        trace(self.event(packet, Step::Sent { entropy }));
        Some(packet)
    }

    fn resend(
        &mut self,
        now: Instant,
        id: Id<Packet>,
        trace: &mut impl FnMut(Event),
    ) -> Id<Packet> {
        let packet = &mut self.packets[id];
        let PacketState::Lost(reason) = packet.state else { return id };
        let context = &mut self.contexts[packet.context];
        packet.resent_after_ns =
            clamped(u64::from(packet.resent_after_ns) + now.ns_since(packet.sent_at));
        packet.sent_at = now;
        packet.entropy = self.peers[context.peer].paths.avoiding(packet.entropy, &self.tuning);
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
        let step = Step::Resent { entropy: packet.entropy, reason };
        self.set_packet_state(id, PacketState::InFlight);
        trace(self.event(id, step));
        id
    }

    /// Builds the headers of a packet that is leaving, and passes the turn on at the end of a burst.
    #[inline]
    fn depart(
        &mut self,
        now: Instant,
        id: Id<Context>,
        packet: Id<Packet>,
    ) -> (pds::Request, (ses::Request, Payload<T>)) {
        let stalls = self.contexts[id].lost.is_empty() && !self.may_send_new(id);
        let (context, packet) = (&mut self.contexts[id], &mut self.packets[packet]);
        context.serial = context.serial.wrapping_add(1);
        packet.serial = context.serial;
        // Carried along, so that it never falls half the PSN space behind.
        context.clear_wanted = context.clear_wanted.later(context.clear_sent);
        (context.quiet_since, context.clear_sent) = (now, context.clear);
        let packet = *packet;
        let sequence =
            context.sequence(id, packet.psn, packet.was_resent(), stalls || packet.was_resent());
        let header =
            pds::Request { sequence, next: NextHeader::STANDARD_REQUEST, clear: context.clear };

        let paths = &mut self.peers[context.peer].paths;
        let wire_bytes = u32::from(packet.len_bytes) + DATA_OVERHEAD_BYTES as u32;
        if !paths.extend_burst(wire_bytes, &self.tuning) || stalls {
            paths.end_burst();
            self.contexts.unlink(&mut self.ready, id);
            self.contexts.push_back(&mut self.ready, id);
            self.arm_timer(now, id);
        }
        (header, self.body(&packet))
    }

    #[inline]
    fn body(&self, packet: &Packet) -> (ses::Request, Payload<T>) {
        let message = &self.messages[packet.message];
        let send = &message.send;
        let (opcode, generation, match_bits) = send.service.encode(&send.from, &send.to);
        // A message that has failed only fills its PSNs: its buffer may be the application's again.
        let initiator_error = message.verdict != Verdict::Good;
        let len_bytes = if initiator_error { 0 } else { packet.len_bytes };
        let request = ses::Request {
            opcode: if packet.ends_in_error { Opcode::MESSAGE_ERROR } else { opcode },
            delivery_complete: true,
            initiator_error,
            relative: true,
            last: packet.ends_in_error
                || packet.offset_bytes + u32::from(packet.len_bytes) == send.len_bytes,
            message_id: message.id,
            generation: message.generation.unwrap_or(generation),
            job: send.job,
            pid: send.to.pid,
            index: send.to.index,
            buffer_offset: 0,
            initiator: send.from.initiator(),
            match_bits,
            position: match packet.offset_bytes {
                0 => Position::First { header_data: None },
                offset_bytes => Position::Later { offset_bytes, payload_bytes: len_bytes },
            },
            message_bytes: send.len_bytes,
        };
        let token = self.tokens[packet.message.index()];
        (request, Payload { token, offset_bytes: packet.offset_bytes, len_bytes })
    }

    /// A clear comes before the ACK Requests, whose answers then carry a newer cumulative PSN.
    #[inline]
    fn owed_control(&mut self, id: Id<Context>) -> Option<Header> {
        let context = &mut self.contexts[id];
        let control = |context: &Context, kind, psn, retransmitted, payload| {
            let sequence = context.sequence(id, psn, retransmitted, kind != ControlType::CLEAR);
            Some(Header::Control(Control { sequence, kind, probe_opaque: 0, payload }))
        };
        if core::mem::take(&mut context.owed.close) {
            return control(
                context,
                ControlType::CLOSE,
                context.next,
                context.silent_rounds > 0,
                0,
            );
        }
        if core::mem::take(&mut context.owed.clear) {
            context.clear_sent = context.clear;
            return control(context, ControlType::CLEAR, Psn(0), false, context.clear.0);
        }
        while self.contexts[id].owed.ack_requests_sent < self.contexts[id].owed.ack_requests {
            let context = &mut self.contexts[id];
            context.owed.ack_requests_sent += 1;
            let psn = context.clear + i32::from(context.owed.ack_requests_sent);
            if let Some(packet) = self.find_packet(id, psn).map(|packet| &self.packets[packet])
                && packet.state == PacketState::Arrived
            {
                let message_id = self.messages[packet.message].id.into();
                return control(
                    &self.contexts[id],
                    ControlType::ACK_REQUEST,
                    psn,
                    false,
                    message_id,
                );
            }
        }
        None
    }
}
