//! Which PSNs of a context have been processed.

use crate::Psn;
use crate::config::WINDOW_PSNS;

const WORDS: usize = WINDOW_PSNS as usize / 32;

/// Tracks the [`WINDOW_PSNS`] after `cumulative`, one bit each at the PSN's low bits.
#[derive(Default)]
pub(super) struct Window {
    /// Everything up to this is processed and has no stored response.
    pub(super) cumulative: Psn,
    /// Everything up to this is processed.
    pub(super) contiguous: Psn,
    pub(super) highest: Psn,
    /// How many are processed beyond `contiguous`.
    pub(super) out_of_order: u16,
    bits: [u32; WORDS],
}

#[inline]
fn position(psn: Psn) -> (usize, u32) {
    ((psn.0 / 32) as usize % WORDS, psn.0 % 32)
}

impl Window {
    pub(super) fn starting_at(start: Psn) -> Self {
        Self { cumulative: start - 1, contiguous: start - 1, highest: start - 1, ..Self::default() }
    }

    /// Whether the cumulative PSN covers all that has come.
    #[inline(always)]
    pub(super) fn has_no_gap(&self) -> bool {
        self.cumulative == self.highest
    }

    /// Whether `psn` simply follows all that has come.
    #[inline(always)]
    pub(super) fn is_next(&self, psn: Psn) -> bool {
        self.has_no_gap() && psn == self.highest + 1
    }

    /// For the PSN that [is next](Self::is_next), if it has no response to store.
    #[inline(always)]
    pub(super) fn pass(&mut self, psn: Psn) {
        (self.cumulative, self.contiguous, self.highest) = (psn, psn, psn);
    }

    #[inline]
    pub(super) fn is_beyond(&self, psn: Psn) -> bool {
        psn - self.cumulative > WINDOW_PSNS
    }

    /// For a PSN that is not beyond the window.
    #[inline]
    pub(super) fn has(&self, psn: Psn) -> bool {
        let (word, bit) = position(psn);
        !psn.is_after(self.cumulative) || self.bits[word] >> bit & 1 == 1
    }

    /// For a new PSN inside the window.
    #[inline]
    pub(super) fn mark(&mut self, psn: Psn) {
        let (word, bit) = position(psn);
        self.bits[word] |= 1 << bit;
        self.highest = self.highest.later(psn);
        self.out_of_order += 1;
        while self.contiguous != self.highest && self.has(self.contiguous + 1) {
            self.contiguous = self.contiguous + 1;
            self.out_of_order -= 1;
        }
    }

    /// Moves `cumulative` one PSN towards `contiguous`.
    #[inline]
    pub(super) fn advance(&mut self) {
        self.cumulative = self.cumulative + 1;
        let (word, bit) = position(self.cumulative);
        self.bits[word] &= !(1 << bit);
    }

    /// The 64 PSNs from `base` on, which is after `cumulative`.
    #[inline(never)]
    pub(super) fn bitmap(&self, base: Psn) -> u64 {
        let count = self.highest + 1 - base;
        if count <= 0 {
            return 0;
        }
        let (word, bit) = position(base);
        let word = |step| u64::from(self.bits[(word + step) % WORDS]);
        let bitmap = (word(0) | word(1) << 32) >> bit | word(2) << 32 << (32 - bit);
        // The ring wraps, so what lies past the highest PSN is the start of the window.
        if count < 64 { bitmap & ((1 << count) - 1) } else { bitmap }
    }
}
