//! Random mixes of every operation and mode on three small cards, while the objects that they use
//! come and go. `UENIC_TEST_SEEDS` chooses how many mixes run.
#![cfg(feature = "sim")]

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use crc_fast::{CrcAlgorithm, checksum};
use oorandom::Rand32;
use uenic::sim::{Fabric, Faults, PacketKind};
use uenic::{
    Access, AddressHandle, AtomicOp, Completion, CompletionQueue, Device, Endpoint, EndpointConfig,
    Failure, Operation, Options, RemoteKey, Request, Transport, Window,
};

const CARDS: usize = 3;
const TRANSPORTS: [Transport; 4] =
    [Transport::Rud, Transport::Rod, Transport::Rudi, Transport::Srd];
/// Of each transport. With their flows, that is more than a card has contexts for.
const ENDPOINTS: usize = 6;
const MTU: usize = 1024;
const LONGEST: usize = 40 * MTU;
const ROUNDS: usize = 150;
const COUNTER: RemoteKey = RemoteKey(1);
/// Holds `pattern`, and is written only with the same.
const STEADY: RemoteKey = RemoteKey(2);
/// The same, but is dropped and made again.
const FLEETING: RemoteKey = RemoteKey(3);

fn pattern(offset: usize, len: usize) -> Vec<u8> {
    (offset..offset + len).map(|at| (at % 251) as u8).collect()
}

struct Host {
    device: Device,
    queue: CompletionQueue,
    endpoints: Vec<Endpoint>,
    windows: BTreeMap<u64, Window>,
    /// By card and endpoint.
    handles: Vec<Vec<AddressHandle>>,
}

impl Host {
    fn new(fabric: &Fabric, card: usize) -> Self {
        let device = fabric.open_with(card, &Options::default().payload_mtu(MTU)).unwrap();
        let queue = device.completion_queue(16_384).unwrap();
        let endpoint = |nth: usize| {
            let config = EndpointConfig::new(TRANSPORTS[nth % TRANSPORTS.len()]);
            let mut endpoint = device.endpoint(&queue, &config).unwrap();
            endpoint.receive(device.buffer(LONGEST).unwrap(), nth as u64).unwrap();
            endpoint
        };
        let endpoints = (0..ENDPOINTS * TRANSPORTS.len()).map(endpoint).collect();
        let mut host =
            Self { device, queue, endpoints, windows: BTreeMap::new(), handles: Vec::new() };
        [COUNTER, STEADY, FLEETING].into_iter().for_each(|key| host.expose(key));
        host
    }

    fn expose(&mut self, key: RemoteKey) {
        let access = Access::new().read().write().atomic().idempotent().key(key.0 as u32);
        let window = self.device.window(2 * LONGEST, access).unwrap();
        if key == STEADY {
            window.write(0, &pattern(0, 2 * LONGEST)).unwrap();
        }
        self.windows.insert(key.0, window);
    }
}

struct Posted {
    target: usize,
    key: RemoteKey,
    offset: usize,
    /// Its address handle has been dropped since.
    may_be_flushed: bool,
    route: (usize, usize),
}

struct Mix {
    fabric: Fabric,
    hosts: Vec<Host>,
    random: Rand32,
    posted: BTreeMap<u64, Posted>,
    next_id: u64,
    /// Forged packets can fail anything, and write what they like.
    trusts_network: bool,
    fetched: [Vec<u64>; CARDS],
    /// Messages that succeeded, less those that arrived; and those whose outcome is unknown.
    undelivered: i64,
    unknown: i64,
}

