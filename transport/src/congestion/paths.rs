//! Which entropy values have lately delivered, and which have been in trouble.

use super::PathSelection;

/// How many entropy values the bitmap walks over. With more, each would be tried too rarely to
/// learn anything about it.
const TRACKED: u16 = 64;
/// How many good ones are kept. An ACK can bring eight.
const KEPT: u8 = 16;
const MAX_PENALTY: u8 = 15;

/// What became of a packet. Each is worth as many rounds of the walk as its path is then left out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Marked = 1,
    Trimmed = 4,
    Lost = 15,
}

/// What is known of the paths to a peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathMemory {
    /// The first of the tracked values.
    first: u16,
    walk: u16,
    /// Four bits for each.
    penalties: [u8; TRACKED as usize / 2],
    /// The value that the ACK in hand says was marked.
    suspect: Option<u16>,
    /// The last by which an ACK came back. Of the others, only the way there is known to work.
    pub(crate) answered: Option<u16>,
    good: [u16; KEPT as usize],
    oldest_good: u8,
    good_count: u8,
}

impl PathMemory {
    /// For a sender that has taken values in turn, up to `next`. Those in flight are tracked.
    pub(crate) fn new(next: u16) -> Self {
        Self { first: next.wrapping_sub(TRACKED - TRACKED / 8), walk: next, ..Self::default() }
    }

    fn penalty(&self, slot: u16) -> u8 {
        self.penalties[usize::from(slot % TRACKED / 2)] >> (slot % 2 * 4) & MAX_PENALTY
    }

    fn set_penalty(&mut self, slot: u16, penalty: u8) {
        let (pair, shift) = (&mut self.penalties[usize::from(slot % TRACKED / 2)], slot % 2 * 4);
        *pair = *pair & !(MAX_PENALTY << shift) | penalty << shift;
    }

    /// `paths` is how many values there are: a power of two.
    pub(crate) fn blame(&mut self, entropy: u16, verdict: Verdict, paths: u16) {
        let slot = entropy.wrapping_sub(self.first) & (paths - 1);
        if slot < TRACKED {
            self.set_penalty(slot, (self.penalty(slot) + verdict as u8).min(MAX_PENALTY));
        }
    }

    /// Until the next call, an arrival by this value does not count in its favour.
    pub(crate) fn suspect(&mut self, entropy: Option<u16>) {
        self.suspect = entropy;
    }

    /// A packet has arrived by `entropy`.
    pub(crate) fn praise(&mut self, entropy: u16) {
        if self.suspect == Some(entropy) {
            return;
        }
        self.good[usize::from((self.oldest_good + self.good_count) % KEPT)] = entropy;
        match self.good_count {
            KEPT => self.oldest_good = (self.oldest_good + 1) % KEPT,
            _ => self.good_count += 1,
        }
    }

    /// The next value, in its low bits.
    pub(crate) fn choose(&mut self, selection: PathSelection, paths: u16) -> u16 {
        if matches!(selection, PathSelection::Reps | PathSelection::Mixed) && self.good_count > 0 {
            let oldest = self.good[usize::from(self.oldest_good % KEPT)];
            (self.oldest_good, self.good_count) =
                ((self.oldest_good + 1) % KEPT, self.good_count - 1);
            return oldest;
        }
        if matches!(selection, PathSelection::Oblivious | PathSelection::Reps) {
            self.walk = self.walk.wrapping_add(1);
            return self.walk;
        }
        // Only the first that is passed over comes nearer to being tried again, so that paths rest
        // for longer when many are bad. If all are, any will do.
        let (tracked, mut slot) = (paths.min(TRACKED), 0);
        for passed in 0..tracked / 2 + 1 {
            self.walk = self.walk.wrapping_add(1);
            slot = self.walk.wrapping_sub(self.first) & (tracked - 1);
            match self.penalty(slot) {
                0 => break,
                penalty if passed == 0 => self.set_penalty(slot, penalty - 1),
                _ => {}
            }
        }
        self.first.wrapping_add(slot)
    }
}
