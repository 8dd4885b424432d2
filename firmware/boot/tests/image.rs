//! Images that were damaged or tampered with.

use sha2::{Digest, Sha256};
use uenic_boot::make::{self, Options, SigningKey};
use uenic_boot::{Image, KeyRole, Otp, Policy};
use uenic_firmware_iface::image::{IMAGE_MAGIC, ImageHeader, Refusal, Version, tag};
use zerocopy::{FromZeros, IntoBytes};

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

/// What `imgtool sign --pad-header --version 7` makes of any file, given no key.
fn wrapped(content: &[u8], security_counter: Option<u8>) -> Vec<u8> {
    let protected = security_counter.map(|n| vec![0x08, 0x69, 12, 0, 0x50, 0, 4, 0, n, 0, 0, 0]);
    let protected = protected.unwrap_or_default();
    let header = ImageHeader {
        magic: IMAGE_MAGIC.into(),
        header_bytes: 64.into(),
        protected_bytes: (protected.len() as u16).into(),
        program_bytes: (content.len() as u32).into(),
        version: Version::new(7, 0, 0).into(),
        ..FromZeros::new_zeroed()
    };
    let hashed = [header.as_bytes(), &[0xFF; 32], content, &protected].concat();
    [&hashed[..], &[0x07, 0x69, 40, 0, 0x10, 0, 32, 0], &Sha256::digest(&hashed)].concat()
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
    let wrapper = make::sign(&wrapped(&unsigned(4).unwrap(), None), &key(), None).unwrap();
    for (image, is_locked) in
        [(unsigned(4).unwrap(), false), (signed(), false), (signed(), true), (wrapper, true)]
    {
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

#[test]
fn a_wrapped_image_gives_its_program_and_the_entries_that_its_wrapper_lacks() {
    let program = make::native_program(Version::new(1, 2, 3));
    let options = Options { security_counter: 4, board: Some(9), version: None };
    let (inner, next) = (make::image(program.as_bytes(), &options), make::public_key(&key()));
    let inner = make::sign(&inner.unwrap(), &SigningKey::from_bytes(&[2; 32]), Some(&next));
    for (stated, counter) in [(None, 4), (Some(0), 0), (Some(6), 6)] {
        let bytes = wrapped(inner.as_ref().unwrap(), stated);
        let image = Image::parse(&bytes).unwrap();
        assert_eq!(image.program, program.as_bytes());
        assert!(bytes[image.program_offset..].starts_with(image.program));
        assert_eq!((image.version.major, image.security_counter), (7, counter));
        assert_eq!((image.board, image.next_key), (9, Some(next)));
    }
}

#[test]
fn a_wrapper_gains_nothing_from_the_signature_inside_and_hides_no_damage() {
    let mut inner = signed();
    assert_eq!(admit(&wrapped(&inner, Some(9)), true), Err(Refusal::Unsigned));
    assert_eq!(admit(&wrapped(&wrapped(&inner, None), None), false), Err(Refusal::NotAProgram));
    assert_eq!(admit(&wrapped(&inner[..100], None), false), Err(Refusal::Truncated));
    inner[40] ^= 1;
    assert_eq!(admit(&wrapped(&inner, None), false), Err(Refusal::Corrupt));
}
