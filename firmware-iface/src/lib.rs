//! What the driver and the firmware agree on: commands, ring entries and counters.
//!
//! Everything is little-endian. Neither side trusts the other: each copies an entry out of shared
//! memory, then checks the copy.
//!
//! This crate is a part of `uenic` and no stable API: any release may change it, but for the
//! items that `uenic` re-exports.
#![no_std]
#![forbid(unsafe_code)]

pub mod admin;
mod counters;
pub mod event;
mod handle;
pub mod image;
pub mod inspect;
pub mod jobs;
pub mod log;
pub mod management;
pub mod queue;
pub mod restart;
pub mod retained;
mod state;
mod status;

pub use counters::Counters;
pub use handle::{Doorbell, Handle, Slot};
pub use status::Status;

/// Rises when a driver for the old interface would go wrong.
pub const VERSION_MAJOR: u16 = 1;
/// Rises when commands or fields are added.
pub const VERSION_MINOR: u16 = 0;

/// Defines a `u8` enum of stable codes, with `from_code` for values from the other side.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name { $($(#[$doc])* $variant = $code,)* }

        impl $name {
            /// Each of them.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// `None` for a code that this version does not know.
            #[inline]
            pub const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
use codes;

/// Defines a structure that crosses the bus, and checks its size.
macro_rules! layout {
    ($(#[$meta:meta])* $name:ident [$bytes:expr] { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(
            Clone, Copy, Debug, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable,
            zerocopy::KnownLayout, zerocopy::Unaligned,
        )]
        #[repr(C)]
        pub struct $name { $($fields)* }
        const _: () = assert!(size_of::<$name>() == $bytes);
    };
}
use layout;
