//! Posting sends and receives.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use uenic_firmware::wire::ses::MAX_PID_OR_INDEX;
use uenic_firmware_iface::admin::{
    AdminStatus, CreateEndpoint, DestroyEndpoint, EndpointState, ModifyEndpoint, RETRY_FOREVER,
    Service,
};
use uenic_firmware_iface::queue::{self, Descriptor};
use uenic_firmware_iface::{Doorbell, Handle};

use crate::address::{DEFAULT_INDEX, DEFAULT_PID, check_place};
use crate::completion_queue::Sink;
use crate::dma::RingMemory;
use crate::pending::QueueId;
use crate::ring::{self, WorkRing};
use crate::shared::{Kind, Shared, refused};
use crate::{Address, AddressHandle, Buffer, EndpointConfig, Error, Operation, Result, Table};

/// An operation that was not posted, with its buffer.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct PostError {
    /// Why not.
    pub error: Error,
    /// The buffer, untouched.
    pub buffer: Buffer,
}

impl From<PostError> for Error {
    fn from(refusal: PostError) -> Self {
        refusal.error
    }
}

struct WorkQueue {
    ring: WorkRing<Descriptor>,
    id: QueueId,
}

/// Sends to any peer, and receives from any.
///
/// Dropping it ends what it has outstanding as [`Flushed`](crate::Failure::Flushed), on its
/// completion queue.
pub struct Endpoint {
    sends: WorkQueue,
    receives: WorkQueue,
    device: Arc<Shared>,
    sink: Arc<Sink>,
    handle: Handle,
    address: Address,
}

impl Endpoint {
    /// `address` has the device's IP address and port, and the key; its place is chosen here.
    pub(crate) fn new(
        sink: &Arc<Sink>,
        config: &EndpointConfig,
        job: u32,
        mut address: Address,
    ) -> Result<Self> {
        let device = &sink.device;
        device.create(Kind::Endpoint, |handle| {
            device.healthy()?;
            let send_depth_log2 = ring::depth_log2("send queue", config.send_depth)?;
            let receive_depth_log2 = ring::depth_log2("receive queue", config.receive_depth)?;
            let make_ring = |depth_log2, doorbell| {
                RingMemory::new(&device.nic, WorkRing::<Descriptor>::bytes_for(depth_log2))
                    .map(|memory| WorkRing::new(memory, depth_log2, doorbell))
            };
            let sends = make_ring(send_depth_log2, Doorbell::Send(handle.index() as u8))?;
            let receives = make_ring(receive_depth_log2, Doorbell::Receive(handle.index() as u8))?;
            let command = CreateEndpoint {
                handle,
                completion_queue: sink.handle,
                send_address: sends.memory.iova().into(),
                receive_address: receives.memory.iova().into(),
                job: job.into(),
                key: address.key.into(),
                pid: 0.into(),
                index: 0.into(),
                service: config.service as u8,
                send_depth_log2,
                receive_depth_log2,
                not_ready_retries: retries_code(config.not_ready_retries)?,
                ..zerocopy::FromZeros::new_zeroed()
            };
            (address.pid, address.index) = create_at_free_place(device, config, command)?;
            if config.service == Service::Srd {
                use EndpointState::{Init, ReadyToReceive, ReadyToSend};
                for state in [Init, ReadyToReceive, ReadyToSend] {
                    device.run(&ModifyEndpoint { handle, state: state as u8, reserved: [0; 3] })?;
                }
            }
            let mut pending = sink.pending.lock();
            Ok(Self {
                sends: WorkQueue {
                    ring: sends,
                    id: pending.open_queue(Operation::Send, config.send_depth),
                },
                receives: WorkQueue {
                    ring: receives,
                    id: pending.open_queue(Operation::Receive, config.receive_depth),
                },
                device: Arc::clone(device),
                sink: Arc::clone(sink),
                handle,
                address,
            })
        })
    }

    /// What peers need in order to send here.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Starts a batch of posts, which the device sees when the batch is dropped.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch(self)
    }

    /// Posts one send; see [`Batch::send`].
    #[inline]
    pub fn send(&mut self, to: &AddressHandle, buffer: Buffer, id: u64) -> Result<(), PostError> {
        self.batch().send(to, buffer, id)
    }

    /// Posts one receive; see [`Batch::receive`].
    #[inline]
    pub fn receive(&mut self, buffer: Buffer, id: u64) -> Result<(), PostError> {
        self.batch().receive(buffer, id)
    }

    #[inline(always)]
    fn post(
        &mut self,
        operation: queue::Operation,
        address_handle: Handle,
        len_bytes: u32,
        buffer: Buffer,
        id: u64,
    ) -> Result<(), PostError> {
        if !buffer.belongs_to(&self.device) || self.device.has_failed() {
            return Err(unusable(&self.device, buffer));
        }
        let queue = match operation {
            queue::Operation::Receive => &mut self.receives,
            _ => &mut self.sends,
        };
        let (region, offset_bytes) = buffer.place();
        let mut pending = self.sink.pending.lock();
        let request = pending.insert(queue.id, buffer, id).map_err(no_room)?;
        drop(pending);
        queue.ring.push(Descriptor {
            request: request.into(),
            region,
            offset_bytes: offset_bytes.into(),
            len_bytes: len_bytes.into(),
            address_handle,
            operation: operation as u8,
            ..zerocopy::FromZeros::new_zeroed()
        });
        Ok(())
    }
}

