//! Keeps what the firmware counts from going back when it is restarted.

use std::collections::BTreeMap;

use uenic_firmware_iface::admin::{Opcode, QueryJob};
use uenic_firmware_iface::jobs::JobReport;
use uenic_firmware_iface::{Counters, Handle};
use zerocopy::IntoBytes;

use super::journal::{Body, read};

/// A count that goes on from its last reading.
#[derive(Clone, Copy, Default)]
struct Tally {
    base: u64,
    last: u64,
}

impl Tally {
    fn read(&mut self, count: u64) -> u64 {
        self.last = self.base.wrapping_add(count);
        self.last
    }

    /// The new firmware counts on from `count`.
    fn restart(&mut self, count: u64) {
        self.base = self.base.max(self.last.saturating_sub(count));
    }
}

#[derive(Default)]
struct JobTallies {
    counts: [Tally; 3],
    peak_contexts: u32,
}

pub(super) struct Tallies {
    counters: [Tally; Counters::COUNT],
    /// By slot.
    changes: BTreeMap<u16, Tally>,
    jobs: BTreeMap<u32, JobTallies>,
}

impl Default for Tallies {
    fn default() -> Self {
        Self { counters: [Tally::default(); _], changes: BTreeMap::new(), jobs: BTreeMap::new() }
    }
}

impl Tallies {
    /// Adds what earlier firmware counted to the results of a command.
    pub(super) fn amend(&mut self, opcode: Opcode, arguments: &Body, results: &mut Body) {
        let (slot, job) = (read::<Handle>(arguments).index(), read::<QueryJob>(arguments).job);
        match opcode {
            Opcode::RegisterRegion => _ = self.changes.remove(&slot),
            Opcode::DestroyJob => _ = self.jobs.remove(&job.get()),
            Opcode::QueryRegion => {
                let count = u32::from_le_bytes(read(results));
                let total = self.changes.entry(slot).or_default().read(count.into());
                overwrite(results, (total as u32).to_le_bytes().as_bytes());
            }
            Opcode::QueryJob => {
                let (mut report, job) =
                    (read::<JobReport>(results), self.jobs.entry(job.get()).or_default());
                let JobReport { violations_sent, violations_received, context_refusals, .. } =
                    &mut report;
                let counts = [violations_sent, violations_received, context_refusals];
                for (count, tally) in counts.into_iter().zip(&mut job.counts) {
                    count.set(tally.read(count.get()));
                }
                job.peak_contexts = job.peak_contexts.max(report.peak_contexts.get());
                report.peak_contexts.set(job.peak_contexts);
                overwrite(results, report.as_bytes());
            }
            _ => {}
        }
    }

    /// The same for the report of `ReadCounters`.
    pub(super) fn amend_counters(&mut self, report: &mut [u8]) {
        for (word, tally) in report.as_chunks_mut().0.iter_mut().zip(&mut self.counters) {
            *word = tally.read(u64::from_le_bytes(*word)).to_le_bytes();
        }
    }

    /// `report` has a fresh firmware's counters. A card keeps those, unless it has lost power.
    pub(super) fn restart(&mut self, report: &[u8]) {
        for (word, tally) in report.as_chunks().0.iter().zip(&mut self.counters) {
            tally.restart(u64::from_le_bytes(*word));
        }
        let of_jobs = self.jobs.values_mut().flat_map(|job| &mut job.counts);
        self.changes.values_mut().chain(of_jobs).for_each(|tally| tally.restart(0));
    }
}

fn overwrite(body: &mut Body, start: &[u8]) {
    body[..start.len()].copy_from_slice(start);
}
