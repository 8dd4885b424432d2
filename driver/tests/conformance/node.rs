//! An endpoint with a completion queue of its own, and messages that can be told apart.

use std::net::IpAddr;

use uenic::{
    Address, AddressHandle, Buffer, Completion, CompletionQueue, Counters, Device, Endpoint,
    EndpointConfig, Failure, Operation, Region,
};

use crate::rig::PATIENCE;

const REGION_BYTES: usize = 4 << 20;

pub struct Node {
    pub device: Device,
    pub completions: CompletionQueue,
    pub endpoint: Endpoint,
    /// Where other hosts reach the device.
    public_ip: IpAddr,
    pub region: Region,
}

impl Node {
    pub fn new(device: Device, public_ip: IpAddr, config: &EndpointConfig) -> Self {
        let completions = device.completion_queue(2048).unwrap();
        let endpoint = device.endpoint(&completions, config).unwrap();
        let region = device.region(REGION_BYTES).unwrap();
        Self { device, completions, endpoint, public_ip, region }
    }

    /// Another endpoint on the same device.
    pub fn neighbour(&self, config: &EndpointConfig) -> Self {
        Self::new(self.device.clone(), self.public_ip, config)
    }

    pub fn address(&self) -> Address {
        let mut address = self.endpoint.address();
        address.ip = self.public_ip;
        address
    }

    pub fn handle_for(&self, peer: &Node) -> AddressHandle {
        self.device.address_handle(peer.address()).unwrap()
    }

    pub fn mtu(&self) -> usize {
        self.device.info().payload_mtu
    }

    pub fn counters(&self) -> Counters {
        self.device.counters().unwrap()
    }

    pub fn buffer(&mut self, len: usize) -> Buffer {
        if self.region.remaining() < len {
            self.region = self.device.region(len.max(REGION_BYTES)).unwrap();
        }
        self.region.cut(len).unwrap()
    }

    /// A buffer that holds message `number`.
    pub fn message(&mut self, number: u64, len: usize) -> Buffer {
        let mut buffer = self.buffer(len);
        buffer.copy_from_slice(&content(number, len));
        buffer
    }

    /// Posts message `number`, which is also its id.
    pub fn send(&mut self, to: &AddressHandle, number: u64, len: usize) {
        let message = self.message(number, len);
        self.endpoint.send(to, message, number).unwrap();
    }

    pub fn receive(&mut self, id: u64, capacity: usize) {
        let buffer = self.buffer(capacity);
        self.endpoint.receive(buffer, id).unwrap();
    }

    #[track_caller]
    pub fn next(&mut self) -> Completion {
        next(&mut self.completions)
    }

    /// Sends a message, and waits to see how that ends.
    #[track_caller]
    pub fn try_send(&mut self, to: &AddressHandle, number: u64, len: usize) -> Result<(), Failure> {
        self.send(to, number, len);
        let completion = self.next();
        assert_eq!((completion.operation, completion.id), (Operation::Send, number));
        assert!(completion.buffer[..] == content(number, len), "the buffer came back changed");
        completion.result
    }

    #[track_caller]
    pub fn expect_sent(&mut self, number: u64) {
        let Completion { operation, id, result, .. } = self.next();
        assert_eq!((operation, id, result), (Operation::Send, number, Ok(())));
    }

    #[track_caller]
    pub fn expect_message(&mut self, number: u64, len: usize) -> Completion {
        let completion = self.next();
        assert_eq!((completion.operation, completion.result), (Operation::Receive, Ok(())));
        assert_eq!(completion.buffer.len(), len);
        assert!(completion.buffer[..] == content(number, len), "this is not message {number}");
        completion
    }

    /// Moves one message to `peer`, from posting its receive to checking its bytes.
    #[track_caller]
    pub fn deliver(&mut self, peer: &mut Node, number: u64, len: usize) {
        peer.receive(number, len);
        assert_eq!(self.try_send(&self.handle_for(peer), number, len), Ok(()));
        assert_eq!(peer.expect_message(number, len).id, number);
    }
}

#[track_caller]
pub fn next(completions: &mut CompletionQueue) -> Completion {
    completions.wait(PATIENCE).unwrap().next().expect("nothing completed")
}

/// Starts with its number, and differs from place to place and from every other message.
pub fn content(number: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (nth, word) in (0u64..).zip(bytes.as_chunks_mut().0) {
        *word = (number ^ nth.wrapping_mul(0x9E37_79B9_7F4A_7C15)).to_le_bytes();
    }
    bytes.truncate(len);
    bytes
}

/// The number of a message of at least eight bytes, once the rest has been checked against it.
#[track_caller]
pub fn number_of(message: &[u8]) -> u64 {
    let number = u64::from_le_bytes(*message.first_chunk().unwrap());
    assert!(message == content(number, message.len()), "message {number} is damaged");
    number
}
