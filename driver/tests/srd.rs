//! The rows of docs/srd.md that an application can bring about. The firmware's tests have the rest.
#![cfg(feature = "sim")]

mod tables;

use std::sync::mpsc;
use std::time::Duration;

use crc_fast::{CrcAlgorithm, checksum};
use uenic::sim::{Fabric, PacketKind};
use uenic::{
    Access, Address, AddressHandle, Completion, CompletionQueue, Device, Endpoint, EndpointConfig,
    EndpointState, Event, Failure, Operation, Options, RemoteKey, Request, Transport,
};

const PAGE: &str = include_str!("../../docs/srd.md");
const SECOND: Duration = Duration::from_secs(1);
/// Where things are in a frame.
const SOURCE_ADDRESS: usize = 26;
const PDS: usize = 42;
const RETURN_CODE: usize = PDS + 32 + 1;

struct End {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
}

impl End {
    fn new(fabric: &Fabric, card: usize, config: &EndpointConfig) -> Self {
        let device = fabric.open_with(card, &Options::default()).unwrap();
        let queue = device.completion_queue(256).unwrap();
        Self { endpoint: device.endpoint(&queue, config).unwrap(), device, queue }
    }

    fn receive(&mut self, len: usize) {
        self.endpoint.receive(self.device.buffer(len).unwrap(), 0).unwrap();
    }

    fn next(&mut self) -> Completion {
        self.queue.wait(200 * SECOND).unwrap().next().expect("nothing completed")
    }
}

struct Pair {
    fabric: Fabric,
    a: End,
    b: End,
    to_b: AddressHandle,
}

fn srd() -> EndpointConfig {
    EndpointConfig::new(Transport::Srd)
}

impl Pair {
    fn new(config: &EndpointConfig) -> Self {
        let fabric = Fabric::builder().memory_bytes(256 << 10).build().unwrap();
        let (a, b) = (End::new(&fabric, 0, config), End::new(&fabric, 1, &srd()));
        Self { to_b: a.device.address_handle(b.endpoint.address()).unwrap(), fabric, a, b }
    }

    fn post(&mut self, len: usize) {
        self.a.endpoint.post(Request::send(&self.to_b, &vec![7; len][..]), 0).unwrap();
    }

    fn send(&mut self, len: usize) -> Result<(), Failure> {
        self.post(len);
        self.a.next().result
    }

    fn deliver(&mut self) {
        self.b.receive(8);
        assert_eq!((self.send(8), self.b.next().result), (Ok(()), Ok(())));
    }

    fn readdress(&mut self, change: impl FnOnce(&mut Address)) {
        let mut address = self.b.endpoint.address();
        change(&mut address);
        self.to_b = self.a.device.address_handle(address).unwrap();
    }

    fn write(&mut self, key: RemoteKey) -> Result<(), Failure> {
        self.a.endpoint.post(Request::write(&self.to_b, b"x", key, 0), 0).unwrap();
        self.a.next().result
    }

    /// Sends a message, and has `change` rewrite each ACK up to its completion.
    fn send_with_answers(&mut self, change: impl Fn(&mut Vec<u8>)) -> Result<(), Failure> {
        let (frames, acks) = mpsc::channel();
        self.fabric.drop_if(move |packet| {
            packet.kind() == PacketKind::Ack
                && packet.from().is_some()
                && frames.send(packet.frame().to_vec()).is_ok()
        });
        self.post(8);
        loop {
            for mut frame in acks.try_iter() {
                frame.truncate(frame.len() - 4);
                change(&mut frame);
                let crc = checksum(CrcAlgorithm::Crc32Iscsi, &frame[SOURCE_ADDRESS..]) as u32;
                self.fabric.inject(&[&frame[..], &crc.to_be_bytes()].concat());
            }
            if let Some(completion) = self.a.queue.wait(SECOND / 2000).unwrap().next() {
                return completion.result;
            }
        }
    }

    /// Does what the row with this code describes.
    fn bring_about(mut self, code: &str) -> Result<(), Failure> {
        match code {
            "0" => {
                self.b.receive(8);
                self.send(8).and(self.b.next().result)
            }
            "1" => {
                self.a.receive(8);
                self.post(8);
                self.fabric.run_for(SECOND);
                self.a.endpoint.flush().unwrap();
                let [first, second] = [self.a.next().result, self.a.next().result];
                assert_eq!(first, second);
                first
            }
            "6" => self.send(self.a.device.info().payload_mtu + 1),
            "7" => {
                let _to_a = self.b.device.address_handle(self.a.endpoint.address()).unwrap();
                self.write(RemoteKey(1))
            }
            "8" => {
                self.deliver();
                self.fabric.drop_if(|_| true);
                self.post(8);
                self.fabric.run_for(SECOND / 10);
                drop(self.b);
                let _restarted = End::new(&self.fabric, 1, &srd());
                self.fabric.drop_if(|_| false);
                self.a.next().result
            }
            "9" => {
                self.readdress(|address| address.key ^= 1);
                self.send(8)
            }
            "10" => Self::new(&srd().not_ready_retries(3)).send(8),
            "11" => {
                self.b.receive(7);
                self.send(8)
            }
            "12" => self.send_with_answers(|ack| ack[RETURN_CODE] = 0x3D),
            "13" | "15" => {
                if code == "13" {
                    self.deliver();
                }
                self.fabric.kill(1);
                let (start, result) = (self.fabric.now(), self.send(8));
                assert_eq!(
                    (self.fabric.now() - start).as_secs(),
                    if code == "13" { 60 } else { 10 }
                );
                result
            }
            "14" => {
                let window = self.b.device.window(8, Access::new().write()).unwrap();
                self.write(window.key())
            }
            "18" => self.send_with_answers(|ack| ack[RETURN_CODE] = 0x06),
            // A NACK for the same packet, which says that there is no context to spare.
            "32" => self.send_with_answers(|ack| {
                let psn =
                    u32::from_be_bytes(*ack[PDS + 4..].first_chunk().unwrap()).wrapping_add(1);
                ack[PDS..][..10]
                    .copy_from_slice(&[&[0x50, 0, 4, 0], &psn.to_be_bytes()[..], &[0, 0]].concat());
            }),
            "33" => {
                // Ordered flows keep their contexts while their receivers are not ready, and deaf to
                // the plea to yield.
                self.fabric.drop_if(|packet| packet.kind() == PacketKind::Control);
                let rod = EndpointConfig::new(Transport::Rod);
                let targets =
                    [(); 60].map(|()| self.b.device.endpoint(&self.b.queue, &rod).unwrap());
                let mut sources =
                    [(); 2].map(|()| self.a.device.endpoint(&self.a.queue, &rod).unwrap());
                let handles = targets
                    .each_ref()
                    .map(|it| self.a.device.address_handle(it.address()).unwrap());
                for (source, to) in handles.iter().flat_map(|to| [(0, to), (1, to)]) {
                    sources[source].post(Request::send(to, b"x"), 1).unwrap();
                }
                self.fabric.run_for(SECOND);
                self.post(8);
                std::iter::repeat_with(|| self.a.next()).find(|it| it.id == 0).unwrap().result
            }
            "35" => {
                self.fabric.set_path_mtu(Some(1500));
                self.b.receive(4096);
                self.send(4096)
            }
            _ => panic!("nothing checks status {code}"),
        }
    }
}

