//! Jobs' descriptors, and the end of a job.

use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::SeqCst;

use uenic::broker::{Broker, Job};
use uenic::policy::{JobSpec, Partitions, Settings};
use uenic::{Access, AtomicOp, Device, Failure, Options, Request};

use crate::{Host, Node, assert_refused, until};

#[test]
fn a_descriptor_opens_its_job_under_a_later_broker_but_not_a_later_job_of_its_id() {
    let host = Host::new();
    let passed = OwnedFd::from(Job::ask(&host.broker.name(), 2).unwrap());
    let job = Job::try_from(passed).unwrap();
    let mut before = Node::new(Device::open(&job.device_name()).unwrap());
    assert_refused(Device::open_with(&job.device_name(), &Options::default().job(1)), "job 2's");

    let host = host.restart();
    assert_refused(before.queue.wait(crate::PATIENCE), "the broker has stopped");
    let mut after = Node::new(Device::open(&job.device_name()).unwrap());
    assert_eq!(after.device.info().job, 2);
    after.send_to_itself();

    host.admin.destroy_job(2).unwrap();
    host.admin.create_job(JobSpec::new(2)).unwrap();
    assert_refused(Device::open(&job.device_name()), "not of a job that exists here");
}

#[test]
fn a_process_that_has_lost_its_descriptor_asks_by_its_credentials() {
    let host = Host::new();
    let other_file = File::open(std::env::current_exe().unwrap()).unwrap();
    for number in [std::os::fd::AsRawFd::as_raw_fd(&other_file), i32::MAX] {
        let name = format!("job:{number}:{}", host.folder.path().display());
        assert_eq!(Device::open_with(&name, &Options::default().job(2)).unwrap().info().job, 2);
        assert_refused(Device::open_with(&name, &Options::default().job(9)), "there is no job 9");
    }
    assert_refused(Job::try_from(OwnedFd::from(other_file)), "not a job's");
    for name in ["broker:", "job:3", "job:x:/run", "job:-1:/run", "job:3:"] {
        assert_refused(Device::open(name), "write broker:DIR");
    }
    assert_refused(Device::open("broker:/no/such/folder"), "no broker serves that folder");
}

#[test]
fn no_byte_lands_once_a_job_has_been_destroyed_and_its_neighbour_goes_on() {
    let host = Host::new();
    let (mut doomed, mut neighbour) = (host.tenant(1), host.tenant(2));
    let window = doomed.device.window(8, Access::new().atomic()).unwrap();
    let (word, key, address) =
        (window.atomic_u64(0).unwrap(), window.key(), doomed.endpoint.address());
    doomed.endpoint.receive(doomed.device.buffer(8).unwrap(), 7).unwrap();
    let mut peer = Node::new(host.fabric.open(1).unwrap());
    let adder = std::thread::spawn(move || {
        let to = peer.device.address_handle(address).unwrap();
        let add = |peer: &mut Node| {
            peer.endpoint.post(Request::atomic(&to, AtomicOp::Sum, &1u64, key, 0), 0).unwrap()
        };
        (0..32).for_each(|_| add(&mut peer));
        loop {
            match peer.next().result {
                Ok(()) => add(&mut peer),
                Err(failure) => return failure,
            }
        }
    });
    until("the peer is at work", || word.load(SeqCst) > 100);

    host.admin.destroy_job(1).unwrap();
    let last = word.load(SeqCst);
    assert!(matches!(adder.join().unwrap(), Failure::EndpointGone | Failure::BadKey));
    let receive = doomed.next();
    assert_eq!((receive.id, receive.result), (7, Err(Failure::DeviceFailed)));
    assert_refused(doomed.queue.poll(), "job 1 has been destroyed");
    assert_eq!(word.load(SeqCst), last);
    neighbour.send_to_itself();
    host.broker.check().unwrap();
    assert_eq!(host.admin.jobs().unwrap().holders.len(), 1);
}

#[test]
fn a_job_that_finds_the_table_full_is_not_kept_and_a_manager_still_gets_in() {
    let host = Host::new();
    let create = |job| host.admin.create_job(JobSpec::new(job));
    let refused = (3..10_000).find(|&job| create(job).is_err()).unwrap();
    assert_refused(create(refused), "job table is full");
    assert_refused(host.open(refused), "there is no job");
    host.tenant(0).send_to_itself();
    host.admin.destroy_job(1).unwrap();
    create(refused).unwrap();
    host.tenant(refused).send_to_itself();
}

#[test]
fn a_broker_needs_a_device_and_a_folder_of_its_own() {
    let (host, other) = (Host::new(), tempfile::tempdir().unwrap());
    let settings = Settings::new(other.path().join("state.json"));
    let card = || host.fabric.open(1).unwrap();
    assert_refused(Broker::start(host.open(1).unwrap(), other.path(), &settings), "has a broker");
    assert_refused(Broker::start(card(), host.folder.path(), &settings), "another broker serves");
    fs::set_permissions(&other, Permissions::from_mode(0o1777)).unwrap();
    assert_refused(Broker::start(card(), other.path(), &settings), "other users could replace");
    host.tenant(1).send_to_itself();
}

#[test]
fn a_reload_that_moves_a_job_spares_what_is_still_allowed() {
    let host = Host::new();
    let (mut tenant, mut peer) = (host.tenant(1), Node::new(host.fabric.open(1).unwrap()));
    let to = tenant.device.address_handle(peer.endpoint.address()).unwrap();
    // Job 1 is in the partition with key 1, if there is one. Whichever it leaves turns it away.
    for file in ["Own=1 : ALL=full ;", "Default=0x7fff : ALL=full ;", "Own=1 : ALL=full ;"] {
        let retries = || tenant.device.counters().unwrap().rnr_retries;
        let before = retries();
        tenant.endpoint.post(Request::send(&to, b"gradient"), 0).unwrap();
        until("the send is being retried", || retries() > before);
        host.admin.load_partitions(file.parse::<Partitions>().unwrap().table()).unwrap();
        peer.endpoint.receive(peer.device.buffer(8).unwrap(), 0).unwrap();
        assert_eq!(tenant.next().result, Ok(()), "{file}");
        assert_eq!(peer.next().result, Ok(()));
    }
    host.admin
        .load_partitions("Own=1 : ALL=limited ;".parse::<Partitions>().unwrap().table())
        .unwrap();
    tenant.endpoint.post(Request::send(&to, b"gradient"), 0).unwrap();
    assert_eq!(tenant.next().result, Err(Failure::Partitioned));
}
