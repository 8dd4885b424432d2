//! The packets of sends and writes, on their way into a buffer.

use super::assembly::{Assembly, HeaderData, Refusal};
use super::context::Context;
use super::request::{Obstacle, Outcome, is_given_up};
use super::{Claim, Denial, Inbox, Incoming, Receiver, Rejection};
use crate::storage::{Id, Storage};
use crate::wire::pds::NackCode;
use crate::wire::ses::{Extension, Opcode, ReturnCode};
use crate::{Action, Marks, Psn};

impl Incoming {
    fn is_write_with_data(&self) -> bool {
        self.action() == Action::Write && self.request.header_data().is_some()
    }

    fn may_be_deferred(&self) -> bool {
        self.request.opcode.is_deferrable() || matches!(self.extension, Extension::Rendezvous(_))
    }

    /// Our own initiators know what becomes of a bare announcement, which saves both ends a stored
    /// response and its clear.
    fn knows_it_is_deferred(&self) -> bool {
        self.is_bare_announcement() && Marks::of(&self.request).is_keyed()
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Hands a new packet to its message.
    pub(super) fn take_packet(
        &mut self,
        id: Id<Context>,
        psn: Psn,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Outcome, Obstacle> {
        let request = &incoming.request;
        self.abort_forsaken(id, inbox);
        if !incoming.is_whole() {
            if let Some(assembly) = self.find_assembly(id, psn, request) {
                return self.take_part(id, assembly, psn, incoming, inbox);
            }
            if !self.make_room_to_assemble(id, psn) {
                return Err(Obstacle::Nack(NackCode::NO_MESSAGE_SLOT));
            }
        }
        if incoming.may_be_deferred() && !incoming.knows_it_is_deferred() {
            self.require_response_slot(id, psn)?;
        }
        let claim = match claim(incoming, inbox) {
            Ok(Claim::Granted(buffer)) => Ok(buffer),
            Ok(Claim::Discarded) => return Ok(Outcome::Success),
            Ok(Claim::Deferred(buffer)) => {
                inbox.finish(&buffer, incoming, request.header_data(), 0);
                return Ok(match incoming.knows_it_is_deferred() {
                    true => Outcome::Success,
                    false => Outcome::Refused(Refusal::new(ReturnCode::OK)),
                });
            }
            Err(denial) => Err(self.refuse(id, psn, denial)?),
        };
        if incoming.is_whole() {
            return match claim {
                Ok(buffer) => self.take_whole(id, psn, buffer, incoming, inbox),
                Err(refusal) => Ok(Outcome::Refused(refusal)),
            };
        }
        let assembly = self.start_assembly(id, psn, request, incoming.carried_bytes(), claim);
        let assembly = assembly.ok_or(Obstacle::Nack(NackCode::NO_MESSAGE_SLOT))?;
        self.assemblies[assembly].has_extension = incoming.extension != Extension::None;
        self.take_part(id, assembly, psn, incoming, inbox)
    }

    fn take_whole(
        &mut self,
        id: Id<Context>,
        psn: Psn,
        mut buffer: B,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Outcome, Obstacle> {
        if incoming.is_write_with_data()
            && let Err(denial) = inbox.expect_data(&mut buffer)
        {
            inbox.abort(&buffer);
            return self.refuse(id, psn, denial).map(Outcome::Refused);
        }
        inbox.place(&buffer, 0, incoming.payload);
        inbox.finish(&buffer, incoming, incoming.request.header_data(), incoming.payload.len_bytes);
        Ok(Outcome::Success)
    }

    fn take_part(
        &mut self,
        context: Id<Context>,
        id: Id<Assembly>,
        psn: Psn,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<Outcome, Obstacle> {
        let (request, assembly) = (&incoming.request, &self.assemblies[id]);
        let denial = match assembly.refusal {
            Some(refusal) if !refusal.told => {
                self.require_response_slot(context, psn).map(|()| None)?
            }
            Some(_) => None,
            None if is_given_up(request) => Some(ReturnCode::INITIATOR_ERROR.into()),
            // Only this keeps a later packet inside the buffer that the first one took.
            None if (request.opcode, incoming.carried_bytes())
                != (assembly.opcode, assembly.carried_bytes)
                || request.is_first() && assembly.header_data.is_some() =>
            {
                return Err(Obstacle::Reject(Rejection::Malformed));
            }
            None if incoming.is_write_with_data() => inbox.expect_data(&mut self.buffers[id]).err(),
            None => None,
        };
        let buffer = self.buffers[id];
        if let Some(denial) = denial {
            let refusal = self.refuse(context, psn, denial)?;
            self.refuse_assembly(id, refusal);
            inbox.abort(&buffer);
        }
        let assembly = &mut self.assemblies[id];
        if assembly.refusal.is_none() {
            inbox.place(&buffer, request.offset_bytes(), incoming.payload);
            assembly.header_data = assembly.header_data.or(request.header_data().map(HeaderData));
        }
        if assembly.add(psn, request, incoming.payload.len_bytes) {
            inbox.finish(
                &buffer,
                incoming,
                assembly.header_data.map(|it| it.0),
                assembly.carried_bytes,
            );
            self.free_assembly(id);
            return Ok(Outcome::Success);
        }
        let refusal = assembly.refusal;
        assembly.refusal = refusal.map(|refusal| Refusal { told: true, ..refusal });
        Ok(refusal.map_or(Outcome::Success, Outcome::Refused))
    }
}

fn claim<B>(incoming: &Incoming, inbox: &mut impl Inbox<B>) -> Result<Claim<B>, Denial> {
    let code = match (incoming.request.opcode, incoming.action()) {
        _ if is_given_up(&incoming.request) => ReturnCode::INITIATOR_ERROR,
        (Opcode::DATAGRAM_SEND, _) | (_, Action::Unsupported) => ReturnCode::UNSUPPORTED_OP,
        (Opcode::SRD_SEND, _) if !incoming.is_whole() => ReturnCode::UNSUPPORTED_SIZE,
        _ => return inbox.claim(incoming),
    };
    Err(code.into())
}
