//! Ultra Ethernet's packet delivery sublayer (PDS), the sends of its semantic sublayer (SES), and
//! Scalable Reliable Datagrams (SRD) on the same engine.
//!
//! This crate only decides. It has no heap, clock or I/O: `handle_*` takes input, `poll_*` gives
//! output, `now` is an argument, and tables come from the caller's [`storage`].
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

mod psn;
pub mod storage;
mod time;
pub mod trace;
pub mod wire;

pub use psn::Psn;
pub use time::Instant;
