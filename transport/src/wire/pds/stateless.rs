//! The headers of the two modes that have no context: RUDI and UUD.

use super::{NextHeader, Prologue, RUDI_REQUEST, RUDI_RESPONSE, UUD_REQUEST};
use crate::wire::{Out, Read, halves, take};

pub(super) const RUDI_BYTES: usize = 8;
pub(super) const DATAGRAM_BYTES: usize = 4;

/// A RUDI request, or its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rudi {
    /// What follows.
    pub next: NextHeader,
    /// It answers the request with this id.
    pub is_response: bool,
    /// The request answered had an ECN mark.
    pub congestion_marked: bool,
    /// The request has been sent before.
    pub retransmitted: bool,
    /// The initiator's name for the request.
    pub id: u32,
}

impl Rudi {
    pub(super) fn read(words: &[u32]) -> Read<'_, Self> {
        let ([first, id], rest) = take(words)?;
        let prologue = Prologue(halves(first).0);
        let is_response = prologue.kind() == RUDI_RESPONSE;
        let header = Self {
            next: NextHeader(prologue.next()),
            is_response,
            congestion_marked: is_response && prologue.marked(),
            retransmitted: prologue.retx(),
            id,
        };
        Ok((header, rest))
    }

    pub(super) fn write(&self, out: &mut impl Out) {
        let kind = if self.is_response { RUDI_RESPONSE } else { RUDI_REQUEST };
        let prologue =
            Prologue::new(kind, self.next.0, self.congestion_marked, self.retransmitted, false);
        out.put_halves(prologue.0, 0);
        out.put(self.id);
    }
}

pub(super) fn read_datagram(words: &[u32]) -> Read<'_, NextHeader> {
    take(words).map(|([first], rest)| (NextHeader(Prologue(halves(first).0).next()), rest))
}

pub(super) fn write_datagram(next: NextHeader, out: &mut impl Out) {
    out.put_halves(Prologue::new(UUD_REQUEST, next.0, false, false, false).0, 0);
}
