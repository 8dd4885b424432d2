//! Making an endpoint, and posting to it.

pub(crate) mod address;
pub(crate) mod address_handle;
pub(crate) mod atomic;
pub(crate) mod batch;
pub(crate) mod config;
pub(crate) mod matching;
pub(crate) mod request;
pub(crate) mod state;

use std::fmt;
use std::sync::Arc;

use uenic_firmware::wire::ses::MAX_PID_OR_INDEX;
use uenic_firmware_iface::admin::{AdminStatus, CreateEndpoint, RETRY_FOREVER, Service};
use uenic_firmware_iface::queue::Descriptor;
use uenic_firmware_iface::{Doorbell, Handle};

use crate::agent::{self, Agent};
use crate::completion::pending::{Pending, QueueId};
use crate::completion::ring::{self, WorkRing};
use crate::completion::sink::Sink;
use crate::device::shared::{Kind, Shared, refused};
use crate::dma::RingMemory;
use crate::endpoint::address::{DEFAULT_INDEX, check_place};
use crate::{
    Address, AddressHandle, Batch, Buffer, Claimed, Device, EndpointConfig, Envelope, Error,
    PostError, Request, Result, Selector, lock,
};

/// Sends to any peer, and receives from any.
///
/// Dropping it ends what it has outstanding as [`Flushed`](crate::Failure::Flushed), on its
/// completion queue.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// let mut completions = device.completion_queue(8)?;
/// let mut endpoint = device.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
/// endpoint.receive(device.buffer(4096)?, 7)?;
///
/// drop(endpoint);
/// let done = completions.wait(Duration::from_secs(60))?.next().ok_or("timed out")?;
/// assert_eq!((done.id, done.result, done.buffer.capacity()), (7, Err(Failure::Flushed), 4096));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Endpoint {
    pub(crate) device: Arc<Shared>,
    pub(crate) sink: Arc<Sink>,
    pub(crate) handle: Handle,
    pub(crate) sends: QueueId,
    pub(crate) receives: QueueId,
    /// The [route](Buffer::route) of the buffers that it can post without its agent.
    pub(crate) plain_route: usize,
    address: Address,
}

