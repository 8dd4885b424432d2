//! The CRC and the IP and UDP checks, at 256 bits. The datapath's benches cover the other widths.

use std::collections::VecDeque;

use uenic_firmware::hosted::frame_is_sealed;

use crate::dice::Dice;
use crate::frames::{self, MIN_IPV6_BYTES, MIN_SEALED_BYTES};
use crate::{Named, cleared};

const BEAT_BYTES: usize = 32;

/// Returns how many of the frames were sealed.
fn check(dice: &mut Dice, frames: &[Vec<u8>], stall_percent: u32) -> usize {
    let mut design = cleared("seal_checker");
    let (in_data, out_data) = (design.port("in_data"), design.port("out_data"));
    let mut beats: VecDeque<_> = frames
        .iter()
        .flat_map(|frame| (0..frame.len()).step_by(BEAT_BYTES).map(move |at| (frame, at)))
        .collect();
    let (mut expected, mut sealed) = (beats.clone(), 0);
    for _ in 0..beats.len() * 10 + 100 {
        let advances = !dice.chance(stall_percent);
        if advances && design.is("out_valid") {
            let (frame, at) = expected.pop_front().expect("a beat came from nowhere");
            let len = BEAT_BYTES.min(frame.len() - at);
            assert_eq!(design.bytes(out_data)[..len], frame[at..][..len]);
            assert_eq!(design.is("out_last"), at + len == frame.len());
            if design.is("out_last") {
                let kind = if frames::is_ipv6(frame) { 0b11 } else { 0b01 };
                let verdict = if frame_is_sealed(frame) { kind } else { 0 };
                assert_eq!(design.read("out_sealed"), verdict, "{frame:02x?}");
                sealed += usize::from(design.is("out_sealed"));
            }
        }
        let beat = beats.front().copied().filter(|_| !dice.chance(stall_percent));
        design.drive("advance", advances);
        design.drive("in_valid", beat.is_some());
        if let Some((frame, at)) = beat {
            let data = [&frame[at..], &dice.bytes(BEAT_BYTES)].concat();
            design.set_bytes(in_data, &data[..BEAT_BYTES]);
            design.drive("in_first", at == 0);
            design.drive("in_last", at + BEAT_BYTES >= frame.len());
            design.drive("in_bytes", frame.len().min(at + BEAT_BYTES) as u64);
            beats.drain(..usize::from(advances));
        }
        design.tick();
    }
    assert_eq!(expected.len(), 0);
    sealed
}

#[test]
fn the_verdict_is_the_simulators_for_frames_that_are_nearly_right() {
    let mut dice = Dice::new(0);
    for stall_percent in [0, 40] {
        let frames: Vec<_> =
            (0..1500).map(|n| frames::nearly_sealed(&mut dice, 14 + n % 200)).collect();
        let sealed = check(&mut dice, &frames, stall_percent);
        assert!((300..1200).contains(&sealed), "{sealed}");
    }
}

#[test]
fn every_bit_of_the_headers_counts_as_it_does_in_the_simulator() {
    let mut dice = Dice::new(0);
    for is_ipv6 in [false, true] {
        let mut frames = Vec::new();
        for bit in 0..8 * MIN_IPV6_BYTES {
            let mut frame = frames::sealed_over(is_ipv6, &mut dice, 80);
            frame[bit / 8] ^= 1 << (bit % 8);
            frames.push(frame.clone());
            frames::mend(is_ipv6, &mut frame);
            frames.push(frame);
        }
        assert!(check(&mut dice, &frames, 20) > 0);
    }
}

#[test]
fn a_packet_too_short_for_a_trailer_is_not_sealed_though_its_last_bytes_are_a_crc() {
    let mut dice = Dice::new(0);
    for (is_ipv6, len, lengths) in
        [(false, MIN_SEALED_BYTES, [17, 39]), (true, MIN_IPV6_BYTES, [19, 59])]
    {
        let shorten = |missing: u8| {
            let mut frame = frames::sealed_over(is_ipv6, &mut dice, len);
            frame.truncate(len - usize::from(missing));
            lengths.iter().for_each(|&at| frame[at] -= missing);
            frames::mend(is_ipv6, &mut frame);
            frames::padded(frame)
        };
        let frames = [0, 1, 2, 3, 4].map(shorten);
        assert_eq!(check(&mut dice, &frames, 0), 1);
    }
}
