//! The fallback behind a firewall and on a slow link, in a network namespace of each test's own.

use std::process::Command;

use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::process::alone;
use crate::sockets::set_on_udp_sockets;
use crate::traffic::{DEPTH, Memory, Pair};
use crate::{ANY_PORTS, assert_says, hindrances};

const MESSAGES: u64 = 50;

/// It is this thread's, and that of the threads and programs that it starts.
struct Namespace(());

impl Namespace {
    fn enter() -> Self {
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("a network namespace needs root");
        let namespace = Self(());
        namespace.run("ip link set lo up");
        namespace
    }

    #[track_caller]
    fn run(&self, line: &str) {
        let mut words = line.split_whitespace();
        let status = Command::new(words.next().unwrap()).args(words).status();
        assert!(status.unwrap().success(), "{line}");
    }

    fn add_rule(&self, hook: &str, rule: &str) {
        self.run(&format!(
            "nft table inet wall {{ chain wall {{ type filter hook {hook} priority 0; {rule}; }}; }}"
        ));
    }

    fn remove_rule(&self) {
        self.run("nft delete table inet wall");
    }
}

/// Runs until the sender's timer has gone off several times, none of which may fail a send.
fn run_into_the_wall(pair: &mut Pair) {
    let timeouts = |pair: &Pair| pair.sender.device.counters().unwrap().retrans_timeout_events;
    let (before, completed) = (timeouts(pair), pair.sender.completed);
    pair.run_until("the sender has timed out", |pair| timeouts(pair) >= before + 8);
    assert!(pair.sender.completed <= completed + DEPTH as u64, "the wall lets messages through");
}

#[test]
#[ignore = "needs root; run by cargo xtask test net"]
fn a_send_that_the_firewall_refuses_is_explained_and_goes_once_the_rule_has_gone() {
    let namespace = Namespace::enter();
    for name in [ANY_PORTS, "udp:[::1]:0"] {
        let mut pair = Pair::open(&[name; 2], Memory::Regions).unwrap();
        let devices = [pair.sender.device.clone(), pair.receiver.device.clone()];
        for verdict in ["drop", "reject", "reject with icmpx admin-prohibited"] {
            // The data is refused, and then the ACKs.
            for (from, to) in [(&devices[0], &devices[1]), (&devices[1], &devices[0])] {
                pair.run(MESSAGES);
                let port = to.port().unwrap().udp_port;
                namespace.add_rule("output", &format!("udp dport {port} {verdict}"));
                run_into_the_wall(&mut pair);
                let cause = format!(":{port}: Operation not permitted");
                assert_says(hindrances(from), &[&cause, "firewall", "nft list ruleset"]);
                assert!(from.host_counters().socket_send_errors > 0);
                namespace.remove_rule();
                pair.run(MESSAGES);
                assert!(!hindrances(from).contains("firewall"));
            }
        }
        pair.finish();
    }
}

#[test]
#[ignore = "needs root; run by cargo xtask test net"]
fn a_peers_firewall_that_rejects_is_a_silence_that_ends_with_its_rule() {
    let namespace = Namespace::enter();
    for name in [ANY_PORTS, "udp:[::1]:0"] {
        let mut pair = Pair::open(&[name; 2], Memory::Regions).unwrap();
        let port = pair.receiver.device.port().unwrap().udp_port;
        for answer in ["port-unreachable", "admin-prohibited", "no-route"] {
            // Enough for the sockets to be connected, so that they hear ICMP.
            pair.run(10 * MESSAGES);
            namespace.add_rule("input", &format!("udp dport {port} reject with icmpx {answer}"));
            run_into_the_wall(&mut pair);
            namespace.remove_rule();
        }
        pair.run(MESSAGES);
        pair.finish();
        assert!(!hindrances(&pair.sender.device).contains("refuses"));
    }
}

#[test]
#[ignore = "needs root; run by cargo xtask test net"]
fn a_firewall_that_takes_a_batch_for_one_long_packet_gets_single_ones() {
    let namespace = Namespace::enter();
    let mut pair = Pair::open(&[ANY_PORTS; 2], Memory::Regions).unwrap();
    pair.run(MESSAGES);
    namespace.add_rule("output", "meta length gt 9000 drop");
    pair.run(MESSAGES);
    pair.finish();
    assert_says(
        hindrances(&pair.sender.device),
        &["segmentation offload: Operation not permitted"],
    );
    assert_eq!(pair.sender.device.host_counters().socket_send_errors, 0);
}

#[test]
#[ignore = "needs root; run by cargo xtask test net"]
fn a_send_buffer_that_fills_on_a_slow_link_only_costs_resends() {
    alone(|| {
        let namespace = Namespace::enter();
        namespace.run("tc qdisc add dev lo root tbf rate 20mbit burst 8kb limit 1mb");
        let mut pair = Pair::open(&[ANY_PORTS; 2], Memory::Regions).unwrap();
        set_on_udp_sockets(libc::SO_SNDBUF, 0);
        let was_full = |pair: &Pair| pair.sender.device.host_counters().socket_send_errors > 0;
        pair.run_until("a send buffer has been full", was_full);
        pair.run(MESSAGES);
        pair.finish();
        assert!(!hindrances(&pair.sender.device).contains("refuses"));
    });
}
