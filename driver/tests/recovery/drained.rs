//! An endpoint that is drained when its card is rebuilt.

use std::time::Duration;

use uenic::{Matching, Operation, Request};

use crate::rig::{Pair, rud};

const LONG: usize = 100_000;

#[test]
fn a_long_message_that_waits_for_it_holds_up_no_other_transfer() {
    let mut pair = Pair::new(&rud().matching(Matching::default()));
    let window = pair.b.device.window(LONG, uenic::Access::new().write()).unwrap();
    pair.b.receive(1, LONG);
    pair.a.send(&pair.to_b, 1, LONG);
    // Only `b` polls, so the message is asked for, but not resumed.
    assert_eq!(pair.b.queue.wait(Duration::from_millis(1)).unwrap().len(), 0);
    pair.b.endpoint.drain().unwrap();
    pair.fabric.crash(1);
    assert_eq!(pair.b.queue.wait(Duration::from_secs(2)).unwrap().len(), 0);
    pair.poll_for(Duration::from_millis(10));

    let write = Request::write(&pair.to_b, pair.a.message(2, LONG), window.key(), 0);
    pair.a.endpoint.post(write, 2).unwrap();
    pair.until("the write ends", |pair| pair.a.results(Operation::Write) == [(2, Ok(()))]);
    assert!(pair.b.received().is_empty());
    pair.b.endpoint.resume().unwrap();
    pair.until("the message arrives", |pair| pair.b.received() == [1]);
}
