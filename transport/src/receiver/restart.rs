//! A target that takes the place of one that was lost, or is to give its own place up.
//!
//! The lost one may have delivered a SYN whose ACK never arrived, and its initiator goes on resending
//! that, and sending new SYNs behind it. So a context opens only if it is known to be younger than the
//! loss: by the first copy of its first packet, once every copy from before has died, or because its
//! initiator vouches for it.

use super::context::{Context, NoContext};
use super::{Inbox, Receiver};
use crate::config::OPENING_LIMIT_NS;
use crate::storage::{Id, Storage};
use crate::wire::envelope::HostAddress;
use crate::wire::pds::{Nack, NackCode, Recollection, Sequence, Target};
use crate::{Instant, PACKET_LIFETIME_NS, TARGET_ID_FLAG};

/// For how long after a loss a SYN from before it can come.
pub const SUSPICION_NS: u64 = OPENING_LIMIT_NS + PACKET_LIFETIME_NS;

/// Whether a packet with SYN may open a context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opener {
    Never,
    /// It has a PSN, so it says whether it has been sent before.
    Numbered,
    Unnumbered,
    Vouched,
}

/// How an ordered context meets a receiver that is not ready.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Flow {
    /// The message keeps its PSN, and all waits for it.
    #[default]
    Waits,
    /// Its initiator must close it, so the next such message disables it.
    Yields,
    /// That message and all that follow are refused, to come again in order by another context.
    Disabled,
}

#[derive(Default)]
pub(super) struct Succession {
    pub(super) held_until: Instant,
    suspicious_until: Instant,
    pub(super) is_quiescing: bool,
    /// A packet's lifetime after the last context was retired.
    quiet_at: Instant,
    /// A SYN of one of the retired contexts may come up to then.
    remembers_until: Instant,
}

impl Succession {
    pub(super) fn new(held_until: Instant, suspicious_until: Instant) -> Self {
        Self { held_until, suspicious_until, ..Self::default() }
    }

    pub(super) fn note_retirement(&mut self, now: Instant, context: &Context) {
        self.quiet_at = now.after_lifetime();
        self.remembers_until = self.remembers_until.max(context.free_at());
    }

    /// How long ago the contexts were lost, while that matters.
    fn loss_age_ns(&self, now: Instant) -> Option<u64> {
        let left_ns = self.suspicious_until.ns_since(now);
        (left_ns > 0).then(|| SUSPICION_NS.saturating_sub(left_ns))
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    /// Up to `until`, tells initiators of new contexts and of RUDI requests to try again.
    pub fn hold(&mut self, until: Instant) {
        self.succession.held_until = until;
    }

    /// Whether a [`hold`](Self::hold) still lasts.
    pub fn is_held(&self, now: Instant) -> bool {
        now < self.succession.held_until
    }

    /// Up to `until`, opens no context that is older than [`SUSPICION_NS`] before that.
    pub fn suspect(&mut self, until: Instant) {
        self.succession.suspicious_until = until;
    }

    /// What a receiver that takes this one's place must [`suspect`](Self::suspect).
    pub fn bequeathed_suspicion(&self) -> Instant {
        self.succession.suspicious_until.max(self.succession.remembers_until)
    }

    /// Up to [`resume`](Self::resume), refuses new contexts and asks every initiator to close its
    /// own. None is given up for that.
    pub fn quiesce(&mut self, now: Instant) {
        if !core::mem::replace(&mut self.succession.is_quiescing, true) {
            self.ask_all_to_close(now);
        }
    }

    /// Ends a hold, or a quiesce.
    pub fn resume(&mut self) {
        (self.succession.is_quiescing, self.succession.held_until) = (false, Instant::AT_ONCE);
    }

    /// How many contexts are open, and the peer of one. This scans the table.
    pub fn open_contexts(&self) -> (usize, Option<&HostAddress>) {
        let open = self.contexts.in_use_from(0).find(|&id| !self.contexts[id].retired);
        (self.open_contexts, open.map(|id| &self.contexts[id].origin.peer))
    }

    /// From then on, no packet of a closed context is on its way.
    pub fn quiet_at(&self) -> Instant {
        self.succession.quiet_at
    }

    /// Differs from one start to the next, and is never zero.
    pub(super) fn start_mark(&self) -> u8 {
        (self.seed as u8).max(1)
    }

    /// The NACK for a packet of a context that is not, or no longer, known.
    #[inline(never)]
    pub(super) fn stranger(&self, now: Instant, code: NackCode) -> NoContext {
        let payload = self.succession.loss_age_ns(now).map_or(0, |age_ns| {
            let unbroken_ns = now.after_lifetime().ns_since(self.succession.quiet_at);
            Recollection::new(age_ns.min(unbroken_ns), self.start_mark()).0
        });
        NoContext { code, payload }
    }

    /// Whether a SYN that belongs to no context may open one.
    pub(super) fn check_opener(
        &self,
        now: Instant,
        sequence: &Sequence,
        opener: Opener,
    ) -> Result<(), NoContext> {
        if self.succession.is_quiescing || self.is_held(now) {
            return Err(NackCode::NO_CONTEXT.into());
        }
        let Some(age_ns) = self.succession.loss_age_ns(now) else { return Ok(()) };
        let is_first = opener == Opener::Numbered
            && matches!(sequence.target, Target::Syn { psn_offset: 0, .. })
            && !sequence.retransmitted;
        if opener == Opener::Vouched || is_first && age_ns >= PACKET_LIFETIME_NS {
            return Ok(());
        }
        // A first copy may only have overtaken the packet that can open its context.
        let code = if sequence.retransmitted { NackCode::RESTARTED } else { NackCode::UNPROVEN };
        Err(NoContext { code, payload: Recollection::new(age_ns, self.start_mark()).0 })
    }

    /// Whether an ordered context has given up waiting for a receive, which it does if it must close.
    pub(super) fn disable(&mut self, id: Id<Context>) -> bool {
        let flow = &mut self.contexts[id].flow;
        if self.succession.is_quiescing || *flow == Flow::Yields {
            *flow = Flow::Disabled;
        }
        *flow == Flow::Disabled
    }

    /// Handles a NACK if it is an initiator's word that it has no such context as it was asked to
    /// close. Returns whether it was.
    pub fn handle_disowning(
        &mut self,
        now: Instant,
        from: HostAddress,
        nack: &Nack,
        inbox: &mut impl Inbox<B>,
    ) -> bool {
        // With no payload, it is about a read's data.
        if nack.code != NackCode::UNKNOWN_CONTEXT
            || nack.destination_id & TARGET_ID_FLAG == 0
            || nack.payload == 0
        {
            return false;
        }
        let id = self.contexts.find(nack.destination_id ^ TARGET_ID_FLAG).filter(|&id| {
            let context = &self.contexts[id];
            (nack.payload, nack.psn) == (context.initiator_id.into(), context.window.cumulative)
                && !context.retired
                && context.origin.peer == from
        });
        if let Some(id) = id {
            // It does not show that the SYNs have ended: a card that has lost its raw queue says
            // this for a transport that lives on in its host.
            self.retire(now, id, inbox);
        }
        true
    }
}