#[cold]
fn invalid(cause: &str, buffer: Buffer) -> PostError {
    PostError { error: Error::InvalidArgument(cause.into()), buffer }
}

#[cold]
fn unusable(device: &Shared, buffer: Buffer) -> PostError {
    match device.healthy() {
        Ok(()) => invalid("the buffer belongs to another device", buffer),
        Err(error) => PostError { error, buffer },
    }
}

#[cold]
fn no_room((table, limit, buffer): (Table, usize, Buffer)) -> PostError {
    PostError { error: Error::Full { table, limit }, buffer }
}

fn retries_code(retries: Option<u8>) -> Result<u8> {
    match retries {
        Some(retries @ RETRY_FOREVER..) => Err(Error::InvalidArgument(format!(
            "not-ready retries are 0 to {}, not {retries}; leave them unset to retry without limit",
            RETRY_FOREVER - 1
        ))),
        _ => Ok(retries.unwrap_or(RETRY_FOREVER)),
    }
}

/// Runs `command` at the configured place, or at the first free one, and returns that place.
fn create_at_free_place(
    device: &Shared,
    config: &EndpointConfig,
    mut command: CreateEndpoint,
) -> Result<(u16, u16)> {
    let (pid, mut index) =
        config.place.unwrap_or((DEFAULT_PID, DEFAULT_INDEX + command.handle.index()));
    check_place(pid, index)?;
    let may_move = config.place.is_none() && config.service != Service::Raw;
    loop {
        (command.pid, command.index) = (pid.into(), index.into());
        match device.ask(&command)? {
            Ok(_) => return Ok((pid, index)),
            Err(AdminStatus::Busy) if may_move && index < MAX_PID_OR_INDEX => index += 1,
            Err(AdminStatus::Busy) => {
                return Err(Error::AddressInUse { job: command.job.get(), pid, index });
            }
            Err(status) => return Err(refused::<CreateEndpoint>(status)),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.device.destroy(Kind::Endpoint, self.handle, &DestroyEndpoint { handle: self.handle });
        let mut pending = self.sink.pending.lock();
        if pending.close_queue(self.sends.id) | pending.close_queue(self.receives.id) {
            self.sink.wake();
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({})", self.address)
    }
}

/// Posts that reach the device together, when this is dropped. Its sends ring at most one
/// doorbell, and so do its receives.
#[derive(Debug)]
pub struct Batch<'a>(&'a mut Endpoint);

impl Batch<'_> {
    /// Sends the buffer's bytes as one message. Its completion, which carries `id`, comes when the
    /// peer has it in a receive buffer.
    #[inline]
    pub fn send(&mut self, to: &AddressHandle, buffer: Buffer, id: u64) -> Result<(), PostError> {
        if !Arc::ptr_eq(&to.device, &self.0.device) {
            return Err(invalid("the address handle belongs to another device", buffer));
        }
        let Ok(len_bytes) = u32::try_from(buffer.len_bytes()) else {
            return Err(invalid("a message holds at most 4 GiB - 1 bytes", buffer));
        };
        self.0.post(queue::Operation::Send, to.handle, len_bytes, buffer, id)
    }

    /// Offers the buffer's whole capacity for one message from any peer. Messages take buffers in
    /// the order they were posted. Its completion carries `id`.
    #[inline]
    pub fn receive(&mut self, buffer: Buffer, id: u64) -> Result<(), PostError> {
        let len_bytes = u32::try_from(buffer.capacity()).unwrap_or(u32::MAX);
        self.0.post(queue::Operation::Receive, Handle::default(), len_bytes, buffer, id)
    }

    /// On a raw endpoint, sends the buffer as one Ethernet frame.
    pub(crate) fn send_frame(&mut self, buffer: Buffer) -> Result<(), PostError> {
        self.0.post(queue::Operation::Send, Handle::default(), buffer.len_bytes() as u32, buffer, 0)
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        let Endpoint { sends, receives, device, .. } = self.0;
        // Receives first, so that they are there for any answer to the sends.
        for (queue, posted) in [(receives, &device.receives_posted), (sends, &device.sends_posted)]
        {
            let new = queue.ring.publish(&*device.nic);
            if new != 0 {
                posted.fetch_add(new.into(), Relaxed);
            }
        }
    }
}
