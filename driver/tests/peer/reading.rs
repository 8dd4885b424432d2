//! The peer reads the device's memory.

use std::collections::{BTreeMap, BTreeSet};

use crate::bench::{Bench, JOB, Link, every_right, pattern};
use crate::initiator::{Initiator, read, write};
use crate::target::refusal;
use crate::wire::*;

const MTU: usize = 4096;

/// The initiator's end of a context's return direction.
struct Reader {
    context: Initiator,
    /// By distance from the start PSN.
    returned: BTreeMap<u32, Packet>,
}

impl Reader {
    fn open(kind: u8, link: &Link) -> Self {
        Self { context: Initiator::open_as(kind, link, 1), returned: BTreeMap::new() }
    }

    fn request(&mut self, link: &Link, requests: &[Request], size: u8) {
        let first = self.context.cleared;
        for (nth, request) in (first..).zip(requests) {
            link.send(&self.context.sized(nth, request, size));
        }
        self.context.cleared += requests.len() as u32;
    }

    /// Takes data until `count` packets are there in all. `is_lost` drops a packet, or else its ACK.
    fn collect(&mut self, link: &Link, count: usize, mut is_lost: impl FnMut(u32) -> bool) {
        while self.returned.len() < count {
            let packet = link.receive();
            assert_eq!((Some(packet.source), packet.destination), (self.context.target_id, 1));
            let nth = distance(self.context.psn(0), packet.psn) as u32;
            if packet.is_ack() {
                // The data must be asked for no more than once, so its request has a default ACK.
                assert_eq!((packet.response().code, packet.has(PLEASE_CLEAR)), (code::OK, false));
            } else if packet.is_command(ACK_REQUEST) && !self.returned.contains_key(&nth) {
                link.send(&refusal(&packet, 1, NACK, nack::NOT_RECEIVED));
            } else if packet.kind == CONTROL {
                assert!(matches!(packet.next, ACK_REQUEST | CLEAR), "{packet:x?}");
            } else if !is_lost(nth) {
                assert_eq!(packet.kind, self.context.kind);
                let first_copy = self.returned.entry(nth).or_insert(packet.clone());
                assert_eq!(first_copy.rest, packet.rest);
                if !is_lost(nth) {
                    link.send(&self.ack(&packet));
                }
            }
        }
    }

    fn ack(&self, packet: &Packet) -> Packet {
        let missing = (0..).find(|nth| !self.returned.contains_key(nth)).unwrap();
        let cack = self.context.psn(missing).wrapping_sub(1);
        let extra = distance(cack, packet.psn) as u16;
        Packet { kind: ACK, extra, psn: cack, rest: Vec::new(), ..refusal(packet, 1, ACK, 0) }
    }

    /// What has been returned for one request, which must cover it exactly once.
    fn bytes_of(&self, request: u32) -> Vec<u8> {
        let mut parts = Vec::from_iter(self.returned.values().map(Packet::data));
        parts.retain(|part| part.request == request);
        parts.sort_by_key(|part| part.offset_bytes);
        let whole_bytes = parts.iter().map(|part| part.bytes.len() as u32).sum::<u32>();
        parts.iter().fold(Vec::new(), |bytes, part| {
            let expected = (code::OK, JOB, whole_bytes, bytes.len() as u32);
            assert_eq!((part.code, part.job, part.accepted_bytes, part.offset_bytes), expected);
            [&bytes[..], &part.bytes].concat()
        })
    }
}

#[test]
fn a_read_of_up_to_16_bytes_is_answered_in_its_ack_as_often_as_it_is_asked() {
    let bench = Bench::new();
    let (_window, key) = bench.window(100, every_right());
    let mut context = Initiator::open(&bench.link, 1);
    for len in 0..=MOST_ACK_DATA {
        let packet = context.data(context.cleared, &read(len as u16, key, 3, len, MTU)[0]);
        let expected = Data {
            code: code::OK,
            job: JOB,
            request: len as u32,
            accepted_bytes: len as u32,
            offset_bytes: 0,
            bytes: pattern(0, 100)[3..][..len].to_vec(),
        };
        for flags in [ACK_REQUESTED, RETX] {
            let ack = context.ask(&bench.link, &Packet { flags, ..packet.clone() });
            assert_eq!((ack.data(), ack.has(PLEASE_CLEAR)), (expected.clone(), true));
            assert_eq!(context.covered(&ack), context.cleared);
        }
        context.cleared += 1;
    }
}

