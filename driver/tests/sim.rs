//! What `uenic::sim` offers to a user's tests.
#![cfg(feature = "sim")]

use std::io::{self, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use uenic::sim::{Fabric, Faults, PacketKind};
use uenic::{
    AddressHandle, Backend, Completion, CompletionQueue, Device, Endpoint, EndpointConfig, Error,
    Failure, Offload, Options, Transport,
};

const PATIENCE: Duration = Duration::from_secs(120);
const STORM: Faults = Faults::new().loss(0.1).duplicate(0.05).corrupt(0.05).reorder(0.1);
const OFFLOADS: [Offload; 2] = [Offload::On, Offload::Off];

struct Side {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
}

impl Side {
    fn open(fabric: &Fabric, card: usize, offload: Offload) -> Self {
        let device = fabric.open_with(card, &Options::default().offload(offload)).unwrap();
        let queue = device.completion_queue(64).unwrap();
        let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
        Self { device, queue, endpoint }
    }

    fn next(&mut self) -> Completion {
        self.queue.wait(PATIENCE).unwrap().next().expect("no completion")
    }
}

/// Card 0 sends to card 1.
struct Pair {
    sender: Side,
    receiver: Side,
    peer: AddressHandle,
}

impl Pair {
    fn open(fabric: &Fabric, offload: Offload) -> Self {
        let (sender, receiver) = (Side::open(fabric, 0, offload), Side::open(fabric, 1, offload));
        let peer = sender.device.address_handle(receiver.endpoint.address()).unwrap();
        Self { sender, receiver, peer }
    }

    fn post(&mut self, message: &[u8]) {
        let mut buffer = self.sender.device.buffer(message.len()).unwrap();
        buffer.copy_from_slice(message);
        let room = self.receiver.device.buffer(message.len()).unwrap();
        self.receiver.endpoint.receive(room, 0).unwrap();
        self.sender.endpoint.send(&self.peer, buffer, 0).unwrap();
    }

    fn transfer(&mut self, message: &[u8]) {
        self.post(message);
        assert!(self.receiver.next().buffer[..] == *message);
        assert_eq!(self.sender.next().result, Ok(()));
    }
}

/// A writer whose bytes the test can still reach. It fails once it holds `limit` of them.
#[derive(Clone)]
struct Sink {
    bytes: Arc<Mutex<Vec<u8>>>,
    limit: usize,
}

impl Sink {
    fn holding(limit: usize) -> Self {
        Self { bytes: Arc::default(), limit }
    }

    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.bytes.lock().unwrap())
    }
}

