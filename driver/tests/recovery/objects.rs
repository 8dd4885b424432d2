//! Every object and setting is as it was.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use uenic::inband::{self, Agent, AgentConfig, Delivery, Message};
use uenic::inspect::{Lifetime, Parameter};
use uenic::sim::PacketKind;
use uenic::{
    Access, AtomicOp, Counter, EndpointConfig, EndpointState, Failure, JobKeys, Operation, Options,
    Request, Transport,
};

use crate::rig::{Node, Pair, SECOND, rud};

#[test]
fn a_window_keeps_its_key_and_its_rights_and_all_counts_go_on() {
    let writes = Counter::new();
    let mut pair = Pair::new(&rud().count_remote_writes(&writes));
    let window = pair.b.device.window(16, Access::new().atomic().write()).unwrap();
    let dropped = pair.b.device.window(8, Access::new().write()).unwrap().key();
    let run = |pair: &mut Pair, request: fn(&_, _) -> Request<'_>, key| {
        pair.a.endpoint.post(request(&pair.to_b, key), 0).unwrap();
        pair.a.next().result
    };
    for round in 1..=3 {
        let key = window.key();
        let added =
            run(&mut pair, |to, key| Request::atomic(to, AtomicOp::Sum, &1u64, key, 0), key);
        let wrote = run(&mut pair, |to, key| Request::write(to, b"gradient", key, 8).data(5), key);
        assert_eq!([added, wrote], [Ok(()); 2]);
        let fetched =
            run(&mut pair, |to, key| Request::fetch_atomic(to, AtomicOp::Sum, &1u64, key, 0), key);
        let stale = run(&mut pair, |to, key| Request::write(to, b"gradient", key, 0), dropped);
        assert_eq!([fetched, stale], [Err(Failure::Forbidden), Err(Failure::BadKey)]);

        assert_eq!(window.changes().unwrap(), 2 * round as u32);
        assert_eq!(pair.b.device.counters().unwrap().atomic_recv_wrs, round);
        pair.fabric.run_for(SECOND);
        pair.crash(1);
        assert_eq!(window.atomic_u64(0).unwrap().load(SeqCst), round);
        assert_eq!(writes.successes(), 2 * round);
        assert_eq!(pair.b.results(Operation::RemoteWrite).len() as u64, round);
    }
}

#[test]
fn a_card_whose_tables_are_full_is_back_within_a_second() {
    let mut pair = Pair::new(&rud());
    let (device, peer) = (pair.a.device.clone(), pair.b.endpoint.address());
    let queue = device.completion_queue(1).unwrap();
    let endpoints: Vec<_> = std::iter::from_fn(|| device.endpoint(&queue, &rud()).ok()).collect();
    let handles: Vec<_> = std::iter::from_fn(|| device.address_handle(peer).ok()).collect();
    let mut regions: Vec<_> = std::iter::from_fn(|| device.region(1).ok()).collect();
    let info = device.info();
    let counts = [endpoints.len() + 1, handles.len() + 1, regions.len()];
    assert_eq!(counts, [info.max_endpoints, info.max_address_handles, info.max_regions]);
    let (mappings, start) = (pair.fabric.mappings(0), pair.fabric.now());
    pair.crash(0);
    assert_eq!(pair.fabric.mappings(0), mappings);
    regions.truncate(regions.len() - 2);
    pair.exchange();
    assert!(pair.fabric.now() - start < SECOND);
}

#[test]
fn each_endpoint_is_in_the_state_that_it_was() {
    for transport in [Transport::Rud, Transport::Srd] {
        let config = EndpointConfig::new(transport);
        let mut pair = Pair::new(&config);
        let [mut drained, mut flushed] =
            [(); 2].map(|()| Node::new(pair.a.device.clone(), &config));
        drained.endpoint.drain().unwrap();
        flushed.endpoint.flush().unwrap();
        pair.crash(0);
        let states = [&pair.a, &drained, &flushed].map(|node| node.endpoint.state().unwrap());
        use EndpointState::{Error, ReadyToSend, SendsDrained};
        assert_eq!(states, [ReadyToSend, SendsDrained, Error]);

        flushed.receive(1, 100);
        assert_eq!(flushed.next().result, Err(Failure::Flushed));
        pair.b.receive(2, 100);
        drained.send(&pair.to_b, 2, 100);
        assert_eq!(drained.queue.wait(SECOND).unwrap().len(), 0);
        drained.endpoint.resume().unwrap();
        assert_eq!(drained.next().result, Ok(()));
    }
}

