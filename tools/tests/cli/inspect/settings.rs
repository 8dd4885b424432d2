//! `port` and `param`.

use serde_json::{Value, json};
use uenic_regs::param;

use super::{Cards, Echo};
use crate::harness::{Folder, eventually, loopback};

#[test]
fn port_settings_last_from_one_command_to_the_next() {
    let cards = Cards::new();
    let on_card = |args: &str| cards.run(1, &format!("{args} --json"));
    assert_eq!(on_card("port show").json()["ip"], "192.0.2.2");
    on_card("port set --ip 192.0.2.77/25 --mac 02:00:00:00:00:4D").succeeds();
    on_card("port set --mtu 1500 --gateway 192.0.2.126 --vlan 42").succeeds();
    on_card("port set --ip 192.0.2.78/25 --mtu 100").exits(2, "the port is unchanged");
    on_card("port set --gateway 192.0.2.200").exits(2, "outside the subnet of 192.0.2.77/25");
    on_card("port set --vlan red").exits(2, "1 to 4094");
    on_card("port set --permanent").exits(2, "--ip");

    let port = on_card("port show").json();
    assert_eq!(
        [&port["ip"], &port["mac"], &port["gateway"]],
        ["192.0.2.77", "02:00:00:00:00:4d", "192.0.2.126"]
    );
    assert_eq!(
        [&port["prefix_len"], &port["mtu"], &port["vlan"], &port["discards"]],
        [25, 1500, 42, 0]
    );
    assert_eq!(on_card("info").json()["payload_mtu"], 1024);

    let port = on_card("port set --gateway none --vlan none").json();
    assert_eq!([&port["gateway"], &port["vlan"]], [&Value::Null; 2]);
    let _listener = cards.serve(1, "ping --listen");
    cards.run(0, "ping 192.0.2.77 --count 1").succeeds();
    on_card("port set --ip 192.0.2.78").fails("stop the application");
}

#[test]
fn cards_that_are_given_ipv6_addresses_reach_each_other_and_no_ipv4_host() {
    let cards = Cards::new();
    cards.run(0, "port set --ip 2001:db8::a").succeeds();
    let port = cards.run(1, "port set --ip 2001:DB8::0b/112 --gateway fe80::1 --json").json();
    assert_eq!([&port["ip"], &port["gateway"]], ["2001:db8::b", "fe80::1"]);
    assert_eq!(port["prefix_len"], 112);
    cards.run(1, "port set --ip 2001:db8::b/129").exits(2, "at most 128 bits");

    let _listener = cards.serve(1, "ping --listen");
    cards.run(0, "ping 2001:db8::b --count 1").succeeds();
    cards.run(0, "ping 192.0.2.2 --count 1").exits(2, "speaks IPv6");
}

#[test]
fn a_card_that_vanishes_while_its_port_is_shown_gives_an_error() {
    let show_after = |accesses| {
        let cards = Cards::new();
        cards.fabric.vanish_after(0, accesses);
        cards.run(0, "port show")
    };
    let counts = std::iter::successors(Some(8), |count| Some(count * 3 / 2));
    let shown = counts.map(show_after).find(|shown| {
        assert!(shown.code == Some(0) || shown.stderr.contains("all ones"), "{}", shown.stderr);
        shown.code == Some(0)
    });
    assert_eq!(shown.unwrap().stderr, "");
}

#[test]
fn permanent_settings_outlast_a_power_cycle_until_they_are_removed() {
    let cards = Cards::new();
    let after_power_cycle = || {
        cards.fabric.kill(0);
        cards.fabric.revive(0);
        let port = cards.run(0, "port show --json").json();
        let values = ["min_timeout_ns", "paths"]
            .map(|name| cards.run(0, &format!("param get {name}")).text());
        json!([port["ip"], port["vlan"], port["permanent"]["ip"], values])
    };
    cards.run(0, "port set --vlan 5").succeeds();
    cards.run(0, "param set paths 8").succeeds();
    cards.run(0, "port set --ip 192.0.2.9 --permanent").succeeds();
    cards.run(0, "param set min_timeout_ns 80us --permanent").succeeds();
    let list = cards.run(0, "param list").text();
    let row = list.lines().find(|line| line.starts_with("min_timeout_ns")).unwrap();
    assert!(row.split_whitespace().skip(1).take(3).eq(["80us", "50us", "80us"]), "{list}");
    assert_eq!(after_power_cycle(), json!(["192.0.2.9", null, "192.0.2.9", ["80000\n", "256\n"]]));

    cards.run(0, "port forget").succeeds();
    cards.run(0, "param set min_timeout_ns default --permanent").succeeds();
    assert_eq!(after_power_cycle(), json!(["192.0.2.1", null, null, ["50000\n", "256\n"]]));
}

#[test]
fn a_parameter_changes_under_a_running_application_whose_peer_is_a_neighbour() {
    for echo in Echo::on_each_path() {
        let _traffic = echo.start_pinging(10_000);
        assert_eq!(echo.run("param set window_bytes 48K --json").json()["value"], 48 << 10);
        let context = eventually("a context with a round trip", || {
            let context = echo.run("res contexts --json").json()["initiators"][0].clone();
            context["round_trip_ns"].as_u64().is_some_and(|ns| ns > 0).then_some(context)
        });
        let peer = format!("{}:4793", echo.peer_ip);
        assert_eq!(
            json!([context["window_bytes"], context["peer"], context["job"]]),
            json!([48 << 10, peer, 7])
        );
        assert!(echo.run("res contexts").text().contains("/48KiB"));

        let port = echo.run("port show --json").json();
        assert_eq!([&port["ip"], &port["neighbours"][0]["peer"]], [&echo.ip, &peer]);
        assert!(echo.run("port show").text().contains(&format!("\n{peer} ")));
    }
}

#[test]
fn garbage_in_the_parameter_registers_gives_way_to_the_defaults() {
    let cards = Cards::new();
    let defaults = cards.run(0, "param list --json").json();
    cards.write_register(0, param::WINDOW_OFFSET, 0);
    cards.write_register(0, param::PATHS_OFFSET, 3);
    cards.write_register(0, param::MIN_TIMEOUT_OFFSET, u32::MAX);
    cards.write_register(0, param::TRIAL_DEADLINE_OFFSET, 0);
    assert_eq!(cards.run(0, "param list --json").json(), defaults);
    let _listener = cards.serve(1, "ping --listen");
    cards.ping();
}

#[test]
fn a_bad_parameter_is_refused_with_what_would_be_right() {
    let folder = Folder::new();
    folder.run("param get windwo").exits(2, "window_bytes, initial_timeout_ns");
    folder.run("param set data_dscp 64").exits(2, "0 to 63, not 64");
    folder.run("param set data_dscp -1").exits(2, "a whole number");
    folder.run("param set min_timeout_ns 0.5").exits(2, "80us");
    let udp = format!("-d udp:{}", loopback());
    assert_eq!(folder.run(&format!("param get paths {udp}")).text(), "16\n");
    folder.run(&format!("param set paths 4 {udp}")).fails("start the application first");
    folder.run(&format!("port set --mtu 1500 {udp}")).fails("change them with `ip`");
}
