//! RUDI and UUD, of which a target keeps nothing.

use super::assembly::Refusal;
use super::request::is_given_up;
use super::served::claim_memory;
use super::{Claim, Denial, Inbox, Incoming, Receiver, Rejection};
use crate::storage::Storage;
use crate::wire::pds::{Header, NackCode, NextHeader, Rudi};
use crate::wire::ses::{DataResponse, Opcode, ReturnCode, Semantic};
use crate::{Action, Instant, Psn};

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Handles a RUDI request, and answers it.
    pub fn handle_rudi_request(
        &mut self,
        now: Instant,
        header: &Rudi,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        if !incoming.is_consistent() {
            return Err(Rejection::Malformed);
        }
        let congestion_marked = incoming.origin.congestion_marked;
        let answer =
            Rudi { next: NextHeader::RESPONSE, is_response: true, congestion_marked, ..*header };
        let done = match incoming.action() {
            _ if is_given_up(&incoming.request) => Err(ReturnCode::INITIATOR_ERROR.into()),
            Action::Nothing => Ok(()),
            _ if now < self.succession.held_until => Err(Denial::Busy),
            Action::Write if incoming.request.header_data().is_none() => {
                claim_memory(incoming, inbox).map(|memory| {
                    inbox.place(&memory, incoming.request.offset_bytes(), incoming.payload);
                    inbox.finish(&memory, incoming, None, incoming.payload.len_bytes);
                })
            }
            Action::Read => match self.answer_read(header, answer, incoming, inbox) {
                Ok(()) => return Ok(()),
                denied => denied,
            },
            Action::Unsupported => Err(ReturnCode::UNSUPPORTED_OP.into()),
            _ => Err(ReturnCode::OPERATION_VIOLATION.into()),
        };
        let response = match done {
            Ok(()) => incoming.success(),
            Err(Denial::Undecided) => return Err(Rejection::Undecided),
            // To its initiator, silence beside answered probes would mean a path that is too narrow.
            Err(Denial::Busy) => {
                let nack = incoming.origin.rudi_refusal(header, NackCode::NO_RESOURCE);
                self.counters.tx_nacks += 1;
                inbox.reply(&incoming.origin, &Header::Nack(nack), Semantic::Nothing);
                return Ok(());
            }
            Err(Denial::Refused { code, generation }) => {
                self.count_refusal(code);
                incoming.refused(Refusal { code, generation, told: false })
            }
        };
        inbox.reply(&incoming.origin, &Header::Rudi(answer), Semantic::Response(&response));
        Ok(())
    }

    fn answer_read(
        &self,
        header: &Rudi,
        answer: Rudi,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Denial> {
        let (request, len_bytes) = (&incoming.request, incoming.wanted_bytes(self.payload_mtu)?);
        // There is just one response to each request.
        if len_bytes > self.payload_mtu.into() {
            return Err(ReturnCode::UNSUPPORTED_SIZE.into());
        }
        let memory = claim_memory(incoming, inbox)?;
        let response = DataResponse {
            code: ReturnCode::OK,
            asker: incoming.asker(header.next, Psn(header.id)),
            job: request.job,
            payload_bytes: len_bytes as u16,
            message_bytes: request.message_bytes,
            offset_bytes: request.offset_bytes(),
        };
        let header = Header::Rudi(Rudi { next: response.next_header(), ..answer });
        let bytes = (&memory, request.offset_bytes(), len_bytes);
        inbox.reply_with(&incoming.origin, &header, Semantic::Data(&response, &[]), bytes);
        Ok(())
    }

    /// Handles an unreliable datagram. One that is refused is only counted.
    pub fn handle_datagram(
        &mut self,
        incoming: &Incoming,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        let request = &incoming.request;
        // The reference provider sends the plain opcode.
        if !matches!(request.opcode, Opcode::DATAGRAM_SEND | Opcode::SEND) {
            return Err(Rejection::Foreign);
        }
        if is_given_up(request) || !incoming.is_whole() || !incoming.is_consistent() {
            return Err(Rejection::Malformed);
        }
        match inbox.claim(incoming) {
            Ok(Claim::Granted(buffer) | Claim::Deferred(buffer)) => {
                inbox.place(&buffer, 0, incoming.payload);
                inbox.finish(&buffer, incoming, request.header_data(), incoming.payload.len_bytes);
            }
            Ok(Claim::Discarded) => {}
            Err(Denial::Undecided) => return Err(Rejection::Undecided),
            Err(Denial::Busy) => self.count_refusal(ReturnCode::NO_MATCH),
            Err(Denial::Refused { code, .. }) => self.count_refusal(code),
        }
        Ok(())
    }
}
