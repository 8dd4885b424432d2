//! `uenic_tx_buffer`, `uenic_trailer` and `uenic_mac_tx`.

use uenic_regs::local::datapath::{MIRROR_ADDRESS, TRANSMIT};
use uenic_regs::local::system::EVENTS;

use super::on_every_rig;
use super::rig::{LONGEST_FRAME, MAX_HEAD_BYTES, PLAIN, RX_BUFFER_BYTES};
use crate::Named;
use crate::frames::{self, MIN_SEALED_BYTES, padded, tagged};

#[test]
fn frames_of_every_short_size_are_sealed_padded_and_tagged() {
    on_every_rig(|rig| {
        for vlan in [0, 0xA5C] {
            rig.design.drive("vlan_id", vlan);
            let mut expected = Vec::new();
            for len in 14..200 {
                let plain = rig.dice.bytes(len);
                let sealed = frames::sealed(&mut rig.dice, len.max(MIN_SEALED_BYTES));
                for (frame, flags) in [(plain, PLAIN), (sealed, TRANSMIT::SEAL::SET)] {
                    let head_bytes = rig.any_head_bytes(flags);
                    rig.transmit(&frame, head_bytes, flags);
                    let frame = padded(frame);
                    expected.push(if vlan == 0 { frame } else { tagged(&frame, vlan) });
                }
            }
            rig.finish();
            assert_eq!(rig.sink.frames.len(), expected.len());
            rig.sink.frames.drain(..).zip(expected).for_each(|(sent, due)| assert_eq!(sent, due));
        }
    });
}

#[test]
fn a_frame_over_the_mtu_or_under_an_ethernet_header_is_dropped_unread() {
    on_every_rig(|rig| {
        for (mtu, longest) in [(1500u16, 1514), (9000, LONGEST_FRAME), (u16::MAX, 16383)] {
            rig.design.drive("mtu", mtu);
            let too_long = frames::sealed(&mut rig.dice, longest + 1);
            let payload = rig.transmit(&too_long, 42, TRANSMIT::SEAL::SET).unwrap();
            rig.transmit(&too_long, 42, PLAIN);
            rig.transmit(&too_long[..13], MAX_HEAD_BYTES, PLAIN);
            rig.transmit(&too_long[..13], 0, PLAIN);
            rig.transmit(&[], 0, PLAIN);
            let fits = frames::sealed(&mut rig.dice, longest);
            (0..3).for_each(|_| _ = rig.transmit(&fits, 42, TRANSMIT::SEAL::SET));
            rig.finish();
            assert!(rig.sink.frames.drain(..).eq([&fits; 3].map(Vec::clone)));
            assert_eq!((rig.host.buffer(payload).touched, rig.faults), (None, 0));
        }
    });
}

#[test]
fn while_there_is_room_a_frame_is_queued_without_a_stall() {
    on_every_rig(|rig| {
        for len in [60, 1000, 4200, LONGEST_FRAME] {
            let (frame, percent) = (rig.dice.bytes(len), rig.sink.stalls.percent);
            rig.sink.stalls.percent = 100;
            let mut queued = 0;
            while rig.has_event(EVENTS::ROOM::SET) {
                rig.transmit(&frame, 58, PLAIN);
                queued += 1;
                for _ in 0..8 {
                    rig.step();
                    assert!(!rig.design.is("stalled"));
                }
            }
            assert!(queued >= 2 && queued * len < 20_000, "{queued} frames of {len} bytes");
            rig.sink.stalls.percent = percent;
            rig.finish();
            assert!(rig.has_event(EVENTS::ROOM::SET));
            assert!(rig.sink.frames.drain(..).eq(vec![frame; queued]));
        }
    });
}

#[test]
fn a_slow_wire_stalls_the_core_and_loses_nothing() {
    on_every_rig(|rig| {
        rig.sink.stalls.percent = 90;
        let sizes = [[61; 40], [MAX_HEAD_BYTES; 40], [1500; 40]].concat();
        let frames: Vec<_> = sizes.into_iter().map(|len| rig.dice.bytes(len)).collect();
        frames.iter().for_each(|frame| _ = rig.transmit(frame, MAX_HEAD_BYTES, PLAIN));
        rig.finish();
        assert!(rig.sink.frames == frames);
    });
}

#[test]
fn a_lost_link_cuts_the_frame_short_and_holds_nothing_up() {
    on_every_rig(|rig| {
        let frame = rig.dice.bytes(8000);
        rig.transmit(&frame, 14, PLAIN);
        rig.run_until(|rig| !rig.sink.is_idle());
        let percent = std::mem::replace(&mut rig.sink.stalls.percent, 100);
        rig.design.drive("link_up", false);
        (0..20).for_each(|_| _ = rig.transmit(&frame[..2000], 14, PLAIN));
        rig.transmit(&frame, 14, TRANSMIT::LOOP_BACK::SET);
        rig.expect(&frame, false);

        rig.design.drive("link_up", true);
        rig.transmit(&frame[..100], 14, PLAIN);
        rig.run(300);
        rig.sink.stalls.percent = percent;
        rig.finish();
        assert_eq!((rig.sink.aborted, &rig.sink.frames), (1, &[frame[..100].to_vec()].into()));
    });
}

#[test]
fn a_looped_frame_is_received_untagged_and_not_sent() {
    on_every_rig(|rig| {
        rig.design.drive("vlan_id", 7u8);
        rig.store(MIRROR_ADDRESS, 1);
        for len in [MIN_SEALED_BYTES, 60, 61, 129, LONGEST_FRAME] {
            let frame = frames::sealed(&mut rig.dice, len);
            rig.transmit(&frame, 42, TRANSMIT::SEAL::SET + TRANSMIT::LOOP_BACK::SET);
            rig.expect(&padded(frame), false);
        }
        rig.expect_no_frame();
        assert_eq!(rig.sink.frames.len(), 0);
    });
}

#[test]
fn sent_frames_are_mirrored_untagged_until_the_buffer_is_half_full() {
    on_every_rig(|rig| {
        rig.design.drive("vlan_id", 7u8);
        rig.store(MIRROR_ADDRESS, 1);
        let frames: Vec<_> = (0..24).map(|_| frames::sealed(&mut rig.dice, 1024)).collect();
        frames.iter().for_each(|frame| _ = rig.transmit(frame, 42, TRANSMIT::SEAL::SET));
        rig.finish();
        assert!(rig.sink.frames.drain(..).eq(frames.iter().map(|frame| tagged(frame, 7))));
        frames[..RX_BUFFER_BYTES / 2 / 1024].iter().for_each(|frame| rig.expect(frame, true));
        rig.expect_no_frame();
        assert_eq!(rig.overruns, 0);

        rig.flush();
        rig.transmit(&frames[0], 42, PLAIN);
        rig.expect_no_frame();
    });
}
