//! Management datagrams: agents, the firmware's performance agent, and partitions.

mod agents;
mod malformed;
mod performance;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use uenic::inband::{Agent, Datagram, Delivery, Event, Message, QueryError, Reading, Sweep};
use uenic::sim::Fabric;
use uenic::{Address, Device};

const CLASS: u8 = 0x30;
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

fn at(fabric: &Fabric, card: usize) -> SocketAddr {
    SocketAddr::new(fabric.ip(card), Address::new(fabric.ip(card)).port)
}

fn question(payload: &[u8]) -> Message {
    Message::new(1, 7, payload)
}

#[track_caller]
fn next(agent: &mut Agent) -> Event {
    agent.wait(PATIENCE).unwrap().expect("no event")
}

#[track_caller]
fn request(agent: &mut Agent) -> Datagram {
    match next(agent) {
        Event::Request(request) => request,
        other => panic!("{other:?} is no request"),
    }
}

#[track_caller]
fn response(agent: &mut Agent) -> Datagram {
    match next(agent) {
        Event::Response(response) => response,
        other => panic!("{other:?} is no response"),
    }
}

fn sweep(
    device: &Device,
    peers: impl IntoIterator<Item = SocketAddr>,
    delivery: &Delivery,
) -> BTreeMap<SocketAddr, Result<Reading, QueryError>> {
    let (mut sweep, mut outcomes) = (Sweep::new(device, peers, delivery).unwrap(), BTreeMap::new());
    while !sweep.is_done() {
        let (peer, outcome) = sweep.wait(PATIENCE).unwrap().expect("the sweep hangs");
        assert!(outcomes.insert(peer, outcome).is_none(), "{peer} was reported twice");
    }
    outcomes
}

fn query(device: &Device, peer: SocketAddr) -> Result<Reading, QueryError> {
    sweep(device, [peer], &Delivery::default()).remove(&peer).unwrap()
}
