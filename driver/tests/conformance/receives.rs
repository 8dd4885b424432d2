//! Messages that find no receive, or one that is too short.

use uenic::{Failure, Transport};

use crate::node::{Node, number_of};
use crate::rig::{Rig, Setup};

/// One packet, and for RUD also many.
fn lengths(setup: Setup, node: &Node) -> Vec<usize> {
    match setup.transport {
        Transport::Rud => vec![100, 20 * node.mtu()],
        _ => vec![100],
    }
}

pub fn a_send_waits_for_a_receive_to_be_posted(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    for (number, len) in (1..).zip(lengths(setup, &a)) {
        let before = a.counters().rnr_retries;
        a.send(&to_b, number, len);
        // More than any bounded number of retries allows.
        rig.until("it has been retried often", || a.counters().rnr_retries >= before + 8);
        rig.assert_quiet([&mut a, &mut b]);

        b.receive(0, len);
        b.expect_message(number, len);
        a.expect_sent(number);
    }
    b.receive(0, 20 * a.mtu());
    rig.assert_quiet([&mut a, &mut b]);
    assert_eq!(b.counters().rx_not_ready, a.counters().rnr_retries);
}

pub fn not_ready_retries_are_bounded(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut first, mut b) = rig.pair();
    for retries in [0, 3, 6] {
        let mut a = first.neighbour(&rig.config().not_ready_retries(retries));
        let to_b = a.handle_for(&b);
        for len in lengths(setup, &a) {
            let (retried, refused) = (a.counters().rnr_retries, b.counters().rx_not_ready);
            assert_eq!(a.try_send(&to_b, 1, len), Err(Failure::ReceiverNotReady));
            assert_eq!(a.counters().rnr_retries - retried, u64::from(retries));
            assert_eq!(b.counters().rx_not_ready - refused, u64::from(retries) + 1);
        }
    }
    // What failed is not delivered later.
    first.deliver(&mut b, 2, 100);
}

pub fn a_short_buffer_fails_the_send_and_stays_posted(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    for (id, len) in (0..).zip(lengths(setup, &a)) {
        b.receive(id, len);
        assert_eq!(a.try_send(&to_b, 1, len + 1), Err(Failure::ReceiveTooShort));
        assert_eq!(a.try_send(&to_b, 2, len), Ok(()));
        assert_eq!(b.expect_message(2, len).id, id);
    }
    rig.assert_quiet([&mut a, &mut b]);
}

/// Not even one on the same device, which shares its delivery context.
pub fn a_receiver_that_is_not_ready_blocks_no_other(setup: Setup) {
    const STUCK: std::ops::Range<u64> = 100..140;
    let rig = Rig::new(setup);
    let (mut a, mut slow) = rig.pair();
    let mut others = [slow.neighbour(&rig.config()), rig.node(2)];
    let (to_slow, lengths) = (a.handle_for(&slow), lengths(setup, &a));
    for (number, &len) in STUCK.zip(lengths.iter().cycle()) {
        a.send(&to_slow, number, len);
    }
    rig.until("they have been refused", || slow.counters().rx_not_ready > 0);
    for other in &mut others {
        lengths.iter().for_each(|&len| a.deliver(other, 1, len));
    }

    STUCK.for_each(|id| slow.receive(id, lengths[lengths.len() - 1]));
    let mut numbers: Vec<_> = STUCK.map(|_| number_of(&slow.next().buffer)).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(STUCK));
    STUCK.for_each(|_| assert_eq!(a.next().result, Ok(())));
}
