//! Each message arrives once, and intact.

use uenic::sim::PacketKind;
use uenic::{Failure, Options};

use crate::SCALE;
use crate::rig::{Damage, FAULTY, Rig, Setup, shared_tally};
use crate::traffic::{Traffic, carries_scribble};

pub fn each_message_arrives_once_on_a_clean_network(setup: Setup) {
    let rig = Rig::new(setup);
    // Shallow queues, so that the rings go round many times.
    let config = rig.config().depth(16, 16);
    let [mut a, mut b] = [0, 1].map(|host| rig.node_with(host, Options::default(), &config));
    Traffic::new(&rig, &a, 1000 / SCALE, 16).exchange(&rig, &mut a, &mut b);
}

pub fn each_message_arrives_once_on_a_faulty_network(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let scribbled = rig.count(carries_scribble);
    rig.set_faults(FAULTY);
    Traffic::new(&rig, &a, 1000 / SCALE, 64).exchange(&rig, &mut a, &mut b);

    let damage @ Damage { lost, duplicated, corrupted, reordered } = rig.damage();
    let least = [(lost, 100), (duplicated, 50), (corrupted, 5), (reordered, 100)];
    assert!(least.iter().all(|(count, least)| *count > least / SCALE), "{damage:?}");
    assert_eq!(scribbled.get(), 0, "a buffer was read after its send had completed");
}

pub fn sizes_up_to_the_mtu_arrive_intact(setup: Setup) {
    sizes_arrive_intact(setup, |mtu| vec![0, 1, 7, mtu - 1, mtu]);
}

pub fn sizes_over_the_mtu_arrive_intact(setup: Setup) {
    sizes_arrive_intact(setup, |mtu| {
        vec![mtu + 1, 2 * mtu, 64 * mtu - 1, 1100 / SCALE as usize * mtu + 1]
    });
}

fn sizes_arrive_intact(setup: Setup, sizes: impl Fn(usize) -> Vec<usize>) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    for (number, len) in (1..).zip(sizes(a.mtu())) {
        a.deliver(&mut b, number, len);
    }
    // Again with faults, and into buffers that have room to spare.
    rig.set_faults(FAULTY);
    for (number, len) in (101..).zip(sizes(a.mtu())) {
        b.receive(number, len + 64);
        assert_eq!(a.try_send(&to_b, number, len), Ok(()));
        let mut buffer = b.expect_message(number, len).buffer;
        buffer.set_len(len + 64);
        assert_eq!(buffer[len..], [0; 64], "bytes were written past the message");
    }
}

pub fn ends_with_different_mtus_understand_each_other(setup: Setup) {
    let rig = Rig::new(setup);
    let mut a = rig.node_with(0, Options::default().payload_mtu(1024), &rig.config());
    let mut b = rig.node_with(1, Options::default().payload_mtu(4096), &rig.config());
    a.deliver(&mut b, 1, 10_000);
    b.deliver(&mut a, 2, 10_000);
}

pub fn a_datagram_over_the_mtu_fails_alone(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, mtu) = (a.handle_for(&b), a.mtu());
    b.receive(0, 2 * mtu);
    assert_eq!(a.try_send(&to_b, 1, mtu + 1), Err(Failure::TooLong));
    assert_eq!(a.try_send(&to_b, 2, mtu), Ok(()));
    b.expect_message(2, mtu);
}

pub fn messages_move_while_neither_application_polls(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    // Both have just polled, so the fallback has to notice that they have stopped.
    rig.assert_quiet([&mut a, &mut b]);
    let (acks, shared) = shared_tally();
    rig.drop_if(move |packet| {
        shared.count_if(packet.kind == PacketKind::Ack);
        packet.kind == PacketKind::Data && !packet.is_resend
    });
    b.receive(0, 100);
    a.send(&to_b, 1, 100);

    rig.until("the message has been resent and acknowledged", || acks.get() > 0);
    a.expect_sent(1);
    b.expect_message(1, 100);
}
