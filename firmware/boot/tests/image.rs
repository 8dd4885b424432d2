//! Images that were damaged or tampered with.

use uenic_boot::make::{self, Options, SigningKey};
use uenic_boot::{Image, KeyRole, Otp, Policy};
use uenic_firmware_iface::image::{Refusal, Version, tag};
use zerocopy::IntoBytes;

fn key() -> SigningKey {
    SigningKey::from_bytes(&[1; 32])
}

fn unsigned(security_counter: u32) -> Result<Vec<u8>, Refusal> {
    let program = make::native_program(Version::new(1, 2, 3));
    make::image(program.as_bytes(), &Options { security_counter, ..Options::default() })
}

fn signed() -> Vec<u8> {
    make::sign(&unsigned(4).unwrap(), &key(), None).unwrap()
}

fn admit(image: &[u8], is_locked: bool) -> Result<Option<KeyRole>, Refusal> {
    let mut otp = Otp(make::factory_otp(make::SIMULATOR_BOARD));
    if is_locked {
        assert!(otp.enrol(KeyRole::First, &make::public_key(&key())));
        otp.lock();
    }
    Policy { otp, memory_bytes: 256 << 10 }.admit(&Image::parse(image)?)
}

#[test]
fn every_changed_byte_and_every_cut_is_refused() {
    for (image, is_locked) in [(unsigned(4).unwrap(), false), (signed(), false), (signed(), true)] {
        assert_eq!(admit(&image, is_locked), Ok(is_locked.then_some(KeyRole::First)));
        for offset in 0..image.len() {
            assert!(admit(&image[..offset], is_locked).is_err(), "cut at {offset}");
            for flip in [0x01, 0x20, 0x80, 0xFF] {
                // As in a slot, where more follows.
                let mut changed = [&image[..], &[0xFF; 70_000]].concat();
                changed[offset] ^= flip;
                assert!(admit(&changed, is_locked).is_err(), "{flip:#x} at {offset}");
            }
        }
    }
}

#[test]
fn an_entry_outside_the_signature_cannot_speak_for_the_image() {
    let image = signed();
    let area = image.len() - (4 + 36 + 36 + 48 + 68);
    assert_eq!(image[area..][..2], tag::UNPROTECTED_AREA.to_le_bytes());
    for tag in [tag::SECURITY_COUNTER, tag::BOARD, tag::NEXT_KEY, tag::SHA256] {
        let mut longer = [&image[..], &tag.to_le_bytes(), &[4, 0, 9, 0, 0, 0]].concat();
        longer[area + 2] += 8;
        assert_eq!(admit(&longer, true), Err(Refusal::Malformed));
    }
}

#[test]
fn signing_keeps_the_hash_and_replaces_a_signature() {
    let unsigned = unsigned(4).unwrap();
    let other = make::sign(&unsigned, &SigningKey::from_bytes(&[2; 32]), None).unwrap();
    assert_eq!(Image::parse(&other).unwrap().sha256, Image::parse(&unsigned).unwrap().sha256);
    assert_eq!(make::sign(&other, &key(), None), Ok(signed()));
}

#[test]
fn a_counter_that_would_reach_the_bit_that_retires_a_key_is_refused() {
    assert!(unsigned(Otp::MAX_COUNTER).is_ok());
    assert_eq!(unsigned(Otp::MAX_COUNTER + 1), Err(Refusal::CounterTooHigh));
}
