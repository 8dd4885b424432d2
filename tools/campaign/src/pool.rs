//! An application's buffers. While it holds one, the buffer is poisoned and its DMA is watched.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use uenic::{Buffer, Device, Region};

use crate::check::OpId;
use crate::content::{POISON, POISONED};
use crate::plan::LONGEST_BYTES;
use crate::violation::{Checked, broken, require};
use crate::watch::Watch;

/// The capacities that buffers have.
pub(crate) const SIZES: [usize; 3] = [256, 4096, LONGEST_BYTES];
/// More than full queues can hold. Only what is used is ever touched.
const REGION_BYTES: usize = 32 << 20;

pub(crate) struct Pool {
    region: Region,
    /// By size, with the one that has rested longest first.
    free: [VecDeque<Buffer>; SIZES.len()],
    /// Where the buffers of each outstanding operation start.
    posted: BTreeMap<OpId, Vec<usize>>,
    /// What has come back of the buffers for many messages.
    pieces: BTreeMap<OpId, Vec<Buffer>>,
    watch: Arc<Mutex<Watch>>,
}

fn start_of(buffer: &Buffer) -> usize {
    buffer.as_ptr().addr()
}

fn class_of(len: usize) -> usize {
    SIZES.partition_point(|&size| size < len)
}

pub(crate) fn segments(chain: &Buffer) -> impl Iterator<Item = &Buffer> {
    [chain].into_iter().chain(chain.appended()).filter(|buffer| buffer.capacity() > 0)
}

impl Pool {
    pub(crate) fn new(device: &Device, watch: &Arc<Mutex<Watch>>) -> uenic::Result<Self> {
        let (free, posted, pieces) = Default::default();
        let (region, watch) = (device.region(REGION_BYTES)?, Arc::clone(watch));
        Ok(Self { region, free, posted, pieces, watch })
    }

    /// A buffer of this length, and of the least capacity that holds it.
    pub(crate) fn take(&mut self, len: usize) -> Checked<Buffer> {
        let mut buffer = match self.free[class_of(len)].pop_front() {
            Some(buffer) => self.release(&buffer).map(|()| buffer)?,
            None => self.region.cut(SIZES[class_of(len)]).expect("the queues hold less"),
        };
        buffer.set_len(len);
        Ok(buffer)
    }

    /// A chain that holds `bytes`, parted after `first_len` unless that is all.
    pub(crate) fn fill(&mut self, bytes: &[u8], first_len: usize) -> Checked<Buffer> {
        let (first, rest) = bytes.split_at(first_len);
        let mut chain = self.take(first.len())?;
        chain.copy_from_slice(first);
        if !rest.is_empty() {
            chain.append(self.fill(rest, rest.len())?);
        }
        Ok(chain)
    }

    pub(crate) fn note_post(&mut self, id: OpId, chain: &Buffer) {
        self.posted.insert(id, segments(chain).map(start_of).collect());
    }

    /// Takes what a completion or a refused post gave back.
    pub(crate) fn take_back(&mut self, id: OpId, mut chain: Buffer, has_more: bool) -> Checked {
        if has_more {
            self.hold(&mut chain);
            self.pieces.entry(id).or_default().push(chain);
            return Ok(());
        }
        if let Some(pieces) = self.pieces.remove(&id) {
            chain = self.rejoin(id, pieces, chain)?;
        }
        let posted = self.posted.remove(&id).unwrap_or_default();
        require!(
            segments(&chain).map(start_of).eq(posted)
                && segments(&chain).all(|buffer| SIZES.contains(&buffer.capacity())),
            CompletesOnce,
            "#{id} did not give back the buffer that it was posted with"
        );
        let rest = chain.detach();
        for mut buffer in [chain].into_iter().chain(rest).filter(|it| it.capacity() > 0) {
            self.hold(&mut buffer);
            self.free[class_of(buffer.capacity())].push_back(buffer);
        }
        Ok(())
    }

    fn rejoin(&self, id: OpId, mut pieces: Vec<Buffer>, last: Buffer) -> Checked<Buffer> {
        pieces.iter().try_for_each(|piece| self.release(piece))?;
        pieces.push(last);
        pieces.sort_by_key(start_of);
        let mut whole = pieces.remove(0);
        if pieces.into_iter().any(|piece| whole.rejoin(piece).is_err()) {
            broken!(CompletesOnce, "the pieces of #{id} do not make up its buffer");
        }
        Ok(whole)
    }

    fn hold(&self, buffer: &mut Buffer) {
        buffer.set_len(buffer.capacity());
        buffer.fill(POISON);
        self.watch.lock().held.insert(start_of(buffer), start_of(buffer) + buffer.len());
    }

    /// The poison shows the writes of a transport on the host, which are no DMA.
    fn release(&self, buffer: &Buffer) -> Checked {
        self.watch.lock().held.remove(&start_of(buffer));
        let is_untouched = buffer[..] == POISONED[..buffer.len()];
        require!(is_untouched, Memory, "a buffer was written while the application held it");
        Ok(())
    }

    /// Frees the buffers, none of which is posted.
    pub(crate) fn close(self) -> Checked {
        self.free.iter().flatten().try_for_each(|buffer| self.release(buffer))
    }
}