impl Write for Sink {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let mut bytes = self.bytes.lock().unwrap();
        if bytes.len() + more.len() > self.limit {
            return Err(io::ErrorKind::StorageFull.into());
        }
        bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn fabric() -> Fabric {
    Fabric::builder().build().unwrap()
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

#[test]
fn the_same_seed_gives_the_same_capture_and_trace() {
    let run = |seed, offload| {
        let fabric = Fabric::builder().seed(seed).faults(STORM).build().unwrap();
        let (capture, trace) = (Sink::holding(usize::MAX), Sink::holding(usize::MAX));
        fabric.capture(capture.clone()).unwrap();
        fabric.trace(trace.clone());
        Pair::open(&fabric, offload).transfer(&pattern(1 << 20));
        fabric.finish().unwrap();
        let stats = fabric.stats();
        assert!(stats.lost_data > 0 && stats.lost_acks > 0, "{stats:?}");
        assert!(stats.duplicated > 0 && stats.corrupted > 0 && stats.reordered > 0, "{stats:?}");
        let by_kind = stats.lost_data + stats.lost_acks + stats.lost_other;
        assert_eq!(by_kind, stats.lost + stats.corrupted);
        (capture.take(), trace.take(), fabric.now())
    };
    for offload in OFFLOADS {
        let first = run(1, offload);
        assert!(first == run(1, offload), "{offload:?}");
        assert!(first != run(2, offload), "{offload:?}");
    }
}

#[test]
fn the_capture_holds_each_frame_as_it_was_sent_with_its_time() {
    let fabric = Fabric::builder().faults(STORM).build().unwrap();
    let (sink, (report, seen)) = (Sink::holding(usize::MAX), mpsc::channel());
    fabric.capture(sink.clone()).unwrap();
    fabric.drop_if(move |packet| report.send((packet.time(), packet.frame().to_vec())).is_err());
    Pair::open(&fabric, Offload::On).transfer(&pattern(256 << 10));
    fabric.finish().unwrap();

    let bytes = sink.take();
    let mut reader = PcapReader::new(&bytes[..]).unwrap();
    let mut captured = Vec::new();
    while let Some(packet) = reader.next_packet().transpose().unwrap() {
        captured.push((packet.timestamp(), packet.data().to_vec()));
    }
    assert_eq!(captured.len() as u64, fabric.stats().carried);
    assert!(captured == seen.try_iter().collect::<Vec<_>>());
}

#[test]
fn a_scripted_drop_takes_that_packet_and_the_trace_explains_the_resend() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let mut pair = Pair::open(&fabric, offload);
        let (trace, (report, seen)) = (Sink::holding(usize::MAX), mpsc::channel());
        fabric.trace(trace.clone());
        fabric.drop_nth(PacketKind::Data, 3);
        fabric.drop_if(move |packet| {
            if packet.kind() == PacketKind::Data {
                assert_eq!(packet.from(), Some(0));
                let psn = packet.psn().unwrap();
                report.send((packet.is_resend(), psn, packet.payload().to_vec())).unwrap();
            }
            false
        });
        let message = pattern(256 << 10);
        pair.transfer(&message);
        fabric.finish().unwrap();

        let (resent, sent): (Vec<_>, Vec<_>) = seen.try_iter().partition(|packet| packet.0);
        assert!(sent.iter().flat_map(|(.., payload)| payload).eq(&message));
        let (_, psn, payload) = sent[2].clone();
        assert!(resent == [(true, psn, payload)], "{offload:?} resent {}", resent.len());
        assert_eq!((fabric.stats().lost, fabric.stats().lost_data), (1, 1));

        let trace = String::from_utf8(trace.take()).unwrap();
        let resends: Vec<_> =
            trace.lines().filter(|line| line.contains(" card0 resend ")).collect();
        let [line] = resends[..] else { panic!("{trace}") };
        assert!(line.contains(&format!(" psn={psn} ")) && line.contains(" reason="), "{line}");
        assert_eq!(trace.matches(" card0 send ").count(), sent.len());
    }
}

#[test]
fn a_lost_ack_causes_a_duplicate_that_is_not_delivered() {
    let fabric = fabric();
    let mut pair = Pair::open(&fabric, Offload::On);
    fabric.drop_next(PacketKind::Ack);
    pair.transfer(b"gradient");
    let counters = pair.receiver.device.counters().unwrap();
    assert_eq!((counters.recv_wrs, counters.rx_duplicate, fabric.stats().lost_acks), (1, 1, 1));
}

#[test]
fn a_held_back_frame_can_be_injected_past_the_filter() {
    let fabric = fabric();
    let mut pair = Pair::open(&fabric, Offload::On);
    let (hold, held) = mpsc::channel();
    fabric.drop_if(move |packet| {
        packet.kind() == PacketKind::Data && hold.send(packet.frame().to_vec()).is_ok()
    });
    pair.post(b"gradient");
    assert_eq!(pair.receiver.queue.wait(Duration::from_millis(1)).unwrap().len(), 0);

    let frame = held.try_recv().unwrap();
    let mut damaged = frame.clone();
    *damaged.last_mut().unwrap() ^= 1;
    fabric.inject(&damaged);
    fabric.inject(&frame);
    assert_eq!(&pair.receiver.next().buffer[..], b"gradient");
    assert_eq!(pair.receiver.device.counters().unwrap().rx_bad_crc, 1);
}

#[test]
fn a_killed_card_fails_its_owner_and_its_peer_and_works_again_once_revived() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let mut pair = Pair::open(&fabric, offload);
        pair.transfer(b"before");
        pair.post(b"during");
        fabric.kill(1);
        assert_eq!(pair.sender.next().result, Err(Failure::Unresponsive));
        assert_eq!(pair.receiver.next().result, Err(Failure::DeviceFailed));
        drop(pair);

        assert!(fabric.open(1).unwrap_err().to_string().contains("all ones"));
        fabric.revive(1);
        assert_eq!(fabric.open(1).unwrap().counters().unwrap().recv_wrs, 0);
        Pair::open(&fabric, offload).transfer(b"after");
    }
}

