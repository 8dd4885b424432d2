//! The firmware's performance agent, and sweeps.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use uenic::inband::{Agent, AgentConfig, Delivery, Message, PERFORMANCE_CLASS, QueryError};
use uenic::sim::{Fabric, FabricBuilder, Faults};
use uenic::{Counters, Device, EndpointConfig, Offload, Options, Transport};

use crate::{PATIENCE, at, query, response, sweep};

/// Moves most of its counters off zero, and each to a value of its own.
fn send_to_itself(device: &Device) {
    let mut queue = device.completion_queue(8).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let peer = device.address_handle(endpoint.address()).unwrap();
    endpoint.receive(device.buffer(100_000).unwrap(), 0).unwrap();
    endpoint.send(&peer, device.buffer(100_000).unwrap(), 0).unwrap();
    for _ in 0..2 {
        queue.wait(PATIENCE).unwrap().next().unwrap().result.unwrap();
    }
}

/// The query moves some counters itself, so each must lie between two local readings.
fn assert_reads(near: &Device, far: &Device) {
    send_to_itself(far);
    let (port, before) = (far.port().unwrap(), far.counters().unwrap());
    let peer = SocketAddr::new(port.ip, port.udp_port);
    let reading = sweep(near, [peer], &Delivery::default().retries(255)).remove(&peer).unwrap();
    let (read, after) = (reading.unwrap().counters, far.counters().unwrap());
    assert_eq!((read.recv_bytes, read.send_wrs), (100_000, 1));
    for (index, (name, value)) in read.iter().enumerate() {
        let range = before.values()[index]..=after.values()[index];
        assert!(range.contains(&value), "{name} is {value}, not in {range:?}");
    }
}

#[test]
fn a_query_reads_what_the_remote_device_has_counted() {
    for builder in [Fabric::builder(), Fabric::builder().ipv6()] {
        for offload in [Offload::On, Offload::Off] {
            let fabric = builder.clone().build().unwrap();
            let open = |card| fabric.open_with(card, &Options::default().offload(offload)).unwrap();
            let (near, far) = (open(0), open(1));
            assert_reads(&near, &far);
        }
    }
    let open = || Device::open("udp:127.0.0.1:0").unwrap();
    assert_reads(&open(), &open());
}

#[test]
fn a_card_that_no_host_has_open_answers_and_tells_when_it_was_powered_on() {
    let fabric = Fabric::builder().build().unwrap();
    send_to_itself(&fabric.open(1).unwrap());
    let near = fabric.open(0).unwrap();
    fabric.run_for(Duration::from_secs(5));
    let reading = query(&near, at(&fabric, 1)).unwrap();
    assert_eq!((reading.counters.recv_bytes, reading.partition), (100_000, 0x7fff));
    assert!((Duration::from_secs(5)..fabric.now()).contains(&reading.uptime));

    fabric.kill(1);
    assert_eq!(query(&near, at(&fabric, 1)), Err(QueryError::TimedOut));
    fabric.revive(1);
    let reading = query(&near, at(&fabric, 1)).unwrap();
    assert!(reading.uptime < Duration::from_secs(1) && reading.counters.recv_bytes == 0);
}

#[test]
fn an_unknown_method_gets_a_status_and_a_page_past_the_end_no_counters() {
    let fabric = Fabric::builder().build().unwrap();
    let config = AgentConfig::client(PERFORMANCE_CLASS);
    let mut client = Agent::register(&fabric.open(0).unwrap(), &config).unwrap();
    let mut ask = |code, attribute| {
        let request = Message::new(code, attribute, []);
        client.ask(at(&fabric, 1), request, &Delivery::default()).unwrap();
        let Message { code, payload, .. } = response(&mut client).message;
        (code, payload.len() / 8)
    };
    assert_eq!(ask(2, 0), (1, 0));
    let pages: Vec<_> = (0..=255).map(|page| ask(1, page)).collect();
    assert!(pages.iter().all(|&(status, words)| status == 0 && words > 0));
    assert_eq!(pages.iter().map(|(_, words)| words - 1).sum::<usize>(), Counters::COUNT);
}

/// The cards lie among absent addresses, which outnumber every table of the smallest card.
fn assert_sweeps_a_subnet(builder: FabricBuilder) {
    let fabric = builder.cards(4).seed(3).build().unwrap();
    let near = fabric.open(0).unwrap();
    let cards: Vec<_> = (0..4).map(|card| at(&fabric, card)).collect();
    let host = |host| SocketAddr::from(([192, 0, 2, host], cards[0].port()));
    let mut subnet: Vec<_> = (5..255).map(host).collect();
    for (nth, &card) in cards.iter().enumerate() {
        subnet.insert(80 * nth + 7, card);
    }
    fabric.set_faults(Faults::new().loss(0.1).duplicate(0.1)).unwrap();
    let delivery = Delivery::default().timeout(Duration::from_millis(10)).retries(9);
    let outcomes = sweep(&near, subnet, &delivery);
    assert_eq!(outcomes.len(), 254);
    for (peer, outcome) in outcomes {
        let expected = if cards.contains(&peer) { None } else { Some(QueryError::TimedOut) };
        assert_eq!(outcome.err(), expected, "{peer}");
    }
    assert!(fabric.stats().lost_data > 0);
    assert_eq!(near.manager().usage().unwrap().address_handles, 0);
}

#[test]
fn a_sweep_under_loss_finds_every_card_of_a_subnet() {
    assert_sweeps_a_subnet(Fabric::builder());
}

#[test]
fn a_sweep_makes_do_with_the_address_handles_that_are_left() {
    let fabric = Fabric::builder().cards(8).build().unwrap();
    let near = fabric.open(0).unwrap();
    let peer = uenic::Address::new(fabric.ip(1));
    let mut taken: Vec<_> = std::iter::from_fn(|| near.address_handle(peer).ok()).collect();
    taken.truncate(taken.len() - 2);
    let outcomes = sweep(&near, (0..8).map(|card| at(&fabric, card)), &Delivery::default());
    assert_eq!(outcomes.values().flatten().count(), 8);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn the_image_sweeps_and_answers_in_the_least_memory() {
    let folder = std::env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    let image = std::fs::read(Path::new(&folder).join("uenic.img")).unwrap();
    let builder = Fabric::builder().firmware(image).memory_bytes(256 << 10);
    for builder in [builder.clone(), builder.clone().ipv6()] {
        let fabric = builder.build().unwrap();
        assert_reads(&fabric.open(0).unwrap(), &fabric.open(1).unwrap());
    }
    assert_sweeps_a_subnet(builder);
}
