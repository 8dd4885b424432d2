//! What sets ROD, RUDI and UUD apart from RUD, and a peer that restarts.

use std::time::Duration;

use uenic::sim::PacketKind;
use uenic::{Access, AtomicOp, Failure, Operation, Options, Request, Transport};

use crate::SCALE;
use crate::node::{content, number_of};
use crate::one_sided::{Stage, all_rights, bytes_of};
use crate::rig::{FAULTY, Rig, Setup};

pub fn messages_arrive_in_order_on_a_faulty_network_while_receives_run_out(setup: Setup) {
    let rig = Rig::new(setup);
    let ((mut a, mut b), messages) = (rig.pair(), 150 / SCALE);
    let (to_b, longest) = (a.handle_for(&b), 3 * a.mtu());
    rig.set_faults(FAULTY);
    let len_of = |number| 8 + number as usize * 2731 % (longest - 7);
    (0..messages).for_each(|number| a.send(&to_b, number, len_of(number)));
    (0..5).for_each(|id| b.receive(id, longest));
    for number in 0..messages {
        let buffer = b.expect_message(number, len_of(number)).buffer;
        b.endpoint.receive(buffer, 0).unwrap();
    }
    (0..messages).for_each(|_| assert_eq!(a.next().result, Ok(())));
    rig.assert_quiet([&mut a, &mut b]);
}

pub fn each_operation_sees_the_writes_and_atomics_before_it(setup: Setup) {
    let rig = Rig::new(setup);
    let Stage { a, to_b, key, .. } = &mut Stage::new(&rig, 6000);
    rig.set_faults(FAULTY);
    for round in 0..20 / SCALE {
        let (noise, buffer, mut expected) =
            (content(99, 6000), a.buffer(6000), content(round, 6000));
        let requests = [
            Request::write(to_b, &noise[..], *key, 0),
            Request::atomic(to_b, AtomicOp::Sum, &5u64, *key, 0),
            Request::write(to_b, &expected[..], *key, 0),
            Request::fetch_atomic(to_b, AtomicOp::Sum, &1000u64, *key, 0),
            Request::read(to_b, buffer, *key, 0),
        ];
        (0..).zip(requests).for_each(|(id, request)| a.endpoint.post(request, id).unwrap());
        expected[..8].copy_from_slice(&(round + 1000).to_le_bytes());
        for completion in [(); 5].map(|()| a.next()) {
            assert_eq!(completion.result, Ok(()));
            match completion.operation {
                Operation::FetchAtomic => assert_eq!(completion.fetched(), Some(round)),
                Operation::Read => assert!(completion.buffer[..] == expected),
                _ => {}
            }
        }
    }
}

pub fn rudi_leaves_no_state_at_its_target_and_needs_memory_that_allows_it(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut stage, bytes) = (Stage::new(&rig, 10_000), content(1, 10_000));
    let strict = stage.b.device.window(10_000, Access::new().read().write()).unwrap();
    assert_eq!(stage.write(&bytes, strict.key(), 0), Err(Failure::Forbidden));
    assert_eq!(stage.read(10, strict.key(), 0), Err(Failure::Forbidden));
    assert_eq!(stage.write(&bytes, stage.key, 0), Ok(()));
    assert!(stage.read(10_000, stage.key, 0) == Ok(bytes));
    let counters = stage.b.counters();
    assert_eq!((counters.contexts_opened, counters.tx_acks), (0, 0));
    // Anything else goes by RUD.
    stage.a.deliver(&mut stage.b, 2, 100);
    assert_eq!(stage.b.counters().contexts_opened, 1);
}

pub fn a_datagram_is_sent_once_and_arrives_whole_or_not_at_all(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, mtu) = (a.handle_for(&b), a.mtu());
    assert_eq!(a.try_send(&to_b, 0, 100), Ok(()));
    rig.until("it is dropped for want of a receive", || b.counters().rx_not_ready == 1);
    assert_eq!(a.try_send(&to_b, 0, mtu + 1), Err(Failure::TooLong));
    a.deliver(&mut b, 1, mtu);

    (0..30).for_each(|id| b.receive(id, 100));
    let mut nth = 0;
    rig.drop_if(move |packet| {
        nth += u32::from(packet.kind == PacketKind::Data);
        packet.kind == PacketKind::Data && nth % 3 == 0
    });
    (0..30).for_each(|number| assert_eq!(a.try_send(&to_b, number, 100), Ok(())));
    let mut arrived = [(); 20].map(|()| number_of(&b.next().buffer));
    arrived.sort_unstable();
    assert!(arrived.into_iter().eq((0..30).filter(|number| number % 3 != 2)));
    rig.assert_quiet([&mut a, &mut b]);
    assert_eq!((a.counters().retrans_pkts, b.counters().tx_acks), (0, 0));
}

