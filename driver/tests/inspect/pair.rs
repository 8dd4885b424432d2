//! Two devices, of which the first sends to the second.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use uenic::manage::Manager;
use uenic::sim::{Fabric, PacketKind};
use uenic::{
    AddressHandle, CompletionQueue, Device, Endpoint, EndpointConfig, Offload, Options, Transport,
};

pub const OFFLOADS: [Offload; 2] = [Offload::On, Offload::Off];
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const PACKET_BYTES: usize = 4096;

pub fn fabric() -> Fabric {
    Fabric::builder().seed(7).build().unwrap()
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

pub struct Side {
    pub device: Device,
    pub manager: Manager,
    pub queue: CompletionQueue,
    pub endpoint: Endpoint,
}

impl Side {
    pub fn on_card(fabric: &Fabric, card: usize, offload: Offload) -> Self {
        Self::new(fabric.open_with(card, &Options::default().offload(offload)).unwrap())
    }

    pub fn on_udp() -> Self {
        Self::new(Device::open("udp:127.0.0.1:0").unwrap())
    }

    pub fn new(device: Device) -> Self {
        let queue = device.completion_queue(64).unwrap();
        let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
        Self { manager: device.manager(), device, queue, endpoint }
    }

    pub fn post(&mut self, peer: &AddressHandle, len: usize) {
        let mut buffer = self.device.buffer(len).unwrap();
        buffer.copy_from_slice(&pattern(len));
        self.endpoint.send(peer, buffer, 0).unwrap();
    }
}

pub struct Pair {
    pub sender: Side,
    pub receiver: Side,
    peer: AddressHandle,
}

impl Pair {
    pub fn on_cards(fabric: &Fabric, offload: Offload) -> Self {
        Self::new(Side::on_card(fabric, 0, offload), Side::on_card(fabric, 1, offload))
    }

    pub fn new(sender: Side, receiver: Side) -> Self {
        let peer = sender.device.address_handle(receiver.endpoint.address()).unwrap();
        Self { sender, receiver, peer }
    }

    pub fn post(&mut self, len: usize) {
        self.receiver.endpoint.receive(self.receiver.device.buffer(len).unwrap(), 0).unwrap();
        self.sender.post(&self.peer, len);
    }

    pub fn finish(&mut self) {
        let arrival = self.receiver.queue.wait(PATIENCE).unwrap().next().expect("no message");
        assert!(arrival.buffer[..] == pattern(arrival.buffer.len()));
        let sent = self.sender.queue.wait(PATIENCE).unwrap().next().expect("no completion");
        assert_eq!(sent.result, Ok(()));
    }

    pub fn transfer(&mut self, len: usize) {
        self.post(len);
        self.finish();
    }
}

#[derive(Clone)]
pub struct Seen {
    pub from: usize,
    pub kind: PacketKind,
    pub psn: Option<u32>,
    pub frame: Vec<u8>,
}

/// Every frame on a fabric, as it was sent.
pub struct Wire(Arc<Mutex<Vec<Seen>>>);

impl Wire {
    pub fn watch(fabric: &Fabric) -> Self {
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let wire = Self(Arc::clone(&seen));
        fabric.drop_if(move |packet| {
            let (from, kind, psn) = (packet.from().unwrap(), packet.kind(), packet.psn());
            seen.lock().unwrap().push(Seen { from, kind, psn, frame: packet.frame().into() });
            false
        });
        wire
    }

    /// Those since the last call.
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Those of one kind since the last call, of which there must be some.
    pub fn take_only(&self, kind: PacketKind) -> Vec<Seen> {
        let seen: Vec<_> = self.take().into_iter().filter(|seen| seen.kind == kind).collect();
        assert!(!seen.is_empty(), "no {kind:?} was sent");
        seen
    }
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: uenic::Result<T>, saying: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(saying), "{error}");
}
