//! Flows, the triggers that start them, and the usual patterns.

use std::collections::VecDeque;
use std::time::Duration;

use oorandom::Rand32;

use super::{ClusterError, LATEST};

/// The most flows in a run.
pub const MAX_FLOWS: usize = 1 << 22;
/// The longest flow.
pub const MAX_FLOW_BYTES: u64 = 1 << 40;

/// When a flow starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// This long after the run.
    At(Duration),
    /// When one of [`Traffic::triggers`] lets it.
    Trigger(u32),
}

/// Bytes that one host sends to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The sender.
    pub from: u32,
    /// The receiver.
    pub to: u32,
    /// The payload.
    pub bytes: u64,
    /// When it starts.
    pub start: Start,
    /// The trigger to fire when the sender has the last ACK.
    pub on_sent: Option<u32>,
    /// The trigger to fire when the receiver has the last byte.
    pub on_received: Option<u32>,
}

impl Flow {
    /// One that starts with the run, and fires nothing.
    pub fn new(from: u32, to: u32, bytes: u64) -> Self {
        Self { from, to, bytes, start: Start::At(Duration::ZERO), on_sent: None, on_received: None }
    }
}

/// How a trigger starts the flows that wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// All of them, once it has been fired this many times.
    Barrier(u32),
    /// One at each firing, in their order.
    Multishot,
}

/// What the hosts send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Each flow.
    pub flows: Vec<Flow>,
    /// The triggers that they name, by their place here.
    pub triggers: Vec<Trigger>,
}

impl Traffic {
    fn of(flows: impl Iterator<Item = Flow>) -> Self {
        Self { flows: flows.collect(), triggers: Vec::new() }
    }

    /// The last `senders` of `hosts` send to host 0.
    pub fn incast(hosts: u32, senders: u32, bytes: u64) -> Self {
        Self::of((hosts.saturating_sub(senders)..hosts).map(|from| Flow::new(from, 0, bytes)))
    }

    /// Each host sends to one other, and receives from one. For 128 hosts, `s` sends to
    /// (37 `s` + 11) mod 128. Where that rule is no such permutation, a fixed random one serves.
    pub fn permutation(hosts: u32, bytes: u64) -> Self {
        let mut targets: Vec<u32> = (0..hosts).map(|from| (37 * from + 11) % hosts).collect();
        if hosts.is_multiple_of(37) || (0..).zip(&targets).any(|(from, &to)| from == to) {
            // Sattolo's shuffle leaves nothing in its place.
            let mut random = Rand32::new(hosts.into());
            targets = (0..hosts).collect();
            (1..hosts)
                .rev()
                .for_each(|at| targets.swap(at as usize, random.rand_range(0..at) as usize));
        }
        Self::of((0..).zip(targets).map(|(from, to)| Flow::new(from, to, bytes)))
    }

    /// Each host sends `bytes` to every other, all at once.
    pub fn all_to_all(hosts: u32, bytes: u64) -> Result<Self, ClusterError> {
        check_count(hosts as usize * (hosts as usize).saturating_sub(1))?;
        let from_one =
            |from| (1..hosts).map(move |step| Flow::new(from, (from + step) % hosts, bytes));
        Ok(Self::of((0..hosts).flat_map(from_one)))
    }

    /// A ring all-reduce of `bytes`: in each of 2 (`hosts` − 1) steps, a host sends its share to the
    /// next, once it has received that of the step before.
    pub fn all_reduce(hosts: u32, bytes: u64) -> Result<Self, ClusterError> {
        let steps = 2 * hosts.saturating_sub(1);
        check_count(steps as usize * hosts as usize)?;
        let flow = |number: u32| {
            let (step, from) = (number / hosts, number % hosts);
            let to = (from + 1) % hosts;
            let plain = Flow::new(from, to, bytes.div_ceil(hosts.into()));
            Flow {
                start: if step == 0 { plain.start } else { Start::Trigger(from) },
                on_received: (step + 1 < steps).then_some(to),
                ..plain
            }
        };
        let flows = (0..steps * hosts).map(flow).collect();
        Ok(Self { flows, triggers: vec![Trigger::Multishot; hosts as usize] })
    }

    pub(super) fn check(&self, hosts: u32) -> Result<(), ClusterError> {
        check_count(self.flows.len())?;
        if self.flows.is_empty() {
            return Err(ClusterError::Traffic("the traffic has no flow".into()));
        }
        for (number, flow) in self.flows.iter().enumerate() {
            let (waits_for, at) = match flow.start {
                Start::At(at) => (None, at),
                Start::Trigger(trigger) => (Some(trigger), Duration::ZERO),
            };
            let mut triggers = [waits_for, flow.on_sent, flow.on_received].into_iter().flatten();
            let cause = if flow.from.max(flow.to) >= hosts {
                let host = flow.from.max(flow.to);
                format!("there is no host {host}: the fabric has {hosts}, numbered from 0")
            } else if flow.from == flow.to {
                format!("host {} sends to itself, which does not cross the fabric", flow.from)
            } else if flow.bytes > MAX_FLOW_BYTES {
                format!("a flow has at most {MAX_FLOW_BYTES} bytes, and not {}", flow.bytes)
            } else if at > LATEST {
                format!("a flow starts within {LATEST:?}, and not after {at:?}")
            } else if let Some(trigger) = triggers.find(|&it| it as usize >= self.triggers.len()) {
                format!("there is no trigger {trigger}")
            } else {
                continue;
            };
            return Err(ClusterError::Flow { flow: number, cause });
        }
        Ok(())
    }
}

fn check_count(flows: usize) -> Result<(), ClusterError> {
    let cause = || format!("the traffic has {flows} flows, and the most is {MAX_FLOWS}");
    if flows <= MAX_FLOWS { Ok(()) } else { Err(ClusterError::Traffic(cause())) }
}

/// Each trigger, with the flows that still wait for it.
pub(super) struct Gates(Vec<(Trigger, VecDeque<u32>)>);

impl Gates {
    pub(super) fn of(traffic: &Traffic) -> Self {
        let mut gates: Vec<_> = traffic.triggers.iter().map(|&it| (it, VecDeque::new())).collect();
        for (number, flow) in (0..).zip(&traffic.flows) {
            if let Start::Trigger(trigger) = flow.start {
                gates[trigger as usize].1.push_back(number);
            }
        }
        Self(gates)
    }

    /// Returns the flows that start.
    pub(super) fn fire(&mut self, trigger: u32) -> impl Iterator<Item = u32> {
        let (kind, waiting) = &mut self.0[trigger as usize];
        let count = match kind {
            Trigger::Multishot => waiting.len().min(1),
            Trigger::Barrier(left) => {
                *left = left.saturating_sub(1);
                if *left == 0 { waiting.len() } else { 0 }
            }
        };
        waiting.drain(..count)
    }
}
