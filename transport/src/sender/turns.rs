//! Jobs take turns on the wire, by bytes, however many contexts each has.
//!
//! `ready` holds only the contexts of the job that has the turn. So while no other waits, sending
//! knows nothing of jobs.

use core::mem::take;

use super::Sender;
use super::context::Context;
use crate::storage::{Id, List, Storage};

/// A turn is at least this long, so that few rounds make up for one that ran over.
const SHORTEST_TURN_BYTES: u32 = 16 << 10;
/// A job that runs dry keeps what is left of its turn, up to this many turns.
const SAVED_TURNS: i32 = 4;

/// Where a job stands in the round.
#[derive(Default)]
pub(super) struct Standing {
    /// The sender's `ready` and `turn_bytes`, while another job has the turn.
    ready: List<Context>,
    turn_bytes: u32,
    /// What it may still send. It owes what it has sent beyond that.
    credit_bytes: i32,
}

impl<T, S: Storage> Sender<T, S> {
    pub(super) fn join_ready(&mut self, id: Id<Context>) {
        let tenant = self.contexts[id].tenant;
        if tenant == self.has_turn {
            return self.contexts.push_back(&mut self.ready, id);
        }
        let share = tenant.unwrap_or_default();
        if self.shares[share].standing.ready.is_empty() {
            self.shares.push_back(&mut self.line, share);
        }
        self.contexts.push_back(&mut self.shares[share].standing.ready, id);
    }

    pub(super) fn leave_ready(&mut self, id: Id<Context>) {
        let tenant = self.contexts[id].tenant;
        if tenant == self.has_turn {
            return self.contexts.unlink(&mut self.ready, id);
        }
        let share = tenant.unwrap_or_default();
        let ready = &mut self.shares[share].standing.ready;
        self.contexts.unlink(ready, id);
        if ready.is_empty() {
            self.shares.unlink(&mut self.line, share);
        }
    }

    /// Takes the job that has just been given the turn out of the line.
    #[inline(never)]
    pub(super) fn resume_turn(&mut self) {
        let share = self.has_turn.unwrap_or_default();
        let standing = &mut self.shares[share].standing;
        (self.ready, self.turn_bytes) = (take(&mut standing.ready), standing.turn_bytes);
        let turn_bytes = self.turn_limit_bytes.max(SHORTEST_TURN_BYTES) as i32;
        standing.credit_bytes = (standing.credit_bytes + turn_bytes).min(SAVED_TURNS * turn_bytes);
        if !self.ready.is_empty() {
            self.shares.unlink(&mut self.line, share);
        }
    }

    /// Charges the job that has the turn, and passes that on if it is over.
    #[inline(never)]
    pub(super) fn take_turns(&mut self, mut sent_bytes: u32) {
        while let Some(next) = self.line.first() {
            let share = self.has_turn.unwrap_or_default();
            let standing = &mut self.shares[share].standing;
            standing.credit_bytes -= take(&mut sent_bytes) as i32;
            if !self.ready.is_empty() && standing.credit_bytes > 0 {
                return;
            }
            (standing.ready, standing.turn_bytes) = (take(&mut self.ready), self.turn_bytes);
            if !standing.ready.is_empty() {
                self.shares.push_back(&mut self.line, share);
            }
            self.has_turn = Some(next).filter(|&next| next != Id::default());
            self.resume_turn();
        }
    }
}
