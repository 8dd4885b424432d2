//! More unexpected messages than anyone wanted.

use std::time::Duration;

use uenic::{AddressHandle, Counter, Error, Failure, Matching, Request, Selector};

use crate::matched::{LONG, assert_holds, limits};
use crate::node::{Node, content};
use crate::rig::{Backend, PATIENCE, Rig, Setup};

const MESSAGE_BYTES: usize = 64;
/// What each counts as, by the documentation of `Matching::unexpected_limit`.
const COST_BYTES: usize = MESSAGE_BYTES + 320;

/// Sends messages `0..count`, each tagged with its number, as fast as its queue allows.
struct Flooder {
    node: Node,
    to: AddressHandle,
    count: u64,
    posted: u64,
    sent: Counter,
}

impl Flooder {
    fn new(node: Node, victim: &Node, count: u64) -> Self {
        Self { to: node.handle_for(victim), node, count, posted: 0, sent: Counter::new() }
    }

    fn step(&mut self) {
        let mut batch = self.node.endpoint.batch();
        while self.posted < self.count {
            let bytes = content(self.posted, MESSAGE_BYTES);
            let request = Request::send(&self.to, &bytes[..]).tag(self.posted);
            match batch.post(request.counted_by(&self.sent).quiet(), self.posted) {
                Ok(()) => self.posted += 1,
                Err(refusal) if matches!(refusal.error, Error::Full { .. }) => break,
                Err(refusal) => panic!("{refusal}"),
            }
        }
        drop(batch);
        self.node.completions.progress().unwrap();
        assert_eq!(self.sent.failures(), 0);
    }

    /// The victim's next completion. There is patience for as long as messages move.
    #[track_caller]
    fn next_of(&mut self, victim: &mut Node) -> uenic::Completion {
        let (mut sent, mut since) = (self.sent.successes(), victim.device.now());
        loop {
            self.step();
            let pause = Duration::from_micros(if self.sent.successes() > sent { 10 } else { 200 });
            if let Some(completion) = victim.completions.wait(pause).unwrap().next() {
                return completion;
            }
            if self.sent.successes() > sent {
                (sent, since) = (self.sent.successes(), victim.device.now());
            }
            assert!(victim.device.now() - since < PATIENCE, "it hangs after {sent} messages");
        }
    }
}

pub fn the_last_of_very_many_unexpected_messages_can_be_received_first(setup: Setup) {
    let is_quick = matches!(setup.backend, Backend::Sim | Backend::UdpPerProcess);
    let count = if is_quick { 100_000 } else { 3000 };
    let rig = Rig::new(setup);
    let [a, mut b] = [0, 1].map(|host| rig.matching_node(host, Matching::default()));
    let mut flooder = Flooder::new(a, &b, count);
    let mut buffer = b.buffer(MESSAGE_BYTES);
    for number in (0..count).rev() {
        b.endpoint.post(Request::receive_matching(buffer, Selector::tag(number)), 0).unwrap();
        let received = if number == count - 1 { flooder.next_of(&mut b) } else { b.next() };
        assert_holds(&received, number, MESSAGE_BYTES);
        buffer = received.buffer;
    }
    assert_eq!(b.endpoint.peek(Selector::tag(0).ignoring(u64::MAX)), None);
}

pub fn a_flood_stops_at_the_limit_and_other_peers_go_on(setup: Setup) {
    const ROOM: u64 = 256;
    const OVERFLOW_BUFFERS: u64 = 64;
    const COUNT: u64 = 3 * ROOM;
    let rig = Rig::new(setup);
    let tight = limits().unexpected_limit(ROOM as usize * COST_BYTES);
    let mut b = rig.matching_node(1, tight.stall_after(Duration::from_millis(200)));
    let mut other = rig.matching_node(2, limits());
    let mut flooder = Flooder::new(rig.matching_node(0, limits()), &b, COUNT);

    b.receive_matching(1, Selector::tag(COUNT).sent_by(other.address()), LONG);
    b.receive_matching(2, Selector::tag(COUNT - 1), MESSAGE_BYTES);
    let stalled = flooder.next_of(&mut b);
    assert_eq!((stalled.id, stalled.result), (2, Err(Failure::UnexpectedLimit)));
    assert!(stalled.result.unwrap_err().to_string().contains("unexpected_limit"));
    let sent = flooder.sent.successes();
    assert!((ROOM * 3 / 4..=ROOM + OVERFLOW_BUFFERS).contains(&sent), "{sent} were let in");

    let to_b = other.handle_for(&b);
    other.send_tagged(&to_b, COUNT + 1, 1, 100);
    other.send_tagged(&to_b, COUNT, 2, LONG);
    assert_holds(&b.next_beside(&mut other), 2, LONG);
    other.expect_all_sent(&mut b, 2);

    // Nothing was lost, and taking messages lets the rest in.
    let next = Selector::tag(0).ignoring(u64::MAX).sent_by(flooder.node.address());
    for number in 0..COUNT {
        b.receive_matching(0, next, MESSAGE_BYTES);
        assert_holds(&flooder.next_of(&mut b), number, MESSAGE_BYTES);
    }
}

/// Its resume must not wait behind the short messages that are held back.
pub fn a_sender_that_is_held_back_still_delivers_an_earlier_long_message(setup: Setup) {
    let rig = Rig::new(setup);
    let mut b = rig.matching_node(1, limits().unexpected_limit(16 * COST_BYTES));
    let mut flooder = Flooder::new(rig.matching_node(0, limits()), &b, 1000);
    flooder.node.send_tagged(&flooder.to, u64::MAX, 1, LONG);
    rig.until("the flood is refused", || {
        flooder.step();
        b.completions.progress().unwrap();
        b.counters().rx_not_ready > 100
    });
    b.receive_matching(0, Selector::tag(u64::MAX), LONG);
    assert_holds(&flooder.next_of(&mut b), 1, LONG);
}

pub fn tiny_queues_carry_floods_from_all_sides(setup: Setup) {
    const COUNT: u64 = 100;
    let rig = Rig::new(setup);
    let tiny = limits().overflow_buffers(2).unexpected_limit(4 * COST_BYTES);
    let config = rig.config().depth(4, 1).matching(tiny);
    let [a, mut b, c] = [0, 1, 2].map(|host| rig.node_with(host, Default::default(), &config));
    let mut flooders = [a, c].map(|node| Flooder::new(node, &b, COUNT));
    for number in 0..COUNT {
        flooders.iter_mut().for_each(Flooder::step);
        for flooder in &mut flooders {
            let next = Selector::tag(0).ignoring(u64::MAX).sent_by(flooder.node.address());
            b.receive_matching(0, next, MESSAGE_BYTES);
            assert_holds(&flooder.next_of(&mut b), number, MESSAGE_BYTES);
        }
    }
}
