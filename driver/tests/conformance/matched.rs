//! What the cases for matching endpoints share. A long message moves only while both ends poll.

use std::time::Duration;

use uenic::{
    AddressHandle, Completion, EndpointConfig, Failure, Matching, Operation, Options, Request,
    Selector,
};

use crate::node::{Node, content};
use crate::rig::{PATIENCE, Rig};

pub const EAGER: usize = 2048;
pub const LONG: usize = 5 * EAGER + 1;

/// Small, so that long messages are quick on every back end.
pub fn limits() -> Matching {
    Matching::default().eager_limit(EAGER).overflow_buffers(64)
}

impl Rig {
    pub fn matching(&self) -> EndpointConfig {
        self.config().matching(limits())
    }

    pub fn matching_node(&self, host: usize, limits: Matching) -> Node {
        self.node_with(host, Options::default(), &self.config().matching(limits))
    }

    pub fn matching_pair(&self) -> (Node, Node) {
        (self.matching_node(0, limits()), self.matching_node(1, limits()))
    }
}

impl Node {
    /// Posts message `number`, which is also its id.
    pub fn send_tagged(&mut self, to: &AddressHandle, tag: u64, number: u64, len: usize) {
        let message = self.message(number, len);
        self.endpoint.post(Request::send(to, message).tag(tag), number).unwrap();
    }

    pub fn receive_matching(&mut self, id: u64, selector: Selector, capacity: usize) {
        let buffer = self.buffer(capacity);
        self.endpoint.post(Request::receive_matching(buffer, selector), id).unwrap();
    }

    /// Its next completion, while `other` makes progress too.
    #[track_caller]
    pub fn next_beside(&mut self, other: &mut Node) -> Completion {
        let (start, mut step) = (self.device.now(), Duration::from_micros(20));
        loop {
            other.completions.progress().unwrap();
            if let Some(completion) = self.completions.wait(step).unwrap().next() {
                return completion;
            }
            assert!(self.device.now() - start < PATIENCE, "nothing completed");
            step = (2 * step).min(Duration::from_millis(2));
        }
    }

    /// Its next `count` completions, by id.
    #[track_caller]
    pub fn collect_beside(&mut self, other: &mut Node, count: usize) -> Vec<Completion> {
        let mut completions: Vec<_> = (0..count).map(|_| self.next_beside(other)).collect();
        completions.sort_by_key(|completion| completion.id);
        completions
    }

    #[track_caller]
    pub fn expect_all_sent(&mut self, other: &mut Node, count: usize) {
        for sent in self.collect_beside(other, count) {
            assert_eq!((sent.operation, sent.result), (Operation::Send, Ok(())), "{}", sent.id);
        }
    }

    #[track_caller]
    pub fn expect_failure(&mut self, other: &mut Node, id: u64, failure: Failure) {
        let completion = self.next_beside(other);
        assert_eq!((completion.id, completion.result), (id, Err(failure)));
    }

    /// Polls until a message with this tag is among the unexpected ones.
    #[track_caller]
    pub fn await_tag(&mut self, tag: u64) {
        let has_come = || self.endpoint.peek(Selector::tag(tag)).is_some();
        assert!(self.completions.wait_until(PATIENCE, has_come).unwrap(), "tag {tag} never came");
    }
}

#[track_caller]
pub fn assert_holds(received: &Completion, number: u64, len: usize) {
    assert_eq!((received.operation, received.result), (Operation::Receive, Ok(())));
    assert_eq!((received.buffer.len(), received.message_len), (len, len));
    assert!(received.buffer[..] == content(number, len), "this is not message {number}");
}
