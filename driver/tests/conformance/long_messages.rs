//! Messages above the eager limit, which wait at their sender, and what ends that wait.

use std::time::Duration;

use uenic::{Failure, Options, Selector};

use crate::matched::{EAGER, LONG, assert_holds, limits};
use crate::node::{Node, next};
use crate::rig::{Rig, Setup};

const DEADLINE: Duration = Duration::from_millis(500);

/// Hosts 0 and 1, where the first has announced message 1 with tag 1.
fn announced(rig: &Rig) -> (Node, Node, uenic::AddressHandle) {
    let options = Options::default().unresponsive_after(DEADLINE).unreachable_after(DEADLINE);
    let [mut a, mut b] = [0, 1].map(|host| rig.node_with(host, options.clone(), &rig.matching()));
    let to_b = a.handle_for(&b);
    a.send_tagged(&to_b, 1, 1, LONG);
    b.await_tag(1);
    (a, b, to_b)
}

/// There are more of them than an endpoint has reservations.
pub fn long_messages_wait_at_the_sender_and_land_in_any_order(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let (to_b, count) = (a.handle_for(&b), 80 / crate::SCALE);
    (0..count).for_each(|number| a.send_tagged(&to_b, number, number, LONG + number as usize));
    rig.until("all are announced", || {
        [&mut a, &mut b].into_iter().for_each(|node| node.completions.progress().unwrap());
        b.endpoint.peek(Selector::tag(count - 1)).is_some()
    });
    rig.assert_quiet([&mut a, &mut b]);
    assert!(b.counters().rx_bytes < count * LONG as u64 / 2, "the bytes came too soon");

    (0..count).rev().for_each(|tag| b.receive_matching(tag, Selector::tag(tag), 2 * LONG));
    for (number, received) in (0..).zip(b.collect_beside(&mut a, count as usize)) {
        assert_holds(&received, number, LONG + number as usize);
    }
    a.expect_all_sent(&mut b, count as usize);
}

pub fn long_messages_arrive_when_the_application_has_every_address_handle(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let mut other = a.neighbour(&rig.matching());
    let to_b = a.handle_for(&b);
    let _all: Vec<_> = std::iter::from_fn(|| b.device.address_handle(a.address()).ok()).collect();
    a.send_tagged(&to_b, 1, 1, LONG);
    other.send_tagged(&to_b, 2, 2, LONG);
    [1, 2].into_iter().for_each(|tag| b.await_tag(tag));
    [1, 2].into_iter().for_each(|tag| b.receive_matching(tag, Selector::tag(tag), LONG));
    assert_holds(&b.next_beside(&mut a), 1, LONG);
    assert_holds(&b.next_beside(&mut other), 2, LONG);
}

pub fn ends_with_different_eager_limits_understand_each_other(setup: Setup) {
    let rig = Rig::new(setup);
    let mut a = rig.matching_node(0, limits().eager_limit(2 * LONG));
    let mut b = rig.matching_node(1, limits().eager_limit(0));
    let (to_a, to_b, lens) = (b.handle_for(&a), a.handle_for(&b), [LONG, 0, EAGER, 8]);
    for (number, len) in (0..).zip(lens) {
        a.send_tagged(&to_b, 1, number, len);
        b.receive_matching(number, Selector::tag(1), LONG);
    }
    for ((number, len), received) in (0..).zip(lens).zip(b.collect_beside(&mut a, 4)) {
        assert_holds(&received, number, len);
    }
    a.expect_all_sent(&mut b, 4);
    a.receive_matching(0, Selector::tag(1), 8);
    b.send_tagged(&to_a, 1, 9, 8);
    assert_holds(&a.next_beside(&mut b), 9, 8);
}

/// As other implementations address us, and we them.
pub fn an_address_without_a_key_takes_long_messages_too(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let mut address = b.address();
    address.key = 0;
    let to_b = a.device.address_handle(address).unwrap();
    for len in [100, LONG] {
        a.send_tagged(&to_b, 1, 1, len);
        b.await_tag(1);
        b.receive_matching(0, Selector::tag(1), LONG);
        assert_holds(&b.next_beside(&mut a), 1, len);
        a.expect_all_sent(&mut b, 1);
    }
}

