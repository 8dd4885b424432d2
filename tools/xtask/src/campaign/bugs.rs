//! Deliberate bugs, as changes to the product's text. `BUG` in one is true while it is switched on.

pub struct Bug {
    pub what: &'static str,
    pub file: &'static str,
    /// Stands in the file just once.
    pub sound: &'static str,
    pub broken: &'static str,
}

pub const BUGS: &[Bug] = &[
    Bug {
        what: "A target takes a duplicate for a new packet",
        file: "transport/src/receiver/request.rs",
        sound: "            Some(Standing::New) => {}\n            Some(Standing::Duplicate) => {",
        broken: "Some(Standing::New) => {} Some(_) if BUG => {} Some(Standing::Duplicate) => {",
    },
    Bug {
        what: "PSNs are compared as if they did not wrap",
        file: "transport/src/psn.rs",
        sound: "self - other > 0",
        broken: "if BUG { self.0 > other.0 } else { self - other > 0 }",
    },
    Bug {
        what: "A flushed send goes on reading its buffer",
        file: "transport/src/sender/verdict.rs",
        sound: "matches!(self.verdict, Verdict::Good | Verdict::Failed(Failure::Deferred))",
        broken: "BUG && self.cancelled \
                 || matches!(self.verdict, Verdict::Good | Verdict::Failed(Failure::Deferred))",
    },
    Bug {
        what: "The cumulative ACK passes a refusal that its sender has not seen",
        file: "transport/src/receiver/responses.rs",
        sound: "if next.is_after(self.contexts[id].clear) {",
        broken: "if !BUG && next.is_after(self.contexts[id].clear) {",
    },
    Bug {
        what: "A window that is dropped goes on serving what it had begun",
        file: "firmware/src/resources.rs",
        sound: "if regions[id].rights.0 != 0 {",
        broken: "if !BUG && regions[id].rights.0 != 0 {",
    },
    Bug {
        what: "The firmware keeps the peer of an address handle that is dropped",
        file: "firmware/src/resources.rs",
        sound: "self.sender.release_peer(self.station.objects.address_handles[id].peer);",
        broken: "if !BUG { self.sender.release_peer(self.station.objects.address_handles[id].peer); }",
    },
    Bug {
        what: "The driver matches a message that has come early",
        file: "driver/src/matcher/order.rs",
        sound: "return if is_ahead {",
        broken: "return if is_ahead && !BUG {",
    },
    Bug {
        what: "The driver leaves freed memory mapped",
        file: "driver/src/dma.rs",
        sound: "self.nic.unmap(self.iova, self.len_bytes).is_err()",
        broken: "BUG || self.nic.unmap(self.iova, self.len_bytes).is_err()",
    },
    Bug {
        what: "After a crash, resent SYNs are believed",
        file: "driver/src/recovery/rebuild.rs",
        sound: "replay.settings(&self.journal, legacy.suspicion_ms)?;",
        broken: "replay.settings(&self.journal, if BUG { 0 } else { legacy.suspicion_ms })?;",
    },
    Bug {
        what: "A recovery forgets a posted receive",
        file: "driver/src/agent/resumption.rs",
        sound: "let mut receives: Vec<_> = plain.chain(own).collect();",
        broken: "let mut receives: Vec<_> = plain.skip(usize::from(BUG)).chain(own).collect();",
    },
    Bug {
        what: "A recovery says that an interrupted operation took no effect",
        file: "driver/src/failure.rs",
        sound: "pub fn outcome_is_unknown(self) -> bool {",
        broken: "pub fn outcome_is_unknown(self) -> bool { if BUG && self == Self::Interrupted { return false; }",
    },
    Bug {
        what: "An update posts again, in the wrong order, the sends that were handed back",
        file: "driver/src/agent/resumption.rs",
        sound: "let entries = again.into_iter().flat_map(",
        broken: "let mut again = again; if BUG { again.reverse(); } let entries = again.into_iter().flat_map(",
    },
];
