//! What a broker decides by: its jobs, the limits on what they hold, and the partitions.
//!
//! This serves the `uenic` command, and is no part of the API.
//!
//! Nothing here touches a device. The broker asks before it grants anything, and makes the device
//! match after each change.

mod admin;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
pub(crate) mod group;
mod jobs;
pub(crate) mod ledger;
pub(crate) mod limits;
mod orders;
mod partition_file;
mod partitions;
mod reports;
mod rules;
mod store;
mod syntax;
#[cfg(test)]
mod tests;

pub use admin::Admin;
pub(crate) use group::Credentials;
pub use group::Group;
pub(crate) use jobs::BROKERS_JOB;
pub use jobs::JobSpec;
pub(crate) use ledger::ClientId;
pub use ledger::{Amounts, Holder, Meter, OverLimit};
pub use limits::{Limits, Resource};
pub(crate) use orders::Order;
pub(crate) use partitions::Members;
pub use partitions::{DEFAULT_PARTITION, Membership, Partition, Partitions};
pub use reports::{GroupReport, JobReport, JobsReport, LimitsReport, Violations};
pub(crate) use rules::Policy;
pub use rules::Settings;
pub(crate) use store::Store;
pub use syntax::SyntaxError;
