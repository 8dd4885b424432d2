//! Seeded simulations of the whole system: several drivers and cards run a random mix of operations
//! under random faults, and a checker holds them to the promises of `docs/reliability.md`.
//!
//! It uses the product only as an application and its test can. `cargo xtask campaign` runs it.

mod check;
mod content;
mod dice;
mod figures;
mod kind;
mod plan;
mod pool;
mod run;
mod scenario;
mod violation;
mod watch;

pub use figures::Figures;
pub use kind::Kind;
pub use run::{Outcome, Recording, run};
pub use scenario::{Scenario, Steps};
pub use violation::{Promise, Violation};
