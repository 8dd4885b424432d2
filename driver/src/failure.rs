//! Why a posted operation failed.

use uenic_firmware_iface::Status;

/// Why one operation failed. Unless the device itself has failed, the others go on.
///
/// The statuses of Amazon's EFA that each one stands for are in brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Its endpoint or address handle was dropped, or its endpoint was flushed (`FLUSHED`).
    #[error("flushed, because its endpoint or address handle was dropped or stopped first")]
    Flushed,
    /// The device could not act on the request (`QP_INTERNAL_ERROR`).
    #[error("the device could not act on the request")]
    Internal,
    /// The device lacks the operation (`UNSUPPORTED_OP`).
    #[error("the device lacks this operation")]
    Unsupported,
    /// The device does not know the buffer (`INVALID_LKEY`).
    #[error("the device does not know the buffer")]
    InvalidBuffer,
    /// The message is over the transport's limit (local `BAD_LENGTH`).
    #[error(
        "the message is longer than the transport carries; an SRD or UUD message, or an atomic, must fit the payload MTU"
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
    /// The peer's device answers, but has no such job, PID, index or key (`BAD_DEST_QPN`). It may have
    /// had one when an earlier copy of the request came.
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
    /// Other peers held all the delivery contexts that the device has, or that the job may have, for
    /// twice a peer's deadline.
    #[error(
        "the device's table of delivery contexts, or the job's share of it, stayed full; send to fewer peers at once"
    )]
    ContextsFull,
    /// The path passes short packets, but not one of the payload MTU.
    #[error(
        "the path to the peer passes short packets but not full ones; raise its MTU, or lower the payload MTU"
    )]
    PathMtu,
    /// The peer has no window under that key for this job. SRD says
    /// [`RemoteAccess`](Self::RemoteAccess) for this and the next two.
    #[error("the peer has no memory under that key")]
    BadKey,
    /// The range lies outside the peer's window.
    #[error("the range lies outside the peer's memory")]
    OutOfBounds,
    /// The peer's window does not allow the operation.
    #[error("the peer's memory does not allow this operation")]
    Forbidden,
    /// The peer lacks the atomic operation, or lacks it for that type or size.
    #[error("the peer lacks this atomic operation for this type or size")]
    BadAtomic,
    /// The atomic's address is no multiple of its element's size.
    #[error("the atomic's address is no multiple of its element's size")]
    Unaligned,
    /// The job's partition bars the peer. If it was changed meanwhile, part may have arrived.
    #[error(
        "the job's partition bars this peer: one of the two is no member, or both are limited members"
    )]
    Partitioned,
    /// The receive holds only the start of its message, which has
    /// [`message_len`](crate::Completion::message_len) bytes.
    #[error("the message is longer than the receive buffer, which holds its start")]
    Truncated,
    /// The receive was [cancelled](crate::Endpoint::cancel).
    #[error("the receive was cancelled")]
    Cancelled,
    /// The receive's message may be behind others that there is no room for; see
    /// [`Matching::unexpected_limit`](crate::Matching::unexpected_limit).
    #[error(
        "a sender is held back at the limit for unexpected messages; receive its earlier messages first, or raise `Matching::unexpected_limit`"
    )]
    UnexpectedLimit,
    /// The driver could not make the address handle or the region that a long message needs.
    #[error("a long message needs an address handle or a region, and the device has none left")]
    NoResources,
    /// The card's firmware failed first. The device has been [recovered](crate::Event::Recovered).
    #[error(
        "the card's firmware failed and was restarted, so this may or may not have taken effect; the device works again"
    )]
    Interrupted,
    /// The device broke. The next call on it says how.
    #[error("the device has failed")]
    DeviceFailed,
}

impl Failure {
    /// Whether a send, write or atomic that failed this way may have taken effect all the same, in
    /// whole or in part. Otherwise it took none, except that a write of several packets may have
    /// written some before its window was dropped, or before its data found no receive.
    pub fn outcome_is_unknown(self) -> bool {
        use Failure::*;
        matches!(
            self,
            Flushed
                | Aborted
                | EndpointGone
                | BadResponse
                | Unresponsive
                | Unreachable
                | PeerFull
                | PathMtu
                | Partitioned
                | Interrupted
                | DeviceFailed
        )
    }

    /// Whether it shows that the peer's endpoint is no longer there to wait for.
    pub(crate) fn means_peer_is_lost(self) -> bool {
        matches!(self, Self::EndpointGone | Self::Unresponsive | Self::Unreachable)
    }

    /// Whether one end's firmware may have restarted, so that the same may well work if it is tried again.
    pub(crate) fn suggests_restart(self) -> bool {
        matches!(self, Self::Interrupted | Self::Aborted)
    }

    /// `None` for a status code that means nothing.
    pub(crate) fn result_of(code: u8) -> Option<Result<(), Self>> {
        if code == Status::Ok as u8 { Some(Ok(())) } else { Self::from_code(code).map(Err) }
    }

    #[cold]
    fn from_code(code: u8) -> Option<Self> {
        Some(match Status::from_code(code)? {
            Status::Ok => return None,
            // A handle that is dropped before the device has taken the request is unknown by then.
            Status::Flushed | Status::InvalidAddressHandle => Self::Flushed,
            Status::Internal => Self::Internal,
            Status::UnsupportedOperation => Self::Unsupported,
            Status::InvalidRegion => Self::InvalidBuffer,
            Status::BadLength => Self::TooLong,
            Status::RemoteAccess => Self::RemoteAccess,
            Status::RemoteBadKey => Self::BadKey,
            Status::RemoteBadRange => Self::OutOfBounds,
            Status::RemoteForbidden => Self::Forbidden,
            Status::RemoteUnaligned => Self::Unaligned,
            Status::RemoteBadAtomic => Self::BadAtomic,
            Status::PathMtu => Self::PathMtu,
            Status::RemoteAbort => Self::Aborted,
            Status::RemoteEndpointGone => Self::EndpointGone,
            Status::RemoteNotReady => Self::ReceiverNotReady,
            Status::RemoteBadLength => Self::ReceiveTooShort,
            // Where these two are in order, they are looked for first.
            Status::RemoteBadStatus | Status::Deferred | Status::Again => Self::BadResponse,
            Status::Unresponsive => Self::Unresponsive,
            Status::RemoteUnknownPeer => Self::UnknownToPeer,
            Status::Unreachable => Self::Unreachable,
            Status::RemoteFeatureMismatch => Self::PeerUnsupported,
            Status::RemoteExhausted => Self::PeerFull,
            Status::NoContext => Self::ContextsFull,
            Status::Partitioned => Self::Partitioned,
        })
    }
}
