//! Benches for the blocks around the core. The core and the card's life are in tests/card.

mod bar_port;
mod flash;
mod system;
