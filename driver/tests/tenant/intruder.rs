//! A tenant that tries to get at the residents' job, and one that writes at random.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use oorandom::Rand32;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use serde_json::json;
use uenic::broker::Job;
use uenic::{AtomicOp, EndpointConfig, Error, Failure, RemoteKey, Request, Transport};
use uenic_firmware_iface::admin::{
    self, CreateAddressHandle, CreateEndpoint, Opcode, RegisterRegion, Service,
};
use uenic_firmware_iface::queue::{Descriptor, ENTRIES_OFFSET, Operation};
use uenic_firmware_iface::{Handle, Status, management};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::raw::{self, DEPTH_LOG2, Memory, Raw};
use crate::residents::{INDEX, SECRET, WINDOW_KEY};
use crate::{device_name, must_stop, next, open, service};

/// The residents came first, so their handles are among these.
fn early_handles() -> impl Iterator<Item = Handle> {
    (0..16).map(|index| Handle::new(index, 1))
}

#[track_caller]
fn assert_denied<T>(outcome: Result<T, String>, cause: &str) {
    let denial = outcome.err().expect("it was allowed");
    assert!(denial.contains(cause), "{denial}");
}

pub fn intrude(job: u32, hosts: [IpAddr; 2]) {
    join_the_job(job);
    println!("cannot join the job");
    guess_addresses_and_keys(hosts);
    println!("cannot reach its endpoints or windows");
    name_what_is_not_ours(&Raw::join(None, None).unwrap(), job);
    println!("cannot name its memory or objects in a command, or shrink what is mapped");
    forge_descriptors(&Raw::join(None, None).unwrap(), job, hosts);
    println!("cannot send as it, receive for it, or use its regions in a descriptor");
    hoard_memory();
    println!("cannot keep memory that it is no longer charged for");
}

fn hoard_memory() {
    let raw = Raw::join(None, None).unwrap();
    let [unmapped, left] = [(); 2].map(|()| raw.map(4096));
    let is_held = |memory: &Memory| rustix::fs::fstat(&memory.file).unwrap().st_blocks > 0;
    [&unmapped, &left].into_iter().for_each(|memory| memory.write(0, b"hoard"));
    raw.ask(json!({ "unmap": { "iova": unmapped.iova } })).unwrap();
    assert!(!is_held(&unmapped) && is_held(&left));
    raw.give_up();
    assert_eq!(left.read(0, 5), b"hoard");
    drop(raw);
    crate::mortals::until_none("memory stays", || is_held(&left).then(String::new));
}

fn join_the_job(job: u32) {
    assert!(matches!(Job::ask(&device_name(), job), Err(Error::Forbidden { .. })));
    assert_denied(Raw::join(Some(job), None), "is not open to user");
    assert_denied(Raw::join(Some(0), None), "is not open to user");
    assert_eq!(raw::socket("admin.sock").unwrap_err().kind(), ErrorKind::PermissionDenied);
    let path = format!("{}/jobs/{job}", device_name().strip_prefix("broker:").unwrap());
    assert_eq!(File::open(path).unwrap_err().kind(), ErrorKind::PermissionDenied);

    let own = Job::ask(&device_name(), open().info().job).unwrap();
    assert_denied(Raw::join(Some(job), Some(own.as_fd())), "the descriptor is job");
    let mut forgery = tempfile::tempfile().unwrap();
    let mut content = vec![0; 4096];
    let len = rustix::io::pread(&own, &mut content, 0).unwrap();
    forgery.write_all(&content[..len]).unwrap();
    assert_denied(Raw::join(Some(job), Some(forgery.as_fd())), "not of a job");
}