impl Mix {
    fn new(seed: u64, trusts_network: bool) -> Self {
        println!("seed {seed}");
        let loss = [0.0, 0.02, 0.1][seed as usize % 3];
        let faults = Faults::new().loss(loss).duplicate(loss / 2.0).reorder(loss);
        let builder = Fabric::builder().seed(seed).cards(CARDS).memory_bytes(256 << 10);
        let fabric = builder.faults(faults).build().unwrap();
        let mut hosts: Vec<_> = (0..CARDS).map(|card| Host::new(&fabric, card)).collect();
        for card in 0..CARDS {
            let handle = |to: &Endpoint| hosts[card].device.address_handle(to.address()).unwrap();
            hosts[card].handles =
                hosts.iter().map(|host| host.endpoints.iter().map(handle).collect()).collect();
        }
        let (random, posted, fetched) = (Rand32::new(seed), BTreeMap::new(), Default::default());
        Self {
            fabric,
            hosts,
            random,
            posted,
            next_id: 0,
            trusts_network,
            fetched,
            undelivered: 0,
            unknown: 0,
        }
    }

    fn below(&mut self, end: usize) -> usize {
        self.random.rand_range(0..end as u32) as usize
    }

    fn post_one(&mut self) {
        let (card, target, from) =
            (self.below(CARDS), self.below(CARDS), self.below(ENDPOINTS * TRANSPORTS.len()));
        let nth = self.below(ENDPOINTS) * TRANSPORTS.len() + from % TRANSPORTS.len();
        let (offset, longest, kind) =
            (self.below(LONGEST), [17, MTU, LONGEST][self.below(3)], self.below(8));
        let (len, key) = (self.below(longest), [STEADY, FLEETING][self.below(2)]);
        let Host { device, endpoints, handles, .. } = &mut self.hosts[card];
        let (to, bytes, is_srd) =
            (&handles[target][nth], pattern(offset, len), TRANSPORTS[from % 4] == Transport::Srd);
        let request = match kind {
            0 => Request::send(to, &bytes[..if is_srd { len % MTU } else { len }]),
            1 if !is_srd => Request::fetch_atomic(to, AtomicOp::Sum, &1u64, COUNTER, 0),
            2 if !is_srd => Request::write(to, &bytes[..], key, offset as u64).data(1),
            1..=4 => Request::write(to, &bytes[..], key, offset as u64),
            _ => Request::read(to, device.buffer(len).unwrap(), key, offset as u64),
        };
        self.next_id += 1;
        endpoints[from].post(request, self.next_id).unwrap();
        self.posted.insert(
            self.next_id,
            Posted { target, key, offset, may_be_flushed: false, route: (card, nth) },
        );
    }

    fn meddle(&mut self) {
        let (card, target, nth) =
            (self.below(CARDS), self.below(CARDS), self.below(ENDPOINTS * TRANSPORTS.len()));
        if self.hosts[card].windows.remove(&FLEETING.0).is_none() {
            self.hosts[card].expose(FLEETING);
        }
        let Host { device, handles, .. } = &mut self.hosts[card];
        handles[target][nth] = device.address_handle(handles[target][nth].address()).unwrap();
        for posted in self.posted.values_mut() {
            posted.may_be_flushed |= (posted.target, posted.route) == (target, (card, nth));
        }
    }

    fn collect(&mut self) {
        for card in 0..CARDS {
            for completion in Vec::from_iter(self.hosts[card].queue.poll().unwrap()) {
                match completion.operation {
                    Operation::Receive => self.repost(card, completion),
                    // A forged write can take a receive.
                    Operation::RemoteWrite if completion.buffer.capacity() > 0 => {
                        self.repost(card, completion)
                    }
                    Operation::RemoteWrite => {}
                    _ => self.check(&completion),
                }
            }
        }
    }

    fn repost(&mut self, card: usize, Completion { id, result, buffer, .. }: Completion) {
        self.undelivered -= i64::from(result.is_ok());
        let first = buffer.first().map_or(0, |&byte| byte.into());
        assert!(!self.trusts_network || buffer[..] == pattern(first, buffer.len()));
        self.hosts[card].endpoints[id as usize].receive(buffer, id).unwrap();
    }

