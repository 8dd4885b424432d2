//! Polling and waiting for completions.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use crate::completion::pending::Ready;
use crate::completion::ring;
use crate::completion::signal::Signal;
use crate::completion::sink::Sink;
use crate::device::shared::{Kind, Shared};
use crate::nic::Nic;
use crate::recovery::WATCH_PERIOD;
use crate::{Completion, Result};

/// Reading the clock at every empty poll would slow a spinning application. In virtual time, one
/// such poll can take milliseconds.
const EMPTY_POLLS_PER_WATCH: u32 = 64;

/// The vector of the queue in `slot`. The admin queue keeps the first to itself, unless it is the
/// only one.
pub(crate) fn vector_of(nic: &dyn Nic, slot: u16) -> usize {
    usize::from(slot).checked_rem(nic.vectors().len() - 1).map_or(0, |nth| nth + 1)
}

/// Where the operations of one or more endpoints complete.
///
/// There are three ways to collect them: [`poll`](Self::poll), [`wait`](Self::wait), and
/// [`arm`](Self::arm) with the queue's file descriptor, for epoll or tokio. Each of them also does
/// the host's share of the work: matching, long messages and counters.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// let mut completions = device.completion_queue(8)?;
/// # let mut endpoint = device.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
/// # let peer = device.address_handle(endpoint.address())?;
/// assert_eq!(completions.poll()?.len(), 0);
///
/// endpoint.post(Request::probe(&peer), 7)?;
/// let done = completions.wait(Duration::from_secs(60))?.next().ok_or("timed out")?;
/// assert_eq!((done.id, done.operation, done.result), (7, Operation::Probe, Ok(())));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct CompletionQueue {
    pub(crate) sink: Arc<Sink>,
    signal: Signal,
    ready: Ready,
    empty_polls: u32,
    polls_per_watch: u32,
}

impl CompletionQueue {
    pub(crate) fn new(device: &Arc<Shared>, depth: usize) -> Result<Self> {
        device
            .create(Kind::CompletionQueue, |handle| {
                device.healthy()?;
                ring::check_depth("completion queue", depth)?;
                let vector = vector_of(&*device.nic, handle.index());
                let signal = Signal::on(&*device.nic, vector)?;
                // Held throughout, so that no restart goes by that the queue is left out of.
                let mut roll = device.queues.roll();
                let sink = Arc::new(Sink::new(device, handle, depth, vector)?);
                device.first_index.get().map_or(Ok(()), |&first| sink.start_at(first))?;
                roll.hold(&sink);
                let polls_per_watch =
                    if device.nic.clock().is_virtual() { 1 } else { EMPTY_POLLS_PER_WATCH };
                Ok(Self { sink, signal, ready: Ready::new(depth), empty_polls: 0, polls_per_watch })
            })
            .inspect(|_| device.catch_up())
    }

