//! Calls that are refused say why, and lose nothing.

use std::fmt::Debug;

use uenic::{Error, PostError, Table};

use crate::node::{next, number_of};
use crate::rig::{Backend, Rig, Setup};

#[track_caller]
fn assert_full(error: &Error, expected: (Table, usize)) {
    assert!(
        matches!(*error, Error::Full { table, limit, .. } if (table, limit) == expected),
        "{error}"
    );
    assert!(error.to_string().contains(&expected.0.to_string()));
}

pub fn a_full_queue_names_itself_and_returns_the_buffer(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    let mut completions = a.device.completion_queue(6).unwrap();
    let [mut first, mut second] =
        [(); 2].map(|()| a.device.endpoint(&completions, &rig.config().depth(3, 2)).unwrap());

    (0..3).for_each(|id| first.send(&to_b, a.message(id, 8), id).unwrap());
    let PostError { error, buffer, .. } = first.send(&to_b, a.message(77, 8), 3).unwrap_err();
    assert_full(&error, (Table::SendQueue, 3));

    (0..2).for_each(|id| first.receive(a.buffer(8), id).unwrap());
    let PostError { error, buffer, .. } = first.receive(buffer, 2).unwrap_err();
    assert_full(&error, (Table::ReceiveQueue, 2));

    second.receive(a.buffer(8), 0).unwrap();
    let PostError { error, buffer, .. } = second.send(&to_b, buffer, 0).unwrap_err();
    assert_full(&error, (Table::CompletionQueue, 6));

    for id in 0..3 {
        b.receive(id, 8);
        assert_eq!(next(&mut completions).result, Ok(()));
        assert!(number_of(&b.next().buffer) < 3);
    }
    b.receive(3, 8);
    first.send(&to_b, buffer, 3).unwrap();
    assert_eq!(next(&mut completions).result, Ok(()));
    b.expect_message(77, 8);
}

pub fn a_full_table_names_itself_until_there_is_room(setup: Setup) {
    #[track_caller]
    fn fill<T: Debug>(
        table: Table,
        limit: usize,
        used: usize,
        make: impl Fn() -> uenic::Result<T>,
    ) {
        let mut made: Vec<_> = (used..limit).map(|_| make().unwrap()).collect();
        assert_full(&make().unwrap_err(), (table, limit));
        made.swap_remove(0);
        made.push(make().unwrap());
        assert_full(&make().unwrap_err(), (table, limit));
    }

    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (device, info, config) = (&a.device, a.device.info(), rig.config().depth(1, 1));
    fill(Table::Endpoints, info.max_endpoints, 1, || device.endpoint(&a.completions, &config));
    fill(Table::CompletionQueues, info.max_completion_queues, 1, || device.completion_queue(1));
    // The fallback has 16,384 of these, which take too long through a broker. A card's are filled.
    if setup.backend != Backend::BrokerUdp {
        fill(Table::Regions, info.max_regions, 1, || device.region(1));
        fill(Table::AddressHandles, info.max_address_handles, 0, || {
            device.address_handle(b.address())
        });
    }
    a.deliver(&mut b, 1, 100);
}

pub fn objects_of_another_device_are_refused(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, to_a) = (a.handle_for(&b), b.handle_for(&a));
    let own_buffer = a.message(3, 8);
    let refusals = [
        a.endpoint.send(&to_b, b.message(1, 8), 0),
        a.endpoint.receive(b.message(2, 8), 0),
        a.endpoint.send(&to_a, own_buffer, 0),
    ];
    let is_foreign = |error: &Error| matches!(error, Error::InvalidArgument(why) if why.contains("another device"));
    for (number, refusal) in (1..).zip(refusals) {
        let PostError { error, buffer, .. } = refusal.unwrap_err();
        assert!(is_foreign(&error), "{error}");
        assert_eq!(number_of(&buffer), number);
    }
    assert!(is_foreign(&a.device.endpoint(&b.completions, &rig.config()).unwrap_err()));
    a.deliver(&mut b, 4, 100);
}

pub fn a_place_holds_one_endpoint(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, host) = rig.pair();
    let place = rig.config().at(3, 4);
    let mut first = host.neighbour(&place);
    let error = host.device.endpoint(&host.completions, &place).unwrap_err();
    assert!(matches!(error, Error::AddressInUse { job: 1, pid: 3, index: 4, .. }), "{error}");
    a.deliver(&mut first, 1, 100);
}
