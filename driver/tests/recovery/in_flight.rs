//! What becomes of operations that a crash catches.

use std::time::Duration;

use uenic::Operation::{Receive, Send};
use uenic::sim::{CardFault, PacketKind, When};
use uenic::{Counter, EndpointConfig, Failure, Matching, Request, Selector, Transport};

use crate::rig::{Node, Pair, SECOND, number_of, rud};

const MOMENT: Duration = Duration::from_millis(1);
const LONG: usize = 100_000;

fn matching() -> EndpointConfig {
    rud().matching(Matching::default().eager_limit(1024))
}

#[test]
fn a_crash_between_a_delivery_and_its_first_ack_does_not_deliver_twice() {
    for transport in [Transport::Rud, Transport::Rod, Transport::Srd] {
        // The second time, the resent SYN comes only long after the card is back.
        for silence in [Duration::ZERO, 5 * SECOND] {
            let mut pair = Pair::new(&EndpointConfig::new(transport));
            (0..2).for_each(|id| pair.b.receive(id, 100));
            pair.fabric.strike(1, CardFault::Crash, When::Sending(PacketKind::Ack, 1));
            pair.a.send(&pair.to_b, 7, 100);
            pair.until("it is delivered", |pair| !pair.b.done.is_empty());
            pair.fabric.cut(0, 1, silence);
            pair.poll_for(silence + 2 * SECOND);

            assert_eq!((pair.b.received(), pair.b.recoveries()), (vec![7], 1), "{transport:?}");
            let [(7, Err(failure))] = pair.a.results(Send)[..] else { panic!("{:?}", pair.a.done) };
            assert!(failure.outcome_is_unknown(), "{failure:?}");
            pair.a.send(&pair.to_b, 8, 100);
            pair.until("the next one comes", |pair| pair.b.received() == [7, 8]);
        }
    }
}

#[test]
fn what_the_card_had_completed_is_done_and_the_rest_is_interrupted_in_order() {
    let mut pair = Pair::new(&EndpointConfig::new(Transport::Rod));
    (0..3).for_each(|id| pair.b.receive(id, 100));
    (0..5).for_each(|number| pair.a.send(&pair.to_b, number, 100));
    pair.a.endpoint.post(Request::send(&pair.to_b, b"by the agent"), 5).unwrap();
    pair.a.send(&pair.to_b, 6, 100);
    pair.fabric.run_for(MOMENT);
    pair.crash(0);
    pair.poll_for(MOMENT);

    let expected = (0..7).map(|id| (id, if id < 3 { Ok(()) } else { Err(Failure::Interrupted) }));
    assert_eq!(pair.a.results(Send), expected.collect::<Vec<_>>());
    assert_eq!(number_of(&pair.a.done[6].buffer), 6);
    assert!(Failure::Interrupted.outcome_is_unknown());
    pair.exchange();
}

#[test]
fn receives_stay_posted_in_their_order_through_laps_of_the_ring_and_many_crashes() {
    let mut pair = Pair::new(&EndpointConfig::new(Transport::Rod).depth(4, 4));
    let counter = Counter::new();
    let post = |pair: &mut Pair, id: u64| match id % 3 {
        0 => {
            let request = Request::receive(pair.b.device.buffer(100).unwrap());
            pair.b.endpoint.post(request.counted_by(&counter), id).unwrap();
        }
        _ => pair.b.receive(id, 100),
    };
    (0..4).for_each(|id| post(&mut pair, id));
    for number in 0..12 {
        // Long enough for the peer's context to close, and for the failure to be forgiven.
        pair.fabric.run_for(11 * SECOND);
        pair.crash(1);
        pair.a.send(&pair.to_b, number, 100);
        pair.until("it has come", |pair| pair.b.done.len() > number as usize);
        post(&mut pair, number + 4);
    }
    assert_eq!(pair.b.results(Receive), (0..12).map(|id| (id, Ok(()))).collect::<Vec<_>>());
    assert_eq!((pair.b.received(), counter.successes()), ((0..12).collect(), 4));
}

#[test]
fn an_announced_message_outlasts_a_crash_of_either_card() {
    for card in [0, 1] {
        let mut pair = Pair::new(&matching());
        pair.a.send(&pair.to_b, 1, LONG);
        pair.poll_for(SECOND / 2);
        pair.crash(card);
        pair.b.receive(1, LONG);
        pair.until("it has come", |pair| pair.a.done.len() + pair.b.done.len() == 2);
        assert_eq!((pair.a.results(Send), pair.b.received()), (vec![(1, Ok(()))], vec![1]));
    }
}

#[test]
fn a_reservation_is_made_again() {
    let mut pair = Pair::new(&matching());
    pair.a.send(&pair.to_b, 1, LONG);
    pair.poll_for(MOMENT);
    // The sender does not poll, and so leaves the receiver's request for the message unanswered.
    pair.b.receive(1, LONG);
    assert_eq!(pair.b.queue.wait(SECOND / 2).unwrap().len(), 0);
    pair.fabric.crash(1);
    assert_eq!(pair.b.queue.wait(SECOND).unwrap().len(), 0);
    assert_eq!(pair.b.recoveries(), 1);
    pair.until("it has come", |pair| pair.a.done.len() + pair.b.done.len() == 2);
    assert_eq!((pair.a.results(Send), pair.b.received()), (vec![(1, Ok(()))], vec![1]));
}

