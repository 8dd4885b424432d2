//! Switches and links: queues, priorities, ECN, trimming and faults.

use std::collections::VecDeque;
use std::ops::Range;

use oorandom::Rand64;
use uenic_firmware::congestion::Algorithm;

use super::agenda::Agenda;
use super::frame::{FrameId, Frames, Label};
use super::outcome::{QueueDepths, SwitchStats};
use super::spec::picoseconds;
use super::topology::{Path, down, up};
use super::{ClusterSpec, HEADER_BYTES, LinkFault, PAYLOAD_BYTES, Topology};

const PACKET_BYTES: u32 = PAYLOAD_BYTES + HEADER_BYTES;
/// A slow link has this much less of everything.
const SLOWDOWN: u32 = 4;
/// In the agenda, it tells a host's timer from a port that has finished a frame.
const TIMER: u32 = 1 << 31;

/// What a host has to attend to.
pub(super) enum Call {
    Frame(FrameId),
    /// Its port has nothing more to send.
    Room,
    Timer,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<FrameId>,
    bytes: u32,
}

/// The sending end of one direction of a link.
#[derive(Default)]
struct Port {
    sending: Option<FrameId>,
    data: Queue,
    urgent: Queue,
    capacity_bytes: u32,
    /// The chance of a mark rises from none to certainty between these depths.
    marking: Range<u32>,
    slowdown: u32,
    has_faults: bool,
}

pub(super) struct Network {
    pub(super) now_ps: u64,
    pub(super) frames: Frames,
    pub(super) stats: SwitchStats,
    pub(super) depths: QueueDepths,
    topology: Topology,
    ports: Vec<Port>,
    /// For each link: when it fails, and when it drops everything.
    faults: Vec<(u64, Vec<Range<u64>>)>,
    has_failures: bool,
    agenda: Agenda,
    /// In order of arrival, since every link is as long as any other.
    on_links: VecDeque<(u64, FrameId)>,
    delay_ps: u64,
    /// A byte's time on a sound link, in 65,536ths of a picosecond.
    byte_time: u64,
    trims: bool,
    loss: f64,
    salt: u64,
    random: Rand64,
}

impl Network {
    pub(super) fn new(spec: &ClusterSpec) -> Self {
        let (topology, mut random) = (spec.topology, Rand64::new(spec.seed.into()));
        let mut slowdowns = vec![1; 2 * topology.links() as usize];
        let mut faults = vec![(u64::MAX, Vec::new()); topology.links() as usize];
        for &(uplink, fault) in &spec.faults {
            let Some(link) = topology.number_of(uplink) else { continue };
            let (fails_ps, silences) = &mut faults[link as usize];
            match fault {
                LinkFault::Slow => {
                    slowdowns[up(link) as usize..=down(link) as usize].fill(SLOWDOWN)
                }
                LinkFault::SlowDownwards => slowdowns[down(link) as usize] = SLOWDOWN,
                LinkFault::Failed(at) => *fails_ps = picoseconds(at).min(*fails_ps),
                LinkFault::Silent { from, until } => {
                    silences.push(picoseconds(from)..picoseconds(until));
                }
            }
        }
        let marked_packets = spec.pipe_packets().min(spec.data_queue_bytes() / PACKET_BYTES);
        let port = |(number, slowdown): (u32, u32)| {
            let (fails_ps, silences) = &faults[number as usize / 2];
            let is_of_host = number / 2 < topology.hosts();
            let fifths =
                |count: u32| (count * marked_packets).div_ceil(5) * PACKET_BYTES / slowdown;
            // Credit alone governs the last hop under RCCC.
            let never_marks = is_of_host && (number % 2 == 0 || spec.algorithm == Algorithm::Rccc);
            Port {
                capacity_bytes: (spec.data_queue_bytes() / slowdown).max(2 * PACKET_BYTES),
                marking: if never_marks { u32::MAX..u32::MAX } else { fifths(1)..fifths(4) },
                slowdown,
                has_faults: *fails_ps != u64::MAX || !silences.is_empty(),
                ..Port::default()
            }
        };
        Self {
            now_ps: 0,
            frames: Frames::default(),
            stats: SwitchStats::default(),
            depths: QueueDepths::default(),
            topology,
            ports: (0..).zip(slowdowns).map(port).collect(),
            has_failures: faults.iter().any(|&(fails_ps, _)| fails_ps != u64::MAX),
            faults,
            agenda: Agenda::new(spec.wire_ps((SLOWDOWN * PACKET_BYTES).into())),
            on_links: VecDeque::new(),
            delay_ps: picoseconds(spec.link_delay),
            byte_time: spec.wire_ps(1 << 16),
            trims: spec.trims,
            loss: spec.loss,
            salt: random.rand_u64(),
            random,
        }
    }

