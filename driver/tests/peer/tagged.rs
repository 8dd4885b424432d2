//! Tagged sends in both roles, and the peer's rendezvous sends.

use uenic::{Failure, Matching, Options, Request as Post, Selector};

use crate::bench::{Bench, INDEX, PID, pattern};
use crate::initiator::{Initiator, message, recast, short};
use crate::target::{KEY, Style, Target, Verdict, accept, lossy};
use crate::wire::*;

pub const TAG: u64 = 0xFEDC_BA98_7654_3210;
pub const EAGER_LIMIT: usize = 8192;

pub fn matching_bench() -> Bench {
    let config = |config: uenic::EndpointConfig| {
        config.matching(Matching::default().eager_limit(EAGER_LIMIT).overflow_buffers(16))
    };
    Bench::with(Options::default(), config)
}

pub fn post_matching(bench: &mut Bench, id: u64, capacity: usize, selector: Selector) {
    let buffer = bench.device.buffer(capacity).unwrap();
    bench.endpoint.post(Post::receive_matching(buffer, selector), id).unwrap();
}

#[test]
fn tags_choose_the_receive_whether_it_comes_before_or_after() {
    let mut bench = matching_bench();
    post_matching(&mut bench, 0, 3000, Selector::tag(TAG));
    let mut context = Initiator::open(&bench.link, 1);
    let (long, tagged) =
        (pattern(1, 3000), |packets, tag| recast(packets, opcode::TAGGED_SEND, tag, 0));
    context.succeed(&bench.link, &[Request { match_bits: TAG, ..short(1, b"untagged") }]);
    let medium = tagged(vec![short(0, b"medium")], TAG + 1).remove(0);
    let medium = Request { flags: medium.flags | HEADER_DATA, buffer_offset: u64::MAX, ..medium };
    assert_eq!(context.step_sized(&bench.link, &medium, MEDIUM).response().code, code::OK);
    context.succeed(&bench.link, &tagged(message(2, &long, 1024), TAG));

    let early = bench.next();
    assert_eq!(
        (early.id, early.tag, early.data, &early.buffer[..]),
        (0, Some(TAG), None, &long[..])
    );
    post_matching(&mut bench, 1, 8, Selector::tag(TAG).ignoring(0xF));
    let late = bench.next();
    assert_eq!(
        (late.tag, late.data, &late.buffer[..]),
        (Some(TAG + 1), Some(u64::MAX), &b"medium"[..])
    );
    post_matching(&mut bench, 2, 8, Selector::untagged());
    bench.expect_message(b"untagged");
}

#[test]
fn tagged_sends_to_another_implementation_carry_nothing_of_our_own() {
    for mut bench in [Bench::new(), matching_bench()] {
        let mut target = Target::new(&bench, Style::USUAL);
        bench.post(0, |to| Post::send(to, &[7; 5000]).tag(TAG));
        bench.post(1, |to| Post::send(to, b"with data").tag(0).data(0xCAA));
        assert_eq!(target.complete(&mut bench, 2, lossy(6)), [Ok(()); 2]);
        target.host.requests.sort_by_key(|request| request.match_bits);
        let seen = target.host.requests.iter();
        let seen = seen.map(|it| {
            (it.opcode, it.match_bits, it.buffer_offset, it.flags & HEADER_DATA, it.position)
        });
        let expected =
            [(opcode::TAGGED_SEND, 0, 0, HEADER_DATA, 0xCAA), (opcode::TAGGED_SEND, TAG, 0, 0, 0)];
        assert_eq!(Vec::from_iter(seen), expected);
    }
}

const READ_OFFSET: usize = 333;
const READ_GENERATION: u8 = 0x5A;

