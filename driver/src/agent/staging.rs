//! The endpoint's own buffers, for bytes that the device cannot use where they are: inline data,
//! operands, messages in chains of buffers, and a tenant's foreign memory.

use std::sync::Arc;

use crate::device::shared::Shared;
use crate::endpoint::request::Payload;
use crate::{Buffer, Region, Result};

const SMALLEST_LOG2: u32 = 8;
/// A larger buffer is made for one operation.
const LARGEST_LOG2: u32 = 20;
/// A tenant, which copies every long message, keeps a few of those, up to this size in all.
const LARGE_KEPT: usize = 2;
const LARGE_KEPT_BYTES: usize = 128 << 20;
const SMALLEST_REGION_BYTES: usize = 64 << 10;

/// The buffers of one size. There are never many more than were once in use together.
#[derive(Default)]
struct Class {
    free: Vec<Buffer>,
    made: usize,
}

pub(super) struct Staging {
    device: Arc<Shared>,
    job: u32,
    classes: [Class; (LARGEST_LOG2 - SMALLEST_LOG2 + 1) as usize],
    /// Oldest first.
    large: Vec<Buffer>,
}

fn class_of(len: usize) -> usize {
    (usize::BITS - len.saturating_sub(1).leading_zeros()).saturating_sub(SMALLEST_LOG2) as usize
}

impl Staging {
    pub(super) fn new(device: &Arc<Shared>, job: u32) -> Self {
        Self { device: Arc::clone(device), job, classes: Default::default(), large: Vec::new() }
    }

    /// A buffer of length `len`, with stale bytes.
    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<Buffer> {
        let free = self.classes.get_mut(class_of(len)).and_then(|class| class.free.pop());
        let mut buffer = free.map_or_else(|| self.make(len), Ok)?;
        buffer.set_len(len);
        Ok(buffer)
    }

    #[cold]
    fn make(&mut self, len: usize) -> Result<Buffer> {
        let Some(class) = self.classes.get_mut(class_of(len)) else {
            return match self.large.iter().position(|kept| kept.capacity() >= len) {
                Some(index) => Ok(self.large.remove(index)),
                None => Region::new(&self.device, self.job, len)?.cut(len),
            };
        };
        // Doubling keeps the regions few.
        let size = 1 << (class_of(len) + SMALLEST_LOG2 as usize);
        let count = class.made.max(SMALLEST_REGION_BYTES / size).max(1);
        let mut region = Region::new(&self.device, self.job, count * size)?;
        class.made += count;
        for _ in 1..count {
            class.free.push(region.cut(size)?);
        }
        region.cut(size)
    }

    /// A buffer that holds the payload's bytes.
    #[inline]
    pub(super) fn copy_of(&mut self, payload: &Payload<'_>) -> Result<Buffer> {
        let mut copy = self.take(payload.len_bytes())?;
        match payload {
            Payload::Inline(bytes) => copy.copy_from_slice(bytes),
            Payload::Buffer(chain) => {
                let mut offset = 0;
                for segment in chain.segments() {
                    copy[offset..][..segment.len()].copy_from_slice(segment);
                    offset += segment.len();
                }
            }
        }
        Ok(copy)
    }

    #[inline]
    pub(super) fn give_back(&mut self, staged: Option<Buffer>) {
        let Some(buffer) = staged else { return };
        match self.classes.get_mut(class_of(buffer.capacity())) {
            Some(class) => class.free.push(buffer),
            None if self.device.is_tenant => self.keep_large(buffer),
            None => {}
        }
    }

    #[cold]
    fn keep_large(&mut self, buffer: Buffer) {
        self.large.push(buffer);
        while self.large.len() > LARGE_KEPT
            || self.large.iter().map(Buffer::capacity).sum::<usize>() > LARGE_KEPT_BYTES
        {
            self.large.remove(0);
        }
    }
}
