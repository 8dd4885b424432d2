//! libFuzzer's way into [`uenic_fuzz::text`].
#![no_main]

use uenic_fuzz::{sow, text};

libfuzzer_sys::fuzz_target!(init: sow(text::seeds), |bytes: &[u8]| {
    text::run(bytes);
});
