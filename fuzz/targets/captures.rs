//! libFuzzer's way into [`uenic_fuzz::captures`].
#![no_main]

use uenic_fuzz::{captures, sow};

libfuzzer_sys::fuzz_target!(init: sow(captures::seeds), |bytes: &[u8]| {
    captures::run(bytes);
});