#[test]
fn longer_reads_come_back_on_the_return_direction_through_loss() {
    let lens = [17, MTU, MTU + 1, 40 * MTU + 5];
    for (kind, loss) in [(RUD, 0), (RUD, 15), (ROD, 15)] {
        let bench = Bench::new();
        let (_window, key) = bench.window(50 * MTU, every_right());
        let (mut reader, mut random) = (Reader::open(kind, &bench.link), oorandom::Rand32::new(3));
        let reads = (1..).zip(lens).flat_map(|(id, len)| read(id, key, id.into(), len, MTU));
        let requests = Vec::from_iter(reads);
        reader.request(&bench.link, &requests, STANDARD);
        reader.collect(&bench.link, requests.len(), |_| random.rand_range(0..100) < loss);

        assert!(
            reader.returned.keys().copied().eq(0..requests.len() as u32),
            "PSNs begin at the start"
        );
        for (id, len) in (1..).zip(lens) {
            assert!(reader.bytes_of(id) == pattern(0, 50 * MTU)[id as usize..][..len]);
        }
        // The reference provider looks for the request's id in both fields.
        assert!(reader.returned.values().all(|packet| packet.rest[2..4] == packet.rest[8..10]));
        let paths = BTreeSet::from_iter(reader.returned.values().map(|packet| packet.entropy));
        assert!(kind == RUD || paths.len() == 1, "{paths:?}");
    }
}

#[test]
fn requests_may_come_in_any_order_twice_and_without_their_length() {
    let bench = Bench::new();
    let (_window, key) = bench.window(3 * MTU, every_right());
    let mut reader = Reader::open(RUD, &bench.link);
    let requests = read(1, key, 0, 2 * MTU + 9, MTU);
    for (nth, flags) in [(2, 0), (0, 0), (2, RETX), (0, 0), (1, 0)] {
        let request = requests[nth as usize].clone().with(|it| it.position &= u64::from(u32::MAX));
        bench.link.send(&reader.context.data(1 + nth, &request).with(|it| it.flags |= flags));
    }
    reader.collect(&bench.link, 3, |_| false);
    assert!(reader.bytes_of(1) == pattern(0, 2 * MTU + 9));
    assert_eq!(bench.counters().read_resp_bytes, 2 * MTU as u64 + 9);
}

#[test]
fn a_medium_read_comes_back_under_its_psn() {
    let bench = Bench::new();
    let (_window, key) = bench.window(MTU, every_right());
    let mut reader = Reader::open(RUD, &bench.link);
    reader.request(&bench.link, &read(0, key, 0, 300, MTU), MEDIUM);
    reader.collect(&bench.link, 1, |_| false);
    let (packet, data) = (&reader.returned[&0], reader.returned[&0].data());
    assert_eq!((packet.next, data.request), (SMALL_WITH_DATA, reader.context.psn(1)));
    assert_eq!(data.bytes, pattern(0, 300));
}

#[test]
fn on_rod_a_read_sees_the_write_before_it() {
    let bench = Bench::new();
    let (_window, key) = bench.window(MTU, every_right());
    let mut reader = Reader::open(ROD, &bench.link);
    let requests = [write(1, key, 0, &[7; 100], MTU), read(2, key, 0, 100, MTU)].concat();
    reader.request(&bench.link, &requests, STANDARD);
    reader.collect(&bench.link, 1, |_| false);
    assert_eq!(reader.bytes_of(2), [7; 100]);
}

#[test]
fn data_that_is_resent_after_its_window_has_gone_is_an_error_without_bytes() {
    let bench = Bench::new();
    let (window, key) = bench.window(MTU, every_right());
    let mut reader = Reader::open(RUD, &bench.link);
    reader.request(&bench.link, &read(1, key, 0, 100, MTU), STANDARD);
    let mut data = std::iter::repeat_with(|| bench.link.receive()).filter(|it| it.kind == RUD);
    assert_eq!(data.next().unwrap().data().bytes.len(), 100);
    drop(window);
    // Copies from before may still wait in the socket.
    let error = data.take(100).find(|packet| packet.data().code != code::OK).unwrap();
    assert_eq!((error.psn, error.data().code), (reader.context.psn(0), code::BAD_KEY));
    assert_eq!((error.data().request, error.data().bytes), (1, Vec::new()));
}