    /// A port's share of a sound link's rate, when the run starts.
    pub(super) fn share_of_rate(&self, port: u32) -> f64 {
        let is_up = self.faults[port as usize / 2].0 > 0;
        f64::from(u8::from(is_up)) / f64::from(self.ports[port as usize].slowdown)
    }

    /// The path that `hash` chooses among those that no failure has cut by `time_ps`.
    pub(super) fn route(&self, from: u32, to: u32, mut hash: u64, time_ps: u64) -> Option<Path> {
        let choices = self.topology.choices();
        let is_up = |&port: &u32| self.faults[port as usize / 2].0 > time_ps;
        let mut choice = 0;
        // Hashing again shares a failed link's traffic evenly. Counting on then misses no path.
        for attempt in 0..4 + choices {
            choice = match attempt {
                0..4 => (((hash >> 32) * u64::from(choices)) >> 32) as u32,
                _ => (choice + 1) % choices,
            };
            let path = self.topology.path(from, to, choice);
            if !self.has_failures || path.ports().iter().all(is_up) {
                return Some(path);
            }
            hash = hash.rotate_left(16);
        }
        None
    }

    pub(super) fn is_idle(&self, host: u32) -> bool {
        self.ports[up(host) as usize].sending.is_none()
    }

    /// Takes a frame from a host.
    pub(super) fn send(&mut self, host: u32, frame: FrameId, len_bytes: usize) {
        let head = &self.frames.heads[frame as usize];
        self.stats.carried += 1;
        let path = self.route(host, head.destination(), head.hash(self.salt), self.now_ps);
        let Some(path) = path else { return self.lose(frame) };
        let (len_bytes, is_urgent) = (len_bytes as u16, head.is_control());
        self.frames.labels[frame as usize] =
            Label { path, len_bytes, is_urgent, ..Label::default() };
        self.enqueue(up(host), frame);
    }

    pub(super) fn wake_at(&mut self, host: u32, time_ps: u64) {
        self.agenda.add((time_ps, host | TIMER));
    }

    /// Runs until a host is needed, or else until `limit_ps`.
    pub(super) fn next_call(&mut self, limit_ps: u64) -> Option<(u32, Call)> {
        loop {
            let arrival_ps = self.on_links.front().map_or(u64::MAX, |&(time_ps, _)| time_ps);
            let call =
                if let Some((time_ps, whose)) = self.agenda.take_before(arrival_ps.min(limit_ps)) {
                    self.now_ps = time_ps;
                    match whose & TIMER {
                        0 => self.finish_sending(whose),
                        _ => Some((whose ^ TIMER, Call::Timer)),
                    }
                } else if arrival_ps < limit_ps {
                    self.now_ps = arrival_ps;
                    self.on_links.pop_front().and_then(|(_, frame)| self.arrive(frame))
                } else {
                    self.now_ps = limit_ps;
                    return None;
                };
            if call.is_some() {
                return call;
            }
        }
    }