/// The packets of a rendezvous send of `len` bytes of the target's memory.
fn rendezvous(target: &Target, opcode: u8, eager_bytes: usize, len: usize) -> Vec<Request> {
    let eager = &target.host.memory[READ_OFFSET..][..eager_bytes];
    let place = u64::from(READ_GENERATION) << 24 | u64::from(PID) << 12 | u64::from(INDEX);
    let extension =
        fields(&[(4, eager_bytes as u64), (4, place), (8, READ_OFFSET as u64), (8, KEY)]);
    let packets = recast(message(1, eager, 1024), opcode, TAG, 0).into_iter();
    packets
        .map(|it| Request { extension: extension.clone(), message_bytes: len as u32, ..it })
        .collect()
}

/// Serves the read, and checks that the receive then holds the message's first `len` bytes.
fn expect_rendezvous(bench: &mut Bench, target: &mut Target, len: usize) -> Result<(), Failure> {
    let receive = target.completions(bench, 1, accept).remove(0);
    assert!(receive.buffer[..] == target.host.memory[READ_OFFSET..][..len], "{:?}", receive.result);
    let mut reads = target.host.requests.iter();
    assert!(reads.all(|read| (read.opcode, read.generation) == (opcode::READ, READ_GENERATION)));
    receive.result
}

/// Sends without waiting, since the device's read may come before its last ACK.
fn announce(bench: &Bench, packets: &[Request]) {
    let context = Initiator::open(&bench.link, 0x77);
    for (nth, request) in packets.iter().enumerate().rev() {
        bench.link.send(&context.data(1 + nth as u32, request));
    }
}

#[test]
fn the_rest_of_a_rendezvous_is_read_into_a_direct_receive() {
    for (eager_bytes, len) in [(0, 50_000), (100, 110), (2500, 50_000), (2500, 2500)] {
        let mut bench = Bench::new();
        let mut target = Target::new(&bench, Style::USUAL);
        bench.post_receives(1, 60_000);
        announce(&bench, &rendezvous(&target, opcode::RENDEZVOUS_SEND, eager_bytes, len));
        assert_eq!(expect_rendezvous(&mut bench, &mut target, len), Ok(()));
        let reads = target.host.requests.iter().map(|it| (it.buffer_offset, it.message_bytes));
        let rest = ((READ_OFFSET + eager_bytes) as u64, (len - eager_bytes) as u32);
        assert!(reads.eq((eager_bytes < len).then_some(rest)));
    }
}

#[test]
fn a_tagged_rendezvous_is_read_once_it_is_matched_and_no_further_than_fits() {
    const LEN: usize = 50_000;
    // The last brings more than an overflow buffer holds, so all of it is read.
    for eager_bytes in [0, 2500, 2 * EAGER_LIMIT] {
        for (is_early, capacity) in [(true, LEN), (false, LEN), (false, 30_000), (true, 100)] {
            let mut bench = matching_bench();
            let mut target = Target::new(&bench, Style::USUAL);
            let packets = rendezvous(&target, opcode::RENDEZVOUS_TAGGED_SEND, eager_bytes, LEN);
            if is_early {
                post_matching(&mut bench, 0, capacity, Selector::tag(TAG));
                announce(&bench, &packets);
            } else {
                announce(&bench, &packets);
                assert_eq!(bench.await_unexpected(Selector::tag(TAG)).message_len, LEN);
                assert_eq!(bench.counters().tx_data_pkts, 0);
                post_matching(&mut bench, 0, capacity, Selector::tag(TAG));
            }
            let expected = if capacity < LEN { Err(Failure::Truncated) } else { Ok(()) };
            assert_eq!(expect_rendezvous(&mut bench, &mut target, capacity), expected);
        }
    }
}

#[test]
fn a_rendezvous_whose_read_is_refused_fails_its_receive() {
    let mut bench = Bench::new();
    let mut target = Target::new(&bench, Style::USUAL);
    bench.post_receives(1, 9000);
    announce(&bench, &rendezvous(&target, opcode::RENDEZVOUS_SEND, 10, 9000));
    let refuse = |_: &Packet, _: &Request| Verdict::Respond(1, code::BAD_KEY, 0);
    assert_eq!(target.complete(&mut bench, 1, refuse), [Err(Failure::BadKey)]);
}
