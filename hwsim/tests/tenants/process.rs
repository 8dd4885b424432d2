//! A tenant's process: what the owner makes for it, and what it does with its rings.

use std::net::IpAddr;
use std::sync::Arc;

use uenic_firmware::iface::admin::{self, AdminStatus, EndpointState, Service};
use uenic_firmware::iface::queue::{
    CompletionControl, CompletionEntry, Descriptor, ENTRIES_OFFSET, Extension, Operation, phase_at,
};
use uenic_firmware::iface::{Doorbell, Handle, Status};
use uenic_hwsim::{CardId, World};
use uenic_regs::doorbell;
use zerocopy::FromZeros;

use crate::rig::{MILLISECOND, Memory, Rig, octets};

pub const DEPTH_LOG2: u8 = 11;
pub const REGION_BYTES: usize = 128 << 10;
/// What every process calls its region, which peers may read, write and change.
pub const KEY: u32 = 7;
const COMPLETIONS_LOG2: u8 = 13;
/// In a request: it is to be posted again when it completes. Its low bits are its endpoint's index.
const REPEATED_SEND: u32 = 1 << 30;
const REPEATED_RECEIVE: u32 = 1 << 31;

pub struct Ring {
    pub memory: Arc<Memory>,
    pub bell: Doorbell,
    pub index: u32,
    /// The entries that make up one operation of its stream.
    repeated: Vec<Descriptor>,
}

impl Ring {
    pub fn push(&mut self, descriptor: &Descriptor) {
        let slot = (self.index % (1 << DEPTH_LOG2)) as usize;
        self.memory.put(ENTRIES_OFFSET + slot * size_of::<Descriptor>(), descriptor);
        self.index = self.index.wrapping_add(1);
    }

    pub fn publish(&self, card: CardId, world: &mut World) {
        self.memory.put(0, &self.index.to_le());
        world.write32(card, doorbell::RING_OFFSET, self.bell.number().into());
    }

    fn repeat(&mut self) {
        (0..self.repeated.len()).for_each(|nth| self.push(&{ self.repeated[nth] }));
    }
}

pub struct Endpoint {
    pub handle: Handle,
    pub sends: Ring,
    pub receives: Ring,
}

pub struct Process {
    pub card: CardId,
    pub job: u32,
    /// Also its PID.
    pub number: u16,
    pub data: Arc<Memory>,
    pub region: Handle,
    pub queue: Handle,
    pub completions: Arc<Memory>,
    pub endpoints: Vec<Endpoint>,
    pub is_polling: bool,
    pub streamed_bytes: u64,
    /// Of all but the successes of its streams.
    pub statuses: Vec<Status>,
    completed: u32,
}

impl Process {
    pub fn poll(&mut self, world: &mut World) {
        let mut moved = Vec::new();
        while self.is_polling {
            let slot = (self.completed % (1 << COMPLETIONS_LOG2)) as usize;
            let entry: CompletionEntry =
                self.completions.get(ENTRIES_OFFSET + slot * size_of::<CompletionEntry>());
            let (control, request) =
                (CompletionControl(entry.tail.control.get()), entry.tail.request.get());
            if control.phase() != phase_at(self.completed, COMPLETIONS_LOG2) {
                break;
            }
            self.completed += 1;
            let status = Status::from_code(control.status()).unwrap();
            if status != Status::Ok || request < REPEATED_SEND {
                self.statuses.push(status);
                continue;
            }
            let ring = self.ring_of(request);
            ring.repeat();
            let len_bytes = ring.repeated.last().unwrap().len_bytes.get();
            self.streamed_bytes += if request < REPEATED_RECEIVE { len_bytes.into() } else { 0 };
            moved.push(request);
        }
        moved.sort_unstable();
        moved.dedup();
        let card = self.card;
        moved.into_iter().for_each(|request| self.ring_of(request).publish(card, world));
    }

    fn ring_of(&mut self, request: u32) -> &mut Ring {
        let endpoint = &mut self.endpoints[usize::from(request as u16)];
        if request < REPEATED_RECEIVE { &mut endpoint.sends } else { &mut endpoint.receives }
    }

