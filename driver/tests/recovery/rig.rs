//! Two cards, each with an application that polls.

use std::time::Duration;

use uenic::sim::{Fabric, FabricBuilder};
use uenic::{
    AddressHandle, Buffer, Completion, CompletionQueue, Device, Endpoint, EndpointConfig, Failure,
    Operation, Options, Transport,
};

pub const SECOND: Duration = Duration::from_secs(1);
/// On the wall clock.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn rud() -> EndpointConfig {
    EndpointConfig::new(Transport::Rud)
}

/// Cards with the smallest memory, that run the RISC-V image.
pub fn with_image() -> FabricBuilder {
    let folder = std::env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    let image = std::fs::read(std::path::Path::new(&folder).join("uenic.img")).unwrap();
    Fabric::builder().firmware(image).memory_bytes(256 << 10)
}

/// The number that a [message](Node::message) was made of, once every byte has been checked.
pub fn number_of(bytes: &[u8]) -> u64 {
    let number = u64::from(bytes[0]);
    assert!(bytes.iter().copied().eq(pattern(number, bytes.len())), "{number} is damaged");
    number
}

fn pattern(number: u64, len: usize) -> impl Iterator<Item = u8> {
    (0..len as u64).map(move |at| (number + at % 251) as u8)
}

pub struct Node {
    pub endpoint: Endpoint,
    pub queue: CompletionQueue,
    pub device: Device,
    /// All that polling has brought in.
    pub done: Vec<Completion>,
}

impl Node {
    pub fn new(device: Device, config: &EndpointConfig) -> Self {
        let queue = device.completion_queue(64).unwrap();
        let endpoint = device.endpoint(&queue, config).unwrap();
        Self { endpoint, queue, device, done: Vec::new() }
    }

    pub fn handle_for(&self, other: &Self) -> AddressHandle {
        self.device.address_handle(other.endpoint.address()).unwrap()
    }

    pub fn message(&self, number: u64, len: usize) -> Buffer {
        let mut buffer = self.device.buffer(len).unwrap();
        buffer.iter_mut().zip(pattern(number, len)).for_each(|(byte, value)| *byte = value);
        buffer
    }

    pub fn send(&mut self, to: &AddressHandle, number: u64, len: usize) {
        self.endpoint.send(to, self.message(number, len), number).unwrap();
    }

    pub fn receive(&mut self, id: u64, len: usize) {
        self.endpoint.receive(self.device.buffer(len).unwrap(), id).unwrap();
    }

    pub fn poll(&mut self) {
        self.done.extend(self.queue.poll().unwrap());
    }

    #[track_caller]
    pub fn next(&mut self) -> Completion {
        self.queue.wait(PATIENCE).unwrap().next().expect("nothing completed")
    }

    pub fn recoveries(&self) -> u64 {
        self.device.host_counters().recoveries
    }

    /// The id and the result of each operation of this kind that has ended.
    pub fn results(&self, operation: Operation) -> Vec<(u64, Result<(), Failure>)> {
        let its = self.done.iter().filter(|done| done.operation == operation);
        its.map(|done| (done.id, done.result)).collect()
    }

    /// The numbers of the messages received.
    pub fn received(&self) -> Vec<u64> {
        let is_message = |it: &&Completion| it.operation == Operation::Receive && it.result.is_ok();
        self.done.iter().filter(is_message).map(|done| number_of(&done.buffer)).collect()
    }
}

/// Card 0 is `a`, and card 1 is `b`.
pub struct Pair {
    pub to_a: AddressHandle,
    pub to_b: AddressHandle,
    pub a: Node,
    pub b: Node,
    pub fabric: Fabric,
}

impl Pair {
    pub fn new(config: &EndpointConfig) -> Self {
        Self::with(config, &Options::default(), |_| {})
    }

    /// `prepare` is given each device before it has an endpoint.
    pub fn with(config: &EndpointConfig, options: &Options, prepare: impl Fn(&Device)) -> Self {
        Self::on(Fabric::builder(), config, options, prepare)
    }

    pub fn on(
        cards: FabricBuilder,
        config: &EndpointConfig,
        options: &Options,
        prepare: impl Fn(&Device),
    ) -> Self {
        let fabric = cards.seed(5).build().unwrap();
        let open = |card| fabric.open_with(card, options).inspect(&prepare).unwrap();
        let [a, b] = [0, 1].map(|card| Node::new(open(card), config));
        Self { to_a: b.handle_for(&a), to_b: a.handle_for(&b), a, b, fabric }
    }

    /// Polls both, for at most a second of simulated time.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let deadline = self.fabric.now() + SECOND;
        while !condition(self) {
            let (a, b) = (&self.a.done, &self.b.done);
            assert!(self.fabric.now() < deadline, "gave up waiting until {what}:\n{a:?}\n{b:?}");
            self.a.poll();
            self.b.poll();
        }
    }

    pub fn poll_for(&mut self, duration: Duration) {
        let end = self.fabric.now() + duration;
        while self.fabric.now() < end {
            self.a.poll();
            self.b.poll();
        }
    }

    /// Crashes a card, and waits until its driver has recovered it.
    #[track_caller]
    pub fn crash(&mut self, card: usize) {
        let recoveries = |pair: &Self| [&pair.a, &pair.b][card].recoveries();
        let before = recoveries(self);
        self.fabric.crash(card);
        self.until("the card is recovered", |pair| recoveries(pair) > before);
    }

    /// Sends a message each way, and forgets all that has completed.
    #[track_caller]
    pub fn exchange(&mut self) {
        for (node, to) in [(&mut self.a, &self.to_b), (&mut self.b, &self.to_a)] {
            node.done.clear();
            node.receive(200, 100);
            node.send(to, 201, 100);
        }
        self.until("both have a message", |pair| pair.a.done.len() + pair.b.done.len() == 4);
        for node in [&mut self.a, &mut self.b] {
            assert_eq!(node.results(Operation::Send), [(201, Ok(()))]);
            assert_eq!(node.received(), [201]);
            node.done.clear();
        }
    }
}
