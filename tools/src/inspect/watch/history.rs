//! From samples of the counters to their rates.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use crate::inspect::stats::Counter;

/// More than a terminal is wide.
const KEPT_SAMPLES: usize = 1024;

pub struct Sample {
    pub time: Instant,
    /// Who has the device, or why it could not be asked.
    pub user: String,
    /// Empty if it was not asked.
    pub counters: Vec<Counter>,
}

pub struct History {
    user: String,
    /// The last sample that had counters.
    totals: Sample,
    /// The newest first, per second.
    rates: VecDeque<HashMap<&'static str, f64>>,
}

impl History {
    pub fn new(first: Sample) -> Self {
        Self { user: first.user.clone(), totals: first, rates: VecDeque::new() }
    }

    pub fn add(&mut self, sample: Sample) {
        let seconds = (sample.time - self.totals.time).as_secs_f64();
        // Another application's counters may have started again from zero.
        let is_comparable = sample.user == self.totals.user && seconds > 0.0;
        let rate = |now: &Counter| {
            let rise = now.value.checked_sub(self.total(now.name)?).filter(|_| is_comparable)?;
            Some((now.name, rise as f64 / seconds))
        };
        let rates = sample.counters.iter().filter_map(rate).collect();
        self.rates.push_front(rates);
        self.rates.truncate(KEPT_SAMPLES);
        self.user.clone_from(&sample.user);
        if !sample.counters.is_empty() {
            self.totals = sample;
        }
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// As last seen.
    pub fn totals(&self) -> &[Counter] {
        &self.totals.counters
    }

    pub fn total(&self, name: &str) -> Option<u64> {
        self.totals().iter().find(|counter| counter.name == name).map(|counter| counter.value)
    }

    pub fn rate(&self, name: &str) -> f64 {
        self.rates(name).next().unwrap_or(0.0)
    }

    /// The newest first.
    pub fn rates(&self, name: &str) -> impl Iterator<Item = f64> {
        self.rates.iter().map(move |rates| rates.get(name).copied().unwrap_or(0.0))
    }
}

#[cfg(test)]
pub mod tests {
    use std::time::Duration;

    use super::*;

    /// Each sample is a user and the value of every counter in `names`, two seconds after the last.
    pub fn history(names: &[&'static str], samples: &[(&str, Option<u64>)]) -> History {
        let start = Instant::now();
        let mut samples = samples.iter().zip(0..).map(|(&(user, value), index)| {
            let counter = |&name| Some(Counter { name, description: "", value: value? });
            let counters = names.iter().filter_map(counter).collect();
            Sample { time: start + Duration::from_secs(2 * index), user: user.into(), counters }
        });
        let mut history = History::new(samples.next().unwrap());
        samples.for_each(|sample| history.add(sample));
        history
    }

    #[test]
    fn rates_never_span_two_applications_or_a_counter_that_went_back() {
        let samples = [
            ("a", Some(10)),
            ("a", Some(30)),
            ("-", None),
            ("b", Some(900)),
            ("b", Some(0)),
            ("b", Some(8)),
            ("-", None),
        ];
        let history = history(&["tx_pkts"], &samples);
        assert_eq!(Vec::from_iter(history.rates("tx_pkts")), [0.0, 4.0, 0.0, 0.0, 0.0, 10.0]);
        assert_eq!((history.user(), history.total("tx_pkts")), ("-", Some(8)));
    }
}
