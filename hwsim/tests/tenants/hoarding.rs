//! A tenant that sits on all that it can get, or wastes the card's time, beside one that works.

use std::net::IpAddr;

use uenic_firmware::iface::admin::{self, AdminStatus, EndpointState, Hold, Service};
use uenic_firmware::iface::queue::{Descriptor, MAX_DEPTH_LOG2, Operation};
use uenic_firmware::iface::{Handle, Status};
use uenic_firmware::wire::ses::{AtomicOpcode, DataType};
use zerocopy::FromZeros;

use crate::rig::{Build, FAR, MICROSECOND, MILLISECOND, NEAR, Rig, THIRD};

/// Job 1 on `NEAR` and on `FAR`, which misbehaves, and job 2 beside it.
struct Scene {
    rig: Rig,
    hog: usize,
    accomplice: usize,
    neighbours: (usize, usize),
}

impl Scene {
    fn new(build: Build, services: &[Service]) -> Self {
        let mut rig = Rig::new(build);
        let [hog, accomplice] = [NEAR, FAR].map(|card| rig.spawn(card, (1, 1), services));
        let neighbours = [NEAR, FAR].map(|card| rig.spawn(card, (2, 1), &[Service::Rud])).into();
        Self { rig, hog, accomplice, neighbours }
    }

    fn flood(&mut self, index: usize, to: Handle, count: usize) {
        let entries = self.rig.processes[self.hog].entries(Operation::Send, to, 64);
        self.rig.post(self.hog, index, &entries.repeat(count));
    }

    /// The Gb/s of a neighbour that starts only now, while `mischief` is done every `period_ns`.
    fn neighbours_rate(&mut self, period_ns: u64, mut mischief: impl FnMut(&mut Self)) -> f64 {
        self.rig.stream(self.neighbours, 0, Operation::Send, 16 << 10);
        let start_ns = self.rig.world.now_ns();
        while self.rig.world.now_ns() < start_ns + 3 * MILLISECOND {
            mischief(self);
            self.rig.pass(period_ns);
        }
        let neighbour = &self.rig.processes[self.neighbours.0];
        assert_eq!(neighbour.statuses, []);
        8.0 * neighbour.streamed_bytes as f64 / (self.rig.world.now_ns() - start_ns) as f64
    }
}

fn nobody(nth: usize) -> IpAddr {
    [192, 0, 2, 100 + nth as u8].into()
}

fn retries_for_ever(build: Build) -> f64 {
    let mut scene = Scene::new(build, &[Service::Rud, Service::Srd, Service::Rod].repeat(2));
    for index in 0..6 {
        let to = scene.rig.address(scene.hog, scene.accomplice, index);
        scene.flood(index, to, 2000);
    }
    scene.rig.pass(2 * MILLISECOND);
    assert!(scene.rig.counters(NEAR).rnr_retries > 0);
    scene.neighbours_rate(MILLISECOND, |_| {})
}

/// Its peer answers at first, so that whole windows go out to it.
fn sends_to_the_dead_and_cancels(build: Build) -> f64 {
    let mut scene = Scene::new(build, &[Service::Rod; 6]);
    let (rig, hog) = (&mut scene.rig, scene.hog);
    let dead = rig.spawn(THIRD, (1, 1), &[Service::Rod]);
    rig.keep_receiving(dead, 0);
    let to = rig.address(hog, dead, 0);
    assert_eq!(rig.attempt(hog, Operation::Send, to), [Status::Ok]);
    let silent = rig.world.ip(THIRD);
    rig.world.drop_if(|packet| packet.from() == Some(THIRD.0));
    for round in 0..60 {
        let to = scene.rig.address_of(hog, silent, (1, round));
        (0..6).for_each(|index| scene.flood(index, to, 30));
        scene.rig.pass(200 * MICROSECOND);
        scene.rig.run(NEAR, &admin::DestroyAddressHandle { handle: to });
    }
    assert!(scene.rig.report(NEAR, 1).messages > 0);
    scene.neighbours_rate(MILLISECOND, |_| {})
}

fn wants_every_context(build: Build) -> f64 {
    let mut scene = Scene::new(build, &[Service::Rod; 7]);
    for nth in 0..60 {
        let to = scene.rig.address_of(scene.hog, nobody(nth), (1, 0));
        (0..7).for_each(|index| scene.flood(index, to, 1));
    }
    scene.rig.pass(2 * MILLISECOND);
    let (held, all) =
        (scene.rig.report(NEAR, 1).contexts.get(), scene.rig.limits(NEAR).contexts.get());
    assert!((all / 2..=2 * all / 3 + 1).contains(&held), "{held} of {all}");
    let rate = scene.neighbours_rate(MILLISECOND, |_| {});
    // Its context has not been made to give way.
    assert_eq!(scene.rig.counters(FAR).contexts_opened, 1);
    rate
}

