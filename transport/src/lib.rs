//! Ultra Ethernet's packet delivery sublayer (PDS), its semantic sublayer (SES), and
//! Scalable Reliable Datagrams (SRD) on the same engine.
//!
//! A [`Sender`](sender::Sender) is the initiator of delivery contexts, and a
//! [`Receiver`](receiver::Receiver) their target. They only decide. They have no heap, clock or
//! I/O: `handle_*` takes input, output goes through a trait that the caller implements, `now` is an
//! argument, and tables come from the caller's [`storage`].
//!
//! A card's core has a few hundred instructions for each packet. So the usual case of each step is
//! written out flat, and forced inline; whatever else can happen is in functions of its own.
//!
//! This crate is a part of `uenic` and no stable API: any release may change it.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

pub mod atomic;
mod config;
pub mod congestion;
mod float;
mod operation;
mod psn;
pub mod receiver;
pub mod sender;
mod service;
pub mod storage;
mod time;
pub mod trace;
mod window;
pub mod wire;

pub use config::{PACKET_LIFETIME_NS, Settings, Tuning};
pub use operation::{Action, Mode, Operation, Verb};
pub use psn::Psn;
pub use service::{Mailbox, Marks, Service};
pub use time::Instant;

/// Set in a target's ids for its contexts, which keeps them apart from the initiator's on the same host.
const TARGET_ID_FLAG: u16 = 0x8000;

/// A key for an [`Index`](storage::Index), from a context and a number that counts up within it.
#[inline]
fn sequence_key<T>(context: storage::Id<T>, number: u32) -> u32 {
    number.wrapping_add(u32::from(context.number()) << 16)
}
