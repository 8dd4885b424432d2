//! Every choice that a seed makes.

use std::time::Duration;

use oorandom::Rand64;

pub(crate) struct Dice(Rand64);

impl Dice {
    /// Each of a seed's streams is its own, so that leaving a step out does not change the others.
    pub(crate) fn new(seed: u64, stream: u64) -> Self {
        let mixed = Rand64::new(u128::from(seed) << 64 | u128::from(stream)).rand_u64();
        Self(Rand64::new(u128::from(mixed) << 64 | u128::from(seed)))
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        self.0.rand_range(0..end as u64) as usize
    }

    pub(crate) fn percent(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn weighted<T: Copy>(&mut self, choices: &[(T, usize)]) -> T {
        let mut left = self.below(choices.iter().map(|(_, weight)| weight).sum());
        for &(choice, weight) in choices {
            match left.checked_sub(weight) {
                Some(rest) => left = rest,
                None => return choice,
            }
        }
        unreachable!("the draw is below the sum of the weights")
    }

    /// From `least` to `most`, with each power of two about as likely as the next.
    pub(crate) fn spread(&mut self, least: usize, most: usize) -> usize {
        let octaves = (most / least).ilog2() as usize + 1;
        let start = least << self.below(octaves);
        start + self.below(start.min(most - start + 1))
    }

    pub(crate) fn micros(&mut self, least: usize, most: usize) -> Duration {
        Duration::from_micros(self.spread(least, most) as u64)
    }
}