    /// The entries for an operation on the start of its region, and of the peer's.
    pub fn entries(&self, operation: Operation, to: Handle, len_bytes: u32) -> Vec<Descriptor> {
        let descriptor = Descriptor {
            region: self.region,
            len_bytes: len_bytes.into(),
            address_handle: to,
            operation: operation as u8,
            ..FromZeros::new_zeroed()
        };
        match operation {
            Operation::Send | Operation::Receive => vec![descriptor],
            _ => vec![extension(KEY), descriptor],
        }
    }
}

pub fn extension(key: u32) -> Descriptor {
    let (key, operation) = (u64::from(key).into(), Operation::Extend as u8);
    zerocopy::transmute!(Extension { key, operation, ..Extension::default() })
}

impl Rig {
    /// Makes an object in the first slot that is free.
    pub fn create<C: admin::Command>(
        &mut self,
        card: CardId,
        command: impl Fn(Handle) -> C,
    ) -> Handle {
        let is_made = |&handle: &Handle| match self.ask(card, &command(handle)) {
            Err(AdminStatus::IllegalParameter) => false,
            outcome => outcome.map(|_| true).unwrap(),
        };
        (0..256).map(|slot| Handle::new(slot, 1)).find(is_made).unwrap()
    }

    /// Starts a process, with a region that is full of its job's number, and endpoints from index 0 up.
    pub fn spawn(
        &mut self,
        card: CardId,
        (job, number): (u32, u16),
        services: &[Service],
    ) -> usize {
        let data = self.map(card, REGION_BYTES);
        data.put(0, &[job as u8; REGION_BYTES]);
        let completions_bytes = size_of::<CompletionEntry>() << COMPLETIONS_LOG2;
        let completions = self.map(card, ENTRIES_OFFSET + completions_bytes);
        let queue = self.create(card, |handle| admin::CreateCompletionQueue {
            handle,
            address: completions.iova.into(),
            depth_log2: COMPLETIONS_LOG2,
            notices: 4.into(),
            job: job.into(),
            process: number.into(),
            ..FromZeros::new_zeroed()
        });
        let region = self.create(card, |handle| admin::RegisterRegion {
            handle,
            job: job.into(),
            address: data.iova.into(),
            len_bytes: (REGION_BYTES as u64).into(),
            key: KEY.into(),
            rights: 0b1111,
            process: number.into(),
            ..FromZeros::new_zeroed()
        });
        self.processes.push(Process {
            card,
            job,
            number,
            data,
            region,
            queue,
            completions,
            endpoints: Vec::new(),
            is_polling: true,
            streamed_bytes: 0,
            statuses: Vec::new(),
            completed: 0,
        });
        let process = self.processes.len() - 1;
        services.iter().for_each(|&service| self.add_endpoint(process, service, 0, DEPTH_LOG2));
        process
    }

    /// A ring of another depth than the usual one can only be left empty, which is garbage.
    pub fn add_endpoint(&mut self, process: usize, service: Service, flags: u8, depth_log2: u8) {
        let Process { card, job, number, queue, .. } = self.processes[process];
        let index = self.processes[process].endpoints.len() as u16;
        let [sends, receives] = [(); 2]
            .map(|()| self.map(card, ENTRIES_OFFSET + (size_of::<Descriptor>() << depth_log2)));
        let handle = self.create(card, |handle| admin::CreateEndpoint {
            handle,
            completion_queue: queue,
            send_address: sends.iova.into(),
            receive_address: receives.iova.into(),
            job: job.into(),
            pid: number.into(),
            index: index.into(),
            service: service as u8,
            send_depth_log2: depth_log2,
            receive_depth_log2: depth_log2,
            not_ready_retries: admin::RETRY_FOREVER,
            flags,
            process: number.into(),
            ..FromZeros::new_zeroed()
        });
        if service == Service::Srd {
            use EndpointState::*;
            for state in [Init, ReadyToReceive, ReadyToSend] {
                self.modify(card, handle, state);
            }
        }
        let ring = |memory, bell| Ring { memory, bell, index: 0, repeated: Vec::new() };
        let slot = handle.index();
        let (sends, receives) =
            (ring(sends, Doorbell::Send(slot)), ring(receives, Doorbell::Receive(slot)));
        self.processes[process].endpoints.push(Endpoint { handle, sends, receives });
    }

