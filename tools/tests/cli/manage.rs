//! `info`, `health`, `log`, `reg`, `selftest`, `reset` and the manual, also beside traffic.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};
use uenic::manage::Manager;
use uenic_boot::layout::{FLASH_BYTES, PROTECTED_BYTES};

use crate::harness::{Folder, Running, eventually, loopback};

fn event_names(log: &Value) -> Vec<&str> {
    log["events"].as_array().unwrap().iter().map(|event| event["event"].as_str().unwrap()).collect()
}

/// With a card `sim:card` whose flash is garbage from `offset` on, and whose power has been off.
fn garbage_from(offset: usize) -> Folder {
    let folder = Folder::new();
    folder.run("info -d sim:card").succeeds();
    let mut flash = folder.read("card/flash.bin");
    flash[offset..].copy_from_slice(&crate::harness::noise(FLASH_BYTES - offset));
    folder.write("card/flash.bin", flash);
    std::fs::remove_file(folder.path("card/power.bin")).unwrap();
    folder
}

#[test]
fn info_names_the_backend_and_where_the_transport_runs() {
    let folder = Folder::new();
    let _fabric = folder.serve("sim serve . --cards 1");
    for (options, backend, offload) in [
        ("-d sim", "sim", true),
        ("-d sim:card --offload off", "sim", false),
        ("-d vfio-user:card0.sock", "vfio-user", true),
        (&format!("-d udp:{}", loopback()), "udp", false),
    ] {
        let info = folder.run(&format!("info --json {options}")).json();
        assert_eq!([&info["backend"], &info["offload"]], [&json!(backend), &json!(offload)]);
        assert_eq!(info["fallback_reason"].is_null(), offload);
        assert_eq!(info["locked"] == false, backend != "udp");
        assert_eq!(info["firmware"]["slot"] == "A", backend != "udp");
    }
    assert!(folder.run("info --mtu 2K").text().contains("\npayload_mtu: 2048\n"));
}

#[test]
fn a_missing_device_is_named() {
    let folder = Folder::new();
    folder.run("info -d vfio-user:missing.sock").fails("missing.sock");
    folder.run("info -d FFFF:FF:1F.7").fails("ffff:ff:1f.7");
    for command in ["selftest", "reset", "reg dump", "reg read 0"] {
        folder.run(&format!("{command} -d udp:{}", loopback())).fails("has no card");
    }
}

#[test]
fn a_second_terminal_inspects_a_card_while_traffic_runs_and_resets_it_only_by_force() {
    let folder = Folder::new();
    let _fabric = folder.serve("sim serve .");
    let listener = folder.serve("ping --listen -d vfio-user:card1.sock");
    let mut pinger = folder.start("ping 192.0.2.2 -c 10000 -i 10ms -d vfio-user:card0.sock");
    let mut echoes = BufReader::new(pinger.stdout()).lines();
    echoes.next().unwrap().unwrap();
    let on_card = |args: &str| folder.run(&format!("{args} --json -d vfio-user:./card1.sock"));

    assert_eq!(on_card("info").json()["owner"]["program"], "uenic");
    assert_eq!(on_card("health dump dump.json").json()["healthy"], true);
    assert_eq!(event_names(&on_card("log").json()).last(), Some(&"endpoint_created"));
    assert_eq!(on_card("reg read port.ipv4").json()["value"], 0xC000_0202_u32);
    on_card("reg write identity.scratch 5").succeeds();
    for breaking in ["reset", "reset -y", "reg write port.link.mtu 1500"] {
        on_card(breaking).fails("--force");
    }
    on_card("selftest").fails("in use");
    assert_eq!(on_card("health").json()["problems"], json!([]));
    pinger.stop(Signal::TERM).fails("interrupted");

    on_card("reset --force").succeeds();
    folder.run("ping 192.0.2.2 -c 1 -d vfio-user:card0.sock").succeeds();
    listener.stop(Signal::TERM).succeeds();
    on_card("selftest").succeeds();
}

#[test]
fn a_suspended_owner_gives_a_timeout_and_a_killed_one_is_no_obstacle() {
    let folder = Folder::new();
    let owner = folder.serve("ping --listen -d sim:card");
    owner.signal(Signal::STOP);
    folder.run("health -d sim:card").fails("did not answer within");
    owner.signal(Signal::CONT);
    assert!(folder.run("info --json -d sim:card").json()["owner"].is_object());
    drop(owner);
    assert!(folder.run("info --json -d sim:card").json()["owner"].is_null());
}

