//! The short way for the usual ACK.

use core::hint::cold_path;

use super::context::{Context, Packet, Phase, Turn};
use super::message::Place;
use super::report::View;
use super::round_trip::without_pause;
use super::{Outbox, Sender};
use crate::storage::{Id, Storage};
use crate::trace::Step;
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{Ack, SELECTIVE_ACK_BYTES};
use crate::wire::ses::{RESPONSE_BYTES, Response, ReturnCode};
use crate::{Instant, Psn, sequence_key};

/// The size of a usual ACK, with its response.
pub const USUAL_ACK_WORDS: usize = (SELECTIVE_ACK_BYTES + RESPONSE_BYTES) / 4;

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Handles a packet that starts with `words` as far as it is a usual ACK: it reports plain success for a run of the
    /// oldest packets, which were sent just once. Unless this returns `true`, pass the same ACK to
    /// [`handle_ack`](Self::handle_ack).
    #[inline(always)]
    pub fn handle_usual_ack(
        &mut self,
        now: Instant,
        from: HostAddress,
        words: &[u32; USUAL_ACK_WORDS],
        outbox: &mut impl Outbox<T>,
    ) -> bool {
        let [header @ .., first, job, accepted] = *words;
        let is_plain = Ack::is_usual(words[0])
            && Response::read(&[first, job, accepted])
                .is_ok_and(|(it, _)| it.code == ReturnCode::OK);
        if !is_plain {
            return false;
        }
        let ack = &Ack::read_usual(&header);
        let Some(id) = self.contexts.find(ack.destination_id) else { return false };
        let context = &mut self.contexts[id];
        let peer = &mut self.peers[context.peer];
        let (first, next) = (context.clear + 1, context.next);
        let is_unfinished = |psn: Psn| ((psn - first) as u32) < (next - first) as u32;
        let is_expected = is_unfinished(ack.cumulative)
            && is_unfinished(ack.answered)
            && context.target_id.is_some_and(|known| known.get() == ack.source_id)
            && peer.address == from
            && context.phase == Phase::Open
            && context.silent_rounds == 0
            && peer.is_calm
            && ack.sack.is_none_or(|sack| sack.penalty == 0);
        if !is_expected {
            cold_path();
            return false;
        }
        if !context.cumulative.is_after(ack.cumulative) {
            context.take_window(ack);
        }
        let tells_no_more =
            ack.sack.is_none_or(|sack| sack.bitmap == 0) && !ack.answered.is_after(ack.cumulative);

        let (end, answered) = (ack.cumulative + 1, ack.answered);
        let (mut psn, mut freed_bytes, mut troubled) = (first, 0, None);
        while let Some((packet_id, packet)) =
            self.packets.release_first_if(&mut context.in_flight, |packet| {
                packet.psn == psn && !packet.was_resent()
            })
        {
            if packet.is_indexed {
                cold_path();
                self.packet_index.remove(sequence_key(id, psn.0), packet_id);
            }
            if outbox.is_tracing() {
                cold_path();
                let view = View { context, peer, tuning: &self.tuning };
                outbox.trace(view.event(now, packet, Step::Acked));
            }
            // The others have overtaken nothing, and their ACK was held back.
            if psn == answered {
                let age_ns = packet.age_ns(now);
                peer.round_trip.sample(match outbox.may_batch() {
                    true => without_pause(age_ns, ack.sack, &self.tuning),
                    false => age_ns,
                });
                context.saw_arrive_after(age_ns, packet);
            }
            psn = psn + 1;
            freed_bytes += packet.window_cost_bytes();
            let (message_id, message) = (packet.message, &mut self.messages[packet.message]);
            // The count of a message that ends here is not stored, as its record is freed.
            if message.unfinished_packets != 1 || message.place != Place::Loose {
                message.unfinished_packets -= 1;
            } else {
                if !message.is_untroubled() {
                    cold_path();
                    message.unfinished_packets = 0;
                    troubled = Some(message_id);
                    break;
                }
                let (len_bytes, tenant) = (message.heading.message_bytes(), message.tenant);
                self.messages.release(message_id);
                if let Some(share) = tenant {
                    self.shares[share].usage.messages -= 1;
                }
                outbox.complete(&self.tokens[message_id], len_bytes);
            }
            if psn == end {
                break;
            }
        }
        if psn == first {
            cold_path();
            return false;
        }
        context.clear = psn - 1;
        context.in_flight_bytes -= freed_bytes;
        peer.in_flight_bytes -= freed_bytes;
        context.made_progress(now);
        let tenant = context.tenant;
        self.uncount_packets(tenant, (psn - first) as u16);
        if let Some(message) = troubled {
            self.settle(now, message, id);
            return false;
        }
        tells_no_more && psn == end && self.carry_on(id)
    }

    /// Decides what a context does after a usual ACK. Returns `false` if that needs a closer look.
    #[inline(always)]
    fn carry_on(&mut self, id: Id<Context>) -> bool {
        let context = &self.contexts[id];
        if !context.parked.is_empty() || context.is_behind_with_clear() {
            return false;
        }
        let has_more = if context.has_unfinished_packets() {
            let is_oldest = |packet: &Packet| {
                packet.psn == context.clear + 1 && !packet.left_before(context.arrived_serial)
            };
            if !context.in_flight.first().is_some_and(|packet| is_oldest(&self.packets[packet])) {
                return false;
            }
            !context.queue.is_empty()
        } else if context.queue.is_empty() {
            let may_idle =
                context.owed.is_nothing() && context.awaited_bytes == 0 && self.may_stay_idle(id);
            if may_idle {
                self.let_idle(id);
            }
            return may_idle;
        } else if context.awaited_bytes != 0 {
            return false;
        } else {
            // It only waits for its turn now.
            self.timers.cancel(id);
            true
        };
        if has_more && self.contexts[id].turn != Turn::Ready {
            self.set_turn(id, Turn::Ready);
        }
        true
    }
}
