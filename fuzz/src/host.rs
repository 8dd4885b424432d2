//! An application with an endpoint of each kind, which holds the driver to its promises.

use std::collections::BTreeMap;
use std::time::Duration;

use uenic::{
    Access, AddressHandle, AtomicOp, Buffer, Completion, CompletionQueue, Device, Endpoint,
    EndpointConfig, Matching, Operation, Options, RemoteKey, Request, Result, Selector, Transport,
    Window,
};

use crate::input::Input;

pub const MTU: usize = 1024;
/// Each with whether it matches tags.
const KINDS: [(Transport, bool); 7] = [
    (Transport::Rud, false),
    (Transport::Rod, false),
    (Transport::Rudi, false),
    (Transport::Uud, false),
    (Transport::Srd, false),
    (Transport::Rud, true),
    (Transport::Rod, true),
];
pub const ENDPOINTS: usize = KINDS.len();
pub const VERBS: usize = 10;
const LENGTHS: [usize; 6] = [8, 0, 200, MTU, 2 * MTU + 1, LONGEST];
const LONGEST: usize = 6 * MTU;
const WRITABLE: RemoteKey = RemoteKey(1);
const READ_ONLY: RemoteKey = RemoteKey(2);
/// The id of completions that no post asked for.
const NOTICE: u64 = u64::MAX;
/// Fills memory that the device has no right to write.
const UNTOUCHED: u8 = 0xA5;

/// Silent peers are given up soon, since time in which nothing happens costs too.
pub fn options() -> Options {
    let options = Options::default().payload_mtu(MTU).unreachable_after(Duration::from_millis(100));
    options.unresponsive_after(Duration::from_millis(200))
}

struct Posted {
    is_receive: bool,
    /// It may wait for as long as the peer's application likes.
    awaits_match: bool,
    capacity: usize,
}

pub struct Host {
    pub device: Device,
    queue: CompletionQueue,
    pub endpoints: Vec<Endpoint>,
    /// For each endpoint, the peer's of the same kind.
    peers: Vec<AddressHandle>,
    _writable: Window,
    read_only: Window,
    spare: Vec<Buffer>,
    /// Those that completions gave back. They are never posted again.
    returned: Vec<Buffer>,
    /// By id.
    posted: BTreeMap<u64, Posted>,
    next_id: u64,
    /// How many operations have succeeded.
    pub successes: usize,
}

impl Host {
    pub fn new(device: Device) -> Result<Self> {
        let queue = device.completion_queue(256)?;
        let endpoint = |&(transport, matches): &(Transport, bool)| {
            let config = EndpointConfig::new(transport).depth(16, 16).notice_id(NOTICE);
            let matching = Matching::default().eager_limit(MTU).overflow_buffers(4);
            let config =
                if matches { config.matching(matching) } else { config.not_ready_retries(2) };
            device.endpoint(&queue, &config)
        };
        let endpoints = KINDS.iter().map(endpoint).collect::<Result<_>>()?;
        let access = |key: RemoteKey| Access::new().read().idempotent().key(key.0 as u32);
        let _writable = device.window(LONGEST, access(WRITABLE).write().atomic())?;
        let read_only = device.window(LONGEST, access(READ_ONLY))?;
        read_only.write(0, &[UNTOUCHED; LONGEST])?;
        let spare = device.buffers(48, LONGEST)?;
        let (peers, returned, posted, next_id, successes) = Default::default();
        Ok(Self {
            device,
            queue,
            endpoints,
            peers,
            _writable,
            read_only,
            spare,
            returned,
            posted,
            next_id,
            successes,
        })
    }

    /// Tells each of the other's endpoints.
    pub fn pair(mut near: Self, mut far: Self) -> Result<[Self; 2]> {
        let handles = |from: &Self, to: &Self| -> Result<_> {
            to.endpoints.iter().map(|it| from.device.address_handle(it.address())).collect()
        };
        (near.peers, far.peers) = (handles(&near, &far)?, handles(&far, &near)?);
        Ok([near, far])
    }

    /// Posts what three bytes choose: an endpoint, a verb and a length. Verb 0 is a receive, and 1
    /// a send. A post may be refused.
    pub fn post(&mut self, input: &mut Input) {
        let (nth, verb, len) = (input.below(ENDPOINTS), input.below(VERBS), input.pick(&LENGTHS));
        let Some(mut buffer) = self.spare.pop() else { return };
        buffer.set_len(len);
        let (to, mut capacity) = (&self.peers[nth], buffer.capacity());
        let request = match verb {
            0 => Request::receive(buffer),
            1 => Request::send(to, buffer),
            2 => Request::receive_matching(buffer, Selector::tag(7)),
            3 => Request::send(to, buffer).tag(7).data(1),
            4 => Request::write(to, buffer, WRITABLE, 0),
            5 => Request::write(to, buffer, WRITABLE, 0).data(1),
            6 => Request::read(to, buffer, READ_ONLY, 0),
            _ => {
                self.spare.push(buffer);
                capacity = 0;
                match verb {
                    7 => Request::fetch_atomic(to, AtomicOp::Sum, &1u64, WRITABLE, 8),
                    8 => Request::atomic(to, AtomicOp::Sum, &1f32, WRITABLE, 16),
                    _ => Request::probe(to),
                }
            }
        };
        self.next_id += 1;
        if self.endpoints[nth].post(request, self.next_id).is_ok() {
            let (is_receive, awaits_match) = (matches!(verb, 0 | 2), KINDS[nth].1);
            self.posted.insert(self.next_id, Posted { is_receive, awaits_match, capacity });
        }
    }

    /// Takes what has completed. Fails if the device has.
    pub fn collect(&mut self) -> Result<()> {
        let completions = self.queue.poll()?.collect();
        self.check(completions);
        Ok(())
    }

    /// The same, once something has.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        let completions = self.queue.wait(timeout)?.collect();
        self.check(completions);
        Ok(())
    }

    fn check(&mut self, completions: Vec<Completion>) {
        for Completion { id, operation, result, mut buffer, .. } in completions {
            if id == NOTICE {
                assert_eq!((operation, buffer.capacity()), (Operation::RemoteWrite, 0));
                continue;
            }
            let posted = self.posted.remove(&id).expect("it completed twice");
            assert_eq!(buffer.capacity(), posted.capacity, "its buffer did not come back");
            assert!(buffer.len() <= posted.capacity);
            let is_arrival = matches!(operation, Operation::Receive | Operation::RemoteWrite);
            assert_eq!(is_arrival, posted.is_receive);
            self.successes += usize::from(result.is_ok());
            buffer.set_len(posted.capacity);
            buffer.fill(UNTOUCHED);
            self.returned.push(buffer);
        }
    }

    /// How many operations have not completed.
    pub fn outstanding(&self) -> usize {
        self.posted.len()
    }

    /// Whether one of them must end whatever the applications do.
    pub fn awaits_device(&self) -> bool {
        self.posted.values().any(|posted| !posted.is_receive && !posted.awaits_match)
    }

    pub fn check_memory(&self) {
        let untouched = [UNTOUCHED; LONGEST];
        let mut window = [0; LONGEST];
        self.read_only.read(0, &mut window).expect("it is that long");
        assert!(window == untouched, "a window was written that may only be read");
        let is_intact = |buffer: &Buffer| buffer[..] == untouched[..buffer.len()];
        assert!(self.returned.iter().all(is_intact), "a buffer was written after its completion");
    }
}
