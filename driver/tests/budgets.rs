//! The RISC-V image's budgets. They are exact counts of instructions, which no machine changes.
//!
//! Card 0 is measured, while it sends to its peers or they send to it. Traffic goes in
//! rounds, each with the next few peers, or with the only one. Starting 256 images would take
//! minutes, so for the comparison of one peer with many, the peers run the native build.
//!
//! With `UENIC_PROFILE_DIR` set, each measurement leaves there how often each address was executed.
#![cfg(feature = "sim")]

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uenic::sim::Fabric;
use uenic::{
    Access, AddressHandle, AtomicOp, Buffer, CompletionQueue, Device, Endpoint, EndpointConfig,
    Request, Transport, Window,
};

const PACKET_BYTES: usize = 4096;
const PACKET_BUDGET: f64 = 800.0;
const MESSAGE_BUDGET: f64 = 1200.0;
const MANY_PEERS: usize = 256;
/// How far the count with many peers may be from that with one.
const SPREAD: f64 = 0.1;
const QUEUE_DEPTH: usize = 512;
/// An image is slow to answer its first packets, which can draw a probe. Congestion control then
/// watches that peer for 256 round trips, and its ACKs go the long way.
const SETTLING: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Send,
    Write,
    Read,
    FetchAdd,
}

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    verb: Verb,
    transport: Transport,
    message_bytes: usize,
    /// How many messages go to or from one peer, before it is the next one's turn.
    run: usize,
    runs_per_round: usize,
}

const BULK: Load = Load {
    name: "rud-4k",
    verb: Verb::Send,
    transport: Transport::Rud,
    message_bytes: 16 * PACKET_BYTES,
    run: 1,
    runs_per_round: 8,
};
const DATAGRAMS: Load = Load {
    name: "srd-4k",
    transport: Transport::Srd,
    message_bytes: PACKET_BYTES,
    run: 16,
    ..BULK
};
const SHORT: Load = Load { name: "rud-64", message_bytes: 64, run: 32, runs_per_round: 4, ..BULK };
const SHORT_DATAGRAMS: Load = Load { name: "srd-64", transport: Transport::Srd, ..SHORT };
/// With many peers, no ACK then covers two messages.
const SCATTERED: Load = Load { name: "rud-64-scattered", run: 1, runs_per_round: 128, ..SHORT };
const WRITES: Load = Load { name: "write-4k", verb: Verb::Write, ..BULK };
const READS: Load = Load { name: "read-4k", verb: Verb::Read, ..BULK };
const ATOMICS: Load = Load { name: "fetch-add", verb: Verb::FetchAdd, message_bytes: 8, ..SHORT };

/// What card 0 is. The sender of a read is the one that asks.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Sender,
    Receiver,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Peers {
    Image,
    One,
    Many,
}

struct Node {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
    spare: Vec<Buffer>,
    /// What peers write, read and add to.
    window: Option<Window>,
    /// Completions that this round has yet to bring.
    awaited: usize,
}

impl Node {
    fn new(device: Device, load: Load, buffers: usize) -> Self {
        let queue = device.completion_queue(QUEUE_DEPTH).unwrap();
        let config = EndpointConfig::new(load.transport).depth(QUEUE_DEPTH, QUEUE_DEPTH);
        let endpoint = device.endpoint(&queue, &config).unwrap();
        let spare = device.buffers(buffers, load.message_bytes).unwrap();
        let access = Access::new().read().write().atomic();
        let window =
            (load.verb != Verb::Send).then(|| device.window(load.message_bytes, access).unwrap());
        Self { device, queue, endpoint, spare, window, awaited: 0 }
    }

    fn post_receives(&mut self) {
        if self.window.is_some() {
            return;
        }
        let mut batch = self.endpoint.batch();
        self.spare.drain(..).for_each(|buffer| batch.receive(buffer, 0).unwrap());
    }

    fn await_round(&mut self) {
        let deadline = self.device.now() + Duration::from_secs(1);
        while self.awaited > 0 {
            assert!(self.device.now() < deadline, "a message is missing");
            for completion in self.queue.poll().unwrap() {
                completion.result.unwrap();
                self.spare.push(completion.buffer);
                self.awaited -= 1;
            }
        }
    }
}

struct Star {
    fabric: Fabric,
    nodes: Vec<Node>,
    /// For each peer: who sends, who receives, and the way there.
    links: Vec<(usize, usize, AddressHandle)>,
    load: Load,
}

fn image() -> Vec<u8> {
    let directory = env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    fs::read(PathBuf::from(directory).join("uenic.img")).unwrap()
}

impl Star {
    fn new(load: Load, side: Side, kind: Peers) -> Self {
        // Each device has a dozen descriptors.
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let peers = if kind == Peers::Many { MANY_PEERS } else { 1 };
        let builder = Fabric::builder().cards(1 + peers).card_firmware(0, image());
        let builder =
            if kind == Peers::Image { builder.card_firmware(1, image()) } else { builder };
        let fabric = builder.build().unwrap();
        let runs = |card| if card == 0 || peers == 1 { load.runs_per_round } else { 1 };
        let mut nodes: Vec<_> = (0..=peers)
            .map(|card| Node::new(fabric.open(card).unwrap(), load, 2 * runs(card) * load.run))
            .collect();
        let link = |peer| {
            let (from, to) = if side == Side::Sender { (0, peer) } else { (peer, 0) };
            nodes[to].post_receives();
            let address = nodes[to].endpoint.address();
            (from, to, nodes[from].device.address_handle(address).unwrap())
        };
        let links = (1..=peers).map(link).collect();
        Self { fabric, nodes, links, load }
    }

