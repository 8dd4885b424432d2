//! The fuzz targets, which `cargo xtask fuzz` runs under libFuzzer.
//!
//! Each module has `seeds`, which our own code generates, and `run`, which panics if the product
//! breaks a promise. `run` returns whether the input got past the outer checks and did real work.
//! So the tests can tell when a change of format has left a target fuzzing only a refusal.

pub mod broker;
#[cfg(feature = "command")]
pub mod captures;
pub mod card;
pub mod firmware;
#[cfg(feature = "command")]
mod flash;
mod frames;
mod host;
#[cfg(feature = "command")]
pub mod images;
mod input;
mod json;
pub mod packets;
#[cfg(test)]
mod tests;
#[cfg(feature = "command")]
pub mod text;

use std::path::PathBuf;
use std::{env, fs};

/// Writes the seeds to the folder that `UENIC_FUZZ_SEEDS` names, if it is set.
pub fn sow(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(folder) = env::var_os("UENIC_FUZZ_SEEDS").map(PathBuf::from) else { return };
    for (number, seed) in seeds().iter().enumerate() {
        let path = folder.join(format!("seed-{number}"));
        fs::write(&path, seed).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}
