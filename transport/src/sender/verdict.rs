//! What the responses to a message's packets add up to.

use super::message::Message;
use super::operation::Form;
use crate::wire::ses::{Response, ResponseOpcode, ReturnCode};

/// Why a message did not simply succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The caller withdrew it.
    Cancelled,
    /// The peer answered with this error. `NO_MATCH` means that the retries are spent.
    Refused(ReturnCode),
    /// The peer kept only part of it.
    Truncated,
    /// The peer kept only the header of a deferrable send.
    Deferred,
    /// The peer lost the context, so the outcome is unknown.
    ContextLost,
    /// The peer never answered.
    Unreachable,
    /// The peer stopped answering.
    Unresponsive,
    /// The peer was short of resources up to its deadline.
    PeerExhausted,
    /// No local context came free up to the deadline.
    NoContext,
    /// Short packets reach the peer, and this message's do not.
    PathMtu,
    /// No error: it had not begun, or was not delivered, when the sender quiesced.
    HandedBack,
}

/// What the responses so far say about this attempt. The first error sticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Verdict {
    #[default]
    Good,
    /// It was not delivered, and goes again at once.
    Retry,
    /// It was not delivered, and goes again after a pause.
    RetryLater,
    /// We give it up, but copies of its packets may yet deliver it. It fails so if the peer says
    /// that they did not.
    Withdrawn(Failure),
    Failed(Failure),
}

impl Message {
    pub(super) fn fail(&mut self, failure: Failure) {
        if matches!(self.verdict, Verdict::Good | Verdict::Withdrawn(_)) {
            self.verdict = Verdict::Failed(failure);
        }
    }

    pub(super) fn withdraw(&mut self, failure: Failure) {
        if self.verdict == Verdict::Good {
            // An initiator does not say what became of its data.
            let is_sure = self.form == Form::Return;
            self.verdict =
                if is_sure { Verdict::Failed(failure) } else { Verdict::Withdrawn(failure) };
        }
    }

    /// Whether its packets still go out as they are. Otherwise they only fill their PSNs, as its
    /// buffer may be the application's again.
    pub(super) fn is_sound(&self) -> bool {
        matches!(self.verdict, Verdict::Good | Verdict::Failed(Failure::Deferred))
    }

    /// Counts a "not ready" from the peer. Returns whether to try again.
    pub(super) fn may_retry(&mut self) -> bool {
        let may = self.not_ready_retries != Some(0);
        self.not_ready_retries = self.not_ready_retries.map(|left| left.saturating_sub(1));
        may
    }

    /// Takes one packet's response into account. A guaranteed one is more than plain success.
    pub(super) fn judge(&mut self, response: &Response, guaranteed: bool) {
        if response.opcode == ResponseOpcode::NO_RESPONSE {
            return;
        }
        let is_error = !matches!(response.code, ReturnCode::OK | ReturnCode::NULL);
        let is_cut = guaranteed
            && response.code == ReturnCode::OK
            && response.accepted_bytes < self.heading.message_bytes();
        self.verdict = match self.verdict {
            Verdict::Good | Verdict::Withdrawn(_) if is_cut => self.verdict_when_cut(response),
            Verdict::Good if is_error => self.verdict_on_error(response),
            Verdict::Withdrawn(failure) if is_error => Verdict::Failed(failure),
            verdict => verdict,
        };
    }

    fn verdict_when_cut(&self, response: &Response) -> Verdict {
        match self.form {
            _ if self.heading.opcode().is_deferrable() && response.accepted_bytes == 0 => {
                Verdict::Failed(Failure::Deferred)
            }
            Form::Plain | Form::Push => Verdict::Failed(Failure::Truncated),
            _ => self.verdict,
        }
    }

    fn verdict_on_error(&mut self, response: &Response) -> Verdict {
        match response.code {
            // Our own targets say so only while a context closes, whether or not they have a receive.
            ReturnCode::DISABLED if !self.is_keyless => return Verdict::RetryLater,
            ReturnCode::NO_MATCH | ReturnCode::DISABLED | ReturnCode::DISABLED_GENERATION => {
                // The index may have a new generation by the time that it is ready.
                self.may_learn_generation |= self.is_keyless;
            }
            ReturnCode::BAD_GENERATION
                if self.is_keyless && response.generation != self.heading.generation() =>
            {
                self.heading.set_generation(response.generation);
                // If it changes once more, the index has been disabled in between.
                if core::mem::take(&mut self.may_learn_generation) {
                    return Verdict::Retry;
                }
            }
            code => return Verdict::Failed(Failure::Refused(code)),
        }
        match self.may_retry() {
            true => Verdict::RetryLater,
            false => Verdict::Failed(Failure::Refused(ReturnCode::NO_MATCH)),
        }
    }
}
