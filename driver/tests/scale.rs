//! Many operations and many peers.
#![cfg(feature = "sim")]

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use uenic::sim::{Fabric, Faults};
use uenic::{
    Access, AddressHandle, AtomicOp, CompletionQueue, Device, Endpoint, EndpointConfig, Failure,
    Options, Request, Transport, Window,
};

const CONTEXTS: usize = 64;
const SECOND: Duration = Duration::from_secs(1);

struct Host {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
    window: Window,
}

impl Host {
    fn new(fabric: &Fabric, card: usize, depth: usize) -> Self {
        let options =
            Options::default().unreachable_after(10 * SECOND).unresponsive_after(60 * SECOND);
        let device = fabric.open_with(card, &options).unwrap();
        let queue = device.completion_queue(depth).unwrap();
        let config = EndpointConfig::new(Transport::Rud).depth(depth, 1);
        let window = device.window(32 << 10, Access::new().read().write().atomic()).unwrap();
        Self { endpoint: device.endpoint(&queue, &config).unwrap(), device, queue, window }
    }

    fn handle_for(&self, other: &Host) -> AddressHandle {
        self.device.address_handle(other.endpoint.address()).unwrap()
    }

    fn write(&mut self, to: &AddressHandle, target: &Host, len: usize, id: u64) {
        self.endpoint
            .post(Request::write(to, &vec![1; len][..], target.window.key(), 0), id)
            .unwrap();
    }

    fn result(&mut self) -> Result<(), Failure> {
        self.queue.wait(300 * SECOND).unwrap().next().expect("nothing completed").result
    }
}

#[test]
fn a_million_fetch_and_adds_from_four_initiators_return_each_value_once() {
    const EACH: u64 = 250_000;
    const DEPTH: u64 = 128;
    let faults = Faults::new().loss(0.10).duplicate(0.05).reorder(0.10);
    let fabric = Fabric::builder().seed(1).cards(5).faults(faults).build().unwrap();
    let target = Host::new(&fabric, 0, 1);
    let mut initiators = [1, 2, 3, 4].map(|card| Host::new(&fabric, card, DEPTH as usize));
    let handles = initiators.each_ref().map(|host| host.handle_for(&target));
    let (mut posted, mut done, mut seen) = ([0; 4], [0; 4], vec![false; 4 * EACH as usize]);
    while done != [EACH; 4] {
        assert!(fabric.now() < 100 * SECOND, "stuck at {done:?}");
        for (nth, host) in initiators.iter_mut().enumerate() {
            let mut batch = host.endpoint.batch();
            while posted[nth] < EACH.min(done[nth] + DEPTH) {
                let add = Request::fetch_atomic(
                    &handles[nth],
                    AtomicOp::Sum,
                    &1u64,
                    target.window.key(),
                    0,
                );
                batch.post(add, 0).unwrap();
                posted[nth] += 1;
            }
            drop(batch);
            for completion in host.queue.poll().unwrap() {
                let value = completion.fetched::<u64>().unwrap_or_else(|| panic!("{completion:?}"));
                assert!(!std::mem::replace(&mut seen[value as usize], true), "{value} came twice");
                done[nth] += 1;
            }
        }
        fabric.run_for(Duration::from_micros(50));
    }
    assert_eq!(target.window.atomic_u64(0).unwrap().load(Relaxed), 4 * EACH);
    assert!(fabric.stats().lost > 200_000);
}

/// Card 0, which is shared, and its peers.
fn crowd(peers: usize) -> (Fabric, Host, Vec<Host>) {
    let fabric =
        Fabric::builder().seed(2).cards(1 + peers).memory_bytes(256 << 10).build().unwrap();
    let shared = Host::new(&fabric, 0, 4096);
    assert_eq!(shared.device.info().max_contexts, CONTEXTS);
    let peers = (1..=peers).map(|card| Host::new(&fabric, card, 8)).collect();
    (fabric, shared, peers)
}

#[track_caller]
fn assert_fair(what: &str, times: &[Duration]) {
    let (slowest, mean) =
        (*times.iter().max().unwrap(), times.iter().sum::<Duration>() / times.len() as u32);
    println!("{what}: slowest {slowest:?}, mean {mean:?}");
    assert!(slowest <= 3 * mean, "{what}: the slowest took {slowest:?}, and the mean is {mean:?}");
}

#[test]
fn a_thousand_peers_share_64_contexts_fairly_in_both_directions() {
    let (fabric, mut shared, mut peers) = crowd(1000);
    let handles: Vec<_> =
        peers.iter().map(|peer| [peer.handle_for(&shared), shared.handle_for(peer)]).collect();
    for len in [64, 32 << 10] {
        // Made ahead, as that takes time, and all are to start together.
        let buffers = Vec::from_iter(peers.iter().map(|peer| peer.device.buffer(len).unwrap()));
        let (before, start) = (shared.device.counters().unwrap().write_recv_bytes, fabric.now());
        for ((peer, [to_shared, _]), buffer) in peers.iter_mut().zip(&handles).zip(buffers) {
            peer.endpoint
                .post(Request::write(to_shared, buffer, shared.window.key(), 0), 0)
                .unwrap();
        }
        assert!(fabric.now() - start < Duration::from_micros(20));
        // Polling a thousand queues would itself take time, so the shared card's count tells.
        let (mut times, step) = (Vec::new(), Duration::from_micros(20));
        while times.len() < peers.len() {
            assert!(fabric.now() - start < 10 * SECOND, "only {} got in", times.len());
            fabric.run_for(step.max((fabric.now() - start) / 50));
            let landed = shared.device.counters().unwrap().write_recv_bytes - before;
            times.resize(landed as usize / len, fabric.now() - start);
        }
        assert_fair("inward", &times);
        peers.iter_mut().for_each(|peer| assert_eq!(peer.result(), Ok(())));

        for (peer, [_, to_peer]) in peers.iter().zip(&handles) {
            shared.write(to_peer, peer, len, 0);
        }
        let start = fabric.now();
        let timed = |_| shared.result().map(|()| fabric.now() - start).unwrap();
        assert_fair("outward", &Vec::from_iter((0..peers.len()).map(timed)));
        fabric.run_for(2 * SECOND);
    }
}

