//! The codes that SES headers carry.

use crate::wire::codes;

codes! {
    /// What a request asks for.
    Opcode {
        /// Nothing.
        NO_OP = 0x00,
        /// Put the payload in the target's memory.
        WRITE = 0x01,
        /// Send some of the target's memory back.
        READ = 0x02,
        /// Combine the payload with the target's memory.
        ATOMIC = 0x03,
        /// The same, and send the old value back.
        FETCHING_ATOMIC = 0x04,
        /// Deliver into the next posted buffer.
        SEND = 0x05,
        /// A send of which the target reads all but the start.
        RENDEZVOUS_SEND = 0x06,
        /// A send by UUD.
        DATAGRAM_SEND = 0x07,
        /// A send that the target may defer, or treat as a plain one.
        DEFERRABLE_SEND = 0x08,
        /// Deliver into a buffer whose tag matches.
        TAGGED_SEND = 0x09,
        /// A rendezvous send with a tag.
        RENDEZVOUS_TAGGED_SEND = 0x0A,
        /// A deferrable send with a tag.
        DEFERRABLE_TAGGED_SEND = 0x0B,
        /// The target of a deferred send is ready for it.
        RESTART = 0x0C,
        /// The initiator gives the message up.
        MESSAGE_ERROR = 0x0F,
        /// An SRD datagram: ours, from the vendor range.
        SRD_SEND = 0x30,
        /// SRD's RDMA write: ours too.
        SRD_WRITE = 0x31,
        /// SRD's RDMA read: ours too.
        SRD_READ = 0x32,
    }
}

impl Opcode {
    /// Whether `match_bits` is a tag.
    pub fn is_tagged(self) -> bool {
        matches!(
            self,
            Self::TAGGED_SEND | Self::RENDEZVOUS_TAGGED_SEND | Self::DEFERRABLE_TAGGED_SEND
        )
    }

    /// Whether the target may keep just the header, and ask for the rest later.
    pub fn is_deferrable(self) -> bool {
        matches!(self, Self::DEFERRABLE_SEND | Self::DEFERRABLE_TAGGED_SEND)
    }

    /// Whether the header has the atomic extension.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::ATOMIC | Self::FETCHING_ATOMIC)
    }
}

codes! {
    /// The kind of a response.
    ResponseOpcode {
        /// Plain success, which the target need not store.
        DEFAULT = 0,
        /// Anything else without data.
        RESPONSE = 1,
        /// Data follows.
        WITH_DATA = 2,
        /// The packet was acknowledged before it was processed.
        NO_RESPONSE = 3,
    }
}

codes! {
    /// How a request fared.
    ReturnCode {
        /// No status.
        NULL = 0x00,
        /// Accepted.
        OK = 0x01,
        /// The resource index has another generation, which the response holds.
        BAD_GENERATION = 0x02,
        /// The resource index is disabled for now.
        DISABLED = 0x03,
        /// The same, and its generation will change.
        DISABLED_GENERATION = 0x04,
        /// No receive is posted.
        NO_MATCH = 0x05,
        /// The target lacks the operation.
        UNSUPPORTED_OP = 0x06,
        /// The target cannot take the size.
        UNSUPPORTED_SIZE = 0x07,
        /// The target lacks the atomic operation.
        ATOMIC_UNSUPPORTED_OP = 0x0F,
        /// The target lacks the atomic's data type.
        ATOMIC_UNSUPPORTED_TYPE = 0x10,
        /// The atomic has a length that its type or operation does not allow.
        ATOMIC_UNSUPPORTED_SIZE = 0x11,
        /// The atomic's address is no multiple of its element's size.
        ATOMIC_UNALIGNED = 0x12,
        /// The buffer does not admit the request.
        PERMISSION_VIOLATION = 0x17,
        /// The operation is not allowed in this delivery mode.
        OPERATION_VIOLATION = 0x18,
        /// No such resource index.
        BAD_INDEX = 0x19,
        /// No such PID.
        BAD_PID = 0x1A,
        /// No such job.
        BAD_JOB = 0x1B,
        /// No such memory key.
        BAD_MEMORY_KEY = 0x1C,
        /// The address is outside the buffer.
        BAD_ADDRESS = 0x1D,
        /// The target no longer wants it.
        CANCELLED = 0x1E,
        /// No such endpoint.
        UNDELIVERABLE = 0x1F,
        /// The message is longer than the buffer.
        TOO_LONG = 0x22,
        /// The echo of a request's initiator error.
        INITIATOR_ERROR = 0x23,
        /// The endpoint has another Q_Key or incarnation: ours, from the vendor range.
        BAD_KEY = 0x30,
        /// SRD's RDMA came from a host for which there is no address handle: ours too.
        UNKNOWN_PEER = 0x31,
        /// The read's data does not pass the path: ours too.
        PATH_MTU = 0x32,
    }
}

impl ReturnCode {
    /// Whether the target could not translate the address, or its host failed the access.
    pub fn is_memory_fault(self) -> bool {
        matches!(self.0, 0x08..=0x0E)
    }

    /// Whether the target cancelled or dropped the request, or had a fault of its own.
    pub fn is_given_up(self) -> bool {
        matches!(self, Self::CANCELLED | Self(0x20 | 0x21 | 0x24))
    }
}
