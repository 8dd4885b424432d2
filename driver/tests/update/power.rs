//! A power cut at every flash write and erase.

use uenic::sim::PowerCut;
use uenic::update::{Choice, ImageInfo};

use crate::rig::{Rig, Rom, image, signed};

on_both_roms![
    an_update_that_loses_power_leaves_the_old_image_or_the_new,
    so_does_one_that_raises_the_counter_and_retires_a_key,
];

/// Cuts the power at each write of an update to `new`, in each way, and returns how many writes
/// there are. It leaves the card updated.
fn cut_everywhere(rig: &Rig, new: &[u8]) -> u64 {
    let running = || rig.card().running_image().unwrap().unwrap();
    let (old_sha256, new_sha256) = (running().sha256, ImageInfo::parse(new).unwrap().sha256);
    let (flash, otp) = (rig.fabric.flash(0), rig.fabric.otp(0));
    let before = rig.writes();
    rig.update(new).unwrap();
    let (writes, final_otp) = (rig.writes() - before, rig.fabric.otp(0));

    for write in 1..=writes {
        for cut in [PowerCut::Before, PowerCut::Torn, PowerCut::After] {
            rig.fabric.overwrite_flash(0, 0, &flash);
            rig.fabric.overwrite_otp(0, otp);
            rig.power_cycle();
            rig.fabric.cut_power_at(0, write, cut);
            let error = rig.update(new).unwrap_err().to_string();
            assert!(error.contains("all ones"), "{cut:?} at write {write}: {error}");
            rig.fabric.revive(0);

            // The last write is the confirmation. A torn one may have got all its bits.
            let (survivor, is_last) = (running(), write == writes);
            let is_new = survivor.sha256 == new_sha256;
            assert!(is_new || survivor.sha256 == old_sha256, "{cut:?} at write {write}");
            assert!(
                is_new == (is_last && cut == PowerCut::After) || is_last && cut == PowerCut::Torn
            );
            assert_eq!(survivor.choice, Choice::Confirmed, "{cut:?} at write {write}");
            assert!(rig.fabric.open(0).unwrap().info().offload);
            if !is_new {
                assert_eq!(rig.fabric.otp(0), otp);
                rig.update(new).unwrap();
                rig.power_cycle();
            }
            assert_eq!((running().sha256, rig.fabric.otp(0)), (new_sha256, final_otp));
        }
    }
    writes
}

fn an_update_that_loses_power_leaves_the_old_image_or_the_new(rom: Rom) {
    let rig = Rig::seeded(rom, 1);
    // Two erases, 19 pages and a record: into a blank slot, and then over the previous image.
    assert_eq!(cut_everywhere(&rig, &image(2)), 22);
    assert_eq!(cut_everywhere(&rig, &image(3)), 22);
}

fn so_does_one_that_raises_the_counter_and_retires_a_key(rom: Rom) {
    let rig = Rig::locked(rom, Some(2));
    let small = crate::rig::image_of(crate::rig::header(3), 500, 5);
    cut_everywhere(&rig, &uenic_boot::make::sign(&small, &crate::rig::key(2), None).unwrap());
    let card = rig.card().firmware().unwrap().secure_boot;
    assert_eq!((card.counter, card.is_key_retired), (5, true));
}

#[test]
fn so_does_one_whose_confirmation_wraps_the_journal() {
    let rig = Rig::seeded(Rom::Native, 2);
    // The factory's record is number 0, and a sector holds 16.
    for record in 1..=48 {
        let new = signed(record + 1, 0, 1);
        match record % 16 {
            0 => assert_eq!(cut_everywhere(&rig, &new), 23),
            _ => rig.update(&new).unwrap(),
        }
    }
}
