//! The codes that PDS headers carry.

use crate::wire::codes;

codes! {
    /// What follows a PDS header.
    NextHeader {
        /// Nothing.
        NONE = 0,
        /// A small SES request.
        SMALL_REQUEST = 1,
        /// A medium SES request.
        MEDIUM_REQUEST = 2,
        /// A standard SES request.
        STANDARD_REQUEST = 3,
        /// An SES response.
        RESPONSE = 4,
        /// An SES response with data.
        DATA_RESPONSE = 5,
        /// The same, for a small or medium request.
        SMALL_DATA_RESPONSE = 6,
        /// In UE 1.1, the next start PSN in the ACK of a Close Command.
        CLOSE_EXTENSION = 9,
    }
}

codes! {
    /// What an ACK asks of the packet's source.
    Wish {
        /// Nothing.
        NONE = 0,
        /// Clear: the response is guaranteed, and stored until then.
        CLEAR = 1,
        /// Close the context.
        CLOSE = 2,
    }
}

codes! {
    /// The kind of a control packet.
    ControlType {
        /// Uses up a PSN and does nothing else.
        NOOP = 0,
        /// Asks for one PSN's ACK again.
        ACK_REQUEST = 1,
        /// Carries CLEAR_PSN.
        CLEAR = 2,
        /// Asks for a clear.
        CLEAR_REQUEST = 3,
        /// Closes the context.
        CLOSE = 4,
        /// Asks for a close.
        CLOSE_REQUEST = 5,
        /// Asks for a selective ACK.
        PROBE = 6,
        /// Carries all the credit that a target has granted.
        CREDIT = 7,
        /// Carries all that an initiator has asked for.
        CREDIT_REQUEST = 8,
        /// Offers options; we have none to negotiate.
        NEGOTIATION = 9,
    }
}

impl ControlType {
    /// Whether the packet says if its context is ordered. In the others that bit is reserved.
    pub fn states_mode(self) -> bool {
        matches!(self, Self::NOOP | Self::NEGOTIATION | Self::CREDIT_REQUEST)
    }
}

codes! {
    /// Why a packet was refused. A code that is neither fatal nor a shortage asks for a resend.
    NackCode {
        /// An ACK that held read data was cut short.
        TRIMMED_ACK = 0x03,
        /// A switch cut its payload off.
        TRIMMED = 0x01,
        /// The last switch did.
        TRIMMED_LAST_HOP = 0x02,
        /// No free context.
        NO_CONTEXT = 0x04,
        /// Nowhere to keep a guaranteed response.
        NO_RESPONSE_SLOT = 0x08,
        /// No state to track a message.
        NO_MESSAGE_SLOT = 0x09,
        /// Any other shortage.
        NO_RESOURCE = 0x0A,
        /// The PSN cannot be tracked.
        OUTSIDE_WINDOW = 0x0B,
        /// A gap on an ordered context; the payload is the PSN expected.
        OUT_OF_ORDER = 0x0D,
        /// No context has that id.
        UNKNOWN_CONTEXT = 0x0E,
        /// The context with that id belongs to someone else.
        CONTEXT_MISMATCH = 0x0F,
        /// A new PSN on a closing context.
        CLOSING = 0x10,
        /// The target gave up waiting for a close.
        CLOSED_IN_ERROR = 0x11,
        /// An ACK Request named a PSN that never came.
        NOT_RECEIVED = 0x12,
        /// An uncleared guaranteed response is gone.
        RESPONSE_LOST = 0x13,
        /// An ACK Request named a read whose data was in its ACK.
        ACK_WITH_DATA = 0x14,
        /// A SYN outside the opening range.
        INVALID_SYN = 0x15,
        /// RUD on a ROD context, or the reverse.
        MODE_MISMATCH = 0x16,
        /// The context must open at the PSN in the payload.
        NEW_START_PSN = 0x17,
        /// Received; the response is not ready.
        PROCESSING = 0x18,
        /// An unsupported feature or an impossible event.
        UNEXPECTED = 0x19,
        /// Experimental, and ours: a restarted target cannot tell how old this SYN's context is.
        UNPROVEN = 0xFD,
        /// The same for a resent SYN, which the lost target may have delivered.
        RESTARTED = 0xFF,
    }
}

impl NackCode {
    /// Whether the context cannot go on.
    pub fn is_fatal(self) -> bool {
        matches!(self.0, 0x0E..=0x11 | 0x13 | 0x15 | 0x16 | 0x19 | 0xFF)
    }

    /// Whether a packet that is known to have arrived must go again all the same.
    pub fn recalls_arrived(self) -> bool {
        matches!(self, Self::NOT_RECEIVED | Self::TRIMMED_ACK | Self::ACK_WITH_DATA)
    }

    /// Whether only the packet's headers arrived.
    pub fn is_trim(self) -> bool {
        matches!(self, Self::TRIMMED | Self::TRIMMED_LAST_HOP)
    }

    /// Whether the target is short of something, so that the resend should wait.
    pub fn is_shortage(self) -> bool {
        matches!(self.0, 0x04..=0x0B)
    }
}
