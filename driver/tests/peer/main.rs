//! A second implementation of Ultra Ethernet, on plain sockets, against the UDP fallback.
//!
//! It shares no code with the transport. It is strict about all that it is sent, and takes every
//! liberty that the protocol gives a peer.

mod accessing;
mod bench;
mod control;
mod deferring;
mod initiator;
#[path = "../loopback/mod.rs"]
mod loopback;
mod memory;
mod opening;
mod ordered;
mod reading;
mod receiving;
mod sending;
mod stateless;
mod tables;
mod tagged;
mod target;
mod wire;
