//! An endpoint that shows that its device works by sending to itself.

use std::time::Duration;

use uenic::{Completion, CompletionQueue, Device, Endpoint, EndpointConfig, Request, Transport};

pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Node {
    pub endpoint: Endpoint,
    pub queue: CompletionQueue,
    pub device: Device,
}

impl Node {
    pub fn new(device: Device) -> Self {
        let queue = device.completion_queue(64).unwrap();
        let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
        Self { endpoint, queue, device }
    }

    #[track_caller]
    pub fn next(&mut self) -> Completion {
        self.queue.wait(PATIENCE).unwrap().next().expect("nothing completed")
    }

    #[track_caller]
    pub fn post_receive(&mut self) {
        self.endpoint.receive(self.device.buffer(8).unwrap(), 0).unwrap();
    }

    /// Sends to the receive that [`post_receive`](Self::post_receive) has left. That needs the
    /// device's commands, doorbells and interrupts.
    #[track_caller]
    pub fn fill_receive(&mut self) {
        let itself = self.device.address_handle(self.endpoint.address()).unwrap();
        self.endpoint.post(Request::send(&itself, b"gradient"), 1).unwrap();
        for completion in [self.next(), self.next()] {
            assert_eq!(completion.result, Ok(()));
            assert!(completion.id == 1 || completion.buffer[..] == *b"gradient");
        }
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: uenic::Result<T>, words: &str) {
    let error = outcome.err().expect("it was not refused").to_string();
    assert!(error.contains(words), "{error}");
}
