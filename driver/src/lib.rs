//! A userspace driver for reliable messaging by Ultra Ethernet (RUD) and Scalable Reliable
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
//! # The promise
//!
//! Each operation completes exactly once. A send that succeeds was delivered once and intact.
//! Messages arrive in any order. A send whose [outcome is unknown](Failure::outcome_is_unknown) is
//! never repeated behind your back.
//!
//! Any object may be dropped at any time, with work in flight. The device closes when the last of
//! its objects has gone; it then lingers, for at most two seconds, while a peer may need its last
//! ACKs again.

mod address;
mod admin;
mod clock;
mod completion;
mod completion_queue;
mod control;
mod device;
mod dma;
mod endpoint;
mod error;
mod fallback;
mod foreign;
mod handles;
pub mod host;
mod info;
pub mod inspect;
pub mod manage;
mod nic;
mod open;
mod options;
mod pci;
mod pending;
mod port;
mod region;
mod ring;
mod shared;
mod signal;
#[cfg(feature = "sim")]
pub mod sim;
mod status;
mod target;
pub mod update;

pub use address::{Address, AddressHandle};
pub use completion::{Completion, Failure, Operation};
pub use completion_queue::{CompletionQueue, Completions};
pub use device::Device;
pub use endpoint::{Batch, Endpoint, PostError};
pub use error::{Error, Result, Table};
pub use info::{Backend, HostCounters, Info};
pub use options::{EndpointConfig, Offload, Options, Transport};
pub use pci::sysfs::{CardListing, cards};
pub use port::Port;
pub use region::{Buffer, Region};
pub use uenic_firmware_iface::Counters;

/// Locks state that every holder leaves consistent, so that another thread's panic is no reason
/// to refuse it: drops must still be able to stop DMA.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs the README's program as a test.
#[cfg(all(doctest, feature = "sim"))]
#[doc = include_str!("../../README.md")]
struct Readme;
