//! What happens to a device apart from any one operation.

use std::net::SocketAddr;

use crate::Address;

/// An asynchronous event, from [`Device::events`](crate::Device::events).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A peer was silent up to its deadline.
    PeerUnresponsive(SocketAddr),
    /// This endpoint, which was told to [drain](crate::Endpoint::drain), has finished its last send.
    SendsDrained(Address),
    /// The device found this endpoint's send queue corrupt, and has stopped reading it.
    SendQueueBroken(Address),
    /// The device found its receive queue corrupt, and has flushed it.
    ReceiveQueueBroken(Address),
    /// The card's firmware failed, and the driver has restarted it under all the same handles. What
    /// was being sent has ended as [`Interrupted`](crate::Failure::Interrupted).
    /// [`Device::last_recovery`](crate::Device::last_recovery) says what was wrong.
    Recovered,
    /// The card's firmware has been replaced under traffic, and nothing was lost.
    Updated,
    /// Like [`Recovered`](Self::Recovered), but the firmware kept failing, so the transport now runs
    /// on the host.
    MovedToHost,
    /// So many events were overwritten before they were read. The device keeps 64.
    Lost(u32),
}
