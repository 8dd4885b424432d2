//! What peers do with the host's memory: the checks, and the work of reads and atomics.

use uenic_firmware_iface::admin::{FENCE_OFFSET, Rights, SCRATCH_OFFSET};
use uenic_transport::atomic::{Arithmetic, TWO_OPERANDS_BYTES};
use uenic_transport::receiver::{Denial, Incoming, SmallData};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::ses::{Atomic, Opcode, ReturnCode};
use uenic_transport::{Mode, Service};

use crate::Datapath;
use crate::errand::{CHUNK_BYTES, Stage};
use crate::inbox::Endpoints;
use crate::objects::{Endpoint, Kind, Work};

/// The most operands in one packet, which the scratch area holds.
const MAX_OPERANDS_BYTES: u32 = 8192;
/// How far answers to RUDI reads may get ahead of all else that waits for the wire.
const ANSWERS_AHEAD_BYTES: u32 = 32 << 10;

fn right(set: impl FnOnce(&mut Rights, bool)) -> Rights {
    let mut rights = Rights::default();
    set(&mut rights, true);
    rights
}

/// How much memory an atomic's whole message works on.
fn atomic_extent(arithmetic: Arithmetic, incoming: &Incoming) -> Result<u32, ReturnCode> {
    let (request, operand_bytes) = (&incoming.request, incoming.payload.len_bytes);
    let element_bytes = arithmetic.element_bytes() as u32;
    let is_fetching = request.opcode == Opcode::FETCHING_ATOMIC;
    let (extent, is_sound) = if arithmetic.has_two_operands() {
        (element_bytes, incoming.is_whole() && operand_bytes as usize == TWO_OPERANDS_BYTES)
    } else if is_fetching {
        let has_operand = operand_bytes == element_bytes || !arithmetic.modifies();
        (
            element_bytes,
            incoming.is_whole() && request.message_bytes == element_bytes && has_operand,
        )
    } else {
        let end = request.offset_bytes().checked_add(operand_bytes);
        let is_inside = end.is_some_and(|end| end <= request.message_bytes);
        let sizes = request.offset_bytes() | operand_bytes | request.message_bytes;
        let fits = is_inside && operand_bytes <= MAX_OPERANDS_BYTES;
        (request.message_bytes, fits && sizes.is_multiple_of(element_bytes))
    };
    match is_sound {
        _ if !(is_fetching || arithmetic.modifies()) => Err(ReturnCode::ATOMIC_UNSUPPORTED_OP),
        true => Ok(extent),
        false => Err(ReturnCode::ATOMIC_UNSUPPORTED_SIZE),
    }
}

