//! A path that drops long packets without a word.

use uenic_transport::sender::Failure;
use uenic_transport::{Mode, Operation};

use crate::pair::{MILLISECOND, MTU, Pair, SECOND};

#[test]
fn only_the_messages_that_do_not_fit_fail_and_they_say_why_at_once() {
    for mode in [Mode::Rud, Mode::Rod] {
        for sizes in [[MTU, 100, 300 * MTU, MTU, 7], [100, 7, MTU, 3 * MTU, 2 * MTU]] {
            let mut pair = Pair::new();
            pair.operation = Some(Operation { mode, ..Operation::default() });
            pair.drop_if(|_, packet| packet.payload_bytes > 500);
            sizes.iter().for_each(|&size| _ = pair.send(size));
            pair.run_for(200 * MILLISECOND);
            let expected =
                sizes.map(|size| if size > 500 { Err(Failure::PathMtu) } else { Ok(size) });
            assert_eq!(Vec::from_iter(pair.outcomes.values().copied()), expected, "{mode:?}");
            pair.settle();
        }
    }
}

#[test]
fn neither_an_outage_nor_heavy_loss_is_taken_for_it() {
    for seed in 0..100 {
        let mut pair = Pair::new();
        pair.drop_if(|_, _| true);
        pair.send(8 * MTU);
        pair.run_for(SECOND);
        pair.make_rough(seed, 0.3);
        pair.send(50 * MTU);
        pair.settle();
        assert_eq!(pair.failures(), [], "seed {seed}");
    }
}

#[test]
fn nor_is_a_queue_that_drops_all_data_for_a_while_and_lets_probes_pass() {
    let mut pair = Pair::new();
    pair.send(MTU);
    pair.run_for(MILLISECOND);
    pair.drop_if(|_, packet| packet.is_data());
    pair.send(MTU);
    pair.run_for(50 * MILLISECOND);
    assert!(pair.sender.counters().tx_control > 24);
    pair.drop_if(|_, _| false);
    pair.settle();
    assert_eq!(pair.failures(), []);
}

/// A socket whose buffer is smaller than a packet is such a queue.
#[test]
fn nor_is_a_queue_with_one_place_which_a_probe_could_take_from_the_resend() {
    for mode in [Mode::Rud, Mode::Rod] {
        let mut pair = Pair::new();
        pair.operation = Some(Operation { mode, ..Operation::default() });
        pair.drop_if(|_, _| true);
        pair.send(4 * MTU);
        pair.run_for(50 * MILLISECOND);
        assert!(pair.sender.counters().tx_control > 0);
        // The receiver's answer shows that it has emptied the queue.
        let mut is_taken = false;
        pair.drop_if(move |_, packet| {
            std::mem::replace(&mut is_taken, packet.to_receiver) && packet.to_receiver
        });
        pair.run_for(SECOND);
        assert_eq!(Vec::from_iter(pair.outcomes.values().copied()), [Ok(4 * MTU)], "{mode:?}");
    }
}
