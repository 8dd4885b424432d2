//! What cannot have keys says so, and sends nothing.

use uenic::broker::Broker;
use uenic::policy::{Admin, JobSpec, Settings};
use uenic::sim::{Fabric, FabricBuilder};
use uenic::{Device, EndpointConfig, Error, Offload, Options, Transport};
use uenic_regs::tss_jobs;

use crate::node::Node;
use crate::onlooker::keys;

fn built(builder: FabricBuilder) -> Fabric {
    builder.seed(1).build().unwrap()
}

#[test]
fn a_card_without_encryption_refuses_keys_unless_its_host_does_the_work() {
    let fabric = built(Fabric::builder().without_encryption());
    let error = fabric.open(0).unwrap().set_keys(&keys("OLD")).unwrap_err();
    assert!(matches!(&error, Error::Unsupported(why) if why.contains("has no encryption")));
    assert_eq!(fabric.stats().carried, 0);

    let [mut a, mut b] = [0, 1].map(|card| {
        let device = fabric.open_with(card, &Options::default().offload(Offload::Off)).unwrap();
        device.set_keys(&keys("OLD")).unwrap();
        Node::new(device, fabric.ip(card), &EndpointConfig::new(Transport::Rud))
    });
    a.deliver(&mut b, 1, 10_000);
}

#[test]
fn a_broker_of_a_card_without_encryption_neither_makes_nor_revives_a_keyed_job() {
    let folder = tempfile::tempdir().unwrap();
    let serve = |builder: FabricBuilder| {
        let (device, settings) = (built(builder.live()).open(0), folder.path().join("state.json"));
        let broker =
            Broker::start(device.unwrap(), folder.path(), &Settings::new(settings)).unwrap();
        (Admin::open(&broker.name()).unwrap(), broker)
    };
    let open =
        |broker: &Broker, job| Device::open_with(&broker.name(), &Options::default().job(job));
    let (admin, broker) = serve(Fabric::builder());
    admin.create_job(JobSpec::new(7).keys(keys("OLD"))).unwrap();
    let error = open(&broker, 7).unwrap().set_keys(&keys("NEW")).unwrap_err().to_string();
    assert!(error.contains("uenic job"), "{error}");
    drop(broker);

    let (admin, broker) = serve(Fabric::builder().without_encryption());
    let made = admin.create_job(JobSpec::new(8).keys(keys("OLD")));
    for error in [made.unwrap_err(), open(&broker, 7).unwrap_err()] {
        assert!(error.to_string().contains("has no encryption"), "{error}");
    }
    assert_eq!(admin.jobs().unwrap().jobs.len(), 1);
    assert!(open(&broker, 8).is_err());
}

#[test]
fn the_link_must_carry_the_longer_packets_and_then_does() {
    for (builder, needed) in [(Fabric::builder(), 4208), (Fabric::builder().ipv6(), 4228)] {
        let fabric = built(builder);
        let [mut a, mut b] = [0, 1].map(|card| {
            let device = fabric.open(card).unwrap();
            let set_mtu = |mtu| {
                let mut port = device.port().unwrap();
                port.mtu = mtu;
                device.set_port(&port)
            };
            let assert_too_short = |result: uenic::Result<()>| {
                let error = result.unwrap_err().to_string();
                assert!(error.contains(&format!("needs a link MTU of {needed}")), "{error}");
            };
            set_mtu(needed - 1).unwrap();
            assert_too_short(device.set_keys(&keys("OLD")));
            set_mtu(needed).unwrap();
            device.set_keys(&keys("OLD")).unwrap();
            assert_too_short(set_mtu(needed - 1));
            Node::new(device, fabric.ip(card), &EndpointConfig::new(Transport::Rud))
        });
        a.deliver(&mut b, 1, 3 * 4096);
    }
}

#[test]
fn keys_come_before_endpoints_and_rule_out_absolute_addresses() {
    let fabric = built(Fabric::builder());
    let (device, config) = (fabric.open(0).unwrap(), EndpointConfig::new(Transport::Rud));
    let queue = device.completion_queue(1).unwrap();
    let absolute = device.endpoint(&queue, &config.clone().absolute()).unwrap();
    assert!(device.set_keys(&keys("OLD")).unwrap_err().to_string().contains("drop those first"));
    let address = absolute.address();
    drop(absolute);

    device.set_keys(&keys("OLD")).unwrap();
    for error in [
        device.endpoint(&queue, &config.absolute()).unwrap_err(),
        device.address_handle(address).unwrap_err(),
    ] {
        assert!(error.to_string().contains("a job with keys"), "{error}");
    }
}

#[test]
fn a_cards_next_owner_finds_no_domain() {
    let fabric = built(Fabric::builder());
    let first_job = |device: Device| device.manager().read_register(tss_jobs::OFFSET).unwrap();
    let device = fabric.open(0).unwrap();
    device.set_keys(&keys("OLD")).unwrap();
    assert_ne!(first_job(device), 0);
    assert_eq!(first_job(fabric.open(0).unwrap()), 0);
}
