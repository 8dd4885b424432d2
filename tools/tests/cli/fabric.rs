//! `fabric query` and `fabric sweep`, for a device's owner.

use serde_json::Value;

use crate::harness::{Folder, loopback};

const ON_A_CARD: &str = "-d vfio-user:cards/card0.sock fabric";
/// For a device that is there, however busy the machine is.
const PATIENT: &str = "--retries 250";
const HASTY: &str = "--timeout 10ms --retries 1";

fn ips(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|card| card["ip"].as_str().unwrap()).collect()
}

#[test]
fn cards_that_nobody_has_open_are_read_under_loss() {
    let folder = Folder::new();
    let _cards = folder.serve("sim serve cards --cards 6 --loss 5%");
    let query = format!("{ON_A_CARD} query 192.0.2.2 {PATIENT} --timeout 50ms");
    let card = folder.run(&format!("{query} --json")).json();
    assert_eq!((&card["ip"], &card["partition"]), (&"192.0.2.2".into(), &"0x7fff".into()));
    assert!(card["counters"]["rx_pkts"].as_u64().unwrap() > 0, "{card}");
    assert!(folder.run(&format!("{query} --partition 66")).text().contains("partition: 0x0042\n"));

    // With no address named, it is the port's subnet.
    folder.run("-d vfio-user:cards/card0.sock port set --ip 192.0.2.1/29").succeeds();
    let sweep = format!("{ON_A_CARD} sweep {PATIENT} --timeout 50ms");
    let report = folder.run(&format!("{sweep} --json")).json();
    assert_eq!(ips(&report["cards"]), [1, 2, 3, 4, 5, 6].map(|last| format!("192.0.2.{last}")));
    let table = folder.run(&format!("{sweep} 192.0.2.3 192.0.2.0/30"));
    table.exits(0, "3 of 3 addresses answered");
    assert_eq!(table.text().lines().count(), 4);
}

#[test]
fn a_fallback_answers_while_its_application_does_something_else() {
    let (folder, near, far) = (Folder::new(), loopback(), loopback());
    let _listener = folder.serve(&format!("-d udp:{far} ping --listen"));
    let card = folder.run(&format!("-d udp:{near} fabric query {far} {PATIENT} --json")).json();
    assert_eq!(card["ip"], far);
}

#[test]
fn silence_is_a_failure_that_names_the_address() {
    let folder = Folder::new();
    folder.run(&format!("fabric query 192.0.2.9 {HASTY}")).fails("192.0.2.9: no answer came");
    folder.run(&format!("fabric sweep 192.0.2.8/30 {HASTY}")).fails("0 of 2 addresses answered");

    // The lone simulated card answers itself. In a subnet, an absent address is no failure.
    let partly = folder.run("fabric sweep 192.0.2.0/30 192.0.2.9 --timeout 1s --json");
    partly.fails("could not read 192.0.2.9");
    let report: Value = serde_json::from_slice(&partly.stdout).unwrap();
    assert_eq!(
        (ips(&report["cards"]), ips(&report["failed"])),
        (vec!["192.0.2.1"], vec!["192.0.2.9"])
    );
}

#[test]
fn what_cannot_be_asked_is_bad_usage() {
    let folder = Folder::new();
    for (args, cause) in [
        ("fabric query 224.0.0.1", "not one host's address"),
        ("fabric query 2001:db8::2", "this port speaks IPv4"),
        ("fabric query 192.0.2.2 --partition 0", "from 0x0001 to 0x7fff"),
        ("fabric query 192.0.2.2 --timeout 0", "longer than zero"),
        ("fabric sweep 192.0.0.0/8", "at most 65536 addresses"),
        ("-d udp:127.0.0.1:0 fabric sweep", "name the addresses or subnets"),
    ] {
        folder.run(args).exits(2, cause);
    }
}
