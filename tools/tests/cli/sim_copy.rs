//! `sim copy`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::thread;

use pcap_file::pcap::PcapReader;
use serde_json::Value;

use crate::harness::{BINARY, Folder, TRANSPORTS, noise};

const EVERY_FAULT: &str = "--loss 10% --duplicate 5% --corrupt 1% --reorder 20%";

fn count(report: &Value, side: &str, name: &str) -> u64 {
    report[side][name].as_u64().unwrap_or_else(|| panic!("no {side}.{name} in {report}"))
}

/// Returns each run's report.
fn copy_every_way(contents: &[u8]) -> Vec<Value> {
    let folder = Folder::new();
    folder.write("in", contents);
    let mut reports = Vec::new();
    for transport in TRANSPORTS {
        for offload in ["on", "off", "sender", "receiver"] {
            let seed = reports.len();
            let way = format!("--transport {transport} --offload {offload} --seed {seed}");
            let report = folder.run(&format!("sim copy in out --json {EVERY_FAULT} {way}")).json();
            assert!(folder.read("out") == contents, "the copy differs with {way}");
            assert_eq!(report["bytes"], contents.len());
            fs::remove_file(folder.path("out")).unwrap();
            reports.push(report);
        }
    }
    reports
}

#[test]
fn the_command_itself_arrives_intact_through_every_fault() {
    for report in copy_every_way(&fs::read(BINARY).unwrap()) {
        for fault in ["lost", "duplicated", "corrupted", "reordered"] {
            assert!(count(&report, "fabric", fault) > 0, "{report}");
        }
        assert!(count(&report, "sender", "retrans_pkts") > 0, "{report}");
        assert!(count(&report, "receiver", "rx_duplicate") > 0, "{report}");
        assert!(count(&report, "receiver", "rx_bad_crc") > 0, "{report}");
    }
}

#[test]
fn an_empty_file_arrives_through_every_fault() {
    for report in copy_every_way(b"") {
        assert_eq!(report["goodput_gbps"], 0.0);
    }
}

#[test]
fn one_byte_arrives_through_every_fault() {
    copy_every_way(b"x");
}

#[test]
fn files_that_end_at_the_edge_of_a_piece_or_the_window_arrive() {
    for (options, piece, window) in
        [("--transport rud", (128 << 10) - 8, 64), ("--transport srd --mtu 1K", 1024 - 8, 2048)]
    {
        for len in [piece, piece + 1, piece * window - 1, piece * window, piece * window + 1] {
            let folder = Folder::with_input(len);
            folder.run(&format!("sim copy in out {options} {EVERY_FAULT}")).succeeds();
            folder.assert_same("in", "out");
        }
    }
}

#[test]
fn loss_costs_the_host_descriptors_only_without_offload() {
    let folder = Folder::with_input(10 << 20);
    for transport in TRANSPORTS {
        let posted = |options: &str| {
            let command = format!("sim copy in /dev/null --json --transport {transport} {options}");
            let report = folder.run(&command).json();
            ["sender", "receiver"].map(|side| count(&report, side, "descriptors_posted"))
        };
        assert_eq!(posted("--loss 10%"), posted(""));
        assert_eq!(posted(EVERY_FAULT), posted(""));
        assert!(posted("--offload off --loss 10%")[0] > posted("--offload off")[0]);
    }
}

#[test]
fn a_seed_decides_the_whole_run() {
    let folder = Folder::with_input(1 << 20);
    for options in ["--transport rud", "--transport srd", "--offload off"] {
        let run = |seed: u64| {
            let recordings = "--json --pcap pcap --trace trace";
            let command =
                format!("sim copy in out {recordings} {EVERY_FAULT} {options} --seed {seed}");
            [folder.run(&command).text().into_bytes(), folder.read("pcap"), folder.read("trace")]
        };
        let first = run(7);
        assert!(first == run(7), "{options}");
        assert!(first.iter().zip(&run(8)).all(|(a, b)| a != b), "{options}");
    }
}

#[test]
fn a_clean_run_resends_nothing_and_its_capture_holds_every_packet() {
    let folder = Folder::with_input(1 << 20);
    let report = folder.run("sim copy in out --json --pcap pcap").json();
    assert_eq!(count(&report, "sender", "retrans_pkts"), 0);
    assert_eq!(count(&report, "sender", "register_reads"), 0);
    assert!(count(&report, "sender", "doorbell_writes") > 0);
    let mut capture = PcapReader::new(File::open(folder.path("pcap")).unwrap()).unwrap();
    let frames = std::iter::from_fn(|| capture.next_packet().map(|frame| drop(frame.unwrap())));
    assert_eq!(frames.count() as u64, count(&report, "fabric", "carried"));
}

#[test]
fn scripted_drops_are_made_and_shown() {
    let folder = Folder::with_input(1 << 20);
    let report = folder.run("sim copy in out --json --drop data:17,ack:3").json();
    assert_eq!(["lost_data", "lost_acks"].map(|name| count(&report, "fabric", name)), [1, 1]);

    let text = folder.run("sim copy in out --drop data:17").text();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for row in ["lost or corrupted 1 data 1 ACKs 0", "resent 1 0 because later ones had arrived 1"]
    {
        assert!(text.contains(row), "{text}");
    }
}

