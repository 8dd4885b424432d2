//! libFuzzer's way into [`uenic_fuzz::firmware`].
#![no_main]

use uenic_fuzz::{firmware, sow};

libfuzzer_sys::fuzz_target!(init: sow(firmware::seeds), |bytes: &[u8]| {
    firmware::run(bytes);
});
