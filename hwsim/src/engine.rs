//! The DMA engine and the packet buffers: work that the firmware has queued, done when it is due.

use std::collections::VecDeque;

use uenic_firmware::datapath::{Egress, Frame, HostSpan, PUBLISH_BYTES};

use crate::fabric::Fabric;
use crate::hardware::Hardware;
use crate::iommu::Refused;
use crate::link::{Link, MIN_FRAME_BYTES};
use crate::port::trailer_bytes;

pub(crate) const RECEIVE_BUFFER_BYTES: usize = 1 << 20;
/// With this much queued, the firmware is offered no frame and no room to transmit.
const BUSY_JOBS: usize = 1024;
/// With this much queued, the firmware's core stalls.
const FULL_JOBS: usize = 8 * BUSY_JOBS;

/// What a step of the simulation did that a host may be waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct News {
    /// A card wrote a completion or an index to host memory.
    pub published: bool,
    /// A card raised an interrupt.
    pub interrupted: bool,
}

pub(crate) enum Job {
    Fetch(HostSpan),
    Publish {
        address: u64,
        bytes: [u8; PUBLISH_BYTES],
        len_bytes: usize,
    },
    Interrupt(u16),
    /// From the oldest frame in the buffer; the `Release` of each older one is queued before it.
    Place {
        offset_bytes: usize,
        to: HostSpan,
    },
    Release,
    Transmit {
        head: Vec<u8>,
        payload: HostSpan,
        egress: Egress,
    },
    Reply {
        head: Vec<u8>,
        egress: Egress,
    },
}

impl Job {
    fn needs_bus(&self) -> bool {
        match self {
            Self::Release | Self::Reply { .. } => false,
            Self::Transmit { payload, .. } => payload.len_bytes > 0,
            _ => true,
        }
    }
}

pub(crate) struct Received {
    pub(crate) frame: Vec<u8>,
    /// What the firmware is told of it.
    pub(crate) seen: Frame,
}

/// When the last queued job of each kind is due.
#[derive(Default)]
pub(crate) struct Horizon {
    pub(crate) fetch_ns: u64,
    pub(crate) publish_ns: u64,
    pub(crate) interrupt_ns: u64,
    pub(crate) place_ns: u64,
    pub(crate) transmit_ns: u64,
}

/// All that a reset empties.
#[derive(Default)]
pub(crate) struct Engine {
    /// By due time; jobs due together are in the order they were queued.
    jobs: VecDeque<(u64, Job)>,
    pub(crate) horizon: Horizon,
    pub(crate) fetched: VecDeque<Vec<u8>>,
    pub(crate) received: VecDeque<Received>,
    /// How many of `received` the firmware has let go.
    pub(crate) released: usize,
    pub(crate) received_bytes: usize,
    /// Each frame for the wire is also copied to `received`.
    pub(crate) mirrors: bool,
    /// The wire as it will be once all that is queued has been read from the host.
    pub(crate) bookings: Link,
    /// The firmware has something new to look at.
    pub(crate) has_news: bool,
    /// The firmware was refused a transmission, and must be polled when the wire has room.
    pub(crate) awaits_wire: bool,
    /// The firmware was refused something because the engine was busy.
    awaits_jobs: bool,
}

impl Engine {
    pub(crate) fn queue(&mut self, due_ns: u64, job: Job) {
        let at = self.jobs.partition_point(|&(other_ns, _)| other_ns <= due_ns);
        self.jobs.insert(at, (due_ns, job));
    }

    /// Whether to refuse the firmware new work. If so, it gets news when that ends.
    pub(crate) fn pushes_back(&mut self) -> bool {
        self.awaits_jobs |= self.is_busy();
        self.is_busy()
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.jobs.len() >= BUSY_JOBS
    }

    pub(crate) fn is_full(&self) -> bool {
        self.jobs.len() >= FULL_JOBS
    }

