//! The work queues that complete on one completion queue, the room in them, and the plain sends
//! and receives that are outstanding. All other operations are kept by an [agent](crate::agent).

use std::sync::atomic::Ordering::Relaxed;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::queue::{Descriptor, Extension};

use crate::completion::Details;
use crate::completion::ring::WorkRing;
use crate::device::shared::Shared;
use crate::{Address, Buffer, Completion, Error, Failure, Operation, Table};

/// Set in the request numbers that agents choose, and in no others.
pub(crate) const AGENTS_REQUEST: u32 = 1 << 31;

/// One endpoint's send queue or receive queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueId(u32);

impl QueueId {
    pub(crate) fn sends_of(endpoint: Handle) -> Self {
        Self(2 * u32::from(endpoint.index()))
    }

    pub(crate) fn receives_of(endpoint: Handle) -> Self {
        Self(2 * u32::from(endpoint.index()) + 1)
    }

    pub(crate) fn endpoint_slot(self) -> usize {
        self.0 as usize / 2
    }

    #[inline]
    pub(crate) fn is_for_receives(self) -> bool {
        self.0 % 2 == 1
    }
}

#[derive(Default)]
struct Queue {
    room: usize,
    depth: usize,
    /// How many of the entries that have not been published are extensions.
    extensions: u32,
    ring: Option<WorkRing<Descriptor>>,
}

/// What a buffer was last posted for. It travels in the buffer, so that the tables here move one
/// word for each operation.
pub(crate) struct Ticket {
    pub(crate) id: u64,
    request: u32,
    pub(crate) queue: QueueId,
    operation: Operation,
    result: Result<(), Failure>,
    /// Stale, unless the operation has details.
    details: Details,
}

impl Ticket {
    pub(crate) const UNUSED: Self = Self {
        id: 0,
        request: 0,
        queue: QueueId(0),
        operation: Operation::Send,
        result: Ok(()),
        details: Details::NONE,
    };
}

pub(crate) struct Pending {
    /// By the low bits of the request number. At most half are taken, so that over a lap of the
    /// table the search for a free one skips at most one slot for each post.
    slots: Box<[Option<Buffer>]>,
    /// Only counts up, so that a repeated completion is recognised.
    last_request: u32,
    room: usize,
    depth: usize,
    queues: Vec<Queue>,
    /// Operations that have ended, oldest first.
    pub(crate) done: Vec<Buffer>,
    /// Set when an agent ends an operation, which no interrupt may tell of.
    pub(crate) has_news: bool,
}