/// Messages come for a receive queue that never runs out of bad descriptors, and all the send
/// queues on that card are full of them too.
fn posts_garbage_for_ever(build: Build) -> f64 {
    let mut scene = Scene::new(build, &[Service::Uud]);
    (0..5).for_each(|_| scene.rig.add_endpoint(scene.accomplice, Service::Uud, 0, MAX_DEPTH_LOG2));
    let to = scene.rig.address(scene.hog, scene.accomplice, 1);
    let Rig { processes, world, .. } = &mut scene.rig;
    processes[scene.accomplice].is_polling = false;
    for endpoint in &mut processes[scene.accomplice].endpoints[1..] {
        for ring in [&mut endpoint.sends, &mut endpoint.receives] {
            ring.index = 1 << MAX_DEPTH_LOG2;
            ring.publish(FAR, world);
        }
    }
    scene.neighbours_rate(20 * MICROSECOND, |scene| scene.flood(0, to, 1))
}

fn rings_for_ever(build: Build) -> f64 {
    let mut scene = Scene::new(build, &[Service::Rud]);
    let to = scene.rig.address(scene.hog, scene.accomplice, 0);
    scene.flood(0, to, 1);
    let bell = scene.rig.processes[scene.accomplice].endpoints[0].receives.bell;
    scene.neighbours_rate(MICROSECOND / 4, |scene| scene.rig.ring(FAR, bell))
}

/// It never reads its completion queue, whose room for notices is soon gone.
fn leaves_its_notices(build: Build) -> f64 {
    let mut scene = Scene::new(build, &[Service::Rud]);
    let to = scene.rig.address(scene.hog, scene.accomplice, 0);
    scene.rig.processes[scene.accomplice].is_polling = false;
    let mut write = scene.rig.processes[scene.hog].entries(Operation::Write, to, 64);
    write[1] = Descriptor { flags: 0b10, ..write[1] };
    scene.rig.post(scene.hog, 0, &write.repeat(1000));
    let rate = scene.neighbours_rate(MILLISECOND, |_| {});
    assert_eq!(scene.rig.processes[scene.hog].statuses, [Status::Ok; 4]);
    rate
}

fn floods_an_empty_queue(build: Build) -> f64 {
    let mut scene = Scene::new(build, &[Service::Uud]);
    let to = scene.rig.address(scene.hog, scene.accomplice, 0);
    let entries = scene.rig.processes[scene.hog].entries(Operation::Send, to, 1024);
    scene.rig.keep_posted((scene.hog, 0), entries, 500);
    scene.neighbours_rate(MILLISECOND, |_| {})
}

fn floods_with_atomics(build: Build, len_bytes: u32) -> f64 {
    let mut scene = Scene::new(build, &[Service::Rud]);
    let to = scene.rig.address(scene.hog, scene.accomplice, 0);
    let mut sum = scene.rig.processes[scene.hog].entries(Operation::Atomic, to, len_bytes);
    (sum[1].atomic, sum[1].data_type) = (AtomicOpcode::SUM.0, DataType::U64.0);
    scene.rig.keep_posted((scene.hog, 0), sum, 500);
    let rate = scene.neighbours_rate(MILLISECOND, |_| {});
    assert!(scene.rig.processes[scene.hog].streamed_bytes > 0);
    rate
}

fn assert_neighbour_goes_on(build: Build, least_part: f64) {
    let alone = Scene::new(build, &[]).neighbours_rate(MILLISECOND, |_| {});
    let mut slowed = Vec::new();
    for (name, mischief) in [
        ("retries for ever", retries_for_ever as fn(Build) -> f64),
        ("sends to the dead, and cancels", sends_to_the_dead_and_cancels),
        ("wants every context", wants_every_context),
        ("posts garbage for ever", posts_garbage_for_ever),
        ("rings for ever", rings_for_ever),
        ("leaves its notices", leaves_its_notices),
        ("floods an empty queue", floods_an_empty_queue),
        ("floods with short atomics", |build| floods_with_atomics(build, 8)),
        ("floods with long atomics", |build| floods_with_atomics(build, 4096)),
    ] {
        let part = mischief(build) / alone;
        println!("neighbour: {:.1} {alone:.1} {build:?}: {name}", 100.0 * part);
        slowed.extend((part < least_part).then_some((name, part)));
    }
    assert_eq!(slowed, []);
}