#[test]
fn a_card_that_loses_power_for_a_moment_gets_its_port_parameters_and_counters_back() {
    let mut pair = Pair::with(&rud(), &Options::default(), |device| {
        let mut port = device.port().unwrap();
        let std::net::IpAddr::V4(ip) = port.ip else { panic!("it starts with IPv4") };
        (port.ip, port.vlan) = ([192, 0, 2, 100 + ip.octets()[3]].into(), Some(7));
        device.set_port(&port).unwrap();
        device.manager().set_parameter(Parameter::DataDscp, 9, Lifetime::Temporary).unwrap();
    });
    pair.exchange();
    let (port, before) = (pair.a.device.port().unwrap(), pair.a.device.counters().unwrap());
    pair.fabric.kill(0);
    pair.fabric.run_for(SECOND);
    pair.fabric.revive(0);
    pair.until("it is recovered", |pair| pair.a.recoveries() == 1);

    // Behind the VLAN's tag.
    const TRAFFIC_CLASS: usize = 19;
    pair.fabric.drop_if(|it| it.kind() == PacketKind::Data && it.frame()[TRAFFIC_CLASS] >> 2 != 9);
    pair.exchange();
    assert_eq!(pair.a.device.port().unwrap(), port);
    assert_eq!(pair.a.device.manager().parameter(Parameter::DataDscp).unwrap(), 9);
    assert_eq!(pair.a.device.counters().unwrap().send_wrs, before.send_wrs + 1);
}

#[test]
fn a_keyed_job_stays_encrypted_and_no_packet_number_repeats() {
    const SOURCE: usize = 29;
    /// The low 48 bits of the number, at the end of the TSS header.
    const NUMBER: std::ops::Range<usize> = 48..54;
    let keys = JobKeys::parse("5a".repeat(32)).unwrap();
    let mut pair = Pair::with(&rud(), &Options::default(), |it| it.set_keys(&keys).unwrap());
    let (log, frames) = std::sync::mpsc::channel();
    pair.fabric.drop_if(move |packet| log.send(packet.frame().to_vec()).is_err());
    for _ in 0..2 {
        pair.exchange();
        pair.fabric.run_for(SECOND);
        pair.crash(0);
    }
    pair.exchange();

    let is_ours = |frame: &Vec<u8>| frame[12..14] == [8, 0] && frame[SOURCE] == 1;
    let frames: Vec<_> = frames.try_iter().filter(is_ours).collect();
    let plain = pair.a.message(201, 100);
    assert!(frames.len() > 6 && frames.iter().all(|it| it.windows(100).all(|it| it != &plain[..])));
    let numbers: std::collections::BTreeSet<_> = frames.iter().map(|it| &it[NUMBER]).collect();
    assert_eq!(numbers.len(), frames.len());
    assert_eq!(pair.b.device.counters().unwrap().rx_replayed, 0);
}

#[test]
fn a_capture_goes_on() {
    let mut pair = Pair::new(&rud());
    let manager = pair.a.device.manager();
    let (mut capture, mut last) = (manager.capture(None).unwrap(), None);
    for _ in 0..3 {
        pair.exchange();
        pair.fabric.run_for(SECOND);
        let plain = pair.a.message(201, 100);
        let frames = capture.read().unwrap();
        let with_message =
            frames.iter().filter(|it| it.bytes.windows(100).any(|it| it == &plain[..]));
        assert!(with_message.count() >= 2 && frames.iter().all(|it| Some(it.time) > last));
        last = frames.last().map(|it| it.time);
        pair.crash(0);
    }
    capture.stop().unwrap();
}

#[test]
fn a_management_agent_goes_on_serving() {
    let mut pair = Pair::new(&rud());
    let mut client = Agent::register(&pair.a.device, &AgentConfig::client(0x30)).unwrap();
    let mut server = Agent::register(&pair.b.device, &AgentConfig::server(0x30)).unwrap();
    (0..2).for_each(|card| pair.crash(card));
    let question = Message::new(1, 7, b"temperature");
    client.ask(server.address(), question, &Delivery::default()).unwrap();
    let Some(inband::Event::Request(request)) = server.wait(SECOND).unwrap() else { panic!() };
    server.answer(&request, 0, b"41").unwrap();
    let answer = client.wait(Duration::from_millis(10)).unwrap();
    assert!(matches!(answer, Some(inband::Event::Response(it)) if it.message.payload == b"41"));
}

#[test]
fn restarting_an_endpoint_flushes_all_that_its_queues_held() {
    const COUNT: usize = 300;
    let pair = Pair::new(&rud());
    let device = &pair.a.device;
    let mut queue = device.completion_queue(2 * COUNT).unwrap();
    let mut endpoint = device.endpoint(&queue, &rud().depth(COUNT, COUNT)).unwrap();
    endpoint.drain().unwrap();
    for buffer in device.buffers(COUNT, 8).unwrap() {
        endpoint.receive(buffer, 0).unwrap();
        endpoint.post(Request::send(&pair.to_b, b"gradient"), 0).unwrap();
    }
    endpoint.restart().unwrap();
    let results: Vec<_> = queue.poll().unwrap().map(|done| done.result).collect();
    assert_eq!(results, [Err(Failure::Flushed); 2 * COUNT]);
}

#[test]
fn an_address_handle_that_the_port_has_left_behind_is_no_obstacle() {
    let Pair { a: Node { device, endpoint, .. }, to_b, fabric, .. } = Pair::new(&rud());
    drop(endpoint);
    let mut port = device.port().unwrap();
    (port.ip, port.prefix_len) = ("2001:db8::1".parse().unwrap(), 64);
    device.set_port(&port).unwrap();
    fabric.crash(0);
    assert_eq!(device.events(SECOND).unwrap(), [uenic::Event::Recovered]);
    drop(to_b);
    device.buffer(8).unwrap();
}
