//! Crashes while other threads post, poll, and make and drop objects.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use uenic::sim::Fabric;
use uenic::{Failure, Operation, Request};

use crate::rig::{Node, PATIENCE, rud};

const IN_FLIGHT: u64 = 8;

fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE);
        thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn each_message_ends_once_and_none_comes_twice() {
    let fabric = Fabric::builder().cards(1).live().build().unwrap();
    let device = fabric.open(0).unwrap();
    let (Node { mut endpoint, mut queue, .. }, mut target) =
        (Node::new(device.clone(), &rud()), Node::new(device.clone(), &rud()));
    let to = device.address_handle(target.endpoint.address()).unwrap();
    (0..IN_FLIGHT).for_each(|id| target.receive(id, 8));
    let [posted, ended, succeeded] = [(); 3].map(|()| AtomicU64::new(0));
    let [is_posting, is_polling] = [(); 2].map(|()| AtomicBool::new(true));
    let (mut results, mut received) = (Vec::new(), Vec::new());
    let glance = Duration::from_millis(10);

    thread::scope(|scope| {
        let poster = scope.spawn(|| {
            while is_posting.load(SeqCst) {
                let number = posted.fetch_add(1, SeqCst);
                endpoint.post(Request::send(&to, &number.to_le_bytes()), number).unwrap();
                until(|| number < ended.load(SeqCst) + IN_FLIGHT);
            }
        });
        scope.spawn(|| {
            while is_polling.load(SeqCst) {
                for done in queue.wait(glance).unwrap() {
                    results.push((done.id, done.result));
                    succeeded.fetch_add(done.result.is_ok().into(), SeqCst);
                    ended.fetch_add(1, SeqCst);
                }
            }
        });
        scope.spawn(|| {
            loop {
                let is_last = !is_polling.load(SeqCst);
                let count = received.len();
                for done in target.queue.wait(glance).unwrap() {
                    assert_eq!((done.operation, done.result), (Operation::Receive, Ok(())));
                    received.push(u64::from_le_bytes(done.buffer[..].try_into().unwrap()));
                    target.endpoint.receive(done.buffer, 0).unwrap();
                }
                if is_last && received.len() == count {
                    return;
                }
            }
        });
        scope.spawn(|| {
            while is_posting.load(SeqCst) {
                Node::new(device.clone(), &rud()).receive(0, 8);
                thread::sleep(Duration::from_millis(1));
            }
        });

        // In a thread, so that the others are stopped also if it fails.
        let crashes = scope.spawn(|| {
            for crashes in 0..=3 {
                until(|| device.host_counters().recoveries == crashes);
                let before = succeeded.load(SeqCst);
                until(|| succeeded.load(SeqCst) > before + 100);
                if crashes < 3 {
                    fabric.crash(0);
                }
            }
        });
        let crashes = crashes.join();
        is_posting.store(false, SeqCst);
        let poster = poster.join();
        let drained = scope.spawn(|| until(|| ended.load(SeqCst) == posted.load(SeqCst))).join();
        is_polling.store(false, SeqCst);
        crashes.and(poster).and(drained).unwrap();
    });

    results.sort_unstable_by_key(|&(id, _)| id);
    assert!(results.iter().map(|&(id, _)| id).eq(0..posted.into_inner()));
    let numbers: BTreeSet<_> = received.iter().collect();
    assert_eq!(numbers.len(), received.len());
    for (id, result) in results {
        assert!(
            result.map_or_else(|it| it.outcome_is_unknown(), |()| numbers.contains(&id)),
            "{id}"
        );
    }
}

#[test]
fn what_is_posted_after_an_interruption_on_another_queue_succeeds() {
    let fabric = Fabric::builder().cards(1).live().build().unwrap();
    let device = fabric.open(0).unwrap();
    let mut nodes: Vec<_> = (0..16).map(|_| Node::new(device.clone(), &rud())).collect();
    let [first, .., last] = &mut nodes[..] else { unreachable!() };
    let (to_first, to_last) = (last.handle_for(first), first.handle_for(last));
    for round in 0..3 {
        last.receive(round, 8);
        let message = last.message(round, 8);
        // It waits for a receive that never comes.
        first.send(&to_first, round, 8);
        fabric.crash(0);
        // It polls so seldom that the driver's own thread mostly does the recovering.
        until(|| {
            first.poll();
            !first.done.is_empty()
        });
        last.endpoint.send(&to_last, message, round).unwrap();
        assert_eq!(first.done.pop().unwrap().result, Err(Failure::Interrupted));
        assert_eq!([last.next().result, last.next().result], [Ok(()); 2]);
    }
}
