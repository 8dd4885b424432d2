//! A userspace driver for messages and one-sided access by Ultra Ethernet and Scalable Reliable
//! Datagrams (SRD). The same program runs on a card through VFIO, on simulated cards, and on plain
//! UDP sockets.
//!
//! Open a [`Device`], and make a [`CompletionQueue`] and an [`Endpoint`] on it. Posting a send or a
//! receive moves a [`Buffer`] to the device; its [`Completion`] gives the buffer back, also on
//! failure.
//!
//! ```
//! use std::time::Duration;
//! use uenic::{Device, EndpointConfig, Operation, Transport};
//!
//! // Or a PCI address, or `sim`. Port 0 takes any free ports.
//! let device = Device::open("udp:127.0.0.1:0")?;
//! let mut completions = device.completion_queue(64)?;
//! let config = EndpointConfig::new(Transport::Rud);
//! let mut sender = device.endpoint(&completions, &config)?;
//! let mut receiver = device.endpoint(&completions, &config)?;
//!
//! // Between processes, pass the address as text or as bytes.
//! let peer = device.address_handle(receiver.address())?;
//! receiver.receive(device.buffer(4096)?, 0)?;
//!
//! let mut batch = sender.batch();
//! let mut message = device.buffer(8)?;
//! message.copy_from_slice(b"gradient");
//! batch.send(&peer, message, 1)?;
//! drop(batch);
//!
//! let mut outstanding = 2;
//! while outstanding > 0 {
//!     for completion in completions.wait(Duration::from_secs(1))? {
//!         completion.result?;
//!         if completion.operation == Operation::Receive {
//!             assert_eq!(&completion.buffer[..], b"gradient");
//!         }
//!         outstanding -= 1;
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Request`] posts everything else: tags, inline data, and writes, reads and atomics on a peer's
//! [`Window`]. An endpoint made with [`Matching`] matches tags and keeps unexpected messages.
//!
//! # The promise
//!
//! Each operation completes exactly once. A send that succeeds was delivered once and intact.
//! Messages arrive in any order, but on [ROD](Transport::Rod) and between matching endpoints.
//! [UUD](Transport::Uud) and [RUDI](Transport::Rudi) promise less. A send whose [outcome is unknown](Failure::outcome_is_unknown) is
//! never repeated behind your back.
//!
//! If a card's firmware fails, the driver [restarts](Event::Recovered) it. Every handle stays valid,
//! and receives stay posted.
//!
//! Any object may be dropped at any time, with work in flight. The device closes when the last of
//! its objects has gone; it then lingers, for at most two seconds, while a peer may need its last
//! ACKs again.
//!
//! # Features
//!
//! `sim`, which is on by default, adds the module `sim` and the devices `sim` and `sim:DIR`. A
//! production build leaves the simulator out with `default-features = false`.
//!
//! # What later releases keep
//!
//! All that these pages show keeps working, and so do the text and the bytes of an [`Address`] and a
//! [`RemoteKey`], and key files. A type that is marked `non_exhaustive` may gain variants or fields.
//!
//! Any release may change:
//!
//! - The items that these pages leave out (`#[doc(hidden)]`). They serve the `uenic` command, the
//!   libfabric provider and the project's tests. To bind, inspect, update or share a card from a
//!   program, run that command with `--json`.
//! - The implementations of `serde`'s and `zerocopy`'s traits, and the layout of types.
//! - The wording of errors and of `Debug`, and which run a simulator's seed gives.

mod agent;
pub mod broker;
mod completion;
mod control;
mod device;
mod dma;
mod endpoint;
mod error;
mod failure;
mod fallback;
mod files;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
#[doc(hidden)]
pub mod host;
pub mod inband;
#[doc(hidden)]
pub mod inspect;
#[doc(hidden)]
pub mod manage;
mod matcher;
mod memory;
mod nic;
mod ordering;
mod pci;
#[doc(hidden)]
pub mod policy;
mod recovery;
#[cfg(test)]
mod samples;
mod security;
#[cfg(feature = "sim")]
pub mod sim;
#[doc(hidden)]
pub mod update;

pub use completion::counter::Counter;
pub use completion::queue::{CompletionQueue, Completions};
pub use completion::{Completion, Operation};
pub use device::Device;
pub use device::event::Event;
pub use device::hindrance::Hindrance;
pub use device::info::{Backend, HostCounters, Info};
pub use device::options::{MAX_JOB, Offload, Options};
pub use device::port::Port;
#[doc(hidden)]
pub use device::port::{LARGEST_PAYLOAD_MTU, PAYLOAD_MTUS};
pub use endpoint::Endpoint;
pub use endpoint::address::Address;
pub use endpoint::address_handle::AddressHandle;
pub use endpoint::atomic::{AtomicOp, Bf16, Element, ElementType, F16, Operands};
pub use endpoint::batch::{Batch, PostError};
pub use endpoint::config::{EndpointConfig, Transport};
pub use endpoint::matching::Matching;
pub use endpoint::request::{Payload, Request};
pub use endpoint::state::EndpointState;
pub use error::{Error, Result, Table};
pub use failure::Failure;
pub use matcher::{Claimed, Envelope, Selector};
pub use memory::access::{Access, RemoteKey};
pub use memory::buffer::Buffer;
pub use memory::region::Region;
pub use memory::window::Window;
pub use pci::sysfs::{CardListing, cards};
pub use security::JobKeys;
pub use uenic_firmware_iface::Counters;

/// Locks state that every holder leaves consistent, so that another thread's panic is no reason
/// to refuse it: drops must still be able to stop DMA.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs the README's program as a test.
#[cfg(all(doctest, feature = "sim"))]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
