//! Owning, losing and failing to reach a card over vfio-user.
#![cfg(feature = "sim")]

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use uenic::sim::Fabric;
use uenic::{Backend, Device, EndpointConfig, Error, Operation, Transport};

const PATIENCE: Duration = Duration::from_secs(60);

struct Bench {
    fabric: Fabric,
    socket: PathBuf,
    folder: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let fabric = Fabric::builder().cards(2).live().build().unwrap();
        Self { fabric, socket: folder.path().join("card0.sock"), folder }
    }
}

fn open(socket: &Path) -> uenic::Result<Device> {
    Device::open(&format!("vfio-user:{}", socket.display()))
}

#[track_caller]
fn refusal<T>(result: uenic::Result<T>, words: &str) -> Error {
    let error = result.err().expect("it should have been refused");
    assert!(error.to_string().contains(words), "{error}");
    error
}

/// Sends a message of many packets from one device to another, and checks it.
fn assert_delivers(from: &Device, to: &Device) {
    let message: Vec<u8> = (0..100_000u32).map(|i| (i % 251) as u8).collect();
    let config = EndpointConfig::new(Transport::Rud);
    let (mut sent, mut received) =
        (from.completion_queue(4).unwrap(), to.completion_queue(4).unwrap());
    let mut sender = from.endpoint(&sent, &config).unwrap();
    let mut receiver = to.endpoint(&received, &config).unwrap();
    receiver.receive(to.buffer(message.len()).unwrap(), 0).unwrap();
    let mut buffer = from.buffer(message.len()).unwrap();
    buffer.copy_from_slice(&message);
    let peer = from.address_handle(receiver.address()).unwrap();
    sender.send(&peer, buffer, 1).unwrap();

    for (queue, operation) in [(&mut received, Operation::Receive), (&mut sent, Operation::Send)] {
        let completion = queue.wait(PATIENCE).unwrap().next().expect("a completion");
        assert_eq!((completion.operation, completion.result), (operation, Ok(())));
        assert!(completion.buffer[..] == message[..]);
    }
}

#[test]
fn a_served_card_talks_to_one_in_this_process() {
    let bench = Bench::new();
    let _server = bench.fabric.serve(0, &bench.socket).unwrap();
    let (served, local) = (open(&bench.socket).unwrap(), bench.fabric.open(1).unwrap());
    assert_eq!((served.info().backend, served.info().offload), (Backend::VfioUser, true));
    assert_delivers(&served, &local);
    assert_delivers(&local, &served);
}

#[test]
fn a_card_has_one_owner_and_is_free_the_moment_that_one_drops_it() {
    let bench = Bench::new();
    let _server = bench.fabric.serve(0, &bench.socket).unwrap();
    for _ in 0..20 {
        let owner = open(&bench.socket).unwrap();
        let error = refusal(open(&bench.socket), "already has an owner");
        assert!(matches!(error, Error::InUse { .. }));
        owner.counters().unwrap();
    }
    refusal(bench.fabric.open(0), "already has an owner");
    refusal(bench.fabric.serve(0, bench.folder.path().join("again")), "already has an owner");
}

#[test]
fn a_card_is_free_the_moment_that_its_owner_is_killed() {
    const SOCKET_VARIABLE: &str = "UENIC_TEST_OWN_SOCKET";
    if let Some(socket) = env::var_os(SOCKET_VARIABLE) {
        let device = open(socket.as_ref()).unwrap();
        let completions = device.completion_queue(4).unwrap();
        let config = EndpointConfig::new(Transport::Rud);
        let mut endpoint = device.endpoint(&completions, &config).unwrap();
        endpoint.receive(device.buffer(1 << 20).unwrap(), 0).unwrap();
        eprintln!("owning");
        // Standard input ends if the parent dies first.
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }

    let bench = Bench::new();
    let _server = bench.fabric.serve(0, &bench.socket).unwrap();
    let mut owner = Command::new(env::current_exe().unwrap())
        .args(["--exact", "a_card_is_free_the_moment_that_its_owner_is_killed", "--nocapture"])
        .env(SOCKET_VARIABLE, &bench.socket)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(owner.stderr.take().unwrap()).read_line(&mut line).unwrap();
    let while_owned = open(&bench.socket);
    owner.kill().unwrap();
    owner.wait().unwrap();

    assert_eq!(line, "owning\n");
    refusal(while_owned, "already has an owner");
    assert_delivers(&bench.fabric.open(1).unwrap(), &open(&bench.socket).unwrap());
}

