//! The fallback on one loopback address, and the peer's sockets on another.

use std::cell::{RefCell, RefMut};
use std::collections::{HashMap, VecDeque};
use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};

use uenic::{
    Access, Address, AddressHandle, Completion, CompletionQueue, Counters, Device, Endpoint,
    EndpointConfig, Operation, Options, Transport, Window,
};

use crate::loopback::{self, Subnet, UET_PORT};
use crate::wire::Packet;

/// How long anything that must happen may take, on a machine that is busy with other work.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const JOB: u32 = 7;
pub const PID: u16 = 9;
pub const INDEX: u16 = 10;

/// Bytes that differ from place to place, and with `seed`.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (seed + at + at / 251) as u8).collect()
}

pub fn every_right() -> Access {
    Access::new().read().write().atomic()
}

pub fn contents(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.len()];
    window.read(0, &mut bytes).unwrap();
    bytes
}

/// One of the peer's addresses.
pub struct Link {
    own: SocketAddrV4,
    device: SocketAddrV4,
    listener: UdpSocket,
    by_entropy: RefCell<HashMap<u16, UdpSocket>>,
}

impl Link {
    pub fn send(&self, packet: &Packet) {
        self.send_bytes(packet.entropy, &self.seal(packet.entropy, &packet.to_bytes()));
    }

    pub fn seal(&self, entropy: u16, body: &[u8]) -> Vec<u8> {
        let from = SocketAddrV4::new(*self.own.ip(), entropy);
        [body, &loopback::trailer(from, self.device, body)].concat()
    }

    pub fn send_bytes(&self, entropy: u16, bytes: &[u8]) {
        self.socket(entropy).send_to(bytes, self.device).unwrap();
    }

    pub fn set_dscp(&self, entropy: u16, dscp: u8) {
        rustix::net::sockopt::set_ip_tos(&*self.socket(entropy), dscp << 2).unwrap();
    }

    fn socket(&self, entropy: u16) -> RefMut<'_, UdpSocket> {
        RefMut::map(self.by_entropy.borrow_mut(), |sockets| {
            sockets.entry(entropy).or_insert_with(|| match entropy {
                UET_PORT => self.listener.try_clone().unwrap(),
                _ => UdpSocket::bind((*self.own.ip(), entropy)).unwrap(),
            })
        })
    }

    /// Only what comes to port 4793 is ever seen.
    pub fn try_receive(&self) -> Option<Packet> {
        let mut bytes = [0; 9216];
        let (len, SocketAddr::V4(from)) = self.listener.recv_from(&mut bytes).ok()? else {
            unreachable!("an IPv4 socket");
        };
        let (body, trailer) = bytes[..len].split_last_chunk().unwrap();
        assert_eq!(from.ip(), self.device.ip());
        assert_eq!(*trailer, loopback::trailer(from, self.own, body), "the CRC of {body:x?}");
        let packet = Packet::parse(from.port(), body);
        packet.assert_well_formed();
        Some(packet)
    }

    #[track_caller]
    pub fn receive(&self) -> Packet {
        let start = Instant::now();
        loop {
            if let Some(packet) = self.try_receive() {
                return packet;
            }
            assert!(start.elapsed() < PATIENCE, "the device sent nothing");
        }
    }
}

pub struct Bench {
    pub endpoint: Endpoint,
    pub completions: CompletionQueue,
    pub to_peer: AddressHandle,
    pub device: Device,
    pub link: Link,
    /// What has completed while a packet was waited for.
    backlog: VecDeque<Completion>,
    /// Last, so that it holds the device's last handle.
    closer: Closer,
}

/// A device lingers for the contexts that the peer leaves open, which no test need wait for.
struct Closer(Option<(Device, Subnet)>);

impl Drop for Closer {
    fn drop(&mut self) {
        let parts = self.0.take();
        std::thread::spawn(move || drop(parts));
    }
}

impl Bench {
    pub fn new() -> Self {
        Self::with(Options::default(), |config| config)
    }

    pub fn with(options: Options, configure: fn(EndpointConfig) -> EndpointConfig) -> Self {
        Self::of(options, configure(EndpointConfig::new(Transport::Rud)))
    }

