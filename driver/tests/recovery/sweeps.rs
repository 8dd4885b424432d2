//! A crash at every one of a card's accesses to its host, in turn.

use std::collections::BTreeSet;

use uenic::Operation::{Receive, Send};
use uenic::sim::{CardFault, Fabric, FabricBuilder, When};
use uenic::{Access, EndpointConfig, EndpointState, Matching, Options, Request, Transport};

use crate::rig::{Node, Pair, SECOND, rud, with_image};

type Cards = fn() -> FabricBuilder;

/// Runs `scene` with a crash before the card's first access, then before its second, and so on until
/// one comes too late. The scene calls its argument to lay the crash.
fn sweep(
    cards: Cards,
    config: &EndpointConfig,
    card: usize,
    scene: impl Fn(&mut Pair, &dyn Fn(&Pair)),
) {
    for access in 1.. {
        let mut pair = Pair::on(cards(), config, &Options::default(), |_| {});
        println!("card {card} crashes before access {access}");
        scene(&mut pair, &|pair| pair.fabric.strike(card, CardFault::Crash, When::Dma(access)));
        pair.fabric.call_off_strikes(card);
        if pair.fabric.take_strikes(card).is_empty() {
            return assert!(access > 10, "the scene hardly uses the card");
        }
    }
}

/// Sends messages of these lengths, and holds the promises against what comes of them.
fn transfer(cards: Cards, config: &EndpointConfig, lengths: &[usize], is_ordered: bool) {
    let (count, longest) = (lengths.len(), *lengths.iter().max().unwrap());
    let scene = |pair: &mut Pair, lay_crash: &dyn Fn(&Pair)| {
        let messages: Vec<_> =
            (0..).zip(lengths).map(|(it, &len)| pair.a.message(it, len)).collect();
        // Enough for any that a message spoils.
        (0..2 * count as u64).for_each(|id| pair.b.receive(id, longest));
        lay_crash(pair);
        for (id, message) in (0..).zip(messages) {
            pair.a.endpoint.send(&pair.to_b, message, id).unwrap();
        }
        pair.until("every send has ended", |pair| pair.a.done.len() == count);
        (0..2).for_each(|card| pair.fabric.call_off_strikes(card));
        pair.poll_for(2 * SECOND);

        let (sends, mut received) = (pair.a.results(Send), pair.b.received());
        assert_eq!(sends.iter().map(|&(id, _)| id).collect::<BTreeSet<_>>().len(), count);
        assert_eq!(sends.len(), count);
        let numbers: BTreeSet<_> = received.iter().collect();
        assert_eq!(numbers.len(), received.len(), "one came twice: {received:?}");
        for &(id, result) in &sends {
            assert!(result.map_or_else(|it| it.outcome_is_unknown(), |()| numbers.contains(&id)));
        }
        // A long message is matched in its turn, but may end after a later one.
        let mut taken: Vec<_> = pair.b.results(Receive);
        taken.retain(|(_, result)| result.is_ok());
        let mut by_buffer: Vec<_> =
            taken.iter().map(|&(id, _)| id).zip(received.drain(..)).collect();
        by_buffer.sort_unstable();
        by_buffer.retain(|&(_, number)| sends.contains(&(number, Ok(()))));
        assert!(!is_ordered || by_buffer.is_sorted_by_key(|&(_, number)| number), "{by_buffer:?}");

        // Every receive that has not ended is still good for a message.
        let left = 2 * count - pair.b.done.len();
        (pair.a.done, pair.b.done) = Default::default();
        (0..left as u64).for_each(|number| pair.a.send(&pair.to_b, number, 10));
        pair.until("they are used up", |it| it.b.received().len() + it.a.done.len() == 2 * left);
        pair.exchange();
    };
    (0..2).for_each(|card| sweep(cards, config, card, scene));
}

#[test]
fn rud_keeps_its_promises() {
    transfer(Fabric::builder, &rud(), &[100, 10_000, 100], false);
}

#[test]
fn rod_keeps_its_promises() {
    transfer(Fabric::builder, &EndpointConfig::new(Transport::Rod), &[100, 10_000, 100], true);
}

#[test]
fn srd_keeps_its_promises() {
    transfer(Fabric::builder, &EndpointConfig::new(Transport::Srd), &[100, 4000, 100], false);
}

#[test]
fn matching_endpoints_keep_their_promises() {
    let matching = Matching::default().eager_limit(1024).overflow_buffers(8);
    transfer(Fabric::builder, &rud().matching(matching), &[100, 10_000, 100, 2000], true);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn the_image_keeps_them_too() {
    let matching = Matching::default().eager_limit(1024).overflow_buffers(8);
    transfer(with_image, &rud().matching(matching), &[100, 10_000], true);
}

#[test]
fn a_command_that_the_firmware_dies_under_succeeds() {
    sweep(Fabric::builder, &rud(), 0, |pair, lay_crash| {
        lay_crash(pair);
        let mut node = Node::new(pair.a.device.clone(), &rud());
        let window = node.device.window(8, Access::new().write().key(9)).unwrap();
        node.receive(1, 100);
        drop((window, node.device.address_handle(pair.b.endpoint.address()).unwrap()));
        node.endpoint.drain().unwrap();
        assert_eq!(node.endpoint.state().unwrap(), EndpointState::SendsDrained);
        pair.fabric.call_off_strikes(0);

        let _again = node.device.window(8, Access::new().write().key(9)).unwrap();
        let to_node = pair.b.handle_for(&node);
        pair.b.endpoint.post(Request::send(&to_node, b"gradient"), 0).unwrap();
        assert_eq!(&node.next().buffer[..], b"gradient");
        assert_eq!(pair.fabric.stats().stray_dma, 0);
    });
}

#[test]
fn a_crash_during_a_recovery_is_recovered_too() {
    sweep(Fabric::builder, &rud(), 0, |pair, lay_crash| {
        pair.a.receive(1, 100);
        pair.a.send(&pair.to_b, 1, 100);
        pair.fabric.crash(0);
        pair.fabric.take_strikes(0);
        lay_crash(pair);
        assert!(pair.a.next().result.unwrap_err().outcome_is_unknown());
        pair.fabric.call_off_strikes(0);
        pair.poll_for(SECOND / 2);
        pair.b.send(&pair.to_a, 2, 100);
        pair.until("the receive is used", |pair| {
            pair.a.received() == [2] && pair.b.done.len() == 1
        });
        pair.exchange();
    });
}
