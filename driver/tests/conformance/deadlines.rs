//! Peers that are absent, dead or restarted.

use std::time::Duration;

use uenic::{AddressHandle, Failure, Options};

use crate::node::Node;
use crate::rig::{Rig, Setup};

const DEADLINE: Duration = Duration::from_millis(500);

/// Checks that a send fails no sooner than `deadline`, and not much later.
#[track_caller]
fn failure_after(rig: &Rig, node: &mut Node, to: &AddressHandle, deadline: Duration) -> Failure {
    let start = node.device.now();
    let failure = node.try_send(to, 99, 100).unwrap_err();
    let took = node.device.now() - start;
    // The firmware reads its clock once for a round of work, and on the card's core a round takes time.
    let earliest = deadline.saturating_sub(Duration::from_micros(50));
    assert!((earliest..deadline + rig.lateness()).contains(&took), "{failure:?} after {took:?}");
    failure
}

pub fn a_peer_that_never_answered_is_unreachable(setup: Setup) {
    let rig = Rig::new(setup);
    let mut a = rig.node_with(0, Options::default().unreachable_after(DEADLINE), &rig.config());
    let to_b = a.handle_for(&rig.node(1));
    rig.kill(1);
    assert_eq!(failure_after(&rig, &mut a, &to_b, DEADLINE), Failure::Unreachable);
    assert_eq!(a.counters().unresponsive_remote_events, 1);
}

pub fn a_peer_that_stopped_is_unresponsive(setup: Setup) {
    let rig = Rig::new(setup);
    let mut a = rig.node_with(0, Options::default().unresponsive_after(DEADLINE), &rig.config());
    let mut b = rig.node(1);
    let to_b = a.handle_for(&b);
    a.deliver(&mut b, 1, 100);
    // That the peer has answered is remembered for longer than the context lives.
    rig.until("the context has closed", || a.counters().contexts_closed == 1);
    rig.kill(1);
    assert_eq!(failure_after(&rig, &mut a, &to_b, DEADLINE), Failure::Unresponsive);
    assert_eq!(a.counters().unresponsive_remote_events, 1);
}

pub fn a_dropped_endpoint_is_gone(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    a.deliver(&mut b, 1, 100);
    drop(b.endpoint);
    assert_eq!(failure_after(&rig, &mut a, &to_b, Duration::ZERO), Failure::EndpointGone);
}

pub fn a_restarted_peer_is_reachable_again(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_old = a.handle_for(&b);
    a.deliver(&mut b, 1, 100);
    b.deliver(&mut a, 2, 100);
    rig.kill(1);
    a.send(&to_old, 3, 100);
    drop(b);
    rig.revive(1);
    let mut b = rig.node(1);
    b.receive(0, 100);

    // Which one depends on whether the old context was still open.
    let result = a.next().result;
    assert!(matches!(result, Err(Failure::Aborted | Failure::EndpointGone)), "{result:?}");
    assert_eq!(a.try_send(&a.handle_for(&b), 4, 100), Ok(()));
    b.expect_message(4, 100);
    b.deliver(&mut a, 5, 100);
}

pub fn a_dead_peer_holds_up_no_other(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_dead = a.handle_for(&rig.node(2));
    rig.kill(2);
    a.send(&to_dead, 100, 32 << 20);
    // The smallest card lets one endpoint have 44 messages under way.
    (101..140).for_each(|number| a.send(&to_dead, number, 100));
    // `deliver` would see any of those complete.
    a.deliver(&mut b, 1, 100);
    a.deliver(&mut b, 2, 1 << 20);
}
