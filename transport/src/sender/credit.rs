//! RCCC at the sender: it says how much it has to send, and sends what the receiver grants.
//!
//! A peer's window is what is in flight to it, and the credit in hand. So sending spends credit with
//! no step of its own. Demand and credit cross the wire as running totals, and one that is lost is
//! made good by the next.

use super::Sender;
use super::context::Context;
use super::message::Message;
use super::operation::Form;
use crate::Instant;
use crate::config::{MAX_TIMEOUT_NS, backed_off};
use crate::congestion::{Algorithm, CREDIT_UNIT_BYTES, MAX_CREDIT_BYTES, PACKET_COST_BYTES};
use crate::receiver::NOMINAL_OVERHEAD_BYTES;
use crate::storage::{Id, Storage};

/// How many lost packets, and how many messages, are counted at a time.
const SURVEY: usize = 64;
/// The first wait for credit, in round trips. With many senders, a turn comes rarely.
const PATIENCE_ROUND_TRIPS: u32 = 24;
/// A receiver that has answered none of this many requests in a row does not grant credit, and NSCC
/// takes over.
const UNANSWERED_REQUESTS: u8 = 5;

/// A context's dealings with its target. The totals are nominal bytes, in whole units.
#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    asked: u32,
    granted: u32,
    /// What has been sent beyond the credit, since any credit allows a whole packet.
    debt_bytes: u16,
    waits: u8,
    unanswered: u8,
    /// What the peer has in hand was granted, or a loss has taken it.
    has_stopped_guessing: bool,
}

impl Account {
    pub(super) fn is_ignored(&self) -> bool {
        self.unanswered >= UNANSWERED_REQUESTS
    }

    /// The payload of a Credit Request. Its top byte names the only congestion context.
    pub(super) fn request(&self) -> u32 {
        self.asked / CREDIT_UNIT_BYTES
    }
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// `bytes` have left flight.
    pub(super) fn spend_credit(&mut self, now: Instant, id: Id<Context>, bytes: u32) {
        let context = &mut self.contexts[id];
        let (peer, account) = (&mut self.peers[context.peer], &mut context.account);
        let debt_bytes = u32::from(account.debt_bytes) + bytes.saturating_sub(peer.window_bytes);
        account.debt_bytes = debt_bytes.min(self.link.packet_bytes) as u16;
        (peer.window_bytes, peer.is_calm) = (peer.window_bytes.saturating_sub(bytes), false);
        self.review_credit(now, id);
    }

    /// The same, but they did not arrive. So the link is full, and no more is sent on speculation.
    pub(super) fn lose_credit(&mut self, now: Instant, id: Id<Context>, bytes: u32) {
        let context = &mut self.contexts[id];
        if !core::mem::replace(&mut context.account.has_stopped_guessing, true) {
            let peer = &mut self.peers[context.peer];
            peer.window_bytes = peer.window_bytes.min(peer.in_flight_bytes + bytes);
        }
        self.spend_credit(now, id, bytes);
    }

    /// Takes the payload of a Credit.
    #[inline(never)]
    pub(super) fn take_credit(&mut self, now: Instant, id: Id<Context>, payload: u32) {
        if self.algorithm(id) != Algorithm::Rccc {
            return;
        }
        let (nominal_bytes, packet_bytes) = (self.nominal_packet_bytes(), self.link.packet_bytes);
        let context = &mut self.contexts[id];
        let (account, total) = (&mut context.account, payload & !(CREDIT_UNIT_BYTES - 1));
        let gain = total.wrapping_sub(account.granted);
        if gain > MAX_CREDIT_BYTES {
            return;
        }
        if gain > account.asked.wrapping_sub(account.granted) {
            account.asked = total;
        }
        (account.granted, account.unanswered) = (total, 0);
        if gain == 0 {
            return;
        }
        let bytes = convert(gain, nominal_bytes, packet_bytes);
        let repaid_bytes = bytes.min(account.debt_bytes.into());
        account.debt_bytes -= repaid_bytes as u16;
        (account.waits, account.has_stopped_guessing) = (0, true);
        if context.refusal_rounds == 0 {
            context.paused_until = Instant::AT_ONCE;
        }
        let peer = &mut self.peers[context.peer];
        peer.window_bytes = (peer.window_bytes + bytes - repaid_bytes).min(self.link.limit_bytes);
        self.review_credit(now, id);
        self.wake(id);
        self.arm_timer(now, id);
    }