    fn check(&mut self, completion: &Completion) {
        let posted = self.posted.remove(&completion.id).expect("it completed twice");
        match (completion.operation, completion.result) {
            _ if !self.trusts_network => {}
            (operation, Err(Failure::Flushed)) if posted.may_be_flushed => {
                self.unknown += i64::from(operation == Operation::Send);
            }
            (_, Err(Failure::BadKey | Failure::RemoteAccess)) if posted.key == FLEETING => {}
            (Operation::Send, Ok(())) => self.undelivered += 1,
            (Operation::FetchAtomic, Ok(())) => {
                self.fetched[posted.target].extend(completion.fetched::<u64>())
            }
            (Operation::Read, Ok(())) if posted.key == STEADY => {
                assert!(completion.buffer[..] == pattern(posted.offset, completion.buffer.len()));
            }
            (_, result) => assert_eq!(result, Ok(()), "{completion:?}"),
        }
    }

    fn run(&mut self, mut between_rounds: impl FnMut(&mut Self)) {
        for _ in 0..ROUNDS {
            (0..self.below(12)).for_each(|_| self.post_one());
            if self.below(4) == 0 {
                self.meddle();
            }
            between_rounds(self);
            let pause_us = self.below(40) as u64;
            self.fabric.run_for(Duration::from_micros(pause_us));
            self.collect();
        }
        let start = self.fabric.now();
        while !self.posted.is_empty() {
            let elapsed = self.fabric.now() - start;
            let patience = Duration::from_secs(if self.trusts_network { 5 } else { 600 });
            assert!(
                elapsed < patience,
                "{:?} never completed: {:?}",
                self.posted.keys(),
                self.contexts()
            );
            self.fabric.run_for(Duration::from_micros(50).max(elapsed / 100));
            self.collect();
        }
        self.fabric.run_for(Duration::from_secs(200));
        self.collect();
        assert_eq!(self.contexts(), [""; 0]);
    }

    fn contexts(&self) -> Vec<String> {
        let of_host = |host: &Host| {
            let contexts = host.device.manager().contexts().unwrap();
            let initiators = contexts.initiators.into_iter().map(|it| format!("{it:?}"));
            initiators.chain(contexts.targets.into_iter().map(|it| format!("{it:?}")))
        };
        self.hosts.iter().flat_map(of_host).collect()
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("UENIC_TEST_SEEDS").map_or(6, |count| count.parse().unwrap())
}

#[test]
fn every_operation_completes_once_with_the_right_result() {
    for seed in seeds() {
        let mut mix = Mix::new(seed, true);
        mix.run(|_| {});
        assert!((-mix.unknown..=0).contains(&mix.undelivered));
        for (host, fetched) in mix.hosts.iter().zip(&mut mix.fetched) {
            fetched.sort_unstable();
            assert!(!fetched.is_empty() && fetched.is_sorted_by(|a, b| a < b));
            let mut steady = vec![0; 2 * LONGEST];
            host.windows[&STEADY.0].read(0, &mut steady).unwrap();
            assert!(steady == pattern(0, 2 * LONGEST));
        }
    }
}

/// The simulated IOMMU fails a device whose firmware strays outside its memory.
#[test]
fn packets_with_forged_headers_cause_no_crash_hang_leak_or_stray_access() {
    const SOURCE_ADDRESS: usize = 26;
    const PDS: usize = 42;
    for seed in seeds() {
        let mut mix = Mix::new(seed, false);
        let (sender, frames) = mpsc::channel();
        // Each packet that is held here is lost, and so is its forgery's to replace.
        let mut nth = 0u32;
        mix.fabric.drop_if(move |packet| {
            nth += 1;
            let is_chosen = nth < 20_000 && nth.is_multiple_of(13) && packet.from().is_some();
            is_chosen
                && packet.kind() != PacketKind::Other
                && sender.send(packet.frame().to_vec()).is_ok()
        });
        mix.run(|mix| {
            for mut frame in frames.try_iter() {
                frame.truncate(frame.len() - 4);
                for _ in 0..=mix.below(2) {
                    let (at, bit) = (PDS + mix.below(60.min(frame.len() - PDS)), mix.below(9));
                    frame[at] ^= if bit == 8 { 0xFF } else { 1 << bit };
                }
                let crc = checksum(CrcAlgorithm::Crc32Iscsi, &frame[SOURCE_ADDRESS..]) as u32;
                mix.fabric.inject(&[&frame[..], &crc.to_be_bytes()].concat());
            }
        });
    }
}
