//! Tenants that are killed, and tenants whose broker is.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use oorandom::Rand32;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Gid, Uid};
use uenic::manage::Manager;
use uenic::policy::{Admin, Resource};
use uenic::{Access, Device, EndpointConfig, Error, Failure, Matching, Request, Transport};

use crate::{PATIENCE, device_name, next, open, service};

/// A victim prints a line as it begins each of these.
const STAGES: [&str; 7] = ["open", "queue", "endpoints", "memory", "post", "traffic", "drop"];

/// Goes round a tenant's whole life until it is killed.
pub fn victim(peer: IpAddr) {
    loop {
        let mut stages = STAGES.iter();
        let mut begin = || println!("{}", stages.next().unwrap());
        begin();
        let device = open();
        begin();
        let mut queue = device.completion_queue(64).unwrap();
        begin();
        let config = EndpointConfig::new(Transport::Rud).depth(16, 16);
        let matching = Matching::default().overflow_buffers(4).eager_limit(1024);
        let mut direct = device.endpoint(&queue, &config).unwrap();
        let mut matched = device.endpoint(&queue, &config.matching(matching)).unwrap();
        begin();
        let window = device.window(1 << 16, Access::new().read().write()).unwrap();
        let mut buffers = device.buffers(6, 1 << 16).unwrap();
        let mut buffer = || buffers.pop().unwrap();
        let to = [direct.address(), matched.address(), service(peer, 1)];
        let to = to.map(|address| device.address_handle(address).unwrap());
        begin();
        direct.receive(buffer(), 0).unwrap();
        matched.receive(buffer(), 0).unwrap();
        matched.send(&to[1], buffer(), 0).unwrap();
        direct.post(Request::write(&to[0], buffer(), window.key(), 0), 0).unwrap();
        direct.post(Request::read(&to[0], buffer(), window.key(), 0), 0).unwrap();
        direct.send(&to[2], buffer(), 0).unwrap();
        begin();
        (0..3).for_each(|_| drop(next(&mut queue)));
        begin();
    }
}

/// The broker's descriptors, shared mappings and threads.
fn footprint(broker: u32) -> [usize; 3] {
    let count = |folder| fs::read_dir(format!("/proc/{broker}/{folder}")).unwrap().count();
    let mappings = fs::read_to_string(format!("/proc/{broker}/maps")).unwrap();
    [count("fd"), mappings.matches("/memfd:").count(), count("task")]
}

#[track_caller]
pub fn until_none(what: &str, mut left: impl FnMut() -> Option<String>) {
    let start = Instant::now();
    while let Some(left) = left() {
        assert!(start.elapsed() < PATIENCE, "{what}: {left}");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Kills victims, each a moment after it has begun one of its stages.
pub fn reap(kills: usize, user: u32, broker: u32, peer: &str) {
    let (admin, manager) =
        (Admin::open(&device_name()).unwrap(), Manager::open(&device_name()).unwrap());
    let (usage, mut random) = (manager.usage().unwrap(), Rand32::new(1));
    // The threads of the commands that made the jobs may still be ending.
    thread::sleep(Duration::from_millis(200));
    let before = footprint(broker);
    let held = || {
        let groups = admin.limits().unwrap().groups.into_iter();
        let mut meters = groups.flat_map(|group| group.meters);
        meters.find(|(_, meter)| meter.current > 0).map(|it| format!("{it:?}"))
    };
    for kill in 0..kills {
        let mut victim = Command::new(std::env::current_exe().unwrap());
        victim.args(["victim", peer]).uid(user).gid(user).stdout(Stdio::piped());
        let mut victim = victim.spawn().unwrap();
        let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
        let stage = kill % STAGES.len();
        assert_eq!(lines.nth(stage).unwrap().unwrap(), STAGES[stage]);
        thread::sleep(Duration::from_micros(random.rand_range(0..1500).into()));
        victim.kill().unwrap();
        assert_eq!(victim.wait().unwrap().signal(), Some(libc::SIGKILL));

        until_none("a count stays", || held());
        until_none("the broker keeps something", || {
            let now = footprint(broker);
            now.iter()
                .zip(before)
                .any(|(&now, before)| now > before)
                .then(|| format!("{now:?}, from {before:?}"))
        });
    }
    // The firmware closes these once they have been idle for a while.
    until_none("a context stays", || {
        let open = manager.contexts().unwrap();
        (open.initiators.len() + open.targets.len() > 0).then(|| format!("{open:?}"))
    });
    assert!(manager.counters().unwrap().contexts_opened > 0, "the victims sent nothing");
    assert_eq!(manager.usage().unwrap(), usage);
    let root = admin.limits().unwrap().groups.remove(0);
    assert!(root.meters[&Resource::Endpoints].peak >= 2, "the victims made nothing: {root:?}");
    println!(
        "{kills} kills; descriptors, shared mappings and threads: {before:?}, then {:?}",
        footprint(broker)
    );
}

/// Waits for a receive that never gets a message, and prints the error that ends that.
pub fn waiter(way: &str) {
    let device = open();
    let mut queue = device.completion_queue(1).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    endpoint.receive(device.buffer(8).unwrap(), 0).unwrap();
    println!("waiting");
    let done = loop {
        match way {
            "wait" => break queue.wait(Duration::MAX).unwrap().next().unwrap(),
            "events" => drop(device.events(Duration::MAX).unwrap_err()),
            "poll" => thread::sleep(Duration::from_millis(1)),
            _ => {
                queue.arm().unwrap();
                rustix::event::poll(&mut [PollFd::new(&queue, PollFlags::IN)], None).unwrap();
            }
        }
        if let Some(done) = queue.poll().unwrap().next() {
            break done;
        }
    };
    assert_eq!((done.result, done.buffer.capacity()), (Err(Failure::DeviceFailed), 8));
    assert!(matches!(device.buffer(8), Err(Error::DeviceFailed(_))));
    println!("{}", queue.poll().unwrap_err());
}

/// Becomes a user who has only an inherited descriptor, and uses that under two brokers in turn.
pub fn heir(user: u32) {
    let (uid, gid) = (Uid::from_raw(user), Gid::from_raw(user));
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
    rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
    let device = open();
    assert!(matches!(Device::open(&device.info().name), Err(Error::Forbidden { .. })));
    println!("opened job {}", device.info().job);
    device.events(Duration::MAX).unwrap_err();
    until_none("the job is not back", || match Device::open(&device_name()) {
        Ok(device) => {
            println!("opened job {} again", device.info().job);
            None
        }
        Err(error) => Some(error.to_string()),
    });
}
