//! What the card's programs stand on: start-up, crashes, peripherals, and the firmware's main loop.
#![no_std]

mod arena;
mod backtrace;
mod copy;
pub mod crash;
mod datapath;
mod frames;
pub mod peripherals;
pub mod run;
pub mod start;
