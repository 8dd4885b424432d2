//! A sender and a receiver, joined by a scripted network in virtual time.

mod hostile;
mod life;
mod loss;
mod ordered;
mod pair;
mod path_mtu;
mod quiesce;
mod restart;
mod storage;
mod tuning;
mod usual;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and no files left behind.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(4793), failure_persistence: None, ..Config::default() }
}
