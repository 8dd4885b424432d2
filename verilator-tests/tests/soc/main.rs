//! Benches for the blocks around the core.

mod flash;
