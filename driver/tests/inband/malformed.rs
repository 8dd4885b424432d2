//! Datagrams that no agent would send, made by changing real ones on the wire.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use crc_fast::{CrcAlgorithm, checksum};
use oorandom::Rand32;
use uenic::inband::{Agent, AgentConfig, Delivery, Message, PERFORMANCE_CLASS};
use uenic::sim::{Fabric, PacketKind};
use uenic::{Counters, Device};

use crate::{CLASS, at, query, question, request, response};

const MOMENT: Duration = Duration::from_millis(1);

// Places in a frame over IPv4.
const IP: usize = 14;
const IP_SOURCE: usize = IP + 12;
const UDP: usize = IP + 20;
const SES: usize = UDP + 8 + 4;
const FLAGS: usize = SES + 1;
const INDEX: usize = SES + 11;
const SOURCE_INDEX: usize = SES + 23;
const PARTITION: usize = SES + 32;
const ATTRIBUTE: usize = SES + 35;
const TRANSACTION: usize = SES + 36;
const LENGTH: usize = SES + 43;
const PAYLOAD: usize = SES + 44;

type Change = fn(&mut Vec<u8>);
type Count = fn(Counters) -> u64;

/// Two cards whose datagrams all come to the test, and go on only if it sends them.
struct Wire {
    fabric: Fabric,
    near: Device,
    far: Device,
    frames: Receiver<Vec<u8>>,
}

impl Wire {
    fn new() -> Self {
        let fabric = Fabric::builder().build().unwrap();
        let (taken, frames) = mpsc::channel();
        fabric.drop_if(move |packet| {
            packet.kind() == PacketKind::Data && taken.send(packet.frame().to_vec()).is_ok()
        });
        Self { near: fabric.open(0).unwrap(), far: fabric.open(1).unwrap(), fabric, frames }
    }

    /// The frames that were sent within a moment, without their trailers.
    fn take(&self) -> Vec<Vec<u8>> {
        self.fabric.run_for(MOMENT);
        self.frames.try_iter().map(|frame| frame[..frame.len() - 4].to_vec()).collect()
    }

    /// With lengths and checksums that fit, so that only the change is wrong.
    fn send(&self, frame: &[u8], change: impl FnOnce(&mut Vec<u8>)) {
        let mut frame = frame.to_vec();
        change(&mut frame);
        let len = frame.len() + 4;
        frame[IP + 2..][..2].copy_from_slice(&((len - IP) as u16).to_be_bytes());
        frame[UDP + 4..][..2].copy_from_slice(&((len - UDP) as u16).to_be_bytes());
        frame[IP + 10..][..2].fill(0);
        let words = frame[IP..UDP].as_chunks().0.iter().map(|&word| u16::from_be_bytes(word));
        let sum = words.map(u32::from).sum::<u32>() % 0xffff;
        frame[IP + 10..][..2].copy_from_slice(&(!(sum as u16)).to_be_bytes());
        let crc = checksum(CrcAlgorithm::Crc32Iscsi, &frame[IP_SOURCE..]) as u32;
        self.fabric.inject(&[&frame[..], &crc.to_be_bytes()].concat());
    }

    /// A request for the performance agent.
    fn query(&self) -> Vec<u8> {
        let config = AgentConfig::client(PERFORMANCE_CLASS);
        let mut client = Agent::register(&self.near, &config).unwrap();
        let get = Message::new(1, 0, []);
        client.ask(at(&self.fabric, 1), get, &Delivery::default()).unwrap();
        self.take().remove(0)
    }
}

