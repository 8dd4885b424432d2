//! Dropping things while they have work in flight.

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use uenic::sim::PacketKind;
use uenic::{AddressHandle, Failure, Operation, Transport};

use crate::node::{Node, next, number_of};
use crate::rig::{Rig, Setup, shared_tally};

const SENDS: u64 = 6;
const RECEIVE_ID: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Object {
    Endpoint,
    AddressHandle,
    CompletionQueue,
    Buffers,
    Device,
}

fn orders(objects: &[Object]) -> Vec<Vec<Object>> {
    let Some((&first, rest)) = objects.split_first() else { return vec![Vec::new()] };
    let insert = |order: &[Object], at| [&order[..at], &[first], &order[at..]].concat();
    orders(rest).iter().flat_map(|order| (0..=rest.len()).map(|at| insert(order, at))).collect()
}

/// Takes what the dropped senders had sent, and checks it against what they were told.
struct Witness {
    node: Node,
    arrived: BTreeSet<u64>,
    confirmed: BTreeSet<u64>,
    next_number: u64,
    len: usize,
}

impl Witness {
    fn new(rig: &Rig) -> Self {
        let mut node = rig.node(1);
        let len = if rig.setup.transport == Transport::Rud { 3 * node.mtu() } else { node.mtu() };
        (0..256).for_each(|id| node.receive(id, len));
        Self { node, arrived: BTreeSet::new(), confirmed: BTreeSet::new(), next_number: 0, len }
    }

    fn take_numbers(&mut self, count: u64) -> Range<u64> {
        self.next_number += count;
        self.next_number - count..self.next_number
    }

    /// Drops the parts of `sender` in `order`, while every other packet of its sends is lost.
    fn watch_drop(&mut self, rig: &Rig, mut sender: Node, order: &[Object]) {
        let (packets, count) = shared_tally();
        rig.drop_if(move |packet| {
            count.count_if(packet.kind == PacketKind::Data) && count.get() % 2 == 0
        });
        let (handle, numbers) = (sender.handle_for(&self.node), self.take_numbers(SENDS));
        sender.receive(RECEIVE_ID, 8);
        numbers.clone().for_each(|number| sender.send(&handle, number, self.len));
        rig.until("some packets have left", || packets.get() >= 2);

        let (spare, mut completions) = (sender.buffer(8), Some(sender.completions));
        let mut others: Vec<(Object, Box<dyn Any>)> = vec![
            (Object::Endpoint, Box::new(sender.endpoint)),
            (Object::AddressHandle, Box::new(handle)),
            (Object::Buffers, Box::new((spare, sender.region))),
            (Object::Device, Box::new(sender.device)),
        ];
        let (mut sends, mut receives): (BTreeSet<_>, _) = (numbers.collect(), 1);
        for &object in order {
            others.retain(|&(other, _)| other != object);
            completions.take_if(|_| object == Object::CompletionQueue);
            let Some(completions) = &mut completions else { continue };
            let ends_sends = matches!(object, Object::Endpoint | Object::AddressHandle);
            while ends_sends && !sends.is_empty() || object == Object::Endpoint && receives > 0 {
                let completion = next(completions);
                assert!(matches!(completion.result, Ok(()) | Err(Failure::Flushed)), "{order:?}");
                if completion.id == RECEIVE_ID {
                    receives -= 1;
                    continue;
                }
                assert!(sends.remove(&completion.id), "{order:?}: {completion:?} again");
                assert_eq!(number_of(&completion.buffer), completion.id);
                self.confirmed.extend(completion.result.map(|()| completion.id));
            }
            assert!(!ends_sends || completions.poll().unwrap().len() == 0, "{order:?}");
        }
        rig.drop_if(|_| false);
    }

    /// Checks that `sender` gets through, and that all that was confirmed has arrived once.
    fn check_with(&mut self, sender: &mut Node) {
        let number = self.take_numbers(1).start;
        assert_eq!(sender.try_send(&sender.handle_for(&self.node), number, self.len), Ok(()));
        self.confirmed.insert(number);
        while !self.confirmed.is_subset(&self.arrived) {
            let completion = self.node.next();
            match completion.result {
                Ok(()) => assert!(self.arrived.insert(number_of(&completion.buffer))),
                Err(failure) => assert_eq!(failure, Failure::Aborted),
            }
            self.node.endpoint.receive(completion.buffer, 0).unwrap();
        }
    }
}

pub fn objects_drop_in_any_order_beside_a_neighbour(setup: Setup) {
    use Object::*;
    let rig = Rig::new(setup);
    let (mut witness, mut neighbour) = (Witness::new(&rig), rig.node(0));
    for order in orders(&[Endpoint, AddressHandle, CompletionQueue, Buffers]) {
        witness.watch_drop(&rig, neighbour.neighbour(&rig.config()), &order);
        witness.check_with(&mut neighbour);
    }
}

