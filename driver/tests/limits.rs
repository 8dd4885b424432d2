//! The limits of `docs/limits.md` that need no traffic to reach: each is refused by name, and what
//! the device holds goes on working.
#![cfg(feature = "sim")]

mod loner;

use std::time::Duration;

use uenic::broker::Broker;
use uenic::policy::{Admin, JobSpec, Partitions, Settings};
use uenic::sim::Fabric;
use uenic::{
    Buffer, Device, Endpoint, EndpointConfig, Event, Failure, Matching, Options, Request, Transport,
};
use uenic_firmware::Profile;

use self::loner::{Node, PATIENCE, assert_refused};

const FALLBACK: &str = "udp:127.0.0.1:0";

fn rud() -> EndpointConfig {
    EndpointConfig::new(Transport::Rud).depth(2, 2)
}

/// An endpoint with a receive that must outlast a refusal.
fn holder_on(device: Device) -> Node {
    let mut holder = Node::new(device);
    holder.post_receive();
    holder
}

#[test]
fn the_page_gives_the_sizes_that_the_tables_have() {
    let image = |kib: u32| Profile::for_core(kib << 10);
    let profiles = [image(256), image(512), Profile::CARD, Profile::HOST_ON_SOCKETS];
    type Size = fn(&Profile) -> u16;
    let rows: [(&str, Size); 9] = [
        ("Endpoints", |it| it.endpoints),
        ("Completion queues", |it| it.completion_queues),
        ("Regions and windows", |it| it.regions),
        ("Address handles", |it| it.sender.peers),
        ("A broker's jobs, with job 0", |it| it.sender.shares),
        ("Partition rules", |it| it.partition_rules),
        ("Messages under way", |it| it.sender.messages),
        ("Contexts that we opened", |it| it.sender.contexts),
        ("Contexts that peers opened", |it| it.receiver.contexts),
    ];
    for (name, size) in rows {
        let mut lines = include_str!("../../docs/limits.md").lines();
        let row = lines.find_map(|line| line.strip_prefix(&format!("| {name} |"))).expect(name);
        let stated =
            row.split('|').take(4).map(|cell| cell.trim().replace(',', "").parse().unwrap());
        assert_eq!(stated.collect::<Vec<u16>>(), profiles.each_ref().map(size), "{name}");
    }
}

/// Each endpoint sends its number to the next, once from a buffer and once through its agent.
fn fill_with_endpoints_and_use_them(device: &Device, count: usize) {
    let mut queue = device.completion_queue(4 * count).unwrap();
    let make = || device.endpoint(&queue, &rud());
    let mut endpoints: Vec<_> = (0..count).map(|_| make().unwrap()).collect();
    let mut buffers = device.buffers(3 * count, 8).unwrap();
    for (id, endpoint) in (0..).zip(&mut endpoints) {
        (0..2).for_each(|_| endpoint.receive(buffers.pop().unwrap(), id).unwrap());
    }
    assert_refused(make(), &count.to_string());
    let handle = |endpoint: &Endpoint| device.address_handle(endpoint.address()).unwrap();
    for nth in 0..count {
        let next = (nth + 1) % count;
        let (to, bytes, mut buffer) =
            (handle(&endpoints[next]), (next as u64).to_le_bytes(), buffers.pop().unwrap());
        buffer.copy_from_slice(&bytes);
        endpoints[nth].send(&to, buffer, u64::MAX).unwrap();
        endpoints[nth].post(Request::send(&to, &bytes), u64::MAX).unwrap();
        for _ in 0..4 {
            let completion = queue.wait(PATIENCE).unwrap().next().expect("nothing completed");
            assert_eq!(completion.result, Ok(()));
            assert!(
                completion.id == u64::MAX
                    || (completion.id, &completion.buffer[..]) == (next as u64, &bytes)
            );
        }
    }
}

#[test]
fn the_fallback_serves_2048_endpoints_and_refuses_one_more() {
    let device = Device::open_with(FALLBACK, &Options::default().endpoints(2048)).unwrap();
    fill_with_endpoints_and_use_them(&device, 2048);
}

#[test]
fn so_does_a_large_card_whose_endpoints_share_doorbells() {
    let fabric = Fabric::builder().cards(1).endpoints(2048).build().unwrap();
    fill_with_endpoints_and_use_them(&fabric.open(0).unwrap(), 2048);
}

#[test]
fn tables_that_cannot_be_had_are_refused_when_the_device_is_opened() {
    let open = |options: Options| Device::open_with(FALLBACK, &options);
    for count in [0, 2049, 1 << 16] {
        assert_refused(open(Options::default().endpoints(count)), "1 to 2048 endpoints");
        assert_refused(Fabric::builder().endpoints(count).build(), "1 to 2048 endpoints");
    }
    for count in [1, 16_385] {
        assert_refused(open(Options::default().contexts(count)), "2 to 16384 contexts");
    }
    for count in [2, 16_384] {
        let mut holder =
            holder_on(open(Options::default().contexts(count).job(uenic::MAX_JOB)).unwrap());
        assert_eq!(holder.device.info().max_contexts, count);
        holder.fill_receive();
    }
    assert_refused(open(Options::default().job(uenic::MAX_JOB + 1)), "at most 16777214");
    assert_refused(open(Options::default().payload_mtu(16_384)), "8192");
    assert_refused(Fabric::builder().cards(1025).build(), "1 to 1024");
}

