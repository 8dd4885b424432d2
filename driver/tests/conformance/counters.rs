//! The counters tell the truth.

use uenic::Counters;

use crate::SCALE;
use crate::node::Node;
use crate::rig::{FAULTY, Rig, Setup};
use crate::traffic::Traffic;

fn until_contexts_close(rig: &Rig, nodes: [&Node; 2]) -> [Counters; 2] {
    let is_idle = |counters: Counters| counters.contexts_opened == counters.contexts_closed;
    rig.until("every context has closed", || nodes.iter().all(|node| is_idle(node.counters())));
    nodes.map(Node::counters)
}

pub fn contexts_close_when_idle_and_open_again(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    for round in 1..=2 {
        a.deliver(&mut b, round, 100);
        for counters in until_contexts_close(&rig, [&a, &b]) {
            assert_eq!(counters.contexts_opened, round);
        }
    }
}

pub fn counters_add_up_on_a_faulty_network(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    // Every receive is posted ahead, so that no message is sent twice as new.
    let traffic = Traffic::new(&rig, &a, 800 / SCALE, 800 / SCALE);
    rig.set_faults(FAULTY);
    traffic.exchange(&rig, &mut a, &mut b);

    let lengths = || (0..traffic.messages).map(|number| traffic.len_of(number) as u64);
    let bytes: u64 = lengths().sum();
    let packets: u64 = lengths().map(|len| len.div_ceil(a.mtu() as u64)).sum();
    let ends = until_contexts_close(&rig, [&a, &b]);
    for end in ends {
        println!("{end:?}");
        assert_eq!((end.send_wrs, end.send_bytes), (traffic.messages, bytes));
        assert_eq!((end.recv_wrs, end.recv_bytes), (traffic.messages, bytes));
        assert_eq!((end.send_errors, end.qkey_viol, end.unresponsive_remote_events), (0, 0, 0));
        assert!(
            end.tx_data_pkts >= packets && (end.rnr_retries > 0 || end.tx_data_pkts == packets)
        );

        let reasons =
            [end.retrans_timeout_events, end.retrans_fast, end.retrans_probe, end.retrans_nack];
        assert_eq!(end.retrans_pkts, reasons.iter().sum::<u64>());
        assert!(end.retrans_pkts > packets / 20 && end.retrans_bytes >= 8 * end.retrans_pkts);
        let drops =
            [end.rx_malformed, end.rx_bad_crc, end.rx_foreign, end.rx_stale, end.rx_raw_no_buffer];
        let refusals = [end.rx_no_key, end.rx_altered, end.rx_replayed, end.rx_wrong_domain];
        assert_eq!(end.rx_drops, drops.iter().chain(&refusals).sum::<u64>());
        let kinds = [end.tx_data_pkts, end.retrans_pkts, end.tx_acks, end.tx_nacks, end.tx_control];
        // The rest is ARP.
        assert!((0..20).contains(&(end.tx_pkts - kinds.iter().sum::<u64>())));
        assert!(end.tx_bytes > bytes + end.retrans_bytes && end.rx_bytes > bytes);
        assert!(end.rx_pkts >= packets + end.rx_acks + end.rx_bad_crc);
        assert!(end.rx_duplicate > 0 && end.rx_out_of_order > 0);
    }
    let bad_crcs = ends.iter().map(|end| end.rx_bad_crc + end.rx_altered).sum();
    // A corrupted packet may also be duplicated.
    assert!((1..=2 * rig.damage().corrupted).contains(&bad_crcs));
}

pub fn a_batch_rings_one_doorbell_and_reads_no_register(setup: Setup) {
    const BATCHES: u64 = 10;
    const BATCH: u64 = 32;
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let to_b = a.handle_for(&b);
    (0..BATCHES * BATCH).for_each(|id| b.receive(id, 64));
    let mut buffers = a.device.buffers(BATCH as usize, 64).unwrap();

    let before = a.device.host_counters();
    for _ in 0..BATCHES {
        let mut batch = a.endpoint.batch();
        buffers.drain(..).for_each(|buffer| batch.send(&to_b, buffer, 0).unwrap());
        drop(batch);
        rig.until("the batch has completed", || {
            let sent = a.completions.poll().unwrap();
            buffers.extend(sent.map(|sent| sent.result.map(|()| sent.buffer).unwrap()));
            buffers.len() as u64 == BATCH
        });
    }
    let after = a.device.host_counters();
    assert_eq!(after.descriptors_posted - before.descriptors_posted, BATCHES * BATCH);
    assert!((1..=BATCHES).contains(&(after.doorbell_writes - before.doorbell_writes)));
    assert_eq!(after.register_reads, before.register_reads);
    assert_eq!(after.arm_writes, before.arm_writes);
    assert_eq!(after.submitted_cmds, before.submitted_cmds);
}

pub fn loss_costs_the_host_no_descriptors(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    rig.set_faults(FAULTY);
    Traffic::new(&rig, &a, 200 / SCALE, 32).exchange(&rig, &mut a, &mut b);
    assert!(a.counters().retrans_pkts > 0);
    assert_eq!(a.device.host_counters().descriptors_posted, 200 / SCALE);
}
