//! One host: the firmware, and as much of a driver as posts sends and receives to it.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr};

use uenic_firmware::hosted::Heap;
use uenic_firmware::iface::admin::{self, AdminStatus, BODY_BYTES, Command, Reply, Request};
use uenic_firmware::iface::inspect::Parameters;
use uenic_firmware::iface::queue::{
    CompletionControl, CompletionEntry, Descriptor, ENTRIES_OFFSET, HOST_INDEX_OFFSET, Operation,
    phase_at,
};
use uenic_firmware::iface::{Counters, Doorbell, Handle, Status};
use uenic_firmware::wire::UDP_PORT;
use uenic_firmware::{Firmware, Instant, Profile};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::datapath::{Board, Socket};
use super::frame::{CONTROL_DSCP, FIRST_IP, TRIMMED_DSCPS};
use super::network::Network;
use super::{ClusterSpec, PAYLOAD_BYTES, Service};

/// The endpoint, its completion queue and the region.
const ONLY: Handle = Handle::new(0, 1);
const JOB: u32 = 1;
const LONGEST_MESSAGE_BYTES: u32 = 1 << 30;
/// In a receive's descriptor. A send's has its flow.
const RECEIVE: u32 = u32::MAX;

/// What a host has learnt from its completion queue.
pub(super) enum News {
    Sent { flow: u32 },
    Received { source: u32, len_bytes: u32 },
    Failed { flow: u32, status: Option<Status> },
}

/// The hosts that one sends to and receives from, in order.
#[derive(Default, Clone)]
pub(super) struct Peers {
    pub(super) destinations: Vec<u32>,
    pub(super) sources: Vec<u32>,
}

struct Ring {
    address: usize,
    depth_log2: u8,
    index: u32,
}

impl Ring {
    /// Where the next entry is.
    fn slot<T>(&self) -> usize {
        let slot = self.index as usize % (1 << self.depth_log2);
        self.address + ENTRIES_OFFSET + slot * size_of::<T>()
    }

    fn end<T>(&self) -> usize {
        self.address + ENTRIES_OFFSET + (size_of::<T>() << self.depth_log2)
    }

    fn push<T: IntoBytes + Immutable>(&mut self, entry: &T, memory: &mut [u8]) {
        memory[self.slot::<T>()..][..size_of::<T>()].copy_from_slice(entry.as_bytes());
        self.index = self.index.wrapping_add(1);
        memory[self.address + HOST_INDEX_OFFSET..][..4].copy_from_slice(&self.index.to_le_bytes());
    }
}

fn read<T: FromBytes>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).expect("it lies within the host's memory").0
}

/// What is left to post of a flow.
struct Backlog {
    flow: u32,
    peer: u16,
    bytes: u64,
}

pub(super) struct Host {
    pub(super) board: Board,
    pub(super) firmware: Firmware<Heap>,
    /// When its timer is set for.
    pub(super) wakes_at: Instant,
    destinations: Vec<u32>,
    message_bytes: u32,
    commands: Ring,
    sends: Ring,
    receives: Ring,
    completions: Ring,
    send_room: u32,
    backlog: VecDeque<Backlog>,
}

impl Host {
    pub(super) fn start(
        number: u32,
        peers: Peers,
        spec: &ClusterSpec,
        network: &mut Network,
    ) -> Self {
        let profile = spec.profile(&peers);
        let ring = |address, entries: usize| Ring {
            address,
            depth_log2: entries.next_power_of_two().ilog2() as u8,
            index: 0,
        };
        let (window, sources) = (spec.window_packets() as usize, peers.sources.len());
        let commands = ring(Board::ADMIN_ADDRESS, 1 << admin::DEPTH_LOG2);
        let sends =
            ring(commands.address + admin::BLOCK_BYTES, profile.sender.messages as usize / 2);
        let receives = ring(sends.end::<Descriptor>(), window + 4 * sources);
        let completions = ring(
            receives.end::<Descriptor>(),
            (1 << sends.depth_log2) + (1 << receives.depth_log2),
        );
        let mut board = Board::new(number, completions.end::<CompletionEntry>(), &peers.sources);
        let socket = Socket { board: &mut board, network };
        let mut host = Self {
            firmware: Firmware::new(&mut Heap, &profile, Counters::default(), &socket),
            board,
            wakes_at: Instant::NEVER,
            destinations: peers.destinations,
            message_bytes: match spec.service {
                Service::Srd => PAYLOAD_BYTES,
                Service::Rud | Service::Rod => LONGEST_MESSAGE_BYTES,
            },
            send_room: 1 << sends.depth_log2,
            commands,
            sends,
            receives,
            completions,
            backlog: VecDeque::new(),
        };
        host.configure(spec, network);
        host.create_objects(spec, network);
        (0..1 << host.receives.depth_log2).for_each(|_| host.post_receive());
        host
    }