#[test]
fn a_device_whose_server_has_gone_fails_and_gives_its_buffers_back() {
    let bench = Bench::new();
    let server = bench.fabric.serve(0, &bench.socket).unwrap();
    let device = open(&bench.socket).unwrap();
    let mut completions = device.completion_queue(4).unwrap();
    let config = EndpointConfig::new(Transport::Rud);
    let mut endpoint = device.endpoint(&completions, &config).unwrap();
    endpoint.receive(device.buffer(4096).unwrap(), 7).unwrap();
    drop(server);

    let completion = completions.wait(PATIENCE).unwrap().next().expect("the buffer");
    assert!(completion.id == 7 && completion.result.is_err());
    assert!(matches!(device.port(), Err(Error::DeviceFailed(_))));
    assert!(matches!(device.buffer(4096), Err(Error::DeviceFailed(_))));
}

#[test]
fn a_dropped_server_removes_its_socket_and_frees_its_card() {
    let bench = Bench::new();
    drop(bench.fabric.serve(0, &bench.socket).unwrap());
    let error = refusal(open(&bench.socket), "no such socket; run `uenic sim serve");
    assert!(matches!(error, Error::NotFound { .. }));
    bench.fabric.open(0).unwrap();
}

#[test]
fn a_dropped_server_leaves_a_file_that_took_its_sockets_name() {
    let bench = Bench::new();
    let server = bench.fabric.serve(0, &bench.socket).unwrap();
    fs::remove_file(&bench.socket).unwrap();
    fs::write(&bench.socket, "precious").unwrap();
    drop(server);
    assert_eq!(fs::read(&bench.socket).unwrap(), b"precious");
}

#[test]
fn a_stale_socket_is_explained_and_replaced() {
    let bench = Bench::new();
    // A listener that was dropped could live on for a moment in another test's forked child.
    let (kind, mode) = (rustix::fs::FileType::Socket, rustix::fs::Mode::RWXU);
    rustix::fs::mknodat(rustix::fs::CWD, &bench.socket, kind, mode, 0).unwrap();
    refusal(open(&bench.socket), "no server listens there; run `uenic sim serve");
    let _server = bench.fabric.serve(0, &bench.socket).unwrap();
    open(&bench.socket).unwrap();
}

#[test]
fn a_live_socket_or_another_file_is_never_replaced() {
    let bench = Bench::new();
    let _server = bench.fabric.serve(0, &bench.socket).unwrap();
    refusal(bench.fabric.serve(1, &bench.socket), "a server is listening there");
    open(&bench.socket).unwrap();

    let file = bench.folder.path().join("notes");
    fs::write(&file, "precious").unwrap();
    refusal(bench.fabric.serve(1, &file), "not a socket");
    assert_eq!(fs::read(&file).unwrap(), b"precious");
}

#[test]
fn what_cannot_be_served_says_why() {
    let bench = Bench::new();
    let too_long = bench.folder.path().join("x".repeat(120));
    refusal(bench.fabric.serve(0, &too_long), "at most 107 bytes");
    refusal(open(&too_long), "at most 107 bytes");
    refusal(bench.fabric.serve(2, &bench.socket), "last card is number 1");
    refusal(Fabric::builder().build().unwrap().serve(0, &bench.socket), "`live()`");
    assert!(!bench.socket.exists());
}

#[test]
fn a_server_that_never_answers_is_given_up() {
    let bench = Bench::new();
    let _listener = UnixListener::bind(&bench.socket).unwrap();
    let error = refusal(open(&bench.socket), "did not answer within 5s");
    assert!(matches!(error, Error::Unavailable { .. }));
}

#[test]
fn a_server_of_another_protocol_is_told_from_a_card() {
    let bench = Bench::new();
    let listener = UnixListener::bind(&bench.socket).unwrap();
    let server = thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        client
    });
    refusal(open(&bench.socket), "not that of a uenic card");
    server.join().unwrap();
}

#[test]
fn a_connection_that_never_speaks_does_not_keep_the_card() {
    let bench = Bench::new();
    let _server = bench.fabric.serve(0, &bench.socket).unwrap();
    let mut silent = UnixStream::connect(&bench.socket).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    open(&bench.socket).unwrap();
}
