//! The descriptors that an agent has posted, and what each is for.

use std::sync::Arc;

use slab::Slab;
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::queue::{Descriptor, Extension, Operation};
use zerocopy::FromZeros;

use super::job::Job;
use super::pulls::PullStep;
use crate::pending::{AGENTS_REQUEST, Pending, QueueId};
use crate::shared::{Kind, Shared};
use crate::{AddressHandle, Buffer};

// A request number holds, from the top: `AGENTS_REQUEST`, the endpoint's slot, a count that tells
// a repeated completion from the index's next use, and the step's index.
const INDEX_BITS: u32 = 17;
const SLOT_AND_COUNT_BITS: u32 = 14;

/// The count has the bits that the device's slots leave.
fn count_bits(device: &Shared) -> u32 {
    SLOT_AND_COUNT_BITS - Kind::Endpoint.limit(&device.limits).next_power_of_two().ilog2()
}

pub(crate) fn endpoint_slot_of(request: u32, device: &Shared) -> usize {
    ((request & !AGENTS_REQUEST) >> (INDEX_BITS + count_bits(device))) as usize
}

pub(super) enum Step {
    /// Of the outbound operation with this index.
    Outbound(usize),
    /// A direct endpoint's receive, and the staging buffer that stands in for a chain.
    Receive(Box<(Job, Option<Buffer>)>),
    Overflow(Buffer),
    /// Of the pull in this slot.
    Pull(usize, PullStep),
    Note(Arc<AddressHandle>),
}

/// A descriptor and its extension, but for the request number.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) descriptor: Descriptor,
    pub(super) extension: Extension,
}

impl Work {
    /// With no bytes.
    #[inline]
    pub(super) fn new(operation: Operation, to: Handle) -> Self {
        Self {
            descriptor: Descriptor {
                operation: operation as u8,
                address_handle: to,
                ..FromZeros::new_zeroed()
            },
            extension: Extension { operation: Operation::Extend as u8, ..FromZeros::new_zeroed() },
        }
    }

    /// Offers the buffer's whole capacity.
    pub(super) fn receive(buffer: &Buffer) -> Self {
        let capacity = buffer.capacity().min(u32::MAX as usize);
        Self::new(Operation::Receive, Handle::default()).over(buffer, 0, capacity)
    }

    /// With `len` of the buffer's bytes, which is under 4 GiB, from `offset` on.
    #[inline]
    pub(super) fn over(mut self, buffer: &Buffer, offset: usize, len: usize) -> Self {
        let (region, start) = buffer.place();
        self.descriptor.region = region;
        self.descriptor.offset_bytes = (start + offset as u64).into();
        self.descriptor.len_bytes = (len as u32).into();
        self
    }

    #[inline]
    pub(super) fn at(mut self, key: u64, offset: u64) -> Self {
        (self.extension.key, self.extension.offset) = (key.into(), offset.into());
        self
    }

    #[inline]
    pub(super) fn turned(mut self, operation: Operation) -> Self {
        self.descriptor.operation = operation as u8;
        self
    }
}

pub(super) struct Steps {
    endpoint: Handle,
    /// With its request number.
    outstanding: Slab<(u32, Step)>,
    posted: u32,
    count_bits: u32,
}

impl Steps {
    pub(super) fn new(endpoint: Handle, device: &Shared) -> Self {
        Self { endpoint, outstanding: Slab::new(), posted: 0, count_bits: count_bits(device) }
    }

    /// The caller has seen to it that the rings have room.
    #[inline]
    pub(super) fn post(&mut self, pending: &mut Pending, step: Step, work: Work) {
        self.posted = (self.posted + 1) & ((1 << self.count_bits) - 1);
        let owner = u32::from(self.endpoint.index()) << self.count_bits | self.posted;
        let request = AGENTS_REQUEST | owner << INDEX_BITS | self.outstanding.vacant_key() as u32;
        self.outstanding.insert((request, step));
        let (queue, extension) = match Operation::from_code(work.descriptor.operation) {
            Some(Operation::Receive) => (QueueId::receives_of(self.endpoint), None),
            Some(Operation::Send) => (QueueId::sends_of(self.endpoint), None),
            _ => (QueueId::sends_of(self.endpoint), Some(work.extension)),
        };
        pending.push(queue, extension, Descriptor { request: request.into(), ..work.descriptor });
    }

    #[inline]
    pub(super) fn take(&mut self, request: u32) -> Option<Step> {
        let index = request as usize % (1 << INDEX_BITS);
        let is_outstanding = self.outstanding.get(index)?.0 == request;
        is_outstanding.then(|| self.outstanding.remove(index).1)
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Step> {
        self.outstanding.drain().map(|(_, step)| step)
    }
}
