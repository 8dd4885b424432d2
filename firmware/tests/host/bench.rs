//! A host's memory and a silent wire around the firmware. Every access is checked.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};

use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, HostSpan, PortSettings};
use uenic_firmware::hosted::Heap;
use uenic_firmware::iface::admin::{self, AdminStatus, BODY_BYTES, Command, Reply, Request};
use uenic_firmware::iface::queue::{
    CompletionControl, CompletionEntry, Descriptor, ENTRIES_OFFSET, phase_at,
};
use uenic_firmware::iface::{Counters, Doorbell, Handle, Status};
use uenic_firmware::storage::Storage;
use uenic_firmware::wire::TRAILER_BYTES;
use uenic_firmware::{Datapath, Firmware, Instant, Profile};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const ENDPOINT: Handle = Handle::new(0, 1);
pub const REGION: Handle = Handle::new(0, 1);
pub const PEER: Handle = Handle::new(0, 1);
pub const REGION_BYTES: u64 = 1 << 20;
pub const OTHER_JOB: u32 = 2;

const JOB: u32 = 1;
const DEPTH_LOG2: u8 = 5;
const ADMIN: usize = 0x1000;
const COMPLETIONS: usize = ADMIN + admin::BLOCK_BYTES;
const SENDS: usize = COMPLETIONS + 0x1000;
const RECEIVES: usize = SENDS + 0x1000;
const RINGS_END: usize = RECEIVES + 0x1000;
const REGION_ADDRESS: u64 = 1 << 32;

struct Host {
    now: Instant,
    rings: Vec<u8>,
    readable_bytes: u64,
    doorbell: Option<Doorbell>,
    fetched: VecDeque<Vec<u8>>,
    frames_sent: usize,
    has_room: bool,
    retained: Box<uenic_firmware::iface::retained::Memory>,
    last_head: Vec<u8>,
    arrived: Option<Vec<u8>>,
}

impl Datapath for Host {
    const ROUTED: bool = true;

    fn now(&self) -> Instant {
        self.now
    }

    fn port(&self) -> PortSettings {
        PortSettings {
            mac: [2; 6],
            ip: IpAddr::from([192, 0, 2, 1]).into(),
            mtu_bytes: 9000,
            prefix_len: 0,
            gateway: None,
            port_block: None,
        }
    }

    fn admin_address(&self) -> u64 {
        ADMIN as u64
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        self.doorbell.take().map(Doorbell::number)
    }

    fn fetch(&mut self, from: HostSpan) {
        self.fetched
            .push_back(self.rings[from.address as usize..][..from.len_bytes as usize].to_vec());
    }

    fn take_fetched(&mut self, into: &mut [u8]) -> bool {
        self.fetched.pop_front().map(|bytes| into.copy_from_slice(&bytes)).is_some()
    }

    fn publish(&mut self, address: u64, bytes: &[u8]) {
        self.rings[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn interrupt(&mut self, _vector: u16) {}

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let arrived = self.arrived.as_ref()?;
        head[..arrived.len()].copy_from_slice(arrived);
        Some(Frame { len_bytes: arrived.len() + TRAILER_BYTES, crc_ok: true, ..Frame::default() })
    }

    fn place(&mut self, _offset_bytes: usize, _to: HostSpan) {
        unreachable!("only empty messages arrive");
    }

    fn release_frame(&mut self) {
        self.arrived = None;
    }

    fn can_transmit(&mut self) -> bool {
        self.has_room
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, _egress: Egress) {
        let end = payload
            .address
            .checked_sub(REGION_ADDRESS)
            .map(|offset| offset + u64::from(payload.len_bytes));
        assert!(
            payload.len_bytes == 0 || end.is_some_and(|end| end <= self.readable_bytes),
            "stray read: {payload:?}"
        );
        self.frames_sent += 1;
        self.last_head = head.to_vec();
    }

    fn set_mirror(&mut self, _is_on: bool) {}

    fn retained(&mut self) -> &mut uenic_firmware::iface::retained::Memory {
        &mut self.retained
    }

    fn reply(&mut self, _head: &[u8], _egress: Egress) {
        self.frames_sent += 1;
    }
}

pub struct Bench {
    pub firmware: Firmware<Heap>,
    host: Host,
    commands: u32,
    sends: u32,
    completions: u32,
}

fn entry<T>(queue: usize, index: u32, depth_log2: u8) -> usize {
    queue + (index % (1 << depth_log2)) as usize * size_of::<T>()
}

/// Adds up the arrays that it gives.
struct Counting(usize);

impl Storage for Counting {
    type Array<T: 'static> = Box<[T]>;

