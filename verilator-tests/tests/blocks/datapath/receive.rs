//! `uenic_mac_rx`, `uenic_seal_checker`, `uenic_rx_store` and `uenic_rx_buffer`.

use uenic_regs::local::datapath::{FRAME_ADDRESS, TRANSMIT};
use uenic_regs::local::system::EVENTS;

use super::on_every_rig;
use super::rig::{LONGEST_FRAME, RX_BUFFER_BYTES};
use crate::Named;
use crate::frames::{self, tagged};

#[test]
fn back_to_back_frames_of_every_short_size_arrive_with_the_simulators_verdict() {
    on_every_rig(|rig| {
        for vlan in [0, 0x5A3] {
            rig.design.drive("vlan_id", vlan);
            rig.step();
            for sizes in [14..150, 150..260] {
                let frames: Vec<_> =
                    sizes.map(|len| frames::nearly_sealed(&mut rig.dice, len)).collect();
                for frame in &frames {
                    let control = vlan | (rig.dice.word() as u16) << 12;
                    rig.source.send(if vlan == 0 { frame.clone() } else { tagged(frame, control) });
                }
                frames.iter().for_each(|frame| rig.expect(frame, false));
            }
        }
        rig.expect_no_frame();
        assert_eq!((rig.overruns, rig.discards), (0, 0));
    });
}

#[test]
fn runt_oversized_and_damaged_frames_are_counted_and_their_neighbours_kept() {
    on_every_rig(|rig| {
        let bad_sizes = (1..14).chain([LONGEST_FRAME + 1, 16384 + 100, 65536 + 100]);
        let mut bad: Vec<_> = bad_sizes.map(|len| (rig.dice.bytes(len), false)).collect();
        bad.extend([60, 1000].map(|len| (frames::sealed(&mut rig.dice, len), true)));
        let good: Vec<_> = (0..bad.len()).map(|_| frames::sealed(&mut rig.dice, 70)).collect();
        for ((frame, is_damaged), neighbour) in bad.into_iter().zip(&good) {
            if is_damaged {
                rig.source.send_damaged(frame)
            } else {
                rig.source.send(frame)
            }
            rig.source.send(neighbour.clone());
        }
        good.iter().for_each(|frame| rig.expect(frame, false));
        rig.expect_no_frame();
        assert_eq!((rig.discards, rig.overruns), (good.len() as u64, 0));
    });
}

#[test]
fn on_a_vlan_only_its_frames_pass_and_the_mtu_does_not_count_the_tag() {
    on_every_rig(|rig| {
        let frame = frames::sealed(&mut rig.dice, LONGEST_FRAME);
        let short = tagged(&frame[..60], 0x123);
        rig.source.send(short.clone());
        rig.expect(&short, false);

        rig.design.drive("vlan_id", 0x123u16);
        rig.step();
        let mut bad = vec![frame[..60].to_vec(), tagged(&[&frame[..], &[0]].concat(), 0x123)];
        bad.extend((0..12).map(|bit| tagged(&frame[..60], 0x123 ^ 1 << bit)));
        bad.extend((1..18).map(|len| short[..len].to_vec()));
        bad.push([&short[..12], &[0x88, 0xA8], &short[14..]].concat());
        let count = bad.len() as u64;
        bad.into_iter().for_each(|frame| rig.source.send(frame));
        rig.source.send(tagged(&frame, 0x123));
        rig.expect(&frame, false);
        rig.expect_no_frame();
        assert_eq!((rig.discards, rig.overruns), (count, 0));
    });
}

#[test]
fn a_full_buffer_counts_overruns_and_keeps_what_it_holds() {
    on_every_rig(|rig| {
        for len in [64, 4096, 5056] {
            let (room, before) = (RX_BUFFER_BYTES / len, rig.overruns);
            let frames: Vec<_> = (0..room + 3).map(|_| rig.dice.bytes(len)).collect();
            frames.iter().for_each(|frame| rig.source.send(frame.clone()));
            rig.finish();
            rig.transmit(&frames[0], 14, TRANSMIT::LOOP_BACK::SET);
            rig.finish();
            assert_eq!((rig.overruns - before, rig.discards), (4, 0));
            frames[..room].iter().for_each(|frame| rig.expect(frame, false));
            rig.expect_no_frame();
        }
    });
}

#[test]
fn a_flood_of_the_shortest_frames_is_kept_or_counted() {
    on_every_rig(|rig| {
        let frames: Vec<_> = (0..700).map(|_| rig.dice.bytes(14)).collect();
        frames.iter().for_each(|frame| rig.source.send(frame.clone()));
        rig.finish();
        let mut rest = frames.iter();
        for _ in rig.overruns..700 {
            rig.wait_for_frame();
            let head = rig.peek().unwrap().head;
            assert!(rest.any(|frame| *frame == head));
            rig.release();
        }
        rig.expect_no_frame();
        assert!((1..=700 - 512).contains(&rig.overruns), "{}", rig.overruns);
    });
}

#[test]
fn frames_that_begin_before_the_firmware_is_ready_are_dropped_uncounted() {
    on_every_rig(|rig| {
        rig.design.drive("accept_frames", false);
        rig.source.send(vec![1; 5]);
        rig.source.send(vec![2; 8000]);
        rig.run(60);
        rig.design.drive("accept_frames", true);
        rig.expect_health();
        assert_eq!((rig.discards, rig.overruns), (0, 0));
    });
}

#[test]
fn no_frame_is_offered_while_too_much_work_is_queued() {
    on_every_rig(|rig| {
        (0..40).for_each(|_| rig.source.send(vec![7; 100]));
        rig.finish();
        rig.design.drive("bus_master", false);
        let mut handled = 0;
        while rig.load(FRAME_ADDRESS) != 0 {
            rig.place(10, 50);
            rig.publish(&[0; 32]);
            rig.release();
            handled += 1;
            rig.run(60);
            assert!(!rig.design.is("stalled"));
        }
        assert!((4..40).contains(&handled) && !rig.has_event(EVENTS::FRAME::SET));
        rig.design.drive("bus_master", true);
        rig.finish();
        assert!(rig.has_event(EVENTS::FRAME::SET));
    });
}
