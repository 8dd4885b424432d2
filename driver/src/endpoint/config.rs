//! The choices made when an endpoint is made.

use std::fmt;

use uenic_firmware_iface::admin::{EndpointFlags, Service};

use crate::{Counter, Matching};

/// What an endpoint sends by. Each reaches any number of peers, and all but SRD receive from each
/// other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Ultra Ethernet's reliable unordered delivery: messages of up to 4 GiB - 1.
    Rud,
    /// Its reliable ordered delivery, which keeps to one path.
    Rod,
    /// RUD, but for reads and for writes without data. Those keep no state at the target, may
    /// happen more than once, and need an [idempotent](crate::Access::idempotent) window.
    Rudi,
    /// Its unreliable datagrams: untagged messages of up to the payload MTU, which complete when
    /// they have been sent.
    Uud,
    /// Scalable Reliable Datagrams: unordered messages of up to the payload MTU, writes and reads.
    Srd,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rud => "rud",
            Self::Rod => "rod",
            Self::Rudi => "rudi",
            Self::Uud => "uud",
            Self::Srd => "srd",
        })
    }
}

/// How to make an [`Endpoint`](crate::Endpoint).
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// # let mut completions = device.completion_queue(8)?;
/// // A service that peers find from the host's address alone.
/// let config = EndpointConfig::new(Transport::Rod).at(0, 80).key(0).depth(16, 256);
/// let address = device.endpoint(&completions, &config)?.address();
/// assert_eq!((address.pid, address.index, address.key), (0, 80, 0));
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointConfig {
    pub(crate) service: Service,
    pub(crate) place: Option<(u16, u16)>,
    pub(crate) key: Option<u32>,
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) not_ready_retries: Option<u8>,
    pub(crate) is_absolute: bool,
    pub(crate) management: u16,
    pub(crate) matching: Option<Matching>,
    has_unsolicited_writes: bool,
    pub(crate) notice_id: u64,
    pub(crate) remote_writes: Option<Counter>,
    pub(crate) remote_reads: Option<Counter>,
}

impl EndpointConfig {
    /// An endpoint at a free index with a random key, which holds 1024 sends and 1024 receives.
    pub fn new(transport: Transport) -> Self {
        Self::for_service(match transport {
            Transport::Rud => Service::Rud,
            Transport::Rod => Service::Rod,
            Transport::Rudi => Service::Rudi,
            Transport::Uud => Service::Uud,
            Transport::Srd => Service::Srd,
        })
    }

    pub(crate) fn for_service(service: Service) -> Self {
        Self {
            service,
            place: None,
            key: None,
            send_depth: 1024,
            receive_depth: 1024,
            not_ready_retries: None,
            is_absolute: false,
            management: 0,
            matching: None,
            has_unsolicited_writes: false,
            notice_id: 0,
            remote_writes: None,
            remote_reads: None,
        }
    }

    /// Listens at this PID and resource index, each of 12 bits. SRD has a space of its own.
    pub fn at(self, pid: u16, index: u16) -> Self {
        Self { place: Some((pid, index)), ..self }
    }

    /// Sets the [key](crate::Address::key) in place of a random one. A service that peers find
    /// without being given its address uses 0.
    pub fn key(self, key: u32) -> Self {
        Self { key: Some(key), ..self }
    }

    /// How many sends, and how many receives, may be posted and not yet polled: 1 to 65,536.
    /// Writes, reads and atomics count as sends.
    pub fn depth(self, sends: usize, receives: usize) -> Self {
        Self { send_depth: sends, receive_depth: receives, ..self }
    }

    /// Fails a send as [`ReceiverNotReady`](crate::Failure::ReceiverNotReady) after 0 to 6
    /// retries. By default it is retried until the peer posts a receive.
    pub fn not_ready_retries(self, retries: u8) -> Self {
        Self { not_ready_retries: Some(retries), ..self }
    }

    /// Gives it an [absolute](crate::Address::is_absolute) address, as for a server.
    pub fn absolute(self) -> Self {
        Self { is_absolute: true, ..self }
    }

    /// Has the host match messages to receives, on RUD, ROD or RUDI. Without this an endpoint is
    /// *direct*: the device puts each message in the oldest receive, and refuses tags.
    pub fn matching(self, matching: Matching) -> Self {
        Self { matching: Some(matching), ..self }
    }

    /// On SRD, a peer's write with data takes no receive, as on Ultra Ethernet.
    pub fn unsolicited_writes(self) -> Self {
        Self { has_unsolicited_writes: true, ..self }
    }

    /// The [`id`](crate::Completion::id) of the completions for peers' writes that take no
    /// receive; 0 by default.
    pub fn notice_id(self, id: u64) -> Self {
        Self { notice_id: id, ..self }
    }

    /// Counts the writes, and the atomics without a result, that peers complete through it.
    pub fn count_remote_writes(self, counter: &Counter) -> Self {
        Self { remote_writes: Some(counter.clone()), ..self }
    }

    /// Counts the reads, and the atomics with a result, that peers complete through it.
    pub fn count_remote_reads(self, counter: &Counter) -> Self {
        Self { remote_reads: Some(counter.clone()), ..self }
    }

    pub(crate) fn flags(&self) -> EndpointFlags {
        let mut flags = EndpointFlags(0);
        flags.set_host_matches(self.matching.is_some());
        flags.set_is_absolute(self.is_absolute);
        flags.set_has_unsolicited_writes(self.has_unsolicited_writes);
        flags.set_counts_remote(self.remote_writes.is_some() || self.remote_reads.is_some());
        flags
    }
}
