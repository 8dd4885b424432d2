//! ACKs that are lost, or come at the worst moment.

use std::sync::mpsc;
use std::time::Duration;

use uenic::Failure;
use uenic::sim::PacketKind;

use crate::rig::{Rig, Setup, shared_tally};
use crate::traffic::{SCRIBBLE, carries_scribble};

pub fn a_lost_first_ack_causes_a_resend_but_one_delivery(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let dropped = rig.drop_acks(1);
    b.receive(0, 100);
    b.receive(1, 100);
    assert_eq!(a.try_send(&a.handle_for(&b), 7, 100), Ok(()));
    b.expect_message(7, 100);
    rig.assert_quiet([&mut a, &mut b]);

    assert_eq!(dropped.get(), 1);
    assert!(a.counters().retrans_pkts >= 1);
    assert!(b.counters().rx_duplicate >= 1);
    assert_eq!(b.counters().recv_wrs, 1);
}

/// The ACK of the second message must not speak for the first.
pub fn a_lost_refusal_is_not_taken_for_success(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    b.receive(0, 100);
    let dropped = rig.drop_acks(1);
    a.send(&to_b, 1, 101);
    rig.until("the refusal is lost", || dropped.get() == 1);
    a.send(&to_b, 2, 100);

    let mut results = [a.next(), a.next()].map(|completion| (completion.id, completion.result));
    results.sort_by_key(|&(id, _)| id);
    assert_eq!(results, [(1, Err(Failure::ReceiveTooShort)), (2, Ok(()))]);
    b.expect_message(2, 100);
}

pub fn a_send_succeeds_when_its_ack_is_lost_as_the_receiver_exits(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    a.deliver(&mut b, 1, 100);

    // No ACK gets through until the receiver is on its way out, nor for a while after that.
    rig.drop_acks(u64::MAX);
    b.receive(0, 100);
    a.send(&to_b, 2, 100);
    b.expect_message(2, 100);
    let ((dropped, count), mut exit) = (shared_tally(), None);
    rig.drop_if(move |packet| {
        let is_early = packet.time < *exit.get_or_insert(packet.time) + Duration::from_millis(100);
        count.count_if(packet.kind == PacketKind::Ack && (is_early || count.get() == 0))
    });
    drop(b);

    a.expect_sent(2);
    assert!(dropped.get() > 0);
}

pub fn a_buffer_is_not_read_after_a_late_ack_completes_it(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, mtu) = (a.handle_for(&b), a.mtu());
    let ((resends, count_resends), (scribbled, count_scribbled)) = (shared_tally(), shared_tally());
    rig.drop_if(move |packet| {
        count_resends.count_if(packet.is_resend);
        count_scribbled.count_if(carries_scribble(packet));
        packet.kind == PacketKind::Ack && count_resends.get() < 2
    });
    b.receive(0, mtu);
    a.send(&to_b, 1, mtu);
    let mut completion = a.next();
    completion.buffer.fill(SCRIBBLE);

    assert_eq!(completion.result, Ok(()));
    b.expect_message(1, mtu);
    rig.assert_quiet([&mut a, &mut b]);
    assert!(resends.get() >= 2);
    assert_eq!(scribbled.get(), 0);
}

pub fn an_ack_that_overtakes_a_resends_dma_waits_for_it(setup: Setup) {
    const FAST: Duration = Duration::from_micros(1);
    /// The RTL is clocked through every delay.
    const UNIT: Duration = Duration::from_micros(if crate::SCALE == 1 { 1000 } else { 25 });
    const SLOW_READ: Duration = UNIT.saturating_mul(20);
    /// Far more than an ACK needs to cross the fabric.
    const CROSSING: Duration = Duration::from_micros(100);

    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, mtu) = (a.handle_for(&b), a.mtu());
    let (log, packets) = mpsc::channel();
    let scribbled = rig.count(move |packet| {
        let _after_the_test = log.send((packet.kind, packet.is_resend, packet.time));
        carries_scribble(packet)
    });

    let mut races = 0;
    // An ACK waits for the receiver's writes, so slowing those delays it.
    for (number, ack_delay) in (1..).zip([1, 4, 16]) {
        b.receive(0, mtu);
        rig.fabric().set_dma_delay(0, SLOW_READ, FAST);
        rig.fabric().set_dma_delay(1, FAST, ack_delay * UNIT);
        packets.try_iter().for_each(drop);
        a.send(&to_b, number, mtu);
        let mut completion = a.next();
        completion.buffer.fill(SCRIBBLE);
        assert_eq!(completion.result, Ok(()));
        b.expect_message(number, mtu);
        rig.pause(2 * SLOW_READ);

        let mut packets = packets.try_iter();
        let (.., acknowledged) = packets.find(|&(kind, ..)| kind == PacketKind::Ack).unwrap();
        races += packets
            .filter(|&(kind, is_resend, _)| kind == PacketKind::Data && is_resend)
            .filter(|&(.., left)| left > acknowledged + CROSSING)
            .count();
    }
    assert!(races > 0, "no resend was still being read when its ACK arrived");
    assert_eq!(scribbled.get(), 0, "a resend read the buffer after its completion");
}
