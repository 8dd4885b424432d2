//! Guaranteed responses, which are kept until their source clears them.

use super::context::Context;
use super::{Receiver, SmallData};
use crate::storage::{Id, Storage};
use crate::wire::ses::{Asker, DataResponse, Response, ResponseOpcode};
use crate::{Psn, sequence_key};

#[derive(Clone, Copy, Default)]
pub(super) struct Stored {
    pub(super) context: Id<Context>,
    pub(super) psn: Psn,
    pub(super) response: Response,
    /// Meaningful if the response's opcode says so.
    pub(super) data: SmallData,
    /// The request had a small or medium header, and so no message id.
    pub(super) is_small: bool,
}

impl Stored {
    pub(super) fn data_response(&self) -> Option<(DataResponse, &[u8])> {
        let Response { opcode, code, message_id, job, accepted_bytes, .. } = self.response;
        let response = DataResponse {
            code,
            asker: if self.is_small { Asker::Packet(self.psn) } else { Asker::Message(message_id) },
            job,
            payload_bytes: self.data.len_bytes.into(),
            message_bytes: accepted_bytes,
            offset_bytes: 0,
        };
        let bytes = self.data.bytes.get(..self.data.len_bytes.into())?;
        (opcode == ResponseOpcode::WITH_DATA).then_some((response, bytes))
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// The oldest PSN of a context can always store its response, so that the rest can be cleared
    /// and a context that never clears holds up no other.
    #[inline]
    pub(super) fn can_store(&self, id: Id<Context>, psn: Psn) -> bool {
        psn == self.contexts[id].window.cumulative + 1
            || self.responses.free_count() > self.contexts.capacity()
    }

    pub(super) fn store(&mut self, response: Stored) {
        let Stored { context, psn, .. } = response;
        if let Some(stored) = self.responses.insert(response) {
            self.response_index.insert(sequence_key(context, psn.0), stored);
            self.contexts[context].stored_responses += 1;
        }
    }

    #[inline]
    pub(super) fn find_stored(&self, context: Id<Context>, psn: Psn) -> Option<Id<Stored>> {
        if self.contexts[context].stored_responses == 0 {
            return None;
        }
        let matches = |id| (self.responses[id].context, self.responses[id].psn) == (context, psn);
        self.response_index.find(sequence_key(context, psn.0), matches)
    }

    pub(super) fn free_stored(&mut self, id: Id<Stored>) {
        let Stored { context, psn, .. } = self.responses[id];
        self.response_index.remove(sequence_key(context, psn.0), id);
        self.responses.release(id);
        self.contexts[context].stored_responses -= 1;
    }

    pub(super) fn handle_clear(&mut self, id: Id<Context>, clear: Psn) {
        self.contexts[id].take_clear(clear);
        self.advance_cumulative(id);
    }

    /// The cumulative PSN stays below a stored response until that is cleared, which is why a
    /// source may take all that it covers for a success.
    pub(super) fn advance_cumulative(&mut self, id: Id<Context>) {
        while self.contexts[id].window.cumulative != self.contexts[id].window.contiguous {
            let next = self.contexts[id].window.cumulative + 1;
            if let Some(stored) = self.find_stored(id, next) {
                if next.is_after(self.contexts[id].clear) {
                    return;
                }
                self.free_stored(stored);
            }
            self.contexts[id].window.advance();
        }
    }
}
