//! Which receive a message goes to, on endpoints whose host matches.

use std::time::Duration;

use uenic::{Buffer, Error, Failure, Options, Request, Selector};

use crate::matched::{EAGER, LONG, assert_holds, limits};
use crate::node::{content, number_of};
use crate::rig::{FAULTY, Rig, Setup, shared_tally};

const ANY_TAG: u64 = u64::MAX;

pub fn a_message_takes_the_oldest_receive_that_admits_it(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let (to_b, stranger) = (a.handle_for(&b), a.neighbour(&rig.matching()).address());
    let selectors = [
        Selector::tag(0x17).sent_by(stranger),
        Selector::tag(0x27),
        Selector::tag(0x10).ignoring(0xF),
        Selector::untagged(),
        Selector::tag(0x17).sent_by(a.address()),
        Selector::tag(0x17),
    ];
    (0..).zip(selectors).for_each(|(id, selector)| b.receive_matching(id, selector, LONG));
    let sends = [(2, 0x17, 100), (4, 0x17, LONG), (5, 0x17, 0), (1, 0x27, EAGER)];
    sends.iter().for_each(|&(number, tag, len)| a.send_tagged(&to_b, tag, number, len));
    let untagged = a.message(3, 100);
    a.endpoint.post(Request::send(&to_b, untagged).data(0xFEED_F00D), 3).unwrap();

    let received = b.collect_beside(&mut a, 5);
    for (number, tag, len) in sends {
        let completion = &received[number as usize - 1];
        assert_holds(completion, number, len);
        assert_eq!((completion.tag, completion.data), (Some(tag), None));
        assert_eq!(completion.source, Some(a.address()));
    }
    assert_holds(&received[2], 3, 100);
    assert_eq!((received[2].tag, received[2].data), (None, Some(0xFEED_F00D)));
    a.expect_all_sent(&mut b, 5);
    rig.assert_quiet([&mut a, &mut b]);
}

/// Half of the receives are posted before their messages, and half after.
pub fn messages_match_in_send_order_on_a_faulty_network(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let (to_b, count) = (a.handle_for(&b), 200 / crate::SCALE);
    let len_of = |number: u64| [8, EAGER, 100, LONG, 300][number as usize % 5];
    let any = Selector::tag(0).ignoring(ANY_TAG);
    rig.set_faults(FAULTY);
    (0..count / 2).for_each(|id| b.receive_matching(id, any, LONG));
    (0..count).for_each(|number| a.send_tagged(&to_b, number % 3, number, len_of(number)));
    let mut received = b.collect_beside(&mut a, count as usize / 2);
    (count / 2..count).for_each(|id| b.receive_matching(id, any, LONG));
    received.extend(b.collect_beside(&mut a, count as usize / 2));

    (0..).zip(&received).for_each(|(number, got)| assert_holds(got, number, len_of(number)));
    a.expect_all_sent(&mut b, count as usize);
    assert!(rig.damage().lost > 0);
}

/// The first is flushed before it arrives, after the second has overtaken it.
pub fn a_failed_send_holds_up_no_later_message(setup: Setup) {
    const MARK: u64 = 0xDEAD_BEEF_0BAD_CAFE;
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let (doomed, to_b) = (a.handle_for(&b), a.handle_for(&b));
    let (dropped, tally) = shared_tally();
    rig.drop_if(move |packet| {
        tally.count_if(packet.payload.windows(8).any(|bytes| bytes == MARK.to_le_bytes()))
    });
    b.receive_matching(0, Selector::tag(1), 8);
    a.send_tagged(&doomed, 1, MARK, 8);
    a.send_tagged(&to_b, 1, 2, 8);
    a.expect_sent(2);
    rig.assert_quiet([&mut b]);
    assert!(dropped.get() > 0);

    drop(doomed);
    a.expect_failure(&mut b, MARK, Failure::Flushed);
    assert_holds(&b.next_beside(&mut a), 2, 8);
    a.deliver(&mut b, 3, 100);
}

