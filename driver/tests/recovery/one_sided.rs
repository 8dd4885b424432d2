//! Reads and writes whose target, or way back, is disturbed.

use std::time::Duration;

use uenic::sim::{CardFault, When};
use uenic::{Access, EndpointConfig, Failure, Request, Transport, Window};

use crate::rig::{Pair, rud};

/// Card 0 reads all of a window of card 1.
fn reading(len: usize) -> (Pair, Window) {
    let mut pair = Pair::new(&rud());
    pair.exchange();
    let window = pair.b.device.window(len, Access::new().read()).unwrap();
    let buffer = pair.a.device.buffer(len).unwrap();
    pair.a.endpoint.post(Request::read(&pair.to_b, buffer, window.key(), 0), 0).unwrap();
    (pair, window)
}

#[test]
fn a_read_outlasts_a_cut_across_which_its_target_probes_before_any_answer_has_come() {
    // The cut has to end at each point of the two ends' timers.
    for cut_us in (200..2000).step_by(100) {
        let (mut pair, _window) = reading(32 << 10);
        pair.fabric.cut(1, 0, Duration::from_micros(cut_us));
        pair.until("it ends", |pair| !pair.a.done.is_empty());
        assert_eq!(pair.a.done[0].result, Ok(()), "{cut_us} µs");
    }
}

#[test]
fn a_read_whose_endpoint_is_dropped_midway_says_so_and_does_not_blame_the_window() {
    let (mut pair, _window) = reading(256 << 10);
    pair.fabric.cut(1, 0, Duration::from_micros(100));
    pair.poll_for(Duration::from_micros(10));
    drop(pair.b.endpoint);
    assert_eq!(pair.a.next().result, Err(Failure::EndpointGone));
}

#[test]
fn a_rudi_write_waits_for_a_card_whose_driver_has_not_come_back_yet() {
    let mut pair = Pair::new(&EndpointConfig::new(Transport::Rudi));
    pair.exchange();
    let window = pair.b.device.window(4096, Access::new().write().idempotent()).unwrap();
    pair.fabric.strike(1, CardFault::Reset, When::Now);
    let buffer = pair.a.message(1, 4096);
    pair.a.endpoint.post(Request::write(&pair.to_b, buffer, window.key(), 0), 0).unwrap();
    assert!(pair.a.queue.wait(Duration::from_millis(500)).unwrap().next().is_none());
    pair.until("it ends", |pair| !pair.a.done.is_empty());
    assert_eq!((pair.a.done[0].result, pair.b.recoveries()), (Ok(()), 1));
}
