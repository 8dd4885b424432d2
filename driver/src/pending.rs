//! The operations that a completion queue is waiting for, and the buffers that they hold.

use crate::{Address, Buffer, Completion, Failure, Operation, Table};

/// One endpoint's send queue or receive queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueId(u32);

struct Queue {
    room: usize,
    depth: usize,
    operation: Operation,
    state: QueueState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QueueState {
    Open,
    /// The firmware has destroyed it, and will complete nothing more.
    Closed,
    Free,
}

/// What a buffer was last posted for. It travels in the buffer, so that the tables here move one
/// word for each operation.
pub(crate) struct Ticket {
    id: u64,
    request: u32,
    queue: QueueId,
    operation: Operation,
    result: Result<(), Failure>,
    /// Meaningful only after a receive.
    source: Option<Address>,
}

impl Ticket {
    pub(crate) const UNUSED: Self = Self {
        id: 0,
        request: 0,
        queue: QueueId(0),
        operation: Operation::Send,
        result: Ok(()),
        source: None,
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
    any_closed: bool,
}

impl Pending {
    pub(crate) fn new(depth: usize) -> Self {
        let slots = (0..2 * depth.next_power_of_two()).map(|_| None).collect();
        Self { slots, last_request: 0, room: depth, depth, queues: Vec::new(), any_closed: false }
    }

    pub(crate) fn open_queue(&mut self, operation: Operation, depth: usize) -> QueueId {
        let queue = Queue { room: depth, depth, operation, state: QueueState::Open };
        let index = self.queues.iter().position(|queue| queue.state == QueueState::Free);
        match index {
            Some(index) => self.queues[index] = queue,
            None => self.queues.push(queue),
        }
        QueueId(index.unwrap_or(self.queues.len() - 1) as u32)
    }

    /// Returns whether the queue leaves operations to flush.
    pub(crate) fn close_queue(&mut self, id: QueueId) -> bool {
        let queue = &mut self.queues[id.0 as usize];
        let unfinished = queue.room < queue.depth;
        queue.state = if unfinished { QueueState::Closed } else { QueueState::Free };
        self.any_closed |= unfinished;
        unfinished
    }

    #[inline]
    pub(crate) fn any_closed(&self) -> bool {
        self.any_closed
    }

    /// Keeps `buffer` until its completion, and returns the request number for the descriptor.
    /// With no room, gives it back and says which limit was reached.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        queue_id: QueueId,
        mut buffer: Buffer,
        id: u64,
    ) -> Result<u32, (Table, usize, Buffer)> {
        let queue = &mut self.queues[queue_id.0 as usize];
        let (Some(queue_room), Some(room)) = (queue.room.checked_sub(1), self.room.checked_sub(1))
        else {
            return Err(match queue.operation {
                _ if queue.room > 0 => (Table::CompletionQueue, self.depth, buffer),
                Operation::Send => (Table::SendQueue, queue.depth, buffer),
                Operation::Receive => (Table::ReceiveQueue, queue.depth, buffer),
            });
        };
        (queue.room, self.room) = (queue_room, room);
        let (mut request, mask) = (self.last_request, self.slots.len() - 1);
        loop {
            request = request.wrapping_add(1);
            if let slot @ None = &mut self.slots[request as usize & mask] {
                let ticket = buffer.ticket_mut();
                (ticket.id, ticket.request, ticket.queue) = (id, request, queue_id);
                // The slot is empty, but the compiler would look again for something to drop.
                std::mem::forget(slot.replace(buffer));
                self.last_request = request;
                return Ok(request);
            }
        }
    }

    /// Ends the operation that `request` names. `None` if it is not outstanding, or if it is a
    /// receive and `received` says more bytes than its buffer holds.
    #[inline(always)]
    pub(crate) fn finish(
        &mut self,
        request: u32,
        result: Result<(), Failure>,
        received: impl FnOnce() -> Option<(usize, Address)>,
    ) -> Option<Buffer> {
        let slot = &mut self.slots[request as usize & (self.slots.len() - 1)];
        let buffer = slot.as_mut().filter(|buffer| buffer.ticket().request == request)?;
        let queue = &mut self.queues[buffer.ticket().queue.0 as usize];
        let operation = queue.operation;
        if operation == Operation::Receive {
            take_message(buffer, result.is_ok(), received)?;
        }
        let ticket = buffer.ticket_mut();
        (ticket.operation, ticket.result) = (operation, result);
        queue.room += 1;
        self.room += 1;
        slot.take()
    }

    /// Ends what the firmware never will: the operations of closed queues, and after the device
    /// has failed, all of them.
    #[cold]
    pub(crate) fn flush(&mut self, device_failed: bool, ready: &mut Ready) {
        let flushed = ready.buffers.len();
        for index in 0..self.slots.len() {
            let Some(&Ticket { queue, request, .. }) =
                self.slots[index].as_ref().map(Buffer::ticket)
            else {
                continue;
            };
            let failure = match self.queues[queue.0 as usize].state {
                QueueState::Closed => Failure::Flushed,
                _ if device_failed => Failure::DeviceFailed,
                _ => continue,
            };
            ready.buffers.extend(self.finish(request, Err(failure), || None));
        }
        // In the order they were posted.
        ready.buffers[flushed..].sort_unstable_by_key(|buffer| {
            buffer.ticket().request.wrapping_sub(self.last_request.wrapping_add(1))
        });
        for queue in self.queues.iter_mut().filter(|queue| queue.state == QueueState::Closed) {
            queue.state = QueueState::Free;
        }
        self.any_closed = false;
    }
}

/// Kept out of line, where it does not crowd the registers of a run of sends.
#[inline(never)]
fn take_message(
    buffer: &mut Buffer,
    succeeded: bool,
    received: impl FnOnce() -> Option<(usize, Address)>,
) -> Option<()> {
    let (len_bytes, source) = received().filter(|_| succeeded).unzip();
    buffer.set_len(Some(len_bytes.unwrap_or(0)).filter(|&len| len <= buffer.capacity())?);
    buffer.ticket_mut().source = source;
    Some(())
}

/// Operations that have ended, and that the application has not taken yet. It is filled only when
/// it is empty, so it never holds more than the queue's depth.
#[derive(Debug)]
pub(crate) struct Ready {
    /// Oldest first while it is filled, and then oldest last.
    buffers: Vec<Buffer>,
}

impl Ready {
    pub(crate) fn new(depth: usize) -> Self {
        Self { buffers: Vec::with_capacity(depth) }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.buffers.len()
    }

    #[inline]
    pub(crate) fn push(&mut self, finished: Buffer) {
        self.buffers.push(finished);
    }

    #[inline]
    pub(crate) fn end_filling(&mut self) {
        self.buffers.reverse();
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Completion> {
        let buffer = self.buffers.pop()?;
        let Ticket { id, operation, result, source, .. } = *buffer.ticket();
        let source = source.filter(|_| operation == Operation::Receive);
        Some(Completion { id, operation, result, buffer, source })
    }
}
