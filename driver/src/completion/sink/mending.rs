//! Bringing a queue's books and the device back in step: after a restart of the firmware or of an
//! endpoint, and after a lost interrupt.

use std::time::Duration;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{ResumeCompletionQueue, ResumeEndpoint};
use uenic_firmware_iface::queue::{CompletionControl, CompletionEntry, ENTRIES_OFFSET, phase_at};

use super::{Books, Notices, Sink};
use crate::completion::pending::{AGENTS_REQUEST, QueueId};
use crate::recovery::{LONGEST_SILENCE, Parked};
use crate::{Result, agent};

const FIRST_FLUSH_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_FLUSH_PAUSE: Duration = Duration::from_millis(10);

impl Sink {
    /// Has a new queue's counts start in the last lap before their wrap.
    pub(crate) fn start_at(&self, first: u32) -> Result<()> {
        let mut books = self.books.lock();
        books.consumed = first;
        books.pending.number_from(first);
        self.take_notices(&mut books, first);
        drop(books);
        // Zeros would pass for that lap's entries.
        let mut stale = CompletionControl(0);
        stale.set_phase(!phase_at(first, self.depth_log2));
        for slot in (first..=u32::MAX).map(|index| index as usize % (1 << self.depth_log2)) {
            let end = ENTRIES_OFFSET + (slot + 1) * size_of::<CompletionEntry>();
            self.memory.store(end - size_of::<u32>(), stale.0);
        }
        let (handle, first) = (self.handle, first.into());
        self.device.run(&ResumeCompletionQueue {
            handle,
            written: first,
            notices_given: first,
            notices_taken: first,
        })
    }

    /// The firmware hands back a send for its successor, with its address handle.
    #[cold]
    pub(super) fn take_back(&self, books: &mut Books, request: u32, to: Handle) -> Option<()> {
        let slot = match request & AGENTS_REQUEST {
            0 => books.pending.find(request)?.ticket().queue.endpoint_slot(),
            _ => agent::endpoint_slot_of(request, &self.device),
        };
        books.agents.get_mut(slot)?.as_mut()?.take_back(&books.pending, request, to)
    }

    /// Reads what the last firmware wrote, settles what it left unfinished, and returns the commands
    /// that have the new one go on from there.
    pub(crate) fn take_stock(
        &self,
        books: &mut Books,
        parked: &Parked,
    ) -> (ResumeCompletionQueue, Vec<ResumeEndpoint>) {
        // Taken first: what the last entries make an agent post, no firmware has seen.
        let unbegun = parked.endpoints.iter().filter_map(|&(slot, unbegun)| {
            let handle = books.agents.get(usize::from(slot))?.as_ref()?.handle;
            let ring = books.pending.ring(QueueId::sends_of(handle));
            Some((handle, unbegun.filter(|&index| ring.still_has(index)).unwrap_or(ring.written())))
        });
        let (unbegun, mut endpoints) = (unbegun.collect::<Vec<_>>(), Vec::new());
        if self.read_entries(books) && !self.device.has_failed() {
            for (handle, unbegun) in unbegun {
                let (agent, pending) = books.agent(handle);
                endpoints.push(agent.take_stock(pending, unbegun));
                books.attend_to(handle.index().into());
            }
            books.attend();
        }
        let Notices { taken, ready, done, .. } = books.notices;
        let queue = ResumeCompletionQueue {
            handle: self.handle,
            written: books.consumed.into(),
            notices_given: taken.wrapping_add(ready + done).into(),
            notices_taken: taken.into(),
        };
        (queue, endpoints)
    }

    /// Wakes whoever has gone to sleep on the queue, if the device has written to it since.
    pub(crate) fn wake_if_stranded(&self) {
        let Some(mut books) = self.books.try_lock().filter(|books| books.is_armed) else { return };
        let entries = self.memory.entries::<CompletionEntry>(self.depth_log2);
        let phase = CompletionControl(entries.load_last_word(books.consumed).1).phase();
        let mut agents = books.attentive.iter().filter_map(|&slot| books.agents[slot].as_ref());
        if phase == phase_at(books.consumed, self.depth_log2)
            || agents.any(|agent| agent.has_unseen_counts(&books.pending))
        {
            books.is_armed = false;
            self.wake();
        }
    }

    /// Waits until an endpoint that flushes has nothing outstanding. The device takes a while over
    /// long queues, and would carry out what it found there after a further change of state.
    pub(crate) fn await_flush(&self, endpoint: Handle) -> Result<()> {
        let (device, clock) = (&self.device, self.device.nic.clock());
        self.books.lock().pending.publish(endpoint, device);
        let (mut left, mut pause, mut waited) = (usize::MAX, FIRST_FLUSH_PAUSE, Duration::ZERO);
        loop {
            if self.advance(None) {
                self.wake();
            }
            device.healthy()?;
            match self.books.lock().pending.load_of(endpoint) {
                0 => return Ok(()),
                load if load < left => {
                    (left, pause, waited) = (load, FIRST_FLUSH_PAUSE, Duration::ZERO)
                }
                _ if waited < LONGEST_SILENCE => pause = LONGEST_FLUSH_PAUSE.min(pause * 2),
                _ => break,
            }
            device.nic.hand_over();
            clock.sleep(&[], clock.now() + pause);
            waited += pause;
            device.watch();
        }
        Err(device
            .fail(format!("the firmware did not flush an endpoint within {LONGEST_SILENCE:?}")))
    }
}
