//! How a posted operation ended.

pub(crate) mod counter;
pub(crate) mod pending;
pub(crate) mod queue;
pub(crate) mod ring;
pub(crate) mod signal;
pub(crate) mod sink;

use crate::{Address, Buffer, Element, Failure};

/// The end of one operation, or word of a peer's write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// As it was posted.
    pub id: u64,
    /// What was posted.
    pub operation: Operation,
    /// How it ended.
    pub result: Result<(), Failure>,
    /// The buffer that was posted, or an [empty](Buffer::empty) one if none was. After a receive it
    /// holds the message; after a failure other than [`Truncated`](Failure::Truncated), nothing.
    pub buffer: Buffer,
    /// The endpoint that sent the message or the write. On Ultra Ethernet its key is zero, unless it
    /// is a [matching](crate::Matching) one that sent to an address with a key. Other
    /// implementations send their rank in place of PID and index.
    pub source: Option<Address>,
    /// The received message's tag.
    pub tag: Option<u64>,
    /// The [data](crate::Request::data) that came with the message or the write. After a fetching
    /// atomic, the bits of the old value.
    pub data: Option<u64>,
    /// The whole length of the received message, or of the peer's write.
    pub message_len: usize,
    /// Where a peer's write starts in its window, or where `buffer` starts in the one that was
    /// posted [for many messages](crate::Request::receive_many).
    pub offset: u64,
    /// More of the buffer that was posted for many messages is still to come back.
    pub has_more: bool,
}

impl Completion {
    /// The old value, after a fetching atomic on a `T` that succeeded.
    pub fn fetched<T: Element>(&self) -> Option<T> {
        self.data.filter(|_| self.operation == Operation::FetchAtomic).map(T::from_word)
    }
}

/// What a completion is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A send.
    Send,
    /// A write to a peer's window.
    Write,
    /// A read from one.
    Read,
    /// An atomic without a result.
    Atomic,
    /// A probe.
    Probe,
    /// An atomic with a result, comparing or not.
    FetchAtomic,
    /// A receive.
    Receive,
    /// A peer's write with data has landed. On SRD this gives back the receive that it used up.
    RemoteWrite,
}

impl Operation {
    #[inline]
    pub(crate) fn has_details(self) -> bool {
        matches!(self, Self::FetchAtomic | Self::Receive | Self::RemoteWrite)
    }
}

/// The parts of a [`Completion`] that only some operations have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Details {
    pub(crate) source: Option<Address>,
    pub(crate) tag: Option<u64>,
    pub(crate) data: Option<u64>,
    pub(crate) message_len: usize,
    pub(crate) offset: u64,
    pub(crate) has_more: bool,
}

impl Details {
    pub(crate) const NONE: Self =
        Self { source: None, tag: None, data: None, message_len: 0, offset: 0, has_more: false };
}
