//! The operations that a completion queue is waiting for, and the buffers that they hold.

use std::collections::VecDeque;

use crate::{Buffer, Completion, Failure, Operation, Table};

/// One endpoint's send queue or receive queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueId(u32);

struct Queue {
    operation: Operation,
    depth: usize,
    outstanding: usize,
    state: QueueState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QueueState {
    Open,
    /// The firmware has destroyed it, and will complete nothing more.
    Closed,
    Free,
}

struct Slot {
    buffer: Option<Buffer>,
    id: u64,
    queue: QueueId,
    /// Names this use of the slot, so that a repeated completion is recognised.
    request: u32,
    next_free: u32,
}

pub(crate) struct Pending {
    slots: Box<[Slot]>,
    /// Past the end when every slot is taken.
    first_free: u32,
    queues: Vec<Queue>,
    any_closed: bool,
}

impl Pending {
    pub(crate) fn new(depth: usize) -> Self {
        let slot = |index| Slot {
            buffer: None,
            id: 0,
            queue: QueueId(0),
            request: index,
            next_free: index + 1,
        };
        Self {
            slots: (0..depth as u32).map(slot).collect(),
            first_free: 0,
            queues: Vec::new(),
            any_closed: false,
        }
    }

    pub(crate) fn open_queue(&mut self, operation: Operation, depth: usize) -> QueueId {
        let queue = Queue { operation, depth, outstanding: 0, state: QueueState::Open };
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
        let unfinished = queue.outstanding > 0;
        queue.state = if unfinished { QueueState::Closed } else { QueueState::Free };
        self.any_closed |= unfinished;
        unfinished
    }

    #[inline]
    pub(crate) fn any_closed(&self) -> bool {
        self.any_closed
    }

    /// Keeps `buffer` until its completion, and returns the request number for the descriptor.
    /// With no room, gives it back.
    #[inline]
    pub(crate) fn insert(
        &mut self,
        queue_id: QueueId,
        buffer: Buffer,
        id: u64,
    ) -> Result<u32, Buffer> {
        let queue = &mut self.queues[queue_id.0 as usize];
        match self.slots.get_mut(self.first_free as usize) {
            Some(slot @ Slot { buffer: None, .. }) if queue.outstanding < queue.depth => {
                queue.outstanding += 1;
                self.first_free = slot.next_free;
                slot.request = slot.request.wrapping_add(1 << u16::BITS);
                (slot.buffer, slot.id, slot.queue) = (Some(buffer), id, queue_id);
                Ok(slot.request)
            }
            _ => Err(buffer),
        }
    }

    /// Which limit made [`insert`](Self::insert) refuse.
    pub(crate) fn what_is_full(&self, queue_id: QueueId) -> (Table, usize) {
        let queue = &self.queues[queue_id.0 as usize];
        match queue.operation {
            _ if queue.outstanding < queue.depth => (Table::CompletionQueue, self.slots.len()),
            Operation::Send => (Table::SendQueue, queue.depth),
            Operation::Receive => (Table::ReceiveQueue, queue.depth),
        }
    }

    /// Ends the operation that `request` names, if it is outstanding and its buffer holds
    /// `received_bytes`.
    #[inline]
    pub(crate) fn finish(
        &mut self,
        request: u32,
        received_bytes: usize,
        result: Result<(), Failure>,
    ) -> Option<Completion> {
        let index = request as u16;
        let slot = self.slots.get_mut(usize::from(index)).filter(|slot| slot.request == request)?;
        let mut buffer = slot.buffer.take_if(|buffer| received_bytes <= buffer.capacity())?;
        slot.next_free = std::mem::replace(&mut self.first_free, index.into());
        let queue = &mut self.queues[slot.queue.0 as usize];
        queue.outstanding -= 1;
        if queue.operation == Operation::Receive {
            buffer.set_len(if result.is_ok() { received_bytes } else { 0 });
        }
        Some(Completion { id: slot.id, operation: queue.operation, result, buffer, source: None })
    }

    /// Ends what the firmware never will: the operations of closed queues, and after the device
    /// has failed, all of them.
    #[cold]
    pub(crate) fn flush(&mut self, device_failed: bool, ready: &mut VecDeque<Completion>) {
        for index in 0..self.slots.len() {
            let Slot { buffer: Some(_), queue, request, .. } = self.slots[index] else { continue };
            let failure = match self.queues[queue.0 as usize].state {
                QueueState::Closed => Failure::Flushed,
                _ if device_failed => Failure::DeviceFailed,
                _ => continue,
            };
            ready.extend(self.finish(request, 0, Err(failure)));
        }
        for queue in self.queues.iter_mut().filter(|queue| queue.state == QueueState::Closed) {
            queue.state = QueueState::Free;
        }
        self.any_closed = false;
    }
}