    fn array<T: 'static>(&mut self, len: usize, element: impl FnMut(usize) -> T) -> Box<[T]> {
        self.0 += len * size_of::<T>();
        (0..len).map(element).collect()
    }
}

pub fn table_bytes(profile: &Profile) -> usize {
    let mut storage = Counting(0);
    Firmware::new(&mut storage, profile, Counters::default(), &Host::new());
    storage.0
}

impl Host {
    fn new() -> Self {
        Self {
            now: Instant(0),
            rings: vec![0; RINGS_END],
            readable_bytes: REGION_BYTES,
            doorbell: None,
            fetched: VecDeque::new(),
            frames_sent: 0,
            has_room: true,
            retained: Box::new([0; _]),
            last_head: Vec::new(),
            arrived: None,
        }
    }
}

impl Bench {
    pub fn with_endpoint() -> Self {
        Self::with_service(admin::Service::Rud)
    }

    pub fn with_service(service: admin::Service) -> Self {
        Self::with(service, admin::EndpointFlags::default())
    }

    pub fn with(service: admin::Service, flags: admin::EndpointFlags) -> Self {
        let host = Host::new();
        let firmware = Firmware::new(&mut Heap, &Profile::CARD, Counters::default(), &host);
        let mut bench = Self { firmware, host, commands: 0, sends: 0, completions: 0 };
        let queue = admin::CreateCompletionQueue {
            handle: Handle::new(0, 1),
            address: (COMPLETIONS as u64).into(),
            depth_log2: DEPTH_LOG2,
            ..FromZeros::new_zeroed()
        };
        let endpoint = admin::CreateEndpoint {
            handle: ENDPOINT,
            completion_queue: queue.handle,
            send_address: (SENDS as u64).into(),
            receive_address: (RECEIVES as u64).into(),
            job: JOB.into(),
            service: service as u8,
            flags: flags.0,
            send_depth_log2: DEPTH_LOG2,
            ..FromZeros::new_zeroed()
        };
        let configure = admin::Configure {
            unreachable_after_ns: 10_000_000_000.into(),
            unresponsive_after_ns: 60_000_000_000.into(),
            payload_mtu: 4096.into(),
            ..FromZeros::new_zeroed()
        };
        bench.command(&configure).unwrap();
        bench.command(&queue).unwrap();
        bench.command(&endpoint).unwrap();
        bench.register_region(REGION, JOB).unwrap();
        bench.create_address_handle(PEER, JOB).unwrap();
        bench
    }

    pub fn register_region(&mut self, handle: Handle, job: u32) -> Result<(), AdminStatus> {
        self.command(&admin::RegisterRegion {
            handle,
            job: job.into(),
            address: REGION_ADDRESS.into(),
            len_bytes: REGION_BYTES.into(),
            ..FromZeros::new_zeroed()
        })
    }

    pub fn create_address_handle(&mut self, handle: Handle, job: u32) -> Result<(), AdminStatus> {
        let ip = Ipv4Addr::new(192, 0, 2, 2).to_ipv6_mapped().octets();
        self.command(&admin::CreateAddressHandle {
            handle,
            job: job.into(),
            ip,
            port: 4793.into(),
            ..FromZeros::new_zeroed()
        })
    }

    pub fn forbid_region(&mut self) {
        self.host.readable_bytes = 0;
    }

    pub fn block_wire(&mut self) {
        self.host.has_room = false;
    }

    pub fn unblock_wire(&mut self) {
        self.host.has_room = true;
        self.run_for_ns(0);
    }

    /// As if the send queue and the completion queue had had so many entries.
    pub fn start_rings_at(&mut self, index: u32) {
        (self.sends, self.completions) = (index, index);
        for former in (1..=1 << DEPTH_LOG2).map(|back| index.wrapping_sub(back)) {
            let (mut old, mut control) = (CompletionEntry::new_zeroed(), CompletionControl(0));
            control.set_phase(phase_at(former, DEPTH_LOG2));
            old.tail.control = control.0.into();
            self.write(
                entry::<CompletionEntry>(COMPLETIONS + ENTRIES_OFFSET, former, DEPTH_LOG2),
                &old,
            );
        }
    }

    pub fn frames_sent(&self) -> usize {
        self.host.frames_sent
    }

    fn write(&mut self, address: usize, value: &(impl IntoBytes + Immutable)) {
        self.host.publish(address as u64, value.as_bytes());
    }

    fn read<T: FromBytes>(&self, address: usize) -> T {
        T::read_from_prefix(&self.host.rings[address..]).unwrap().0
    }

