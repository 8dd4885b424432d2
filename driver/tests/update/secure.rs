//! Locked cards.

use std::time::Duration;

use uenic::update::{Activation, Choice, Key, Refusal, SecureBoot, Slot};
use uenic_boot::{KeyRole, Otp, make};

use crate::rig::{Rig, Rom, assert_fails, image, key, public, signed};

on_both_roms![
    the_rom_itself_refuses_unsigned_foreign_and_downgraded_images,
    the_counter_rises_only_on_confirmation,
    the_spare_key_replaces_the_first_on_confirmation,
    a_confirmed_image_enrols_the_spare_key,
    a_card_with_no_raise_left_still_updates_and_replaces_its_key,
];

fn secure_boot(rig: &Rig) -> SecureBoot {
    rig.card().firmware().unwrap().secure_boot
}

fn with_next_key(image: &[u8], by: u8, next: u8) -> Vec<u8> {
    make::sign(image, &key(by), Some(&public(next))).unwrap()
}

fn the_rom_itself_refuses_unsigned_foreign_and_downgraded_images(rom: Rom) {
    let rig = Rig::locked(rom, None);
    // It names the right key, but has another's signature.
    let (right, wrong) = (signed(3, 2, 1), signed(3, 2, 9));
    let forged = [&right[..right.len() - 64], &wrong[wrong.len() - 64..]].concat();
    for (image, refusal) in [
        (image(3), Refusal::Unsigned),
        (wrong, Refusal::UnknownKey),
        (forged, Refusal::BadSignature),
        (signed(3, 1, 1), Refusal::Downgraded),
    ] {
        rig.assert_refuses(&image, refusal);
        assert_eq!(rig.smuggle(Slot::A, &image), Some(refusal));
        assert_eq!(rig.running(), (Slot::B, 2));
    }
    assert_eq!(rig.smuggle(Slot::A, &right), None);
    assert_eq!(rig.running(), (Slot::A, 3));

    // A confirmation is no excuse: the hash that it names does not cover the signature.
    let unsigned = crate::rig::image_of(crate::rig::header(2), 4500, 2);
    assert_eq!(rig.smuggle(Slot::B, &unsigned), Some(Refusal::Unsigned));
    assert_eq!(rig.running().0, Slot::Recovery);
    rig.update(&right).unwrap();
}

fn the_counter_rises_only_on_confirmation(rom: Rom) {
    let rig = Rig::locked(rom, None);
    rig.flash(&signed(3, 7, 1)).unwrap();
    rig.card().activate(&Activation::default().deadline(Duration::from_secs(1))).unwrap();
    rig.fabric.run_for(Duration::from_secs(2));
    assert_eq!((rig.running(), secure_boot(&rig).counter), ((Slot::B, 2), 2));

    rig.activate().unwrap();
    let confirmation = rig.card().confirm().unwrap();
    assert_eq!((confirmation.before.counter, confirmation.after.counter), (2, 7));
    assert_eq!(confirmation.after.raises_left, 28);
    assert_fails(rig.card().roll_back(false), "it is a downgrade");
    assert_eq!(rig.card().firmware().unwrap().faults(), [""; 0]);

    rig.update(&signed(4, 7, 1)).unwrap();
    assert_eq!(rig.card().roll_back(false).unwrap().version.major, 3);
    assert_eq!(secure_boot(&rig).raises_left, 28);
}

fn the_spare_key_replaces_the_first_on_confirmation(rom: Rom) {
    let rig = Rig::locked(rom, Some(2));
    rig.flash(&signed(3, 2, 2)).unwrap();
    rig.activate().unwrap();
    assert_eq!(rig.card().roll_back(false).unwrap().version.major, 2);
    assert!(!secure_boot(&rig).is_key_retired);

    rig.update(&signed(3, 2, 2)).unwrap();
    rig.assert_refuses(&signed(4, 9, 1), Refusal::RetiredKey);
    assert_eq!(rig.smuggle(Slot::B, &signed(4, 9, 1)), Some(Refusal::RetiredKey));
    rig.update(&signed(4, 9, 2)).unwrap();
}

