//! What is said on a broker's sockets.
//!
//! A client sends a [`Hello`]. A tenant then sends one [`Request`] at a time. Each is answered with
//! a `Result` of a value or a [`Denial`]. A broker that ends a tenancy sends a last denial, or
//! closes the socket, only once the device has let go of the tenant's memory. A tenant asks for
//! that by ending its half of the connection. When it closes all of it, its memory is zeroed.

use serde::{Deserialize, Serialize};

use crate::control::Refusal;
use crate::device::authority::Kind;
use crate::policy::{Order, OverLimit};
use crate::{Error, Info, Port, Table};

/// Rises with any change here, or to a command's layout, that a peer of the old version would misread.
pub(crate) const VERSION: u32 = 2;
pub(super) const MAX_REQUEST_BYTES: usize = 4 << 10;
pub(super) const MAX_ORDER_BYTES: usize = 4 << 20;
pub(super) const MAX_REPLY_BYTES: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Hello<P> {
    pub(super) version: u32,
    pub(super) purpose: P,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Purpose<O = Order> {
    /// A job's descriptor may come with it. The value is a [`Grant`], the bytes are the firmware's
    /// limits, and the descriptors are those of the [bells](super::bells).
    Join {
        job: Option<u32>,
    },
    /// The job's descriptor comes with the answer.
    AskForJob(u32),
    Order(O),
}

/// A tenant's share of the device.
#[derive(Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) job: u32,
    pub(crate) pid: u16,
    pub(crate) info: Info,
    pub(crate) port: Port,
    pub(super) counts_doorbells: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request {
    Port,
    /// The value is why the transport has moved to the host, if it has.
    MoveToHost,
    /// The value is an IOVA, and a sealed file comes with it.
    Map {
        len_bytes: usize,
    },
    Unmap {
        iova: u64,
    },
    /// The value is a handle's bytes.
    TakeHandle(Kind),
    ReleaseHandle(Kind, [u8; 4]),
    /// The bytes are its arguments. The value is its status; the bytes are the reply's body, and
    /// then its report if it has one.
    Command {
        opcode: u8,
    },
    /// Like `Command`, for one that resumes a parked object. The value is null if the firmware that
    /// came with so many restarts has gone.
    Resume {
        restarts: u32,
        opcode: u8,
    },
    /// What waits on this completion queue. The value is null, or a [`Parked`](crate::recovery::Parked).
    Parked([u8; 4]),
    /// The value is a list of [`RawEvent`](crate::device::event_ring::RawEvent)s.
    Events,
}

/// An [`Error`] on its way to a client.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Denial {
    /// The tenancy is over, for this reason.
    Ended(String),
    NotFound {
        cause: String,
        remedy: String,
    },
    Full {
        table: Table,
        limit: usize,
    },
    OverLimit(OverLimit),
    Other(Refusal),
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        match error {
            Error::DeviceFailed(cause) => Self::Ended(cause),
            Error::NotFound { cause, remedy, .. } => Self::NotFound { cause, remedy },
            Error::Full { table, limit } => Self::Full { table, limit },
            Error::OverLimit(limit) => Self::OverLimit(limit),
            other => Self::Other(other.into()),
        }
    }
}

impl Denial {
    pub(super) fn into_error(self, device: &str) -> Error {
        match self {
            Self::Ended(cause) => Error::DeviceFailed(cause),
            Self::NotFound { cause, remedy } => {
                Error::NotFound { device: device.into(), cause, remedy }
            }
            Self::Full { table, limit } => Error::Full { table, limit },
            Self::OverLimit(limit) => Error::OverLimit(limit),
            Self::Other(refusal) => refusal.into_error(device),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::event_ring::RawEvent;
    use crate::recovery::Parked;
    use crate::samples::assert_spoken;

    /// Programs that were built with the first release stay in use under later brokers.
    #[test]
    fn version_2_is_still_spoken() {
        const SAMPLE: &str = "broker-protocol-2.txt";
        assert_spoken::<Hello<Purpose>>(SAMPLE, "hello");
        assert_spoken::<Grant>(SAMPLE, "grant");
        assert_spoken::<Request>(SAMPLE, "request");
        assert_spoken::<Parked>(SAMPLE, "parked");
        assert_spoken::<Vec<RawEvent>>(SAMPLE, "events");
        assert_spoken::<Denial>(SAMPLE, "denial");
    }
}
