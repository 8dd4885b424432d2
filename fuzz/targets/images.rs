//! libFuzzer's way into [`uenic_fuzz::images`].
#![no_main]

use uenic_fuzz::{images, sow};

libfuzzer_sys::fuzz_target!(init: sow(images::seeds), |bytes: &[u8]| {
    images::run(bytes);
});