#[test]
fn the_firmware_counts_a_bad_datagram_and_does_not_answer_it() {
    let wire = Wire::new();
    let query = wire.query();
    wire.send(&query, |_| {});
    assert_eq!(wire.take().len(), 1);

    let (malformed, refused): (Count, Count) = (|it| it.rx_malformed, |it| it.rx_refused);
    let cases: [(&str, Change, _); 9] = [
        ("cut short", |frame| frame.truncate(PAYLOAD - 4), malformed),
        ("a write", |frame| frame[SES] = 1, malformed),
        ("no header data", |frame| frame[FLAGS] &= !4, malformed),
        ("not its message's end", |frame| frame[FLAGS] &= !2, malformed),
        ("not its start", |frame| frame[FLAGS] &= !1, malformed),
        ("longer than it is", |frame| frame[LENGTH] = 8, malformed),
        ("partition zero", |frame| frame[PARTITION..][..2].fill(0), malformed),
        // Or two cards could be set to answer each other for ever.
        ("a response", |frame| frame[PARTITION] |= 0x80, refused),
        ("a class with no server", |frame| frame[INDEX] = CLASS, refused),
    ];
    for (name, change, counter) in cases {
        let before = counter(wire.far.counters().unwrap());
        wire.send(&query, change);
        assert!(wire.take().is_empty(), "{name} was answered");
        assert_eq!(counter(wire.far.counters().unwrap()), before + 1, "{name}");
    }
}

#[test]
fn a_response_counts_only_if_it_fits_its_request_in_every_way() {
    let wire = Wire::new();
    let mut client = Agent::register(&wire.near, &AgentConfig::client(CLASS).untied()).unwrap();
    let mut server = Agent::register(&wire.far, &AgentConfig::server(CLASS).untied()).unwrap();
    let delivery = Delivery::default().partition(0x42);
    let transaction = client.ask(server.address(), question(b""), &delivery).unwrap();
    wire.send(&wire.take()[0], |_| {});
    let request = request(&mut server);
    server.answer(&request, 0, b"true").unwrap();
    let answer = wire.take().remove(0);

    let changes: [Change; 6] = [
        |frame| frame[TRANSACTION] ^= 1,
        |frame| frame[IP_SOURCE + 3] = 99,
        |frame| frame[SOURCE_INDEX] ^= 1,
        |frame| frame[PARTITION + 1] ^= 1,
        |frame| frame[ATTRIBUTE] ^= 1,
        |frame| frame[PARTITION] &= !0x80,
    ];
    for (change, count) in changes.into_iter().zip(1..) {
        wire.send(&answer, change);
        assert_eq!((client.wait(MOMENT).unwrap(), client.discarded()), (None, count));
    }
    wire.send(&answer, |frame| {
        frame.resize(PAYLOAD + 0x104, 0);
        frame[LENGTH - 1] = 1;
    });
    assert_eq!(client.wait(MOMENT).unwrap(), None);
    assert_eq!(wire.near.counters().unwrap().rx_refused, 1);
    wire.send(&answer, |_| {});
    assert_eq!(response(&mut client).transaction, transaction);
}

#[test]
fn random_datagrams_get_at_most_one_answer_each_and_stop_nothing() {
    let (wire, mut random) = (Wire::new(), Rand32::new(11));
    let original = wire.query();
    let mut server = Agent::register(&wire.far, &AgentConfig::server(CLASS).untied()).unwrap();
    let (mut answers, mut requests) = (0, 0);
    for round in 0..2000 {
        wire.send(&original, |frame| {
            frame[INDEX] = [PERFORMANCE_CLASS, CLASS][round % 2];
            for _ in 0..random.rand_range(1..4) {
                frame[random.rand_range(SES as u32..PAYLOAD as u32) as usize] =
                    random.rand_u32() as u8;
            }
            if round % 5 == 0 {
                frame.resize(SES + random.rand_range(0..400) as usize, 0xff);
            }
        });
        let sent = wire.take().len();
        assert!(sent <= 1, "{sent} answers in round {round}");
        answers += sent;
        requests += usize::from(server.wait(Duration::ZERO).unwrap().is_some());
    }
    assert!(answers > 100 && requests > 100, "{answers} answers, {requests} requests");
    wire.fabric.drop_if(|_| false);
    query(&wire.near, at(&wire.fabric, 1)).unwrap();
}