#[test]
fn commands_that_race_for_a_card_all_succeed() {
    let folder = Folder::new();
    let commands = ["info", "health", "log", "reg dump", "info", "reg read control.status"];
    let racers = commands.map(|command| folder.start(&format!("{command} -d sim:card")));
    racers.into_iter().for_each(|racer| racer.finish().succeeds());
}

#[test]
fn a_followed_log_lets_an_application_in_and_shows_each_event_once() {
    let folder = Folder::new();
    for device in [format!("sim:{}", folder.path("card").display()), format!("udp:{}", loopback())]
    {
        let mut command = folder.command(&format!("log --follow --json -d {device}"));
        let follower = Running::start(command.stdout(File::create(folder.path("log")).unwrap()));
        eventually("the follower to hold the device", || Manager::attach(&device).ok()?);
        let _listener = folder.serve(&format!("ping --listen --index 9 -d {device}"));
        let log = || String::from_utf8(folder.read("log")).unwrap();
        eventually("the endpoint's event", || log().contains(r#""index":9"#).then_some(()));
        follower.stop(Signal::INT).succeeds();
        assert_eq!(log().lines().collect::<HashSet<_>>().len(), log().lines().count(), "{}", log());
    }
}

#[test]
fn a_card_whose_flash_is_garbage_is_described_and_diagnosed() {
    let folder = garbage_from(PROTECTED_BYTES);
    let info = folder.run("info --json -d sim:card").json();
    assert!(info["fallback_reason"].as_str().unwrap().contains("recovery image"));
    assert!(folder.run("health -d sim:card").text().contains("launched the recovery image"));

    let folder = garbage_from(0);
    let info = folder.run("info --json -d sim:card").json();
    assert_eq!([&info["offload"], &info["firmware"]["state"]], [&json!(false), &json!("missing")]);
    let health = folder.run("health -d sim:card").text();
    assert!(
        health.contains("healthy: false") && health.contains("not a firmware image"),
        "{health}"
    );
    assert_eq!(event_names(&folder.run("log --json -d sim:card").json()).last(), Some(&"no_image"));
    folder.run("ping --listen -d sim:card").fails("uenic fw flash");

    let selftest = folder.run("selftest -d sim:card");
    selftest.fails("failed at its firmware step");
    let results = String::from_utf8(selftest.stdout).unwrap();
    assert!(results.starts_with("registers   passed\nfirmware    failed\ndma         skipped\n"));
}

#[test]
fn registers_are_read_and_written_by_name_field_or_offset() {
    let folder = Folder::new();
    let reg = |args: &str| folder.run(&format!("reg {args} -d sim:card"));
    reg("write PORT.LINK.MTU 1500").succeeds();
    let link = reg("read 0xCC --json").json();
    assert_eq!(link["name"], "port.link");
    assert_eq!(link["fields"], json!({ "mtu": 1500, "prefix_len": 24 }));
    assert_eq!(reg("read port.link.mtu").text(), "port.link.mtu: 1500 (0x5dc)\n");
    let dump = reg("dump control").text();
    assert!(
        dump.contains("control.status") && dump.contains(" ready: 1\n") && !dump.contains("port.")
    );

    for (args, why) in [
        ("read nonsense", "reg dump"),
        ("read port.link.speed", "mtu, prefix_len"),
        ("read control.reset", "only be written"),
        ("read 0x41", "multiples of 4"),
        ("read 0x100000000", "32 bits"),
        ("write identity.magic 1", "only be read"),
        ("write port.link.prefix_len 64", "at most 63"),
        ("dump nonsense", "identity, control"),
    ] {
        reg(args).exits(2, why);
    }
}

#[test]
fn a_write_that_cannot_be_undone_asks_first() {
    let folder = Folder::new();
    folder.run("reg write otp.value 5 -d sim:card").succeeds();
    for (answer, code, word) in [("", 1, 0), ("n\n", 1, 0), ("yesterday\n", 1, 0), ("Y\r\n", 0, 5)]
    {
        let mut asking = folder.start("reg write otp.program 0xF05E003F -d sim:card");
        asking.stdin().write_all(answer.as_bytes()).unwrap();
        asking.finish().exits(code, "[y/N]");
        assert_eq!(folder.run("reg read 0x9FC --json -d sim:card").json()["value"], word);
    }
}

/// Never change the sample: dumps like it are in users' bug reports.
#[test]
fn a_dump_of_version_1_is_shown_as_it_was_when_it_was_taken() {
    let (folder, sample) = (Folder::new(), include_str!("../samples/health-dump-1.json"));
    folder.write("dump.json", sample);
    let (shown, taken) = (
        folder.run("health show dump.json --json").json(),
        serde_json::from_str::<Value>(sample).unwrap(),
    );
    assert_eq!(shown["firmware"], taken["report"]["firmware"]);
    assert_eq!(shown["events"], taken["events"]);
    assert_eq!(event_names(&shown)[..2], ["booting", "launched"]);
}

#[test]
fn a_dump_is_shown_again_without_its_device_and_a_damaged_one_is_refused() {
    let folder = Folder::new();
    let live = folder.run("health dump dump.json --json").json();
    let show = || folder.run("health show dump.json --json -d nonsense");
    let saved = show().json();
    assert_eq!(saved["firmware"], live["firmware"]);
    assert_eq!(event_names(&saved)[..2], ["booting", "launched"]);
    folder.run("health dump missing/dump.json").fails("could not write missing/dump.json");
    folder.run("health --elf dump.json").fails("could not read symbols from dump.json");

    let whole = folder.read("dump.json");
    let mut dump: Value = serde_json::from_slice(&whole).unwrap();
    // A panic whose message is all escape characters, of 7 bits and of 8.
    let crash = &mut dump["health"]["retained"].as_array_mut().unwrap()[64..192];
    crash.fill(json!(0x9BC2_1B1B_u32));
    crash[0] = json!(1);
    folder.write("dump.json", dump.to_string());
    let text = folder.run("health show dump.json").text();
    assert!(text.contains(r"a panic at \u{1b}") && !text.contains('\x1b'), "{text}");
    let text = folder.run("health show dump.json --json").text();
    assert!(text.contains(r"\u001b\u009b") && !text.contains('\u{9b}'), "{text}");

    dump["version"] = json!(2);
    for (damaged, why) in [
        (dump.to_string().as_bytes(), "version 2"),
        (&whole[..whole.len() / 2], "not a whole dump"),
        (b"[]", "not a whole dump"),
    ] {
        folder.write("dump.json", damaged);
        show().fails(why);
    }
}

#[test]
fn completions_and_the_manual_know_commands_at_every_depth() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = folder.run(&format!("completions {shell}")).text();
        assert!(script.contains("selftest") && script.contains("follow"), "{shell}");
    }
    let page = folder.run("man").text();
    assert!(page.contains(".TH uenic 1") && page.contains(".SS \"uenic health dump\""));
    assert!(page.contains(r"\-\-follow") && page.matches("UENIC_DEVICE").count() == 1);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_crash_is_traced_to_its_function_and_another_programs_elf_is_noticed() {
    let built = PathBuf::from(std::env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR"));
    for (program, kind) in [("panic", "panic"), ("trap", "exception")] {
        let folder = Folder::new();
        for (from, to) in [("img", "image"), ("elf", "elf")] {
            std::fs::copy(built.join(format!("test/{program}.{from}")), folder.path(to)).unwrap();
        }
        std::fs::copy(built.join("uenic.elf"), folder.path("other")).unwrap();
        let _fabric = folder.serve("sim serve . --cards 1 --firmware image");
        let on_card = |args: &str| folder.run(&format!("{args} -d vfio-user:card0.sock"));
        // Without the option it would go on, over the recovery image.
        on_card("ping --listen --offload on")
            .fails("halted after a panic or a trap; `uenic health`");
        assert!(event_names(&on_card("log --json").json()).contains(&"crashed"));

        let dumped = on_card("health dump dump.json --elf elf --json");
        let crash = &dumped.json()["crash"];
        assert_eq!([&crash["kind"], &crash["elf_matches"]], [&json!(kind), &json!(true)]);
        assert!(crash["function"].as_str().unwrap().ends_with("crash_here"), "{crash}");
        assert!(crash["file"].as_str().unwrap().ends_with(".rs") && crash["line"].is_u64());
        let backtrace = crash["backtrace"].as_array().unwrap();
        let culprit = backtrace.iter().position(|frame| frame["function"] == crash["function"]);
        assert!(backtrace[culprit.unwrap() + 1]["function"].is_string(), "{crash}");
        assert!(!dumped.stderr.contains("warning"));
        folder.run("health show dump.json --elf other").exits(0, "not the ELF of the image");
    }
}