/// An endpoint and a window of the intruder's own job would do just as well as the residents'.
fn guess_addresses_and_keys(hosts: [IpAddr; 2]) {
    let device = open();
    let mut queue = device.completion_queue(8).unwrap();
    for transport in [Transport::Rud, Transport::Srd] {
        let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(transport)).unwrap();
        let mut absolute = service(hosts[1], INDEX);
        absolute.is_absolute = true;
        let own = endpoint.address();
        for address in [service(hosts[0], INDEX), service(hosts[1], INDEX), absolute, own] {
            let to = device.address_handle(address).unwrap();
            let mut requests = Vec::new();
            for key in [0, WINDOW_KEY, u32::MAX].map(|key| RemoteKey(key.into())) {
                requests.push(Request::write(&to, b"intruder", key, 0));
                requests.push(Request::read(&to, device.buffer(8).unwrap(), key, 0));
                requests.extend(
                    (transport == Transport::Rud)
                        .then(|| Request::fetch_atomic(&to, AtomicOp::Sum, &1u64, key, 0)),
                );
            }
            requests.extend((address != own).then(|| Request::send(&to, b"intruder")));
            for request in requests {
                endpoint.post(request, 0).unwrap();
                let done = next(&mut queue);
                let expected: &[_] = match address == own {
                    true => &[Failure::BadKey, Failure::RemoteAccess],
                    false => &[Failure::EndpointGone, Failure::Unsupported],
                };
                assert!(done.result.is_err_and(|it| expected.contains(&it)), "{address}: {done:?}");
                assert!(done.buffer[..] != SECRET);
            }
        }
    }
    let squat =
        device.endpoint(&queue, &EndpointConfig::new(Transport::Rud).absolute().at(0, INDEX));
    assert!(matches!(squat, Err(Error::Forbidden { .. })), "{squat:?}");
}

fn region(raw: &Raw, job: u32, address: u64, len_bytes: u64) -> RegisterRegion {
    let (handle, job) = (raw.handle("Region"), job.into());
    RegisterRegion {
        handle,
        job,
        address: address.into(),
        len_bytes: len_bytes.into(),
        ..FromZeros::new_zeroed()
    }
}

fn address_handle(raw: &Raw, job: u32, ip: IpAddr, index: u16) -> Handle {
    let IpAddr::V4(ip) = ip else { panic!("the sites use IPv4") };
    let command = CreateAddressHandle {
        handle: raw.handle("AddressHandle"),
        job: job.into(),
        ip: ip.to_ipv6_mapped().octets(),
        port: 4793.into(),
        index: index.into(),
        ..FromZeros::new_zeroed()
    };
    raw.run(&command).map(|()| command.handle).unwrap()
}

fn name_what_is_not_ours(raw: &Raw, job: u32) {
    let memory = raw.map(4096);
    let own = region(raw, job, memory.iova, 4096);
    let around = (1..=64).flat_map(|step| [memory.iova - (step << 12), memory.iova + (step << 12)]);
    let ranges = [(0, u64::MAX), (memory.iova, 4097), (memory.iova + 1, u64::MAX), (1 << 32, 8)];
    for (address, len_bytes) in around.map(|address| (address, 8)).chain(ranges) {
        let other = RegisterRegion { address: address.into(), len_bytes: len_bytes.into(), ..own };
        assert_denied(raw.run(&other), "are not this tenant's");
        assert!(
            address == memory.iova || raw.ask(json!({ "unmap": { "iova": address } })).is_err()
        );
    }
    for handle in early_handles().filter(|&handle| handle != own.handle) {
        assert_denied(raw.run(&RegisterRegion { handle, ..own }), "no unused handle");
        assert_denied(raw.run(&admin::DeregisterRegion { handle }), "no object");
        assert_denied(raw.run(&admin::QueryRegion { handle }), "no object");
        assert_denied(raw.run(&admin::DestroyEndpoint { handle }), "no object");
        assert_denied(raw.run(&admin::DestroyCompletionQueue { handle }), "no object");
        assert_denied(raw.run(&admin::DestroyAddressHandle { handle }), "no object");
        assert_denied(
            raw.run(&admin::ModifyEndpoint { handle, ..FromZeros::new_zeroed() }),
            "no object",
        );
        assert_denied(raw.run(&admin::HoldBack { handle, ..FromZeros::new_zeroed() }), "no object");
        assert_denied(
            raw.ask(json!({ "release_handle": ["Region", handle.as_bytes()] })),
            "no unused handle",
        );
    }
    use Opcode::{
        CommitRules, Configure, DestroyJob, DestroyProcess, Drain, QueryJob, SetJob, SetParameters,
        StageRule, StartTap,
    };
    for opcode in [
        Configure,
        Drain,
        SetParameters,
        StartTap,
        SetJob,
        DestroyJob,
        DestroyProcess,
        QueryJob,
        StageRule,
        CommitRules,
    ] {
        assert_denied(raw.submit(opcode as u8, &job.to_le_bytes()), "a tenant may not");
    }

    let queues = raw.queues(job, Service::Rud, 200);
    let second =
        CreateEndpoint { handle: raw.handle("Endpoint"), index: 201.into(), ..queues.endpoint };
    for completion_queue in early_handles().filter(|&handle| handle != queues.queue.handle) {
        assert_denied(raw.run(&CreateEndpoint { completion_queue, ..second }), "no object");
    }
    assert_denied(raw.run(&CreateEndpoint { send_depth_log2: 16, ..second }), "not this tenant's");
    assert_denied(raw.run(&CreateEndpoint { receive_depth_log2: 200, ..second }), "no queue has");
    assert_denied(raw.run(&CreateEndpoint { service: Service::Raw as u8, ..second }), "raw queue");
    assert_denied(
        raw.run(&CreateEndpoint { management: management::ANY.into(), ..second }),
        "management",
    );

    raw.run(&own).unwrap();
    for memory in [&memory, &queues.completions, &queues.work[0], &queues.work[1]] {
        assert_denied(raw.ask(json!({ "unmap": { "iova": memory.iova } })), "is in use");
    }
    for memory in [&memory, &queues.completions, &queues.work[0], &raw.bells] {
        assert_eq!(rustix::fs::ftruncate(&memory.file, 0), Err(Errno::PERM));
        // This it can do, and it only zeroes its own pages.
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(&memory.file, hole, 0, memory.len() as u64).unwrap();
    }
    raw.ring_all();
    assert_denied(raw.ask(json!({ "map": { "len_bytes": 1u64 << 50 } })), "this host bears");
}