impl<S: Storage, D: Datapath> Endpoints<'_, S, D> {
    /// Checks all of a request's range, so that a bad one touches nothing.
    fn memory_for(
        &self,
        id: Id<Endpoint>,
        incoming: &Incoming,
        (mut needed, len_bytes): (Rights, u32),
        kind: Kind,
    ) -> Result<Work, ReturnCode> {
        let (objects, request) = (&self.station.objects, &incoming.request);
        let service = Service::of(request);
        if service == Service::Srd && !self.sender.holds_peer(incoming.origin.peer) {
            return Err(ReturnCode::UNKNOWN_PEER);
        }
        let key = service.memory_key(request);
        let Endpoint { job, owner, .. } = objects.endpoints[id];
        let found = key.and_then(|key| objects.find_exposed(owner, key));
        let region_id = found.ok_or(ReturnCode::BAD_MEMORY_KEY)?;
        let region = &objects.regions[region_id];
        needed.set_idempotent(incoming.mode == Mode::Rudi);
        let end = request.buffer_offset.checked_add(len_bytes.into());
        if request.job != job && !region.rights.any_job() {
            Err(ReturnCode::BAD_JOB)
        } else if needed.0 & !region.rights.0 != 0 {
            Err(ReturnCode::PERMISSION_VIOLATION)
        } else if end.is_none_or(|end| end > region.len_bytes) {
            Err(ReturnCode::BAD_ADDRESS)
        } else {
            let address = region.address + request.buffer_offset;
            Ok(Work {
                address,
                len_bytes,
                endpoint: id,
                region: region_id,
                kind,
                ..Work::default()
            })
        }
    }

    pub(crate) fn claim_write(
        &self,
        id: Id<Endpoint>,
        incoming: &Incoming,
    ) -> Result<Work, Denial> {
        let wanted = (right(Rights::set_write), incoming.request.message_bytes);
        Ok(self.memory_for(id, incoming, wanted, Kind::RemoteWrite)?)
    }

    fn readable(&self, id: Id<Endpoint>, incoming: &Incoming) -> Result<Work, ReturnCode> {
        let wanted = (right(Rights::set_read), incoming.request.message_bytes);
        self.memory_for(id, incoming, wanted, Kind::RemoteRead)
    }

    pub(crate) fn claim_read(
        &mut self,
        id: Id<Endpoint>,
        incoming: &Incoming,
    ) -> Result<Work, Denial> {
        let memory = self.readable(id, incoming)?;
        let is_ahead = self.station.errand.answers_ahead_bytes > ANSWERS_AHEAD_BYTES;
        match incoming.mode {
            // Sending is not fenced, so it could pass an earlier write of the same flow.
            Mode::Rod if incoming.request.is_first() => {
                self.look(
                    id,
                    self.station.admin_address + FENCE_OFFSET as u64,
                    size_of::<u32>(),
                    true,
                )?;
            }
            // Its answer is kept nowhere, so it waits here for the wire.
            Mode::Rudi
                if is_ahead && self.sender.may_transmit() || !self.datapath.can_transmit() =>
            {
                self.station.errand.awaits_room = true;
                return Err(Denial::Undecided);
            }
            _ => {}
        }
        Ok(memory)
    }

    pub(crate) fn serve_small_read(&mut self, incoming: &Incoming) -> Result<SmallData, Denial> {
        let id = self.endpoint_for(incoming)?;
        let Work { address, len_bytes, .. } = self.readable(id, incoming)?;
        let (mut data, len) = (SmallData::default(), len_bytes as usize);
        if len > 0 {
            data.bytes[..len].copy_from_slice(self.look(
                id,
                address,
                len,
                incoming.mode == Mode::Rod,
            )?);
            data.len_bytes = len as u8;
        }
        self.station.counters.read_resp_bytes += u64::from(len_bytes);
        self.station.count_remote(id, true, self.datapath);
        Ok(data)
    }

    /// The operands go through host memory, as the firmware sees only the start of a frame. Then
    /// each chunk is fetched with them, changed and written back. No other frame is handled meanwhile.
    #[inline(never)]
    pub(crate) fn serve_atomic(
        &mut self,
        atomic: Atomic,
        incoming: &Incoming,
    ) -> Result<SmallData, Denial> {
        self.station.await_errand()?;
        if self.station.errand.stage == Stage::Settling {
            return Ok(self.station.errand.result);
        }
        let (request, id) = (&incoming.request, self.endpoint_for(incoming)?);
        let (arithmetic, is_fetching) =
            (Arithmetic::of(atomic)?, request.opcode == Opcode::FETCHING_ATOMIC);
        let (extent, element_bytes) =
            (atomic_extent(arithmetic, incoming)?, arithmetic.element_bytes());
        let mut needed = Rights::default();
        needed.set_atomic(arithmetic.modifies());
        needed.set_read(is_fetching);
        let memory = self.memory_for(id, incoming, (needed, extent), Kind::RemoteWrite)?;
        let address = memory.address + u64::from(request.offset_bytes());
        if !(address as usize).is_multiple_of(element_bytes) {
            return Err(ReturnCode::ATOMIC_UNALIGNED.into());
        }
        let is_single = is_fetching || arithmetic.has_two_operands();
        let len_bytes = if is_single { element_bytes } else { incoming.payload.len_bytes as usize };

        let (station, datapath) = (&mut *self.station, &mut *self.datapath);
        station.may_wait(id, datapath)?;
        let scratch = station.admin_address + SCRATCH_OFFSET as u64;
        if station.errand.is_at(Stage::Working, address) {
            station.errand.change_chunk(arithmetic, len_bytes, datapath);
        } else {
            if arithmetic.modifies() {
                station.place(scratch, incoming.payload, datapath);
            }
            station.fence(datapath);
            station.errand.begin(Stage::Working, address);
        }
        let done_bytes = station.errand.done_bytes;
        if done_bytes < len_bytes {
            let chunk_bytes = CHUNK_BYTES.min(len_bytes - done_bytes);
            let operand_bytes =
                if arithmetic.has_two_operands() { TWO_OPERANDS_BYTES } else { chunk_bytes };
            station.fetch_operands(scratch + done_bytes as u64, operand_bytes, datapath);
            station.fetch_memory(address + done_bytes as u64, chunk_bytes, datapath);
            return Err(Denial::Undecided);
        }
        if request.last {
            station.counters.atomic_recv_wrs += 1;
            if arithmetic.modifies() {
                station.objects.count_change(memory.region);
            }
            station.count_remote(id, is_fetching, datapath);
        }
        if incoming.mode != Mode::Rod {
            return Ok(station.errand.result);
        }
        // Placing is not fenced, so a later write of the same flow could pass this one.
        station.fetch_memory(
            station.admin_address + FENCE_OFFSET as u64,
            size_of::<u32>(),
            datapath,
        );
        station.errand.stage = Stage::Settling;
        Err(Denial::Undecided)
    }
}
