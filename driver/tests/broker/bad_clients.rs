//! Clients that break the protocol are dropped, and the others are served meanwhile.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::{Pid, WaitId, WaitIdOptions};

use crate::{Host, PATIENCE, assert_refused, until};

const JOIN: &str = r#"{"version":2,"purpose":{"join":{"job":2}}}"#;

fn frame(json: &str) -> Vec<u8> {
    [&(json.len() as u32).to_le_bytes()[..], &[0; 4], json.as_bytes()].concat()
}

fn client(host: &Host, says: &[u8]) -> UnixStream {
    let mut socket = UnixStream::connect(host.folder.path().join("tenant.sock")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // The broker may hang up before it has heard all.
    let _ = socket.write_all(says);
    socket
}

/// All that the broker says before it hangs up.
fn last_words(mut socket: UnixStream) -> String {
    let mut words = Vec::new();
    if let Err(error) = socket.read_to_end(&mut words) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the client was not dropped");
    }
    String::from_utf8_lossy(&words).into()
}

#[test]
fn garbage_and_floods_end_the_connection_and_leave_nothing() {
    let (host, mut random) = (Host::new(), oorandom::Rand32::new(1));
    let mut tenant = host.tenant(1);
    let noise: Vec<u8> = (0..1 << 16).map(|_| random.rand_u32() as u8).collect();
    let joined = |then: &[u8]| [&frame(JOIN), then].concat();
    let cases = [
        (noise.clone(), ""),
        (vec![0xFF; 8], ""),
        (frame("GET / HTTP/1.1"), "does not understand this"),
        (frame(&JOIN.replacen(":2", ":99", 1)), "(protocol 2), does not understand protocol 99"),
        (frame(&"[".repeat(4000)), "does not understand this"),
        (joined(&noise), "pid"),
        (joined(&frame(r#"{"map":{"len_bytes":-1}}"#)), "did not understand a request"),
        (joined(&frame(r#"{"map":{"len_bytes":1}}"#).repeat(1000)), "did not wait"),
    ];
    for (says, expected) in cases {
        let words = last_words(client(&host, &says));
        assert!(words.contains(expected), "{words}");
        assert_eq!(host.admin.jobs().unwrap().holders.len(), 1);
        tenant.send_to_itself();
    }
}

/// Sends one request with these bytes, and returns the answer's text.
fn ask(socket: &mut UnixStream, json: &str, bytes: &[u8]) -> String {
    let lengths = [json.len(), bytes.len()].map(|len| (len as u32).to_le_bytes());
    socket.write_all(&[lengths.as_flattened(), json.as_bytes(), bytes].concat()).unwrap();
    let mut lengths = [[0; 4]; 2];
    socket.read_exact(lengths.as_flattened_mut()).unwrap();
    let [text_bytes, more_bytes] = lengths.map(|len| u32::from_le_bytes(len) as usize);
    let mut answer = vec![0; text_bytes + more_bytes];
    socket.read_exact(&mut answer).unwrap();
    String::from_utf8_lossy(&answer[..text_bytes]).into()
}

#[test]
fn a_tenant_resumes_only_what_is_its_own_and_parks_nothing() {
    use uenic_firmware_iface::Handle;
    use uenic_firmware_iface::admin::*;
    use zerocopy::{FromZeros, IntoBytes};

    fn resume<C: Command>(socket: &mut UnixStream, restarts: u32, command: &C) -> String {
        let opcode = C::OPCODE as u8;
        let request = format!(r#"{{"resume":{{"restarts":{restarts},"opcode":{opcode}}}}}"#);
        ask(socket, &request, command.as_bytes())
    }
    fn run<C: Command>(socket: &mut UnixStream, command: &C) {
        let request = format!(r#"{{"command":{{"opcode":{}}}}}"#, C::OPCODE as u8);
        assert_eq!(ask(socket, &request, command.as_bytes()), r#"{"Ok":0}"#);
    }
    const REFUSED: &str = r#"{"Ok":5}"#;
    const NOTHING: &str = r#"{"Ok":null}"#;

    let host = Host::new();
    // Its queue and its endpoint have the first slots, and the client's the second.
    let mut neighbour = host.tenant(1);
    let (theirs, own) = (Handle::new(0, 1), Handle::new(1, 1));
    let socket = &mut client(&host, &[]);
    ask(socket, JOIN, &[]);
    for kind in ["CompletionQueue", "Endpoint"] {
        assert_eq!(
            ask(socket, &format!(r#"{{"take_handle":"{kind}"}}"#), &[]),
            r#"{"Ok":[1,0,1,0]}"#
        );
    }
    let mapped = ask(socket, r#"{"map":{"len_bytes":4096}}"#, &[]);
    let iova: u64 = mapped.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap();
    run(
        socket,
        &CreateCompletionQueue { handle: own, address: iova.into(), ..FromZeros::new_zeroed() },
    );
    let mut flags = EndpointFlags(0);
    flags.set_is_parked(true);
    run(
        socket,
        &CreateEndpoint {
            handle: own,
            completion_queue: own,
            send_address: (iova + 1024).into(),
            receive_address: (iova + 2048).into(),
            service: Service::Rud as u8,
            flags: flags.0,
            ..FromZeros::new_zeroed()
        },
    );

    let parked = |socket: &mut _, queue: Handle| {
        ask(socket, &format!(r#"{{"parked":{:?}}}"#, queue.as_bytes()), &[])
    };
    assert_eq!(parked(socket, own), NOTHING);
    assert!(parked(socket, theirs).contains("has no object"));
    // Its own objects are running. Only for those does it learn that its count is stale.
    for (handle, restarts, answer) in
        [(own, 0, REFUSED), (own, 9, NOTHING), (theirs, 0, REFUSED), (theirs, 9, REFUSED)]
    {
        let queue = ResumeCompletionQueue { handle, written: 7.into(), ..FromZeros::new_zeroed() };
        assert_eq!(resume(socket, restarts, &queue), answer);
        assert_eq!(
            resume(socket, restarts, &ResumeEndpoint { handle, ..FromZeros::new_zeroed() }),
            answer
        );
    }
    assert_eq!(resume(socket, 0, &DestroyEndpoint { handle: theirs }), REFUSED);
    neighbour.send_to_itself();
}

#[test]
fn clients_that_stall_hold_up_nobody_and_are_dropped() {
    let host = Host::new();
    let in_a_request = [&frame(JOIN), &frame("\"port\"")[..10]].concat();
    let stalled = [&[][..], &frame(JOIN)[..3], &frame(JOIN)[..20], &in_a_request];
    let stalled = stalled.map(|says| client(&host, says));
    host.tenant(1).send_to_itself();
    stalled.into_iter().for_each(|socket| _ = last_words(socket));
    assert_eq!(host.admin.jobs().unwrap().holders, []);
}

#[test]
fn a_user_has_only_so_many_connections_and_administrators_still_get_in() {
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let limit = rustix::process::Rlimit { current: most, maximum: most };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    let host = Host::new();
    let crowd: Vec<_> = (0..512).map(|_| client(&host, &frame(JOIN))).collect();
    assert_refused(host.open(1), "the broker takes 512 connections of one user");
    until("all have joined", || host.admin.jobs().unwrap().holders.len() == 512);
    drop(crowd);
    until("there is room", || host.open(1).is_ok());
}

#[test]
#[allow(unsafe_code)]
fn a_connection_that_a_process_left_behind_is_not_let_in() {
    let host = Host::new();
    let (family, flags) = (AddressFamily::UNIX, rustix::net::SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None).unwrap();
    let address = SocketAddrUnix::new(host.folder.path().join("tenant.sock")).unwrap();
    let (theirs, mut child) = (socket.try_clone().unwrap(), Command::new("true"));
    // SAFETY: connecting is one system call, and allocates nothing.
    unsafe { child.pre_exec(move || Ok(rustix::net::connect(&theirs, &address)?)) };
    let mut child = child.spawn().unwrap();
    // It is not reaped yet, so it still has its entry in /proc.
    let until_exit = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::Pid(Pid::from_child(&child)), until_exit).unwrap();
    let mut socket = UnixStream::from(socket);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&frame(JOIN)).unwrap();
    assert!(last_words(socket).contains("find the cgroup of process"));
    child.wait().unwrap();
}
