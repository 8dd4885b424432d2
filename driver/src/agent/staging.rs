//! The endpoint's own buffers, for bytes that the device cannot use where they are: inline data,
//! operands, and messages in chains of buffers.

use std::sync::Arc;

use crate::request::Payload;
use crate::shared::Shared;
use crate::{Buffer, Region, Result};

const SMALLEST_LOG2: u32 = 8;
/// A larger buffer is made for one operation.
const LARGEST_LOG2: u32 = 20;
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
}

fn class_of(len: usize) -> usize {
    (usize::BITS - len.saturating_sub(1).leading_zeros()).saturating_sub(SMALLEST_LOG2) as usize
}

impl Staging {
    pub(super) fn new(device: &Arc<Shared>, job: u32) -> Self {
        Self { device: Arc::clone(device), job, classes: Default::default() }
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
            return Region::new(&self.device, self.job, len)?.cut(len);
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
        if let Some(buffer) = staged
            && let Some(class) = self.classes.get_mut(class_of(buffer.capacity()))
        {
            class.free.push(buffer);
        }
    }
}
