//! The objects that most inputs start with, and inputs that use them properly.

use std::net::Ipv4Addr;

use uenic_firmware_iface::admin::{self, AdminStatus, Command, EndpointState, Opcode, Service};
use uenic_firmware_iface::inspect::Parameters;
use uenic_firmware_iface::queue::{Descriptor, Extension, Operation};
use uenic_firmware_iface::{Handle, management};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::bench::Bench;
use super::memory::OWN_IP;
use super::{COMMAND, DISTURB, POST, RING, RUN, SCRIBBLE};
use crate::input::piece;

/// Each with its flags. The last one's host matches.
const SERVICES: [(Service, u8); 6] = [
    (Service::Rud, 8),
    (Service::Srd, 0),
    (Service::Rod, 0),
    (Service::Rudi, 0),
    (Service::Uud, 0),
    (Service::Rud, 1),
];
const MATCHING: u8 = 5;
/// The slot of the address handle that leads nowhere.
const SILENT: u8 = 6;
const JOB: u32 = 1;
const KEY: u32 = 1;

fn zeroed<T: FromZeros>() -> T {
    T::new_zeroed()
}

fn handle(slot: u8) -> Handle {
    Handle::new(slot.into(), 1)
}

fn configure() -> admin::Configure {
    admin::Configure {
        unreachable_after_ns: 100_000_000.into(),
        unresponsive_after_ns: 200_000_000.into(),
        payload_mtu: 1024.into(),
        ..zeroed()
    }
}

fn job() -> admin::SetJob {
    admin::SetJob { job: JOB.into(), contexts: 4.into(), partition: 1.into(), ..zeroed() }
}

fn queue(slot: u8, process: u16) -> admin::CreateCompletionQueue {
    let (job, process, notices) = (JOB.into(), process.into(), 4.into());
    let handle = handle(slot);
    admin::CreateCompletionQueue { handle, depth_log2: 8, notices, job, process, ..zeroed() }
}

fn endpoint(slot: u8, (service, flags): (Service, u8), process: u16) -> admin::CreateEndpoint {
    admin::CreateEndpoint {
        handle: handle(slot),
        completion_queue: handle(0),
        job: JOB.into(),
        index: u16::from(slot).into(),
        service: service as u8,
        send_depth_log2: 3,
        receive_depth_log2: 2,
        not_ready_retries: 2,
        flags,
        process: process.into(),
        ..zeroed()
    }
}

fn region(slot: u8, process: u16) -> admin::RegisterRegion {
    admin::RegisterRegion {
        handle: handle(slot),
        job: JOB.into(),
        len_bytes: (1 << 16).into(),
        key: (KEY + u32::from(slot)).into(),
        rights: 0x0F,
        process: process.into(),
        ..zeroed()
    }
}

/// That of the endpoint in the same slot.
fn address(slot: u8, process: u16) -> admin::CreateAddressHandle {
    let ip = if slot == SILENT { [192, 0, 2, 2] } else { OWN_IP };
    admin::CreateAddressHandle {
        handle: handle(slot),
        job: JOB.into(),
        ip: Ipv4Addr::from(ip).to_ipv6_mapped().octets(),
        port: 4793.into(),
        index: u16::from(slot).into(),
        process: process.into(),
        ..zeroed()
    }
}

fn modify(slot: u8, state: EndpointState) -> admin::ModifyEndpoint {
    admin::ModifyEndpoint { handle: handle(slot), state: state as u8, ..zeroed() }
}

pub fn furnish(bench: &mut Bench, is_tenant: bool) {
    use EndpointState::*;
    let process = is_tenant.into();
    let mut statuses = vec![
        bench.command(configure()),
        bench.command(job()),
        bench.command(queue(0, process)),
        bench.command(region(0, process)),
    ];
    statuses.extend((0..).zip(SERVICES).map(|(at, it)| bench.command(endpoint(at, it, process))));
    statuses.extend((0..=SILENT).map(|slot| bench.command(address(slot, process))));
    statuses.extend([Init, ReadyToReceive, ReadyToSend].map(|it| bench.command(modify(1, it))));
    assert!(statuses.iter().all(|&status| status == AdminStatus::Ok), "{statuses:?}");
}

