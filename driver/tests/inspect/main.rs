//! Looking into a running device and tuning it: on cards with offload on and off, and over UDP.
#![cfg(feature = "sim")]

mod image;
mod network;
mod pair;
mod parameters;
mod port;
mod tables;
mod taps;
