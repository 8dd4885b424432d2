//! The simulator's faults of cards and of the network do what they say.
#![cfg(feature = "sim")]

use std::sync::mpsc;
use std::time::Duration;

use uenic::sim::{CardFault, Fabric, FabricBuilder, PacketKind, Strike, When};
use uenic::{
    Access, AddressHandle, Completion, CompletionQueue, Device, Endpoint, EndpointConfig, Error,
    Event, Failure, Offload, Options, Request, Transport,
};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

struct Side {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
}

impl Side {
    fn next(&mut self) -> Completion {
        self.queue.wait(10 * SECOND).unwrap().next().expect("no completion")
    }
}

/// Card 0 sends to card 1.
struct Pair {
    fabric: Fabric,
    sender: Side,
    receiver: Side,
    peer: AddressHandle,
}

impl Pair {
    fn of(builder: FabricBuilder) -> Self {
        Self::with_receiver(builder, Offload::Auto)
    }

    fn with_receiver(builder: FabricBuilder, offload: Offload) -> Self {
        let fabric = builder.build().unwrap();
        let [sender, receiver] = [(0, Offload::Auto), (1, offload)].map(|(card, offload)| {
            let device = fabric.open_with(card, &Options::default().offload(offload)).unwrap();
            let queue = device.completion_queue(8).unwrap();
            let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
            Side { device, queue, endpoint }
        });
        let peer = sender.device.address_handle(receiver.endpoint.address()).unwrap();
        Self { fabric, sender, receiver, peer }
    }

    fn post(&mut self) {
        self.receiver.endpoint.receive(self.receiver.device.buffer(64).unwrap(), 0).unwrap();
        self.sender.endpoint.post(Request::send(&self.peer, b"gradient"), 0).unwrap();
    }

    fn transfer(&mut self) -> Completion {
        self.post();
        assert_eq!(self.sender.next().result, Ok(()));
        self.receiver.next()
    }
}

#[test]
fn a_crash_and_a_hang_stop_the_card_and_leave_a_record_but_a_stall_and_a_reset_do_not() {
    use CardFault::*;
    for (fault, stops) in [(Crash, 1), (Hang, 1), (Stall, 0), (Reset, 0)] {
        let fabric = Fabric::builder().build().unwrap();
        let manager = fabric.manage(0).unwrap();
        let time = fabric.now() + MILLISECOND;
        fabric.strike(0, fault, When::After(MILLISECOND));
        fabric.run_for(20 * MILLISECOND);
        let health = manager.health().unwrap();
        assert_eq!((health.stops(), health.crash().is_some()), (stops, stops > 0), "{fault:?}");
        assert_eq!(fabric.take_strikes(0), [Strike { time, fault }]);
        assert_eq!(fabric.take_strikes(1), []);
    }
}

#[test]
fn a_strike_in_place_of_an_ack_falls_after_the_delivery() {
    let mut pair = Pair::of(Fabric::builder());
    pair.fabric.strike(1, CardFault::Removal, When::Sending(PacketKind::Ack, 1));
    pair.post();
    assert_eq!(pair.sender.queue.wait(SECOND).unwrap().len(), 0);
    assert_eq!(&pair.receiver.next().buffer[..], b"gradient");
}

#[test]
fn a_strike_that_is_called_off_never_falls_and_an_iommu_fault_is_no_stray_access() {
    let mut pair = Pair::of(Fabric::builder());
    pair.fabric.strike(1, CardFault::Crash, When::Dma(1));
    pair.fabric.call_off_strikes(1);
    pair.transfer();
    pair.fabric.strike(1, CardFault::DmaFault, When::Now);
    pair.fabric.run_for(SECOND);
    let faults: Vec<_> = pair.fabric.take_strikes(1).iter().map(|strike| strike.fault).collect();
    assert_eq!((faults, pair.fabric.stats().stray_dma), (vec![CardFault::DmaFault], 0));
}

#[test]
fn a_cut_holds_one_direction_for_its_time() {
    let mut pair = Pair::of(Fabric::builder());
    pair.transfer();
    let start = pair.fabric.now();
    pair.fabric.cut(1, 0, SECOND / 2);
    pair.post();
    assert!(pair.receiver.next().result.is_ok() && pair.fabric.now() < start + MILLISECOND);
    assert!(pair.sender.next().result.is_ok() && pair.fabric.now() > start + SECOND / 2);
    pair.fabric.split(&[0], Duration::MAX);
    pair.post();
    assert_eq!(pair.receiver.queue.wait(SECOND).unwrap().len(), 0);
    pair.fabric.mend();
    assert!(pair.receiver.next().result.is_ok() && pair.fabric.stats().cut_off > 0);
}

