//! Holding back a sender that floods a matching endpoint stops nothing else.

use std::time::Duration;

use uenic::{EndpointConfig, Matching, Request, Selector, Transport};

use crate::rig::{Node, Pair, SECOND};

fn cramped(transport: Transport) -> EndpointConfig {
    let limits = Matching::default().eager_limit(1024).overflow_buffers(8).unexpected_limit(8192);
    EndpointConfig::new(transport).matching(limits)
}

/// Sends messages that nobody receives, until one is held back.
fn flood(pair: &mut Pair) {
    let mut sent = pair.a.done.len();
    while pair.a.done.len() == sent {
        pair.a.endpoint.post(Request::send(&pair.to_b, &[0u8; 1000]).tag(9), 9).unwrap();
        pair.poll_for(Duration::from_millis(1));
        sent += 1;
    }
}

#[test]
fn a_matched_long_message_passes_an_ordered_flow_that_is_held_back() {
    let mut pair = Pair::new(&cramped(Transport::Rod));
    pair.a.send(&pair.to_b, 1, 100_000);
    flood(&mut pair);
    // Long enough for the sender to probe.
    pair.poll_for(2 * SECOND);
    pair.b.receive(1, 100_000);
    pair.until("it has come", |pair| pair.b.received() == [1]);
}

#[test]
fn the_successor_of_a_sender_that_was_held_back_is_not() {
    let config = cramped(Transport::Rud).at(9, 9);
    let mut pair = Pair::new(&config);
    flood(&mut pair);
    let Pair { a, b, to_a, to_b, fabric } = pair;
    let Node { endpoint, device, .. } = a;
    drop(endpoint);
    let mut pair = Pair { a: Node::new(device, &config), b, to_a, to_b, fabric };

    let buffer = pair.b.device.buffer(100).unwrap();
    pair.b.endpoint.post(Request::receive_matching(buffer, Selector::tag(1)), 1).unwrap();
    pair.a.endpoint.post(Request::send(&pair.to_b, pair.a.message(1, 100)).tag(1), 1).unwrap();
    pair.until("it has come", |pair| pair.b.received() == [1]);
}

#[test]
fn a_message_that_is_announced_after_all_passes_the_later_ones_that_wait_for_it() {
    let Pair { a, b, to_b, fabric, .. } = Pair::new(&cramped(Transport::Rod));
    let generous = Matching::default().eager_limit(4096);
    let a = Node::new(a.device, &EndpointConfig::new(Transport::Rod).matching(generous));
    let mut pair = Pair { to_a: b.handle_for(&a), a, b, to_b, fabric };
    for number in 0..24 {
        pair.b.receive(number, 4096);
        pair.a.send(&pair.to_b, number, if number == 0 { 4096 } else { 1000 });
    }
    pair.poll_for(SECOND / 10);
    assert_eq!(pair.b.received().len(), 24);
}
