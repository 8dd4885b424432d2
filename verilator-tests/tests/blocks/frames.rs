//! Frames for the benches. What is sealed is decided by the code that the simulator uses.

use std::net::SocketAddr;

use uenic_firmware::hosted::seal_frame;
use uenic_firmware::wire::TRAILER_BYTES;
use uenic_firmware::wire::net::{Datagram, Hop, Ip, udp_payload_offset};

use crate::dice::Dice;

pub const MIN_FRAME_BYTES: usize = 60;
pub const MIN_SEALED_BYTES: usize = udp_payload_offset(false) + TRAILER_BYTES;
pub const MIN_IPV6_BYTES: usize = udp_payload_offset(true) + TRAILER_BYTES;

/// A sealed frame of this size, with no padding, over either version of IP that fits.
pub fn sealed(dice: &mut Dice, len: usize) -> Vec<u8> {
    let is_ipv6 = len >= MIN_IPV6_BYTES && dice.chance(50);
    sealed_over(is_ipv6, dice, len)
}

pub fn sealed_over(is_ipv6: bool, dice: &mut Dice, len: usize) -> Vec<u8> {
    let mut frame = dice.bytes(len);
    let [source, destination] = [(); 2].map(|()| {
        let words = [(); 4].map(|()| dice.word());
        let ip = if is_ipv6 { Ip::v6(words) } else { Ip::v4(words[0]) };
        SocketAddr::new(ip.into(), dice.word() as u16)
    });
    let payload_bytes = (len - udp_payload_offset(is_ipv6)) as u16;
    Datagram { source, destination, payload_bytes, traffic_class: dice.word() as u8 }
        .emit(&Hop::default(), &mut frame);
    seal_frame(&mut frame);
    frame
}

pub fn is_ipv6(frame: &[u8]) -> bool {
    frame.get(12..14) == Some(&[0x86, 0xDD])
}

/// A frame that is sealed, or that one change may have spoiled.
pub fn nearly_sealed(dice: &mut Dice, len: usize) -> Vec<u8> {
    if len < MIN_SEALED_BYTES {
        return sealed(dice, MIN_SEALED_BYTES)[..len].to_vec();
    }
    let packet_bytes = if dice.chance(25) { dice.within(MIN_SEALED_BYTES..=len) } else { len };
    let mut frame = sealed(dice, packet_bytes);
    frame.extend(dice.bytes(len - packet_bytes));
    let is_ipv6 = is_ipv6(&frame);
    let udp_checksum = udp_payload_offset(is_ipv6) - 2;
    let bit = 1 << dice.within(0..=7);
    match dice.within(0..=7) {
        0 => frame[dice.within(0..=len - 1)] ^= bit,
        1 => frame[packet_bytes - dice.within(1..=5)] ^= bit,
        2 => frame[dice.within(12..=udp_checksum + 1)] ^= bit,
        // With the checksum and the trailer put right, only the field's own check can object.
        3 | 4 => {
            frame[dice.within(12..=udp_checksum - 1)] ^= bit;
            mend(is_ipv6, &mut frame[..packet_bytes]);
        }
        5 => frame = sealed(dice, len + 1)[..len].to_vec(),
        _ => {}
    }
    frame
}

/// Sets the IP checksum and the trailer, whatever the other fields say.
pub fn mend(is_ipv6: bool, frame: &mut [u8]) {
    if !is_ipv6 {
        mend_checksum(frame);
    }
    let (body, trailer) = frame.split_last_chunk_mut().unwrap();
    let covered = &body[if is_ipv6 { 22 } else { 26 }..];
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82F6_3B78 } else { 0 };
    let crc = covered.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
    *trailer = (!crc).to_be_bytes();
}

fn mend_checksum(frame: &mut [u8]) {
    frame[24..26].fill(0);
    let words = frame[14..34].as_chunks().0.iter().map(|&word| u16::from_be_bytes(word));
    let sum = words.fold(0u16, |sum, word| {
        let (low, carry) = sum.overflowing_add(word);
        low + u16::from(carry)
    });
    frame[24..26].copy_from_slice(&(!sum).to_be_bytes());
}

pub fn padded(mut frame: Vec<u8>) -> Vec<u8> {
    frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
    frame
}

/// With a VLAN tag that holds `control`: a priority and an id.
pub fn tagged(frame: &[u8], control: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0x00], &control.to_be_bytes(), &frame[12..]].concat()
}
