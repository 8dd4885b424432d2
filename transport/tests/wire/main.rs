//! The codecs against known answers, bytes laid out by hand from UET's tables, and properties.

mod ipv6;
mod known_answers;
mod net;
mod pds;
mod psn;
mod ses;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and no files left behind.
fn seeded() -> Config {
    Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(4793),
        failure_persistence: None,
        ..Config::default()
    }
}

fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// What `emit` writes into a dirty buffer. It must touch nothing past the size that it returns.
fn emitted(emit: impl FnOnce(&mut [u8]) -> usize) -> Vec<u8> {
    const DIRT: u8 = 0xA5;
    let mut buffer = [DIRT; 128];
    let size = emit(&mut buffer);
    assert!(buffer[size..].iter().all(|&byte| byte == DIRT));
    buffer[..size].to_vec()
}

/// `bytes`, with `noise` in the bits that are set in the hexadecimal `mask`.
fn scribbled(bytes: &[u8], mask: &str, noise: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (at, mask) in hex(mask).into_iter().enumerate() {
        bytes[at] ^= mask & noise[at];
    }
    bytes
}
