//! How a posted operation ended.

use uenic_firmware_iface::Status;

use crate::{Address, Buffer};

/// The end of one send or receive.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// As it was posted.
    pub id: u64,
    /// What was posted.
    pub operation: Operation,
    /// How it ended.
    pub result: Result<(), Failure>,
    /// The buffer that was posted. After a receive it holds the message; after a failed one it is
    /// empty.
    pub buffer: Buffer,
    /// After a successful receive, the endpoint that sent the message. RUD does not carry the
    /// sender's key, so there it is zero; and other implementations of RUD send their rank in
    /// place of PID and index.
    pub source: Option<Address>,
}

/// What was posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A send.
    Send,
    /// A receive.
    Receive,
}

/// Why one operation failed. Unless the device itself has failed, the others go on.
///
/// The statuses of Amazon's EFA that each one stands for are in brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Its endpoint or address handle was dropped (`FLUSHED`).
    #[error("flushed, because its endpoint or address handle was dropped first")]
    Flushed,
    /// The device could not act on the request (`QP_INTERNAL_ERROR`).
    #[error("the device could not act on the request")]
    Internal,
    /// The device lacks the operation (`UNSUPPORTED_OP`).
    #[error("the device lacks this operation")]
    Unsupported,
    /// The device does not know the address handle (`INVALID_AH`).
    #[error("the device does not know the address handle")]
    InvalidAddressHandle,
    /// The device does not know the buffer (`INVALID_LKEY`).
    #[error("the device does not know the buffer")]
    InvalidBuffer,
    /// The message is over the transport's limit (local `BAD_LENGTH`).
    #[error(
        "the message is longer than the transport carries; an SRD message must fit the payload MTU"
    )]
    TooLong,
    /// The peer refused access to its memory (`BAD_ADDRESS`).
    #[error("the peer refused access to its memory")]
    RemoteAccess,
    /// The other end restarted, or gave the message up (`ABORT`).
    #[error(
        "the other end lost its delivery context or gave the message up; it may have restarted"
    )]
    Aborted,
    /// The peer's device answers, but has no such job, PID, index or key (`BAD_DEST_QPN`).
    #[error(
        "the peer answers, but has no such endpoint: its process has gone, or its job, transport, PID, index or key differs"
    )]
    EndpointGone,
    /// The peer posted no receive, and the retries are spent (`RNR`).
    #[error("the peer has no receive posted, and the retries are spent")]
    ReceiverNotReady,
    /// The peer's next receive buffer is too short; it stays posted (remote `BAD_LENGTH`).
    #[error("the message is longer than the peer's receive buffer")]
    ReceiveTooShort,
    /// The peer's answer made no sense (`BAD_STATUS`).
    #[error("the peer answered with a status that makes no sense here")]
    BadResponse,
    /// A peer that used to answer was silent up to its deadline (`UNRESP_REMOTE`).
    #[error("the peer has stopped answering: its host or the path to it is down")]
    Unresponsive,
    /// The peer holds no address handle for us, and the operation needs one (`UNKNOWN_PEER`).
    #[error("the peer holds no address handle for this device")]
    UnknownToPeer,
    /// The peer never answered, up to its deadline (`UNREACH_REMOTE`).
    #[error(
        "the peer never answered; check its address, that it is running, and that the path passes its UDP port and our MTU"
    )]
    Unreachable,
    /// The peer lacks a feature that we used (`FEATURE_MISMATCH`).
    #[error("the peer does not support this operation")]
    PeerUnsupported,
    /// The peer had no room up to its deadline.
    #[error(
        "the peer refused every attempt, because its table of delivery contexts or messages is full"
    )]
    PeerFull,
    /// Other peers held all of this device's delivery contexts for twice a peer's deadline.
    #[error("the device's table of delivery contexts stayed full; send to fewer peers at once")]
    ContextsFull,
    /// The device broke. The next call on it says how.
    #[error("the device has failed")]
    DeviceFailed,
}

impl Failure {
    /// Whether a send that failed this way may have been delivered all the same.
    pub fn outcome_is_unknown(self) -> bool {
        use Failure::*;
        matches!(
            self,
            Flushed | Aborted | BadResponse | Unresponsive | Unreachable | PeerFull | DeviceFailed
        )
    }

    /// `None` for a status code that means nothing.
    #[inline]
    pub(crate) fn result_of(code: u8) -> Option<Result<(), Self>> {
        if code == Status::Ok as u8 { Some(Ok(())) } else { Self::from_code(code).map(Err) }
    }

    #[cold]
    #[inline(never)]
    fn from_code(code: u8) -> Option<Self> {
        Some(match Status::from_code(code)? {
            Status::Ok => return None,
            Status::Flushed => Self::Flushed,
            Status::Internal => Self::Internal,
            Status::UnsupportedOperation => Self::Unsupported,
            Status::InvalidAddressHandle => Self::InvalidAddressHandle,
            Status::InvalidRegion => Self::InvalidBuffer,
            Status::BadLength => Self::TooLong,
            Status::RemoteAccess
            | Status::RemoteBadKey
            | Status::RemoteBadRange
            | Status::RemoteForbidden
            | Status::RemoteUnaligned => Self::RemoteAccess,
            Status::RemoteBadAtomic | Status::Deferred => Self::PeerUnsupported,
            Status::PathMtu => Self::Unreachable,
            Status::RemoteAbort => Self::Aborted,
            Status::RemoteEndpointGone => Self::EndpointGone,
            Status::RemoteNotReady => Self::ReceiverNotReady,
            Status::RemoteBadLength => Self::ReceiveTooShort,
            Status::RemoteBadStatus => Self::BadResponse,
            Status::Unresponsive => Self::Unresponsive,
            Status::RemoteUnknownPeer => Self::UnknownToPeer,
            Status::Unreachable => Self::Unreachable,
            Status::RemoteFeatureMismatch => Self::PeerUnsupported,
            Status::RemoteExhausted => Self::PeerFull,
            Status::NoContext => Self::ContextsFull,
        })
    }
}
