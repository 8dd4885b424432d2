//! RUDI and UUD. Their targets keep nothing, but here each has a context, for its turns and timers.
//!
//! A RUDI packet's id is its context's number, above the low bits of its PSN.

use super::context::{Context, Lane, Packet};
use super::message::Place;
use super::operation::Form;
use super::transmit::{Bytes, Outbox, Route};
use super::verdict::{Failure, Verdict};
use super::{Sender, Stale, reads};
use crate::receiver::Extent;
use crate::storage::{Id, Storage};
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{Header, NextHeader, Rudi};
use crate::wire::ses::{Asker, DataResponse, Response, ReturnCode};
use crate::{Instant, Psn};

const PSN_BITS: u32 = 17;
const PSN_MASK: u32 = (1 << PSN_BITS) - 1;

/// What answers a RUDI request.
#[derive(Clone, Copy, Debug)]
pub enum RudiAnswer {
    /// A response without data.
    Plain(Response),
    /// One with data, and where that lies.
    Data(DataResponse, Extent),
}

pub(super) fn rudi_request(context: Id<Context>, psn: Psn, retransmitted: bool) -> Header {
    Header::Rudi(Rudi {
        next: NextHeader::STANDARD_REQUEST,
        is_response: false,
        congestion_marked: false,
        retransmitted,
        id: u32::from(context.number()) << PSN_BITS | psn.0 & PSN_MASK,
    })
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// The context and PSN that a RUDI packet's id stands for.
    pub(super) fn rudi_named(
        &self,
        from: HostAddress,
        id: u32,
    ) -> Result<(Id<Context>, Psn), Stale> {
        let found = self.contexts.find((id >> PSN_BITS) as u16).ok_or(Stale)?;
        let context = &self.contexts[found];
        let psn = context.clear + (id.wrapping_sub(context.clear.0) & PSN_MASK) as i32;
        let is_it = context.lane == Lane::Idempotent && self.peers[context.peer].address == from;
        is_it.then_some((found, psn)).ok_or(Stale)
    }

    /// Handles a RUDI response.
    pub fn handle_rudi_response(
        &mut self,
        now: Instant,
        from: HostAddress,
        header: &Rudi,
        answer: &RudiAnswer,
        outbox: &mut impl Outbox<T>,
    ) -> Result<(), Stale> {
        let (id, psn) = self.rudi_named(from, header.id)?;
        self.index_packets(id);
        let Some(packet) = self.find_packet(id, psn) else {
            let is_probe = psn == self.contexts[id].clear && self.contexts[id].is_probing();
            return is_probe.then(|| self.note_probe_answer(now, id)).ok_or(Stale);
        };
        let Packet { message: message_id, offset_bytes, len_bytes, .. } = self.packets[packet];
        let message = &mut self.messages[message_id];
        let (asker, response) = match answer {
            RudiAnswer::Plain(response) => (Asker::Message(response.message_id), *response),
            RudiAnswer::Data(data, _) => (data.asker, reads::summary(data)),
        };
        // The ids of an earlier context may come round again, but hardly with the same message's.
        if asker != Asker::Message(message.heading.message_id()) {
            return Err(Stale);
        }
        message.judge(&response, false);
        let is_wanted = matches!(message.verdict, Verdict::Good | Verdict::Withdrawn(_));
        if message.form == Form::Read && is_wanted && len_bytes > 0 {
            match answer {
                RudiAnswer::Data(data, payload)
                    if data.payload_bytes == len_bytes && payload.len_bytes >= len_bytes.into() =>
                {
                    let (token, len_bytes) = (&self.tokens[message_id], len_bytes.into());
                    outbox.place(Bytes { token, offset_bytes, len_bytes }, payload.header_bytes);
                }
                _ => message.fail(Failure::Refused(ReturnCode::NULL)),
            }
        }
        let peer = &mut self.peers[self.contexts[id].peer];
        (peer.has_answered, peer.echoes_resends) =
            (true, peer.echoes_resends | header.retransmitted);
        self.time_answer(now, packet, header.retransmitted, None);
        self.finish_packet(now, packet, outbox);
        self.finish_through(now, id, self.contexts[id].clear, outbox);
        self.contexts[id].cumulative = self.contexts[id].clear;
        self.review(now, id);
        Ok(())
    }

    /// Sends a context's first datagram, which is then done with. Returns whether it had one.
    pub(super) fn send_datagram(
        &mut self,
        now: Instant,
        id: Id<Context>,
        route: Route,
        outbox: &mut impl Outbox<T>,
    ) -> bool {
        let Some(message) = self.contexts[id].queue.first() else { return false };
        let packet = Packet { context: id, message, entropy: route.entropy, ..Packet::default() };
        self.outgoing(&packet).send(route, false, outbox);
        self.counters.tx_data_pkts += 1;
        self.contexts[id].made_progress(now);
        self.set_place(message, Place::Finished);
        self.pass_turn(id);
        true
    }
}
