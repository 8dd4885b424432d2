//! Senders at the wire's rate into a card whose core, at 4 ns an instruction, takes a quarter of that.
#![cfg(feature = "sim")]

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use uenic::sim::Fabric;
use uenic::{EndpointConfig, Transport};

const TOTAL_BYTES: usize = 128 << 20;
const MESSAGE_BYTES: usize = 1 << 20;
const MESSAGES: usize = TOTAL_BYTES / MESSAGE_BYTES;

/// Returns the goodput in Gb/s, the share of the time that the card's core worked, and the share of
/// packets that were resent.
fn flood(senders: usize) -> (f64, f64, f64) {
    let directory = env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    let image = fs::read(PathBuf::from(directory).join("uenic.img")).unwrap();
    let fabric = Fabric::builder().cards(1 + senders).card_firmware(0, image).build().unwrap();
    let config = EndpointConfig::new(Transport::Rud).depth(MESSAGES, MESSAGES);
    let open = |card| {
        let device = fabric.open(card).unwrap();
        let queue = device.completion_queue(2 * MESSAGES).unwrap();
        let endpoint = device.endpoint(&queue, &config).unwrap();
        let buffers =
            device.buffers(if card == 0 { MESSAGES } else { MESSAGES / senders }, MESSAGE_BYTES);
        (endpoint, queue, buffers.unwrap(), device)
    };
    let (mut target, mut arrivals, buffers, _card) = open(0);
    buffers.into_iter().for_each(|buffer| target.receive(buffer, 0).unwrap());
    let mut nodes: Vec<_> = (1..=senders).map(open).collect();
    let peers: Vec<_> =
        nodes.iter().map(|node| node.3.address_handle(target.address()).unwrap()).collect();

    let (started, executed) = (fabric.now(), fabric.firmware_instructions(0));
    for ((endpoint, _, buffers, _), peer) in nodes.iter_mut().zip(&peers) {
        buffers.drain(..).for_each(|buffer| endpoint.send(peer, buffer, 0).unwrap());
    }
    let mut arrived = 0;
    while arrived < MESSAGES {
        let batch = arrivals.wait(Duration::from_secs(1)).unwrap();
        let count = batch.map(|completion| completion.result.unwrap()).count();
        assert!(count > 0, "only {arrived} messages arrived");
        arrived += count;
    }
    let elapsed_ns = (fabric.now() - started).as_nanos() as f64;
    let busy_ns = 4.0 * (fabric.firmware_instructions(0) - executed) as f64;
    let counters: Vec<_> = nodes.iter().map(|node| node.3.counters().unwrap()).collect();
    let resent = counters.iter().map(|it| it.retrans_pkts).sum::<u64>() as f64
        / counters.iter().map(|it| it.tx_data_pkts).sum::<u64>() as f64;
    (8.0 * TOTAL_BYTES as f64 / elapsed_ns, busy_ns / elapsed_ns, resent)
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn senders_keep_a_slow_card_busy_and_resend_little() {
    let mut capacity_gbps = None;
    // The card's buffer marks nothing, so a crowd must overflow it to learn of it.
    for (senders, least_share) in [(1, 0.8), (8, 0.5)] {
        let (gbps, busy, resent) = flood(senders);
        // What the core would take if it never rested, with as little work as one sender gives it.
        let share = gbps / *capacity_gbps.get_or_insert(gbps / busy);
        println!(
            r#"slow card: {{"senders":{senders},"gbps":{gbps},"share":{share},"resent":{resent}}}"#
        );
        assert!(share >= least_share && resent < 0.05, "{senders} senders: {share} {resent}");
    }
}
