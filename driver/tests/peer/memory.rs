//! The peer writes to the device's memory, and changes it by atomics.

use uenic::{Access, Operation, Options};

use crate::bench::{Bench, JOB, contents, every_right, pattern};
use crate::initiator::{Initiator, atomic, fetching, read, short, write};
use crate::wire::*;

const WINDOW_BYTES: usize = 40_000;

fn overwritten(at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut memory = pattern(0, WINDOW_BYTES);
    memory[at..][..bytes.len()].copy_from_slice(bytes);
    memory
}

#[test]
fn a_write_lands_in_any_order_at_any_mtu_and_raises_no_completion() {
    let mut bench = Bench::new();
    for mtu in [1024, 2048, 4096, 8192] {
        let ((window, key), bytes) =
            (bench.window(WINDOW_BYTES, every_right()), pattern(9, 3 * mtu + 1));
        let (mut context, packets) =
            (Initiator::new(mtu as u16, 1000), write(1, key, 77, &bytes, mtu));
        for nth in [3, 1, 0, 2] {
            let response = context.request(&bench.link, nth, &packets[nth as usize]);
            assert_eq!((response.code, response.accepted_bytes), (code::OK, bytes.len() as u32));
        }
        assert!(contents(&window) == overwritten(77, &bytes));
    }
    bench.expect_nothing();
}

#[test]
fn header_data_is_held_until_the_whole_write_has_landed_and_is_reported_once() {
    let mut bench = Bench::new();
    let ((window, key), bytes) = (bench.window(WINDOW_BYTES, every_right()), pattern(9, 3000));
    let (mut context, mut packets) = (Initiator::new(1, 1000), write(1, key, 8, &bytes, 1024));
    (packets[0].flags, packets[0].position) = (packets[0].flags | HEADER_DATA, u64::MAX - 1);
    for nth in [0, 2, 1] {
        bench.expect_nothing();
        context.request(&bench.link, nth, &packets[nth as usize]);
    }
    let notice = bench.next();
    assert_eq!((notice.operation, notice.result), (Operation::RemoteWrite, Ok(())));
    assert_eq!((notice.data, notice.offset, notice.message_len), (Some(u64::MAX - 1), 8, 3000));
    assert!(contents(&window) == overwritten(8, &bytes));

    window.write(8, &[0; 4]).unwrap();
    context.ask(&bench.link, &context.data(0, &packets[0]).with(|packet| packet.flags |= RETX));
    assert_eq!(contents(&window)[8..12], [0; 4], "the resend was written again");
    bench.expect_nothing();
}

#[test]
fn small_and_medium_headers_reach_memory() {
    let mut bench = Bench::new();
    // The small header has no key, so it reaches the window whose key is 0.
    let (window, key) = bench.window(WINDOW_BYTES, every_right().key(0));
    let mut context = Initiator::open(&bench.link, 1);
    for (size, at) in [(SMALL, 16), (MEDIUM, 32)] {
        let mut ask = |request: Request| context.step_sized(&bench.link, &request, size);
        assert_eq!(ask(write(0, key, at, &[5, 0, 0, 0], 1024).remove(0)).response().code, code::OK);
        let add = atomic(key, at, [atomic::SUM, atomic::U32], &[0, 0, 0, 2]);
        assert_eq!(ask(add.clone()).response().code, code::OK);
        let answers = [ask(fetching(add)), ask(read(0, key, at, 4, 1024).remove(0))];
        for (ack, bytes) in answers.iter().zip([[0, 0, 0, 7], [9, 0, 0, 0]]) {
            let Data { code, request, job, .. } = ack.data();
            assert_eq!(
                (ack.next, code, request, job),
                (SMALL_WITH_DATA, code::OK, ack.offset_psn(), JOB)
            );
            assert_eq!(ack.data().bytes, bytes);
        }
    }
    // In a medium header the data takes the offset's place.
    let with_data =
        write(0, key, 0xCAA, b"head", 1024).remove(0).with(|it| it.flags |= HEADER_DATA);
    context.step_sized(&bench.link, &with_data, MEDIUM);
    assert_eq!((bench.next().data, &contents(&window)[..4]), (Some(0xCAA), &b"head"[..]));
}