#[test]
fn a_late_copy_arrives_after_its_message_is_done() {
    let mut pair = Pair::of(Fabric::builder());
    pair.fabric.delay_duplicates(1.0, 200 * MILLISECOND).unwrap();
    pair.transfer();
    assert_eq!(pair.receiver.device.counters().unwrap().rx_duplicate, 0);
    pair.fabric.run_for(201 * MILLISECOND);
    assert_eq!(pair.receiver.device.counters().unwrap().rx_duplicate, 1);
    assert!(matches!(pair.fabric.delay_duplicates(2.0, SECOND), Err(Error::InvalidArgument(_))));
}

#[test]
fn a_lost_interrupt_delays_a_completion_and_does_not_lose_it() {
    let mut pair = Pair::of(Fabric::builder());
    pair.post();
    pair.fabric.lose_interrupts(0, 1);
    let start = pair.fabric.now();
    assert_eq!(pair.sender.next().result, Ok(()));
    assert!(pair.fabric.interrupts_lost(0) == 1 && pair.fabric.now() > start + MILLISECOND);
}

#[test]
fn a_watcher_sees_where_a_message_lands_and_each_ring_wrap() {
    let mut pair = Pair::of(Fabric::builder().near_wraps());
    let (seen, accesses) = mpsc::channel();
    pair.fabric.watch_dma(1, move |access| drop(seen.send(access)));
    let mut indices = Vec::new();
    for _ in 0..40 {
        let buffer = pair.transfer().buffer;
        let (accesses, start): (Vec<_>, _) =
            (accesses.try_iter().collect(), buffer.as_ptr().addr());
        assert!(accesses.iter().any(|it| it.is_write && it.addresses == (start..start + 8)));
        indices.extend(accesses.iter().filter_map(|access| access.word_read));
    }
    assert!(indices.contains(&u32::MAX) && indices.contains(&1), "{indices:?}");
}

#[test]
fn small_tables_are_those_of_the_smallest_image() {
    let info = Pair::of(Fabric::builder().small_tables(2)).sender.device.info();
    assert_eq!((info.max_contexts, info.max_endpoints), (2, 8));
    assert!(matches!(Fabric::builder().small_tables(1).build(), Err(Error::InvalidArgument(_))));
}

#[test]
fn a_request_whose_handle_is_dropped_before_the_card_takes_it_is_flushed() {
    let mut pair = Pair::of(Fabric::builder());
    pair.sender.endpoint.drain().unwrap();
    pair.post();
    drop(pair.peer);
    pair.sender.endpoint.resume().unwrap();
    assert_eq!(pair.sender.next().result, Err(Failure::Flushed));
}

#[test]
fn a_host_without_offload_answers_its_own_reads_by_rudi_while_it_writes_to_itself() {
    const BYTES: usize = 256 << 10;
    let fabric = Fabric::builder().build().unwrap();
    let device =
        fabric.open_with(0, &Options::default().offload(Offload::Off).payload_mtu(1024)).unwrap();
    let queue = device.completion_queue(8).unwrap();
    let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rudi)).unwrap();
    let window = device.window(BYTES, Access::new().read().write().idempotent()).unwrap();
    let itself = device.address_handle(endpoint.address()).unwrap();
    let [into, from] = [(); 2].map(|()| device.buffer(BYTES).unwrap());
    let mut side = Side { device, queue, endpoint };
    let mut batch = side.endpoint.batch();
    batch.post(Request::read(&itself, into, window.key(), 0), 0).unwrap();
    batch.post(Request::write(&itself, from, window.key(), 0), 0).unwrap();
    drop(batch);
    for _ in 0..2 {
        assert_eq!(side.queue.wait(MILLISECOND).unwrap().next().map(|it| it.result), Some(Ok(())));
    }
}

/// A host that spun would move virtual time by a nanosecond a turn, and never get there.
#[test]
fn a_host_without_offload_sleeps_while_a_read_by_rudi_waits_for_its_stalled_card() {
    const BYTES: usize = 1 << 20;
    for stall_after_us in 10..40 {
        let fabric = Fabric::builder().build().unwrap();
        let options = Options::default().payload_mtu(1024);
        let [mut reader, mut owner] =
            [(0, Offload::Auto), (1, Offload::Off)].map(|(card, offload)| {
                let device = fabric.open_with(card, &options.clone().offload(offload)).unwrap();
                let queue = device.completion_queue(8).unwrap();
                let endpoint =
                    device.endpoint(&queue, &EndpointConfig::new(Transport::Rudi)).unwrap();
                Side { device, queue, endpoint }
            });
        let window = owner.device.window(BYTES, Access::new().read().idempotent()).unwrap();
        let peer = reader.device.address_handle(owner.endpoint.address()).unwrap();
        let read = Request::read(&peer, reader.device.buffer(BYTES).unwrap(), window.key(), 0);
        reader.endpoint.batch().post(read, 0).unwrap();
        fabric.strike(1, CardFault::Stall, When::After(Duration::from_micros(stall_after_us)));

        assert!(owner.queue.wait(SECOND).unwrap().next().is_none());
        assert_eq!(reader.next().result, Ok(()), "{stall_after_us} µs");
    }
}

