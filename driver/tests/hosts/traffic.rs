//! A stream of numbered messages, each of which must arrive once and intact.
//!
//! They take turns between a direct and a matching endpoint, and between three lengths.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use uenic::{
    Address, AddressHandle, Buffer, CompletionQueue, Device, Endpoint, EndpointConfig, Matching,
    Result, Selector, Transport,
};

use crate::PATIENCE;

/// A matching endpoint announces the last, and sends it when asked.
const LENGTHS: [usize; 3] = [8, 3000, LONGEST];
const LONGEST: usize = 40_000;
/// So many are in flight, which is one of each kind.
pub const DEPTH: usize = 2 * LENGTHS.len();
const MATCHING: usize = 1;

#[derive(Clone, Copy, Debug)]
pub enum Memory {
    Regions,
    Foreign,
}

impl Memory {
    fn buffers(self, device: &Device, count: usize) -> Result<Vec<Buffer>> {
        // SAFETY: it is leaked, and only the buffer has it.
        let lend = |_| unsafe { device.foreign_buffer(vec![0; LONGEST].leak()) };
        match self {
            Self::Regions => device.buffers(count, LONGEST),
            Self::Foreign => (0..count).map(lend).collect(),
        }
    }
}

fn message(number: u64) -> Vec<u8> {
    let words = (0..).flat_map(|nth: u64| (number + (nth << 32)).to_le_bytes());
    words.take(LENGTHS[number as usize % LENGTHS.len()]).collect()
}

fn endpoints(device: &Device) -> Result<(CompletionQueue, [Endpoint; 2])> {
    let (queue, direct) =
        (device.completion_queue(2 * DEPTH)?, EndpointConfig::new(Transport::Rud));
    let matching = direct.clone().matching(Matching::default().overflow_buffers(2 * DEPTH));
    let endpoints = [device.endpoint(&queue, &direct)?, device.endpoint(&queue, &matching)?];
    Ok((queue, endpoints))
}

pub struct Sender {
    pub device: Device,
    queue: CompletionQueue,
    endpoints: [Endpoint; 2],
    to: [AddressHandle; 2],
    spare: Vec<Buffer>,
    pub posted: u64,
    pub completed: u64,
}

impl Sender {
    pub fn new(device: Device, [direct, matching]: [Address; 2], memory: Memory) -> Result<Self> {
        let ((queue, endpoints), spare) = (endpoints(&device)?, memory.buffers(&device, DEPTH)?);
        let to = [device.address_handle(direct)?, device.address_handle(matching)?];
        Ok(Self { device, queue, endpoints, to, spare, posted: 0, completed: 0 })
    }

    /// Puts all its buffers in flight.
    pub fn post(&mut self) {
        for mut buffer in self.spare.drain(..) {
            let (message, lane) = (message(self.posted), self.posted as usize % 2);
            buffer.set_len(message.len());
            buffer.copy_from_slice(&message);
            self.endpoints[lane].send(&self.to[lane], buffer, self.posted).unwrap();
            self.posted += 1;
        }
    }

    pub fn collect(&mut self, timeout: Duration) {
        for completion in self.queue.wait(timeout).unwrap() {
            assert_eq!(completion.result, Ok(()), "send {}", completion.id);
            self.spare.push(completion.buffer);
            self.completed += 1;
        }
    }
}

pub struct Receiver {
    pub device: Device,
    queue: CompletionQueue,
    endpoints: [Endpoint; 2],
    /// Each with its endpoint.
    spare: Vec<(usize, Buffer)>,
    seen: BTreeSet<u64>,
}

impl Receiver {
    pub fn new(device: Device, memory: Memory) -> Result<Self> {
        let (queue, endpoints) = endpoints(&device)?;
        let spare = (0..2).cycle().zip(memory.buffers(&device, DEPTH)?).collect();
        Ok(Self { device, queue, endpoints, spare, seen: BTreeSet::new() })
    }

    pub fn addresses(&self) -> [Address; 2] {
        self.endpoints.each_ref().map(Endpoint::address)
    }

    pub fn post(&mut self) {
        for (lane, buffer) in self.spare.drain(..) {
            self.endpoints[lane].receive(buffer, lane as u64).unwrap();
        }
    }

    pub fn collect(&mut self, timeout: Duration) {
        for completion in self.queue.wait(timeout).unwrap() {
            assert_eq!(completion.result, Ok(()), "a receive");
            let number = u64::from_le_bytes(*completion.buffer.first_chunk().unwrap());
            assert!(completion.buffer[..] == message(number), "message {number} is damaged");
            assert!(self.seen.insert(number), "message {number} came twice");
            self.spare.push((completion.id as usize, completion.buffer));
        }
    }

    /// Whether the matching endpoint has a message that no receive has taken.
    pub fn has_unexpected(&mut self) -> bool {
        self.endpoints[MATCHING].peek(Selector::untagged()).is_some()
    }

    pub fn has_all(&self, count: u64) -> bool {
        self.seen.iter().copied().eq(0..count)
    }
}

/// Both ends, on one thread.
pub struct Pair {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Pair {
    pub fn open(names: &[impl AsRef<str>; 2], memory: Memory) -> Result<Self> {
        Self::new(Device::open(names[0].as_ref())?, Device::open(names[1].as_ref())?, memory)
    }

    pub fn new(from: Device, to: Device, memory: Memory) -> Result<Self> {
        let receiver = Receiver::new(to, memory)?;
        Ok(Self { sender: Sender::new(from, receiver.addresses(), memory)?, receiver })
    }

    /// Keeps the stream going until `condition` holds, and leaves messages in flight.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        self.turn_until(what, |pair| {
            pair.sender.post();
            condition(pair)
        });
    }

    #[track_caller]
    pub fn run(&mut self, messages: u64) {
        let goal = self.sender.completed + messages;
        self.run_until("more messages have crossed", |pair| pair.sender.completed >= goal);
    }

    /// Lets the stream run dry.
    #[track_caller]
    pub fn finish(&mut self) {
        self.turn_until("every message has crossed", |Self { sender, receiver }| {
            sender.completed == sender.posted && receiver.has_all(sender.posted)
        });
    }

    #[track_caller]
    fn turn_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !condition(self) {
            assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
            self.receiver.post();
            self.receiver.collect(Duration::from_micros(200));
            self.sender.collect(Duration::from_micros(200));
        }
    }
}