    pub fn modify(&mut self, card: CardId, handle: Handle, state: EndpointState) {
        self.run(card, &admin::ModifyEndpoint { handle, state: state as u8, reserved: [0; 3] });
    }

    pub fn address_of(&mut self, process: usize, ip: IpAddr, (pid, index): (u16, u16)) -> Handle {
        let Process { card, job, number, .. } = self.processes[process];
        self.create(card, |handle| admin::CreateAddressHandle {
            handle,
            job: job.into(),
            ip: octets(ip),
            port: 4793.into(),
            pid: pid.into(),
            index: index.into(),
            process: number.into(),
            ..FromZeros::new_zeroed()
        })
    }

    /// An address handle of `from`, for an endpoint of `to`.
    pub fn address(&mut self, from: usize, to: usize, index: usize) -> Handle {
        let Process { card, number, .. } = self.processes[to];
        self.address_of(from, self.world.ip(card), (number, index as u16))
    }

    pub fn post(&mut self, process: usize, index: usize, entries: &[Descriptor]) {
        let Process { card, endpoints, .. } = &mut self.processes[process];
        let Endpoint { sends, receives, .. } = &mut endpoints[index];
        let ring = if entries[0].operation == Operation::Receive as u8 { receives } else { sends };
        entries.iter().for_each(|entry| ring.push(entry));
        ring.publish(*card, &mut self.world);
    }

    /// Posts on the first endpoint, and returns what completes in the next millisecond.
    pub fn try_entries(&mut self, process: usize, entries: &[Descriptor]) -> Vec<Status> {
        self.post(process, 0, entries);
        self.pass(MILLISECOND);
        std::mem::take(&mut self.processes[process].statuses)
    }

    pub fn attempt(&mut self, process: usize, operation: Operation, to: Handle) -> Vec<Status> {
        self.try_entries(process, &self.processes[process].entries(operation, to, 64))
    }

    pub fn keep_posted(
        &mut self,
        (process, index): (usize, usize),
        mut entries: Vec<Descriptor>,
        count: usize,
    ) {
        let last = entries.last_mut().unwrap();
        let kind = if last.operation == Operation::Receive as u8 {
            REPEATED_RECEIVE
        } else {
            REPEATED_SEND
        };
        last.request = (kind | index as u32).into();
        self.post(process, index, &entries.repeat(count));
        self.processes[process].ring_of(kind | index as u32).repeated = entries;
    }

    pub fn keep_receiving(&mut self, process: usize, index: usize) {
        let entries =
            self.processes[process].entries(Operation::Receive, Handle::default(), 64 << 10);
        self.keep_posted((process, index), entries, 256);
    }

    /// Keeps a mebibyte or 200 operations under way between the endpoints with this index.
    pub fn stream(
        &mut self,
        (from, to): (usize, usize),
        index: usize,
        operation: Operation,
        len_bytes: u32,
    ) {
        self.keep_receiving(to, index);
        // SRD wants it for one-sided operations.
        if operation != Operation::Send {
            self.address(to, from, index);
        }
        let peer = self.address(from, to, index);
        let entries = self.processes[from].entries(operation, peer, len_bytes);
        self.keep_posted((from, index), entries, 200.min((1 << 20) / len_bytes as usize));
    }

    /// Takes a process's memory from the card, so that any later access is a fault.
    pub fn unmap(&mut self, process: usize) {
        let Process { card, data, completions, endpoints, is_polling, .. } =
            &mut self.processes[process];
        *is_polling = false;
        let rings = endpoints.iter().flat_map(|it| [&it.sends.memory, &it.receives.memory]);
        rings.chain([&*data, &*completions]).for_each(|it| self.world.unmap(*card, it.iova, 1));
    }

    pub fn destroy(&mut self, process: usize) {
        let Process { card, job, number, .. } = self.processes[process];
        self.run(card, &admin::DestroyProcess { job: job.into(), process: number.into() });
        self.unmap(process);
    }
}
