//! The ways to sleep until there is a completion.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use tokio::io::unix::AsyncFd;
use uenic::{AddressHandle, Completion, CompletionQueue, Device, Failure, Operation};

use crate::node::{Node, next, number_of};
use crate::rig::{PATIENCE, Rig, Setup};

/// `wait` looks again every second, which would hide a lost wake-up from a longer limit.
const PROMPTLY: Duration = Duration::from_millis(950);

/// Moves the message's arrival across the moment of going to sleep, in steps shorter than a DMA.
pub fn wait_sees_a_message_that_lands_after_the_last_poll(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    for number in 0..200 {
        b.receive(number, 8);
        assert_eq!(b.completions.poll().unwrap().len(), 0);
        a.send(&to_b, number, 8);
        rig.pause(Duration::from_nanos(100 * number));

        let asleep = b.device.now();
        b.expect_message(number, 8);
        let slept = b.device.now() - asleep;
        assert!(slept < PROMPTLY.min(rig.lateness()), "message {number} woke it after {slept:?}");
        a.expect_sent(number);
    }
}

pub fn wait_returns_nothing_at_its_timeout(setup: Setup) {
    let rig = Rig::new(setup);
    let mut a = rig.node(0);
    a.receive(0, 8);
    let (start, timeout) = (a.device.now(), Duration::from_millis(30));
    assert_eq!(a.completions.wait(timeout).unwrap().len(), 0);
    assert!((timeout..timeout + rig.lateness()).contains(&(a.device.now() - start)));
}