#[test]
fn a_card_has_one_owner_at_a_time_and_counts_on_across_them() {
    let fabric = fabric();
    let mut pair = Pair::open(&fabric, Offload::On);
    pair.transfer(b"gradient");
    let Pair { sender: Side { device, queue, endpoint }, peer, .. } = pair;
    drop((device, endpoint, peer));
    assert!(matches!(fabric.open(0), Err(Error::InUse { .. })));
    drop(queue);
    assert_eq!(fabric.open(0).unwrap().counters().unwrap().send_wrs, 1);
}

#[test]
fn virtual_time_moves_exactly_as_far_as_it_is_asked_to() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let mut pair = Pair::open(&fabric, offload);
        pair.post(b"gradient");
        let start = fabric.now();
        fabric.run_for(Duration::from_millis(3));
        assert_eq!(fabric.now() - start, Duration::from_millis(3));

        // The work was done meanwhile, so collecting it takes no time.
        let sent: Vec<_> = pair.sender.queue.poll().unwrap().collect();
        assert_eq!(sent.len(), 1);
        assert_eq!(pair.sender.queue.wait(Duration::from_secs(7)).unwrap().count(), 0);
        assert_eq!(fabric.now() - start, Duration::from_millis(7003));
        assert_eq!(pair.sender.device.now(), fabric.now());
    }
}

#[test]
fn polling_and_waiting_both_see_a_send_complete_in_about_a_round_trip() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let mut pair = Pair::open(&fabric, offload);
        pair.transfer(b"resolves the address");
        for timeout in [Duration::ZERO, PATIENCE] {
            pair.post(b"gradient");
            let start = fabric.now();
            assert!((0..1000).any(|_| pair.sender.queue.wait(timeout).unwrap().count() == 1));
            let took = fabric.now() - start;
            assert!((10..30).contains(&took.as_micros()), "{offload:?}, {timeout:?}: {took:?}");
        }
    }
}

#[test]
fn time_moves_for_a_loop_that_reads_counters_between_polls() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let mut pair = Pair::open(&fabric, offload);
        pair.post(b"gradient");
        let is_sent = (0..1000).any(|_| {
            pair.sender.device.counters().unwrap();
            pair.sender.queue.poll().unwrap().count() == 1
        });
        assert!(is_sent, "{offload:?}");
    }
}

#[test]
fn slow_dma_holds_a_message_up() {
    let fabric = fabric();
    let mut pair = Pair::open(&fabric, Offload::On);
    pair.post(b"gradient");
    fabric.set_dma_delay(1, Duration::from_micros(1), Duration::from_millis(5));
    assert_eq!(pair.sender.queue.wait(Duration::from_millis(4)).unwrap().count(), 0);
    assert_eq!(&pair.receiver.next().buffer[..], b"gradient");
}

#[test]
fn every_card_of_a_large_fabric_has_its_own_address() {
    let fabric = Fabric::builder().cards(257).build().unwrap();
    let (mut sender, mut receiver) =
        (Side::open(&fabric, 256, Offload::On), Side::open(&fabric, 99, Offload::On));
    assert_eq!(fabric.ip(256).to_string(), "192.0.3.1");
    assert_eq!(receiver.device.port().unwrap().ip, fabric.ip(99));
    let peer = sender.device.address_handle(receiver.endpoint.address()).unwrap();
    receiver.endpoint.receive(receiver.device.buffer(1).unwrap(), 0).unwrap();
    sender.endpoint.send(&peer, sender.device.buffer(1).unwrap(), 0).unwrap();
    assert_eq!(sender.next().result, Ok(()));
}

#[test]
fn a_live_fabric_serves_several_threads_under_faults() {
    for offload in OFFLOADS {
        let fabric = Fabric::builder().faults(STORM).live().build().unwrap();
        let mut pair = Pair::open(&fabric, offload);
        let message = pattern(256 << 10);
        pair.post(&message);
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(pair.receiver.next().buffer[..] == message));
            assert_eq!(pair.sender.next().result, Ok(()));
        });
        assert!(fabric.stats().lost > 0);
    }
}