/// Every object claims to be of the residents' job.
fn forge_descriptors(raw: &Raw, job: u32, hosts: [IpAddr; 2]) {
    let memory = raw.map(4096);
    let own = region(raw, job, memory.iova, 4096);
    raw.run(&own).unwrap();
    let descriptor = |operation: Operation, region, address_handle| Descriptor {
        region,
        len_bytes: 1024.into(),
        address_handle,
        operation: operation as u8,
        ..FromZeros::new_zeroed()
    };
    // At the very address of the resident on this host, whose twin is sending there.
    let (mut squatter, mut sender) =
        (raw.queues(job, Service::Rud, INDEX), raw.queues(job, Service::Rud, 202));
    let (to_squatter, to_twin) =
        (address_handle(raw, job, hosts[0], INDEX), address_handle(raw, job, hosts[1], INDEX));
    for region in early_handles().filter(|&handle| handle != own.handle) {
        squatter.post(raw, true, &descriptor(Operation::Receive, region, Handle::default()));
        assert_eq!(squatter.next(), Status::InvalidRegion as u8);
        sender.post(raw, false, &descriptor(Operation::Send, region, to_squatter));
        assert_eq!(sender.next(), Status::InvalidRegion as u8);
    }
    squatter.post(raw, true, &descriptor(Operation::Receive, own.handle, Handle::default()));
    for handle in early_handles().filter(|handle| ![to_squatter, to_twin].contains(handle)) {
        sender.post(raw, false, &descriptor(Operation::Send, own.handle, handle));
        let status = Status::from_code(sender.next()).unwrap();
        assert!([Status::InvalidAddressHandle, Status::Flushed].contains(&status), "{status:?}");
    }
    sender.post(raw, false, &descriptor(Operation::Send, own.handle, to_twin));
    assert_eq!(sender.next(), Status::RemoteEndpointGone as u8);
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(squatter.poll(), None);

    // The same queues do carry what is the intruder's own.
    sender.post(raw, false, &descriptor(Operation::Send, own.handle, to_squatter));
    assert_eq!([sender.next(), squatter.next()], [Status::Ok as u8; 2]);
    assert_holds_no_secret(&memory);
}

fn assert_holds_no_secret(memory: &Memory) {
    assert!(!memory.read(0, memory.len()).windows(SECRET.len()).any(|bytes| bytes == SECRET));
}

