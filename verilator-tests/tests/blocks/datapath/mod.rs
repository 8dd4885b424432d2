//! The datapath, with a test in the core's place. Each file benches the blocks that it names.

mod commands;
mod dma;
mod fences;
mod flush;
mod host;
mod mixed;
mod receive;
mod rig;
mod speed;
mod transmit;

use rig::Rig;

const WIDTHS: [usize; 3] = [64, 128, 512];

/// Runs a test at each width, with no stalls and with stalls on every port.
fn on_every_rig(test: impl Fn(&mut Rig)) {
    for bits in WIDTHS {
        for stall_percent in [0, 35] {
            test(&mut Rig::new(bits, stall_percent));
        }
    }
}
