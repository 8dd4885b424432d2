//! Counting operations as they end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// How many operations have ended: those [posted with it](crate::Request::counted_by), and
/// [those of peers](crate::EndpointConfig::count_remote_writes). Clones are the same counter.
///
/// It moves while the endpoints' completion queues are polled or waited on. To sleep until it
/// reaches a value, use [`wait_until`](crate::CompletionQueue::wait_until).
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// # let mut completions = device.completion_queue(8)?;
/// # let mut endpoint = device.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
/// # let peer = device.address_handle(endpoint.address())?;
/// # let window = device.window(64, Access::new().write())?;
/// # let key = window.key();
/// let written = Counter::new();
/// for offset in [0, 8, 16] {
///     let write = Request::write(&peer, b"gradient", key, offset);
///     endpoint.post(write.counted_by(&written).quiet(), 0)?;
/// }
/// assert!(completions.wait_until(Duration::from_secs(60), || written.successes() == 3)?);
/// # Ok::<(), uenic::Error>(())
/// ```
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