#[test]
fn dead_peers_that_hold_every_context_keep_a_live_one_out_only_for_a_time() {
    let (fabric, mut shared, mut peers) = crowd(CONTEXTS + 1);
    let mut live = peers.pop().unwrap();
    let handles: Vec<_> =
        peers.iter().map(|peer| [peer.handle_for(&shared), shared.handle_for(peer)]).collect();
    for (peer, [to_shared, to_peer]) in peers.iter_mut().zip(&handles) {
        peer.write(to_shared, &shared, 8, 0);
        shared.write(to_peer, peer, 8, 0);
        assert_eq!((peer.result(), shared.result()), (Ok(()), Ok(())));
    }
    (1..=peers.len()).for_each(|card| fabric.kill(card));

    let (to_shared, start) = (live.handle_for(&shared), fabric.now());
    for (peer, [_, to_peer]) in peers.iter().zip(&handles) {
        shared.write(to_peer, peer, 8, 0);
    }
    live.write(&to_shared, &shared, 8, 0);
    assert_eq!(live.result(), Ok(()));
    assert!(fabric.now() - start < 3 * SECOND, "{:?}", fabric.now() - start);

    let to_live = shared.handle_for(&live);
    shared.write(&to_live, &live, 8, 1);
    let failures = std::iter::repeat_with(|| shared.result()).take_while(Result::is_err).count();
    assert!(
        failures <= peers.len() && fabric.now() - start < 61 * SECOND,
        "{:?}",
        fabric.now() - start
    );
}

#[test]
fn a_short_outage_costs_no_idle_peer_its_place_in_a_full_table() {
    let (fabric, shared, mut peers) = crowd(CONTEXTS + 1);
    let mut newcomer = peers.pop().unwrap();
    let handles: Vec<_> = peers.iter().map(|peer| peer.handle_for(&shared)).collect();
    for (peer, to_shared) in peers.iter_mut().zip(&handles) {
        peer.write(to_shared, &shared, 8, 0);
        assert_eq!(peer.result(), Ok(()));
    }
    // After a second they would close their contexts themselves.
    fabric.run_for(SECOND * 9 / 10);

    let to_shared = newcomer.handle_for(&shared);
    fabric.split(&Vec::from_iter(1..=CONTEXTS), SECOND * 3 / 2);
    newcomer.write(&to_shared, &shared, 8, 0);
    for (peer, to_shared) in peers.iter_mut().zip(&handles) {
        peer.write(to_shared, &shared, 8, 1);
    }
    for host in peers.iter_mut().chain([&mut newcomer]) {
        assert_eq!(host.result(), Ok(()));
    }
}

#[test]
fn a_flood_of_syns_fills_only_its_share_and_established_peers_go_on() {
    let (fabric, shared, mut peers) = crowd(2);
    let [established, flooder] = &mut peers[..] else { unreachable!() };
    let handles = [established.handle_for(&shared), flooder.handle_for(&shared)];
    let (frames, captured) = std::sync::mpsc::channel();
    fabric.drop_if(move |packet| {
        let is_syn = packet.from() == Some(2) && packet.kind() == uenic::sim::PacketKind::Data;
        is_syn && frames.send(packet.frame().to_vec()).is_ok()
    });
    flooder.write(&handles[1], &shared, 8, 0);
    for _ in 0..2 {
        established.write(&handles[0], &shared, 8, 0);
        assert_eq!(established.result(), Ok(()));
    }
    let syn = captured.try_recv().unwrap();
    fabric.kill(2);
    for burst in 0..200u32 {
        (0..100).for_each(|nth| fabric.inject(&with_psn(&syn, (100 * burst + nth) << 12)));
        fabric.run_for(SECOND / 50);
        let start = fabric.now();
        established.write(&handles[0], &shared, 8, 0);
        assert_eq!(established.result(), Ok(()));
        assert!(fabric.now() - start < Duration::from_micros(100));
    }
    assert_eq!(established.device.counters().unwrap().contexts_opened, 1);
    let (counters, contexts) =
        (shared.device.counters().unwrap(), shared.device.manager().contexts().unwrap());
    assert!(counters.tx_nacks > 15_000 && contexts.targets.len() <= CONTEXTS, "{counters:?}");
}

/// Another context's first packet.
fn with_psn(frame: &[u8], psn: u32) -> Vec<u8> {
    const SOURCE_ADDRESS: usize = 26;
    const PSN: usize = 46;
    let mut frame = frame[..frame.len() - 4].to_vec();
    frame[PSN..PSN + 4].copy_from_slice(&psn.to_be_bytes());
    let crc =
        crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &frame[SOURCE_ADDRESS..]) as u32;
    [&frame[..], &crc.to_be_bytes()].concat()
}
