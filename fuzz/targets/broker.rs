//! libFuzzer's way into [`uenic_fuzz::broker`].
#![no_main]

use uenic_fuzz::{broker, sow};

libfuzzer_sys::fuzz_target!(init: sow(broker::seeds), |bytes: &[u8]| {
    broker::run(bytes);
});