/// The same, but the sender has gone and cannot say so.
pub fn a_message_that_never_comes_is_waited_for_only_so_long(setup: Setup) {
    const MARK: u64 = 0xDEAD_BEEF_0BAD_CAFE;
    let rig = Rig::new(setup);
    let options = Options::default().unresponsive_after(Duration::from_millis(300));
    let (mut a, mut b) =
        (rig.matching_node(0, limits()), rig.node_with(1, options, &rig.matching()));
    let to_b = a.handle_for(&b);
    rig.drop_if(|packet| packet.payload.windows(8).any(|bytes| bytes == MARK.to_le_bytes()));
    b.receive_matching(0, Selector::tag(1), 8);
    a.send_tagged(&to_b, 1, MARK, 8);
    a.send_tagged(&to_b, 1, 2, 8);
    a.expect_sent(2);
    drop(a.endpoint);
    let start = rig.now();
    assert_holds(&b.next(), 2, 8);
    assert!(rig.now() - start >= Duration::from_millis(300));
}

pub fn a_sender_that_restarts_in_place_is_heard_in_order(setup: Setup) {
    let rig = Rig::new(setup);
    let (host, mut b) = rig.matching_pair();
    for (round, key) in (0..).zip([7, 7, 8]) {
        let mut a = host.neighbour(&rig.matching().at(3, 3).key(key));
        let (to_b, numbers) = (a.handle_for(&b), 10 * round..10 * round + 5);
        numbers.clone().for_each(|number| a.send_tagged(&to_b, 1, number, 8));
        a.expect_all_sent(&mut b, 5);
        for number in numbers {
            b.receive_matching(0, Selector::tag(1), 8);
            let received = b.next();
            assert_eq!(number_of(&received.buffer), number);
            assert_eq!(received.source, Some(a.address()));
        }
    }
}

pub fn a_short_receive_holds_the_start_and_tells_the_length(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let to_b = a.handle_for(&b);
    for (len, capacity) in [(100, 99), (LONG, LONG - 1), (LONG, 10), (LONG, 0)] {
        b.receive_matching(0, Selector::tag(5), capacity);
        a.send_tagged(&to_b, 5, 1, len);
        let received = b.next_beside(&mut a);
        assert_eq!(received.result, Err(Failure::Truncated));
        assert_eq!((received.message_len, received.tag), (len, Some(5)));
        assert!(received.buffer[..] == content(1, len)[..capacity]);
        a.expect_all_sent(&mut b, 1);
    }
}

pub fn messages_can_be_peeked_claimed_and_discarded(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let (to_b, tag) = (a.handle_for(&b), Selector::tag(9));
    assert_eq!(b.endpoint.peek(tag), None);
    for len in [100, LONG] {
        (1..=3).for_each(|number| a.send_tagged(&to_b, 9, number, len));
        a.send_tagged(&to_b, 10, 4, 8);
        b.await_tag(10);
        let envelope = b.endpoint.peek(tag).unwrap();
        assert_eq!(
            (envelope.source, envelope.tag, envelope.message_len),
            (a.address(), Some(9), len)
        );
        let [first, second] = [(); 2].map(|()| b.endpoint.claim(tag).unwrap());
        assert_eq!(first.envelope, envelope);

        b.receive_matching(0, tag, len);
        assert_holds(&b.next_beside(&mut a), 3, len);
        b.endpoint.discard(first).unwrap();
        let buffer = b.buffer(len);
        b.endpoint.post(Request::receive_claimed(buffer, second), 0).unwrap();
        assert_holds(&b.next_beside(&mut a), 2, len);
        assert!(b.endpoint.discard(second).unwrap_err().to_string().contains("taken already"));
        let last = b.endpoint.claim(Selector::tag(10)).unwrap();
        b.endpoint.discard(last).unwrap();
        a.expect_all_sent(&mut b, 4);
    }
    rig.assert_quiet([&mut a, &mut b]);
}

pub fn a_cancelled_receive_comes_back_and_takes_nothing(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let to_b = a.handle_for(&b);
    (1..=3).for_each(|id| b.receive_matching(id, Selector::tag(1), 64));
    assert!(b.endpoint.cancel(2) && !b.endpoint.cancel(2));
    let cancelled = b.next();
    assert_eq!((cancelled.id, cancelled.result), (2, Err(Failure::Cancelled)));
    assert_eq!((cancelled.buffer.len(), cancelled.buffer.capacity()), (0, 64));
    for id in [1, 3] {
        a.send_tagged(&to_b, 1, id, 8);
        assert_eq!(b.expect_message(id, 8).id, id);
        assert!(!b.endpoint.cancel(id));
    }
}