/// Two flows fill a table of two contexts: at one initiator, or at one target.
#[test]
fn ordered_flows_whose_receivers_are_not_ready_take_turns_with_others() {
    for (stuck, (from, to)) in [([(0, 1), (0, 2)], (0, 3)), ([(1, 0), (2, 0)], (3, 0))] {
        let fabric = Fabric::builder().cards(4).small_tables(2).build().unwrap();
        let mut sides = [0, 1, 2, 3].map(|card| {
            let device = fabric.open(card).unwrap();
            let queue = device.completion_queue(8).unwrap();
            let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rod)).unwrap();
            Side { device, queue, endpoint }
        });
        let window = sides[to].device.window(8, Access::new().write()).unwrap();
        let handle = |from: usize, to: usize| {
            sides[from].device.address_handle(sides[to].endpoint.address()).unwrap()
        };
        let (peers, other) = (stuck.map(|(from, to)| handle(from, to)), handle(from, to));
        for (flow, number) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
            let bytes = [flow as u8, number];
            sides[stuck[flow].0].endpoint.post(Request::send(&peers[flow], &bytes), 0).unwrap();
        }
        fabric.run_for(10 * MILLISECOND);

        let write = Request::write(&other, b"gradient", window.key(), 0);
        sides[from].endpoint.post(write, 1).unwrap();
        let written = sides[from].queue.wait(SECOND).unwrap().next();
        assert_eq!(written.map(|it| (it.id, it.result)), Some((1, Ok(()))), "{stuck:?}");

        let mut received = [0, 0, 1, 1].map(|flow| {
            let side = &mut sides[stuck[flow].1];
            side.endpoint.receive(side.device.buffer(2).unwrap(), 0).unwrap();
            <[u8; 2]>::try_from(&side.next().buffer[..]).unwrap()
        });
        received.sort_by_key(|&[flow, _]| flow);
        assert_eq!(received, [[0, 1], [0, 2], [1, 1], [1, 2]]);
    }
}

#[test]
fn a_card_that_answers_in_its_hosts_place_leaves_no_context_for_later_messages_to_fail_on() {
    let mut pair = Pair::with_receiver(Fabric::builder(), Offload::Off);
    pair.transfer();
    pair.fabric.strike(1, CardFault::Reset, When::Now);
    // The sender's context closes, and the card gives up waiting for its driver.
    pair.fabric.run_for(2 * SECOND);
    pair.post();
    assert_eq!(pair.sender.next().result, Err(Failure::EndpointGone));
    pair.fabric.run_for(MILLISECOND);
    assert_eq!(pair.receiver.device.events(SECOND).unwrap(), [Event::Recovered]);

    (0..2).for_each(|_| pair.post());
    assert_eq!([pair.sender.next().result, pair.sender.next().result], [Ok(()); 2]);
}

#[test]
fn a_late_answer_to_a_probe_of_an_unopened_context_does_not_abort_a_read() {
    let mut pair = Pair::of(Fabric::builder());
    let window = pair.receiver.device.window(1000, Access::new().read().write()).unwrap();
    let (seen, nacks) = mpsc::channel();
    pair.fabric.drop_if(move |packet| {
        if packet.kind() == PacketKind::Nack {
            seen.send(packet.frame().to_vec()).unwrap();
        }
        packet.kind() == PacketKind::Data
    });
    let [from, into] = [(); 2].map(|()| pair.sender.device.buffer(1000).unwrap());
    pair.sender.endpoint.post(Request::write(&pair.peer, from, window.key(), 0), 0).unwrap();
    pair.sender.endpoint.post(Request::read(&pair.peer, into, window.key(), 0), 1).unwrap();
    pair.fabric.run_for(10 * MILLISECOND);

    // The write passes, and the read's short request does not.
    pair.fabric.drop_if(|packet| packet.kind() == PacketKind::Data && packet.frame().len() < 1000);
    assert_eq!(pair.sender.next().result, Ok(()));
    pair.fabric.inject(&nacks.try_recv().unwrap());
    pair.fabric.run_for(MILLISECOND);
    pair.fabric.drop_if(|_| false);
    assert_eq!(pair.sender.next().result, Ok(()));
}
