//! The network between the cards: many paths into one switch, with a queue at each port.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use uenic_firmware::wire::net::{self, Content, Ip, Mac};

use crate::CardId;
use crate::faults::{FabricStats, Fate, Injector};
use crate::link::{Buffers, Link};
use crate::port::past_tag;
use crate::recorder::Recorder;

/// On average over the paths, before serialisation and queueing.
pub(crate) const ROUND_TRIP_NS: u64 = 10_000;
const PATHS: u64 = 64;
/// How much longer each path is than the one before.
const PATH_STEP_NS: u64 = 4;
const SHORTEST_PATH_NS: u64 = (ROUND_TRIP_NS - (PATHS - 1) * PATH_STEP_NS) / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Port {
    Card(CardId),
    Tap,
    /// Where a test puts frames in. They meet no faults, and nothing leaves this way.
    Probe,
}

#[derive(Clone, Copy, Default)]
struct Cable {
    to_switch: Link,
    from_switch: Link,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    ReachingSwitch { from: Port },
    Arriving { at: Port },
}

/// Ordered by time, then by `serial`, which is unique.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct InFlight {
    due_ns: u64,
    serial: u64,
    stage: Stage,
    frame: Vec<u8>,
}

pub(crate) struct Fabric {
    pub(crate) buffers: Buffers,
    pub(crate) injector: Injector,
    pub(crate) recorder: Recorder,
    pub(crate) stats: FabricStats,
    pub(crate) tap: Option<Arc<File>>,
    /// Until when the switch drops what one card sends to another.
    pub(crate) cuts: BTreeMap<(CardId, CardId), u64>,
    /// Two cards may have one address, if only while it is being changed a half at a time.
    stations: BTreeSet<(Mac, CardId)>,
    card_cables: Vec<Cable>,
    tap_cable: Cable,
    probe_cable: Cable,
    /// Bounded, as every frame in it has passed through a link's finite queue.
    in_flight: BinaryHeap<Reverse<InFlight>>,
    next_serial: u64,
}

impl Fabric {
    pub(crate) fn new(seed: u64, cards: usize) -> Self {
        Self {
            buffers: Buffers::default(),
            injector: Injector::new(seed, ROUND_TRIP_NS),
            recorder: Recorder::default(),
            stats: FabricStats::default(),
            tap: None,
            cuts: BTreeMap::new(),
            stations: BTreeSet::new(),
            card_cables: vec![Cable::default(); cards],
            tap_cable: Cable::default(),
            probe_cable: Cable::default(),
            in_flight: BinaryHeap::new(),
            next_serial: 0,
        }
    }

    pub(crate) fn move_station(&mut self, card: CardId, old: Mac, new: Mac) {
        self.stations.remove(&(old, card));
        self.stations.insert((new, card));
    }

    pub(crate) fn send(&mut self, now_ns: u64, from: Port, mut frame: Vec<u8>) {
        self.stats.carried += 1;
        self.recorder.frame(now_ns, &frame);
        let Some(left_ns) = self.cable(from).to_switch.enqueue(now_ns, frame.len()) else {
            return self.overflow(frame);
        };
        let path_ns = path_delay_ns(&frame);
        if from != Port::Probe
            && let Some(delay_ns) = self.injector.late_copy_ns()
        {
            let copy = self.buffers.copy_of(&frame);
            self.stats.late_copies += 1;
            self.launch(left_ns + path_ns + delay_ns, Stage::ReachingSwitch { from }, copy);
        }
        let fate = match from {
            Port::Card(id) => self.injector.judge(&mut frame, Some(id.0), now_ns, &mut self.stats),
            Port::Tap => self.injector.judge(&mut frame, None, now_ns, &mut self.stats),
            Port::Probe => Some(Fate::default()),
        };
        let Some(fate) = fate else { return self.buffers.recycle(frame) };
        if fate.duplicated {
            let copy = self.buffers.copy_of(&frame);
            self.launch(left_ns + path_ns, Stage::ReachingSwitch { from }, copy);
        }
        self.launch(left_ns + path_ns + fate.extra_delay_ns, Stage::ReachingSwitch { from }, frame);
    }