pub fn a_peer_that_does_not_poll_is_not_taken_for_dead(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b, _to_b) = announced(&rig);
    // Each end in turn waits for longer than it takes to probe and to give up.
    let long_enough = Duration::from_millis(1200) + DEADLINE;
    assert_eq!(a.completions.wait(long_enough).unwrap().len(), 0);
    b.receive_matching(0, Selector::tag(1), LONG);
    assert_eq!(b.completions.wait(long_enough).unwrap().len(), 0);
    assert_holds(&b.next_beside(&mut a), 1, LONG);
    a.expect_all_sent(&mut b, 1);
    rig.assert_quiet([&mut a, &mut b]);
}

pub fn a_dead_peer_ends_the_wait_at_either_end(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b, to_b) = announced(&rig);
    let to_a = b.handle_for(&a);
    a.send_tagged(&to_b, 1, 2, LONG);
    b.send_tagged(&to_a, 1, 3, LONG);
    a.await_tag(1);
    rig.pause(Duration::from_millis(20));
    rig.kill(1);
    a.receive_matching(4, Selector::tag(1), LONG);
    let mut ids = [(); 3].map(|()| {
        let ended = a.next();
        assert!(matches!(ended.result, Err(Failure::Unresponsive | Failure::Unreachable)));
        ended.id
    });
    ids.sort_unstable();
    assert_eq!(ids, [1, 2, 4]);
}

pub fn a_dropped_receiver_ends_the_send(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, b, _to_b) = announced(&rig);
    drop(b.endpoint);
    assert_eq!(a.next().result, Err(Failure::EndpointGone));
}

pub fn a_dropped_sender_ends_the_receive(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b, _to_b) = announced(&rig);
    // The restart reaches it, but it never looks.
    b.receive_matching(0, Selector::tag(1), LONG);
    rig.assert_quiet([&mut b]);
    drop(a.endpoint);
    let flushed = next(&mut a.completions);
    assert_eq!((flushed.result, flushed.buffer.len()), (Err(Failure::Flushed), LONG));
    let received = b.next();
    assert_eq!((received.result, received.buffer.len()), (Err(Failure::EndpointGone), 0));
}

pub fn a_dropped_address_handle_ends_both(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b, to_b) = announced(&rig);
    drop(to_b);
    b.receive_matching(0, Selector::tag(1), LONG);
    a.expect_failure(&mut b, 1, Failure::Flushed);
    b.expect_failure(&mut a, 0, Failure::Aborted);
}

pub fn dropping_a_matching_endpoint_returns_every_buffer(setup: Setup) {
    let rig = Rig::new(setup);
    let (a, mut b, _to_b) = announced(&rig);
    let to_a = b.handle_for(&a);
    b.receive_matching(0, Selector::tag(1), LONG);
    b.receive_matching(1, Selector::tag(2), LONG);
    b.send_tagged(&to_a, 1, 2, LONG);
    drop(b.endpoint);
    let mut ids = [(); 3].map(|()| {
        let flushed = next(&mut b.completions);
        assert_eq!((flushed.result, flushed.buffer.capacity()), (Err(Failure::Flushed), LONG));
        flushed.id
    });
    ids.sort_unstable();
    assert_eq!(ids, [0, 1, 2]);
}

/// No entry comes by itself, so the queue must wake its sleeper in time to probe.
pub fn the_descriptor_wakes_a_sender_whose_receiver_has_gone(setup: Setup) {
    use rustix::event::{PollFd, PollFlags, poll};
    let rig = Rig::new(setup);
    let (mut a, b, _to_b) = announced(&rig);
    rig.assert_quiet([&mut a]);
    drop(b.endpoint);
    let patience = crate::rig::PATIENCE.try_into().unwrap();
    let ended = (0..100).find_map(|_| {
        a.completions.arm().unwrap();
        assert_eq!(poll(&mut [PollFd::new(&a.completions, PollFlags::IN)], Some(&patience)), Ok(1));
        a.completions.poll().unwrap().next()
    });
    assert_eq!(ended.unwrap().result, Err(Failure::EndpointGone));
}