pub fn the_descriptor_shows_a_message_that_lands_after_the_last_poll(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    epoll::add(&poller, &b.completions, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
        .unwrap();
    let becomes_readable = |within: Duration| {
        let mut events = Vec::with_capacity(1);
        let timeout = Timespec::try_from(within).unwrap();
        epoll::wait(&poller, rustix::buffer::spare_capacity(&mut events), Some(&timeout)) == Ok(1)
    };

    for number in 0..60 {
        b.receive(number, 8);
        assert_eq!(b.completions.poll().unwrap().len(), 0);
        // The message lands before the arming, at about the same time, or after it.
        let (lands_first, is_armed_first) = (number % 3 == 0, number % 3 == 2);
        if is_armed_first {
            b.completions.arm().unwrap();
        }
        a.send(&to_b, number, 8);
        if lands_first {
            a.expect_sent(number);
        }
        if !is_armed_first {
            b.completions.arm().unwrap();
        }
        let completion = loop {
            assert!(becomes_readable(PATIENCE), "message {number} woke nobody");
            match b.completions.poll().unwrap().next() {
                Some(completion) => break completion,
                None => b.completions.arm().unwrap(),
            }
        };
        assert_eq!(number_of(&completion.buffer), number);
        if !lands_first {
            a.expect_sent(number);
        }
    }
    // A descriptor that is always readable would have passed so far.
    rig.until("the descriptor is quiet", || {
        b.completions.arm().unwrap();
        !becomes_readable(Duration::from_millis(10))
    });
}

pub fn tokio_tasks_play_ping_pong(setup: Setup) {
    const ROUNDS: u64 = 50;

    async fn next(queue: &mut AsyncFd<CompletionQueue>) -> Completion {
        loop {
            if let Some(completion) = queue.get_mut().poll().unwrap().next() {
                return completion;
            }
            queue.get_mut().arm().unwrap();
            queue.readable().await.unwrap().clear_ready();
        }
    }

    /// Answers each number with the next, and returns those that it got.
    async fn play(mut node: Node, peer: AddressHandle, serves: bool) -> (Vec<u64>, Device) {
        (0..ROUNDS).for_each(|id| node.receive(id, 8));
        let numbers = (0..ROUNDS).map(|round| 2 * round + u64::from(!serves));
        let mut balls =
            numbers.map(|number| node.message(number, 8)).collect::<Vec<_>>().into_iter();
        if serves {
            node.endpoint.send(&peer, balls.next().unwrap(), 0).unwrap();
        }
        #[allow(deprecated, reason = "its successor is unsafe; a queue keeps its one descriptor")]
        let (mut queue, mut got) = (AsyncFd::new(node.completions).unwrap(), Vec::new());
        for _ in 0..2 * ROUNDS {
            let completion = next(&mut queue).await;
            assert_eq!(completion.result, Ok(()));
            if completion.operation == Operation::Receive {
                got.push(number_of(&completion.buffer));
                if let Some(ball) = balls.next() {
                    node.endpoint.send(&peer, ball, 0).unwrap();
                }
            }
        }
        // Closing a device blocks, so it is left until both have finished.
        (got, node.device)
    }

    let rig = Rig::new(setup);
    let (a, b) = rig.pair();
    let (to_b, to_a) = (a.handle_for(&b), b.handle_for(&a));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let game = async { tokio::join!(play(a, to_b, true), play(b, to_a, false)) };
    let ((odd, _), (even, _)) =
        runtime.block_on(async { tokio::time::timeout(PATIENCE, game).await }).unwrap();
    assert!(even.into_iter().eq((0..2 * ROUNDS).step_by(2)));
    assert!(odd.into_iter().eq((1..2 * ROUNDS).step_by(2)));
}

/// One thread posts, another collects those completions, and a third receives.
pub fn queues_work_on_other_threads(setup: Setup) {
    const MESSAGES: u64 = 500;
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    let messages: Vec<_> = (0..MESSAGES).map(|number| a.message(number, 64)).collect();
    let (mut endpoint, mut completions) = (a.endpoint, a.completions);

    let poster = thread::spawn(move || {
        for (id, message) in (0..).zip(messages) {
            endpoint.send(&to_b, message, id).unwrap();
        }
        (endpoint, to_b)
    });
    let collector = thread::spawn(move || {
        let sent = (0..MESSAGES).map(|_| next(&mut completions));
        sent.map(|sent| sent.result.map(|()| sent.id).unwrap()).collect::<Vec<_>>()
    });
    let receiver = thread::spawn(move || {
        (0..MESSAGES).for_each(|id| b.receive(id, 64));
        (0..MESSAGES).map(|_| number_of(&b.next().buffer)).collect::<Vec<_>>()
    });
    for thread in [collector, receiver] {
        let mut numbers = thread.join().unwrap();
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..MESSAGES));
    }
    poster.join().unwrap();
}

pub fn dropping_an_endpoint_wakes_a_thread_that_waits(setup: Setup) {
    let rig = Rig::new(setup);
    let mut a = rig.node(0);
    a.receive(5, 8);
    let (mut completions, (report, reports)) = (a.completions, mpsc::channel());
    let waiter = thread::spawn(move || report.send(next(&mut completions)).unwrap());
    rig.pause(Duration::from_millis(10));
    drop(a.endpoint);

    let completion = reports.recv_timeout(PROMPTLY).unwrap();
    assert_eq!((completion.id, completion.result), (5, Err(Failure::Flushed)));
    waiter.join().unwrap();
}

/// The card dies while the application is busy, so whatever it raised has gone by the next `arm`.
pub fn the_descriptor_shows_a_card_that_died_after_the_last_poll(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    a.deliver(&mut b, 1, 8);
    b.receive(2, 8);
    rig.kill(1);

    let completion = loop {
        b.completions.arm().unwrap();
        let descriptor = PollFd::new(&b.completions, PollFlags::IN);
        let timeout = Timespec::try_from(PATIENCE).unwrap();
        assert_eq!(poll(&mut [descriptor], Some(&timeout)), Ok(1), "nothing woke the sleeper");
        if let Some(completion) = b.completions.poll().unwrap().next() {
            break completion;
        }
    };
    assert_eq!((completion.id, completion.result), (2, Err(Failure::DeviceFailed)));
}
