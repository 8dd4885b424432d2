//! The short ways for usual packets do what the long ways would.

use oorandom::Rand32;

use crate::pair::{MILLISECOND, MTU, Pair};

/// Messages of all sizes, in bursts, of which some find no receive or are withdrawn.
fn run(seed: u64, prepare: impl FnOnce(&mut Pair)) -> Pair {
    let (mut pair, mut random) = (Pair::new(), Rand32::new(seed));
    prepare(&mut pair);
    for round in 0..40 {
        pair.application.receives_posted = if round % 8 == 5 { 2 } else { 1000 };
        for _ in 0..random.rand_range(1..12) {
            let packets = [1, 1, 3, 40][random.rand_range(0..4) as usize];
            pair.send(random.rand_range(0..packets * MTU + 1));
        }
        pair.run_for(random.rand_range(1..MILLISECOND as u32 / 10).into());
        pair.cancel(|number| round % 8 == 2 && number % 5 == 0);
    }
    pair.settle();
    pair
}

#[test]
fn a_receiver_answers_the_same_by_either_way() {
    for seed in 0..40 {
        let loss = [0.0, 0.01, 0.1][seed as usize % 3];
        let short = run(seed, |pair| pair.make_rough(seed, loss));
        let long = run(seed, |pair| {
            pair.make_rough(seed, loss);
            pair.usual_requests = None;
        });
        assert!(short.usual_requests > Some(short.sent.len() / 4), "seed {seed}");
        assert!(short.sent == long.sent, "seed {seed}");
        assert_eq!(short.application.delivered, long.application.delivered, "seed {seed}");
        assert_eq!(short.receiver.counters(), long.receiver.counters(), "seed {seed}");
    }
}

#[test]
fn a_sender_on_a_clean_network_has_the_same_outcomes_by_either_way_and_resends_nothing() {
    for seed in 0..20 {
        let (short, long) = (run(seed, |_| {}), run(seed, |pair| pair.usual_acks = None));
        assert!(short.usual_acks > Some(20), "seed {seed}: {:?}", short.usual_acks);
        assert_eq!(short.outcomes, long.outcomes, "seed {seed}");
        assert_eq!(short.sender.counters().retrans_pkts, 0, "seed {seed}");
    }
}