#[test]
fn the_device_named_sim_is_a_card_that_reaches_itself() {
    let device = Device::open("sim").unwrap();
    assert_eq!((device.info().backend, &*device.info().name), (Backend::Simulator, "sim"));
    let mut queue = device.completion_queue(2).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Srd)).unwrap();
    let itself = device.address_handle(endpoint.address()).unwrap();
    endpoint.receive(device.buffer(8).unwrap(), 0).unwrap();
    endpoint.send(&itself, device.buffer(8).unwrap(), 1).unwrap();
    for _ in 0..2 {
        assert_eq!(queue.wait(PATIENCE).unwrap().next().unwrap().result, Ok(()));
    }
}

#[test]
fn a_writer_that_fails_is_reported_and_the_run_goes_on() {
    let fabric = fabric();
    let error = fabric.capture(Sink::holding(0)).unwrap_err();
    assert!(error.to_string().contains("write the capture"), "{error}");

    let mut pair = Pair::open(&fabric, Offload::On);
    for what in ["capture", "trace"] {
        // A short run fails only at the flush, a long one on the way.
        for len in [100, 1 << 20] {
            match what {
                "capture" => fabric.capture(Sink::holding(64)).unwrap(),
                _ => fabric.trace(Sink::holding(64)),
            }
            pair.transfer(&pattern(len));
            let Err(Error::Os { action, cause, .. }) = fabric.finish() else {
                panic!("{what}, {len}")
            };
            assert_eq!(action, format!("write the {what}"));
            assert_eq!(cause.kind(), io::ErrorKind::StorageFull);
        }
    }
    fabric.finish().unwrap();
}

#[test]
fn bad_settings_are_refused_by_name() {
    for cards in [0, 1025, usize::MAX] {
        let error = Fabric::builder().cards(cards).build().unwrap_err();
        assert!(error.to_string().contains("1 to 1024"), "{error}");
    }
    let (fabric, none) = (fabric(), Faults::default());
    for (faults, name) in [
        (none.loss(10.0), "loss"),
        (none.duplicate(-0.1), "duplicate"),
        (none.corrupt(f64::NAN), "corrupt"),
        (none.reorder(f64::INFINITY), "reorder"),
    ] {
        assert!(fabric.set_faults(faults).unwrap_err().to_string().contains(name));
        assert!(matches!(Fabric::builder().faults(faults).build(), Err(Error::InvalidArgument(_))));
    }
    assert!(matches!(fabric.open(2), Err(Error::NotFound { .. })));
    assert!(fabric.attach_tap("tap0").unwrap_err().to_string().contains("live()"));
    let live = Fabric::builder().live().build().unwrap();
    assert!(matches!(live.attach_tap("no/good"), Err(Error::InvalidArgument(_))));
}

#[test]
#[should_panic = "the filter's own message"]
fn a_failed_assertion_in_a_filter_fails_the_test_and_not_the_process() {
    let fabric = fabric();
    let mut pair = Pair::open(&fabric, Offload::On);
    fabric.drop_if(|packet| {
        assert_ne!(packet.kind(), PacketKind::Data, "the filter's own message");
        false
    });
    pair.transfer(&pattern(1 << 20));
}

#[test]
#[should_panic = "simulated card 2: the fabric's last card is number 1"]
fn killing_a_card_that_is_not_there_says_so() {
    fabric().kill(2);
}

#[test]
fn a_card_in_a_directory_stays_powered_until_its_power_file_goes() {
    let parent = tempfile::TempDir::new().unwrap();
    let directory = parent.path().join("cards/first");
    let open = || Device::open(&format!("sim:{}", directory.display()));
    let device = open().unwrap();
    let mut port = device.port().unwrap();
    port.mtu = 1500;
    device.set_port(&port).unwrap();
    assert!(matches!(open(), Err(Error::InUse { .. })));
    drop(device);
    assert_eq!(open().unwrap().port().unwrap().mtu, 1500);
    std::fs::remove_file(directory.join("power.bin")).unwrap();
    assert_eq!(open().unwrap().port().unwrap().mtu, 9000);
}
