//! Control packets from an initiator.

use super::acks::{Answer, default_response};
use super::context::Context;
use super::request::{FURTHEST_ANSWER, Standing};
use super::restart::{Flow, Opener};
use super::{Inbox, Origin, Receiver, Rejection};
use crate::config::WINDOW_PSNS;
use crate::storage::{Id, Storage};
use crate::wire::pds::{Control, ControlType, Header, NackCode, Plea, Sequence, Wish};
use crate::wire::ses::{Response, ReturnCode, Semantic};
use crate::{Instant, Psn};

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Handles a control packet from a context's initiator.
    pub fn handle_control(
        &mut self,
        now: Instant,
        origin: &Origin,
        control: &Control,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        let mut sequence = control.sequence;
        let plea = Plea::of(control.payload).filter(|_| control.kind == ControlType::ACK_REQUEST);
        let opener = match control.kind {
            ControlType::NOOP | ControlType::NEGOTIATION => Opener::Numbered,
            // In an incast, a sender may have had every packet trimmed.
            ControlType::CREDIT_REQUEST => Opener::Unnumbered,
            _ if let Some(Plea::Vouch { start, ordered }) = plea => {
                sequence.ordered = ordered;
                if start == self.start_mark() { Opener::Vouched } else { Opener::Unnumbered }
            }
            ControlType::ACK_REQUEST
            | ControlType::CLEAR
            | ControlType::CLOSE
            | ControlType::PROBE => Opener::Never,
            _ => return Err(Rejection::Foreign),
        };
        if sequence.source_id == 0 {
            return Err(Rejection::Malformed);
        }
        let id = match self.context_of(now, origin, &sequence, opener) {
            Ok(id) => id,
            // These are never refused.
            Err(_) if matches!(control.kind, ControlType::CLEAR | ControlType::CREDIT_REQUEST) => {
                return Err(Rejection::Stale);
            }
            Err(missing) => return self.turn_away(origin, &sequence, missing, inbox),
        };
        let context = &mut self.contexts[id];
        // Only the packets that can open a context say which mode it has.
        if opener == Opener::Never {
            sequence.ordered = context.ordered;
        }
        if plea == Some(Plea::Yield) {
            if context.flow == Flow::Waits && sequence.psn == context.window.contiguous + 1 {
                context.flow = Flow::Yields;
            }
            return Ok(());
        }
        match control.kind {
            ControlType::CLEAR => self.handle_clear(id, Psn(control.payload)),
            ControlType::CREDIT_REQUEST => {
                // One that is repeated means that the last grant may be lost.
                if !self.take_demand(now, id, control.payload) {
                    self.send_credit(id, inbox);
                }
            }
            ControlType::PROBE => self.answer_probe(now, id, control, inbox),
            ControlType::ACK_REQUEST => return self.answer_ack_request(now, id, control, inbox),
            _ => return self.handle_numbered(now, id, control.kind, &sequence, inbox),
        }
        Ok(())
    }

    /// A control packet that uses up a PSN.
    fn handle_numbered(
        &mut self,
        now: Instant,
        id: Id<Context>,
        kind: ControlType,
        sequence: &Sequence,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        let origin = self.contexts[id].origin;
        let closes = kind == ControlType::CLOSE;
        if closes {
            self.handle_clear(id, sequence.psn - 1);
        }
        let standing = self.admit(id, &origin, sequence, inbox)?;
        match standing {
            None => return Ok(()),
            // A close takes the last PSN, so this one is of an earlier context.
            Some(Standing::Duplicate) if closes => return Err(Rejection::Stale),
            Some(Standing::Duplicate) => {}
            Some(Standing::New) => self.mark_processed(id, sequence.psn),
        }
        self.send_ack(now, id, &Answer::to(now, &origin, sequence, None), sequence.psn, inbox);
        if closes {
            self.retire(now, id, inbox);
        }
        Ok(())
    }

    fn answer_ack_request(
        &mut self,
        now: Instant,
        id: Id<Context>,
        control: &Control,
        inbox: &mut impl Inbox<B>,
    ) -> Result<(), Rejection> {
        let (context, sequence) = (&self.contexts[id], &control.sequence);
        let origin = context.origin;
        if (sequence.psn - context.window.cumulative).unsigned_abs() > FURTHEST_ANSWER {
            return Err(Rejection::Stale);
        }
        if context.window.is_beyond(sequence.psn) || !context.window.has(sequence.psn) {
            self.send_nack(id, &origin, sequence, NackCode::NOT_RECEIVED, inbox);
            return Ok(());
        }
        // The message's length is forgotten, so this response claims nothing about it.
        let response = Response {
            code: ReturnCode::NULL,
            ..default_response(control.payload as u16, context.job, 0)
        };
        let answer = Answer::to(now, &origin, sequence, Some(response));
        self.send_ack(now, id, &answer, sequence.psn, inbox);
        Ok(())
    }

    fn answer_probe(
        &mut self,
        now: Instant,
        id: Id<Context>,
        control: &Control,
        inbox: &mut impl Inbox<B>,
    ) {
        let answer = Answer {
            retransmitted: control.sequence.retransmitted,
            ..self.unprompted(now, id, Wish::NONE)
        };
        let mut ack = self.contexts[id].build_ack(now, id, &answer, answer.psn);
        ack.answers_probe = true;
        ack.answered = ack.cumulative + i32::from(control.probe_opaque as i16);
        let (window, base) = (&self.contexts[id].window, Psn(control.payload));
        if let Some(sack) = &mut ack.sack
            && (base - window.cumulative).unsigned_abs() <= WINDOW_PSNS.unsigned_abs()
        {
            let arrived = |step: &i32| !window.is_beyond(base + *step) && window.has(base + *step);
            (sack.base, sack.bitmap) = (base, (0..64).filter(arrived).map(|step| 1 << step).sum());
        }
        self.counters.tx_acks += 1;
        inbox.reply(&answer.origin, &Header::Ack(ack), Semantic::Nothing);
    }
}
