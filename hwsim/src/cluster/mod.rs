//! Many hosts on a leaf-spine or fat-tree fabric, to see what congestion control makes of a traffic
//! pattern.
//!
//! Each host runs the firmware and the transport that a card does, in virtual time. Their own time
//! and that of DMA are taken as free, and payload is counted but not moved.

mod agenda;
mod datapath;
mod fairness;
mod frame;
mod host;
mod ideal;
mod network;
mod outcome;
mod spec;
mod topology;
mod traffic;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fairness::Fairness;
use host::{Host, News, Peers};
use network::{Call, Network};
pub use outcome::{FlowTimes, Outcome, QueueDepths, SwitchStats};
pub use spec::{
    ClusterError, ClusterSpec, HEADER_BYTES, LATEST, LinkFault, PAYLOAD_BYTES, Service,
};
use spec::{duration, picoseconds};
pub use topology::{MAX_HOSTS, Topology, Uplink};
use traffic::Gates;
pub use traffic::{Flow, MAX_FLOW_BYTES, MAX_FLOWS, Start, Traffic, Trigger};
use uenic_firmware::Instant;
pub use uenic_firmware::congestion::{Algorithm, PathSelection};
use uenic_firmware::iface::Counters;

/// The most pairs of hosts of which one sends to the other. Each costs about 3 KiB.
pub const MAX_PAIRS: usize = 1 << 20;

/// A fabric with its hosts and their traffic. The same spec and traffic give the same run.
pub struct Cluster {
    network: Network,
    /// `None` for those that have no part in the traffic.
    hosts: Vec<Option<Box<Host>>>,
    flows: Vec<Flow>,
    times: Vec<FlowTimes>,
    messages_left: Vec<u64>,
    unfinished: usize,
    gates: Gates,
    /// The flows that start at a time of their own, latest first.
    timed: Vec<(u64, u32)>,
    /// Flows that a trigger has just let go.
    released: VecDeque<u32>,
    /// For each busy pair of hosts: its flows, oldest first, and what has yet to arrive of each.
    arriving: BTreeMap<(u32, u32), VecDeque<(u32, u64)>>,
    ideal_ps: u64,
    fairness: Fairness,
    next_sample_ps: u64,
}

impl Cluster {
    /// Checks both, and starts the hosts.
    pub fn new(spec: &ClusterSpec, traffic: Traffic) -> Result<Self, ClusterError> {
        spec.check()?;
        traffic.check(spec.topology.hosts())?;
        let mut network = Network::new(spec);
        let peers = peers_of(&traffic, spec, &network)?;
        let ideal_ps = ideal::ideal_ps(&traffic, spec, &network)?;
        if ideal_ps > picoseconds(LATEST) {
            let cause = format!("the traffic takes more than the {LATEST:?} that can be simulated");
            return Err(ClusterError::Traffic(cause));
        }
        let start = |(number, peers): (u32, Peers)| {
            let has_part = !(peers.sources.is_empty() && peers.destinations.is_empty());
            has_part.then(|| Box::new(Host::start(number, peers, spec, &mut network)))
        };
        let hosts = (0..).zip(peers).map(start).collect();
        let timed = (0..).zip(&traffic.flows).filter_map(|(number, flow)| match flow.start {
            Start::At(at) => Some((picoseconds(at), number)),
            Start::Trigger(_) => None,
        });
        let mut timed: Vec<_> = timed.collect();
        timed.sort_unstable_by(|one, other| other.cmp(one));
        let count = traffic.flows.len();
        Ok(Self {
            network,
            hosts,
            times: vec![FlowTimes::default(); count],
            messages_left: vec![0; count],
            unfinished: count,
            gates: Gates::of(&traffic),
            flows: traffic.flows,
            timed,
            released: VecDeque::new(),
            arriving: BTreeMap::new(),
            ideal_ps,
            fairness: Fairness::default(),
            next_sample_ps: u64::MAX,
        })
    }

    /// Runs the traffic to its end.
    pub fn run(mut self) -> Result<Outcome, ClusterError> {
        while !self.advance(u64::MAX)? {}
        Ok(self.outcome())
    }

    /// Runs for up to `steps` arrivals and timers. Returns whether every flow has ended.
    pub fn advance(&mut self, steps: u64) -> Result<bool, ClusterError> {
        for _ in 0..steps {
            if self.unfinished == 0 {
                break;
            }
            self.step()?;
        }
        Ok(self.unfinished == 0)
    }

    /// The payload that has reached its receivers.
    pub fn delivered_bytes(&self) -> u64 {
        let sources = self.hosts.iter().flatten().flat_map(|host| &host.board.sources);
        sources.map(|&(_, bytes)| bytes).sum()
    }

    /// What has happened so far.
    pub fn outcome(self) -> Outcome {
        let mut sums = [0; Counters::COUNT];
        for host in self.hosts.iter().flatten() {
            sums.iter_mut().zip(host.firmware.counters().values()).for_each(|(sum, it)| *sum += it);
        }
        Outcome {
            flows: self.times,
            ideal: duration(self.ideal_ps),
            fairness: self.fairness.least,
            counters: Counters::from_values(sums.into_iter()),
            switches: self.network.stats,
            queue_depths: self.network.depths,
        }
    }

    fn step(&mut self) -> Result<(), ClusterError> {
        if let Some(flow) = self.released.pop_front() {
            return self.start_flow(flow);
        }
        let start_ps = self.timed.last().map_or(u64::MAX, |&(time_ps, _)| time_ps);
        let limit_ps = start_ps.min(self.next_sample_ps).min(picoseconds(2 * LATEST));
        match self.network.next_call(limit_ps) {
            Some((host, call)) => return self.answer(host, call),
            None if limit_ps == start_ps => self.released.extend(self.timed.pop().map(|it| it.1)),
            None if limit_ps == self.next_sample_ps => self.sample(),
            None => {
                let (flows, after) = (self.unfinished, 2 * LATEST);
                return Err(ClusterError::Traffic(format!(
                    "{flows} flows were unfinished after {after:?}"
                )));
            }
        }
        Ok(())
    }

