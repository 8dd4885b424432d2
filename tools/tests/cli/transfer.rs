//! `send` and `recv` between processes.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use uenic::Transport;

use crate::harness::{Folder, OwnPeer, Running, TRANSPORTS, loopback, noise};

/// More than the window, the buffers and a pipe hold together.
const LONG_BYTES: usize = 20 << 20;

/// Starts `recv` on the fallback, and returns it with its address.
pub fn recv(folder: &Folder, args: &str) -> (Running, String) {
    let ip = loopback();
    (folder.serve(&format!("recv -d udp:{ip} {args}")), ip)
}

pub fn send(folder: &Folder, args: &str) -> Running {
    folder.start(&format!("send -d udp:{} {args}", loopback()))
}

#[test]
fn a_file_crosses_udp_sockets_whatever_the_two_mtus() {
    for transport in TRANSPORTS.into_iter().chain(["rod"]) {
        for (len, sender_mtu, receiver_mtu) in
            [(0, "4K", "4K"), (LONG_BYTES, "8K", "1K"), (3 << 20, "1024", "8KiB")]
        {
            let folder = Folder::with_input(len);
            let options = format!("--json --transport {transport}");
            let (receiver, ip) = recv(&folder, &format!("out {options} --mtu {receiver_mtu}"));
            let sender = send(&folder, &format!("in {ip} {options} --mtu {sender_mtu}"));
            assert_eq!(sender.finish().json()["bytes"], len);
            // Already, since the sender has heard that it was stored.
            folder.assert_same("in", "out");
            assert_eq!(receiver.finish().json()["bytes"], len);
        }
    }
}

#[test]
fn a_file_crosses_between_processes_with_ports_of_their_own() {
    let (folder, ip) = (Folder::with_input(100_000), loopback());
    let options = "--job 7 --pid 3 --index 99";
    let receiver = folder.serve(&format!("recv out -d udp:{ip}:16000 {options}"));
    folder.run(&format!("send in {ip}:16000 -d udp:{ip}:0 {options}")).succeeds();
    receiver.finish().exits(0, &format!("listening on {ip}:16000"));
    folder.assert_same("in", "out");
}

#[test]
fn a_file_crosses_served_cards_under_loss() {
    let folder = Folder::with_input(3 << 20);
    let fabric = folder.serve("sim serve cards --loss 5% --reorder 10%");
    for options in ["--transport rud", "--transport srd", "--offload off"] {
        folder.write("out", "old");
        let receiver = folder.serve(&format!("recv out -d vfio-user:cards/card1.sock {options}"));
        folder
            .run(&format!("send in 192.0.2.2 -d vfio-user:cards/card0.sock {options}"))
            .succeeds();
        receiver.finish().succeeds();
        folder.assert_same("in", "out");
    }
    fabric.stop(Signal::TERM).succeeds();
    assert!(!folder.path("cards/card0.sock").exists());
}

