//! Everything that a context sends but a plain message's new packets: resends, control packets, and
//! the ends of messages that were given up.

use super::Sender;
use super::context::{Context, Lane, Packet, PacketState};
use super::message::Place;
use super::recovery::ACK_REQUEST_BURST;
use super::round_trip::clamped;
use super::transmit::{Outbox, Route};
use super::verdict::Verdict;
use crate::storage::{Id, Storage};
use crate::trace::{Reason, Step, Tracer};
use crate::wire::DATA_OVERHEAD_BYTES;
use crate::wire::pds::{Control, ControlType, Header};
use crate::wire::ses::Semantic;
use crate::{Instant, Psn, sequence_key};

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Sends whatever the short way does not, or has the context rest.
    #[inline(never)]
    pub(super) fn send_something_else(
        &mut self,
        now: Instant,
        id: Id<Context>,
        outbox: &mut impl Outbox<T>,
    ) {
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
        let context = &self.contexts[id];
        // A target with no context to spare is asked with one packet, not a whole window.
        let is_knocking = context.target_id.is_none() && context.refusal_rounds > 0;
        let may_send =
            now >= context.paused_until && (!is_knocking || context.in_flight.is_empty());
        let resend = self.next_resend(context).filter(|_| may_send);
        // Ahead of its resend, a probe would take a queue's last place from it, round after round.
        let is_resend_first = context.owed.probe() && resend.is_some();
        if !context.owed.is_nothing() && !is_resend_first {
            return self.send_owed(now, id, route, outbox);
        }
        let may_add = may_send && context.lost.is_empty();
        if context.lane == Lane::Datagrams {
            if !self.send_datagram(now, id, route, outbox) {
                self.rest(now, id);
            }
        } else if let Some(lost) = resend {
            self.index_packets(id);
            self.prepare_resend(now, lost, outbox);
            self.depart(now, lost, route, outbox);
        } else if may_add && self.send_any_new(now, id, outbox) {
        } else if may_add
            && self.may_send_new(&self.contexts[id])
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

    #[inline(never)]
    fn send_any_new(&mut self, now: Instant, id: Id<Context>, outbox: &mut impl Outbox<T>) -> bool {
        self.send_new::<false>(now, id, outbox)
    }

    /// If the first message has failed midway, takes the next PSN for a packet that ends it.
    fn end_failed_message(
        &mut self,
        now: Instant,
        id: Id<Context>,
        entropy: u16,
    ) -> Option<Id<Packet>> {
        let message = self.contexts[id].queue.first();
        let message = message.filter(|&first| self.messages[first].verdict != Verdict::Good)?;
        self.index_packets(id);
        let context = &mut self.contexts[id];
        let packet = self.packets.insert(Packet {
            sent_at: now,
            psn: context.next,
            offset_bytes: self.messages[message].sent_bytes,
            context: id,
            message,
            entropy: context.ordered_path.unwrap_or(entropy),
            state: PacketState::Arrived,
            ends_in_error: true,
            is_indexed: true,
            ..Packet::default()
        })?;
        self.packet_index.insert(sequence_key(id, context.next.0), packet);
        context.next = context.next + 1;
        self.count_packets(self.contexts[id].tenant, 1);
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
        let Context { peer, ordered_path, .. } = self.contexts[context];
        let entropy = ordered_path.unwrap_or_else(|| {
            self.peers[peer].paths.avoiding(entropy, &self.tuning, &mut self.watches)
        });
        self.trace(now, id, Step::Resent { entropy, reason }, tracer);
        let (packet, context) = (&mut self.packets[id], &mut self.contexts[context]);
        packet.resent_after_ns = clamped(packet.resent_after_ns + packet.age_ns(now));
        (packet.sent_at, packet.entropy) = (now, entropy);
        // A NACK shows where the earlier copy went, and our own targets remember what they have closed.
        let is_stranger = self.messages[packet.message].is_keyless;
        if context.target_id.is_none() && reason != Reason::Nack && is_stranger {
            context.close_after = now.after_lifetime();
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
        let packet = *packet;
        self.outgoing(&packet).send(route, true, outbox);

        let (context, len_bytes) = (&self.contexts[packet.context], u32::from(packet.len_bytes));
        let paths = &mut self.peers[context.peer].paths;
        paths.count(len_bytes + DATA_OVERHEAD_BYTES as u32, &self.tuning, &mut self.watches);
        if context.lost.is_empty() && !paths.is_between_bursts() {
            paths.end_burst(&self.tuning, &mut self.watches);
        }
        if paths.is_between_bursts() {
            self.pass_turn(packet.context);
        }
        self.arm_timer(now, packet.context);
    }

    fn send_owed(
        &mut self,
        now: Instant,
        id: Id<Context>,
        route: Route,
        outbox: &mut impl Outbox<T>,
    ) {
        if self.contexts[id].owed.probe() {
            self.contexts[id].owed.set_probe(false);
            self.send_probe(id, route, outbox);
        } else if let Some(control) = self.owed_control(now, id) {
            self.counters.tx_control += 1;
            let entropy = self.contexts[id].ordered_path.unwrap_or(route.entropy);
            let header = Header::Control(control);
            outbox.send(Route { entropy, ..route }, &header, Semantic::Nothing, None);
        }
    }

    /// A clear comes before the ACK Requests, whose answers then carry a newer cumulative PSN.
    fn owed_control(&mut self, now: Instant, id: Id<Context>) -> Option<Control> {
        let context = &mut self.contexts[id];
        let control = |context: &Context, kind, psn, retransmitted, payload| {
            let wants_ack = !matches!(kind, ControlType::CLEAR | ControlType::CREDIT_REQUEST);
            let sequence = context.any_sequence(id, psn, retransmitted, wants_ack);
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
        if context.owed.credit_request() {
            context.owed.set_credit_request(false);
            // It uses up no PSN, but a SYN must name the context by its first.
            let psn = if context.target_id.is_some() { Psn(0) } else { context.start };
            return control(
                context,
                ControlType::CREDIT_REQUEST,
                psn,
                false,
                context.account.request(),
            );
        }
        if context.owed.timing() {
            context.owed.set_timing(false);
            let probe = control(context, ControlType::PROBE, Psn(0), false, (context.clear + 1).0);
            self.note_probe(now, id);
            return probe;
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
