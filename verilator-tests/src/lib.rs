//! The card's RTL in Verilator. `cargo xtask test rtl` sets up the tools and runs the tests.
//!
//! A bench holds a [`Design`] and the [`bus`] models on its ports. On each cycle it has the models
//! `drive` the inputs, [settles](Design::settle) the design, has the models `sample` the outputs,
//! and [ticks](Design::tick). A failing test prints its [`seed`] and leaves a waveform.
//! The `card` module does all that for the whole card, inside a `uenic::sim::Fabric`.

pub mod bus;
#[cfg(feature = "card")]
pub mod card;
mod design;

pub use design::{Design, Port, Snapshot};

/// The seed of a test's random choices: `UENIC_TEST_SEED`, or 1.
pub fn seed() -> u64 {
    let parse = |seed: String| seed.parse().expect("UENIC_TEST_SEED must be a number");
    std::env::var("UENIC_TEST_SEED").map_or(1, parse)
}
