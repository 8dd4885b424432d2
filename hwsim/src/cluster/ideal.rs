//! The soonest that the traffic could end, were nothing lost and every bottleneck always busy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::network::Network;
use super::spec::picoseconds;
use super::topology::{down, up};
use super::traffic::Gates;
use super::{ClusterError, ClusterSpec, Flow, HEADER_BYTES, PAYLOAD_BYTES, Start, Traffic};

/// A flow's time on an empty fabric.
struct Unloaded {
    /// On one link.
    wire_ps: u64,
    /// From its last bit's leaving to its arrival.
    there_ps: u64,
    back_ps: u64,
    /// How many tiers of switches it rises through.
    tiers: usize,
}

impl Unloaded {
    fn of(flow: &Flow, spec: &ClusterSpec) -> Self {
        let links = spec.topology.path(flow.from, flow.to, 0).ports().len() as u64;
        let packets = flow.bytes.div_ceil(PAYLOAD_BYTES.into()).max(1);
        let packet_bytes = flow.bytes.min(PAYLOAD_BYTES.into()) + u64::from(HEADER_BYTES);
        let back_ps = links * picoseconds(spec.link_delay);
        Self {
            wire_ps: spec.wire_ps(flow.bytes + packets * u64::from(HEADER_BYTES)),
            there_ps: back_ps + (links - 1) * spec.wire_ps(packet_bytes),
            back_ps,
            tiers: links as usize / 2,
        }
    }
}

/// When each flow would start if it met no other, latest first. It fails for one that never would.
fn earliest_starts(traffic: &Traffic, spec: &ClusterSpec) -> Result<Vec<(u64, u32)>, ClusterError> {
    let (mut gates, mut firings) = (Gates::of(traffic), BinaryHeap::new());
    let timed = (0..).zip(&traffic.flows).filter_map(|(number, flow)| match flow.start {
        Start::At(at) => Some((picoseconds(at), number)),
        Start::Trigger(_) => None,
    });
    let (mut starts, mut followed): (Vec<_>, _) = (timed.collect(), 0);
    loop {
        for &(start_ps, number) in &starts[followed..] {
            let flow = &traffic.flows[number as usize];
            let Unloaded { wire_ps, there_ps, back_ps, .. } = Unloaded::of(flow, spec);
            let received_ps = start_ps.saturating_add(wire_ps + there_ps);
            let sent_ps = received_ps.saturating_add(back_ps);
            firings.extend(flow.on_received.map(|trigger| Reverse((received_ps, trigger))));
            firings.extend(flow.on_sent.map(|trigger| Reverse((sent_ps, trigger))));
        }
        followed = starts.len();
        let Some(Reverse((time_ps, trigger))) = firings.pop() else { break };
        starts.extend(gates.fire(trigger).map(|number| (time_ps, number)));
    }
    let mut starts_ever = vec![false; traffic.flows.len()];
    starts.iter().for_each(|&(_, number)| starts_ever[number as usize] = true);
    if let Some(flow) = starts_ever.iter().position(|starts| !starts) {
        let cause = "the flow would never start: too few flows that can start fire its trigger";
        return Err(ClusterError::Flow { flow, cause: cause.into() });
    }
    starts.sort_unstable_by_key(|&start| Reverse(start));
    Ok(starts)
}

/// The ways out of each host, leaf and pod, and into it, are the bottlenecks. What starts at a time
/// or later must all cross them after that.
pub(super) fn ideal_ps(
    traffic: &Traffic,
    spec: &ClusterSpec,
    network: &Network,
) -> Result<u64, ClusterError> {
    #[derive(Clone, Copy, Default)]
    struct Cut {
        links: f64,
        load_ps: f64,
        latency_ps: u64,
    }
    // Each is kept under its first port.
    let mut cuts = vec![Cut::default(); 2 * spec.topology.links() as usize];
    let mut ideal_ps = 0;
    for (start_ps, number) in earliest_starts(traffic, spec)? {
        let flow = &traffic.flows[number as usize];
        let Unloaded { wire_ps, there_ps, back_ps, tiers } = Unloaded::of(flow, spec);
        for (host, port) in [(flow.from, up as fn(u32) -> u32), (flow.to, down)] {
            for links in spec.topology.exits(host).into_iter().take(tiers) {
                let cut = &mut cuts[port(links.start) as usize];
                if cut.links == 0.0 {
                    cut.links = links.map(|link| network.share_of_rate(port(link))).sum();
                }
                cut.load_ps += wire_ps as f64;
                cut.latency_ps = cut.latency_ps.max(there_ps + back_ps);
                let crossing_ps = ((cut.load_ps / cut.links) as u64).saturating_add(cut.latency_ps);
                ideal_ps = ideal_ps.max(start_ps.saturating_add(crossing_ps));
            }
        }
    }
    Ok(ideal_ps)
}
