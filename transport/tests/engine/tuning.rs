//! Turns, timers and ACKs at the ends of their ranges.

use uenic_transport::Tuning;
use uenic_transport::wire::pds::Header;

use crate::pair::{MILLISECOND, MTU, ONE_WAY_NS, Pair, SECOND, TUNING};

#[test]
fn a_turn_ends_however_rarely_acks_are_wanted() {
    let mut pair = Pair::with_tables(16, 2048);
    pair.sender.tune(1 << 30, &Tuning { ack_bytes: 1 << 30, ..TUNING });
    pair.send(1000 * MTU);
    pair.send(8);
    pair.run_for(1);
    let short = pair.sent.iter().position(|packet| packet.payload_bytes == 8);
    assert_eq!(short, Some(256));
}

#[test]
fn an_ack_that_is_held_back_goes_when_the_delay_is_changed() {
    let mut pair = Pair::new();
    pair.receiver.tune(&Tuning { ack_delay_ns: 100_000_000, ..TUNING });
    // The last packet, which demands an ACK, never comes.
    pair.drop_if(|_, packet| packet.payload_bytes == 1);
    pair.send(2 * MTU + 1);
    pair.run_for(2 * ONE_WAY_NS);
    let acks =
        |pair: &Pair| pair.sent.iter().filter(|it| matches!(it.header(), Header::Ack(_))).count();
    assert_eq!(acks(&pair), 1);
    pair.receiver.tune(&TUNING);
    pair.run_for(1);
    assert_eq!(acks(&pair), 2);
}

#[test]
fn an_ack_awaits_a_pause_only_if_so_tuned_and_while_nothing_is_missing() {
    // Packets come every 6 µs, and the first has its ACK at once.
    let acks = |ack_awaits_pause, arrivals: [usize; 7]| {
        let mut pair = Pair::new();
        pair.receiver.tune(&Tuning { ack_delay_ns: 10_000, ack_awaits_pause, ..TUNING });
        pair.drop_if(|_, _| true);
        pair.send(10 * MTU);
        pair.run_for(1);
        for nth in arrivals {
            pair.deliver(&pair.sent[nth].clone());
            pair.run_for(6_000);
        }
        let before_the_pause = pair.receiver.counters().tx_acks;
        pair.run_for(5_000);
        (before_the_pause, pair.receiver.counters().tx_acks)
    };
    assert_eq!(acks(true, [0, 1, 2, 3, 4, 5, 6]), (1, 2));
    assert_eq!(acks(false, [0, 1, 2, 3, 4, 5, 6]), (4, 4));
    assert_eq!(acks(true, [0, 2, 3, 4, 5, 6, 7]), (4, 4));
}

#[test]
fn contexts_that_die_together_are_given_up_a_few_at_a_time() {
    let mut pair = Pair::with_tables(40, 512);
    pair.drop_if(|_, _| true);
    for job in 0..40 {
        pair.template.job = job;
        pair.send(8);
    }
    pair.run_for(MILLISECOND);
    pair.now = pair.now + 20 * SECOND;
    pair.sender.handle_timeouts(pair.now);
    assert_eq!(pair.sender.counters().unresponsive_remote_events, 8);
    assert!(pair.sender.next_deadline() <= pair.now);
    pair.run_for(1);
    assert_eq!(pair.failures().len(), 40);
}
