//! Bad images, rival flashes and cards that vanish.

use std::ops::ControlFlow;

use uenic::manage::Manager;
use uenic::update::{Activation, Refusal, Slot};
use uenic::{Error, Result};
use uenic_boot::layout::{SLOT_BYTES, slot_offset};
use uenic_firmware_iface::image::ProgramHeader;

use crate::rig::{FACTORY, Rig, Rom, assert_fails, header, image, image_of, noise, public, signed};

on_both_roms![a_bad_image_is_refused_before_anything_is_erased_and_by_the_rom_too];

fn changed(mut image: Vec<u8>, offset: usize, bytes: &[u8]) -> Vec<u8> {
    image[offset..][..bytes.len()].copy_from_slice(bytes);
    image
}

fn a_bad_image_is_refused_before_anything_is_erased_and_by_the_rom_too(rom: Rom) {
    let rig = Rig::new(rom);
    let with = |header| image_of(header, 0, 0);
    let with_signature = signed(2, 0, 1);
    for (image, refusal) in [
        (vec![0xFF; 300], Refusal::Blank),
        (noise(1, 5000), Refusal::NotAnImage),
        (changed(image(2), 2000, &[0; 4]), Refusal::Corrupt),
        (changed(image(2), 8, &[4, 0]), Refusal::Malformed),
        (changed(image(2), 12, &[0xFF; 4]), Refusal::Oversized),
        (changed(image(2), 16, &[4]), Refusal::Unsupported),
        (with(ProgramHeader { board: 2.into(), ..header(2) }), Refusal::WrongBoard),
        (
            with(ProgramHeader { memory_bytes: (2 << 20).into(), ..header(2) }),
            Refusal::TooLittleMemory,
        ),
        (
            changed(with_signature.clone(), with_signature.len() - 40, &[0; 4]),
            Refusal::BadSignature,
        ),
    ] {
        rig.assert_refuses(&image, refusal);
        assert_eq!(rig.smuggle(Slot::B, &image), Some(refusal));
        assert_eq!(rig.running(), (Slot::A, FACTORY));
    }
    for len in [1, 31, 32, 2000, image(2).len() - 1] {
        rig.assert_refuses(&image(2)[..len], Refusal::Truncated);
    }
    rig.assert_refuses(&[image(2), vec![0; SLOT_BYTES]].concat(), Refusal::Oversized);
    let newer = with(ProgramHeader { interface: (2 << 16).into(), ..header(2) });
    assert_fails(rig.flash(&newer), "a newer interface");
    assert_eq!(rig.writes(), 0);
}

#[test]
fn an_image_may_fill_its_slot_and_leaves_the_others_alone() {
    let rig = Rig::new(Rom::Native);
    let largest = image_of(header(2), SLOT_BYTES - image_of(header(2), 0, 0).len(), 0);
    let mut expected = rig.fabric.flash(0);
    expected[slot_offset(Slot::B)..][..SLOT_BYTES].copy_from_slice(&largest);
    let mut seen = Vec::new();
    let watch = |progress: uenic::update::Progress| {
        seen.push(progress.done_bytes);
        ControlFlow::Continue(())
    };
    rig.card().flash(&largest, watch).unwrap();
    assert!(rig.fabric.flash(0) == expected);
    assert!(seen.into_iter().eq((0..=SLOT_BYTES).step_by(256)));
    assert_eq!(rig.activate().unwrap().version.major, 2);
}

#[test]
fn a_flash_that_is_broken_off_leaves_an_empty_slot() {
    let rig = Rig::new(Rom::Native);
    rig.flash(&image(2)).unwrap();
    let outcome = rig.card().flash(&image(3), |progress| match progress.done_bytes {
        0..1000 => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    assert_fails(outcome, "interrupted");
    let firmware = rig.card().firmware().unwrap();
    assert_eq!((firmware.slots[1].refusal, firmware.faults().len()), (Some(Refusal::Blank), 0));
}

#[test]
fn flash_that_does_not_hold_its_bits_is_found_out() {
    // A page is spoilt before it is programmed, or after it was read back.
    for offset in [2048, 256] {
        let rig = Rig::new(Rom::Native);
        let outcome = rig.card().flash(&image(2), |progress| {
            if progress.done_bytes == 1024 {
                rig.fabric.overwrite_flash(0, slot_offset(Slot::B) + offset, &[0; 8]);
            }
            ControlFlow::Continue(())
        });
        assert_fails(outcome, "does not hold what was written");
    }
}

#[test]
fn nothing_else_uses_the_flash_during_a_flash() {
    let rig = Rig::new(Rom::Native);
    let (card, mut rivals) = (rig.card(), Vec::new());
    let intrude = |progress: uenic::update::Progress| {
        if progress.done_bytes == 1024 {
            rivals.push(card.flash(&image(3), |_| ControlFlow::Continue(())).map(drop));
            rivals.push(card.activate(&Activation::default()).map(drop));
            rivals.push(card.firmware().map(drop));
            assert_eq!(card.running_image().unwrap().unwrap().slot, Slot::A);
        }
        ControlFlow::Continue(())
    };
    card.flash(&image(2), intrude).unwrap();
    assert!(matches!(
        rivals[..],
        [Err(Error::InUse { .. }), Err(Error::InUse { .. }), Err(Error::InUse { .. })]
    ));
    assert_eq!(card.activate(&Activation::default()).unwrap().version.major, 2);
}

#[test]
fn a_card_that_vanishes_in_any_step_gives_an_error_and_boots_again() {
    type Step = fn(&Manager, &[u8]) -> Result<()>;
    let steps: [(&str, Step); 6] = [
        ("flash", |card, image| card.flash(image, |_| ControlFlow::Continue(())).map(drop)),
        ("query", |card, _| card.firmware().map(drop)),
        ("activate", |card, _| card.activate(&Activation::default()).map(drop)),
        ("confirm", |card, _| card.confirm().map(drop)),
        ("rollback", |card, _| card.roll_back(false).map(drop)),
        ("lock", |card, _| card.lock(&public(1), None).map(drop)),
    ];
    let small = |major| {
        uenic_boot::make::sign(&image_of(header(major), 200, 0), &crate::rig::key(1), None).unwrap()
    };
    let (old, new) = (small(2), small(3));
    let rig = Rig::new(Rom::Native);
    rig.update(&old).unwrap();
    for (name, step) in steps {
        let (flash, otp) = (rig.fabric.flash(0), rig.fabric.otp(0));
        // The stride shares no factor with the accesses that a page takes.
        for accesses in (0..).step_by(67) {
            rig.fabric.overwrite_flash(0, 0, &flash);
            rig.fabric.overwrite_otp(0, otp);
            rig.power_cycle();
            if name == "confirm" {
                rig.activate().unwrap();
            }
            let card = rig.card();
            rig.fabric.vanish_after(0, accesses);
            let outcome = step(&card, &new);
            drop(card);
            rig.power_cycle();
            assert!([2, 3].contains(&rig.running().1), "{name} after {accesses}");
            let Err(error) = outcome else {
                assert!(accesses > 1000, "{name} after {accesses}");
                break;
            };
            assert!(error.to_string().contains("all ones"), "{name} after {accesses}: {error}");
        }
    }
    assert_eq!(rig.running(), (Slot::B, 2));
    assert!(rig.card().firmware().unwrap().secure_boot.is_locked);
}
