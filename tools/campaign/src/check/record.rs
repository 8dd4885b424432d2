//! What the checker remembers of each operation and endpoint.

use std::fmt;
use std::time::Duration;

use uenic::{Address, Failure, Operation};

use crate::plan::Service;

pub(crate) type OpId = usize;
/// Each endpoint and each window that a run ever has gets a number of its own.
pub(crate) type EndpointId = usize;
pub(crate) type WindowId = usize;

/// Ordered also where no time has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) serial: u64,
    pub(crate) time: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) window: WindowId,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filter {
    /// With the bits that are ignored.
    pub(crate) tag: Option<(u64, u64)>,
    pub(crate) sender: Option<Address>,
}

impl Filter {
    pub(crate) const UNTAGGED: Self = Self { tag: None, sender: None };
    pub(crate) const ANY_TAG: Self = Self { tag: Some((0, u64::MAX)), sender: None };

    pub(crate) fn admits(&self, tag: Option<u64>, sender: &Address) -> bool {
        let admits_tag = match (self.tag, tag) {
            (Some((wanted, ignored)), Some(tag)) => (wanted ^ tag) & !ignored == 0,
            (wanted, tag) => wanted.is_none() && tag.is_none(),
        };
        admits_tag && self.sender.is_none_or(|wanted| is_same_place(&wanted, sender))
    }
}

pub(crate) fn is_same_place(one: &Address, other: &Address) -> bool {
    (one.ip, one.port, one.pid, one.index) == (other.ip, other.port, other.pid, other.index)
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    Send {
        to: EndpointId,
        len: usize,
        tag: Option<u64>,
        has_data: bool,
    },
    /// To bytes that no other write has.
    Write {
        to: EndpointId,
        span: Span,
        has_data: bool,
        is_chain: bool,
    },
    Read {
        to: EndpointId,
        span: Span,
    },
    /// Adds one to a digit of a word, which no other atomic has.
    Add {
        to: EndpointId,
        span: Span,
        digit: u32,
        fetches: bool,
    },
    /// Swaps its id into a word of its own, if that is zero.
    Swap {
        to: EndpointId,
        span: Span,
    },
    Probe {
        to: EndpointId,
    },
    /// A write or a read with a wrong key or range.
    Refused {
        to: EndpointId,
        window: WindowId,
        expected: Failure,
    },
    Receive {
        filter: Filter,
        capacity: usize,
        is_for_many: bool,
    },
}

impl Default for Work {
    fn default() -> Self {
        Self::Probe { to: 0 }
    }
}

impl Work {
    pub(crate) fn target(&self) -> Option<EndpointId> {
        use Work::*;
        match *self {
            Send { to, .. } | Write { to, .. } | Read { to, .. } | Add { to, .. } => Some(to),
            Swap { to, .. } | Probe { to } | Refused { to, .. } => Some(to),
            Receive { .. } => None,
        }
    }

    pub(crate) fn window(&self) -> Option<WindowId> {
        use Work::*;
        match *self {
            Write { span, .. } | Read { span, .. } | Add { span, .. } | Swap { span, .. } => {
                Some(span.window)
            }
            Refused { window, .. } => Some(window),
            Send { .. } | Probe { .. } | Receive { .. } => None,
        }
    }

    pub(crate) fn may_end_as(&self, operation: Operation) -> bool {
        matches!(
            (self, operation),
            (Self::Send { .. }, Operation::Send)
                | (Self::Write { .. } | Self::Refused { .. }, Operation::Write)
                | (Self::Read { .. } | Self::Refused { .. }, Operation::Read)
                | (Self::Add { fetches: false, .. }, Operation::Atomic)
                | (Self::Add { fetches: true, .. } | Self::Swap { .. }, Operation::FetchAtomic)
                | (Self::Probe { .. }, Operation::Probe)
                | (Self::Receive { .. }, Operation::Receive | Operation::RemoteWrite)
        )
    }
}