impl Endpoint {
    /// `address` has the device's IP address, port and PID, and the key; its place is chosen here.
    pub(crate) fn new(
        device: &Device,
        sink: &Arc<Sink>,
        config: &EndpointConfig,
        mut address: Address,
        seed: u64,
    ) -> Result<Self> {
        let shared = &sink.device;
        let endpoint = shared.create(Kind::Endpoint, |handle| {
            shared.healthy()?;
            ring::check_depth("send queue", config.send_depth)?;
            ring::check_depth("receive queue", config.receive_depth)?;
            config.matching.map_or(Ok(()), |matching| matching.check(config.service))?;
            // On a parked queue it starts parked, and so must be there when that catches up.
            let mut roll = shared.queues.roll();
            let mut books = sink.books.lock();
            let mut agent =
                Agent::new(device, handle, config, &address, books.spare_entries, seed)?;
            let make_ring = |entries, doorbell| {
                let depth_log2 = ring::depth_log2(entries);
                RingMemory::new(&shared.nic, WorkRing::<Descriptor>::bytes_for(depth_log2))
                    .map(|memory| (WorkRing::new(memory, depth_log2, doorbell), depth_log2))
            };
            let slot = handle.index();
            let (sends, send_depth_log2) =
                make_ring(agent::send_entries(config), Doorbell::Send(slot))?;
            let receive_entries = agent.overflow_buffers().unwrap_or(config.receive_depth);
            let (receives, receive_depth_log2) =
                make_ring(receive_entries, Doorbell::Receive(slot))?;
            let eager_limit = config.matching.map_or(0, |matching| matching.eager_limit);
            let mut flags = config.flags();
            // Only a parked endpoint can be given its indices.
            flags.set_is_parked(shared.first_index.get().is_some());
            let command = CreateEndpoint {
                handle,
                completion_queue: sink.handle,
                send_address: sends.memory.iova().into(),
                receive_address: receives.memory.iova().into(),
                job: device.job().into(),
                key: address.key.into(),
                service: config.service as u8,
                send_depth_log2,
                receive_depth_log2,
                not_ready_retries: retries_code(config.not_ready_retries)?,
                eager_limit_bytes: (eager_limit as u32).into(),
                flags: flags.0,
                management: config.management.into(),
                ..zerocopy::FromZeros::new_zeroed()
            };
            (address.pid, address.index) =
                create_at_free_place(shared, config, address.pid, command)?;
            let endpoint = Self {
                device: Arc::clone(shared),
                sink: Arc::clone(sink),
                handle,
                sends: QueueId::sends_of(handle),
                receives: QueueId::receives_of(handle),
                plain_route: config.matching.map_or(Arc::as_ptr(shared).addr(), |_| usize::MAX),
                address,
            };
            books.pending.open_queue(endpoint.sends, config.send_depth, sends);
            books.pending.open_queue(endpoint.receives, config.receive_depth, receives);
            if let Some(&first) = shared.first_index.get() {
                books.pending.rewrite(endpoint.sends, first, []);
                books.pending.rewrite(endpoint.receives, first, []);
            }
            books.spare_entries -= agent.spare_entries();
            agent.start(&mut books.pending, address);
            books.admit(agent);
            roll.hold(sink);
            Ok(endpoint)
        });
        shared.catch_up();
        let endpoint = endpoint?;
        if shared.first_index.get().is_some() {
            shared.unpark(sink)?;
        }
        lock(&shared.events).introduce(endpoint.handle, address);
        if config.service == Service::Srd {
            endpoint.bring_up()?;
        }
        Ok(endpoint)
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

    /// Posts any one operation. Its completion carries `id`.
    pub fn post(&mut self, request: Request<'_>, id: u64) -> Result<(), PostError> {
        self.act(|agent, pending| agent.post(pending, request, id))
    }

    /// The oldest unexpected message that `selector` admits, among those that polling the completion
    /// queue has brought in. A direct endpoint has none.
    pub fn peek(&mut self, selector: Selector) -> Option<Envelope> {
        self.sink.books.lock().agent(self.handle).0.peek(&selector)
    }

    /// Like [`peek`](Self::peek), but sets the message aside for
    /// [`receive_claimed`](Request::receive_claimed) or [`discard`](Self::discard).
    pub fn claim(&mut self, selector: Selector) -> Option<Claimed> {
        self.sink.books.lock().agent(self.handle).0.claim(&selector)
    }

    /// Drops a claimed message. Its send succeeds.
    pub fn discard(&mut self, claimed: Claimed) -> Result<()> {
        self.act(|agent, pending| agent.discard(pending, &claimed))
    }

    /// On a matching endpoint, ends the oldest receive with this `id` that has no message yet as
    /// [`Cancelled`](crate::Failure::Cancelled). Returns whether there was one. The receives of a
    /// direct endpoint are the device's, and only [`flush`](Self::flush) takes them back.
    pub fn cancel(&mut self, id: u64) -> bool {
        self.act(|agent, pending| agent.cancel(pending, id))
    }

    #[inline]
    fn act<T>(&mut self, action: impl FnOnce(&mut Agent, &mut Pending) -> T) -> T {
        let mut books = self.sink.books.lock();
        let (agent, pending) = books.agent(self.handle);
        let outcome = action(agent, pending);
        pending.publish(self.handle, &self.device);
        self.sink.tell_news(&mut books);
        outcome
    }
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
    own_pid: u16,
    mut command: CreateEndpoint,
) -> Result<(u16, u16)> {
    let (pid, mut index) =
        config.place.unwrap_or((own_pid, DEFAULT_INDEX + command.handle.index()));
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
        if !self.device.origin.is_inherited() {
            self.sink.close_endpoint(self.handle);
            self.device.queues.roll().release(&self.sink);
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({})", self.address)
    }
}
