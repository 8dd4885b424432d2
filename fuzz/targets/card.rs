//! libFuzzer's way into [`uenic_fuzz::card`].
#![no_main]

use uenic_fuzz::{card, sow};

libfuzzer_sys::fuzz_target!(init: sow(card::seeds), |bytes: &[u8]| {
    card::run(bytes);
});
