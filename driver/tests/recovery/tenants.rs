//! A crash under a broker.

use tempfile::TempDir;
use uenic::broker::Broker;
use uenic::policy::{Admin, JobSpec, Partitions, Settings};
use uenic::sim::Fabric;
use uenic::{Device, Event, Failure, JobKeys, Options, Request};

use crate::rig::{Node, PATIENCE, number_of, rud};

/// Card 0 of two has a broker, with job 1 and the keyed job 2.
struct Host {
    broker: Broker,
    admin: Admin,
    folder: TempDir,
    fabric: Fabric,
}

fn keys() -> JobKeys {
    JobKeys::parse("5a".repeat(32)).unwrap()
}

impl Host {
    fn new() -> Self {
        let (fabric, folder) = (Fabric::builder().live().build().unwrap(), TempDir::new().unwrap());
        let settings = Settings::new(folder.path().join("state.json"));
        let broker = Broker::start(fabric.open(0).unwrap(), folder.path(), &settings).unwrap();
        let admin = Admin::open(&broker.name()).unwrap();
        admin.create_job(JobSpec::new(1)).unwrap();
        admin.create_job(JobSpec::new(2).keys(keys())).unwrap();
        Self { broker, admin, folder, fabric }
    }

    fn tenant(&self, job: u32) -> Node {
        let device = Device::open_with(&self.broker.name(), &Options::default().job(job));
        Node::new(device.unwrap(), &rud())
    }
}

#[test]
fn tenants_keep_their_handles_and_their_keys_whether_they_sleep_or_compute() {
    let host = Host::new();
    let peer = host.fabric.open_with(1, &Options::default().job(2)).unwrap();
    peer.set_keys(&keys()).unwrap();
    let (mut peer, mut sleeper, mut computer) =
        (Node::new(peer, &rud()), host.tenant(1), host.tenant(2));
    drop(host.tenant(1));
    let (to_itself, to_computer) = (sleeper.handle_for(&sleeper), peer.handle_for(&computer));
    computer.receive(1, 100);
    sleeper.send(&to_itself, 1, 100);

    host.fabric.crash(0);
    assert_eq!(sleeper.next().result, Err(Failure::Interrupted));
    sleeper.receive(2, 100);
    sleeper.send(&to_itself, 2, 100);
    assert_eq!([sleeper.next().result, sleeper.next().result], [Ok(()); 2]);
    peer.send(&to_computer, 3, 100);
    assert_eq!(peer.next().result, Ok(()));
    assert_eq!(number_of(&computer.next().buffer), 3);

    for tenant in [&sleeper, &computer] {
        assert_eq!(tenant.device.events(PATIENCE).unwrap(), [Event::Recovered]);
        assert_eq!(tenant.recoveries(), 1);
    }
    host.broker.check().unwrap();
}

#[test]
fn partitions_stay_in_force_and_a_job_counts_on() {
    let host = Host::new();
    let (mut tenant, peer) = (host.tenant(1), Node::new(host.fabric.open(1).unwrap(), &rud()));
    let partitions: Partitions = "Own=1 : ALL=limited ;".parse().unwrap();
    host.admin.load_partitions(partitions.table()).unwrap();
    let to_peer = tenant.handle_for(&peer);
    for round in 1..=2 {
        tenant.endpoint.post(Request::send(&to_peer, b"gradient"), 0).unwrap();
        assert_eq!(tenant.next().result, Err(Failure::Partitioned));
        assert_eq!(tenant.device.counters().unwrap().tx_partition_viol, round);
        host.fabric.crash(0);
        assert_eq!(tenant.device.events(PATIENCE).unwrap(), [Event::Recovered]);
    }
}

#[test]
fn a_ledger_that_cannot_be_used_stops_only_keyed_jobs_and_only_until_it_can() {
    let host = Host::new();
    let (mut plain, mut keyed) = (host.tenant(1), host.tenant(2));
    let ledger = host.folder.path().join("leases.json");
    let leases = std::fs::read(&ledger).unwrap();
    std::fs::write(&ledger, "{").unwrap();
    host.fabric.crash(0);
    let _handles = [&mut keyed, &mut plain].map(|node| {
        assert_eq!(node.device.events(PATIENCE).unwrap(), [Event::Recovered]);
        let itself = node.handle_for(node);
        node.receive(1, 100);
        node.send(&itself, 1, 100);
        itself
    });
    assert_eq!([plain.next().result, plain.next().result], [Ok(()); 2]);
    assert_eq!(keyed.queue.poll().unwrap().len(), 0);
    std::fs::write(&ledger, leases).unwrap();
    assert_eq!([keyed.next().result, keyed.next().result], [Ok(()); 2]);
}
