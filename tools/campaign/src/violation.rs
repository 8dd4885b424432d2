//! The promises, and the breaking of one.

use std::fmt;

/// What the checker holds the system to. `docs/reliability.md` spells each out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// Each operation completes exactly once, with its own buffer.
    CompletesOnce,
    /// What succeeded was carried out, and nothing was carried out twice.
    DeliveredOnce,
    /// What arrives is what was sent.
    Intact,
    /// A failure whose outcome is known took no effect.
    NoEffect,
    /// Order holds on ROD and between matching endpoints.
    Order,
    /// Nothing fails without a cause.
    Cause,
    /// Nothing touches memory that the application has back.
    Memory,
    /// Traffic resumes after the faults stop.
    Resumes,
    /// Nothing leaks.
    NoLeak,
    /// Nothing panics.
    NoPanic,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub promise: Promise,
    /// What was seen.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.detail)
    }
}

pub(crate) type Checked<T = ()> = Result<T, Violation>;

macro_rules! broken {
    ($promise:ident, $($detail:tt)*) => {
        return Err($crate::Violation {
            promise: $crate::Promise::$promise,
            detail: format!($($detail)*),
        })
    };
}

macro_rules! require {
    ($holds:expr, $($rest:tt)*) => {
        if !$holds {
            $crate::violation::broken!($($rest)*);
        }
    };
}

pub(crate) use {broken, require};
