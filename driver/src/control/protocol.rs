//! What is said on a control socket.
//!
//! The client sends a [`Hello`], and then one [`Request`] at a time. Each is answered with a
//! `Result` of a value or a [`Refusal`], and perhaps raw bytes. An owner that leaves in good order
//! sends one last [`Refusal::Leaving`], which shows that it carried out no unanswered request.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::update::Order;
use crate::{Backend, Error, Port};

/// Rises when a peer of the old version would go wrong. A new request needs no new version.
pub(crate) const VERSION: u32 = 1;
pub(super) const MAX_REQUEST_BYTES: usize = 4 << 10;
pub(super) const MAX_DATA_BYTES: usize = 4 << 20;
pub(super) const MAX_REPLY_BYTES: usize = MAX_DATA_BYTES + (64 << 10);
pub(crate) const MAX_WRITE_WORDS: usize = 256;

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) version: u32,
}

/// The answer to [`Hello`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// As the owner spells it.
    pub(crate) name: String,
    pub(crate) backend: Backend,
    /// Else the owner is only a manager.
    pub(crate) is_application: bool,
    pub(crate) program: String,
    pub(crate) broker: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Info,
    Usage,
    /// Why the application's device has failed, if it has.
    Failure,
    /// Why its transport has moved to the host, if it has.
    MoveToHost,
    HostCounters,
    Counters,
    Port,
    SetPort(Port),
    /// The bytes are the words, little-endian.
    Read {
        offset: u32,
        words: u32,
    },
    Write {
        offset: u32,
        words: Vec<u32>,
        force: bool,
    },
    /// The value says whether the host runs firmware; the bytes are its retained memory.
    HostRetained,
    /// The value is the status; the bytes are the reply's body, then the report area.
    Ask {
        opcode: u8,
        body: Vec<u8>,
    },
    /// The value is an [`Outcome`](crate::update::Outcome).
    Reboot(Order),
    TakeLease {
        purpose: String,
    },
    ReturnLease,
    StartTap {
        tap: u8,
        slot_bytes: u16,
        slots_log2: u8,
    },
    /// The value is a [`Progress`]; the bytes are whole slots.
    DrainTap {
        tap: u8,
    },
    /// Ends the recording, and keeps what has not been drained.
    StopTap {
        tap: u8,
    },
    FreeTap {
        tap: u8,
    },
    /// Asks a manager to close the device, for an application's sake. The value is how many taps
    /// it had, whose readers will come to the application.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) dropped: u32,
    pub(crate) now_ns: u64,
}

#[derive(Default)]
pub(crate) struct Reply {
    pub(super) value: Value,
    pub(crate) bytes: Vec<u8>,
}

impl Reply {
    pub(super) fn of(value: impl Serialize) -> Self {
        Self::with_bytes(value, Vec::new())
    }

    pub(super) fn with_bytes(value: impl Serialize, bytes: Vec<u8>) -> Self {
        Self { value: serde_json::to_value(value).unwrap_or_default(), bytes }
    }

    pub(crate) fn value<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.value).ok()
    }
}

/// An [`Error`] on its way to a client, which knows the device by a name of its own.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Refusal {
    /// The owner has ended the visit, and did not look at the request.
    Leaving {
        /// An application is about to open the device.
        has_successor: bool,
    },
    Forbidden {
        cause: String,
        remedy: String,
    },
    Unavailable {
        cause: String,
        remedy: String,
    },
    InUse {
        cause: String,
        remedy: String,
    },
    InvalidArgument(String),
    Unsupported(String),
    Os {
        action: String,
        cause: String,
    },
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Forbidden { cause, remedy, .. } => Self::Forbidden { cause, remedy },
            Error::Unavailable { cause, remedy, .. } | Error::NotFound { cause, remedy, .. } => {
                Self::Unavailable { cause, remedy }
            }
            Error::InUse { cause, remedy, .. } => Self::InUse { cause, remedy },
            Error::InvalidArgument(text) => Self::InvalidArgument(text),
            Error::DeviceFailed(cause) => Self::Unavailable {
                cause: format!("the device has failed: {cause}"),
                remedy: "a program that has it open must open it again".into(),
            },
            Error::Os { action, cause } => Self::Os { action, cause: cause.to_string() },
            other => Self::Unsupported(other.to_string()),
        }
    }
}

impl Refusal {
    pub(crate) fn into_error(self, device: &str) -> Error {
        let device = device.into();
        match self {
            Self::Leaving { .. } => Error::Unavailable {
                device,
                cause: "its owner has closed it".into(),
                remedy: "run the command again".into(),
            },
            Self::Forbidden { cause, remedy } => Error::Forbidden { device, cause, remedy },
            Self::Unavailable { cause, remedy } => Error::Unavailable { device, cause, remedy },
            Self::InUse { cause, remedy } => Error::InUse { device, cause, remedy },
            Self::InvalidArgument(text) => Error::InvalidArgument(text),
            Self::Unsupported(text) => Error::Unsupported(text),
            Self::Os { action, cause } => Error::Os { action, cause: io::Error::other(cause) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Info;
    use crate::manage::Usage;
    use crate::samples::assert_spoken;
    use crate::update::Outcome;

    /// Later tools must reach the programs that were built with the first release.
    #[test]
    fn version_1_is_still_spoken() {
        const SAMPLE: &str = "control-protocol-1.txt";
        assert_spoken::<Hello>(SAMPLE, "hello");
        assert_spoken::<Welcome>(SAMPLE, "welcome");
        assert_spoken::<Request>(SAMPLE, "request");
        assert_spoken::<Info>(SAMPLE, "info");
        assert_spoken::<Usage>(SAMPLE, "usage");
        assert_spoken::<Progress>(SAMPLE, "progress");
        assert_spoken::<Outcome>(SAMPLE, "outcome");
        assert_spoken::<Refusal>(SAMPLE, "refusal");
    }
}