    pub fn on(transport: Transport) -> Self {
        Self::of(Options::default(), EndpointConfig::new(transport))
    }

    pub fn of(options: Options, config: EndpointConfig) -> Self {
        let subnet = Subnet::claim();
        let device =
            Device::open_with(&format!("udp:{}", subnet.host(1)), &options.job(JOB)).unwrap();
        let completions = device.completion_queue(2048).unwrap();
        let endpoint = device.endpoint(&completions, &config.at(PID, INDEX)).unwrap();
        let mut peer = Address::new(subnet.host(2));
        (peer.pid, peer.index) = (PID, INDEX);
        let to_peer = device.address_handle(peer).unwrap();
        let (link, closer) = (link(&subnet, 2), Closer(Some((device.clone(), subnet))));
        Self { endpoint, completions, to_peer, device, link, backlog: VecDeque::new(), closer }
    }

    /// Sockets at a third address.
    pub fn stranger(&self) -> Link {
        let (_, subnet) = self.closer.0.as_ref().unwrap();
        link(subnet, 3)
    }

    pub fn counters(&self) -> Counters {
        self.device.counters().unwrap()
    }

    pub fn post_receives(&mut self, count: usize, capacity: usize) {
        for buffer in self.device.buffers(count, capacity).unwrap() {
            self.endpoint.receive(buffer, 0).unwrap();
        }
    }

    pub fn post_send(&mut self, id: u64, message: &[u8]) {
        let buffer = self.buffer_with(message);
        self.endpoint.send(&self.to_peer, buffer, id).unwrap();
    }

    /// Posts any request that is for the peer.
    pub fn post(&mut self, id: u64, request: impl FnOnce(&AddressHandle) -> uenic::Request<'_>) {
        self.endpoint.post(request(&self.to_peer), id).unwrap();
    }

    pub fn buffer_with(&self, bytes: &[u8]) -> uenic::Buffer {
        let mut buffer = self.device.buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// A window that holds `pattern(0, len)`, and its key.
    pub fn window(&self, len: usize, access: Access) -> (Window, u64) {
        let window = self.device.window(len, access).unwrap();
        window.write(0, &pattern(0, len)).unwrap();
        let key = window.key().0;
        (window, key)
    }

    /// The next packet that is `wanted`. Meanwhile the driver is polled, as matching needs.
    #[track_caller]
    pub fn await_packet(&mut self, wanted: impl Fn(&Packet) -> bool) -> Packet {
        let start = Instant::now();
        loop {
            self.backlog.extend(self.completions.poll().unwrap());
            if let Some(packet) = self.link.try_receive().filter(&wanted) {
                return packet;
            }
            assert!(start.elapsed() < PATIENCE, "the packet never came");
        }
    }

    /// Polls until a message that no receive has taken is there.
    #[track_caller]
    pub fn await_unexpected(&mut self, selector: uenic::Selector) -> uenic::Envelope {
        let start = Instant::now();
        loop {
            self.expect_nothing();
            if let Some(envelope) = self.endpoint.peek(selector) {
                return envelope;
            }
            assert!(start.elapsed() < PATIENCE, "the message never came");
        }
    }

    #[track_caller]
    pub fn next(&mut self) -> Completion {
        let wait = || self.completions.wait(PATIENCE).unwrap().next();
        self.backlog.pop_front().or_else(wait).expect("nothing completed")
    }

    #[track_caller]
    pub fn expect_message(&mut self, message: &[u8]) {
        let completion = self.next();
        assert_eq!((completion.operation, completion.result), (Operation::Receive, Ok(())));
        assert!(completion.buffer[..] == *message, "another message arrived");
    }

    #[track_caller]
    pub fn expect_nothing(&mut self) {
        let extra = self.completions.wait(Duration::from_millis(5)).unwrap().next();
        assert!(extra.is_none() && self.backlog.is_empty(), "{extra:?}, {:?}", self.backlog);
    }
}

fn link(subnet: &Subnet, host: u8) -> Link {
    let [own, device] = [host, 1].map(|host| SocketAddrV4::new(subnet.host(host), UET_PORT));
    let listener = loopback::bind(own).unwrap();
    listener.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    Link { own, device, listener, by_entropy: RefCell::default() }
}