    fn arrive(&mut self, frame: FrameId) -> Option<(u32, Call)> {
        let label = self.frames.labels[frame as usize];
        let ports = label.path.ports();
        if let Some(&port) = ports.get(usize::from(label.hops)) {
            self.enqueue(port, frame);
        } else if self.loss > 0.0 && self.random.rand_float() < self.loss {
            self.lose(frame);
        } else {
            self.frames.heads[frame as usize].stamp(&label);
            return ports.last().map(|port| (port / 2, Call::Frame(frame)));
        }
        None
    }

    fn enqueue(&mut self, number: u32, mut frame: FrameId) {
        let (port, labels) = (&mut self.ports[number as usize], &mut self.frames.labels);
        if port.sending.is_none() {
            return self.start_sending(number, frame);
        }
        let label = labels[frame as usize];
        if !label.is_urgent {
            let mut depth_bytes = port.data.bytes + label.wire_bytes();
            if depth_bytes <= port.capacity_bytes {
                port.data.frames.push_back(frame);
                port.data.bytes = depth_bytes;
                return self.depths.note(self.now_ps, label.is_at_last_switch(), depth_bytes);
            }
            // A coin spares senders that are in step with the queue from always losing.
            if let Some(last) = port.data.frames.back_mut()
                && self.random.rand_u64() & 1 == 0
            {
                depth_bytes -= labels[*last as usize].wire_bytes();
                if depth_bytes <= port.capacity_bytes {
                    std::mem::swap(last, &mut frame);
                    port.data.bytes = depth_bytes;
                }
            }
            if !self.trims {
                return self.overflow(frame);
            }
            labels[frame as usize].trim();
            self.stats.trimmed += 1;
        }
        let depth_bytes = port.urgent.bytes + labels[frame as usize].wire_bytes();
        if depth_bytes > 2 * port.capacity_bytes {
            return self.overflow(frame);
        }
        port.urgent.frames.push_back(frame);
        port.urgent.bytes = depth_bytes;
    }

    fn start_sending(&mut self, number: u32, frame: FrameId) {
        let port = &mut self.ports[number as usize];
        port.sending = Some(frame);
        let bytes = self.frames.labels[frame as usize].wire_bytes() * port.slowdown;
        self.agenda.add((self.now_ps + ((u64::from(bytes) * self.byte_time) >> 16), number));
    }

    fn finish_sending(&mut self, number: u32) -> Option<(u32, Call)> {
        let frame = self.ports[number as usize].sending.take()?;
        let is_cut = |(fails_ps, silences): &(u64, Vec<Range<u64>>)| {
            self.now_ps >= *fails_ps || silences.iter().any(|it| it.contains(&self.now_ps))
        };
        if self.ports[number as usize].has_faults && is_cut(&self.faults[number as usize / 2]) {
            self.lose(frame);
        } else {
            self.frames.labels[frame as usize].hops += 1;
            self.on_links.push_back((self.now_ps + self.delay_ps, frame));
        }
        let port = &mut self.ports[number as usize];
        let queue = if port.urgent.frames.is_empty() { &mut port.data } else { &mut port.urgent };
        let Some(next) = queue.frames.pop_front() else {
            let host = number / 2;
            return (number == up(host) && host < self.topology.hosts())
                .then_some((host, Call::Room));
        };
        let label = &mut self.frames.labels[next as usize];
        queue.bytes -= label.wire_bytes();
        let (Range { start, end }, depth_bytes) = (port.marking.clone(), port.data.bytes);
        if !(label.is_urgent || label.is_marked)
            && depth_bytes > start
            && (depth_bytes >= end
                || self.random.rand_range(start.into()..end.into()) < depth_bytes.into())
        {
            label.is_marked = true;
            self.stats.marked += 1;
        }
        self.start_sending(number, next);
        None
    }

    fn overflow(&mut self, frame: FrameId) {
        self.stats.overflowed += 1;
        self.frames.release(frame);
    }

    fn lose(&mut self, frame: FrameId) {
        self.stats.lost += 1;
        self.frames.release(frame);
    }
}
