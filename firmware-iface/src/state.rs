//! The states of an endpoint, which are those of a datagram queue pair.

crate::codes! {
    /// What an endpoint does with its queues and with peers' requests.
    #[derive(Default)]
    EndpointState {
        /// Nothing. What it holds or is given completes as flushed.
        #[default]
        Reset = 0,
        /// It takes receives, but peers cannot reach it. Sends fail as `Internal`.
        Init = 1,
        /// Peers reach it. Sends fail as `Internal`.
        ReadyToReceive = 2,
        /// It sends too.
        ReadyToSend = 3,
        /// Sends that have begun finish, and the others wait in their queue.
        SendsDrained = 4,
        /// The host broke the send queue, which is not read. Peers reach it.
        SendsFailed = 5,
        /// Peers cannot reach it. What it holds or is given completes as flushed.
        Error = 6,
    }
}

impl EndpointState {
    /// Whether peers reach it.
    pub fn is_reachable(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }

    /// Whether the host may ask for this move.
    pub fn may_become(self, next: Self) -> bool {
        use EndpointState::*;
        matches!(
            (self, next),
            (_, Reset)
                | (Reset | Init, Init)
                | (Init, ReadyToReceive)
                | (ReadyToReceive | ReadyToSend | SendsDrained | SendsFailed, ReadyToSend)
                | (ReadyToSend | SendsDrained, SendsDrained)
        ) || next == Error && self != Reset
    }
}
