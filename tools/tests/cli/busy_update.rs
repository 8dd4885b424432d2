//! `fw activate` and `fw rollback` on a card that another process sends a file through.

use std::io::Write;
use std::process::ChildStdin;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use uenic::update::Version;
use uenic_boot::make;

use crate::harness::{Finished, Folder, Running, eventually, noise};

const PIECE_BYTES: usize = 16 << 10;
const MOST_BYTES: usize = 8 << 20;

/// A stream from card 0 to card 1, both of which have a new image in their flash.
struct Stream {
    receiver: Running,
    sender: Running,
    input: ChildStdin,
    bytes: Vec<u8>,
    sent_bytes: usize,
    _fabric: Running,
    folder: Folder,
}

impl Stream {
    fn start() -> Self {
        let folder = Folder::new();
        folder.write("2.img", make::native_image(Version::new(2, 0, 0)));
        let fabric = folder.serve("sim serve . --loss 1%");
        let receiver = folder.serve("recv out --timeout 100s -d vfio-user:card1.sock");
        let mut sender = folder.start("send - 192.0.2.2 --timeout 100s -d vfio-user:card0.sock");
        let (input, bytes) = (sender.stdin(), noise(MOST_BYTES));
        let mut stream =
            Self { receiver, sender, input, bytes, sent_bytes: 0, _fabric: fabric, folder };
        // More than a pipe holds, so the sender has its card by then.
        (0..32).for_each(|_| stream.feed());
        (0..2).for_each(|card| stream.run(card, "fw flash -y 2.img").succeeds());
        stream
    }

    fn feed(&mut self) {
        if let Some(piece) = self.bytes[self.sent_bytes..].first_chunk::<PIECE_BYTES>() {
            if self.input.write_all(piece).is_err() {
                self.sender.await_note("that it has sent it all");
            }
            self.sent_bytes += PIECE_BYTES;
        }
    }

    fn start_on(&self, card: usize, args: &str) -> Running {
        self.folder.start(&format!("{args} --json -d vfio-user:card{card}.sock"))
    }

    /// The stream goes on while the command runs.
    fn run(&mut self, card: usize, args: &str) -> Finished {
        let command = self.start_on(card, args);
        thread::scope(|scope| {
            let finished = scope.spawn(|| command.finish());
            while !finished.is_finished() {
                self.feed();
                thread::sleep(Duration::from_millis(10));
            }
            finished.join().unwrap()
        })
    }

    fn health(&mut self, card: usize) -> Value {
        self.run(card, "health").json()
    }

    fn assert_arrives_whole(self) {
        drop(self.input);
        self.sender.finish().succeeds();
        self.receiver.finish().succeeds();
        assert!(self.folder.read("out") == self.bytes[..self.sent_bytes]);
    }
}

#[test]
fn a_stream_arrives_whole_across_updates_and_rollbacks_at_both_ends() {
    let mut stream = Stream::start();
    for card in 0..2 {
        assert_eq!(stream.run(card, "fw activate").json()["running"]["version"], "2.0.0");
        stream.run(card, "fw confirm").succeeds();
        assert_eq!(stream.run(card, "fw rollback").json()["running"]["slot"], "A");
        let health = stream.health(card);
        assert_eq!((&health["reboots"], &health["healthy"]), (&2.into(), &true.into()));
        assert_eq!(health["owner"]["program"], "uenic");
    }
    stream.assert_arrives_whole();
}

#[test]
fn the_owner_finishes_an_update_whose_command_is_killed() {
    let mut stream = Stream::start();
    let activation = stream.start_on(1, "fw activate");
    // The sender's card counts the refusals that it gets once the update has begun.
    eventually("the update to begin", || {
        (stream.run(0, "stats").json()["rx_nacks"].as_u64().unwrap() > 0).then_some(())
    });
    drop(activation.stop(Signal::KILL));
    eventually("the new image", || {
        (stream.health(1)["firmware"]["version"] == "2.0.0").then_some(())
    });
    stream.run(1, "fw confirm").succeeds();
    stream.assert_arrives_whole();
}

#[test]
fn info_and_health_say_when_the_transport_has_moved_to_the_host() {
    let mut stream = Stream::start();
    stream.run(1, "fw activate --slot recovery").succeeds();
    let (info, health) = (stream.run(1, "info").json(), stream.health(1));
    assert_eq!(info["offload"], false);
    let reason = info["fallback_reason"].as_str().unwrap();
    assert!(reason.contains("recovery image"), "{reason}");
    assert!(health["problems"].to_string().contains(reason), "{health}");
    stream.assert_arrives_whole();
}
