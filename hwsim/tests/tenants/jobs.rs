//! The job table, what a process can name, and the end of a process or a job.

use uenic_firmware::iface::admin::{self, AdminStatus, Service};
use uenic_firmware::iface::queue::{Descriptor, Operation};
use uenic_firmware::iface::{Handle, Status, management};
use zerocopy::FromZeros;

use crate::process::{KEY, REGION_BYTES, extension};
use crate::rig::{Build, FAR, MICROSECOND, MILLISECOND, NEAR, Rig};

#[test]
fn a_tenants_objects_need_a_job_in_the_table() {
    let mut rig = Rig::new(Build::Native);
    let (handle, job, process) = (Handle::new(9, 1), 3.into(), 1.into());
    let region = admin::RegisterRegion { handle, job, process, ..FromZeros::new_zeroed() };
    let queue = admin::CreateCompletionQueue { handle, job, process, ..FromZeros::new_zeroed() };
    assert_eq!(rig.ask(NEAR, &region).err(), Some(AdminStatus::IllegalParameter));
    assert_eq!(rig.ask(NEAR, &queue).err(), Some(AdminStatus::IllegalParameter));
    rig.set_job(NEAR, 3, 1);
    rig.run(NEAR, &region);
    rig.run(NEAR, &admin::DestroyJob { job });
    assert_eq!(rig.ask(NEAR, &region).err(), Some(AdminStatus::IllegalParameter));
    assert_eq!(rig.ask(NEAR, &admin::QueryJob { job }).err(), Some(AdminStatus::IllegalParameter));
}

#[test]
fn the_table_holds_what_it_says_and_no_management_job() {
    let mut rig = Rig::new(Build::Native);
    let set = |job: u32| admin::SetJob { job: job.into(), ..FromZeros::new_zeroed() };
    assert_eq!(rig.ask(NEAR, &set(management::JOB)).err(), Some(AdminStatus::IllegalParameter));
    let jobs = rig.limits(NEAR).jobs.get();
    (1..=jobs).for_each(|job| rig.run(NEAR, &set(job)));
    assert_eq!(rig.ask(NEAR, &set(jobs + 1)).err(), Some(AdminStatus::NoResources));
    rig.run(NEAR, &admin::DestroyJob { job: 5.into() });
    rig.run(NEAR, &set(jobs + 1));
}

#[test]
fn a_tenant_gets_no_raw_endpoint_and_none_on_anothers_queue() {
    let mut rig = Rig::new(Build::Native);
    let [own, sibling, stranger] = [(1, 1), (1, 2), (2, 1)].map(|it| rig.spawn(NEAR, it, &[]));
    for (queue, service, outcome) in [
        (own, Service::Raw, Some(AdminStatus::IllegalParameter)),
        (sibling, Service::Rud, Some(AdminStatus::IllegalParameter)),
        (stranger, Service::Rud, Some(AdminStatus::IllegalParameter)),
        (own, Service::Rud, None),
    ] {
        let command = admin::CreateEndpoint {
            completion_queue: rig.processes[queue].queue,
            job: 1.into(),
            process: 1.into(),
            service: service as u8,
            ..FromZeros::new_zeroed()
        };
        assert_eq!(rig.ask(NEAR, &command).err(), outcome);
    }
}

#[test]
fn a_process_cannot_use_the_handles_of_another_of_any_job() {
    for service in [Service::Rud, Service::Srd] {
        let mut rig = Rig::new(Build::Native);
        let [own, peer] = [NEAR, FAR].map(|card| rig.spawn(card, (1, 1), &[service]));
        rig.keep_receiving(peer, 0);
        let to = rig.address(own, peer, 0);
        let good = rig.processes[own].entries(Operation::Send, to, 64)[0];
        for other in [(1, 2), (2, 1)].map(|it| rig.spawn(NEAR, it, &[service])) {
            let (region, address_handle) =
                (rig.processes[other].region, rig.address(other, peer, 0));
            for operation in [Operation::Send, Operation::Receive, Operation::Read] {
                let stolen = Descriptor { region, operation: operation as u8, ..good };
                assert_eq!(rig.try_entries(own, &[stolen]), [Status::InvalidRegion]);
            }
            let stolen = Descriptor { address_handle, ..good };
            assert_eq!(rig.try_entries(own, &[stolen]), [Status::InvalidAddressHandle]);
        }
        assert_eq!(rig.counters(NEAR).tx_data_pkts, 0);
        assert_eq!(rig.try_entries(own, &[good]), [Status::Ok]);
    }
}

#[test]
fn the_right_address_and_key_reach_nothing_of_another_job() {
    for service in [Service::Rud, Service::Rod, Service::Rudi, Service::Srd] {
        for card in [NEAR, FAR] {
            let mut rig = Rig::new(Build::Native);
            let (intruder, victim) =
                (rig.spawn(NEAR, (1, 1), &[service]), rig.spawn(card, (2, 2), &[service]));
            rig.keep_receiving(victim, 0);
            rig.address(victim, intruder, 0);
            let to = rig.address(intruder, victim, 0);
            for operation in [Operation::Send, Operation::Write, Operation::Read] {
                assert_eq!(rig.attempt(intruder, operation, to), [Status::RemoteEndpointGone]);
            }
            assert_eq!(rig.processes[victim].data.copy(0, REGION_BYTES), [2; REGION_BYTES]);
            assert_eq!(rig.processes[intruder].data.copy(0, REGION_BYTES), [1; REGION_BYTES]);
        }
    }
}

