//! `stats` and `res`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};
use uenic::Counters;
use uenic_regs::{boot, keys};

use super::{CARDS, Cards, Echo};
use crate::harness::{Folder, Running, eventually};

#[test]
fn stats_show_every_counter_and_earlier_commands_traffic() {
    let cards = Cards::new();
    let listener = cards.serve(1, "ping --listen");
    cards.ping();
    listener.stop(Signal::TERM).succeeds();

    let stats = cards.run(0, "stats --json").json();
    assert!(Counters::default().iter().all(|(name, _)| stats[name].is_u64()), "{stats}");
    assert_eq!([&stats["send_wrs"], &stats["recv_bytes"], &stats["port_overruns"]], [3, 300, 0]);
    let text = cards.run(0, "stats").text();
    assert!(
        text.starts_with("NIC statistics:\n") && text.contains("\n     send_wrs: 3\n"),
        "{text}"
    );
    assert_eq!(cards.run(0, "res --json").json(), json!({ "jobs": [] }));
}

#[test]
fn a_card_without_firmware_still_has_its_counters_port_and_parameters() {
    let cards = Cards::new();
    let _listener = cards.serve(1, "ping --listen");
    cards.ping();
    cards.fabric.overwrite_flash(0, 0, &vec![0xFF; cards.fabric.flash(0).len()]);
    cards.write_register(0, boot::REBOOT_OFFSET, boot::REBOOT::KEY.val(keys::REBOOT).into());

    let stats = cards.run(0, "stats --json");
    stats.exits(0, "last saved");
    assert_eq!(json!([stats.json()["send_wrs"], stats.json()["stale"]]), json!([3, true]));
    let metrics = cards.run(0, "stats --prometheus").text();
    assert!(metrics.contains(&format!("\nuenic_firmware_up{{device=\"{}\"}} 0\n", CARDS[0])));
    assert_eq!(cards.run(0, "port set --mtu 1500 --permanent --json").json()["mtu"], 1500);
    assert_eq!(cards.run(0, "param set paths 4 --json").json()["value"], 4);
    cards.run(0, "capture out.pcapng").fails("found no image");
    assert!(!cards.folder.path("out.pcapng").exists());
}

#[test]
fn stats_and_res_reach_into_a_running_application() {
    for echo in Echo::on_each_path() {
        echo.ping(3);
        let stats = echo.run("stats --json").json();
        assert_eq!([&stats["recv_wrs"], &stats["recv_bytes"]], [3, 300]);

        let jobs = echo.run("res --json").json()["jobs"].clone();
        let [job] = &jobs.as_array().unwrap()[..] else { panic!("{jobs}") };
        assert_eq!([&job["id"], &job["hca_handle"], &job["endpoints"]], [7, 1, 1]);
        assert!(job["hca_object"].as_u64() >= Some(3), "{job}");
        assert_eq!(job["pinned_bytes"] == 0, echo.device.starts_with("udp:"), "{job}");
        assert!(echo.run("res").text().starts_with("JOB "));
        echo.application.stop(Signal::TERM).succeeds();
    }
}

/// The metrics of a device whose name holds all that a label must escape.
fn metrics_with_an_awkward_name() -> String {
    let folder = Folder::new();
    Running::start(folder.command("stats --prometheus").args(["-d", "sim:a\"b\\c\nd\x1b"]))
        .finish()
        .text()
}

#[test]
fn each_metric_has_help_a_type_and_an_escaped_label() {
    let text = metrics_with_an_awkward_name();
    let lines: Vec<_> = text.lines().collect();
    let (metrics, []) = lines.as_chunks() else { panic!("{text}") };
    assert!(metrics.len() > Counters::COUNT);
    for [help, kind, sample] in metrics {
        let (name, rest) = sample.split_once('{').unwrap();
        assert!(help.starts_with(&format!("# HELP {name} ")) && help.ends_with('.'), "{help}");
        let expected = if name.ends_with("_total") { "counter" } else { "gauge" };
        assert_eq!(*kind, format!("# TYPE {name} {expected}"));
        let value = rest.strip_prefix(r#"device="sim:a\"b\\c\\nd\\u{1b}"} "#).expect(sample);
        value.parse::<u64>().unwrap();
    }
    Folder::new().run("stats --prometheus --json").exits(2, "choose one");
}

#[test]
#[ignore = "needs promtool; run by cargo xtask test firmware"]
fn promtool_accepts_the_metrics() {
    let promtool = std::env::var_os("UENIC_PROMTOOL").expect("UENIC_PROMTOOL names promtool");
    let mut command = Command::new(promtool);
    let mut check = Running::start(command.args(["check", "metrics"]).stdin(Stdio::piped()));
    check.stdin().write_all(metrics_with_an_awkward_name().as_bytes()).unwrap();
    check.finish().succeeds();
}

#[test]
fn a_watch_outlasts_applications_and_never_keeps_one_out() {
    let cards = Cards::new();
    let _listener = cards.serve(1, "ping --listen");
    let mut watch =
        cards.folder.start(&format!("stats --watch --interval 50ms --json -d {}", CARDS[0]));
    let mut lines = BufReader::new(watch.stdout()).lines();
    let mut await_sample = |what, is_it: fn(&Value) -> bool| {
        eventually(what, || {
            is_it(&serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap()).then_some(())
        });
    };
    for _ in 0..2 {
        await_sample("an idle card", |sample| {
            sample["user"] == "no application" && sample["per_second"]["tx_pkts"] == 0.0
        });
        let ping = cards.folder.start(&format!("ping 192.0.2.2 -c 10000 -i 20ms -d {}", CARDS[0]));
        await_sample("traffic", |sample| sample["per_second"]["send_wrs"].as_f64() > Some(0.0));
        drop(ping);
    }
    watch.stop(Signal::INT).succeeds();

    let text = cards.run(1, "stats --watch --interval 10ms --count 2").text();
    assert!(
        text.lines().filter(|line| line.starts_with("tx ") && line.contains("PID")).count() == 2,
        "{text}"
    );
}