    /// The oldest that the firmware has not let go.
    pub(crate) fn oldest_frame(&self) -> Option<&Received> {
        self.received.get(self.released)
    }

    pub(crate) fn has_room_for(&self, frame: &[u8]) -> bool {
        self.received_bytes + buffer_share(frame) <= RECEIVE_BUFFER_BYTES
    }

    pub(crate) fn buffer(&mut self, frame: Vec<u8>, seen: Frame) {
        self.received_bytes += buffer_share(&frame);
        let seen = Frame { len_bytes: frame.len(), ..seen };
        self.received.push_back(Received { frame, seen });
        self.has_news = true;
    }

    pub(crate) fn free_oldest_frame(&mut self, fabric: &mut Fabric) {
        if let Some(Received { frame, .. }) = self.received.pop_front() {
            self.released -= 1;
            self.received_bytes -= buffer_share(&frame);
            fabric.buffers.recycle(frame);
        }
    }
}

fn buffer_share(frame: &[u8]) -> usize {
    frame.len().max(MIN_FRAME_BYTES)
}

impl Hardware {
    /// Without bus mastering the engine waits at the first job that needs it. Skipping that job
    /// would let an ACK report data that never landed.
    pub(crate) fn next_job_ns(&self) -> Option<u64> {
        let (due_ns, job) = self.engine.jobs.front()?;
        (self.host.bus_master || !job.needs_bus()).then_some(*due_ns)
    }

    pub(crate) fn finish_due_jobs(
        &mut self,
        now_ns: u64,
        fabric: &mut Fabric,
        news: &mut News,
    ) -> Result<(), Refused> {
        while self.next_job_ns().is_some_and(|due_ns| due_ns <= now_ns)
            && !self.is_struck_first()
            && let Some((_, job)) = self.engine.jobs.pop_front()
        {
            self.finish(job, now_ns, fabric, news)?;
        }
        if self.engine.awaits_jobs && !self.engine.is_busy() {
            self.engine.awaits_jobs = false;
            self.engine.has_news = true;
        }
        Ok(())
    }

    /// Whether a fault strikes before the next job.
    fn is_struck_first(&mut self) -> bool {
        let needs_bus = self.engine.jobs.front().is_some_and(|(_, job)| job.needs_bus());
        self.strikes.has_fired() || needs_bus && self.strikes.fires_at_dma()
    }

    fn finish(
        &mut self,
        job: Job,
        now_ns: u64,
        fabric: &mut Fabric,
        news: &mut News,
    ) -> Result<(), Refused> {
        match job {
            Job::Fetch(from) => {
                let mut bytes = fabric.buffers.copy_of(&[]);
                self.append_from_host(&mut bytes, from)?;
                self.engine.fetched.push_back(bytes);
                self.engine.has_news = true;
            }
            Job::Publish { address, bytes, len_bytes } => {
                self.host.iommu.publish(address, &bytes[..len_bytes])?;
                news.published = true;
            }
            Job::Interrupt(vector) => news.interrupted |= self.host.raise(vector),
            Job::Place { offset_bytes, to } => {
                let bytes = &self.engine.received[0].frame[offset_bytes..];
                self.host.iommu.write(to.address, &bytes[..to.len_bytes as usize])?;
            }
            Job::Release => self.engine.free_oldest_frame(fabric),
            Job::Transmit { mut head, payload, egress } => {
                self.append_from_host(&mut head, payload)?;
                self.emit(head, egress, now_ns, fabric);
            }
            Job::Reply { head, egress } => {
                self.engine.bookings.book(now_ns, head.len() + trailer_bytes(egress));
                self.emit(head, egress, now_ns, fabric);
            }
        }
        Ok(())
    }

    fn append_from_host(&self, bytes: &mut Vec<u8>, from: HostSpan) -> Result<(), Refused> {
        self.host.iommu.append(from.address, from.len_bytes as usize, bytes)
    }
}
