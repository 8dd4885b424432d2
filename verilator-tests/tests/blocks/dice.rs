//! A bench's random choices.

use std::ops::RangeInclusive;

use oorandom::Rand32;
use uenic_verilator_tests::bus::Stalls;
use uenic_verilator_tests::seed;

pub struct Dice(Rand32);

impl Dice {
    /// Each `stream` gives different choices for the same seed.
    pub fn new(stream: u64) -> Self {
        Self(Rand32::new_inc(seed(), stream))
    }

    pub fn word(&mut self) -> u32 {
        self.0.rand_u32()
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0.rand_range(*range.start() as u32..*range.end() as u32 + 1) as usize
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.0.rand_range(0..100) < percent
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.word() as u8).collect()
    }

    /// A size in this range, as often small as large.
    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        let spread = (range.end() - range.start()) >> self.within(0..=7);
        self.within(*range.start()..=range.start() + spread)
    }

    pub fn stalls(&mut self, percent: u32) -> Stalls {
        Stalls::new(self.word().into(), percent)
    }
}
