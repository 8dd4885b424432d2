//! A host that posts whatever it is told to, and keeps account of what it has granted and posted.

use std::collections::VecDeque;

use uenic_firmware::hosted::Heap;
use uenic_firmware::{Firmware, Instant, Profile};
use uenic_firmware_iface::admin::{self, AdminStatus, BODY_BYTES, Command, Opcode, Request};
use uenic_firmware_iface::queue::{CompletionEntry, Descriptor, ENTRIES_OFFSET, Operation};
use uenic_firmware_iface::{Counters, Doorbell, Handle};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use super::memory::{ADMIN, Grant, Memory, Pending};

/// Bounds an input's time, whatever timers it has set.
const POLLS_PER_RUN: usize = 400;
const POLL_NS: u64 = 100;

pub struct Ring {
    pub endpoint: Handle,
    pub address: u64,
    doorbell: Doorbell,
    depth: u64,
    index: u32,
    /// Where the extensions start that no descriptor has followed yet.
    extended_at: Option<u32>,
    /// Each request, and where its entries start.
    pub posted: VecDeque<(u32, u32)>,
}

pub struct Bench {
    firmware: Box<Firmware<Heap>>,
    pub memory: Memory,
    /// A send queue, then its receive queue.
    pub rings: Vec<Ring>,
    commands: u32,
    requests: u32,
    mappings: u64,
}

fn arguments<C: Command + KnownLayout>(body: &mut [u8; BODY_BYTES]) -> &mut C {
    C::mut_from_prefix(body).expect("a command fits a body").0
}

fn queue_bytes<Entry>(depth_log2: u8) -> u64 {
    (ENTRIES_OFFSET + (size_of::<Entry>() << depth_log2.min(32))) as u64
}

impl Bench {
    pub fn new() -> Self {
        let (memory, profile) = (Memory::new(), Profile::for_core(256 << 10));
        let firmware = Box::new(Firmware::new(&mut Heap, &profile, Counters::default(), &memory));
        Self { firmware, memory, rings: Vec::new(), commands: 0, requests: 0, mappings: 0 }
    }

    pub fn run_for(&mut self, duration_ns: u64) {
        let end = self.memory.now + duration_ns;
        for _ in 0..POLLS_PER_RUN {
            let deadline = self.firmware.poll(&mut self.memory);
            let has_frame = self.memory.frames_waiting() > 0 && !self.firmware.holds_frame();
            let due = if has_frame || self.memory.has_news() { Instant(0) } else { deadline };
            if due > end {
                self.memory.now = self.memory.now.max(end);
                return;
            }
            self.memory.now = due.max(self.memory.now + POLL_NS);
        }
    }

    /// Gives each piece of memory a place of its own, unless it is at the end of the address space.
    fn grant(&mut self, grant: &Grant, address: &mut U64, len_bytes: u64) {
        if address.get() < 1 << 63 {
            self.mappings += 1;
            address.set(self.mappings << 40 | address.get() & 0xFFFF_FFFF);
        }
        let range = address.get()..address.get().saturating_add(len_bytes);
        self.memory.grants.push(Grant { range, ..grant.clone() });
    }

    /// Enters what the command grants, and returns which grants it ends.
    fn account(
        &mut self,
        opcode: Opcode,
        body: &mut [u8; BODY_BYTES],
    ) -> Box<dyn Fn(&Grant) -> bool> {
        let handle = Handle::read_from_prefix(body).expect("it fits").0;
        let mut grant = Grant { opcode, handle, owner: (0, 0), range: 0..0 };
        let made_by = |maker, handle| -> Box<dyn Fn(&Grant) -> bool> {
            Box::new(move |grant| (grant.opcode, grant.handle) == (maker, handle))
        };
        match opcode {
            Opcode::CreateCompletionQueue => {
                let it = arguments::<admin::CreateCompletionQueue>(body);
                grant.owner = (it.job.get(), it.process.get());
                self.grant(&grant, &mut it.address, queue_bytes::<CompletionEntry>(it.depth_log2));
            }
            Opcode::CreateEndpoint => {
                let it = arguments::<admin::CreateEndpoint>(body);
                grant.owner = (it.job.get(), it.process.get());
                let bytes =
                    [it.send_depth_log2, it.receive_depth_log2].map(queue_bytes::<Descriptor>);
                self.grant(&grant, &mut it.send_address, bytes[0]);
                self.grant(&grant, &mut it.receive_address, bytes[1]);
            }
            Opcode::RegisterRegion => {
                let it = arguments::<admin::RegisterRegion>(body);
                grant.owner = (it.job.get(), it.process.get());
                self.grant(&grant, &mut it.address, it.len_bytes.get());
            }
            Opcode::StartTap => {
                let it = arguments::<admin::StartTap>(body);
                grant.handle = Handle::new(it.tap.into(), 0);
                self.grant(
                    &grant,
                    &mut it.address,
                    u64::from(it.slot_bytes.get()) << it.slots_log2.min(32),
                );
            }
            Opcode::DestroyCompletionQueue => {
                return made_by(Opcode::CreateCompletionQueue, handle);
            }
            Opcode::DestroyEndpoint => return made_by(Opcode::CreateEndpoint, handle),
            Opcode::DeregisterRegion => return made_by(Opcode::RegisterRegion, handle),
            Opcode::StopTap => return made_by(Opcode::StartTap, Handle::new(body[0].into(), 0)),
            Opcode::DestroyJob | Opcode::DestroyProcess => {
                let admin::DestroyProcess { job, process } = *arguments(body);
                return Box::new(move |&Grant { owner, .. }| {
                    let is_named = opcode == Opcode::DestroyJob || owner.1 == process.get();
                    owner.0 == job.get() && owner.1 != 0 && is_named
                });
            }
            _ => {}
        }
        Box::new(|_| false)
    }

