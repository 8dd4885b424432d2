//! A second implementation of Ultra Ethernet, on plain sockets, against the UDP fallback.
//!
//! It shares no code with the transport. It is strict about all that it is sent, and takes every
//! liberty that the protocol gives a peer.

mod bench;
mod closing;
mod control;
mod initiator;
#[path = "../loopback/mod.rs"]
mod loopback;
mod opening;
mod receiving;
mod sending;
mod target;
mod wire;
