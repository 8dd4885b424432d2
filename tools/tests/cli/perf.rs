//! `perf`: that it reports, and that its figures fit together. How fast it goes is not tested.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Folder, TRANSPORTS, loopback};

/// Returns the client's report, once the listener has confirmed its count.
fn measure(mode: &str, transport: &str, size: &str) -> Value {
    let (folder, ip) = (Folder::new(), loopback());
    let options = format!("--json --transport {transport}");
    let listener = folder.serve(&format!("perf {mode} --listen -d udp:{ip} {options}"));
    let client = format!("perf {mode} {ip} -d udp:{} {options} --seconds 0.1 {size}", loopback());
    let report = folder.run(&client).json();
    assert_eq!(listener.finish().json()["messages"], report["messages"]);
    assert!(number(&report, "messages") > 0.0 && number(&report, "seconds") >= 0.1, "{report}");
    report
}

fn number(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("no {key} in {report}"))
}

fn assert_close(a: f64, b: f64) {
    assert!((a - b).abs() <= b * 1e-9, "{a} is not {b}");
}

#[test]
fn latency_has_its_percentiles_in_order() {
    for transport in TRANSPORTS.into_iter().chain(["rod"]) {
        let report = measure("lat", transport, "");
        let percentiles = ["min_us", "p50_us", "p99_us", "max_us"].map(|key| number(&report, key));
        assert!(percentiles[0] > 0.0 && percentiles.is_sorted(), "{report}");
    }
}

#[test]
fn bandwidth_is_the_bytes_delivered_over_the_time() {
    for (transport, size, bytes) in [("rud", "--size 1M", 1 << 20), ("srd", "", 4096)] {
        let report = measure("bw", transport, size);
        let delivered = number(&report, "messages") * f64::from(bytes);
        assert_close(number(&report, "mb_per_s") * 1e6, delivered / number(&report, "seconds"));
    }
}

#[test]
fn rate_is_the_messages_delivered_over_the_time() {
    for (transport, size) in [("rud", "--size 0"), ("srd", "")] {
        let report = measure("rate", transport, size);
        let rate = number(&report, "messages") / number(&report, "seconds");
        assert_close(number(&report, "msg_per_s"), rate);
    }
}

#[test]
fn a_run_survives_loss() {
    let folder = Folder::new();
    let fabric = folder.serve("sim serve . --loss 10% --json");
    for mode in ["lat", "bw", "rate"] {
        let listener = folder.serve(&format!("perf {mode} --listen -d vfio-user:card1.sock"));
        folder
            .run(&format!("perf {mode} 192.0.2.2 -d vfio-user:card0.sock --seconds 0.1"))
            .succeeds();
        listener.finish().succeeds();
    }
    assert!(number(&fabric.stop(Signal::INT).json()["fabric"], "lost") > 0.0);
}

#[test]
fn a_run_starts_although_the_first_ack_is_lost() {
    let folder = Folder::new();
    let _fabric = folder.serve("sim serve . --drop ack:1");
    let listener = folder.serve("perf lat --listen -d vfio-user:card1.sock");
    folder.run("perf lat 192.0.2.2 -d vfio-user:card0.sock --seconds 10ms").succeeds();
    listener.finish().succeeds();
}

#[test]
fn a_listener_that_cannot_answer_tells_its_client_why() {
    let (folder, ip) = (Folder::new(), loopback());
    let _listener =
        folder.serve(&format!("perf lat --listen -d udp:{ip} --transport srd --mtu 1K"));
    let client = format!("perf lat {ip} -d udp:{} --transport srd --size 4K", loopback());
    folder.run(&client).fails("gave up: an SRD message holds at most");
}
