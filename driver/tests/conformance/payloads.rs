//! Inline data, chains of buffers, and counters in place of completions.

use std::time::Duration;

use uenic::{Access, AtomicOp, Buffer, Counter, Failure, Operation, Options, Request, Transport};

use crate::matched::{LONG, assert_holds};
use crate::node::{Node, content};
use crate::rig::{PATIENCE, Rig, Setup};

/// Buffers of these lengths, which together hold message `number`.
fn chain(node: &mut Node, number: u64, lens: &[usize]) -> Buffer {
    let mut bytes = &content(number, lens.iter().sum())[..];
    let segments = lens.iter().map(|&len| {
        let mut segment = node.buffer(len);
        segment.copy_from_slice(bytes.split_off(..len).unwrap());
        segment
    });
    let whole = segments.reduce(|mut chain, next| {
        chain.append(next);
        chain
    });
    whole.unwrap()
}

fn bytes_of(chain: &Buffer) -> Vec<u8> {
    [chain].into_iter().chain(chain.appended()).flat_map(|segment| segment.to_vec()).collect()
}

pub fn inline_bytes_are_copied_when_they_are_posted(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, lens) = (a.handle_for(&b), [0, 1, 256, 257, a.mtu()]);
    for len in lens {
        let mut bytes = content(len as u64, len);
        a.endpoint.post(Request::send(&to_b, &bytes[..]).data(len as u64), 0).unwrap();
        bytes.fill(0);
    }
    let mut seen = lens.map(|_| {
        b.receive(0, a.mtu());
        let (received, sent) = (b.next(), a.next());
        let len = received.data.unwrap() as usize;
        assert_holds(&received, len as u64, len);
        assert_eq!((sent.result, sent.buffer.capacity()), (Ok(()), 0));
        len
    });
    seen.sort_unstable();
    assert_eq!(seen, lens);
}

pub fn a_message_is_gathered_and_scattered(setup: Setup) {
    let rig = Rig::new(setup);
    let (a, b) = rig.pair();
    let mut cases = vec![(rig.config(), 500)];
    if setup.transport != Transport::Srd {
        cases.extend([(rig.config(), LONG), (rig.matching(), 500), (rig.matching(), LONG)]);
    }
    for (config, len) in cases {
        let (mut a, mut b) = (a.neighbour(&config), b.neighbour(&config));
        let to_b = a.handle_for(&b);
        let (from, into) = (chain(&mut a, 1, &[7, 0, len - 7]), chain(&mut b, 2, &[100, len, 5]));
        b.endpoint.receive(into, 0).unwrap();
        a.endpoint.send(&to_b, from, 0).unwrap();
        let (received, mut sent) = (b.next_beside(&mut a), a.next());
        assert_eq!((received.result, received.message_len, sent.result), (Ok(()), len, Ok(())));
        assert!(bytes_of(&received.buffer) == content(1, len));
        assert!(sent.buffer.detach().iter().map(|segment| segment.len()).eq([0, len - 7]));
    }
}

pub fn writes_and_reads_take_chains(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) =
        (rig.node(0), rig.node_with(1, Options::default(), &rig.config().unsolicited_writes()));
    let (to_b, _for_srd) = (a.handle_for(&b), b.handle_for(&a));
    let window = b.device.window(LONG + 3, Access::new().read().write()).unwrap();
    let key = window.key();
    for (number, data) in [(1, None), (2, Some(9))] {
        let write = Request::write(&to_b, chain(&mut a, number, &[1, LONG - 11, 0, 10]), key, 3);
        a.endpoint.post(data.into_iter().fold(write, Request::data), 0).unwrap();
        assert_eq!(a.next().result, Ok(()));
        let into = chain(&mut a, 0, &[LONG - 8, 8]);
        a.endpoint.post(Request::read(&to_b, into, key, 3), 0).unwrap();
        let read = a.next();
        assert_eq!((read.operation, read.result), (Operation::Read, Ok(())));
        assert!(bytes_of(&read.buffer) == content(number, LONG));
    }
    let notice = b.next();
    assert_eq!((notice.data, notice.offset, notice.message_len), (Some(9), 3, LONG));

    let too_far = Request::write(&to_b, chain(&mut a, 3, &[8, 8]), key, LONG as u64 - 8);
    a.endpoint.post(too_far, 0).unwrap();
    assert!(matches!(a.next().result, Err(Failure::OutOfBounds | Failure::RemoteAccess)));
    rig.assert_quiet([&mut a, &mut b]);
}

pub fn quiet_operations_are_counted_and_only_failures_complete(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, sent, received) = (a.handle_for(&b), Counter::new(), Counter::new());
    let mut nobody = b.address();
    nobody.index += 100;
    let to_nobody = a.device.address_handle(nobody).unwrap();
    for (id, to) in (0..).zip([&to_b, &to_nobody, &to_b]) {
        let buffer = b.buffer(8);
        b.endpoint.post(Request::receive(buffer).counted_by(&received), id).unwrap();
        a.endpoint.post(Request::send(to, b"gradient").counted_by(&sent).quiet(), id).unwrap();
    }
    assert!(
        a.completions.wait_until(PATIENCE, || sent.successes() + sent.failures() == 3).unwrap()
    );
    assert_eq!((sent.successes(), sent.failures()), (2, 1));
    let failed = a.next();
    assert_eq!((failed.id, failed.result), (1, Err(Failure::EndpointGone)));

    assert!(b.completions.wait_until(PATIENCE, || received.successes() == 2).unwrap());
    let third = b.completions.wait_until(Duration::from_millis(5), || received.successes() == 3);
    assert!(!third.unwrap());
    assert_eq!(b.completions.poll().unwrap().count(), 2);
    rig.assert_quiet([&mut a, &mut b]);
}

pub fn a_target_counts_what_peers_do(setup: Setup) {
    let rig = Rig::new(setup);
    let (writes, reads) = (Counter::new(), Counter::new());
    let config = rig.config().count_remote_writes(&writes).count_remote_reads(&reads);
    let (mut a, mut b) = (rig.node(0), rig.node_with(1, Options::default(), &config));
    let window = b.device.window(LONG, Access::new().read().write().atomic()).unwrap();
    let (to_b, key) = (a.handle_for(&b), window.key());
    let requests = [
        Request::write(&to_b, a.buffer(LONG), key, 0),
        Request::write(&to_b, b"gradient", key, 0),
        Request::atomic(&to_b, AtomicOp::Sum, &[1u32, 2], key, 8),
        Request::read(&to_b, a.buffer(LONG), key, 0),
        Request::fetch_atomic(&to_b, AtomicOp::Read, &0u64, key, 0),
    ];
    requests.into_iter().for_each(|request| a.endpoint.post(request, 0).unwrap());
    let start = rig.now();
    let counts = || (writes.successes(), reads.successes());
    assert!(b.completions.wait_until(PATIENCE, || counts() == (3, 2)).unwrap(), "{:?}", counts());
    assert!(rig.now() - start < rig.lateness(), "the counts raised no interrupt");
    (0..5).for_each(|_| assert_eq!(a.next().result, Ok(())));
    rig.assert_quiet([&mut a, &mut b]);
    assert_eq!(counts(), (3, 2));
}