#[test]
fn a_key_names_only_the_memory_of_the_process_that_is_addressed() {
    let mut rig = Rig::new(Build::Native);
    let writer = rig.spawn(NEAR, (1, 1), &[Service::Rud]);
    let [first, second, stranger] =
        [(1, 1), (1, 2), (2, 1)].map(|it| rig.spawn(FAR, it, &[Service::Rud]));
    let address = rig.processes[stranger].data.iova.into();
    rig.create(FAR, |handle| admin::RegisterRegion {
        handle,
        job: 2.into(),
        process: 1.into(),
        address,
        len_bytes: 64.into(),
        key: (KEY + 1).into(),
        rights: u8::MAX,
        reserved: 0,
    });
    rig.processes[writer].data.put(0, &[9u8; 64]);
    let to = rig.address(writer, second, 0);
    let write = rig.processes[writer].entries(Operation::Write, to, 64)[1];
    assert_eq!(rig.try_entries(writer, &[extension(KEY + 1), write]), [Status::RemoteBadKey]);
    assert_eq!(rig.try_entries(writer, &[extension(KEY), write]), [Status::Ok]);
    let starts = [first, second, stranger].map(|it| rig.processes[it].data.get::<u8>(0));
    assert_eq!(starts, [1, 9, 2]);
}

/// Its memory is unmapped as the reply lands, and any later access would stop the card.
fn destroy_a_busy_job(build: Build, after_ns: u64) {
    let mut rig = Rig::new(build);
    rig.world.set_dma_delay(NEAR, 3 * MICROSECOND, 3 * MICROSECOND);
    let services = [Service::Rud, Service::Rud, Service::Srd];
    let doomed = [1, 2].map(|number| rig.spawn(NEAR, (1, number), &services));
    let peers = [1, 2].map(|number| rig.spawn(FAR, (1, number), &services));
    let [neighbour, its_peer] = [NEAR, FAR].map(|card| rig.spawn(card, (2, 1), &[Service::Rud]));
    rig.stream((neighbour, its_peer), 0, Operation::Send, 64 << 10);
    for pair in [(doomed[0], peers[0]), (peers[1], doomed[1])] {
        rig.stream(pair, 0, Operation::Write, 64 << 10);
        rig.stream(pair, 1, Operation::Read, 64 << 10);
        rig.stream(pair, 2, Operation::Send, 4096);
    }
    rig.pass(after_ns);
    assert!(rig.report(NEAR, 1).messages > 0);
    rig.run(NEAR, &admin::DestroyJob { job: 1.into() });
    doomed.into_iter().for_each(|process| rig.unmap(process));
    let time_ns = if build == Build::Native { 2 * MILLISECOND } else { 20 * MILLISECOND };
    assert!(rig.rates([neighbour], time_ns)[0] > 1.0);
    assert_eq!(rig.processes[neighbour].statuses, []);

    // Its slots are free, and its successor inherits nothing.
    rig.set_job(NEAR, 1, u32::MAX);
    assert_eq!((rig.report(NEAR, 1).messages.get(), rig.report(NEAR, 1).contexts.get()), (0, 0));
    let heir = rig.spawn(NEAR, (1, 1), &[Service::Rud]);
    assert_eq!(rig.processes[heir].region, rig.processes[doomed[0]].region);
    let to = rig.address(heir, peers[0], 0);
    assert_eq!(rig.attempt(heir, Operation::Send, to), [Status::Ok]);
}

#[test]
fn a_job_is_done_with_its_memory_when_its_end_is_answered() {
    (0..8).for_each(|step| destroy_a_busy_job(Build::Native, step * 17 * MICROSECOND + 5000));
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn so_it_is_on_the_image() {
    destroy_a_busy_job(Build::Image(256), 300 * MICROSECOND);
}

#[test]
fn processes_that_end_at_any_point_leave_nothing_and_spare_their_siblings() {
    let mut rig = Rig::new(Build::Native);
    let [sibling, its_peer] = [NEAR, FAR].map(|card| rig.spawn(card, (1, 1), &[Service::Srd]));
    rig.stream((sibling, its_peer), 0, Operation::Send, 1024);
    for round in 0..30 {
        let pair = [NEAR, FAR].map(|card| rig.spawn(card, (1, 2), &[Service::Rud, Service::Rod]));
        rig.stream((pair[0], pair[1]), 0, Operation::Send, 64 << 10);
        rig.stream((pair[1], pair[0]), 1, Operation::Read, 8 << 10);
        rig.pass(round * 1700);
        rig.destroy(pair[round as usize % 2]);
        rig.destroy(pair[1 - round as usize % 2]);
        assert_eq!(rig.processes[pair[0]].region.index(), 1);
    }
    assert!(rig.rates([sibling], MILLISECOND)[0] > 1.0);
    assert_eq!(rig.processes[sibling].statuses, []);
    rig.destroy(sibling);
    rig.destroy(its_peer);
    rig.pass(MILLISECOND);
    for card in [NEAR, FAR] {
        let report = rig.report(card, 1);
        assert!(report.peak_contexts > 0);
        assert_eq!([report.contexts, report.target_contexts, report.messages], [0; 3], "{card:?}");
    }
}
