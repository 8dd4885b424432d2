//! Messages of several packets, which may come in any order.
//!
//! Whichever packet comes first takes the buffer, or is refused. That decision is kept here for
//! the others.

use super::context::Context;
use super::{Inbox, Receiver};
use crate::config::WINDOW_PSNS;
use crate::storage::{Id, Storage};
use crate::wire::ses::{Opcode, Request, ReturnCode};
use crate::{Psn, sequence_key};

/// No context takes more than this share of the table.
const SHARE: usize = 4;

/// Why a message is not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    pub(super) code: ReturnCode,
    pub(super) generation: u8,
    /// A guaranteed response has said so. One is enough for a message.
    pub(super) told: bool,
}

impl Refusal {
    pub(super) fn new(code: ReturnCode) -> Self {
        Self { code, generation: 0, told: false }
    }
}

/// With a `u64`'s own alignment, a record would be a quarter larger.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct HeaderData(pub(super) u64);

#[derive(Clone, Copy, Default)]
pub(super) struct Assembly {
    context: Id<Context>,
    pub(super) message_id: u16,
    pub(super) opcode: Opcode,
    pub(super) has_extension: bool,
    /// Its buffer was claimed the short way.
    pub(super) is_plain: bool,
    pub(super) header_data: Option<HeaderData>,
    pub(super) carried_bytes: u32,
    missing_bytes: u32,
    /// The newest packet so far.
    top_psn: Psn,
    top_offset_bytes: u32,
    saw_last: bool,
    /// Without one, it has a buffer.
    pub(super) refusal: Option<Refusal>,
}

impl Assembly {
    /// Counts a packet, and returns whether the message is now whole.
    #[inline(always)]
    pub(super) fn add(&mut self, psn: Psn, request: &Request, payload_bytes: u32) -> bool {
        if psn.is_after(self.top_psn) {
            (self.top_psn, self.top_offset_bytes) = (psn, request.offset_bytes());
        }
        self.saw_last |= request.last;
        self.missing_bytes = self.missing_bytes.saturating_sub(payload_bytes);
        self.missing_bytes == 0 && self.refusal.is_none()
    }

    /// Whether every packet of a refused message has come. A message has consecutive PSNs, so it
    /// has ended once the next PSN turned out to be another's.
    fn is_over(&self, contiguous: Psn) -> bool {
        contiguous.is_after(self.top_psn) || self.saw_last && contiguous == self.top_psn
    }