#[test]
fn each_number_of_an_endpoint_may_be_its_largest_and_no_more() {
    let mut holder = holder_on(Device::open(FALLBACK).unwrap());
    let eager = |bytes| rud().matching(Matching::default().overflow_buffers(1).eager_limit(bytes));
    type Config<'a> = &'a dyn Fn(usize) -> EndpointConfig;
    let cases: [(Config<'_>, usize, &str); 6] = [
        (&|depth| rud().depth(depth, 1), 65_536, "send queue holds 1 to 65536"),
        (&|depth| rud().depth(1, depth), 65_536, "receive queue holds 1 to 65536"),
        (&|pid| rud().at(pid as u16, 0), 4095, "PID is at most 4095"),
        (&|index| rud().at(0, index as u16), 4095, "index is at most 4095"),
        (&|retries| rud().not_ready_retries(retries as u8), 6, "retries are 0 to 6"),
        (&eager, 1 << 20, "at most 1 MiB"),
    ];
    for (config, largest, words) in cases {
        holder.device.endpoint(&holder.queue, &config(largest)).expect(words);
        assert_refused(holder.device.endpoint(&holder.queue, &config(largest + 1)), words);
    }
    holder.device.completion_queue(65_536).unwrap();
    assert_refused(holder.device.completion_queue(65_537), "completion queue holds 1 to 65536");
    holder.fill_receive();
}

#[test]
fn a_completion_queue_takes_only_so_many_matching_endpoints() {
    let mut holder = holder_on(Device::open(FALLBACK).unwrap());
    // This depth leaves the least room beside the application's own operations.
    let queue = holder.device.completion_queue(1024).unwrap();
    let make = || holder.device.endpoint(&queue, &rud().matching(Matching::default()));
    let mut endpoints: Vec<_> = std::iter::from_fn(|| make().ok()).collect();
    assert_eq!(endpoints.len(), 5);
    assert_refused(make(), "no room for another matching endpoint");
    endpoints.remove(0);
    make().unwrap();
    holder.fill_receive();
}

#[test]
fn four_gib_are_refused_and_the_buffer_comes_back() {
    let mut holder = holder_on(Device::open(FALLBACK).unwrap());
    let to = holder.device.address_handle(holder.endpoint.address()).unwrap();
    // Its pages are never touched.
    let mut buffer = holder.device.buffer(1 << 32).unwrap();
    let key = uenic::RemoteKey(1);
    let requests: [&dyn Fn(Buffer) -> _; 3] = [
        &|buffer| Request::send(&to, buffer),
        &|buffer| Request::write(&to, buffer, key, 0),
        &|buffer| Request::read(&to, buffer, key, 0),
    ];
    for request in requests {
        let refusal = holder.endpoint.post(request(buffer), 0).unwrap_err();
        assert!(refusal.to_string().contains("at most 4 GiB - 1"), "{refusal}");
        buffer = refusal.buffer;
    }
    assert_eq!(buffer.len(), 1 << 32);
    holder.fill_receive();
}

#[test]
fn events_that_were_not_read_in_time_are_counted() {
    let fabric = Fabric::builder().cards(1).build().unwrap();
    let mut holder = holder_on(fabric.open(0).unwrap());
    for _ in 0..70 {
        holder.endpoint.drain().unwrap();
        fabric.run_for(Duration::from_millis(1));
        holder.endpoint.resume().unwrap();
    }
    let events = holder.device.events(PATIENCE).unwrap();
    assert_eq!((events[0], events.len()), (Event::Lost(6), 1 + 64));
    holder.fill_receive();
}

#[test]
fn a_broker_refuses_the_job_and_the_rule_that_its_card_has_no_room_for() {
    let fabric = Fabric::builder().cards(1).small_tables(8).live().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings::new(folder.path().join("state.json"));
    let broker = Broker::start(fabric.open(0).unwrap(), folder.path(), &settings).unwrap();
    let admin = Admin::open(&broker.name()).unwrap();
    (1..8).for_each(|job| admin.create_job(JobSpec::new(job)).unwrap());
    assert_refused(admin.create_job(JobSpec::new(8)), "job table is full");

    let load = |hosts: u32| {
        let members = Vec::from_iter((1..=hosts).map(|host| format!("192.0.2.{host}=full")));
        let file = format!("Own=1 : {} ;", members.join(", "));
        admin.load_partitions(file.parse::<Partitions>().unwrap().table())
    };
    load(2).unwrap();
    let mut holder = holder_on(Device::open(&broker.name()).unwrap());
    assert_refused(load(33), "but the device holds 32");
    let outsider = uenic::Address::new([192, 0, 2, 3]);
    let outsider = holder.device.address_handle(outsider).unwrap();
    holder.endpoint.post(Request::send(&outsider, b"gradient"), 2).unwrap();
    let barred = holder.queue.wait(PATIENCE).unwrap().next().unwrap();
    assert_eq!(barred.result, Err(Failure::Partitioned));
    holder.fill_receive();
}
