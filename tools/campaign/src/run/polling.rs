//! Letting time pass, and showing the checker what completes.

use std::borrow::Cow;
use std::hash::Hash;
use std::time::Duration;

use uenic::{Completion, Operation};

use super::host::NOTICES;
use super::{Run, note};
use crate::check::Ending;
use crate::figures::Count;
use crate::pool::segments;
use crate::violation::{Checked, require};

/// While nothing completes, the pause between two looks grows from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_micros(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Unlike a poll, a wait looks at the device's health each time.
const GLANCE: Duration = Duration::from_nanos(1);

impl Run {
    pub(super) fn poll_briefly(&mut self, host: usize) -> Checked {
        let duration = self.dice.micros(1, 40);
        if self.plan.machines[host].waits {
            self.collect(host, Some(duration))?;
        } else {
            self.fabric.run_for(duration);
            self.collect(host, None)?;
        }
        if self.plan.reposts {
            (0..self.plan.services.len()).try_for_each(|slot| self.top_up(host, slot))?;
        }
        Ok(())
    }

    /// Every application polls, and receives whatever comes.
    pub(super) fn pass(&mut self, duration: Duration) -> Checked {
        self.pass_until(duration, |_| false).map(drop)
    }

    /// The same until `is_done`, and returns whether it came to that.
    pub(super) fn pass_until(
        &mut self,
        limit: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Checked<bool> {
        let (end, mut pause) = (self.fabric.now() + limit, SHORTEST_PAUSE);
        loop {
            let mut has_news = false;
            for host in 0..self.hosts.len() {
                has_news |= self.collect(host, Some(GLANCE))?;
                if has_news || pause == SHORTEST_PAUSE {
                    (0..self.plan.services.len()).try_for_each(|slot| self.top_up(host, slot))?;
                }
            }
            self.observe()?;
            self.note_attention();
            let left = end.saturating_sub(self.fabric.now());
            if is_done(self) || left.is_zero() {
                return Ok(is_done(self));
            }
            pause = if has_news { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(3 * pause) };
            self.fabric.run_for(pause.min(left));
        }
    }

    /// Takes all that a host's queues hold, and returns whether there was any. With a timeout it
    /// waits, and otherwise it polls.
    pub(super) fn collect(&mut self, host: usize, timeout: Option<Duration>) -> Checked<bool> {
        let mut has_news = false;
        for queue in 0..self.hosts[host].as_ref().map_or(0, |it| it.queues.len()) {
            let queue = &mut self.process(host).queues[queue];
            let ready = match timeout {
                Some(timeout) => queue.wait(timeout),
                None => queue.poll(),
            };
            let ready = ready.map(Vec::from_iter);
            self.ledger.set_time(self.fabric.now());
            for completion in self.tolerate(host, "polling", ready)?.into_iter().flatten() {
                self.take(host, completion)?;
                has_news = true;
            }
        }
        Ok(has_news)
    }

    fn take(&mut self, host: usize, completion: Completion) -> Checked {
        let Completion { id, operation, result, buffer, source, tag, data, has_more, .. } =
            completion;
        let Completion { message_len, offset, .. } = completion;
        let failure = result.err().as_ref().map(std::mem::discriminant);
        (id, failure, data, self.fabric.now()).hash(&mut self.watch.lock().digest);
        let bytes = match buffer.appended() {
            [] => Cow::Borrowed(&buffer[..]),
            _ => Cow::Owned(segments(&buffer).map(|part| &part[..]).collect::<Vec<_>>().concat()),
        };
        let ending = Ending {
            id: (id % NOTICES) as usize,
            operation,
            result,
            bytes: &bytes,
            source,
            tag,
            data,
            message_len,
            offset: offset as usize,
            has_more,
        };
        if id >= NOTICES {
            note!(
                self,
                "endpoint {} is told of the write #{}",
                ending.id,
                data.unwrap_or(u64::MAX)
            );
            let is_its = self.ledger.endpoints.get(ending.id).is_some_and(|it| it.host == host);
            require!(
                is_its && operation == Operation::RemoteWrite,
                CompletesOnce,
                "host {host} got {ending:?}"
            );
            return self.ledger.take_notice(ending.id, &ending, &self.windows);
        }
        if matches!(operation, Operation::Receive | Operation::RemoteWrite) {
            let message = data.map(|id| id as usize).or(crate::content::id_in(&bytes));
            note!(self, "host {host}: #{id} ends as {result:?}, with message {message:?}");
        } else {
            note!(self, "host {host}: #{id} ends as {result:?}");
            let count = match result {
                Ok(()) => Count::Succeeded,
                Err(failure) if failure.outcome_is_unknown() => Count::Unknown,
                Err(_) => Count::Refused,
            };
            self.figures.count(count, 1);
        }
        self.ledger.complete(host, &ending, &self.windows)?;
        self.process(host).pool.take_back(id as usize, buffer, has_more)
    }
}
