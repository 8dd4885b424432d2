//! Sending the data of peers' reads.
//!
//! The return direction of a context that a peer opened is a context here, with its ids and PSNs
//! given. So it has the same timers, paths and window as any other, but never opens or closes on the
//! wire, and can be freed whenever it is idle.

use core::num::NonZeroU16;

use super::context::{Context, Lane};
use super::message::{Message, Place, Send};
use super::operation::{Detail, Form};
use super::verdict::{Failure, Verdict};
use super::{Sender, Tenant};
use crate::Instant;
use crate::receiver::ReturnOrder;
use crate::storage::{Id, Storage};
use crate::wire::envelope::HostAddress;
use crate::wire::ses::{Asker, Supplement};

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// Queues part of a read's data, and returns how many PSNs it will take; `None` if there is no
    /// room just now. `token` names the whole read's bytes. It replaces that of the part before if
    /// `is_same` accepts that one, and so only one of the two is completed.
    pub fn submit_return(
        &mut self,
        now: Instant,
        (order, tenant): (&ReturnOrder, Tenant),
        token: T,
        is_same: impl FnOnce(&T) -> bool,
    ) -> Option<u32> {
        let id = self.return_context(now, order, tenant)?;
        let mtu = u32::from(self.settings.payload_mtu);
        let (start, end_bytes) = (order.offset_bytes, order.offset_bytes + order.len_bytes);
        let (context, packets) = (&self.contexts[id], order.len_bytes.div_ceil(mtu).max(1));
        if let Some(last) = context.queue.last()
            && let (message, detail) = (&self.messages[last], &mut self.details[last])
            && order.asker == Asker::Message(message.heading.message_id())
            && (message.verdict, detail.end_bytes) == (Verdict::Good, start)
            && (detail.end_bytes - message.sent_bytes).is_multiple_of(mtu)
            && order.len_bytes > 0
            && is_same(&self.tokens[last])
        {
            (detail.end_bytes, self.tokens[last]) = (end_bytes, token);
            return Some(packets);
        }
        // The last quarter is for contexts that have nothing, so that dead peers cannot take it all.
        let kept = if context.is_idle() { 0 } else { self.return_quota / 4 };
        if self.return_room <= kept {
            self.wake(id);
            return None;
        }
        let (peer, job, len_bytes) = (context.peer, order.job, order.message_bytes);
        let send = Send { peer, job, len_bytes, ..Send::default() };
        let mut message = Message::new(&send, Lane::Return, Place::Loose);
        (message.form, message.needs_settling, message.sent_bytes) = (Form::Return, true, start);
        let mut supplement = Supplement::default();
        match order.asker {
            Asker::Message(message_id) => message.heading.set_message_id(message_id),
            Asker::Packet(psn) => {
                (supplement.header_data, supplement.has_header_data) = (psn.0.into(), true);
            }
        }
        let message = self.messages.insert(message)?;
        self.return_room -= 1;
        self.tokens[message] = token;
        self.details[message] = Detail { supplement, end_bytes, ..Detail::default() };
        self.enqueue(now, message, id);
        Some(packets)
    }

    pub(super) fn find_return(&self, peer: HostAddress, own_id: u16) -> Option<Id<Context>> {
        self.find_context(self.find_peer(peer)?, own_id.into(), Lane::Return)
    }

    fn return_context(
        &mut self,
        now: Instant,
        order: &ReturnOrder,
        tenant: Tenant,
    ) -> Option<Id<Context>> {
        let origin = &order.origin;
        if let Some(id) = self.find_return(origin.peer, order.own_id) {
            return Some(id);
        }
        let peer = self.hold_peer(origin.peer, None)?;
        if !self.peers[peer].has_mac {
            self.learn_mac(origin.peer, origin.mac);
        }
        self.peers[peer].has_answered = true;
        let opened = self.open_context(now, peer, (order.own_id.into(), tenant), Lane::Return);
        self.release_peer(peer);
        let Some(id) = opened else {
            self.close_least_recently_used(None);
            return None;
        };
        let context = &mut self.contexts[id];
        context.number_from(order.next_psn);
        context.target_id = NonZeroU16::new(order.initiator_id);
        context.ordered_path =
            order.is_ordered.then(|| self.peers[peer].paths.current(&self.tuning));
        Some(id)
    }

    /// Forgets the data for a context that its initiator has closed. It gets no completion.
    pub fn drop_returns(&mut self, now: Instant, peer: HostAddress, own_id: u16) {
        if let Some(id) = self.find_return(peer, own_id) {
            self.index_packets(id);
            self.abandon(now, id, Failure::Cancelled);
        }
    }
}
