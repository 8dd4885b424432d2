//! What the wire and the host may do to a card is counted, and the card goes on.

use std::time::Duration;

use uenic::{AddressHandle, Event, Failure, Transport};
use uenic_regs::control::{self, STATUS, STOP};
use uenic_regs::{doorbell, port};
use uenic_verilator_tests::card::{Build, Card};

use crate::node::Node;
use crate::rig::{Backend, Rig, Setup};
use crate::traffic::Traffic;

const MTU: usize = 9000;
const ETHERNET_BYTES: usize = 14;
const LONG_MESSAGE_BYTES: usize = 1 << 20;

/// The RTL card's node, and a simulated peer's.
fn start() -> (Rig, Card, Node, Node) {
    let rig = Rig::new(Setup { backend: Backend::Sim, transport: Transport::Rud });
    let card = Build::booted().plug_into(rig.fabric(), 0);
    rig.kill(1);
    let (node, peer) = (rig.node(0), rig.node(2));
    (rig, card, node, peer)
}

fn read(node: &Node, offset: u32) -> u32 {
    node.device.manager().read_register(offset).unwrap()
}

/// A broadcast of a type that is set aside for experiments, which the firmware drops.
fn frame(len: usize) -> Vec<u8> {
    let mut frame = [[0xFF; 6], [2; 6]].concat();
    frame.extend([0x88, 0xB5]);
    frame.resize(len, 0x5A);
    frame
}

fn feed(rig: &Rig, card: &Card, node: &Node, frames: impl IntoIterator<Item = (usize, bool)>) {
    frames.into_iter().for_each(|(len, is_damaged)| card.receive_frame(frame(len), is_damaged));
    // An access tells the fabric that the card has work.
    read(node, port::DISCARDS_OFFSET);
    rig.pause(Duration::from_millis(10));
}

fn both_ways(node: &mut Node, peer: &mut Node) {
    node.deliver(peer, 101, 9000);
    peer.deliver(node, 102, 9000);
}

#[test]
fn runt_oversized_and_damaged_frames_are_counted() {
    let (rig, card, mut node, mut peer) = start();
    let longest = ETHERNET_BYTES + MTU;
    let bad = [1, 8, ETHERNET_BYTES - 1, longest + 1, 20_000, 70_000].map(|len| (len, false));
    let good = [ETHERNET_BYTES, 60, longest].map(|len| (len, false));
    feed(&rig, &card, &node, bad.into_iter().chain([(60, true), (4000, true)]).chain(good));
    assert_eq!((read(&node, port::DISCARDS_OFFSET), read(&node, port::OVERRUNS_OFFSET)), (8, 0));
    assert_eq!(node.counters().rx_drops, 3);
    both_ways(&mut node, &mut peer);
}

#[test]
fn back_to_back_frames_fill_the_buffer_and_each_is_accounted_for() {
    const FRAMES: usize = 3000;
    let (rig, card, mut node, mut peer) = start();
    feed(&rig, &card, &node, (0..FRAMES).map(|nth| (60 + nth % 200, false)));
    let (overruns, seen) = (read(&node, port::OVERRUNS_OFFSET), node.counters().rx_drops);
    assert!(overruns > 0 && seen > 100, "{overruns} overruns, {seen} seen");
    assert_eq!(u64::from(overruns) + seen, FRAMES as u64);
    both_ways(&mut node, &mut peer);
}

#[test]
fn a_storm_of_doorbells_disturbs_no_traffic() {
    let (rig, _card, mut node, mut peer) = start();
    let (manager, mut numbers) = (node.device.manager(), (0..).map(|nth: u32| nth * 37 % 1024));
    Traffic::new(&rig, &node, 10, 4).exchange_while(&rig, &mut node, &mut peer, || {
        for number in numbers.by_ref().take(128) {
            manager.write_register(doorbell::RING_OFFSET, number, true).unwrap();
        }
    });
    assert_eq!(read(&node, control::STOP_OFFSET), 0);
}

/// Starts a long message to or from the card, and returns while its DMA is under way.
fn start_transfer(
    rig: &Rig,
    card: &Card,
    node: &mut Node,
    peer: &mut Node,
    is_sending: bool,
) -> AddressHandle {
    let (from, to) = if is_sending { (node, peer) } else { (peer, node) };
    to.receive(1, LONG_MESSAGE_BYTES);
    let handle = from.handle_for(to);
    from.send(&handle, 1, LONG_MESSAGE_BYTES);
    rig.pause(Duration::from_micros(300));
    let is_busy = |_| (rig.pause(Duration::from_nanos(200)), card.is_transferring()).1;
    assert!((0..1000).any(is_busy), "the transfer is not under way");
    handle
}

#[test]
fn a_dma_error_in_mid_transfer_stops_the_card_until_it_is_recovered() {
    for is_sending in [true, false] {
        let (rig, card, mut node, mut peer) = start();
        let handle = start_transfer(&rig, &card, &mut node, &mut peer, is_sending);
        card.refuse_dma(true);
        rig.pause(Duration::from_micros(300));
        let status = read(&node, control::STATUS_OFFSET);
        assert_eq!(
            status,
            (STATUS::DMA_FAULT::SET + STATUS::STOPPED::SET + STATUS::LINK_UP::SET).value
        );
        assert_eq!(
            read(&node, control::STOP_OFFSET),
            (STOP::CAUSE.val(4) + STOP::COUNT.val(1)).value
        );

        card.refuse_dma(false);
        assert_eq!(node.device.events(Duration::from_secs(1)).unwrap(), [Event::Recovered]);
        let cause = node.device.last_recovery().unwrap();
        assert!(cause.contains("0x1"), "{cause}");
        drop((node, handle));
        both_ways(&mut rig.node(0), &mut peer.neighbour(&rig.config()));
    }
}

#[test]
fn a_reset_in_mid_transfer_is_recovered_and_the_card_works_again() {
    for is_sending in [true, false] {
        let (rig, card, mut node, mut peer) = start();
        let handle = start_transfer(&rig, &card, &mut node, &mut peer, is_sending);
        node.device.manager().reset(true).unwrap();
        assert_eq!(node.device.events(Duration::from_secs(1)).unwrap(), [Event::Recovered]);
        rig.pause(Duration::from_millis(1));
        assert!(!is_sending || node.next().result == Err(Failure::Interrupted));
        assert_eq!(read(&node, control::STOP_OFFSET), 0);
        drop((node, handle));
        both_ways(&mut rig.node(0), &mut peer.neighbour(&rig.config()));
    }
}
