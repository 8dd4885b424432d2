//! The device program: it serves the host's rings with the transport, through a [`Datapath`].
#![no_std]
#![forbid(unsafe_code)]

pub mod datapath;
#[cfg(feature = "hosted")]
pub mod hosted;
mod profile;

pub use datapath::Datapath;
pub use profile::Profile;
pub use uenic_firmware_iface as iface;
use uenic_transport::storage::Storage;
pub use uenic_transport::{Instant, trace, wire};

/// The device program.
pub struct Firmware<S: Storage> {
    counters: iface::Counters,
    _tables: S::Array<u8>,
}

impl<S: Storage> Firmware<S> {
    /// Starts the firmware. It counts on from `counters`, which a card keeps across a reset.
    pub fn new(
        storage: &mut S,
        _profile: &Profile,
        counters: iface::Counters,
        _datapath: &impl Datapath,
    ) -> Self {
        Self { counters, _tables: storage.array(0, |_| 0) }
    }

    /// Does a bounded amount of work, and returns when to call again at the latest.
    ///
    /// Call it also whenever the datapath has news: a doorbell, a finished fetch, a frame, or room
    /// to transmit. A time that has already come means that more work is waiting.
    pub fn poll(&mut self, _datapath: &mut impl Datapath) -> Instant {
        Instant::NEVER
    }

    /// The counters so far.
    pub fn counters(&self) -> iface::Counters {
        self.counters
    }
}