    pub fn command<C: Command>(&mut self, command: C) -> AdminStatus {
        let mut body = [0; BODY_BYTES];
        command.write_to_prefix(&mut body).expect("a command fits a body");
        self.request(C::OPCODE as u8, body)
    }

    pub fn request(&mut self, code: u8, mut body: [u8; BODY_BYTES]) -> AdminStatus {
        let (opcode, grants_before) = (Opcode::from_code(code), self.memory.grants.len());
        let revokes = self.account(opcode.unwrap_or(Opcode::QueryDevice), &mut body);
        self.memory.pending = Some(Pending { grants_before, revokes });
        let request =
            Request { opcode: code, reserved: 0, id: (self.commands as u16).into(), body };
        let slot = self.commands as usize % (1 << admin::DEPTH_LOG2);
        self.commands += 1;
        let offset = ENTRIES_OFFSET + slot * size_of::<Request>();
        self.memory.write(ADMIN + offset as u64, request.as_bytes());
        self.memory.write(ADMIN, &self.commands.to_le_bytes());
        self.memory.doorbells.push_back(Doorbell::Admin.number());
        self.memory.is_dma_stalled = false;
        self.run_for(0);
        let reply = self.memory.reply.take().expect("a command has no reply");
        assert_eq!(reply.id, request.id);
        let status = AdminStatus::from_code(reply.status).expect("a reply has a known status");
        if status == AdminStatus::Ok {
            self.follow(opcode.expect("an unknown command is refused"), &mut body, grants_before);
        }
        status
    }

    /// Takes note of a command that has succeeded.
    fn follow(&mut self, opcode: Opcode, body: &mut [u8; BODY_BYTES], grants_before: usize) {
        let Memory { grants, is_orderly, .. } = &mut self.memory;
        for (nth, new) in grants.iter().enumerate().skip(grants_before) {
            let overlaps =
                |old: &Grant| old.range.start < new.range.end && new.range.start < old.range.end;
            *is_orderly &= !grants[..nth].iter().any(overlaps);
        }
        let is_live = |ring: &Ring| grants.iter().any(|grant| grant.range.start == ring.address);
        self.rings.retain(is_live);
        if opcode == Opcode::ResumeEndpoint {
            let it = *arguments::<admin::ResumeEndpoint>(body);
            let rings = self.rings.iter_mut().filter(|ring| ring.endpoint == it.handle);
            for (ring, index) in rings.zip([it.send_index, it.receive_index]) {
                (ring.index, ring.extended_at) = (index.get(), None);
                ring.posted.clear();
            }
        } else if opcode == Opcode::CreateEndpoint {
            let it = *arguments::<admin::CreateEndpoint>(body);
            let slot = it.handle.index();
            // The host then says which entries count as taken, and may say anything.
            self.memory.is_orderly &= !admin::EndpointFlags(it.flags).is_parked();
            for (address, depth_log2, doorbell) in [
                (it.send_address, it.send_depth_log2, Doorbell::Send(slot)),
                (it.receive_address, it.receive_depth_log2, Doorbell::Receive(slot)),
            ] {
                let (endpoint, address, depth) = (it.handle, address.get(), 1 << depth_log2);
                let (index, extended_at, posted) = Default::default();
                self.memory.write(address, &[0; 4]);
                self.rings.push(Ring {
                    endpoint,
                    address,
                    doorbell,
                    depth,
                    index,
                    extended_at,
                    posted,
                });
            }
        }
    }

    /// Numbers the request itself. Does nothing if the ring is full.
    pub fn post(&mut self, nth: usize, mut entry: Descriptor, rings: bool) {
        let Some(ring) = self.rings.get_mut(nth) else { return };
        ring.posted.retain(|(request, _)| self.memory.outstanding.contains(request));
        let oldest = ring.posted.front().map(|&(_, start)| start).or(ring.extended_at);
        if u64::from(ring.index.wrapping_sub(oldest.unwrap_or(ring.index))) >= ring.depth {
            return;
        }
        let start = ring.extended_at.take().unwrap_or(ring.index);
        if entry.operation == Operation::Extend as u8 && nth.is_multiple_of(2) {
            ring.extended_at = Some(start);
        } else {
            self.requests += 1;
            entry.request = self.requests.into();
            self.memory.outstanding.insert(self.requests);
            ring.posted.push_back((self.requests, start));
        }
        let offset = u64::from(ring.index) % ring.depth * size_of::<Descriptor>() as u64;
        ring.index = ring.index.wrapping_add(1);
        self.memory.write(ring.address + ENTRIES_OFFSET as u64 + offset, entry.as_bytes());
        self.memory.write(ring.address, &ring.index.to_le_bytes());
        self.memory.doorbells.push_back(ring.doorbell.number());
        if rings {
            self.run_for(0);
        }
    }
}
