//! Jain's index over a sliding window.

use std::collections::{BTreeMap, VecDeque};

/// How often the window moves on.
pub(super) const STEP_PS: u64 = 100_000_000;
const WINDOW_STEPS: usize = 10;
/// How long flows are given to settle.
pub(super) const SETTLING_PS: u64 = WINDOW_STEPS as u64 * STEP_PS;

/// What each busy pair of hosts has delivered so far.
pub(super) type Sample = BTreeMap<(u32, u32), u64>;

#[derive(Default)]
pub(super) struct Fairness {
    samples: VecDeque<Sample>,
    pub(super) least: Option<f64>,
}

impl Fairness {
    /// No window spans this moment.
    pub(super) fn restart(&mut self) {
        self.samples.clear();
    }

    pub(super) fn add(&mut self, sample: Sample) {
        if self.samples.len() == WINDOW_STEPS
            && let Some(earlier) = self.samples.pop_front()
        {
            let gain = |(pair, bytes): (_, &u64)| Some((bytes - earlier.get(pair)?) as f64);
            let gains: Vec<f64> = sample.iter().filter_map(gain).collect();
            let (sum, squares): (f64, f64) =
                (gains.iter().sum(), gains.iter().map(|it| it * it).sum());
            if gains.len() > 1 && sum > 0.0 {
                let index = sum * sum / (gains.len() as f64 * squares);
                self.least = Some(self.least.map_or(index, |least| least.min(index)));
            }
        }
        self.samples.push_back(sample);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pair_with_thrice_the_others_rate_gives_four_fifths() {
        let mut fairness = Fairness::default();
        for step in 0..=WINDOW_STEPS as u64 {
            assert_eq!(fairness.least, None);
            fairness.add([((1, 0), 500 + step), ((2, 0), 3 * step)].into());
        }
        assert_eq!(fairness.least, Some(0.8));
    }
}