fn a_confirmed_image_enrols_the_spare_key(rom: Rom) {
    let rig = Rig::locked(rom, None);
    rig.flash(&with_next_key(&signed(3, 2, 1), 1, 2)).unwrap();
    rig.activate().unwrap();
    assert_eq!(secure_boot(&rig).spare, None);

    // The ROM alone can store it, and an application is not rebooted for that.
    assert!(rig.fabric.open(0).unwrap().manager().confirm().unwrap().is_spare_due);
    assert_fails(rig.flash(&signed(4, 2, 2)), "only when it next boots");
    let confirmation = rig.card().confirm().unwrap();
    assert_eq!(confirmation.after.spare, Some(public(2).digest()));
    assert_eq!(confirmation.running.choice, Choice::Confirmed);

    rig.update(&with_next_key(&signed(4, 2, 2), 2, 3)).unwrap();
    rig.power_cycle();
    let card = secure_boot(&rig);
    assert_eq!((card.spare, card.is_key_retired), (Some(public(2).digest()), true));
}

fn a_card_with_no_raise_left_still_updates_and_replaces_its_key(rom: Rom) {
    let rig = Rig::locked(rom, Some(2));
    let mut otp = Otp(rig.fabric.otp(0));
    (3..=30).for_each(|counter| otp.confirm(counter, KeyRole::First));
    rig.fabric.overwrite_otp(0, otp.0);
    rig.update(&signed(3, 40, 1)).unwrap();
    rig.update(&signed(4, 50, 2)).unwrap();
    rig.power_cycle();
    let card = secure_boot(&rig);
    assert_eq!((card.counter, card.raises_left, card.is_key_retired), (40, 0, true));
    assert_eq!(rig.running().1, 4);
}

#[test]
fn an_unlocked_card_burns_nothing_and_takes_any_counter() {
    let rig = Rig::new(Rom::Native);
    let factory = rig.fabric.otp(0);
    rig.update(&with_next_key(&signed(2, 9, 1), 1, 2)).unwrap();
    rig.power_cycle();
    rig.update(&image(3)).unwrap();
    assert_eq!(rig.fabric.otp(0), factory);
}

#[test]
fn a_lock_that_would_reject_the_running_image_is_refused() {
    let rig = Rig::new(Rom::Native);
    let factory = rig.fabric.otp(0);
    let lock = |key: Key, spare: Option<Key>| rig.card().lock(&key, spare.as_ref());
    assert_fails(lock(public(1), None), "which is unsigned");
    rig.flash(&signed(2, 0, 1)).unwrap();
    rig.activate().unwrap();
    assert_fails(lock(public(1), None), "is on trial");
    rig.card().confirm().unwrap();
    assert_fails(lock(public(2), Some(public(1))), "signed with another key");
    assert_fails(lock(public(1), Some(public(1))), "the same key");
    assert_fails(lock(public(1), Some(Key([0; 32]))), "no valid Ed25519 key");
    rig.card().activate(&Activation::default().slot(Slot::Recovery)).unwrap();
    assert_fails(lock(public(1), None), "not an intact, confirmed image");
    assert_eq!(rig.fabric.otp(0), factory);

    rig.activate().unwrap();
    assert_eq!(lock(public(1), None).unwrap(), lock(public(1), None).unwrap());
    assert_fails(lock(public(2), None), "locked already");
    assert_fails(lock(public(1), Some(public(2))), "locked already");
}

#[test]
fn a_lock_that_was_cut_short_can_be_repeated_with_the_same_keys_only() {
    let rig = Rig::locked(Rom::Native, Some(2));
    let whole = rig.fabric.otp(0);
    for written in 2..=35 {
        let mut words = [0; 64];
        words[..written].copy_from_slice(&whole[..written]);
        words[1] = 0;
        rig.fabric.overwrite_otp(0, words);
        rig.power_cycle();
        if written > 18 {
            assert_fails(rig.card().lock(&public(1), Some(&public(3))), "an unfinished lock");
        }
        if written >= 34 {
            assert_fails(rig.card().lock(&public(1), None), "has stored the spare key");
        }
        rig.card().lock(&public(1), Some(&public(2))).unwrap();
        assert_eq!(rig.fabric.otp(0), whole);
    }
}
