//! Deferrable sends and their restarts, in both roles.

use uenic::{Failure, Request as Post, Selector};

use crate::bench::{Bench, INDEX, PID, pattern};
use crate::initiator::{Initiator, RANK, message, recast, short};
use crate::tagged::{TAG, matching_bench, post_matching};
use crate::target::{Style, Target, Verdict, accept};
use crate::wire::*;

const LEN: usize = 100_000;
const OWN_TOKEN: u64 = 0x1234_5678;
/// What we put in `initiator`. Another implementation puts its rank there.
const PLACE: u32 = (PID as u32) << 12 | INDEX as u32;

fn deferrable(id: u16, bytes: &[u8], tokens: u64, initiator: u32) -> Vec<Request> {
    let packets = recast(message(id, bytes, 4096), opcode::DEFERRABLE_TAGGED_SEND, TAG, tokens);
    packets.into_iter().map(|request| Request { initiator, ..request }).collect()
}

/// Starts a long send, is told to defer it, and ends it early.
fn be_deferred(bench: &mut Bench, initiator: u32) -> Initiator {
    let mut context = Initiator::open(&bench.link, 0x77);
    let packets = deferrable(1, &pattern(1, LEN), OWN_TOKEN << 32, initiator);
    // The second packet overtakes the first.
    assert_eq!(context.request(&bench.link, 2, &packets[1]).code, code::OK);
    let ack = context.ask(&bench.link, &context.data(1, &packets[0]));
    let Response { opcode, code, accepted_bytes, .. } = ack.response();
    assert_eq!((opcode, code, accepted_bytes, ack.has(PLEASE_CLEAR)), (1, code::OK, 0, true));
    context.cleared = 3;
    context.succeed(&bench.link, &[packets[2].clone().with(|end| end.flags |= LAST)]);
    assert_eq!(bench.await_unexpected(Selector::tag(TAG)).message_len, LEN);
    context
}

/// Acknowledges the device's restart and returns it. One that names another place is refused.
fn take_restart(bench: &mut Bench, target: &mut Target) -> Request {
    let mut refused = 0;
    loop {
        let packet = bench.await_packet(Packet::is_request);
        let request = packet.request();
        let is_here = (request.pid, request.index) == (PID, INDEX);
        let rest = Request { pid: PID, index: INDEX, ..request.clone() }.to_bytes(STANDARD);
        let verdict = &mut |_: &Packet, _: &Request| match is_here {
            true => Verdict::Accept,
            false => Verdict::Respond(1, code::BAD_PID, 0),
        };
        bench.link.send(&target.answer(&Packet { rest, ..packet }, verdict).unwrap());
        if is_here {
            return request;
        }
        refused += 1;
        assert!(refused < 100, "it keeps asking at {:?}", (request.pid, request.index));
    }
}

#[test]
fn a_deferred_send_is_asked_for_once_it_is_matched_and_no_further_than_fits() {
    for (initiator, capacity) in [(PLACE, LEN), (PLACE, 5000), (RANK, LEN)] {
        let mut bench = matching_bench();
        let mut target = Target::new(&bench, Style::USUAL);
        let context = be_deferred(&mut bench, initiator);
        post_matching(&mut bench, 0, capacity, Selector::tag(TAG));
        let restart = take_restart(&mut bench, &mut target);
        let asked = (restart.opcode, restart.buffer_offset, restart.message_bytes as usize);
        assert_eq!(asked, (opcode::READY_TO_RESTART, 0, capacity));
        assert!(restart.match_bits >> 32 == OWN_TOKEN && restart.match_bits as u32 != 0);

        let packets = deferrable(2, &pattern(1, capacity), restart.match_bits, initiator);
        for (nth, request) in packets.iter().enumerate().rev() {
            bench.link.send(&context.data(context.cleared + nth as u32, request));
        }
        let receive = target.completions(&mut bench, 1, accept).remove(0);
        let result = if capacity < LEN { Err(Failure::Truncated) } else { Ok(()) };
        assert_eq!((receive.result, receive.tag, receive.message_len), (result, Some(TAG), LEN));
        assert!(receive.buffer[..] == pattern(1, capacity));
    }
}