#[test]
fn pipes_that_stall_for_longer_than_the_timeout_are_not_dead_peers() {
    const STALL: Duration = Duration::from_secs(5);
    let stall_both_pipes = |transport| {
        let (folder, options) = (Folder::new(), format!("--timeout 2 --transport {transport}"));
        let (mut receiver, ip) = recv(&folder, &format!("- --json {options}"));
        let mut sender = send(&folder, &format!("- {ip} {options}"));
        let (mut stdin, mut stdout) = (sender.stdin(), receiver.stdout());
        let writer = thread::spawn(move || {
            thread::sleep(STALL);
            stdin.write_all(&noise(LONG_BYTES))
        });
        thread::sleep(2 * STALL);
        let mut received = Vec::new();
        stdout.read_to_end(&mut received).unwrap();
        sender.finish().succeeds();
        receiver.finish().exits(0, &format!(r#"{{"bytes":{LONG_BYTES}}}"#));
        writer.join().unwrap().unwrap();
        assert!(received == noise(LONG_BYTES));
    };
    thread::scope(|scope| {
        for transport in TRANSPORTS {
            scope.spawn(move || stall_both_pipes(transport));
        }
    });
}

#[test]
fn a_sender_may_start_before_its_receiver() {
    let (folder, ip) = (Folder::with_input(1000), loopback());
    let stand_in = std::net::UdpSocket::bind((ip.as_str(), 4793)).unwrap();
    stand_in.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let sender = send(&folder, &format!("in {ip} --timeout 60"));
    stand_in.recv(&mut [0; 1]).unwrap();
    drop(stand_in);
    folder.run(&format!("recv out -d udp:{ip}")).succeeds();
    sender.finish().succeeds();
    folder.assert_same("in", "out");
}

#[test]
fn other_senders_and_stray_messages_leave_a_transfer_alone() {
    let folder = Folder::new();
    let (receiver, ip) = recv(&folder, "out");
    let mut stranger = OwnPeer::new(Transport::Rud, 0);
    let strays: [&[u8]; 4] = [b"", b"short", b"tag!\x04\0\0\x01piece", b"tag!\x02\0\0\0failed"];
    strays.iter().for_each(|stray| stranger.send(&ip, stray));
    folder.run(&format!("perf bw {ip} -d udp:{}", loopback())).fails("another command");

    let mut sender = send(&folder, &format!("- {ip}"));
    let mut stdin = sender.stdin();
    stdin.write_all(b"first half, ").unwrap();
    receiver.await_bytes_in(&folder);
    folder.write("other", noise(1 << 20));
    send(&folder, &format!("other {ip}")).finish().fails("busy with another peer");
    strays.iter().for_each(|stray| stranger.send(&ip, stray));
    stdin.write_all(b"second half").unwrap();
    drop(stdin);

    sender.finish().succeeds();
    receiver.finish().succeeds();
    assert_eq!(folder.read("out"), b"first half, second half");
}

#[test]
fn a_sender_that_breaks_the_rules_stores_nothing_and_cannot_reach_the_terminal() {
    let wrong_summary = [b"tag!\x05\0\0\0".as_slice(), &[7; 16]].concat();
    let cases: [(&[&[u8]], &str); 4] = [
        (&[&wrong_summary], "differ in length or checksum"),
        (&[b"tag!\x04\0\0\x40piece"], "outside its window"),
        (&[b"tag!\x04\0\0\x01piece", b"tag!\x04\0\0\x01again"], "piece 1 twice"),
        (&[b"tag!\x02\0\0\0\x1b[2J"], r"gave up: \u{1b}[2J"),
    ];
    for (messages, error) in cases {
        let folder = Folder::new();
        let (receiver, ip) = recv(&folder, "out");
        let mut sender = OwnPeer::new(Transport::Rud, 1);
        sender.send(&ip, b"tag!\x01\0\0\0uenic file transfer 1");
        messages.iter().for_each(|message| sender.send(&ip, message));
        receiver.finish().fails(error);
        assert!(folder.names().is_empty());
    }
}

#[test]
fn a_peer_that_never_answered_is_named_as_such() {
    let folder = Folder::with_input(1);
    send(&folder, &format!("in {} --timeout 200ms", loopback())).finish().fails("never answered");
}

#[test]
fn a_peer_without_the_endpoint_is_named_as_such() {
    let folder = Folder::with_input(1);
    let (_receiver, ip) = recv(&folder, "out");
    for mismatch in ["--index 16", "--job 2", "--transport srd"] {
        send(&folder, &format!("in {ip} {mismatch}")).finish().fails("no such endpoint");
    }
}

#[test]
fn a_peer_that_stopped_is_named_as_such() {
    let folder = Folder::new();
    let (receiver, ip) = recv(&folder, "out");
    let mut sender = send(&folder, &format!("- {ip} --timeout 2"));
    let mut stdin = sender.stdin();
    stdin.write_all(b"some").unwrap();
    receiver.await_bytes_in(&folder);
    receiver.signal(Signal::STOP);
    sender.finish().fails("stopped answering");
}

#[test]
fn a_listener_with_a_timeout_gives_up_when_nobody_calls() {
    for server in ["recv out", "ping --listen", "perf bw --listen"] {
        Folder::new().run(&format!("{server} --timeout 0.1")).fails("no peer called within 100ms");
    }
}

#[test]
fn sending_to_oneself_is_an_error() {
    Folder::with_input(1).run("send in 192.0.2.1").fails("this device itself");
}
