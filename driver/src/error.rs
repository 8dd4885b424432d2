//! Why a call failed.

use std::{fmt, io};

use rustix::io::Errno;

/// The result of a call into the driver.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. How a posted operation ended is a [`Failure`](crate::Failure) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device does not exist.
    #[error("{device}: {cause}; {remedy}")]
    #[non_exhaustive]
    NotFound {
        /// As it was named.
        device: String,
        /// What is missing.
        cause: String,
        /// What to do.
        remedy: String,
    },
    /// The device exists, but this user may not open it.
    #[error("{device}: {cause}; {remedy}")]
    #[non_exhaustive]
    Forbidden {
        /// As it was named.
        device: String,
        /// What was refused.
        cause: String,
        /// What to do.
        remedy: String,
    },
    /// The device, or the part of it that was asked for, has another owner.
    #[error("{device}: {cause}; {remedy}")]
    #[non_exhaustive]
    InUse {
        /// As it was named.
        device: String,
        /// Who has it.
        cause: String,
        /// What to do.
        remedy: String,
    },
    /// The device exists, but does not work or is not set up.
    #[error("{device}: {cause}; {remedy}")]
    #[non_exhaustive]
    Unavailable {
        /// As it was named.
        device: String,
        /// What is in the way.
        cause: String,
        /// What to do.
        remedy: String,
    },
    /// A queue or table has no room. Nothing was changed.
    #[error("the {table} is full at {limit} entries; {}", table.remedy())]
    #[non_exhaustive]
    Full {
        /// Which.
        table: Table,
        /// How much it holds.
        limit: usize,
    },
    /// A limit of the broker's is in the way. Nothing was changed.
    #[error(transparent)]
    OverLimit(#[from] crate::broker::OverLimit),
    /// Another endpoint already has the address.
    #[error(
        "job {job} already has an endpoint at PID {pid}, index {index}; choose another, or let the driver choose"
    )]
    #[non_exhaustive]
    AddressInUse {
        /// The JobID.
        job: u32,
        /// The PID.
        pid: u16,
        /// The resource index.
        index: u16,
    },
    /// Another window already has the key.
    #[error("a window already has key {key}; choose another, or let the driver choose")]
    #[non_exhaustive]
    KeyInUse {
        /// The key.
        key: u32,
    },
    /// An argument is out of range or makes no sense. Nothing was changed.
    #[error("{0}")]
    InvalidArgument(String),
    /// The device cannot do this.
    #[error("{0}")]
    Unsupported(String),
    /// The device broke, and stays broken until it is opened again.
    #[error("the device has failed: {0}; drop its objects and open it again")]
    DeviceFailed(String),
    /// An image was refused, or a step of an update failed.
    #[error(transparent)]
    #[doc(hidden)]
    Update(#[from] crate::update::UpdateError),
    /// The operating system refused something.
    #[error("could not {action}: {cause}{}", remedy_for(cause))]
    #[non_exhaustive]
    Os {
        /// What was tried.
        action: String,
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn no_card(device: &str) -> Self {
        Self::Unsupported(format!(
            "{device} is the software fallback, which has no card; name one, or `sim`"
        ))
    }

    /// For `map_err`: `action` finishes the sentence "could not ...".
    pub(crate) fn os<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |cause| Self::Os { action: action.into(), cause: cause.into() }
    }
}

fn remedy_for(cause: &io::Error) -> &'static str {
    match Errno::from_io_error(cause) {
        Some(Errno::MFILE) => "; raise the limit with `ulimit -n`",
        Some(Errno::NOMEM) => "; free some memory, or raise `ulimit -v` or vm.max_map_count",
        _ => "",
    }
}

/// A queue or table that can fill up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Table {
    /// An endpoint's sends that have not been polled yet.
    SendQueue,
    /// An endpoint's receives that have not been polled yet.
    ReceiveQueue,
    /// All the operations that will complete on one queue.
    CompletionQueue,
    /// The device's endpoints.
    Endpoints,
    /// The device's completion queues.
    CompletionQueues,
    /// The device's regions.
    Regions,
    /// The device's address handles.
    AddressHandles,
}

impl Table {
    fn remedy(self) -> &'static str {
        match self {
            Self::SendQueue | Self::ReceiveQueue | Self::CompletionQueue => {
                "poll for completions first, or make it deeper"
            }
            Self::Regions => "drop one, or cut many buffers from one region",
            Self::Endpoints | Self::CompletionQueues | Self::AddressHandles => "drop one first",
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SendQueue => "send queue",
            Self::ReceiveQueue => "receive queue",
            Self::CompletionQueue => "completion queue",
            Self::Endpoints => "endpoint table",
            Self::CompletionQueues => "completion queue table",
            Self::Regions => "region table",
            Self::AddressHandles => "address handle table",
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::NotFound { .. } => io::ErrorKind::NotFound,
            Error::Forbidden { .. } => io::ErrorKind::PermissionDenied,
            Error::InUse { .. } | Error::Unavailable { .. } => io::ErrorKind::ResourceBusy,
            Error::AddressInUse { .. } => io::ErrorKind::AddrInUse,
            Error::OverLimit(_) => io::ErrorKind::QuotaExceeded,
            Error::KeyInUse { .. } => io::ErrorKind::AlreadyExists,
            Error::InvalidArgument(_) => io::ErrorKind::InvalidInput,
            Error::Unsupported(_) => io::ErrorKind::Unsupported,
            Error::Os { cause, .. } => cause.kind(),
            Error::Full { .. } | Error::DeviceFailed(_) | Error::Update(_) => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_descriptors_names_the_limit_to_raise() {
        let text = |errno: Errno| Error::os("make an eventfd")(errno).to_string();
        assert!(text(Errno::MFILE).ends_with("; raise the limit with `ulimit -n`"));
        assert!(!text(Errno::INVAL).contains("ulimit"));
    }
}
