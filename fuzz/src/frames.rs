//! Mends the lengths, checksums and CRC of a frame that has been changed, so that it is believed.

use crc_fast::{CrcAlgorithm, Digest};

const ETHERNET_BYTES: usize = 14;
const UDP_BYTES: usize = 8;
const CRC_BYTES: usize = 4;
const ICMP: u8 = 1;
const UDP: u8 = 17;
const ICMP_V6: u8 = 58;

fn put(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
}

/// RFC 1071.
fn checksum(bytes: &[u8]) -> usize {
    let half = |pair: &[u8]| usize::from(pair[0]) << 8 | usize::from(*pair.get(1).unwrap_or(&0));
    let mut sum: usize = bytes.chunks(2).map(half).sum();
    while sum > 0xFFFF {
        sum = (sum & 0xFFFF) + (sum >> 16);
    }
    !sum
}

/// Where the UDP payload of an untagged frame starts.
pub fn payload_offset(frame: &[u8]) -> usize {
    let is_ipv6 = frame.get(ETHERNET_BYTES).is_some_and(|first| first >> 4 == 6);
    ETHERNET_BYTES + if is_ipv6 { 40 } else { 20 } + UDP_BYTES
}

/// Sets bits of the DSCP and ECN, as a switch does.
pub fn mark(frame: &mut [u8], traffic_class: u8) {
    if let Some([first, second, ..]) = frame.get_mut(ETHERNET_BYTES..) {
        let shift = if *first >> 4 == 6 { 4 } else { 0 };
        let bits = u16::from_be_bytes([*first, *second]) | u16::from(traffic_class) << shift;
        [*first, *second] = bits.to_be_bytes();
    }
}

/// Leaves alone what is no IP packet, or too short for one. A `trimmed` packet keeps its UDP
/// length, and has no CRC.
pub fn mend(frame: &mut [u8], trimmed: bool) {
    let header_bytes = payload_offset(frame) - ETHERNET_BYTES - UDP_BYTES;
    if frame.len() < payload_offset(frame) + CRC_BYTES || ![0x08, 0x86].contains(&frame[12]) {
        return;
    }
    let (header, body) = frame[ETHERNET_BYTES..].split_at_mut(header_bytes);
    if header_bytes == 20 && header[0] >> 4 != 4 {
        return;
    }
    let (protocol, addresses) = if header_bytes == 20 {
        put(header, 2, header_bytes + body.len());
        put(header, 10, 0);
        put(header, 10, checksum(header));
        (header[9], &header[12..])
    } else {
        put(header, 4, body.len());
        (header[6], &header[8..])
    };
    match protocol {
        UDP if !trimmed => {
            put(body, 4, body.len());
            put(body, 6, 0);
            let (covered, trailer) = body.split_at_mut(body.len() - CRC_BYTES);
            let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
            crc.update(addresses);
            crc.update(covered);
            trailer.copy_from_slice(&(crc.finalize() as u32).to_be_bytes());
        }
        ICMP => {
            put(body, 2, 0);
            put(body, 2, checksum(body));
        }
        ICMP_V6 => {
            put(body, 2, 0);
            let len = (body.len() as u16).to_be_bytes();
            put(body, 2, checksum(&[addresses, &len, &[0, ICMP_V6], body].concat()));
        }
        _ => {}
    }
}