    fn configure(&mut self, spec: &ClusterSpec, network: &mut Network) {
        let mut parameters: Parameters = read(&self.command(&admin::QueryParameters {}, network));
        parameters.window_bytes = spec.window_bytes(parameters.window_bytes.get()).into();
        parameters.control_dscp = u16::from(CONTROL_DSCP).into();
        [parameters.trimmed_dscp, parameters.last_hop_trimmed_dscp] = TRIMMED_DSCPS;
        self.command(&admin::SetParameters { parameters }, network);
        let configure = admin::Configure {
            seed: (spec.seed << 16 ^ u64::from(self.board.number)).into(),
            unreachable_after_ns: 10_000_000_000.into(),
            unresponsive_after_ns: 60_000_000_000.into(),
            payload_mtu: PAYLOAD_BYTES.into(),
            ..FromZeros::new_zeroed()
        };
        self.command(&configure, network);
    }

    fn create_objects(&mut self, spec: &ClusterSpec, network: &mut Network) {
        let (handle, job, key) = (ONLY, JOB.into(), u32::from(spec.service == Service::Srd).into());
        let queue = admin::CreateCompletionQueue {
            handle,
            address: (self.completions.address as u64).into(),
            depth_log2: self.completions.depth_log2,
            ..FromZeros::new_zeroed()
        };
        self.command(&queue, network);
        let endpoint = admin::CreateEndpoint {
            handle,
            completion_queue: ONLY,
            send_address: (self.sends.address as u64).into(),
            receive_address: (self.receives.address as u64).into(),
            job,
            key,
            service: match spec.service {
                Service::Rud => admin::Service::Rud,
                Service::Rod => admin::Service::Rod,
                Service::Srd => admin::Service::Srd,
            } as u8,
            send_depth_log2: self.sends.depth_log2,
            receive_depth_log2: self.receives.depth_log2,
            not_ready_retries: admin::RETRY_FOREVER,
            ..FromZeros::new_zeroed()
        };
        self.command(&endpoint, network);
        if spec.service == Service::Srd {
            use admin::EndpointState::{Init, ReadyToReceive, ReadyToSend};
            for state in [Init, ReadyToReceive, ReadyToSend].map(|state| state as u8) {
                self.command(&admin::ModifyEndpoint { handle, state, reserved: [0; 3] }, network);
            }
        }
        let len_bytes = u64::from(LONGEST_MESSAGE_BYTES).into();
        let region = admin::RegisterRegion { handle, job, len_bytes, ..FromZeros::new_zeroed() };
        self.command(&region, network);
        for (slot, host) in (0..).zip(self.destinations.clone()) {
            let peer = admin::CreateAddressHandle {
                handle: Handle::new(slot, 1),
                job,
                key,
                ip: Ipv4Addr::from_bits(FIRST_IP + host).to_ipv6_mapped().octets(),
                port: UDP_PORT.into(),
                ..FromZeros::new_zeroed()
            };
            self.command(&peer, network);
        }
    }

    fn command<C: Command>(&mut self, command: &C, network: &mut Network) -> [u8; BODY_BYTES] {
        let mut request = Request { opcode: C::OPCODE as u8, ..FromZeros::new_zeroed() };
        request.body[..size_of::<C>()].copy_from_slice(command.as_bytes());
        let reply_at = self.commands.slot::<Reply>() - ENTRIES_OFFSET + admin::REPLIES_OFFSET;
        self.commands.push(&request, &mut self.board.memory);
        self.board.doorbells.push_back(Doorbell::Admin);
        self.poll(network);
        let reply: Reply = read(&self.board.memory[reply_at..]);
        let status = AdminStatus::from_code(reply.status);
        assert_eq!(status, Some(AdminStatus::Ok), "the firmware refused {:?}", C::OPCODE);
        reply.body
    }

    /// Lets the firmware do all that it can now, and returns its next deadline.
    pub(super) fn poll(&mut self, network: &mut Network) -> Instant {
        let socket = &mut Socket { board: &mut self.board, network };
        loop {
            let deadline = self.firmware.poll(socket);
            if deadline != Instant::AT_ONCE && socket.board.doorbells.is_empty() {
                return deadline;
            }
        }
    }

    fn ring(&mut self, doorbell: Doorbell) {
        if !self.board.doorbells.contains(&doorbell) {
            self.board.doorbells.push_back(doorbell);
        }
    }

    fn post_receive(&mut self) {
        let descriptor = Descriptor {
            request: RECEIVE.into(),
            region: ONLY,
            len_bytes: self.message_bytes.into(),
            operation: Operation::Receive as u8,
            ..FromZeros::new_zeroed()
        };
        self.receives.push(&descriptor, &mut self.board.memory);
        self.ring(Doorbell::Receive(0));
    }

