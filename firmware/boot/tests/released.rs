//! Images as the first release made them, which every later release must read the same way.
//!
//! Key `n` is the Ed25519 key whose 32 secret bytes are all `n`.

use uenic_boot::make::{self, SigningKey};
use uenic_boot::{Image, Key};

const UNSIGNED: &[u8] = include_bytes!("image-1/unsigned.img");
/// The same, signed by key 1, with key 2 as the next.
const SIGNED: &[u8] = include_bytes!("image-1/signed.img");

fn key(number: u8) -> Key {
    make::public_key(&SigningKey::from_bytes(&[number; 32]))
}

#[test]
fn both_give_their_program_and_all_that_they_say_of_it() {
    for (bytes, hash_start) in [(UNSIGNED, 0xFC9F_5615_1FC6_F4A0), (SIGNED, 0x074F_2B1F_D4E6_5C86)]
    {
        let image = Image::parse(bytes).unwrap();
        assert_eq!(image.sha256[..8], u64::to_be_bytes(hash_start), "the samples never change");
        assert_eq!((image.bytes, &image.program[32..]), (bytes, &b"frozen sample"[..]));
        assert_eq!(image.version.to_string(), "1.2.3+4");
        assert_eq!((image.security_counter, image.board, image.interface), (2, 1, 1 << 16));
    }
}

#[test]
fn the_signature_holds_and_names_the_next_key() {
    let image = Image::parse(SIGNED).unwrap();
    assert!(image.is_signed_by(&key(1)) && !image.is_signed_by(&key(2)));
    assert_eq!(image.signature.unwrap().key_digest, key(1).digest());
    assert_eq!(image.next_key, Some(key(2)));
}

#[test]
fn the_unsigned_one_can_still_be_signed_under_its_hash() {
    let signed = make::sign(UNSIGNED, &SigningKey::from_bytes(&[3; 32]), None).unwrap();
    assert_eq!(Image::parse(&signed).unwrap().sha256, Image::parse(UNSIGNED).unwrap().sha256);
}
