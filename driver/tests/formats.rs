//! The addresses and keys that programs pass each other or keep. Never change a sample here.

use uenic::{Address, JobKeys, RemoteKey};

#[rustfmt::skip]
const ADDRESSES: [(&str, [u8; 32]); 2] = [
    ("192.0.2.7:4793/3/9/305419896", [
        1, 0, 0, 0, 0, 0, 0x12, 0xB9,
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 192, 0, 2, 7,
        0, 3, 0, 9, 0x12, 0x34, 0x56, 0x78,
    ]),
    ("[2001:db8::7]:16384/4095/15/0/absolute", [
        1, 1, 0, 0, 0, 0, 0x40, 0x00,
        0x20, 0x01, 0x0D, 0xB8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7,
        0x0F, 0xFF, 0, 15, 0, 0, 0, 0,
    ]),
];

#[test]
fn an_address_keeps_its_text_and_its_bytes() {
    for (text, bytes) in ADDRESSES {
        assert_eq!(text.parse::<Address>().unwrap().to_bytes(), bytes);
        assert_eq!(Address::from_bytes(&bytes).unwrap().to_string(), text);
    }
}

#[test]
fn an_address_of_a_newer_format_is_refused_by_its_number() {
    let mut bytes = ADDRESSES[0].1;
    bytes[0] = 2;
    let error = Address::from_bytes(&bytes).unwrap_err().to_string();
    assert!(error.contains("in format 2, but this release reads format 1"), "{error}");
}

#[test]
fn a_remote_key_keeps_its_text_and_its_bytes() {
    let (text, bytes) = ("0x8000000012345678", [0x80, 0, 0, 0, 0x12, 0x34, 0x56, 0x78]);
    assert_eq!(text.parse::<RemoteKey>().unwrap().to_bytes(), bytes);
    assert_eq!(RemoteKey::from_bytes(bytes).to_string(), text);
}

#[test]
fn a_key_file_of_version_1_reads_the_same_with_or_without_its_version() {
    let keys = JobKeys::parse(include_str!("samples/job-keys-1.txt")).unwrap();
    let (old, new) = ("5a".repeat(32), "c3".repeat(32));
    let sending = |key| JobKeys::parse(format!("key0={old}\nkey1={new}\nsend={key}")).unwrap();
    assert_eq!(keys, sending(1));
    assert_ne!(keys, sending(0));
}

#[test]
fn a_newer_key_file_is_refused_by_its_version_whatever_else_it_holds() {
    let error = JobKeys::parse("cipher=other\nVersion = 2\n").unwrap_err().to_string();
    assert!(error.contains("has version 2, and this uenic reads version 1"), "{error}");
}
