//! libFuzzer's way into [`uenic_fuzz::packets`].
#![no_main]

use uenic_fuzz::{packets, sow};

libfuzzer_sys::fuzz_target!(init: sow(packets::seeds), |bytes: &[u8]| {
    packets::run(bytes);
});
