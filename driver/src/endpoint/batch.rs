//! Posting. A plain send or receive on a direct endpoint goes straight into its ring, and all else
//! goes through the endpoint's agent.

use std::sync::Arc;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::queue::{Descriptor, Operation};

use crate::completion::pending::{Pending, QueueId};
use crate::{AddressHandle, Buffer, Endpoint, Error, Request};

/// An operation that was not posted, with its buffer.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct PostError {
    /// Why not.
    pub error: Error,
    /// The buffer, untouched; or an empty one, if the request had none.
    pub buffer: Buffer,
}

impl From<PostError> for Error {
    fn from(refusal: PostError) -> Self {
        refusal.error
    }
}

/// Posts that reach the device together, when this is dropped. Its sends ring at most one
/// doorbell, and so do its receives.
///
/// It holds no lock. If it is forgotten, its posts go with the endpoint's next ones.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// # let mut completions = device.completion_queue(8)?;
/// # let mut endpoint = device.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
/// let mut batch = endpoint.batch();
/// for (id, buffer) in (0..).zip(device.buffers(4, 4096)?) {
///     batch.receive(buffer, id)?;
/// }
/// drop(batch);
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Debug)]
pub struct Batch<'a>(pub(crate) &'a mut Endpoint);

impl Batch<'_> {
    /// Sends the buffer's bytes as one untagged message, as [`Request::send`] does. Its completion
    /// carries `id`.
    #[inline]
    pub fn send(&mut self, to: &AddressHandle, buffer: Buffer, id: u64) -> Result<(), PostError> {
        match u32::try_from(buffer.len_bytes()) {
            Ok(len_bytes) if Arc::ptr_eq(&to.device, &self.0.device) && self.is_plain(&buffer) => {
                self.post_plain(self.0.sends, Operation::Send, to.handle, len_bytes, buffer, id)
            }
            _ => self.send_by_agent(to, buffer, id),
        }
    }

    /// Offers the buffer's whole capacity for one untagged message from any peer. Messages take
    /// buffers in the order they were posted. Its completion carries `id`.
    #[inline]
    pub fn receive(&mut self, buffer: Buffer, id: u64) -> Result<(), PostError> {
        if !self.is_plain(&buffer) {
            return self.post(Request::receive(buffer), id);
        }
        let len_bytes = u32::try_from(buffer.capacity()).unwrap_or(u32::MAX);
        let nowhere = Handle::default();
        self.post_plain(self.0.receives, Operation::Receive, nowhere, len_bytes, buffer, id)
    }

    /// Posts any operation. Its completion carries `id`.
    pub fn post(&mut self, request: Request<'_>, id: u64) -> Result<(), PostError> {
        let mut books = self.0.sink.books.lock();
        let (agent, pending) = books.agent(self.0.handle);
        let outcome = agent.post(pending, request, id);
        self.0.sink.tell_news(&mut books);
        outcome
    }

    /// On a raw endpoint, sends the buffer as one Ethernet frame.
    pub(crate) fn send_frame(&mut self, buffer: Buffer) -> Result<(), PostError> {
        if let Err(error) = self.0.device.healthy() {
            return Err(PostError { error, buffer });
        }
        let len_bytes = buffer.len_bytes() as u32;
        self.post_plain(self.0.sends, Operation::Send, Handle::default(), len_bytes, buffer, 0)
    }

    #[inline(always)]
    fn is_plain(&self, buffer: &Buffer) -> bool {
        buffer.route() == self.0.plain_route && !self.0.device.has_failed()
    }

    /// Marked cold only to keep it out of the way of a run of plain sends.
    #[cold]
    fn send_by_agent(
        &mut self,
        to: &AddressHandle,
        buffer: Buffer,
        id: u64,
    ) -> Result<(), PostError> {
        self.post(Request::send(to, buffer), id)
    }

    #[inline(always)]
    fn post_plain(
        &mut self,
        queue: QueueId,
        operation: Operation,
        address_handle: Handle,
        len_bytes: u32,
        buffer: Buffer,
        id: u64,
    ) -> Result<(), PostError> {
        let descriptor = |buffer: &Buffer| {
            let (region, offset_bytes) = buffer.place();
            Descriptor {
                region,
                offset_bytes: offset_bytes.into(),
                len_bytes: len_bytes.into(),
                address_handle,
                operation: operation as u8,
                ..zerocopy::FromZeros::new_zeroed()
            }
        };
        let pending = &mut self.0.sink.books.lock().pending;
        pending
            .post(queue, descriptor, buffer, id)
            .map_err(|buffer| no_room(pending, queue, buffer))
    }
}

#[cold]
fn no_room(pending: &Pending, queue: QueueId, buffer: Buffer) -> PostError {
    PostError { error: pending.lack_of_room(queue, 1), buffer }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.sink.books.lock().pending.publish(self.0.handle, &self.0.device);
    }
}
