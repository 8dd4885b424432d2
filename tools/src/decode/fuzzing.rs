//! `decode` without its files, for the fuzz targets.

use super::capture::{Capture, Next};
use super::packet::{self, Crc};
use super::{Fabric, Line};

/// A line for each packet or other frame, with whether it is a whole packet with a good CRC.
pub fn decode(file: &[u8], no_crc: bool, knows_trimming: bool) -> Vec<(String, bool)> {
    let trimmed_dscp = if knows_trimming { vec![0] } else { Vec::new() };
    let fabric = Fabric { no_crc, port: vec![16384..=32767], ip_protocol: 253, trimmed_dscp };
    let mut lines = Vec::new();
    let Ok(mut capture) = Capture::open(file) else { return lines };
    while let Ok(Next::Frame(frame)) = capture.next() {
        let line = Line { time_ns: frame.time_ns, ..Line::default() };
        let packets = packet::dissect(&frame, &fabric);
        if let Err(error) = &packets {
            lines.push((Line { error: Some(error), ..line }.to_string(), false));
        }
        for packet in packets.iter().flatten() {
            let line = Line { packet: Some(packet), error: packet.error.as_deref(), ..line };
            serde_json::to_writer(std::io::sink(), &line).expect("every line is also JSON");
            lines.push((line.to_string(), packet.crc == Crc::Good && packet.error.is_none()));
        }
    }
    lines
}