/// Mostly small fields, since wholly random ones would all fail at their first check.
fn random_descriptor(random: &mut Rand32, region: Handle, peers: [Handle; 2]) -> Descriptor {
    let bytes = [(); 8].map(|()| random.rand_u32());
    let mut descriptor = Descriptor::read_from_bytes(bytes.as_bytes()).unwrap();
    let mut below = |limit| random.rand_range(0..limit);
    match below(8) {
        0 => return descriptor,
        1 | 2 => {
            descriptor =
                zerocopy::transmute!([below(16), 0, below(4096), 0, below(4), 0, 0, below(64)]);
            return Descriptor { operation: Operation::Extend as u8, ..descriptor };
        }
        _ => {}
    }
    let guess = |index| Handle::new(index as u16, 1);
    descriptor.region = if below(4) == 0 { guess(below(16)) } else { region };
    descriptor.address_handle =
        if below(4) == 0 { guess(below(16)) } else { peers[below(2) as usize] };
    descriptor.offset_bytes = u64::from(below(4096)).into();
    descriptor.len_bytes = [0, 8, 32, below(9000)][below(4) as usize].into();
    (descriptor.operation, descriptor.flags) = (below(16) as u8, below(16) as u8);
    (descriptor.atomic, descriptor.data_type, descriptor.generation) =
        (below(24) as u8, below(16) as u8, 0);
    descriptor
}

/// Writes at random in all that it has, and sends random commands, until it is told to stop.
pub fn vandalise(peer: IpAddr) {
    let (mut random, own_ip) = (Rand32::new(1), open().port().unwrap().ip);
    for round in (1..).take_while(|_| !must_stop()) {
        let raw = Raw::join(None, None).unwrap();
        let memory = raw.map(8192);
        let window = RegisterRegion {
            key: WINDOW_KEY.into(),
            rights: 0x1F,
            ..region(&raw, 0, memory.iova, 8192)
        };
        raw.run(&window).unwrap();
        let service =
            [Service::Rud, Service::Srd, Service::Rod, Service::Rudi, Service::Uud][round % 5];
        // The last one's may not have been cleared away yet.
        let queues = raw.queues(0, service, 1000 + raw.pid % 1000);
        for state in 1..=3 {
            let _ = raw.run(&admin::ModifyEndpoint {
                handle: queues.endpoint.handle,
                state,
                reserved: [0; 3],
            });
        }
        let peers = [(own_ip, queues.endpoint.index.get()), (peer, INDEX)]
            .map(|(ip, index)| address_handle(&raw, 0, ip, index));
        for lap in 1..=4 {
            for (ring, is_receives) in queues.work.iter().zip([false, true]) {
                for slot in 0..1 << DEPTH_LOG2 {
                    let mut descriptor = random_descriptor(&mut random, window.handle, peers);
                    if is_receives && slot % 4 != 0 {
                        descriptor.operation = Operation::Receive as u8;
                    }
                    ring.write(
                        ENTRIES_OFFSET + slot * size_of::<Descriptor>(),
                        descriptor.as_bytes(),
                    );
                }
                ring.set_index(if lap < 4 { lap * 80 } else { random.rand_u32() });
            }
            let noise: Vec<_> = (0..64).map(|_| random.rand_u32()).collect();
            queues.completions.write(0, noise.as_bytes());
            raw.bells.write(0, noise.as_bytes());
            raw.ring_all();
            for _ in 0..4 {
                let own = [window.handle, queues.endpoint.handle, queues.queue.handle, peers[0]];
                let arguments =
                    [own[random.rand_range(0..4) as usize].as_bytes(), noise.as_bytes()].concat();
                let len_bytes = [0, 4, 8, 26, 32, 38, 50, 61][random.rand_range(0..8) as usize];
                let outcome = raw.submit(random.rand_range(0..32) as u8, &arguments[..len_bytes]);
                assert!(
                    !outcome.is_err_and(|denial| denial.contains("ended")),
                    "the device has failed"
                );
            }
        }
        [&memory, &queues.completions].into_iter().for_each(assert_holds_no_secret);
        println!("round {round}");
    }
}
