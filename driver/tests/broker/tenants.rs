//! Several tenants of one device.

use std::time::Duration;

use uenic::policy::{Group, Resource};
use uenic::{Access, Address, Error, Event, Failure, Operation, Request};

use crate::{Host, Node, PATIENCE, assert_refused};

#[test]
fn processes_of_one_job_reach_each_other_and_may_use_one_memory_key() {
    let host = Host::new();
    let (mut a, mut others) = (host.tenant(1), [host.tenant(1), host.tenant(1), host.tenant(2)]);
    let expose = |node: &Node| node.device.window(1, Access::new().write().key(7)).unwrap();
    let windows = others.each_ref().map(expose);
    for (byte, (other, expected)) in
        (1..).zip(others.iter_mut().zip([Ok(()), Ok(()), Err(Failure::EndpointGone)]))
    {
        assert_ne!(other.endpoint.address().pid, a.endpoint.address().pid);
        let to = a.device.address_handle(other.endpoint.address()).unwrap();
        a.endpoint.post(Request::write(&to, &[byte], windows[0].key(), 0).data(0), 0).unwrap();
        assert_eq!(a.next().result, expected);
        if expected.is_ok() {
            assert_eq!(other.next().operation, Operation::RemoteWrite);
        }
    }
    let held = windows.map(|window| {
        let mut byte = [0];
        window.read(0, &mut byte).map(|()| byte[0]).unwrap()
    });
    assert_eq!(held, [1, 2, 0]);
}

#[test]
fn each_kind_of_object_is_charged_and_given_back() {
    let host = Host::new();
    let held = || host.admin.jobs().unwrap().jobs.remove(0).held;
    let mut tenant = host.tenant(1);
    let (bare, device) = (held(), tenant.device.clone());
    let more =
        (device.region(10_000).unwrap(), device.address_handle(tenant.endpoint.address()).unwrap());
    let (now, page) = (held(), rustix::param::page_size() as u64);
    use Resource::*;
    let counts =
        [HcaHandle, HcaObject, Endpoints, CompletionQueues, Regions, AddressHandles, DmaMappings];
    assert_eq!(counts.map(|resource| now[&resource]), [1, 4, 1, 1, 1, 1, 4]);
    assert_eq!(now[&PinnedBytes] - bare[&PinnedBytes], 10_000u64.next_multiple_of(page));
    drop(more);
    assert_eq!(held(), bare);

    let full = format!("* pinned_bytes={} hca_handle=1 address_handles=0", bare[&PinnedBytes]);
    host.admin.set_limits(&Group::Job(1), &full).unwrap();
    assert!(matches!(device.region(1), Err(Error::OverLimit(it)) if it.resource == PinnedBytes));
    assert_refused(
        device.address_handle(tenant.endpoint.address()),
        "address_handles=0 of group job:1",
    );
    assert_refused(host.open(1), "hca_handle=1 of group job:1");
    assert_eq!(held(), bare);
    host.admin.set_limits(&Group::Job(1), "* pinned_bytes=max address_handles=max").unwrap();
    tenant.send_to_itself();
    drop((tenant, device));
    assert!(held().iter().all(|(&resource, &count)| count == 0 || resource == Contexts));
}

#[test]
fn an_event_reaches_only_the_tenant_that_it_is_about() {
    let host = Host::new();
    let (mut a, b) = (host.tenant(1), host.tenant(1));
    a.endpoint.drain().unwrap();
    assert_eq!(a.device.events(PATIENCE).unwrap(), [Event::SendsDrained(a.endpoint.address())]);
    a.endpoint.resume().unwrap();

    host.fabric.kill(1);
    let dead = a.device.address_handle(Address::new(host.fabric.ip(1))).unwrap();
    a.endpoint.post(Request::probe(&dead), 0).unwrap();
    assert_eq!(a.next().result, Err(Failure::Unreachable));
    assert_eq!(
        a.device.events(PATIENCE).unwrap(),
        [Event::PeerUnresponsive((host.fabric.ip(1), 4793).into())]
    );
    assert_eq!(b.device.events(Duration::ZERO).unwrap(), []);
}

#[test]
fn a_card_that_dies_ends_every_tenancy_and_the_broker_says_so() {
    let host = Host::new();
    let mut tenants = [host.tenant(1), host.tenant(2)];
    host.fabric.kill(0);
    for tenant in &mut tenants {
        assert_refused(tenant.queue.wait(PATIENCE), "has left the bus");
    }
    assert_refused(host.broker.check(), "the device has failed");
    assert_refused(host.open(1), "has left the bus");
}