pub fn objects_drop_in_any_order_with_their_device(setup: Setup) {
    use Object::*;
    let rig = Rig::new(setup);
    let mut witness = Witness::new(&rig);
    let mut orders = orders(&[Endpoint, AddressHandle, CompletionQueue, Buffers, Device]);
    if !setup.backend.has_virtual_time() || crate::SCALE > 1 {
        // Reopening a device takes real time, so here each object is the last to go just once.
        orders.sort_by_key(|order| order[4] as u8);
        orders.dedup_by_key(|order| order[4]);
    }
    for order in orders {
        // It could not be opened again if anything of it had been left.
        let mut sender = rig.node(0);
        witness.check_with(&mut sender);
        witness.watch_drop(&rig, sender, &order);
    }
    witness.check_with(&mut rig.node(0));
}

pub fn dropping_an_endpoint_flushes_its_work(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    (0..4).for_each(|number| a.send(&to_b, number, 100));
    (4..8).for_each(|id| a.receive(id, 100));
    rig.until("the sends are being retried", || a.counters().rnr_retries > 0);
    let mut neighbour = a.neighbour(&rig.config());
    drop(a.endpoint);

    let mut flushed: Vec<_> = a.completions.poll().unwrap().collect();
    flushed.sort_by_key(|completion| completion.id);
    assert!(flushed.iter().map(|completion| completion.id).eq(0..8));
    for completion in flushed {
        assert_eq!(completion.result, Err(Failure::Flushed));
        let len = if completion.operation == Operation::Send { 100 } else { 0 };
        assert_eq!((completion.buffer.len(), completion.buffer.capacity()), (len, 100));
    }
    neighbour.deliver(&mut b.neighbour(&rig.config()), 9, 100);
    rig.assert_quiet([&mut neighbour, &mut b]);
}

/// Starts a long message, and lets no more than its first packets through. Returns its length.
fn send_part_of_a_message(rig: &Rig, a: &mut Node, to_b: &AddressHandle, b: &mut Node) -> usize {
    let len = 600 * a.mtu();
    let ((acks, count_acks), mut first) = (shared_tally(), Vec::new());
    rig.drop_if(move |packet| {
        count_acks.count_if(packet.kind == PacketKind::Ack);
        // They are known by their bytes, since a secure context has them all sent twice.
        let Some(&start) = packet.payload.first_chunk::<8>() else {
            // If probes were answered, the path would in time be found too narrow.
            return packet.kind == PacketKind::Control && first.len() == 40;
        };
        first.extend((first.len() < 40).then_some(start));
        !first.contains(&start)
    });
    b.receive(5, len);
    a.send(to_b, 1, len);
    rig.until("the receiver has some of it", || acks.get() > 0);
    rig.pause(Duration::from_millis(2));
    len
}

fn cutting_a_message_off_aborts_the_receive(setup: Setup, object: Object) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, mut neighbour) = (a.handle_for(&b), a.neighbour(&rig.config()));
    let len = send_part_of_a_message(&rig, &mut a, &to_b, &mut b);
    // This one queues behind it, on the same context.
    let neighbour_to_b = neighbour.handle_for(&b);
    neighbour.send(&neighbour_to_b, 2, len);
    if object == Object::Endpoint {
        drop(a.endpoint)
    } else {
        drop(to_b)
    }
    assert_eq!(next(&mut a.completions).result, Err(Failure::Flushed));
    rig.drop_if(|_| false);

    let aborted = b.next();
    assert_eq!((aborted.id, aborted.result), (5, Err(Failure::Aborted)));
    assert_eq!((aborted.buffer.len(), aborted.buffer.capacity()), (0, len));
    b.endpoint.receive(aborted.buffer, 6).unwrap();
    b.expect_message(2, len);
    neighbour.expect_sent(2);
}

pub fn dropping_the_sender_midway_aborts_the_receive(setup: Setup) {
    cutting_a_message_off_aborts_the_receive(setup, Object::Endpoint);
}

pub fn dropping_the_address_handle_midway_aborts_the_receive(setup: Setup) {
    cutting_a_message_off_aborts_the_receive(setup, Object::AddressHandle);
}

pub fn dropping_the_receiver_midway_fails_the_send(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (to_b, mut neighbour) = (a.handle_for(&b), b.neighbour(&rig.config()));
    let len = send_part_of_a_message(&rig, &mut a, &to_b, &mut b);
    drop(b.endpoint);
    let mut flushed = next(&mut b.completions);
    assert_eq!((flushed.id, flushed.result), (5, Err(Failure::Flushed)));
    flushed.buffer.set_len(len);
    flushed.buffer.fill(0);
    rig.drop_if(|_| false);

    assert_eq!(a.next().result, Err(Failure::EndpointGone));
    a.deliver(&mut neighbour, 2, len);
    assert!(flushed.buffer.iter().all(|&byte| byte == 0), "written after it was given back");
}