    /// Returns the completions that are ready, without blocking.
    ///
    /// On a card this makes no system call. On the fallback it also moves the transport along.
    /// Once the device has failed and every buffer has come back, it returns that error.
    #[inline]
    pub fn poll(&mut self) -> Result<Completions<'_>> {
        if !self.harvest() {
            self.poll_again()?;
        }
        Ok(Completions(&mut self.ready))
    }

    /// What is ready, without lending the thread to the back end.
    pub(crate) fn collect(&mut self) -> Completions<'_> {
        self.harvest();
        Completions(&mut self.ready)
    }

    fn poll_again(&mut self) -> Result<()> {
        self.idle();
        self.harvest_or_fail().map(drop)
    }

    fn idle(&mut self) {
        let device = &self.sink.device;
        device.nic.idle();
        self.empty_polls += 1;
        if self.empty_polls == self.polls_per_watch {
            self.empty_polls = 0;
            device.watch();
        }
    }

    /// Does all that [`poll`](Self::poll) does, but leaves the completions in the queue.
    pub fn progress(&mut self) -> Result<()> {
        if !self.sink.advance(None) {
            self.idle();
        }
        self.advance_or_fail()
    }

    /// Like [`poll`](Self::poll), but sleeps until there is a completion. Returns none if
    /// `timeout` passes first.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completions<'_>> {
        if timeout.is_zero() {
            return self.poll();
        }
        let mut deadline = None;
        while !self.harvest_or_fail()? {
            let now = self.sink.device.nic.clock().now();
            let deadline = *deadline.get_or_insert(now.saturating_add(timeout));
            if now >= deadline {
                break;
            }
            self.sink.device.watch();
            if let Some(due) = self.prepare_to_sleep() {
                self.sleep(deadline.min(due).min(now + WATCH_PERIOD));
            }
        }
        Ok(Completions(&mut self.ready))
    }

    /// Sleeps until `condition` holds or `timeout` passes, and returns whether it holds.
    /// Completions stay in the queue. The condition is looked at whenever something has happened
    /// here, so it suits a [`Counter`](crate::Counter) or [`peek`](crate::Endpoint::peek).
    pub fn wait_until(
        &mut self,
        timeout: Duration,
        mut condition: impl FnMut() -> bool,
    ) -> Result<bool> {
        if timeout.is_zero() {
            return self.progress().map(|()| condition());
        }
        let deadline = self.sink.device.nic.clock().now().saturating_add(timeout);
        loop {
            let health = self.advance_or_fail();
            if condition() {
                return Ok(true);
            }
            health?;
            let now = self.sink.device.nic.clock().now();
            if now >= deadline {
                return Ok(false);
            }
            self.sink.device.watch();
            self.signal.clear();
            let due = self.sink.arm().1.unwrap_or(Duration::MAX);
            // Another thread's post may have ended an operation before the queue was armed.
            if !condition() && !self.sink.device.has_failed() {
                self.sleep(deadline.min(due).min(now + WATCH_PERIOD));
            }
        }
    }

    fn sleep(&self, deadline: Duration) {
        self.sink.device.nic.sleep(self.signal.as_fd(), deadline);
    }

    /// Makes the queue's descriptor readable as soon as a completion is ready, which may be at
    /// once. Call it last thing before each sleep on the descriptor, and [`poll`](Self::poll) after
    /// it. A wake-up may be needless.
    ///
    /// ```
    /// use tokio::io::unix::AsyncFd;
    /// use uenic::{Completion, CompletionQueue};
    ///
    /// async fn next(queue: &mut AsyncFd<CompletionQueue>) -> std::io::Result<Completion> {
    ///     loop {
    ///         if let Some(completion) = queue.get_mut().poll()?.next() {
    ///             return Ok(completion);
    ///         }
    ///         queue.get_mut().arm()?;
    ///         queue.readable().await?.clear_ready();
    ///     }
    /// }
    /// ```
    pub fn arm(&mut self) -> Result<()> {
        self.sink.device.catch_up();
        match if self.harvest_or_fail()? { None } else { self.prepare_to_sleep() } {
            None => self.sink.wake(),
            Some(Duration::MAX) => {}
            Some(due) => {
                self.signal.raise_after(due.saturating_sub(self.sink.device.nic.clock().now()))?
            }
        }
        // A card that stops raises every vector just once, and the signal may have forgotten that.
        self.sink.device.check();
        self.sink.device.nic.hand_over();
        Ok(())
    }

    /// Returns whether it is safe to sleep: whatever happens from now on raises the signal.
    pub(crate) fn request_interrupt(&mut self) -> bool {
        self.prepare_to_sleep().is_some()
    }

    /// The same, with the time by which the queue must be polled again in any case.
    fn prepare_to_sleep(&mut self) -> Option<Duration> {
        self.signal.clear();
        // The driver's own wake-ups are not repeated, so look for their causes after clearing.
        if self.sink.device.has_failed() {
            return None;
        }
        let (has_completions, due) = self.sink.arm();
        (!has_completions).then_some(due.unwrap_or(Duration::MAX))
    }

    fn advance_or_fail(&mut self) -> Result<()> {
        let health = self.sink.device.healthy();
        self.sink.advance(None);
        health
    }

    fn harvest_or_fail(&mut self) -> Result<bool> {
        // Read first, so that the error comes only after a harvest that has flushed everything.
        let health = self.sink.device.healthy();
        if self.harvest() { Ok(true) } else { health.map(|()| false) }
    }

    /// Refills `ready` once it is empty, and returns whether it holds anything.
    fn harvest(&mut self) -> bool {
        if self.ready.len() == 0 {
            self.sink.advance(Some(&mut self.ready));
        }
        self.ready.len() > 0
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        if !self.sink.device.origin.is_inherited() {
            self.sink.device.queues.roll().release(&self.sink);
        }
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

impl AsRawFd for CompletionQueue {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for CompletionQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueue").field("ready", &self.ready.len()).finish_non_exhaustive()
    }
}

