//! `ping`, also against peers that are not `uenic ping`.

use rustix::process::Signal;
use uenic::Transport;

use crate::harness::{Folder, OwnPeer, Running, loopback, noise};

fn listen(folder: &Folder, options: &str) -> (Running, String) {
    let ip = loopback();
    (folder.serve(&format!("ping --listen -d udp:{ip} {options}")), ip)
}

fn ping(folder: &Folder, args: &str) -> Running {
    folder.start(&format!("ping -d udp:{} --interval 0 {args}", loopback()))
}

#[test]
fn several_peers_at_once_get_every_size_echoed() {
    for (transport, sizes) in [("rud", [0, 4097, 1 << 20]), ("srd", [0, 1, 4096])] {
        let (folder, options) = (Folder::new(), format!("--json --transport {transport}"));
        let (listener, ip) = listen(&folder, &options);
        let start =
            |size| (size, ping(&folder, &format!("{ip} {options} --count 50 --size {size}")));
        for (size, client) in sizes.map(start) {
            let report = client.finish().json();
            assert_eq!([&report["echoes"], &report["size"]], [50, size]);
        }
        assert_eq!(listener.stop(Signal::INT).json()["failed"], 0);
    }
}

#[test]
fn each_round_trip_is_printed() {
    let text = Folder::new().run("ping 192.0.2.1 --count 3 --interval 1ms --size 2KiB").text();
    assert_eq!(text.matches("2048 bytes from 192.0.2.1:4793").count(), 3, "{text}");
    assert!(text.contains("3 echoed intact"), "{text}");
}

#[test]
fn the_echo_is_the_bare_message_also_in_a_burst() {
    let (_listener, ip) = listen(&Folder::new(), "");
    let mut peer = OwnPeer::new(Transport::Rud, 100);
    let messages: Vec<_> = (0..100).map(noise).collect();
    messages.iter().for_each(|message| peer.send(&ip, message));
    let mut echoes: Vec<_> = (0..100).map(|_| peer.receive()).collect();
    echoes.sort();
    assert_eq!(echoes, messages);
}

#[test]
fn a_peer_that_takes_no_echoes_does_not_starve_the_others() {
    let folder = Folder::new();
    let (mut listener, ip) = listen(&folder, "--timeout 1000");
    let mut deaf = OwnPeer::new(Transport::Rud, 0);
    (0..64).for_each(|_| deaf.send(&ip, b"unwanted"));
    ping(&folder, &ip).finish().succeeds();
    listener.await_note(&format!("could not echo to {}", deaf.ip));
}

#[test]
fn the_listener_outlives_a_failed_echo() {
    let folder = Folder::new();
    let (mut listener, ip) = listen(&folder, "");
    let mut short_of_room = OwnPeer::new(Transport::Rud, 1);
    short_of_room.send(&ip, &noise(5000));
    listener.await_note("longer than the peer's receive buffer");
    ping(&folder, &ip).finish().succeeds();
}

#[test]
fn the_listener_serves_more_peers_than_it_keeps_handles_for() {
    let ip = loopback();
    let _listener = Folder::new().serve(&format!("ping --listen -d udp:{ip}:16000"));
    // One device would be one peer, so each message comes from a new block of ports.
    let folder = Folder::new();
    let clients = loopback();
    for first in (0..260).step_by(26) {
        let start = |nth| {
            folder.start(&format!("ping {ip}:16000 -c 1 -d udp:{clients}:{}", 16_000 + 16 * nth))
        };
        let batch: Vec<_> = (first..first + 26).map(start).collect();
        batch.into_iter().for_each(|client| client.finish().succeeds());
    }
}

#[test]
fn a_wrong_echo_and_a_missing_one_are_errors() {
    let (folder, client) = (Folder::new(), loopback());
    let mut server = OwnPeer::new(Transport::Rud, 2);
    let pinger = folder.start(&format!("ping {} -d udp:{client}", server.ip));
    let mut message = server.receive();
    message[63] ^= 1;
    server.send(&client, &message);
    pinger.finish().fails("differ");
    ping(&folder, &format!("{} --timeout 2", server.ip)).finish().fails("no echo within 2s");
}
