//! The descriptors that an agent has posted, and what each is for.

use slab::Slab;
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::queue::{Descriptor, DescriptorFlags, Extension, Operation};
use zerocopy::FromZeros;

use super::job::Job;
use super::peers::Letter;
use super::pulls::PullStep;
use crate::Buffer;
use crate::completion::pending::{AGENTS_REQUEST, Pending, QueueId};
use crate::device::shared::{Kind, Shared};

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
    Note(Box<Letter>),
}

/// A descriptor and its extension. It gets its request number as it is posted.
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

    /// For what a message that the peer holds back may be waiting for.
    pub(super) fn overtaking(mut self) -> Self {
        let mut flags = DescriptorFlags(self.descriptor.flags);
        flags.set_may_overtake(true);
        self.descriptor.flags = flags.0;
        self
    }

    #[inline]
    pub(super) fn is(&self, operation: Operation) -> bool {
        self.descriptor.operation == operation as u8
    }

    #[inline]
    pub(super) fn request(&self) -> u32 {
        self.descriptor.request.get()
    }

    #[inline]
    pub(super) fn needed_extension(&self) -> Option<Extension> {
        (!self.is(Operation::Receive) && !self.is(Operation::Send)).then_some(self.extension)
    }
}

/// A step as it was posted, with its request number, so that it can be posted again.
pub(super) struct Posted {
    pub(super) step: Step,
    pub(super) work: Work,
}

pub(super) struct Steps {
    endpoint: Handle,
    outstanding: Slab<Posted>,
    posted: u32,
    count_bits: u32,
}

impl Steps {
    pub(super) fn new(endpoint: Handle, device: &Shared) -> Self {
        Self { endpoint, outstanding: Slab::new(), posted: 0, count_bits: count_bits(device) }
    }

    /// The caller has seen to it that the rings have room.
    #[inline]
    pub(super) fn post(&mut self, pending: &mut Pending, step: Step, mut work: Work) {
        self.posted = (self.posted + 1) & ((1 << self.count_bits) - 1);
        let owner = u32::from(self.endpoint.index()) << self.count_bits | self.posted;
        let request = AGENTS_REQUEST | owner << INDEX_BITS | self.outstanding.vacant_key() as u32;
        work.descriptor.request = request.into();
        self.outstanding.insert(Posted { step, work });
        let queue = if work.is(Operation::Receive) {
            QueueId::receives_of(self.endpoint)
        } else {
            QueueId::sends_of(self.endpoint)
        };
        pending.push(queue, work.needed_extension(), work.descriptor);
    }

    #[inline]
    pub(super) fn has(&self, request: u32) -> bool {
        self.outstanding.get(index_of(request)).is_some_and(|it| it.work.request() == request)
    }

    #[inline]
    pub(super) fn take(&mut self, request: u32) -> Option<Step> {
        self.has(request).then(|| self.outstanding.remove(index_of(request)).step)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Posted> {
        self.outstanding.iter().map(|(_, posted)| posted)
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Step> {
        self.outstanding.drain().map(|posted| posted.step)
    }
}

#[inline]
fn index_of(request: u32) -> usize {
    request as usize % (1 << INDEX_BITS)
}