#[test]
fn an_absolute_endpoint_is_reached_from_any_job_but_its_memory_only_if_it_says_so() {
    let mut bench = Bench::with(Options::default(), |config| config.absolute());
    let (private, private_key) = bench.window(8, every_right());
    let (public, public_key) = bench.window(8, every_right().any_job());
    bench.post_receives(1, 8);
    let mut context = Initiator::open(&bench.link, 1);
    let stamp = |key| write(1, key, 0, b"stranger", 1024).remove(0);
    let mut code_for = |request: Request, job, relative| {
        let flags = request.flags & !RELATIVE | relative;
        context.step(&bench.link, &Request { job, flags, ..request }).response().code
    };
    assert_eq!(code_for(stamp(private_key), JOB + 1, 0), code::BAD_JOB);
    assert_eq!(code_for(stamp(public_key), JOB + 1, RELATIVE), code::BAD_JOB);
    assert_eq!([contents(&private), contents(&public)], [pattern(0, 8), pattern(0, 8)]);
    assert_eq!(code_for(stamp(public_key), JOB + 1, 0), code::OK);
    assert_eq!(code_for(stamp(private_key), JOB, 0), code::OK);
    assert_eq!(code_for(short(1, b"client"), JOB + 1, 0), code::OK);
    assert_eq!([contents(&private), contents(&public)], [b"stranger"; 2]);
    bench.expect_message(b"client");
}

#[test]
fn every_atomic_operation_has_libfabrics_meaning() {
    const I16: u8 = 0x02;
    const F32: u8 = 0x0A;
    const F64: u8 = 0x0B;
    let bench = Bench::new();
    let (window, key) = bench.window(8, every_right());
    let mut context = Initiator::open(&bench.link, 1);
    // The operands, the memory before and the memory after, all in network order.
    let mut check = |kind: [u8; 2], operands: &[&[u8]], old: &[u8], new: &[u8]| {
        let reversed = |bytes: &[u8]| Vec::from_iter(bytes.iter().rev().copied());
        window.write(0, &[&reversed(old), &[0xEE; 8][old.len()..]].concat()).unwrap();
        let mut request = fetching(atomic(key, 0, kind, operands[0]));
        // Implementations disagree on the control byte.
        request.extension[2] = 0xC7;
        if let [_, _] = operands {
            let wide = |operand: &&[u8]| [&[0; 16][operand.len()..], operand].concat();
            request.extension.extend(operands.iter().flat_map(wide));
            (request.payload, request.message_bytes) = (Vec::new(), 32);
        }
        assert_eq!(context.step(&bench.link, &request).data().bytes, old, "{kind:x?}");
        assert_eq!(
            contents(&window),
            [&reversed(new), &[0xEE; 8][old.len()..]].concat(),
            "{kind:x?}"
        );
    };
    let old = (-6_i16).to_be_bytes();
    // MIN to WRITE, with an operand of 3.
    for (operation, new) in (0..).zip([-6, 3, -3, -9, -18, 1, 1, -5, 2, 0, -7, -6, 3_i16]) {
        check([operation, I16], &[&[0, 3]], &old, &new.to_be_bytes());
    }
    // CSWAP to CSWAP_GT, and whether they swap when the compared value is less, equal or greater.
    for (operation, swaps) in (0x0D..).zip(["010", "101", "110", "100", "011", "001"]) {
        for (compared, swaps) in [-7_i16, -6, 5].into_iter().zip(swaps.chars()) {
            let new = if swaps == '1' { [1, 2] } else { old };
            check([operation, I16], &[&compared.to_be_bytes(), &[1, 2]], &old, &new);
        }
    }
    check([0x13, I16], &[&[0x0F, 0xF0], &[0x12, 0x34]], &[0xAB, 0xCD], &[0xA2, 0x3D]);
    check([0x00, 0x03], &[&[0, 3]], &old, &[0, 3]);
    let [old, operand, new] = [1.5_f32, -0.25, 1.25].map(f32::to_be_bytes);
    check([atomic::SUM, F32], &[&operand], &old, &new);
    let [old, operand, new] = [1.5_f64, -4.0, -6.0].map(f64::to_be_bytes);
    check([0x04, F64], &[&operand], &old, &new);
    // 1 + 2 in bfloat16, and in half precision.
    check([atomic::SUM, 0x10], &[&[0x40, 0x00]], &[0x3F, 0x80], &[0x40, 0x40]);
    check([atomic::SUM, 0x11], &[&[0x40, 0x00]], &[0x3C, 0x00], &[0x42, 0x00]);
}