impl Pending {
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            slots: (0..2 * depth.next_power_of_two()).map(|_| None).collect(),
            last_request: 0,
            room: depth,
            depth,
            queues: Vec::new(),
            done: Vec::with_capacity(depth),
            has_news: false,
        }
    }

    pub(crate) fn number_from(&mut self, request: u32) {
        self.last_request = request & !AGENTS_REQUEST;
    }

    pub(crate) fn open_queue(&mut self, id: QueueId, depth: usize, ring: WorkRing<Descriptor>) {
        let index = id.0 as usize;
        self.queues.resize_with(self.queues.len().max(index + 1), Queue::default);
        self.queues[index] = Queue { room: depth, depth, extensions: 0, ring: Some(ring) };
    }

    /// Frees its ring, which the firmware has let go.
    pub(crate) fn close_queue(&mut self, id: QueueId) {
        self.queues[id.0 as usize] = Queue::default();
    }

    pub(crate) fn ring(&self, id: QueueId) -> &WorkRing<Descriptor> {
        self.queues[id.0 as usize].ring.as_ref().expect("its endpoint exists")
    }

    /// Says which limit stands in the way of `count` more operations, if any does.
    #[inline]
    pub(crate) fn check_room(&self, id: QueueId, count: usize) -> Result<(), Error> {
        let has_room = count <= self.queues[id.0 as usize].room.min(self.room);
        if has_room { Ok(()) } else { Err(self.lack_of_room(id, count)) }
    }

    #[cold]
    pub(crate) fn lack_of_room(&self, id: QueueId, count: usize) -> Error {
        let queue = &self.queues[id.0 as usize];
        let most = queue.depth.min(self.depth);
        if count > most {
            return Error::InvalidArgument(format!(
                "each of {count} chained buffers takes an entry, but the queues hold {most}"
            ));
        }
        let (table, limit) = match id.is_for_receives() {
            _ if count > self.room && count <= queue.room => (Table::CompletionQueue, self.depth),
            false => (Table::SendQueue, queue.depth),
            true => (Table::ReceiveQueue, queue.depth),
        };
        Error::Full { table, limit }
    }

    /// How many entries of an endpoint's queues are taken.
    pub(crate) fn load_of(&self, endpoint: Handle) -> usize {
        let queues = [QueueId::sends_of(endpoint), QueueId::receives_of(endpoint)];
        queues.iter().map(|id| &self.queues[id.0 as usize]).map(|it| it.depth - it.room).sum()
    }

    /// Takes room that [`check_room`](Self::check_room) found.
    #[inline]
    pub(crate) fn take_room(&mut self, id: QueueId, count: usize) {
        self.queues[id.0 as usize].room -= count;
        self.room -= count;
    }

    #[inline]
    pub(crate) fn give_room(&mut self, id: QueueId, count: usize) {
        self.queues[id.0 as usize].room += count;
        self.room += count;
    }

    /// Posts a plain operation, and keeps `buffer` until its completion. With no room, gives it back.
    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        queue_id: QueueId,
        descriptor: impl FnOnce(&Buffer) -> Descriptor,
        mut buffer: Buffer,
        id: u64,
    ) -> Result<(), Buffer> {
        let queue = &mut self.queues[queue_id.0 as usize];
        let (Some(queue_room), Some(room), Some(ring)) =
            (queue.room.checked_sub(1), self.room.checked_sub(1), &mut queue.ring)
        else {
            return Err(buffer);
        };
        (queue.room, self.room) = (queue_room, room);
        let (mut request, mask) = (self.last_request, self.slots.len() - 1);
        loop {
            request = request.wrapping_add(1) & !AGENTS_REQUEST;
            if let slot @ None = &mut self.slots[request as usize & mask] {
                let ticket = buffer.ticket_mut();
                (ticket.id, ticket.request, ticket.queue) = (id, request, queue_id);
                let descriptor = Descriptor { request: request.into(), ..descriptor(&buffer) };
                // The slot is empty, but the compiler would look again for something to drop.
                std::mem::forget(slot.replace(buffer));
                self.last_request = request;
                ring.push(descriptor);
                return Ok(());
            }
        }
    }

    /// Posts a descriptor that an agent keeps track of.
    #[inline]
    pub(crate) fn push(&mut self, id: QueueId, more: Option<Extension>, descriptor: Descriptor) {
        let queue = &mut self.queues[id.0 as usize];
        let ring = queue.ring.as_mut().expect("its endpoint exists");
        if let Some(extension) = more {
            ring.push(zerocopy::transmute!(extension));
            queue.extensions += 1;
        }
        ring.push(descriptor);
    }

    /// Shows the firmware what was posted on an endpoint.
    pub(crate) fn publish(&mut self, endpoint: Handle, device: &Shared) {
        device.shadows.merge();
        // Receives first, so that they are there for any answer to the sends.
        for (id, posted) in [
            (QueueId::receives_of(endpoint), &device.receives_posted),
            (QueueId::sends_of(endpoint), &device.sends_posted),
        ] {
            let queue = &mut self.queues[id.0 as usize];
            let new = queue.ring.as_mut().map_or(0, |ring| ring.publish(&*device.nic));
            if new != 0 {
                posted.fetch_add((new - std::mem::take(&mut queue.extensions)).into(), Relaxed);
            }
        }
    }

    /// Ends the plain operation that `request` names as a success. False if it is not outstanding,
    /// or if it is a receive and `received` says more bytes than its buffer holds.
    #[inline(always)]
    pub(crate) fn succeed(
        &mut self,
        request: u32,
        received: impl FnOnce() -> (usize, Address),
    ) -> bool {
        let slot = &mut self.slots[request as usize & (self.slots.len() - 1)];
        let Some(buffer) = slot.as_mut().filter(|buffer| buffer.ticket().request == request) else {
            return false;
        };
        let queue = buffer.ticket().queue;
        let ticket = buffer.ticket_mut();
        (ticket.operation, ticket.result) = (Operation::Send, Ok(()));
        if queue.is_for_receives() && !take_message(buffer, received) {
            return false;
        }
        if let Some(buffer) = slot.take() {
            self.done.push(buffer);
        }
        self.give_room(queue, 1);
        true
    }

    /// Adds a completion that an agent has made.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        mut buffer: Buffer,
        id: u64,
        operation: Operation,
        result: Result<(), Failure>,
        details: Details,
    ) {
        *buffer.ticket_mut() = Ticket { id, operation, result, details, ..Ticket::UNUSED };
        self.done.push(buffer);
    }

    /// The plain operations that a queue has outstanding, by request number, oldest first.
    pub(crate) fn outstanding(&self, id: QueueId) -> impl Iterator<Item = (u32, &Buffer)> {
        let its = self.slots.iter().flatten().filter(|buffer| buffer.ticket().queue == id);
        let mut buffers: Vec<_> = its.collect();
        buffers.sort_unstable_by_key(|buffer| self.place_of(buffer));
        buffers.into_iter().map(|buffer| (buffer.ticket().request, buffer))
    }

    pub(crate) fn find(&self, request: u32) -> Option<&Buffer> {
        let slot = self.slots[request as usize & (self.slots.len() - 1)].as_ref();
        slot.filter(|buffer| buffer.ticket().request == request)
    }

    /// Where a plain operation stands in the order of posting.
    fn place_of(&self, buffer: &Buffer) -> u32 {
        buffer.ticket().request.wrapping_sub(self.last_request + 1) & !AGENTS_REQUEST
    }

    /// See [`WorkRing::rewrite`].
    pub(crate) fn rewrite(
        &mut self,
        id: QueueId,
        first: u32,
        entries: impl IntoIterator<Item = Descriptor>,
    ) {
        let queue = &mut self.queues[id.0 as usize];
        queue.extensions = 0;
        queue.ring.as_mut().expect("its endpoint exists").rewrite(first, entries);
    }

    /// Takes the buffer of a plain operation that has not simply succeeded. Its room stays taken.
    pub(crate) fn take(&mut self, request: u32) -> Option<Buffer> {
        let slot = &mut self.slots[request as usize & (self.slots.len() - 1)];
        slot.take_if(|buffer| buffer.ticket().request == request)
    }

    /// The same for all of an endpoint's, in the order they were posted.
    pub(crate) fn take_all(&mut self, endpoint: Handle) -> Vec<Buffer> {
        let is_its = |buffer: &mut Buffer| {
            buffer.ticket().queue.endpoint_slot() == usize::from(endpoint.index())
        };
        let mut buffers: Vec<_> =
            self.slots.iter_mut().filter_map(|slot| slot.take_if(is_its)).collect();
        buffers.sort_unstable_by_key(|buffer| self.place_of(buffer));
        buffers
    }
}