    /// Whether a packet starts a new attempt under the id of this refused one.
    fn is_superseded_by(&self, psn: Psn, request: &Request) -> bool {
        self.refusal.is_some()
            && psn.is_after(self.top_psn)
            && (self.saw_last || request.offset_bytes() <= self.top_offset_bytes)
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    #[inline]
    pub(super) fn find_assembly(
        &mut self,
        context: Id<Context>,
        psn: Psn,
        request: &Request,
    ) -> Option<Id<Assembly>> {
        let matches = |id| {
            let assembly: &Assembly = &self.assemblies[id];
            (assembly.context, assembly.message_id) == (context, request.message_id)
        };
        let id =
            self.assembly_index.find(sequence_key(context, request.message_id.into()), matches)?;
        if self.assemblies[id].is_superseded_by(psn, request) {
            self.free_assembly(id);
            return None;
        }
        Some(id)
    }

    /// Whether a context may take a record other than the one that is reserved for it.
    #[inline]
    fn has_share_left(&self, id: Id<Context>) -> bool {
        usize::from(self.contexts[id].assemblies) < self.assemblies.capacity().div_ceil(SHARE)
            && self.assemblies.free_count() > self.contexts.capacity()
    }

    /// Returns whether there is a record for a new message. The oldest missing packet may take the
    /// context's reserved one, since those behind it wait for it.
    #[inline]
    pub(super) fn make_room_to_assemble(&mut self, id: Id<Context>, psn: Psn) -> bool {
        if self.has_share_left(id) {
            return true;
        }
        if psn != self.contexts[id].window.contiguous + 1 {
            return false;
        }
        // That message began earlier, so it is over, wherever it stands among the refused.
        if let Some(earlier) = self.contexts[id].in_reserve
            && self.assemblies[earlier].refusal.is_some()
        {
            self.free_assembly(earlier);
        }
        self.contexts[id].in_reserve.is_none() && self.assemblies.free_count() > 0
    }

    /// Starts on a message that has been granted a buffer, or refused.
    #[inline]
    pub(super) fn start_assembly(
        &mut self,
        context_id: Id<Context>,
        psn: Psn,
        request: &Request,
        carried_bytes: u32,
        claim: Result<B, Refusal>,
    ) -> Option<Id<Assembly>> {
        let takes_reserve = !self.has_share_left(context_id);
        let id = self.assemblies.insert(Assembly {
            context: context_id,
            message_id: request.message_id,
            opcode: request.opcode,
            has_extension: false,
            is_plain: false,
            header_data: None,
            carried_bytes,
            missing_bytes: carried_bytes,
            top_psn: psn,
            top_offset_bytes: request.offset_bytes(),
            saw_last: false,
            refusal: claim.err(),
        })?;
        self.assembly_index.insert(sequence_key(context_id, request.message_id.into()), id);
        self.buffers[id] = claim.unwrap_or_default();
        let context = &mut self.contexts[context_id];
        context.assemblies += 1;
        if takes_reserve {
            context.in_reserve = Some(id);
        }
        self.assemblies
            .push_back(if claim.is_ok() { &mut context.filling } else { &mut context.refused }, id);
        Some(id)
    }

    /// Turns a message that has a buffer into a refused one. The buffer is the caller's to give back.
    pub(super) fn refuse_assembly(&mut self, id: Id<Assembly>, refusal: Refusal) {
        let context = &mut self.contexts[self.assemblies[id].context];
        context.is_usual = false;
        self.assemblies.unlink(&mut context.filling, id);
        self.assemblies.push_back(&mut context.refused, id);
        self.assemblies[id].refusal = Some(refusal);
    }

    #[inline(never)]
    pub(super) fn free_assembly(&mut self, id: Id<Assembly>) {
        let Assembly { context: context_id, message_id, refusal, .. } = self.assemblies[id];
        let context = &mut self.contexts[context_id];
        context.assemblies -= 1;
        context.in_reserve.take_if(|held| *held == id);
        self.assemblies.unlink(
            if refusal.is_none() { &mut context.filling } else { &mut context.refused },
            id,
        );
        self.assembly_index.remove(sequence_key(context_id, message_id.into()), id);
        self.assemblies.release(id);
    }

    #[inline]
    pub(super) fn forget_finished_refusals(&mut self, context: Id<Context>) {
        while let Some(oldest) = self.contexts[context].refused.first()
            && self.assemblies[oldest].is_over(self.contexts[context].window.contiguous)
        {
            self.free_assembly(oldest);
        }
    }

    /// Takes back the buffer of a message that its initiator has left unfinished and moved on from.
    /// Messages should never interleave, but one is given a whole window's benefit of the doubt.
    pub(super) fn abort_forsaken(&mut self, context: Id<Context>, inbox: &mut impl Inbox<B>) {
        let Context { filling, window, .. } = &self.contexts[context];
        if let Some(id) = filling.first()
            && window.contiguous - self.assemblies[id].top_psn > WINDOW_PSNS
        {
            inbox.abort(&self.buffers[id]);
            self.free_assembly(id);
        }
    }

    pub(super) fn drop_assemblies(&mut self, context: Id<Context>, inbox: &mut impl Inbox<B>) {
        while let Some(id) = self.contexts[context].filling.first() {
            inbox.abort(&self.buffers[id]);
            self.free_assembly(id);
        }
        while let Some(id) = self.contexts[context].refused.first() {
            self.free_assembly(id);
        }
    }

    /// Takes back each partly filled buffer for which `withdraw` returns true, and refuses the
    /// rest of its message with `code`. This scans the table, so it is not for per-packet work.
    pub fn revoke(&mut self, code: ReturnCode, mut withdraw: impl FnMut(B) -> bool) {
        let mut cursor = self.assemblies.next_in_use(None);
        while let Some(id) = cursor {
            if self.assemblies[id].refusal.is_none() && withdraw(self.buffers[id]) {
                self.refuse_assembly(id, Refusal::new(code));
            }
            cursor = self.assemblies.next_in_use(cursor);
        }
    }
}
