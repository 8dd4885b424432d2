//! Each return code: when the device sends it, and how it ends an operation.

use uenic::{Access, EndpointConfig, Matching, Options, Transport};

use super::{check_rows, code_of};
use crate::accessing::post_write;
use crate::bench::{Bench, PID, contents, every_right, pattern};
use crate::initiator::{Initiator, atomic, fetching, read, short, write};
use crate::stateless::ask_rudi;
use crate::target::{Style, Target, Verdict};
use crate::wire::*;

const TABLE: &str = "## Return codes";
const WINDOW_BYTES: usize = 20_000;
const ENDPOINT_KEY: u32 = 0x41;
const GENERATION: u8 = 0x42;

// Windows.
const OPEN: u64 = 1;
const READ_ONLY: u64 = 2;
const WRITE_ONLY: u64 = 3;
const ATOMIC_ONLY: u64 = 4;
// Other endpoints.
const MATCHING: u16 = 1;
const FLUSHED: u16 = 2;
const WITHOUT_RECEIVES: u16 = 3;

#[test]
fn each_ends_an_operation_as_its_row_says() {
    check_rows(TABLE, |row| {
        let mut bench = Bench::new();
        let mut target = Target::new(&bench, Style::USUAL);
        post_write(&mut bench, 0, 0, b"gradient");
        let (mut first_psn, mut second_generation) = (None, None);
        let results = target.complete(&mut bench, 1, |packet, request| {
            if *first_psn.get_or_insert(packet.psn) == packet.psn {
                return Verdict::Respond(1, code_of(row), GENERATION);
            }
            second_generation = Some(request.generation);
            Verdict::Accept
        });
        let ending = match (results[0], second_generation, bench.counters().rnr_retries) {
            (Ok(()), None, 0) => "Success".into(),
            (Ok(()), Some(GENERATION), 0) => "Sent again with the peer's generation".into(),
            (Ok(()), Some(0), 1) => "Sent again after a pause".into(),
            (Err(failure), None, 0) => format!("`{failure:?}`"),
            other => panic!("{other:?}"),
        };
        assert_eq!(ending, row[3]);
        target.deliver(&mut bench, b"next");
    });
}

/// Requests that must draw `code`.
fn bad_requests(code: u8) -> Vec<Request> {
    const SUM: [u8; 2] = [atomic::SUM, atomic::U32];
    let end = WINDOW_BYTES as u64;
    let send = short(1, b"gradient");
    let stamp = |key, at| write(1, key, at, &[0xFF; 4], 1024).remove(0);
    let look = |key, at, len| read(1, key, at, len, 1 << 20).remove(0);
    let change = |key, at, kind| atomic(key, at, kind, &[0xFF; 4]);
    let accesses = |key, at| {
        let add = change(key, at, SUM);
        vec![stamp(key, at), look(key, at, 4), look(key, at, 100), fetching(add.clone()), add]
    };
    let all_with = |change: fn(&mut Request)| {
        let requests = accesses(OPEN, 0).into_iter().chain([send.clone()]);
        Vec::from_iter(requests.map(|request| request.with(change)))
    };
    let with_opcode = |opcode| Request { opcode, ..change(OPEN, 0, SUM) };
    match code {
        0x02 => all_with(|request| request.generation = GENERATION + 1),
        0x05 => vec![Request { index: WITHOUT_RECEIVES, ..send }],
        0x06 => [0x07, 0x09, 0x10, opcode::RESERVED, 0x3F]
            .map(|opcode| Request { opcode, ..send.clone() })
            .into_iter()
            .chain([0x0D, 0x0E].map(with_opcode))
            .chain([Request { opcode: opcode::READY_TO_RESTART, ..short(1, b"") }])
            .collect(),
        0x07 => vec![look(OPEN, 0, 8193)],
        0x0F => [[0x14, atomic::U32], [0xE0, atomic::U32], [0x07, 0x0A], [0x0B, atomic::U32]]
            .map(|kind| change(OPEN, 0, kind))
            .into(),
        0x10 => [0x08, 0x09, 0x0C, 0x0E, 0x12].map(|it| change(OPEN, 0, [atomic::SUM, it])).into(),
        0x11 => vec![
            atomic(OPEN, 0, SUM, &[1; 6]),
            fetching(atomic(OPEN, 0, SUM, &[1; 8])),
            fetching(change(OPEN, 0, [atomic::COMPARE_AND_SWAP, atomic::U32])),
            change(OPEN, 0, SUM).with(|request| request.payload.extend([1; 4])),
        ],
        0x12 => vec![change(OPEN, 2, SUM), fetching(change(OPEN, 1, SUM))],
        0x17 => vec![
            stamp(READ_ONLY, 0),
            stamp(ATOMIC_ONLY, 0),
            look(WRITE_ONLY, 0, 4),
            look(WRITE_ONLY, 0, 100),
            change(WRITE_ONLY, 0, SUM),
            fetching(change(READ_ONLY, 0, SUM)),
            fetching(change(ATOMIC_ONLY, 0, SUM)),
        ],
        0x19 => all_with(|request| request.index += 1),
        0x1A => {
            [all_with(|request| request.pid += 1), all_with(|it| it.flags &= !RELATIVE)].concat()
        }
        0x1B => all_with(|request| request.job += 1),
        0x1C => [accesses(5, 0), accesses(OPEN | 1 << 32, 0)].concat(),
        0x1D => {
            // Its first packet would fit.
            let straddling = write(1, OPEN, end - 2000, &[0xFF; 2001], 1024);
            let wrapping = [end, 1 << 32, u64::MAX - 3].map(|at| accesses(OPEN, at));
            [straddling[..1].to_vec(), vec![stamp(OPEN, end - 3)], wrapping.concat()].concat()
        }
        0x1E => {
            vec![Request {
                opcode: opcode::DEFERRABLE_SEND,
                index: MATCHING,
                buffer_offset: 9,
                ..send
            }]
        }
        0x1F => all_with(|request| request.index = FLUSHED),
        0x22 => vec![short(1, b"too long!"), Request { index: MATCHING, ..short(1, &[0; 4000]) }],
        0x23 => {
            let ended = Request { opcode: opcode::MESSAGE_ERROR, ..short(1, b"") };
            [all_with(|request| request.flags |= INITIATOR_ERROR), vec![ended]].concat()
        }
        0x30 => {
            let match_bits = u64::from_be_bytes(*b"ukey\0\0\0\0") + u64::from(ENDPOINT_KEY) + 255;
            let keyed = Request { initiator: 0xA800_0000, ..stamp(match_bits << 32 | OPEN, 0) };
            [Request { match_bits, ..send }, keyed]
                .map(|it| Request { generation: GENERATION, ..it })
                .into()
        }
        _ => Vec::new(),
    }
}