pub fn one_buffer_takes_many_messages_and_can_be_rejoined(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.matching_pair();
    let (to_b, lens) = (a.handle_for(&b), [13, LONG, 0, 64, 50]);
    let offsets = [0, 13, 13 + LONG, 14 + LONG, 78 + LONG];
    let capacity = offsets[4] + 50 + 99;
    // The first is there before the buffer.
    a.send_tagged(&to_b, 1, 0, lens[0]);
    b.await_tag(1);
    let buffer = b.buffer(capacity);
    b.endpoint.post(Request::receive_many(buffer, Selector::tag(1), 100), 7).unwrap();
    (1..5).for_each(|number| a.send_tagged(&to_b, 1, number, lens[number as usize]));

    let mut pieces: Vec<_> = (0..5).map(|_| b.next_beside(&mut a)).collect();
    assert!(pieces.iter().map(|piece| piece.has_more).eq([true, true, true, true, false]));
    pieces.sort_by_key(|piece| piece.offset);
    for (number, piece) in pieces.iter().enumerate() {
        assert_eq!((piece.id, piece.offset), (7, offsets[number] as u64));
        assert_holds(piece, number as u64, lens[number]);
    }
    let mut pieces = pieces.into_iter().map(|piece| piece.buffer);
    let (mut whole, second, third) =
        (pieces.next().unwrap(), pieces.next().unwrap(), pieces.next().unwrap());
    let third = whole.rejoin(third).unwrap_err();
    [second, third].into_iter().chain(pieces).for_each(|piece| whole.rejoin(piece).unwrap());
    assert_eq!(whole.len(), capacity);

    b.endpoint.post(Request::receive_many(whole, Selector::tag(1), 100), 8).unwrap();
    a.send_tagged(&to_b, 1, 5, 8);
    assert!(b.expect_message(5, 8).has_more && b.endpoint.cancel(8));
    let rest = b.next();
    assert_eq!((rest.result, rest.offset, rest.has_more), (Err(Failure::Cancelled), 8, false));
    assert_eq!(rest.buffer.capacity(), capacity - 8);
}

pub fn direct_and_matching_endpoints_understand_each_other(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut direct, mut matching) = (rig.node(0), rig.matching_node(1, limits()));
    direct.deliver(&mut matching, 1, 100);
    matching.deliver(&mut direct, 2, 100);
    matching.deliver(&mut direct, 3, LONG);

    let (to_direct, to_matching) = (matching.handle_for(&direct), direct.handle_for(&matching));
    assert_eq!(direct.try_send(&to_matching, 4, LONG), Err(Failure::ReceiveTooShort));
    matching.receive_matching(0, Selector::tag(6), 100);
    direct.send_tagged(&to_matching, 6, 5, 100);
    assert_holds(&matching.next(), 5, 100);
    direct.expect_sent(5);
    direct.receive(0, LONG);
    for len in [100, LONG] {
        matching.send_tagged(&to_direct, 6, 6, len);
        assert_eq!(matching.next().result, Err(Failure::PeerUnsupported));
    }
}

pub fn a_request_that_makes_no_sense_is_refused_with_its_buffer(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut direct, mut matching) = (rig.node(0), rig.matching_node(1, limits()));
    let to_direct = matching.handle_for(&direct);
    let mut chain = matching.buffer(8);
    chain.append(Buffer::empty());
    let requests = [
        (Request::send(&to_direct, matching.buffer(8)).data(1 << 32), "32 bits"),
        (Request::receive(matching.buffer(8)).tag(1), "only a send has a tag"),
        (Request::receive(matching.buffer(8)).data(1), "carries data"),
        (Request::receive_many(chain, Selector::untagged(), 1), "not a chain"),
        (Request::receive(direct.buffer(8)), "another device"),
    ];
    for (request, cause) in requests {
        let refusal = matching.endpoint.post(request, 0).unwrap_err();
        assert!(
            matches!(&refusal.error, Error::InvalidArgument(text) if text.contains(cause)),
            "{refusal}"
        );
        assert_eq!(refusal.buffer.len(), 8);
    }
    let tagged = Request::receive_matching(direct.buffer(8), Selector::tag(1));
    assert!(direct.endpoint.post(tagged, 0).unwrap_err().to_string().contains("matching"));
    rig.assert_quiet([&mut direct, &mut matching]);
}
