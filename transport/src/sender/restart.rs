//! An initiator whose target has lost its contexts, or that is to give its own place up.

use super::Sender;
use super::context::{Context, Lane, Packet, PacketState, Phase};
use super::transmit::Outbox;
use super::verdict::{Failure, Verdict};
use crate::config::MAX_TIMEOUT_NS;
use crate::receiver::Origin;
use crate::storage::{Id, Storage};
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{
    Ack, Control, ControlType, Header, Nack, NackCode, Plea, Recollection, Wish,
};
use crate::wire::ses::Semantic;
use crate::{Instant, Psn, TARGET_ID_FLAG};

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Up to [`resume`](Self::resume), finishes the messages that have begun and closes their
    /// contexts. All others wait as if no context were free.
    pub fn quiesce(&mut self, now: Instant) {
        if !core::mem::replace(&mut self.is_quiescing, true) {
            self.each_context(|sender, id| {
                if sender.contexts[id].phase == Phase::Open {
                    sender.wind_down(now, id);
                }
            });
        }
    }

    /// Whether it has been told to [`quiesce`](Self::quiesce).
    #[inline(always)]
    pub fn is_quiescing(&self) -> bool {
        self.is_quiescing
    }

    /// Calls a quiesce off.
    pub fn resume(&mut self, now: Instant) {
        self.is_quiescing = false;
        self.house_homeless(now);
    }

    /// Ends the messages that wait for a context as [`Failure::HandedBack`], oldest first.
    pub fn hand_back(&mut self) {
        self.fail_homeless(None, Failure::HandedBack);
    }

    /// How many contexts are open, and the peer of one that is not just a return direction. This
    /// scans the table.
    pub fn open_contexts(&self) -> (usize, Option<&HostAddress>) {
        let own = self.contexts.in_use_from(0).find(|&id| self.contexts[id].lane != Lane::Return);
        (self.contexts.used_count(), own.map(|id| &self.peers[self.contexts[id].peer].address))
    }

    /// Answers the NACK in hand, which is about `psn`.
    #[inline(never)]
    pub(super) fn plead(
        &mut self,
        origin: &Origin,
        (id, psn): (Id<Context>, Psn),
        plea: Plea,
        outbox: &mut impl Outbox<T>,
    ) {
        let sequence = self.contexts[id].any_sequence(id, psn, false, true);
        let (kind, payload) = (ControlType::ACK_REQUEST, plea.payload());
        self.counters.tx_control += 1;
        let header = Header::Control(Control { sequence, kind, probe_opaque: 0, payload });
        outbox.reply(origin, &header, Semantic::Nothing);
    }

    /// Vouches for a context whose SYN a restarted target doubts, if it has sent nothing that the lost
    /// one could have had. Returns whether it has.
    pub(super) fn vouch(
        &mut self,
        now: Instant,
        origin: &Origin,
        id: Id<Context>,
        recollection: Recollection,
        outbox: &mut impl Outbox<T>,
    ) -> bool {
        let context = &mut self.contexts[id];
        // With no answer yet, this is when it was opened.
        if context.target_id.is_some() || !recollection.covers(now.ns_since(context.heard_at)) {
            return false;
        }
        // Or the answer would be taken for that to a probe.
        context.silent_rounds = 0;
        let (start, ordered) = (context.start, context.ordered_path.is_some());
        self.plead(
            origin,
            (id, start),
            Plea::Vouch { start: recollection.start(), ordered },
            outbox,
        );
        true
    }

    /// For a context that its target does not know: has each message that cannot have been delivered
    /// go by another.
    pub(super) fn move_undelivered(&mut self, now: Instant, id: Id<Context>, nack: &Nack) {
        let (first, next) = (self.contexts[id].clear + 1, self.contexts[id].next);
        for step in 0..next - first {
            let Some(packet) = self.find_packet(id, first + step) else { continue };
            let packet: &Packet = &self.packets[packet];
            let message = &mut self.messages[packet.message];
            let is_only_copy = packet.psn == nack.psn && !packet.was_resent();
            // Such ages stop at the longest timeout.
            let age_ns = packet.age_ns(now) + packet.resent_after_ns;
            let is_undelivered = match Recollection(nack.payload) {
                Recollection(0) => is_only_copy,
                // Only of our own targets do we know what the payload means.
                recollection => {
                    (is_only_copy || !message.is_keyless)
                        && age_ns < MAX_TIMEOUT_NS
                        && recollection.covers(age_ns.into())
                }
            };
            if is_undelivered
                && packet.state != PacketState::Arrived
                && !message.moved
                && message.verdict == Verdict::Good
                && message.lane != Lane::Return
            {
                (message.moved, message.verdict) = (true, Verdict::Retry);
            }
        }
    }

    /// For an ACK that was [stale](super::Stale). If it asks for a close, tells its target that the context is
    /// gone, so that it need not keep buffers for it up to its deadline.
    pub fn disown(&self, origin: &Origin, ack: &Ack, outbox: &mut impl Outbox<T>) {
        if ack.wish == Wish::CLOSE && ack.destination_id & TARGET_ID_FLAG == 0 {
            let nack = Nack {
                congestion_marked: false,
                retransmitted: false,
                is_about_rudi: false,
                code: NackCode::UNKNOWN_CONTEXT,
                psn: ack.cumulative,
                source_id: 0,
                destination_id: ack.source_id,
                // The target may have given its id to another context by the time this arrives.
                payload: ack.destination_id.into(),
            };
            outbox.reply(origin, &Header::Nack(nack), Semantic::Nothing);
        }
    }
}