/// Where a message, or the notice of a write, turned up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    /// The receive, and where in its buffer.
    pub(crate) taker: Option<(OpId, usize)>,
    pub(crate) at: Moment,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Op {
    pub(crate) id: OpId,
    pub(crate) host: usize,
    pub(crate) endpoint: EndpointId,
    pub(crate) work: Work,
    pub(crate) posted: Moment,
    pub(crate) end: Option<(Moment, Result<(), Failure>)>,
    pub(crate) arrival: Option<Arrival>,
    pub(crate) fetched: Option<u64>,
    pub(crate) may_be_flushed: bool,
    pub(crate) cancelled: Option<Moment>,
}

impl Op {
    pub(crate) fn has_succeeded(&self) -> bool {
        matches!(self.end, Some((_, Ok(()))))
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.end?.1.err()
    }

    /// Whether it failed in a way that says it took no effect.
    pub(crate) fn was_refused(&self) -> bool {
        self.failure().is_some_and(|failure| !failure.outcome_is_unknown())
    }

    pub(crate) fn ended_before(&self, moment: Moment) -> bool {
        self.end.is_some_and(|(end, _)| end < moment)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} (host {}, endpoint {}: {})", self.id, self.host, self.endpoint, self.work)
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = |is_so: bool, words| if is_so { words } else { "" };
        match *self {
            Self::Send { len, tag, has_data, .. } => {
                write!(f, "send {len} bytes{}", with(has_data, " with data"))?;
                tag.iter().try_for_each(|tag| write!(f, ", tag {tag},"))
            }
            Self::Write { span, has_data, is_chain, .. } => {
                write!(
                    f,
                    "write {span}{}{}",
                    with(has_data, " with data"),
                    with(is_chain, " from a chain")
                )
            }
            Self::Read { span, .. } => write!(f, "read {span}"),
            Self::Add { span, digit, fetches, .. } => {
                write!(f, "{}add to digit {digit} of {span}", with(fetches, "fetch and "))
            }
            Self::Swap { span, .. } => write!(f, "swap {span}"),
            Self::Probe { .. } => write!(f, "probe"),
            Self::Refused { expected, .. } => write!(f, "a request that draws {expected:?}"),
            Self::Receive { filter, capacity, is_for_many } => {
                write!(f, "receive {}{capacity} bytes", with(is_for_many, "many in "))?;
                filter.tag.iter().try_for_each(|(tag, ignored)| {
                    write!(f, ", tag {tag} ignoring {}", *ignored as u8)
                })?;
                filter.sender.iter().try_for_each(|sender| write!(f, ", from {}", sender.ip))
            }
        }?;
        self.target().iter().try_for_each(|to| write!(f, " to endpoint {to}"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {} of window {}", self.len, self.offset, self.window)
    }
}

#[derive(Debug)]
pub(crate) struct EndpointRecord {
    pub(crate) host: usize,
    /// Its place on its host, and in the plan's services.
    pub(crate) slot: usize,
    pub(crate) service: Service,
    pub(crate) address: Address,
    /// It gives up on a peer that has no receive.
    pub(crate) is_impatient: bool,
    /// It has little room for unexpected messages.
    pub(crate) is_cramped: bool,
    pub(crate) outstanding: Vec<OpId>,
    /// From when to when it was being flushed and restarted.
    pub(crate) restarts: Vec<(Moment, Moment)>,
    pub(crate) dropped: Option<Moment>,
    /// How its receives failed, other than by its own application's doing.
    pub(crate) spoiled: Vec<(OpId, Failure)>,
}

impl EndpointRecord {
    pub(crate) fn new((host, slot): (usize, usize), service: Service, address: Address) -> Self {
        let (is_impatient, is_cramped, outstanding, restarts, dropped, spoiled) =
            Default::default();
        Self {
            host,
            slot,
            service,
            address,
            is_impatient,
            is_cramped,
            outstanding,
            restarts,
            dropped,
            spoiled,
        }
    }

    /// Whether `op` may have found it gone.
    pub(crate) fn was_away_for(&self, op: &Op) -> bool {
        self.dropped.is_some_and(|dropped| !op.ended_before(dropped))
            || self.restarts.iter().any(|&(from, to)| op.posted < to && !op.ended_before(from))
    }
}
