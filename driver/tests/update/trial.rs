//! Flashing, trials, confirmations and rollbacks.

use std::ops::ControlFlow;
use std::time::Duration;

use uenic::Error;
use uenic::update::{Activation, BootReason, Choice, Refusal, Role, Slot};
use uenic_boot::layout::{CONFIRMATIONS_OFFSET, FLASH_BYTES, PROTECTED_BYTES, slot_offset};
use uenic_regs::param::{TRIAL_DEADLINE_OFFSET, TRIAL_DEADLINE_RESET};

use crate::rig::{FACTORY, Rig, Rom, assert_fails, image, noise};

on_both_roms![
    only_a_confirmed_image_outlasts_a_power_cut,
    a_trial_ends_at_its_deadline_and_cannot_be_confirmed_after_it,
    a_senseless_deadline_gives_the_default_one,
    a_rollback_ends_a_trial_or_returns_to_the_previous_image,
    a_damaged_image_gives_way_to_the_previous_and_then_to_recovery,
    a_blank_or_garbage_card_can_be_queried_and_flashed,
    the_recovery_image_boots_on_request_and_the_confirmed_one_after_it,
];

fn only_a_confirmed_image_outlasts_a_power_cut(rom: Rom) {
    let rig = Rig::new(rom);
    assert_eq!(rig.flash(&image(2)).unwrap().slot, Slot::B);
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::A, FACTORY));

    assert_eq!(rig.activate().unwrap().choice, Choice::Trial);
    assert_eq!(rig.running(), (Slot::B, 2));
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::A, FACTORY));
    assert_fails(rig.card().confirm(), "no image is on trial");

    rig.activate().unwrap();
    assert!(rig.card().confirm().unwrap().was_on_trial);
    assert!(!rig.card().confirm().unwrap().was_on_trial);
    rig.fabric.run_for(Duration::from_secs(200));
    assert_eq!(rig.card().firmware().unwrap().boot_reason, BootReason::Requested);
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::B, 2));
    assert_fails(rig.activate(), "there is no new image");
}

fn a_trial_ends_at_its_deadline_and_cannot_be_confirmed_after_it(rom: Rom) {
    let rig = Rig::new(rom);
    rig.flash(&image(2)).unwrap();
    rig.card().activate(&Activation::default().deadline(Duration::from_secs(3))).unwrap();
    assert_eq!(rig.card().read_register(TRIAL_DEADLINE_OFFSET).unwrap(), TRIAL_DEADLINE_RESET);
    rig.fabric.run_for(Duration::from_millis(2900));
    assert_eq!(rig.running(), (Slot::B, 2));
    rig.fabric.run_for(Duration::from_millis(200));
    assert_eq!(rig.running(), (Slot::A, FACTORY));
    assert_fails(rig.card().confirm(), "slot B was rolled back: its deadline passed");
    rig.flash(&image(3)).unwrap();
    assert_fails(rig.card().confirm(), "try the image in slot B");
}

fn a_senseless_deadline_gives_the_default_one(rom: Rom) {
    let rig = Rig::new(rom);
    rig.flash(&image(2)).unwrap();
    for deadline in [Duration::from_millis(9), Duration::from_secs(86_401), Duration::MAX] {
        let refused = rig.card().activate(&Activation::default().deadline(deadline));
        assert!(matches!(refused, Err(Error::InvalidArgument(_))));
    }
    for setting in [0, 1, u32::MAX] {
        rig.card().write_register(TRIAL_DEADLINE_OFFSET, setting, false).unwrap();
        assert_eq!(rig.activate().unwrap().trial_left.unwrap().as_secs(), 119);
        rig.card().roll_back(false).unwrap();
    }
}

fn a_rollback_ends_a_trial_or_returns_to_the_previous_image(rom: Rom) {
    let rig = Rig::new(rom);
    assert_fails(rig.card().roll_back(false), "no previous one");
    rig.update(&image(2)).unwrap();
    assert_eq!(rig.card().roll_back(false).unwrap().choice, Choice::Confirmed);
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::A, FACTORY));

    // The same bytes in the same slot are a new image again.
    rig.flash(&image(2)).unwrap();
    rig.activate().unwrap();
    assert_fails(rig.flash(&image(3)), "version 2.0.0 from slot B is on trial");
    assert_fails(rig.activate(), "is on trial");
    assert_eq!(rig.card().roll_back(false).unwrap().slot, Slot::A);
    assert_fails(rig.card().roll_back(false), "no previous one");
}

