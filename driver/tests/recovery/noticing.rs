//! Each way for a card to fail, and each way for an application to be waiting.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uenic::sim::{CardFault, Fabric, When};
use uenic::{Access, Completion, Event, Failure, Offload, Options, Request};

use crate::rig::{Node, PATIENCE, Pair, SECOND, rud};

const FAULTS: [(CardFault, &str); 5] = [
    (CardFault::Crash, "halted after a panic"),
    (CardFault::Hang, "the watchdog ended it"),
    (CardFault::Stall, "heartbeat has stood still"),
    (CardFault::DmaFault, "the IOMMU refused"),
    (CardFault::Reset, "the card was reset"),
];

#[test]
fn traffic_resumes_within_a_second_of_each_fault_and_the_application_is_told() {
    for offload in [Offload::On, Offload::Off] {
        for (fault, cause) in FAULTS {
            let mut pair = Pair::with(&rud(), &Options::default().offload(offload), |_| {});
            pair.exchange();
            pair.poll_for(SECOND / 3);
            let start = pair.fabric.now();
            pair.fabric.strike(1, fault, When::Now);
            pair.until("it is recovered", |pair| pair.b.recoveries() == 1);
            pair.exchange();
            assert!(pair.fabric.now() - start < SECOND, "{fault:?}, {offload:?}");

            assert_eq!(pair.b.device.events(Duration::ZERO).unwrap(), [Event::Recovered]);
            let told = pair.b.device.last_recovery().unwrap();
            assert!(told.contains(cause), "{fault:?}: {told}");
            assert_eq!((pair.a.recoveries(), pair.a.device.last_recovery()), (0, None));
        }
    }
}

#[test]
fn each_fault_is_noticed_in_the_time_that_the_manual_gives_whenever_it_comes() {
    for (fault, _) in FAULTS {
        for delay in (200..320).step_by(17).map(Duration::from_millis) {
            let mut pair = Pair::new(&rud());
            pair.fabric.strike(1, fault, When::After(delay));
            pair.until("it is recovered", |pair| pair.b.recoveries() == 1);
            let took = pair.fabric.now() - pair.fabric.take_strikes(1)[0].time;
            let most_ms = if fault == CardFault::Stall { 550 } else { 350 };
            assert!(took < Duration::from_millis(most_ms), "{fault:?} after {delay:?}: {took:?}");
        }
    }
}

#[test]
fn an_application_that_sleeps_in_wait_is_woken_within_a_second() {
    for (fault, _) in FAULTS {
        let mut pair = Pair::new(&rud());
        pair.a.send(&pair.to_b, 1, 100);
        pair.fabric.strike(0, fault, When::After(5 * SECOND));
        assert_eq!(pair.a.next().result, Err(Failure::Interrupted));
        assert!(pair.fabric.now() < 6 * SECOND, "{fault:?}");
        pair.exchange();
    }
}

#[test]
fn an_application_that_only_waits_for_events_is_told() {
    let pair = Pair::new(&rud());
    pair.fabric.strike(0, CardFault::Stall, When::After(SECOND));
    assert_eq!(pair.a.device.events(PATIENCE).unwrap(), [Event::Recovered]);
    assert!(pair.fabric.now() < 2 * SECOND);
}

#[test]
fn with_offload_off_a_crash_is_only_lost_packets() {
    let mut pair = Pair::with(&rud(), &Options::default().offload(Offload::Off), |_| {});
    pair.b.receive(1, 1 << 20);
    pair.fabric.strike(0, CardFault::Crash, When::Dma(100));
    pair.a.send(&pair.to_b, 1, 1 << 20);
    assert_eq!(pair.a.next().result, Ok(()));
    pair.b.poll();
    assert_eq!((pair.b.received(), pair.a.recoveries()), (vec![1], 1));
}

#[test]
fn the_crash_record_outlasts_the_recovery() {
    let mut pair = Pair::new(&rud());
    pair.crash(0);
    let health = pair.a.device.manager().health().unwrap();
    assert!(health.crash().unwrap().message.starts_with(b"the simulator crashed it"));
    assert_eq!((health.stops(), health.application_failure()), (1, None));
}

#[test]
fn watching_a_healthy_card_reads_no_register_and_runs_no_command() {
    let mut pair = Pair::new(&rud());
    let cost = |node: &Node| {
        let counters = node.device.host_counters();
        (counters.register_reads, counters.submitted_cmds)
    };
    let before = cost(&pair.a);
    pair.poll_for(3 * SECOND);
    assert_eq!(pair.a.queue.wait(3 * SECOND).unwrap().len(), 0);
    pair.fabric.run_for(30 * SECOND);
    pair.poll_for(SECOND);
    assert_eq!(cost(&pair.a), before);
}

#[test]
fn without_any_interrupt_waits_commands_and_recoveries_still_end() {
    let mut pair = Pair::new(&rud());
    pair.fabric.lose_interrupts(1, u64::MAX);
    pair.b.receive(1, 100);
    pair.a.send(&pair.to_b, 1, 100);
    assert_eq!(pair.b.next().result, Ok(()));
    pair.a.poll();
    pair.crash(1);
    pair.exchange();
    assert!(pair.fabric.now() < SECOND && pair.fabric.interrupts_lost(1) > 0);
}

fn live_pair() -> (Fabric, Node, Node) {
    let fabric = Fabric::builder().live().build().unwrap();
    let [a, b] = [0, 1].map(|card| Node::new(fabric.open(card).unwrap(), &rud()));
    (fabric, a, b)
}

/// Does `disturb` once the node sleeps on its descriptor, and returns what it is woken for.
fn woken_for(node: &mut Node, disturb: impl FnOnce()) -> Completion {
    node.queue.arm().unwrap();
    disturb();
    loop {
        let (descriptor, timeout) =
            (PollFd::new(&node.queue, PollFlags::IN), Timespec::try_from(PATIENCE).unwrap());
        assert_eq!(poll(&mut [descriptor], Some(&timeout)), Ok(1), "nothing woke the sleeper");
        if let Some(completion) = node.queue.poll().unwrap().next() {
            return completion;
        }
        node.queue.arm().unwrap();
    }
}

#[test]
fn a_sleeper_on_the_descriptor_is_woken_by_a_fault_that_raises_no_interrupt() {
    let (fabric, mut a, b) = live_pair();
    let to_b = a.handle_for(&b);
    a.send(&to_b, 1, 100);
    let done = woken_for(&mut a, || fabric.strike(0, CardFault::Reset, When::Now));
    assert_eq!(done.result, Err(Failure::Interrupted));
}

#[test]
fn a_sleeper_on_the_descriptor_is_woken_although_its_interrupt_is_lost() {
    let (fabric, mut a, mut b) = live_pair();
    let to_b = a.handle_for(&b);
    b.receive(1, 100);
    fabric.lose_interrupts(1, u64::MAX);
    assert_eq!(woken_for(&mut b, || a.send(&to_b, 1, 100)).result, Ok(()));
}

#[test]
fn a_card_is_recovered_while_its_application_never_calls_the_driver() {
    let (fabric, mut a, b) = live_pair();
    let (to_b, window) = (a.handle_for(&b), b.device.window(8, Access::new().write()).unwrap());
    fabric.crash(1);
    let start = Instant::now();
    while b.recoveries() == 0 {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
    a.endpoint.post(Request::write(&to_b, b"gradient", window.key(), 0), 0).unwrap();
    assert_eq!(a.next().result, Ok(()));
    let mut bytes = [0; 8];
    window.read(0, &mut bytes).unwrap();
    assert_eq!(&bytes, b"gradient");
}
