//! `uenic decode`, on captures that are laid out here by hand.

mod files;
mod frames;
mod headers;
mod hostile;

use std::net::IpAddr;

use crc_fast::{CrcAlgorithm, checksum};
use serde_json::Value;

use crate::harness::{Finished, Folder};

const ETHERNET: u32 = 1;
/// A ROD send of three bytes that opens a context.
const SEND: &str = "198cffff 01020304 00110007  052b1234 01000007 0009000a 0000000000000020
    0000000b 1122334455667788 0000000000000000 00000003  aabbcc";
const ACK: &str = "38000000 0000002a 02000007";

fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// How a packet is wrapped. Its entropy is 0xBEEF.
#[derive(Clone, Copy)]
struct Way {
    is_ipv6: bool,
    /// `None` for directly over IP.
    port: Option<u16>,
    dscp: u8,
}

const UDP: Way = Way { is_ipv6: false, port: Some(4793), dscp: 0 };

impl Way {
    fn addresses(self) -> Vec<u8> {
        let pair =
            if self.is_ipv6 { ["2001:db8::1", "2001:db8::2"] } else { ["10.0.0.1", "10.0.0.2"] };
        let octets = |ip: &str| match ip.parse().unwrap() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        pair.map(octets).concat()
    }

    /// The UDP or entropy header, then `payload`.
    fn carried(self, payload: &[u8]) -> Vec<u8> {
        let halves = match self.port {
            Some(port) => vec![0xBEEF, port, 8 + payload.len() as u16, 0],
            None => vec![0xBEEF, 0],
        };
        halves.into_iter().flat_map(u16::to_be_bytes).chain(payload.iter().copied()).collect()
    }

    fn sealed(self, packet: &[u8]) -> Vec<u8> {
        let covered = [self.addresses(), self.carried(&[packet, &[0; 4]].concat())].concat();
        let crc = checksum(CrcAlgorithm::Crc32Iscsi, &covered[..covered.len() - 4]) as u32;
        [packet, &crc.to_be_bytes()].concat()
    }

    fn ip(self, carried: &[u8]) -> Vec<u8> {
        let (class, len) = (self.dscp << 2, carried.len());
        let protocol = if self.port.is_some() { 17 } else { 253 };
        let header = match self.is_ipv6 {
            true => format!("6{class:02x}00000 {len:04x} {protocol:02x}40"),
            false => format!("45{class:02x}{:04x} 00004000 40{protocol:02x}0000", 20 + len),
        };
        [&hex(&header), &self.addresses(), carried].concat()
    }

    /// An IP packet with `packet` and its CRC.
    fn packet(self, packet: &str) -> Vec<u8> {
        self.ip(&self.carried(&self.sealed(&hex(packet))))
    }

    fn frame(self, packet: &str) -> Vec<u8> {
        ethernet(&self.packet(packet))
    }
}

fn ethernet(ip: &[u8]) -> Vec<u8> {
    let ethertype = if ip[0] >> 4 == 6 { "86dd" } else { "0800" };
    [&hex(&format!("020000000002 020000000001 {ethertype}")), ip].concat()
}

/// A little-endian pcap in microseconds, whose frames are cut to `snap_bytes`.
fn snapped_pcap(link_type: u32, snap_bytes: usize, frames: &[Vec<u8>]) -> Vec<u8> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let mut file = words(&[0xA1B2_C3D4, 0x0004_0002, 0, 0, snap_bytes as u32, link_type]);
    for frame in frames {
        let kept = &frame[..frame.len().min(snap_bytes)];
        file.extend(words(&[3723, 45, kept.len() as u32, frame.len() as u32]));
        file.extend(kept);
    }
    file
}

fn pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    snapped_pcap(ETHERNET, 1 << 18, frames)
}

fn decode(file: &[u8], options: &str) -> Finished {
    let folder = Folder::new();
    folder.write("in", file);
    folder.run(&format!("decode in {options}"))
}

#[track_caller]
fn lines_of(finished: &Finished) -> Vec<Value> {
    let text = std::str::from_utf8(&finished.stdout).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for line in &lines {
        let is_packet = ["pds", "ses", "atomic"].map(|key| line[key].is_object());
        assert_eq!(is_packet, [!line["error"].is_string(); 3], "{line}");
    }
    lines
}

#[track_caller]
fn decoded(file: &[u8], options: &str) -> Vec<Value> {
    let finished = decode(file, &format!("--json {options}"));
    finished.succeeds();
    lines_of(&finished)
}

/// The value under `pointer` on each line.
fn column(lines: &[Value], pointer: &str) -> Value {
    lines.iter().map(|line| line.pointer(pointer).cloned().unwrap_or_default()).collect()
}