    fn nominal_packet_bytes(&self) -> u32 {
        u32::from(self.settings.payload_mtu) + NOMINAL_OVERHEAD_BYTES
    }

    /// What the context has yet to send, as far as that is quickly seen.
    fn backlog_bytes(&self, context: &Context) -> u32 {
        let lost = self.packets.iter(&context.lost).take(SURVEY);
        let lost_bytes: u32 = lost.map(|packet| self.packets[packet].window_cost_bytes()).sum();
        self.messages.iter(&context.queue).take(SURVEY).fold(lost_bytes, |sum, message| {
            let Message { form, heading, sent_bytes, .. } = &self.messages[message];
            let bytes = heading.message_bytes().saturating_sub(*sent_bytes).min(MAX_CREDIT_BYTES);
            let packets = bytes.div_ceil(self.settings.payload_mtu.into()).max(1);
            let cost_bytes = match form {
                Form::Header => PACKET_COST_BYTES,
                Form::Read => packets * PACKET_COST_BYTES,
                _ => packets * PACKET_COST_BYTES + bytes,
            };
            (sum + cost_bytes).min(MAX_CREDIT_BYTES)
        })
    }

    /// Asks for what the context lacks, and has it wait if it can send nothing.
    #[inline(never)]
    fn review_credit(&mut self, now: Instant, id: Id<Context>) {
        let (backlog_bytes, nominal_bytes) =
            (self.backlog_bytes(&self.contexts[id]), self.nominal_packet_bytes());
        let scale = self.scale(self.contexts[id].peer);
        let context = &mut self.contexts[id];
        let (peer, account) = (&mut self.peers[context.peer], &mut context.account);
        if backlog_bytes + peer.in_flight_bytes == 0 {
            peer.window_bytes = self.link.speculative_credit(peer.round_trip.least_ns);
            (account.has_stopped_guessing, account.debt_bytes) = (false, 0);
            return;
        }
        let owned_bytes = peer.window_bytes.saturating_sub(u32::from(account.debt_bytes));
        let lack_bytes = (backlog_bytes + peer.in_flight_bytes).saturating_sub(owned_bytes);
        let most_bytes = (2 * scale.max_window_bytes).min(MAX_CREDIT_BYTES / 2);
        let wanted = convert(lack_bytes.min(most_bytes), scale.packet_bytes, nominal_bytes);
        let awaited = account.asked.wrapping_sub(account.granted);
        // A request is for as much again as is still to come, so that there are few.
        if backlog_bytes > 0 && wanted > 2 * awaited
            || wanted > awaited + nominal_bytes && awaited < most_bytes / 2
        {
            account.asked =
                account.granted.wrapping_add(wanted.next_multiple_of(CREDIT_UNIT_BYTES));
            context.owed.set_credit_request(true);
        }
        if backlog_bytes > 0
            && context.in_flight_bytes == 0
            && peer.window_bytes <= peer.in_flight_bytes
        {
            let patience_ns =
                scale.period_ns.saturating_mul(PATIENCE_ROUND_TRIPS).min(MAX_TIMEOUT_NS);
            context.paused_until =
                context.paused_until.max(now.after(backed_off(patience_ns, account.waits)));
        }
    }

    /// At a context's timer. If a wait for credit is over, the request or its answer may be lost.
    #[inline(never)]
    pub(super) fn ask_for_credit_again(&mut self, now: Instant, id: Id<Context>) {
        if self.algorithm(id) != Algorithm::Rccc || now < self.contexts[id].paused_until {
            return;
        }
        self.review_credit(now, id);
        let context = &mut self.contexts[id];
        if now < context.paused_until {
            let Account { waits, unanswered, .. } = &mut context.account;
            (*waits, *unanswered) = (waits.saturating_add(1), *unanswered + 1);
            context.owed.set_credit_request(true);
        }
    }
}

/// `bytes` of packets that count `from` each, when they count `to`. Rounded up.
fn convert(bytes: u32, from: u32, to: u32) -> u32 {
    bytes / from * to + (bytes % from * to).div_ceil(from)
}
