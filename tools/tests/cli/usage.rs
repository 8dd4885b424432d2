//! The rules that hold for every command.

use std::fs::File;

use crate::harness::{Folder, Running};

#[test]
fn bad_usage_exits_2_says_why_and_makes_no_file() {
    let folder = Folder::with_input(1);
    for (args, why) in [
        ("", "Usage"),
        ("frobnicate", "unrecognized subcommand"),
        ("info -d nonsense", "not a device"),
        ("info --mtu 1500", "1024, 2048, 4096 or 8192"),
        ("info --job 16777215", "--job"),
        ("send in", "<IP>"),
        ("send in example", "IP or IP:PORT"),
        ("send in 192.0.2.2:0", "no peer has port 0"),
        ("limit set alice * regions=1", "as /PATH, or user:NAME"),
        ("param set path_selection best", "oblivious, bitmap, reps, mixed"),
        ("recv out --transport tcp", "rud, rod, srd"),
        ("recv out --timeout 0", "longer than zero"),
        ("recv out --timeout soon", "200ms"),
        ("recv out --index 4096", "--index"),
        ("ping", "<IP>"),
        ("ping --listen 192.0.2.1", "cannot be used with"),
        ("ping 192.0.2.1 --size 1025K", "the most is 1048576"),
        ("ping 192.0.2.1 --size 4KB", "4KiB"),
        ("ping 192.0.2.1 --size 5K --transport srd", "payload MTU"),
        ("perf speed --listen", "lat, bw, rate"),
        ("perf bw 192.0.2.1 --size 5K --transport srd", "payload MTU"),
        ("port set", "--ip"),
        ("port set --mac 02:00", "MAC address"),
        ("port set --ip 192.0.2.1/33", "at most 32"),
        ("sim copy in out --loss 10", "as 1%"),
        ("sim copy in out --drop data:0", "N from 1"),
        ("sim copy in out --drop frame:1", "data:N"),
        ("sim serve cards --cards 0", "--cards"),
    ] {
        let refused = folder.run(args);
        refused.exits(2, why);
        assert!(refused.stdout.is_empty(), "{args}");
    }
    assert_eq!(folder.names(), ["in"]);
}

#[test]
fn an_unreadable_source_is_named_with_its_controls_escaped() {
    let folder = Folder::new();
    folder.run("sim copy \x1b[2J out").fails(r"could not read \u{1b}[2J: No such file");
    folder.run("send . 192.0.2.2").fails("it is a directory");
    assert!(folder.names().is_empty());
}

#[test]
fn a_key_file_that_holds_no_key_is_a_failure_like_any_bad_file() {
    let folder = Folder::new();
    folder.write("keys", "secret");
    for args in ["job create 7 --key-file keys", "job rekey 7 --key-file keys"] {
        folder.run(args).fails("keys: line 1");
    }
}

#[test]
fn an_empty_partition_file_is_not_loaded() {
    let folder = Folder::new();
    folder.write("partitions", "\n");
    folder.run("partition load partitions").fails("partitions is empty, which would cut");
}

#[test]
fn a_parameter_takes_the_names_that_sim_run_does() {
    let folder = Folder::new();
    for (setting, value) in [("congestion_control RCCC", 2), ("path_selection bitmap", 1)] {
        assert_eq!(folder.run(&format!("param set {setting} --json")).json()["value"], value);
    }
}

#[test]
fn a_card_that_is_named_says_so_if_it_opens_without_its_offload_unasked() {
    let folder = Folder::new();
    let notes = |options: &str| {
        let ping = folder.run(&format!("ping 192.0.2.1 -c 1 -d sim:card {options}"));
        ping.succeeds();
        ping.stderr
    };
    assert_eq!([notes(""), notes("--offload off")], ["", ""]);
    folder.run("fw activate --slot recovery -d sim:card").succeeds();
    let note =
        "using sim:card with the software fallback: the card was opened on its recovery image";
    assert!(notes("").contains(note));
}

#[test]
fn options_of_every_command_go_before_or_after_it_and_beat_the_environment() {
    let folder = Folder::new();
    for args in ["--json -y -d sim port show", "port --json show -y -d sim"] {
        let command = Running::start(folder.command(args).env("UENIC_DEVICE", "nonsense"));
        assert_eq!(command.finish().json()["ip"], "192.0.2.1");
    }
}

#[test]
fn sizes_and_probabilities_may_be_spelled_either_way() {
    let folder = Folder::with_input(200_000);
    for size in ["4096", "4K", "4KiB"] {
        let report = folder.run(&format!("ping 192.0.2.1 --json -c 1 --size {size}")).json();
        assert_eq!(report["size"], 4096);
    }
    let copy = |loss| folder.run(&format!("sim copy in out --json --loss {loss}")).json();
    assert_eq!(copy("0.07"), copy("7%"));
    assert_ne!(copy("0.07"), copy("0.07%"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_but_a_full_disk_is_a_failure() {
    let folder = Folder::with_input(1);
    for args in ["stats", "info --json", "sim copy in out", "ping 192.0.2.1 -c 1000000", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let command = Running::start(folder.command(args).stdout(writer)).finish();
        command.succeeds();
        assert_eq!(command.stderr, "");
    }
    let full = File::create("/dev/full").unwrap();
    Running::start(folder.command("stats").stdout(full)).finish().fails("No space left");
}
