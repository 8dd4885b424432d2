//! ROD.

use oorandom::Rand32;
use uenic_transport::congestion::{Algorithm, Config};
use uenic_transport::sender::Failure;
use uenic_transport::wire::pds::{ControlType, Header};
use uenic_transport::wire::ses::ReturnCode;
use uenic_transport::{Mode, Operation, Tuning};

use crate::pair::{MILLISECOND, MTU, Packet, Pair, SECOND, TUNING};

fn ordered_pair(contexts: u16) -> Pair {
    let mut pair = Pair::with_tables(contexts, 512);
    pair.operation = Some(Operation { mode: Mode::Rod, ..Operation::default() });
    pair
}

#[test]
fn a_flow_keeps_its_order_and_its_path_through_loss_and_a_receiver_that_is_often_not_ready() {
    for seed in 0..30 {
        let (mut pair, mut random) = (ordered_pair(4), Rand32::new(seed));
        pair.make_rough(seed, 0.1);
        pair.application.receives_posted = 0;
        for _ in 0..20 {
            for _ in 0..3 {
                pair.send(random.rand_range(0..4 * MTU));
            }
            pair.application.receives_posted += random.rand_range(0..5) as usize;
            pair.run_for(random.rand_range(1..MILLISECOND as u32).into());
        }
        pair.application.receives_posted += 60;
        pair.settle();
        assert_eq!(pair.failures(), [], "seed {seed}");
        assert_eq!(pair.application.delivered, Vec::from_iter(0..60), "seed {seed}");
        // Only four timeouts in a row move it, which is rare at this loss.
        let mut paths: Vec<_> =
            pair.sent.iter().filter(|packet| packet.is_data()).map(|it| it.entropy).collect();
        paths.dedup();
        assert!(paths.len() <= 6, "seed {seed}: {paths:?}");
    }
}

#[test]
fn a_flow_keeps_its_order_while_its_context_is_closed_under_it() {
    for seed in 0..30 {
        let mut pair = ordered_pair(1);
        pair.make_rough(seed, 0.05);
        let (ordered, mut in_order) = (pair.operation, Vec::new());
        for round in 0..60 {
            // A plain send needs the only context for another lane.
            pair.operation = ordered.filter(|_| round % 7 != 3);
            let number = pair.send(20 * MTU);
            in_order.extend(pair.operation.map(|_| number));
            pair.run_for(MILLISECOND / 20);
        }
        pair.settle();
        assert_eq!(pair.failures(), [], "seed {seed}");
        pair.application.delivered.retain(|number| in_order.contains(number));
        assert_eq!(pair.application.delivered, in_order, "seed {seed}");
        assert!(pair.sender.counters().contexts_opened > 2, "seed {seed}");
    }
}

#[test]
fn a_message_whose_retries_are_spent_fails_alone_and_the_flow_goes_on() {
    let mut pair = ordered_pair(4);
    pair.application.receives_posted = 0;
    pair.template.not_ready_retries = Some(2);
    pair.send(3 * MTU);
    pair.template.not_ready_retries = None;
    pair.send(3 * MTU);
    pair.run_for(100 * SECOND);
    assert_eq!(pair.failures(), [(0, Failure::Refused(ReturnCode::NO_MATCH))]);
    pair.application.receives_posted = 1;
    pair.settle();
    assert_eq!(pair.application.delivered, [1]);
}

#[test]
fn a_flow_on_credit_pays_for_what_a_receiver_that_is_not_ready_refuses_and_still_backs_off() {
    let mut pair = ordered_pair(4);
    let congestion = Config { algorithm: Algorithm::Rccc, link_mbps: 100_000, ..TUNING.congestion };
    let tuning = Tuning { congestion, ..TUNING };
    pair.sender.tune(pair.sender.settings().window_bytes, &tuning);
    pair.receiver.tune(&tuning);
    pair.application.receives_posted = 0;
    pair.send(2 * MTU);
    pair.run_for(100 * MILLISECOND);
    let is_grant = |packet: &&Packet| matches!(packet.header(), Header::Control(it) if it.kind == ControlType::CREDIT);
    let (grants, retries) =
        (pair.sent.iter().filter(is_grant).count(), pair.sender.counters().rnr_retries);
    assert!(grants > 0 && retries < 30, "{grants} grants, {retries} retries");
    pair.application.receives_posted = 1;
    pair.settle();
    assert_eq!(pair.failures(), []);
}
