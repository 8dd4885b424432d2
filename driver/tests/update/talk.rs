//! Two endpoints that send each other numbered messages without a pause, and keep accounts.

use std::collections::BTreeSet;
use std::time::Duration;

use uenic::{
    AddressHandle, Buffer, Completion, CompletionQueue, Device, Endpoint, EndpointConfig, Failure,
    Operation,
};

const SENDS: usize = 8;
const RECEIVES: usize = 32;
/// Only a hang takes this long, on either kind of clock.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Talker {
    pub device: Device,
    pub endpoint: Endpoint,
    pub queue: CompletionQueue,
    peer: Option<AddressHandle>,
    spare: Vec<Buffer>,
    longest_bytes: usize,
    pub posted: u64,
    pub failed: Vec<(u64, Failure)>,
    /// Receives whose message was cut off by a crash.
    broken_off: usize,
    /// The peer's numbers, as they came.
    pub arrived: Vec<u64>,
}

fn content(number: u64, longest_bytes: usize) -> Vec<u8> {
    let len = [8, 100, longest_bytes / 3, longest_bytes][number as usize % 4];
    let words = (0u64..).map(|nth| number ^ nth.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    words.flat_map(u64::to_le_bytes).take(len).collect()
}

impl Talker {
    fn new(device: Device, config: &EndpointConfig, longest_bytes: usize) -> Self {
        let queue = device.completion_queue(2 * (SENDS + RECEIVES)).unwrap();
        let mut endpoint = device.endpoint(&queue, config).unwrap();
        let mut spare = device.buffers(SENDS + RECEIVES, longest_bytes).unwrap();
        spare.drain(SENDS..).for_each(|buffer| endpoint.receive(buffer, 0).unwrap());
        let (peer, posted, failed, broken_off, arrived) = Default::default();
        Self {
            device,
            endpoint,
            queue,
            peer,
            spare,
            longest_bytes,
            posted,
            failed,
            broken_off,
            arrived,
        }
    }

    fn post(&mut self) {
        while let Some(mut buffer) = self.spare.pop() {
            let message = content(self.posted, self.longest_bytes);
            buffer.set_len(message.len());
            buffer.copy_from_slice(&message);
            self.endpoint.send(self.peer.as_ref().unwrap(), buffer, self.posted).unwrap();
            self.posted += 1;
        }
    }

    fn collect(&mut self) {
        for Completion { operation, id, result, buffer, .. } in self.queue.poll().unwrap() {
            if operation == Operation::Send {
                self.failed.extend(result.err().map(|failure| (id, failure)));
                self.spare.push(buffer);
                continue;
            }
            if let Err(failure) = result {
                assert!(matches!(failure, Failure::Aborted | Failure::Interrupted), "{failure}");
                self.broken_off += 1;
            } else {
                let number = u64::from_le_bytes(*buffer.first_chunk().unwrap());
                assert!(buffer[..] == content(number, self.longest_bytes), "{number} is damaged");
                self.arrived.push(number);
            }
            self.endpoint.receive(buffer, 0).unwrap();
        }
    }

    /// Those of its messages that neither failed nor have reached `peer`.
    fn missing_at(&self, peer: &Self) -> usize {
        let failed = self.failed.iter().map(|&(number, _)| number);
        let known: BTreeSet<_> = peer.arrived.iter().copied().chain(failed).collect();
        self.posted as usize - known.len()
    }
}

pub struct Talk(pub [Talker; 2]);

impl Talk {
    pub fn new(devices: [Device; 2], config: &EndpointConfig, longest_bytes: usize) -> Self {
        let [mut a, mut b] = devices.map(|device| Talker::new(device, config, longest_bytes));
        a.peer = Some(a.device.address_handle(b.endpoint.address()).unwrap());
        b.peer = Some(b.device.address_handle(a.endpoint.address()).unwrap());
        Self([a, b])
    }

    /// Polls both ends for as long as `next` says which of them are to fill their queues.
    fn run(&mut self, mut next: impl FnMut(&[Talker; 2]) -> Option<[bool; 2]>) {
        let deadline = self.0[0].device.now() + PATIENCE;
        while let Some(is_posting) = next(&self.0) {
            assert!(self.0[0].device.now() < deadline, "the traffic has stopped");
            self.0.iter_mut().for_each(Talker::collect);
            (0..2).filter(|&end| is_posting[end]).for_each(|end| self.0[end].post());
        }
    }

    /// Keeps both ends' queues full until `is_done`, and leaves them so.
    pub fn go_on_until(&mut self, mut is_done: impl FnMut() -> bool) {
        self.run(|_| (!is_done()).then_some([true; 2]));
    }

    /// Goes on until each end has had `count` messages that are posted from now on, and leaves the
    /// queues full.
    pub fn exchange(&mut self, count: usize) {
        let before = self.0.each_ref().map(|end| (end.posted, end.arrived.len()));
        self.run(|ends| {
            let is_behind = [(0, 1), (1, 0)].map(|(from, to)| {
                let since = ends[to].arrived[before[to].1..].iter();
                since.filter(|&&number| number >= before[from].0).count() < count
            });
            is_behind.contains(&true).then_some(is_behind)
        });
        self.0.iter_mut().for_each(Talker::post);
    }

    /// Lets all sends end. Each that succeeded must have arrived, and none twice. Returns the
    /// failures.
    pub fn settle(&mut self) -> Vec<Failure> {
        self.run(|ends| ends.iter().any(|end| end.spare.len() < SENDS).then_some([false; 2]));
        self.run(|[a, b]| (a.missing_at(b) + b.missing_at(a) > 0).then_some([false; 2]));
        for end in &self.0 {
            let distinct: BTreeSet<_> = end.arrived.iter().collect();
            assert_eq!(distinct.len(), end.arrived.len(), "a message came twice");
        }
        self.0.iter().flat_map(|end| &end.failed).map(|&(_, failure)| failure).collect()
    }

    /// Traffic still flows both ways, and no message has failed, been lost or come twice.
    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        self.exchange(20);
        assert_eq!(self.settle(), []);
        assert_eq!(self.0.each_ref().map(|end| end.broken_off), [0; 2]);
    }
}
