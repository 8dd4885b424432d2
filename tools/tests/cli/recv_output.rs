//! What becomes of `recv`'s output, above all when things go wrong.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::ChildStdin;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::harness::{Folder, Running, noise};
use crate::transfer::{recv, send};

/// A transfer onto an existing file, which has written some bytes and waits for more.
struct Halfway {
    folder: Folder,
    receiver: Running,
    sender: Running,
    _stdin: ChildStdin,
}

fn halfway(recv_options: &str) -> Halfway {
    let folder = Folder::new();
    folder.write("out", "old");
    let (receiver, ip) = recv(&folder, &format!("out {recv_options}"));
    let mut sender = send(&folder, &format!("- {ip}"));
    let mut stdin = sender.stdin();
    stdin.write_all(b"new").unwrap();
    receiver.await_bytes_in(&folder);
    Halfway { folder, receiver, sender, _stdin: stdin }
}

#[track_caller]
fn assert_untouched(folder: &Folder) {
    assert_eq!(folder.names(), ["out"]);
    assert_eq!(folder.read("out"), b"old");
}

#[test]
fn an_interrupted_receiver_keeps_the_old_file_and_tells_the_sender() {
    for signal in [Signal::INT, Signal::TERM] {
        let transfer = halfway("");
        transfer.receiver.stop(signal).fails("interrupted");
        transfer.sender.finish().fails("gave up: interrupted");
        assert_untouched(&transfer.folder);
    }
}

#[test]
fn a_killed_receiver_keeps_the_old_file() {
    let transfer = halfway("");
    assert_eq!(transfer.receiver.stop(Signal::KILL).code, None);
    assert_untouched(&transfer.folder);
}

#[test]
fn an_interrupted_sender_fails_the_receiver_at_once() {
    let transfer = halfway("");
    transfer.sender.stop(Signal::INT).fails("interrupted");
    transfer.receiver.finish().fails("gave up: interrupted");
    assert_untouched(&transfer.folder);
}

#[test]
fn a_killed_sender_fails_the_receiver_at_its_timeout() {
    let transfer = halfway("--timeout 2");
    transfer.sender.signal(Signal::KILL);
    transfer.receiver.finish().fails("no progress for 2s");
    assert_untouched(&transfer.folder);
}

#[test]
fn a_receiver_stuck_on_a_full_pipe_still_heeds_a_signal() {
    let folder = Folder::with_input(20 << 20);
    let (mut receiver, ip) = recv(&folder, "-");
    let sender = send(&folder, &format!("in {ip}"));
    let mut stdout = receiver.stdout();
    stdout.read_exact(&mut [0]).unwrap();
    receiver.stop(Signal::TERM).fails("interrupted");
    sender.finish().fails("gave up: interrupted");
}

#[test]
fn the_sender_fails_with_the_reason_why_the_file_was_not_stored() {
    for len in [1, 20 << 20] {
        let folder = Folder::with_input(len);
        let (receiver, ip) = recv(&folder, "/dev/full");
        send(&folder, &format!("in {ip}")).finish().fails("No space left");
        receiver.finish().fails("could not write /dev/full");

        let (mut receiver, ip) = recv(&folder, "-");
        drop(receiver.stdout());
        send(&folder, &format!("in {ip}")).finish().fails("Broken pipe");
        receiver.finish().fails("could not write standard output");
    }
}

#[test]
fn a_file_that_outgrows_its_room_leaves_the_old_one() {
    let (source, folder) = (Folder::with_input(1 << 20), Folder::new());
    folder.write("out", "old");
    let (receiver, ip) = recv(&folder, "out");
    receiver.limit_file_size(100_000);
    send(&source, &format!("in {ip}")).finish().fails("File too large");
    receiver.finish().fails("could not write out");
    assert_untouched(&folder);
}

#[test]
fn an_output_that_cannot_be_written_fails_before_listening() {
    let folder = Folder::with_input(1);
    symlink("loop", folder.path("loop")).unwrap();
    for out in ["missing/out", "missing/", "in/out", ".", "loop", "/proc/out", &"x".repeat(300)] {
        let receiver = folder.run(&format!("recv {out}"));
        receiver.fails(&format!("could not write {out}"));
        assert!(!receiver.stderr.contains("listening"));
    }
    assert_eq!(folder.names(), ["in", "loop"]);
}

#[test]
fn links_are_followed_and_a_replaced_file_keeps_its_mode() {
    let folder = Folder::with_input(1000);
    fs::create_dir(folder.path("links")).unwrap();
    folder.write("old", "old");
    fs::set_permissions(folder.path("old"), Permissions::from_mode(0o750)).unwrap();
    for target in ["old", "new"] {
        let link = format!("links/{target}");
        symlink(format!("../{target}"), folder.path(&link)).unwrap();
        folder.run(&format!("sim copy in {link}")).succeeds();
        assert!(folder.path(&link).is_symlink());
        folder.assert_same("in", target);
    }
    assert_eq!(fs::metadata(folder.path("old")).unwrap().permissions().mode() & 0o777, 0o750);
}

#[test]
fn fifos_are_used_in_place_and_may_be_opened_late() {
    let folder = Folder::new();
    for name in ["in", "out"] {
        mkfifoat(CWD, folder.path(name), Mode::RWXU).unwrap();
    }
    let (receiver, ip) = recv(&folder, "out");
    let sender = send(&folder, &format!("in {ip}"));
    let (input, output) = (folder.path("in"), folder.path("out"));
    std::thread::spawn(|| fs::write(input, noise(200_000)));
    let reader = std::thread::spawn(|| fs::read(output));
    sender.finish().succeeds();
    receiver.finish().succeeds();
    assert!(reader.join().unwrap().unwrap() == noise(200_000));
    assert!(fs::metadata(folder.path("out")).unwrap().file_type().is_fifo());
}

#[test]
fn dev_stdout_carries_the_file_and_nothing_else() {
    let folder = Folder::with_input(1000);
    let copy = folder.run("sim copy in /dev/stdout");
    copy.exits(0, "Copied 1000 bytes");
    assert_eq!(copy.stdout, noise(1000));
}
