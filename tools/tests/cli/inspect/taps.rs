//! `trace` and `capture`.

use std::io::Read;
use std::time::{Duration, SystemTime};

use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
use pcap_file::pcapng::{Block, PcapNgReader};
use rustix::process::Signal;
use uenic::sim::PacketKind;

use super::{CARDS, Cards, Echo, json_lines};
use crate::harness::{Folder, noise};

const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;
/// A frame with a message of 100 bytes is longer than this, and no ACK is.
const DATA_BYTES: usize = 150;

struct Captured {
    time: SystemTime,
    direction: u32,
    len: usize,
    bytes: Vec<u8>,
}

fn frames(file: &[u8]) -> Vec<Captured> {
    let (mut reader, mut frames) = (PcapNgReader::new(file).unwrap(), Vec::new());
    while let Some(block) = reader.next_block() {
        if let Block::EnhancedPacket(packet) = block.unwrap().0 {
            let [EnhancedPacketOption::Flags(direction)] = packet.options[..] else { panic!() };
            let (time, len) =
                (SystemTime::UNIX_EPOCH + packet.timestamp, packet.original_len as usize);
            frames.push(Captured { time, direction, len, bytes: packet.data.into() });
        }
    }
    frames
}

#[test]
fn a_capture_beside_an_application_is_whole_after_ctrl_c() {
    for echo in Echo::on_each_path() {
        let started = SystemTime::now();
        let capture = echo.serve("capture out.pcapng --json");
        echo.run("capture other.pcapng").fails("capture");
        echo.ping(3);
        let summary = capture.stop(Signal::INT).json();

        let frames = frames(&echo.cards.folder.read("out.pcapng"));
        assert_eq!([&summary["frames"], &summary["dropped"]], [frames.len(), 0]);
        for direction in [INBOUND, OUTBOUND] {
            let going = || frames.iter().filter(|frame| frame.direction == direction);
            assert!(going().filter(|frame| frame.len > DATA_BYTES).count() >= 3);
            assert!(going().any(|frame| frame.len < DATA_BYTES && frame.bytes[12..14] == [8, 0]));
        }
        // A simulated card's clock may be a little ahead of the host's, or behind it.
        let slack = Duration::from_secs(30);
        let during = started - slack..SystemTime::now() + slack;
        assert!(frames.iter().all(|f| during.contains(&f.time) && f.bytes.len() == f.len));
    }
}

#[test]
fn a_capture_that_starts_first_sees_all_of_a_transfer() {
    let cards = Cards::new();
    let file = noise(20_000);
    cards.folder.write("in", &file);
    let capture = cards.serve(0, "capture out.pcapng");
    let receiver = cards.serve(1, "recv out");
    cards.run(0, "send in 192.0.2.2").succeeds();
    receiver.finish().succeeds();
    capture.stop(Signal::TERM).succeeds();

    let frames = frames(&cards.folder.read("out.pcapng"));
    assert_eq!((frames[0].direction, &frames[0].bytes[12..14]), (OUTBOUND, &[8, 6][..]));
    for piece in [&file[..64], &file[file.len() - 64..]] {
        assert!(frames.iter().any(|frame| frame.bytes.windows(64).any(|bytes| bytes == piece)));
    }
}

#[test]
fn a_capture_into_a_pipe_ends_at_its_count_or_with_its_reader() {
    let echo = Echo::on_each_path().next().unwrap();
    let _traffic = echo.start_pinging(10_000);
    let counted = echo.run("capture - --count 9 --snap 50");
    counted.exits(0, "9 frames captured");
    let frames = frames(&counted.stdout);
    assert_eq!(frames.len(), 9);
    assert!(frames.iter().all(|frame| frame.bytes.len() == frame.len.min(50)));
    assert!(frames.iter().any(|frame| frame.len > 50));

    let mut endless = echo.serve("capture -");
    endless.stdout().read_exact(&mut [0; 1000]).unwrap();
    endless.finish().succeeds();
}

#[test]
fn a_capture_that_runs_out_of_room_fails_and_leaves_a_valid_file() {
    let echo = Echo::on_each_path().next().unwrap();
    let capture = echo.serve("capture out.pcapng");
    capture.limit_file_size(5001);
    let _traffic = echo.start_pinging(10_000);
    capture.finish().fails("could not write out.pcapng");
    assert!(frames(&echo.cards.folder.read("out.pcapng")).len() < 100);
}

#[test]
fn an_idle_device_gives_an_empty_capture_and_trace() {
    let folder = Folder::new();
    assert_eq!(folder.run("capture out --seconds 50ms").text(), "0 frames captured, 0 dropped\n");
    assert_eq!(frames(&folder.read("out")).len(), 0);
    let piped = folder.run("capture /dev/stdout --seconds 50ms");
    piped.exits(0, "0 frames captured");
    assert_eq!(piped.stdout.len(), folder.read("out").len());
    assert_eq!(folder.run("trace --seconds 50ms").text(), "");
    folder.run("capture missing/out").fails("could not write missing/out");
}

#[test]
fn a_card_that_loses_power_ends_a_trace_with_an_error() {
    let cards = Cards::new();
    let trace = cards.serve(0, "trace");
    cards.fabric.kill(0);
    trace.finish().fails("all ones");
}

#[test]
fn a_trace_follows_an_applications_packets_to_one_peer() {
    for echo in Echo::on_each_path() {
        let trace = echo.serve(&format!("trace --json --peer {}", echo.peer_ip));
        echo.ping(3);
        let events = json_lines(&trace.stop(Signal::INT));
        let psns = |step| events.iter().filter(move |e| e["step"] == step).map(|e| &e["psn"]);
        assert_eq!(psns("send").count(), 3, "{events:?}");
        assert_eq!(psns("send").next(), psns("ack").next());

        let elsewhere = echo.serve("trace --peer 198.51.100.7");
        echo.ping(1);
        assert_eq!(elsewhere.stop(Signal::INT).text(), "");
    }
}

#[test]
fn a_trace_of_resends_names_the_lost_packet_and_the_reason() {
    let cards = Cards::new();
    cards.folder.write("in", noise(400_000));
    // No timer may run out, however slow this machine is.
    for name in ["initial_timeout_ns", "min_timeout_ns"] {
        cards.run(0, &format!("param set {name} 500ms")).succeeds();
    }
    let (sender, lost) = std::sync::mpsc::channel();
    let mut full_packets = 0;
    cards.fabric.drop_if(move |packet| {
        let is_full = packet.kind() == PacketKind::Data && packet.payload().len() == 4096;
        full_packets += usize::from(is_full);
        is_full && full_packets == 5 && sender.send(packet.psn().unwrap()).is_ok()
    });
    let trace = cards.serve(0, "trace --resends");
    let _receiver = cards.serve(1, "recv out");
    cards.folder.run(&format!("send in 192.0.2.2 -d {}", CARDS[0])).succeeds();

    let (text, psn) = (trace.stop(Signal::INT).text(), lost.recv().unwrap());
    assert!(text.lines().all(|line| line.contains(" resend peer=192.0.2.2:4793 ")), "{text}");
    assert!(text.contains(&format!(" psn={psn} reason=overtaken path=")), "{text}");
}
