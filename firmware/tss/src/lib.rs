//! Ultra Ethernet's transport security (TSS), as the simulated card and the fallback do it.
//!
//! It belongs to the datapath. The host gives [`Domains`] a job's keys, and the firmware knows only
//! the domain's number: it asks for a frame to be sent in one, and is told which one a frame came in.
//!
//! This crate is a part of `uenic` and no stable API: any release may change it.
#![forbid(unsafe_code)]

mod cipher;
mod domains;
mod keys;
mod senders;

pub use cipher::{Derived, Label, PacketKey, Source};
pub use domains::{DOMAINS, Domains, Full, LEASED_COUNTS, Sealer};
pub use keys::{KEY_BYTES, Key, KeySet};