    pub(super) fn start_flow(&mut self, flow: u32, to: u32, bytes: u64) {
        let peer = self.destinations.binary_search(&to).expect("each flow has an address handle");
        self.backlog.push_back(Backlog { flow, peer: peer as u16, bytes });
        self.post_sends();
    }

    /// Posts a message of each flow in turn, as far as there is room.
    fn post_sends(&mut self) {
        while self.send_room > 0
            && let Some(Backlog { flow, peer, bytes }) = self.backlog.pop_front()
        {
            let len_bytes = bytes.min(self.message_bytes.into());
            let descriptor = Descriptor {
                request: flow.into(),
                region: ONLY,
                len_bytes: (len_bytes as u32).into(),
                address_handle: Handle::new(peer, 1),
                operation: Operation::Send as u8,
                ..FromZeros::new_zeroed()
            };
            self.sends.push(&descriptor, &mut self.board.memory);
            self.send_room -= 1;
            self.ring(Doorbell::Send(0));
            if bytes > len_bytes {
                self.backlog.push_back(Backlog { flow, peer, bytes: bytes - len_bytes });
            }
        }
    }

    /// Takes a completion, and posts what that makes room for.
    pub(super) fn take_news(&mut self) -> Option<News> {
        let ring = &mut self.completions;
        let entry: CompletionEntry = read(&self.board.memory[ring.slot::<CompletionEntry>()..]);
        let control = CompletionControl(entry.tail.control.get());
        if control.phase() != phase_at(ring.index, ring.depth_log2) {
            return None;
        }
        ring.index = ring.index.wrapping_add(1);
        let (status, len_bytes) = (Status::from_code(control.status()), entry.tail.len_bytes.get());
        let flow = entry.tail.request.get();
        if flow == RECEIVE {
            self.post_receive();
            // A receive fails only if its send does, and that is reported.
            let Some(Status::Ok) = status else { return self.take_news() };
            let source = Ipv6Addr::from(entry.source.ip).to_bits() as u32 - FIRST_IP;
            return Some(News::Received { source, len_bytes });
        }
        self.send_room += 1;
        self.post_sends();
        Some(match status {
            Some(Status::Ok) => News::Sent { flow },
            _ => News::Failed { flow, status },
        })
    }

    /// How many messages a flow of `bytes` takes.
    pub(super) fn messages_for(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.message_bytes.into()).max(1)
    }
}

impl ClusterSpec {
    /// Room for three bandwidth-delay products.
    fn window_packets(&self) -> u32 {
        (3 * self.pipe_packets()).clamp(128, 4096)
    }

    /// A card's own limit, unless the fabric is too fast or too long for that.
    fn window_bytes(&self, default_bytes: u32) -> u32 {
        default_bytes.max(self.window_packets() * PAYLOAD_BYTES)
    }

    /// A card's timing, and tables that are as large as the traffic needs.
    fn profile(&self, peers: &Peers) -> Profile {
        let mut profile =
            Profile { endpoints: 1, completion_queues: 1, regions: 1, ..Profile::CARD };
        let Profile { sender, receiver, tuning, .. } = &mut profile;
        let (destinations, sources) = (peers.destinations.len() as u16, peers.sources.len() as u16);
        let window = self.window_packets() as u16;
        // Short and long messages have a context each.
        (sender.peers, sender.contexts) = (destinations.max(1), 2 * destinations + 1);
        sender.congested_peers = sender.congested_peers.min(sender.peers);
        sender.packets = (2 * window).max(1024.min(8 * destinations));
        sender.messages = 2 * (2 * window).max(destinations).next_power_of_two();
        (receiver.contexts, receiver.assemblies) = (2 * sources + 1, window + 2 * sources);
        receiver.responses = window;

        let congestion = &mut tuning.congestion;
        (congestion.algorithm, congestion.link_mbps) = (self.algorithm, self.link_mbps);
        congestion.base_round_trip_ns = self.base_round_trip.map_or(0, |it| it.as_nanos() as u32);
        match self.path_selection {
            Some(selection) => congestion.path_selection = selection,
            None => tuning.paths = 1,
        }
        if self.acks_every_packet {
            tuning.ack_bytes = 0;
        }
        if self.timer_only {
            let drain_ns = self.wire_ps(self.data_queue_bytes().into()) / 1000;
            let timer_ns = (15_000 + 6 * drain_ns).min(500_000_000) as u32;
            (tuning.initial_timeout_ns, tuning.min_timeout_ns) = (timer_ns, timer_ns);
            (tuning.min_probe_ns, tuning.min_loss_age_ns) = (timer_ns, timer_ns);
        }
        profile
    }
}
