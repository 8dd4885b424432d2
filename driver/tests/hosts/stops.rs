//! A process that is stopped for 30 s and continued takes nobody for dead, and is not taken for dead.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use uenic::{Address, Device, Offload, Options};

use crate::process::{Actor, role, say, test_name};
use crate::traffic::{DEPTH, Memory, Receiver, Sender};
use crate::{ANY_PORTS, Cards, PATIENCE};

const STOP: Duration = Duration::from_secs(30);
/// The deadline of a process that will be stopped, since its own stop must not count.
const SHORT_DEADLINE: Duration = Duration::from_secs(20);
/// Between two stops, so that something is left unanswered; and between two continues, so that the
/// first finds no answer waiting.
const STAGGER: Duration = Duration::from_millis(300);
const LOOK: Duration = Duration::from_millis(50);
const MESSAGES: u64 = 4 * DEPTH as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    Sockets,
    Card,
    RawQueue,
    Tenant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stopped {
    Sender,
    Receiver,
    Both,
    /// Before the sender has had any answer.
    BothAtTheStart,
    /// With a long message announced, and before the receiver has sent it anything.
    SenderAfterAnnouncing,
}

#[test]
fn a_stop_of_30_s_is_no_death() {
    use Stopped::*;
    if let Some(role) = role() {
        return act(&role);
    }
    let test = &test_name();
    thread::scope(|scope| {
        for path in [Path::Sockets, Path::Card, Path::RawQueue, Path::Tenant] {
            for stopped in [Sender, Receiver, Both, BothAtTheStart, SenderAfterAnnouncing] {
                let thread = thread::Builder::new().name(format!("{path:?}, {stopped:?}"));
                thread.spawn_scoped(scope, move || direct(test, path, stopped)).unwrap();
            }
        }
    });
}

fn direct(test: &str, path: Path, stopped: Stopped) {
    let cards = match path {
        Path::Sockets => None,
        Path::Card | Path::RawQueue => Some(Cards::served()),
        Path::Tenant => Some(Cards::brokered()),
    };
    let names = cards.as_ref().map_or([ANY_PORTS; 2].map(String::from), |it| it.names.clone());
    let stops_sender = stopped != Stopped::Receiver;
    let stops_receiver = !matches!(stopped, Stopped::Sender | Stopped::SenderAfterAnnouncing);
    let start = |side: usize, is_stopped: bool, peer: &str| {
        let flags = [is_stopped, path == Path::RawQueue].map(|flag| flag.to_string());
        Actor::start(test, &[&names[side], &flags[0], &flags[1], peer])
    };

    let mut receiver = start(1, stops_receiver, "none");
    let addresses = receiver.hear();
    let mut sender = start(0, stops_sender, &addresses);
    sender.hear();
    match stopped {
        Stopped::BothAtTheStart => {
            receiver.stop();
            command(&mut sender, "post");
        }
        Stopped::SenderAfterAnnouncing => {
            command(&mut sender, "post");
            command(&mut receiver, "peek");
            thread::sleep(STAGGER);
        }
        _ => {
            command(&mut receiver, "post");
            command(&mut sender, "flow");
            if stops_receiver {
                receiver.stop();
                thread::sleep(STAGGER);
            }
        }
    }
    if stops_sender {
        sender.stop();
    }
    receiver.tell("post");
    thread::sleep(STOP);
    sender.resume();
    thread::sleep(STAGGER);
    receiver.resume();
    receiver.hear();

    command(&mut sender, "flow");
    let count = command(&mut sender, "finish");
    command(&mut receiver, &count);
    command(&mut sender, "check");
    command(&mut receiver, "check");
}

#[track_caller]
fn command(actor: &mut Actor, words: &str) -> String {
    actor.tell(words);
    actor.hear()
}

fn act(role: &[String]) {
    let [name, is_stopped, is_raw, peer] = role else { panic!("{role:?}") };
    let mut options = Options::default();
    if is_stopped == "true" {
        options = options.unresponsive_after(SHORT_DEADLINE);
    }
    if is_raw == "true" {
        options = options.offload(Offload::Off);
    }
    let device = Device::open_with(name, &options).unwrap();
    let (tell, commands) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().try_for_each(|line| tell.send(line.unwrap())));
    match peer.split_once(' ') {
        None => be_the_receiver(device, &commands),
        Some(to) => be_the_sender(device, [to.0, to.1].map(|it| it.parse().unwrap()), &commands),
    }
}

/// Each command is answered once it has been carried out.
fn be_the_sender(device: Device, to: [Address; 2], commands: &mpsc::Receiver<String>) {
    let (mut sender, mut is_flowing) = (Sender::new(device, to, Memory::Regions).unwrap(), false);
    say("ready");
    loop {
        let (command, start) = (commands.try_recv().ok(), Instant::now());
        let goal = match command.as_deref() {
            Some("flow") => sender.completed + MESSAGES,
            Some("finish") => sender.posted,
            _ => 0,
        };
        match command.as_deref() {
            Some("post") => sender.post(),
            Some("check") => assert_nothing_died(&sender.device),
            Some(other) => is_flowing = other == "flow",
            None => {}
        }
        while {
            if is_flowing {
                sender.post();
            }
            sender.collect(LOOK);
            sender.completed < goal
        } {
            assert!(start.elapsed() < PATIENCE, "the sender is stuck");
        }
        command.inspect(|_| say(sender.posted));
    }
}

fn be_the_receiver(device: Device, commands: &mpsc::Receiver<String>) {
    let (mut receiver, mut is_posting) = (Receiver::new(device, Memory::Regions).unwrap(), false);
    say(receiver.addresses().map(|address| address.to_string()).join(" "));
    loop {
        let (command, start) = (commands.try_recv().ok(), Instant::now());
        is_posting |= command.as_deref() == Some("post");
        while {
            if is_posting {
                receiver.post();
            }
            receiver.collect(LOOK);
            match command.as_deref() {
                None | Some("post" | "check") => false,
                Some("peek") => !receiver.has_unexpected(),
                Some(count) => !receiver.has_all(count.parse().unwrap()),
            }
        } {
            assert!(start.elapsed() < PATIENCE, "the receiver is stuck");
        }
        if command.as_deref() == Some("check") {
            assert_nothing_died(&receiver.device);
        }
        command.inspect(|_| say("done"));
    }
}

/// A peer's death, and the firmware's, are both events.
fn assert_nothing_died(device: &Device) {
    assert_eq!(device.events(Duration::ZERO).unwrap(), []);
    assert_eq!(device.counters().unwrap().unresponsive_remote_events, 0);
}
