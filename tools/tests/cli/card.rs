//! `port` and `stats`.

use rustix::process::Signal;
use uenic::Counters;

use crate::harness::Folder;

#[test]
fn port_settings_last_from_one_command_to_the_next() {
    let folder = Folder::new();
    let _fabric = folder.serve("sim serve .");
    let on_card = |args: &str| folder.run(&format!("{args} --json -d vfio-user:card1.sock"));
    assert_eq!(on_card("port show").json()["ip"], "192.0.2.2");
    on_card("port set --ip 192.0.2.77/25 --mac 02:00:00:00:00:4D").succeeds();
    on_card("port set --mtu 1500").succeeds();
    on_card("port set --ip 192.0.2.78/25 --mtu 100").exits(2, "the port is unchanged");

    let port = on_card("port show").json();
    assert_eq!([&port["ip"], &port["mac"]], ["192.0.2.77", "02:00:00:00:00:4d"]);
    assert_eq!([&port["prefix_len"], &port["mtu"]], [25, 1500]);
    assert_eq!(on_card("info").json()["payload_mtu"], 1024);
    let _listener = folder.serve("ping --listen -d vfio-user:card1.sock");
    folder.run("ping 192.0.2.77 --count 1 -d vfio-user:card0.sock").succeeds();
}

#[test]
fn stats_show_every_counter_and_earlier_commands_traffic() {
    let folder = Folder::new();
    let _fabric = folder.serve("sim serve .");
    let listener = folder.serve("ping --listen -d vfio-user:card1.sock");
    folder.run("ping 192.0.2.2 -c 3 -i 0 -s 100 -d vfio-user:card0.sock").succeeds();
    listener.stop(Signal::TERM).succeeds();

    let stats = folder.run("stats --json -d vfio-user:card0.sock").json();
    assert!(Counters::default().iter().all(|(name, _)| stats[name].is_u64()), "{stats}");
    assert_eq!([&stats["send_wrs"], &stats["recv_bytes"]], [3, 300]);
    let text = folder.run("stats -d vfio-user:card0.sock").text();
    assert!(
        text.starts_with("NIC statistics:\n") && text.contains("\n     send_wrs: 3\n"),
        "{text}"
    );
}