#[test]
fn the_device_sends_each_for_what_its_row_says_and_touches_nothing() {
    check_rows(TABLE, |row| {
        let code = code_of(row);
        let bench = Bench::new();
        let mut context = Initiator::open(&bench.link, 1);
        let nothing = Request { opcode: opcode::NO_OP, ..short(1, b"") };
        let reply = match code {
            0x00 => {
                context.step(&bench.link, &nothing);
                context.ask(&bench.link, &context.command(ACK_REQUEST, 1))
            }
            0x01 => context.step(&bench.link, &nothing),
            0x03 => {
                let mut flow = Initiator::open_as(ROD, &bench.link, 2);
                let rest = vec![0xA2, 0, 0, 0];
                bench.link.send(&Packet { rest, ..flow.command(ACK_REQUEST, 1) });
                let first = flow.step(&bench.link, &short(1, b"no receive"));
                assert_eq!(first.response().code, code);
                flow.step(&bench.link, &Request { message_id: 2, ..nothing })
            }
            0x18 => ask_rudi(&bench.link, 1, 0, &short(1, b"send")),
            _ => {
                assert_eq!(bad_requests(code).is_empty(), row[2].is_empty(), "the check differs");
                // On ROD, a missing receive draws a NACK.
                let kinds = if code == code::NO_MATCH { &[RUD][..] } else { &[RUD, ROD] };
                return kinds
                    .iter()
                    .filter(|_| !row[2].is_empty())
                    .for_each(|&it| refuses(it, code));
            }
        };
        assert_eq!((reply.response().code, row[2].is_empty()), (code, false));
    });
}

fn refuses(kind: u8, code: u8) {
    let mut bench = Bench::with(Options::default(), |config| config.key(ENDPOINT_KEY));
    bench.post_receives(1, 8);
    let rights =
        [every_right(), Access::new().read(), Access::new().write(), Access::new().atomic()];
    let windows =
        (1..).zip(rights).map(|(key, rights)| bench.window(WINDOW_BYTES, rights.key(key)));
    let windows = Vec::from_iter(windows);
    let matching = Matching::default().eager_limit(1000).overflow_buffers(2);
    let mut others = [MATCHING, FLUSHED, WITHOUT_RECEIVES].map(|index| {
        let config = EndpointConfig::new(Transport::Rud).at(PID, index).depth(1, 1);
        let config = if index == MATCHING { config.matching(matching) } else { config };
        bench.device.endpoint(&bench.completions, &config).unwrap()
    });
    others[1].flush().unwrap();

    let mut context = Initiator::open_as(kind, &bench.link, 1);
    for (message_id, request) in (1..).zip(bad_requests(code)) {
        let ack = context.step(&bench.link, &Request { message_id, ..request.clone() });
        let generation = if code == code::BAD_GENERATION { GENERATION } else { 0 };
        let expected = Response {
            opcode: 1,
            code,
            message_id,
            generation,
            job: request.job,
            accepted_bytes: 0,
        };
        assert_eq!(ack.response(), expected, "{request:x?}");
        assert_eq!((context.covered(&ack), ack.has(PLEASE_CLEAR)), (context.cleared - 1, true));
    }
    assert!(windows.iter().all(|(window, _)| contents(window) == pattern(0, WINDOW_BYTES)));
    context.succeed(&bench.link, &[short(0, b"gradient")]);
    bench.expect_message(b"gradient");
    bench.expect_nothing();
}