    pub fn run_for_ns(&mut self, duration_ns: u64) {
        let end = self.host.now + duration_ns;
        loop {
            let deadline = self.firmware.poll(&mut self.host);
            self.host.now = deadline.clamp(self.host.now, end);
            if deadline > end {
                return;
            }
        }
    }

    fn ring(&mut self, queue: usize, host_index: u32, doorbell: Doorbell) {
        self.write(queue, &host_index.to_le());
        self.host.doorbell = Some(doorbell);
        self.run_for_ns(0);
    }

    pub fn command<C: Command>(&mut self, command: &C) -> Result<(), AdminStatus> {
        let mut body = [0; BODY_BYTES];
        command.write_to_prefix(&mut body).unwrap();
        self.request(C::OPCODE as u8, body)
    }

    pub fn request(&mut self, opcode: u8, body: [u8; BODY_BYTES]) -> Result<(), AdminStatus> {
        let index = self.commands;
        self.commands += 1;
        let request = Request { opcode, reserved: 0, id: (index as u16).into(), body };
        self.write(entry::<Request>(ADMIN + ENTRIES_OFFSET, index, admin::DEPTH_LOG2), &request);
        self.ring(ADMIN, self.commands, Doorbell::Admin);
        let reply: Reply =
            self.read(entry::<Reply>(ADMIN + admin::REPLIES_OFFSET, index, admin::DEPTH_LOG2));
        assert_eq!(
            (reply.id, reply.phase),
            (request.id, phase_at(index, admin::DEPTH_LOG2).into())
        );
        match AdminStatus::from_code(reply.status).unwrap() {
            AdminStatus::Ok => Ok(()),
            refusal => Err(refusal),
        }
    }

    pub fn post(&mut self, descriptor: Descriptor) {
        self.write(
            entry::<Descriptor>(SENDS + ENTRIES_OFFSET, self.sends, DEPTH_LOG2),
            &descriptor,
        );
        self.sends = self.sends.wrapping_add(1);
        self.publish_sends(self.sends);
    }

    pub fn post_receive_without_doorbell(&mut self, descriptor: Descriptor) {
        self.write(RECEIVES + ENTRIES_OFFSET, &descriptor);
        self.write(RECEIVES, &1u32.to_le());
    }

    /// The receive queue holds just one.
    pub fn post_receive(&mut self, descriptor: Descriptor) {
        self.post_receive_without_doorbell(descriptor);
        self.publish_receives(1);
    }

    pub fn publish_receives(&mut self, host_index: u32) {
        self.ring(RECEIVES, host_index, Doorbell::Receive(ENDPOINT.index()));
    }

    pub fn mend_send_index(&mut self) {
        self.write(SENDS, &self.sends.to_le());
    }

    /// The results of a command that succeeds.
    pub fn query<C: Command, R: FromBytes>(&mut self, command: &C) -> R {
        self.command(command).unwrap();
        self.read(entry::<Reply>(
            ADMIN + admin::REPLIES_OFFSET,
            self.commands - 1,
            admin::DEPTH_LOG2,
        ))
    }

    pub fn state(&mut self) -> admin::EndpointState {
        let code = self.query(&admin::QueryEndpoint { handle: ENDPOINT });
        admin::EndpointState::from_code(code).unwrap()
    }

    pub fn last_completion(&self) -> CompletionEntry {
        let index = self.completions.wrapping_sub(1);
        self.read(entry::<CompletionEntry>(COMPLETIONS + ENTRIES_OFFSET, index, DEPTH_LOG2))
    }

    pub fn first_event(&self) -> uenic_firmware::iface::event::Event {
        self.read(ADMIN + admin::EVENTS_OFFSET)
    }

    /// Hands the firmware the last packet that it sent, which has no payload.
    pub fn echo_last_packet(&mut self) {
        self.host.arrived = Some(self.host.last_head.clone());
        self.run_for_ns(0);
    }

    pub fn publish_sends(&mut self, host_index: u32) {
        self.ring(SENDS, host_index, Doorbell::Send(ENDPOINT.index()));
    }

    pub fn completions(&mut self) -> Vec<Status> {
        let next = || {
            let entry: CompletionEntry = self.read(entry::<CompletionEntry>(
                COMPLETIONS + ENTRIES_OFFSET,
                self.completions,
                DEPTH_LOG2,
            ));
            let control = CompletionControl(entry.tail.control.get());
            (control.phase() == phase_at(self.completions, DEPTH_LOG2)).then(|| {
                self.completions = self.completions.wrapping_add(1);
                Status::from_code(control.status()).unwrap()
            })
        };
        std::iter::from_fn(next).collect()
    }
}
