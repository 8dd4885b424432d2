//! The two file formats, as the usual programs write them.

use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::harness::Running;

/// Lays out a file in one byte order.
#[derive(Clone, Copy)]
pub struct Order {
    pub is_big: bool,
}

impl Order {
    /// Each number comes with its size.
    fn numbers(self, numbers: &[(usize, u64)]) -> Vec<u8> {
        let bytes = |&(len, number): &(usize, u64)| match self.is_big {
            true => number.to_be_bytes()[8 - len..].to_vec(),
            false => number.to_le_bytes()[..len].to_vec(),
        };
        numbers.iter().flat_map(bytes).collect()
    }

    fn block(self, kind: u64, body: &[u8]) -> Vec<u8> {
        let body = padded(body);
        let len = (4, 12 + body.len() as u64);
        [self.numbers(&[(4, kind), len]), body, self.numbers(&[len])].concat()
    }

    fn option(self, code: u64, value: &[u8]) -> Vec<u8> {
        [self.numbers(&[(2, code), (2, value.len() as u64)]), padded(value)].concat()
    }

    fn section(self) -> Vec<u8> {
        let fixed = self.numbers(&[(4, 0x1A2B_3C4D), (2, 1), (2, 0), (8, u64::MAX)]);
        self.block(0x0A0D_0D0A, &[fixed, self.option(1, b"not UTF-8: \xB5")].concat())
    }

    fn interface(self, link_type: u64, options: &[u8]) -> Vec<u8> {
        self.block(1, &[&self.numbers(&[(2, link_type), (2, 0), (4, 0)]), options].concat())
    }

    /// `interface` is all that differs between the enhanced and the obsolete block.
    fn stamped(self, kind: u64, interface: &[(usize, u64)], ticks: u64, frame: &[u8]) -> Vec<u8> {
        let len = (4, frame.len() as u64);
        let fixed = self.numbers(&[interface, &[(4, ticks >> 32), (4, ticks), len, len]].concat());
        self.block(kind, &[fixed, padded(frame), self.option(1, b"a comment")].concat())
    }

    fn packet(self, interface: u64, ticks: u64, frame: &[u8]) -> Vec<u8> {
        self.stamped(6, &[(4, interface)], ticks, frame)
    }

    /// Five frames on three interfaces, in each kind of block, with other blocks in between.
    pub fn rich_section(self) -> Vec<u8> {
        let nanoseconds = [self.option(2, b"eth0"), self.option(9, &[9]), self.option(0, &[])];
        let binary = [self.option(9, &[0x83]), self.option(14, &self.numbers(&[(8, 100)]))];
        let simple = [self.numbers(&[(4, UDP.frame(SEND).len() as u64)]), UDP.frame(SEND)];
        [
            self.section(),
            self.interface(1, &nanoseconds.concat()),
            self.interface(101, &[]),
            self.packet(0, 1_700_000_000_123_456_789, &UDP.frame(SEND)),
            self.block(4, &[0; 4]),
            self.packet(1, 5, &UDP.packet(SEND)),
            self.interface(1, &binary.concat()),
            self.block(0x0BAD, b"custom"),
            self.packet(2, 12, &UDP.frame(SEND)),
            self.block(3, &simple.concat()),
            self.stamped(2, &[(2, 1), (2, 9)], 7, &UDP.packet(SEND)),
            self.block(5, &[0; 12]),
        ]
        .concat()
    }
}

const LITTLE: Order = Order { is_big: false };
const BIG: Order = Order { is_big: true };

