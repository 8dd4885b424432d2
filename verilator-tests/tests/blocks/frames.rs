//! Frames for the benches. What is sealed is decided by the code that the simulator uses.

use std::net::{Ipv4Addr, SocketAddrV4};

use uenic_firmware::hosted::seal_frame;
use uenic_firmware::wire::TRAILER_BYTES;
use uenic_firmware::wire::net::{Datagram, Hop, UDP_PAYLOAD_OFFSET};

use crate::dice::Dice;

pub const MIN_FRAME_BYTES: usize = 60;
pub const MIN_SEALED_BYTES: usize = UDP_PAYLOAD_OFFSET + TRAILER_BYTES;

/// A sealed frame of this size, with no padding.
pub fn sealed(dice: &mut Dice, len: usize) -> Vec<u8> {
    let mut frame = dice.bytes(len);
    let mut end = || SocketAddrV4::new(Ipv4Addr::from_bits(dice.word()), dice.word() as u16);
    let payload_bytes = (len - UDP_PAYLOAD_OFFSET) as u16;
    Datagram { source: end(), destination: end(), payload_bytes, congestion_marked: false }
        .emit(&Hop::default(), &mut frame);
    seal_frame(&mut frame);
    frame
}

/// A frame that is sealed, or that one change may have spoiled.
pub fn nearly_sealed(dice: &mut Dice, len: usize) -> Vec<u8> {
    if len < MIN_SEALED_BYTES {
        return sealed(dice, MIN_SEALED_BYTES)[..len].to_vec();
    }
    let packet_bytes = if dice.chance(25) { dice.within(MIN_SEALED_BYTES..=len) } else { len };
    let mut frame = sealed(dice, packet_bytes);
    frame.extend(dice.bytes(len - packet_bytes));
    let bit = 1 << dice.within(0..=7);
    match dice.within(0..=7) {
        0 => frame[dice.within(0..=len - 1)] ^= bit,
        1 => frame[packet_bytes - dice.within(1..=5)] ^= bit,
        2 => frame[dice.within(12..=41)] ^= bit,
        // With the checksum and the trailer put right, only the field's own check can object.
        3 | 4 => {
            frame[dice.within(12..=39)] ^= bit;
            mend(&mut frame[..packet_bytes]);
        }
        5 => frame = sealed(dice, len + 1)[..len].to_vec(),
        _ => {}
    }
    frame
}

/// Sets the IP checksum and the trailer, whatever the other fields say.
pub fn mend(frame: &mut [u8]) {
    frame[24..26].fill(0);
    let words = frame[14..34].as_chunks().0.iter().map(|&word| u16::from_be_bytes(word));
    let sum = words.fold(0u16, |sum, word| {
        let (low, carry) = sum.overflowing_add(word);
        low + u16::from(carry)
    });
    frame[24..26].copy_from_slice(&(!sum).to_be_bytes());

    let (body, trailer) = frame.split_last_chunk_mut().unwrap();
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82F6_3B78 } else { 0 };
    let crc = body[26..].iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
    *trailer = (!crc).to_be_bytes();
}

pub fn padded(mut frame: Vec<u8>) -> Vec<u8> {
    frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
    frame
}

/// With a VLAN tag that holds `control`: a priority and an id.
pub fn tagged(frame: &[u8], control: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0x00], &control.to_be_bytes(), &frame[12..]].concat()
}