fn command<C: Command>(command: C) -> Vec<u8> {
    [vec![COMMAND, C::OPCODE as u8], piece(command.as_bytes())].concat()
}

fn post(ring: u8, entry: impl IntoBytes + Immutable) -> Vec<u8> {
    [&[POST, ring, 1], entry.as_bytes()].concat()
}

fn descriptor(operation: Operation, to: u8, len_bytes: u32) -> Descriptor {
    Descriptor {
        region: handle(0),
        len_bytes: len_bytes.into(),
        address_handle: handle(to),
        operation: operation as u8,
        ..zeroed()
    }
}

fn receive(slot: u8) -> Vec<u8> {
    post(2 * slot + 1, descriptor(Operation::Receive, 0, 4096))
}

fn operation(slot: u8, operation: Operation, to: u8) -> Vec<u8> {
    use Operation::*;
    let len_bytes = match operation {
        Restart | Probe | Unreserve => 0,
        Atomic | FetchAtomic | Message => 8,
        _ if matches!(SERVICES[usize::from(slot)].0, Service::Srd | Service::Uud) => 1000,
        _ => 3000,
    };
    let extension = Extension {
        key: u64::from(KEY).into(),
        offset: u64::from(operation == Resume).into(),
        operation: Extend as u8,
        ..zeroed()
    };
    let extension = if operation == Send { Vec::new() } else { post(2 * slot, extension) };
    let last = Descriptor { atomic: 2, data_type: 7, ..descriptor(operation, to, len_bytes) };
    [extension, post(2 * slot, last)].concat()
}

/// An endpoint that goes on just before its indices wrap.
fn rebuilt() -> Vec<u8> {
    let (completion_queue, index) = (handle(1), u32::MAX.into());
    let parked = admin::CreateEndpoint { completion_queue, ..endpoint(6, (Service::Rud, 0x10), 0) };
    let send = post(12, descriptor(Operation::Send, 0, 8));
    let steps = [
        command(queue(1, 0)),
        command(parked),
        command(admin::ResumeCompletionQueue { handle: handle(1), written: index, ..zeroed() }),
        command(admin::ResumeEndpoint { handle: handle(6), send_index: index, ..zeroed() }),
        send.repeat(2),
    ];
    steps.concat()
}

/// A client that asks the firmware's performance agent.
fn management() -> Vec<u8> {
    let index = management::FIRST_CLIENT_INDEX.into();
    let client = endpoint(6, (Service::Uud, 0), 0);
    let class = u16::from(management::PERFORMANCE_CLASS).into();
    let mut header = management::Header(0);
    header.set_code(management::GET);
    let data = header.join(1).into();
    let steps = [
        command(admin::CreateEndpoint { management: management::OF_JOB.into(), index, ..client }),
        command(admin::CreateAddressHandle { index: class, ..address(7, 0) }),
        receive(6),
        post(12, Extension { data, operation: Operation::Extend as u8, ..zeroed() }),
        post(12, Descriptor { flags: 2, ..descriptor(Operation::Message, 7, 0) }),
    ];
    steps.concat()
}