    fn now(&self) -> Duration {
        duration(self.network.now_ps)
    }

    fn start_flow(&mut self, number: u32) -> Result<(), ClusterError> {
        let Flow { from, to, bytes, .. } = self.flows[number as usize];
        self.times[number as usize].started = self.now();
        self.arriving.entry((from, to)).or_default().push_back((number, bytes));
        self.fairness.restart();
        self.next_sample_ps = self.network.now_ps + fairness::SETTLING_PS;
        let host = self.hosts[from as usize].as_mut().expect("it has a part");
        self.messages_left[number as usize] = host.messages_for(bytes);
        host.start_flow(number, to, bytes);
        self.poll(from)
    }

    fn answer(&mut self, number: u32, call: Call) -> Result<(), ClusterError> {
        let host = self.hosts[number as usize].as_mut().expect("nothing is sent to the others");
        match call {
            Call::Frame(frame) => host.board.frames.push_back(frame),
            Call::Room if host.firmware.awaits_room() => {}
            Call::Timer if host.wakes_at.0 <= self.network.now_ps / 1000 => {
                host.wakes_at = Instant::NEVER;
            }
            Call::Room | Call::Timer => return Ok(()),
        }
        self.poll(number)
    }

    fn poll(&mut self, number: u32) -> Result<(), ClusterError> {
        while let Some(host) = &mut self.hosts[number as usize] {
            let deadline = host.poll(&mut self.network);
            if deadline < host.wakes_at {
                host.wakes_at = deadline.max(Instant(self.network.now_ps / 1000 + 1));
                self.network.wake_at(number, host.wakes_at.0.saturating_mul(1000));
            }
            if !std::mem::take(&mut host.board.has_published) {
                break;
            }
            while let Some(news) =
                self.hosts[number as usize].as_mut().and_then(|it| it.take_news())
            {
                self.hear(number, news)?;
            }
        }
        Ok(())
    }

    fn hear(&mut self, host: u32, news: News) -> Result<(), ClusterError> {
        let trigger = match news {
            News::Sent { flow } => {
                let flow = flow as usize;
                self.messages_left[flow] -= 1;
                if self.messages_left[flow] > 0 {
                    return Ok(());
                }
                self.times[flow].finished = self.now();
                self.unfinished -= 1;
                self.flows[flow].on_sent
            }
            News::Received { source, len_bytes } => self
                .credit((source, host), len_bytes.into())
                .and_then(|flow| self.flows[flow as usize].on_received),
            News::Failed { flow, status } => {
                let Flow { from, to, .. } = self.flows[flow as usize];
                let status = status.map_or("an unknown status".into(), |it| format!("{it:?}"));
                let cause =
                    format!("the flow {from}->{to} ended as {status} after {:?}", self.now());
                return Err(ClusterError::Flow { flow: flow as usize, cause });
            }
        };
        if let Some(trigger) = trigger {
            self.released.extend(self.gates.fire(trigger));
        }
        Ok(())
    }

    /// Counts a message towards a flow, and returns that if it is now whole. A message does not say
    /// which flow it is of, so it goes to the oldest that it ends, or else fits.
    fn credit(&mut self, pair: (u32, u32), bytes: u64) -> Option<u32> {
        let flows = self.arriving.get_mut(&pair)?;
        let Some(ended) = flows.iter().position(|&(_, left)| left == bytes) else {
            flows.iter_mut().find(|(_, left)| *left > bytes)?.1 -= bytes;
            return None;
        };
        let (flow, _) = flows.remove(ended)?;
        if flows.is_empty() {
            self.arriving.remove(&pair);
        }
        Some(flow)
    }

    fn sample(&mut self) {
        let delivered = |&(from, to): &(u32, u32)| {
            let board = &self.hosts[to as usize].as_ref()?.board;
            Some(((from, to), board.sources[board.source_index(from)?].1))
        };
        // The index is for a few long flows, and would cost a large run more than its packets do.
        if !(2..=MAX_HOSTS as usize).contains(&self.arriving.len()) {
            return self.next_sample_ps = u64::MAX;
        }
        self.fairness.add(self.arriving.keys().filter_map(delivered).collect());
        self.next_sample_ps += fairness::STEP_PS;
    }
}

/// Whom each host talks to. It fails if they are too many, or failed links part two of them.
fn peers_of(
    traffic: &Traffic,
    spec: &ClusterSpec,
    network: &Network,
) -> Result<Vec<Peers>, ClusterError> {
    let mut pairs: Vec<_> = traffic
        .flows
        .iter()
        .enumerate()
        .map(|(number, flow)| (flow.from, flow.to, number))
        .collect();
    pairs.sort_unstable();
    pairs.dedup_by_key(|&mut (from, to, _)| (from, to));
    if pairs.len() > MAX_PAIRS {
        let cause = format!("{} pairs of hosts talk, and the most is {MAX_PAIRS}", pairs.len());
        return Err(ClusterError::Traffic(cause));
    }
    let mut peers = vec![Peers::default(); spec.topology.hosts() as usize];
    for (from, to, flow) in pairs {
        if network.route(from, to, 0, picoseconds(2 * LATEST)).is_none() {
            let cause = format!("the failed links leave no path from host {from} to host {to}");
            return Err(ClusterError::Flow { flow, cause });
        }
        peers[from as usize].destinations.push(to);
        peers[to as usize].sources.push(from);
    }
    Ok(peers)
}
