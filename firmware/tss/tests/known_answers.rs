//! The published answers of Ultra Ethernet's reference provider, and a packet worked out from them.

use uenic_firmware::wire::tss::Header;
use uenic_tss::{Derived, Key, Label, PacketKey, Source};

const EPOCH: u16 = 0x1DC0;
const REKEY: u32 = 0x74E5;
const IPV4: &str = "192.168.42.1";
const IPV6: &str = "2001:cb0::fc0:0:0:abc";
/// That mode differs only in its label, and in having no rekeying.
const SERVER: Label = Label(*b"U2");

fn hex(digits: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn domain_key() -> Key {
    let bytes = hex("34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca");
    Key::new(&bytes.try_into().unwrap())
}

fn source(ip: &str) -> Source {
    Source { ip: ip.parse().unwrap(), port_block: None, identifier: None }
}

#[test]
fn each_derived_key_and_mask_is_the_known_one() {
    for (label, ip, rekey, key, iv_mask) in [
        (
            Label::CLUSTER,
            IPV4,
            REKEY,
            "151b4ddb30112971ddeff3213000ee74d8f18aac2135601f1e5215e505fed449",
            "a7c6992c26b0bd5dd5c20e0c",
        ),
        (
            Label::CLUSTER,
            IPV6,
            REKEY,
            "55d1ee8647bd53fad0e5325795af18e7559b7d42a895edf70f9c170341e8f767",
            "9c96a5752fb5669ccd5ded3f",
        ),
        (
            SERVER,
            IPV4,
            0,
            "245e67ab286218530edd53c26ea9ec33c96b35192d0a0eb54d08be281c5d304b",
            "02d5ee33684201990e1629e0",
        ),
        (
            SERVER,
            IPV6,
            0,
            "b59002ad3e6a9ae5864878730070f8916e43e5011acaa4be3504256185f24d97",
            "209a3d29581028fb0da2749e",
        ),
    ] {
        let derived = Derived::new(&domain_key(), label, &source(ip), EPOCH, rekey);
        assert_eq!(derived.key.expose()[..], hex(key), "{label:?} {ip}");
        assert_eq!(derived.iv_mask[..], hex(iv_mask), "{label:?} {ip}");
    }
}

#[test]
fn the_worked_packet_has_the_known_iv_ciphertext_and_tag() {
    let (header_bytes, plain) = (hex("080000011dc074e500000023"), hex("380000000000002a02000007"));
    let (header, _) = Header::parse(&header_bytes).unwrap();
    assert_eq!((header.domain, header.epoch(), header.counter()), (1, EPOCH, 0x74E5_0000_0023));
    let mut emitted = [0; 12];
    header.emit(&mut emitted);
    assert_eq!(emitted[..], header_bytes);

    let key = PacketKey::new(&domain_key(), &source(IPV4), &header);
    assert_eq!(key.iv(&header)[..], hex("676eb32d3b70c9b8d5c20e2f"));
    let (clear, mut body) =
        (hex("c0a82a01c0a82a02beef0000080000011dc074e500000023"), plain.clone());
    let icv = key.encrypt(&header, &clear, &mut body);
    assert_eq!(body, hex("6c2cfdb398050434ccd77b42"));
    assert_eq!(icv[..], hex("cb90609391c8fa5fc1e2e062f36a360d"));

    body.extend(icv);
    assert!(key.decrypt(&header, &clear, &mut body));
    assert_eq!(body[..plain.len()], plain);
}

#[test]
fn a_source_identifier_stands_in_for_an_ipv4_address() {
    let (header, _) = Header::parse(&hex("0c000001c0a82a011dc074e500000023")).unwrap();
    let elsewhere = Source { identifier: header.source, ..source("10.0.0.1") };
    let iv = PacketKey::new(&domain_key(), &elsewhere, &header).iv(&header);
    assert_eq!(iv[..], hex("676eb32d3b70c9b8d5c20e2f"));
}
