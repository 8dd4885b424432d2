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
        (frame(&JOIN.replacen(":2", ":99", 1)), "(protocol 2)"),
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
