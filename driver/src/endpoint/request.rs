//! What can be posted.

use crate::{AddressHandle, AtomicOp, Buffer, Claimed, Counter, Operands, RemoteKey, Selector};

/// The bytes of a send or a write.
#[derive(Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// The device reads them where they are, and the completion gives the buffer back.
    Buffer(Buffer),
    /// They are copied when they are posted, into memory that the endpoint keeps for that.
    Inline(&'a [u8]),
}

impl From<Buffer> for Payload<'_> {
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Inline(bytes)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Inline(bytes)
    }
}

impl Payload<'_> {
    pub(crate) fn len_bytes(&self) -> usize {
        match self {
            Self::Buffer(buffer) => buffer.segments().map(Buffer::len_bytes).sum(),
            Self::Inline(bytes) => bytes.len(),
        }
    }

    pub(crate) fn buffer(&self) -> Option<&Buffer> {
        if let Self::Buffer(buffer) = self { Some(buffer) } else { None }
    }

    pub(crate) fn into_buffer(self) -> Option<Buffer> {
        if let Self::Buffer(buffer) = self { Some(buffer) } else { None }
    }
}

/// One operation, to [post](crate::Endpoint::post).
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// # let mut completions = device.completion_queue(8)?;
/// # let mut endpoint = device.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
/// # let peer = device.address_handle(endpoint.address())?;
/// # let window = device.window(8, Access::new().read().atomic())?;
/// # window.atomic_u64(0)?.store(41u64.to_le(), std::sync::atomic::Ordering::SeqCst);
/// # let key = window.key();
/// // The peer's window holds 41.
/// endpoint.post(Request::fetch_atomic(&peer, AtomicOp::Sum, &1u64, key, 0), 1)?;
/// let done = completions.wait(Duration::from_secs(60))?.next().ok_or("timed out")?;
/// assert_eq!(done.fetched(), Some(41u64));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Request<'a> {
    pub(crate) action: Action<'a>,
    pub(crate) payload: Payload<'a>,
    pub(crate) tag: Option<u64>,
    pub(crate) data: Option<u64>,
    pub(crate) counter: Option<&'a Counter>,
    pub(crate) is_quiet: bool,
    pub(crate) is_unhurried: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action<'a> {
    Outbound(&'a AddressHandle, Verb<'a>),
    Receive(Wanted),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Verb<'a> {
    Send,
    Probe,
    Write(Target),
    Read(Target),
    Atomic(Target, Atomic<'a>),
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) key: RemoteKey,
    pub(crate) offset: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Atomic<'a> {
    pub(crate) op: AtomicOp,
    pub(crate) operands: Operands<'a>,
    pub(crate) compare: Option<Operands<'a>>,
    pub(crate) fetches: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Wanted {
    One(Selector),
    Many { selector: Selector, min_free: usize },
    Claimed(Claimed),
}

impl<'a> Request<'a> {
    #[inline]
    fn new(action: Action<'a>, payload: impl Into<Payload<'a>>) -> Self {
        let payload = payload.into();
        Self {
            action,
            payload,
            tag: None,
            data: None,
            counter: None,
            is_quiet: false,
            is_unhurried: false,
        }
    }

    /// Sends one message. It completes when the peer has it, in a receive buffer or among its
    /// unexpected messages.
    #[inline]
    pub fn send(to: &'a AddressHandle, payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Action::Outbound(to, Verb::Send), payload)
    }

    /// Offers the buffer's whole capacity for one untagged message from any peer.
    #[inline]
    pub fn receive(buffer: Buffer) -> Self {
        Self::receive_matching(buffer, Selector::untagged())
    }

    /// On a [matching](crate::Matching) endpoint, offers it for the oldest message that `selector`
    /// admits. A message goes to the oldest receive that admits it.
    #[inline]
    pub fn receive_matching(buffer: Buffer, selector: Selector) -> Self {
        Self::new(Action::Receive(Wanted::One(selector)), buffer)
    }

