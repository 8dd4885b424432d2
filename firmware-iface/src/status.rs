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
        /// No error: the peer has kept only the header of a deferrable send.
        Deferred = 34,
        /// The path passes short packets, but not one of the payload MTU.
        PathMtu = 35,
        /// The peer has no memory under that key for this job. SRD says `RemoteAccess` for this one
        /// and the next two.
        RemoteBadKey = 36,
        /// The range lies outside the peer's memory.
        RemoteBadRange = 37,
        /// The peer's memory does not allow the operation.
        RemoteForbidden = 38,
        /// The peer lacks the atomic operation, or lacks it for that type or size.
        RemoteBadAtomic = 39,
        /// The atomic's address is no multiple of its element's size.
        RemoteUnaligned = 40,
        /// The job's partition bars the peer.
        Partitioned = 41,
        /// No error: a quiesce hands it back, not carried out, to be posted to the next firmware.
        /// `message_bytes` holds its address handle. Those of an ordered flow come in their order.
        Again = 42,
    }
}
