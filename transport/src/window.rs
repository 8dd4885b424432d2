//! Which PSNs of a context have been processed.

use crate::Psn;

/// Tracks the [`PSNS`](Self::PSNS) after `cumulative`, one bit each at the PSN's low bits.
pub(crate) struct Window<const WORDS: usize> {
    /// Everything up to this is processed and has no stored response.
    pub(crate) cumulative: Psn,
    /// Everything up to this is processed.
    pub(crate) contiguous: Psn,
    pub(crate) highest: Psn,
    /// How many are processed beyond `contiguous`.
    pub(crate) out_of_order: u16,
    bits: [u32; WORDS],
}

impl<const WORDS: usize> Default for Window<WORDS> {
    fn default() -> Self {
        Self::starting_at(Psn(1))
    }
}

impl<const WORDS: usize> Window<WORDS> {
    pub(crate) const PSNS: i32 = 32 * WORDS as i32;

    pub(crate) fn starting_at(start: Psn) -> Self {
        let last = start - 1;
        Self { cumulative: last, contiguous: last, highest: last, out_of_order: 0, bits: [0; _] }
    }

    #[inline]
    fn position(psn: Psn) -> (usize, u32) {
        ((psn.0 / 32) as usize % WORDS, psn.0 % 32)
    }

    /// Whether the cumulative PSN covers all that has come.
    #[inline(always)]
    pub(crate) fn has_no_gap(&self) -> bool {
        self.cumulative == self.highest
    }

    /// Whether `psn` simply follows all that has come.
    #[inline(always)]
    pub(crate) fn is_next(&self, psn: Psn) -> bool {
        self.has_no_gap() && psn == self.highest + 1
    }

    /// For the PSN that [is next](Self::is_next), if it has no response to store.
    #[inline(always)]
    pub(crate) fn pass(&mut self, psn: Psn) {
        (self.cumulative, self.contiguous, self.highest) = (psn, psn, psn);
    }

    #[inline]
    pub(crate) fn is_beyond(&self, psn: Psn) -> bool {
        psn - self.cumulative > Self::PSNS
    }

    /// For a PSN that is not beyond the window.
    #[inline]
    pub(crate) fn has(&self, psn: Psn) -> bool {
        let (word, bit) = Self::position(psn);
        !psn.is_after(self.cumulative) || self.bits[word] >> bit & 1 == 1
    }

    /// For a new PSN inside the window.
    #[inline]
    pub(crate) fn mark(&mut self, psn: Psn) {
        let (word, bit) = Self::position(psn);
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
    pub(crate) fn advance(&mut self) {
        self.cumulative = self.cumulative + 1;
        let (word, bit) = Self::position(self.cumulative);
        self.bits[word] &= !(1 << bit);
    }

    /// The 64 PSNs from `base` on, which is after `cumulative`.
    #[inline(never)]
    pub(crate) fn bitmap(&self, base: Psn) -> u64 {
        let count = self.highest + 1 - base;
        if count <= 0 {
            return 0;
        }
        let (word, bit) = Self::position(base);
        let word = |step| u64::from(self.bits[(word + step) % WORDS]);
        let bitmap = (word(0) | word(1) << 32) >> bit | word(2) << 32 << (32 - bit);
        // The ring wraps, so what lies past the highest PSN is the start of the window.
        if count < 64 { bitmap & ((1 << count) - 1) } else { bitmap }
    }
}