#[test]
fn a_message_that_waited_for_an_interrupted_one_is_matched() {
    let mut pair = Pair::new(&matching());
    pair.exchange();
    pair.fabric.drop_if(|packet| packet.kind() == PacketKind::Data && packet.frame().len() > 900);
    pair.b.receive(0, 1000);
    pair.a.send(&pair.to_b, 1, 1000);
    pair.a.send(&pair.to_b, 2, 100);
    pair.poll_for(MOMENT);
    assert!(pair.b.done.is_empty());
    pair.crash(0);
    pair.until("the second is matched", |pair| pair.b.received() == [2]);
    assert!(pair.a.results(Send).contains(&(1, Err(Failure::Interrupted))));
}

#[test]
fn unexpected_messages_and_the_hold_on_their_sender_outlast_a_crash() {
    let limits = Matching::default().eager_limit(1024).overflow_buffers(8).unexpected_limit(8192);
    let mut pair = Pair::new(&rud().matching(limits));
    let tagged = |pair: &mut Pair, number: u64| {
        let request = Request::send(&pair.to_b, pair.a.message(number, 1000)).tag(number);
        pair.a.endpoint.post(request, number).unwrap();
        pair.poll_for(MOMENT);
    };
    let mut sent = 0;
    while pair.a.done.len() == sent as usize {
        tagged(&mut pair, sent);
        sent += 1;
    }
    let kept = sent - 1;
    pair.crash(1);
    tagged(&mut pair, sent);
    pair.poll_for(SECOND / 2);
    assert_eq!(pair.a.done.iter().filter(|done| done.result.is_ok()).count() as u64, kept);

    for tag in 0..kept {
        let buffer = pair.b.device.buffer(1000).unwrap();
        pair.b.endpoint.post(Request::receive_matching(buffer, Selector::tag(tag)), tag).unwrap();
    }
    pair.until("the sender goes on", |pair| pair.a.done.len() as u64 == sent + 1);
    assert_eq!(pair.b.received(), (0..kept).collect::<Vec<_>>());
}

#[test]
fn a_long_message_that_its_receiver_gives_up_ends_at_its_sender_too() {
    let mut pair = Pair::new(&matching());
    // A chain needs a region to land in, and there will be none left.
    let mut chain = pair.b.device.buffer(LONG / 2).unwrap();
    chain.append(pair.b.device.buffer(LONG / 2).unwrap());
    let _hoard: Vec<_> = std::iter::from_fn(|| pair.b.device.region(0).ok()).collect();
    pair.b.endpoint.receive(chain, 1).unwrap();
    pair.a.send(&pair.to_b, 1, LONG);
    pair.until("both have ended", |pair| pair.a.done.len() + pair.b.done.len() == 2);
    assert_eq!(pair.b.results(Receive), [(1, Err(Failure::NoResources))]);
    assert_eq!(pair.a.results(Send), [(1, Err(Failure::Aborted))]);
}

#[test]
fn a_long_message_that_its_sender_gives_up_frees_its_receive_at_once() {
    let mut pair = Pair::new(&matching());
    let doomed = pair.a.handle_for(&pair.b);
    pair.a.send(&doomed, 1, LONG);
    pair.poll_for(MOMENT);
    drop(doomed);
    pair.b.receive(1, LONG);
    pair.poll_for(50 * MOMENT);
    assert_eq!(pair.a.results(Send), [(1, Err(Failure::Flushed))]);
    assert_eq!(pair.b.results(Receive), [(1, Err(Failure::Aborted))]);
}

#[test]
fn a_long_message_to_an_endpoint_that_has_gone_is_not_in_the_way_of_its_successor() {
    // So that both streams start with the same token.
    const KEYS: [u32; 2] = [1, 1 + (1 << 11)];
    let mut pair = Pair::new(&matching());
    let at_one_place = |pair: &Pair, key, eager_limit| {
        let config = rud().at(9, 9).key(key).matching(Matching::default().eager_limit(eager_limit));
        let node = Node::new(pair.b.device.clone(), &config);
        (pair.a.handle_for(&node), node)
    };
    let (to_first, first) = at_one_place(&pair, KEYS[0], 1024);
    pair.a.send(&to_first, 1, LONG);
    pair.poll_for(MOMENT);
    drop(first);
    let (to_second, second) = at_one_place(&pair, KEYS[1], 256);
    pair.b = second;
    pair.b.receive(2, 1000);
    pair.a.send(&to_second, 2, 1000);
    pair.until("it has ended", |pair| !pair.a.done.is_empty());
    assert_eq!(pair.a.results(Send), [(2, Ok(()))]);
}

#[test]
fn a_long_message_ends_at_a_sender_that_seemed_gone_while_its_card_was_not_recovered() {
    let mut pair = Pair::new(&matching());
    (1..=2).for_each(|number| pair.a.send(&pair.to_b, number, LONG));
    pair.poll_for(MOMENT);
    pair.fabric.strike(0, CardFault::Reset, When::Now);
    pair.fabric.run_for(2 * SECOND);
    for id in 1..=2 {
        pair.b.receive(id, LONG);
        assert_eq!(pair.b.next().result, Err(Failure::EndpointGone));
    }
    assert_eq!(pair.b.queue.wait(5 * SECOND).unwrap().len(), 0);
    pair.poll_for(2 * SECOND);
    pair.a.done.sort_by_key(|done| done.id);
    assert_eq!(pair.a.results(Send), [1, 2].map(|id| (id, Err(Failure::Aborted))));
}
