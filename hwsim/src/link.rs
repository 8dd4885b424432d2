//! One direction of an Ethernet link, and the buffers that frames travel in.

/// The speed of every link.
pub(crate) const MBPS: u32 = 100_000;
/// A shorter frame is padded to this, not counting the FCS.
pub(crate) const MIN_FRAME_BYTES: usize = 60;
/// Preamble, FCS and the gap between frames.
pub(crate) const FRAMING_BYTES: usize = 8 + 4 + 12;
const QUEUE_BYTES: u128 = 2 << 20;
const PS_PER_NS: u128 = 1000;
const PS_PER_BYTE: u128 = 8_000_000 / MBPS as u128;
const MAX_SPARE_BUFFERS: usize = 1024;

/// Counts in picoseconds, because a short frame takes only a few nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    free_ps: u128,
}

impl Link {
    /// When the last frame so far will have left.
    pub(crate) fn free_ns(&self) -> u64 {
        u64::try_from(self.free_ps / PS_PER_NS).unwrap_or(u64::MAX)
    }

    /// Takes the time for a frame that is ready at `ready_ns`.
    pub(crate) fn book(&mut self, ready_ns: u64, frame_bytes: usize) {
        let wire_bytes = (frame_bytes.max(MIN_FRAME_BYTES) + FRAMING_BYTES) as u128;
        self.free_ps =
            self.free_ps.max(u128::from(ready_ns) * PS_PER_NS) + wire_bytes * PS_PER_BYTE;
    }

    /// Queues a frame, and returns when it will have left. `None` if the queue is full.
    pub(crate) fn enqueue(&mut self, now_ns: u64, frame_bytes: usize) -> Option<u64> {
        let mut with_frame = *self;
        with_frame.book(now_ns, frame_bytes);
        let backlog_ps = with_frame.free_ps - u128::from(now_ns) * PS_PER_NS;
        (backlog_ps <= QUEUE_BYTES * PS_PER_BYTE).then(|| {
            *self = with_frame;
            self.free_ns()
        })
    }
}

/// Spare buffers, so that a steady stream of frames allocates nothing.
#[derive(Default)]
pub(crate) struct Buffers {
    spare: Vec<Vec<u8>>,
}

impl Buffers {
    pub(crate) fn copy_of(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.extend_from_slice(bytes);
        buffer
    }

    pub(crate) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() < MAX_SPARE_BUFFERS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}