/// One of each, in a form that is accepted.
fn commands() -> Vec<Vec<u8>> {
    let (first, job_id) = (handle(0), JOB.into());
    let tap = |tap| admin::StartTap { slot_bytes: 256.into(), slots_log2: 2, tap, ..zeroed() };
    let rule = admin::StageRule { partition: 1.into(), admits: 1.into(), ..zeroed() };
    let parameters = Parameters {
        window_bytes: 4096.into(),
        initial_timeout_ns: 100_000.into(),
        min_timeout_ns: 50_000.into(),
        paths: 4.into(),
        trimmed_dscp: 11,
        last_hop_trimmed_dscp: 15,
        congestion_control: 2,
        ..zeroed()
    };
    let hold = admin::HoldBack { handle: handle(MATCHING), hold: 1.into(), ..zeroed() };
    let hold = admin::HoldBack { ip: address(0, 0).ip, port: 4793.into(), ..hold };
    let mut all = vec![
        [command(queue(1, 0)), command(admin::DestroyCompletionQueue { handle: handle(1) })]
            .concat(),
        command(endpoint(6, (Service::Uud, 2), 0)),
        command(admin::DestroyEndpoint { handle: first }),
        [command(region(1, 0)), command(admin::DeregisterRegion { handle: first })].concat(),
        [command(address(7, 0)), command(admin::DestroyAddressHandle { handle: first })].concat(),
        command(admin::SetParameters { parameters }),
        [1, 2, 3].map(|table| command(admin::ReadTable { table, ..zeroed() })).concat(),
        [command(tap(1)), command(tap(2)), command(admin::PollTap { tap: 1, ..zeroed() })].concat(),
        [command(tap(2)), command(admin::StopTap { tap: 2, ..zeroed() })].concat(),
        [command(hold), receive(MATCHING), operation(0, Operation::Send, MATCHING)].concat(),
        [command(admin::Quiesce {}), vec![RUN, 3]].concat().repeat(4),
        rebuilt(),
        management(),
        [command(job()), command(admin::QueryJob { job: job_id })].concat(),
        command(admin::DestroyJob { job: job_id }),
        command(admin::DestroyProcess { job: job_id, process: 1.into() }),
        [command(rule), command(admin::CommitRules { commit: 1 })].concat(),
        vec![DISTURB, 0, 0b101, 0, RING, 5, 0, SCRIBBLE, 0, 0, 1, 0, 0, 0],
    ];
    all.extend(EndpointState::ALL.iter().map(|&state| command(modify(0, state))));
    // So a command that is added later has a seed too.
    let by_opcode =
        |&opcode: &Opcode| [vec![COMMAND, opcode as u8], piece(first.as_bytes())].concat();
    all.extend(Opcode::ALL.iter().map(by_opcode));
    all
}

/// Each operation on each service, each command amid traffic, and the raw queue.
pub fn seeds() -> Vec<Vec<u8>> {
    let exchange = [receive(0), operation(0, Operation::Send, 0), vec![RUN, 0]].concat();
    let mut bodies = Vec::new();
    for slot in 0..SERVICES.len() as u8 {
        let of =
            |&kind: &Operation| [receive(slot), operation(slot, kind, slot), vec![RUN, 2]].concat();
        bodies.extend(Operation::ALL.iter().map(of));
    }
    for (atomic, data_type) in (0..20).zip((0..14).cycle()) {
        let extension = Extension {
            key: u64::from(KEY).into(),
            operation: Operation::Extend as u8,
            ..zeroed()
        };
        let len_bytes = if atomic < 12 { 8 } else { 32 };
        let last =
            Descriptor { atomic, data_type, ..descriptor(Operation::FetchAtomic, 0, len_bytes) };
        bodies.push([post(0, extension), post(0, last), vec![RUN, 0]].concat());
    }
    let long = [Operation::Announce, Operation::Reserve, Operation::Restart, Operation::Resume];
    let long = long.map(|kind| [receive(MATCHING), operation(MATCHING, kind, MATCHING)].concat());
    bodies.push([long.concat(), vec![RUN, 2]].concat());
    let stuck = [operation(0, Operation::Write, SILENT), receive(0)].concat();
    bodies.extend(commands().iter().map(|command| [&stuck[..], command, &exchange].concat()));
    let furnished = |options, body: &Vec<u8>| [&[options], &exchange[..], body].concat();
    let mut seeds: Vec<_> = bodies.iter().map(|body| furnished(0, body)).collect();
    // As a tenant.
    seeds.extend(bodies.iter().skip(bodies.len() / 2).step_by(2).map(|body| furnished(2, body)));
    let raw = [command(configure()), command(queue(0, 0)), command(region(0, 0))].concat();
    seeds.push([vec![1], raw, command(endpoint(0, (Service::Raw, 0), 0)), exchange].concat());
    seeds
}
