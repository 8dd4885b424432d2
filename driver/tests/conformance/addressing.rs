//! A message reaches the endpoint that it names, and no other.

use uenic::{Address, EndpointConfig, Failure, Operation, Options, Transport};

use crate::node::number_of;
use crate::rig::{Rig, Setup};

pub fn a_wrong_pid_index_or_key_fails_only_its_own_send(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let mistakes: [fn(&mut Address); 3] = [|to| to.pid += 1, |to| to.index += 1, |to| to.key += 1];
    let right = a.handle_for(&b);
    let wrong = mistakes.map(|mistake| {
        let mut address = b.address();
        mistake(&mut address);
        a.device.address_handle(address).unwrap()
    });
    (0..6).for_each(|id| b.receive(id, 100));
    for (number, wrong) in (0..).step_by(2).zip(&wrong) {
        a.send(wrong, number, 100);
        a.send(&right, number + 1, 100);
    }

    for _ in 0..6 {
        let sent = a.next();
        let expected = if sent.id % 2 == 1 { Ok(()) } else { Err(Failure::EndpointGone) };
        assert_eq!(sent.result, expected, "send {}", sent.id);
    }
    let mut arrived = [(); 3].map(|()| number_of(&b.next().buffer));
    arrived.sort_unstable();
    assert_eq!(arrived, [1, 3, 5]);
    rig.assert_quiet([&mut a, &mut b]);
    assert_eq!((b.counters().qkey_viol, b.counters().rx_refused), (1, 3));
    assert_eq!((a.counters().send_wrs, a.counters().send_errors), (3, 3));
}

pub fn another_job_is_out_of_reach(setup: Setup) {
    let rig = Rig::new(setup);
    let [mut stranger, mut b, mut colleague] = [(0, 7), (1, 8), (2, 8)]
        .map(|(host, job)| rig.node_with(host, Options::default().job(job), &rig.config()));
    b.receive(0, 100);
    assert_eq!(stranger.try_send(&stranger.handle_for(&b), 1, 100), Err(Failure::EndpointGone));
    assert_eq!(colleague.try_send(&colleague.handle_for(&b), 2, 100), Ok(()));
    b.expect_message(2, 100);
}

pub fn the_other_transport_is_out_of_reach(setup: Setup) {
    let rig = Rig::new(setup);
    let other = if setup.transport == Transport::Rud { Transport::Srd } else { Transport::Rud };
    let mut a = rig.node(0);
    let mut b = rig.node_with(1, Options::default(), &EndpointConfig::new(other).at(3, 4).key(5));
    let to_b = a.handle_for(&b);
    b.receive(0, 100);
    assert_eq!(a.try_send(&to_b, 1, 100), Err(Failure::EndpointGone));

    let mut twin = b.neighbour(&rig.config().at(3, 4).key(5));
    twin.receive(0, 100);
    assert_eq!(a.try_send(&to_b, 2, 100), Ok(()));
    twin.expect_message(2, 100);
    rig.assert_quiet([&mut b]);
}

pub fn a_successor_gets_nothing_meant_for_its_predecessor(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, host) = rig.pair();
    let place = rig.config().at(3, 4);
    let mut old = host.neighbour(&place);
    let to_old = a.handle_for(&old);
    a.deliver(&mut old, 1, 100);

    // The message is on its way while the place changes hands.
    rig.drop_if(|_| true);
    a.send(&to_old, 2, 100);
    drop(old);
    let mut new = host.neighbour(&place);
    new.receive(0, 100);
    rig.drop_if(|_| false);

    assert_eq!(a.next().result, Err(Failure::EndpointGone));
    assert_eq!(a.try_send(&a.handle_for(&new), 3, 100), Ok(()));
    new.expect_message(3, 100);
    assert_eq!(host.counters().qkey_viol, 1);
}

pub fn one_endpoint_reaches_several_peers_and_itself(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, b) = rig.pair();
    let mut peers = [b.neighbour(&rig.config()), b, rig.node(2)];
    let handles = peers.each_ref().map(|peer| a.handle_for(peer));
    for (number, (peer, handle)) in (0..).zip(peers.iter_mut().zip(&handles)) {
        peer.receive(0, 100);
        a.send(handle, number, 100);
    }
    for (number, peer) in (0..).zip(&mut peers) {
        peer.expect_message(number, 100);
        assert_eq!(a.next().result, Ok(()));
    }

    let itself = a.device.address_handle(a.endpoint.address()).unwrap();
    a.receive(9, 100);
    a.send(&itself, 9, 100);
    let both = [a.next(), a.next()];
    assert_ne!(both[0].operation, both[1].operation);
    for completion in both {
        assert_eq!((completion.result, number_of(&completion.buffer)), (Ok(()), 9));
        assert_eq!(completion.source.is_some(), completion.operation == Operation::Receive);
    }
}

pub fn the_source_of_a_message_takes_a_reply(setup: Setup) {
    let rig = Rig::new(setup);
    let mut a = rig.node_with(0, Options::default(), &rig.config().at(4095, 77));
    let mut b = rig.node(1);
    b.receive(0, 100);
    assert_eq!(a.try_send(&a.handle_for(&b), 1, 100), Ok(()));
    let source = b.expect_message(1, 100).source.unwrap();

    let mut expected = a.address();
    if setup.transport == Transport::Rud {
        expected.key = 0;
    }
    assert_eq!(source, expected);
    a.receive(0, 100);
    assert_eq!(b.try_send(&b.device.address_handle(source).unwrap(), 2, 100), Ok(()));
    a.expect_message(2, 100);
}
