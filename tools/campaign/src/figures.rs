//! What seeds have done, summed, and the floors that a large run must reach.

use std::collections::BTreeMap;
use std::fmt;

use crate::Kind;

/// In a run of this many seeds or more, each fault and each wrap must come once in a hundred seeds.
const LARGE_RUN: u64 = 300;
const SEEDS_PER_HIT: u64 = 100;

/// Something that is counted, other than a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Count {
    Seeds,
    GentleSeeds,
    Packets,
    Succeeded,
    Refused,
    Unknown,
    Recoveries,
    MovesToHost,
    FailedDevices,
    Updates,
    UpdatesCalledOff,
    PsnWraps,
    IdWraps,
    RingWraps,
}

const COUNTS: [(Count, &str); 14] = [
    (Count::Seeds, "Seeds"),
    (Count::GentleSeeds, "Seeds whose faults may fail nothing"),
    (Count::Packets, "Packets"),
    (Count::Succeeded, "Sends, writes, reads and atomics that succeeded"),
    (Count::Refused, "Those that failed with no effect"),
    (Count::Unknown, "Those whose outcome is unknown"),
    (Count::Recoveries, "Recoveries"),
    (Count::MovesToHost, "Transports that moved to the host"),
    (Count::FailedDevices, "Devices that failed for good"),
    (Count::Updates, "Switches of image under traffic"),
    (Count::UpdatesCalledOff, "Updates that another fault stopped"),
    (Count::PsnWraps, "Contexts whose PSNs wrapped"),
    (Count::IdWraps, "Contexts whose message ids wrapped"),
    (Count::RingWraps, "Rings whose indices wrapped"),
];

/// The sums of any number of seeds. It shows as two Markdown tables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    injected: BTreeMap<Kind, u64>,
    hits: BTreeMap<Kind, u64>,
    counts: BTreeMap<Count, u64>,
}

impl Figures {
    pub(crate) fn inject(&mut self, fault: Kind) {
        *self.injected.entry(fault).or_default() += 1;
    }

    pub(crate) fn hit(&mut self, fault: Kind) {
        *self.hits.entry(fault).or_default() += 1;
    }

    pub(crate) fn count(&mut self, count: Count, more: u64) {
        *self.counts.entry(count).or_default() += more;
    }

    /// Adds the figures of other seeds.
    pub fn add(&mut self, other: &Self) {
        fn add<K: Ord + Copy>(sums: &mut BTreeMap<K, u64>, parts: &BTreeMap<K, u64>) {
            parts.iter().for_each(|(&key, part)| *sums.entry(key).or_default() += part);
        }
        add(&mut self.injected, &other.injected);
        add(&mut self.hits, &other.hits);
        add(&mut self.counts, &other.counts);
    }

    /// What a large run has tried too seldom to show anything about it.
    pub fn shortfalls(&self) -> Vec<String> {
        let seeds = of(&self.counts, Count::Seeds);
        let floor = if seeds < LARGE_RUN { 0 } else { seeds / SEEDS_PER_HIT };
        let faults =
            Kind::faults().map(|kind| (format!("`{kind}` hit work"), of(&self.hits, kind)));
        let counts = COUNTS.iter().map(|&(count, name)| (name.into(), of(&self.counts, count)));
        (faults.chain(counts).filter(|&(_, times)| times < floor))
            .map(|(name, times)| format!("{name}: {times}, and the floor is {floor}"))
            .collect()
    }
}

fn of<K: Ord>(sums: &BTreeMap<K, u64>, key: K) -> u64 {
    sums.get(&key).copied().unwrap_or(0)
}

fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Fault | Injected | Hit work in flight |\n| --- | ---: | ---: |")?;
        for kind in Kind::faults() {
            let [injected, hits] = [&self.injected, &self.hits].map(|it| with_commas(of(it, kind)));
            writeln!(f, "| `{kind}` | {injected} | {hits} |")?;
        }
        writeln!(f, "\n| | Count |\n| --- | ---: |")?;
        (COUNTS.iter()).try_for_each(|&(count, name)| {
            writeln!(f, "| {name} | {} |", with_commas(of(&self.counts, count)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_run_falls_short_if_one_fault_seldom_hit_work() {
        let mut figures = Figures::default();
        figures.count(Count::Seeds, LARGE_RUN - 1);
        assert_eq!(figures.shortfalls(), [""; 0]);
        COUNTS.iter().for_each(|&(count, _)| figures.count(count, 3));
        (0..3).flat_map(|_| Kind::faults()).skip(1).for_each(|kind| figures.hit(kind));
        assert_eq!(figures.shortfalls(), ["`loss` hit work: 2, and the floor is 3"]);
    }
}
