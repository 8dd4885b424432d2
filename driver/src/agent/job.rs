//! One operation of the application's, from its post to its completion.

use std::sync::Arc;

use crate::completion::Details;
use crate::completion::pending::{Pending, QueueId};
use crate::{Buffer, Counter, Envelope, Failure, Operation, Request};

pub(super) struct Job {
    pub(super) id: u64,
    pub(super) operation: Operation,
    pub(super) buffer: Option<Buffer>,
    counter: Option<Counter>,
    is_quiet: bool,
    queue: QueueId,
    /// How many entries of the queues it has.
    room: usize,
    /// Shared by the pieces of a buffer for many messages. The last to end has the room.
    siblings: Option<Arc<()>>,
    /// Where its piece starts.
    offset: u64,
}

impl Job {
    /// Takes room that the caller has checked.
    #[inline]
    pub(super) fn new(
        pending: &mut Pending,
        queue: QueueId,
        room: usize,
        operation: Operation,
        request: Request<'_>,
        id: u64,
    ) -> Self {
        pending.take_room(queue, room);
        Self {
            id,
            operation,
            buffer: request.payload.into_buffer(),
            counter: request.counter.cloned(),
            is_quiet: request.is_quiet,
            queue,
            room,
            siblings: None,
            offset: 0,
        }
    }

    /// Takes over a plain send or receive.
    pub(super) fn of_plain(buffer: Buffer) -> Self {
        let (id, queue) = (buffer.ticket().id, buffer.ticket().queue);
        Self {
            id,
            operation: if queue.is_for_receives() { Operation::Receive } else { Operation::Send },
            buffer: Some(buffer),
            counter: None,
            is_quiet: false,
            queue,
            room: 1,
            siblings: None,
            offset: 0,
        }
    }

    /// How much it can receive.
    pub(super) fn capacity(&self) -> usize {
        self.buffer.as_ref().map_or(0, Buffer::total_capacity)
    }

    /// Copies in what fits of `bytes`, from `offset` on.
    pub(super) fn fill(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(buffer) = &mut self.buffer {
            buffer.scatter(offset, bytes);
        }
    }

    /// Gives the start of its buffer to a job of its own.
    pub(super) fn split_off_front(&mut self, len: usize) -> Option<Self> {
        let buffer = Some(self.buffer.as_mut()?.split_off_front(len)?);
        let siblings = Some(Arc::clone(self.siblings.get_or_insert_default()));
        let piece = Self { buffer, siblings, counter: self.counter.clone(), ..*self };
        self.offset += len as u64;
        Some(piece)
    }

    /// Ends a receive whose buffer holds what fits of the message.
    pub(super) fn receive(mut self, pending: &mut Pending, envelope: &Envelope) {
        let &Envelope { source, tag, data, message_len } = envelope;
        let result = if message_len <= self.capacity() { Ok(()) } else { Err(Failure::Truncated) };
        self.set_len(message_len);
        let (source, offset) = (Some(source), self.offset);
        self.end(
            pending,
            result,
            Details { source, tag, data, message_len, offset, has_more: false },
        );
    }

    pub(super) fn fail(mut self, pending: &mut Pending, failure: Failure) {
        if self.operation == Operation::Receive {
            self.set_len(0);
        }
        let details = Details { offset: self.offset, ..Details::NONE };
        self.end(pending, Err(failure), details);
    }

    pub(super) fn set_len(&mut self, len: usize) {
        if let Some(buffer) = &mut self.buffer {
            buffer.set_total_len(len);
        }
    }

    #[inline]
    pub(super) fn end(self, pending: &mut Pending, result: Result<(), Failure>, details: Details) {
        let is_piece = self.siblings.is_some();
        let has_more = self.siblings.is_some_and(|siblings| Arc::into_inner(siblings).is_none());
        if !has_more {
            pending.give_room(self.queue, self.room);
        }
        pending.has_news = true;
        // Dropped first: once the counter moves, the application may free foreign memory.
        if self.is_quiet && result.is_ok() && (has_more || !is_piece) {
            drop(self.buffer);
        } else {
            let buffer = self.buffer.unwrap_or_else(Buffer::empty);
            pending.complete(
                buffer,
                self.id,
                self.operation,
                result,
                Details { has_more, ..details },
            );
        }
        if let Some(counter) = self.counter {
            counter.add(result.is_ok(), 1);
        }
    }

    /// Has it complete even if it succeeds, as the last piece of a buffer must.
    pub(super) fn mark_as_piece(&mut self) {
        self.siblings.get_or_insert_default();
    }
}
