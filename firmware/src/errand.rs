//! Reading host memory on behalf of the oldest frame, which is held back meanwhile.
//!
//! The frame is handled afresh at each poll, and gets a little further each time.

use uenic_firmware_iface::admin::FENCE_OFFSET;
use uenic_firmware_iface::queue::NOTICES_TAKEN_OFFSET;
use uenic_transport::atomic::Arithmetic;
use uenic_transport::receiver::{Denial, SmallData};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::ses::ReturnCode;

use crate::datapath::{HostSpan, PUBLISH_BYTES};
use crate::host::Fetch;
use crate::inbox::Endpoints;
use crate::objects::Endpoint;
use crate::{Datapath, Station};

/// How much of an atomic is done at a time.
pub(crate) const CHUNK_BYTES: usize = PUBLISH_BYTES;
/// The most fetches that an errand has under way. Queues leave it as many slots.
pub(crate) const FETCHES: usize = 2;
/// How long one look at a tenant's full completion queue answers for later frames too. Otherwise
/// each of a flood would keep its neighbours' frames waiting for the bus.
const FULL_LASTS_NS: u32 = 20_000;

/// How far the oldest frame has got.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Idle,
    /// It wants one look at some bytes.
    Looking,
    /// An atomic is under way.
    Working,
    /// The atomic is done, and has only to land.
    Settling,
}

/// Which of an errand's buffers a fetch is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Memory,
    Operands,
}

#[repr(C, align(4))]
struct Chunk([u8; CHUNK_BYTES]);

impl Default for Chunk {
    fn default() -> Self {
        Self([0; _])
    }
}

#[derive(Default)]
pub(crate) struct Errand {
    pub(crate) stage: Stage,
    /// The frame needs room to transmit.
    pub(crate) awaits_room: bool,
    /// The [sleeps](crate::work_queue::WorkQueue::sleeps) of the receive queue that it waits for,
    /// when it began to.
    pub(crate) sleeps_before: Option<u32>,
    /// How much more has gone in answers to RUDI reads of tenants' memory than the sender has sent
    /// meanwhile. They have no context, and so take no turns.
    pub(crate) answers_ahead_bytes: u32,
    /// These may be left from an earlier frame, which was refused midway.
    fetches: u8,
    /// What the stage is about. The host may replace a region or queue between two polls.
    address: u64,
    pub(crate) done_bytes: usize,
    /// An atomic's first element as it was, in network order.
    pub(crate) result: SmallData,
    memory: Chunk,
    operands: Chunk,
}

impl Errand {
    /// The frame has gone.
    #[inline(always)]
    pub(crate) fn end(&mut self) {
        (self.stage, self.awaits_room, self.sleeps_before) = (Stage::Idle, false, None);
    }

    pub(crate) fn begin(&mut self, stage: Stage, address: u64) {
        (self.stage, self.address, self.done_bytes) = (stage, address, 0);
    }

    pub(crate) fn is_at(&self, stage: Stage, address: u64) -> bool {
        (self.stage, self.address) == (stage, address)
    }

    /// Takes the oldest fetch, which is one of its own, if that has finished.
    #[inline(never)]
    pub(crate) fn take_fetched(
        &mut self,
        purpose: Purpose,
        len_bytes: usize,
        datapath: &mut impl Datapath,
    ) -> bool {
        let into = match purpose {
            Purpose::Memory => &mut self.memory,
            Purpose::Operands => &mut self.operands,
        };
        let is_done = datapath.take_fetched(&mut into.0[..len_bytes]);
        self.fetches -= u8::from(is_done);
        is_done
    }

    /// Applies an atomic of `len_bytes` to the chunk that has been fetched.
    pub(crate) fn change_chunk(
        &mut self,
        arithmetic: Arithmetic,
        len_bytes: usize,
        datapath: &mut impl Datapath,
    ) {
        let chunk = &mut self.memory.0[..CHUNK_BYTES.min(len_bytes - self.done_bytes)];
        let first = &chunk[..arithmetic.element_bytes()];
        self.result.len_bytes = first.len() as u8;
        self.result.bytes.iter_mut().zip(first.iter().rev()).for_each(|(to, from)| *to = *from);
        // What has not changed is not written, which would undo a store by the host.
        if arithmetic.apply(chunk, &self.operands.0) {
            datapath.publish(self.address + self.done_bytes as u64, chunk);
        }
        self.done_bytes += chunk.len();
    }
}

impl<S: Storage> Station<S> {
    pub(crate) fn await_errand(&self) -> Result<(), Denial> {
        if self.errand.fetches == 0 { Ok(()) } else { Err(Denial::Undecided) }
    }

    /// Has later fetches wait for all earlier DMA.
    pub(crate) fn fence(&self, datapath: &mut impl Datapath) {
        datapath.publish(self.admin_address + FENCE_OFFSET as u64, &[0; size_of::<u32>()]);
    }

    pub(crate) fn fetch_memory(
        &mut self,
        address: u64,
        len_bytes: usize,
        datapath: &mut impl Datapath,
    ) {
        self.fetch_for(Purpose::Memory, address, len_bytes, datapath);
    }

    pub(crate) fn fetch_operands(
        &mut self,
        address: u64,
        len_bytes: usize,
        datapath: &mut impl Datapath,
    ) {
        self.fetch_for(Purpose::Operands, address, len_bytes, datapath);
    }

    #[inline(never)]
    fn fetch_for(
        &mut self,
        purpose: Purpose,
        address: u64,
        len_bytes: usize,
        datapath: &mut impl Datapath,
    ) {
        datapath.fetch(HostSpan { address, len_bytes: len_bytes as u32 });
        self.fetches.push(Fetch::for_errand(purpose, len_bytes));
        self.errand.fetches += 1;
    }
}

impl<S: Storage, D: Datapath> Endpoints<'_, S, D> {
    /// Some bytes of host memory, read after the frame arrived; if `is_fenced`, after earlier DMA too.
    pub(crate) fn look(
        &mut self,
        id: Id<Endpoint>,
        address: u64,
        len_bytes: usize,
        is_fenced: bool,
    ) -> Result<&[u8], Denial> {
        let station = &mut *self.station;
        station.may_wait(id, self.datapath)?;
        station.await_errand()?;
        if station.errand.is_at(Stage::Looking, address) {
            return Ok(&station.errand.memory.0[..len_bytes]);
        }
        if is_fenced {
            station.fence(self.datapath);
        }
        station.errand.begin(Stage::Looking, address);
        station.fetch_memory(address, len_bytes, self.datapath);
        Err(Denial::Undecided)
    }

    /// Keeps a place for a notice in an endpoint's completion queue, or has the peer wait.
    pub(crate) fn promise_notice(&mut self, id: Id<Endpoint>) -> Result<(), Denial> {
        let queue = self.station.objects.queue_of(id);
        if queue.promise_notice() {
            return Ok(());
        }
        if self.datapath.now() < queue.full_until {
            return Err(ReturnCode::NO_MATCH.into());
        }
        let address = queue.address + NOTICES_TAKEN_OFFSET as u64;
        let taken = self.look(id, address, size_of::<u32>(), false)?;
        let taken = taken.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes));
        let queue = self.station.objects.queue_of(id);
        queue.notices_taken = taken;
        if queue.promise_notice() {
            return Ok(());
        }
        if queue.owner.tenant().is_some() {
            queue.full_until = self.datapath.now().after(FULL_LASTS_NS);
        }
        Err(ReturnCode::NO_MATCH.into())
    }
}
