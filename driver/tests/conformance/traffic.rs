//! Numbered messages in both directions at once.

use std::collections::BTreeSet;
use std::time::Duration;

use uenic::{AddressHandle, Buffer, Completion, Operation, Transport};

use crate::node::{Node, content, number_of};
use crate::rig::{PATIENCE, Rig, Seen};

/// Written over a send's buffer the moment that it completes.
pub const SCRIBBLE: u8 = 0xEE;

pub fn carries_scribble(packet: &Seen<'_>) -> bool {
    packet.payload.ends_with(&[SCRIBBLE; 8]) || packet.payload.starts_with(&[SCRIBBLE; 8])
}

/// What each end sends.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub messages: u64,
    /// How many sends, and how many receives, each end keeps posted.
    pub depth: u64,
    longest_bytes: usize,
}

struct End<'a> {
    node: &'a mut Node,
    peer: AddressHandle,
    posted: u64,
    sent: BTreeSet<u64>,
    received: BTreeSet<u64>,
}

impl Traffic {
    pub fn new(rig: &Rig, node: &Node, messages: u64, depth: u64) -> Self {
        let packets = if rig.setup.transport == Transport::Rud { 3 } else { 1 };
        Self { messages, depth, longest_bytes: packets * node.mtu() }
    }

    pub fn len_of(&self, number: u64) -> usize {
        8 + number as usize * 2731 % (self.longest_bytes - 7)
    }

    /// Checks that each message completes once at each end, intact.
    pub fn exchange(&self, rig: &Rig, a: &mut Node, b: &mut Node) {
        self.exchange_while(rig, a, b, || {});
    }

    /// Like `exchange`, and calls `meddle` at each completion.
    pub fn exchange_while(&self, rig: &Rig, a: &mut Node, b: &mut Node, mut meddle: impl FnMut()) {
        let (to_b, to_a) = (a.handle_for(b), b.handle_for(a));
        let mut ends = [self.prepare(a, to_b), self.prepare(b, to_a)];
        for end in &mut ends {
            for _ in 0..self.depth {
                let buffer = end.node.buffer(self.longest_bytes);
                self.send_next(end, buffer);
            }
        }
        let (mut remaining, mut last_progress) = (4 * self.messages, rig.now());
        let mut timeout = Duration::ZERO;
        while remaining > 0 {
            assert!(rig.now() - last_progress < PATIENCE, "stuck with {remaining} to complete");
            let before = remaining;
            for end in &mut ends {
                for completion in end.node.completions.wait(timeout).unwrap().collect::<Vec<_>>() {
                    self.check_and_repost(end, completion);
                    (remaining, last_progress) = (remaining - 1, rig.now());
                    meddle();
                }
            }
            timeout = Duration::from_micros(if remaining == before { 200 } else { 0 });
        }
        for End { sent, received, .. } in &ends {
            assert!(sent.iter().copied().eq(0..self.messages) && sent == received);
        }
        // Receives are still posted, so a second delivery would show.
        rig.assert_quiet(ends.map(|end| end.node));
    }

    fn prepare<'a>(&self, node: &'a mut Node, peer: AddressHandle) -> End<'a> {
        (0..self.depth).for_each(|id| node.receive(id, self.longest_bytes));
        End { node, peer, posted: 0, sent: BTreeSet::new(), received: BTreeSet::new() }
    }

    fn send_next(&self, end: &mut End<'_>, mut buffer: Buffer) {
        if end.posted < self.messages {
            let message = content(end.posted, self.len_of(end.posted));
            buffer.set_len(message.len());
            buffer.copy_from_slice(&message);
            end.node.endpoint.send(&end.peer, buffer, end.posted).unwrap();
            end.posted += 1;
        }
    }

    fn check_and_repost(&self, end: &mut End<'_>, completion: Completion) {
        let Completion { id, operation, result, mut buffer, .. } = completion;
        assert_eq!(result, Ok(()), "{operation:?} {id}");
        let number = number_of(&buffer);
        assert_eq!(buffer.len(), self.len_of(number));
        buffer.fill(SCRIBBLE);
        if operation == Operation::Send {
            assert_eq!(id, number, "a send came back with another's buffer");
            assert!(end.sent.insert(number), "send {number} completed twice");
            self.send_next(end, buffer);
        } else {
            assert!(end.received.insert(number), "message {number} arrived twice");
            end.node.endpoint.receive(buffer, id).unwrap();
        }
    }
}