/// Kept out of line, where it does not crowd the registers of a run of sends.
#[inline(never)]
fn take_message(buffer: &mut Buffer, received: impl FnOnce() -> (usize, Address)) -> bool {
    let (message_len, source) = received();
    let fits = message_len <= buffer.capacity();
    if fits {
        buffer.set_len(message_len);
        let ticket = buffer.ticket_mut();
        ticket.operation = Operation::Receive;
        ticket.details = Details { source: Some(source), message_len, ..Details::NONE };
    }
    fits
}

/// Operations that have ended, and that the application is taking: oldest last.
#[derive(Debug)]
pub(crate) struct Ready(Vec<Buffer>);

impl Ready {
    pub(crate) fn new(depth: usize) -> Self {
        Self(Vec::with_capacity(depth))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes over what has ended. It is empty itself.
    #[inline]
    pub(crate) fn refill(&mut self, pending: &mut Pending) {
        std::mem::swap(&mut self.0, &mut pending.done);
        self.0.reverse();
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Completion> {
        let buffer = self.0.pop()?;
        let &Ticket { id, operation, result, ref details, .. } = buffer.ticket();
        let Details { source, tag, data, message_len, offset, has_more } =
            if operation.has_details() { *details } else { Details::NONE };
        Some(Completion {
            id,
            operation,
            result,
            buffer,
            source,
            tag,
            data,
            message_len,
            offset,
            has_more,
        })
    }
}