fn a_damaged_image_gives_way_to_the_previous_and_then_to_recovery(rom: Rom) {
    let rig = Rig::new(rom);
    let damage = |slot| rig.fabric.overwrite_flash(0, slot_offset(slot) + 1000, &[0; 4]);
    rig.update(&image(2)).unwrap();
    assert_eq!(rig.card().firmware().unwrap().faults(), [""; 0]);
    damage(Slot::B);
    // Slot A now has the only image that a power cut could boot.
    assert_eq!(rig.card().plan_flash(&image(3)).unwrap().slot, Slot::B);
    rig.power_cycle();
    let firmware = rig.card().firmware().unwrap();
    assert_eq!(firmware.refused_at_boot, [(Slot::B, Refusal::Corrupt)]);
    assert!(firmware.faults()[0].contains("the confirmed image in slot B cannot boot"));
    assert_eq!(firmware.running.unwrap().choice, Choice::Previous);

    rig.update(&image(3)).unwrap();
    assert_eq!(rig.running(), (Slot::B, 3));
    assert_eq!(rig.card().firmware().unwrap().slots[0].role, Some(Role::Previous));
    damage(Slot::A);
    rig.fabric.overwrite_flash(0, slot_offset(Slot::B), &image(4));
    rig.power_cycle();
    let refused = rig.card().firmware().unwrap().refused_at_boot;
    assert_eq!(refused, [(Slot::A, Refusal::Corrupt), (Slot::B, Refusal::Replaced)]);
    assert_eq!(rig.running().0, Slot::Recovery);
}

fn a_blank_or_garbage_card_can_be_queried_and_flashed(rom: Rom) {
    let fillings = [vec![0xFF; FLASH_BYTES], vec![0; FLASH_BYTES], noise(7, FLASH_BYTES)];
    for (filling, start) in fillings.iter().flat_map(|all| [(all, PROTECTED_BYTES), (all, 0)]) {
        let rig = Rig::new(rom);
        rig.fabric.overwrite_flash(0, start, &filling[start..]);
        rig.power_cycle();
        let firmware = rig.card().firmware().unwrap();
        assert!(firmware.faults().iter().any(|fault| fault.contains("no image is confirmed")));
        assert_eq!(firmware.were_settings_ignored, filling[0] != 0xFF);
        assert_eq!(
            firmware.running.map(|running| running.slot),
            (start > 0).then_some(Slot::Recovery)
        );

        rig.update(&image(2)).unwrap();
        rig.power_cycle();
        assert_eq!(rig.running(), (Slot::A, 2));
        assert!(rig.fabric.open(0).unwrap().info().offload);
    }
}

fn the_recovery_image_boots_on_request_and_the_confirmed_one_after_it(rom: Rom) {
    let rig = Rig::new(rom);
    let recovery = Activation::default().slot(Slot::Recovery);
    assert_eq!(rig.card().activate(&recovery).unwrap().choice, Choice::Recovery);
    assert_eq!(rig.card().plan_flash(&image(2)).unwrap().slot, Slot::B);
    assert_eq!(rig.activate().unwrap().choice, Choice::Confirmed);
    assert_fails(rig.card().activate(&Activation::default().slot(Slot::B)), "it is empty");
}

#[test]
fn with_the_journal_lost_an_activation_takes_the_image_just_flashed() {
    let rig = Rig::new(Rom::Native);
    rig.update(&image(2)).unwrap();
    rig.fabric.overwrite_flash(0, CONFIRMATIONS_OFFSET, &[0; 8192]);
    rig.flash(&image(3)).unwrap();
    assert_eq!(rig.activate().unwrap().version.major, 3);
    rig.power_cycle();
    rig.flash(&image(4)).unwrap();
    assert_eq!(rig.activate().unwrap().version.major, 4);
}

#[test]
fn a_confirmation_that_races_the_deadline_tells_what_came_of_it() {
    let mut outcomes = Vec::new();
    for step in 0..120 {
        let rig = Rig::new(Rom::Native);
        rig.flash(&image(2)).unwrap();
        let how = Activation::default().deadline(Duration::from_millis(100));
        let left = rig.card().activate(&how).unwrap().trial_left.unwrap();
        rig.fabric.run_for(left - Duration::from_millis(5) + step * Duration::from_micros(50));
        let outcome = rig.card().confirm();
        rig.fabric.run_for(Duration::from_secs(1));
        let expected = if outcome.is_ok() { (Slot::B, 2) } else { (Slot::A, FACTORY) };
        assert_eq!(rig.running(), expected, "step {step}: {outcome:?}");
        rig.power_cycle();
        assert_eq!(rig.running(), expected, "step {step}: {outcome:?}");
        outcomes.push(outcome.is_ok());
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_trial_that_one_application_began_is_confirmed_under_the_next() {
    let rig = Rig::new(Rom::Native);
    let device = rig.fabric.open(0).unwrap();
    let card = device.manager();
    card.flash(&image(2), |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(card.activate(&Activation::default()).unwrap().slot, Slot::B);
    device.counters().unwrap();
    drop((card, device));

    let device = rig.fabric.open(0).unwrap();
    assert!(device.manager().confirm().unwrap().was_on_trial);
    device.counters().unwrap();
}