    fn exchange(&mut self, runs: usize) {
        let Load { verb, run, runs_per_round, .. } = self.load;
        let turns: Vec<_> = self.links.iter().cycle().take(runs).collect();
        for round in turns.chunks(runs_per_round) {
            for together in round.chunk_by(|one, other| one.0 == other.0) {
                let key = self.nodes[together[0].1].window.as_ref().map(Window::key);
                let Node { endpoint, spare, awaited, .. } = &mut self.nodes[together[0].0];
                let mut batch = endpoint.batch();
                for (_, _, peer) in together {
                    for _ in 0..run {
                        let buffer = spare.pop().unwrap();
                        let request = match verb {
                            Verb::Send => Request::send(peer, buffer),
                            Verb::Write => Request::write(peer, buffer, key.unwrap(), 0),
                            Verb::Read => Request::read(peer, buffer, key.unwrap(), 0),
                            Verb::FetchAdd => {
                                Request::fetch_atomic(peer, AtomicOp::Sum, &1u64, key.unwrap(), 0)
                            }
                        };
                        batch.post(request, 0).unwrap();
                    }
                    *awaited += run;
                }
            }
            if verb == Verb::Send {
                round.iter().for_each(|&&(_, to, _)| self.nodes[to].awaited += run);
            }
            for &&(from, to, _) in round {
                self.nodes[from].await_round();
                self.nodes[to].await_round();
                self.nodes[to].post_receives();
            }
        }
    }
}

/// Card 0's instructions for each data packet, once its contexts are open and settled.
fn measure(load: Load, side: Side, peers: Peers) -> f64 {
    let mut star = Star::new(load, side, peers);
    star.exchange(2 * star.links.len().max(load.runs_per_round));
    let settled_at = star.nodes[0].device.now() + SETTLING;
    while peers == Peers::Image && star.nodes[0].device.now() < settled_at {
        star.exchange(load.runs_per_round);
    }
    let before = star.fabric.firmware_instructions(0);
    star.fabric.start_profile(0);
    let runs = star.links.len().max(4 * load.runs_per_round);
    star.exchange(runs);
    let packets = runs * load.run * load.message_bytes.div_ceil(PACKET_BYTES);
    let count = (star.fabric.firmware_instructions(0) - before) as f64 / packets as f64;

    let name = format!("{}-{side:?}-{peers:?}", load.name).to_lowercase();
    println!("budget: {name} {count:.0}");
    if let Some(directory) = env::var_os("UENIC_PROFILE_DIR") {
        let line = |(address, times)| format!("{address:x} {}\n", times as f64 / packets as f64);
        let lines: String = star.fabric.profile(0).into_iter().map(line).collect();
        fs::write(PathBuf::from(directory).join(name), lines).unwrap();
    }
    count
}

/// For each side, the count with each kind of [`Peers`]. All are within `budget`.
fn measure_within(budget: f64, load: Load) -> [[f64; 3]; 2] {
    let counts = [Side::Sender, Side::Receiver].map(|side| {
        [Peers::Image, Peers::One, Peers::Many].map(|peers| measure(load, side, peers))
    });
    assert!(counts.as_flattened().iter().all(|&count| count <= budget), "{counts:?}");
    counts
}

fn assert_flat(counts: [[f64; 3]; 2]) {
    assert!(counts.iter().all(|[_, one, many]| (many / one - 1.0).abs() <= SPREAD), "{counts:?}");
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_full_packet_of_a_long_message() {
    assert_flat(measure_within(PACKET_BUDGET, BULK));
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_full_datagram() {
    assert_flat(measure_within(PACKET_BUDGET, DATAGRAMS));
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_short_message() {
    assert_flat(measure_within(MESSAGE_BUDGET, SHORT));
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_short_datagram() {
    assert_flat(measure_within(MESSAGE_BUDGET, SHORT_DATAGRAMS));
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_short_message_with_an_ack_of_its_own() {
    let receiver = measure(SCATTERED, Side::Receiver, Peers::Many);
    let sender = measure(SCATTERED, Side::Sender, Peers::Many);
    assert!(receiver.max(sender) <= MESSAGE_BUDGET, "{receiver} {sender}");
}

/// They have no budget; `cargo xtask bench firmware` shows their counts.
#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn one_sided_operations_all_succeed_between_two_images() {
    for load in [WRITES, READS, ATOMICS] {
        measure(load, Side::Sender, Peers::Image);
        measure(load, Side::Receiver, Peers::Image);
    }
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn code_and_tables_fit_256_kib_with_64_contexts_and_512_kib_with_256() {
    for (memory_kib, contexts) in [(256, 64), (512, 256)] {
        let builder = Fabric::builder().cards(1).memory_bytes(memory_kib << 10);
        let device = builder.firmware(image()).build().unwrap().open(0).unwrap();
        assert_eq!(device.info().max_contexts, contexts);
    }
}