#[test]
fn a_neighbour_goes_on_whatever_a_tenant_does() {
    assert_neighbour_goes_on(Build::Native, 0.4);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn so_it_does_on_the_image() {
    // A core's time is not shared out by job, and a flood of slow operations takes most of it.
    assert_neighbour_goes_on(Build::Image(256), 0.01);
}

#[test]
fn a_job_at_its_limit_of_contexts_takes_turns_within_it() {
    let mut scene = Scene::new(Build::Native, &[Service::Rod; 6]);
    scene.rig.set_job(NEAR, 1, 2);
    for index in 0..6 {
        scene.rig.keep_receiving(scene.accomplice, index);
        let to = scene.rig.address(scene.hog, scene.accomplice, index);
        scene.flood(index, to, 50);
    }
    assert!(scene.neighbours_rate(MILLISECOND, |_| {}) > 90.0);
    assert_eq!(scene.rig.processes[scene.hog].statuses, [Status::Ok; 300]);
    let (limited, free) = (scene.rig.report(NEAR, 1), scene.rig.report(NEAR, 2));
    assert!(limited.peak_contexts == 2 && limited.context_refusals > 0, "{limited:?}");
    assert!(free.peak_contexts == 1 && free.context_refusals == 0, "{free:?}");
}

#[test]
fn a_job_that_keeps_changing_contexts_does_not_put_off_anothers_turns() {
    let Scene { mut rig, hog, accomplice, neighbours } =
        Scene::new(Build::Native, &[Service::Rod; 2]);
    [1, 2].into_iter().for_each(|job| rig.set_job(NEAR, job, 1));
    for index in 0..2 {
        rig.keep_receiving(accomplice, index);
        let to = rig.address(hog, accomplice, index);
        rig.keep_posted((hog, index), rig.processes[hog].entries(Operation::Send, to, 64), 1);
    }
    rig.stream(neighbours, 0, Operation::Send, 64 << 10);
    let to = rig.address(neighbours.0, neighbours.1, 0);
    // A short message needs a context of its own.
    rig.post(neighbours.0, 0, &rig.processes[neighbours.0].entries(Operation::Send, to, 64));
    rig.pass(5 * MILLISECOND);
    assert!(rig.report(NEAR, 1).context_refusals > 20);
    assert_eq!(rig.processes[neighbours.0].statuses, [Status::Ok]);
}

#[test]
fn a_job_that_may_have_no_context_is_told_at_once_and_a_higher_limit_helps_what_waits() {
    let Scene { mut rig, hog, accomplice, .. } = Scene::new(Build::Native, &[Service::Rud]);
    let (to, dead) = (rig.address(hog, accomplice, 0), rig.address_of(hog, nobody(0), (1, 0)));
    rig.keep_receiving(accomplice, 0);
    rig.set_job(NEAR, 1, 0);
    assert_eq!(rig.attempt(hog, Operation::Send, to), [Status::NoContext]);
    rig.set_job(NEAR, 1, 1);
    assert_eq!([dead, to].map(|to| rig.attempt(hog, Operation::Send, to)), [[], []]);
    rig.set_job(NEAR, 1, 2);
    rig.pass(MILLISECOND);
    assert_eq!(rig.processes[hog].statuses, [Status::Ok]);
    assert_eq!(rig.report(NEAR, 1).context_refusals, 2);
}

#[test]
fn a_queue_that_has_rested_goes_on_where_it_was() {
    let Scene { mut rig, hog, accomplice, .. } = Scene::new(Build::Native, &[Service::Rud]);
    let to = rig.address(hog, accomplice, 0);
    let bad = Descriptor { operation: Operation::Receive as u8, ..FromZeros::new_zeroed() };
    rig.post(accomplice, 0, &[bad; 40]);
    rig.keep_receiving(accomplice, 0);
    let good = rig.processes[hog].entries(Operation::Send, to, 64);
    let statuses = rig.try_entries(hog, &[&[Descriptor::new_zeroed(); 70], &good[..]].concat());
    assert_eq!(statuses, [&[Status::UnsupportedOperation; 70][..], &[Status::Ok]].concat());
    assert_eq!(rig.processes[accomplice].statuses, [Status::InvalidRegion; 40]);

    rig.modify(NEAR, rig.processes[hog].endpoints[0].handle, EndpointState::Error);
    assert_eq!(rig.try_entries(hog, &good.repeat(100)), [Status::Flushed; 100]);
}

#[test]
fn a_job_cannot_hold_back_so_many_senders_that_another_can_hold_none() {
    let Scene { mut rig, hog, neighbours, .. } = Scene::new(Build::Native, &[Service::Rud]);
    let counts = [hog, neighbours.0].map(|process| {
        let (handle, hold) =
            (rig.processes[process].endpoints[0].handle, (Hold::All as u16).into());
        let command =
            |pid: u16| admin::HoldBack { handle, hold, pid: pid.into(), ..FromZeros::new_zeroed() };
        (0..2000).find(|&pid| rig.ask(NEAR, &command(pid)) == Err(AdminStatus::NoResources))
    });
    assert_eq!(counts, [Some(683), Some(228)]);
}