#[test]
fn each_status_has_the_cause_and_meaning_that_its_row_says() {
    let rows = tables::rows(PAGE, "Statuses");
    assert_eq!(rows.len(), 20);
    for row in rows.iter().filter(|row| row[3] != "Firmware's host") {
        let result = Pair::new(&srd()).bring_about(&row[0]);
        let name = result.err().map_or(String::new(), |failure| format!("{failure:?}"));
        let done = result
            .map_or_else(|it| if it.outcome_is_unknown() { "Perhaps" } else { "No" }, |()| "Yes");
        assert_eq!((&name, done), (&row[2], row[4].as_str()), "status {}", row[0]);
    }
}

#[test]
fn each_event_comes_when_its_row_says() {
    for row in tables::rows(PAGE, "Events").iter().filter(|row| row[2] == "Application") {
        let mut pair = Pair::new(&srd());
        let expected = match row[0].as_str() {
            "PeerUnresponsive" => {
                pair.fabric.kill(1);
                pair.post(8);
                assert!(pair.send(8).is_err());
                Event::PeerUnresponsive((pair.fabric.ip(1), 4793).into())
            }
            "SendsDrained" => {
                pair.post(8);
                pair.fabric.run_for(SECOND);
                pair.a.endpoint.drain().unwrap();
                assert_eq!(pair.a.device.events(SECOND).unwrap(), []);
                pair.b.receive(8);
                Event::SendsDrained(pair.a.endpoint.address())
            }
            other => panic!("nothing checks {other}"),
        };
        assert_eq!(pair.a.device.events(SECOND).unwrap(), [expected]);
        assert_eq!(pair.a.device.events(SECOND).unwrap(), []);
    }
}

#[test]
fn an_endpoint_drains_resumes_flushes_and_restarts() {
    let mut pair = Pair::new(&srd());
    assert_eq!(pair.a.endpoint.state().unwrap(), EndpointState::ReadyToSend);
    pair.b.receive(8);
    pair.a.endpoint.drain().unwrap();
    pair.post(8);
    assert!(pair.b.queue.wait(SECOND).unwrap().next().is_none());
    pair.a.endpoint.resume().unwrap();
    assert_eq!((pair.a.next().result, pair.b.next().result), (Ok(()), Ok(())));

    // More than the firmware has fetched.
    (0..100).for_each(|_| pair.b.receive(8));
    pair.b.endpoint.flush().unwrap();
    (0..100).for_each(|_| assert_eq!(pair.b.next().result, Err(Failure::Flushed)));
    assert_eq!(pair.send(8), Err(Failure::EndpointGone));
    pair.b.endpoint.restart().unwrap();
    pair.deliver();
}

#[test]
fn a_write_with_data_takes_a_receive_and_gives_it_back_if_it_is_given_up() {
    let mut pair = Pair::new(&srd().not_ready_retries(0));
    let _to_a = pair.b.device.address_handle(pair.a.endpoint.address()).unwrap();
    let (window, bytes) = (pair.b.device.window(9000, Access::new().write()).unwrap(), [1; 9000]);
    let write = |pair: &mut Pair| {
        pair.a
            .endpoint
            .post(Request::write(&pair.to_b, &bytes, window.key(), 0).data(5), 0)
            .unwrap();
    };
    write(&mut pair);
    assert_eq!(pair.a.next().result, Err(Failure::ReceiverNotReady));

    pair.b.receive(8);
    write(&mut pair);
    let Completion { operation, result, data, message_len, buffer, .. } = pair.b.next();
    assert_eq!(
        (operation, result, data, message_len),
        (Operation::RemoteWrite, Ok(()), Some(5), 9000)
    );
    assert_eq!((buffer.len(), buffer.capacity(), pair.a.next().result), (0, 8, Ok(())));

    pair.b.receive(8);
    pair.fabric.drop_if(|packet| packet.payload().len() == 9000 % 4096);
    write(&mut pair);
    pair.fabric.run_for(SECOND / 5000);
    pair.a.endpoint.flush().unwrap();
    assert_eq!(pair.b.next().result, Err(Failure::Aborted));
}
