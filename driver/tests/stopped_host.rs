//! A card serves peers by itself, while the process that owns it is stopped.
#![cfg(feature = "sim")]

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use uenic::sim::{Fabric, Faults};
use uenic::{Access, AtomicOp, Device, EndpointConfig, RemoteKey, Request, Transport};

const TEST: &str = "a_stopped_host_still_serves_and_its_full_queue_pushes_back";
const SOCKET_VARIABLE: &str = "UENIC_TEST_STOPPED_SOCKET";
const PATIENCE: Duration = Duration::from_secs(60);
const KEY: u32 = 9;
const WINDOW_BYTES: usize = 200_000;
const QUEUE_DEPTH: u64 = 8;
const NOTICES: u64 = 40;

/// Ends the child also when the test fails.
struct Host(Child);

impl Drop for Host {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Says its address, and after a byte of input, the data of the notices that it gets.
fn be_the_host(socket: &str) {
    let device = Device::open(&format!("vfio-user:{socket}")).unwrap();
    let mut queue = device.completion_queue(QUEUE_DEPTH as usize).unwrap();
    let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let _window =
        device.window(WINDOW_BYTES, Access::new().read().write().atomic().key(KEY)).unwrap();
    eprintln!("{}", endpoint.address());
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    let mut next = || queue.wait(PATIENCE).unwrap().next().unwrap().data.unwrap();
    let mut told = [(); NOTICES as usize].map(|()| next());
    told.sort_unstable();
    eprintln!("{told:?}");
}

#[test]
fn a_stopped_host_still_serves_and_its_full_queue_pushes_back() {
    if let Ok(socket) = env::var(SOCKET_VARIABLE) {
        return be_the_host(&socket);
    }
    let (folder, key) = (tempfile::tempdir().unwrap(), RemoteKey(KEY.into()));
    let faults = Faults::new().loss(0.10).duplicate(0.05).reorder(0.10);
    let fabric = Fabric::builder().seed(1).faults(faults).live().build().unwrap();
    let socket = folder.path().join("card0.sock");
    let _server = fabric.serve(0, &socket).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", TEST, "--nocapture"]).env(SOCKET_VARIABLE, &socket);
    let mut host = Host(
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap(),
    );
    let mut lines = BufReader::new(host.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let (address, pid) = (lines.next().unwrap().parse().unwrap(), Pid::from_child(&host.0));
    kill_process(pid, Signal::STOP).unwrap();
    assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());

    let device = fabric.open(1).unwrap();
    let mut queue = device.completion_queue(64).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let to = device.address_handle(address).unwrap();
    let mut next =
        |timeout| queue.wait(timeout).unwrap().next().inspect(|it| assert_eq!(it.result, Ok(())));
    let bytes: Vec<u8> = (0..WINDOW_BYTES - 8).map(|nth| (nth % 251) as u8).collect();
    endpoint.post(Request::write(&to, &bytes[..], key, 8), 0).unwrap();
    next(PATIENCE).unwrap();
    endpoint.post(Request::read(&to, device.buffer(bytes.len()).unwrap(), key, 8), 0).unwrap();
    assert!(next(PATIENCE).unwrap().buffer[..] == bytes);
    for value in 0..100u64 {
        endpoint.post(Request::fetch_atomic(&to, AtomicOp::Sum, &1u64, key, 0), 0).unwrap();
        assert_eq!(next(PATIENCE).unwrap().fetched(), Some(value));
    }

    for number in 0..NOTICES {
        endpoint.post(Request::write(&to, b"news", key, 8).data(number), number).unwrap();
    }
    (0..QUEUE_DEPTH).for_each(|_| drop(next(PATIENCE).unwrap()));
    while device.counters().unwrap().rnr_retries < 3 * NOTICES {
        assert!(next(Duration::ZERO).is_none(), "a notice had no place, and was accepted");
        thread::sleep(Duration::from_millis(5));
    }
    kill_process(pid, Signal::CONT).unwrap();
    drop(host.0.stdin.take());
    (QUEUE_DEPTH..NOTICES).for_each(|_| drop(next(PATIENCE).unwrap()));
    assert_eq!(lines.next().unwrap(), format!("{:?}", Vec::from_iter(0..NOTICES)));
}
