//! How many cycles long transfers take, when the host is far away and nothing else stalls.

use uenic_regs::local::datapath::TRANSMIT;
use uenic_regs::local::system::EVENTS;

use super::WIDTHS;
use super::rig::Rig;
use crate::frames;

const PACKETS: usize = 40;
const HEAD_BYTES: usize = 98;
const PAYLOAD_BYTES: usize = 4096;
const FRAME_BYTES: usize = HEAD_BYTES + PAYLOAD_BYTES + 4;

/// A microsecond to read, and half of one to write, at 250 MHz.
fn far_from_host(bits: usize) -> Rig {
    let mut rig = Rig::new(bits, 0);
    (rig.axi.read_latency_cycles, rig.axi.write_latency_cycles) = (250, 125);
    rig
}

/// The longest run of cycles in which this channel makes a transfer.
fn longest_run(rig: &mut Rig, channel: &str) -> usize {
    let valid = rig.design.port(&format!("{channel}valid"));
    let (mut run, mut longest) = (0, 0);
    for _ in 0..3000 {
        rig.step();
        run = if rig.design.is_high(valid) { run + 1 } else { 0 };
        longest = longest.max(run);
    }
    longest
}

#[test]
fn a_long_transfer_moves_a_beat_in_every_cycle() {
    for bits in WIDTHS {
        let mut rig = far_from_host(bits);
        let (frame, beats) = (rig.dice.bytes(8192), 8192 / rig.beat_bytes as u64);
        let address = rig.transmit(&frame, 0, TRANSMIT::LOOP_BACK::SET).unwrap();
        rig.finish();
        let (first, last) = rig.host.buffer(address).touched.unwrap();
        assert!(last - first <= beats, "{} cycles for {beats} beats", last - first);

        let address = rig.host.add(3, vec![0; 8192], true);
        rig.place_at(address, 0, 8192);
        assert_eq!(longest_run(&mut rig, "m_axi_w"), beats as usize + 1);
    }
}

#[test]
fn sending_overlaps_with_the_core() {
    let mut rig = far_from_host(64);
    let frame = frames::sealed(&mut rig.dice, FRAME_BYTES);
    for _ in 0..PACKETS {
        rig.run_until(|rig| rig.has_event(EVENTS::ROOM::SET));
        rig.transmit(&frame, HEAD_BYTES, TRANSMIT::SEAL::SET);
    }
    rig.finish();
    let cycles = (rig.sent_cycles[PACKETS - 1] - rig.sent_cycles[0]) / (PACKETS as u64 - 1);
    println!("sending: {cycles} cycles for each 4 KiB packet");
    assert!(cycles <= 550, "{cycles}");
}

#[test]
fn receiving_overlaps_with_the_core_and_with_fences() {
    let mut rig = far_from_host(64);
    let frame = frames::sealed(&mut rig.dice, FRAME_BYTES);
    (0..5).for_each(|_| rig.source.send(frame.clone()));
    rig.finish();
    let mut placed = Vec::new();
    for packet in 0..PACKETS {
        if packet >= 2 {
            rig.run_until(|rig| rig.host.buffer(placed[packet - 2]).touched.is_some());
        }
        rig.source.send(frame.clone());
        rig.wait_for_frame();
        placed.push(rig.place(HEAD_BYTES, PAYLOAD_BYTES));
        rig.release();
        rig.publish(&[0; 32]);
        rig.transmit(&frame[..90], 90, TRANSMIT::FENCED::SET);
    }
    rig.finish();
    let landed = |packet: usize| rig.host.buffer(placed[packet]).touched.unwrap().1;
    let cycles = (landed(PACKETS - 1) - landed(0)) / (PACKETS as u64 - 1);
    println!("receiving: {cycles} cycles for each 4 KiB packet");
    assert!(cycles <= 580 && rig.overruns == 0, "{cycles}");
}