    pub(crate) fn next_event_ns(&self) -> Option<u64> {
        self.in_flight.peek().map(|Reverse(next)| next.due_ns)
    }

    /// Moves the next frame on by one stage, and returns it if it has reached a card.
    pub(crate) fn step(&mut self) -> Option<(CardId, Vec<u8>)> {
        let Reverse(InFlight { due_ns, stage, frame, .. }) = self.in_flight.pop()?;
        match stage {
            Stage::ReachingSwitch { from } => self.switch(due_ns, from, frame),
            Stage::Arriving { at: Port::Card(card) } => return Some((card, frame)),
            Stage::Arriving { .. } => {
                // An interface that is down refuses the frame, and it is lost as on a real link.
                let _ = self.tap.as_deref().map(|mut tap| tap.write(&frame));
                self.buffers.recycle(frame);
            }
        }
        None
    }

    fn switch(&mut self, now_ns: u64, from: Port, frame: Vec<u8>) {
        let Some(&destination) = frame.first_chunk() else { return self.buffers.recycle(frame) };
        let tap = (self.tap.is_some() && from != Port::Tap).then_some(Port::Tap);
        if is_group(destination) {
            let cards = (0..self.card_cables.len()).map(|index| Port::Card(CardId(index)));
            for to in cards.filter(|&to| to != from).chain(tap) {
                let copy = self.buffers.copy_of(&frame);
                self.forward(now_ns, from, to, copy);
            }
        } else if let Some(to) = self.station(destination).or(tap) {
            return self.forward(now_ns, from, to, frame);
        }
        self.buffers.recycle(frame);
    }

    fn station(&self, mac: Mac) -> Option<Port> {
        let &(found, card) = self.stations.range((mac, CardId(0))..).next()?;
        (found == mac).then_some(Port::Card(card))
    }

    fn forward(&mut self, now_ns: u64, from: Port, to: Port, frame: Vec<u8>) {
        if let (Port::Card(from), Port::Card(to)) = (from, to)
            && self.cuts.get(&(from, to)).is_some_and(|&until_ns| now_ns < until_ns)
        {
            self.stats.cut_off += 1;
            return self.buffers.recycle(frame);
        }
        match self.cable(to).from_switch.enqueue(now_ns, frame.len()) {
            Some(due_ns) => self.launch(due_ns, Stage::Arriving { at: to }, frame),
            None => self.overflow(frame),
        }
    }

    fn launch(&mut self, due_ns: u64, stage: Stage, frame: Vec<u8>) {
        self.in_flight.push(Reverse(InFlight { due_ns, serial: self.next_serial, stage, frame }));
        self.next_serial += 1;
    }

    fn overflow(&mut self, frame: Vec<u8>) {
        self.stats.overflowed += 1;
        self.buffers.recycle(frame);
    }

    fn cable(&mut self, port: Port) -> &mut Cable {
        match port {
            Port::Card(card) => &mut self.card_cables[card.0],
            Port::Tap => &mut self.tap_cable,
            Port::Probe => &mut self.probe_cable,
        }
    }
}

fn is_group(mac: Mac) -> bool {
    mac[0] & 1 != 0
}

/// Frames with the same addresses and ports take the same path, as under ECMP.
fn path_delay_ns(frame: &[u8]) -> u64 {
    /// 2^64 over the golden ratio, which spreads neighbouring numbers over the high bits.
    const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
    let frame = past_tag(frame);
    let Ok((_, Content::Udp(datagram))) = net::parse(frame, frame.len()) else {
        return SHORTEST_PATH_NS;
    };
    let hash = [datagram.source, datagram.destination].iter().fold(0, |hash: u64, end| {
        let end = u64::from(Ip::from(end.ip()).digest()) << u16::BITS | u64::from(end.port());
        (hash.rotate_left(u32::BITS) ^ end).wrapping_mul(SPREAD)
    });
    SHORTEST_PATH_NS + (hash >> (u64::BITS - PATHS.ilog2())) * PATH_STEP_NS
}
