//! The part of a completion queue that its endpoints share: its ring, and the books of all that
//! will complete there.

mod mending;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use uenic_firmware_iface::admin::{CreateCompletionQueue, DestroyCompletionQueue, DestroyEndpoint};
use uenic_firmware_iface::queue::{
    Arrival, CompletionControl, CompletionEntry, ENTRIES_OFFSET, HOST_INDEX_OFFSET,
    NOTICES_TAKEN_OFFSET, phase_at,
};
use uenic_firmware_iface::{Doorbell, Handle, Status};

use crate::agent::{self, Agent, Report};
use crate::completion::pending::{AGENTS_REQUEST, Pending, QueueId, Ready};
use crate::completion::ring;
use crate::completion::signal;
use crate::device::shared::{Kind, Shared};
use crate::dma::RingMemory;
use crate::{Address, Failure, Result};

const MOST_NOTICES: usize = 1024;
/// The ring has at least this many entries for what matching endpoints post by themselves.
const LEAST_SPARE_ENTRIES: usize = 2048;
/// The status, the arrival and the notice bit, which are all zero when a plain operation succeeds.
const UNUSUAL: u32 = 0x1FFF;

pub(crate) struct Sink {
    pub(crate) device: Arc<Shared>,
    pub(crate) handle: Handle,
    pub(crate) books: Mutex<Books>,
    pub(crate) memory: RingMemory,
    depth_log2: u8,
    vector: usize,
}

pub(crate) struct Books {
    pub(crate) pending: Pending,
    /// By the endpoint's slot.
    agents: Vec<Option<Box<Agent>>>,
    /// The slots of the agents that have more to do than to wait for entries.
    attentive: Vec<usize>,
    /// When the first of those wants to be called.
    deadline: Option<Duration>,
    consumed: u32,
    /// Entries of the ring that nothing has a claim on.
    pub(crate) spare_entries: usize,
    notices: Notices,
    /// Someone may be asleep on the queue.
    is_armed: bool,
    /// An entry could not be true, so none is read any more.
    has_lied: bool,
}

/// A write's notice counts as taken only once the application has had it, so that one who does not
/// read them is not made to store them.
struct Notices {
    most: u32,
    taken: u32,
    /// Those that the application is taking, and those that wait behind them.
    ready: u32,
    done: u32,
}

impl Books {
    pub(crate) fn agent(&mut self, endpoint: Handle) -> (&mut Agent, &mut Pending) {
        let agent = self.agents[usize::from(endpoint.index())].as_mut();
        (agent.expect("its endpoint exists"), &mut self.pending)
    }

    pub(crate) fn admit(&mut self, agent: Agent) {
        let slot = usize::from(agent.handle.index());
        self.agents.resize_with(self.agents.len().max(slot + 1), || None);
        self.agents[slot] = Some(Box::new(agent));
        self.attend_to(slot);
    }

    fn attend_to(&mut self, slot: usize) {
        if let Some(agent) = &mut self.agents[slot]
            && !std::mem::replace(&mut agent.is_listed, true)
        {
            self.attentive.push(slot);
        }
    }

    #[inline(never)]
    fn attend(&mut self) {
        self.deadline = None;
        self.attentive.retain(|&slot| {
            let Some(agent) = &mut self.agents[slot] else { return false };
            let deadline = agent.attend(&mut self.pending);
            self.deadline = self.deadline.into_iter().chain(deadline).min();
            agent.is_listed = deadline.is_some() || agent.counts_remote();
            agent.is_listed
        });
    }
}

impl Sink {
    pub(crate) fn new(
        device: &Arc<Shared>,
        handle: Handle,
        depth: usize,
        vector: usize,
    ) -> Result<Self> {
        let notices = depth.min(MOST_NOTICES);
        let depth_log2 = ring::depth_log2(depth + notices + LEAST_SPARE_ENTRIES);
        let memory = RingMemory::new(
            &device.nic,
            ENTRIES_OFFSET + (size_of::<CompletionEntry>() << depth_log2),
        )?;
        device.run(&CreateCompletionQueue {
            handle,
            address: memory.iova().into(),
            vector: (vector as u16).into(),
            depth_log2,
            notices: (notices as u32).into(),
            ..zerocopy::FromZeros::new_zeroed()
        })?;
        let books = Mutex::new(Books {
            pending: Pending::new(depth),
            agents: Vec::new(),
            attentive: Vec::new(),
            deadline: None,
            consumed: 0,
            spare_entries: (1 << depth_log2) - depth - notices,
            notices: Notices { most: notices as u32, taken: 0, ready: 0, done: 0 },
            is_armed: false,
            has_lied: false,
        });
        Ok(Self { device: Arc::clone(device), handle, books, memory, depth_log2, vector })
    }

    /// Wakes whoever waits, for a completion that the driver made itself.
    pub(crate) fn wake(&self) {
        signal::raise(&self.device.nic.vectors()[self.vector]);
    }

    /// Does so if there is one, and someone may be waiting.
    #[inline]
    pub(crate) fn tell_news(&self, books: &mut Books) {
        if std::mem::take(&mut books.pending.has_news) && std::mem::take(&mut books.is_armed) {
            self.wake();
        }
    }

    /// Asks for an interrupt at the next entry. Returns whether completions wait already, and the
    /// time by which an agent must be called.
    pub(crate) fn arm(&self) -> (bool, Option<Duration>) {
        let mut books = self.books.lock();
        books.is_armed = true;
        self.memory.store(HOST_INDEX_OFFSET, books.consumed);
        let state = (!books.pending.done.is_empty(), books.deadline);
        drop(books);
        self.device.nic.ring(Doorbell::Arm(self.handle.index()));
        state
    }

