//! Who runs a device's commands and names its objects: the process that owns it, or a broker.

use serde::{Deserialize, Serialize};
use uenic_firmware_iface::admin::{Limits, Opcode};
use uenic_firmware_iface::{Doorbell, Handle};

use crate::device::admin::{Answer, REPORT_BYTES};
use crate::device::event_ring::RawEvent;
use crate::recovery::{Ownership, Parked};
use crate::{HostCounters, Result};

/// The kinds of object that have a table in the firmware.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Endpoint,
    CompletionQueue,
    Region,
    AddressHandle,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] =
        [Self::Endpoint, Self::CompletionQueue, Self::Region, Self::AddressHandle];

    /// How many a device can have. Doorbells name fewer slots than handles do.
    pub(crate) fn limit(self, limits: &Limits) -> usize {
        let (offered, slots) = match self {
            Self::Endpoint => (limits.endpoints, Doorbell::SLOTS),
            Self::CompletionQueue => (limits.completion_queues, Doorbell::SLOTS),
            Self::Region => (limits.regions, 1 << u16::BITS),
            Self::AddressHandle => (limits.address_handles, 1 << u16::BITS),
        };
        (offered.get() as usize).min(slots)
    }
}

/// An error of [`DeviceFailed`](crate::Error::DeviceFailed), or of mere text, means that the device
/// is beyond recovery.
pub(crate) trait Authority: Send {
    fn submit(&mut self, opcode: Opcode, arguments: &[u8]) -> Result<Answer>;

    /// Runs a command that is meant for the firmware that came with so many restarts. `None` if that
    /// has gone.
    fn submit_since(
        &mut self,
        restarts: u32,
        opcode: Opcode,
        arguments: &[u8],
    ) -> Result<Option<Answer>>;

    /// What waits on a completion queue to be resumed, if anything does.
    fn parked(&mut self, queue: Handle) -> Result<Option<Parked>>;

    /// What the last command left in the report area.
    fn report(&mut self) -> [u8; REPORT_BYTES];

    fn take_handle(&mut self, kind: Kind) -> Result<Handle>;

    fn release_handle(&mut self, kind: Kind, handle: Handle);

    fn in_use(&self, kind: Kind) -> usize;

    /// Asks the back end how it is.
    fn check(&mut self) -> Result<(), String>;

    /// Looks at the heartbeat. While that moves, this reads no register.
    fn watch(&mut self) -> Result<(), String>;

    fn take_events(&mut self) -> Vec<RawEvent>;

    fn count_commands(&self, counters: &mut HostCounters);

    fn ownership(&mut self) -> Option<&mut Ownership> {
        None
    }
}