/// The completions that are ready. Those not taken stay for the next call.
#[derive(Debug)]
#[must_use = "completions hold buffers, and stay in the queue until they are taken"]
pub struct Completions<'a>(&'a mut Ready);

impl Iterator for Completions<'_> {
    type Item = Completion;

    #[inline]
    fn next(&mut self) -> Option<Completion> {
        self.0.pop()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for Completions<'_> {}

#[cfg(test)]
mod tests {
    use uenic_firmware_iface::queue::{CompletionControl, CompletionEntry, ENTRIES_OFFSET};

    use crate::{Device, EndpointConfig, Error, Failure, Transport};

    const FIRST_REQUEST: u32 = 1;
    const BUFFER_BYTES: u32 = 64;

    /// Posts two receives, writes these completions as a card would, and returns what the
    /// application gets before the error.
    fn after_lies(entries: &[(u32, u32, u16)]) -> Vec<Result<(), Failure>> {
        let device = Device::open("udp:127.0.0.1:0").unwrap();
        let mut queue = device.completion_queue(4).unwrap();
        let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
        for buffer in device.buffers(2, BUFFER_BYTES as usize).unwrap() {
            endpoint.receive(buffer, 0).unwrap();
        }
        for (slot, &(request, len_bytes, status)) in entries.iter().enumerate() {
            let mut control = CompletionControl(status.into());
            control.set_phase(true);
            let tail = ENTRIES_OFFSET
                + slot * size_of::<CompletionEntry>()
                + std::mem::offset_of!(CompletionEntry, tail);
            for (word, value) in [request, len_bytes, 0, control.0].into_iter().enumerate() {
                queue.sink.memory.store(tail + word * size_of::<u32>(), value);
            }
        }
        let completions: Vec<_> = queue.poll().unwrap().collect();
        assert!(
            matches!(queue.poll(), Err(Error::DeviceFailed(cause)) if cause.contains("fits nothing posted"))
        );
        let results = completions.iter().map(|completion| completion.result).collect();
        for completion in completions {
            assert!(matches!(
                endpoint.receive(completion.buffer, 0).unwrap_err().error,
                Error::DeviceFailed(_)
            ));
        }
        results
    }

    #[test]
    fn a_completion_that_cannot_be_true_fails_the_device_and_returns_every_buffer() {
        let lies = [
            (FIRST_REQUEST + 2, 8, 0),
            (FIRST_REQUEST + (1 << 16), 8, 0),
            (FIRST_REQUEST, BUFFER_BYTES + 1, 0),
            (FIRST_REQUEST, 8, 0xEE),
            (FIRST_REQUEST | 1 << 31, 8, 0),
            (u32::MAX, 8, 0),
        ];
        for lie in lies {
            assert_eq!(after_lies(&[lie]), [Err(Failure::DeviceFailed); 2], "{lie:?}");
        }
    }

    #[test]
    fn no_more_notices_are_believed_than_the_queue_has_room_for() {
        const FIRST_ENDPOINT: u32 = 1 << 16;
        const WRITE_NOTICE: u16 = 1 << 12 | 4 << 8;
        let results = after_lies(&[(FIRST_ENDPOINT, 0, WRITE_NOTICE); 6]);
        assert_eq!(results[..4], [Ok(()); 4]);
        assert_eq!(results[4..], [Err(Failure::DeviceFailed); 2]);
    }

    #[test]
    fn a_repeated_completion_is_believed_once() {
        assert_eq!(
            after_lies(&[(FIRST_REQUEST, BUFFER_BYTES, 0); 2]),
            [Ok(()), Err(Failure::DeviceFailed)]
        );
    }
}