fn padded(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

#[test]
fn pcap_reads_in_either_byte_order_and_either_resolution() {
    let frame = UDP.frame(SEND);
    for order in [LITTLE, BIG] {
        for (magic, time_ns) in [(0xA1B2_C3D4, 9_000_045_000_u64), (0xA1B2_3C4D, 9_000_000_045)] {
            // The link type's upper bits announce an FCS.
            let header = [(4, magic), (2, 2), (2, 4), (8, 0), (4, 65535), (4, 0x2400_0001)];
            let len = (4, frame.len() as u64 + 4);
            let numbers = order.numbers(&[&header[..], &[(4, 9), (4, 45), len, len]].concat());
            let lines = decoded(&[&numbers[..], &frame, b"FCS!"].concat(), "");
            assert_eq!(column(&lines, "/time_ns"), json!([time_ns]));
            assert_eq!(column(&lines, "/crc"), json!(["good"]));
        }
    }
}

#[test]
fn pcapng_keeps_its_sections_and_interfaces_apart() {
    let last =
        [LITTLE.section(), LITTLE.interface(101, &[]), LITTLE.packet(0, 1, &UDP.packet(SEND))];
    let lines = decoded(&[LITTLE.rich_section(), BIG.rich_section(), last.concat()].concat(), "");
    let times =
        [Some(1_700_000_000_123_456_789_u64), Some(5000), Some(101_500_000_000), None, Some(7000)];
    assert_eq!(column(&lines, "/time_ns"), json!([&times[..], &times, &[Some(1000)]].concat()));
    assert_eq!(column(&lines, "/frame"), Value::from_iter(1..=11));
    assert_eq!(column(&lines, "/crc"), json!(vec!["good"; 11]));
}

#[test]
fn a_cut_off_last_frame_is_named_and_the_others_stand() {
    let frame = UDP.frame(SEND);
    let packet = BIG.packet(0, 0, &frame);
    let pcapng = [BIG.section(), BIG.interface(1, &[]), packet.clone(), packet.clone()].concat();
    for (file, record_bytes) in
        [(pcap(&[frame.clone(), frame.clone()]), 16 + frame.len()), (pcapng, packet.len())]
    {
        for missing in [1, 40, record_bytes - 5] {
            let finished = decode(&file[..file.len() - missing], "--json");
            finished.exits(0, "in is cut off after 1 whole frames");
            let errors = column(&lines_of(&finished), "/error");
            assert_eq!(errors, json!([null, "the file ends inside it"]));
        }
    }
    let file = BIG.rich_section();
    assert_eq!(decoded(&file[..file.len() - 1], "").len(), 5, "its statistics are no frame");
    assert!(decoded(&pcap(&[]), "").is_empty());
}

#[test]
fn a_file_that_is_no_capture_or_is_damaged_says_how() {
    let start = [LITTLE.section(), LITTLE.interface(1, &[])].concat();
    let after_start = |bytes: Vec<u8>| [start.clone(), bytes].concat();
    let mut uneven = LITTLE.block(4, &[]);
    uneven[8] = 16;
    let overlong = LITTLE.numbers(&[(4, 0), (8, 0), (4, 1), (4, 1)]);
    for (file, why) in [
        (vec![], "it is empty"),
        (b"text\n".to_vec(), "neither pcap nor pcapng"),
        (hex("1f8b0800"), "pipe it through zcat"),
        (pcap(&[])[..23].to_vec(), "ends inside its header"),
        ([pcap(&[]), vec![0xFF; 16]].concat(), "the record at byte 24 claims 4294967311 bytes"),
        (after_start(hex("06000000 0d000000 00000000")), "claims 13 bytes"),
        (after_start(hex("06000000 00000000 00000000")), "claims 0 bytes"),
        (after_start(uneven), "two lengths that differ"),
        (after_start(LITTLE.block(6, &[0; 8])), "too short for its type"),
        (after_start(LITTLE.block(6, &overlong)), "shorter than its frame"),
        (after_start(LITTLE.packet(1, 0, &[])), "names interface 1"),
        (after_start(LITTLE.interface(1, &[]).repeat(1 << 16)), "over 65536 interfaces"),
    ] {
        decode(&file, "").fails(why);
    }
    let folder = Folder::new();
    folder.run("decode absent").fails("could not read absent: No such file");
    folder.run("decode .").fails("Is a directory");
    folder.run("decode in --port 9-3").exits(2, "16384-32767");

    let damaged = decode(&[pcap(&[UDP.frame(ACK)]), vec![0xFF; 16]].concat(), "--json");
    assert_eq!((damaged.code, lines_of(&damaged).len()), (Some(1), 1), "earlier frames are shown");
}

#[test]
fn a_pipe_is_decoded_as_it_comes_in_flat_memory_until_a_signal() {
    const FRAMES: usize = 10_000;
    let mut decoder = Folder::new().command("decode -");
    let mut decoder = Running::start(decoder.current_dir("/"));
    let (mut input, mut lines) = (decoder.stdin(), BufReader::new(decoder.stdout()).lines());
    let file = pcap(&[UDP.frame(&format!("{SEND} {}", "00".repeat(8000)))]);
    let (header, record) = file.split_at(24);
    input.write_all(header).unwrap();
    let mut early_kib = 0;
    for number in 1..=FRAMES {
        input.write_all(record).unwrap();
        assert!(lines.next().unwrap().unwrap().starts_with(&format!("{number} ")));
        if number == 100 {
            early_kib = decoder.peak_kib();
        }
    }
    assert!(decoder.peak_kib() < early_kib + 1024, "80 MB have passed through");
    decoder.stop(Signal::INT).fails("interrupted");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let folder = Folder::new();
    folder.write("in", pcap(&vec![UDP.frame(SEND); 2000]));
    for args in ["decode in", "decode in --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let finished = Running::start(folder.command(args).stdout(writer)).finish();
        assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
    }
}

#[test]
fn all_that_simulated_cards_send_decodes_with_a_good_crc() {
    let folder = Folder::with_input(100_000);
    for (transport, opcode) in [("rud", 0x05), ("srd", 0x30)] {
        let copy = format!("sim copy in out --loss 5% --transport {transport} --pcap wire");
        folder.run(&copy).succeeds();
        let lines = lines_of(&folder.run("decode wire --json"));
        for line in &lines {
            assert!(line["crc"] == "good" || line["error"] == "not UET: ARP", "{line}");
        }
        let sends = lines.iter().filter(|line| line["ses"]["opcode"] == opcode);
        assert!(sends.map(|line| line["bytes_left_over"].as_u64().unwrap()).sum::<u64>() > 100_000);
    }
}
