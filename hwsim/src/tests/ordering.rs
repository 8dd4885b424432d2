//! The three rules of `Datapath`, and the freedom that they leave.

use super::*;
use crate::hardware::{READ_DELAY_NS, WRITE_DELAY_NS};

const SLOW_NS: u64 = 50_000;
const FLAG: u64 = BASE + 0x100;

fn is_published(bench: &mut Bench) -> bool {
    bench.peek(FLAG, 4) == b"done"
}

fn take_word(bench: &mut Bench) -> Option<[u8; 4]> {
    let mut word = [0; 4];
    bench.on(A, |datapath| datapath.take_fetched(&mut word)).then_some(word)
}

#[test]
fn host_memory_is_read_and_written_when_the_delay_ends() {
    let mut bench = Bench::new();
    bench.on(A, |datapath| datapath.publish(FLAG, b"done"));
    assert_eq!(bench.time_of(is_published), WRITE_DELAY_NS);

    bench.on(A, |datapath| datapath.fetch(span(BASE, 4)));
    bench.run_for(READ_DELAY_NS - 1);
    assert_eq!(take_word(&mut bench), None);
    bench.poke(BASE, b"late");
    bench.run_for(1);
    bench.poke(BASE, b"past");
    assert_eq!(take_word(&mut bench), Some(*b"late"));
}

#[test]
fn a_payload_is_read_after_the_call_that_sends_it() {
    let mut bench = Bench::new();
    let head = bench.udp_head(A, B, 1, 20);
    bench.on(A, |datapath| datapath.transmit(&head, span(BASE, 20), SEALED));
    bench.run_for(READ_DELAY_NS - 1);
    bench.poke(BASE, &[7; 20]);
    bench.run_for(SETTLE_NS);
    let [(frame, true)] = &bench.drain(B)[..] else { panic!("expected one sealed frame") };
    assert_eq!(frame[UDP_PAYLOAD_OFFSET..][..20], [7; 20]);
}

#[test]
fn calls_of_one_kind_keep_their_order_when_the_delay_shrinks() {
    let mut bench = Bench::new();
    bench.deliver(A, b"slowfast");
    bench.poke(BASE, b"slowfast");
    let to_b = [&bench.mac(B)[..], &[0; 8]].concat();
    for (delay_ns, at) in [(SLOW_NS, 0), (1, 4)] {
        bench.world.set_dma_delay(A, delay_ns, delay_ns);
        bench.on(A, |datapath| {
            datapath.fetch(span(BASE + at, 4));
            datapath.place(6 + at as usize, span(FLAG, 4));
            datapath.transmit(&to_b, span(BASE + at, 4), PLAIN);
        });
    }
    bench.on(A, |datapath| datapath.transmit(&[&to_b[..], b"bare"].concat(), span(0, 0), PLAIN));
    bench.run_for(SETTLE_NS);

    assert_eq!([take_word(&mut bench), take_word(&mut bench)], [Some(*b"slow"), Some(*b"fast")]);
    assert_eq!(bench.peek(FLAG, 4), b"fast");
    let words: Vec<_> = bench.drain(B).iter().map(|(frame, _)| frame[14..18].to_vec()).collect();
    assert_eq!(words, [b"slow", b"fast", b"bare"]);
}

#[test]
fn every_fenced_call_waits_for_every_kind_of_earlier_dma() {
    let earlier_calls: [fn(&mut Moment<'_>); 4] = [
        |datapath| datapath.fetch(span(BASE, 4)),
        |datapath| datapath.place(0, span(BASE, 4)),
        |datapath| datapath.publish(BASE, &[0; 4]),
        |datapath| datapath.transmit(&[2; 14], span(BASE, 4), PLAIN),
    ];
    for (earlier_index, earlier) in earlier_calls.into_iter().enumerate() {
        for fenced in ["publish", "interrupt", "reply"] {
            let mut bench = Bench::new();
            let eventfd = bench.bind(A, 3);
            bench.deliver(A, b"data");
            let start_ns = bench.world.now_ns();
            bench.world.set_dma_delay(A, SLOW_NS, SLOW_NS);
            bench.on(A, earlier);
            bench.world.set_dma_delay(A, 1, 1);
            let frames_before = if earlier_index == 3 { 2 } else { 1 };
            let done_ns = match fenced {
                "publish" => {
                    bench.on(A, |datapath| datapath.publish(FLAG, b"done"));
                    bench.time_of(is_published)
                }
                "interrupt" => {
                    bench.on(A, |datapath| datapath.interrupt(3));
                    bench.time_of(|_| has_fired(&eventfd))
                }
                _ => {
                    bench.on(A, |datapath| datapath.reply(&[2; 14], PLAIN));
                    let first_ns = bench.time_of(|bench| bench.world.stats().carried > 1);
                    assert_eq!(bench.world.stats().carried, frames_before + 1);
                    first_ns
                }
            };
            assert_eq!(done_ns - start_ns, SLOW_NS, "{fenced} after call {earlier_index}");
        }
    }
}

#[test]
fn a_fetch_reads_after_an_earlier_publish_has_landed() {
    let mut bench = Bench::new();
    bench.world.set_dma_delay(A, 1, SLOW_NS);
    bench.on(A, |datapath| {
        datapath.publish(FLAG, b"done");
        datapath.fetch(span(FLAG, 4));
    });
    bench.run_for(SLOW_NS);
    assert_eq!(take_word(&mut bench), Some(*b"done"));
}

#[test]
fn reads_overtake_a_slow_place_and_a_place_overtakes_slow_reads() {
    let mut bench = Bench::new();
    bench.deliver(A, b"done");
    bench.world.set_dma_delay(A, 1, SLOW_NS);
    bench.on(A, |datapath| {
        datapath.place(6, span(BASE, 4));
        datapath.fetch(span(BASE, 4));
        datapath.transmit(&[2; 14], span(BASE, 4), PLAIN);
    });
    bench.run_for(1);
    assert_eq!(take_word(&mut bench), Some([0; 4]));
    assert_eq!(bench.world.stats().carried, 2);

    bench.run_for(SLOW_NS);
    bench.world.set_dma_delay(A, SLOW_NS, 1);
    bench.on(A, |datapath| {
        datapath.fetch(span(BASE, 4));
        datapath.publish(BASE, b"held");
        datapath.place(6, span(FLAG, 4));
    });
    bench.run_for(1);
    assert!(is_published(&mut bench));
    assert_eq!(bench.peek(BASE, 4), b"done");
}

#[test]
fn a_released_frame_stays_until_it_has_been_placed() {
    let mut bench = Bench::new();
    for payload in [b"one.", b"skip", b"two."] {
        bench.deliver(A, payload);
    }
    bench.on(A, |datapath| {
        datapath.place(6, span(BASE, 4));
        datapath.release_frame();
        datapath.release_frame();
        datapath.place(6, span(BASE + 4, 4));
        datapath.release_frame();
        assert_eq!(datapath.peek_frame(&mut [0; HEAD_BYTES]), None);
    });
    bench.run_for(SETTLE_NS);
    assert_eq!(bench.peek(BASE, 8), b"one.two.");
}