    /// The same for one message after another, until less than `min_free` bytes are left.
    ///
    /// Each message completes with the next piece of the buffer, of its own length but at least one
    /// byte. The last piece takes what is left. [`Buffer::rejoin`] puts them together again.
    pub fn receive_many(buffer: Buffer, selector: Selector, min_free: usize) -> Self {
        Self::new(Action::Receive(Wanted::Many { selector, min_free }), buffer)
    }

    /// Receives a message that was [claimed](crate::Endpoint::claim).
    pub fn receive_claimed(buffer: Buffer, claimed: Claimed) -> Self {
        Self::new(Action::Receive(Wanted::Claimed(claimed)), buffer)
    }

    /// Writes to the peer's [`Window`](crate::Window). It completes when the bytes are there.
    pub fn write(
        to: &'a AddressHandle,
        payload: impl Into<Payload<'a>>,
        key: RemoteKey,
        offset: u64,
    ) -> Self {
        Self::new(Action::Outbound(to, Verb::Write(Target { key, offset })), payload)
    }

    /// Fills the buffer's length from the peer's window.
    pub fn read(from: &'a AddressHandle, buffer: Buffer, key: RemoteKey, offset: u64) -> Self {
        Self::new(Action::Outbound(from, Verb::Read(Target { key, offset })), buffer)
    }

    /// Applies each operand to one element of the peer's window. Together they must fit the payload
    /// MTU.
    pub fn atomic(
        to: &'a AddressHandle,
        op: AtomicOp,
        operands: impl Into<Operands<'a>>,
        key: RemoteKey,
        offset: u64,
    ) -> Self {
        let atomic = Atomic { op, operands: operands.into(), compare: None, fetches: false };
        Self::new(Action::Outbound(to, Verb::Atomic(Target { key, offset }, atomic)), &[])
    }

    /// Applies one operand, and [fetches](crate::Completion::fetched) the old value.
    pub fn fetch_atomic(
        to: &'a AddressHandle,
        op: AtomicOp,
        operand: impl Into<Operands<'a>>,
        key: RemoteKey,
        offset: u64,
    ) -> Self {
        let atomic = Atomic { op, operands: operand.into(), compare: None, fetches: true };
        Self::new(Action::Outbound(to, Verb::Atomic(Target { key, offset }, atomic)), &[])
    }

    /// Stores `swap` in one element if `compare` stands to it as `op` says, and fetches the old
    /// value either way.
    pub fn compare_atomic(
        to: &'a AddressHandle,
        op: AtomicOp,
        compare: impl Into<Operands<'a>>,
        swap: impl Into<Operands<'a>>,
        key: RemoteKey,
        offset: u64,
    ) -> Self {
        let atomic =
            Atomic { op, operands: swap.into(), compare: Some(compare.into()), fetches: true };
        Self::new(Action::Outbound(to, Verb::Atomic(Target { key, offset }, atomic)), &[])
    }

    /// Succeeds if the peer's endpoint is there. Its application sees nothing.
    pub fn probe(to: &'a AddressHandle) -> Self {
        Self::new(Action::Outbound(to, Verb::Probe), &[])
    }

    /// Gives a send a tag. Only a matching endpoint accepts it.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Has a send or a write carry [`data`](crate::Completion::data) in its header. A write then
    /// gives the peer a completion. The sends of a matching endpoint carry 32 bits, since the rest
    /// holds their order.
    #[inline]
    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Counts the operation when it ends.
    #[inline]
    pub fn counted_by(self, counter: &'a Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// Leaves out the completion if the operation succeeds, and drops its buffer. A buffer for many
    /// messages still has its last completion.
    #[inline]
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// Says that nobody waits for a send's completion. It leaves as soon, but may complete some tens
    /// of microseconds later, as one ACK then serves several. On the UDP fallback that makes an
    /// exchange of short messages between matching endpoints quicker.
    #[inline]
    pub fn unhurried(self) -> Self {
        Self { is_unhurried: true, ..self }
    }
}
