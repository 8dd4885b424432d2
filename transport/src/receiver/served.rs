//! Requests that the target answers packet by packet, keeping nothing of their message: reads,
//! atomics and no-ops.

use super::context::{Context, wire_id};
use super::request::{Obstacle, Outcome};
use super::{Claim, Denial, Inbox, Incoming, Receiver, ReturnOrder};
use crate::storage::{Id, Storage};
use crate::wire::pds::NackCode;
use crate::wire::ses::{Asker, MAX_ACK_DATA_BYTES, Opcode, Position, ReturnCode};
use crate::{Action, Instant, Psn};

/// The most that one request may ask for: the largest payload MTU.
const LONGEST_PART_BYTES: u32 = 8192;

impl Incoming {
    /// How much of its read a request asks for. A first packet has no field for that, and a fabric
    /// has one MTU. Ours say it in the header data all the same, so that their MTUs may differ.
    pub(super) fn wanted_bytes(&self, mtu: u16) -> Result<u32, Denial> {
        let request = &self.request;
        let left_bytes = request.message_bytes.checked_sub(request.offset_bytes());
        let left_bytes = left_bytes.ok_or(ReturnCode::BAD_ADDRESS)?;
        let wanted_bytes = match request.position {
            Position::Later { payload_bytes: stated @ 1.., .. } => stated.into(),
            Position::First { header_data: Some(stated @ 1..=8192) } if !request.last => {
                stated as u32
            }
            _ if request.last => left_bytes,
            _ => left_bytes.min(mtu.into()),
        };
        match wanted_bytes {
            _ if wanted_bytes > left_bytes => Err(ReturnCode::BAD_ADDRESS.into()),
            0..=LONGEST_PART_BYTES => Ok(wanted_bytes),
            _ => Err(ReturnCode::UNSUPPORTED_SIZE.into()),
        }
    }
}

/// Finds the memory that a read names.
pub(super) fn claim_memory<B>(incoming: &Incoming, inbox: &mut impl Inbox<B>) -> Result<B, Denial> {
    match inbox.claim(incoming)? {
        Claim::Granted(memory) => Ok(memory),
        Claim::Deferred(_) | Claim::Discarded => Err(ReturnCode::UNSUPPORTED_OP.into()),
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    pub(super) fn serve(
        &mut self,
        now: Instant,
        id: Id<Context>,
        (psn, asker): (Psn, Asker),
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Outcome, Obstacle> {
        let (request, is_read) = (&incoming.request, incoming.action() == Action::Read);
        let fits_ack = incoming.is_whole() && request.message_bytes as usize <= MAX_ACK_DATA_BYTES;
        let served = if is_read && !fits_ack {
            self.start_return(now, id, asker, incoming, inbox)
                .map(|started| started.then_some(Outcome::Success))
        } else if is_read || request.opcode == Opcode::FETCHING_ATOMIC {
            // An atomic may not run twice, so its result must have a place before it runs once.
            self.require_response_slot(id, psn)?;
            inbox.serve(incoming).map(|data| Some(Outcome::Data(data)))
        } else {
            inbox.serve(incoming).map(|_| Some(Outcome::Success))
        };
        match served {
            Ok(outcome) => outcome.ok_or(Obstacle::Nack(NackCode::NO_MESSAGE_SLOT)),
            Err(denial) => self.refuse(id, psn, denial).map(Outcome::Refused),
        }
    }

    /// Returns whether there was room.
    fn start_return(
        &mut self,
        now: Instant,
        id: Id<Context>,
        asker: Asker,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<bool, Denial> {
        let (request, len_bytes) = (&incoming.request, incoming.wanted_bytes(self.payload_mtu)?);
        // The small response has no offset, so it cannot be split.
        if matches!(asker, Asker::Packet(_)) && len_bytes > self.payload_mtu.into() {
            return Err(ReturnCode::UNSUPPORTED_SIZE.into());
        }
        let (memory, context) = (claim_memory(incoming, inbox)?, &mut self.contexts[id]);
        let order = ReturnOrder {
            origin: incoming.origin,
            own_id: wire_id(id),
            initiator_id: context.initiator_id,
            next_psn: context.start + context.returned_packets.unwrap_or(0) as i32,
            is_ordered: context.ordered,
            asker,
            job: request.job,
            message_bytes: request.message_bytes,
            offset_bytes: request.offset_bytes(),
            len_bytes,
        };
        let packets = inbox.start_return(now, &memory, &order);
        // Also without room, since the return direction may have been set up all the same.
        let taken = context.returned_packets.get_or_insert(0);
        *taken = taken.wrapping_add(packets.unwrap_or(0));
        Ok(packets.is_some())
    }
}