pub fn a_restarted_peer_gets_nothing_of_its_predecessors_and_is_reachable_again(setup: Setup) {
    let rig = Rig::new(setup);
    let (place, access) = (rig.config().at(3, 4), all_rights().key(5));
    // Its key has the same generation as its predecessor's, and its memory the same key.
    let start = |key| {
        let node = rig.node_with(1, Options::default(), &place.clone().key(key));
        (node.device.window(9000, access).unwrap(), node)
    };
    let (mut a, (window, mut b)) = (rig.node(0), start(1000));
    let (old, key, to_a) = (a.handle_for(&b), window.key(), b.handle_for(&a));
    a.deliver(&mut b, 0, 100);

    // The predecessor takes all of this, but none of its answers gets through.
    (0..3).for_each(|id| b.receive(id, 100));
    rig.drop_if(|packet| packet.kind != PacketKind::Data && packet.kind != PacketKind::Other);
    (1..4).for_each(|number| a.send(&old, number, 100));
    (1..4).for_each(|_| assert_eq!(b.next().result, Ok(())));
    let (bytes, buffer) = (content(4, 9000), a.buffer(9000));
    rig.drop_if(|_| true);
    a.endpoint.post(Request::write(&old, &bytes[..], key, 0), 4).unwrap();
    a.endpoint.post(Request::read(&old, buffer, key, 0), 5).unwrap();
    rig.pause(Duration::from_millis(1));
    drop((window, to_a, b));

    let (window, mut b) = start(1255);
    let _to_a = b.handle_for(&a);
    b.receive(6, 100);
    rig.set_faults(FAULTY.loss(0.0));
    rig.drop_if(|_| false);
    for _ in 1..=5 {
        let result = a.next().result;
        assert!(matches!(result, Err(Failure::Aborted | Failure::EndpointGone)), "{result:?}");
    }
    assert_eq!(a.try_send(&old, 7, 100), Err(Failure::EndpointGone));
    rig.assert_quiet([&mut a, &mut b]);
    assert!(bytes_of(&window).iter().all(|&byte| byte == 0));

    let new = a.handle_for(&b);
    assert_eq!(a.try_send(&new, 6, 100), Ok(()));
    b.expect_message(6, 100);
    assert_eq!(a.run(Request::write(&new, &bytes[..], key, 0)).result, Ok(()));
    assert!(bytes_of(&window) == bytes);
}

/// Any endpoint of Ultra Ethernet takes what any other sends.
pub fn the_modes_reach_each_other_and_share_a_device_with_srd(setup: Setup) {
    let rig = Rig::new(setup);
    let Stage { a, b, window, key, to_a: _to_a, .. } = &mut Stage::new(&rig, 5);
    for (nth, transport) in (0..).zip([Transport::Rod, Transport::Rudi, Transport::Uud]) {
        a.neighbour(&uenic::EndpointConfig::new(transport)).deliver(b, nth, 100);
    }
    let srd = uenic::EndpointConfig::new(Transport::Srd);
    let srd_target = b.device.endpoint(&b.completions, &srd).unwrap();
    let mut srd_source = a.device.endpoint(&a.completions, &srd).unwrap();
    let mut address = srd_target.address();
    address.ip = b.address().ip;
    let (by_srd, by_rud) = (a.device.address_handle(address).unwrap(), a.handle_for(b));
    srd_source.post(Request::write(&by_srd, b"srd", *key, 0), 1).unwrap();
    a.endpoint.post(Request::write(&by_rud, b"ue", *key, 3), 2).unwrap();
    assert_eq!([a.next().result, a.next().result], [Ok(()); 2]);
    assert_eq!(bytes_of(window), b"srdue");
}