#[test]
fn an_atomic_of_several_packets_changes_each_element_once() {
    let bench = Bench::new();
    let window = bench.device.window(4000, Access::new().atomic()).unwrap();
    let operands = Vec::from_iter((0..750_u32).flat_map(u32::to_be_bytes));
    let packets = write(1, window.key().0, 4, &operands, 1024);
    let mut context = Initiator::new(1, 1000);
    for (nth, flags) in [(2, 0), (0, 0), (2, RETX), (0, 0), (1, 0), (1, RETX)] {
        let extension = vec![atomic::SUM, atomic::U32, 0, 0];
        let request =
            Request { opcode: opcode::ATOMIC, extension, ..packets[nth as usize].clone() };
        let packet = context.data(nth, &request).with(|packet| packet.flags |= flags);
        assert_eq!(context.ask(&bench.link, &packet).response().code, code::OK);
    }
    let sums = [0].into_iter().chain(0..750).chain([0; 249]).flat_map(u32::to_le_bytes);
    assert!(contents(&window).into_iter().eq(sums));
}

#[test]
fn a_fetched_value_is_kept_until_it_is_cleared_and_its_atomic_never_runs_twice() {
    for kind in [RUD, ROD] {
        let bench = Bench::new();
        let window = bench.device.window(8, every_right()).unwrap();
        let add = atomic(window.key().0, 0, [atomic::SUM, atomic::U64], &1_u64.to_be_bytes());
        let mut context = Initiator::open_as(kind, &bench.link, 1);
        let packets = [1, 2, 3].map(|nth| context.data(nth, &fetching(add.clone())));
        let resends = packets.clone().map(|packet| packet.with(|packet| packet.flags |= RETX));
        let requests = [1, 2, 3].map(|nth| context.command(ACK_REQUEST, nth));
        for (old, packet) in (0..3_u64).cycle().zip([packets, resends.clone(), requests].concat()) {
            let ack = context.ask(&bench.link, &packet);
            assert_eq!(
                (ack.next, ack.has(PLEASE_CLEAR), context.covered(&ack)),
                (WITH_DATA, true, 1)
            );
            assert_eq!((ack.data().bytes, ack.data().request), (old.to_be_bytes().to_vec(), 1));
        }
        bench.link.send(&context.clear(4));
        resends.iter().for_each(|late| bench.link.send(late));
        let ack = context.expect_silence(&bench.link);
        assert_eq!((context.covered(&ack), contents(&window)), (4, 3_u64.to_le_bytes().to_vec()));
    }
}

#[test]
fn a_window_that_is_dropped_midway_refuses_the_rest_of_a_write() {
    let bench = Bench::new();
    let (window, key) = bench.window(WINDOW_BYTES, every_right());
    let packets = write(1, key, 0, &[0xFF; 2048], 1024);
    let mut context = Initiator::open(&bench.link, 1);
    context.succeed(&bench.link, &packets[..1]);
    drop(window);
    let (successor, _) = bench.window(WINDOW_BYTES, every_right().key(key as u32));
    assert_eq!(context.step(&bench.link, &packets[1]).response().code, code::BAD_KEY);
    assert!(contents(&successor) == pattern(0, WINDOW_BYTES));
}