#[test]
fn total_loss_is_an_error_that_keeps_the_old_file_and_the_capture() {
    let folder = Folder::with_input(1000);
    folder.write("out", "old");
    folder.run("sim copy in out --loss 100% --pcap pcap").fails("never answered");
    assert_eq!(folder.read("out"), b"old");
    assert_eq!(folder.names(), ["in", "out", "pcap"]);
    let mut capture = PcapReader::new(File::open(folder.path("pcap")).unwrap()).unwrap();
    assert!(capture.next_packet().is_some());
}

#[test]
fn no_choice_of_names_destroys_the_source() {
    let folder = Folder::with_input(12 << 20);
    folder.run("sim copy in in --loss 1%").succeeds();
    for options in ["--pcap ./in", "--trace out", "--pcap both --trace ./both"] {
        folder.run(&format!("sim copy in out {options}")).exits(2, "named twice");
    }
    assert!(folder.read("in") == noise(12 << 20));
    assert_eq!(folder.names(), ["in"]);
}

#[test]
fn memory_does_not_grow_with_a_pipe() {
    const MIB: usize = 256;
    for transport in TRANSPORTS {
        let folder = Folder::new();
        let mut copy = folder.start(&format!("sim copy - - --loss 1% --transport {transport}"));
        let (mut stdin, mut stdout) = (copy.stdin(), copy.stdout());
        let reader = thread::spawn(move || io::copy(&mut stdout, &mut io::sink()));
        let block = noise(1 << 20);
        (0..MIB).for_each(|_| stdin.write_all(&block).unwrap());
        let peak_kib = copy.peak_kib();
        drop(stdin);
        copy.finish().exits(0, "Copied");
        assert_eq!(reader.join().unwrap().unwrap(), (MIB << 20) as u64);
        assert!(peak_kib < 100 << 10, "{transport} took {peak_kib} KiB");
    }
}

#[test]
fn a_bad_image_is_refused_with_its_reason() {
    let folder = Folder::with_input(100);
    let image = uenic_boot::make::factory_image();
    let options = uenic_boot::make::Options { board: Some(2), ..Default::default() };
    let program = uenic_boot::Image::parse(&image).unwrap().program;
    let mut corrupt = image.clone();
    corrupt[60] ^= 1;
    for (bytes, reason) in [
        (b"some text that is long enough to be a header".to_vec(), "not a firmware image"),
        (image[..image.len() - 1].to_vec(), "truncated"),
        (corrupt, "corrupt"),
        (uenic_boot::make::image(program, &options).unwrap(), "another board"),
        (vec![0; 2 << 20], "larger than a card's flash"),
    ] {
        folder.write("bad.img", bytes);
        for command in ["sim copy in out", "sim serve cards"] {
            let run = folder.run(&format!("{command} --firmware bad.img"));
            run.fails(reason);
            run.fails("bad.img");
        }
        assert_eq!(folder.names(), ["bad.img", "in"]);
    }
    folder.run("sim copy in out --firmware missing.img").fails("could not read missing.img");
    folder.run("sim copy in out --memory 1000").exits(2, "from 64K to 1M");
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_copy_on_the_image_counts_its_instructions_and_their_time() {
    let directory = std::env::var("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    let folder = Folder::with_input(1 << 20);
    for name in ["uenic.img", "rom.bin"] {
        fs::copy(format!("{directory}/{name}"), folder.path(name)).unwrap();
    }
    let copy = |options: &str| {
        let report = folder.run(&format!("sim copy in out --json {options}")).json();
        folder.assert_same("in", "out");
        fs::remove_file(folder.path("out")).unwrap();
        report
    };
    assert_eq!(copy("")["sender"].get("firmware_instructions"), None);
    let report = copy("--firmware uenic.img");
    assert_eq!(report, copy("--firmware uenic.img"));
    for side in ["sender", "receiver"] {
        let instructions = count(&report, side, "firmware_instructions");
        assert!(instructions > 100 * 256, "{report}");
        // The last ACKs come after the last byte, where the time ends.
        let busy_us = instructions as f64 * 4e-3;
        assert!(report["simulated_us"].as_f64().unwrap() > 0.9 * busy_us, "{report}");
    }

    let report = copy(&format!("--firmware uenic.img --rom rom.bin --trace trace {EVERY_FAULT}"));
    let trace = String::from_utf8(folder.read("trace")).unwrap();
    for (step, counter) in [(" card0 send ", "tx_data_pkts"), (" card0 resend ", "retrans_pkts")] {
        let (lines, counted) =
            (trace.matches(step).count() as u64, count(&report, "sender", counter));
        assert!(
            lines >= counted && lines < counted + 5 && counted > 0,
            "{lines} of{step}in {report}"
        );
    }
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn an_image_that_never_rests_keeps_its_budget_for_each_packet() {
    let directory = std::env::var("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    for transport in ["rud", "srd"] {
        let folder = Folder::with_input(16 << 20);
        fs::copy(format!("{directory}/uenic.img"), folder.path("uenic.img")).unwrap();
        let command =
            format!("sim copy in out --json --firmware uenic.img --transport {transport}");
        let report = folder.run(&command).json();
        for side in ["sender", "receiver"] {
            let instructions = count(&report, side, "firmware_instructions");
            assert!(instructions <= 800 * count(&report, "sender", "tx_data_pkts"), "{report}");
        }
    }
}
