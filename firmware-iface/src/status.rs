//! How an operation ended.

crate::codes! {
    /// The status in a completion. Codes below 32 are those of Amazon's EFA.
    Status {
        /// The peer accepted the message, or the receive holds one.
        Ok = 0,
        /// The endpoint or the address handle was destroyed first.
        Flushed = 1,
        /// The queue's state is inconsistent.
        Internal = 2,
        /// The device lacks the operation.
        UnsupportedOperation = 3,
        /// No such address handle in this job.
        InvalidAddressHandle = 4,
        /// No such region in this job, or the range lies outside it.
        InvalidRegion = 5,
        /// The message is over the transport's limit.
        BadLength = 6,
        /// The peer refused access to its memory.
        RemoteAccess = 7,
        /// The other end lost the delivery context, or gave the message up.
        RemoteAbort = 8,
        /// The peer has no such endpoint, or its key differs.
        RemoteEndpointGone = 9,
        /// The peer posted no receive, and the retries are spent.
        RemoteNotReady = 10,
        /// The peer's receive buffer is too short.
        RemoteBadLength = 11,
        /// The reply carried a status that means nothing for this operation.
        RemoteBadStatus = 12,
        /// A peer that used to answer has stopped.
        Unresponsive = 13,
        /// The peer holds no address handle for us, and the operation needs one.
        RemoteUnknownPeer = 14,
        /// The peer never answered.
        Unreachable = 15,
        /// The peer lacks a feature that we used.
        RemoteFeatureMismatch = 18,
        /// The peer refused every attempt, up to the deadline, for lack of resources.
        RemoteExhausted = 32,
        /// Every local delivery context stayed in use up to the deadline.
        NoContext = 33,
    }
}
