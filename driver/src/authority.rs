//! Who runs a device's commands and names its objects: the process that owns it, or a broker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uenic_firmware_iface::admin::{Limits, Opcode, QueryDevice};
use uenic_firmware_iface::{Doorbell, Handle};
use zerocopy::FromBytes;

use crate::admin::{AdminQueue, Answer, REPORT_BYTES};
use crate::event::{EventRing, RawEvent};
use crate::handles::Handles;
use crate::nic::Nic;
use crate::{Error, HostCounters, Result, Table};

/// The kinds of object that have a table in the firmware.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Endpoint,
    CompletionQueue,
    Region,
    AddressHandle,
}

impl Kind {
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

/// An error of [`Error::DeviceFailed`] means that the device can no longer be trusted.
pub(crate) trait Authority: Send {
    fn submit(&mut self, opcode: Opcode, arguments: &[u8]) -> Result<Answer>;

    /// What the last command left in the report area.
    fn report(&self) -> [u8; REPORT_BYTES];

    fn take_handle(&mut self, kind: Kind) -> Result<Handle>;

    fn release_handle(&mut self, kind: Kind, handle: Handle);

    fn in_use(&self, kind: Kind) -> usize;

    /// A count that moves about twice a second while all is well.
    fn heartbeat(&self) -> u32;

    fn take_events(&mut self) -> Vec<RawEvent>;

    fn count_commands(&self, counters: &mut HostCounters);
}

/// The authority of the process that has the admin queue.
pub(crate) struct Ownership {
    queue: AdminQueue,
    nic: Arc<dyn Nic>,
    /// Indexed by `Kind`.
    handles: [Handles; 4],
    events: EventRing,
}

impl Ownership {
    pub(crate) fn start(nic: &Arc<dyn Nic>) -> Result<(Self, Limits)> {
        let mut queue = AdminQueue::start(nic)?;
        let answer = queue.run(&**nic, &QueryDevice {});
        let body = answer
            .and_then(|answer| {
                answer.map_err(|status| format!("the firmware refused QueryDevice as {status:?}"))
            })
            .inspect_err(|_| nic.stop())
            .map_err(Error::DeviceFailed)?;
        let (limits, _) = Limits::read_from_prefix(&body).expect("the limits fit in a reply");
        let handles = [
            (Table::Endpoints, Kind::Endpoint),
            (Table::CompletionQueues, Kind::CompletionQueue),
            (Table::Regions, Kind::Region),
            (Table::AddressHandles, Kind::AddressHandle),
        ]
        .map(|(table, kind)| Handles::new(table, kind.limit(&limits)));
        Ok((Self { queue, nic: Arc::clone(nic), handles, events: EventRing::default() }, limits))
    }
}

impl Authority for Ownership {
    fn submit(&mut self, opcode: Opcode, arguments: &[u8]) -> Result<Answer> {
        self.queue.submit(&*self.nic, opcode, arguments).map_err(Error::DeviceFailed)
    }

    fn report(&self) -> [u8; REPORT_BYTES] {
        self.queue.report()
    }

    fn take_handle(&mut self, kind: Kind) -> Result<Handle> {
        self.handles[kind as usize].take()
    }

    fn release_handle(&mut self, kind: Kind, handle: Handle) {
        self.handles[kind as usize].release(handle);
    }

    fn in_use(&self, kind: Kind) -> usize {
        self.handles[kind as usize].in_use()
    }

    fn heartbeat(&self) -> u32 {
        self.queue.heartbeat()
    }

    fn take_events(&mut self) -> Vec<RawEvent> {
        self.events.take(self.queue.memory())
    }

    fn count_commands(&self, counters: &mut HostCounters) {
        self.queue.count_commands(counters);
    }
}