    /// Acts on all that the device has written. Completions go to `ready`, which is empty, or stay
    /// in the books. Returns whether there was any entry.
    pub(crate) fn advance(&self, ready: Option<&mut Ready>) -> bool {
        let books = &mut *self.books.lock();
        let (had_failed, before) = (self.device.has_failed(), books.consumed);
        if !self.read_entries(books) || had_failed {
            for agent in books.agents.iter_mut().flatten() {
                agent.fail_all(&mut books.pending, Failure::DeviceFailed);
            }
            books.deadline = None;
        } else if !books.attentive.is_empty() {
            books.attend();
        }
        self.device.shadows.merge();
        books.pending.has_news = false;
        if let Some(ready) = ready {
            let handed_over = std::mem::take(&mut books.notices.done);
            let taken = std::mem::replace(&mut books.notices.ready, handed_over);
            if taken != 0 {
                self.take_notices(books, taken);
            }
            ready.refill(&mut books.pending);
        }
        books.consumed != before
    }

    fn take_notices(&self, books: &mut Books, count: u32) {
        books.notices.taken = books.notices.taken.wrapping_add(count);
        self.memory.store(NOTICES_TAKEN_OFFSET, books.notices.taken);
    }

    /// False after an entry that cannot be true, which fails the device.
    fn read_entries(&self, books: &mut Books) -> bool {
        if books.has_lied {
            return false;
        }
        // One lap at most, so that peers that never pause cannot keep the caller here.
        for _ in 0..1u32 << self.depth_log2 {
            let unusual;
            (books.consumed, unusual) = self.read_plain(books.consumed, &mut books.pending);
            if !unusual {
                break;
            }
            let entries = self.memory.entries::<CompletionEntry>(self.depth_log2);
            let entry = entries.load_last_word(books.consumed).0.read();
            if self.read_unusual(books, &entry).is_none() {
                let tail = entry.tail;
                let cause =
                    format!("the card wrote a completion that fits nothing posted: {tail:?}");
                self.device.fail(cause);
                books.has_lied = true;
                return false;
            }
            books.consumed = books.consumed.wrapping_add(1);
        }
        true
    }

    /// Ends the plain operations that have succeeded, from entry `index` on. Returns the index after
    /// them, and whether another kind of entry is there.
    #[inline(never)]
    fn read_plain(&self, mut index: u32, pending: &mut Pending) -> (u32, bool) {
        let (entries, depth_log2) =
            (self.memory.entries::<CompletionEntry>(self.depth_log2), self.depth_log2);
        loop {
            let (entry, last_word) = entries.load_last_word(index);
            if CompletionControl(last_word).phase() != phase_at(index, depth_log2) {
                return (index, false);
            }
            let request = entry.read().tail.request.get();
            let received = move || {
                let CompletionEntry { source, tail, .. } = entry.read();
                (tail.len_bytes.get() as usize, Address::of_source(&source))
            };
            if last_word & UNUSUAL != 0 || !pending.succeed(request, received) {
                return (index, true);
            }
            index = index.wrapping_add(1);
        }
    }

    fn read_unusual(&self, books: &mut Books, entry: &CompletionEntry) -> Option<()> {
        let request = entry.tail.request.get();
        if CompletionControl(entry.tail.control.get()).status() == Status::Again as u8 {
            return self.take_back(books, request, zerocopy::transmute!(entry.tail.message_bytes));
        }
        let report = Report::of(entry)?;
        let Books { agents, pending, notices, .. } = books;
        if report.is_notice() {
            if notices.ready + notices.done >= notices.most {
                return None;
            }
            let endpoint = Handle::new(request as u16, (request >> 16) as u16);
            let agent = agents.get_mut(usize::from(endpoint.index()))?.as_mut()?;
            agent.take_notice(pending, &report)?;
            match report.arrival {
                Arrival::Write => books.notices.done += 1,
                _ => self.take_notices(books, 1),
            }
            return Some(());
        }
        let slot = if request & AGENTS_REQUEST != 0 {
            let slot = agent::endpoint_slot_of(request, &self.device);
            agents.get_mut(slot)?.as_mut()?.end_step(pending, request, &report)?;
            slot
        } else {
            let buffer = pending.take(request)?;
            let slot = buffer.ticket().queue.endpoint_slot();
            agents[slot].as_mut()?.end_plain(pending, buffer, &report)?;
            slot
        };
        books.attend_to(slot);
        Some(())
    }

    /// Destroys an endpoint, and ends what it has outstanding.
    pub(crate) fn close_endpoint(&self, handle: Handle) {
        // Locked first, since another endpoint can get the slot as soon as it is destroyed.
        let books = &mut *self.books.lock();
        books.agent(handle).0.is_closing = true;
        self.device.destroy(Kind::Endpoint, handle, &DestroyEndpoint { handle });
        let before = (books.consumed, books.pending.done.len());
        self.read_entries(books);
        let (agent, pending) = books.agent(handle);
        agent.fail_all(pending, Failure::Flushed);
        books.spare_entries += agent.spare_entries();
        let slot = usize::from(handle.index());
        books.agents[slot] = None;
        books.attentive.retain(|&other| other != slot);
        books.pending.close_queue(QueueId::sends_of(handle));
        books.pending.close_queue(QueueId::receives_of(handle));
        books.attend();
        if before != (books.consumed, books.pending.done.len()) {
            self.wake();
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.device.destroy(
            Kind::CompletionQueue,
            self.handle,
            &DestroyCompletionQueue { handle: self.handle },
        );
    }
}
