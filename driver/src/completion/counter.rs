//! Counting operations as they end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// How many operations have ended: those [posted with it](crate::Request::counted_by), and
/// [those of peers](crate::EndpointConfig::count_remote_writes). Clones are the same counter.
///
/// It moves while the endpoints' completion queues are polled or waited on. To sleep until it
/// reaches a value, use [`wait_until`](crate::CompletionQueue::wait_until).
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    successes: AtomicU64,
    failures: AtomicU64,
}

impl Counter {
    /// A counter at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many succeeded.
    pub fn successes(&self) -> u64 {
        self.0.successes.load(Ordering::Acquire)
    }

    /// How many failed. Each of those also has a completion, which says why.
    pub fn failures(&self) -> u64 {
        self.0.failures.load(Ordering::Acquire)
    }

    pub(crate) fn add(&self, succeeded: bool, count: u64) {
        let total = if succeeded { &self.0.successes } else { &self.0.failures };
        total.fetch_add(count, Ordering::Release);
    }
}