#[test]
fn a_deferrable_send_that_fits_is_taken_as_a_plain_one() {
    let bytes = pattern(1, 6000);
    for mut bench in [Bench::new(), matching_bench()] {
        bench.post_receives(1, bytes.len());
        let mut context = Initiator::open(&bench.link, 1);
        for request in recast(message(1, &bytes, 1024), opcode::DEFERRABLE_SEND, 0, OWN_TOKEN << 32)
        {
            let response = context.step(&bench.link, &request).response();
            assert_eq!((response.code, response.accepted_bytes), (code::OK, 6000));
        }
        bench.expect_message(&bytes);
    }
}

fn post_long_send(bench: &mut Bench, len: usize) -> Vec<u8> {
    let buffer = bench.buffer_with(&pattern(2, len));
    bench.post(0, |to| Post::send(to, buffer).tag(TAG));
    pattern(2, len)
}

#[test]
fn a_long_send_may_be_taken_at_once() {
    let mut bench = matching_bench();
    let mut target = Target::new(&bench, Style::USUAL);
    let bytes = post_long_send(&mut bench, LEN);
    assert!(target.complete(&mut bench, 1, accept) == [Ok(())] && target.host.messages == [bytes]);
    let Request { opcode, match_bits, buffer_offset: tokens, .. } = target.host.requests[0];
    assert_eq!((opcode, match_bits, tokens as u32), (opcode::DEFERRABLE_TAGGED_SEND, TAG, 0));
}

/// Defers the next message, and returns its first and last packets.
fn defer(bench: &mut Bench, target: &mut Target) -> [Request; 2] {
    let (start, mut first, mut last) = (std::time::Instant::now(), None, None);
    while first.is_none() || last.is_none() {
        target.serve(&bench.link, &mut |packet, request| {
            for (flag, kept) in [(FIRST, &mut first), (LAST, &mut last)] {
                if request.flags & flag != 0 && (!packet.has(RETX) || kept.is_none()) {
                    *kept = Some(request.clone());
                }
            }
            Verdict::Defer
        });
        assert!(bench.completions.poll().unwrap().next().is_none(), "it ended while deferred");
        assert!(start.elapsed() < crate::bench::PATIENCE);
    }
    [first.unwrap(), last.unwrap()]
}

fn restart(tokens: u64, offset: usize, len: usize, initiator: u32) -> Request {
    let request = recast(vec![short(1, b"")], opcode::READY_TO_RESTART, tokens, offset as u64);
    Request { message_bytes: len as u32, initiator, ..request[0].clone() }
}

#[test]
fn a_long_send_that_is_deferred_stops_and_sends_the_part_that_is_asked_for() {
    const LONG: usize = 8 << 20;
    for (initiator, offset, len) in [(PLACE, 0, LONG), (PLACE, 5000, 20_000), (RANK, 0, 9)] {
        let mut bench = matching_bench();
        let mut target = Target::new(&bench, Style::USUAL);
        let context = Initiator::open(&bench.link, 0x77);
        let bytes = post_long_send(&mut bench, LONG);
        let [first, last] = defer(&mut bench, &mut target);
        assert!(last.offset_bytes() < LONG / 2 && last.opcode == first.opcode);

        let tokens = first.buffer_offset | OWN_TOKEN;
        bench.link.send(&context.data(1, &restart(tokens, offset, len, initiator)));
        let results = target.complete(&mut bench, 1, |_, request| match request.buffer_offset {
            resumed if resumed == tokens => Verdict::Accept,
            _ => Verdict::Defer,
        });
        assert!(results == [Ok(())] && target.host.messages == [&bytes[offset..][..len]]);
        assert_eq!(target.host.requests.last().unwrap().match_bits, TAG);
    }
}

#[test]
fn a_send_that_is_restarted_without_a_token_may_be_deferred_again() {
    let mut bench = matching_bench();
    let mut target = Target::new(&bench, Style::USUAL);
    let context = Initiator::open(&bench.link, 0x77);
    let bytes = post_long_send(&mut bench, LEN);
    let [first, _] = defer(&mut bench, &mut target);
    let own_token = first.buffer_offset;
    bench.link.send(&context.data(1, &restart(own_token, 0, LEN, PLACE)));
    while defer(&mut bench, &mut target)[0].message_id == first.message_id {}

    bench.link.send(&context.data(2, &restart(own_token | OWN_TOKEN, 0, LEN, PLACE)));
    let results = target.complete(&mut bench, 1, |_, request| match request.buffer_offset as u32 {
        0 => Verdict::Defer,
        _ => Verdict::Accept,
    });
    assert!(results == [Ok(())] && target.host.messages == [bytes]);
}
